"""Direct forecasts of a seasonal signal: one robust regression for each of a ladder of horizons.

Each explains the departure from the weekly profile, in the scale of its time of day, by how the other profiles differ
and by the recent departures from them. Between two rungs of the ladder, the weights are interpolated.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.auto.calibration import REACH
from simkit.agents.forecasters.auto.profiles import (
    HOLIDAY,
    KIND,
    MEMORIES,
    QUICK_DAY,
    QUICK_WEEK,
    SLOW_DAY,
    SLOW_WEEK,
    Profiles,
    expect,
    festivity,
    find_rest_days,
    learn_profiles,
    moment_of,
    new_profiles,
    scale_at,
)
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, counter, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.core.config import limits
from simkit.core.config.times import DAY
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import Issued, learn, predict, widening
from simkit.methods.dense import cholesky, cholesky_solve

RECENT = 10  # departures that are followed
OWN = RECENT + 9  # features that do not come from an input
PER_INPUT, MOST_INPUTS = 4, 4  # an input and its square, each then and now
RIDGE, MEMORY = 4.0, 4000.0  # in rows
PARTS = 8  # of the day, each with its own width
DOF = 4.0
MISSED = 0.085  # the share of errors beyond a width; blending narrows it a little
SHARPNESS = 8.0  # a forecast's weight goes as this power of how narrow it is
TREND_RUNGS = 2  # steps of the ladder, over which its widths' growth is measured
WALK_POWER = 0.5  # a random walk's error grows as this power of the horizon, and no interval is widened faster
CALENDARS = 2  # of the year: by weekday, and by date
FROM_MARCH_1900 = 25_505  # days to the Monday that days are counted from


class Direct(NamedTuple):
    profiles: Profiles
    target: int
    wait: int  # ticks, for a late value
    inputs: Indices  # that are known ahead
    rungs: Setting[Ints]
    first: Setting[Ints]  # each rung's first row in `pending`
    recent: Floats
    last: Floats  # the newest reading, the newest day, and the mean of some readings
    bounds: Floats  # the lowest and the highest reading
    yearly: Floats  # (2, days, 4): the mean departure; the sum and the count of this year's; and the years
    input_moments: Floats  # (inputs, 3): the mean, the variance and the count
    input_profiles: Floats  # (2 × inputs, bins)
    input_recent: Floats
    pending: Floats  # (rows, OWN + inputs' + 3): features, the profile, the scale and the tick, until the outcome comes
    products: Floats  # (rungs, features + 1, features)
    weights: Floats  # (rungs, features)
    widths: Floats  # (rungs, PARTS): 90% of the errors are within this, in scales
    reach: Floats  # (rungs,): and within this, in the target's units
    rows: Floats  # (rungs,)
    done: Ints  # the newest tick that was learned
    expected: Scratch[Floats]
    row: Scratch[Floats]
    factor: Scratch[Floats]


def ladder(day: int) -> list[int]:
    rungs = [1, 2]
    while rungs[-1] < min(max(day, 14), limits.HORIZON):
        rungs.append(math.ceil(1.7 * rungs[-1]))
    return rungs


def periods_of(context: Context, seasons: Sequence[int]) -> tuple[list[int], bool]:
    """The day and the week if a season is one of them, and whether that is so. Otherwise the seasons."""
    day, time = round(DAY / context.dt), context.time
    weekly = time.dated and not time.months and 7 * day in time.cycles()
    if weekly and any(time.follows_clock(period) for period in seasons):
        return [day, 7 * day], True
    return [min(seasons), max(seasons)] if seasons else [], False


def new_direct(context: Context, target: str, periods: Sequence[int], dated: bool) -> Direct:
    known = [context.signals.index(name) for name in context.known_ahead or ()][:MOST_INPUTS]
    rungs, n, m = np.array(ladder(periods[0])), OWN + PER_INPUT * len(known), len(known)
    return Direct(
        new_profiles(context, periods, dated),
        context.signals.index(target),
        context.links.max_delay * context.links.delayed,
        indices(known),
        rungs,
        np.cumsum(rungs) - rungs,
        np.zeros(RECENT),
        np.zeros(3),
        np.array([np.inf, -np.inf]),
        np.zeros((CALENDARS, 366 if dated else 1, 4)),
        np.zeros((m, 3)),
        np.zeros((2 * m, PARTS)),
        np.zeros(2 * m),
        np.full((rungs.sum(), n + 3), -1.0),
        np.zeros((rungs.size, n + 1, n)),
        np.zeros((rungs.size, n)),
        np.full((rungs.size, PARTS), 2.2),
        np.zeros(rungs.size),
        np.zeros(rungs.size),
        counter(-1),
        np.zeros(len(MEMORIES)),
        np.zeros(n + 3),
        np.zeros((n, n)),
    )


@inlined
def _bounded(value: float) -> float:
    return min(max(value, -10.0), 10.0)


@inlined
def _part(state: Direct, local: int) -> int:
    return local % state.profiles.day * PARTS // state.profiles.day


@inlined
def _day_of(state: Direct, year: int, day: float) -> int:
    """A day's place in the year from March: by its weekday and week of the month, or by its date. Holidays keep one."""
    count = int(day) + FROM_MARCH_1900
    date = (4 * count + 3) % 1461 // 4
    month = (5 * date + 2) // 153
    week = min((date - (153 * month + 2) // 5) // 7, 3)
    return (date if year else (4 * month + week) * 7 + count % 7) % state.yearly.shape[1]


@outlined
def _describe(state: Direct, history: History, tick: int, row: Floats) -> int:
    """The features of a coming tick as they stand now, with its inputs taken to be as usual. Returns its part of the
    day."""
    local, kind, day = moment_of(state.profiles, history, tick)
    expected, scale, n = state.expected, scale_at(state.profiles, local, kind), row.size - 3
    expect(state.profiles, local, kind, expected)
    base = expected[SLOW_WEEK]
    for i in range(RECENT):
        row[i] = state.recent[i]
    for i in range(len(MEMORIES)):
        row[RECENT + i] = _bounded(((state.last[0] if i == SLOW_WEEK else expected[i]) - base) / scale)
    row[OWN - 4], row[OWN - 3] = (
        _bounded((state.profiles.overall[0] - base) / scale),
        _bounded((state.last[2] - base) / scale),
    )
    for year in range(CALENDARS):
        row[OWN - 2 + year] = (
            state.yearly[year, _day_of(state, year, day), 0] * state.profiles.dated * (kind != HOLIDAY)
        )
    for i in range(state.input_recent.size):
        row[OWN + 2 * i], row[OWN + 2 * i + 1] = 0.5 * state.input_recent[i], state.input_recent[i]
    row[n], row[n + 1], row[n + 2] = base, scale, tick
    return _part(state, local)


@inlined
def _input_departure(state: Direct, i: int, part: int, value: float) -> float:
    """Of an input, or for odd `i` of its square, from what is usual at this part of the day."""
    moments = state.input_moments[i // 2]
    standard = min(max((value - moments[0]) / (math.sqrt(moments[1]) + 1e-100), -4.0), 4.0)
    return (standard * standard / 2 if i % 2 else standard) - state.input_profiles[i, part]


@inlined
def _take_inputs(state: Direct, history: History, tick: int, part: int) -> None:
    for i in range(state.input_recent.size):
        value, moments = read(history, tick, state.inputs[i // 2]), state.input_moments[i // 2]
        if not np.isnan(value):
            state.input_recent[i] = _input_departure(state, i, part, value)
            state.input_profiles[i, part] += state.input_recent[i] / (20.0 * max(state.profiles.day / PARTS, 1.0))
            if i % 2:
                moments[2] += 1.0
                change = value - moments[0]
                moments[0] += change / moments[2]
                moments[1] += (change * (value - moments[0]) - moments[1]) / moments[2]


@outlined
def _learn_rung(state: Direct, rung: int, row: Floats, value: float, part: int) -> None:
    n, products, weights = row.size - 3, state.products[rung], state.weights[rung]
    error = target = (value - row[n]) / row[n + 1]
    for i in range(n):
        error -= weights[i] * row[i]
    state.rows[rung] += 1.0
    rows, width = state.rows[rung], state.widths[rung, part]
    rate = max(0.03, 1.5 / math.sqrt(rows + 20.0)) / (1.0 + min(state.rungs[rung], state.profiles.day / PARTS) / 6)
    change = math.exp(rate * ((abs(error) > width) - MISSED))
    for other in range(PARTS):  # what is learned of one part says a little of all
        state.widths[rung, other] = min(
            max(state.widths[rung, other] * (change if other == part else 1.0 + (change - 1.0) / PARTS), 0.02), 20.0
        )
    size = abs(error) * row[n + 1]
    state.reach[rung] = (
        state.reach[rung] * math.exp(max(0.02, 5.0 / (rows + 10.0)) * ((size > state.reach[rung]) - 0.1))
        if rows > 10.0
        else max(state.reach[rung], size)
    )
    weight = min(0.35 * width / (abs(error) + 1e-100), 1.0)  # nearly least absolute deviations
    for i in range(n):
        products[n, i] += weight * target * row[i]
        for j in range(i + 1):
            products[i, j] += weight * row[i] * row[j]
    if rows % 16.0 == 0.0:
        for i in range(n):
            weights[i] = products[n, i] = products[n, i] * (1.0 - 16.0 / MEMORY)
            for j in range(i + 1):
                state.factor[i, j] = products[i, j] = products[i, j] * (1.0 - 16.0 / MEMORY)
            state.factor[i, i] += RIDGE * (1.0 + min(state.rungs[rung], state.profiles.day) / 4)
        cholesky(state.factor, n)
        cholesky_solve(state.factor, n, weights)


@inlined
def _follow(state: Direct, local: int, kind: int, day: int, value: float) -> None:
    """The departures from the profiles: the newest, and their means over some hours, a day and a week."""
    profiles, recent, expected = state.profiles, state.recent, state.expected
    expect(profiles, local, kind, expected)
    scale = scale_at(profiles, local, kind)
    if profiles.overall[1] > 0.0:
        weekly, hours = _bounded((value - expected[SLOW_WEEK]) / scale), max(profiles.day / 8, 2.0)
        recent[1], recent[0] = recent[0], weekly
        recent[2] += (weekly - recent[2]) / hours
        recent[3] += (min(max(weekly, -3.0), 3.0) - recent[3]) / max(0.7 * profiles.day, 5.0)
        recent[4] += (min(max(weekly, -3.0), 3.0) - recent[4]) / max(4.0 * profiles.day, 14.0)
        recent[5] += (_bounded((value - expected[KIND]) / scale) - recent[5]) / hours
        recent[6] += (_bounded((value - expected[QUICK_WEEK]) / scale) - recent[6]) / hours
        recent[7] += (_bounded((value - expected[QUICK_DAY]) / scale) - recent[7]) / hours
        recent[9] += (weekly - recent[9]) / max(profiles.day / 100, 3.0)
        recent[8] = _bounded((value - expected[SLOW_DAY]) / scale)
        for year in range(CALENDARS if profiles.dated and kind != HOLIDAY else 0):
            entry = state.yearly[year, _day_of(state, year, day)]
            entry[1], entry[2] = entry[1] + weekly - recent[4], entry[2] + 1.0
    learn_profiles(profiles, local, kind, value, expected)
    state.last[0] = value
    state.bounds[0], state.bounds[1] = min(state.bounds[0], value), max(state.bounds[1], value)
    state.last[2] += (value - state.last[2]) / min(profiles.overall[2], 14.0)


@inlined
def _close_day(state: Direct) -> None:
    for year in range(CALENDARS):
        entry = state.yearly[year, _day_of(state, year, state.last[1])]
        if entry[2] > 0.0:
            entry[3] = min(entry[3] + 1.0, 6.0)
            entry[0], entry[1], entry[2] = entry[0] + (entry[1] / entry[2] - entry[0]) / (entry[3] + 0.5), 0.0, 0.0


@outlined
def learn_direct(state: Direct, history: History, tick: int) -> None:
    local, kind, day = moment_of(state.profiles, history, tick)
    value, part, n = read(history, tick, state.target), _part(state, local), state.row.size - 3
    _take_inputs(state, history, tick, part)
    if day != state.last[1]:
        _close_day(state)
        if state.profiles.dated and day % 7 == 0 and tick >= 2 * state.profiles.week:
            find_rest_days(state.profiles)
        state.last[1] = day
    for rung in range(0 if np.isnan(value) else state.rungs.size):
        row = state.pending[state.first[rung] + tick % state.rungs[rung]]
        if row[n + 2] == tick:
            for i in range(state.input_recent.size):
                row[OWN + 2 * i] = state.input_recent[i]
            _learn_rung(state, rung, row, value, part)
    if not np.isnan(value):
        _follow(state, local, kind, day, value)
    for rung in range(state.rungs.size if state.profiles.overall[1] > 0.0 else 0):
        _describe(state, history, tick + state.rungs[rung], state.pending[state.first[rung] + tick % state.rungs[rung]])
    state.done[0] = tick


@inlined
def _growth(state: Direct, horizon: int, width: float) -> float:
    """How much wider an interval is beyond the ladder. It goes on as a power of the horizon, as over the last rungs.

    It stops where its half-`width` is the range of the readings, since a cycle that slips errs by no more than that.
    """
    top, lower = state.rungs.size - 1, state.rungs.size - 1 - TREND_RUNGS
    if horizon <= state.rungs[top] or not state.reach[top] > state.reach[lower] > 0.0:
        return 1.0
    power = math.log(state.reach[top] / state.reach[lower]) / math.log(state.rungs[top] / state.rungs[lower])
    growth = math.pow(horizon / state.rungs[top], min(power, WALK_POWER))
    return max(min(growth, (state.bounds[1] - state.bounds[0]) / width), 1.0)


@outlined
def forecast_direct(state: Direct, history: History, tick: int, known: Floats) -> tuple[float, float, float]:
    """The centre, the half-width of the 90% interval, and the same over all times of day: infinite until it is
    learned."""
    row, horizon, rung, n = state.row, max(tick - state.done[0], 1), 1, state.row.size - 3
    while rung < state.rungs.size - 1 and state.rungs[rung] < horizon:
        rung += 1
    share = min(math.log(horizon / state.rungs[rung - 1]) / math.log(state.rungs[rung] / state.rungs[rung - 1]), 1.0)
    part, departure = _describe(state, history, tick, row), 0.0
    for i in range(state.input_recent.size):
        if not np.isnan(known[state.inputs[i // 2]]):
            row[OWN + 2 * i] = _input_departure(state, i, part, known[state.inputs[i // 2]])
    for i in range(n):
        departure += row[i] * (share * state.weights[rung, i] + (1.0 - share) * state.weights[rung - 1, i])
    width = row[n + 1] * (share * state.widths[rung, part] + (1.0 - share) * state.widths[rung - 1, part])
    reach = share * state.reach[rung] + (1.0 - share) * state.reach[rung - 1]
    growth = _growth(state, horizon, width)
    return (
        row[n] + row[n + 1] * departure,
        width * growth,
        reach * growth if state.rows[rung] > 30.0 and reach > 0.0 else np.inf,
    )


@implements(learn, Direct)
def _learn(state: Direct, history: History, now: int) -> None:
    """Each tick once. Where values come late, it waits a little for the newest."""
    latest = max(newest(history, now, state.target, 1), now - state.wait) if state.wait else now
    for tick in range(max(state.done[0] + 1, now - state.wait), latest + 1):
        learn_direct(state, history, tick)


@implements(predict, Direct)
def _blend(state: Direct, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """Into the iterated model's forecasts, which are in `out`. Each counts by how narrow its checked intervals are."""
    for j in range(horizons.size):
        mean, width, reach = forecast_direct(state, history, now + horizons[j], ahead[horizons[j] - 1])
        if reach < np.inf:
            rival = out.scale[row, j, 0] * 1.6449 * widening(out.dof[row, j])
            rival *= max(horizons[j] / REACH, 1.0) ** 0.3  # it is not checked so far ahead
            share = 1.0 / (1.0 + (reach / rival) ** SHARPNESS)
            local, kind, _ = moment_of(state.profiles, history, now + horizons[j])
            share += (1.0 - share) * festivity(state.profiles, local, kind)  # the other knows no holidays
            shape = (width / reach) ** min(4.0 * share, 1.0)
            out.mean[row, j, 0] += share * (mean - out.mean[row, j, 0])
            out.dof[row, j] = DOF if share > 0.25 else out.dof[row, j]
            out.scale[row, j, 0] = (
                shape * (share * reach + (1.0 - share) * min(rival, reach)) / (1.6449 * widening(out.dof[row, j]))
            )
