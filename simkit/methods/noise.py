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
FASTEST_POLE = -0.6  # of those that a first fit tries
SLOWEST_DECAY = 0.3  # of a pole, over the whole record
STATIONARY_LIVES = 10  # time constants of a pole in the record, for its part to be told from a drift
REWEIGHTINGS = 4  # of the least squares on the periodogram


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
    def parts(self) -> list[str]:
        """The fields that are in use."""
        variances = [name for name in ("walk", "coloured", "lagged_walk") if getattr(self, name)]
        return [*variances, "pole"] if self.coloured or self.lagged_walk else variances

    @property
    def numbers(self) -> Floats:
        """Those fields, on scales where a step of 1 is a large one."""
        return np.array(
            [math.log(1 - self.pole) if name == "pole" else math.log(getattr(self, name)) / 2 for name in self.parts]
        )

    def with_numbers(self, numbers: Floats) -> "Noise":
        """Return it with other `numbers`."""
        fields = {
            name: 1 - math.exp(number) if name == "pole" else math.exp(2 * number)
            for name, number in zip(self.parts, numbers.tolist())
        }
        return self._replace(**fields)

    def bounds(self, samples: int) -> Floats:
        """Return (numbers, 2): the least and the most that each may be, in a record of this length."""
        most = -math.log(LEAST_WHITE) / 2 + 2
        least = math.log(LEAST_WALK / samples**2) / 2
        ends = {
            "walk": (least, most),
            "coloured": (-6.0, most),
            "lagged_walk": (3 * least, most),
            "pole": (math.log(SLOWEST_DECAY / samples), math.log(1.9)),
        }
        return np.reshape([ends[name] for name in self.parts], (-1, 2))


@kernel
def _gains(noise: Floats, elapsed: Ints, gains: Floats) -> float:
    """The Kalman filter of the noise. Returns the sum of the logarithms of the innovations' variances.

    The states are the walk w, the lagged part c and the walk d that drives it, and `wc` is the covariance of w and c.
    A sample is w + c and white noise. Each row of `gains` gets the three states' gains, and the innovation's scale.
    """
    walk = noise[0]
    coloured = noise[1]
    lagged_walk = noise[2]
    pole = noise[3]
    ww = wc = wd = cc = cd = dd = total = 0.0
    for i in range(elapsed.size):
        if elapsed[i] == 0:
            ww = DIFFUSE
            cc = coloured / (1.0 - pole * pole)
            dd = lagged_walk / (1.0 - pole)
            wc = wd = cd = 0.0
        for _ in range(elapsed[i]):
            ww += walk
            wc = pole * wc + wd
            cc = pole * (pole * cc + 2.0 * cd) + dd + coloured
            cd = pole * cd + dd
            dd += lagged_walk

        # The covariance of each state with the sample.
        w = ww + wc
        c = wc + cc
        d = wd + cd
        precision = 1.0 / (w + c + 1.0)
        gains[i, 0] = w * precision
        gains[i, 1] = c * precision
        gains[i, 2] = d * precision
        gains[i, 3] = math.sqrt(precision) if elapsed[i] else 0.0
        total -= math.log(precision) if elapsed[i] else 0.0

        ww = (ww * (c + 1.0) - w * wc) * precision  # in a form that does not cancel when it is diffuse
        wc -= w * c * precision
        wd -= w * d * precision
        cc -= c * c * precision
        cd -= c * d * precision
        dd -= d * d * precision
    return total


@inlined
def innovate(pole: float, elapsed: Ints, gains: Floats, rows: Ints, column: Floats, out: Floats) -> None:
    """The standardised innovations of a column, at these of its rows."""
    walk = lagged = drive = 0.0
    for i in range(elapsed.size):
        if elapsed[i] == 0:
            walk = column[rows[i]]
            lagged = drive = 0.0
        for _ in range(elapsed[i]):
            lagged = pole * lagged + drive
        error = column[rows[i]] - walk - lagged
        out[i] = error * gains[i, 3] if abs(error) > 1e-150 else 0.0  # denormal numbers are slow
        walk += gains[i, 0] * error
        lagged += gains[i, 1] * error
        drive += gains[i, 2] * error


