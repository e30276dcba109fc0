"""Replay of recorded logs."""

import dataclasses
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from simkit.core.config import limits
from simkit.core.config.errors import FileError, InputError, argument, suggest
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.examples import shipped
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Environment, Replication, Simulation, Simulator, Timing, Truth, check_names
from simkit.logs.options import Reading

WORTH_MENTIONING = 0.1
SEPARATION = limits.LAG + 1  # missing ticks between two recordings, so that no row spans both


def _column(value: Any) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise InputError(f"is {value!r}; give a column's name, or its number from 1.")
    return value if isinstance(value, str) else int(value)


def _source(value: Any) -> Any:
    if isinstance(value, str | os.PathLike) and "\0" not in str(value):
        return os.fspath(value)
    if not hasattr(value, "iloc"):
        raise InputError(f"is {value!r}; give the path of a file or, in Python, a DataFrame.")
    return value.to_frame() if value.ndim == 1 else value


def _sources_written(sources: list[Any]) -> Any:
    names = [source if isinstance(source, str) else "(a DataFrame)" for source in sources]
    return names[0] if len(names) == 1 else names


Column = Annotated[Any, PlainValidator(_column, json_schema_input_type=str | int)]
Columns = Annotated[list[Column], BeforeValidator(as_list, json_schema_input_type=str | int | list[str | int])]
Sources = Annotated[
    list[Annotated[Any, PlainValidator(_source)]],
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    PlainSerializer(_sources_written),
]


def locate(source: Any, folder: Path) -> Any:
    """A path as seen from the scenario's folder, with either kind of slash."""
    source = shipped(source, is_log=True)
    return folder / Path(source.replace("\\", "/")).expanduser() if isinstance(source, str) else source


def absolute(source: Any, folder: Path) -> Any:
    return str(locate(source, folder).resolve()) if isinstance(source, str) else source


class Log(Reading, Environment):
    """A recorded log, replayed one tick at a time."""

    file: Sources = Field(min_length=1)
    """A path from the scenario's folder, or a list of recordings of one plant. In Python, also a DataFrame."""
    target: Columns = Field(min_length=1)
    """The column or columns to forecast, by name or by number from 1."""
    inputs: Columns = []
    """Columns that help to explain the target."""
    known_ahead: Columns = []
    """Inputs whose future values a forecast may use."""
    time: Columns = Field([], max_length=2)
    """The column of times, or of dates and of times of day. Without it, rows are taken as evenly spaced."""
    holidays: str | None = None
    """A country such as US, a part of one such as DE-BY, or a file whose first column is dates. A holiday is a kind of
    day."""

    @property
    def sets_length(self) -> bool:
        return True

    def open(self, timing: Timing) -> Simulator:
        return LogSimulator(self, timing)


class HistorianLog(Log):
    """A log of control loops, as a plant's historian exports it."""

    historian = True


def _joined(time: TimeBase, filled: int, later: TimeBase | None) -> tuple[int, TimeBase]:
    """The tick at which a further recording starts, and the time base of the two.

    One that follows on keeps its own place. Any other is set apart by the fewest ticks that keep the point of the week.
    """
    start = filled + SEPARATION
    if later is None or not time.anchors:
        return start, time
    own = round(time.position(*later.reading(0)))
    if time.dated and filled <= own <= start:
        start = own
    elif time.dated:
        start += (own - start) % max(time.cycles(), default=1)
    anchors = (anchor._replace(tick=anchor.tick + start) for anchor in later.anchors)
    return start, dataclasses.replace(time, anchors=(*time.anchors, *anchors))


def _read(table: Any, settings: Log, timing: Timing, partial: bool) -> tuple[Any, list[int]]:
    """The recording, and the places of its columns that are known ahead."""
    from simkit.logs.log import read_table

    columns = [*settings.target, *settings.inputs]
    chosen, known = ([table.find(column) for column in own] for own in (columns, settings.known_ahead))
    for column, index in zip(settings.known_ahead, known):
        if index in chosen[: len(settings.target)]:
            raise InputError(f"has {column}, which is a target; only an input can be known ahead.", "known_ahead")
        if index not in chosen:
            cure = suggest(column, map(str, settings.inputs)) if settings.inputs else "add it to the inputs."
            raise InputError(f"has {column}, which is not among the inputs; {cure}", "known_ahead")
    dt = timing.dt if timing.dt_given else None
    return read_table(table, columns, settings.time, dt, partial), [chosen.index(index) for index in known]


