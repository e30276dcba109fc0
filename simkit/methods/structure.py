"""Choosing orders, delays and seasons from a stretch of data. Column 0 is the target, and NaN is missing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simkit.compiling.fields import Floats
from simkit.methods.profiles import by_cycle, cumulative_profile
from simkit.methods.robust import quantiles
from simkit.methods.subset_fits import SubsetFits, complete_rows, without_drift

LONGEST_ORDER = 12
LONGEST_DELAY = 60
MOST_CANDIDATES = 600  # lags of all signals together
MOST_ROUNDS = 4  # of the search through the signals
SPARE_LAGS = 4  # kept beyond the chosen ones, for the online evidence to take up or not
STRONG_EVIDENCE = 10.0  # in Schwarz's criterion
SEASON_GAIN = 0.01  # the share of the squared error that a season must remove
CURVE_GAIN = 0.05  # and that an input's squares must
SUGGESTED_ADVANTAGE = 0.98  # on the squared error of a period that the calendar suggests
MOST_FOUND_SEASONS = 2
SHORT_RUN = 3  # lags of each signal, where a rough model is enough
LEVEL_TICKS = 64  # enough to average the noise away, and few enough to follow a slow drift
DRIFT_MEMORIES = (12, 36, 120)  # rows, at which an offset may be followed. A quicker change counts as dynamics
UNEXPLAINED_MOVES = 1e-3  # the share of a controller's squared moves that rounding may leave
OWN_PAST_SHARE = 0.5  # of what a PID law leaves, that the input's own last value must not explain
SCREENING_LAGS = 4  # of each signal, in the tests for feedback and for an input that acts within the row
ROWS_PER_REGRESSOR = 5  # that the second of those tests needs
SPARSE_RATIO = 10  # readings for each one that directly follows another, beyond which a signal is sparse
TICKS_PER_LAG = 6  # of the record, for each lag that is tried
LOST_ROWS = 0.15  # the share of the rows that the longest lag may lose to gaps
MOST_SPARE_LAGS = 24
ROWS_PER_SPARE_LAG = 8

# Seasons.
MOST_PEAKS = 4  # of an autocorrelation, that are tried as periods
PEAK_SIGNIFICANCE = 3  # standard errors of an autocorrelation
PERIOD_ERROR = 0.02  # of a peak's lag, by which it may miss the true period
FEWEST_CYCLES = 3  # that can show a season
LARGEST_ERROR = 3  # median sizes, that one error counts for in a profile
COARSE_BINS = 24  # of a cycle; a smooth profile shows better in these than tick by tick
CYCLES_SIGNIFICANCE = 6  # standard errors of the cycles' summed products
FEW_CYCLES = 8  # up to which they must also be alike
ALIKE_CORRELATION = 0.4

Lag = tuple[int, int, int]  # a column, its lag and its power
Runs = tuple[range, ...]  # the consecutive lags of each column


class Structure(NamedTuple):
    chosen: list[Lag]
    spare: list[Lag]  # the likeliest first
    seasons: list[int]


def lagged(values: Floats, lag: int) -> Floats:
    """Return a signal delayed by so many ticks, with NaN at its start."""
    return np.concatenate([np.full(min(lag, values.size), np.nan), values[: max(values.size - lag, 0)]])


def _lag_matrix(values: Floats, lags: range) -> Floats:
    """Return a read-only view with the signal at each of these lags in a row."""
    padded = np.concatenate([np.full(lags.stop, np.nan), values])
    return sliding_window_view(padded, values.size)[::-1][lags.start : lags.stop]


def _interpolated(values: Floats) -> Floats:
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(values.size), known, values[known], left=np.nan, right=np.nan)


def is_sparse(values: Floats) -> bool:
    """Whether a signal is hardly ever read at neighbouring ticks."""
    known = ~np.isnan(values)
    return bool(known.sum() > SPARSE_RATIO * (known[1:] & known[:-1]).sum())


def _standardised(values: Floats) -> Floats:
    known = values[~np.isnan(values)]
    return (values - known.mean()) / known.std() if known.size and np.ptp(known) > 0 else values * 0


def _seasonal_profile(values: Floats, period: int) -> Floats:
    """Return the mean of the earlier cycles at each tick's point in the cycle, or the last value if there is none."""
    earlier_mean = cumulative_profile(lagged(values, period), period)
    last = lagged(values, 1)
    fallback = np.where(np.isnan(last), 0.0, last)
    return np.where(np.isnan(earlier_mean), fallback, earlier_mean)


