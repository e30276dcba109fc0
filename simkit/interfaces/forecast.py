"""A predictive distribution."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike
from scipy import special

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, kernel
from simkit.core.config.errors import InputError
from simkit.interfaces.ports import Issued

MAX_COMPONENTS = 8  # of a forecast that is scored
FEW_FORECASTS = 100  # for fewer, each quantile of a Student t is computed exactly
CURVE_DEGREE = 16  # of the polynomial in 1/dof that gives the others
NEWTON_STEPS = 100  # at most, for a quantile of a mixture
PROBABILITY_TOLERANCE = 1e-13


@dataclass(slots=True)
class Forecast:
    """A predictive distribution: a Student t, a Gaussian, or a mixture of Gaussians.

    Parameters
    ----------
    mean : float
        In the target's unit.
    scale : float
        The scale of a Student t, or the standard deviation of a Gaussian or of a mixture.
    dof : float
        The degrees of freedom. By default they are infinite, which is a Gaussian.
    components : tuple of three arrays, optional
        The weights, means and standard deviations of a mixture. `Forecast.mixture` fills them in.
    floor : float
        No quantile is below this.

    Examples
    --------
    >>> low, high = simkit.Forecast(mean=10.0, scale=2.0).interval(0.9)
    >>> round(low, 2), round(high, 2)
    (6.71, 13.29)
    """

    mean: float
    scale: float
    dof: float = math.inf
    components: tuple[Floats, Floats, Floats] | None = None  # weights, means and deviations
    floor: float = -math.inf  # no quantile is below this

    @classmethod
    def mixture(cls, weights: ArrayLike, means: ArrayLike, deviations: ArrayLike = 0.0) -> "Forecast":
        """A Gaussian mixture of any size, such as a particle filter's cloud.

        Parameters
        ----------
        weights : array_like
            One for each component, or one number for all. They need not sum to 1.
        means : array_like
            One for each component.
        deviations : array_like, optional
            The standard deviation of each, or one for all. With 0, the components are particles.
        """
        means = np.array(means, dtype=float)
        is_shaped = means.ndim == 1 and all(np.shape(part) in ((), means.shape) for part in (weights, deviations))
        if not is_shaped or not means.size:
            raise InputError("A mixture needs a list of means, with a weight and a deviation for each, or one for all.")
        weights = np.full(means.shape, weights, dtype=float)
        deviations = np.full(means.shape, deviations, dtype=float)
        if weights.min() < 0 or deviations.min() < 0:
            raise InputError("A mixture's weights and deviations cannot be negative.")
        return mixture_forecast(weights, means, deviations)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Forecast):
            return NotImplemented
        return self._numbers() == other._numbers()

    def _numbers(self) -> list[float | list[float]]:
        """Its fields, with lists for arrays, since those compare as a whole."""
        components = [np.asarray(part).tolist() for part in self.components or ()]
        return [self.mean, self.scale, self.dof, self.floor, *components]

    def quantile(self, probability: float) -> float:
        """Return the value that the outcome stays below with this `probability`."""
        if not 0 < probability < 1:
            raise InputError(f"The probability is {probability}; it must be between 0 and 1.")
        parts = self.components or ([1.0], [self.mean], [self.scale])
        weight, mean, scale = (np.array([[part]], dtype=float) for part in parts)
        scale = np.maximum(scale, np.finfo(float).tiny)  # a particle has none
        issued = Issued(weight, mean, scale, np.array([[self.dof]], dtype=float))
        return max(float(quantiles(issued, probability)[0, 0]), self.floor)

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        """Return the ends of the central interval that holds the outcome with the probability `level`."""
        if not 0 < level < 1:
            raise InputError(f"The level is {level}; it must be between 0 and 1, such as 0.9.")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)


def mixture_forecast(weights: Floats, means: Floats, deviations: Floats, floor: float = -math.inf) -> Forecast:
    """Return the Gaussian mixture of these components, which have been checked. It keeps the last two arrays."""
    weights = weights / weights.sum()
    mean = float((weights * means).sum())
    variance = float(weights @ (deviations**2 + (means - mean) ** 2))
    return Forecast(mean, math.sqrt(variance), components=(weights, means, deviations), floor=floor)


def means(issued: Issued) -> Floats:
    """The mean of each forecast, (origins, horizons)."""
    return (issued.weight * issued.mean).sum(axis=-1)


def quantiles(issued: Issued, probability: float) -> Floats:
    """One quantile of each forecast, (origins, horizons)."""
    if issued.mean.shape[-1] > 1:
        out = np.empty(issued.dof.shape)
        _mixture_quantiles(issued, probability, float(special.ndtri(probability)), out)
        return out
    if issued.dof.size < FEW_FORECASTS:
        standard = special.stdtrit(issued.dof, probability)
    else:  # the quantile is so smooth in 1/dof that a few exact values give the rest to rounding error
        curve = Chebyshev.interpolate(lambda inverse: special.stdtrit(1 / inverse, probability), CURVE_DEGREE, [0, 0.5])
        standard = curve(1 / issued.dof)
    return issued.mean[..., 0] + issued.scale[..., 0] * standard


@inlined
def _mixture_quantile(weight: Floats, mean: Floats, scale: Floats, probability: float, standard: float) -> float:
    """Newton's method, kept inside the bracket that the components' own quantiles give.

    `standard` is that quantile of the standard Gaussian.
    """
    low = np.inf
    high = -np.inf
    x = 0.0
    for c in range(weight.size):
        if weight[c] > 0.0:
            quantile = mean[c] + scale[c] * standard
            low = min(low, quantile)
            high = max(high, quantile)
            x += weight[c] * quantile
    for _ in range(NEWTON_STEPS):
        excess = -probability
        density = 0.0
        for c in range(weight.size):
            if weight[c] > 0.0:
                z = (x - mean[c]) / scale[c]
                excess += weight[c] * 0.5 * math.erfc(-z / math.sqrt(2.0))
                density += weight[c] * math.exp(-0.5 * z * z) / (scale[c] * math.sqrt(2.0 * math.pi))
        if not abs(excess) > PROBABILITY_TOLERANCE:
            break
        if excess > 0.0:
            high = x
        else:
            low = x
        x -= excess / density
        if not low < x < high:
            x = 0.5 * (low + high)
    return x


@kernel
def _mixture_quantiles(issued: Issued, probability: float, standard: float, out: Floats) -> None:
    for row in range(out.shape[0]):
        for j in range(out.shape[1]):
            weight = issued.weight[row, j]
            out[row, j] = _mixture_quantile(weight, issued.mean[row, j], issued.scale[row, j], probability, standard)
