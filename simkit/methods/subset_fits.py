"""Least squares on many subsets of some regressors, from one factorisation of the data."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, kernel
from simkit.compiling.simd import PADDING, fma, lane_sum, vectors

MOST_ROWS = 12_000  # the latest, which are all that a search looks at
RIDGE = 1e-12  # for signals of unit variance. It keeps an exact fit's logarithm finite
LEAST_PIVOT = 1e-7  # as a share of its diagonal entry. Below it, the normal equations keep fewer than nine digits


def complete_rows(signals: Floats) -> Floats:
    """Return the latest ticks at which no signal is missing. `signals` has the shape (signals, ticks)."""
    complete = np.flatnonzero(~np.isnan(signals).any(axis=0))[-MOST_ROWS:]
    if complete.size and complete[-1] - complete[0] + 1 == complete.size:  # no copy is needed
        return signals[:, complete[0] : complete[-1] + 1]
    return signals.take(complete, axis=1)


def without_drift(signals: Floats, memory: float) -> Floats:
    """Return each signal less its exponentially weighted mean over the earlier ticks.

    Least squares on the result is generalised least squares for an offset that follows a random walk, since that mean
    is the offset's steady-state Kalman filter. `signals` has the shape (signals, ticks), and `memory` is in ticks.
    """
    filtered = np.array(signals, order="C")
    gains = 1.0 / np.minimum(np.arange(1.0, signals.shape[1] + 1), memory)
    _subtract_running_means(filtered, gains)
    return filtered


@kernel
def _subtract_running_means(signals: Floats, gains: Floats) -> None:
    for k in range(len(signals)):
        mean = signals[k, 0]
        for tick in range(gains.size):
            value = signals[k, tick]
            signals[k, tick] = value - mean
            mean = fma(1.0 - gains[tick], mean, gains[tick] * value)


def _square_root(signals: Floats) -> Floats:
    """Return the lower triangular L with L L' = S S' + RIDGE I, where S is the signals less their means.

    The Cholesky factor takes a tenth of the time of a QR factorisation, which is needed only for nearly exact fits.
    """
    size, count = signals.shape
    means = signals.sum(axis=1, keepdims=True) / max(count, 1)
    products = signals @ signals.T + RIDGE * np.eye(size)
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(products - count * means * means.T)
        if (factor.diagonal() ** 2 > LEAST_PIVOT * products.diagonal()).all():
            return factor
    rows = np.vstack([(signals - means).T, math.sqrt(RIDGE) * np.eye(size)])
    return np.asarray(np.linalg.qr(rows, mode="r")).T


class SubsetFits:
    """Least squares of one target on any subset of some regressors, always with an offset.

    Parameters
    ----------
    signals
        Of the shape (regressors + 1, rows), with the target last and nothing missing.
    """

    def __init__(self, signals: Floats) -> None:
        size, self.count = signals.shape
        self._factor = np.zeros((size, size + -size % PADDING))
        self._factor[:, :size] = _square_root(signals)

    @classmethod
    def of(cls, target: Floats, regressors: Sequence[Floats]) -> "SubsetFits":
        """Fit on the rows at which neither the target nor any regressor is missing."""
        return cls(complete_rows(np.array([*regressors, target])))

    def squares(self, subset: Sequence[int]) -> float:
        """Return the sum of squared errors of the fit on these regressors."""
        return float(self.squares_of_runs(subset, [], 0)[0, 0])

    def squares_of_runs(self, fixed: Sequence[int], candidates: Sequence[int], longest: int) -> Floats:
        """Return the sums of squared errors of the `fixed` regressors with each run of consecutive `candidates`.

        Entry (i, n) is for `candidates[i : i + n]`, with n from 0 to `longest`. It is infinite if there are too few.
        """
        rows = self._factor[[*fixed, *candidates, -1]]
        squares = np.full((max(len(candidates), 1), longest + 1), np.inf)
        _fit_runs(rows, len(fixed), np.empty((longest + 1, rows.shape[1])), squares)
        return squares

    def criterion(self, subset: Sequence[int]) -> float:
        """Return Schwarz's criterion of the fit on these regressors."""
        return float(self.criteria(self.squares(subset), len(subset)))

    def criteria(self, squares: ArrayLike, sizes: ArrayLike) -> Floats:
        """Return Schwarz's criterion, corrected for few rows, of fits with these errors and numbers of regressors."""
        sizes = np.asarray(sizes)
        free = self.count - sizes - 2
        penalty = sizes * math.log(self.count + 1) / np.maximum(free, 1)
        return np.where(free < sizes, np.inf, max(self.count, 1) * (np.log(squares) + penalty))


@inlined
def _dot(first: Floats, second: Floats) -> float:
    first_vectors = vectors(first)
    second_vectors = vectors(second)
    total = first_vectors[0] * second_vectors[0]
    for k in range(1, first_vectors.size):
        total += first_vectors[k] * second_vectors[k]
    return lane_sum(total)


@inlined
def _project_out(rows: Floats, pivot: int, stop: int) -> None:
    """One step of modified Gram-Schmidt: make the rows after the pivot, as far as `stop`, orthogonal to it."""
    packed = vectors(rows)
    inverse = 1.0 / _dot(rows[pivot], rows[pivot])
    for later in range(pivot + 1, stop):
        weight = _dot(rows[pivot], rows[later]) * inverse
        for k in range(packed.shape[1]):
            packed[later, k] -= weight * packed[pivot, k]


@kernel
def _fit_runs(rows: Floats, fixed: int, work: Floats, squares: Floats) -> None:
    """`rows` has the fixed regressors, the candidates and the target, and is used up."""
    target = len(rows) - 1
    for pivot in range(fixed):
        _project_out(rows, pivot, len(rows))
    for start in range(len(squares)):
        length = min(len(work) - 1, target - fixed - start)
        for position in range(length + 1):
            source = fixed + start + position if position < length else target
            for k in range(vectors(rows).shape[1]):
                vectors(work)[position, k] = vectors(rows)[source, k]
        for used in range(length + 1):
            squares[start, used] = _dot(work[length], work[length])
            _project_out(work, used, length + 1)
