"""Forecast past the end of a log."""

import copy
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from simkit.agents.detectors.detector import ChangeDetector
from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument, under
from simkit.core.config.registry import AGENTS
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, seconds
from simkit.core.files import FORMAT, versions
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.detector import ChangeWatcher
from simkit.environments.replay import LogSimulator, locate
from simkit.interfaces.forecast import means, quantiles
from simkit.logs.calendar import is_open
from simkit.logs.categories import groups
from simkit.logs.layout import plain_name
from simkit.logs.log import Log, open_log
from simkit.logs.options import Reading
from simkit.logs.quality import quality_columns
from simkit.logs.units import UNKNOWN
from simkit.methods.threads import one_blas_thread
from simkit.studies.workers import Progress, Workers, mapped
from simkit.tools.deploy import load_agent
from simkit.tools.destination import Out, destination
from simkit.tools.logs import Columns, log_label, log_paths, provenance, reading_of, replayed, rerun_command
from simkit.tools.table_result import TableResult

if TYPE_CHECKING:
    from simkit.reports.page import Page

SHOWN = 4  # horizons of the past, in a plot
FEW_ROWS = 30  # with more, the agent itself tells counts from a trend that heads below zero
MOST_NAMED = 5  # series, in a sentence
MOST_RECENT = 100_000  # ticks that the opening hours are learned from


