"""Choosing orders, delays and seasons from a stretch of data. Column 0 is the target, and NaN is missing."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage

from simkit.compiling.fields import Floats
from simkit.methods.linear import triangle

LONGEST_ORDER, LONGEST_DELAY = 12, 60
MOST_ROWS = 12_000  # that a search looks at
SPARE_LAGS = 4  # kept beyond the chosen ones, for the online evidence to take up or not
SEASON_GAIN, CURVE_GAIN = 0.01, 0.05  # the share of the squared error that each must remove
LEVEL_TICKS = 64  # enough to average the noise away, and few enough to follow a slow drift
FEEDBACK_EVIDENCE = 10.0  # in Schwarz's criterion
UNEXPLAINED_MOVES = 1e-3  # the share of a controller's squared moves that rounding may leave

Lag = tuple[int, int, int]  # a column, its lag and its power


class Structure(NamedTuple):
    chosen: list[Lag]
    spare: list[Lag]  # the likeliest first
    seasons: list[int]


def lagged(values: Floats, lag: int) -> Floats:
    return np.concatenate([np.full(min(lag, values.size), np.nan), values[: max(values.size - lag, 0)]])


def despiked(values: Floats) -> Floats:
    """Without readings that stand far further from their neighbours than nearly all others do, and beyond them too."""
    cleaned = values.copy()
    for column in cleaned.T:
        if (known := np.flatnonzero(~np.isnan(column))).size > 10:
            own = column[known]
            apart, (low, high) = np.abs(own - ndimage.median_filter(own, 9)), np.quantile(own, [0.05, 0.95])
            outside = np.maximum(low - own, own - high) > high - low
            wild = known[outside & (apart > 10 * np.quantile(apart, 0.95)) & (high > low)]
            if wild.size <= 3 or (np.ptp(column[wild]) == 0 and np.ptp(np.diff(wild)) > 1):  # or they are a pattern
                column[wild] = np.nan
    return cleaned


def _bridged(values: Floats) -> Floats:
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(values.size), known, values[known], left=np.nan, right=np.nan)


def is_sparse(values: Floats) -> bool:
    """Whether a signal is hardly ever read at neighbouring ticks."""
    known = ~np.isnan(values)
    return bool(known.sum() > 10 * (known[1:] & known[:-1]).sum())


def _standardised(values: Floats) -> Floats:
    known = values[~np.isnan(values)]
    return (values - known.mean()) / known.std() if known.size and np.ptp(known) > 0 else values * 0


class _Fits:
    """Least squares on any subset of some columns, from one factorisation of their complete rows."""

    def __init__(self, target: Floats, columns: Sequence[Floats]) -> None:
        rows = np.column_stack([*columns, target])
        rows = rows[~np.isnan(rows).any(axis=1)][-MOST_ROWS:]
        self.count = len(rows)
        rows -= rows.sum(axis=0) / max(self.count, 1)
        self.factor = triangle(np.vstack([rows, 1e-6 * np.eye(rows.shape[1])]))

    def squares(self, subset: Sequence[int]) -> float:
        return float(linalg.lapack.dgeqrf(self.factor[:, [*subset, -1]])[0][len(subset), -1] ** 2)

    def criterion(self, subset: Sequence[int]) -> float:
        """Schwarz's, with a correction for few rows."""
        free = self.count - len(subset) - 2
        if free < len(subset):
            return math.inf
        return self.count * (math.log(self.squares(subset)) + len(subset) * math.log(self.count + 1) / max(free, 1))


