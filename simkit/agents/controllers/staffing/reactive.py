"""Staffing by a band on the servers' utilisation, as most autoscalers do."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field, model_validator

from simkit.agents.controllers.staffing.settings import (
    EachPool,
    Pool,
    SizingSettings,
    find_pools,
    for_each_pool,
    last_reading,
)
from simkit.compiling.fields import Floats, cell
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.times import Span, seconds
from simkit.interfaces.context import Context
from simkit.interfaces.history import History
from simkit.interfaces.ports import act


class UtilisationBand(NamedTuple):
    input: int
    busy_column: int
    queue_column: int
    low: float
    high: float
    smoothing: float  # the weight of the newest tick
    drain: float  # the time in which to clear a backlog, in service times
    fewest: int
    demand: Floats  # (1,): in servers, smoothed


@implements(act, UtilisationBand)
def _resize(law: UtilisationBand, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    backlog = last_reading(history, now, law.queue_column) / law.drain
    demand = last_reading(history, now, law.busy_column) + backlog
    if np.isnan(demand):
        return
    if not np.isnan(law.demand[0]):
        demand = law.demand[0] + law.smoothing * (demand - law.demand[0])
    law.demand[0] = demand
    servers = inputs[law.input]
    if not law.low * servers <= demand <= law.high * servers:
        servers = math.ceil(2.0 * demand / (law.low + law.high))
    inputs[law.input] = max(servers, law.fewest)


class Reactive(SizingSettings):
    """Resizes when the recent use of the servers leaves a band, to bring it back to the middle. Waiting customers count
    as work to be cleared within a boot time. It reads the outputs `busy` and `queue`. In a network it sizes each
    station."""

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

    def build(self, context: Context) -> tuple[EachPool, list[str]]:
        return for_each_pool([self._law(pool, context) for pool in find_pools(context, ["busy", "queue"])]), []

    def _law(self, pool: Pool, context: Context) -> UtilisationBand:
        dt = context.dt
        seconds_until_working = (self.boot_ticks(pool, dt) + 1) * dt
        services_until_working = seconds_until_working / self.service_seconds(pool, dt)
        return UtilisationBand(
            input=pool.input,
            busy_column=context.targets.index(pool.signal("busy")),
            queue_column=context.targets.index(pool.signal("queue")),
            low=float(self.low),
            high=float(self.high),
            smoothing=min(1.0, dt / seconds(self.memory, dt)),
            drain=max(services_until_working, 1.0),
            fewest=self.fewest,
            demand=cell(np.nan),
        )
