"""Writing a result's report, in a process that has loaded Matplotlib while the result was being worked out."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from simkit.studies.forking import Standby, may_fork

if TYPE_CHECKING:
    from simkit.tools.result import WorkflowResult

_standby: Standby | None = None


def _get_ready() -> None:
    from simkit.reports.page import warm_up

    warm_up()


def expect_report() -> None:
    """Start the process that will write the next report, where forking is allowed."""
    global _standby
    if may_fork() and _standby is None:
        importlib.import_module("pandas")  # both processes need it
        _standby = Standby(_get_ready)


def _write_report(result: "WorkflowResult", folder: Path) -> None:
    from simkit.reports.page import write_page

    if page := result.page():
        write_page(folder, page, result.summary)


@contextmanager
def writing_report(result: "WorkflowResult", folder: Path) -> Iterator[None]:
    """Write report.html and its figures by the end of this context, in which the other files can be written."""
    global _standby
    standby = _standby
    _standby = None
    try:
        if standby and (portable := result.portable()) is not None:
            standby.begin(functools.partial(_write_report, portable, folder))
        elif standby:
            standby.stop()
        yield
        if not (standby and standby.succeeds()):
            _write_report(result, folder)
    finally:
        if standby:
            standby.stop()
