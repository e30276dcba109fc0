"""What the self-tuner knows of its plant, and the steps that a law on that knowledge implements."""

import math
from typing import Any, NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.process_filter import DEAD_TIME, DECAY, LOG_INERTIA, PATH, RATE, ZERO
from simkit.agents.controllers.adaptive.record import Record
from simkit.compiling.fields import Floats, Setting, cell
from simkit.compiling.kernels import generic, inlined, outlined
from simkit.core.simulation.laws import LoopStatus
from simkit.interfaces.context import Actuators, Context
from simkit.methods.reaction_curve import ReactionCurve

VALVE_NOISE = 0.025  # of an input's range: the most that sensor noise may move it at a time
CLEANEST = 4e-4  # of what the inputs can do: no model is taken to be better, however clean its sensor is
LAG_AT_CROSSOVER = 0.75 * math.pi  # radians; beyond this, feedback is of no use
SETTLING = 4.0  # time constants


class Model(NamedTuple):
    """A row for each output. It takes *flows*: the inputs, of which a lone one has gone through the valve's curve."""

    paths: Floats  # as `process_filter` lays a model out
    sampled: Floats
    filters: Floats
    noise: Floats  # the deviation that the law is designed for
    crossover: Floats  # radians a tick: the highest frequency at which feedback is of use
    span: Floats  # ticks over which a controlled response plays out
    curvature: Floats  # of the valve
    centre: float  # the input at which the curve has a slope of 1
    ranges: Floats  # of the inputs that are moved, in flows at the slope that the law was designed for
    limits: Actuators  # in flows
    input_ranges: Setting[Floats]
    input_limits: Setting[Actuators]


def new_model(context: Context, ranges: Floats, limits: Actuators) -> Model:
    outputs, inputs = len(context.targets), len(context.inputs)
    widths = RATE + PATH * inputs, pf.RECENT_Y + pf.SAMPLED_PATH * inputs, pf.FILTER_SIZE
    centre = (
        float(limits.low[0] + ranges[0] / 2) if np.isfinite(limits.high - limits.low).all() and inputs == 1 else np.nan
    )
    design = np.zeros(outputs), cell(1.0), cell(1.0), cell(), centre, ranges, limits, ranges, limits
    return Model(*(np.zeros((outputs, width)) for width in widths), *design)  # type: ignore[call-arg, arg-type]


@generic
def design(law: Any, model: Model, stride: int, slowing: float) -> None:
    """Tune the law, slowed by this factor, and sample the model with its filter's speed. It may use `model.filters`."""


@generic
def rescale(law: Any, model: Model, stride: int, factor: float) -> None:
    """Keep the loop as it was, although the gain of the model's one path has been multiplied by this factor."""


@generic
def steer_flows(law: Any, model: Model, record: Record, status: LoopStatus, setpoints: Floats, flows: Floats) -> None:
    """Choose the flows. They arrive as it last chose them, or as they are if it did not."""


@inlined
def flow_at(model: Model, value: float) -> float:
    """The valve's curve is an exponential, as an equal-percentage one's is."""
    curvature = model.curvature[0]
    return model.centre + math.expm1(curvature * (value - model.centre)) / curvature if curvature else value


@inlined
def input_for(model: Model, flow: float) -> float:
    curvature = model.curvature[0]
    return (
        model.centre + math.log1p(max(curvature * (flow - model.centre), -1.0 + 1e-12)) / curvature
        if curvature
        else flow
    )


@inlined
def slope_at(model: Model, value: float) -> float:
    return math.exp(model.curvature[0] * (value - model.centre)) if model.curvature[0] else 1.0


@inlined
def reach(paths: Floats, ranges: Floats, frequency: float) -> float:
    """How far the inputs can move an output."""
    total = 0.0
    for k in range(ranges.size):
        total += (pf.magnitude(paths, k, frequency) * ranges[k]) ** 2
    return math.sqrt(total)


