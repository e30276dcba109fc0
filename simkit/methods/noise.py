"""What a fit leaves over: white noise, a correlated part, and drift. Time counts the usual spacing of samples."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, optimize

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel

DIFFUSE = 1e9  # variances of the white noise: nothing is known of the level at which a segment begins
LEAST_WALK = 0.3  # white variances over the squared length: a weaker drift could hide in any log, so it is supposed
LEAST_WHITE = 1e-6  # of the mean power, which keeps the other parts' ratios to it finite
PART_COST = 2.0  # in the log likelihood, that a correlated or a lagged part must earn
BANDS = 150  # into which the periodogram is averaged
RIDGE = 1e-10  # on columns of unit length, so that twins do not break the solve


class Noise(NamedTuple):
    """Variances, over that of the white noise."""

    walk: float = 0.0  # of a random walk's steps
    coloured: float = 0.0  # of a first-order process's steps
    lagged_walk: float = 0.0  # of a second walk's steps, which pass the same lag, as a drifting load passes the plant
    pole: float = 0.0  # of that lag

    def spectrum(self, frequencies: Floats) -> Floats:
        change = 4 * np.sin(frequencies / 2) ** 2
        lagged = (self.coloured + self.lagged_walk / change) / ((1 - self.pole) ** 2 + self.pole * change)
        return np.asarray(1 + self.walk / change + lagged)

    @property
    def parts(self) -> list[int]:
        """The fields that are in use."""
        return [k for k in range(3) if self[k]] + [3] * bool(self.coloured or self.lagged_walk)

    @property
    def numbers(self) -> Floats:
        """Those fields, on scales where a step of 1 is a large one."""
        return np.array([math.log(1 - self.pole) if k == 3 else math.log(self[k]) / 2 for k in self.parts])

    def with_numbers(self, numbers: Floats) -> "Noise":
        fields = list(self)
        for k, number in zip(self.parts, numbers.tolist()):
            fields[k] = 1 - math.exp(number) if k == 3 else math.exp(2 * number)
        return Noise(*fields)

    def bounds(self, samples: int) -> Floats:
        """(numbers, 2)."""
        most, least = -math.log(LEAST_WHITE) / 2 + 2, math.log(LEAST_WALK / samples**2) / 2
        ends = [(least, most), (-6.0, most), (3 * least, most), (math.log(0.3 / samples), math.log(1.9))]
        return np.reshape([ends[k] for k in self.parts], (-1, 2))


@kernel
def _gains(noise: Floats, elapsed: Ints, gains: Floats) -> float:
    """The Kalman filter of the walk, the lagged part and its own walk. Returns the innovations' log variance."""
    walk, coloured, lagged_walk, pole = noise[0], noise[1], noise[2], noise[3]
    ww = wc = wl = cc = cl = ll = total = 0.0
    for i in range(elapsed.size):
        if elapsed[i] == 0:
            ww, wc, wl, cc, cl, ll = DIFFUSE, 0.0, 0.0, coloured / (1.0 - pole * pole), 0.0, 0.0
            ll = lagged_walk / (1.0 - pole)
        for _ in range(elapsed[i]):
            ww, wc, cc = ww + walk, pole * wc + wl, pole * (pole * cc + 2.0 * cl) + ll + coloured
            cl, ll = pole * cl + ll, ll + lagged_walk
        w, c, k = ww + wc, wc + cc, wl + cl
        share = 1.0 / (w + c + 1.0)
        gains[i, 0], gains[i, 1], gains[i, 2] = w * share, c * share, k * share
        gains[i, 3] = math.sqrt(share) if elapsed[i] else 0.0
        total -= math.log(share) if elapsed[i] else 0.0
        ww, wc, wl = (ww * (c + 1.0) - w * wc) * share, wc - w * c * share, wl - w * k * share
        cc, cl, ll = cc - c * c * share, cl - c * k * share, ll - k * k * share
    return total


@inlined
def innovate(pole: float, elapsed: Ints, gains: Floats, rows: Ints, column: Floats, out: Floats) -> None:
    """The standardised innovations of a column, at these of its rows."""
    walk = lagged = drive = 0.0
    for i in range(elapsed.size):
        if elapsed[i] == 0:
            walk, lagged, drive = column[rows[i]], 0.0, 0.0
        for _ in range(elapsed[i]):
            lagged = pole * lagged + drive
        error = column[rows[i]] - walk - lagged
        out[i] = error * gains[i, 3] if abs(error) > 1e-150 else 0.0  # denormal numbers are slow
        walk, lagged, drive = walk + gains[i, 0] * error, lagged + gains[i, 1] * error, drive + gains[i, 2] * error


