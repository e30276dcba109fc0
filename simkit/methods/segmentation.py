"""Optimal partitioning of a series into flat and sloping pieces (Killick, Fearnhead and Eckley, 2012).

All cuts are chosen together, and the noise is measured on differences, which a cut touches only once. So changes that
are close together do not hide each other.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from simkit.compiling.fields import Floats, Ints

SHORTEST = 6  # values in a piece
MOST_CANDIDATES = 1500  # places at which a cut is tried
MOST_CORRELATION = 0.95  # of successive errors, that the noise's long-run variance allows for
ROUNDS = 3  # of partitioning, and raising the noise to what the pieces leave
NOISIER = 1.5  # times the noise's variance, that the pieces must leave for another round
MIDDLE_WIDTH = 2.3  # standard deviations, that the middle three quarters of a Gaussian span


class Piece(NamedTuple):
    """The rows from `start` up to `stop`."""

    start: int
    stop: int
    slopes: bool


def _robust_variance(values: Floats) -> float:
    """From the middle three quarters of the values, so that it is not 0 for most rounded signals."""
    low, high = np.quantile(values, [0.125, 0.875])
    return float(((high - low) / MIDDLE_WIDTH) ** 2)


def _long_run(variance: float, correlation: float) -> float:
    correlation = min(max(correlation, 0.0), MOST_CORRELATION)
    return variance * (1 + correlation) / (1 - correlation)


def noise_variance(values: Floats) -> float:
    """Return the long-run variance of first-order autoregressive noise about a level that changes now and then.

    It comes from the spread of the differences over one row and over two, as in Chakar and others (2017).
    """
    over_one = _robust_variance(np.diff(values)) + 1e-10 * float(values.var()) + 1e-200
    over_two = _robust_variance(values[2:] - values[:-2])
    correlation = min(max(over_two / over_one - 1, 0.0), MOST_CORRELATION)
    return _long_run(over_one / (2 * (1 - correlation)), correlation)


class _Sums:
    """Running sums, from which any piece is fitted at once."""

    def __init__(self, values: Floats) -> None:
        self.values = values - values.mean()
        self.totals = np.append(0.0, np.cumsum(self.values))
        self.moments = np.append(0.0, np.cumsum(self.values * np.arange(values.size)))

    def line(self, start: Ints | int, stop: Ints | int) -> tuple[Floats, Floats, Floats]:
        """Return the mean, the slope, and the sum of squares of the rows' places about their middle."""
        count = np.asarray(stop - start, float)
        total = self.totals[stop] - self.totals[start]
        spread = count * (count**2 - 1) / 12
        moment = self.moments[stop] - self.moments[start] - total * (start + stop - 1) / 2
        return total / count, moment / spread, spread

    def explained(self, start: Ints | int, stop: Ints | int, penalty: float) -> Floats:
        """Return the squares that a piece explains, with a slope if that is worth a `penalty`."""
        mean, slope, spread = self.line(start, stop)
        return np.asarray(mean**2 * (stop - start) + np.maximum(slope**2 * spread - penalty, 0.0))


