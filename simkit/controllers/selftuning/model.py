"""What the self-tuner knows of its plant, and the steps that a law on it implements."""

import math
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Setting, cell
from simkit.compiling.kernels import generic, inlined, outlined
from simkit.controllers.selftuning.process import (
    DELAY,
    ESTIMATE,
    FAST,
    GAIN,
    LEAK,
    PATH,
    RECENT,
    SAMPLED_PATH,
    WALK,
    ZERO,
    correct,
    filter_ahead,
    magnitude,
    phase_lag,
    sample,
    start_filter,
)
from simkit.controllers.selftuning.record import Record
from simkit.interfaces.context import Actuators
from simkit.interfaces.history import History

VALVE_NOISE = 0.025  # of an input's range: the most that sensor noise may move it at a time


class Model(NamedTuple):
    numbers: Floats  # (outputs, a model's)
    sampled: Floats  # (outputs, a sampled one's)
    estimates: Floats  # (outputs, a filter's)
    noise: Floats  # (outputs,): the deviation that the law is designed for
    pace: Floats  # the highest frequency at which feedback is of use
    span: Floats  # ticks over which a controlled response plays out
    ranges: Setting[Floats]  # of the inputs that are moved
    limits: Setting[Actuators]


def new_model(outputs: int, inputs: int, ranges: Floats, limits: Actuators) -> Model:
    tables = (np.zeros((outputs, width)) for width in (GAIN + PATH * inputs, RECENT + SAMPLED_PATH * inputs, ESTIMATE))
    return Model(*tables, np.zeros(outputs), cell(1.0), cell(1.0), ranges, limits)  # type: ignore[call-arg, arg-type]


@generic
def design(law: Any, model: Model, stride: int, slowing: float) -> None:
    """Tune the law, slowed by this factor, and sample the model with the filter's speed. `estimates` is free to use."""


@generic
def rescale(law: Any, model: Model, stride: int, factor: float) -> None:
    """Keep the loop as it was, although the gain of the model's one path has been multiplied by this factor."""


@generic
def steer(
    law: Any, model: Model, record: Record, history: History, now: int, setpoints: Floats, inputs: Floats
) -> None:
    """As `act`. Between rows, the inputs arrive as it last chose them."""


@inlined
def reach(numbers: Floats, ranges: Floats, frequency: float) -> float:
    """How far the inputs can move an output."""
    total = 0.0
    for k in range(ranges.size):
        total += (magnitude(numbers, k, frequency) * ranges[k]) ** 2
    return math.sqrt(total)


@inlined
def least_noise(numbers: Floats, ranges: Floats, time: float) -> float:
    """No model is taken to be better than this, however clean the sensor is."""
    return 4e-4 * reach(numbers, ranges, 0.2 / time)


@outlined
def pace_of(numbers: Floats, ranges: Floats, noise: float) -> float:
    """Where the strongest path lags by 135°, or falls so low that feedback would only pass noise to the valve."""
    frequency, least, best = 1.5, np.inf, 1e-7
    while frequency > 1e-7:
        size = reach(numbers, ranges, frequency)
        for k in range(ranges.size if VALVE_NOISE * size > noise else 0):
            lag = phase_lag(numbers, k, frequency)
            if 2.0 * (magnitude(numbers, k, frequency) * ranges[k]) ** 2 * ranges.size > size * size and lag < least:
                least, best = lag, frequency
        if least < 0.75 * math.pi:
            break
        frequency /= 1.12
    return best if least < np.inf else max(min(abs(numbers[LEAK]), math.exp(-numbers[FAST])) / 2, 1e-5)


@inlined
def latency(numbers: Floats, inputs: int) -> float:
    """The longest that an input takes to move the output the right way."""
    longest = 0.0
    for k in range(inputs):
        longest = max(longest, numbers[DELAY + PATH * k] + 2.0 * max(-numbers[ZERO + PATH * k], 0.0) * (inputs == 1))
    return longest


@outlined
def size_up(model: Model) -> None:
    """Set the pace and the span. Several loops may have a slow zero together, so their span covers their lags."""
    model.pace[0], model.span[0] = np.inf, 0.0
    for i in range(len(model.numbers)):
        numbers = model.numbers[i]
        pace = pace_of(numbers, model.ranges, model.noise[i])
        settling = min(4.0 / max(numbers[LEAK], 1e-12), 200.0 / pace) if len(model.numbers) > 1 else 0.0
        span = latency(numbers, model.ranges.size) + max(4.0 / pace, settling)
        model.pace[0], model.span[0] = min(model.pace[0], pace), max(model.span[0], span)


@inlined
def sample_all(model: Model, stride: int, speed: float) -> None:
    for i in range(len(model.numbers)):
        sample(model.numbers[i], stride, speed, model.sampled[i])


@outlined
def replay(model: Model, record: Record, first: int) -> None:
    """Bring the filters up to the newest row, from this one."""
    for i in range(len(model.numbers)):
        begun = False
        for row in range(max(first, 0), record.length[0]):
            if begun:
                filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, record.inputs, row - 1, model.estimates[i])
            if not np.isnan(record.outputs[row, i]):
                if not begun:
                    start_filter(
                        model.numbers[i],
                        record.stride[0],
                        record.outputs[row, i],
                        record.inputs[row],
                        model.estimates[i],
                    )
                correct(model.estimates[i], record.outputs[row, i])
                begun = True
