"""Rows onto a regular grid of ticks. A gap stays a gap."""

import dataclasses
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import FileError, argument
from simkit.core.config.timebase import MONTH, Anchor, TimeBase, is_autumn
from simkit.core.config.times import HOUR
from simkit.logs.cells import Where
from simkit.logs.stamps import Stamps
from simkit.logs.steps import JITTER, calendar_months, even_ticks, on_local_clock, usual_step

MANY_REPEATS = 0.3  # of the rows: more are several series, and not an overlap
FEW_DIFFERENCES = 0.1  # of many repeated counts: an export's last intervals may be unfinished, and so differ
LONGEST_OVERHANG = 2  # times a grid's length, up to which a signal with a clock of its own may run on
SPARSEST = 1000  # ticks for each row
QUIETEST = 100  # the same, where rows are written only on a change
SMALL_GRID = 10**5  # ticks, which any log may have however few its rows
FEW_ROWS = 10  # among which none can be called a stray
# A lone row at one end is a stray after a gap of so many steps: the first if it stands among the others in the file,
# and otherwise the second, if the gap is also longer than the rest of the log.
MISPLACED_GAP = 50
LONE_GAP = 1000
FEW_REPEATS = 0.1  # of the rows; more times that repeat are no change of the clock
NOTICED_JITTER = 1e-3  # of a step


class Grid(NamedTuple):
    values: Floats  # (ticks, columns)
    time: TimeBase
    notes: list[str]
    step: float  # the rows' own, where enough of them show one


def _lattice(times: Floats) -> tuple[Ints, float]:
    """As `_ticks`, for rows that are written only on a change: the scan that they all fall on, or else a short step."""
    steps = np.diff(times)
    dt = float(np.gcd.reduce(np.rint(steps * 1e3).astype(np.int64))) / 1e3
    if times[-1] - times[0] > QUIETEST * times.size * dt:
        dt = float(f"{max(np.quantile(steps, 0.1), steps.mean() / QUIETEST):.1g}")
    return np.rint((times - times[0]) / dt).astype(np.int64), dt


def _repeated_hours(hours: Floats, behind: Floats) -> list[float]:
    """The hours since 1970 that the clock ran through twice. `behind` is how far each row is behind the latest."""
    comes_again = behind >= 0
    repeated = []
    for hour in np.unique(hours[comes_again]):
        if not is_autumn(hour * HOUR):
            continue
        in_hour = hours == hour
        first_pass = in_hour & ~comes_again
        second_pass = in_hour & comes_again
        is_mostly_repeated = first_pass.any() and second_pass.sum() > first_pass.sum() / 2
        if is_mostly_repeated or HOUR / 2 < behind[second_pass].max() < HOUR:
            repeated.append(hour)
    return repeated


def _unfolding(times: Floats, origin: float, notes: list[str]) -> Floats:
    """Offsets that undo the hour that a local clock repeats, early on a Sunday in the autumn of either hemisphere.

    The rows may run either way. Of two with the same stamp, the first in that order is the earlier.
    """
    no_offsets = np.zeros(times.size)
    order = slice(None, None, -1 if times[0] > times[-1] else 1)
    times = times[order]
    hours = (times + origin) // HOUR
    latest_before = np.append(-np.inf, np.maximum.accumulate(times)[:-1])
    behind = latest_before - times
    comes_again = behind >= 0
    in_first_such_hour = hours == hours[comes_again.argmax()]
    if not 0 < comes_again.sum() < FEW_REPEATS * times.size + (comes_again & in_first_such_hour).sum():
        return no_offsets

    repeated_hours = _repeated_hours(hours, behind)
    is_second_pass = comes_again & np.isin(hours, repeated_hours)
    may_be_duplicates = is_second_pass.sum() == len(repeated_hours) < comes_again.sum()  # of an hourly log
    if not repeated_hours or may_be_duplicates:
        return no_offsets
    if np.diff(times[~comes_again]).min(initial=np.inf) > 1.01 * HOUR:  # no hour would then be seen twice
        return no_offsets
    changes = len(repeated_hours)
    notes.append(f"The clock goes back an hour {changes} time(s), which was taken for the end of daylight saving.")
    changes_so_far = np.searchsorted(repeated_hours, hours) + is_second_pass
    return np.asarray(-HOUR * changes_so_far)[order]


