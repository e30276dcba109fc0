"""A log: its times with their unit, and each signal with its unit, its quality and its loop's mode."""

import copy
import os
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config.documents import Document
from simkit.core.config.errors import FileError, InputError, argument, under
from simkit.core.config.settings import as_list
from simkit.core.config.times import seconds
from simkit.logs.cells import NUMBER
from simkit.logs.clocks import Clock, all_clocks, clock_of
from simkit.logs.formats import open_table
from simkit.logs.long_form import LongForm
from simkit.logs.modes import MODE_NAMES, read_modes
from simkit.logs.options import Reading
from simkit.logs.quality import bad_rows, quality_columns, scheme_of
from simkit.logs.stamps import Stamps, read_stamps, stated_unit, time_columns
from simkit.logs.table import Column, HeldTable, Table, matching_names
from simkit.logs.tags import mode_of
from simkit.logs.units import UNKNOWN

_SETTLED_BY_READING = ("encoding", "separator", "decimal", "sheet")


class Signal(NamedTuple):
    """One signal of a log, with an entry for each row.

    Attributes
    ----------
    name : str
    unit : str or None
        From the header or a row of units.
    times : pandas.Index
        As `Log.times`, from the signal's own time column if it has one.
    values : ndarray
        NaN where the value is missing or bad.
    quality : pandas.Categorical
        `good`, `bad` where a quality column says so, or `missing`.
    mode : pandas.Categorical or None
        Its loop's: `manual`, `automatic`, `out of service` or `unknown`. None if the log has no mode for it.
    """

    name: str
    unit: str | None
    times: pd.Index
    values: Floats
    quality: pd.Categorical
    mode: pd.Categorical | None


