"""Pole placement with integral action."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.adaptive.agent_model import EstimatorSettings, Responses, choose
from simkit.agents.controllers.adaptive.settings import require_single_loop
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config.errors import InputError
from simkit.core.config.settings import one_or_many
from simkit.interfaces.context import Context
from simkit.methods.regression import Regression, clear, diffuse, measurement_update, solve

LARGEST_ORDER = 50


class Placement(NamedTuple):
    polynomial: Floats  # the wanted one, lowest power first
    posterior: Regression
    row: Floats


@implements(choose, Placement)
def _choose(rule: Placement, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    """Ackermann's formula, with the coming errors as the state and the move as the input.

    In those coordinates the controllability matrix is the Hankel matrix of the step response, and the wanted polynomial
    acts by shifting the free response. No model polynomial is needed.
    """
    n = rule.row.size
    clear(rule.posterior)
    for i in range(n):
        shifted = 0.0
        for j in range(n + 1):
            shifted += rule.polynomial[j] * (responses.free[0, i + j] - setpoints[0, 0])
        for j in range(n):
            rule.row[j] = responses.steps[0, i + j + 1, 0]
        measurement_update(rule.posterior, rule.row, shifted, 1.0)
    solve(rule.posterior, rule.row)
    moves[0] = -rule.row[n - 1] / (1.0 + responses.caution[0])


class PolePlacement(EstimatorSettings):
    """Gives the closed loop chosen poles, and cancels no zeros. Its model should have no more lags than the plant."""

    poles: Annotated[list[Annotated[float, Field(gt=-1, lt=1)]], one_or_many(float)] = [0.7, 0.7]
    """Real poles in discrete time. The loop has one more than the model's order; those left out are at 0."""

    tunable = {"poles": (0.0, 0.98)}

    def rule(self, context: Context, order: int) -> tuple[Placement, int]:
        require_single_loop(context)
        if len(self.poles) > (n := order + 1):
            raise InputError(f"has {len(self.poles)} poles, and this loop has {n}; give no more.", "poles")
        if order > LARGEST_ORDER:
            raise InputError(f"has a model of order {order}, and can place {LARGEST_ORDER} poles; use predictive.")
        polynomial = np.poly([*self.poles, *[0.0] * (n - len(self.poles))])[::-1].copy()
        return Placement(polynomial, diffuse(n), np.zeros(n)), 2 * n