class Continuation:
    """An agent that has been through a log. Last rows without a target give the inputs that are known ahead."""

    def __init__(
        self,
        log: Any,
        target: Columns | None = None,
        inputs: Columns = (),
        *,
        agent: Any = "auto",
        horizon: int = 1,
        alarms: bool = False,
        known_ahead: Columns = (),
        time: Columns | None = None,
        dt: float | str | None = None,
        **reading: Any,
    ) -> None:
        if not 1 <= horizon <= limits.HORIZON:
            raise InputError(f"{argument('horizon')} is {horizon}; it must be from 1 to {limits.HORIZON}.")
        is_saved = isinstance(agent, os.PathLike) or (
            isinstance(agent, str) and Path(agent).exists() and agent not in AGENTS.names()
        )
        trained = load_agent(agent) if is_saved else agent
        if hasattr(trained, "act") or isinstance(trained, ChangeWatcher):
            raise InputError(
                f"{agent}: it is a {trained.settings.role if is_saved else 'controller or a detector'}; "
                "`simkit forecast` needs a forecaster."
            )
        if isinstance(trained, Agent):
            self.agent = trained
            simulator = _further_log(trained, log, target, inputs, time, dt, reading)
        elif target is None:
            raise InputError(f"{argument('target')} is missing; name the column to forecast, or give a saved agent.")
        else:
            inputs = inputs or known_ahead
            simulator = replayed(log, dt, target=target, inputs=inputs, known_ahead=known_ahead, time=time, **reading)
            self.agent = _new_agent(trained, simulator, horizon)
        context, self.horizon, self.header = self.agent.context, horizon, simulator.recording.header
        self.names = simulator.context.targets
        self.reading = simulator.recording.reading
        targets = simulator.values[:, : len(self.names)]
        are_few = np.count_nonzero(~np.isnan(targets), axis=0) < FEW_ROWS
        self.are_counts = np.asarray(are_few & ~((targets < 0) | (targets % 1 > 0)).any(axis=0))
        declared = [*(context.known_ahead or ()), *as_list(known_ahead)]
        self.known = [name for name in context.inputs if name in declared]
        self.planned: Floats = np.empty((0, len(context.signals)))
        self.watcher = ChangeWatcher(ChangeDetector(), context) if alarms else None
        self._first = self._first_tick(simulator)
        self._take(simulator.values, self._first)
        self._read = ~np.isnan(simulator.values[: max(len(simulator.values) - len(self.planned), 0), : len(self.names)])
        self._read, self._first = self._read[-MOST_RECENT:], self._first + max(len(self._read) - MOST_RECENT, 0)
        self._told = len(self.watcher.alarms) if self.watcher else 0
        read = np.flatnonzero(~np.isnan(simulator.values).all(axis=1))
        self.longest_gap = int(np.diff(read).max(initial=1))
        shown = simulator.values[: len(simulator.values) - len(self.planned), : len(self.names)][
            -SHOWN * horizon - 50 :
        ]
        self.recent = pd.DataFrame(shown, self.agent.tick - np.arange(len(shown))[::-1], list(self.names))
        self.provenance = provenance(simulator.recording, "") | {"time": self.agent.context.time.written()}

    def _first_tick(self, simulator: LogSimulator) -> int:
        """The agent's tick for the log's first row. The agent takes over the log's clock, if it has none."""
        own, log = self.agent.context.time, simulator.context.time
        if not (log.anchors and own.anchors):
            first = self.agent.tick + 1
            if log.anchors:
                anchors = tuple(anchor._replace(tick=anchor.tick + first) for anchor in log.anchors)
                self.agent.set_time(dataclasses.replace(log, anchors=anchors))
            return first
        if own.dated != log.dated:
            raise InputError(
                f"The agent's times are {'' if own.dated else 'not '}dates; give it a log with the same kind."
            )
        clock, offset = log.reading(0)
        position = own.position(clock, offset if own.aware and log.aware else None)
        if own.is_time_of_day and position < self.agent.tick - DAY / 2 / own.dt:
            position += DAY / own.dt * np.ceil((self.agent.tick - position) * own.dt / DAY - 0.5)
        if abs(position - (first := round(position))) > 0.35 or first - self.agent.tick > limits.LOG_ROWS:
            raise InputError(
                f"The log starts at {log.moment_text(0)}, which is not a tick after the agent's last, at "
                f"{own.moment_text(self.agent.tick)}; check its times."
            )
        for tick, _, changed in log.anchors:
            shift = changed if own.aware and log.aware else own.anchors[-1].offset + changed - offset
            own, offset = own.with_offset(max(first + tick, self.agent.tick + 1), shift), changed
        self.agent.set_time(own)
        return first

    def _take(self, values: Floats, first: int) -> None:
        """Rows that the agent has seen are skipped, but for values that it missed and can still use."""
        agent, targets = self.agent, len(self.names)
        for tick in range(
            max(first, agent.tick - agent.context.links.max_delay, 0), min(first + len(values), agent.tick + 1)
        ):
            agent.fill_in(values[tick - first], tick)
        values, gap = values[max(agent.tick + 1 - first, 0) :], max(first - agent.tick - 1, 0)
        values = np.pad(values, ((gap, 0), (0, 0)), constant_values=np.nan)
        end = int(np.flatnonzero(~np.isnan(values[:, :targets]).all(axis=1)).max(initial=-1)) + 1
        self.learn(values[:end])
        self.planned = values[end:]

    def learn(self, rows: Floats) -> None:
        self.are_counts &= ~(rows[:, : len(self.names)] < 0).any(axis=0)
        if self.watcher:
            self.watcher.loop.state.now[0] = self.agent.tick  # a saved agent has ticks behind it
            self.watcher.learn(rows)
        self.agent.learn(rows)

    def new_alarms(self) -> list[str]:
        """Those since the last call, in words."""
        fresh = self.watcher.alarms[self._told :] if self.watcher else []
        self._told += len(fresh)
        return [own.sentence(self.agent.context.time) for own in fresh]

    def settle(self, until: int | None = None) -> None:
        """Learn the waiting rows before a tick: by default, those that hold a measured input, and so are past."""
        if until is None:
            measured = [name not in self.known for name in self.agent.context.signals]
            count = int(np.flatnonzero(~np.isnan(self.planned[:, measured]).all(axis=1)).max(initial=-1)) + 1
        else:
            count = max(until - self.agent.tick - 1, 0)
        past, self.planned = self.planned[:count], self.planned[count:]
        self.learn(np.pad(past, ((0, count - len(past)), (0, 0)), constant_values=np.nan))

    def rows(self) -> list[dict[str, Any]]:
        """The forecasts from the newest tick. They are NaN at hours that the log shows to be closed."""
        agent, context, rows = self.agent, self.agent.context, []
        ahead = {name: self.planned[:, context.signals.index(name)] for name in self.known}
        steps = agent.tick + np.arange(1, self.horizon + 1)
        times = [{"time": context.time.stamp(step)} if context.time.anchors else {} for step in steps.tolist()]
        for place, (signal, target) in enumerate(zip(self.names, context.targets)):
            issued, floor = agent.forecasts(self.horizon, ahead, target)
            figures = np.vstack([means(issued), *(np.maximum(quantiles(issued, own), floor) for own in (0.05, 0.95))])
            if self.are_counts[place]:  # too few for the agent to have concluded that
                figures = np.maximum(figures, 0.0)
            figures[
                :,
                ~is_open(
                    self._read[:, place], self._first, context.time, (context.log or {}).get("holidays", []), steps
                ),
            ] = np.nan
            rows += [
                {
                    "signal": signal,
                    "step": step,
                    **time,
                    "horizon": step - agent.tick,
                    "mean": mean,
                    "low_90": low,
                    "high_90": high,
                }
                for step, time, (mean, low, high) in zip(steps.tolist(), times, figures.T.tolist())
            ]
        return rows


