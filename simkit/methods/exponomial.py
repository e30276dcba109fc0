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

LEAST_IMAGINARY_PART = 1e-12  # of a base that is taken as complex
LARGEST_POWER = 1e100  # of a base, so that its square is still finite


def design(bases: Sequence[complex], ages: ArrayLike) -> Floats:
    """The rows of C in (80)-(83). A base's r-th repeat is multiplied by age^r, and a complex base gives two columns."""
    age = np.asarray(ages, dtype=float)
    earlier_bases: list[complex] = []
    columns = []
    for base in map(complex, bases):
        repeats = earlier_bases.count(base)
        earlier_bases.append(base)
        with np.errstate(over="ignore", invalid="ignore"):
            envelope = abs(base) ** age * age**repeats
            angle = np.angle(base) * age
            columns.append(envelope * np.cos(angle))
            if abs(base.imag) > LEAST_IMAGINARY_PART:
                columns.append(envelope * np.sin(angle))
    return np.column_stack(columns)


@inlined
def learn_window(posterior: Regression, rows: Floats, values: Floats, correlation: float, row: Floats) -> int:
    """The BLUE (87) under AR(1) errors, from values that run oldest first. Returns the place of the last one, or -1.

    Each row is whitened against the one before it, however long the gap between them. `row` is room to work in.
    """
    last = -1
    carried = 0.0  # the correlation of this error with that of the last value
    for i in range(values.size):
        carried *= correlation
        if not np.isnan(values[i]):
            for k in range(row.size):
                row[k] = rows[i, k] - carried * rows[last, k]
            expected = carried * values[last] if last >= 0 else 0.0
            measurement_update(posterior, row, values[i] - expected, 1.0 / (1.0 - carried**2))
            last = i
            carried = 1.0
    return last


@inlined
def blup(posterior: Regression, unexplained: Floats, carried: float, noise_share: float) -> tuple[float, float]:
    """Goldberger's predictor (91), (95), and its error variance over σ².

    With v the future error's covariance with the past ones: `unexplained` is c₀ - C'K⁻¹v, `carried` is v'K⁻¹y, and
    `noise_share` is k₀₀ - v'K⁻¹v.
    """
    mean, leverage = project(posterior, unexplained)
    return mean + carried, noise_share + leverage


_learn_window = kernel(learn_window)


@dataclass(frozen=True)
class ExponomialFit:
    """A fitted exponomial, as `exponomial` returns it."""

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
        """Return a confidence interval for each coefficient, as rows of (low, high)."""
        leverages = [project(self.posterior, unit)[1] for unit in np.eye(self.posterior.work.size)]
        standard_errors = np.sqrt(self.variance * np.array(leverages))
        quantile = special.stdtrit(self.dof, (1 + level) / 2)
        return self.coefficients[:, None] + np.outer(standard_errors, [-1, 1]) * quantile

    def trend(self, steps: int = 1) -> tuple[float, float]:
        """The fitted curve so many steps ahead, and its variance (94). That is less than a forecast's."""
        mean, leverage = project(self.posterior, design(self.bases, [1 - steps])[0])
        return float(mean), float(self.variance * leverage)

    def predict(self, steps: int = 1) -> tuple[float, float]:
        """Return the best linear unbiased prediction so many steps ahead, and the variance of its error."""
        future_age = 1 - steps
        with_future = _correlations(self.correlation, self.ages - future_age)
        if np.ndim(self.correlation):
            among_past = _correlations(self.correlation, np.subtract.outer(self.ages, self.ages))
            weights = linalg.solve(among_past, with_future, assume_a="pos")
        else:  # AR(1) errors depend on the past only through the newest
            weights = np.zeros(self.ages.size)
            weights[-1] = with_future[-1]
        unexplained = design(self.bases, [future_age])[0] - weights @ design(self.bases, self.ages)
        mean, variance = blup(self.posterior, unexplained, weights @ self.values, 1 - weights @ with_future)
        return float(mean), float(self.variance * variance)


def _correlations(correlation: float | Floats, lags: Floats) -> Floats:
    """The errors' autocorrelation at these lags. Past the end of a table of them it is zero."""
    distances = np.abs(lags).astype(int)
    if np.ndim(correlation):
        return np.append(correlation, 0.0).take(distances, mode="clip")
    return np.power(correlation, distances)


def _generalised_least_squares(rows: Floats, values: Floats, ages: Floats, correlation: Floats) -> Regression:
    posterior = diffuse(rows.shape[1])
    work = posterior.work.copy()
    if correlation.ndim == 0:
        _learn_window(posterior, rows, values, float(correlation), work)
        return posterior
    is_known = ~np.isnan(values)
    lags = np.subtract.outer(ages[is_known], ages[is_known])
    factor = np.linalg.cholesky(_correlations(correlation, lags))
    whitened = linalg.solve_triangular(factor, np.column_stack([rows[is_known], values[is_known]]), lower=True)
    _learn_window(posterior, whitened[:, :-1].copy(), whitened[:, -1].copy(), 0.0, work)
    return posterior


def exponomial(
    values: ArrayLike,
    bases: Sequence[complex],
    correlation: ArrayLike = 0.0,
    variance: float | None = None,
) -> ExponomialFit:
    """Fit a sum of exponentials and polynomials in time, by generalised least squares.

    Parameters
    ----------
    values : array of shape (ticks,)
        The series, oldest first. NaN is a missing value.
    bases : sequence of complex
        A base of 1 is a constant, and one above 1 is a mode that decays. Each repeat of a base adds a power of time,
        and a complex base is an oscillation.
    correlation : float or array
        The correlation of AR(1) errors, or the errors' autocorrelation at lags 0, 1, 2, ….
    variance : float, optional
        The errors' variance. By default it is estimated.

    Returns
    -------
    ExponomialFit
        With the `coefficients`, their `intervals`, and `predict`.

    Examples
    --------
    >>> line = simkit.exponomial([1.0, 2.0, 3.0, 4.0], bases=[1, 1])
    >>> mean, variance = line.predict(steps=2)
    >>> round(mean, 6)
    6.0
    """
    series = np.array(values, dtype=float).ravel()
    correlations = np.asarray(correlation, dtype=float)
    bases = list(bases)
    ages = np.arange(series.size, 0.0, -1)
    is_known = ~np.isnan(series)
    rows = design(bases, ages)
    is_improper = correlations[0] != 1 if correlations.ndim else abs(correlations) >= 1
    if is_improper or not np.abs(rows).max(initial=0) < LARGEST_POWER:
        raise ValueError(
            "The bases' powers must stay below 1e100, and the correlation be inside (-1, 1) or start at 1."
        )

    posterior = _generalised_least_squares(rows, series, ages, correlations)
    lacks_variance = variance is None and not posterior.dof[0]
    if lacks_variance or not posterior.precision.all():
        raise ValueError(
            f"{is_known.sum()} values cannot fix {rows.shape[1]} coefficients and the variance; give more."
        )
    return ExponomialFit(
        bases=bases,
        posterior=posterior,
        ages=ages[is_known],
        values=series[is_known],
        correlation=correlations if correlations.ndim else float(correlations),
        variance=noise_variance(posterior) if variance is None else variance,
        dof=posterior.dof[0] if variance is None else np.inf,
    )
