"""A linear plant as sparse equations on one vector, some of whose coefficients change at each tick.

The vector holds the state, the inputs, a constant 1 and the noise. After those come the values that the equations
define, in order: the effective inputs, the true outputs, the measured outputs and the next state.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.core.context import LinearModel
from simkit.core.steps import Issued, drive, issue, sample
from simkit.jit import Floats, Ints, Layout, implements, kernel, layout, step

Block = tuple[int, int, Floats]  # its first row and column in the vector; a third axis, in front, is the tick


class Places(NamedTuple):
    """Where each part of the vector begins. The state begins at 0."""

    inputs: int
    one: int
    noise: int
    effective: int
    true: int
    measured: int
    following: int
    end: int


class Equations(NamedTuple):
    places: Places
    first: Layout  # (end + 1,): each row's first entry
    column: Layout
    weight: Floats
    changing: Layout  # the entries that a schedule's columns replace


class LinearPlant(NamedTuple):
    equations: Equations
    vector: Floats
    noise: Floats  # (ticks, sources)
    schedule: Floats  # (ticks, changing entries)


def assemble(places: Places, blocks: list[Block]) -> Equations:
    rows, columns, weights, changing = [], [], [], []
    for row, column, block in blocks:
        values = block[0] if block.ndim == 3 else block
        i, j = np.nonzero((values != 0) | (block.ndim == 3))
        rows.append(row + i)
        columns.append(column + j)
        weights.append(values[i, j])
        changing.append(np.full(i.size, block.ndim == 3))
    order = np.argsort(np.concatenate(rows), kind="stable")
    first = np.searchsorted(np.concatenate(rows)[order], np.arange(places.end + 1))
    return Equations(
        places,
        layout(first),
        layout(np.concatenate(columns)[order]),
        np.concatenate(weights)[order],
        layout(np.argsort(order)[np.concatenate(changing)]),
    )


def schedule_of(blocks: list[Block], ticks: int) -> Floats:
    return np.hstack([np.empty((ticks, 0)), *(block.reshape(ticks, -1) for *_, block in blocks if block.ndim == 3)])


def as_model(equations: Equations) -> LinearModel:
    """The same plant as matrices, starting from zero."""
    at = equations.places
    rows = np.eye(at.end, at.effective)
    for row in range(at.effective, at.end):
        entries = slice(equations.first[row], equations.first[row + 1])
        rows[row] = equations.weight[entries] @ rows[equations.column[entries]]
    (A, B, drift, G), (C, D, offset, L) = (
        [np.ascontiguousarray(part) for part in np.split(part, [at.inputs, at.one, at.noise], axis=1)]
        for part in (rows[at.following :], rows[at.measured : at.following])
    )
    noise = np.vstack([G, L])
    return LinearModel(A, B, C, D, noise @ noise.T, drift[:, 0], offset[:, 0], np.zeros(len(A)), np.zeros(A.shape))


@step
def _evaluate(plant: LinearPlant, start: int, stop: int) -> None:
    equations, vector, one = plant.equations, plant.vector, np.uint64(1)
    row, entry = np.uint64(start), np.uint64(equations.first[np.uint64(start)])
    while row < np.uint64(stop):  # `while` keeps the compiler from unrolling loops that are only a few entries long
        total, end = 0.0, np.uint64(equations.first[row + one])
        while entry != end:
            total += equations.weight[entry] * vector[equations.column[entry]]
            entry += one
        vector[row] = total
        row += one


@step
def _copy(source: Floats, start: int, target: Floats, into: int, count: int) -> None:
    for k in range(count):
        target[np.uint64(into + k)] = source[np.uint64(start + k)]


@step
def _set_coefficients(equations: Equations, values: Floats) -> None:
    for k in range(values.size):
        equations.weight[equations.changing[k]] = values[k]


@implements(sample, LinearPlant)
def _sample(plant: LinearPlant, i: int, inputs: Floats, true: Floats, measured: Floats) -> None:
    at, vector = plant.equations.places, plant.vector
    _set_coefficients(plant.equations, plant.schedule[i])
    _copy(plant.noise[i], 0, vector, at.noise, at.effective - at.noise)
    _copy(inputs, 0, vector, at.inputs, inputs.size)
    _evaluate(plant, at.effective, at.following)
    for k in range(true.size):
        true[k], measured[k] = vector[np.uint64(at.true + k)], vector[np.uint64(at.measured + k)]


@implements(drive, LinearPlant)
def _drive(plant: LinearPlant, i: int, inputs: Floats) -> None:
    at, vector = plant.equations.places, plant.vector
    _copy(inputs, 0, vector, at.inputs, inputs.size)
    _evaluate(plant, at.effective, at.true)
    _evaluate(plant, at.following, at.end)
    _copy(vector, at.following, vector, 0, at.inputs)


@step
def _trace_back(equations: Equations, influence: Floats, start: int, stop: int) -> None:
    for row in range(stop - 1, start - 1, -1):
        for entry in range(equations.first[row], equations.first[row + 1]):
            influence[equations.column[entry]] += equations.weight[entry] * influence[row]


@kernel
def foresee(plant: LinearPlant, actual: Floats, output: int, horizons: Ints, dof: float, out: Issued) -> None:
    """The oracle: each outcome, less the effect of the noise drawn since the origin, traced back from the outcome."""
    equations, at, influence = plant.equations, plant.equations.places, plant.vector
    shrink = math.sqrt(1.0 - 2.0 / dof)
    for target in range(1, actual.size):
        error, variance, j = 0.0, 0.0, 0
        for k in range(at.end):
            influence[k] = 1.0 * (k == at.measured + output)
        for tick in range(target, max(target - horizons[-1], 0) - 1, -1):
            _set_coefficients(equations, plant.schedule[tick])
            _trace_back(equations, influence, at.following, at.end)
            for part in range(2):  # an origin knows its own output, but not the noise that moves its state on
                for k in range(at.noise, at.effective):
                    error += influence[k] * plant.noise[tick, k - at.noise]
                    variance += influence[k] * influence[k]
                    influence[k] = 0.0
                if part == 0:
                    if target - tick == horizons[j]:
                        if tick < out.dof.shape[0]:
                            scale = max(shrink * math.sqrt(variance), 1e-12 * abs(actual[target]), 1e-100)
                            issue(out, tick, j, 0, 1.0, actual[target] - error, scale, dof)
                        j = min(j + 1, horizons.size - 1)
                    _trace_back(equations, influence, at.effective, at.following)
            _copy(influence, 0, influence, at.following, at.inputs)
            for k in range(at.following):
                influence[k] = 0.0