def _profiles(values: Floats, period: int, longest_lag: int) -> list[Floats]:
    """Return a season's regressors: its profile at each lag from 0."""
    return list(_lag_matrix(_seasonal_profile(values, period), range(longest_lag + 1)))


def _recent_level(values: Floats) -> Floats:
    """Return the mean of the values in the LEVEL_TICKS before each tick."""
    last = lagged(values, 1)
    known = ~np.isnan(last)
    running = np.array([np.where(known, last, 0.0), known]).cumsum(axis=1)
    running[:, LEVEL_TICKS:] -= running[:, :-LEVEL_TICKS].copy()
    totals, counts = running
    return totals / np.maximum(counts, 1)


def _lagged_products(values: Floats, lags: int) -> Floats:
    """Return the sum of the products of values that are 0, 1, … ticks apart."""
    size = 1 << (values.size + lags).bit_length()  # so that no product wraps around
    spectrum = np.fft.rfft(values, size)
    return np.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:lags]


def _autocorrelation_peaks(values: Floats) -> list[int]:
    """Return the lags of the autocorrelation's highest peaks that are significant."""
    known = ~np.isnan(values)
    lags = values.size // 3 + 2
    products = _lagged_products(np.where(known, _standardised(values), 0.0), lags)
    pairs = values.size - np.arange(lags) if known.all() else _lagged_products(known.astype(float), lags)
    count = max(pairs[0], 1)
    strength = products / np.maximum(pairs, 1) * np.sqrt(np.maximum(pairs, 0) / count)
    peaks = np.flatnonzero((strength[1:-1] > strength[:-2]) & (strength[1:-1] >= strength[2:])) + 1
    peaks = peaks[strength[peaks] > PEAK_SIGNIFICANCE / math.sqrt(count)]
    return peaks[np.argsort(-strength[peaks])[:MOST_PEAKS]].tolist()


def _is_mismeasured(peak: int, period: int) -> bool:
    """Whether a peak is next to a period or to a multiple of it, and so is that period measured with error."""
    distance = abs(peak / period - round(peak / period)) * period
    return 0 < distance <= max(1, PERIOD_ERROR * peak)


def _clearly_helps(fits: SubsetFits, narrow: Sequence[int], wide: Sequence[int], least_gain: float) -> bool:
    """Whether the wider model removes this share of the squared error, and has strong evidence for it."""
    if fits.squares(wide) > (1 - least_gain) * fits.squares(narrow):
        return False
    # With too few rows both criteria are infinite, and the gain alone decides.
    return fits.criterion(wide) <= fits.criterion(narrow) - STRONG_EVIDENCE


def find_seasons(values: Floats, suggested: Sequence[int], given: Sequence[int]) -> list[int]:
    """Add to the `given` periods, one at a time, the one whose profile best explains what the recent lags do not."""
    target = values[:, 0]
    seasons = list(given)
    peaks = [*_autocorrelation_peaks(target), *_autocorrelation_peaks(np.diff(target))]
    peaks = [peak for peak in peaks if not any(_is_mismeasured(peak, period) for period in suggested)]
    periods = dict.fromkeys([*suggested, *peaks])
    candidates = [period for period in periods if 2 * period <= target.size and period not in seasons]
    if not candidates:
        return sorted(seasons)

    order = SHORT_RUN - 1 if np.isnan(target).mean() > 0.5 else SHORT_RUN
    regressors = [row for signal in values.T for row in _lag_matrix(signal, range(1, order + 1))]
    regressors.append(_recent_level(target))  # without it, a level that wanders makes any period seem to help
    used = list(range(len(regressors)))
    positions = {}
    for period in [*seasons, *candidates]:
        positions[period] = range(len(regressors), len(regressors) + order + 1)
        regressors += _profiles(target, period, order)
    fits = SubsetFits.of(target, regressors)
    used += [position for period in seasons for position in positions[period]]

    def squares_with(period: int) -> float:
        advantage = SUGGESTED_ADVANTAGE if period in suggested else 1.0
        return advantage * fits.squares([*used, *positions[period]])

    while candidates and len(seasons) < len(given) + MOST_FOUND_SEASONS:
        best = min(candidates, key=squares_with)
        if not _clearly_helps(fits, used, [*used, *positions[best]], SEASON_GAIN):
            break
        seasons.append(best)
        candidates.remove(best)
        used += positions[best]
    return sorted(seasons)


