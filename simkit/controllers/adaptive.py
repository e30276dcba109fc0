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
from simkit.config.registry import AnyAgent
from simkit.config.settings import NonNegative
from simkit.controllers.pid import Loops, Tuning, no_loops, regulate
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Actuators, Context, unlimited
from simkit.interfaces.history import History
from simkit.interfaces.ports import act, diagnose, free_response, learn, step_response
from simkit.interfaces.roles import ControllerSettings

TRUSTED, DISTRUSTED = 1 / 25, 1 / 4  # the relative variance of a gain at which a model is taken up, and dropped
CAUTION = 10.0  # how much that variance adds to the penalty on moves
PROBE_GROWTH, PROBE_HOLD = 1.1, 3  # a tick, and ticks
FIRST_PROBE = 0.01  # of the largest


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


class Adaptive(NamedTuple):
    models: Parts  # one for each output
    rule: Scratch[Any]
    responses: Scratch[Responses]
    bias: Floats  # (outputs, 3)
    guard: Guard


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
def _fall_back(guard: Guard, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """Hold, or let the fallback act, and add a binary probe that grows until the model can be trusted."""
    for k in range(inputs.size):
        inputs[k] -= guard.added[k]
    regulate(guard.fallback, history, now, setpoints, inputs)
    for k in range(inputs.size):
        turn = now // PROBE_HOLD + 1000 * k
        sign = 1.0 if (turn * turn * 0.6180339887498949) % 1.0 < 0.5 else -1.0
        guard.probe[k] = min(max(PROBE_GROWTH * guard.probe[k], FIRST_PROBE * guard.largest[k]), guard.largest[k])
        probed = min(
            max(inputs[k] + sign * guard.probe[k], guard.fallback.limits.low[k]), guard.fallback.limits.high[k]
        )
        guard.added[k], inputs[k] = probed - inputs[k], probed


@implements(act, Adaptive)
def _act(state: Adaptive, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    guard, usable = state.guard, _usable(state)
    if usable:
        for output, model in enumerate(state.models):
            free_response(model, history, now, state.bias[output], state.responses.free[output])
        choose(state.rule, state.responses, setpoints, inputs, guard.added)
        for k in range(inputs.size):
            usable &= np.isfinite(guard.added[k])
        for k in range(inputs.size):
            inputs[k] += guard.added[k] if usable else 0.0
            guard.added[k] = guard.probe[k] = 0.0
        for k in range(guard.fallback.gain.size):  # so that the fallback would start without a bump
            guard.fallback.reading[k] = np.nan
    if not usable:
        _fall_back(guard, history, now, setpoints[0], inputs)
    guard.active[0] = usable


class AdaptiveSettings(ControllerSettings):
    estimator: AnyAgent = Field({"type": "partial_forgetting", "forgetting": {"offset": 0.9}}, validate_default=True)
    """Any agent that has a model: a regression agent, `mode_mixture`, `kalman` or `q_cover`. The default follows the
    load and never forgets the dynamics, which a loop at rest cannot teach it again."""
    model: ArxModel | None = None
    """For an estimator that has none of its own. By default, the scenario's `model`."""
    integral: float = Field(0.02, ge=0, le=1)
    """How fast a steady error in the model is cancelled, as a share at each tick. 0 turns integral action off."""
    safe: bool = True
    """Start without a bump, move gently while the estimate is uncertain, and fall back when it is unusable. With
    `false`, the estimate is taken for the truth as soon as there is one."""
    fallback: Tuning | None = None
    """A PID that acts while the model cannot. By default the inputs are held."""
    probe: NonNegative | None = None
    """The largest test signal that is added meanwhile. By default a tenth of an input's range; without limits, 1 or a
    tenth of the first input."""

    def rule(self, context: Context, order: int) -> tuple[Any, int]:
        """A state that implements `choose`, and how many ticks ahead it looks. `order` is the model's."""
        raise NotImplementedError

    def build(self, context: Context) -> tuple[Block, list[str]]:
        modelling = dataclasses.replace(
            context, model=self.model or context.model, integrating=self.integral > 0, controlling=True
        )
        with under("estimator"):
            built = (
                [self.estimator.build(modelling, name) for name in context.targets]
                if self.estimator.role == "forecaster"
                else []
            )
            if not built or not is_implemented(step_response, built[0].state):
                raise InputError(
                    "has no model to control with; use a regression agent, mode_mixture, kalman or q_cover."
                )
            for forecaster in built:
                forecaster.check_controllable()
        rule, ticks = self.rule(context, max(forecaster.order for forecaster in built))
        p, m = len(context.targets), len(context.moved)
        limits = context.actuators or unlimited(m)
        responses = Responses(
            np.zeros((p, ticks + 1)), np.zeros((p, ticks + 1, m)), np.zeros((p, m)), np.zeros(m), limits
        )
        with under("fallback"):
            fallback = self.fallback.loops(context) if self.fallback else no_loops(context)
        span = limits.high - limits.low
        usual = np.where(np.isfinite(span), span / 10, np.maximum(np.abs(limits.initial) / 10, 1.0))
        largest = usual if self.probe is None else np.full(m, float(self.probe))
        guard = Guard(self.safe, counter(), fallback, largest, np.zeros(m), np.zeros(m))
        bias = np.tile([0.0, self.integral, -1.0], (p, 1))
        models = Parts(built, learn, diagnose, free_response, step_response)
        return Block(Adaptive(models, rule, responses, bias, guard)), list(built[0].diagnostic_names)


def require_single_loop(context: Context) -> None:
    if (len(context.targets), len(context.moved)) != (1, 1):
        raise InputError("needs a plant with one input and one output; for more, use predictive or lqg.")
