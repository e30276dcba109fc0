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
    LEVEL,
    MEAN_SCALE,
    MEMORIES,
    QUICK_DAY,
    QUICK_WEEK,
    READINGS,
    SLOW_DAY,
    SLOW_WEEK,
    Profiles,
    expect,
    find_rest_days,
    holiday_weight,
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

# The departures that are followed: the last two from the slow weekly profile, and its means over some hours, a day and
# a week; those from three other profiles, over some hours; the last from the daily profile; and a brief mean.
NEWEST, PREVIOUS, HOURS, DAILY, WEEKLY, OF_KIND, OF_QUICK_WEEK, OF_QUICK_DAY, OF_SLOW_DAY, BRIEF, RECENT = range(11)
# The features are those departures, a difference for each profile, two levels, the calendars, and then the inputs'.
QUICK_LEVEL_FEATURE = RECENT + len(MEMORIES)
SLOW_LEVEL_FEATURE = QUICK_LEVEL_FEATURE + 1
FIRST_CALENDAR_FEATURE = SLOW_LEVEL_FEATURE + 1
CALENDARS = 2  # of the year: by weekday, and by date
FIRST_INPUT_FEATURE = FIRST_CALENDAR_FEATURE + CALENDARS
PER_INPUT = 4  # features: an input and its square, each then and now
MOST_INPUTS = 4
BASE, SCALE, TICK, AFTER_FEATURES = range(4)  # what a row holds after its features
LAST_READING, LAST_DAY, SLOW_LEVEL = range(3)  # of `Direct.last`
USUAL, SUM, TICKS, YEARS = range(4)  # of an entry of `Direct.yearly`
MEAN, VARIANCE, COUNT = range(3)  # of a row of `Direct.input_moments`
RIDGE = 4.0  # rows
MEMORY = 4000.0  # rows
ROWS_BETWEEN_SOLVES = 16.0
PARTS = 8  # of the day, each with its own width
DOF = 4.0
MISSED = 0.085  # the share of errors beyond a width; blending narrows it a little
SHARPNESS = 8.0  # a forecast's weight goes as this power of how narrow it is
TREND_RUNGS = 2  # steps of the ladder, over which its widths' growth is measured
WALK_POWER = 0.5  # a random walk's error grows as this power of the horizon, and no interval is widened faster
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
    pending: Floats  # (rows, features + AFTER_FEATURES): each rung's, until their outcomes come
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
    day = round(DAY / context.dt)
    time = context.time
    has_weeks = time.dated and not time.months and 7 * day in time.cycles()
    if has_weeks and any(time.follows_clock(period) for period in seasons):
        return [day, 7 * day], True
    return [min(seasons), max(seasons)] if seasons else [], False


def new_direct(context: Context, target: str, periods: Sequence[int], dated: bool) -> Direct:
    """Return a direct forecaster that has learned nothing, for what `periods_of` gives."""
    known = [context.signals.index(name) for name in context.known_ahead or ()][:MOST_INPUTS]
    rungs = np.array(ladder(periods[0]))
    n = FIRST_INPUT_FEATURE + PER_INPUT * len(known)
    return Direct(
        profiles=new_profiles(context, periods, dated),
        target=context.signals.index(target),
        wait=context.links.max_delay if context.links.delayed else 0,
        inputs=indices(known),
        rungs=rungs,
        first=np.cumsum(rungs) - rungs,
        recent=np.zeros(RECENT),
        last=np.zeros(3),
        bounds=np.array([np.inf, -np.inf]),
        yearly=np.zeros((CALENDARS, 366 if dated else 1, 4)),
        input_moments=np.zeros((len(known), 3)),
        input_profiles=np.zeros((2 * len(known), PARTS)),
        input_recent=np.zeros(2 * len(known)),
        pending=np.full((rungs.sum(), n + AFTER_FEATURES), -1.0),
        products=np.zeros((rungs.size, n + 1, n)),
        weights=np.zeros((rungs.size, n)),
        widths=np.full((rungs.size, PARTS), 2.2),
        reach=np.zeros(rungs.size),
        rows=np.zeros(rungs.size),
        done=counter(-1),
        expected=np.zeros(len(MEMORIES)),
        row=np.zeros(n + AFTER_FEATURES),
        factor=np.zeros((n, n)),
    )


@inlined
def _bounded(value: float) -> float:
    return min(max(value, -10.0), 10.0)


@inlined
def _part(state: Direct, local: int) -> int:
    return local % state.profiles.day * PARTS // state.profiles.day


