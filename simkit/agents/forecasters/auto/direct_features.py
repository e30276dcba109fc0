"""The regressors of the direct forecasts: recent departures from the profiles, the day of the year, and the inputs."""

import math

import numpy as np

from simkit.agents.forecasters.auto.direct_state import (
    AFTER_FEATURES,
    BASE,
    BRIEF,
    BY_DATE,
    CALENDARS,
    COUNT,
    DAILY,
    FIRST_CALENDAR_FEATURE,
    FIRST_INPUT_FEATURE,
    HIGHEST,
    HOURS,
    LAST_DAY,
    LAST_READING,
    LOWEST,
    MEAN,
    NEWEST,
    OF_KIND,
    OF_QUICK_DAY,
    OF_QUICK_WEEK,
    OF_SLOW_DAY,
    PARTS,
    PREVIOUS,
    QUICK_LEVEL_FEATURE,
    RECENT,
    SCALE,
    SLOW_LEVEL,
    SLOW_LEVEL_FEATURE,
    SUM,
    TICK,
    TICKS,
    USUAL,
    VARIANCE,
    WEEKLY,
    YEARS,
    Direct,
)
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
    expect,
    learn_profiles,
    moment_of,
    scale_at,
)
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import History, read

LARGEST_FEATURE = 10.0  # scales, so that one wild reading cannot dominate the regression
LARGEST_IN_LONG_MEAN = 3.0  # scales; a long mean would carry a larger departure for days
LARGEST_INPUT = 4.0  # standard deviations
INPUT_MEMORY = 20.0  # days, of an input's profile
INPUT_PERSISTENCE = 0.5  # the share of an input's departure that is taken to last, where its future is not known
SLOW_LEVEL_MEMORY = 14.0  # readings
YEARLY_MEMORY = 6.0  # years
YEARLY_SHRINKAGE = 0.5  # years with no departure that are added to those seen, since one day is little evidence
FROM_MARCH_1900 = 25_505  # days to the Monday that days are counted from
DAYS_IN_FOUR_YEARS = 1461
DAYS_IN_FIVE_MONTHS = 153  # from March, the months' lengths repeat as 31, 30, 31, 30, 31


@inlined
def _clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inlined
def _in_scales(difference: float, scale: float) -> float:
    return _clipped(difference / scale, LARGEST_FEATURE)


@inlined
def part_of_day(state: Direct, local: int) -> int:
    """Return which of the day's PARTS holds a tick of the local clock."""
    return local % state.profiles.day * PARTS // state.profiles.day


