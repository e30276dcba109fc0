"""Forecasts of arrivals and handle times by open day, how far they have erred, and plans tried on real days."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from simkit.agents.controllers.staffing.planning import Interval, Terms
from simkit.agents.forecasters.auto.direct import Direct, forecast_direct, new_direct
from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.times import DAY, HOUR, WEEK
from simkit.core.simulation.loop import EMPTY, Loop
from simkit.environments.traffic.engine.layout import Distribution, Edge, Layout
from simkit.environments.traffic.engine.model import Engine
from simkit.environments.traffic.engine.state import NONE, ON_TIME
from simkit.environments.traffic.engine.tallies import new_tallies
from simkit.environments.traffic.engine.variates import EXPONENTIAL, GAMMA
from simkit.interfaces.context import Context
from simkit.interfaces.history import History
from simkit.interfaces.ports import learn
from simkit.logs.calendar import is_open, local_ticks
from simkit.logs.counts import Arrivals

PAST_DAYS = 40  # at most, whose errors are counted
LONGEST_CLOSURE = 14  # days
ODD = 9.0  # variances, at which an error's square is capped: no plan is made for the freak day
LEAST_SPREAD = 1e-4  # a gamma distribution needs some
MEAN_MEMORY = 8 * WEEK  # of the plain means
HANDLE_MEMORY, PRIOR_CALLS = 3 * WEEK, 30.0  # of the handle times' profiles; and the weight of a coarser profile


class Day(NamedTuple):
    """Its open ticks, as they were forecast when the open day before it ended."""

    ticks: Ints
    mean: Floats
    handle_time: Floats
    actual: Floats


class Forecasting(NamedTuple):
    direct: Direct
    history: History


@kernel
def _forecast(loop: Forecasting, ticks: Ints, out: Floats) -> None:
    for i in range(ticks.size):
        out[i] = max(forecast_direct(loop.direct, loop.history, ticks[i], out)[0], 0.0)


def _handle_times(arrivals: Arrivals, until: int, ticks: Ints) -> Floats:
    """From running profiles by the time of day and the point of the week, times the level of the last days."""
    time, day = arrivals.time, round(DAY / arrivals.time.dt)
    past = np.flatnonzero(arrivals.timed[: until + 1] > 0)
    past = past if past.size else np.flatnonzero(arrivals.timed > 0)[:1]
    calls, work, age = arrivals.timed[past], arrivals.work[past], (past[-1] - past) * time.dt
    weights, places = np.exp(-age / HANDLE_MEMORY), local_ticks(time, np.append(past, ticks))
    expected = np.full(places.size, weights @ work / (weights @ calls))
    for period in (day, 7 * day):
        where, usual = places[: past.size] % period, calls * expected[: past.size]
        above, below = (
            np.bincount(where, weights * own, period) + PRIOR_CALLS * expected.mean() for own in (work, usual)
        )
        expected *= (above / below)[places % period]
    recent, prior = np.exp(-age / (3 * DAY)), PRIOR_CALLS * expected.mean()
    return np.asarray(
        expected[past.size :] * (recent @ work + prior) / (recent @ (calls * expected[: past.size]) + prior)
    )


def _plain_means(arrivals: Arrivals, until: int, ticks: Ints, holidays: list[int]) -> list[Floats]:
    """By the time of day, and that times the weekday's share. The direct forecast is a median, so it misses rare
    calls."""
    time, day, past = (
        arrivals.time,
        round(DAY / arrivals.time.dt),
        np.flatnonzero(~np.isnan(arrivals.counts[: until + 1])),
    )
    before, after, counts = local_ticks(time, past), local_ticks(time, ticks), arrivals.counts[past]
    weights = np.exp((past - until) * time.dt / MEAN_MEMORY) * ~np.isin(before // day, holidays)
    daily = np.bincount(before % day, weights * counts, day) / (np.bincount(before % day, weights, day) + 1e-12)
    seen, usual = (np.bincount(before // day % 7, weights * own, 7) + 1e-12 for own in (counts, daily[before % day]))
    return [daily[after % day], daily[after % day] * (seen / usual)[after // day % 7]]


def _blended(past: list[Day], coming: list[Day]) -> tuple[list[Day], list[Day]]:
    """Each day comes with several forecasts, which are weighed by how the past days went."""
    weights = np.array([1.0, 0.0, 0.0])
    if past:
        forecasts, actual = np.hstack([own.mean for own in past]), np.concatenate([own.actual for own in past])
        deviations = np.sqrt(forecasts.mean(axis=0) + 0.01 * forecasts.mean() + 1e-12)
        weights = optimize.nnls((forecasts / deviations).T, actual / deviations)[0] + 1e-12
    earlier, later = (
        [own._replace(mean=weights @ own.mean / weights.sum()) for own in days] for days in (past, coming)
    )
    return earlier, later


def forecast_days(
    arrivals: Arrivals, holidays: list[int], days: int, service: float | None
) -> tuple[list[Day], list[Day]]:
    """The newest past days, and the next open ones. A day that the log has begun is planned for what is left of it."""
    counts, time, day = arrivals.counts, arrivals.time, round(DAY / arrivals.time.dt)
    context = Context(("arrivals",), (), (), time=time, log={"holidays": holidays})
    direct = Block(new_direct(context, "arrivals", [day, 7 * day], True))
    loop, past = Loop(context, Parts([direct], learn)), np.flatnonzero(~np.isnan(counts))
    last = max(int(past[-1]), arrivals.last_wild)
    in_use = arrivals.in_use[: last + 1]
    coming = last + 1 + np.arange((7 * days + LONGEST_CLOSURE) * day)
    coming, past = coming[is_open(in_use, 0, time, holidays, coming)], past[is_open(in_use, 0, time, [], past)]

    def by_day(ticks: Ints) -> list[Ints]:
        return np.split(ticks, np.flatnonzero(np.diff(local_ticks(time, ticks) // day)) + 1)

    def forecast(ticks: Ints, until: int) -> Day:
        loop.run(EMPTY._replace(values=counts[loop.state.now.item() + 1 : until + 1, None].copy()))
        Block(Forecasting(direct.state, loop.state.history)).call(_forecast, ticks, mean := np.zeros(ticks.size))
        handle_time = np.full(ticks.size, service) if service else _handle_times(arrivals, until, ticks)
        festive = np.isin(local_ticks(time, ticks) // day, holidays)
        means = np.where(festive, mean, [mean, *_plain_means(arrivals, until, ticks, holidays)])
        return Day(ticks, means, handle_time, counts[np.minimum(ticks, last)])

    known = by_day(past)
    if len(known) < 2 or not coming.size:
        raise InputError("The log has too few open days to plan from; give at least two, and better a few weeks.")
    pairs = list(itertools.pairwise(known))[min(7, len(known) // 2) :][-PAST_DAYS:]
    earlier = [forecast(ticks, int(before[-1])) for before, ticks in pairs]
    return _blended(earlier, [forecast(ticks, last) for ticks in by_day(coming)[:days]])


def error_law(past: Sequence[Day], ticks: int) -> Floats:
    """The variance of the rate about a forecast m of so many ticks is this times (1, m, m²). Counts add Poisson's m."""
    if not past:
        return np.array([0.0, 0.5, 0.0])  # a forecast from two days' counts
    mean, actual = (
        np.concatenate([np.bincount(np.arange(own.mean.size) // ticks, own[k]) for own in past]) for k in (1, 3)
    )
    terms, law = mean[:, None] ** np.arange(3), np.array([0.1, 0.1, 0.01])
    for _ in range(5):
        variances = mean + terms @ law + 0.5
        law = optimize.nnls(
            terms / variances[:, None], np.minimum((actual - mean) ** 2, ODD * variances) / variances - mean / variances
        )[0]
    return law


def intervals_of(
    days: Sequence[Day], past: Sequence[Day], arrivals: Arrivals, length: int
) -> tuple[list[Ints], list[Interval]]:
    """The ticks of each interval of `length` ticks, and what to expect in it."""
    ticks, mean, handle_time, _ = (np.concatenate(own) for own in zip(*days))
    dt, window = arrivals.time.dt, max(length, round(HOUR / arrivals.time.dt))
    law, cuts = error_law(past, window), np.flatnonzero(np.diff(local_ticks(arrivals.time, ticks) // length)) + 1
    gaps, found = np.diff(ticks, prepend=ticks[0] - 1) - 1, []
    for rows in np.split(np.arange(ticks.size), cuts):
        size = max(mean[rows].mean() * window, 1.0)
        handled = float(np.average(handle_time[rows], weights=mean[rows] + 1e-9))
        found.append(
            Interval(mean[rows], min(math.sqrt(law @ size ** np.arange(3)) / size, 1.0), handled, gaps[rows[0]] * dt)
        )
    return np.split(ticks, cuts), found


def _desk(terms: Terms, servers: int) -> Layout:
    """One station, whose mean handle time is given for each tick."""
    layout = Layout()
    servers_input = layout.add_input("servers", limits.SERVERS, servers)
    station = layout.add_station("desk", servers=servers, within=terms.within, servers_input=servers_input)
    spread = max(terms.spread, LEAST_SPREAD)
    service = layout.add_duration(Distribution(GAMMA, mean=1.0, shape=1 / spread, scale=spread), drifts=True)
    patience = layout.add_duration(Distribution(EXPONENTIAL, terms.patience)) if terms.patience < math.inf else NONE
    layout.add_source([Edge(layout.add_step(station, service, patience))])
    return layout


def tried_on(days: Sequence[Day], servers: Floats, terms: Terms, dt: float) -> Floats:
    """For each day, its real arrivals that a queue with these servers, by open tick, answers in time, and all."""
    ticks = np.concatenate([day.ticks for day in days]) - days[0].ticks[0]
    handle_times = np.concatenate([day.handle_time for day in days])
    counts = [np.rint(day.actual).astype(np.int64) for day in days]
    arrival_ticks = np.repeat(ticks, np.concatenate(counts))
    times = np.sort(arrival_ticks + np.random.default_rng(1).random(arrival_ticks.size)) * dt
    last_open = np.searchsorted(ticks, np.arange(ticks[-1] + 2 + terms.within // dt), "right") - 1

    tallies = new_tallies(np.array([day.ticks[0] - days[0].ticks[0] for day in days]), stations=1)
    engine = Engine(_desk(terms, int(servers[0])), dt, seeds=[1], tallies=tallies)
    engine.load(last_open.size, [times], means=handle_times[last_open, None])
    engine.follow(servers[last_open, None])
    return np.array([tallies.visits[1:, ON_TIME], [of_day.sum() for of_day in counts]])
