"""Servers for coming days, from forecasts that are checked on past days and by the queue simulator.

A plan has the offered load plus a margin times the load's deviation, as in square-root staffing. The margin is the
least that meets the target when the coming days are simulated with the forecast errors of past days.
"""

import itertools
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.config import limits
from simkit.config.errors import InputError
from simkit.config.times import DAY
from simkit.data.calendar import is_open, local_ticks
from simkit.forecasters.auto.direct import Direct, forecast_direct, new_direct
from simkit.interfaces.context import Context
from simkit.interfaces.history import History
from simkit.interfaces.ports import learn, staff
from simkit.simulation.loop import EMPTY, Loop
from simkit.traffic.policies import Planned
from simkit.traffic.pool import SERVED, Pool

PAST_DAYS, CUSTOMERS = 40, 1_000_000  # at most, that a margin is tried on
LONGEST_CLOSURE = 14  # days


class Terms(NamedTuple):
    """In seconds."""

    service: float
    within: float
    share: float
    patience: float
    ticks: int  # in an interval of the plan


class Day(NamedTuple):
    """Its open ticks, as they were forecast when the open day before it ended."""

    ticks: Ints
    mean: Floats
    deviation: Floats
    actual: Floats
    interval: Ints  # of each tick, from 0


class Forecasting(NamedTuple):
    direct: Direct
    history: History


@kernel
def _forecast(loop: Forecasting, ticks: Ints, out: Floats) -> None:
    for i in range(ticks.size):
        mean, width, _ = forecast_direct(loop.direct, loop.history, ticks[i], out[0])
        out[0, i], out[1, i] = max(mean, 0.0), width / 1.645


def forecast_days(counts: Floats, context: Context, days: int, terms: Terms) -> tuple[list[Day], list[Day]]:
    """The newest past days, and the next open ones. A day that the log has begun is planned for what is left of it."""
    time, day = context.time, round(DAY / context.dt)
    direct = Block(new_direct(context, context.targets[0], [day, 7 * day], True))
    loop, busy = Loop(context, Parts([direct], learn)), np.flatnonzero(counts > 0)
    last = int(np.flatnonzero(~np.isnan(counts))[-1])
    coming = last + 1 + np.arange((7 * days + LONGEST_CLOSURE) * day)
    read = counts[: last + 1] > 0 if np.nanmean(counts[busy]) > 20 else ~np.isnan(counts[: last + 1])
    coming = coming[is_open(read, 0, time, (context.log or {}).get("holidays", []), coming)]
    past = np.flatnonzero(~np.isnan(counts))
    past = past[is_open(read, 0, time, [], past)]

    def by_day(ticks: Ints) -> list[Ints]:
        return np.split(ticks, np.flatnonzero(np.diff(local_ticks(time, ticks) // day)) + 1)

    def forecast(ticks: Ints, until: int) -> Day:
        loop.run(EMPTY._replace(values=counts[loop.state.now.item() + 1 : until + 1, None].copy()))
        Block(Forecasting(direct.state, loop.state.history)).call(_forecast, ticks, out := np.zeros((2, ticks.size)))
        interval = np.unique(local_ticks(time, ticks) // terms.ticks, return_inverse=True)[1]
        return Day(ticks, out[0], out[1], counts[np.minimum(ticks, last)], interval)

    known = by_day(past)
    if len(known) < 2 or not coming.size:
        raise InputError("The log has too few open days to plan from; give at least two, and better a few weeks.")
    pairs = list(itertools.pairwise(known))[min(7, len(known) // 2) :][-PAST_DAYS:]
    return [forecast(ticks, int(before[-1])) for before, ticks in pairs], [
        forecast(ticks, last) for ticks in by_day(coming)[:days]
    ]


def servers_for(day: Day, margin: float, terms: Terms, dt: float) -> Floats:
    """For each interval."""
    ticks, minutes = np.bincount(day.interval), terms.service / dt
    load, doubt = (
        np.bincount(day.interval, own) / ticks
        for own in (day.mean * minutes, np.maximum(day.deviation**2 - day.mean, 0) * minutes**2)
    )
    uneven = np.bincount(day.interval, (day.mean * minutes) ** 2) / ticks - load**2
    return np.clip(np.floor(load + margin * np.sqrt(load + doubt + np.maximum(uneven, 0)) + 1), 1, limits.SERVERS)


class Trial:
    """One day's customers, which any plan can then serve."""

    def __init__(self, day: Day, counts: Floats, terms: Terms, dt: float, random: np.random.Generator) -> None:
        self.day, self.terms, self.dt = day, terms, dt
        ticks = np.repeat(np.arange(counts.size), np.rint(counts).astype(np.int64))
        patience = terms.patience * random.standard_exponential(ticks.size)
        self.customers = np.stack(
            [
                np.sort(ticks + random.random(ticks.size)) * dt,
                terms.service * random.standard_exponential(ticks.size),
                patience,
            ]
        )
        self.intervals = day.interval[ticks]

    def answered(self, servers: Floats) -> Floats:
        """In each interval: the arrivals that were answered in time, and all. The last servers stay until the queue is
        gone."""
        plan, extra = servers[self.day.interval], int(self.terms.within / self.dt) + 1
        pool, policy = Pool(int(plan[0]), 0, None, self.dt), Parts([Block(Planned(plan))], staff)
        try:
            served = pool.advance(policy, 0, plan.size + extra, self.customers)[0]
            on_time = (served.fate == SERVED) & (served.wait <= self.terms.within)
        except OverflowError:
            on_time = np.zeros(self.intervals.size, bool)
        return np.array([np.bincount(self.intervals, own, servers.size) for own in (on_time, None)])


def _trials(day: Day, past: list[Day], terms: Terms, dt: float, days: int, random: np.random.Generator) -> list[Trial]:
    """With each past day's errors, in deviations, stretched over this day. Without past days, with Poisson counts."""
    count = int(np.clip(CUSTOMERS / days / (day.mean.sum() + 1), 3, 5 * PAST_DAYS))
    trials = []
    for own in (past[::-1] * count)[:count] or [None] * count:  # type: ignore[list-item]
        if own is None:
            counts = random.poisson(day.mean) * 1.0
        else:
            errors = ((own.actual - own.mean) / own.deviation)[
                np.arange(day.ticks.size) * own.ticks.size // day.ticks.size
            ]
            counts = np.floor(
                np.maximum(day.mean + day.deviation * np.clip(errors, -8, 8), 0) + random.random(day.ticks.size)
            )
        trials.append(Trial(day, counts, terms, dt, random))
    return trials


def plan_days(past: list[Day], coming: list[Day], terms: Terms, dt: float) -> tuple[float, list[Floats]]:
    """The margin, and for each coming day the answered and all arrivals that each interval can expect."""
    if max(own.mean.sum() for own in coming) > CUSTOMERS:
        raise InputError(
            f"A day has over {CUSTOMERS:,} arrivals, which is more than can be simulated; plan for a part of them."
        )
    random, (low, high) = np.random.default_rng(0), (-1.5, 4.5)
    trials = [_trials(day, past, terms, dt, len(coming), random) for day in coming]

    def tried(margin: float) -> list[Floats]:
        return [
            np.mean([own.answered(servers_for(day, margin, terms, dt)) for own in many], axis=0)
            for day, many in zip(coming, trials)
        ]

    kept = None
    for _ in range(8):
        answered, arrived = np.hstack(found := tried(middle := (low + high) / 2)).sum(axis=1)
        low, high, kept = (low, middle, found) if answered >= terms.share * arrived else (middle, high, kept)
    return high, kept or tried(high)
