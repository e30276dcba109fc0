"""Replay of recorded logs."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from simkit.core.config.errors import InputError, argument, suggest
from simkit.core.config.settings import as_list
from simkit.core.examples import shipped
from simkit.interfaces.context import Context, LogFormat
from simkit.interfaces.environment import Environment, Replication, Simulation, Simulator, Timing, Truth, check_names
from simkit.logs.options import Reading

if TYPE_CHECKING:
    from simkit.logs.log import Source
    from simkit.logs.recording import Recording

WORTH_MENTIONING = 0.1
_NotText = TypeVar("_NotText")


def _column(value: object) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise InputError(f"is {value!r}; give a column's name, or its number from 1.")
    return value if isinstance(value, str) else int(value)


def _source(value: Any) -> "Source":
    if isinstance(value, str | os.PathLike) and "\0" not in str(value):
        return os.fspath(value)
    from simkit.logs.log import Log

    if isinstance(value, Log):
        return value
    if not hasattr(value, "iloc"):
        raise InputError(f"is {value!r}; give the path of a file or, in Python, a DataFrame or a `Log`.")
    return value.to_frame() if value.ndim == 1 else value


def _sources_written(sources: "Sequence[Source | None]") -> str | list[str]:
    from simkit.logs.log import path_of

    names = [path_of(source) or "(a DataFrame)" for source in sources]
    return names[0] if len(names) == 1 else names


Column = Annotated[str | int, PlainValidator(_column, json_schema_input_type=str | int)]
Columns = Annotated[list[Column], BeforeValidator(as_list, json_schema_input_type=str | int | list[str | int])]
Sources = Annotated[
    list[Annotated[Any, PlainValidator(_source)]],
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    PlainSerializer(_sources_written),
]


def locate(source: str | _NotText, folder: Path) -> Path | _NotText:
    """A path as seen from the scenario's folder, with either kind of slash. What is not text is returned as it is."""
    found = shipped(source, is_log=True)
    return folder / Path(found.replace("\\", "/")).expanduser() if isinstance(found, str) else found


def absolute(path: str, folder: Path) -> str:
    """A path from the scenario's folder, in a form that works from anywhere."""
    return str(locate(path, folder).resolve())


class ReplayedLog(Reading, Environment):
    """A recorded log, replayed one tick at a time."""

    file: Sources = Field(min_length=1)
    """A path from the scenario's folder, or a list of recordings of one plant. In Python, also a DataFrame, or
    what `simkit.read_log` returns."""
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

    @model_validator(mode="before")
    @classmethod
    def _with_options_of_log(cls, given: Any) -> Any:
        """So that the scenario that a result keeps reads the file as `read_log` did."""
        from simkit.logs.log import Log

        sources = as_list(given.get("file")) if isinstance(given, dict) else []
        if len(sources) != 1 or not isinstance(sources[0], Log):
            return given
        return {"time": sources[0].time, **sources[0].table.reading.given(), **given}

    @property
    def sets_length(self) -> bool:
        return True

    def open(self, timing: Timing) -> "LogSimulator":
        return LogSimulator(self, self.recording(timing.folder, timing.dt if timing.dt_given else None), timing)

    def recording(self, folder: Path, dt: float | str | None, partial: bool = False) -> "Recording":
        """Its targets and inputs. A `partial` log goes on from another, so a column may be empty in it."""
        from simkit.logs.log import open_log
        from simkit.logs.recording import Request, joined, record

        request = Request(self.target, self.inputs, dt=dt, partial=partial)
        columns = [*self.target, *self.inputs]
        logs = (open_log(locate(source, folder), columns, self.time, self) for source in self.file)
        return joined([record(log, request) for log in logs])

    def known_inputs(self, recording: "Recording") -> tuple[str, ...]:
        """The recording's names for the inputs that are known ahead, with each category of one that is words."""
        from simkit.logs.table import matching_names

        header = recording.header
        sources = [header.categories.get(column, (column,))[0] for column in header.columns]
        known = set()
        for wanted in self.known_ahead:
            name = str(wanted).strip()
            columns = matching_names(header.names, name) or ([int(name) - 1] if name.isdecimal() else [])
            places = [place for place, pair in enumerate(zip(header.columns, sources)) if set(pair) & set(columns)]
            if not places:
                cure = suggest(wanted, map(str, self.inputs)) if self.inputs else "add it to the inputs."
                raise InputError(f"has {wanted}, which is not among the inputs; {cure}", "known_ahead")
            if places[0] < len(self.target):
                raise InputError(f"has {wanted}, which is a target; only an input can be known ahead.", "known_ahead")
            known.update(places)
        return tuple(recording.names[place] for place in sorted(known))


class LogSimulator(Simulator):
    recorded = True

    def __init__(self, settings: ReplayedLog, recording: "Recording", timing: Timing) -> None:
        from simkit.logs.log import path_of

        check_names(recording.names, "inputs")
        self.recorded_ticks = len(recording.values) - recording.separating_ticks
        self.recording = dataclasses.replace(recording, values=recording.values[: timing.steps or None])
        self.values = self.recording.values
        self.steps = len(self.values)
        self.quality = tuple(recording.notes)
        self.digest = self.recording.digest
        paths = [path_of(source) for source in settings.file]
        absolute_paths = [None if path is None else absolute(path, timing.folder) for path in paths]
        self.resolved = {"file": _sources_written(absolute_paths)}
        header = recording.header
        log: LogFormat = {
            "time": [header.names[column] for column in header.clock],
            "reading": recording.reading.given(),
            "found": header.reading,
            "averaged": recording.dt_given,
        }
        if settings.holidays:
            from simkit.logs.calendar import holiday_days

            log["holidays"] = holiday_days(
                settings.holidays, recording.time, self.steps, timing.folder, settings.date_order
            )
            if locate(settings.holidays, timing.folder).is_file():
                self.resolved["holidays"] = absolute(settings.holidays, timing.folder)
        targets = len(settings.target)
        self.context = Context(
            targets=tuple(recording.names[:targets]),
            inputs=tuple(recording.names[targets:]),
            known_ahead=settings.known_inputs(recording),
            time=recording.time,
            log=log,
        )

    def start(self, replication: Replication) -> Simulation:
        replication.events += [(tick, "new recording") for tick in self.recording.starts[1:]]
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
