"""A Kalman filter whose state is the parameters, each of which takes a random walk."""

from typing import Annotated, NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import new_lags, uncertainty
from simkit.agents.forecasters.arx.regressor import (
    RegressionForecaster,
    RegressionSettings,
    Regressor,
    by_parameter,
    update,
)
from simkit.agents.forecasters.rls.posterior import with_posterior
from simkit.compiling.fields import Floats, Setting, cell
from simkit.compiling.kernels import implements
from simkit.core.config.settings import NonNegative, number_or_named
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.roles import Range
from simkit.methods.forgetting import diffuse_parameter, forget
from simkit.methods.regression import Regression, diffuse, measurement_update, project, solve


@with_posterior
class Walking(NamedTuple):
    theta: Floats
    posterior: Regression
    effect: Setting[Floats]  # the variance, over σ², that each parameter's step adds to the output
    squares: Floats  # of each regressor
    rows: Floats
    unchanged: Setting[Floats]  # factors of one


@implements(update, Walking)
def _update(estimator: Walking, row: Floats, target: float) -> None:
    estimator.rows[0] += 1.0
    forget(estimator.posterior, estimator.unchanged, 1.0)
    for k in range(row.size):
        estimator.squares[k] += row[k] * row[k]
        if estimator.effect[k] > 0.0 and estimator.squares[k] > 0.0:
            diffuse_parameter(estimator.posterior, k, estimator.effect[k] * estimator.rows[0] / estimator.squares[k])
    measurement_update(estimator.posterior, row, target, 1.0)
    solve(estimator.posterior, estimator.theta)


@implements(uncertainty, Walking)
def _uncertainty(estimator: Walking, gradient: Floats) -> tuple[float, float]:
    drift = 0.0
    for k in range(gradient.size):
        if estimator.squares[k] > 0.0:
            drift += gradient[k] * gradient[k] * estimator.effect[k] * estimator.rows[0] / estimator.squares[k]
    return project(estimator.posterior, gradient)[1], drift


class RandomWalk(RegressionSettings):
    """A Kalman filter on parameters that take independent random walks."""

    drift: Annotated[float | dict[str, float], number_or_named(NonNegative)] = 0.02
    """How far one row's step of a parameter typically moves the output, as a share of the noise's deviation. One
    number, or one by parameter or signal; those left out are constant."""

    def knobs(self) -> dict[str, Range]:
        keys = [f"drift.{name}" for name in self.drift] if isinstance(self.drift, dict) else ["drift"]
        return dict.fromkeys(keys, (1e-4, 1.0))

    def build(self, context: Context, target: str) -> Forecaster:
        model, terms = self.structure(context, target)
        n = len(terms)
        effect = by_parameter(self.drift, terms, 0.0, "drift") ** 2
        only_offset = all(term.kind == "offset" or not share for term, share in zip(terms, effect))
        lags = new_lags(context, target, terms, model.transform, centre=only_offset)
        state = Regressor(lags, Walking(np.zeros(n), diffuse(n), effect, np.zeros(n), cell(), np.ones(n)))
        return RegressionForecaster(state, context, target, terms, terms, ["covariance growth/"])
