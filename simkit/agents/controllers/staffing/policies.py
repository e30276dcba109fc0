"""Policies that choose how many servers to have."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats, Ints, cell, counter
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.registry import AnyAgent
from simkit.core.config.times import Span, seconds
from simkit.environments.replay import absolute
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import means, quantiles
from simkit.interfaces.ports import Issued, staff
from simkit.interfaces.roles import AgentSettings, Range, StaffingSettings
from simkit.logs.log import read_log
from simkit.methods.erlang import fractional_servers, servers_needed

SAFETY = 0.88  # the share of the allowed lateness that is aimed at, so that chance seldom breaks the target
DRAIN = 0.8  # boot times in which a backlog is cleared
MEMORY_CUSTOMERS, MEMORY_SERVICES = 300.0, 6.0  # the margin answers over no fewer of each
MEMORY_TICKS, MEMORY_BOOTS = 8.0, 22.0  # nor over less than their sum, since an order is felt a boot time late
STEEPNESS = 1.7  # the fall in the logarithm of the share that is late, for one root of the load more
LEAST_MARGIN, MOST_MARGIN = -4.0, 8.0


class Planned(NamedTuple):
    servers: Floats  # for each tick of the chunk; NaN keeps things as they are


@implements(staff, Planned)
def _follow(policy: Planned, i: int, servers: int, busy: float, waiting: int, prompt: int, late: int) -> int:
    wanted = policy.servers[min(i, policy.servers.size - 1)]
    return servers if np.isnan(wanted) else int(wanted)


class Threshold(NamedTuple):
    low: float
    high: float
    rate: float
    drain: float  # ticks in which to clear a backlog, over a service time
    fewest: int
    demand: Floats  # (1,): in servers, smoothed


@implements(staff, Threshold)
def _react(policy: Threshold, i: int, servers: int, busy: float, waiting: int, prompt: int, late: int) -> int:
    if np.isnan(busy):
        return servers
    demand = busy + waiting / policy.drain
    if not np.isnan(policy.demand[0]):
        demand = policy.demand[0] + policy.rate * (demand - policy.demand[0])
    policy.demand[0] = demand
    if policy.low * servers <= demand <= policy.high * servers:
        return max(servers, policy.fewest)
    return max(math.ceil(2.0 * demand / (policy.low + policy.high)), policy.fewest)


class FixedServers(StaffingSettings):
    """The same number of servers all the time."""

    servers: int = Field(ge=0, le=limits.SERVERS)
    """They are all at work from the start."""

    def knobs(self) -> dict[str, Range]:
        return {"servers": (self.servers // 2, min(2 * self.servers, limits.SERVERS))}

    def first_servers(self) -> int:
        return self.servers

    def build(self, context: Context, ticks: int) -> Any:
        return Planned(cell(self.servers))


class Reactive(StaffingSettings):
    """Resizes when the recent use of the servers leaves a band, to bring it back to the middle. Waiting customers count
    as work to be cleared within a boot time."""

    low: float = Field(0.7, gt=0)
    """The share of use below which it shrinks."""
    high: float = Field(0.85, gt=0, le=1)
    """The share of use above which it grows."""
    memory: Span = "5 ticks"
    """How long the use is averaged over."""
    fewest: int = Field(1, ge=0, le=limits.SERVERS)
    """Servers that it always keeps."""

    tunable = {"low": (0.5, 0.95), "high": (0.55, 0.98)}

    @model_validator(mode="after")
    def _is_a_band(self) -> "Reactive":
        if self.low > self.high:
            raise InputError("is above `high`; lower it.", "low")
        return self

    def build(self, context: Context, ticks: int) -> Any:
        assert context.service
        rate = min(1.0, context.dt / seconds(self.memory, context.dt))
        drain = max((context.service.boot_ticks + 1) * context.dt / context.service.mean, 1.0)
        return Threshold(float(self.low), float(self.high), rate, drain, self.fewest, cell(np.nan))


class Corrected(NamedTuple):
    servers: Floats  # the offered load that is forecast, at each tick of the chunk
    allowed: float  # the share of arrivals that it aims to let wait too long
    within: float  # the longest good wait, in service times
    service: float  # its mean, in ticks
    drain: float  # ticks in which to clear a backlog, over a service time
    memory: float  # ticks
    fewest: int
    margin: Floats  # (1,): in roots of the load
    load: Floats  # (1,)
    usual: Floats  # the mean customers in a tick, the ticks that it is over, and the mean load that was forecast


@implements(staff, Corrected)
def _correct(policy: Corrected, i: int, servers: int, busy: float, waiting: int, prompt: int, late: int) -> int:
    """The margin integrates the customers who were late, less those allowed, so that in the long run they agree."""
    if np.isnan(policy.servers[i]) or np.isnan(busy):
        return servers
    usual, load = policy.usual, policy.load
    usual[1] = min(usual[1] + 1.0, 20.0 * policy.memory)
    usual[0] += (prompt + late - usual[0]) / usual[1]
    usual[2] += (policy.servers[i] - usual[2]) / usual[1]
    # Forecasts of rare arrivals run low. And the work in hand lags the offered load by a service time.
    bias = (usual[0] * policy.service - usual[2]) * (usual[1] > policy.memory)
    load[0] += max(-math.expm1(-1.0 / policy.service), 1.0 / usual[1]) * (max(policy.servers[i] + bias, 0.0) - load[0])
    excess = (late / policy.allowed - prompt - late) / STEEPNESS / max(policy.memory * usual[0], MEMORY_CUSTOMERS)
    policy.margin[0] = min(max(policy.margin[0] + excess, LEAST_MARGIN), MOST_MARGIN)
    wanted = fractional_servers(load[0], policy.within, 1.0 - policy.allowed, limits.SERVERS)
    return max(int(wanted + policy.margin[0] * math.sqrt(wanted) + waiting / policy.drain + 0.5), policy.fewest)


class ErlangC(StaffingSettings):
    """Staffs by Erlang's C formula for the forecast arrivals, one boot time ahead. It adds servers for the backlog, and
    a margin that it adjusts until the service level is met."""

    forecaster: AnyAgent = Field("auto", validate_default=True)
    """Any forecaster of the arrivals in a tick, or `oracle`."""
    quantile: float | None = Field(None, gt=0, lt=1)
    """Staff for this quantile of the forecast instead, by the formula alone."""
    fewest: int = Field(1, ge=0, le=limits.SERVERS)
    """Servers that it always keeps."""

    tunable = {"quantile": (0.3, 0.98)}

    def demand_forecaster(self) -> AgentSettings:
        return self.forecaster

    def build(self, context: Context, ticks: int) -> Any:
        if self.quantile:
            return Planned(np.empty(ticks))
        assert context.service
        (mean, within, level, boot, _), dt = context.service, context.dt
        drain, memory = (
            max(DRAIN * (boot + 1) * dt / mean, 1.0),
            max(MEMORY_SERVICES * mean / dt, MEMORY_TICKS + MEMORY_BOOTS * boot),
        )
        terms = SAFETY * (1 - level), within / mean, mean / dt, drain, memory, self.fewest
        return Corrected(np.empty(ticks), *terms, cell(), cell(), np.zeros(3))

    def plan(self, context: Context, issued: Issued) -> Floats:
        assert context.service
        mean, within, level, *_ = context.service
        forecast = quantiles(issued, self.quantile).max(axis=1) if self.quantile else means(issued)[:, -1]
        loads = forecast * mean / context.dt
        if not self.quantile:
            return np.asarray(loads)
        servers_needed(loads, within / mean, level, limits.SERVERS, loads)
        return np.maximum(loads, self.fewest)


class Timetable(NamedTuple):
    servers: Floats  # for each tick of the run
    tick: Ints


@implements(staff, Timetable)
def _keep_to(policy: Timetable, i: int, servers: int, busy: float, waiting: int, prompt: int, late: int) -> int:
    policy.tick[0] += 1
    return int(policy.servers[min(policy.tick[0], policy.servers.size) - 1])


class Plan(StaffingSettings):
    """Replays a plan, such as `simkit staff` writes. Each row holds until the next."""

    file: str
    """A path from the scenario's folder, with the columns `time` and `servers`. On recorded arrivals the dates are
    matched; otherwise its first row is tick 0."""

    def located(self, folder: Path) -> "Plan":
        return self.model_copy(update={"file": absolute(self.file, folder)})

    def build(self, context: Context, ticks: int) -> Any:
        recording = read_log(self.file, ["servers"], ["time"])
        servers, time = pd.Series(recording.values[:, 0]).ffill().bfill().to_numpy(), recording.time
        assert time
        if not 0 <= servers.min() <= servers.max() <= limits.SERVERS:
            raise InputError(f"must have from 0 to {limits.SERVERS:,} servers in each row.", "file")
        start = context.time.position(*time.reading(0)) if time.dated and context.time.dated else 0.0
        rows = (
            (np.arange(np.clip(start + servers.size * time.dt / context.dt, 1, limits.LOG_ROWS)) - start + 1e-6)
            * context.dt
            / time.dt
        )
        return Timetable(servers[np.clip(rows, 0, servers.size - 1).astype(int)], counter())
