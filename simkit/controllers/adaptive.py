"""What the model-based controllers share: an estimator for each output, and the guards that make adapting safe.

A rule sees only where each output is heading and how a step would move it. So it works on any agent's model.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter
from simkit.compiling.kernels import generic, implements, inlined, is_implemented
from simkit.config.errors import InputError, under
from simkit.config.registry import AGENTS, AnyAgent
from simkit.controllers.guarded import GuardedSettings
from simkit.controllers.pid import Loops, regulate
from simkit.controllers.planning import new_plan
from simkit.controllers.selftuning.planned import LONGEST, Planned, new_planned
from simkit.controllers.selftuning.tuner import new_tuner
from simkit.controllers.watchdog import (
    FALLEN_BACK,
    IN_CHARGE,
    PROBING,
    Journal,
    Sensors,
    Watch,
    enter,
    is_worse,
    new_journal,
    new_sensors,
    new_watch,
    take_readings,
)
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Actuators, Context, unlimited
from simkit.interfaces.history import History
from simkit.interfaces.ports import act, diagnose, free_response, learn, output_weights, step_response

TRUSTED, DISTRUSTED = 1 / 25, 1 / 4  # the relative variance of a gain at which a model is taken up, and dropped
CAUTION = 10.0  # how much that variance adds to the penalty on moves
PROBE_GROWTH, PROBE_HOLD = 1.1, 3  # a tick, and ticks
FIRST_PROBE = 0.01  # of the largest
PATIENCE = 200  # ticks of probing
CHATTER = 0.25  # the mean move, as a share of the range


class Responses(NamedTuple):
    """What the models say now."""

    free: Floats  # (outputs, ticks)
    steps: Floats  # (outputs, ticks, inputs)
    gain_variances: Floats  # (outputs, inputs)
    caution: Floats  # (inputs,): an extra penalty on moves, relative to their effect
    limits: Actuators


class Guard(NamedTuple):
    safe: bool
    active: Ints  # (1,): whether the model is in charge
    fallback: Loops
    largest: Setting[Floats]  # (inputs,): probe
    probe: Floats  # (inputs,): its present size
    added: Floats  # (inputs,): what it added at the last tick
    base: Floats  # (inputs,): to which it added that
    waited: Ints  # (1,): ticks of probing on end


class Adaptive(NamedTuple):
    models: Parts  # one for each output
    rule: Scratch[Any]
    responses: Scratch[Responses]
    bias: Floats  # (outputs, 3)
    coupling: Scratch[Floats]  # (outputs, outputs, lags), or empty for one output
    shifts: Scratch[Floats]  # (outputs, ticks)
    guard: Guard
    sensors: Sensors
    watch: Watch
    journal: Journal
    rescue: Parts  # the self-tuner, which is in charge for good once the watchdog has called it
    rescued: Ints


@generic
def choose(rule: Any, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    """Write how far to move each input."""


@implements(learn, Adaptive)
def _learn(state: Adaptive, history: History, now: int) -> None:
    for model in state.models:
        learn(model, history, now)


@implements(diagnose, Adaptive)
def _diagnose(state: Adaptive, diagnostics: Floats) -> None:
    diagnose(state.models[0], diagnostics)
    diagnostics[diagnostics.size - 1] = state.journal.phase[0]


@inlined
def _couple(state: Adaptive, responses: Floats) -> None:
    """Add to responses[output, tick] what each output does through the others' models."""
    coupling, shifts = state.coupling, state.shifts
    for j in range(responses.shape[1]):
        for i in range(len(coupling)):
            shifts[i, j] = 0.0
            for other in range(len(coupling)):
                for lag in range(1, min(coupling.shape[2], j)):
                    moved = shifts[i, j - lag] if other == i else responses[other, j - lag] - responses[other, 0]
                    shifts[i, j] += coupling[i, other, lag] * moved
            responses[i, j] += shifts[i, j]


