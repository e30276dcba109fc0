"""Staffing without feedback: a fixed number of servers, or a plan."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from simkit.agents.controllers.staffing.settings import check_signals
from simkit.agents.controllers.timetable import Timetable, new_timetable
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.environments.replay import absolute
from simkit.interfaces.context import Context
from simkit.interfaces.roles import PolicySettings, Range
from simkit.logs.log import read_log

ROUNDING = 1e-6  # ticks; a row that begins at a tick, but for rounding, applies there


class FixedServers(PolicySettings):
    """The same number of servers all the time."""

    servers: int = Field(ge=0, le=limits.SERVERS)
    """They are all at work from the start."""

    def knobs(self) -> dict[str, Range]:
        return {"servers": (self.servers // 2, min(2 * self.servers, limits.SERVERS))}

    def starting(self, context: Context) -> Context:
        check_signals(context)
        actuators = context.loop.actuators
        assert actuators
        initial = np.clip([float(self.servers)], actuators.low, actuators.high)
        loop = dataclasses.replace(context.loop, actuators=actuators._replace(initial=initial))
        return dataclasses.replace(context, loop=loop)

    def build(self, context: Context) -> tuple[Timetable, list[str]]:
        check_signals(context)
        return new_timetable(np.full((1, 1), self.servers)), []


class Plan(PolicySettings):
    """Replays a plan, such as `simkit staff` writes. Each row holds until the next."""

    file: str
    """A path from the scenario's folder, with the columns `time` and `servers`. On recorded arrivals the dates are
    matched; otherwise its first row is tick 0."""

    saveable = False  # it would hang on its file

    def located(self, folder: Path) -> Self:
        return self.model_copy(update={"file": absolute(self.file, folder)})

    def build(self, context: Context) -> tuple[Timetable, list[str]]:
        check_signals(context)
        plan = read_log(self.file, ["servers"], ["time"])
        servers = pd.Series(plan.values[:, 0]).ffill().bfill().to_numpy()
        if not 0 <= servers.min() <= servers.max() <= limits.SERVERS:
            raise InputError(f"must have from 0 to {limits.SERVERS:,} servers in each row.", "file")
        assert plan.time
        is_dated = plan.time.dated and context.time.dated
        first_tick = context.time.position(*plan.time.reading(0)) if is_dated else 0.0
        ticks_a_row = plan.time.dt / context.dt
        ticks = np.arange(np.clip(first_tick + servers.size * ticks_a_row, 1, limits.LOG_ROWS))
        rows = np.clip((ticks - first_tick + ROUNDING) / ticks_a_row, 0, servers.size - 1).astype(int)
        return new_timetable(np.floor(servers[rows, None])), []
