"""Compare a sensible set of agents on a log, with no scenario."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simkit.agents.detectors.detector import ChangeDetector
from simkit.compiling.helper import compiling_ahead
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument
from simkit.core.config.settings import as_list
from simkit.core.simulation.detector import ChangeWatcher
from simkit.environments.replay import LogSimulator
from simkit.methods.threads import one_blas_thread
from simkit.studies.forecasting import Forecasting
from simkit.studies.scenario import Scenario
from simkit.studies.workers import Workers
from simkit.tools.destination import Out, destination
from simkit.tools.logs import Columns, log_label, replayed
from simkit.tools.run import run_opened
from simkit.tools.study_result import Result

FEWEST_ROWS = 30
LONGEST_CYCLE = 10_000  # rows; a day of ten-second rows is within it


def _agents(simulator: LogSimulator, period: int | None) -> dict[str, Any]:
    """The competitors. Nothing here looks at the log's values."""
    context = simulator.context
    if period is None and context.time.dated:
        period = next(
            (cycle for cycle in context.time.cycles() if cycle <= min(LONGEST_CYCLE, simulator.steps - 1)), None
        )
    model: dict[str, Any] = {"seasons": [period] if period else []}
    if context.known_ahead:
        model |= {"nk": dict.fromkeys(context.known_ahead, 0), "nb": dict.fromkeys(context.known_ahead, 3)}
    regressions: dict[str, Any] = {
        "least_squares": {"type": "exponential_forgetting", "forgetting": 1.0},
        "rls_0.98": {"type": "exponential_forgetting"},
        "partial": {"type": "partial_forgetting"},
        "directional": {"type": "directional_forgetting"},
        "variable": {"type": "variable_forgetting"},
    }
    agents = {"auto": {"type": "auto", "seasons": model["seasons"]}, "persistence": {"type": "persistence"}}
    if period:
        agents["seasonal_naive"] = {"type": "seasonal_naive", "period": period}
    return agents | {name: {**settings, "model": model} for name, settings in regressions.items()}


@one_blas_thread
def compare(
    log: Any,
    target: Columns,
    inputs: Columns = (),
    *,
    known_ahead: Columns = (),
    time: Columns | None = None,
    period: int | None = None,
    horizons: int | Sequence[int] = 1,
    dt: float | str | None = None,
    out: Out = None,
    overwrite: bool = False,
    **reading: Any,
) -> Result:
    """Rank forecasters on a file, a DataFrame, or a list of recordings.

    `target`, `inputs`, `known_ahead` and `time` name columns, or number them from 1. `period` is the rows in a cycle,
    and `horizons` the ticks ahead. `dt` is a grid for uneven times. `reading` takes the other keys of a `log`, such as
    `missing`. Nothing is written without `out`, and an earlier result is replaced only with `overwrite`.
    """
    label = log_label(log)
    if out is not True:
        destination(out, label, overwrite)
    if period is not None and period < 2:
        raise InputError(f"{argument('period')} is {period}; a cycle is at least 2 rows long.")
    columns = {"target": target, "inputs": inputs or as_list(known_ahead), "known_ahead": known_ahead, "time": time}
    settings: dict[str, Any] = {key: value for key, value in (columns | reading).items() if value is not None}
    simulator = replayed(log, dt, **settings)
    content: dict[str, Any] = {"environment": {"type": "log", "file": log, **settings}}
    if simulator.recording.dt_given:
        content["dt"] = dt or simulator.context.dt
    if (rows := int((~np.isnan(simulator.values[:, 0])).sum())) < FEWEST_ROWS:
        name = simulator.context.targets[0]
        raise InputError(f"{label}: {name} has only {rows} rows, too few to compare on; give at least {FEWEST_ROWS}.")
    name = f"{', '.join(simulator.context.targets)} in {label}"[:200]
    document = Document({"name": name, "horizons": horizons, **content, "agents": _agents(simulator, period)})
    with document.located():
        study = Forecasting(Scenario.model_validate(document.content), simulator)

    def changes() -> dict[str, Any]:
        from simkit.agents.detectors.hindsight import changes_of_targets, told  # slow, and the compiling need not wait

        found = [own for _, own in changes_of_targets(simulator.values, simulator.context, most=3)]
        return {"changes": told(found, study.context.time, 2)}

    with compiling_ahead([*study.parts, ChangeWatcher(ChangeDetector(), study.context).loop.state.agents]):
        return run_opened(document, study, out, Workers(), overwrite=overwrite, extra=changes)
