"""Forgetting that speeds up when errors are large, after Fortescue, Kershenbaum and Ydstie (1981)."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.regressor import RegressionSettings, update
from simkit.agents.forecasters.rls.posterior import Repeats, new_repeats, stuck, with_posterior
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import implements
from simkit.core.config.settings import Factor
from simkit.interfaces.arx import Term
from simkit.methods.forgetting import forget
from simkit.methods.regression import Regression, diffuse, measurement_update, noise_variance, project, solve


@with_posterior
class Variable(NamedTuple):
    theta: Floats
    posterior: Regression
    factors: Floats
    inflation: Setting[Floats]  # 1/λ - 1
    memory: float
    least: float
    repeats: Repeats


@implements(update, Variable)
def _update(estimator: Variable, row: Floats, target: float) -> None:
    if stuck(estimator.repeats, row, target):
        return
    posterior = estimator.posterior
    mean, leverage = project(posterior, row)
    expected = noise_variance(posterior) * (1.0 + leverage)
    surprise = (target - mean) ** 2 / expected if expected > 0.0 else 0.0
    factor = max(1.0 - surprise / estimator.memory, estimator.least)
    for k in range(row.size):
        estimator.factors[k] = factor
    forget(posterior, estimator.factors, 1.0 - 1.0 / estimator.memory)
    measurement_update(posterior, row, target, 1.0)
    solve(posterior, estimator.theta)


class VariableForgetting(RegressionSettings):
    """Forgets in proportion to each squared error, so it is calm in quiet spells and quick after a jump."""

    memory: float = Field(100, ge=2)
    """The memory, in rows, while errors are of the usual size."""
    least: Factor = 0.5
    """The smallest factor that one row may cause."""

    tunable = {"memory": (3.0, 10_000.0)}

    def estimator(self, terms: list[Term]) -> Variable:
        n = len(terms)
        repeats = new_repeats(n, 1 - 1 / self.memory)
        inflation = np.full(n, 1 / (self.memory - 1))
        return Variable(np.zeros(n), diffuse(n), np.ones(n), inflation, float(self.memory), self.least, repeats)
