"""Running profiles of a load: by the time of day, the point of the week, the kind of day and the day of the year."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Setting
from simkit.compiling.kernels import inlined
from simkit.config.times import DAY
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, clock_shift

# The profiles: of every day, quick and slow; of the week, alike; and of the kind of day.
QUICK_DAY, SLOW_DAY, QUICK_WEEK, SLOW_WEEK, KIND = range(5)
MEMORIES = (3.0, 14.0, 2.0, 8.0, 4.0)  # cycles
COARSEST_FIRST = SLOW_DAY, QUICK_DAY, KIND, SLOW_WEEK, QUICK_WEEK
WORKDAY, SATURDAY, SUNDAY, HOLIDAY = range(4)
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
    sunday_share: Floats  # two sums, whose ratio is how far a holiday is from its weekday towards Sunday


def new_profiles(context: Context, periods: Sequence[int], dated: bool) -> Profiles:
    day, week = periods[0], periods[-1]
    start = ((context.time.origin or 0.0) / DAY + 3) * day if dated else 0.0  # 1970 began on a Thursday
    holidays = np.array((context.log or {}).get("holidays", []) if dated else [], np.int64) + 3
    table, scales = np.zeros((len(MEMORIES), max(week, 3 * day))), np.zeros((2, min(day, BINS)))
    return Profiles(day, week, dated, float(start), holidays, table, table, scales, scales, np.zeros(3), np.zeros(2))


@inlined
def moment_of(profiles: Profiles, history: History, tick: int) -> tuple[int, int, int]:
    """The tick on the local clock, the kind of day, and the day's number."""
    local = math.floor(profiles.start + tick + (clock_shift(history, tick) if profiles.dated else 0.0) + 0.01)
    day, low, high = local // profiles.day, 0, profiles.holidays.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if profiles.holidays[middle] < day else (low, middle)
    holiday = low < profiles.holidays.size and profiles.holidays[low] == day
    return local, HOLIDAY if holiday else max(day % 7 - 4, WORKDAY) * profiles.dated, day


@inlined
def _place(profiles: Profiles, which: int, local: int, kind: int) -> int:
    if which == KIND:
        return min(kind, SUNDAY) * profiles.day + local % profiles.day
    return local % (profiles.week if which >= QUICK_WEEK else profiles.day)


@inlined
def _sunday(profiles: Profiles, local: int) -> float:
    """A place that is always closed on Sundays is taken to be a little quieter on a holiday."""
    place = _place(profiles, KIND, local, SUNDAY)
    if profiles.visits[KIND, place]:
        return profiles.means[KIND, place]
    return 0.7 * profiles.means[SLOW_DAY, local % profiles.day]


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
    if kind == HOLIDAY:
        share = (profiles.sunday_share[0] + 0.7 * profiles.day) / (profiles.sunday_share[1] + profiles.day)
        value = out[SLOW_WEEK] + share * (_sunday(profiles, local) - out[SLOW_WEEK])
        for which in range(len(MEMORIES)):
            out[which] = value


@inlined
def scale_at(profiles: Profiles, local: int, kind: int) -> float:
    off, place = int(kind != WORKDAY), local % profiles.day * profiles.scales.shape[1] // profiles.day
    visits = profiles.scale_visits[off, place]
    other = profiles.scales[1 - off, place] if profiles.scale_visits[1 - off, place] else profiles.overall[1]
    usual = (visits * profiles.scales[off, place] + other) / (visits + 1.0)
    return (usual + 0.01 * profiles.overall[1] + 1e-9 * abs(profiles.overall[0]) + 1e-100) * (1.0 + (kind == HOLIDAY))


@inlined
def learn_profiles(profiles: Profiles, local: int, kind: int, value: float, expected: Floats) -> None:
    """Slow profiles move no further for an odd day than for one that is fairly unusual. Holidays move none."""
    overall, scale = profiles.overall, scale_at(profiles, local, kind)
    overall[2] += 1.0
    overall[0] += (value - overall[0]) / min(overall[2], 4.0)
    if kind == HOLIDAY:
        weekday = profiles.means[SLOW_WEEK, _place(profiles, SLOW_WEEK, local, kind)]
        gap = (_sunday(profiles, local) - weekday) / scale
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
