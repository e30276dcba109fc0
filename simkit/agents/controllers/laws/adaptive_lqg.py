"""Linear-quadratic control on an estimator's model, as a plan that is made again at every tick.

The plan looks ahead until the plant has settled, and its last inputs are then the steady ones. So it minimises the cost
of the Riccati design, and needs only the step responses and the free responses that any estimator gives.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.agent_model import EstimatorSettings, Responses, choose
from simkit.agents.controllers.design.weights import settling_ticks
from simkit.agents.controllers.laws.planning import MovePlan, aim, form_hessian, new_plan, plan_within, set_effects
from simkit.compiling.fields import Floats, Ints, Setting
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.interfaces.context import Context
from simkit.methods.dense import cholesky
from simkit.methods.kalman import dot
from simkit.methods.scaling import spectral_radius

LEAST_TICKS = 40  # that the plan looks past the model's longest lag
LARGEST_GROWTH = 1e3  # of an unstable plant over the horizon, past which the plan would lose its digits
BLOCKS = 12  # of ticks, over each of which an input moves evenly
TIE_BREAK = 1e-6  # a penalty on moves, relative to their effect, which stills an input that the others make redundant


class Quadratic(NamedTuple):
    plan: MovePlan
    input_cost: Setting[Floats]  # (moves, moves): the Hessian of the inputs' squared distance from their last values
    growth: float  # of the nominal plant over the horizon if it is unstable, and otherwise 1


@implements(choose, Quadratic)
def _choose(rule: Quadratic, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    plan = rule.plan
    horizon = responses.free.shape[1] - 1
    set_effects(plan, responses.steps, horizon)
    for k in range(held.size):
        # Counting an unstable plant's growth as a move's effect would make every move far too dear.
        effect = dot(plan.effects[k], plan.effects[k]) / (horizon * rule.growth**2)
        plan.penalties[k] = (TIE_BREAK + responses.caution[k]) * effect
    form_hessian(plan)
    for a in range(len(plan.effects)):
        for b in range(a + 1):
            plan.problem.factor[a, b] += rule.input_cost[a, b]
    cholesky(plan.problem.factor, len(plan.effects))
    aim(plan, responses.free, horizon, setpoints, 1)
    plan_within(plan, responses.free, horizon, 1, responses.limits, held)
    for k in range(held.size):
        moves[k] = plan.problem.x[k]


def _growth_rate(context: Context) -> float:
    return 1.0 if context.plant.nominal is None else max(spectral_radius(context.plant.nominal.A), 1.0)


def _horizon(context: Context, order: int) -> int:
    ticks = max(order + LEAST_TICKS, 2 * settling_ticks(context))
    if (radius := _growth_rate(context)) > 1:
        ticks = min(ticks, order + 2 + round(math.log(LARGEST_GROWTH) / math.log(radius)))
    return min(ticks, limits.HORIZON)


def _edges(ticks: int) -> Ints:
    """Of blocks that begin one tick long and then widen, until so many ticks are covered."""
    widening = np.geomspace(1, ticks, BLOCKS).round()
    edges = np.maximum(widening, np.minimum(np.arange(1, BLOCKS + 1), ticks))
    return np.unique(np.append(0, edges)).astype(np.int64)


class LqgOnEstimator(EstimatorSettings):
    """What `lqg` builds when it is given an `estimator`."""

    output_weights: list[float]
    input_weights: list[float]

    def rule(self, context: Context, order: int) -> tuple[Quadratic, int]:
        horizon = _horizon(context, order)
        edges = _edges(max((horizon - order) // 2, 1))
        free = np.tile([-np.inf, np.inf], (len(context.targets), 1))
        plan = new_plan(edges.size - 1, len(context.moved), horizon, np.array(self.output_weights), free)
        # The share of each block's move that is still to come, once the input of each tick has been set.
        done = (np.arange(1, horizon + 1) - edges[:-1, None]) / np.diff(edges)[:, None]
        to_come = 1 - np.clip(done, 0, 1)
        input_cost = np.kron(to_come @ to_come.T, np.diag(self.input_weights))
        return Quadratic(plan._replace(edges=edges), input_cost, _growth_rate(context) ** horizon), horizon
