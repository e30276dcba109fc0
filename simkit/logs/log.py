"""A recorded log: the chosen columns as numbers, a row for each tick."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument
from simkit.core.config.timebase import TimeBase
from simkit.logs.cells import DATE
from simkit.logs.following import Header
from simkit.logs.formats import open_table
from simkit.logs.grid import on_grid
from simkit.logs.options import Reading
from simkit.logs.stamps import read_stamps, time_columns
from simkit.logs.table import Column, Table

SENTINELS = (-9999.0, -999.0, -999.25, -999.9, -200.0, -99.9, 9999.0, 99999.0, -32768.0, 32767.0, 65535.0)


class Recording(NamedTuple):
    names: list[str]
    values: Floats  # (ticks, columns); NaN is missing
    time: TimeBase | None  # None without a time column
    notes: list[str]  # what was read, skipped and assumed
    header: Header
    step: float = 1.0  # between the rows themselves


def signal_name(table: Table, column: Column) -> str:
    """The user's own spelling of a name, so that the rest of a scenario can use it."""
    index = table.find(column)
    return table.names[index] if str(column).strip().isdigit() else str(column).strip()


def read_log(
    source: Any,
    columns: Sequence[Column],
    time: Sequence[Column] = (),
    reading: Reading | None = None,
    dt: float | None = None,
) -> Recording:
    """Read columns, given by name or by number from 1, from a file or a DataFrame."""
    return read_table(open_table(source, [*columns, *time], reading or Reading()), columns, time, dt)


def read_table(
    table: Table, columns: Sequence[Column], time: Sequence[Column], dt: float | None, partial: bool = False
) -> Recording:
    """A `partial` log goes on from another, so a column may be empty in it."""
    indices, clock = [table.find(column) for column in columns], time_columns(table, [*map(table.find, time)])
    for index in indices:
        if indices.count(index) > 1:
            raise FileError(f"{table.label}: {table.names[index]} is chosen twice; a column can play only one part.")
    table.read(list(dict.fromkeys([*indices, *clock])))
    if not table.lines.size:
        raise FileError(f"{table.label}: it has no rows of data; check the file.")
    names, values = [signal_name(table, column) for column in columns], np.empty((table.lines.size, len(indices)))
    for place, index in enumerate(indices):
        values[:, place] = table.numbers(index)
        table.notes += [] if partial else _remarks(table, index, values[:, place])
        if index not in clock:
            table.release(index)
    notes = [
        f"Read {len(values):,} rows of {', '.join(names)} from {table.label.replace(chr(92), '/').split('/')[-1]}.",
        *table.notes,
    ]
    header = Header(table.names, indices, clock, table.found, table.categories)
    if not clock:
        dated = [name for i, name in enumerate(table.names[:50]) if table.looks_like(i, DATE + ".*")]
        advice = f" {dated[0]} holds dates: give it as the time column, so that gaps are seen." if dated else ""
        return Recording(names, values, None, [*notes, "The rows are taken as evenly spaced." + advice], header)
    stamps = read_stamps(table, clock)
    for index in list(table.raw):
        table.release(index)
    grid = on_grid(stamps, values, dt, table.where(clock[0]), table.reading.historian)
    if stamps.origin is None:
        notes.append("The times are not dates, so no daily or weekly cycle is assumed.")
    return Recording(names, grid.values, grid.time, notes + grid.notes, header, grid.step)


def _remarks(table: Table, index: int, values: Floats) -> list[str]:
    name, known, remarks = table.names[index], values[~np.isnan(values)], []
    if not known.size:
        raise FileError(f"{table.label}: the column {name} is empty; choose another.")
    if known.size < values.size:
        remarks.append(f"{name} is missing in {values.size - known.size:,} row(s).")
    low, high = known.min(), known.max()
    if low == high:
        unchanged = f"{name} never changes, so its effect cannot be told from an offset."
        return remarks + [unchanged] * (not table.reading.historian)  # as set points and modes often do not
    for code in {low, high} & set(SENTINELS):
        rest = known[known != code]
        if np.abs(rest - code).min() > 3 * rest.std() > 0 or (code < 0 <= rest.min() and rest.std() > 0):
            remarks.append(
                f"{name} is {code:g} in {known.size - rest.size:,} row(s). If that is a gap, say so with "
                f"{argument('missing')}."
            )
    return remarks
