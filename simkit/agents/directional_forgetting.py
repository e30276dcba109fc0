"""Forgetting only along the direction that each new row excites."""

from typing import NamedTuple

import numpy as np

from simkit.agents.posterior import posterior
from simkit.agents.regressor import RegressionSettings, update
from simkit.core.model import Term
from simkit.core.settings import Factor
from simkit.jit import Floats, implements
from simkit.methods.forgetting import forget, forget_direction
from simkit.methods.regression import Regression, condition, diffuse, solve


@posterior
class Directional(NamedTuple):
    theta: Floats
    law: Regression
    factor: float
    loosening: Floats
    unchanged: Floats  # factors of one


@implements(update, Directional)
def _update(estimator: Directional, row: Floats, target: float) -> None:
    forget(estimator.law, estimator.unchanged, estimator.factor)
    forget_direction(estimator.law, row, estimator.factor)
    condition(estimator.law, row, target, 1.0)
    solve(estimator.law, estimator.theta)


class DirectionalForgetting(RegressionSettings):
    """Forgets only what each new row measures again, so the covariance cannot wind up."""

    forgetting: Factor = 0.98
    """The weight that old data keep along the new row's direction."""

    tunable = {"forgetting": (0.5, 1.0)}

    def estimator(self, terms: list[Term]) -> Directional:
        n = len(terms)
        return Directional(np.zeros(n), diffuse(n), self.forgetting, np.full(n, 1 / self.forgetting - 1), np.ones(n))
