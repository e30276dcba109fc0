"""What the tools on a log share: opening it, and saying where a result came from."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypedDict

from simkit.core.config.documents import Document
from simkit.core.config.settings import as_list
from simkit.core.files import versions
from simkit.environments.replay import LogSimulator, ReplayedLog
from simkit.interfaces.environment import Timing
from simkit.logs.log import Log, path_of
from simkit.logs.options import Reading
from simkit.logs.recording import Recording
from simkit.reports.summaries import LogProvenance

if TYPE_CHECKING:
    import pandas as pd

Columns = str | int | Sequence[str | int]
OneLog: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Log"
LogSource: TypeAlias = "OneLog | Sequence[OneLog]"  # several are recordings of the same signals


class ReadingOptions(TypedDict, total=False):
    """The keywords for how a log is read, which `read_log` describes. None leaves one at its default."""

    missing: str | float | Sequence[str | float] | None
    time_unit: str | None
    encoding: str | None
    separator: str | None
    decimal: str | None
    date_order: str | None
    timezone: str | None
    sheet: str | None


class SteppedReading(ReadingOptions, total=False):
    """The same with the log's step, as a command passes them on."""

    dt: float | str | None


class TimedReading(SteppedReading, total=False):
    """The same with its column of times too."""

    time: Columns | None


class ForecastingOptions(ReadingOptions, total=False):
    """The keywords for reading a log that is to be forecast."""

    holidays: str | None  # a country's code, or a file of dates


def _given(options: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in options.items() if value is not None}


def reading_of(options: Mapping[str, object]) -> Reading:
    """From a tool's keywords."""
    with Document({}).located():
        return Reading.model_validate(_given(options))


def replayed(
    log: LogSource, dt: float | str | None, settings: Mapping[str, object], partial: bool = False
) -> LogSimulator:
    """A log as agents meet it. `settings` are the keys of a `log` environment."""
    with Document({}).located():
        environment = ReplayedLog.model_validate({"file": log, **_given(settings)})
        recording = environment.recording(Path(), dt, partial)
        return LogSimulator(environment, recording, Timing(recording.time.dt, 0))


def log_label(log: LogSource) -> str:
    """What a result calls a log."""
    path = path_of(as_list(log)[0])
    return Path(path).name if path else "DataFrame"


def log_paths(log: "LogSource | Sequence[OneLog | None]") -> list[str]:
    """The files that a result is made from, and so must not replace."""
    return [path for path in map(path_of, as_list(log)) if path]


def rerun_command(name: str, log: LogSource, /, **options: object) -> str:
    """The command that does the same again."""
    sources = as_list(log)
    if isinstance(first := sources[0], Log):
        options = {"time": first.time, "dt": first.dt, **first.table.reading.given(), **_given(options)}
    words = ["simkit", name, *(path_of(source) or "LOG" for source in sources)]
    for key, value in _given(options).items():
        values = [str(item) for item in as_list(value)]
        if key != "missing" and values:
            values = [",".join(values)]
        for text in values:
            words += [f"--{key.replace('_', '-')}", text]
    return shlex.join(words)


def provenance(recording: Recording, rerun: str) -> LogProvenance:
    """What the summary of any command on a log says of its source."""
    return LogProvenance(
        dt=recording.time.dt,
        time=recording.time.written(),
        data_quality=recording.notes,
        data_hash=recording.digest,
        versions=versions(),
        rerun=rerun,
    )
