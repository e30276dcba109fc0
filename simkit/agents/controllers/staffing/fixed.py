"""Staffing without feedback: a fixed number of servers, or a plan."""

import dataclasses
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field

from simkit.agents.controllers.staffing.settings import check_stations, find_pools
from simkit.agents.controllers.timetable import Timetable, new_timetable
from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import number_or_named
from simkit.environments.replay import absolute
from simkit.interfaces.context import Context
from simkit.interfaces.roles import PolicySettings, Range
from simkit.logs.recording import read_columns

ROUNDING = 1e-6  # ticks; a row that begins at a tick, but for rounding, applies there


def _around(servers: int) -> Range:
    return servers // 2, min(2 * servers, limits.SERVERS)


class FixedServers(PolicySettings):
    """The same number of servers all the time."""

    servers: Annotated[int | dict[str, int], number_or_named(Annotated[int, Field(ge=0, le=limits.SERVERS)])]
    """One number, or one for each of some stations by name. They are all at work from the start."""

    def knobs(self) -> dict[str, Range]:
        if isinstance(self.servers, dict):
            return {f"servers.{station}": _around(servers) for station, servers in self.servers.items()}
        return {"servers": _around(self.servers)}

    def _row(self, context: Context) -> Floats:
        """The inputs, or NaN for those that it leaves alone."""
        pools = find_pools(context)
        by_station = self.servers if isinstance(self.servers, dict) else {pool.station: self.servers for pool in pools}
        check_stations(by_station, pools, "servers")
        row = np.full(len(context.moved), np.nan)
        for pool in pools:
            row[pool.input] = by_station.get(pool.station, np.nan)
        return row

    def starting(self, context: Context) -> Context:
        actuators = context.loop.actuators
        assert actuators
        row = self._row(context)
        initial = np.where(np.isnan(row), actuators.initial, np.clip(row, actuators.low, actuators.high))
        loop = dataclasses.replace(context.loop, actuators=actuators._replace(initial=initial))
        return dataclasses.replace(context, loop=loop)

    def build(self, context: Context) -> tuple[Timetable, list[str]]:
        return new_timetable(self._row(context)[None]), []


class Plan(PolicySettings):
    """Replays a plan, such as `simkit staff` writes. Each row holds until the next."""

    file: str
    """A path from the scenario's folder, with the columns `time` and `servers`. On recorded arrivals the dates are
    matched; otherwise its first row is tick 0."""

    saveable = False  # it would hang on its file

    def located(self, folder: Path) -> Self:
        return self.model_copy(update={"file": absolute(self.file, folder)})

    def build(self, context: Context) -> tuple[Timetable, list[str]]:
        find_pools(context)
        if len(context.moved) > 1:
            raise InputError("staffs a single pool; for a network, give its stations `shifts`.")
        plan = read_columns(self.file, ["servers"], ["time"])
        servers = pd.Series(plan.values[:, 0]).ffill().bfill().to_numpy()
        if not 0 <= servers.min() <= servers.max() <= limits.SERVERS:
            raise InputError(f"must have from 0 to {limits.SERVERS:,} servers in each row.", "file")
        is_dated = plan.time.dated and context.time.dated
        first_tick = context.time.position(*plan.time.reading(0)) if is_dated else 0.0
        ticks_a_row = plan.time.dt / context.dt
        ticks = np.arange(np.clip(first_tick + servers.size * ticks_a_row, 1, limits.LOG_ROWS))
        rows = np.clip((ticks - first_tick + ROUNDING) / ticks_a_row, 0, servers.size - 1).astype(int)
        return new_timetable(np.floor(servers[rows, None])), []
