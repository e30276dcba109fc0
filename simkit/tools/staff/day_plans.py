"""Forecasts of arrivals and handle times by open day, how far they have erred, and plans tried on real days."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from simkit.agents.controllers.staffing.planning import Interval, Terms
from simkit.agents.forecasters.auto.direct import forecast_direct, new_direct
from simkit.agents.forecasters.auto.direct_state import Direct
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
from simkit.methods.profiles import mean_profile, ratio_profile

PAST_DAYS = 40  # at most, whose errors are counted
LONGEST_CLOSURE = 14  # days
LEAST_SPREAD = 1e-4  # a gamma distribution needs some
LEARNING_DAYS = 7  # at the start of a log, whose errors are not
MEAN_MEMORY = 8 * WEEK  # of the plain means
PROFILE_MEMORY = 3 * WEEK  # of the handle times' profiles
LEVEL_MEMORY = 3 * DAY  # of their level
PRIOR_CALLS = 30.0  # the weight that a coarser profile has in a finer one
ROUNDING = 1e-12  # keeps a quotient finite where there are no calls
QUIET_SHARE = 0.01  # of the mean count, which is added to a tick's variance so that a quiet one has no great weight
LARGEST_SQUARE = 9.0  # of an error, over its variance: no plan is made for the freak day
REWEIGHTINGS = 5  # of the least squares for the errors' variance


class Day(NamedTuple):
    """The open ticks of one day, with the forecasts that were made at the end of the previous open day."""

    ticks: Ints
    mean: Floats  # arrivals in each tick; until the forecasts are blended, there is a row for each of them
    handle_time: Floats
    actual: Floats


class _Seasonal(NamedTuple):
    direct: Direct
    history: History


@kernel
def _seasonal_forecast(seasonal: _Seasonal, ticks: Ints, out: Floats) -> None:
    for i in range(ticks.size):
        out[i] = max(forecast_direct(seasonal.direct, seasonal.history, ticks[i], out)[0], 0.0)


def _ticks_in_day(arrivals: Arrivals) -> int:
    return round(DAY / arrivals.time.dt)


def _expected_handle_times(arrivals: Arrivals, until: int, ticks: Ints) -> Floats:
    """From running profiles by the time of day and the point of the week, times the level of the last days."""
    past = np.flatnonzero(arrivals.timed[: until + 1] > 0)
    if not past.size:
        past = np.flatnonzero(arrivals.timed > 0)[:1]
    calls = arrivals.timed[past]
    work = arrivals.work[past]
    age = (past[-1] - past) * arrivals.time.dt
    weights = np.exp(-age / PROFILE_MEMORY)
    clock_ticks = local_ticks(arrivals.time, np.append(past, ticks))

    expected = np.full(clock_ticks.size, weights @ work / (weights @ calls))
    day = _ticks_in_day(arrivals)
    for period in (day, 7 * day):
        expected_work = calls * expected[: past.size]
        seasonal_index = ratio_profile(
            actual=weights * work,
            expected=weights * expected_work,
            ticks=clock_ticks[: past.size],
            period=period,
            prior=PRIOR_CALLS * expected.mean(),
        )
        expected *= seasonal_index[clock_ticks % period]

    recency = np.exp(-age / LEVEL_MEMORY)
    prior_work = PRIOR_CALLS * expected.mean()
    recent_work = recency @ work + prior_work
    recent_expected_work = recency @ (calls * expected[: past.size]) + prior_work
    return np.asarray(expected[past.size :] * recent_work / recent_expected_work)


def _plain_means(arrivals: Arrivals, until: int, ticks: Ints, holidays: list[int]) -> list[Floats]:
    """The mean by the time of day, and that times the weekday's share.

    The seasonal forecast is a median, so it misses rare calls, which these do not.
    """
    day = _ticks_in_day(arrivals)
    past = np.flatnonzero(~np.isnan(arrivals.counts[: until + 1]))
    counts = arrivals.counts[past]
    past_days, past_times = np.divmod(local_ticks(arrivals.time, past), day)
    coming_days, coming_times = np.divmod(local_ticks(arrivals.time, ticks), day)
    weights = np.exp((past - until) * arrivals.time.dt / MEAN_MEMORY)
    weights[np.isin(past_days, holidays)] = 0.0

    by_time = mean_profile(counts, weights, past_times, day)
    weekday_shares = ratio_profile(
        actual=weights * counts,
        expected=weights * by_time[past_times],
        ticks=past_days,
        period=7,
        prior=ROUNDING,
    )
    return [by_time[coming_times], by_time[coming_times] * weekday_shares[coming_days % 7]]


def _blend_weights(past: list[Day]) -> Floats:
    """How much each of a day's forecasts counts, by non-negative least squares on the past days."""
    if not past:
        return np.array([1.0, 0.0, 0.0])
    forecasts = np.hstack([day.mean for day in past])
    actual = np.concatenate([day.actual for day in past])
    deviations = np.sqrt(forecasts.mean(axis=0) + QUIET_SHARE * forecasts.mean() + ROUNDING)  # of Poisson counts
    weights, _ = optimize.nnls((forecasts / deviations).T, actual / deviations)
    return weights + ROUNDING


def _blended(days: list[Day], weights: Floats) -> list[Day]:
    return [day._replace(mean=weights @ day.mean / weights.sum()) for day in days]


def _split_by_day(arrivals: Arrivals, ticks: Ints) -> list[Ints]:
    days = local_ticks(arrivals.time, ticks) // _ticks_in_day(arrivals)
    return np.split(ticks, np.flatnonzero(np.diff(days)) + 1)


