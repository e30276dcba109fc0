"""Policies that choose how many servers to have."""

import math
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats, cell
from simkit.compiling.kernels import implements
from simkit.config import limits
from simkit.config.errors import InputError
from simkit.config.registry import AnyAgent
from simkit.config.times import Span, seconds
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import quantiles
from simkit.interfaces.ports import Issued, staff
from simkit.interfaces.roles import AgentSettings, Range, StaffingSettings
from simkit.methods.erlang import servers_needed


class Planned(NamedTuple):
    servers: Floats  # for each tick of the chunk; NaN keeps things as they are


@implements(staff, Planned)
def _follow(policy: Planned, i: int, servers: int, busy: float, waiting: int) -> int:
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
def _react(policy: Threshold, i: int, servers: int, busy: float, waiting: int) -> int:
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


class ErlangC(StaffingSettings):
    """Staffs by Erlang's C formula for a quantile of the forecast arrivals, one boot time ahead."""

    forecaster: AnyAgent = Field("auto", validate_default=True)
    """Any forecaster of the arrivals in a tick, or `oracle`."""
    quantile: float = Field(0.6, gt=0, lt=1)
    """Of the forecast. The formula already allows for Poisson noise, so this need be only a little above a half."""
    fewest: int = Field(1, ge=0, le=limits.SERVERS)
    """Servers that it always keeps."""

    tunable = {"quantile": (0.3, 0.98)}

    def demand_forecaster(self) -> AgentSettings:
        return self.forecaster

    def build(self, context: Context, ticks: int) -> Any:
        return Planned(np.empty(ticks))

    def plan(self, context: Context, issued: Issued) -> Floats:
        assert context.service
        mean, within, level, _ = context.service
        loads = quantiles(issued, self.quantile).max(axis=1) * mean / context.dt
        servers_needed(loads, within / mean, level, limits.SERVERS, loads)
        return np.maximum(loads, self.fewest)
