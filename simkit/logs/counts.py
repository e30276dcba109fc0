"""Arrivals on a grid, from a row for each call or from counts by interval. They are added up, never averaged."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import FileError, argument
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, HOUR
from simkit.logs.calendar import local_ticks
from simkit.logs.formats import open_table
from simkit.logs.grid import Grid, on_grid
from simkit.logs.options import Reading
from simkit.logs.stamps import Stamps, read_stamps, time_columns
from simkit.logs.table import Column, Table

USUAL_STEP = 1800.0  # seconds, for a log with a row for each call
MISSED = 15.0  # arrivals that a run of zeros should have had, for it to be an outage: chance gives e^-15
STRAGGLERS = 5.0  # arrivals that may usually follow a log's last one, for its last day to count as whole
CLOSED_FOR = 4 * HOUR  # without a call, at least, for a closure to be told from a quiet spell
BUSY = 20.0  # the mean count, above which a single zero shows a closure


class Arrivals(NamedTuple):
    """Of each tick. NaN is unknown."""

    counts: Floats
    timed: Floats  # how many of them have a handle time
    work: Floats  # the sum of those
    time: TimeBase
    by_call: bool
    spread: float  # the handle times' variance over their squared mean: that of an exponential unless each is known
    notes: list[str]

    @property
    def in_use(self) -> np.ndarray:
        """Flags the ticks that show the place to be open."""
        if np.nanmean(self.counts[self.counts > 0]) > BUSY:
            return self.counts > 0
        if not self.by_call:
            return ~np.isnan(self.counts)
        reach = max(round(CLOSED_FOR / self.time.dt), 1)
        return np.asarray(ndimage.binary_closing(np.pad(self.counts > 0, reach), np.ones(reach))[reach:-reach])


def _row_counts(table: Table, column: int | None) -> Floats | None:
    """None if each row is one call: the column is left out, or holds ones, names or serial numbers."""
    if column is None or table.looks_like(column, r".*[A-Za-z]{2}.*|[A-Za-z]\W?\d+"):
        return None
    counts = table.numbers(column)
    known = counts[~np.isnan(counts)]
    if known.size and ((known == 1).all() or (known.size > 50 and (np.diff(np.sort(known)) == 1).mean() > 0.9)):
        return None
    if not known.size or not 0 <= known.min() <= known.max() <= limits.ARRIVALS or not known.max():
        raise FileError(
            f"{table.label}: {table.names[column]} must hold counts from 0 to {limits.ARRIVALS:,}; name any "
            f"other value with {argument('missing')}."
        )
    return counts


def _binned(stamps: Stamps, values: Floats, step: float, table: Table, clock: int) -> Grid:
    """In steps from midnight. A step without a row had no arrival."""
    origin = stamps.origin or 0.0
    floored = np.floor((stamps.seconds + origin) / step + 1e-9) * step - origin
    grid = on_grid(stamps._replace(seconds=floored), values, step, table.where(clock), counts=True)
    return grid._replace(values=np.nan_to_num(grid.values), notes=grid.notes[:1])


def _to_the_end_of_the_day(grid: Grid) -> Floats:
    """If few calls are usual after the last, the day is whole. Otherwise the last step may not be, and is left out."""
    day, ticks = round(DAY / grid.time.dt), np.arange(len(grid.values))
    places = local_ticks(grid.time, ticks) % day
    if grid.values[places > places[-1], 0].sum() * day / ticks.size > STRAGGLERS:
        return grid.values[:-1]
    return np.pad(grid.values, ((0, day - 1 - places[-1]), (0, 0)))


def read_arrivals(
    sources: Sequence[Any],
    target: Column | None,
    time: Sequence[Column],
    service: Column | None,
    step: float | None,
    reading: Reading,
) -> Arrivals:
    """Counts keep their own step. `step` is for calls, and `service` is a column of handle times in seconds."""
    parts, notes, spans = [], [], []
    for source in sources:
        table = open_table(source, [own for own in (target, service, *time) if own is not None], reading)
        counted, handled = (None if own is None else table.find(own) for own in (target, service))
        clock = time_columns(table, [*map(table.find, time)])
        table.read(list(dict.fromkeys(own for own in (counted, handled, *clock) if own is not None)))
        stamps = read_stamps(table, clock) if table.lines.size and clock else Stamps(np.empty(0))
        if stamps.origin is None:
            raise FileError(f"{table.label}: {argument('time')} must hold dates, with their times of day.")
        counts = None if counted in (handled, *clock) else _row_counts(table, counted)
        each = np.ones(table.lines.size) if counts is None else counts
        seconds = np.full(each.size, np.nan) if handled is None else table.numbers(handled)
        if handled is not None and ((seconds < 0).any() or not (seconds * each > 0).any()):
            raise FileError(f"{table.label}: {table.names[handled]} must hold handle times in seconds, none below 0.")
        timed = np.where(seconds > 0, each, 0.0)
        parts.append(
            np.column_stack([each, timed, timed * np.nan_to_num(seconds), timed * np.nan_to_num(seconds) ** 2])
        )
        spans.append(stamps)
        notes += [f"Read {each.size:,} rows, with {np.nansum(each):,.0f} arrivals.", *table.notes]
    offsets = None if any(own.offsets is None for own in spans) else np.concatenate([own.offsets for own in spans])
    seconds = np.concatenate([own.seconds + ((own.origin or 0.0) - (stamps.origin or 0.0)) for own in spans])
    stamps, values, grid = stamps._replace(seconds=seconds, offsets=offsets), np.vstack(parts), None
    with suppress(FileError):  # uneven rows are binned as calls are
        grid = None if counts is None else on_grid(stamps, values, None, table.where(clock[0]), counts=True)
    if by_call := grid is None:
        grid = _binned(stamps, values, step or USUAL_STEP, table, clock[0])
    assert grid
    day = round(DAY / grid.time.dt)
    if day < 2 or 7 * day not in grid.time.cycles():
        raise FileError(f"{table.label}: its step, {grid.time.duration_text(1)}, must divide the day into parts.")
    values, spread = _to_the_end_of_the_day(grid) if by_call else grid.values, 1.0
    if counts is None and handled is not None:
        _, timed, work, squares = values[values[:, 1] > 1].T
        spread = (
            float((squares - work**2 / timed).sum() / ((timed - 1) * (work / timed) ** 2).sum()) if timed.size else 1.0
        )
    return Arrivals(values[:, 0].copy(), values[:, 1], values[:, 2], grid.time, by_call, spread, notes + grid.notes)


def without_outages(arrivals: Arrivals, holidays: Sequence[int]) -> tuple[Arrivals, list[str]]:
    """Runs of zeros where the same hours of other weeks were busy become unknown. The sentences say which."""
    counts, time, day = arrivals.counts.copy(), arrivals.time, round(DAY / arrivals.time.dt)
    local = local_ticks(time, np.arange(counts.size))
    with warnings.catch_warnings(action="ignore"):
        usual = pd.Series(counts).groupby(local % (7 * day)).transform("median").to_numpy()
    usual, known, said = np.where(np.isin(local // day, holidays), 0.0, usual), np.flatnonzero(~np.isnan(counts)), []
    for (run,) in ndimage.find_objects(ndimage.label(counts[known] == 0)[0]):
        if usual[ticks := known[run]].sum() > MISSED:
            counts[ticks] = np.nan
            said.append(f"{time.moment_text(int(ticks[0]))[:16]} to {time.moment_text(int(ticks[-1]) + 1)[:16]}")
    listed = "; ".join(said[-3:]) + f"; and {len(said) - 3:,} earlier" * (len(said) > 3)
    return arrivals._replace(counts=counts), [
        f"No arrivals are logged in hours that are usually busy, so these were set aside as outages: {listed}."
    ] * bool(said)
