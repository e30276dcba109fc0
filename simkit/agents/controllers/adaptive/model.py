"""What the self-tuner knows of its plant, and the steps that a law on that knowledge implements."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.process_filter import DEAD_TIME, DECAY, LOG_INERTIA, PATH, RATE, ZERO
from simkit.agents.controllers.adaptive.record import Record
from simkit.compiling.fields import Floats, Setting, cell
from simkit.compiling.kernels import generic, inlined, outlined
from simkit.core.simulation.laws import LoopStatus
from simkit.interfaces.context import Actuators, Context
from simkit.methods.dense import TINY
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
    """Return a model that has not been fitted. Only a lone input with both limits may get a curve."""
    outputs = len(context.targets)
    inputs = len(context.inputs)
    may_curve = inputs == 1 and np.isfinite(limits.high - limits.low).all()
    return Model(
        paths=np.zeros((outputs, RATE + PATH * inputs)),
        sampled=np.zeros((outputs, pf.RECENT_Y + pf.SAMPLED_PATH * inputs)),
        filters=np.zeros((outputs, pf.FILTER_SIZE)),
        noise=np.zeros(outputs),
        crossover=cell(1.0),
        span=cell(1.0),
        curvature=cell(),
        centre=float(limits.low[0] + ranges[0] / 2) if may_curve else np.nan,
        ranges=ranges,
        limits=limits,
        input_ranges=ranges,
        input_limits=limits,
    )


@generic
def design(law: object, model: Model, stride: int, slowing: float) -> None:
    """Tune the law, slowed by this factor, and sample the model with its filter's speed. It may use `model.filters`."""


@generic
def rescale(law: object, model: Model, stride: int, factor: float) -> None:
    """Keep the loop as it was, although the gain of the model's one path has been multiplied by this factor."""


@generic
def steer_flows(
    law: object, model: Model, record: Record, status: LoopStatus, setpoints: Floats, flows: Floats
) -> None:
    """Choose the flows. They arrive as it last chose them, or as they are if it did not."""


@inlined
def flow_at(model: Model, value: float) -> float:
    """The valve's curve is an exponential, as an equal-percentage one's is."""
    curvature = model.curvature[0]
    return model.centre + math.expm1(curvature * (value - model.centre)) / curvature if curvature else value


@inlined
def input_for(model: Model, flow: float) -> float:
    """Return the input that gives this flow: the inverse of `flow_at`."""
    curvature = model.curvature[0]
    if not curvature:
        return flow
    growth = max(curvature * (flow - model.centre), -1.0 + 1e-12)
    return model.centre + math.log1p(growth) / curvature


@inlined
def slope_at(model: Model, value: float) -> float:
    return math.exp(model.curvature[0] * (value - model.centre)) if model.curvature[0] else 1.0


@inlined
def output_authority(paths: Floats, ranges: Floats, frequency: float) -> float:
    """How far the inputs can move an output."""
    total = 0.0
    for k in range(ranges.size):
        total += (pf.magnitude(paths, k, frequency) * ranges[k]) ** 2
    return math.sqrt(total)


@outlined
def crossover_of(paths: Floats, ranges: Floats, noise: float) -> float:
    """Return the frequency where a strong path lags too far, or feedback would only pass noise to the valve."""
    frequency = 1.5
    crossover = 1e-7
    least_lag = np.inf
    while frequency > 1e-7 and least_lag >= LAG_AT_CROSSOVER:
        authority = output_authority(paths, ranges, frequency)
        if VALVE_NOISE * authority > noise:
            for k in range(ranges.size):
                effect = pf.magnitude(paths, k, frequency) * ranges[k]
                is_strong = 2.0 * effect**2 * ranges.size > authority * authority
                lag = pf.phase_lag(paths, k, frequency)
                if is_strong and lag < least_lag:
                    least_lag = lag
                    crossover = frequency
        frequency /= 1.12
    if least_lag < np.inf:
        return crossover
    slowest_pole = min(abs(paths[DECAY]), math.exp(-paths[LOG_INERTIA]))
    return max(slowest_pole / 2, 1e-5)


@inlined
def latency(paths: Floats, inputs: int) -> float:
    """Return the longest time that an input takes to move the output the right way."""
    longest = 0.0
    for k in range(inputs):
        wait = paths[DEAD_TIME + PATH * k]
        if inputs == 1:
            wait += 2.0 * max(-paths[ZERO], 0.0)  # an inverse response
        longest = max(longest, wait)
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
def distance(first: Floats, second: Floats, ranges: Floats, frequency: float) -> float:
    """Return the largest distance between two models' frequency responses, over the size of the first's."""
    largest = 0.0
    for k in range(ranges.size):
        same_sign = first[RATE + PATH * k] * second[RATE + PATH * k]
        a = pf.magnitude(first, k, frequency)
        b = math.copysign(pf.magnitude(second, k, frequency), same_sign)
        angle = pf.phase_lag(first, k, frequency) - pf.phase_lag(second, k, frequency)
        squared = a * a + b * b - 2.0 * a * b * math.cos(angle)  # the law of cosines
        largest = max(largest, math.sqrt(abs(squared)) * ranges[k])
    return largest / (output_authority(first, ranges, frequency) + TINY)


@outlined
def size_up(model: Model) -> None:
    """Set the crossover and the span. Several loops may have a slow zero together, so their span covers their lags."""
    model.crossover[0] = np.inf
    model.span[0] = 0.0
    for i in range(len(model.paths)):
        paths = model.paths[i]
        crossover = crossover_of(paths, model.ranges, model.noise[i])
        slowest = max(paths[DECAY], crossover / 50) if len(model.paths) > 1 else crossover
        span = latency(paths, model.ranges.size) + SETTLING / min(crossover, slowest)
        model.crossover[0] = min(model.crossover[0], crossover)
        model.span[0] = max(model.span[0], span)


@inlined
def sample_all(model: Model, stride: int, speed: float) -> None:
    for i in range(len(model.paths)):
        pf.sample(model.paths[i], stride, speed, model.sampled[i])


@outlined
def replay(model: Model, record: Record, first: int) -> None:
    """Start the filters at this row, and bring them up to the newest."""
    for i in range(len(model.paths)):
        sampled = model.sampled[i]
        state = model.filters[i]
        begun = False
        for row in range(max(first, 0), record.length[0]):
            if begun:
                pf.filter_ahead(sampled, sampled[pf.WALK], 0.0, record.inputs, row - 1, state)
            output = record.outputs[row, i]
            if np.isnan(output):
                continue
            if not begun:
                pf.start_filter(model.paths[i], record.stride[0], output, record.inputs[row], state)
            pf.correct(state, output)
            begun = True
