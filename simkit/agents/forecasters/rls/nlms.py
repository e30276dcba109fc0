"""Normalised least mean squares."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.lags import uncertainty
from simkit.agents.forecasters.arx.regressor import RegressionSettings, noise, update
from simkit.compiling.fields import Floats, cell
from simkit.compiling.kernels import implements
from simkit.interfaces.arx import Term
from simkit.interfaces.ports import diagnose

MEMORY = 100.0  # rows, of the errors that give the spread


class Gradient(NamedTuple):
    theta: Floats
    squares: Floats  # of each regressor, which free the step from units
    step: float
    variance: Floats
    rows: Floats


@implements(update, Gradient)
def _update(estimator: Gradient, row: Floats, target: float) -> None:
    error = target
    norm = 0.0
    for k in range(row.size):
        if row[k] * row[k] > estimator.squares[k]:  # the weight was learned on a far smaller scale
            estimator.theta[k] *= estimator.squares[k] / (row[k] * row[k])
        error -= estimator.theta[k] * row[k]
        estimator.squares[k] += row[k] * row[k]
        norm += row[k] * row[k] / estimator.squares[k] if row[k] != 0.0 else 0.0
    for k in range(row.size):
        if row[k] != 0.0:
            estimator.theta[k] += estimator.step * error * row[k] / (estimator.squares[k] * norm)
    estimator.rows[0] = min(estimator.rows[0] + 1.0, MEMORY)
    estimator.variance[0] += (error * error - estimator.variance[0]) / estimator.rows[0]


@implements(noise, Gradient)
def _noise(estimator: Gradient) -> tuple[float, float]:
    return estimator.variance[0], max(estimator.rows[0] - 1.0, 0.0)


@implements(uncertainty, Gradient)
def _uncertainty(estimator: Gradient, gradient: Floats) -> tuple[float, float]:
    """Its own errors hold its weights' error, but for a regressor that outweighs all its past."""
    unknown = 0.0
    for k in range(gradient.size):
        if gradient[k] * gradient[k] > estimator.squares[k] and estimator.variance[0] > 0.0:
            unknown += (estimator.theta[k] * gradient[k]) ** 2 / estimator.variance[0]
    return unknown, 0.0


@implements(diagnose, Gradient)
def _diagnose(estimator: Gradient, diagnostics: Floats) -> None:
    diagnostics[0] = np.nan  # it has no covariance


class Nlms(RegressionSettings):
    """A gradient step at each row, with every regressor scaled by its own size. The cheapest learner."""

    step: float = Field(0.2, gt=0, lt=2)
    """The share of each error that is corrected."""

    tunable = {"step": (0.002, 1.5)}

    def estimator(self, terms: list[Term]) -> Gradient:
        return Gradient(np.zeros(len(terms)), np.zeros(len(terms)), float(self.step), cell(), cell())
