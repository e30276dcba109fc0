"""The self-tuner's predictive law. Its filter has the highest speed that is robust and quiet."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.controllers.planning import MovePlan, aim, factorise, plan_within, set_effects
from simkit.controllers.selftuning.model import VALVE_NOISE, Model, design, latency, reach, rescale, sample_all, steer
from simkit.controllers.selftuning.process import (
    LEAK,
    WALK,
    ZERO,
    advanced,
    coast,
    correct,
    filter_ahead,
    magnitude,
    start_filter,
)
from simkit.controllers.selftuning.record import Record
from simkit.interfaces.context import Context
from simkit.interfaces.history import History
from simkit.methods.quadratic import minimise

LONGEST, SHORTEST = 96, 12  # rows in the horizon
SENSITIVITY = 1.6  # the bound on its peak
KEENER, KEENEST = 5.0, 3.5  # the plan's speed is at least so many times the filter's, and the model's pace
FASTEST = 0.7  # radians a tick, for the plan
TRIAL = 2  # horizons for which a design is tried on the model


class Planned(NamedTuple):
    plan: MovePlan
    weights: Setting[Floats]
    relative: bool  # each output is weighed by how far it can be moved
    gentleness: float
    least_span: float
    horizon: Ints
    speeds: Floats  # the filter's and the plan's
    steps: Scratch[Floats]  # (outputs, rows, inputs)
    free: Scratch[Floats]  # (outputs, rows)
    inputs: Scratch[Floats]  # (rows, inputs) of a trial
    outputs: Scratch[Floats]  # (rows,) alike
    truth: Scratch[Floats]  # (outputs, 2)
    zeros: Scratch[Floats]  # (1, outputs): the trial's set points
    travel: Scratch[Floats]  # (inputs,): the variance of a move


def new_planned(plan: MovePlan, context: Context, relative: bool, gentleness: float, least_span: float) -> Planned:
    p, m, rows = len(context.targets), len(context.moved), TRIAL * LONGEST + 1
    return Planned(
        plan,
        plan.roots,
        relative,
        float(gentleness),
        float(least_span),
        counter(SHORTEST),
        np.ones(2),
        np.zeros((p, LONGEST + 1, m)),
        np.zeros((p, LONGEST + 1)),
        np.zeros((rows, len(context.inputs))),
        np.zeros(rows),
        np.zeros((p, 2)),
        np.zeros((1, p)),
        np.zeros(m),
    )


@outlined
def _set_effects(law: Planned, model: Model) -> None:
    for k in range(model.ranges.size):
        for other in range(law.inputs.shape[1]):
            law.inputs[0, other], law.inputs[1, other] = 0.0, 1.0 * (other == k)
        for i in range(len(model.numbers)):
            y, x = 0.0, 0.0
            for j in range(law.horizon[0] + 1):
                law.steps[i, j, k] = y
                y, x = advanced(model.sampled[i], y, x, 0.0, law.inputs, j + 1, 1)
    for i in range(len(model.numbers)):
        size = reach(model.numbers[i], model.ranges, 2.0 / model.span[0]) + 1e-100
        law.plan.roots[i] = law.weights[i] / size if law.relative else law.weights[i]
    set_effects(law.plan, law.steps, law.horizon[0])


@outlined
def _set_speeds(law: Planned, model: Model, stride: int, gentleness: float) -> None:
    """A penalty on moves makes the plan cross over where it equals the squared response to one."""
    sample_all(model, stride, law.speeds[0])
    for k in range(model.ranges.size):
        total = 1e-200
        for i in range(len(model.numbers)):
            total += (law.plan.roots[i] * magnitude(model.numbers[i], k, law.speeds[1])) ** 2
        law.plan.penalties[k] = gentleness * total / (law.speeds[1] * stride) ** 2
    factorise(law.plan)


@inlined
def _choose_speeds(law: Planned, model: Model, speed: float, slowing: float) -> None:
    """A plan that is much faster than the filter adds little lag to it, and the filter alone then sets the margins."""
    keen = min(max(KEENER * speed, KEENEST * model.pace[0]), FASTEST)
    if model.ranges.size == 1 and model.numbers[0, ZERO] < 0.0:  # a faster plan would only swing further the wrong way
        keen = min(keen, -2.0 / model.numbers[0, ZERO])
    law.speeds[0], law.speeds[1] = speed / slowing, max(keen, speed) / slowing


@outlined
def _aim(law: Planned, model: Model, inputs: Floats, row: int, setpoints: Floats, stride: int) -> None:
    for i in range(len(model.numbers)):
        coast(model.sampled[i], model.estimates[i], inputs, row, law.horizon[0], law.free[i])
    aim(law.plan, law.free, law.horizon[0], setpoints, stride)


@outlined
def _pulse(law: Planned, model: Model, stride: int, output: int) -> None:
    """Run the loop on the model, after one wrong reading of this output. What it reads then is the sensitivity."""
    for k in range(law.inputs.shape[1]):
        law.inputs[0, k] = 0.0
    for i in range(len(model.numbers)):
        law.truth[i, 0] = law.truth[i, 1] = 0.0
        start_filter(model.numbers[i], stride, 0.0, law.inputs[0], model.estimates[i])
        for _ in range(TRIAL * law.horizon[0]):  # until the filter's gain has settled
            correct(model.estimates[i], 0.0)
            filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, law.inputs, 0, model.estimates[i])
    for row in range(1, TRIAL * law.horizon[0] + 1):
        law.outputs[row] = law.truth[output, 0] + (row == 1)
        for i in range(len(model.numbers)):
            correct(model.estimates[i], law.outputs[row] if i == output else law.truth[i, 0])
        for k in range(law.inputs.shape[1]):
            law.inputs[row, k] = law.inputs[row - 1, k]
        _aim(law, model, law.inputs, row, law.zeros, stride)
        minimise(law.plan.problem, 0)
        for k in range(model.ranges.size):
            law.inputs[row, k] += law.plan.problem.x[k]
            law.travel[k] += (law.plan.problem.x[k] * model.noise[output]) ** 2 / stride
        for i in range(len(model.numbers)):
            law.truth[i, 0], law.truth[i, 1] = advanced(
                model.sampled[i], law.truth[i, 0], law.truth[i, 1], 0.0, law.inputs, row, row
            )
            filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, law.inputs, row, model.estimates[i])


@inlined
def _peak(response: Floats, rows: int) -> float:
    """Of the size of its transform, by Goertzel's recurrence. A response that has not died down counts against it."""
    peak, frequency, tail = 0.0, 3.0 / rows, 0.0
    while frequency < math.pi:
        twice, new, old = 2.0 * math.cos(frequency), 0.0, 0.0
        for row in range(1, rows + 1):
            new, old = response[row] + twice * new - old, new
        peak, frequency = max(peak, new * new + old * old - twice * new * old), 1.15 * frequency
    for row in range(rows - rows // 6, rows + 1):
        tail += abs(response[row])
    return math.sqrt(peak) + max(tail - 0.1, 0.0) if tail < np.inf else np.inf


@outlined
def _strain(law: Planned, model: Model, stride: int, speed: float) -> float:
    """At most 1 if this speed keeps both bounds."""
    _choose_speeds(law, model, speed, 1.0)
    _set_speeds(law, model, stride, 1.0)
    strain = 0.0
    for k in range(law.travel.size):
        law.travel[k] = 0.0
    for i in range(len(model.numbers)):
        _pulse(law, model, stride, i)
        strain = max(strain, _peak(law.outputs, TRIAL * law.horizon[0]) / SENSITIVITY)
    for k in range(law.travel.size):
        strain = max(strain, (law.travel[k] / (VALVE_NOISE * model.ranges[k]) ** 2) ** 0.1)
    return strain


@implements(design, Planned)
def _design(law: Planned, model: Model, stride: int, slowing: float) -> None:
    moves, wait = law.plan.edges.size - 1, np.inf
    law.horizon[0] = min(max(int(max(model.span[0], law.least_span) / stride), SHORTEST, 2 * moves), LONGEST)
    for i in range(len(model.numbers)):
        wait = min(wait, latency(model.numbers[i], model.ranges.size) / stride)
    for move in range(2, moves + 1):
        edge = max(0.6 * (law.horizon[0] - wait), 1.0) ** ((move - 1) / (moves - 1))
        law.plan.edges[move] = max(law.plan.edges[move - 1] + 1, int(edge + 0.5))
    sample_all(model, stride, model.pace[0])
    _set_effects(law, model)
    speed, best, least = min(1.5 * model.pace[0], 1.5 / stride), 0.0, np.inf
    slowest = 1.0 / max(model.span[0], 12.0 / model.pace[0])
    for i in range(len(model.numbers)):
        slowest = max(slowest, -0.5 * model.numbers[i, LEAK])
    for _ in range(10):  # an unstable plant may keep no bound, and then has the speed that comes nearest
        strain = _strain(law, model, stride, speed)
        if strain < least or best == 0.0:
            best, least = speed, strain
        if strain <= 1.0 or speed < 1.5 * slowest:
            break
        speed /= 1.5
    for ratio in (1.22, 1.1):
        if least <= 1.0 and _strain(law, model, stride, best * ratio) <= 1.0:
            best *= ratio
    _choose_speeds(law, model, best, slowing)
    _set_speeds(law, model, stride, law.gentleness)


@implements(rescale, Planned)
def _rescale(law: Planned, model: Model, stride: int, factor: float) -> None:
    sample_all(model, stride, law.speeds[0])
    _set_effects(law, model)
    _set_speeds(law, model, stride, law.gentleness)


@implements(steer, Planned)
def _steer(
    law: Planned, model: Model, record: Record, history: History, now: int, setpoints: Floats, inputs: Floats
) -> None:
    if record.elapsed[0] == 0:
        row = record.length[0] - 1
        for k in range(inputs.size):
            inputs[k] = record.inputs[row, k]
        _aim(law, model, record.inputs, row, setpoints, record.stride[0])
        plan_within(law.plan, law.free, law.horizon[0], record.stride[0], model.limits, inputs)
        for k in range(inputs.size):
            inputs[k] += law.plan.problem.x[k]