def _refuse_stray(ticks: Ints, rows: Ints, dt: float, where: Where) -> None:
    """A gap is too long, or cuts off a lone row that is far from the rest. The smaller side is blamed."""
    after = int(np.diff(ticks).argmax()) + 1
    gap = int(ticks[after] - ticks[after - 1])
    stray = after if 2 * after > ticks.size else after - 1
    is_lone = stray in (0, ticks.size - 1) and ticks.size > FEW_ROWS
    is_misplaced = rows.min() < rows[stray] < rows.max()
    longest_gap = MISPLACED_GAP if is_misplaced else max(ticks[-1] - gap, LONE_GAP)
    most_ticks = min(limits.LOG_ROWS, max(SPARSEST * rows.size, SMALL_GRID))
    if ticks[-1] >= most_ticks or (is_lone and gap > longest_gap):
        raise FileError(
            f"{where(rows[stray])} leaves a gap of {gap:,} steps of {dt:g}, which "
            f"makes {ticks[-1] + 1:,} in all; correct that time, split the log, or give a longer {argument('dt')}."
        )


class _Rows(NamedTuple):
    """Those that have a time, in the order of time."""

    numbers: Ints
    clocks: Floats
    offsets: Floats
    elapsed: Floats


def _in_order(stamps: Stamps, notes: list[str]) -> _Rows:
    numbers = np.flatnonzero(~np.isnan(stamps.seconds))
    clocks = stamps.seconds if numbers.size == stamps.seconds.size else stamps.seconds[numbers]
    if stamps.offsets is not None:
        offsets = stamps.offsets[numbers]
    elif stamps.origin is not None:
        offsets = _unfolding(clocks, stamps.origin, notes)
    else:
        offsets = np.zeros(1)
    if offsets.any():
        rows = _Rows(numbers, clocks, offsets, clocks - offsets)
    else:  # a long log has no room for copies
        rows = _Rows(numbers, clocks, np.broadcast_to(0.0, clocks.shape), clocks)
    if (np.diff(rows.elapsed) < 0).any():
        notes.append("The rows were not in order of time, and were sorted.")
        order = np.argsort(rows.elapsed, kind="stable")
        rows = _Rows(numbers[order], rows.clocks[order], rows.offsets[order], rows.elapsed[order])
    return rows


def _own_ticks(times: Floats, fresh: np.ndarray, on_change: bool, is_round: bool) -> tuple[Ints, float] | None:
    """Each row's tick on the grid that the times follow, and its step. `fresh` flags the first row of each time."""
    distinct = times if fresh.all() else times[fresh]
    found = even_ticks(distinct) or (_lattice(distinct) if on_change else None)
    if found is None:
        return None
    ticks, dt = found
    return ticks if fresh.all() else ticks[np.cumsum(fresh) - 1], _rounded(dt, times, ticks[-1], is_round)


def _own_step(times: Floats, dt: float) -> float:
    """That of the rows themselves, where enough of them show one."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return usual_step(steps) if steps.size > 2 or (steps < 0.65 * dt).any() else dt


def _anchored(time: TimeBase, rows: _Rows, ticks: Ints, origin: float) -> TimeBase:
    """With the log's clock at its first row, at each change of its offset, and at its end if it has wandered."""
    first = Anchor(0, origin + float(rows.clocks[0]), float(rows.offsets[0]))
    time = dataclasses.replace(time, anchors=(first,))
    for row in np.flatnonzero(np.diff(rows.offsets))[: limits.CLOCK_CHANGES] + 1:
        time = time.with_offset(int(ticks[row]), float(rows.offsets[row]))
    return _with_drift(time, int(ticks[-1]), origin + float(rows.clocks[-1]), float(rows.offsets[-1]))


