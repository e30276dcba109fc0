"""The self-tuner's predictive law. Its filter has the highest speed that is robust and quiet."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.model import (
    VALVE_NOISE,
    Model,
    design,
    latency,
    reach,
    rescale,
    sample_all,
    steer_flows,
)
from simkit.agents.controllers.adaptive.process_filter import (
    DECAY,
    FALL,
    RISE,
    WALK,
    ZERO,
    advanced,
    coast,
    correct,
    filter_ahead,
    magnitude,
    start_filter,
)
from simkit.agents.controllers.adaptive.record import Record
from simkit.agents.controllers.adaptive.testing import FASTEST
from simkit.agents.controllers.adaptive.tuner import HORIZON_ROWS, SelfTuner
from simkit.agents.controllers.laws.planning import MovePlan, aim, factorise, plan_within, set_effects
from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, cell, counter
from simkit.compiling.kernels import implements, inlined, kernel, outlined
from simkit.core.simulation.laws import LoopStatus
from simkit.interfaces.context import Context
from simkit.methods.margins import pulse_margins
from simkit.methods.quadratic import minimise

MOVES, FEWEST_ROWS = 5, 12  # in a plan
MOVING_SHARE = 0.6  # of the horizon after the dead time, over which the moves are spread
SENSITIVITY = 1.6  # the bound on its peak
OVER_FILTER, OVER_CROSSOVER = 5.0, 3.5  # the plan's speed is at least so many times the filter's, and the crossover
TRIAL, LONG_TRIAL = 2, 12  # horizons for which a design is run on the model: to choose it, and to report its margins
SLOWER, FINER = 1.5, (1.22, 1.1, 1.05)  # factors by which the search for a speed goes down, and then back up


class TunedPlan(NamedTuple):
    plan: MovePlan
    weights: Setting[Floats]
    relative: bool  # each output is weighed by how far it can be moved
    gentleness: float
    least_span: float
    horizon: Ints
    filter_speed: Floats  # radians a tick
    plan_speed: Floats
    steps: Scratch[Floats]  # (outputs, rows, inputs)
    free: Scratch[Floats]  # (outputs, rows)
    inputs: Scratch[Floats]  # (rows, inputs) of a trial
    outputs: Scratch[Floats]  # (rows, outputs) alike
    truth: Scratch[Floats]  # (outputs, 2)
    zeros: Scratch[Floats]  # (1, outputs): the trial's set points
    travel: Scratch[Floats]  # (inputs,): the variance of a move


def new_tuned_plan(plan: MovePlan, context: Context, relative: bool, gentleness: float, least_span: float) -> TunedPlan:
    p, m, rows = len(context.targets), len(context.moved), TRIAL * HORIZON_ROWS + 1
    shapes = (p, HORIZON_ROWS + 1, m), (p, HORIZON_ROWS + 1), (rows, len(context.inputs)), (rows, p), (p, 2), (1, p), m
    settings = relative, float(gentleness), float(least_span), counter(FEWEST_ROWS), cell(1.0), cell(1.0)
    return TunedPlan(plan, plan.roots, *settings, *map(np.zeros, shapes))  # type: ignore[arg-type]


@inlined
def _sample_linear(model: Model, stride: int, speed: float) -> None:
    """A plan is designed for the faster direction."""
    sample_all(model, stride, speed)
    for i in range(len(model.paths)):
        model.sampled[i, RISE] = model.sampled[i, FALL] = 1.0


@outlined
def _set_effects(law: TunedPlan, model: Model, stride: int) -> None:
    _sample_linear(model, stride, law.filter_speed[0])
    for k in range(model.ranges.size):
        for other in range(law.inputs.shape[1]):
            law.inputs[0, other], law.inputs[1, other] = 0.0, 1.0 * (other == k)
        for i in range(len(model.paths)):
            y, x = 0.0, 0.0
            for j in range(law.horizon[0] + 1):
                law.steps[i, j, k] = y
                y, x = advanced(model.sampled[i], y, x, 0.0, law.inputs, j + 1, 1)
    for i in range(len(model.paths)):
        size = reach(model.paths[i], model.ranges, 2.0 / model.span[0]) + 1e-100
        law.plan.roots[i] = law.weights[i] / size if law.relative else law.weights[i]
    set_effects(law.plan, law.steps, law.horizon[0])


@outlined
def _set_speeds(law: TunedPlan, model: Model, stride: int, gentleness: float) -> None:
    """A penalty on moves makes the plan cross over where it equals the squared response to one."""
    sample_all(model, stride, law.filter_speed[0])
    for k in range(model.ranges.size):
        total = 1e-200
        for i in range(len(model.paths)):
            total += (law.plan.roots[i] * magnitude(model.paths[i], k, law.plan_speed[0])) ** 2
        law.plan.penalties[k] = gentleness * total / (law.plan_speed[0] * stride) ** 2
    factorise(law.plan)


@inlined
def _choose_speeds(law: TunedPlan, model: Model, speed: float, slowing: float) -> None:
    """A plan that is much faster than the filter adds little lag to it, and the filter alone then sets the margins."""
    plan_speed = min(max(OVER_FILTER * speed, OVER_CROSSOVER * model.crossover[0]), FASTEST)
    if model.ranges.size == 1 and model.paths[0, ZERO] < 0.0:  # a faster plan would only swing further the wrong way
        plan_speed = min(plan_speed, -2.0 / model.paths[0, ZERO])
    law.filter_speed[0], law.plan_speed[0] = speed / slowing, max(plan_speed, speed) / slowing


@outlined
def _aim(law: TunedPlan, model: Model, inputs: Floats, row: int, setpoints: Floats, stride: int) -> None:
    for i in range(len(model.paths)):
        coast(model.sampled[i], model.filters[i], inputs, row, law.horizon[0], law.free[i])
    aim(law.plan, law.free, law.horizon[0], setpoints, stride)


@outlined
def _pulse(law: TunedPlan, model: Model, stride: int, output: int, rows: int) -> None:
    """Run the loop on the model, after one wrong reading of this output. What it reads then is the sensitivity."""
    for k in range(law.inputs.shape[1]):
        law.inputs[0, k] = 0.0
    for i in range(len(model.paths)):
        law.truth[i, 0] = law.truth[i, 1] = 0.0
        start_filter(model.paths[i], stride, 0.0, law.inputs[0], model.filters[i])
        for _ in range(TRIAL * law.horizon[0]):  # until the filter's gain has settled
            correct(model.filters[i], 0.0)
            filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, law.inputs, 0, model.filters[i])
    for row in range(1, rows + 1):
        for i in range(len(model.paths)):
            law.outputs[row, i] = law.truth[i, 0] + (row == 1 and i == output)
            correct(model.filters[i], law.outputs[row, i])
        for k in range(law.inputs.shape[1]):
            law.inputs[row, k] = law.inputs[row - 1, k]
        _aim(law, model, law.inputs, row, law.zeros, stride)
        minimise(law.plan.problem, 0)
        for k in range(model.ranges.size):
            law.inputs[row, k] += law.plan.problem.x[k]
            law.travel[k] += (law.plan.problem.x[k] * model.noise[output]) ** 2 / stride
        for i in range(len(model.paths)):
            law.truth[i, 0], law.truth[i, 1] = advanced(
                model.sampled[i], law.truth[i, 0], law.truth[i, 1], 0.0, law.inputs, row, row
            )
            filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, law.inputs, row, model.filters[i])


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
def _strain(law: TunedPlan, model: Model, stride: int, speed: float) -> float:
    """At most 1 if this speed keeps both bounds."""
    _choose_speeds(law, model, speed, 1.0)
    _set_speeds(law, model, stride, 1.0)
    _sample_linear(model, stride, speed)
    strain = 0.0
    for k in range(law.travel.size):
        law.travel[k] = 0.0
    for i in range(len(model.paths)):
        _pulse(law, model, stride, i, TRIAL * law.horizon[0])
        strain = max(strain, _peak(law.outputs[:, i], TRIAL * law.horizon[0]) / SENSITIVITY)
    for k in range(law.travel.size):
        strain = max(strain, (law.travel[k] / (VALVE_NOISE * model.ranges[k]) ** 2) ** 0.1)
    return strain


@implements(design, TunedPlan)
def _design(law: TunedPlan, model: Model, stride: int, slowing: float) -> None:
    moves, wait = law.plan.edges.size - 1, np.inf
    law.horizon[0] = min(max(int(max(model.span[0], law.least_span) / stride), FEWEST_ROWS, 2 * moves), HORIZON_ROWS)
    for i in range(len(model.paths)):
        wait = min(wait, latency(model.paths[i], model.ranges.size) / stride)
    for move in range(2, moves + 1):
        edge = max(MOVING_SHARE * (law.horizon[0] - wait), 1.0) ** ((move - 1) / (moves - 1))
        law.plan.edges[move] = max(law.plan.edges[move - 1] + 1, int(edge + 0.5))
    _set_effects(law, model, stride)
    speed, best, least = min(1.5 * model.crossover[0], 1.5 / stride), 0.0, np.inf
    slowest = 1.0 / max(model.span[0], 12.0 / model.crossover[0])
    for i in range(len(model.paths)):
        slowest = max(slowest, -0.5 * model.paths[i, DECAY])
    for _ in range(10):  # an unstable plant may keep no bound, and then has the speed that comes nearest
        strain = _strain(law, model, stride, speed)
        if strain < least or best == 0.0:
            best, least = speed, strain
        if strain <= 1.0 or speed < SLOWER * slowest:
            break
        speed /= SLOWER
    for ratio in FINER:
        if least <= 1.0 and _strain(law, model, stride, best * ratio) <= 1.0:
            best *= ratio
    _choose_speeds(law, model, best, slowing)
    _set_speeds(law, model, stride, law.gentleness)


@implements(rescale, TunedPlan)
def _rescale(law: TunedPlan, model: Model, stride: int, factor: float) -> None:
    _set_effects(law, model, stride)
    _set_speeds(law, model, stride, law.gentleness)


@implements(steer_flows, TunedPlan)
def _steer(law: TunedPlan, model: Model, record: Record, status: LoopStatus, setpoints: Floats, flows: Floats) -> None:
    if record.elapsed[0] == 0:
        row = record.length[0] - 1
        for k in range(flows.size):
            flows[k] = record.inputs[row, k]
        _aim(law, model, record.inputs, row, setpoints, record.stride[0])
        plan_within(law.plan, law.free, law.horizon[0], record.stride[0], model.limits, flows)
        for k in range(flows.size):
            flows[k] += law.plan.problem.x[k]


@kernel
def _long_pulse(tuner: SelfTuner, output: int) -> None:
    _sample_linear(tuner.model, tuner.record.stride[0], tuner.law.filter_speed[0])
    _pulse(tuner.law, tuner.model, tuner.record.stride[0], output, len(tuner.law.outputs) - 1)


def plan_margins(tuner: SelfTuner, dt: float) -> dict[str, float]:
    """Of the plan as it stands, on the self-tuner's own model."""
    law, rows = tuner.law, LONG_TRIAL * tuner.law.horizon.item()
    inputs, outputs = (np.zeros((rows, own.shape[1])) for own in (law.inputs, law.outputs))
    twin, answers = Block(tuner._replace(law=law._replace(inputs=inputs, outputs=outputs))), []
    for output, scale in enumerate(law.plan.roots):
        twin.call(_long_pulse, output)
        answers.append(twin.state.law.outputs[1:] * law.plan.roots / (scale or 1.0))
    return pulse_margins(np.stack(answers, axis=-1), dt * tuner.record.stride.item())
