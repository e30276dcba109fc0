"""When the plant of a log changed, and what changed."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from simkit.agents.detectors.detector import USUAL_INTERVAL
from simkit.agents.detectors.hindsight import FEWEST_ROWS, changes_of_targets, step_responses, told
from simkit.compiling.fields import Floats
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, under
from simkit.core.config.times import seconds
from simkit.core.files import FORMAT
from simkit.interfaces.alarms import Change
from simkit.interfaces.context import Context
from simkit.methods.threads import one_blas_thread
from simkit.reports.summaries import ChangeEntry, ChangesSummary
from simkit.tools.destination import Out, destination
from simkit.tools.logs import (
    Columns,
    LogSource,
    ReadingOptions,
    log_label,
    log_paths,
    provenance,
    replayed,
    rerun_command,
)
from simkit.tools.table_result import TableResult

if TYPE_CHECKING:
    from simkit.reports.page import Page


class Changes(TableResult):
    """What `changes` found: a DataFrame with a row for each change, which also has a `summary` and can `plot`.

    Examples
    --------
    >>> len(simkit.changes("example:worn", "level", ["valve"]))
    1
    """

    file_name = "changes.csv"
    summary: ChangesSummary
    drawn: tuple[list[tuple[str, Change]], Floats, Context]  # each change with its target, and the log

    def page(self) -> "Page":
        from simkit.reports.change_report import change_page

        found, values, context = self.drawn
        responses = step_responses(values, context, [change for name, change in found if name == context.targets[0]])
        return change_page(self.summary, context.signals, values, [change for _, change in found], responses)


@one_blas_thread
def changes(
    log: LogSource,
    target: Columns,
    inputs: Columns = (),
    out: Out = None,
    *,
    time: Columns | None = None,
    dt: float | str | None = None,
    false_alarm_interval: float | str | None = None,
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Changes:
    """Find when the plant of a log changed, and what changed.

    Parameters
    ----------
    log
        A file or a DataFrame.
    target
        The columns whose changes are sought: in how each follows its own past and the inputs.
    inputs
        The columns that drive them.
    out
        The folder for the report. Nothing is written without it.
    time, dt
        The time column, and the step of the rows if they have no times.
    false_alarm_interval
        The least mean time between false alarms. By default it is 20,000 ticks.
    overwrite
        Whether an earlier result in `out` may be replaced.
    **reading
        The options for reading a log.

    Returns
    -------
    Changes
        A row for each change, in order: the fields of a `Change`, its `target`, and its `time` if the log has times.

    Examples
    --------
    >>> simkit.changes("example:worn", "level", ["valve"])["kind"].tolist()
    ['gain']
    """
    label = log_label(log)
    folder = destination(out, f"{Path(label).stem}-changes", overwrite, log_paths(log))
    simulator = replayed(log, dt, {"target": target, "inputs": inputs, "time": time, **reading})
    context = simulator.context
    values = simulator.values
    if (rows := int((~np.isnan(values[:, 0])).sum())) < FEWEST_ROWS:
        raise InputError(
            f"{label}: {context.targets[0]} has only {rows} rows, too few to see a change in; give at least "
            f"{FEWEST_ROWS}."
        )
    with Document({}).located(), under("false_alarm_interval"):
        interval = seconds(false_alarm_interval or f"{USUAL_INTERVAL} ticks", context.dt) / context.dt
    found = changes_of_targets(values, context, interval)
    table = pd.DataFrame([change for _, change in found], columns=list(Change._fields)).assign(
        target=[name for name, _ in found]
    )
    if context.time.anchors:
        table["time"] = [context.time.stamp(change.step) for _, change in found]
    verdict, *advice = told([change for _, change in found], context.time, 10) or [
        f"No change was found in {rows:,} rows."
    ]
    options = {"target": target, "inputs": inputs, "time": time, "dt": dt, "false_alarm_interval": false_alarm_interval}
    entries: list[ChangeEntry] = table.astype(object).where(table.notna(), None).to_dict("records")
    summary: ChangesSummary = {
        "format": FORMAT,
        "kind": "changes",
        "name": f"Changes of {', '.join(context.targets)} in {label}"[:200],
        "verdict": verdict,
        "advice": advice,
        "changes": entries,
        **provenance(simulator.recording, rerun_command("changes", log, **options, **reading)),
    }
    return Changes.of(table, summary, found, values, context).saved(folder, overwrite, log_paths(log))
