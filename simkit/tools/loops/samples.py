"""Which rows of a logged signal are real samples. A historian fills the rest, by holding or by straight lines."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.signals.frozen import equal_runs, frozen_rows, is_noiseless

MOSTLY = 0.5  # the share of rows that must be filled in one way, for that to be how the signal was kept
FEWEST_KEPT = 8  # points, for their spacing to show a pattern
ON_PATTERN = 0.9  # the share of those that must keep to it
SMALL_JUMP = 3.0  # resolutions: a held value that mostly ends so was true, to its resolution, while it was held
SHARP_CORNER = 10.0  # rounding steps, by which a historian's lines bend; lines that follow a smooth curve bend by less
PILE_UP = 5.0  # times the count of its neighbours, that an extreme value must have to be the end of the sensor's range
DISTINCT_VALUES = 30  # below which piling up is only rounding
OUTAGE_ROWS = 10  # without an input, past which a move among them is too poorly timed to be fitted
FEWEST_PILED = 0.005  # the share of the readings that must be at an end of the range
NEIGHBOURS = 5  # values beside an extreme one, whose counts it is compared with
REST_GAP = 5  # rows; visits to an extreme that begin the log and are no further apart are a plant at rest

# Rounding.
SINGLE_PRECISION = 2e-7  # of a value's size: historians keep 32 bits
OFF_GRID = 0.1  # of a step, by which a gap between two values may miss a whole number of steps
MOST_GRID_STEPS = 50  # in the median gap between values; beyond that, the smallest gap is chance and no grid
SMALLEST_JUMPS = 0.05  # the quantile of the jumps' sizes that is taken for the resolution

# Straight lines.
STRAIGHT_BEND = 2.02  # rounding steps in a second difference, since each of its three values may be off by half a step
LEAST_MOVING = 0.05  # the share of rows at which an interpolated signal changes, at least
FINE_GRID = 1e5  # rounding steps in the range, beyond which the arithmetic's own errors add to the rounding
SLOPING_RISE = 1.5  # rounding steps, by which a sloping line rises at least
STEEP_RISE = 100.0  # rounding steps in a row; no noisy reading lies exactly on a line as steep as this


class Samples(NamedTuple):
    """How a signal was logged."""

    real: np.ndarray  # flags the rows that hold a reading, and not a historian's filling
    frozen: np.ndarray  # flags the rows that repeat one value for longer than rounding or holding explains
    filling: str  # "held", "interpolated", or empty if the rows are as they were read
    period: int  # the rows between real samples, if they keep to one, and otherwise 1
    resolution: float  # the least change that is logged
    straight: float = 0.0  # the share of the rows that a historian put on a straight line between their neighbours


def bridged(values: Floats) -> Floats:
    """Fill each gap with the last value before it, and a gap at the start with the first. Rows are the first axis."""
    if not len(values):
        return values.copy()
    known = ~np.isnan(values)
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    latest = np.maximum.accumulate(np.where(known, rows, known.argmax(axis=0)), axis=0)
    return np.take_along_axis(values, latest, axis=0)


def runs_of(flags: np.ndarray) -> list[slice]:
    """Return a slice for each run of flagged rows."""
    edges = np.flatnonzero(np.diff(flags.astype(np.int8), prepend=0, append=0))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def swing_of(values: Floats) -> float:
    """Return the range of the middle nine tenths of some values."""
    ordered = np.sort(values)
    low, high = np.interp(np.array([0.05, 0.95]) * (values.size - 1), np.arange(values.size), ordered)
    return float(high - low)


def hidden_moves(values: Floats, present: np.ndarray) -> np.ndarray:
    """Flags the outages of an input during which it moved. `present` flags the rows in which any signal has a value.

    An input that mostly repeats itself from row to row is not written only on a change, so its silence is no hold.
    """
    hidden = np.zeros(values.size, bool)
    rows = np.flatnonzero(present)
    logged = values[rows]
    if np.count_nonzero(np.diff(logged) == 0) <= MOSTLY * logged.size:
        return hidden
    for run in runs_of(np.isnan(logged)):
        is_inside = run.start > 0 and run.stop < logged.size
        if is_inside and run.stop - run.start > OUTAGE_ROWS and logged[run.start - 1] != logged[run.stop]:
            hidden[rows[run.start] : rows[run.stop]] = True
    return hidden


def rounding_of(values: Floats) -> float:
    """The step of the grid that the values were rounded to, or the precision of the arithmetic if there is none."""
    distinct = np.unique(values)
    gaps = np.diff(distinct)
    precision = SINGLE_PRECISION * float(np.abs(distinct).max(initial=0))
    gaps = gaps[gaps > precision]
    if not gaps.size:
        return precision
    steps = gaps / gaps.min()
    is_whole = np.abs(steps - np.rint(steps)) < OFF_GRID
    on_grid = np.mean(is_whole) > ON_PATTERN and np.median(steps) < MOST_GRID_STEPS
    return float(gaps.min()) if on_grid and distinct.size > 3 else precision


def _period(kept: Ints) -> int:
    """The commonest spacing, if the others are its multiples."""
    spacings = np.diff(kept)
    if spacings.size < FEWEST_KEPT:
        return 1
    usual = int(np.bincount(spacings).argmax())
    return usual if np.mean(spacings % usual == 0) > ON_PATTERN and np.mean(spacings == usual) > MOSTLY / 2 else 1


def corners(values: Floats, tolerance: float) -> Ints:
    """The fewest points between which straight lines keep within the tolerance (Douglas and Peucker, 1973)."""
    rows = np.arange(values.size)
    kept = np.array([0, values.size - 1])
    while True:
        apart = np.abs(values - np.interp(rows, kept, values[kept]))
        piece = np.minimum(np.searchsorted(kept, rows, "right") - 1, kept.size - 2)
        furthest = np.flatnonzero((apart == np.maximum.reduceat(apart, kept[:-1])[piece]) & (apart > tolerance))
        if not furthest.size:
            return kept
        kept = np.union1d(kept, furthest[np.unique(piece[furthest], return_index=True)[1]])


def _interpolated(values: Floats, rounding: float) -> Ints | None:
    """Return the kept points, if most rows lie on sloping straight lines that meet in sharp corners."""
    straight = np.abs(np.diff(values, 2)) <= STRAIGHT_BEND * rounding
    if np.mean(straight) < MOSTLY or np.mean(np.diff(values) != 0) < LEAST_MOVING:
        return None
    tolerance_in_steps = 0.99 if np.ptp(values) < FINE_GRID * rounding else 4
    kept = corners(values, tolerance_in_steps * rounding)
    rises = np.diff(values[kept])
    spans = np.diff(kept)
    sloping = np.abs(rises) > SLOPING_RISE * rounding
    if kept.size < 3 or spans[sloping & (spans > 2)].sum() <= MOSTLY * values.size:
        return None
    bends = np.abs(np.diff(rises / spans)) * np.minimum(spans[:-1], spans[1:])
    return kept if np.quantile(bends, 0.75) > SHARP_CORNER * rounding else None


def _straight_share(values: Floats, rounding: float) -> float:
    """Return the share of rows that lie exactly on a steep line, as no noisy reading would."""
    rises = np.abs(np.diff(values)[1:])
    bends = np.abs(np.diff(values, 2))
    return float(np.mean((bends <= STRAIGHT_BEND * rounding) & (rises > STEEP_RISE * rounding)))


def real_samples(signal: Floats) -> Samples:
    """Find how a signal was logged.

    Parameters
    ----------
    signal
        A value for each row, or NaN.

    Returns
    -------
    Samples
        A value that is only rounded counts as a real sample in every row. One that is held counts where it changes.
    """
    known = np.flatnonzero(~np.isnan(signal))
    values = signal[known]
    real = np.zeros(signal.size, bool)
    frozen = np.zeros(signal.size, bool)
    if values.size < 3:
        return Samples(~np.isnan(signal), frozen, filling="", period=1, resolution=0.0)
    rounding = rounding_of(values)
    kept = _interpolated(values, rounding)
    if kept is not None:
        real[known[kept]] = True
        return Samples(real, frozen, "interpolated", _period(known[kept]), rounding, 1 - kept.size / values.size)

    runs = equal_runs(values)
    changes = runs.starts
    jump_sizes = np.abs(runs.jumps)
    least_jump = float(np.quantile(jump_sizes, SMALLEST_JUMPS)) if jump_sizes.size else 0.0
    period = _period(known[changes])
    is_rounded = period == 1 and jump_sizes.size > 0 and np.median(jump_sizes) <= SMALL_JUMP * least_jump
    is_frozen = frozen_rows(runs, least_jump if is_rounded else None)
    frozen[known] = is_frozen
    repeats_are_readings = is_rounded or is_noiseless(runs)
    real[known[~is_frozen] if repeats_are_readings else known[changes]] = True
    filling = "held" if changes.size < MOSTLY * values.size else ""
    resolution = least_jump if is_rounded else rounding
    return Samples(real, frozen, filling, period, resolution, _straight_share(values, rounding))


def sensor_range(signal: Floats) -> tuple[float, float]:
    """Return a sensor's ends, where readings pile up exactly on one. An end that was not reached is infinite."""
    values, counts = np.unique(signal[~np.isnan(signal)], return_counts=True)
    if values.size <= DISTINCT_VALUES:
        return -np.inf, np.inf

    def is_end(extreme: int, neighbours: slice) -> bool:
        if counts[extreme] <= max(PILE_UP * counts[neighbours].max(), FEWEST_PILED * counts.sum()):
            return False
        visits = np.flatnonzero(signal == values[extreme])
        only_at_rest = visits[0] == np.isnan(signal).argmin() and np.ptp(np.diff(visits)) <= REST_GAP
        return not only_at_rest

    low = float(values[0]) if is_end(0, slice(1, NEIGHBOURS + 1)) else -np.inf
    high = float(values[-1]) if is_end(-1, slice(-NEIGHBOURS - 1, -1)) else np.inf
    return low, high
