"""A law on an agent's model. It sees only where each output is heading and how a step would move it, so any model
serves."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.adaptive.settings import AdaptiveSettings
from simkit.agents.controllers.adaptive.supervisor import Supervisor
from simkit.agents.controllers.adaptive.tuned_plan import MOVES, TunedPlan, new_tuned_plan
from simkit.agents.controllers.adaptive.tuner import HORIZON_ROWS
from simkit.agents.controllers.laws.planning import new_plan
from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Scratch
from simkit.compiling.kernels import generic, implements, inlined, is_implemented
from simkit.core.config.errors import InputError, under
from simkit.core.config.registry import AGENTS, AnyAgent
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Actuators, Context, unlimited
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History
from simkit.interfaces.ports import (
    diagnose,
    free_response,
    is_relearning,
    learn,
    output_weights,
    propose,
    restrain_moves,
    step_response,
)
from simkit.interfaces.python_parts import PythonPart
from simkit.interfaces.roles import ForecasterSettings

CAUTION = 10.0  # how much the relative variance of a gain adds to the penalty on moves
# It follows the load and never forgets the dynamics, which a loop at rest cannot teach.
USUAL_REGRESSION = {"type": "partial_forgetting", "forgetting": {"offset": 0.9}}


class Responses(NamedTuple):
    """What the models say now."""

    free: Floats  # (outputs, ticks)
    steps: Floats  # (outputs, ticks, inputs)
    gain_variances: Floats  # (outputs, inputs)
    caution: Floats  # (inputs,): an extra penalty on moves, relative to their effect
    limits: Actuators


class OnAgent(NamedTuple):
    models: Parts  # one for each output
    rule: Scratch[object]  # implements `choose`
    responses: Scratch[Responses]
    bias: Floats  # (outputs, 3), as `free_response` takes it
    coupling: Scratch[Floats]  # (outputs, outputs, lags), or empty for one output
    shifts: Scratch[Floats]  # (outputs, ticks)
    moves: Scratch[Floats]


@generic
def choose(rule: object, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    """Write how far to move each input."""


@implements(learn, OnAgent)
def _learn(state: OnAgent, history: History, now: int) -> None:
    for model in state.models:
        learn(model, history, now)


@implements(diagnose, OnAgent)
def _diagnose(state: OnAgent, diagnostics: Floats) -> None:
    diagnose(state.models[0], diagnostics)


@implements(is_relearning, OnAgent)
def _is_relearning(state: OnAgent) -> bool:
    relearning = False
    for model in state.models:
        relearning |= is_relearning(model)
    return relearning


@inlined
def _couple(state: OnAgent, responses: Floats) -> None:
    """Add to responses[output, tick] what each output does through the others' models."""
    coupling = state.coupling
    shifts = state.shifts
    for tick in range(responses.shape[1]):
        for i in range(len(coupling)):
            shifts[i, tick] = 0.0
            for other in range(len(coupling)):
                for lag in range(1, min(coupling.shape[2], tick)):
                    moved = shifts[i, tick - lag] if other == i else responses[other, tick - lag] - responses[other, 0]
                    shifts[i, tick] += coupling[i, other, lag] * moved
            responses[i, tick] += shifts[i, tick]


@inlined
def _predict(state: OnAgent, history: History, now: int) -> None:
    for output, model in enumerate(state.models):
        free_response(model, history, now, state.bias[output], state.responses.free[output])
    if len(state.coupling):
        for output, model in enumerate(state.models):
            output_weights(model, state.coupling[output])
        _couple(state, state.responses.free)
        for k in range(state.responses.caution.size):
            _couple(state, state.responses.steps[:, :, k])


@implements(propose, OnAgent)
def _propose(state: OnAgent, history: History, now: int, setpoints: Floats, inputs: Floats, doubt: float) -> bool:
    """Move the inputs, if each one's effect on some output has a relative variance under `doubt`."""
    responses = state.responses
    ready = True
    for output, model in enumerate(state.models):
        ready &= step_response(model, responses.steps[output], responses.gain_variances[output])
    for k in range(inputs.size):
        least = np.inf
        for output in range(len(state.models)):
            if responses.gain_variances[output, k] < least:
                least = responses.gain_variances[output, k]
        responses.caution[k] = CAUTION * least if doubt < np.inf else 0.0
        is_known = least < doubt
        ready = ready and is_known
    if not ready:
        return False

    _predict(state, history, now)
    choose(state.rule, responses, setpoints, inputs, state.moves)
    for model in state.models:
        restrain_moves(model, state.moves)
    for k in range(inputs.size):
        if not np.isfinite(state.moves[k]):
            return False
    for k in range(inputs.size):
        inputs[k] += state.moves[k]
    return True