@inlined
def _predict(state: Adaptive, history: History, now: int) -> None:
    for output, model in enumerate(state.models):
        free_response(model, history, now, state.bias[output], state.responses.free[output])
    if len(state.coupling):
        for output, model in enumerate(state.models):
            output_weights(model, state.coupling[output])
        _couple(state, state.responses.free)
        for k in range(state.responses.caution.size):
            _couple(state, state.responses.steps[:, :, k])


@inlined
def _usable(state: Adaptive) -> bool:
    """Whether each input's effect on some output is known well enough."""
    responses, guard, ready = state.responses, state.guard, True
    for output, model in enumerate(state.models):
        ready &= step_response(model, responses.steps[output], responses.gain_variances[output])
    bound = np.inf if not guard.safe else DISTRUSTED if guard.active[0] else TRUSTED
    for k in range(responses.caution.size):
        gain_variance = np.inf
        for output in range(len(state.models)):
            gain_variance = (
                responses.gain_variances[output, k]
                if responses.gain_variances[output, k] < gain_variance
                else gain_variance
            )
        responses.caution[k] = CAUTION * gain_variance * guard.safe
        ready &= gain_variance < bound
    return ready


@inlined
def _fall_back(guard: Guard, good: Floats, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """Hold, or let the fallback act, and add a binary probe that grows until the model can be trusted."""
    for k in range(inputs.size if guard.waited[0] == 0 else 0):  # from then on, the inputs may lag behind the commands
        guard.base[k] = good[k] if guard.active[0] and guard.safe else inputs[k] - guard.added[k]
    guard.waited[0] += 1
    regulate(guard.fallback, history, now, setpoints, guard.base)
    for k in range(inputs.size):
        turn = (now // PROBE_HOLD + 1000 * k) % 10007
        sign = 1.0 if (turn * turn * 0.6180339887498949) % 1.0 < 0.5 else -1.0
        guard.probe[k] = min(max(PROBE_GROWTH * guard.probe[k], FIRST_PROBE * guard.largest[k]), guard.largest[k])
        inputs[k] = min(
            max(guard.base[k] + sign * guard.probe[k], guard.fallback.limits.low[k]), guard.fallback.limits.high[k]
        )
        guard.added[k] = inputs[k] - guard.base[k]


@inlined
def _needs_rescue(state: Adaptive, history: History, now: int, setpoints: Floats, inputs: Floats) -> bool:
    """The loop is getting worse, an input chatters, or no model has come of a long probing."""
    guard, limits = state.guard, state.responses.limits
    take_readings(state.sensors, history, now)
    worse = is_worse(state.watch, state.sensors, now, setpoints, inputs, limits, state.responses.free.shape[1])
    for k in range(inputs.size):
        worse |= state.watch.chatter[k] > CHATTER * (limits.high[k] - limits.low[k])
    return (worse and guard.active[0] != 0) or (guard.waited[0] > PATIENCE and guard.fallback.gain.size == 0)


@implements(act, Adaptive)
def _act(state: Adaptive, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    guard = state.guard
    if guard.safe and not state.rescued[0] and _needs_rescue(state, history, now, setpoints[0], inputs):
        state.rescued[0] = 1
        enter(state.journal, now, FALLEN_BACK)
        for k in range(inputs.size):
            inputs[k] = state.watch.good[k] if guard.active[0] else guard.base[k]
    if state.rescued[0]:
        act(state.rescue[0], history, now, setpoints, inputs)
        diagnose(state.rescue[0], state.shifts[0])
        enter(state.journal, now, int(state.shifts[0, 0]))
        return
    for k in range(inputs.size if not guard.active[0] and guard.waited[0] else 0):
        state.watch.good[k] = guard.base[k]
    usable = _usable(state)
    if usable:
        _predict(state, history, now)
        choose(state.rule, state.responses, setpoints, inputs, guard.added)
        for k in range(inputs.size):
            usable &= np.isfinite(guard.added[k])
        for k in range(inputs.size):
            inputs[k] += guard.added[k] if usable else 0.0
            guard.added[k] = guard.probe[k] = 0.0
        for k in range(guard.fallback.gain.size):  # so that the fallback would start without a bump
            guard.fallback.reading[k] = np.nan
        guard.waited[0] = 0
    if not usable:
        _fall_back(guard, state.watch.good, history, now, setpoints[0], inputs)
    guard.active[0] = usable
    enter(state.journal, now, IN_CHARGE if usable else PROBING)


class AdaptiveSettings(GuardedSettings):
    estimator: AnyAgent | None = None
    """Any agent that has a model: a regression agent, `mode_mixture`, `kalman`, `ekf`, `ukf` or `q_cover`. The default
    is partial forgetting that follows the load and never forgets the dynamics, which a loop at rest cannot teach."""
    model: ArxModel | None = None
    """For an estimator that has none of its own. By default, the scenario's `model`."""
    integral: float = Field(0.02, ge=0, le=1)
    """How fast a steady error in the model is cancelled, as a share at each tick. 0 turns integral action off."""
    safe: bool = True
    """Start without a bump, move gently while the estimate is uncertain, fall back when it is unusable, and hand over
    to the self-tuner if the loop gets worse. With `false`, the estimate is taken for the truth as soon as there is
    one."""

    def self_tuning_law(self, context: Context) -> Planned:
        p = len(context.targets)
        plan = new_plan(5, len(context.moved), LONGEST, np.ones(p), np.tile([-np.inf, np.inf], (p, 1)))
        return new_planned(plan, context, True, 1.0, 0)

    def findings(self, state: Any, context: Context) -> list[str]:
        rescued = ["Its watchdog handed the loop to the self-tuner."] * bool(getattr(state, "rescued", False))
        return super().findings(state, context) + rescued if self.safe else []

    def rule(self, context: Context, order: int) -> tuple[Any, int]:
        """A state that implements `choose`, and how many ticks ahead it looks. `order` is the model's."""
        raise NotImplementedError

    def build(self, context: Context) -> tuple[Block, list[str]]:
        modelling = dataclasses.replace(
            context, model=self.model or context.model, integrating=self.integral > 0, controlling=True
        )
        estimator: Any = self.estimator or AGENTS.parse({"type": "partial_forgetting", "forgetting": {"offset": 0.9}})
        with under("estimator"):
            built = (
                [estimator.build(modelling, name) for name in context.targets] if estimator.role == "forecaster" else []
            )
            if not built or not is_implemented(step_response, built[0].state):
                raise InputError(
                    "has no model to control with; use a regression agent, mode_mixture, kalman or q_cover."
                )
            for forecaster in built:
                forecaster.check_controllable()
        rule, ticks = self.rule(context, order := max(forecaster.order for forecaster in built))
        p, m = len(context.targets), len(context.moved)
        limits = context.actuators or unlimited(m)
        responses = Responses(
            np.zeros((p, ticks + 1)), np.zeros((p, ticks + 1, m)), np.zeros((p, m)), np.zeros(m), limits
        )
        guard = Guard(
            self.safe,
            counter(),
            self.fallback_loops(context),
            self.largest_probe(context),
            *np.zeros((3, m)),
            counter(),
        )  # type: ignore[call-arg]
        state = Adaptive(
            Parts(built, learn, diagnose, free_response, step_response, output_weights),
            rule,
            responses,
            np.tile([0.0, self.integral, -1.0], (p, 1)),
            np.zeros((p * (p > 1), p, order + 1)),
            np.zeros((p, ticks + 4)),
            guard,
            new_sensors(p),
            new_watch(p, limits),
            new_journal(),
            Parts([new_tuner(self, context)[0]] if self.safe else [], act, diagnose),
            counter(),
        )
        return Block(state), [*built[0].diagnostic_names, "phase/"]


def require_single_loop(context: Context) -> None:
    if (len(context.targets), len(context.moved)) != (1, 1):
        raise InputError("needs a plant with one input and one output; for more, use predictive or lqg.")
