"""Some signals of one log or of several, as numbers with a row for each tick."""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import FileError, InputError, argument
from simkit.core.config.timebase import TimeBase
from simkit.logs.categories import as_series, categories_of
from simkit.logs.cells import DATE
from simkit.logs.clocks import Clock
from simkit.logs.following import Header
from simkit.logs.grid import Grid, on_grid, onto_grid
from simkit.logs.log import Log, Source, open_log, step_in
from simkit.logs.modes import read_modes
from simkit.logs.options import Reading
from simkit.logs.quality import quality_columns, scheme_of
from simkit.logs.table import Column, Table

SENTINELS = (-9999.0, -999.0, -999.25, -999.9, -200.0, -99.9, 9999.0, 99999.0, -32768.0, 32767.0, 65535.0)
SEPARATION = limits.LAG + 1  # missing ticks between two recordings, so that no row spans both
SAME_STEP = 0.01  # relative
COLUMNS_SEARCHED = 50  # for dates that were not given as the time


class Request(NamedTuple):
    """What to take of a log. The signals come in the order of these lists."""

    numbers: Sequence[Column]
    inputs: Sequence[Column] = ()  # each is numbers, words that are categories, or `name=word`
    modes: Sequence[Column] = ()
    dt: float | str | None = None
    on_change: bool = False  # rows may have been written only on a change, as a historian's are
    partial: bool = False  # it goes on from another log, so a column may be empty
    tolerant: bool = False  # a column that cannot be read is left empty, and `unread` has the reason


@dataclass(frozen=True)
class Recording:
    names: list[str]
    units: list[str | None]
    values: Floats  # (ticks, signals); NaN is missing
    time: TimeBase  # it has no anchors if there is no time column
    notes: list[str]  # what was read, skipped and assumed
    header: Header
    reading: Reading
    step: float  # between the rows themselves
    dt_given: bool
    unread: dict[int, str]  # by the signal's place
    starts: Sequence[int] = (0,)  # the first tick of each log in it
    separating_ticks: int = 0

    @property
    def digest(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.values).data).hexdigest()

    @property
    def full_names(self) -> list[str]:
        """As the log spells them."""
        return [self.header.names[column] for column in self.header.columns]


class _Signal(NamedTuple):
    name: str
    column: int
    word: str | None = None  # it is 1 in the rows that hold this word
    is_mode: bool = False
    values: Floats | None = None  # if they have been worked out already


def _source_column(table: Table, column: Column) -> tuple[int, str | None]:
    """A saved agent names a category `name=word`."""
    name, _, word = str(column).partition("=")
    if word and not table.has(column) and table.has(name):
        return table.find(name), word
    return table.find(column), None


def _spelling(table: Table, column: Column) -> str:
    """The user's own, so that the rest of a scenario can use it."""
    name = str(column).strip()
    return table.names[table.find(column)] if name.isdigit() else name


def _chosen(table: Table, request: Request) -> list[_Signal]:
    signals = [_Signal(_spelling(table, column), table.find(column)) for column in request.numbers]
    signals += [_Signal(_spelling(table, column), *_source_column(table, column)) for column in request.inputs]
    signals += [_Signal(_spelling(table, column), table.find(column), is_mode=True) for column in request.modes]
    seen = set()
    for signal in signals:
        if (signal.column, signal.word) in seen and not request.tolerant:
            name = table.names[signal.column]
            raise FileError(f"{table.label}: {name} is chosen twice; a column can play only one part.")
        seen.add((signal.column, signal.word))
    return signals


def _expanded(table: Table, signal: _Signal) -> list[_Signal]:
    """An input of words becomes a signal for each of its categories."""
    if signal.word is not None:
        return [signal]
    try:
        return [signal._replace(values=table.numbers(signal.column))]
    except FileError:
        words = categories_of(table, signal.column)
        if words is None:
            raise
    name = table.names[signal.column]
    table.notes.append(f"{name} was taken as categories, with a column for each but the commonest.")
    return [_Signal(f"{name}={word}", signal.column, word) for word in words]


def _values(table: Table, signal: _Signal) -> Floats:
    if signal.values is not None:
        return signal.values
    if signal.word is not None:
        return np.asarray(as_series(table, signal.column).astype(str) == signal.word, dtype=float)
    return read_modes(table, signal.column) if signal.is_mode else table.numbers(signal.column)


