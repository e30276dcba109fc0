"""Forgetting only along the direction that each new row excites."""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.regressor import RegressionSettings, update
from simkit.agents.forecasters.rls.posterior import with_posterior
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import implements
from simkit.core.config.settings import Factor
from simkit.interfaces.arx import Term
from simkit.methods.forgetting import forget, forget_direction
from simkit.methods.regression import Regression, diffuse, measurement_update, solve


@with_posterior
class Directional(NamedTuple):
    theta: Floats
    posterior: Regression
    factor: float
    inflation: Setting[Floats]  # 1/λ - 1
    unchanged: Setting[Floats]  # factors of one


@implements(update, Directional)
def _update(estimator: Directional, row: Floats, target: float) -> None:
    forget(estimator.posterior, estimator.unchanged, estimator.factor)
    forget_direction(estimator.posterior, row, estimator.factor)
    measurement_update(estimator.posterior, row, target, 1.0)
    solve(estimator.posterior, estimator.theta)


class DirectionalForgetting(RegressionSettings):
    """Forgets only what each new row measures again, so the covariance cannot wind up."""

    forgetting: Factor = 0.98
    """The weight that old data keep along the new row's direction."""

    tunable = {"forgetting": (0.5, 1.0)}

    def estimator(self, terms: list[Term]) -> Directional:
        n = len(terms)
        return Directional(np.zeros(n), diffuse(n), self.forgetting, np.full(n, 1 / self.forgetting - 1), np.ones(n))