def _new_agent(settings: Any, simulator: LogSimulator, horizon: int) -> Agent:
    with Document({}).located(), under("agent"):
        parsed: Any = AGENTS.parse(settings)
        if parsed.role != "forecaster":
            raise InputError(f"is a {parsed.role}; choose a forecaster.")
        return Agent(parsed, dataclasses.replace(simulator.context, horizon=horizon))


def _in_order(given: Columns | None, own: Sequence[str], option: str) -> list[Any]:
    """The columns for an agent's signals. Those that it knows by name go to their own places, and others in order."""
    columns = as_list(given or own)
    if len(columns) != len(own):
        raise InputError(f"The agent needs {option} for {', '.join(own) or 'nothing'}; name as many, or leave it out.")
    named = {plain_name(str(column)): column for column in columns}
    others = iter(column for key, column in named.items() if key not in map(plain_name, own))
    return [named.get(plain_name(name)) or next(others, name) for name in own]


def _further_log(
    agent: Agent, log: Any, target: Any, inputs: Any, time: Any, dt: float | str | None, reading: dict[str, Any]
) -> LogSimulator:
    """More rows for a trained agent, read as its first were."""
    context, known = agent.context, agent.context.log or {}
    found = {key: value for key, value in known.get("found", {}).items() if key == "date_order"}
    reading = {**found, **known.get("reading", {}), **reading}
    if context.time.anchors and not context.time.timed:  # it counts in the log's own numbers, whatever they are
        reading["time_unit"] = UNKNOWN
    if context.time.zone:
        reading.setdefault("timezone", context.time.zone)
    first = as_list(log)[0]
    settings = {
        "target": _in_order(target, context.targets, argument("target")),
        "inputs": _in_order(inputs, context.inputs, argument("inputs")),
        "time": time or (first.time if isinstance(first, Log) else None) or known.get("time"),
        **reading,
    }
    if dt is not None and abs(seconds(dt, 1.0) / context.dt - 1) > 0.01:
        raise _other_step(context.time, TimeBase(seconds(dt, 1.0), timed=True))
    if not (context.time.anchors and settings["time"]):
        return replayed(log, dt, partial=True, **settings)
    simulator = replayed(log, context.dt, partial=True, **settings)
    if not (dt or known.get("averaged")) and abs(simulator.recording.step / context.dt - 1) > 0.2:
        raise _other_step(context.time, dataclasses.replace(context.time, dt=simulator.recording.step, months=0))
    return simulator


