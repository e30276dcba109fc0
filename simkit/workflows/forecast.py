"""Forecast past the end of a log, and go on as new rows come."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simkit.core import limits
from simkit.core.agent import Agent
from simkit.core.errors import InputError, under
from simkit.core.forecaster import Feed
from simkit.core.registry import AGENTS
from simkit.core.settings import as_list
from simkit.core.world import BLOCK
from simkit.data.documents import Document
from simkit.data.following import follow_rows
from simkit.data.options import Reading
from simkit.workflows.compare import Columns, open_log
from simkit.workflows.deploy import load_agent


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
        known_ahead: Columns = (),
        time: Columns | None = None,
        dt: float | str | None = None,
        **reading: Any,
    ) -> None:
        if not 1 <= horizon <= limits.HORIZON:
            raise InputError(f"--horizon is {horizon}; it must be from 1 to {limits.HORIZON}.")
        is_saved = isinstance(agent, os.PathLike) or (
            isinstance(agent, str) and agent not in AGENTS.names() and Path(agent).exists()
        )
        trained = load_agent(agent) if is_saved else agent
        if hasattr(trained, "act"):
            raise InputError(f"{agent}: it is a controller; `simkit forecast` needs a forecaster.")
        if isinstance(trained, Agent):
            target, inputs = target or trained.context.targets, inputs or trained.context.inputs
            declared = trained.context.known_ahead or ()
            known_ahead = known_ahead or [
                column for column, name in zip(as_list(inputs), trained.context.inputs) if name in declared
            ]
        elif target is None:
            raise InputError("--target is missing; name the column to forecast, or give a saved agent.")
        content, world = open_log(
            log, dt, target=target, inputs=inputs or known_ahead, known_ahead=known_ahead, time=time, **reading
        )
        self.horizon, self.recording, self.context = horizon, world.first, world.context
        self.environment, self.header = content["environment"], world.first.header
        self.agent = trained if isinstance(trained, Agent) else self._new(trained)
        if len(self.agent.context.signals) != len(self.context.signals):
            raise InputError(f"The agent needs the columns {', '.join(self.agent.context.signals)}; name as many.")
        self.last = int(np.flatnonzero(~np.isnan(world.values[:, : len(self.context.targets)]).all(axis=1))[-1])
        self.planned = world.values[self.last + 1 :]
        for start in range(0, self.last + 1, BLOCK):
            values = world.values[start : min(start + BLOCK, self.last + 1)]
            known = np.where(
                [name in (self.context.known_ahead or ()) for name in self.context.signals], values, np.nan
            )
            feed = Feed(values, np.zeros(values.shape, np.int64), np.vstack([known, np.full_like(known[:1], np.nan)]))
            self.agent.advance(feed, np.array([1]), np.empty(0, np.int64))

    def _new(self, settings: Any) -> Agent:
        with Document({}).located(), under("--agent"):
            parsed: Any = AGENTS.parse(settings)
            if parsed.role != "forecaster":
                raise InputError(f"is a {parsed.role}; choose a forecaster.")
            return Agent(parsed, self.context)

    def rows(self) -> list[dict[str, Any]]:
        """The forecasts from the newest tick."""
        names, recording, rows = self.agent.context.signals, self.recording, []
        ahead = {
            own: self.planned[:, i]
            for i, (name, own) in enumerate(zip(self.context.signals, names))
            if name in (self.context.known_ahead or ())
        }
        for signal, target in zip(self.context.targets, names):
            for horizon in range(1, self.horizon + 1):
                forecast, row = (
                    self.agent.forecast(horizon, ahead, target),
                    {"signal": signal, "step": self.last + horizon},
                )
                if recording.start is not None and recording.dt:
                    moment = recording.start + (self.last + horizon) * recording.dt
                    row["time"] = (
                        pd.Timestamp(round(moment * 1e6), unit="us").isoformat()
                        if recording.dated
                        else float(f"{moment:.12g}")
                    )
                rows.append(
                    row
                    | {"horizon": horizon, "mean": forecast.mean}
                    | dict(zip(("low_90", "high_90"), forecast.interval()))
                )
        return rows

    def follow(self, lines: Iterable[str]) -> Iterator[list[dict[str, Any]]]:
        """Take rows laid out as the log's are, and give the forecasts after each."""
        reading = Reading.model_validate(
            {key: value for key, value in self.environment.items() if key in Reading.model_fields}
        )
        for place, moment, values in follow_rows(lines, self.header, reading):
            tick = self.last + 1 if moment is None else round((moment - (self.recording.start or 0)) / self.context.dt)
            if not -self.agent.context.patience <= tick - self.last <= limits.SEASON:
                raise InputError(
                    f"{place} is {tick - self.last:+,} ticks from the newest row, which is too far; check its time."
                )
            self.agent.observe(
                dict(zip(self.agent.context.signals, values)), max(self.agent.tick + tick - self.last, 0)
            )
            self.planned, self.last = self.planned[max(tick - self.last, 0) :], max(tick, self.last)
            yield self.rows()


def forecast(log: Any, target: Columns | None = None, inputs: Columns = (), **options: Any) -> pd.DataFrame:
    """Forecast `horizon` ticks past a log's last target. `agent` is a type, settings, a trained agent or a saved one's
    path; the other options are those of `compare`."""
    return pd.DataFrame(Continuation(log, target, inputs, **options).rows())