def _longest_lag(values: Floats) -> int:
    """Return the longest lag that is worth trying, and that leaves most rows complete."""
    ticks, signals = values.shape
    affordable = min(MOST_CANDIDATES // signals, ticks // TICKS_PER_LAG)
    longest = min(max(affordable, 3), LONGEST_DELAY + LONGEST_ORDER)
    known = ~np.isnan(values).any(axis=1)
    if not known.any():
        return 2
    last_gap = np.maximum.accumulate(np.where(known, -1, np.arange(ticks)))
    complete_lags = (np.arange(ticks) - last_gap - 1)[known]
    return int(min(max(quantiles(complete_lags, LOST_ROWS)[0], 2), longest))


class _LagSearch:
    """A search for each signal's run of lags, by Schwarz's criterion with a charge for the delay.

    Parameters
    ----------
    signals
        Of the shape (regressors + 1, rows): every allowed lag of each signal in turn, then the seasons' regressors,
        which every model has, and last the target.
    allowed
        The lags that each signal may have.
    """

    def __init__(self, signals: Floats, allowed: Runs) -> None:
        self.signals = signals
        self.allowed = allowed
        self.fits = SubsetFits(signals)
        self.first_rows = np.cumsum([0, *map(len, allowed)]).tolist()
        self.seasonal = range(self.first_rows[-1], len(signals) - 1)

    def rows_of(self, runs: Runs) -> list[int]:
        """Return the rows of `signals` that hold these lags."""
        starts = [first - lags.start for first, lags in zip(self.first_rows, self.allowed)]
        return [start + lag for start, run in zip(starts, runs) for lag in run]

    def cost(self, runs: Runs) -> float:
        delays = sum(math.log(run.start - lags.start + 1) for run, lags in zip(runs, self.allowed) if run)
        return self.fits.criterion([*self.rows_of(runs), *self.seasonal]) + 2 * delays

    def best_runs(self, order: int) -> Runs:
        """Improve one signal's run at a time until none changes, starting from so many lags of the target alone."""
        runs = [range(1, order + 1)] + [range(0)] * (len(self.allowed) - 1)
        for _ in range(MOST_ROUNDS):
            before = list(runs)
            for column in [*range(1, len(runs)), 0]:
                runs[column] = self._best_run(tuple(runs), column)
            if runs == before:
                break
        return tuple(runs)

    def _best_run(self, runs: Runs, column: int) -> range:
        present = runs[column]
        allowed = self.allowed[column]
        others = (*runs[:column], range(0), *runs[column + 1 :])
        fixed = [*self.rows_of(others), *self.seasonal]
        candidates = range(self.first_rows[column], self.first_rows[column + 1])
        squares = self.fits.squares_of_runs(fixed, candidates, LONGEST_ORDER)
        costs = self.fits.criteria(squares, len(fixed) + np.arange(LONGEST_ORDER + 1))
        costs += 2 * np.log(np.arange(1, len(costs) + 1))[:, None]
        costs[~_options(costs.shape, present, allowed.start, is_target=column == 0)] = np.inf
        delay, length = divmod(int(costs.argmin()), costs.shape[1])
        if costs[delay, length] == np.inf:
            return present
        return range(allowed.start + delay, allowed.start + delay + length) if length else range(0)


def _options(shape: tuple[int, ...], present: range, first_lag: int, is_target: bool) -> np.ndarray:
    """Return which runs are tried, by delay and length. Far from the present one, only two lengths are."""
    tried = np.zeros(shape, bool)
    tried[0] = True
    if is_target:
        tried[0, 0] = False
        return tried
    tried[:, [2, max(len(present), 1)]] = True
    if present:
        delay = present.start - first_lag
        tried[max(delay - 2, 0) : delay + 3, 1:] = True
    return tried


def _drift_memory(search: _LagSearch, runs: Runs) -> float | None:
    """Return the memory at which a rough model best follows its offset, or None if a constant offset is better."""
    rough = search.signals[[*search.rows_of(tuple(run[:SHORT_RUN] for run in runs)), *search.seasonal, -1]]
    fits = {None: SubsetFits(rough)} | {memory: SubsetFits(without_drift(rough, memory)) for memory in DRIFT_MEMORIES}
    return min(fits, key=lambda memory: fits[memory].squares(range(len(rough) - 1)))


def _simpler_under_drift(search: _LagSearch, runs: Runs) -> tuple[Runs, bool]:
    """Return a plant's lags, and whether it still needs its seasons, once its offset is allowed to drift.

    With a constant offset, a drift can be explained only by ever more lags and by false seasons. The drifting model
    replaces that one only if it is both smaller and clearly better.
    """
    is_small = max(map(len, runs)) <= SHORT_RUN and not search.seasonal
    memory = None if is_small else _drift_memory(search, runs)
    if memory is None:
        return runs, True
    drifting = _LagSearch(without_drift(search.signals, memory), search.allowed)
    found = drifting.best_runs(order=2)
    lags = drifting.rows_of(found)
    needs_seasons = drifting.fits.criterion([*lags, *drifting.seasonal]) <= drifting.fits.criterion(lags)
    is_smaller = len(lags) < len(search.rows_of(runs)) or not needs_seasons
    is_better = drifting.cost(found) < search.cost(runs) - STRONG_EVIDENCE
    return (found, needs_seasons) if is_smaller and is_better else (runs, True)


def find_structure(
    values: Floats,
    known_ahead: Sequence[bool],
    suggested: Sequence[int] = (),
    given: Sequence[int] = (),
    offset_may_drift: bool = False,
) -> Structure:
    """Choose the regressors of an ARX model.

    Parameters
    ----------
    values
        Of the shape (ticks, signals): the target, and then the inputs.
    known_ahead
        For each input, whether its value at the tick itself may be used.
    suggested, given
        Periods in ticks: those that the calendar makes likely, and those that the model must have.
    offset_may_drift
        Whether the estimator can follow a drifting offset, so that the lags need not explain one.
    """
    values = np.array([_standardised(signal) for signal in values.T]).T
    sparse = is_sparse(values[:, 0])
    if sparse:  # lines between its readings still show which inputs act, and how late
        values[:, 0] = _interpolated(values[:, 0])
    target = values[:, 0]
    seasons = list(given) if sparse else find_seasons(values, suggested, given)
    longest = _longest_lag(values)
    longest_order = 1 if sparse else min(longest, LONGEST_ORDER)
    input_lags = [range(0 if known else 1, longest + 1) for known in known_ahead]
    allowed = (range(1, longest_order + 1), *input_lags)
    profiles = [profile for period in seasons for profile in _profiles(target, period, min(longest, SHORT_RUN))]
    lags = [_lag_matrix(signal, signal_lags) for signal, signal_lags in zip(values.T, allowed)]
    search = _LagSearch(complete_rows(np.vstack([*lags, *profiles, target])), allowed)
    runs = search.best_runs(order=1 if sparse else 2)

    is_plant = any(runs[1:]) and not given and not set(seasons) & set(suggested)
    if offset_may_drift and is_plant and not sparse:
        runs, needs_seasons = _simpler_under_drift(search, runs)
        if not needs_seasons:
            seasons = []
            profiles = []
    chosen = [(column, lag, 1) for column, run in enumerate(runs) for lag in run]
    chosen.sort(key=lambda term: term[1] - runs[term[0]].start)
    if sparse:
        return Structure(chosen, [], seasons)
    spare_orders = range(1, min(longest, LONGEST_ORDER + SPARE_LAGS) + 1)
    spare = _spare_lags(runs, (spare_orders, *input_lags), search.fits.count)
    return Structure(chosen, _squared_lags(values, chosen, profiles) + spare, seasons)


def _spare_lags(runs: Runs, allowed: Runs, rows: int) -> list[Lag]:
    """Return the lags on either side of the chosen ones, the nearest first."""
    spare = []
    for distance in range(SPARE_LAGS):
        for column, run in enumerate(runs):
            lags = [run.stop + distance, run.start - 1 - distance] if run else [allowed[column].start + distance]
            spare += [(column, lag, 1) for lag in lags if lag in allowed[column]]
    return spare[: min(MOST_SPARE_LAGS, 2 + rows // ROWS_PER_SPARE_LAG)]


def _squared_lags(values: Floats, chosen: list[Lag], profiles: list[Floats]) -> list[Lag]:
    """Return the squares of each input's first lags, where they clearly help."""
    linear = [lagged(values[:, column], lag) for column, lag, _ in chosen] + profiles
    squared = []
    for column in range(1, values.shape[1]):
        lags = [lag for source, lag, _ in chosen if source == column][:SHORT_RUN]
        if not lags:
            continue
        fits = SubsetFits.of(values[:, 0], linear + [lagged(values[:, column], lag) ** 2 for lag in lags])
        if _clearly_helps(fits, range(len(linear)), range(len(linear) + len(lags)), CURVE_GAIN):
            squared += [(column, lag, 2) for lag in lags]
    return squared


def same_row_gains(values: Floats) -> list[float]:
    """Return, for each input, the share of the one-step error that knowing its present value would remove."""
    target, *inputs = (_standardised(signal) for signal in values.T)
    past = [lagged(signal, lag) for signal in (target, *inputs) for lag in range(1, SCREENING_LAGS + 1)]
    fits = SubsetFits.of(target, past + inputs)
    if fits.count < ROWS_PER_REGRESSOR * len(past):
        return []
    usual = range(len(past))
    return [1 - math.sqrt(fits.squares([*usual, len(past) + k]) / fits.squares(usual)) for k in range(len(inputs))]


def is_season(values: Floats, structure: Structure, period: int) -> bool:
    """Whether what the lags leave has a profile that is the same from cycle to cycle."""
    lags = [lagged(values[:, column], lag) for column, lag, _ in structure.chosen if lag < period or column]
    rows = np.column_stack([values[:, 0], *lags])
    known = ~np.isnan(rows).any(axis=1)
    if known.sum() < FEWEST_CYCLES * period:
        return False
    design = np.column_stack([np.ones(known.sum()), rows[known, 1:]])
    errors = rows[known, 0] - design @ np.linalg.lstsq(design, rows[known, 0])[0]
    median_size = np.median(np.abs(errors)) + 1e-300
    clipped = np.clip(errors / median_size, -LARGEST_ERROR, LARGEST_ERROR)
    centred = np.zeros(len(values) + 1)
    centred[np.flatnonzero(known)] = clipped - clipped.mean()
    cycles = np.nan_to_num(by_cycle(centred, np.arange(centred.size), period))
    bin_widths = (1, math.ceil(period / COARSE_BINS))
    return any(_cycles_agree(np.add.reduceat(cycles, np.arange(0, period, width), axis=1)) for width in bin_widths)


def _cycles_agree(cycles: Floats) -> bool:
    """Whether the rows are significantly correlated with one another. If they are few, they must also be alike."""
    agreement = (cycles * (cycles.sum(axis=0) - cycles)).sum()
    squares = (cycles**2).sum(axis=0)
    is_significant = agreement > CYCLES_SIGNIFICANCE * math.sqrt(2) * np.linalg.norm(squares)
    are_alike = agreement > ALIKE_CORRELATION * (len(cycles) - 1) * squares.sum()
    return bool(is_significant and (len(cycles) > FEW_CYCLES or are_alike))


def is_fed_back(values: Floats) -> bool:
    """Whether a controller makes the second column from the first.

    Either the output's past foretells the input (Granger, 1969), or the input's moves are all but exactly a PI's.
    """
    output, moved = (_standardised(signal) for signal in values.T)
    past = [lagged(signal, lag) for signal in (moved, output) for lag in range(1, SCREENING_LAGS + 1)]
    fits = SubsetFits.of(np.diff(moved, prepend=np.nan), [*past, output])
    input_past = range(SCREENING_LAGS)
    output_past = range(SCREENING_LAGS, len(past))
    if fits.criterion([*input_past, *output_past]) < fits.criterion(input_past) - STRONG_EVIDENCE:
        return True
    present_output = len(past)
    pid_terms = [*output_past[:3], present_output]
    unexplained = fits.squares(pid_terms)
    is_nearly_exact = unexplained < UNEXPLAINED_MOVES * fits.squares([])
    return is_nearly_exact and fits.squares([input_past[0], *pid_terms]) > OWN_PAST_SHARE * unexplained