@outlined
def crossover_of(paths: Floats, ranges: Floats, noise: float) -> float:
    """Where the strongest path lags too far, or falls so low that feedback would only pass noise to the valve."""
    frequency, least, best = 1.5, np.inf, 1e-7
    while frequency > 1e-7 and least >= LAG_AT_CROSSOVER:
        size = reach(paths, ranges, frequency)
        for k in range(ranges.size if VALVE_NOISE * size > noise else 0):
            lag = pf.phase_lag(paths, k, frequency)
            if 2.0 * (pf.magnitude(paths, k, frequency) * ranges[k]) ** 2 * ranges.size > size * size and lag < least:
                least, best = lag, frequency
        frequency /= 1.12
    return best if least < np.inf else max(min(abs(paths[DECAY]), math.exp(-paths[LOG_INERTIA])) / 2, 1e-5)


@inlined
def latency(paths: Floats, inputs: int) -> float:
    """The longest that an input takes to move the output the right way."""
    longest = 0.0
    for k in range(inputs):
        longest = max(longest, paths[DEAD_TIME + PATH * k] + 2.0 * max(-paths[ZERO + PATH * k], 0.0) * (inputs == 1))
    return longest


@inlined
def effective_delay(paths: Floats) -> float:
    """A single path's dead time, inverse response and inertia, and the tick for which its input is held."""
    return float(latency(paths, 1) + math.exp(paths[LOG_INERTIA]) + 1.0)


@inlined
def describe_reaction(model: Model, curve: ReactionCurve) -> None:
    """Write the model's reaction curve. The shorter of its two lags counts as dead time."""
    for i in range(len(model.paths)):
        paths = model.paths[i]
        time_constant = 1.0 / paths[DECAY] if paths[DECAY] > 0.0 else np.inf
        inertia = math.exp(paths[LOG_INERTIA])
        for k in range(model.ranges.size):
            curve.dead_time[i, k] = latency(paths, model.ranges.size) + min(inertia, time_constant)
            curve.rate[i, k] = abs(paths[RATE + PATH * k]) * model.ranges[k] / model.input_ranges[k]
            curve.time_constant[i, k] = time_constant
            curve.direction[i, k] = math.copysign(1.0, paths[RATE + PATH * k])


@inlined
def distance(a: Floats, b: Floats, ranges: Floats, frequency: float) -> float:
    """The largest between two models' frequency responses, over the first's size."""
    largest = 0.0
    for k in range(ranges.size):
        x, y = (
            pf.magnitude(a, k, frequency),
            math.copysign(pf.magnitude(b, k, frequency), a[RATE + PATH * k] * b[RATE + PATH * k]),
        )
        cosine = math.cos(pf.phase_lag(a, k, frequency) - pf.phase_lag(b, k, frequency))
        largest = max(largest, math.sqrt(abs(x * x + y * y - 2.0 * x * y * cosine)) * ranges[k])
    return largest / (reach(a, ranges, frequency) + 1e-300)


@outlined
def size_up(model: Model) -> None:
    """Set the crossover and the span. Several loops may have a slow zero together, so their span covers their lags."""
    model.crossover[0], model.span[0] = np.inf, 0.0
    for i in range(len(model.paths)):
        crossover = crossover_of(model.paths[i], model.ranges, model.noise[i])
        slowest = max(model.paths[i, DECAY], crossover / 50) if len(model.paths) > 1 else crossover
        span = latency(model.paths[i], model.ranges.size) + SETTLING / min(crossover, slowest)
        model.crossover[0], model.span[0] = min(model.crossover[0], crossover), max(model.span[0], span)


@inlined
def sample_all(model: Model, stride: int, speed: float) -> None:
    for i in range(len(model.paths)):
        pf.sample(model.paths[i], stride, speed, model.sampled[i])


@outlined
def replay(model: Model, record: Record, first: int) -> None:
    """Bring the filters up to the newest row, from this one."""
    for i in range(len(model.paths)):
        begun = False
        for row in range(max(first, 0), record.length[0]):
            if begun:
                pf.filter_ahead(
                    model.sampled[i], model.sampled[i, pf.WALK], 0.0, record.inputs, row - 1, model.filters[i]
                )
            if not np.isnan(record.outputs[row, i]):
                if not begun:
                    pf.start_filter(
                        model.paths[i], record.stride[0], record.outputs[row, i], record.inputs[row], model.filters[i]
                    )
                pf.correct(model.filters[i], record.outputs[row, i])
                begun = True
