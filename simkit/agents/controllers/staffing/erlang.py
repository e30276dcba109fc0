"""Staffing by Erlang's C formula, for arrivals that any forecaster predicts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy import special

from simkit.agents.controllers.staffing.settings import (
    EachPool,
    Pool,
    SizingSettings,
    find_pools,
    for_each_pool,
    last_reading,
)
from simkit.agents.controllers.timetable import Timetable, new_timetable
from simkit.compiling.fields import Floats, cell
from simkit.compiling.kernels import implements, inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.registry import AnyAgent
from simkit.core.config.times import Time, seconds
from simkit.core.simulation.signal_forecast import (
    SignalForecast,
    forecast_mean,
    forecast_quantile,
    new_signal_forecast,
    update_forecast,
)
from simkit.interfaces.context import Context
from simkit.interfaces.environment import CHUNK_TICKS
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import act, diagnose, learn
from simkit.methods.erlang import fractional_servers, servers_needed

SAFETY = 0.88  # the share of the allowed lateness that is aimed at, so that chance seldom breaks the target
DRAIN = 0.8  # boot times in which a backlog is cleared
MEMORY_CUSTOMERS = 300.0  # the margin answers over no fewer customers,
MEMORY_SERVICES = 6.0  # nor service times,
MEMORY_TICKS = 8.0  # nor ticks than this and
MEMORY_BOOTS = 22.0  # so many boot times, since an order is felt a boot time late
LONG_RUN = 20.0  # memories, over which the forecasts' bias is measured
STEEPNESS = 1.7  # the fall in the logarithm of the share that is late, for one root of the load more
LEAST_MARGIN = -4.0  # in roots of the load
MOST_MARGIN = 8.0
ABSENT = -1  # the column of a signal that the environment lacks


class ErlangLaw(NamedTuple):
    arrivals: SignalForecast
    place: int  # among the pools
    input: int
    queue_column: int
    in_time_column: int
    late_column: int
    quantile_z: float  # NaN, unless it staffs for a quantile by the formula alone
    share: float  # of the arrivals, that must start in time
    within: float  # the longest good wait, in service times
    service: float  # the mean service time, in ticks
    drain: float  # the time in which to clear a backlog, in service times
    memory: float  # ticks
    fewest: int
    forecast: Floats  # (1,): arrivals in the tick that is a boot time ahead, or NaN
    load: Floats  # (1,): the work in hand then, in servers
    margin: Floats  # (1,): in roots of the load
    averaged_ticks: Floats  # (1,): how many the next two are over
    mean_customers: Floats  # (1,): in a tick
    mean_forecast_load: Floats  # (1,)


@implements(learn, ErlangLaw)
def _forecast(law: ErlangLaw, history: History, now: int) -> None:
    if update_forecast(law.arrivals, history, now):
        law.forecast[0] = max(forecast_mean(law.arrivals, law.arrivals.horizons.size - 1), 0.0)
        if not np.isfinite(law.forecast[0]):
            law.forecast[0] = np.inf  # which fails the run, where NaN would hold the servers unnoticed


@implements(diagnose, ErlangLaw)
def _diagnose(law: ErlangLaw, diagnostics: Floats) -> None:
    diagnostics[law.place] = law.forecast[0]


@inlined
def _servers_for_quantile(law: ErlangLaw) -> float:
    """Enough for the next tick, and for the one at which a new server would be ready."""
    arrivals = 0.0
    for place in range(law.arrivals.horizons.size):
        arrivals = max(arrivals, forecast_quantile(law.arrivals, place, law.quantile_z))
    return float(math.ceil(fractional_servers(arrivals * law.service, law.within, law.share, limits.SERVERS)))


@inlined
def _follow_load(law: ErlangLaw, customers: float) -> None:
    """The work in hand lags the offered load by a service time. Forecasts of rare arrivals run low, so they are
    corrected by their bias."""
    offered = law.forecast[0] * law.service
    if not np.isnan(customers):
        law.averaged_ticks[0] = min(law.averaged_ticks[0] + 1.0, LONG_RUN * law.memory)
        law.mean_customers[0] += (customers - law.mean_customers[0]) / law.averaged_ticks[0]
        law.mean_forecast_load[0] += (offered - law.mean_forecast_load[0]) / law.averaged_ticks[0]
    if law.averaged_ticks[0] > law.memory:
        offered += law.mean_customers[0] * law.service - law.mean_forecast_load[0]
    rate = max(-math.expm1(-1.0 / law.service), 1.0 / max(law.averaged_ticks[0], 1.0))
    law.load[0] += rate * (max(offered, 0.0) - law.load[0])


@inlined
def _corrected_servers(law: ErlangLaw, history: History, now: int) -> float:
    """The margin integrates the customers who were late, less those allowed, so that in the long run they agree."""
    allowed = SAFETY * (1.0 - law.share)
    if law.late_column == ABSENT:
        _follow_load(law, read(history, now, law.arrivals.column))
    else:
        late = read(history, now, law.late_column)
        judged = read(history, now, law.in_time_column) + late
        _follow_load(law, judged)
        if not np.isnan(judged):
            customers = max(law.memory * law.mean_customers[0], MEMORY_CUSTOMERS)
            margin = law.margin[0] + (late / allowed - judged) / STEEPNESS / customers
            law.margin[0] = min(max(margin, LEAST_MARGIN), MOST_MARGIN)
    by_formula = fractional_servers(law.load[0], law.within, 1.0 - allowed, limits.SERVERS)
    waiting = last_reading(history, now, law.queue_column)
    for_backlog = 0.0 if np.isnan(waiting) else waiting / law.drain
    return float(np.floor(by_formula + law.margin[0] * math.sqrt(by_formula) + for_backlog + 0.5))


@implements(act, ErlangLaw)
def _staff(law: ErlangLaw, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    if np.isinf(law.forecast[0]):
        inputs[law.input] = np.inf
    elif not np.isnan(law.forecast[0]):
        servers = _corrected_servers(law, history, now) if np.isnan(law.quantile_z) else _servers_for_quantile(law)
        inputs[law.input] = max(servers, law.fewest)


class ErlangC(SizingSettings):
    """Staffs by Erlang's C formula for the forecast arrivals, one boot time ahead, and adds servers for the backlog. It
    reads the outputs `arrivals` and `queue`. Where there are also `in_time` and `late`, it adjusts a margin until the
    service level is met. In a network it staffs each station."""

    within: Time = 20.0
    """The longest good wait."""
    share: float = Field(0.9, gt=0, lt=1)
    """Of the arrivals, that must start service in that time."""
    forecaster: AnyAgent = Field("auto", validate_default=True)
    """Any forecaster of the arrivals in a tick, or `oracle`."""
    quantile: float | None = Field(None, gt=0, lt=1)
    """Staff for this quantile of the forecast instead, by the formula alone."""
    fewest: int = Field(1, ge=0, le=limits.SERVERS)
    """Servers that it always keeps."""

    tunable = {"quantile": (0.3, 0.98)}

    @property
    def is_oracle(self) -> bool:
        return bool(self.forecaster.is_oracle)

    def build(self, context: Context) -> tuple[EachPool | Timetable, list[str]]:
        pools = find_pools(context, ["arrivals", "queue"])
        if self.is_oracle:
            return new_timetable(np.full((CHUNK_TICKS, len(context.moved)), np.nan)), []
        laws = [self._law(place, pool, context) for place, pool in enumerate(pools)]
        return for_each_pool(laws), [f"forecast/{pool.signal('arrivals')}" for pool in pools]

    def _law(self, place: int, pool: Pool, context: Context) -> ErlangLaw:
        dt = context.dt
        service = self.service_seconds(pool, dt) / dt
        boot = self.boot_ticks(pool, dt)
        if boot >= limits.HORIZON:
            raise InputError(f"is {boot} ticks, and must be under {limits.HORIZON}; use a longer `dt`.", "boot_time")
        with under("forecaster"):
            arrivals = new_signal_forecast(
                self.forecaster, context, pool.signal("arrivals"), [1, boot + 1], lag=1, nonnegative=True
            )
        in_time = pool.signal("in_time")
        late = pool.signal("late")
        hears_of_lateness = in_time in context.targets and late in context.targets
        quantile_z = float(special.ndtri(self.quantile)) if self.quantile else np.nan
        drain = max(DRAIN * (boot + 1) / service, 1.0)
        memory = max(MEMORY_SERVICES * service, MEMORY_TICKS + MEMORY_BOOTS * boot)
        return ErlangLaw(
            arrivals=arrivals,
            place=place,
            input=pool.input,
            queue_column=context.targets.index(pool.signal("queue")),
            in_time_column=context.targets.index(in_time) if hears_of_lateness else ABSENT,
            late_column=context.targets.index(late) if hears_of_lateness else ABSENT,
            quantile_z=quantile_z,
            share=self.share,
            within=seconds(self.within, dt) / (service * dt),
            service=service,
            drain=drain,
            memory=memory,
            fewest=self.fewest,
            forecast=cell(np.nan),
            load=cell(),
            margin=cell(),
            averaged_ticks=cell(),
            mean_customers=cell(),
            mean_forecast_load=cell(),
        )

    def foresee(self, law: Timetable, context: Context, start: int, truth: Mapping[str, Floats]) -> None:
        """The oracle knows the rate of arrivals, so it needs no margin."""
        if "expected" not in truth:
            raise InputError("knows no rate of arrivals on this environment; choose a forecaster.")
        service = self.service_seconds(find_pools(context)[0], context.dt)
        expected = truth["expected"]
        loads = np.maximum(expected, truth["expected after boot"]) * service / context.dt
        servers = np.empty(loads.size)
        servers_needed(loads, seconds(self.within, context.dt) / service, self.share, limits.SERVERS, servers)
        law.rows[: servers.size, 0] = np.maximum(servers, self.fewest)
        law.first_tick[0] = start
        if start == 0:
            law.rows[0] = np.nan  # no policy has decided anything before the first tick

    def findings(self, law: EachPool | Timetable, context: Context) -> list[str]:
        if isinstance(law, Timetable):  # the oracle's
            return []
        found = []
        for pool, block in zip(find_pools(context), law.laws):
            place = f"At {pool.station}: " if pool.station else ""
            found += [place + finding for finding in block.state.arrivals.forecaster[0].findings()]
        return found