@inlined
def day_of_year(state: Direct, calendar: int, day: float) -> int:
    """Return a day's place in the year, by its date or by its weekday and week of the month. A holiday keeps one.

    The year begins in March, so that a leap day comes last and moves no other.
    """
    days = int(day) + FROM_MARCH_1900
    date = (4 * days + 3) % DAYS_IN_FOUR_YEARS // 4
    month = (5 * date + 2) // DAYS_IN_FIVE_MONTHS
    first_of_month = (DAYS_IN_FIVE_MONTHS * month + 2) // 5
    week_of_month = min((date - first_of_month) // 7, 3)
    by_weekday = (4 * month + week_of_month) * 7 + days % 7
    place = date if calendar == BY_DATE else by_weekday
    return place % state.yearly.shape[1]


@outlined
def write_row(state: Direct, history: History, tick: int, row: Floats) -> int:
    """Write a coming tick's features as they stand now, without its inputs. Return its part of the day."""
    profiles = state.profiles
    local, kind, day = moment_of(profiles, history, tick)
    scale = scale_at(profiles, local, kind)
    expect(profiles, local, kind, state.expected)
    base = state.expected[SLOW_WEEK]
    for i in range(RECENT):
        row[i] = state.recent[i]
    for profile in range(len(MEMORIES)):
        # The slow weekly profile is the base itself, so the last reading takes its place.
        rival = state.last[LAST_READING] if profile == SLOW_WEEK else state.expected[profile]
        row[RECENT + profile] = _in_scales(rival - base, scale)
    row[QUICK_LEVEL_FEATURE] = _in_scales(profiles.overall[LEVEL] - base, scale)
    row[SLOW_LEVEL_FEATURE] = _in_scales(state.last[SLOW_LEVEL] - base, scale)
    for calendar in range(CALENDARS):
        usual = state.yearly[calendar, day_of_year(state, calendar, day), USUAL]
        row[FIRST_CALENDAR_FEATURE + calendar] = usual if profiles.dated and kind != HOLIDAY else 0.0
    for i in range(state.input_recent.size):
        row[FIRST_INPUT_FEATURE + 2 * i] = INPUT_PERSISTENCE * state.input_recent[i]
        row[FIRST_INPUT_FEATURE + 2 * i + 1] = state.input_recent[i]
    features = row.size - AFTER_FEATURES
    row[features + BASE] = base
    row[features + SCALE] = scale
    row[features + TICK] = tick
    return part_of_day(state, local)


@inlined
def input_departure(state: Direct, i: int, part: int, value: float) -> float:
    """Return how far a standardised input, or for odd `i` its square, is from its usual value at this time of day."""
    moments = state.input_moments[i // 2]
    deviation = math.sqrt(moments[VARIANCE]) + 1e-100
    standardised = _clipped((value - moments[MEAN]) / deviation, LARGEST_INPUT)
    feature = standardised * standardised / 2 if i % 2 else standardised
    return feature - state.input_profiles[i, part]


@inlined
def take_inputs(state: Direct, history: History, tick: int, part: int) -> None:
    """Update each input's newest departure, its profile, and its mean and variance."""
    ticks_in_part = max(state.profiles.day / PARTS, 1.0)
    for i in range(state.input_recent.size):
        value = read(history, tick, state.inputs[i // 2])
        if np.isnan(value):
            continue
        state.input_recent[i] = input_departure(state, i, part, value)
        state.input_profiles[i, part] += state.input_recent[i] / (INPUT_MEMORY * ticks_in_part)
        if i % 2:  # both the input and its square have used the old moments
            moments = state.input_moments[i // 2]
            moments[COUNT] += 1.0
            change = value - moments[MEAN]
            moments[MEAN] += change / moments[COUNT]
            moments[VARIANCE] += (change * (value - moments[MEAN]) - moments[VARIANCE]) / moments[COUNT]


@inlined
def _smooth(recent: Floats, which: int, departure: float, memory: float) -> None:
    recent[which] += (departure - recent[which]) / memory


@inlined
def _follow_departures(state: Direct, value: float, scale: float) -> None:
    """Update the recent departures. Each memory is a share of the day, and some ticks at least."""
    day = state.profiles.day
    brief_memory = max(day / 100, 3.0)
    hours_memory = max(day / 8, 2.0)
    daily_memory = max(0.7 * day, 5.0)
    weekly_memory = max(4.0 * day, 14.0)

    recent = state.recent
    expected = state.expected
    departure = _in_scales(value - expected[SLOW_WEEK], scale)
    recent[PREVIOUS] = recent[NEWEST]
    recent[NEWEST] = departure
    _smooth(recent, BRIEF, departure, brief_memory)
    _smooth(recent, HOURS, departure, hours_memory)
    _smooth(recent, DAILY, _clipped(departure, LARGEST_IN_LONG_MEAN), daily_memory)
    _smooth(recent, WEEKLY, _clipped(departure, LARGEST_IN_LONG_MEAN), weekly_memory)
    _smooth(recent, OF_KIND, _in_scales(value - expected[KIND], scale), hours_memory)
    _smooth(recent, OF_QUICK_WEEK, _in_scales(value - expected[QUICK_WEEK], scale), hours_memory)
    _smooth(recent, OF_QUICK_DAY, _in_scales(value - expected[QUICK_DAY], scale), hours_memory)
    recent[OF_SLOW_DAY] = _in_scales(value - expected[SLOW_DAY], scale)


@inlined
def take_reading(state: Direct, local: int, kind: int, day: int, value: float) -> None:
    """Take a reading of the target into the departures, the calendars and the profiles."""
    profiles = state.profiles
    expect(profiles, local, kind, state.expected)
    if profiles.overall[MEAN_SCALE] > 0.0:
        _follow_departures(state, value, scale_at(profiles, local, kind))
        if profiles.dated and kind != HOLIDAY:
            for calendar in range(CALENDARS):
                entry = state.yearly[calendar, day_of_year(state, calendar, day)]
                entry[SUM] = entry[SUM] + state.recent[NEWEST] - state.recent[WEEKLY]
                entry[TICKS] += 1.0
    learn_profiles(profiles, local, kind, value, state.expected)
    state.last[LAST_READING] = value
    memory = min(profiles.overall[READINGS], SLOW_LEVEL_MEMORY)
    state.last[SLOW_LEVEL] += (value - state.last[SLOW_LEVEL]) / memory
    state.bounds[LOWEST] = min(state.bounds[LOWEST], value)
    state.bounds[HIGHEST] = max(state.bounds[HIGHEST], value)


@inlined
def close_day(state: Direct) -> None:
    """Take the mean departure of the day that has ended into what is usual on that day of the year."""
    for calendar in range(CALENDARS):
        entry = state.yearly[calendar, day_of_year(state, calendar, state.last[LAST_DAY])]
        if entry[TICKS] > 0.0:
            mean_departure = entry[SUM] / entry[TICKS]
            entry[YEARS] = min(entry[YEARS] + 1.0, YEARLY_MEMORY)
            entry[USUAL] += (mean_departure - entry[USUAL]) / (entry[YEARS] + YEARLY_SHRINKAGE)
            entry[SUM] = 0.0
            entry[TICKS] = 0.0
