"""Saying where a user's own code went wrong."""

import sysconfig
import traceback
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]


def is_users_file(file: str) -> bool:
    libraries = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]
    is_compiled_source = file.endswith((".pyx", ".pxi"))  # of a library, by a path from its own build
    return not is_compiled_source and not any(Path(file).is_relative_to(folder) for folder in libraries)


def place_of(error: BaseException) -> str:
    """The file and line of the user's own code at which an error arose, or nothing if none is involved."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users_file(frame.filename):
            return f"{frame.filename}, line {frame.lineno}"
    return ""


def describe_error(error: BaseException) -> str:
    """Its type and message, and its place in the user's code."""
    place = place_of(error)
    description = f"{type(error).__name__}: {error!s:.300}"
    return f"{description} (at {place})" if place else description
