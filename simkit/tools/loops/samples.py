"""Which rows of a logged signal are real samples. A historian fills the rest, by holding or by straight lines."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats, Ints

MOSTLY = 0.5  # the share of rows that must be filled in one way, for that to be how the signal was kept
FEWEST_KEPT = 8  # points, for their spacing to show a pattern
ON_PATTERN = 0.9  # the share of those that must keep to it
SMALL_JUMP = 3.0  # resolutions: a held value that mostly ends so was true, to its resolution, while it was held
FROZEN_ROWS, FROZEN_RATIO = 30, 10.0  # a run is frozen past so many rows, and so many times the usual long run
PILE_UP = 5.0  # times the count of its neighbours, that an extreme value must have to be the end of the sensor's range
DISTINCT_VALUES = 30  # below which piling up is only rounding
OUTAGE_ROWS = 10  # without an input, past which a move among them is too poorly timed to be fitted


class Samples(NamedTuple):
    real: np.ndarray  # for each row
    frozen: np.ndarray  # for each row
    filling: str  # "held", "interpolated", or empty if the rows are as they were read
    period: int  # the rows between real samples, if they keep to one, and otherwise 1
    resolution: float  # the least change that is logged


def bridged(inputs: Floats) -> Floats:
    """A missing input is taken to be as it was."""
    return np.asarray(pd.DataFrame(inputs).ffill().bfill().to_numpy()).reshape(inputs.shape)


def runs_of(flags: np.ndarray) -> list[slice]:
    """Of the rows that are flagged."""
    edges = np.flatnonzero(np.diff(flags.astype(np.int8), prepend=0, append=0))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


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
    gaps, precision = np.diff(distinct), 2e-7 * float(np.abs(distinct).max(initial=0))  # historians keep 32 bits
    gaps = gaps[gaps > precision]
    if not gaps.size:
        return precision
    steps = gaps / gaps.min()
    on_grid = np.mean(np.abs(steps - np.rint(steps)) < 0.1) > ON_PATTERN and np.median(steps) < 50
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
    rows, kept = np.arange(values.size), np.array([0, values.size - 1])
    while True:
        apart = np.abs(values - np.interp(rows, kept, values[kept]))
        piece = np.minimum(np.searchsorted(kept, rows, "right") - 1, kept.size - 2)
        furthest = np.flatnonzero((apart == np.maximum.reduceat(apart, kept[:-1])[piece]) & (apart > tolerance))
        if not furthest.size:
            return kept
        kept = np.union1d(kept, furthest[np.unique(piece[furthest], return_index=True)[1]])


def _interpolated(values: Floats, rounding: float) -> Ints | None:
    """The kept points, if most rows lie on sloping straight lines between them."""
    straight = np.abs(np.diff(values, 2)) <= 2.02 * rounding  # each of three values may be off by half a step
    if np.mean(straight) < MOSTLY or np.mean(np.diff(values) != 0) < 0.05:
        return None
    kept = corners(values, 0.99 * rounding if np.ptp(values) < 1e5 * rounding else 4 * rounding)
    sloping = np.abs(np.diff(values[kept])) > 1.5 * rounding
    spans = np.diff(kept)
    return kept if spans[sloping & (spans > 2)].sum() > MOSTLY * values.size else None


def real_samples(signal: Floats) -> Samples:
    known = np.flatnonzero(~np.isnan(signal))
    real, frozen, values = np.zeros(signal.size, bool), np.zeros(signal.size, bool), signal[known]
    if values.size < 3:
        return Samples(~np.isnan(signal), frozen, "", 1, 0.0)
    rounding = rounding_of(values)
    if (kept := _interpolated(values, rounding)) is not None:
        real[known[kept]] = True
        return Samples(real, frozen, "interpolated", _period(known[kept]), rounding)
    changes = np.flatnonzero(np.append(True, np.diff(values) != 0))
    lengths, jumps = np.diff(changes, append=values.size), np.abs(np.diff(values[changes]))
    resolution = float(np.quantile(jumps, 0.05)) if jumps.size else 0.0
    usual = np.quantile(lengths, 0.9, method="lower") if lengths.size > 1 else 0
    stuck = np.repeat(lengths > max(FROZEN_ROWS, FROZEN_RATIO * usual), lengths)
    stuck[changes] = False
    period, held = _period(known[changes]), changes.size < MOSTLY * values.size
    true_while_held = period == 1 and jumps.size > 0 and np.median(jumps) <= SMALL_JUMP * resolution
    real[known[~stuck] if true_while_held else known[changes]], frozen[known] = True, stuck
    return Samples(real, frozen, "held" * held, period, resolution if true_while_held else rounding)


def sensor_range(signal: Floats) -> tuple[float, float]:
    """Its ends, where readings pile up exactly on one in the midst of noisy or moving ones."""
    values, counts = np.unique(signal[~np.isnan(signal)], return_counts=True)
    ends = [-np.inf, np.inf]
    for end, (own, near) in enumerate([(0, slice(1, 6)), (-1, slice(-6, -1))] * (values.size > DISTINCT_VALUES)):
        visits = np.flatnonzero(signal == values[own])
        if counts[own] > max(PILE_UP * counts[near].max(), 0.005 * counts.sum()):
            only_at_rest = visits[0] == np.isnan(signal).argmin() and np.ptp(np.diff(visits)) <= 5
            ends[end] = ends[end] if only_at_rest else float(values[own])
    return ends[0], ends[1]
