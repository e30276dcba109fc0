"""What the workflows on a log share: opening it, and saying where a result came from."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simkit.core.config.documents import Document
from simkit.core.config.settings import as_list
from simkit.core.files import versions
from simkit.environments.replay import Log, LogSimulator
from simkit.interfaces.environment import Timing
from simkit.studies.scenario import Scenario

Columns = str | int | Sequence[str | int]


def open_log(
    log: Any, dt: float | str | None, partial: bool = False, kind: type[Log] = Log, **settings: Any
) -> tuple[dict[str, Any], LogSimulator]:
    """A log's settings as a scenario's top level would hold them, and the log itself."""
    environment = {"type": "log", "file": log, **{key: value for key, value in settings.items() if value is not None}}
    content = {"environment": environment, **({} if dt is None else {"dt": dt})}
    with Document(content).located():
        period = Scenario.model_validate({**content, "agents": {"any": "persistence"}}).period
        return content, LogSimulator(
            kind.model_validate(environment), Timing(period, 0, dt_given=dt is not None), partial
        )


def log_label(log: Any) -> str:
    first = as_list(log)[0]
    return Path(first).name if isinstance(first, str | os.PathLike) else "DataFrame"


def rerun_command(name: str, log: Any, **options: Any) -> str:
    """The command that does the same again."""
    words = ["simkit", name, *(os.fspath(own) if isinstance(own, str | os.PathLike) else "LOG" for own in as_list(log))]
    for key, value in options.items():
        values = [] if value is None else [*map(str, as_list(value))]
        for text in values if key == "missing" else [",".join(values)] * bool(values):
            words += [f"--{key.replace('_', '-')}", text]
    return shlex.join(words)


def provenance(simulator: LogSimulator, dt_given: bool, rerun: str) -> dict[str, Any]:
    """What the summary of any command on a log says of its source."""
    context = simulator.context
    return {
        "dt": context.dt,
        "time": dataclasses.replace(context.time, timed=context.time.timed or dt_given).written(),
        "data_quality": list(simulator.quality),
        "data_hash": simulator.digest,
        "versions": versions(),
        "rerun": rerun,
    }
