"""Prediction with a sum of exponentials and polynomials in time, under correlated errors.

Equation numbers refer to Murgu's paper. Its time runs backwards: the newest value has age 1, and the next age 0. So a
base above 1 is a mode that decays.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, kernel
from simkit.methods.regression import Regression, diffuse, measurement_update, noise_variance, project, solve


def design(bases: Sequence[complex], ages: ArrayLike) -> Floats:
    """The rows of C in (80)-(83). A base's r-th repeat is multiplied by age^r, and a complex base gives two columns."""
    age, columns = np.asarray(ages, dtype=float), []
    for place, base in enumerate(map(complex, bases)):
        with np.errstate(over="ignore", invalid="ignore"):
            size, angle = abs(base) ** age * age ** [*map(complex, bases[:place])].count(base), np.angle(base) * age
            columns += [size * np.cos(angle), *[size * np.sin(angle)] * (abs(base.imag) > 1e-12)]
    return np.column_stack(columns)


@inlined
def learn_window(posterior: Regression, rows: Floats, values: Floats, correlation: float, row: Floats) -> int:
    """The BLUE (87) under AR(1) errors, from values that run oldest first. Returns the place of the last one, or -1.

    Each row is whitened against the one before it, however long the gap between them.
    """
    last, carried = -1, 0.0
    for i in range(values.size):
        carried *= correlation
        if not np.isnan(values[i]):
            for k in range(row.size):
                row[k] = rows[i, k] - carried * rows[last, k]
            measurement_update(
                posterior, row, values[i] - (carried * values[last] if last >= 0 else 0.0), 1.0 / (1.0 - carried**2)
            )
            last, carried = i, 1.0
    return last


@inlined
def blup(posterior: Regression, unexplained: Floats, carried: float, own_variance: float) -> tuple[float, float]:
    """Goldberger's predictor (91), (95), and its error variance over σ².

    With v the future error's covariance with the past ones: `unexplained` is c₀ - C'K⁻¹v, `carried` is v'K⁻¹y, and
    `own_variance` is k₀₀ - v'K⁻¹v.
    """
    mean, leverage = project(posterior, unexplained)
    return mean + carried, own_variance + leverage


_learn_window = kernel(learn_window)


@dataclass(frozen=True)
class ExponomialFit:
    bases: Sequence[complex]
    posterior: Regression
    ages: Floats  # of the values that are known
    values: Floats
    correlation: float | Floats
    variance: float  # of the errors
    dof: float  # of that variance; infinite if it was given

    @property
    def coefficients(self) -> Floats:
        """The BLUE (87)."""
        theta = np.zeros(self.posterior.work.size)
        solve(self.posterior, theta)
        return theta

    def intervals(self, level: float = 0.95) -> Floats:
        """For each coefficient, (low, high)."""
        errors = np.sqrt(
            [self.variance * project(self.posterior, unit)[1] for unit in np.eye(self.posterior.work.size)]
        )
        return self.coefficients[:, None] + np.outer(errors, [-1, 1]) * special.stdtrit(self.dof, (1 + level) / 2)

    def trend(self, steps: int = 1) -> tuple[float, float]:
        """The fitted curve so many steps ahead, and its variance (94). That is less than a forecast's."""
        mean, leverage = project(self.posterior, design(self.bases, [1 - steps])[0])
        return float(mean), float(self.variance * leverage)

    def predict(self, steps: int = 1) -> tuple[float, float]:
        """The BLUP so many steps ahead, and the variance of its error."""
        linked = _correlations(self.correlation, self.ages - (1 - steps))
        if np.ndim(self.correlation):
            weights = linalg.solve(
                _correlations(self.correlation, np.subtract.outer(self.ages, self.ages)), linked, assume_a="pos"
            )
        else:  # AR(1) errors depend on the past only through the newest
            weights = linked * (self.ages == self.ages[-1])
        unexplained = design(self.bases, [1 - steps])[0] - weights @ design(self.bases, self.ages)
        mean, variance = blup(self.posterior, unexplained, weights @ self.values, 1 - weights @ linked)
        return float(mean), float(self.variance * variance)


def _correlations(correlation: float | Floats, lags: Floats) -> Floats:
    apart = np.abs(lags).astype(int)
    return (
        np.append(correlation, 0.0).take(apart, mode="clip") if np.ndim(correlation) else np.power(correlation, apart)
    )


def exponomial(
    values: ArrayLike, bases: Sequence[complex], correlation: ArrayLike = 0.0, variance: float | None = None
) -> ExponomialFit:
    """Fit values, which run oldest first and may hold NaN, with one coefficient for each base.

    `correlation` is that of AR(1) errors, or the errors' autocorrelation at lags 0, 1, 2, …. Their `variance` is
    estimated unless it is given.
    """
    y, given, bases = np.array(values, dtype=float).ravel(), np.asarray(correlation, dtype=float), list(bases)
    ages, known = np.arange(y.size, 0.0, -1), ~np.isnan(y)
    rows, posterior = design(bases, ages), diffuse(design(bases, [0]).size)
    if not np.abs(rows).max(initial=0) < 1e100 or (abs(given) >= 1 if not given.ndim else given[0] != 1):
        raise ValueError(
            "The bases' powers must stay below 1e100, and the correlation be inside (-1, 1) or start at 1."
        )
    if given.ndim:
        root = np.linalg.cholesky(_correlations(given, np.subtract.outer(ages[known], ages[known])))
        white = linalg.solve_triangular(root, np.column_stack([rows[known], y[known]]), lower=True)
        _learn_window(posterior, white[:, :-1].copy(), white[:, -1].copy(), 0.0, posterior.work.copy())
    else:
        _learn_window(posterior, rows, y, float(given), posterior.work.copy())
    if not posterior.precision.all() or (variance is None and not posterior.dof[0]):
        raise ValueError(
            f"{known.sum()} values cannot fix {posterior.work.size} coefficients and the variance; give more."
        )
    spread = (noise_variance(posterior), posterior.dof[0]) if variance is None else (variance, np.inf)
    return ExponomialFit(bases, posterior, ages[known], y[known], given if given.ndim else float(given), *spread)
