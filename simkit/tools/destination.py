"""Where a command's result goes."""

import os
from collections.abc import Iterable
from pathlib import Path

from simkit.core.files import check_destination, check_sources, unused_folder
from simkit.tools.reporting import expect_report

Out = str | os.PathLike[str] | bool | None  # True is a new folder under reports/


def destination(
    out: Out, name: str, overwrite: bool, sources: Iterable[object] = (), has_report: bool = True
) -> Path | None:
    """Return the folder, once it is known to be free and to hold none of the `sources`, and get ready to write there.

    Return None if nothing is to be written.
    """
    if out is None or out is False:
        return None
    folder = unused_folder(name) if out is True else Path(out)
    check_sources(folder, sources)
    check_destination(folder, overwrite)
    if has_report:
        expect_report()
    return folder
