"""Rows onto a regular grid of ticks. A gap stays a gap."""

from typing import NamedTuple

import numpy as np

from simkit.core import limits
from simkit.core.errors import FileError
from simkit.core.times import DAY, HOUR
from simkit.data.cells import Where
from simkit.data.stamps import Stamps
from simkit.jit import Floats, Ints

JITTER = 0.35  # of a step
SPARSEST = 1000  # ticks for each row


class Grid(NamedTuple):
    values: Floats  # (ticks, columns)
    dt: float
    start: float  # the time of tick 0, on the stamps' own scale
    notes: list[str]


def _usual_step(steps: Floats) -> float:
    """The commonest step, or the short one if half the rows are missing."""
    short, usual = np.quantile(steps, [0.2, 0.5], method="nearest")
    if usual > 1.8 * short and np.mean(np.abs(steps / short - 1) < 0.05) > 0.15:
        usual = short
    return float(steps[np.abs(steps / usual - 1) < 0.5].mean())


def _ticks(times: Floats) -> tuple[Ints, float] | None:
    """The tick of each distinct, sorted time, and the step; None if they follow no grid."""
    steps = np.diff(times)
    dt = _usual_step(steps)
    counts = np.rint(steps / dt)
    if np.mean((np.abs(steps / dt - counts) < JITTER) & (counts > 0)) > 0.9:  # step by step, so a clock may wander
        ticks = np.append(0, np.cumsum(counts))
        whole = counts <= 3
        dt = float(steps[whole].sum() / counts[whole].sum())
        counts[~whole] = np.rint(steps[~whole] / dt)
        return np.append(0, np.cumsum(np.minimum(counts, 1e12))).astype(np.int64), dt
    ticks = np.arange(times.size)
    dt, start = np.polyfit(ticks, times, 1)  # heavy jitter about a steady clock
    return (ticks, float(dt)) if np.abs(times - start - dt * ticks).max() < 0.6 * dt else None


def _unfolded(times: Floats, origin: float, notes: list[str]) -> Floats:
    """Undo the hour that a local clock repeats, early on a Sunday in the autumn of either hemisphere."""
    steps = np.diff(times)
    if not (steps > 0).mean() > 0.9 or (dt := _usual_step(steps[steps > 0])) > HOUR * 1.01:
        return times
    back = np.flatnonzero(np.abs(steps - dt + HOUR) < dt / 2)
    clock = origin + times[back + 1]
    month = clock.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    back = back[(clock // DAY % 7 == 3) & (clock % DAY < 4 * HOUR) & np.isin(month, [3, 4, 9, 10, 11])]
    if not back.size or (dt > HOUR / 2 and back.size < (steps <= 0).sum()):  # hourly repeats may be mere duplicates
        return times
    notes.append(f"The clock goes back an hour {back.size} time(s), which was taken for the end of daylight saving.")
    return times + HOUR * np.searchsorted(back, np.arange(times.size))


def on_grid(stamps: Stamps, values: Floats, dt: float | None, where: Where) -> Grid:
    """Rows that share a tick are averaged. With `dt` given, each row goes to the nearest tick of that length."""
    rows, notes = np.flatnonzero(~np.isnan(stamps.seconds)), []
    if lacking := int((~np.isnan(values).all(axis=1) & np.isnan(stamps.seconds)).sum()):
        notes.append(f"Left out {lacking} row(s) that have no time.")
    times = stamps.seconds[rows]
    if not rows.size or times.min() == times.max():
        problem = "holds no times" if not rows.size else "is the same in every row"
        raise FileError(f"{where(0)} {problem}; choose another time column, or leave it out.")
    if stamps.local and stamps.origin is not None:
        times = _unfolded(times, stamps.origin, notes)
    if (np.diff(times) < 0).any():
        notes.append("The rows were not in order of time, and were sorted.")
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
    fresh = np.append(True, np.diff(times) > 0)
    if dt is not None:
        ticks = np.rint(np.minimum((times - times[0]) / dt, 1e15)).astype(np.int64)
    elif (found := _ticks(times[fresh])) is None:
        raise FileError(
            f"{where(rows[0])} begins times that are not evenly spaced; give --dt (`dt` in a scenario) to average the "
            "rows onto a grid of that step."
        )
    else:
        ticks, dt = found[0][np.cumsum(fresh) - 1], float(f"{found[1]:.9g}")
        _refuse_shared_stamps(fresh, values, rows, where)
    if ticks[-1] >= min(limits.LOG_ROWS, max(SPARSEST * rows.size, 10**5)):
        after = int(np.diff(ticks).argmax())
        raise FileError(
            f"{where(rows[after + 1])} leaves a gap of {ticks[after + 1] - ticks[after]:,} steps of {dt:g}, which "
            f"makes {ticks[-1] + 1:,} in all; correct that time, split the log, or give a longer --dt."
        )
    return Grid(_averaged(ticks, values, rows), dt, float(times[0]), notes + _findings(ticks, times, dt))


def _refuse_shared_stamps(fresh: np.ndarray, values: Floats, rows: Ints, where: Where) -> None:
    repeats = np.flatnonzero(~fresh)
    differing = repeats[(np.abs(values[rows[repeats]] - values[rows[repeats - 1]]) > 0).any(axis=1)]
    if differing.size > max(0.3 * rows.size, 2):
        raise FileError(
            f"{where(rows[differing[0]])} repeats a time with other values, as many rows do; leave out the time column "
            "if its stamps are too coarse, split the file if it holds several series, or give --dt to average them."
        )


def _averaged(ticks: Ints, values: Floats, rows: Ints) -> Floats:
    grid = np.empty((ticks[-1] + 1, values.shape[1]))
    for column in range(values.shape[1]):
        own = values[rows, column]
        known = ~np.isnan(own)
        with np.errstate(invalid="ignore"):
            grid[:, column] = np.bincount(ticks[known], own[known], len(grid)) / np.bincount(
                ticks[known], None, len(grid)
            )
    return grid


def _findings(ticks: Ints, times: Floats, dt: float) -> list[str]:
    steps, notes = np.diff(ticks), [f"The rows lie on a grid of {ticks[-1] + 1:,} ticks, {dt:g} apart."]
    if shared := int((steps == 0).sum()):
        notes.append(f"{shared:,} row(s) share a tick with another, and were averaged.")
    if (gaps := steps[steps > 1] - 1).size:
        notes.append(f"{gaps.size:,} gap(s) leave {gaps.sum():,} ticks missing; the longest is {gaps.max():,} ticks.")
    if (jitter := np.abs(np.diff(times) / dt - steps).max()) > 1e-3:
        notes.append(f"Steps differ from the grid's by up to {jitter:.1%} of a tick.")
    return notes