def _remarks(table: Table, name: str, values: Floats, on_change: bool) -> list[str]:
    known = values[~np.isnan(values)]
    if not known.size:
        raise FileError(f"{table.label}: the column {name} is empty; choose another.")
    remarks = []
    if known.size < values.size:
        remarks.append(f"{name} is missing in {values.size - known.size:,} row(s).")
    if known.min() == known.max():
        if not on_change:  # in a historian's export, a set point often does not
            remarks.append(f"{name} never changes, so its effect cannot be told from an offset.")
        return remarks
    for code in {known.min(), known.max()} & set(SENTINELS):
        rest = known[known != code]
        stands_apart = np.abs(rest - code).min() > 3 * rest.std() or code < 0 <= rest.min()
        if stands_apart and rest.std() > 0:
            rows = known.size - rest.size
            remarks.append(
                f"{name} is {code:g} in {rows:,} row(s). If that is a gap, say so with {argument('missing')}."
            )
    return remarks


def _rows(log: Log, signals: list[_Signal], request: Request) -> tuple[Floats, dict[int, str]]:
    """The signals in the log's own rows, and why any could not be read. Text is let go as it is converted."""
    table = log.table
    bad_rows = log.bad_rows([signal.column for signal in signals])
    last_use = {signal.column: place for place, signal in enumerate(signals)}
    clock_columns = {column for clock in log.clocks for column in clock}
    rows = np.empty((table.lines.size, len(signals)), order="F" if request.tolerant else "C")
    unread = {}
    for place, signal in enumerate(signals):
        name = table.names[signal.column]
        try:
            rows[:, place] = _values(table, signal)
        except FileError as error:
            if not request.tolerant:
                raise
            rows[:, place] = np.nan
            unread[place] = str(error)
        signals[place] = signal._replace(values=None)
        bad = bad_rows.get(signal.column)
        if bad is not None and bad.any():
            rows[bad, place] = np.nan
            table.notes.append(f"{name} has a quality that is not good in {bad.sum():,} row(s), which are missing.")
        if not (request.partial or request.tolerant or signal.is_mode):
            table.notes += _remarks(
                table, name if signal.word is None else signal.name, rows[:, place], request.on_change
            )
        if last_use[signal.column] == place and signal.column not in clock_columns:
            table.release(signal.column)
    return rows, unread


def _header(log: Log, signals: list[_Signal], clock: Clock) -> Header:
    table = log.table
    names = list(table.names)
    columns = []
    categories = {}
    for signal in signals:
        if signal.word is None:
            columns.append(signal.column)
        else:
            categories[len(names)] = (signal.column, signal.word)
            columns.append(len(names))
            names.append(signal.name)
    quality = {
        column: (verdicts, scheme)
        for column, verdicts in quality_columns(table, [signal.column for signal in signals]).items()
        if (scheme := scheme_of(table, verdicts))
    }
    return Header(names, columns, list(clock), table.found, categories, quality)


def _without_times(table: Table, rows: Floats, dt: float | None) -> Grid:
    note = "The rows are taken as evenly spaced."
    for column, name in enumerate(table.names[:COLUMNS_SEARCHED]):
        if table.looks_like(column, DATE + ".*"):
            note += f" {name} holds dates: give it as the time column, so that gaps are seen."
            break
    return Grid(rows, TimeBase(dt or 1.0, timed=dt is not None), [note], 1.0)


def _on_ticks(log: Log, clocks: list[Clock], rows: Floats, request: Request) -> tuple[Grid, float | None]:
    """The grid, which is that of the first signal's clock, and the step that was given."""
    table = log.table
    dt = step_in(log, request.dt)
    if not clocks[0]:
        return _without_times(table, rows, dt), dt
    stamps = {clock: log.stamps(clock) for clock in dict.fromkeys(clocks)}
    for column in list(table.raw):
        table.release(column)
    first, *others = stamps
    where = table.where(first[0])
    if others:
        on_first = np.array([clock == first for clock in clocks])
        grid = on_grid(stamps[first], np.where(on_first, rows, np.nan), dt, where, request.on_change)
        grid.notes.append("Each signal was read against its own time column.")
    else:
        grid = on_grid(stamps[first], rows, dt, where, request.on_change)
    for clock in others:
        places = [place for place, other in enumerate(clocks) if other == clock]
        grid = onto_grid(grid, stamps[clock], rows[:, places], places, table.where(clock[0]), request.on_change)
    if not grid.time.timed:
        grid.notes.append(
            f"The unit of {table.names[first[0]]} is not known, so times are in the log's own unit. "
            f"{argument('time_unit')} gives it."
        )
    if not grid.time.dated:
        grid.notes.append("The times are not dates, so no daily or weekly cycle is assumed.")
    return grid, dt


