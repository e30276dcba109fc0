"""An agent that has been through a log, and can forecast past its end."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
import pandas as pd

from simkit.agents.detectors.detector import ChangeDetector
from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument, under
from simkit.core.config.registry import AGENTS
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, seconds
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.detector import ChangeWatcher
from simkit.environments.replay import LogSimulator
from simkit.interfaces.forecast import means, quantiles
from simkit.logs.calendar import is_open
from simkit.logs.layout import plain_name
from simkit.logs.log import Log
from simkit.logs.units import UNKNOWN
from simkit.tools.deploy import load_agent
from simkit.tools.logs import Columns, ForecastingOptions, LogSource, provenance, replayed

# A plot shows so many horizons of the past, and so many ticks more.
SHOWN_HORIZONS = 4
SHOWN_TICKS = 50
FEW_ROWS = 30  # with more, the agent itself tells counts from a trend that heads below zero
MOST_RECENT = 100_000  # ticks that the opening hours are learned from
OFF_GRID = 0.35  # of a tick: how far a further log's first row may be from the agent's ticks
GIVEN_STEP_TOLERANCE = 0.01  # relative, between the agent's step and a `dt` that is given
FOUND_STEP_TOLERANCE = 0.2  # the same, for the step that is found in a log with uneven times


class ForecastRow(TypedDict):
    """The forecast of one signal for one tick."""

    signal: str
    step: int  # that tick
    time: NotRequired[str | float]  # if the log has times
    horizon: int  # ticks ahead
    mean: float
    low_90: float
    high_90: float


class _When(TypedDict):
    step: int
    time: NotRequired[str | float]


def _rows_until_last_value(values: Floats) -> int:
    """How many rows there are up to the last that has any value."""
    has_value = ~np.isnan(values).all(axis=1)
    return int(np.flatnonzero(has_value).max(initial=-1)) + 1


def _trained_or_settings(agent: object) -> object:
    """Load an agent that is given by its path. Refuses one that is trained but is no forecaster."""
    is_path = isinstance(agent, str) and Path(agent).exists() and agent not in AGENTS.names()
    loaded = agent
    role = "controller or a detector"
    if isinstance(agent, os.PathLike) or (isinstance(agent, str) and is_path):
        loaded = load_agent(agent)
        role = loaded.settings.role
    if hasattr(loaded, "act") or isinstance(loaded, ChangeWatcher):
        raise InputError(f"{agent}: it is a {role}; `simkit forecast` needs a forecaster.")
    return loaded


class Continuation:
    """An agent that has been through a log. Last rows without a target give the inputs that are known ahead.

    The parameters are those of `simkit.forecast`, and `alarms` adds a change detector.

    Attributes
    ----------
    planned
        The rows after the agent's newest tick, which wait to be learned.
    recent
        The last of the targets' values, for a plot.
    """

    def __init__(
        self,
        log: LogSource,
        target: Columns | None = None,
        inputs: Columns = (),
        *,
        agent: object = "auto",
        horizon: int = 1,
        alarms: bool = False,
        known_ahead: Columns = (),
        time: Columns | None = None,
        dt: float | str | None = None,
        **reading: Unpack[ForecastingOptions],
    ) -> None:
        if not 1 <= horizon <= limits.HORIZON:
            raise InputError(f"{argument('horizon')} is {horizon}; it must be from 1 to {limits.HORIZON}.")
        agent = _trained_or_settings(agent)
        if isinstance(agent, Agent):
            simulator = _further_log(agent, log, target, inputs, time, dt, reading)
        elif target is None:
            raise InputError(f"{argument('target')} is missing; name the column to forecast, or give a saved agent.")
        else:
            columns = {"target": target, "inputs": inputs or known_ahead, "known_ahead": known_ahead, "time": time}
            simulator = replayed(log, dt, {**columns, **reading})
            agent = _new_agent(agent, simulator, horizon)

        context = agent.context
        declared = [*(context.known_ahead or ()), *as_list(known_ahead)]
        self.agent: Agent = agent
        self.horizon = horizon
        self.header = simulator.recording.header
        self.reading = simulator.recording.reading
        self.names = simulator.context.targets
        self.known = [name for name in context.inputs if name in declared]
        self.planned: Floats = np.empty((0, len(context.signals)))
        self.watcher = ChangeWatcher(ChangeDetector(), context) if alarms else None
        self._go_through(simulator)
        self.provenance = provenance(simulator.recording, "")
        self.provenance["time"] = agent.context.time.written()

    def _go_through(self, simulator: LogSimulator) -> None:
        """Learn the log, and keep what forecasts, plots and later rows need of it."""
        values = simulator.values
        targets = values[:, : len(self.names)]
        are_few = np.count_nonzero(~np.isnan(targets), axis=0) < FEW_ROWS
        is_no_count = np.logical_or(targets < 0, targets % 1 > 0)
        self.are_counts = np.asarray(are_few & ~is_no_count.any(axis=0))
        first_tick = self._first_tick(simulator.context.time)
        self._take(values, first_tick)
        self._alarms_told = len(self.watcher.alarms) if self.watcher else 0

        past_targets = targets[: max(len(values) - len(self.planned), 0)]
        self._was_read = ~np.isnan(past_targets[-MOST_RECENT:])
        self._first_read_tick = first_tick + len(past_targets) - len(self._was_read)
        rows_with_values = np.flatnonzero(~np.isnan(values).all(axis=1))
        self.longest_gap = int(np.diff(rows_with_values).max(initial=1))
        shown = past_targets[-SHOWN_HORIZONS * self.horizon - SHOWN_TICKS :]
        self.recent = pd.DataFrame(shown, self.agent.tick - np.arange(len(shown))[::-1], list(self.names))

    def _first_tick(self, log_time: TimeBase) -> int:
        """The agent's tick for the log's first row. The agent takes over the log's clock, if it has none."""
        agent_time = self.agent.context.time
        if log_time.anchors and agent_time.anchors:
            first = self._place_on_clock(log_time)
            self._follow_offsets(log_time, first)
            return first
        first = self.agent.tick + 1
        if log_time.anchors:
            anchors = tuple(anchor._replace(tick=anchor.tick + first) for anchor in log_time.anchors)
            self.agent.set_time(dataclasses.replace(log_time, anchors=anchors))
        return first

    def _place_on_clock(self, log_time: TimeBase) -> int:
        agent_time = self.agent.context.time
        newest = self.agent.tick
        if agent_time.dated != log_time.dated:
            kind = "dates" if agent_time.dated else "not dates"
            raise InputError(f"The agent's times are {kind}; give it a log with the same kind.")
        clock, offset = log_time.reading(0)
        position = agent_time.position(clock, offset if agent_time.aware and log_time.aware else None)
        if agent_time.is_time_of_day and position < newest - DAY / 2 / agent_time.dt:
            days_later = np.ceil((newest - position) * agent_time.dt / DAY - 0.5)
            position += DAY / agent_time.dt * days_later
        first = round(position)
        if abs(position - first) > OFF_GRID or first - newest > limits.LOG_ROWS:
            raise InputError(
                f"The log starts at {log_time.moment_text(0)}, which is not a tick after the agent's last, at "
                f"{agent_time.moment_text(newest)}; check its times."
            )
        return first

    def _follow_offsets(self, log_time: TimeBase, first: int) -> None:
        """Give the agent's clock the log's changes of offset, such as summer time."""
        agent_time = self.agent.context.time
        _, last_offset = log_time.reading(0)
        for tick, _, offset in log_time.anchors:
            if agent_time.aware and log_time.aware:
                agent_offset = offset
            else:
                agent_offset = agent_time.anchors[-1].offset + offset - last_offset
            agent_time = agent_time.with_offset(max(first + tick, self.agent.tick + 1), agent_offset)
            last_offset = offset
        self.agent.set_time(agent_time)

    def _take(self, values: Floats, first: int) -> None:
        """Learn rows from the tick `first` on. Those already seen only fill in values that the agent missed."""
        agent = self.agent
        next_tick = agent.tick + 1
        oldest_usable = max(first, agent.tick - agent.context.links.max_delay, 0)
        for tick in range(oldest_usable, min(first + len(values), next_tick)):
            agent.fill_in(values[tick - first], tick)
        unseen = values[max(next_tick - first, 0) :]
        gap = max(first - next_tick, 0)
        unseen = np.pad(unseen, ((gap, 0), (0, 0)), constant_values=np.nan)
        end = _rows_until_last_value(unseen[:, : len(self.names)])
        self.learn(unseen[:end])
        self.planned = unseen[end:]

    def learn(self, rows: Floats) -> None:
        """Give the agent, and any detector, a row for each of the next ticks."""
        self.are_counts &= ~(rows[:, : len(self.names)] < 0).any(axis=0)
        if self.watcher:
            self.watcher.loop.state.now[0] = self.agent.tick  # a saved agent has ticks behind it
            self.watcher.learn(rows)
        self.agent.learn(rows)

    def new_alarms(self) -> list[str]:
        """The alarms since the last call, in words."""
        fresh = self.watcher.alarms[self._alarms_told :] if self.watcher else []
        self._alarms_told += len(fresh)
        return [alarm.sentence(self.agent.context.time) for alarm in fresh]

    def settle(self, until: int | None = None) -> None:
        """Learn the waiting rows before a tick: by default, those that hold a measured input, and so are past."""
        if until is None:
            is_measured = [name not in self.known for name in self.agent.context.signals]
            count = _rows_until_last_value(self.planned[:, is_measured])
        else:
            count = max(until - self.agent.tick - 1, 0)
        past = self.planned[:count]
        self.planned = self.planned[count:]
        self.learn(np.pad(past, ((0, count - len(past)), (0, 0)), constant_values=np.nan))

    def _figures(self, place: int, ticks: Ints) -> Floats:
        """For one target, a row of the mean and the 90% interval at each of the coming ticks."""
        context = self.agent.context
        ahead = {name: self.planned[:, context.signals.index(name)] for name in self.known}
        issued, floor = self.agent.forecasts(self.horizon, ahead, context.targets[place])
        low = np.maximum(quantiles(issued, 0.05), floor)
        high = np.maximum(quantiles(issued, 0.95), floor)
        figures = np.vstack([means(issued), low, high]).T
        if self.are_counts[place]:  # too few for the agent to have concluded that
            figures = np.maximum(figures, 0.0)
        holidays = (context.log or {}).get("holidays", [])
        figures[~is_open(self._was_read[:, place], self._first_read_tick, context.time, holidays, ticks)] = np.nan
        return figures

    def rows(self) -> list[ForecastRow]:
        """The forecasts from the newest tick. They are NaN at hours that the log shows to be closed."""
        clock = self.agent.context.time
        ticks = self.agent.tick + np.arange(1, self.horizon + 1)
        whens: list[_When] = [
            {"step": tick, "time": clock.stamp(tick)} if clock.anchors else {"step": tick} for tick in ticks.tolist()
        ]
        rows: list[ForecastRow] = []
        for place, signal in enumerate(self.names):
            for horizon, (mean, low, high) in enumerate(self._figures(place, ticks).tolist(), 1):
                when = whens[horizon - 1]
                rows.append(
                    {"signal": signal, **when, "horizon": horizon, "mean": mean, "low_90": low, "high_90": high}
                )
        return rows


