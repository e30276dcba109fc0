"""What the estimators built on the factorised regression have in common."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from simkit.agents.forecasters.arx.estimator import discount, impose, noise
from simkit.agents.forecasters.arx.lags import uncertainty
from simkit.compiling.fields import Floats, Ints, cell
from simkit.compiling.kernels import implements, inlined
from simkit.compiling.simd import fma, rare, where
from simkit.interfaces.ports import diagnose
from simkit.methods.forgetting import forget_noise, growth
from simkit.methods.regression import Regression, noise_variance, project, solve_given

FROZEN_AFTER = 10  # memories


class Factorised(Protocol):
    """The state of an estimator that keeps a factorised regression."""

    @property
    def theta(self) -> Floats:
        """The estimate of the weights."""

    @property
    def posterior(self) -> Regression:
        """The law of the weights and of the noise's variance."""

    @property
    def inflation(self) -> Floats:
        """The share by which each factor's variance grows in a tick."""


StateClass = TypeVar("StateClass", bound=type)


class Repeats(NamedTuple):
    """A stuck signal repeats one row. Forgetting through that only throws away what the other directions knew."""

    last: Floats  # (n + 1,): the row and its target
    run: Floats  # (1,)
    limit: float


def new_repeats(n: int, factor: float) -> Repeats:
    return Repeats(np.full(n + 1, np.nan), cell(), FROZEN_AFTER / max(1.0 - factor, 1e-9))


@inlined
def stuck(repeats: Repeats, row: Floats, target: float) -> bool:
    same = target == repeats.last[row.size]
    repeats.last[row.size] = target
    if not same:  # the usual case, which needs no look at the row
        repeats.run[0] = 0.0
        return False
    for k in range(row.size):
        same &= row[k] == repeats.last[k]
        repeats.last[k] = row[k]
    repeats.run[0] = repeats.run[0] + 1.0 if same else 0.0
    return repeats.run[0] > repeats.limit


@inlined
def forgetting_uncertainty(posterior: Regression, gradient: Floats, inflation: Floats) -> tuple[float, float]:
    """`uncertainty`, where each time update multiplies factor k's variance by 1 + inflation[k]."""
    _, leverage = project(posterior, gradient)
    drift = 0.0
    for k in range(posterior.work.size - 1, -1, -1):
        part = posterior.work[k]
        if rare(leverage == np.inf):  # an unknown weight that never drifts adds nothing
            part = where(inflation[k] > 0.0, part, 0.0)
        drift = fma(part, inflation[k], drift)
    return leverage, drift


def _noise(estimator: Factorised) -> tuple[float, float]:
    return noise_variance(estimator.posterior), estimator.posterior.dof[0]


def inflated_uncertainty(estimator: Factorised, gradient: Floats) -> tuple[float, float]:
    """`uncertainty`, for an estimator whose drift is the `inflation` of its `posterior`."""
    return forgetting_uncertainty(estimator.posterior, gradient, estimator.inflation)


def _impose(estimator: Factorised, places: Ints) -> None:
    solve_given(estimator.posterior, estimator.theta, places)


def _discount(estimator: Factorised, factor: float) -> None:
    for k in range(estimator.theta.size):
        estimator.posterior.precision[k] *= factor
        estimator.posterior.peak[k] *= factor
    forget_noise(estimator.posterior, factor)


def _diagnose(estimator: Factorised, diagnostics: Floats) -> None:
    diagnostics[0] = growth(estimator.posterior)


def with_posterior(state: StateClass) -> StateClass:
    """Implement all but `update` for a state class that has a `posterior` and its `inflation`."""
    implements(noise, state)(_noise)
    implements(uncertainty, state)(inflated_uncertainty)
    implements(impose, state)(_impose)
    implements(discount, state)(_discount)
    implements(diagnose, state)(_diagnose)
    return state