class Log:
    """What `read_log` returns. Every tool, and the `log` environment, takes it in place of a path.

    `log["level"]` is a `Signal`.

    Attributes
    ----------
    names : list of str
        Of its columns.
    times : pandas.Index
        Dates; durations, if the times are numbers in a known unit; or bare numbers. Without times, the rows' numbers.
    time_unit : str or None
        The unit in which the times were written, such as `min`, or `date`. None if it is not known.
    dt : float or None
        The step that was given, in seconds.
    path : path or None
        Of its file.
    notes : list of str
        What was skipped and assumed.

    Examples
    --------
    >>> log = simkit.read_log("example:tank", time="time")
    >>> log.time_unit
    'date'
    """

    def __init__(
        self, table: Table, time: Sequence[Column] = (), path: str | None = None, dt: float | None = None
    ) -> None:
        self.table = table
        self.time = list(time)
        self.path = path
        self.dt = dt
        self.clock: Clock = tuple(time_columns(table, [table.find(column, first=True) for column in time]))
        self._stamps: dict[Clock, Stamps] = {}

    @property
    def names(self) -> list[str]:
        return self.table.names

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self.table.notes))

    @property
    def times(self) -> pd.Index:
        return self._index(self.clock)

    @property
    def time_unit(self) -> str | None:
        if not self.clock or not self.stamps(self.clock).timed:
            return None
        stamps = self.stamps(self.clock)
        unit = stated_unit(self.table, self.clock[0])
        if unit and (stamps.unit or unit.epoch is not None):
            return unit.name
        return "s" if stamps.origin is None else "date"

    def __getitem__(self, column: Column) -> Signal:
        name = self.full_name(column)
        mode_name = mode_of(name, self.signal_names([column]))
        log = self.holding([column] if mode_name is None else [column, mode_name])
        table = log.table
        index = table.find(column)
        clock = log.clock_of(index)
        bad = log.bad_rows([index]).get(index, np.zeros(table.lines.size, bool))
        values = np.where(bad, np.nan, table.numbers(index))
        quality = np.select([bad, np.isnan(values)], ["bad", "missing"], "good")
        mode = None
        if mode_name is not None and log.clock_of(table.find(mode_name)) == clock:
            codes = pd.Series(read_modes(table, table.find(mode_name))).ffill()
            mode = pd.Categorical(codes.map(MODE_NAMES).fillna("unknown"))
        return Signal(name, table.unit_of(index), log._index(clock), values, pd.Categorical(quality), mode)

    def __repr__(self) -> str:
        return f"<Log {self.table.label}: {self.table.lines.size:,} rows of {', '.join(self.names)}>"

    def __deepcopy__(self, memo: dict[int, object]) -> "Log":
        return self  # a tool works on a view of its own

    # For the tools.

    @cached_property
    def clocks(self) -> list[Clock]:
        return all_clocks(self.table, self.clock) if self.clock else [()]

    def clock_of(self, column: int) -> Clock:
        return clock_of(self.table, column, self.clocks) if len(self.clocks) > 1 else self.clock

    def stamps(self, clock: Clock) -> Stamps:
        """Of columns that have been read. They are kept only where the whole log is."""
        if clock in self._stamps:
            return self._stamps[clock]
        stamps = read_stamps(self.table, clock)
        if isinstance(self.table, HeldTable):
            self._stamps[clock] = stamps
        return stamps

    def bad_rows(self, columns: Sequence[int]) -> dict[int, np.ndarray]:
        """For each column that has a quality, flags the rows in which that is not good. All must have been read."""
        flags = {}
        quality_of = quality_columns(self.table, columns)
        for quality in set(quality_of.values()):
            if scheme := scheme_of(self.table, quality):
                flags[quality] = bad_rows(self.table, quality, scheme)
        return {column: flags[quality] for column, quality in quality_of.items() if quality in flags}

    def _long_form(self, columns: Sequence[Column]) -> LongForm | None:
        """If these are tags in its rows, and not its columns."""
        if not columns or any(self.table.has(column) for column in columns):
            return None
        return LongForm.find(self.table, self.clock, lambda tags: all(matching_names(tags, str(c)) for c in columns))

    def signal_names(self, columns: Sequence[Column]) -> list[str]:
        """All the names among which these are: those of its columns, or the tags in its rows."""
        long_form = self._long_form(columns)
        return long_form.tags if long_form else self.names

    def full_name(self, column: Column) -> str:
        table = self.holding([column]).table
        return table.names[table.find(column)]

    def holding(self, columns: Sequence[Column]) -> "Log":
        """This log or, if these are tags in its rows, one that has a column for each."""
        long_form = self._long_form(columns)
        if long_form is None:
            return self
        places = {place for column in columns for place in matching_names(long_form.tags, str(column))}
        return self.widened(long_form, [long_form.tags[place] for place in sorted(places)])

    def widened(self, long_form: LongForm, tags: Sequence[str]) -> "Log":
        time = range(1, len(self.clock) + 1)
        return Log(long_form.wide(tags), time, self.path, self.dt)

    def held(self) -> "Log":
        """With all of it in memory."""
        if isinstance(self.table, HeldTable):
            return self
        return Log(HeldTable.of(self.table), self.time, self.path, self.dt)

    def viewed(self, time: Sequence[Column], reading: Reading) -> "Log":
        """With further options, and notes of its own."""
        earlier = self.table.reading
        given = reading.given()
        for key in _SETTLED_BY_READING:
            if key in given and given[key] not in (getattr(earlier, key), self.table.found.get(key)):
                raise InputError(f"{self.table.label} has been read already; give `{key}` to `read_log`.")
        table = copy.copy(self.table)
        table.reading = earlier.model_copy(update=given)
        table.notes = list(table.notes)
        table.found = dict(table.found)
        view = Log(table, time or self.time, self.path, self.dt)
        if all(getattr(earlier, key) == value for key, value in given.items()):
            view._stamps = self._stamps
        return view

    def _index(self, clock: Clock) -> pd.Index:
        if not clock:
            rows = pd.RangeIndex(self.table.lines.size)
            return pd.to_timedelta(rows * self.dt, unit="s") if self.dt else rows
        stamps = self.stamps(clock)
        if not stamps.timed:
            return pd.Index(stamps.seconds)
        if stamps.origin is None:
            return pd.to_timedelta(stamps.seconds, unit="s")
        origin = pd.Timestamp(int(stamps.origin), unit="s", tz=None if stamps.offsets is None else "UTC")
        dates = origin + pd.to_timedelta(stamps.elapsed, unit="s").round("us")
        return dates.tz_convert(stamps.zone) if stamps.zone else dates


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Log


