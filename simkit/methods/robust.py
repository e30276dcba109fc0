"""Statistics that a few wild values do not move."""

import numpy as np

from simkit.compiling.fields import Floats

DEVIATIONS_PER_MAD = 1.48  # of a normal distribution: its standard deviation over its median absolute deviation


def deviation(values: Floats) -> float:
    """Return a robust standard deviation, which is not zero for values that are mostly equal."""
    by_median = DEVIATIONS_PER_MAD * np.median(np.abs(values - np.median(values)))
    by_upper_quantile = np.quantile(np.abs(values), 0.8) / 2
    return float(max(by_median, by_upper_quantile))


def quantiles(values: np.ndarray, *probabilities: float) -> Floats:
    """Return what `np.quantile` does, without its overhead, which would be a twentieth of a search for lags."""
    return np.interp(np.multiply(probabilities, values.size - 1), np.arange(values.size), np.sort(values))
