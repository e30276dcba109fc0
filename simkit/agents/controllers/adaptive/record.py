"""The recent past, in rows that each average a few ticks. It fits in a fixed space at any time scale."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import copy, inlined, outlined

ROWS = 256  # enough for two and a half of the longest horizons


class Record(NamedTuple):
    """A row has the mean outputs of the ticks up to its own, and the mean inputs of those from there on."""

    outputs: Floats  # (rows, outputs)
    inputs: Floats  # (rows, inputs), with the measured disturbances last
    length: Ints
    stride: Ints  # ticks in a row
    elapsed: Ints  # ticks since the last row
    output_sums: Floats
    readings: Floats  # how many are in each sum
    input_sums: Floats


def new_record(outputs: int, inputs: int) -> Record:
    """Return an empty record, with a row for each tick."""
    return Record(
        outputs=np.zeros((ROWS, outputs)),
        inputs=np.zeros((ROWS, inputs)),
        length=counter(),
        stride=counter(1),
        elapsed=counter(),
        output_sums=np.zeros(outputs),
        readings=np.zeros(outputs),
        input_sums=np.zeros(inputs),
    )


@outlined
def drop_oldest(record: Record, rows: int) -> None:
    record.length[0] -= rows
    for row in range(record.length[0]):
        for i in range(record.outputs.shape[1]):
            record.outputs[row, i] = record.outputs[row + rows, i]
        for k in range(record.inputs.shape[1]):
            record.inputs[row, k] = record.inputs[row + rows, k]


@inlined
def clear(record: Record) -> None:
    """All but the newest row."""
    drop_oldest(record, max(record.length[0] - 1, 0))
    record.stride[0] = 1


@outlined
def fill(record: Record, outputs: Floats, inputs: Floats) -> None:
    """As if the plant had always rested here."""
    record.elapsed[0] = 0
    for i in range(outputs.size):
        record.output_sums[i] = record.readings[i] = 0.0
    for k in range(inputs.size):
        record.input_sums[k] = 0.0
    for row in range(record.length[0]):
        copy(outputs, record.outputs[row])
        copy(inputs, record.inputs[row])


@inlined
def add_tick(record: Record, outputs: Floats, before: Floats, inputs: Floats) -> bool:
    """This tick's outputs, and the inputs of the last tick and as they stand. Returns whether a row is complete."""
    for i in range(outputs.size):
        if not np.isnan(outputs[i]):
            record.output_sums[i] += outputs[i]
            record.readings[i] += 1.0
    for k in range(inputs.size):
        record.input_sums[k] += before[k]
    record.elapsed[0] += 1
    if record.elapsed[0] < record.stride[0]:
        return False
    if record.length[0] >= ROWS:
        drop_oldest(record, ROWS // 8)
    row = record.length[0]
    for i in range(outputs.size):
        record.outputs[row, i] = record.output_sums[i] / record.readings[i] if record.readings[i] > 0.0 else np.nan
        record.output_sums[i] = record.readings[i] = 0.0
    for k in range(inputs.size):
        record.inputs[max(row - 1, 0), k] = record.input_sums[k] / record.elapsed[0]
        record.inputs[row, k] = inputs[k]
        record.input_sums[k] = 0.0
    record.length[0] = row + 1
    record.elapsed[0] = 0
    return True


@inlined
def _mean_of_known(first: float, second: float) -> float:
    if np.isnan(second):
        return first
    if np.isnan(first):
        return second
    return (first + second) / 2


@outlined
def coarsen(record: Record) -> None:
    """Double the stride. As `refine`, it is for when a row has just been completed."""
    last = record.length[0] - 1
    rows = (record.length[0] + 1) // 2
    for row in range(rows):
        old = 2 * row + last % 2
        earlier = max(old - 1, 0)
        later = min(old + 1, last)
        for i in range(record.outputs.shape[1]):
            record.outputs[row, i] = _mean_of_known(record.outputs[earlier, i], record.outputs[old, i])
        for k in range(record.inputs.shape[1]):
            record.inputs[row, k] = (record.inputs[old, k] + record.inputs[later, k]) / 2
    record.length[0] = rows
    record.stride[0] *= 2


@outlined
def refine(record: Record) -> None:
    """Halve the stride. Every other row then has no outputs."""
    drop_oldest(record, max(record.length[0] - ROWS // 2, 0))
    record.length[0] = 2 * record.length[0] - 1
    record.stride[0] = record.stride[0] // 2
    for row in range(record.length[0] - 1, -1, -1):
        for i in range(record.outputs.shape[1]):
            record.outputs[row, i] = np.nan if row % 2 else record.outputs[row // 2, i]
        for k in range(record.inputs.shape[1]):
            record.inputs[row, k] = record.inputs[row // 2, k]


@outlined
def forget_bound(record: Record, output: int, bound: float, tolerance: float) -> None:
    """Make missing the rows in which a sensor stayed at this end of its range, since they are not the true values."""
    previous_at_bound = False
    for row in range(record.length[0]):
        at_bound = abs(record.outputs[row, output] - bound) <= tolerance
        if at_bound and previous_at_bound:
            record.outputs[row - 1, output] = np.nan
            record.outputs[row, output] = np.nan
        previous_at_bound = at_bound


@inlined
def spread_of(table: Floats, column: int, first: int, stop: int) -> float:
    """Return the highest value less the lowest, in these rows. Missing values do not count."""
    low = np.inf
    high = -np.inf
    for row in range(max(first, 0), stop):
        value = table[row, column]
        if value < low:
            low = value
        if value > high:
            high = value
    return max(high - low, 0.0)
