"""The scenarios and the simulated logs that come with simkit."""

import os
from pathlib import Path
from typing import TypeVar

from simkit.core.config.errors import InputError, suggest

PREFIX = "example:"
_Source = TypeVar("_Source")


def examples() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = next(path for path in (package / "scenarios", package.parent / "scenarios") if any(path.glob("*.yaml")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def example_logs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(examples()["drifting_offset"].with_name("logs").glob("*.csv"))}


def shipped(source: _Source, is_log: bool) -> _Source | Path:
    """The path that `example:NAME` stands for. Any other source is returned as it is."""
    if not isinstance(source, str | os.PathLike) or not str(source).startswith(PREFIX):
        return source
    known = example_logs() if is_log else examples()
    name = str(source).removeprefix(PREFIX)
    if name not in known:
        raise InputError(f"There is no example {name}; {suggest(name, known)}")
    return known[name]
