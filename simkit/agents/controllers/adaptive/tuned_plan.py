"""The self-tuner's predictive law. Its filter has the highest speed that is robust and quiet."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.model import (
    VALVE_NOISE,
    Model,
    design,
    latency,
    output_authority,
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

MOVES = 5  # in a plan
FEWEST_ROWS = 12  # in its horizon
MOVING_SHARE = 0.6  # of the horizon after the dead time, over which the moves are spread
SENSITIVITY = 1.6  # the bound on its peak
OVER_FILTER = 5.0  # the plan's least speed over the filter's
OVER_CROSSOVER = 3.5  # and over the crossover
TRIAL = 2  # horizons for which a design is run on the model, to choose it
LONG_TRIAL = 12  # and to report its margins
SLOWER = 1.5  # the factor by which the search for a speed goes down
FINER = (1.22, 1.1, 1.05)  # and those by which it goes back up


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
    """Return a law that has not been designed. `gentleness` multiplies its penalty on moves."""
    outputs = len(context.targets)
    moved = len(context.moved)
    trial_rows = TRIAL * HORIZON_ROWS + 1
    return TunedPlan(
        plan=plan,
        weights=plan.roots,
        relative=relative,
        gentleness=float(gentleness),
        least_span=float(least_span),
        horizon=counter(FEWEST_ROWS),
        filter_speed=cell(1.0),
        plan_speed=cell(1.0),
        steps=np.zeros((outputs, HORIZON_ROWS + 1, moved)),
        free=np.zeros((outputs, HORIZON_ROWS + 1)),
        inputs=np.zeros((trial_rows, len(context.inputs))),
        outputs=np.zeros((trial_rows, outputs)),
        truth=np.zeros((outputs, 2)),
        zeros=np.zeros((1, outputs)),
        travel=np.zeros(moved),
    )


@inlined
def _sample_linear(model: Model, stride: int, speed: float) -> None:
    """A plan is designed for the faster direction."""
    sample_all(model, stride, speed)
    for i in range(len(model.paths)):
        model.sampled[i, RISE] = model.sampled[i, FALL] = 1.0


@outlined
def _set_effects(law: TunedPlan, model: Model, stride: int) -> None:
    """Give the plan the model's step responses, and the outputs' weights."""
    _sample_linear(model, stride, law.filter_speed[0])
    for k in range(model.ranges.size):
        for other in range(law.inputs.shape[1]):
            law.inputs[0, other] = 0.0
            law.inputs[1, other] = 1.0 if other == k else 0.0
        for i in range(len(model.paths)):
            y = 0.0
            x = 0.0
            for row in range(law.horizon[0] + 1):
                law.steps[i, row, k] = y
                y, x = advanced(model.sampled[i], y, x, 0.0, law.inputs, row + 1, 1)
    for i in range(len(model.paths)):
        authority = output_authority(model.paths[i], model.ranges, 2.0 / model.span[0]) + 1e-100
        law.plan.roots[i] = law.weights[i] / authority if law.relative else law.weights[i]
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
    law.filter_speed[0] = speed / slowing
    law.plan_speed[0] = max(plan_speed, speed) / slowing


@outlined
def _aim(law: TunedPlan, model: Model, inputs: Floats, row: int, setpoints: Floats, stride: int) -> None:
    for i in range(len(model.paths)):
        coast(model.sampled[i], model.filters[i], inputs, row, law.horizon[0], law.free[i])
    aim(law.plan, law.free, law.horizon[0], setpoints, stride)


@inlined
def _rest_trial(law: TunedPlan, model: Model, stride: int) -> None:
    """Put the trial's plant at rest, and run the filters until their gains have settled."""
    for k in range(law.inputs.shape[1]):
        law.inputs[0, k] = 0.0
    for i in range(len(model.paths)):
        law.truth[i, 0] = law.truth[i, 1] = 0.0
        start_filter(model.paths[i], stride, 0.0, law.inputs[0], model.filters[i])
        for _ in range(TRIAL * law.horizon[0]):
            correct(model.filters[i], 0.0)
            filter_ahead(model.sampled[i], model.sampled[i, WALK], 0.0, law.inputs, 0, model.filters[i])


@outlined
def _pulse(law: TunedPlan, model: Model, stride: int, output: int, rows: int) -> None:
    """Run the loop on the model, after one wrong reading of this output. What it reads then is the sensitivity."""
    _rest_trial(law, model, stride)
    moves = law.plan.problem.x
    for row in range(1, rows + 1):
        for i in range(len(model.paths)):
            pulse = 1.0 if row == 1 and i == output else 0.0
            law.outputs[row, i] = law.truth[i, 0] + pulse
            correct(model.filters[i], law.outputs[row, i])
        for k in range(law.inputs.shape[1]):
            law.inputs[row, k] = law.inputs[row - 1, k]
        _aim(law, model, law.inputs, row, law.zeros, stride)
        minimise(law.plan.problem, 0)
        for k in range(model.ranges.size):
            law.inputs[row, k] += moves[k]
            law.travel[k] += (moves[k] * model.noise[output]) ** 2 / stride
        for i in range(len(model.paths)):
            sampled = model.sampled[i]
            truth = law.truth[i]
            truth[0], truth[1] = advanced(sampled, truth[0], truth[1], 0.0, law.inputs, row, row)
            filter_ahead(sampled, sampled[WALK], 0.0, law.inputs, row, model.filters[i])


