"""Predictive control within limits: on a model that it learns by itself, or on any agent's."""

from collections.abc import Collection
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from simkit.agents.controllers.adaptive.agent_model import EstimatorSettings, Responses, choose
from simkit.agents.controllers.adaptive.settings import PROCESS_DIAGNOSTICS
from simkit.agents.controllers.adaptive.supervisor import Supervisor, self_tuner_of
from simkit.agents.controllers.adaptive.tuned_plan import MOVES, TunedPlan, new_tuned_plan, plan_margins
from simkit.agents.controllers.adaptive.tuner import HORIZON_ROWS
from simkit.agents.controllers.design.pulse_test import measured_margins
from simkit.agents.controllers.design.weights import settling_ticks, unit_free_output_weights
from simkit.agents.controllers.laws.planning import MovePlan, aim, factorise, new_plan, plan_within, set_effects
from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.registry import AGENTS
from simkit.core.config.settings import NonNegative, Numbers, Positive, Settings, one_or_many
from simkit.core.simulation.controller import Controller
from simkit.environments.plants.schedule import for_controlled, for_each
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.modes import has_model
from simkit.methods.kalman import dot

LOOKS_PAST_DELAY = 10  # ticks, at least
USUAL_PENALTY = 0.05
PROCESS = "process"


class EveryTick(NamedTuple):
    plan: MovePlan
    penalty: float


