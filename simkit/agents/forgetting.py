"""The estimator behind exponential and partial forgetting."""

from typing import NamedTuple

import numpy as np

from simkit.agents.posterior import Repeats, new_repeats, posterior, stuck
from simkit.agents.regressor import update
from simkit.jit import Floats, implements
from simkit.methods.forgetting import blend, forget
from simkit.methods.regression import Regression, condition, diffuse, solve


@posterior
class Forgetting(NamedTuple):
    theta: Floats
    law: Regression
    factors: Floats
    loosening: Floats
    noise_factor: float
    alternative: Regression
    proper: bool
    repeats: Repeats


@implements(update, Forgetting)
def _update(estimator: Forgetting, row: Floats, target: float) -> None:
    if not stuck(estimator.repeats, row, target):
        forget(estimator.law, estimator.factors, estimator.noise_factor)
        if estimator.proper:
            blend(estimator.law, estimator.alternative, estimator.factors, estimator.noise_factor)
        condition(estimator.law, row, target, 1.0)
        solve(estimator.law, estimator.theta)


def new_forgetting(
    factors: Floats, noise_factor: float, prior: Regression | None = None, alternative: Regression | None = None
) -> Forgetting:
    n = factors.size
    law, theta = prior or diffuse(n), np.zeros(n)
    if prior:
        solve(law, theta)
    repeats = new_repeats(n, min(factors.min(), noise_factor))
    return Forgetting(
        theta, law, factors, 1 / factors - 1, noise_factor, alternative or diffuse(n), alternative is not None, repeats
    )
