"""A trained agent as C."""

import copy
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simkit.core.config.errors import InputError, argument
from simkit.core.files import FORMAT, versions
from simkit.tools.deploy import load_agent
from simkit.tools.destination import Out, destination
from simkit.tools.export.building import host_compiler
from simkit.tools.export.package import check_exportable, write_package
from simkit.tools.result import SummaryResult

if TYPE_CHECKING:
    import pandas as pd


class Export(SummaryResult):
    """The summary of an export. `save` writes the C again, into another folder."""

    def __init__(self, agent: Any, prefix: str, fmu: bool) -> None:
        super().__init__(format=FORMAT, kind="export", type=agent.settings.type, versions=versions())
        self.agent, self.prefix, self.fmu = agent, prefix, fmu

    def table(self) -> "pd.DataFrame":
        """Return the plain facts of its summary, a row for each."""
        from simkit.tools.tables import Table

        facts = {key: value for key, value in self.items() if isinstance(value, str | int | float) and key != "verdict"}
        return Table({"value": facts})

    def write_files(self, folder: Path) -> None:
        self.update(write_package(self.agent, folder, versions()["simkit"], self.prefix, self.fmu))
        tested = "It passed its self-test." if self["self_tested"] else "No compiler was found to run its self-test."
        sentences = [
            f"Wrote {self['type']} as C{' and as an FMU' * self.fmu}, in {self['ram_bytes']:,} bytes of RAM.",
            tested,
            *self["limits"],
        ]
        self["verdict"] = " ".join(sentences)


def export(agent: Any, out: Out = True, overwrite: bool = False, *, prefix: str = "agent", fmu: bool = False) -> Export:
    """Write an `agent` as C99 into the folder `out`, with an example, a self-test and a page.

    It may be a streaming agent, a saved one's path, or a result or its folder, whose winner is taken. The C's public
    names begin with the `prefix`. `fmu` adds a co-simulation unit. An earlier export is replaced only with `overwrite`.
    """
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(f"The prefix is {prefix!r:.60}; give a letter, and then up to 39 letters, digits or _.")
    if fmu and not host_compiler():
        raise InputError(
            f"{argument('fmu')} needs a C compiler; install gcc or clang, or leave it out for the C alone."
        )
    trained = load_agent(agent) if isinstance(agent, str | os.PathLike) else getattr(agent, "winner", agent)
    if not hasattr(trained, "loop"):
        raise InputError(f"A {type(agent).__name__} cannot be exported; give an agent, a saved one, or a result.")
    check_exportable(trained)
    sources = [agent, getattr(agent, "folder", None)]
    folder = destination(out or True, f"{trained.settings.type}-c", overwrite, sources)
    return Export(copy.deepcopy(trained), prefix, fmu).saved(folder, overwrite, sources)
