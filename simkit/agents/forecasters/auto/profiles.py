"""Running profiles of a load: by the time of day, the point of the week, the kind of day and the day of the year."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.core.config.times import DAY
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, clock_shift

# The profiles: of every day, quick and slow; of the week, alike; and of the kind of day.
QUICK_DAY, SLOW_DAY, QUICK_WEEK, SLOW_WEEK, KIND = range(5)
MEMORIES = (3.0, 14.0, 2.0, 8.0, 4.0)  # cycles
COARSEST_FIRST = SLOW_DAY, QUICK_DAY, KIND, SLOW_WEEK, QUICK_WEEK
WORKDAY, EARLIER_REST, LAST_REST, HOLIDAY = range(4)  # by default, the rest days are Saturday and Sunday
USUAL_KINDS = (WORKDAY,) * 5 + (EARLIER_REST, LAST_REST)
RESTFUL = 0.08  # of the usual day's level, by which a day must differ from it for the rest days to be others
FADE = 0.25  # of a day, over which a holiday fades into its neighbours
SCALE_MEMORY, BINS = 25.0, 48  # days; and parts of one, at most


class Profiles(NamedTuple):
    """Without dates, the shortest season stands for the day and the longest for the week."""

    day: int  # ticks
    week: int
    dated: bool
    start: float  # the ticks from a Monday's midnight in 1969 to tick 0
    holidays: Setting[Ints]  # days from that Monday, in order
    means: Floats  # (profiles, points)
    visits: Floats
    scales: Floats  # (workday or not, bins): the mean size of the departure from the slow weekly profile
    scale_visits: Floats
    overall: Floats  # the level, the mean scale, and how many readings there were
    sunday_share: Floats  # two sums, whose ratio is how far a holiday is from its weekday towards the last rest day
    kinds: Ints  # of the days of the week, from Monday
    levels: Scratch[Floats]  # (7,)


def new_profiles(context: Context, periods: Sequence[int], dated: bool) -> Profiles:
    day, week = periods[0], periods[-1]
    start = ((context.time.origin or 0.0) / DAY + 3) * day if dated else 0.0  # 1970 began on a Thursday
    holidays = np.array((context.log or {}).get("holidays", []) if dated else [], np.int64) + 3
    table, scales = np.zeros((len(MEMORIES), max(week, 3 * day))), np.zeros((2, min(day, BINS)))
    return Profiles(
        day,
        week,
        dated,
        float(start),
        holidays,
        table,
        table,
        scales,
        scales,
        np.zeros(3),
        np.zeros(2),
        np.array(USUAL_KINDS),
        np.zeros(7),
    )


@inlined
def _is_holiday(profiles: Profiles, day: int) -> bool:
    low, high = 0, profiles.holidays.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if profiles.holidays[middle] < day else (low, middle)
    return low < profiles.holidays.size and profiles.holidays[low] == day


@inlined
def moment_of(profiles: Profiles, history: History, tick: int) -> tuple[int, int, int]:
    """The tick on the local clock, the kind of day, and the day's number."""
    local = math.floor(profiles.start + tick + (clock_shift(history, tick) if profiles.dated else 0.0) + 0.01)
    day = local // profiles.day
    return local, HOLIDAY if _is_holiday(profiles, day) else profiles.kinds[day % 7] * profiles.dated, day


@outlined
def find_rest_days(profiles: Profiles) -> None:
    """They are the two in a row, or the one, that differ most from the middling day of the weekly profile."""
    levels, usual, most, last = profiles.levels, 0.0, 0.0, 6
    for day in range(7):
        total = count = 0.0
        for place in range(day * profiles.day, (day + 1) * profiles.day):
            total, count = total + profiles.means[SLOW_WEEK, place], count + (profiles.visits[SLOW_WEEK, place] > 0.0)
        levels[day] = total / max(count, 1.0)
    for day in range(7):
        below = 0
        for other in range(7):
            below += levels[other] < levels[day] or (levels[other] == levels[day] and other < day)
        usual = levels[day] if below == 3 else usual
    for day in range(7):
        levels[day] = abs(levels[day] - usual)
        if levels[day] > most:
            most, last = levels[day], day
    if levels[(last + 1) % 7] > max(most / 2, levels[(last + 6) % 7]):
        last = (last + 1) % 7
    ordinary = (
        most < RESTFUL * abs(usual) or (last >= 5 and levels[4] < most / 2) or min(levels[5], levels[6]) > most / 2
    )
    last = 6 if ordinary else last
    for day in range(7):
        paired = (day + 1) % 7 == last and (ordinary or levels[day] > most / 2)
        kind = LAST_REST if day == last else EARLIER_REST if paired else WORKDAY
        for place in range(profiles.day if kind != profiles.kinds[day] and kind != WORKDAY else 0):
            profiles.means[KIND, kind * profiles.day + place] = profiles.means[SLOW_WEEK, day * profiles.day + place]
        profiles.kinds[day] = kind


@inlined
def _neighbour(profiles: Profiles, local: int) -> tuple[int, float]:
    """The day across the nearer midnight, and how near that is: from 1 at it, to 0."""
    along = (local % profiles.day + 0.5) / profiles.day
    return local // profiles.day + (1 if along > 0.5 else -1), max(1.0 - min(along, 1.0 - along) / FADE, 0.0)


@inlined
def festivity(profiles: Profiles, local: int, kind: int) -> float:
    """It is 1 on a holiday, and fades to 0 in the hours before and after."""
    if kind == HOLIDAY or not profiles.holidays.size:
        return 1.0 * (kind == HOLIDAY)
    other, nearness = _neighbour(profiles, local)
    return nearness * _is_holiday(profiles, other)