@implements(choose, EveryTick)
def _choose(rule: EveryTick, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    plan = rule.plan
    horizon = responses.free.shape[1] - 1
    set_effects(plan, responses.steps, horizon)
    for k in range(held.size):
        last_effect = plan.effects[len(plan.effects) - held.size + k]
        plan.penalties[k] = (rule.penalty + responses.caution[k]) * dot(last_effect, last_effect) / horizon
    factorise(plan)
    aim(plan, responses.free, horizon, setpoints, 1)
    plan_within(plan, responses.free, horizon, 1, responses.limits, held)
    for k in range(held.size):
        moves[k] = plan.problem.x[k]


Estimator = Annotated[
    Any,
    PlainValidator(lambda given: given if given in (None, PROCESS) else AGENTS.parse(given)),
    PlainSerializer(lambda estimator: estimator if estimator in (None, PROCESS) else estimator.written()),
    WithJsonSchema({"anyOf": [{"const": PROCESS}, {"format": "Agent"}]}),
]


class OutputLimits(Settings):
    """Each takes one value, or one for each output."""

    low: Numbers | None = None
    high: Numbers | None = None


class Predictive(EstimatorSettings):
    """Plans a few moves to minimise the tracking error, within limits. Its `estimator` says where its model comes
    from."""

    estimator: Estimator = None
    """`process` makes it the self-tuner, which tests the plant, fits a process model, and sets its own horizon and
    speed. Otherwise a regression agent, `mode_mixture`, `kalman`, `ekf`, `ukf`, `q_cover` or `mean_learner`. The
    default is `process`, unless there is a `model`, or `safe` or `integral` is turned off."""
    horizon: int | None = Field(None, ge=1, le=limits.HORIZON)
    """Ticks that it looks ahead. By default, as far as the model takes to settle. The self-tuner never looks less far
    than that."""
    moves: int | None = Field(None, ge=1, le=20)
    """How many moves it plans: by default 3, or 5 for the self-tuner."""
    move_penalty: Positive = USUAL_PENALTY
    """On each move's square, relative to the mean square of its effect over the horizon. Larger is gentler. The
    self-tuner finds its own penalty, and multiplies it by this over 0.05."""
    output_weight: Annotated[list[NonNegative], one_or_many(float)] | None = None
    """One, or one for each output. By default each output is weighed by how far the inputs can move it, in the nominal
    model if there is one. The self-tuner does that on its own model, unless each output is given a weight."""
    output_limits: OutputLimits = OutputLimits()
    """`low` and `high`, which the plan keeps ahead of the set point, as far as the inputs' limits allow."""
    input_cost: Annotated[list[NonNegative], one_or_many(float)] | None = None
    """The price of a unit of each input. With more inputs than set points, it holds those in the cheapest way, and so
    does not heat and cool at once. By default, inputs that run from 0 cost the same at full power. 0 turns it off."""

    tunable = {"move_penalty": (0.001, 100.0)}

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        if not self._chooses_self_tuner(scenario_has_model="model" in supplied):
            return super().inert_keys(supplied)
        cure = "remove it, or choose a regression as the `estimator`"
        return dict.fromkeys(["model", "safe", "integral"], f"on the self-tuner; {cure}")

    def _plan(self, context: Context, moves: int, horizon: int, usual_weights: list[float]) -> MovePlan:
        low = for_controlled(self.output_limits.low or [-np.inf], context, "output_limits", -np.inf)
        high = for_controlled(self.output_limits.high or [np.inf], context, "output_limits", np.inf)
        if np.greater(low, high).any():
            raise InputError("has `low` above `high`; swap them.", "output_limits")
        weights = for_controlled(self.output_weight or usual_weights, context, "output_weight", 0.0)
        bounds = np.column_stack([low, high])
        return new_plan(moves, len(context.moved), horizon, weights, bounds, self._prices(context))

    def _prices(self, context: Context) -> Floats:
        """Return the price of a unit of each input, or none if the inputs are free."""
        actuators = context.loop.actuators or unlimited(len(context.moved))
        ranges = actuators.high - actuators.low
        has_choice = len(context.moved) > len(context.controlled) and np.isfinite(ranges).all()
        if self.input_cost is None:
            all_from_zero = not actuators.low.any()
            return 1 / ranges if has_choice and all_from_zero else np.zeros(0)
        if any(self.input_cost) and not has_choice:
            raise InputError("needs more inputs than set points, each with both limits; remove it.", "input_cost")
        prices = np.array(for_each(self.input_cost, context.moved, "input_cost"), dtype=float)
        return prices if prices.any() else np.zeros(0)

    def _chooses_self_tuner(self, scenario_has_model: bool) -> bool:
        for_regression = self.model or scenario_has_model or not self.safe or not self.integral
        return self.estimator == PROCESS or not (self.estimator or for_regression)

    def _tunes_itself(self, context: Context) -> bool:
        return self._chooses_self_tuner(scenario_has_model=context.model is not None)

    def view(self, context: Context) -> Context:
        return super().view(context) if self._tunes_itself(context) else context

    def _starts_from_nominal(self) -> bool:
        """Whether the estimator holds the nominal plant's slow response, which a fixed cover does not."""
        if self.estimator is None:
            return False
        if self.estimator.type in ("q_cover", "mean_learner"):
            return bool(self.estimator.adapt)
        return self.estimator.type in ("kalman", "ekf", "ukf")

    def rule(self, context: Context, order: int) -> tuple[EveryTick, int]:
        moves = self.moves or 3
        usual = max(order + LOOKS_PAST_DELAY, settling_ticks(context) if self._starts_from_nominal() else 0)
        if (horizon := self.horizon or min(usual, limits.HORIZON)) < moves:
            raise InputError(f"is {horizon}, which is shorter than the {moves} moves; raise it.", "horizon")
        weights = unit_free_output_weights(context) if context.plant.nominal else [1.0]
        return EveryTick(self._plan(context, moves, horizon, weights), float(self.move_penalty)), horizon

    def tuned_law(self, context: Context) -> TunedPlan:
        plan = self._plan(context, self.moves or MOVES, HORIZON_ROWS, usual_weights=[1.0])
        finds_weights = self.output_weight is None or len(self.output_weight) == 1
        gentleness = self.move_penalty / USUAL_PENALTY
        return new_tuned_plan(plan, context, finds_weights, gentleness, self.horizon or 0)

    def build(self, context: Context) -> tuple[Supervisor, list[str]]:
        if self._tunes_itself(context):
            return self.supervised(context, Parts()), [*PROCESS_DIAGNOSTICS, "phase/"]
        return super().build(context)

    def margins(self, controller: Controller) -> dict[str, float] | None:
        """The self-tuner's are on its own model, and any other's on the nominal one."""
        law: Supervisor = controller.station.law
        if law.on_agent[0]:
            return measured_margins(controller, int(law.horizon))
        return plan_margins(self_tuner_of(law), controller.context.dt) if has_model(law.journal) else None
