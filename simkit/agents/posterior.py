"""What the estimators built on the factorised regression have in common."""

from typing import Any, NamedTuple

import numpy as np

from simkit.agents.lags import uncertainty
from simkit.agents.regressor import noise
from simkit.core.steps import annotate
from simkit.jit import Floats, cell, implements, step
from simkit.methods.forgetting import growth
from simkit.methods.regression import Regression, noise_variance, project

FROZEN_AFTER = 10  # memories


class Repeats(NamedTuple):
    """A stuck signal repeats one row. Forgetting through that only throws away what the other directions knew."""

    last: Floats  # (n + 1,): the row and its target
    run: Floats  # (1,)
    limit: float


def new_repeats(n: int, factor: float) -> Repeats:
    return Repeats(np.full(n + 1, np.nan), cell(), FROZEN_AFTER / max(1.0 - factor, 1e-9))


@step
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


@step
def forgetting_uncertainty(law: Regression, gradient: Floats, loosening: Floats) -> tuple[float, float]:
    """`uncertainty`, where each time update multiplies factor k's variance by 1 + loosening[k]."""
    _, leverage = project(law, gradient)
    drift = 0.0
    for k in range(law.work.size):
        drift += law.work[k] * loosening[k] if loosening[k] > 0.0 else 0.0
    return leverage, drift


def _noise(estimator: Any) -> tuple[float, float]:
    return noise_variance(estimator.law), estimator.law.dof[0]


def _uncertainty(estimator: Any, gradient: Floats) -> tuple[float, float]:
    return forgetting_uncertainty(estimator.law, gradient, estimator.loosening)


def _annotate(estimator: Any, notes: Floats) -> None:
    notes[0] = growth(estimator.law)


def posterior(state: Any) -> Any:
    """Implement all but `update` for a state class that has a `law` and its `loosening`."""
    for declared, implementation in ((noise, _noise), (uncertainty, _uncertainty), (annotate, _annotate)):
        implements(declared, state)(implementation)
    return state
