"""Arrivals on a grid, from a row for each call or from counts by interval. They are added up, never averaged."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import FileError, argument
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, HOUR
from simkit.logs.calendar import local_ticks
from simkit.logs.categories import as_series
from simkit.logs.cells import Where
from simkit.logs.grid import MANY_REPEATS, Grid, on_grid
from simkit.logs.handle_times import read_handle_times
from simkit.logs.log import Log
from simkit.logs.quality import quality_columns
from simkit.logs.repeats import Records, call_ids, first_of_each, id_columns, pasted_parts
from simkit.logs.stamps import Stamps
from simkit.logs.table import Column, Table
from simkit.logs.units import TimeUnit

USUAL_STEP = 1800.0  # seconds, for a log with a row for each call
STRAGGLERS = 5.0  # arrivals that may usually follow a log's last one, for its last day to count as whole
CLOSED_FOR = 4 * HOUR  # without a call, at least, for a closure to be told from a quiet spell
SHORTEST_NIGHT = 6 * HOUR  # a shorter time of day that never has a call, between quiet ones, is no closure
BUSY = 20.0  # the mean count, above which a single zero shows a closure
QUIET = 2.0  # the mean count, up to which a zero is no surprise
MANY_ONES = 0.01  # of the rows: where so many count 1, some would count 0 unless those were left out
MOST_LABELS = 5  # columns
COUNT, TIMED, WORK, SQUARES = range(4)  # the sums that are kept for each tick


class Arrivals(NamedTuple):
    """Of each tick. NaN is unknown."""

    counts: Floats
    timed: Floats  # how many of them have a handle time
    work: Floats  # the sum of those
    time: TimeBase
    implies_zeros: bool  # the log has no row where nobody came, so a zero may also be a closure
    spread: float  # the handle times' variance over their squared mean: that of an exponential unless each is known
    notes: list[str]
    set_aside: list[str]  # sentences on what was not counted
    last_wild: int = -1  # the tick of the last count that was set aside as wild

    @property
    def in_use(self) -> np.ndarray:
        """Flags the ticks that show the place to be open."""
        has_calls = self.counts > 0
        if self.counts[has_calls].mean() > BUSY:
            return np.asarray(has_calls | self._quiet_hours())
        if not self.implies_zeros:
            return ~np.isnan(self.counts)
        reach = max(round(CLOSED_FOR / self.time.dt), 1)
        between_calls = ndimage.binary_closing(np.pad(has_calls, reach), np.ones(reach))[reach:-reach]
        return np.asarray(between_calls | self._quiet_hours())

    def _quiet_hours(self) -> np.ndarray:
        """At a desk that never closes, flags the times of day at which few calls are usual, on days that had any."""
        day = round(DAY / self.time.dt)
        date, slot = np.divmod(local_ticks(self.time, np.arange(self.counts.size)), day)
        counted = np.isin(date, date[self.counts > 0]) & ~np.isnan(self.counts)
        days = np.maximum(np.bincount(slot[counted], minlength=day), 1)
        usual = np.bincount(slot[counted], self.counts[counted], day) / days
        heard = np.flatnonzero(usual > 0)
        following = np.roll(heard, -1)
        silence = (following - heard - 1) % day * self.time.dt
        is_abrupt = np.maximum(usual[heard], usual[following]) > QUIET
        closes = (silence >= SHORTEST_NIGHT) | (is_abrupt & (silence >= CLOSED_FOR))
        return np.asarray(counted & (usual[slot] <= QUIET) & ~closes.any())


class Columns(NamedTuple):
    """Of an export of arrivals."""

    target: Column | None
    service: Column | None  # of handle times
    service_unit: TimeUnit | None = None


class _Export(NamedTuple):
    records: Records
    stamps: Stamps
    by_call: bool
    several_series: bool
    where: Where
    notes: list[str]
    set_aside: list[str]


def _row_counts(table: Table, column: int | None) -> Floats | None:
    """None if each row is one call: the column is left out, or holds ones, names or serial numbers."""
    if column is None or table.looks_like(column, r".*[A-Za-z]{2}.*|[A-Za-z]\W?\d+"):
        return None
    counts = table.numbers(column)
    known = counts[~np.isnan(counts)]
    distinct = np.unique(known)
    is_serial = distinct.size > max(50, known.size / 3) and (np.diff(distinct) == 1).mean() > 0.9
    if known.size and ((known == 1).all() or (is_serial and _rises_or_falls(known, distinct.size))):
        return None
    if not known.size or not 0 <= known.min() <= known.max() <= limits.ARRIVALS or not known.max():
        raise FileError(
            f"{table.label}: {table.names[column]} must hold counts from 0 to {limits.ARRIVALS:,}; name any "
            f"other value with {argument('missing')}."
        )
    return counts


def _rises_or_falls(numbers: Floats, distinct: int) -> bool:
    """Whether consecutive numbers are serial ones: each comes once, or they come in order but for overlaps."""
    return bool(distinct > 0.9 * numbers.size or (np.abs(np.diff(numbers)) == 1).mean() > 0.9)


def _label_columns(table: Table) -> list[int]:
    """Those of words, which may name a queue."""
    return [column for column in range(len(table.names)) if table.looks_like(column, r"[^\W\d].*")][:MOST_LABELS]


def _has_several_series(table: Table, labels: Sequence[int], times: Floats) -> bool:
    """Whether rows of one time are told apart by a label, and so are no repeats even if their counts are equal."""
    rows = pd.DataFrame({"time": times} | {f"{column}": as_series(table, column) for column in labels})
    return len(rows.drop_duplicates()) > (1 + MANY_REPEATS) * rows["time"].nunique()


def _read_export(log: Log, columns: Columns) -> _Export:
    table = log.table
    counted = None if columns.target is None else table.find(columns.target)
    handled = None if columns.service is None else table.find(columns.service)
    named = [column for column in (counted, handled) if column is not None]
    candidates = id_columns(table)
    labels = _label_columns(table)
    table.read([*named, *log.clock, *candidates, *labels, *quality_columns(table, named).values()])
    stamps = log.stamps(log.clock) if table.lines.size and log.clock else Stamps(np.empty(0))
    if stamps.origin is None:
        raise FileError(f"{table.label}: {argument('time')} must hold dates, with their times of day.")
    names_calls = counted is not None and counted not in (handled, *log.clock)
    counts = _row_counts(table, counted) if names_calls else None
    handle_times = np.full(table.lines.size, np.nan)
    set_aside: list[str] = []
    if handled is not None:
        handle_times, set_aside = read_handle_times(table, handled, columns.service_unit)
    if counts is not None and counted is not None:
        bad = log.bad_rows([counted]).get(counted)
        if bad is not None and bad.any():
            counts[bad] = np.nan
            set_aside.append(f"{bad.sum():,} count(s) whose quality is not good were set aside.")
    times = stamps.origin + stamps.elapsed
    if names_calls and counted is not None:
        candidates = [counted, *candidates]
    records = Records(
        times=times,
        counts=np.ones(times.size) if counts is None else counts,
        handle_times=handle_times,
        ids=call_ids(table, candidates, times) if counts is None else None,
    )
    notes = [f"Read {times.size:,} rows, with {np.nansum(records.counts):,.0f} arrivals.", *log.notes]
    several_series = counts is not None and _has_several_series(table, labels, times)
    return _Export(records, stamps, counts is None, several_series, table.where(log.clock[0]), notes, set_aside)


def _sums(records: Records) -> Floats:
    timed = np.where(records.handle_times > 0, records.counts, 0.0)
    seconds = np.nan_to_num(records.handle_times)
    return np.column_stack([records.counts, timed, timed * seconds, timed * seconds**2])


def _together(exports: Sequence[_Export]) -> tuple[Stamps, Floats, list[str]]:
    """The times and the sums of all their rows, with each record once, and a sentence if any came again."""
    last = exports[-1].stamps
    parts = []
    for export in exports:
        parts += pasted_parts(export.records) if export.by_call else [export.records]
    kept = np.concatenate(first_of_each(parts))
    seconds = np.concatenate([e.stamps.seconds + ((e.stamps.origin or 0.0) - (last.origin or 0.0)) for e in exports])
    offsets = [export.stamps.offsets for export in exports if export.stamps.offsets is not None]
    stamps = last._replace(
        seconds=np.where(kept, seconds, np.nan),
        offsets=np.concatenate(offsets) if len(offsets) == len(exports) else None,
    )
    sums = np.vstack([_sums(export.records) for export in exports])
    sums[~kept] = np.nan
    said = [] if kept.all() else [f"{np.count_nonzero(~kept):,} duplicate record(s) were counted once."]
    return stamps, sums, said


def _binned(stamps: Stamps, sums: Floats, step: float, where: Where) -> Grid:
    """In steps from midnight. A step without a row had no arrival."""
    origin = stamps.origin or 0.0
    floored = np.floor((stamps.seconds + origin) / step + 1e-9) * step - origin
    grid = on_grid(stamps._replace(seconds=floored), sums, step, where, counts=True)
    return grid._replace(values=np.nan_to_num(grid.values), notes=grid.notes[:1])


def _leaves_out_zeros(counts: Floats) -> bool:
    known = counts[~np.isnan(counts)]
    return bool(known.size < counts.size and known.min() > 0 and np.mean(known == 1) > MANY_ONES)


def _with_zeros(grid: Grid) -> Floats:
    """A day with no row at all stays unknown, since its zeros would lower the means of the open days."""
    day = round(DAY / grid.time.dt)
    date = local_ticks(grid.time, np.arange(len(grid.values))) // day
    has_rows = np.isin(date, date[grid.values[:, COUNT] > 0])
    return np.where(has_rows[:, None], np.nan_to_num(grid.values), np.nan)


def _to_the_end_of_the_day(grid: Grid, by_call: bool) -> Floats:
    """If few calls are usual after the last, on that day of the week, the day is whole. Otherwise the last step of a
    log of calls may not be, and is left out."""
    day = round(DAY / grid.time.dt)
    date, slot = np.divmod(local_ticks(grid.time, np.arange(len(grid.values))), day)
    earlier = (date < date[-1]) & np.isin(date, date[grid.values[:, COUNT] > 0])
    same_weekday = earlier & ((date[-1] - date) % 7 == 0)
    alike = same_weekday if same_weekday.any() else earlier
    usual_rest = grid.values[alike & (slot > slot[-1]), COUNT].sum() / max(np.unique(date[alike]).size, 1)
    if usual_rest > STRAGGLERS:
        return grid.values[:-1] if by_call else grid.values
    return np.pad(grid.values, ((0, day - 1 - slot[-1]), (0, 0)))


def _spread(sums: Floats) -> float:
    """The handle times' variance within ticks, over their squared mean."""
    _, timed, work, squares = sums[sums[:, TIMED] > 1].T
    if not timed.size:
        return 1.0
    return float((squares - work**2 / timed).sum() / ((timed - 1) * (work / timed) ** 2).sum())