@inlined
def _power_at(response: Floats, rows: int, frequency: float) -> float:
    """Return the squared magnitude of a pulse response's Fourier transform, by Goertzel's recurrence."""
    twice_cosine = 2.0 * math.cos(frequency)
    new = 0.0
    old = 0.0
    for row in range(1, rows + 1):
        newest = response[row] + twice_cosine * new - old
        old = new
        new = newest
    return new * new + old * old - twice_cosine * new * old


@inlined
def _peak(response: Floats, rows: int) -> float:
    """Return the peak of a pulse response's spectrum. A response that has not died down counts against it."""
    power = 0.0
    frequency = 3.0 / rows
    while frequency < math.pi:
        power = max(power, _power_at(response, rows, frequency))
        frequency *= 1.15
    tail = 0.0
    for row in range(rows - rows // 6, rows + 1):
        tail += abs(response[row])
    return math.sqrt(power) + max(tail - 0.1, 0.0) if tail < np.inf else np.inf


@outlined
def _ratio_to_bounds(law: TunedPlan, model: Model, stride: int, speed: float) -> float:
    """Return at most 1 if this speed keeps the bounds on the peak sensitivity and on noise at the valve."""
    _choose_speeds(law, model, speed, 1.0)
    _set_speeds(law, model, stride, 1.0)
    _sample_linear(model, stride, speed)
    ratio = 0.0
    for k in range(law.travel.size):
        law.travel[k] = 0.0
    for i in range(len(model.paths)):
        _pulse(law, model, stride, i, TRIAL * law.horizon[0])
        ratio = max(ratio, _peak(law.outputs[:, i], TRIAL * law.horizon[0]) / SENSITIVITY)
    for k in range(law.travel.size):
        ratio = max(ratio, (law.travel[k] / (VALVE_NOISE * model.ranges[k]) ** 2) ** 0.1)
    return ratio


@inlined
def _place_moves(law: TunedPlan, model: Model, stride: int) -> None:
    """Set the horizon, and spread the moves over it in blocks that grow geometrically."""
    edges = law.plan.edges
    moves = edges.size - 1
    wanted_rows = int(max(model.span[0], law.least_span) / stride)
    law.horizon[0] = min(max(wanted_rows, FEWEST_ROWS, 2 * moves), HORIZON_ROWS)
    dead_rows = np.inf
    for i in range(len(model.paths)):
        dead_rows = min(dead_rows, latency(model.paths[i], model.ranges.size) / stride)
    moving_rows = max(MOVING_SHARE * (law.horizon[0] - dead_rows), 1.0)
    for move in range(2, moves + 1):
        edge = moving_rows ** ((move - 1) / (moves - 1))
        edges[move] = max(edges[move - 1] + 1, int(edge + 0.5))


@inlined
def _fastest_within_bounds(law: TunedPlan, model: Model, stride: int) -> float:
    """Return the filter's speed. An unstable plant may keep no bound, and then has the speed that comes nearest."""
    slowest = 1.0 / max(model.span[0], 12.0 / model.crossover[0])
    for i in range(len(model.paths)):
        slowest = max(slowest, -0.5 * model.paths[i, DECAY])
    speed = min(1.5 * model.crossover[0], 1.5 / stride)
    best = 0.0
    least_ratio = np.inf
    for _ in range(10):
        ratio = _ratio_to_bounds(law, model, stride, speed)
        if ratio < least_ratio or best == 0.0:
            best = speed
            least_ratio = ratio
        if ratio <= 1.0 or speed < SLOWER * slowest:
            break
        speed /= SLOWER
    for factor in FINER:
        if least_ratio <= 1.0 and _ratio_to_bounds(law, model, stride, best * factor) <= 1.0:
            best *= factor
    return best


@implements(design, TunedPlan)
def _design(law: TunedPlan, model: Model, stride: int, slowing: float) -> None:
    _place_moves(law, model, stride)
    _set_effects(law, model, stride)
    _choose_speeds(law, model, _fastest_within_bounds(law, model, stride), slowing)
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


class _ModelLoop(NamedTuple):
    """A plan, closed around its own model."""

    law: TunedPlan
    model: Model
    stride: int


@kernel
def _long_pulse(loop: _ModelLoop, output: int) -> None:
    _sample_linear(loop.model, loop.stride, loop.law.filter_speed[0])
    _pulse(loop.law, loop.model, loop.stride, output, len(loop.law.outputs) - 1)


def plan_margins(tuner: SelfTuner, dt: float) -> dict[str, float]:
    """Return the margins of the plan as it stands, on the self-tuner's own model."""
    law = tuner.law
    assert isinstance(law, TunedPlan)
    rows = LONG_TRIAL * law.horizon.item()
    roomy_law = law._replace(
        inputs=np.zeros((rows, law.inputs.shape[1])),
        outputs=np.zeros((rows, law.outputs.shape[1])),
    )
    stride = tuner.record.stride.item()
    twin = Block(_ModelLoop(law=roomy_law, model=tuner.model, stride=stride))
    responses = []
    for output, scale in enumerate(law.plan.roots):
        twin.call(_long_pulse, output)
        weighted_outputs = twin.state.law.outputs[1:] * law.plan.roots
        responses.append(weighted_outputs / scale if scale else weighted_outputs)
    return pulse_margins(np.stack(responses, axis=-1), dt * stride)