def _candidates(sums: _Sums, least_gain: float) -> Ints:
    """Return the places where the mean, or its slope, differs most between adjacent windows of some width."""
    totals = sums.totals
    gains = np.zeros(totals.size)
    width = SHORTEST
    while 2 * width < totals.size:
        step = max(width // 8, 1)
        windows = (totals[width:] - totals[:-width])[::step]
        apart = width // step
        jumps = windows[apart:] - windows[:-apart]
        bends = jumps[apart:] - jumps[:-apart]
        for contrast, windows_used in ((jumps**2 / (2 * width), 2), (bends**2 / (6 * width), 3)):
            peaks = np.flatnonzero((contrast > least_gain) & (contrast == ndimage.maximum_filter1d(contrast, apart)))
            places = peaks * step + windows_used * width // 2
            gains[places] = np.maximum(gains[places], contrast[peaks] / width)
        width *= 2
    places = np.flatnonzero(gains)
    return np.sort(places[np.argsort(-gains[places])[:MOST_CANDIDATES]])


def _best_cuts(sums: _Sums, candidates: Ints, penalty: float) -> list[int]:
    """Optimal partitioning with pruning (PELT), over the `candidates` for a cut.

    Return the edges of the pieces that explain most, less a `penalty` for each piece.
    """
    edges = np.concatenate([[0], candidates, [sums.values.size]])
    best_score = np.zeros(edges.size)  # of the values before each edge
    last_start = np.zeros(edges.size, int)  # the edge at which the last piece of that best partition starts
    starts = np.zeros(0, int)  # the edges at which a last piece may still start
    admitted = 0
    for end in range(1, edges.size):
        # An edge becomes a possible start once a piece from it would be long enough.
        far_enough = int(np.searchsorted(edges, edges[end] - SHORTEST, "right"))
        starts = np.append(starts, np.arange(admitted, far_enough))
        admitted = far_enough

        scores = best_score[starts] + sums.explained(edges[starts], int(edges[end]), penalty)
        last_start[end] = starts[scores.argmax()]
        best_score[end] = scores.max() - penalty
        starts = starts[scores > best_score[end] - penalty]  # the others can never lead again

    # Trace the best partition back from the last edge to the first.
    chosen = [edges.size - 1]
    while chosen[-1] > 0:
        chosen.append(last_start[chosen[-1]])
    return [int(edges[place]) for place in reversed(chosen)]


def _settled(sums: _Sums, cuts: list[int], penalty: float) -> list[int]:
    """Move each cut to the best row between its neighbours."""
    cuts = cuts.copy()
    for place in range(1, len(cuts) - 1):
        start = cuts[place - 1]
        stop = cuts[place + 1]
        rows = np.arange(start + SHORTEST, stop - SHORTEST + 1)
        cuts[place] = int(rows[np.argmax(sums.explained(start, rows, penalty) + sums.explained(rows, stop, penalty))])
    return cuts


def _fitted(sums: _Sums, cuts: list[int], penalty: float) -> tuple[list[Piece], Floats]:
    """Return the pieces between some cuts, and their errors."""
    pieces = []
    errors = sums.values.copy()
    for start, stop in itertools.pairwise(cuts):
        mean, slope, spread = sums.line(start, stop)
        slopes = bool(slope**2 * spread > penalty)
        errors[start:stop] -= mean
        if slopes:
            errors[start:stop] -= slope * (np.arange(start, stop) - (start + stop - 1) / 2)
        pieces.append(Piece(start, stop, slopes))
    return pieces, errors


def partition(series: Floats, bar: float) -> list[Piece]:
    """Cut a series into flat and sloping pieces.

    Parameters
    ----------
    series
        A value for each row, or NaN.
    bar
        The fall in deviance that each cut, and each slope, must earn.

    Returns
    -------
    list of Piece
        In order. They cover all the rows.

    Examples
    --------
    >>> [piece.start for piece in partition(np.repeat([0.0, 5.0, 2.0], 20), bar=25.0)]
    [0, 20, 40]
    """
    known = np.flatnonzero(~np.isnan(series))
    values = series[known]
    if values.size < 3 * SHORTEST or np.ptp(values) == 0:
        return [Piece(0, series.size, slopes=False)]
    sums = _Sums(values)
    variance = noise_variance(values)
    for _ in range(ROUNDS):
        penalty = bar * variance
        cuts = _settled(sums, _best_cuts(sums, _candidates(sums, penalty / 2), penalty), penalty)
        pieces, errors = _fitted(sums, cuts, penalty)
        left = _long_run(float(errors.var()), float(errors[1:] @ errors[:-1] / (errors @ errors + 1e-200)))
        if left < NOISIER * variance:
            break
        variance = left
    rows = np.concatenate([[0], known[1:], [series.size]]).tolist()
    return [Piece(rows[piece.start], rows[piece.stop], piece.slopes) for piece in pieces]