@inlined
def _place(profiles: Profiles, which: int, local: int, kind: int) -> int:
    if which == KIND:
        return min(kind, LAST_REST) * profiles.day + local % profiles.day
    return local % (profiles.week if which >= QUICK_WEEK else profiles.day)


@inlined
def _at_rest(profiles: Profiles, local: int) -> float:
    """A place that is always closed on its last rest day is taken to be a little quieter on a holiday."""
    place = _place(profiles, KIND, local, LAST_REST)
    if profiles.visits[KIND, place]:
        return profiles.means[KIND, place]
    return 0.7 * profiles.means[SLOW_DAY, local % profiles.day]


@outlined
def _on_holiday(profiles: Profiles, local: int, kind: int, weekday: float) -> float:
    """Towards a midnight it turns into the same hours of the ordinary week: before, amid or after the rest days."""
    other, nearness = _neighbour(profiles, local)
    last, like = 6, weekday
    for day in range(7):
        last = day if profiles.kinds[day] == LAST_REST else last
    first, evening = last - (profiles.kinds[(last + 6) % 7] == EARLIER_REST), other > local // profiles.day
    if kind == HOLIDAY:
        like = _at_rest(profiles, local)
    beside_rest = _is_holiday(profiles, other) or profiles.kinds[other % 7] != WORKDAY
    working, resting = first - 1 if evening else last + 1, first if evening == beside_rest else last
    twin = working if kind == WORKDAY else resting
    place = (twin + 7) % 7 * profiles.day + local % profiles.day
    if profiles.visits[SLOW_WEEK, place]:
        like += (nearness if kind == HOLIDAY else 1.0) * (profiles.means[SLOW_WEEK, place] - like)
    share = (profiles.sunday_share[0] + 0.7 * profiles.day) / (profiles.sunday_share[1] + profiles.day)
    return weekday + share * (like - weekday)


@inlined
def expect(profiles: Profiles, local: int, kind: int, out: Floats) -> None:
    """Each profile's value. One that has never been here borrows from a coarser one."""
    for turn in range(len(MEMORIES)):
        which = COARSEST_FIRST[turn]
        place = _place(profiles, which, local, kind)
        coarser = (
            profiles.overall[0]
            if which == SLOW_DAY
            else out[KIND]
            if QUICK_WEEK <= which <= SLOW_WEEK
            else out[SLOW_DAY]
        )
        out[which] = profiles.means[which, place] if profiles.visits[which, place] else coarser
    festive = festivity(profiles, local, kind)
    if festive > 0.0:
        value = _on_holiday(profiles, local, kind, out[SLOW_WEEK])
        for which in range(len(MEMORIES)):
            out[which] += festive * (value - out[which])


@inlined
def scale_at(profiles: Profiles, local: int, kind: int) -> float:
    off, place = int(kind != WORKDAY), local % profiles.day * profiles.scales.shape[1] // profiles.day
    visits = profiles.scale_visits[off, place]
    other = profiles.scales[1 - off, place] if profiles.scale_visits[1 - off, place] else profiles.overall[1]
    usual = (visits * profiles.scales[off, place] + other) / (visits + 1.0)
    return (usual + 0.01 * profiles.overall[1] + 1e-9 * abs(profiles.overall[0]) + 1e-100) * (
        1.0 + festivity(profiles, local, kind)
    )


@inlined
def learn_profiles(profiles: Profiles, local: int, kind: int, value: float, expected: Floats) -> None:
    """Slow profiles move no further for an odd day than for one that is fairly unusual. Holidays move none."""
    overall, scale = profiles.overall, scale_at(profiles, local, kind)
    overall[2] += 1.0
    overall[0] += (value - overall[0]) / min(overall[2], 4.0)
    if kind == HOLIDAY:
        weekday = profiles.means[SLOW_WEEK, _place(profiles, SLOW_WEEK, local, kind)]
        gap = (_at_rest(profiles, local) - weekday) / scale
        profiles.sunday_share[0] += min(max((value - weekday) / scale * gap, -0.5 * gap * gap), 2.0 * gap * gap)
        profiles.sunday_share[1] += gap * gap
        return
    if profiles.visits[KIND, _place(profiles, KIND, local, kind)]:
        off, place = int(kind != WORKDAY), local % profiles.day * profiles.scales.shape[1] // profiles.day
        size = min(abs(value - expected[SLOW_WEEK]), 6.0 * scale) if overall[1] else abs(value - expected[SLOW_WEEK])
        profiles.scale_visits[off, place] = min(
            profiles.scale_visits[off, place] + 1.0, SCALE_MEMORY * profiles.day / profiles.scales.shape[1] + 15.0
        )
        profiles.scales[off, place] += (size - profiles.scales[off, place]) / profiles.scale_visits[off, place]
        overall[1] += (size - overall[1]) / min(max(overall[2] - profiles.day, 1.0), SCALE_MEMORY * profiles.day + 15.0)
    for which in range(len(MEMORIES)):
        place = _place(profiles, which, local, kind)
        change, visits = value - profiles.means[which, place], profiles.visits[which, place]
        if which >= SLOW_WEEK and visits >= 3.0:
            change = min(max(change, -2.5 * scale), 2.5 * scale)
        profiles.visits[which, place] = min(visits + 1.0, MEMORIES[which])
        profiles.means[which, place] += change / profiles.visits[which, place]