def _new_agent(settings: object, simulator: LogSimulator, horizon: int) -> Agent:
    with Document({}).located(), under("agent"):
        parsed: Any = AGENTS.parse(settings)
        if parsed.role != "forecaster":
            raise InputError(f"is a {parsed.role}; choose a forecaster.")
        return Agent(parsed, dataclasses.replace(simulator.context, horizon=horizon))


def _in_order(given: Columns | None, signals: Sequence[str], option: str) -> list[str | int]:
    """The columns for an agent's signals. Those that it knows by name go to their own places, and others in order."""
    columns = as_list(given or signals)
    if len(columns) != len(signals):
        needed = ", ".join(signals) or "nothing"
        raise InputError(f"The agent needs {option} for {needed}; name as many, or leave it out.")
    by_name = {plain_name(str(column)): column for column in columns}
    others = iter(column for name, column in by_name.items() if name not in map(plain_name, signals))
    return [by_name.get(plain_name(name)) or next(others, name) for name in signals]


def _reading_as_before(agent: Agent, given: Mapping[str, object]) -> dict[str, object]:
    """How the agent's first log was read, but for what is now given."""
    clock = agent.context.time
    first_log = agent.context.log or {}
    found = {key: value for key, value in first_log.get("found", {}).items() if key == "date_order"}
    reading: dict[str, object] = {**found, **first_log.get("reading", {}), **given}
    if clock.anchors and not clock.timed:  # it counts in the log's own numbers, whatever they are
        reading["time_unit"] = UNKNOWN
    if clock.zone:
        reading.setdefault("timezone", clock.zone)
    return reading