def _recorded(source: Any, settings: Log, timing: Timing, partial: bool) -> tuple[Any, list[int]]:
    """A table that cannot be read as it stands may have its tags in rows, or categories among its inputs."""
    from simkit.logs.formats import open_table
    from simkit.logs.reshaping import pivoted, with_categories

    columns = [*settings.target, *settings.inputs]
    try:
        return _read(open_table(source, [*columns, *settings.time], settings), settings, timing, partial)
    except FileError:
        table, found = None, None
        with suppress(FileError):
            found = with_categories(source, settings.target, settings.inputs, settings.time, settings)
        if found:
            table, expanded = found
            renamed = {
                key: [part for own in getattr(settings, key) for part in expanded.get(own, [own])]
                for key in ("inputs", "known_ahead")
            }
            settings = settings.model_copy(update=renamed)
        elif not (table := pivoted(source, columns, settings.time, settings)):
            raise
    return _read(table, settings, timing, partial)


class LogSimulator(Simulator):
    recorded = True

    def __init__(self, settings: Log, timing: Timing, partial: bool = False) -> None:
        recordings, known = [], list[int]()
        for source in settings.file:
            recording, known = _recorded(locate(source, timing.folder), settings, timing, partial)
            recordings.append(recording)
        if any(own.names != recordings[0].names and "=" in "".join(own.names) for own in recordings):
            raise InputError("holds recordings with different categories; join them into one file.", "file")
        columns = recordings[0].names
        first, targets = recordings[0], len(settings.target)
        check_names(first.names, "inputs")
        time = first.time or TimeBase(timing.dt, timed=timing.dt_given)
        if any(abs((recording.time or time).dt / time.dt - 1) > 0.01 for recording in recordings):
            raise InputError("holds recordings with different steps; give `dt` to put them on one grid.", "file")
        pieces, self.starts = [first.values], [0]
        for recording in recordings[1:]:
            filled = sum(map(len, pieces))
            start, time = _joined(time, filled, recording.time)
            pieces += [np.full((start - filled, len(columns)), np.nan), recording.values]
            self.starts.append(start)
        self.values = np.vstack(pieces) if len(pieces) > 1 else first.values
        self.values = self.values[: timing.steps or None]
        self.steps, self.first = len(self.values), first._replace(values=self.values[:0])
        self.resolved = {"file": _sources_written([absolute(source, timing.folder) for source in settings.file])}
        self.recorded_ticks = sum(len(recording.values) for recording in recordings)
        self.quality = tuple(note for recording in recordings for note in recording.notes)
        self.digest = hashlib.sha256(np.ascontiguousarray(self.values).data).hexdigest()
        names = tuple(first.names)
        header, known_ahead = first.header, tuple(names[place] for place in sorted(set(known)))
        reading = {key: value for key in Reading.model_fields if (value := getattr(settings, key))}
        log: dict[str, Any] = {
            "time": [header.names[column] for column in header.clock],
            "reading": reading,
            "found": header.reading,
        }
        log["averaged"] = timing.dt_given
        if settings.holidays:
            from simkit.logs.calendar import holiday_days

            log["holidays"] = holiday_days(settings.holidays, time, self.steps, timing.folder, settings.date_order)
            self.resolved |= (
                {"holidays": absolute(settings.holidays, timing.folder)}
                if locate(settings.holidays, timing.folder).is_file()
                else {}
            )
        self.context = Context(names[:targets], names[targets:], known_ahead, time=time, log=log)

    def start(self, replication: Replication) -> Simulation:
        replication.events += [(tick, "new recording") for tick in self.starts[1:]]
        return _Replay(self.values)

    def first_tenth(self) -> int:
        """Of the ticks, leaving out those that only separate recordings."""
        return min(self.steps // 10, self.recorded_ticks // 10)

    def hints(self, warmup: int = 0) -> list[str]:
        from simkit.methods.structure import same_row_gains

        context, columns = self.context, [0, *range(len(self.context.targets), self.values.shape[1])]
        return [
            f"{context.targets[0]} responds to {name} within the same row. If {name} is known in advance, declare it "
            f"with {argument('known_ahead')}: that would cut the one-step error by about {gain:.0%}."
            for name, gain in zip(context.inputs, same_row_gains(self.values[:20_000, columns]))
            if gain > WORTH_MENTIONING and name not in (context.known_ahead or ())
        ]


class _Replay(Simulation):
    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def truth(self, start: int, stop: int) -> Truth:
        values = self.values[start:stop]
        return {"signals": np.pad(values, ((0, stop - start - len(values)), (0, 0)), constant_values=np.nan)}