class _DayForecaster:
    """Goes through a log, and forecasts whole days from what it has seen so far."""

    def __init__(self, arrivals: Arrivals, holidays: list[int], service: float | None, last: int) -> None:
        self.arrivals = arrivals
        self.holidays = holidays
        self.service = service
        self.last = last
        day = _ticks_in_day(arrivals)
        context = Context(("arrivals",), (), (), time=arrivals.time, log={"holidays": holidays})
        self.direct = Block(new_direct(context, "arrivals", [day, 7 * day], True))
        self.loop = Loop(context, Parts([self.direct], learn))

    def forecast(self, ticks: Ints, until: int) -> Day:
        """Learn the log up to a tick, and forecast these ticks in three ways."""
        arrivals = self.arrivals
        unseen = arrivals.counts[self.loop.state.now.item() + 1 : until + 1]
        self.loop.run(EMPTY._replace(values=unseen[:, None].copy()))
        seasonal = np.zeros(ticks.size)
        Block(_Seasonal(self.direct.state, self.loop.state.history)).call(_seasonal_forecast, ticks, seasonal)

        is_holiday = np.isin(local_ticks(arrivals.time, ticks) // _ticks_in_day(arrivals), self.holidays)
        forecasts = [seasonal, *_plain_means(arrivals, until, ticks, self.holidays)]
        if self.service:
            handle_time = np.full(ticks.size, self.service)
        else:
            handle_time = _expected_handle_times(arrivals, until, ticks)
        return Day(
            ticks=ticks,
            mean=np.where(is_holiday, seasonal, forecasts),  # the plain means know nothing of holidays
            handle_time=handle_time,
            actual=arrivals.counts[np.minimum(ticks, self.last)],
        )


def forecast_days(
    arrivals: Arrivals, holidays: list[int], days: int, service: float | None
) -> tuple[list[Day], list[Day]]:
    """The newest past days, and the next open ones. A day that the log has begun is planned for what is left of it."""
    counted = np.flatnonzero(~np.isnan(arrivals.counts))
    last = max(int(counted[-1]), arrivals.last_wild)
    in_use = arrivals.in_use[: last + 1]
    future = last + 1 + np.arange((7 * days + LONGEST_CLOSURE) * _ticks_in_day(arrivals))
    future = future[is_open(in_use, 0, arrivals.time, holidays, future)]
    known_days = _split_by_day(arrivals, counted[is_open(in_use, 0, arrivals.time, [], counted)])
    if len(known_days) < 2 or not future.size:
        raise InputError("The log has too few open days to plan from; give at least two, and better a few weeks.")

    forecaster = _DayForecaster(arrivals, holidays, service, last)
    learning_days = min(LEARNING_DAYS, len(known_days) // 2)
    consecutive_days = list(itertools.pairwise(known_days))[learning_days:][-PAST_DAYS:]
    past = [forecaster.forecast(ticks, until=int(day_before[-1])) for day_before, ticks in consecutive_days]
    coming = [forecaster.forecast(ticks, until=last) for ticks in _split_by_day(arrivals, future)[:days]]
    weights = _blend_weights(past)
    return _blended(past, weights), _blended(coming, weights)


def _summed(values: Floats, ticks: int) -> Floats:
    return np.bincount(np.arange(values.size) // ticks, values).astype(float)


def error_law(past: Sequence[Day], ticks: int) -> Floats:
    """Fit the variance of the arrival rate as a quadratic in its forecast, by iteratively reweighted least squares.

    Return the coefficients of (1, m, m²), where m is the forecast summed over `ticks` ticks. The variance of a count
    is that plus the Poisson variance m.
    """
    if not past:
        return np.array([0.0, 0.5, 0.0])  # a forecast from two days' counts
    mean = np.concatenate([_summed(day.mean, ticks) for day in past])
    actual = np.concatenate([_summed(day.actual, ticks) for day in past])
    terms = mean[:, None] ** np.arange(3)
    law = np.array([0.1, 0.1, 0.01])  # a first guess
    for _ in range(REWEIGHTINGS):
        variances = mean + terms @ law + 0.5  # half a call keeps a count near zero from having all the weight
        squares = np.minimum((actual - mean) ** 2, LARGEST_SQUARE * variances)
        law, _ = optimize.nnls(terms / variances[:, None], squares / variances - mean / variances)
    return law


def intervals_of(
    days: Sequence[Day], past: Sequence[Day], arrivals: Arrivals, length: int
) -> tuple[list[Ints], list[Interval]]:
    """The ticks of each interval of `length` ticks, and what to expect in it."""
    if not days:
        return [], []
    ticks = np.concatenate([day.ticks for day in days])
    mean = np.concatenate([day.mean for day in days])
    handle_time = np.concatenate([day.handle_time for day in days])
    dt = arrivals.time.dt
    window = max(length, round(HOUR / dt))  # the forecast's error is judged over an hour at least
    law = error_law(past, window)
    closed_ticks = np.diff(ticks, prepend=ticks[0] - 1) - 1
    cuts = np.flatnonzero(np.diff(local_ticks(arrivals.time, ticks) // length)) + 1

    intervals = []
    for rows in np.split(np.arange(ticks.size), cuts):
        window_arrivals = max(mean[rows].mean() * window, 1.0)
        deviation = math.sqrt(law @ window_arrivals ** np.arange(3))
        interval = Interval(
            arrivals=mean[rows],
            uncertainty=min(deviation / window_arrivals, 1.0),
            handle_time=float(np.average(handle_time[rows], weights=mean[rows] + 1e-9)),
            closed_before=closed_ticks[rows[0]] * dt,
        )
        intervals.append(interval)
    return np.split(ticks, cuts), intervals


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
    """Simulate a plan on the real arrivals of past days. `servers` has a number for each open tick.

    Return two rows, with a column for each day: the calls that were answered in time, and all calls.
    """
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