def _profiles(values: Floats, period: int, lags: int) -> list[Floats]:
    """The mean of the earlier cycles at each point, or the last value where there is none, at lags 0 to `lags`."""
    cycles, last = np.zeros((-(-values.size // period), period)), lagged(values, 1)
    cycles.ravel()[: values.size] = lagged(values, period)
    known = ~np.isnan(cycles)
    totals, counts = (own.cumsum(axis=0).ravel()[: values.size] for own in (np.where(known, cycles, 0.0), known))
    profile = np.where(counts > 0, totals / np.maximum(counts, 1), np.where(np.isnan(last), 0.0, last))
    return [lagged(profile, lag) for lag in range(lags + 1)]


def _recent_level(values: Floats) -> Floats:
    """The mean of the values before each tick, over the last few dozen."""
    last = lagged(values, 1)
    totals, counts = (own.cumsum() for own in (np.nan_to_num(last), 1.0 * ~np.isnan(last)))
    totals, counts = (own - np.nan_to_num(lagged(own, LEVEL_TICKS)) for own in (totals, counts))
    return totals / np.maximum(counts, 1)


def _peaks(values: Floats) -> list[int]:
    """The lags at which the autocorrelation has its highest peaks."""
    known, size = ~np.isnan(values), fft.next_fast_len(2 * values.size)
    products, pairs = (
        fft.irfft(np.abs(fft.rfft(own, size)) ** 2, size)[: values.size // 3 + 2]
        for own in (np.where(known, _standardised(values), 0.0), known * 1.0)
    )
    strength = products / np.maximum(pairs, 1) * np.sqrt(np.maximum(pairs, 0) / max(pairs[0], 1))
    lags = np.flatnonzero((strength[1:-1] > strength[:-2]) & (strength[1:-1] >= strength[2:])) + 1
    lags = lags[strength[lags] > 3 / math.sqrt(max(pairs[0], 1))]
    return lags[np.argsort(-strength[lags])[:4]].tolist()


def find_seasons(values: Floats, suggested: Sequence[int], given: Sequence[int]) -> list[int]:
    """Add, one at a time, the period whose profile best explains what the recent lags do not."""
    y, seasons = values[:, 0], list(given)
    found = [*_peaks(y), *_peaks(np.diff(y))]
    # A peak next to a suggested period, or to a multiple of one, is that period measured with error.
    found = [
        lag
        for lag in found
        if all(not 0 < abs(lag / own - round(lag / own)) * own <= max(1, 0.02 * lag) for own in suggested)
    ]
    candidates = [lag for lag in dict.fromkeys([*suggested, *found]) if 2 * lag <= y.size and lag not in seasons]
    lags = range(1, 3 if np.isnan(y).mean() > 0.5 else 4)
    columns = [lagged(own, lag) for own in values.T for lag in lags]
    columns.append(_recent_level(y))  # without it, a level that wanders makes any period seem to help
    used, places = [*range(len(columns))], {}
    for period in [*seasons, *candidates]:
        places[period] = range(len(columns), len(columns) + 1 + len(lags))
        columns += _profiles(y, period, len(lags))
    fits = _Fits(y, columns)
    used += [place for period in seasons for place in places[period]]
    while candidates and len(seasons) < len(given) + 2:
        best = min(
            candidates, key=lambda period: fits.squares([*used, *places[period]]) * (0.98 if period in suggested else 1)
        )
        wider = [*used, *places[best]]
        if (
            fits.squares(wider) > (1 - SEASON_GAIN) * fits.squares(used)
            or fits.criterion(wider) > fits.criterion(used) - 10
        ):
            break
        seasons.append(best)
        candidates.remove(best)
        used = wider
    return sorted(seasons)


def _reach(values: Floats, longest: int) -> int:
    """The longest lag that leaves most rows complete."""
    known = ~np.isnan(values).any(axis=1)
    run = np.arange(known.size) - np.maximum.accumulate(np.where(known, -1, np.arange(known.size)))
    return int(np.clip(np.quantile(run[known] - 1, 0.15), 2, longest)) if known.any() else 2


def find_structure(
    values: Floats, known_ahead: Sequence[bool], suggested: Sequence[int] = (), given: Sequence[int] = ()
) -> Structure:
    """Search one signal's run of lags at a time, until none improves. `known_ahead` has a flag for each input."""
    values = np.column_stack([_standardised(own) for own in values.T])
    if sparse := is_sparse(values[:, 0]):  # lines between its readings still show which inputs act, and how late
        values[:, 0] = _bridged(values[:, 0])
    seasons, y = list(given) if sparse else find_seasons(values, suggested, given), values[:, 0]
    reach = _reach(values, int(np.clip(min(600 // values.shape[1], len(y) // 6), 3, LONGEST_DELAY + LONGEST_ORDER)))
    starts = [1, *(0 if known else 1 for known in known_ahead)]
    ends = [1 if sparse else min(reach, LONGEST_ORDER), *[reach] * len(known_ahead)]
    pool = [(column, lag) for column, (start, end) in enumerate(zip(starts, ends)) for lag in range(start, end + 1)]
    profiles = [own for period in seasons for own in _profiles(y, period, min(reach, 3))]
    fits, place = (
        _Fits(y, [*(lagged(values[:, column], lag) for column, lag in pool), *profiles]),
        {key: i for i, key in enumerate(pool)},
    )

    @functools.cache  # each round tries most of the last one's runs again
    def cost(runs: tuple[range, ...]) -> float:
        subset = [place[column, lag] for column, run in enumerate(runs) for lag in run]
        delays = sum(math.log(run.start - start + 1) for run, start in zip(runs, starts) if run)
        return fits.criterion([*subset, *range(len(pool), len(pool) + len(profiles))]) + 2 * delays

    runs = (range(1, 2 if sparse else 3), *(range(0) for _ in known_ahead))
    for _ in range(4):
        before = runs
        for column in [*range(1, len(runs)), 0]:
            options = _runs(runs[column], starts[column], ends[column], movable=column > 0)
            runs = min(((*runs[:column], run, *runs[column + 1 :]) for run in options), key=cost)
        if runs == before:
            break
    chosen = sorted(
        ((column, lag, 1) for column, run in enumerate(runs) for lag in run),
        key=lambda own: own[1] - runs[own[0]].start,
    )
    if sparse:
        return Structure(chosen, [], seasons)
    spare = _spare(runs, starts, [min(reach, LONGEST_ORDER + SPARE_LAGS), *ends[1:]], fits.count)
    return Structure(chosen, _curves(values, chosen, profiles) + spare, seasons)


def _runs(present: range, start: int, end: int, movable: bool) -> Iterator[range]:
    yield present
    yield range(0) if movable else range(1, 2)
    for first in range(start, end + 1 if movable else start + 1):
        near = first == start or (present and abs(first - present.start) <= 2)
        for count in range(1, LONGEST_ORDER + 1) if near else {2, max(len(present), 1)}:
            if first + count <= end + 1:
                yield range(first, first + count)


def _spare(runs: Sequence[range], starts: list[int], ends: list[int], rows: int) -> list[Lag]:
    spare = []
    for further in range(SPARE_LAGS):
        for column, run in enumerate(runs):
            lags = [run.stop + further, run.start - 1 - further] if run else [starts[column] + further]
            spare += [(column, lag, 1) for lag in lags if starts[column] <= lag <= ends[column]]
    return spare[: min(24, 2 + rows // 8)]


def _curves(values: Floats, chosen: list[Lag], profiles: list[Floats]) -> list[Lag]:
    """The squares of an input's first lags, where they clearly help."""
    linear = [*(lagged(values[:, column], lag) for column, lag, _ in chosen), *profiles]
    curves = []
    for column in range(1, values.shape[1]):
        if squares := [(column, lag, 2) for own, lag, _ in chosen if own == column][:3]:
            fits = _Fits(values[:, 0], [*linear, *(lagged(values[:, column], lag) ** 2 for _, lag, _ in squares)])
            plain, curved = range(len(linear)), range(len(linear) + len(squares))
            if (
                fits.squares(curved) < (1 - CURVE_GAIN) * fits.squares(plain)
                and fits.criterion(curved) < fits.criterion(plain) - 10
            ):
                curves += squares
    return curves


def same_row_gains(values: Floats) -> list[float]:
    """For each input, the share of the one-step error that knowing its present value would remove."""
    values = np.column_stack([_standardised(own) for own in values.T])
    past = [lagged(own, lag) for own in values.T for lag in range(1, 5)]
    fits, usual = _Fits(values[:, 0], [*past, *values.T[1:]]), range(len(past))
    if fits.count < 5 * len(past):
        return []
    return [
        1 - math.sqrt(fits.squares([*usual, len(past) + k]) / fits.squares(usual)) for k in range(values.shape[1] - 1)
    ]


def is_season(values: Floats, structure: Structure, period: int) -> bool:
    """Whether what the lags leave has a profile that is the same from cycle to cycle."""
    rows = np.column_stack(
        [
            values[:, 0],
            *(lagged(values[:, column], lag) for column, lag, _ in structure.chosen if lag < period or column),
        ]
    )
    known = ~np.isnan(rows).any(axis=1)
    if known.sum() < 3 * period:
        return False
    design = np.column_stack([np.ones(known.sum()), rows[known, 1:]])
    errors = rows[known, 0] - design @ np.linalg.lstsq(design, rows[known, 0])[0]
    ticks, signs = np.flatnonzero(known), np.clip(errors / (np.median(np.abs(errors)) + 1e-300), -3, 3)
    sums = np.zeros((len(values) // period + 1, period))
    sums[ticks // period, ticks % period] = signs - signs.mean()
    for width in (1, -(-period // 24)):  # a smooth profile shows in wider bins
        bins = np.add.reduceat(sums, np.arange(0, period, width), axis=1)
        agreement = (bins * (bins.sum(axis=0) - bins)).sum(axis=1)
        sure = agreement.sum() > 6 * math.sqrt(2) * np.linalg.norm((bins**2).sum(axis=0))
        if sure and (
            len(bins) > 8 or agreement.sum() > 0.4 * (len(bins) - 1) * (bins**2).sum()
        ):  # few cycles must be alike
            return True
    return False


def is_fed_back(values: Floats) -> bool:
    """Whether a controller makes the second column from the first.

    Either the output's past foretells the input (Granger, 1969), or the input's moves are all but exactly a PI's.
    """
    y, u = (_standardised(own) for own in values.T)
    fits = _Fits(np.diff(u, prepend=np.nan), [*(lagged(own, lag) for own in (u, y) for lag in range(1, 5)), y])
    foretold = fits.criterion(range(8)) < fits.criterion(range(4)) - FEEDBACK_EVIDENCE
    return foretold or (
        fits.squares([4, 5, 6, 8]) < UNEXPLAINED_MOVES * fits.squares([])
        and fits.squares([0, 4, 5, 6, 8]) > 0.5 * fits.squares([4, 5, 6, 8])
    )