class EstimatorSettings(AdaptiveSettings):
    estimator: AnyAgent | None = None
    """Where its model comes from: a regression agent, `mode_mixture`, `kalman`, `ekf`, `ukf`, `q_cover`,
    `mean_learner` or an agent of your own. By default it is partial forgetting of the offset alone, or for `predictive`
    without a `model`, the self-tuner's `process` fit."""
    model: ArxModel | None = None
    """For an estimator that has none of its own. By default, the scenario's `model`."""
    integral: float = Field(0.02, ge=0, le=1)
    """How fast a steady error in an estimator's model is cancelled, as a share at each tick. 0 turns that off."""
    safe: bool = True
    """Move gently while the estimate is uncertain, probe when it is unusable, and hand over to the self-tuner if the
    loop gets worse. With `false`, the estimate is taken for the truth as soon as there is one."""

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        if self.estimator is None:
            return {}
        is_users = isinstance(self.estimator, PythonPart)  # whose parameters the `model` may name
        if "model" not in type(self.estimator).model_fields and not is_users:
            return {"model": f"on the estimator {self.estimator.type}, which is no regression; remove it"}
        if getattr(self.estimator, "model", None):
            return {"model": "beside the estimator's own `model`; remove one of them"}
        return {}

    def tuned_law(self, context: Context) -> TunedPlan:
        outputs = len(context.targets)
        no_bounds = np.tile([-np.inf, np.inf], (outputs, 1))
        plan = new_plan(MOVES, len(context.moved), HORIZON_ROWS, np.ones(outputs), no_bounds)
        return new_tuned_plan(plan, context, relative=True, gentleness=1.0, least_span=0)

    def rule(self, context: Context, order: int) -> tuple[object, int]:
        """A state that implements `choose`, and how many ticks ahead it looks. `order` is the model's."""
        raise NotImplementedError

    def _forecasters(self, context: Context) -> list[Forecaster]:
        """Build the estimator for each output."""
        loop = dataclasses.replace(context.loop, integrating=self.integral > 0, controlling=True)
        modelling = dataclasses.replace(context, model=self.model or context.model, loop=loop)
        estimator = self.estimator or AGENTS.parse(USUAL_REGRESSION)
        with under("estimator"):
            built = []
            if isinstance(estimator, ForecasterSettings):
                built = [estimator.build(modelling, name) for name in context.targets]
            if not built or not is_implemented(step_response, built[0].state):
                raise InputError(
                    "has no model to control with; use a regression agent, kalman, q_cover or mean_learner."
                )
            for forecaster in built:
                forecaster.check_controllable()
        return built

    def build(self, context: Context) -> tuple[Supervisor, list[str]]:
        forecasters = self._forecasters(context)
        order = max(forecaster.order for forecaster in forecasters)
        rule, ticks = self.rule(context, order)
        outputs = len(context.targets)
        moved = len(context.moved)
        responses = Responses(
            free=np.zeros((outputs, ticks + 1)),
            steps=np.zeros((outputs, ticks + 1, moved)),
            gain_variances=np.zeros((outputs, moved)),
            caution=np.zeros(moved),
            limits=context.loop.actuators or unlimited(moved),
        )
        ports = (learn, diagnose, free_response, step_response, output_weights, is_relearning, restrain_moves)
        coupled_outputs = outputs if outputs > 1 else 0
        law = OnAgent(
            models=Parts(forecasters, *ports),
            rule=rule,
            responses=responses,
            bias=np.tile([0.0, self.integral, -1.0], (outputs, 1)),
            coupling=np.zeros((coupled_outputs, outputs, order + 1)),
            shifts=np.zeros((outputs, ticks + 1)),
            moves=np.zeros(moved),
        )
        agent = Parts([Block(law)], learn, propose, diagnose, is_relearning)
        supervisor = self.supervised(context, agent, horizon=ticks + 1, guarded=self.safe)
        return supervisor, [*forecasters[0].diagnostic_names, "phase/"]