def read_arrivals(logs: Sequence[Log], columns: Columns, step: float | None) -> Arrivals:
    """Counts keep their own step. `step` is for calls."""
    exports = [_read_export(log, columns) for log in logs]
    stamps, sums, duplicates = _together(exports)
    ends = np.cumsum([export.records.times.size for export in exports])

    def where(row: int) -> str:
        place = int(np.searchsorted(ends, row, "right"))
        return exports[place].where(row - int(ends[place - 1]) if place else row)

    grid = None
    if not exports[-1].by_call:
        with suppress(FileError):  # uneven rows are binned as calls are
            several_series = any(export.several_series for export in exports)
            grid = on_grid(stamps, sums, None, where, counts=True, several_series=several_series)
    is_binned = grid is None
    grid = grid or _binned(stamps, sums, step or USUAL_STEP, where)
    day = round(DAY / grid.time.dt)
    if day < 2 or 7 * day not in grid.time.cycles():
        label = logs[-1].table.label
        raise FileError(f"{label}: its step, {grid.time.duration_text(1)}, must divide the day into parts.")
    implies_zeros = is_binned or _leaves_out_zeros(grid.values[:, COUNT])
    if implies_zeros and not is_binned:
        note = "No row counts 0, so an interval without a row is taken to have had no arrival."
        grid = grid._replace(values=_with_zeros(grid), notes=[grid.notes[0], note])
    sums = _to_the_end_of_the_day(grid, is_binned) if implies_zeros else grid.values
    if columns.service is not None and not np.nansum(sums[:, TIMED]):
        raise FileError(f"{logs[-1].table.label}: no arrival has a handle time in {columns.service}; check it.")
    return Arrivals(
        counts=sums[:, COUNT].copy(),
        timed=sums[:, TIMED],
        work=sums[:, WORK],
        time=grid.time,
        implies_zeros=implies_zeros,
        spread=_spread(sums) if exports[-1].by_call else 1.0,
        notes=[note for export in exports for note in export.notes] + grid.notes,
        set_aside=[*duplicates, *(sentence for export in exports for sentence in export.set_aside)],
    )