@inlined
def _day_of(state: Direct, calendar: int, day: float) -> int:
    """A day's place in the year from March: by its weekday and week of the month, or by its date. Holidays keep one."""
    count = int(day) + FROM_MARCH_1900
    date = (4 * count + 3) % 1461 // 4
    month = (5 * date + 2) // 153
    week = min((date - (153 * month + 2) // 5) // 7, 3)
    return (date if calendar else (4 * month + week) * 7 + count % 7) % state.yearly.shape[1]


@outlined
def _describe(state: Direct, history: History, tick: int, row: Floats) -> int:
    """Write a coming tick's features as they stand now, with its inputs as usual. Return its part of the day."""
    profiles = state.profiles
    local, kind, day = moment_of(profiles, history, tick)
    scale = scale_at(profiles, local, kind)
    expect(profiles, local, kind, state.expected)
    base = state.expected[SLOW_WEEK]
    for i in range(RECENT):
        row[i] = state.recent[i]
    for profile in range(len(MEMORIES)):
        rival = state.last[LAST_READING] if profile == SLOW_WEEK else state.expected[profile]
        row[RECENT + profile] = _bounded((rival - base) / scale)
    row[QUICK_LEVEL_FEATURE] = _bounded((profiles.overall[LEVEL] - base) / scale)
    row[SLOW_LEVEL_FEATURE] = _bounded((state.last[SLOW_LEVEL] - base) / scale)
    for calendar in range(CALENDARS):
        usual = state.yearly[calendar, _day_of(state, calendar, day), USUAL]
        row[FIRST_CALENDAR_FEATURE + calendar] = usual if profiles.dated and kind != HOLIDAY else 0.0
    for i in range(state.input_recent.size):
        row[FIRST_INPUT_FEATURE + 2 * i] = 0.5 * state.input_recent[i]
        row[FIRST_INPUT_FEATURE + 2 * i + 1] = state.input_recent[i]
    n = row.size - AFTER_FEATURES
    row[n + BASE] = base
    row[n + SCALE] = scale
    row[n + TICK] = tick
    return _part(state, local)


@inlined
def _input_departure(state: Direct, i: int, part: int, value: float) -> float:
    """Of an input, or for odd `i` of its square, from what is usual at this part of the day."""
    moments = state.input_moments[i // 2]
    standard = min(max((value - moments[MEAN]) / (math.sqrt(moments[VARIANCE]) + 1e-100), -4.0), 4.0)
    return (standard * standard / 2 if i % 2 else standard) - state.input_profiles[i, part]


@inlined
def _take_inputs(state: Direct, history: History, tick: int, part: int) -> None:
    for i in range(state.input_recent.size):
        value = read(history, tick, state.inputs[i // 2])
        if np.isnan(value):
            continue
        state.input_recent[i] = _input_departure(state, i, part, value)
        state.input_profiles[i, part] += state.input_recent[i] / (20.0 * max(state.profiles.day / PARTS, 1.0))
        if i % 2:  # both the input and its square have used the old moments
            moments = state.input_moments[i // 2]
            moments[COUNT] += 1.0
            change = value - moments[MEAN]
            moments[MEAN] += change / moments[COUNT]
            moments[VARIANCE] += (change * (value - moments[MEAN]) - moments[VARIANCE]) / moments[COUNT]


@inlined
def _track_widths(state: Direct, rung: int, part: int, error: float) -> None:
    """Online quantile tracking of the error in scales. What is learned of one part of the day says a little of all."""
    overlap = 1.0 + min(state.rungs[rung], state.profiles.day / PARTS) / 6
    step_size = max(0.03, 1.5 / math.sqrt(state.rows[rung] + 20.0)) / overlap
    miss = 1.0 if abs(error) > state.widths[rung, part] else 0.0
    change = math.exp(step_size * (miss - MISSED))
    for other in range(PARTS):
        factor = change if other == part else 1.0 + (change - 1.0) / PARTS
        state.widths[rung, other] = min(max(state.widths[rung, other] * factor, 0.02), 20.0)


@inlined
def _track_reach(state: Direct, rung: int, size: float) -> None:
    """Online tracking of the 90% quantile of the error's size. It starts from the largest of the first ten."""
    rows = state.rows[rung]
    if rows <= 10.0:
        state.reach[rung] = max(state.reach[rung], size)
        return
    step_size = max(0.02, 5.0 / (rows + 10.0))
    miss = 1.0 if size > state.reach[rung] else 0.0
    state.reach[rung] *= math.exp(step_size * (miss - 0.1))


@inlined
def _solve_rung(state: Direct, rung: int) -> None:
    """Forget a little, and solve the ridge regression."""
    products = state.products[rung]
    weights = state.weights[rung]
    n = weights.size
    kept = 1.0 - ROWS_BETWEEN_SOLVES / MEMORY
    for i in range(n):
        products[n, i] *= kept
        weights[i] = products[n, i]
        for j in range(i + 1):
            products[i, j] *= kept
            state.factor[i, j] = products[i, j]
        state.factor[i, i] += RIDGE * (1.0 + min(state.rungs[rung], state.profiles.day) / 4)
    cholesky(state.factor, n)
    cholesky_solve(state.factor, n, weights)


@outlined
def _learn_rung(state: Direct, rung: int, row: Floats, value: float, part: int) -> None:
    n = row.size - AFTER_FEATURES
    target = (value - row[n + BASE]) / row[n + SCALE]
    error = target
    for i in range(n):
        error -= state.weights[rung, i] * row[i]
    weight = min(0.35 * state.widths[rung, part] / (abs(error) + 1e-100), 1.0)  # nearly least absolute deviations
    state.rows[rung] += 1.0
    _track_widths(state, rung, part, error)
    _track_reach(state, rung, abs(error) * row[n + SCALE])
    products = state.products[rung]
    for i in range(n):
        products[n, i] += weight * target * row[i]
        for j in range(i + 1):
            products[i, j] += weight * row[i] * row[j]
    if state.rows[rung] % ROWS_BETWEEN_SOLVES == 0.0:
        _solve_rung(state, rung)


@inlined
def _smooth(recent: Floats, which: int, departure: float, memory: float) -> None:
    recent[which] += (departure - recent[which]) / memory


@inlined
def _follow_departures(state: Direct, value: float, scale: float) -> None:
    recent = state.recent
    expected = state.expected
    day = state.profiles.day
    departure = _bounded((value - expected[SLOW_WEEK]) / scale)
    clipped = min(max(departure, -3.0), 3.0)
    hours = max(day / 8, 2.0)
    recent[PREVIOUS] = recent[NEWEST]
    recent[NEWEST] = departure
    _smooth(recent, BRIEF, departure, max(day / 100, 3.0))
    _smooth(recent, HOURS, departure, hours)
    _smooth(recent, DAILY, clipped, max(0.7 * day, 5.0))
    _smooth(recent, WEEKLY, clipped, max(4.0 * day, 14.0))
    _smooth(recent, OF_KIND, _bounded((value - expected[KIND]) / scale), hours)
    _smooth(recent, OF_QUICK_WEEK, _bounded((value - expected[QUICK_WEEK]) / scale), hours)
    _smooth(recent, OF_QUICK_DAY, _bounded((value - expected[QUICK_DAY]) / scale), hours)
    recent[OF_SLOW_DAY] = _bounded((value - expected[SLOW_DAY]) / scale)


@inlined
def _follow(state: Direct, local: int, kind: int, day: int, value: float) -> None:
    """Take a reading into the departures, the calendars and the profiles."""
    profiles = state.profiles
    expect(profiles, local, kind, state.expected)
    if profiles.overall[MEAN_SCALE] > 0.0:
        _follow_departures(state, value, scale_at(profiles, local, kind))
        if profiles.dated and kind != HOLIDAY:
            for calendar in range(CALENDARS):
                entry = state.yearly[calendar, _day_of(state, calendar, day)]
                entry[SUM] = entry[SUM] + state.recent[NEWEST] - state.recent[WEEKLY]
                entry[TICKS] += 1.0
    learn_profiles(profiles, local, kind, value, state.expected)
    state.last[LAST_READING] = value
    state.last[SLOW_LEVEL] += (value - state.last[SLOW_LEVEL]) / min(profiles.overall[READINGS], 14.0)
    state.bounds[0] = min(state.bounds[0], value)
    state.bounds[1] = max(state.bounds[1], value)


@inlined
def _close_day(state: Direct) -> None:
    """Take the mean departure of the day that has ended into what is usual on that day of the year."""
    for calendar in range(CALENDARS):
        entry = state.yearly[calendar, _day_of(state, calendar, state.last[LAST_DAY])]
        if entry[TICKS] > 0.0:
            entry[YEARS] = min(entry[YEARS] + 1.0, 6.0)
            entry[USUAL] += (entry[SUM] / entry[TICKS] - entry[USUAL]) / (entry[YEARS] + 0.5)
            entry[SUM] = 0.0
            entry[TICKS] = 0.0


@inlined
def _pending_row(state: Direct, rung: int, tick: int) -> int:
    return state.first[rung] + tick % state.rungs[rung]


@outlined
def learn_direct(state: Direct, history: History, tick: int) -> None:
    """Learn the rows whose outcome is this tick's reading, and write those of the ticks that each rung forecasts."""
    local, kind, day = moment_of(state.profiles, history, tick)
    part = _part(state, local)
    _take_inputs(state, history, tick, part)
    if day != state.last[LAST_DAY]:
        _close_day(state)
        if state.profiles.dated and day % 7 == 0 and tick >= 2 * state.profiles.week:
            find_rest_days(state.profiles)
        state.last[LAST_DAY] = day
    value = read(history, tick, state.target)
    if not np.isnan(value):
        for rung in range(state.rungs.size):
            row = state.pending[_pending_row(state, rung, tick)]
            if row[row.size - AFTER_FEATURES + TICK] == tick:
                for i in range(state.input_recent.size):
                    row[FIRST_INPUT_FEATURE + 2 * i] = state.input_recent[i]
                _learn_rung(state, rung, row, value, part)
        _follow(state, local, kind, day, value)
    if state.profiles.overall[MEAN_SCALE] > 0.0:
        for rung in range(state.rungs.size):
            _describe(state, history, tick + state.rungs[rung], state.pending[_pending_row(state, rung, tick)])
    state.done[0] = tick


@inlined
def _growth(state: Direct, horizon: int, width: float) -> float:
    """How much wider an interval is beyond the ladder. It goes on as a power of the horizon, as over the last rungs.

    It stops where its half-`width` is the range of the readings, since a cycle that slips errs by no more than that.
    """
    top = state.rungs.size - 1
    lower = top - TREND_RUNGS
    if horizon <= state.rungs[top] or not state.reach[top] > state.reach[lower] > 0.0:
        return 1.0
    power = math.log(state.reach[top] / state.reach[lower]) / math.log(state.rungs[top] / state.rungs[lower])
    growth = math.pow(horizon / state.rungs[top], min(power, WALK_POWER))
    return max(min(growth, (state.bounds[1] - state.bounds[0]) / width), 1.0)


@inlined
def _interpolated(above: float, below: float, share: float) -> float:
    return share * above + (1.0 - share) * below


@outlined
def forecast_direct(state: Direct, history: History, tick: int, known: Floats) -> tuple[float, float, float]:
    """Return the centre, the half-width of the 90% interval, and the same over all times of day.

    The last is infinite until it is learned.
    """
    horizon = max(tick - state.done[0], 1)
    above = 1
    while above < state.rungs.size - 1 and state.rungs[above] < horizon:
        above += 1
    below = above - 1
    share = min(math.log(horizon / state.rungs[below]) / math.log(state.rungs[above] / state.rungs[below]), 1.0)

    row = state.row
    n = row.size - AFTER_FEATURES
    part = _describe(state, history, tick, row)
    for i in range(state.input_recent.size):
        value = known[state.inputs[i // 2]]
        if not np.isnan(value):
            row[FIRST_INPUT_FEATURE + 2 * i] = _input_departure(state, i, part, value)
    departure = 0.0
    for i in range(n):
        departure += row[i] * _interpolated(state.weights[above, i], state.weights[below, i], share)

    width = row[n + SCALE] * _interpolated(state.widths[above, part], state.widths[below, part], share)
    reach = _interpolated(state.reach[above], state.reach[below], share)
    growth = _growth(state, horizon, width)
    is_learned = state.rows[above] > 30.0 and reach > 0.0
    return row[n + BASE] + row[n + SCALE] * departure, width * growth, reach * growth if is_learned else np.inf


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
            share += (1.0 - share) * holiday_weight(state.profiles, local, kind)  # the other knows no holidays
            shape = (width / reach) ** min(4.0 * share, 1.0)
            out.mean[row, j, 0] += share * (mean - out.mean[row, j, 0])
            out.dof[row, j] = DOF if share > 0.25 else out.dof[row, j]
            out.scale[row, j, 0] = (
                shape * (share * reach + (1.0 - share) * min(rival, reach)) / (1.6449 * widening(out.dof[row, j]))
            )
