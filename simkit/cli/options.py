"""Arguments that several commands share, and the text that they hold."""

import functools
import inspect
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from simkit.core.config.errors import InputError
from simkit.core.examples import shipped


def shipped_logs(paths: list[Path]) -> list[Path]:
    return [shipped(path, is_log=True) for path in paths]


def _shipped_scenario(path: Path) -> Path:
    return shipped(path, is_log=False)


Scenario = Annotated[Path, Argument(help="A scenario file, or example:NAME.", callback=_shipped_scenario)]
Out = Annotated[Path | None, Option(help="The result folder. By default, a new one under reports/.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
Json = Annotated[bool, Option("--json", help="Print the summary alone, as JSON.")]
Seed = Annotated[int | None, Option(help="The random seed, in place of the scenario's.")]
Replications = Annotated[int | None, Option(help="The number of runs, in place of the scenario's.")]
Workers = Annotated[int | None, Option(help="Cores to use. By default, all.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE", help="Run this Python file, which registers your own types.")
]

Logs = Annotated[
    list[Path], Argument(metavar="LOG...", help="A log, or several recordings of one plant.", callback=shipped_logs)
]
Inputs = Annotated[str | None, Option(metavar="COL,…", help="Columns that help to explain the target.")]
KnownAhead = Annotated[str | None, Option(metavar="COL,…", help="Inputs whose future values are known.")]
MaxSensitivity = Annotated[float, Option(help="The bound on the settings' peak sensitivity. Lower is more robust.")]
Dcs = Annotated[str | None, Option(metavar="NAME", help="The system to give settings for, such as deltav or series.")]
Span = Annotated[str | None, Option(metavar="LOW,HIGH", help="The measurement's range, for a system in per cent.")]
OutputRange = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="The controller output's scale, such as 0,255, if it is not per cent.")
]
Scan = Annotated[
    str | None, Option(metavar="TIME", help="That system's scan period. By default, up to the log's step.")
]
Holidays = Annotated[str | None, Option(metavar="COUNTRY_OR_FILE", help="Such as US or DE-BY, or a file of dates.")]

# How a log is read, by the keywords that the workflows take.
_READING = {
    "time": Annotated[str | None, Option(metavar="COL", help="The column of times, or DATE,TIME.")],
    "time_unit": Annotated[
        str | None,
        Option(metavar="UNIT", help="The unit of numeric times: ms, s, min, h, day, epoch-s, epoch-ms or excel."),
    ],
    "dt": Annotated[str | None, Option("--dt", help="The step, such as 5min, if times are uneven or absent.")],
    "missing": Annotated[list[str] | None, Option(metavar="VALUE", help="A number that means missing.")],
    "encoding": Annotated[str | None, Option(help="The encoding of a file that is not UTF-8, such as cp1252.")],
    "separator": Annotated[str | None, Option(help="The separator between columns, if it is not found.")],
    "decimal": Annotated[str | None, Option(help="The decimal mark, where 1,234 leaves it open.")],
    "date_order": Annotated[str | None, Option(help="dmy or mdy, where 01/02/2024 leaves it open.")],
    "timezone": Annotated[str | None, Option(help="The zone of local times, such as Europe/Paris.")],
    "sheet": Annotated[str | None, Option(help="The sheet of a workbook.")],
}


def reads_logs(*without: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options for reading a log. It gets those that were used as its `**reading`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *declared, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in _READING.items()
            if name not in without
        ]
        parameters = [*declared, *added]

        @functools.wraps(command)
        def call(**given: Any) -> None:
            if "time" not in without:
                given["time"] = columns(given["time"])
            command(**{name: value for name, value in given.items() if value or name not in _READING})

        # Typer reads these two to find the options.
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def columns(text: str | None) -> list[str]:
    """Names between commas. A comma inside brackets or double quotes is part of a name."""
    import re

    return [name.strip().strip('"') for name in re.findall(r'(?:"[^"]*"|\([^)]*\)|\[[^\]]*\]|[^,])+', text or "")]


def values(text: str, option: str) -> list[Any]:
    """Values between commas, read as YAML."""
    from simkit.core.config.documents import parse_yaml

    parsed = parse_yaml(f"[{text}]", Path(option))
    if not isinstance(parsed, list):
        raise InputError(f"{option} is {text}; give values between commas.")
    return parsed


def numbers(text: str | None, option: str) -> list[float] | None:
    """Finite numbers between commas."""
    if not text:
        return None
    given = values(text, option)
    finite = [number for number in given if isinstance(number, int | float) and abs(number) < float("inf")]
    if len(finite) < len(given):
        raise InputError(f"{option} is {text}; give numbers between commas.")
    return finite


def assignments(texts: list[str] | None, option: str, form: str) -> dict[str, str]:
    for text in texts or []:
        if "=" not in text:
            raise InputError(f"{option} is {text}; write it as {form}.")
    return dict(text.split("=", 1) for text in texts or [])


def load_plugins(paths: list[Path] | None) -> str:
    """Returns the same options as text, for the command that reruns a result."""
    if not paths:
        return ""
    from simkit.core.config.registry import load_plugin

    for path in paths:
        load_plugin(path)
    return "".join(f" --plugin {shlex.quote(str(path.resolve()))}" for path in paths)