def record(log: Log, request: Request) -> Recording:
    """Read the signals that are asked for, and put them on a regular grid."""
    log = log.holding([*request.numbers, *request.inputs, *request.modes])
    table = log.table
    chosen = _chosen(table, request)
    columns = [signal.column for signal in chosen]
    clock_columns = [column for signal in columns for column in log.clock_of(signal)]
    table.read([*columns, *clock_columns, *log.clock, *quality_columns(table, columns).values()])
    if not table.lines.size:
        raise FileError(f"{table.label}: it has no rows of data; check the file.")
    inputs = slice(len(request.numbers), len(request.numbers) + len(request.inputs))
    chosen[inputs] = [part for signal in chosen[inputs] for part in _expanded(table, signal)]
    clocks = [log.clock_of(signal.column) for signal in chosen]
    header = _header(log, chosen, clocks[0])
    rows, unread = _rows(log, chosen, request)
    names = [signal.name for signal in chosen]
    summary = f"Read {len(rows):,} rows of {', '.join(names)} from {PureWindowsPath(table.label).name}."
    grid, dt = _on_ticks(log, clocks, rows, request)
    return Recording(
        names=names,
        units=[table.unit_of(signal.column) for signal in chosen],
        values=grid.values,
        time=grid.time,
        notes=[summary, *log.notes, *grid.notes],
        header=header,
        reading=table.reading,
        step=grid.step,
        dt_given=dt is not None,
        unread=unread,
    )


def read_columns(
    source: Source,
    columns: Sequence[Column],
    time: Sequence[Column] = (),
    reading: Reading | None = None,
    dt: float | None = None,
) -> Recording:
    """Columns of numbers, by name or by number from 1, from a file, a DataFrame or a log."""
    return record(open_log(source, columns, time, reading or Reading()), Request(columns, dt=dt))


def _start_after(time: TimeBase, filled: int, later: TimeBase) -> tuple[int, TimeBase]:
    """The tick at which a further recording starts, and the time base of the two.

    One that follows on keeps its own place. Any other is set apart by the fewest ticks that keep the point of the week.
    """
    start = filled + SEPARATION
    if not (later.anchors and time.anchors):
        return start, time
    true_start = round(time.position(*later.reading(0)))
    if time.dated and filled <= true_start <= start:
        start = true_start
    elif time.dated:
        start += (true_start - start) % max(time.cycles(), default=1)
    anchors = (anchor._replace(tick=anchor.tick + start) for anchor in later.anchors)
    return start, dataclasses.replace(time, anchors=(*time.anchors, *anchors))


def joined(recordings: Sequence[Recording]) -> Recording:
    """Recordings of one plant, one after another."""
    first, *later = recordings
    if not later:
        return first
    time = first.time
    pieces = [first.values]
    starts = [0]
    for recording in later:
        if recording.names != first.names and "=" in "".join(recording.names + first.names):
            raise InputError("The logs have different categories; join them into one file.")
        if recording.time.timed != time.timed:
            raise InputError(f"Only some of the logs have a unit of time; give it with {argument('time_unit')}.")
        if abs(recording.time.dt / time.dt - 1) > SAME_STEP:
            raise InputError(f"The logs have different steps; give {argument('dt')} to put them on one grid.")
        filled = sum(map(len, pieces))
        start, time = _start_after(time, filled, recording.time)
        pieces += [np.full((start - filled, len(first.names)), np.nan), recording.values]
        starts.append(start)
    return dataclasses.replace(
        first,
        values=np.vstack(pieces),
        units=[units[0] if len(set(units)) == 1 else "mixed" for units in zip(*(r.units for r in recordings))],
        time=time,
        notes=[note for recording in recordings for note in recording.notes],
        starts=starts,
        separating_ticks=sum(map(len, pieces[1::2])),
    )
