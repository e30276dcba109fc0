"""The `simkit` command. It turns every failure into a sentence and an exit status."""

import atexit
import errno
import gc
import logging
import os
import sys

from simkit.core.config.errors import InputError
from simkit.studies.forking import allow_forking

FAILURE = 1  # exit statuses
BAD_INPUT = 2
_USERS_PATHS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)


def _fail(message: str, status: int) -> None:
    if os.environ.get("SIMKIT_DEBUG"):
        raise
    print("".join(letter if letter.isprintable() or letter == "\n" else " " for letter in message), file=sys.stderr)
    sys.exit(status)


def _explained(error: OSError) -> str:
    """Return what went wrong, with the cure, and any advice that the command has added as a note."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        place = f" at {error.filename}" if error.filename else ""
        problem = f"The disk is full{place}. No earlier result was harmed; free some space, or choose another --out."
    elif isinstance(error, ChildProcessError):
        problem = str(error)
    else:
        problem = f"{error}. No earlier result was harmed; mend that, and try again."
    return " ".join([problem, *getattr(error, "__notes__", ())])


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # replications use the cores, and the matrices are small
    gc.set_threshold(100_000)  # importing and exiting would otherwise spend a fifth of a short run on collection
    atexit.register(gc.freeze)
    allow_forking()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")  # type: ignore[union-attr]
    logger = logging.getLogger("simkit")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    from simkit.cli.commands import app

    try:
        app()
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except _USERS_PATHS as error:
        _fail(f"{error.filename}: {error.strerror}; check the path and its permissions.", BAD_INPUT)
    except OSError as error:
        _fail(_explained(error), FAILURE)
    except Exception as error:
        _fail(f"simkit failed: {type(error).__name__}: {error!s:.500}\nSet SIMKIT_DEBUG=1 to see where.", FAILURE)