def on_grid(
    stamps: Stamps,
    values: Floats,
    dt: float | None,
    where: Where,
    on_change: bool = False,
    counts: bool = False,
    several_series: bool = False,
) -> Grid:
    """Rows that share a tick are averaged. With `dt` given, each row goes to the nearest tick of that length.

    With `on_change`, times that are not evenly spaced are taken for rows that were written only on a change. With
    `counts`, rows that share a tick are added up, unless they are repeats of the same values and the log is
    not known to hold `several_series`.
    """
    notes = []
    always_adds = several_series or dt is not None
    dated = stamps.origin is not None
    origin = stamps.origin or 0.0
    timeless = np.isnan(stamps.seconds)
    if timeless.all():
        raise FileError(f"{where(0)} holds no times; choose another time column, or leave it out.")
    if lacking := np.count_nonzero(~np.isnan(values[timeless]).all(axis=1)):
        notes.append(f"Left out {lacking} row(s) that have no time.")
    if np.nanmin(stamps.elapsed) == np.nanmax(stamps.elapsed) and not (dt and np.count_nonzero(~timeless) < 3):
        raise FileError(f"{where(0)} is the same in every row; choose another time column, or leave it out.")
    rows = _in_order(stamps, notes)

    may_be_months = dated and abs((dt or MONTH) / MONTH % 1) < 1e-9
    monthly = calendar_months(rows.clocks + origin) if may_be_months else None
    local = dated and (bool(monthly) or on_local_clock(rows.clocks, rows.elapsed, dt))
    times = rows.clocks if local else rows.elapsed
    months = day = 0
    if monthly:
        ticks, months, day = monthly
        dt = months * MONTH
        times = ticks * dt
    elif dt is not None:
        ticks = np.rint(np.minimum((times - times[0]) / dt, 1e15)).astype(np.int64)
    else:
        fresh = np.append(True, np.diff(times) > 0)
        found = _own_ticks(times, fresh, on_change, is_round=dated or stamps.unit > 1)
        if found is None:
            raise FileError(
                f"{where(rows.numbers[0])} begins times that are not evenly spaced; give {argument('dt')} to average "
                "the rows onto a grid of that step."
            )
        ticks, dt = found
        if not counts:
            _refuse_shared_stamps(fresh, values, rows.numbers, where)
    if ticks.size > 1:
        _refuse_stray(ticks, rows.numbers, dt, where)

    aware = stamps.offsets is not None
    time = TimeBase(dt, timed=stamps.timed, dated=dated, aware=aware, local_steps=local, months=months, day=day)
    time = dataclasses.replace(_anchored(time, rows, ticks, origin), zone=stamps.zone, unit=stamps.unit)
    added = counts and (always_adds or _are_several_series(values, rows.numbers, np.flatnonzero(np.diff(ticks) == 0)))
    notes += _findings(ticks, times, time, added)
    step = _own_step(times, dt)
    return Grid(_combined(ticks, values, rows.numbers, added), time, notes, step)


def _are_several_series(counts: Floats, rows: Ints, shared: Ints) -> bool:
    """Whether rows that share a tick are parts of its count. Where exports overlap, they are repeats."""
    first = counts[rows[shared], 0]
    second = counts[rows[shared + 1], 0]
    differing = np.count_nonzero(np.abs(first - second) > 0)
    busy = np.count_nonzero(first + second > 0)
    enough = FEW_DIFFERENCES if shared.size > MANY_REPEATS * rows.size else 0.5
    return bool(differing > enough * busy)