def _other_step(own: TimeBase, log: TimeBase) -> InputError:
    steps = [time.duration_text(1) if time.timed else f"{time.dt:g}" for time in (log, own)]
    return InputError(
        f"The log's step (dt) is {steps[0]}, and the agent's is {steps[1]}; train a new agent for this one."
    )


class _Group(NamedTuple):
    key: Any
    forecasts: pd.DataFrame | str  # or why there are none
    end: float | None = None  # what the log's clock read at its last target
    end_text: str = ""
    dt: float = 0.0


def _forecast_group(key: Any, log: Log, options: dict[str, Any]) -> _Group:
    try:
        continuation = Continuation(log, **{**options, "agent": copy.deepcopy(options.get("agent", "auto"))})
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


def _by_group(log: Any, by: str | int, workers: Workers, options: dict[str, Any]) -> pd.DataFrame:
    if len(sources := as_list(log)) > 1 or options["target"] is None:
        raise InputError(f"{argument('by')} needs one log, and {argument('target')}.")
    wanted = [column for key in ("target", "inputs", "known_ahead") for column in as_list(options.get(key) or [])]
    reading = reading_of({key: options[key] for key in Reading.model_fields if key in options})
    whole = open_log(locate(sources[0], Path()), [by, *wanted], as_list(options.get("time") or []), reading)
    columns = [*map(whole.table.find, wanted), *whole.clock]
    columns += quality_columns(whole.table, columns).values()
    name = whole.names[whole.table.find(by)]
    count, parts = groups(whole.table, whole.table.find(by), columns)
    calls = ((key, Log(table, whole.time, dt=whole.dt), options) for key, table in parts)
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
    """A row for each signal and tick ahead."""

    file_name = "forecasts.csv"

    def page(self) -> "Page":
        from simkit.reports.forecast_report import forecast_page

        return forecast_page(self.summary, self, *self.drawn)


@one_blas_thread
def forecast(
    log: Any,
    target: Columns | None = None,
    inputs: Columns = (),
    *,
    by: str | int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
    out: Out = None,
    overwrite: bool = False,
    **options: Any,
) -> Forecasts:
    """Forecast `horizon` ticks past a log's last target. `agent` is a type, settings, a trained agent or a saved one's
    path.

    With `by`, the log holds a series for each value of that column. They run on `workers` cores or a Dask `scheduler`,
    and call `progress`. One that fails is logged and left out, and `attrs["failed"]` has the reason. The other options
    are those of `compare`.
    """
    label, options = log_label(log), {"target": target, "inputs": inputs, **options}
    folder = destination(out, f"{Path(label).stem}-forecast", overwrite, log_paths(log))
    if by is None:
        continuation = Continuation(log, **options)
        table, recent, source = pd.DataFrame(continuation.rows()), continuation.recent, continuation.provenance
    else:
        table, recent = _by_group(log, by, Workers(workers, scheduler, progress), options), pd.DataFrame()
        source = {
            "dt": 1.0,
            "versions": versions(),
            "data_hash": None,
            "failed": {str(key): own for key, own in table.attrs["failed"].items()},
        }
    named = {key: own for key, own in options.items() if key != "agent" or isinstance(own, str | os.PathLike)}
    horizon, closed = int(table["horizon"].max()), int(table["mean"].isna().sum())
    summary = {
        "format": FORMAT,
        "kind": "forecast",
        "name": f"Forecasts from {label}"[:200],
        "verdict": f"{len(table) // horizon:,} series forecast {horizon:,} tick(s) ahead, with 90% intervals.",
        "advice": [f"{closed:,} of the {len(table):,} fall in hours that the log shows to be closed, and are empty."]
        * bool(closed)
        + table.attrs.get("advice", []),
        **source,
        "rerun": rerun_command("forecast", log, by=by, **named),
    }
    return Forecasts.of(table, summary, recent).saved(folder, overwrite, log_paths(log))