def open_log(source: Source, wanted: Sequence[Column], time: Sequence[Column], reading: Reading) -> Log:
    """A file, a DataFrame or a log. Of a file only the head is read, in which the `wanted` names mark the header."""
    if isinstance(source, Log):
        return source.viewed(time, reading)
    table = open_table(source, [*wanted, *time], reading)
    return Log(table, time, path_of(source))


def path_of(source: Source | None) -> str | None:
    """Of the file that a source is, or was read from."""
    if isinstance(source, Log):
        return path_of(source.path)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def step_in(log: Log, dt: float | str | None) -> float | None:
    """The step that a user gave, in seconds or in the log's own unit. The log's times must have been read."""
    if dt is None:
        return log.dt
    with Document({}).located(), under("dt"):
        step = seconds(dt, 1.0)
        if step == 0 or "tick" in str(dt):
            raise InputError(f"is {dt}; give a time above zero, such as 0.1 or 5min.")
    has_unit = isinstance(dt, str) and dt.strip()[-1].isalpha()
    time_unit = log.table.reading.time_unit
    if not (has_unit or step == log.dt or log.clock or time_unit in (None, "s", UNKNOWN)):
        raise FileError(
            f"{log.table.label}: {argument('time_unit')} is for a column of times, and none is named; give it with "
            f"{argument('time')}, or leave the unit out and write it in {argument('dt')}, such as 5min."
        )
    is_bare = bool(log.clock) and log.table.looks_like(log.clock[0], NUMBER) and not log.stamps(log.clock).timed
    if has_unit and is_bare:
        raise FileError(
            f"{log.table.label}: {argument('dt')} is {dt}, and the unit of {log.names[log.clock[0]]} is not known; "
            f"give it with {argument('time_unit')}."
        )
    return step


def read_log(
    source: Source | pd.Series,
    time: Column | Sequence[Column] | None = None,
    time_unit: str | None = None,
    *,
    dt: float | str | None = None,
    **reading: object,
) -> Log:
    """Read a whole log, once, for any number of tools.

    Parameters
    ----------
    source : path or DataFrame
    time : str or int, or two of them, optional
        The column of times, or those of dates and of times of day, by name or by number from 1.
    time_unit : str, optional
        Of times that are bare numbers: `ms`, `s`, `min`, `h`, `day`, `epoch-s`, `epoch-ms` or `excel`. By default, the
        one in the header or in a row of units.
    dt : float or str, optional
        The step between rows that have no times, or that of a grid for uneven ones.
    **reading
        `missing`, `encoding`, `separator`, `decimal`, `date_order`, `timezone` and `sheet`, as in a `log` environment.

    Returns
    -------
    Log

    Examples
    --------
    >>> log = simkit.read_log("example:tank", time="time")
    >>> log.names
    ['time', 'valve', 'level']
    >>> fit = simkit.identify(log, "level", "valve")
    """
    if not isinstance(source, str | os.PathLike | pd.DataFrame | pd.Series | Log):
        raise InputError(f"The log is {source!r:.60}; give the path of one file, or a DataFrame.")
    with Document({}).located():
        options = Reading.model_validate({"time_unit": time_unit, **reading})
    source = source.to_frame() if isinstance(source, pd.Series) else source
    log = open_log(source, [], [] if time is None else as_list(time), options).held()
    if not log.table.lines.size:
        raise FileError(f"{log.table.label}: it has no rows of data; check the file.")
    if log.clock:
        log.stamps(log.clock)
    log.dt = step_in(log, dt)
    return log
