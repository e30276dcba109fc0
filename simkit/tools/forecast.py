"""Forecast past the end of a log."""

import copy
import logging
import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

import pandas as pd

from simkit.core.config.errors import InputError, argument
from simkit.core.config.settings import as_list
from simkit.core.files import FORMAT, versions
from simkit.environments.replay import locate
from simkit.logs.categories import groups
from simkit.logs.log import Log, open_log
from simkit.logs.options import Reading
from simkit.logs.quality import quality_columns
from simkit.reports.summaries import ForecastSource, ForecastSummary
from simkit.studies.workers import Progress, Workers, mapped
from simkit.tools.continuation import Continuation
from simkit.tools.destination import Out, destination
from simkit.tools.logs import Columns, ForecastingOptions, LogSource, log_label, log_paths, reading_of, rerun_command
from simkit.tools.table_result import TableResult

if TYPE_CHECKING:
    import distributed

    from simkit.reports.page import Page

MOST_NAMED = 5  # series, in a sentence


class ForecastOptions(ForecastingOptions, total=False):
    """The further keywords of `forecast`."""

    horizon: int
    agent: object
    known_ahead: Columns
    time: Columns | None
    dt: float | str | None


class SeriesOptions(ForecastOptions):
    """All that a `Continuation` needs beside its log."""

    target: Columns | None
    inputs: Columns


class _Group(NamedTuple):
    key: Hashable
    forecasts: pd.DataFrame | str  # or why there are none
    end: float | None = None  # what the log's clock read at its last target
    end_text: str = ""
    dt: float = 0.0


def _forecast_group(key: Hashable, log: Log, options: SeriesOptions) -> _Group:
    options = options.copy()
    try:
        options["agent"] = copy.deepcopy(options.get("agent", "auto"))
        continuation = Continuation(log, **options)
        forecasts = pd.DataFrame(continuation.rows())
    except (InputError, ArithmeticError, ValueError) as error:
        return _Group(key, str(error))
    time = continuation.agent.context.time
    if not time.anchors:
        return _Group(key, forecasts)
    last = continuation.agent.tick
    return _Group(key, forecasts, time.reading(last)[0], time.moment_text(last), time.dt)


def _ended_early(name: str, found: list[_Group]) -> list[str]:
    """A sentence on the series whose forecasts are for times that others have already passed."""
    latest = max((group.end for group in found if group.end is not None), default=0.0)
    early = [group for group in found if group.end is not None and latest - group.end > group.dt / 2]
    if not early:
        return []
    listed = ", ".join(f"{name} {group.key} at {group.end_text}" for group in early[:MOST_NAMED])
    more = f", and {len(early) - MOST_NAMED:,} more" if len(early) > MOST_NAMED else ""
    return [f"{len(early):,} series ended early, so the forecasts are for times that are past: {listed}{more}."]


def _split(log: LogSource, by: str | int, options: SeriesOptions) -> tuple[str, int, Iterator[tuple[Hashable, Log]]]:
    """The name of the column `by`, the number of its values, and each value with its own log."""
    sources = as_list(log)
    if len(sources) > 1 or options["target"] is None:
        raise InputError(f"{argument('by')} needs one log, and {argument('target')}.")
    wanted = []
    for key in ("target", "inputs", "known_ahead"):
        wanted += as_list(options.get(key) or [])
    reading = reading_of({key: value for key, value in options.items() if key in Reading.model_fields})
    whole = open_log(locate(sources[0], Path()), [by, *wanted], as_list(options.get("time") or []), reading)

    columns = [*map(whole.table.find, wanted), *whole.clock]
    columns += quality_columns(whole.table, columns).values()
    key_column = whole.table.find(by)
    count, tables = groups(whole.table, key_column, columns)
    logs = ((key, Log(table, whole.time, dt=whole.dt)) for key, table in tables)
    return whole.names[key_column], count, logs


def _by_group(log: LogSource, by: str | int, workers: Workers, options: SeriesOptions) -> pd.DataFrame:
    name, count, logs = _split(log, by, options)
    calls = ((key, series, options) for key, series in logs)
    found: list[_Group] = list(mapped(_forecast_group, calls, count, workers))
    failed = {group.key: group.forecasts for group in found if isinstance(group.forecasts, str)}
    if len(failed) == count:
        raise InputError(f"No {name} could be forecast. {next(iter(failed.values()), 'The log has no rows.')}")

    logger = logging.getLogger("simkit")
    for key, reason in failed.items():
        logger.warning("Left out %s %r: %s", name, key, reason)
    advice = _ended_early(name, found)
    for sentence in advice:
        logger.warning("%s", sentence)
    tables = {group.key: group.forecasts for group in found if isinstance(group.forecasts, pd.DataFrame)}
    table = pd.concat(tables, names=[name, None])
    table = table.reset_index(level=0, allow_duplicates=True).reset_index(drop=True)
    table.attrs |= {"failed": failed, "advice": advice}
    return table


