"""Compare a sensible set of agents on a log, with no scenario."""

from collections.abc import Sequence
from typing import Unpack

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
from simkit.tools.logs import Columns, ForecastingOptions, LogSource, log_label, replayed
from simkit.tools.run import run_opened
from simkit.tools.study_result import Result

FEWEST_ROWS = 30
LONGEST_CYCLE = 10_000  # rows; a day of ten-second rows is within it


MOST_CHANGES = 3  # that are looked for in each target
CHANGES_TOLD = 2  # in the summary


def _usual_period(simulator: LogSimulator) -> int | None:
    """The first cycle of the calendar that a log with dates is long enough for."""
    time = simulator.context.time
    longest = min(LONGEST_CYCLE, simulator.steps - 1)
    return next((cycle for cycle in time.cycles() if cycle <= longest), None) if time.dated else None


def _agents(simulator: LogSimulator, period: int | None) -> dict[str, dict[str, object]]:
    """The competitors. Nothing here looks at the log's values."""
    known_ahead = simulator.context.known_ahead
    period = period or _usual_period(simulator)
    seasons = [period] if period else []
    model: dict[str, object] = {"seasons": seasons}
    if known_ahead:
        model |= {"nk": dict.fromkeys(known_ahead, 0), "nb": dict.fromkeys(known_ahead, 3)}
    regressions: dict[str, dict[str, object]] = {
        "least_squares": {"type": "exponential_forgetting", "forgetting": 1.0},
        "rls_0.98": {"type": "exponential_forgetting"},
        "partial": {"type": "partial_forgetting"},
        "directional": {"type": "directional_forgetting"},
        "variable": {"type": "variable_forgetting"},
    }
    agents: dict[str, dict[str, object]] = {
        "auto": {"type": "auto", "seasons": seasons},
        "persistence": {"type": "persistence"},
    }
    if period:
        agents["seasonal_naive"] = {"type": "seasonal_naive", "period": period}
    return agents | {name: {**settings, "model": model} for name, settings in regressions.items()}


@one_blas_thread
def compare(
    log: LogSource,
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
    **reading: Unpack[ForecastingOptions],
) -> Result:
    """Rank a standard set of forecasters on a log, with no scenario.

    Parameters
    ----------
    log : path, DataFrame or Log, or a list of them
        A file, `"example:NAME"`, or a table. A list holds several recordings of the same signals.
    target, inputs : str, int or list
        The columns to forecast, and those that explain them: by name, or numbered from 1.
    known_ahead : str, int or list
        The inputs whose future values are known when a forecast is made.
    time : str, int or list, optional
        The column or columns with the time.
    period : int, optional
        The rows in a cycle. By default it is a day or a week, if the log has dates.
    horizons : int or sequence of int
        How many ticks ahead to forecast.
    dt : float or str, optional
        The step of the grid that uneven times are put onto, in seconds or as text such as `"5min"`.
    out : path or bool, optional
        A folder for the result and its report. True chooses one under `reports/`. Without it, nothing is written.
    overwrite : bool
        Whether an earlier result in that folder may be replaced.
    **reading
        How to read the file, as in `read_log`.

    Returns
    -------
    Result
        The verdict, the scores and the trained agents.

    Examples
    --------
    >>> result = simkit.compare("example:tank", target="level", inputs="valve", time="time")
    >>> "persistence" in result.best
    False
    """
    label = log_label(log)
    if out is not True:
        destination(out, label, overwrite)
    if period is not None and period < 2:
        raise InputError(f"{argument('period')} is {period}; a cycle is at least 2 rows long.")
    columns = {"target": target, "inputs": inputs or as_list(known_ahead), "known_ahead": known_ahead, "time": time}
    settings = {key: value for key, value in {**columns, **reading}.items() if value is not None}
    simulator = replayed(log, dt, settings)
    content: dict[str, object] = {"environment": {"type": "log", "file": log, **settings}}
    if simulator.recording.dt_given:
        content["dt"] = dt or simulator.context.dt
    rows = np.count_nonzero(~np.isnan(simulator.values[:, 0]))
    if rows < FEWEST_ROWS:
        name = simulator.context.targets[0]
        raise InputError(f"{label}: {name} has only {rows} rows, too few to compare on; give at least {FEWEST_ROWS}.")
    name = f"{', '.join(simulator.context.targets)} in {label}"[:200]
    document = Document({"name": name, "horizons": horizons, **content, "agents": _agents(simulator, period)})
    with document.located():
        study = Forecasting(Scenario.model_validate(document.content), simulator)

    def changes() -> dict[str, list[str]]:
        from simkit.agents.detectors.hindsight import changes_of_targets, told  # slow, and the compiling need not wait

        found = [change for _, change in changes_of_targets(simulator.values, simulator.context, most=MOST_CHANGES)]
        return {"changes": told(found, study.context.time, CHANGES_TOLD)}

    with compiling_ahead([*study.parts, ChangeWatcher(ChangeDetector(), study.context).loop.state.agents]):
        return run_opened(document, study, out, Workers(), overwrite=overwrite, extra=changes)
