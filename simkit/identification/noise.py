"""What a fit leaves over: white noise, a correlated part, and drift as a random walk."""

from typing import NamedTuple

import numpy as np
from scipy import fft, optimize, signal

from simkit.compiling.fields import Floats
from simkit.identification.fitting import Filter


class Leftover(NamedTuple):
    """Variances in a row."""

    white: float
    coloured: float  # of a first-order process's steps
    pole: float  # of that process
    walk: float
    smooth: float  # of a second walk's steps, which pass the same lag, as a drifting load passes the plant

    def spectrum(self, frequencies: Floats) -> Floats:
        """Of the change from row to row."""
        change = 4 * np.sin(frequencies / 2) ** 2
        lagged = (change * self.coloured + self.smooth) / ((1 - self.pole) ** 2 + self.pole * change)
        return np.asarray(change * self.white + self.walk + lagged)

    def whitening(self) -> Filter:
        """The filter that makes it white. The spectrum is a quadratic in |1 - 1/z|², and each root gives a pole."""
        rest = (1 - self.pole) ** 2
        roots = np.roots(
            [
                self.white * self.pole,
                self.white * rest + self.walk * self.pole + self.coloured,
                self.walk * rest + self.smooth,
            ]
        ).astype(complex)
        poles = 1 - roots / 2 + np.sqrt(roots * (roots / 4 - 1))
        return np.convolve([1, -1], [1, -self.pole]), np.real(np.poly(np.where(np.abs(poles) > 1, 1 / poles, poles)))

    def covariance(self, weights: Floats) -> Floats:
        """Of some weighted sums of it, a row of `weights` for each. Each row sums to zero."""
        size = fft.next_fast_len(2 * weights.shape[1], real=True)
        summed = fft.rfft(np.cumsum(weights, axis=1), size)
        power = self.spectrum(2 * np.pi * np.arange(summed.shape[1]) / size)
        power[1 : (size + 1) // 2] *= 2
        return np.asarray(((summed * power) @ summed.conj().T).real / size)


def leftover(errors: Floats) -> tuple[Leftover, float]:
    """With minus the log likelihood: Whittle's, on the cosine transform, in which a walk and white noise are
    diagonal."""
    frequencies = np.pi * np.arange(1, errors.size) / errors.size
    power = (2 - 2 * np.cos(frequencies)) * fft.dct(errors, norm="ortho")[1:] ** 2 + 1e-300
    edges = np.unique(np.geomspace(1, power.size + 1, 150).astype(int)) - 1
    counts = np.diff(edges)
    change, power = (
        np.add.reduceat(own[: edges[-1]], edges[:-1]) / counts for own in (2 - 2 * np.cos(frequencies), power)
    )
    size, least = float(np.average(power, weights=counts)), 0.3 / errors.size**2

    def fitted(pole: float) -> tuple[float, Leftover]:
        """The spectrum is linear in the variances, so reweighted non-negative least squares finds them."""
        lag = 1 / ((1 - pole) ** 2 + pole * change)
        basis = np.column_stack([change, change * lag * (0 < pole < 1 - 10 / errors.size), change**0, lag * (pole > 0)])
        floor = size * np.array([1e-6, 0, least, 0])
        spectrum = np.convolve(np.pad(power, 2, "edge"), np.ones(5) / 5, "valid")
        for _ in range(6):
            weights = np.sqrt(counts) / spectrum
            columns = basis * weights[:, None]
            norms = np.linalg.norm(columns, axis=0) + 1e-300
            variances = (
                floor + optimize.nnls(columns / norms, (power - basis @ floor) * weights, maxiter=100)[0] / norms
            )
            spectrum = basis @ variances
        cost = counts @ (np.log(spectrum) + power / spectrum) / 2 + 2.0 * np.count_nonzero(variances[[1, 3]])
        return float(cost), Leftover(variances[0], variances[1], pole, variances[2], variances[3])

    cost, found = min(map(fitted, [0.0, *(1 - np.geomspace(0.6, 0.3 / errors.size, 11))]))
    return found, cost


def backwards(whitening: Filter, columns: Floats) -> Floats:
    """The transpose of the filter."""
    return np.asarray(signal.lfilter(*whitening, columns[:, ::-1])[:, ::-1])