class Forecasts(TableResult):
    """Forecasts, as `forecast` returns them: a DataFrame with a row for each signal and tick ahead.

    Its columns are `signal`, the tick as `step`, the `time` if the log has times, the `horizon` in ticks, the `mean`,
    and the 90% interval as `low_90` and `high_90`.

    Examples
    --------
    >>> forecasts = simkit.forecast("example:tank", target="level", time="time")
    >>> bool(forecasts["low_90"][0] < forecasts["mean"][0] < forecasts["high_90"][0])
    True
    """

    file_name = "forecasts.csv"
    summary: ForecastSummary
    drawn: tuple[pd.DataFrame]  # the last of the targets' values

    def page(self) -> "Page":
        from simkit.reports.forecast_report import forecast_page

        return forecast_page(self.summary, self, *self.drawn)


def _advice(table: pd.DataFrame) -> list[str]:
    advice = []
    if closed := int(table["mean"].isna().sum()):
        advice.append(f"{closed:,} of the {len(table):,} fall in hours that the log shows to be closed, and are empty.")
    if closed == len(table):
        advice.append(f"Give a longer {argument('horizon')} to reach the next opening.")
    return advice + table.attrs.get("advice", [])


def forecast(
    log: LogSource,
    target: Columns | None = None,
    inputs: Columns = (),
    *,
    by: str | int | None = None,
    workers: int | None = None,
    scheduler: "distributed.Client | str | None" = None,
    progress: Progress | None = None,
    out: Out = None,
    overwrite: bool = False,
    **options: Unpack[ForecastOptions],
) -> Forecasts:
    """Forecast past the last row of a log that has a target.

    Parameters
    ----------
    log : path, DataFrame or Log, or a list of them
        Rows after the last target give the inputs that are known ahead.
    target, inputs : str, int or list
        The columns to forecast, and those that explain them. A trained agent knows its own.
    by : str or int, optional
        A column whose values each name a series of their own. One that fails is logged and left out, and
        `attrs["failed"]` has the reason.
    workers, scheduler, progress : optional
        Where the series of `by` run, and what is told of it, as in `run`.
    out : path or bool, optional
        A folder for the forecasts and their report. True chooses one under `reports/`.
    overwrite : bool
        Whether an earlier result in that folder may be replaced.
    **options
        `horizon` is how many ticks to forecast, by default 1. `agent` is a type, settings, a trained agent or a saved
        one's path, by default `"auto"`. `known_ahead`, `time`, `dt` and the rest are as in `compare`.

    Returns
    -------
    Forecasts
        A row for each signal and tick ahead.

    Examples
    --------
    >>> forecasts = simkit.forecast("example:tank", target="level", inputs="valve", time="time", horizon=3)
    >>> forecasts["horizon"].tolist()
    [1, 2, 3]
    """
    label = log_label(log)
    asked: SeriesOptions = {"target": target, "inputs": inputs, **options}
    folder = destination(out, f"{Path(label).stem}-forecast", overwrite, log_paths(log))
    if by is None:
        continuation = Continuation(log, **asked)
        table = pd.DataFrame(continuation.rows())
        recent = continuation.recent
        source: ForecastSource = {**continuation.provenance}
    else:
        table = _by_group(log, by, Workers(workers, scheduler, progress), asked)
        recent = pd.DataFrame()
        failed = {str(key): reason for key, reason in table.attrs["failed"].items()}
        source = {"dt": 1.0, "versions": versions(), "data_hash": None, "failed": failed, "rerun": ""}

    if not isinstance(asked.get("agent", ""), str | os.PathLike):
        del asked["agent"]  # a command line cannot name it
    horizon = int(table["horizon"].max())
    source["rerun"] = rerun_command("forecast", log, by=by, **asked)
    summary: ForecastSummary = {
        "format": FORMAT,
        "kind": "forecast",
        "name": f"Forecasts from {label}"[:200],
        "verdict": f"{len(table) // horizon:,} series forecast {horizon:,} tick(s) ahead, with 90% intervals.",
        "advice": _advice(table),
        **source,
    }
    return Forecasts.of(table, summary, recent).saved(folder, overwrite, log_paths(log))