def _further_log(
    agent: Agent,
    log: LogSource,
    target: Columns | None,
    inputs: Columns,
    time: Columns | None,
    dt: float | str | None,
    reading: Mapping[str, object],
) -> LogSimulator:
    """More rows for a trained agent, read as its first were."""
    context = agent.context
    first_log = context.log or {}
    source = as_list(log)[0]
    if not time and isinstance(source, Log):
        time = source.time
    settings = {
        "target": _in_order(target, context.targets, argument("target")),
        "inputs": _in_order(inputs, context.inputs, argument("inputs")),
        "time": time or first_log.get("time"),
        **_reading_as_before(agent, reading),
    }
    if dt is not None and abs(seconds(dt, 1.0) / context.dt - 1) > GIVEN_STEP_TOLERANCE:
        raise _other_step(context.time, TimeBase(seconds(dt, 1.0), timed=True))
    if not (context.time.anchors and settings["time"]):
        return replayed(log, dt, settings, partial=True)

    simulator = replayed(log, context.dt, settings, partial=True)
    step = simulator.recording.step
    is_resampled = dt or first_log.get("averaged")
    if not is_resampled and abs(step / context.dt - 1) > FOUND_STEP_TOLERANCE:
        raise _other_step(context.time, dataclasses.replace(context.time, dt=step, months=0))
    return simulator


def _other_step(agent_time: TimeBase, log_time: TimeBase) -> InputError:
    def step(time: TimeBase) -> str:
        return time.duration_text(1) if time.timed else f"{time.dt:g}"

    return InputError(
        f"The log's step (dt) is {step(log_time)}, and the agent's is {step(agent_time)}; "
        "train a new agent for this one."
    )