@kernel
def _innovate_all(pole: float, elapsed: Ints, gains: Floats, rows: Ints, columns: Floats, out: Floats) -> None:
    for j in range(len(columns)):
        innovate(pole, elapsed, gains, rows, columns[j], out[j])


class Whitening:
    """Makes this noise white. Its results are scaled so that their sum of squares alone decides the likelihood.

    `elapsed` is the time before each of the sampled `rows`, or 0 where a segment begins.
    """

    def __init__(self, noise: Noise, rows: Ints, elapsed: Ints) -> None:
        self.noise, self.rows, self.elapsed, self.gains = noise, rows, elapsed, np.empty((rows.size, 4))
        log_variance = _gains(np.array(noise, float), elapsed, self.gains)
        self.scale = math.exp(log_variance / (2 * max(int(np.count_nonzero(elapsed)), 1)))
        self.gains[:, 3] *= self.scale

    def __call__(self, columns: Floats) -> Floats:
        """From (columns, all rows) to (columns, sampled rows)."""
        out = np.empty((len(columns), self.rows.size))
        _innovate_all(float(self.noise.pole), self.elapsed, self.gains, self.rows, columns, out)
        return out


def least_squares(columns: Floats, targets: Floats) -> Floats:
    """The weights of the columns for each target. Both are in rows."""
    products = columns @ columns.T
    size = np.sqrt(products.diagonal()) + 1e-150
    scaled = products / size / size[:, None]
    scaled.flat[:: size.size + 1] += RIDGE
    shared = targets @ columns.T / size
    return np.asarray(np.linalg.solve(scaled, shared.T).T / size)


def cosine_frequencies(size: int) -> Floats:
    """Of the cosine transform, in which a walk and white noise are both diagonal. The mean is left out."""
    return np.pi * np.arange(1, size) / size


def fit_noise(errors: Floats, smooth: bool = True) -> tuple[Noise, float]:
    """With the white noise's variance. It maximises Whittle's likelihood. Only if `smooth` is there a lagged walk."""
    change = 2 - 2 * np.cos(cosine_frequencies(errors.size))
    power = change * fft.dct(errors, norm="ortho")[1:] ** 2 + 1e-60
    edges = np.unique(np.geomspace(1, power.size + 1, BANDS).astype(int)) - 1
    counts = np.diff(edges)
    change, power = (np.add.reduceat(own[: edges[-1]], edges[:-1]) / counts for own in (change, power))
    mean = float(np.average(power, weights=counts))
    floor = mean * np.array([LEAST_WHITE, LEAST_WALK / errors.size**2 / 2, 0, 0])
    smoothed = np.convolve(np.pad(power, 2, "edge"), np.ones(5) / 5, "valid")

    def fitted(pole: float) -> tuple[float, Noise, float]:
        """The spectrum is linear in the variances, so reweighted non-negative least squares finds them."""
        lag, spectrum = 1 / ((1 - pole) ** 2 + pole * change), smoothed
        stationary = pole != 0 and pole < 1 - 10 / errors.size
        basis = np.column_stack([change, change**0, change * lag * stationary, lag * (pole > 0 and smooth)])
        for _ in range(4):
            weights = np.sqrt(counts) / spectrum
            columns = basis * weights[:, None]
            norms = np.sqrt((columns * columns).sum(axis=0)) + 1e-300
            found = optimize.nnls(columns / norms, (power - basis @ floor) * weights, maxiter=100)[0]
            spectrum = basis @ (variances := floor + found / norms)
        cost = counts @ (np.log(spectrum) + power / spectrum) / 2 + PART_COST * np.count_nonzero(variances[2:])
        return float(cost), Noise(*(variances[1:] / variances[0]).tolist(), pole), float(variances[0])  # type: ignore[call-arg]

    return min(map(fitted, [-0.6, 0.0, *(1 - np.geomspace(0.6, 0.3 / errors.size, 9)).tolist()]))[1:]
