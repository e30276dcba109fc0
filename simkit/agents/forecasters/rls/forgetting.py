"""The estimator behind exponential and partial forgetting."""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.regressor import update
from simkit.agents.forecasters.rls.posterior import Repeats, new_repeats, stuck, with_posterior
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import implements
from simkit.methods.forgetting import blend, forget
from simkit.methods.regression import Regression, diffuse, measurement_update, solve


@with_posterior
class Forgetting(NamedTuple):
    theta: Floats
    posterior: Regression
    factors: Setting[Floats]
    inflation: Setting[Floats]  # 1/λ - 1
    noise_factor: float
    alternative: Setting[Regression]
    proper: bool
    repeats: Repeats


@implements(update, Forgetting)
def _update(estimator: Forgetting, row: Floats, target: float) -> None:
    if not stuck(estimator.repeats, row, target):
        forget(estimator.posterior, estimator.factors, estimator.noise_factor)
        if estimator.proper:
            blend(estimator.posterior, estimator.alternative, estimator.factors, estimator.noise_factor)
        measurement_update(estimator.posterior, row, target, 1.0)
        solve(estimator.posterior, estimator.theta)


def new_forgetting(
    factors: Floats, noise_factor: float, prior: Regression | None = None, alternative: Regression | None = None
) -> Forgetting:
    """Return an estimator with a forgetting factor for each weight. The prior and the alternative default to flat."""
    n = factors.size
    theta = np.zeros(n)
    if prior:
        solve(prior, theta)
    return Forgetting(
        theta=theta,
        posterior=prior or diffuse(n),
        factors=factors,
        inflation=1 / factors - 1,
        noise_factor=float(noise_factor),
        alternative=alternative or diffuse(n),
        proper=alternative is not None,
        repeats=new_repeats(n, min(factors.min(), noise_factor)),
    )