def onto_grid(grid: Grid, stamps: Stamps, values: Floats, places: list[int], where: Where, on_change: bool) -> Grid:
    """With these signals, which have a clock of their own, each row at its nearest tick.

    With `on_change`, the last value from before the grid still holds when that begins.
    """
    time = grid.time
    rows = np.flatnonzero(~np.isnan(stamps.seconds))
    if not rows.size:
        return grid
    if (stamps.origin is not None, stamps.timed) != (time.dated, time.timed):
        raise FileError(f"{where(rows[0])} is not written as the first time column is; write them alike.")
    ordered = _in_order(stamps, notes=[])
    rows = ordered.numbers
    first = time.anchors[0]
    positions = (ordered.elapsed + ((stamps.origin or 0.0) - first.clock + first.offset)) / time.dt
    ticks = np.rint(positions.clip(-1, LONGEST_OVERHANG * len(grid.values))).astype(np.int64)
    if on_change and ticks[0] < 0 and not (ticks == 0).any():
        ticks[np.searchsorted(ticks, 0) - 1] = 0
    inside = (ticks >= 0) & (ticks < LONGEST_OVERHANG * len(grid.values))
    if not inside.any():
        return grid
    placed = _combined(ticks[inside], values, rows[inside], added=False)
    merged = np.pad(grid.values, ((0, max(len(placed) - len(grid.values), 0)), (0, 0)), constant_values=np.nan)
    merged[: len(placed), places] = placed
    return grid._replace(values=merged)


def _rounded(dt: float, times: Floats, ticks: int, is_round: bool) -> float:
    """A logger's step is a round number, if one fits its stamps to a fraction of a tick over the whole log."""
    for step in (round(dt / 60) * 60.0, float(round(dt)), float(f"{dt:.2g}")) if is_round else ():
        if step and abs(times[-1] - times[0] - ticks * step) < JITTER * step and abs(step / dt - 1) < 0.01:
            return step
    return float(f"{dt:.9g}")


def _with_drift(time: TimeBase, tick: int, clock: float, offset: float) -> TimeBase:
    """If the log's clock has wandered off the grid, the last row sets it right for what comes next."""
    if time.months or abs(time.position(clock, offset) - tick) < JITTER or tick <= time.anchors[-1].tick:
        return time
    return dataclasses.replace(time, anchors=(*time.anchors, Anchor(tick, clock, offset)))


def _refuse_shared_stamps(fresh: np.ndarray, values: Floats, rows: Ints, where: Where) -> None:
    repeats = np.flatnonzero(~fresh)
    differing = repeats[(np.abs(values[rows[repeats]] - values[rows[repeats - 1]]) > 0).any(axis=1)]
    if differing.size > max(MANY_REPEATS * rows.size, 2):
        raise FileError(
            f"{where(rows[differing[0]])} repeats a time with other values, as many rows do; leave out the time column "
            f"if its stamps are too coarse, split the file if it holds several series, or give {argument('dt')} to "
            "average them."
        )


def _combined(ticks: Ints, values: Floats, rows: Ints, added: bool) -> Floats:
    """Put these rows on their ticks. Those that share one are `added` up, or else averaged."""
    grid = np.full((ticks[-1] + 1, values.shape[1]), np.nan)
    is_shared = (ticks[1:] == ticks[:-1]).any()
    for column in range(values.shape[1]):
        if not is_shared:
            grid[ticks, column] = values[rows, column]
            continue
        signal = values[rows, column]
        is_known = ~np.isnan(signal)
        counts = np.bincount(ticks[is_known], None, len(grid))
        sums = np.bincount(ticks[is_known], signal[is_known], len(grid))
        with np.errstate(invalid="ignore"):  # a tick without a value becomes NaN
            grid[:, column] = sums / (np.minimum(counts, 1) if added else counts)
    return grid


def _findings(ticks: Ints, times: Floats, time: TimeBase, added: bool) -> list[str]:
    apart = time.duration_text(1) if time.timed else f"{time.dt:g}"
    notes = [f"The rows lie on a grid of {ticks[-1] + 1:,} ticks, {apart} apart."]
    steps = np.diff(ticks)
    shared = np.count_nonzero(steps == 0)
    if shared:
        notes.append(f"{shared:,} row(s) share a tick with another, and were {'added up' if added else 'averaged'}.")
    gaps = steps[steps > 1] - 1
    if gaps.size:
        notes.append(f"{gaps.size:,} gap(s) leave {gaps.sum():,} ticks missing; the longest is {gaps.max():,} ticks.")
    jitter = np.abs(np.diff(times) / time.dt - steps).max(initial=0)
    if jitter > NOTICED_JITTER:
        notes.append(f"Steps differ from the grid's by up to {jitter:.1%} of a tick.")
    return notes