@kernel
def _innovate_all(pole: float, elapsed: Ints, gains: Floats, rows: Ints, columns: Floats, out: Floats) -> None:
    for j in range(len(columns)):
        innovate(pole, elapsed, gains, rows, columns[j], out[j])


class Whitening:
    """Makes this noise white. Its results are scaled so that their sum of squares alone decides the likelihood.

    `elapsed` is the time before each of the sampled `rows`, or 0 where a segment begins.
    """

    def __init__(self, noise: Noise, rows: Ints, elapsed: Ints) -> None:
        self.noise = noise
        self.rows = rows
        self.elapsed = elapsed
        self.gains = np.empty((rows.size, 4))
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


class _Periodogram(NamedTuple):
    """Of a series' differences, averaged in bands of frequency."""

    power: Floats
    change: Floats  # the spectrum of white noise's differences
    counts: Ints  # the frequencies in each band

    @classmethod
    def of(cls, series: Floats) -> "_Periodogram":
        change = 2 - 2 * np.cos(cosine_frequencies(series.size))
        power = change * fft.dct(series, norm="ortho")[1:] ** 2 + 1e-60
        edges = np.unique(np.geomspace(1, power.size + 1, BANDS).astype(int)) - 1
        counts = np.diff(edges)

        def in_bands(values: Floats) -> Floats:
            return np.asarray(np.add.reduceat(values[: edges[-1]], edges[:-1]) / counts)

        return cls(in_bands(power), in_bands(change), counts)


def fit_noise(errors: Floats, smooth: bool = True) -> tuple[Noise, float]:
    """Fit the noise model by Whittle's likelihood.

    Parameters
    ----------
    errors
        Evenly spaced.
    smooth
        Whether there may be a lagged walk.

    Returns
    -------
    noise : Noise
    white_variance : float
    """
    power, change, counts = _Periodogram.of(errors)
    mean = float(np.average(power, weights=counts))
    floor = mean * np.array([LEAST_WHITE, LEAST_WALK / errors.size**2 / 2, 0, 0])
    smoothed = np.convolve(np.pad(power, 2, "edge"), np.ones(5) / 5, "valid")
    absent = np.zeros(change.size)

    def fitted(pole: float) -> tuple[float, Noise, float]:
        """The spectrum is linear in the variances, so reweighted non-negative least squares finds them."""
        lag = 1 / ((1 - pole) ** 2 + pole * change)
        is_stationary = pole != 0 and pole < 1 - STATIONARY_LIVES / errors.size
        of_coloured = change * lag if is_stationary else absent
        of_lagged_walk = lag if pole > 0 and smooth else absent
        basis = np.column_stack([change, np.ones(change.size), of_coloured, of_lagged_walk])
        above_floor = power - basis @ floor
        spectrum = smoothed
        for _ in range(REWEIGHTINGS):
            weights = np.sqrt(counts) / spectrum
            columns = basis * weights[:, None]
            norms = np.sqrt((columns * columns).sum(axis=0)) + 1e-300
            variances = floor + optimize.nnls(columns / norms, above_floor * weights, maxiter=100)[0] / norms
            spectrum = basis @ variances
        cost = counts @ (np.log(spectrum) + power / spectrum) / 2 + PART_COST * np.count_nonzero(variances[2:])
        walk, coloured, lagged_walk = (variances[1:] / variances[0]).tolist()
        return float(cost), Noise(walk, coloured, lagged_walk, pole), float(variances[0])

    slow_poles = 1 - np.geomspace(0.6, SLOWEST_DECAY / errors.size, 9)
    _, noise, white_variance = min(fitted(pole) for pole in [FASTEST_POLE, 0.0, *slow_poles.tolist()])
    return noise, white_variance
