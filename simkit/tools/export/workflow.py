"""A trained agent as C."""

import copy
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from simkit.core.config.errors import InputError, argument
from simkit.core.files import FORMAT, versions
from simkit.core.simulation.streaming import Streaming
from simkit.tools.deploy import load_agent
from simkit.tools.destination import Out, destination
from simkit.tools.export.building import host_compiler
from simkit.tools.export.package import check_exportable, write_package
from simkit.tools.result import SummaryResult

if TYPE_CHECKING:
    import pandas as pd

    from simkit.studies.evaluation.record import StudyRecord


class Export(SummaryResult):
    """The summary of an export, as `export` returns it. `save` writes the C again, into another folder.

    Examples
    --------
    >>> exported = simkit.export(simkit.make_agent("nlms"), "firmware")
    >>> exported["ram_bytes"] < 10_000
    True
    """

    def __init__(self, agent: Streaming, prefix: str, fmu: bool) -> None:
        super().__init__(format=FORMAT, kind="export", type=agent.settings.type, versions=versions())
        self.agent = agent
        self.prefix = prefix
        self.fmu = fmu

    def table(self) -> "pd.DataFrame":
        """Return the plain facts of its summary, a row for each."""
        from simkit.tools.tables import Table

        facts = {key: value for key, value in self.items() if isinstance(value, str | int | float) and key != "verdict"}
        return Table({"value": facts})

    def write_files(self, folder: Path) -> None:
        self.update(write_package(self.agent, folder, versions()["simkit"], self.prefix, self.fmu))
        forms = "as C and as an FMU" if self.fmu else "as C"
        written = f"Wrote {self['type']} {forms}, in {self['ram_bytes']:,} bytes of RAM."
        tested = "It passed its self-test." if self["self_tested"] else "No compiler was found to run its self-test."
        self["verdict"] = " ".join([written, tested, *self["limits"]])


def export(
    agent: "Streaming | StudyRecord | str | os.PathLike[str]",
    out: Out = True,
    overwrite: bool = False,
    *,
    prefix: str = "agent",
    fmu: bool = False,
) -> Export:
    """Write a trained agent as C99, with an example, a self-test and a page.

    Parameters
    ----------
    agent : Agent, Controller, ChangeWatcher, Result or path
        An agent, or the path of a saved one. Of a result or its folder, the winner is taken.
    out : path or bool
        The folder. True chooses one under `reports/`.
    overwrite : bool
        Whether an earlier export there may be replaced.
    prefix : str
        What the public names in the C begin with.
    fmu : bool
        Whether to add an FMI 2 co-simulation unit, which needs a C compiler.

    Returns
    -------
    Export
        A summary, with `ram_bytes` and whether the C was `self_tested`.

    Examples
    --------
    >>> pid = simkit.make_agent({"type": "pid", "gain": 2.0, "integral_time": 30}, limits={"low": 0, "high": 100})
    >>> simkit.export(pid, "firmware")["self_tested"]
    True
    """
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(f"The prefix is {prefix!r:.60}; give a letter, and then up to 39 letters, digits or _.")
    if fmu and not host_compiler():
        raise InputError(
            f"{argument('fmu')} needs a C compiler; install gcc or clang, or leave it out for the C alone."
        )
    trained = load_agent(agent) if isinstance(agent, str | os.PathLike) else getattr(agent, "winner", agent)
    if not isinstance(trained, Streaming):
        raise InputError(f"A {type(agent).__name__} cannot be exported; give an agent, a saved one, or a result.")
    check_exportable(trained)
    sources = [agent, getattr(agent, "folder", None)]
    folder = destination(out or True, f"{trained.settings.type}-c", overwrite, sources, has_report=False)
    return Export(copy.deepcopy(trained), prefix, fmu).saved(folder, overwrite, sources)
