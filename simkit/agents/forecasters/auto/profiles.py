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


SCALE_MEMORY = 25.0  # days
BINS = 48  # parts of a day, at most
FRIDAY, SATURDAY, SUNDAY = range(4, 7)
DAYS_BEFORE_1970 = 3  # from the Monday that days are counted from
LEVEL, MEAN_SCALE, READINGS = range(3)  # of `Profiles.overall`


def new_profiles(context: Context, periods: Sequence[int], dated: bool) -> Profiles:
    """Return profiles that have seen nothing. `periods` are in ticks, and begin with the day and end with the week."""
    day = periods[0]
    week = periods[-1]
    start = ((context.time.origin or 0.0) / DAY + DAYS_BEFORE_1970) * day if dated else 0.0
    holidays = (context.log or {}).get("holidays", []) if dated else []
    profiles_shape = (len(MEMORIES), max(week, 3 * day))
    scales_shape = (2, min(day, BINS))
    return Profiles(
        day=day,
        week=week,
        dated=dated,
        start=float(start),
        holidays=np.array(holidays, np.int64) + DAYS_BEFORE_1970,
        means=np.zeros(profiles_shape),
        visits=np.zeros(profiles_shape),
        scales=np.zeros(scales_shape),
        scale_visits=np.zeros(scales_shape),
        overall=np.zeros(3),
        sunday_share=np.zeros(2),
        kinds=np.array(USUAL_KINDS),
        levels=np.zeros(7),
    )


@inlined
def _is_holiday(profiles: Profiles, day: int) -> bool:
    low = 0
    high = profiles.holidays.size
    while low < high:
        middle = (low + high) // 2
        if profiles.holidays[middle] < day:
            low = middle + 1
        else:
            high = middle
    return low < profiles.holidays.size and profiles.holidays[low] == day


@inlined
def moment_of(profiles: Profiles, history: History, tick: int) -> tuple[int, int, int]:
    """The tick on the local clock, the kind of day, and the day's number."""
    shift = clock_shift(history, tick) if profiles.dated else 0.0
    local = math.floor(profiles.start + tick + shift + 0.01)
    day = local // profiles.day
    kind = profiles.kinds[day % 7] if profiles.dated else WORKDAY
    return local, HOLIDAY if _is_holiday(profiles, day) else kind, day


@inlined
def _mean_of_weekday(profiles: Profiles, day: int) -> float:
    total = 0.0
    count = 0.0
    for place in range(day * profiles.day, (day + 1) * profiles.day):
        total += profiles.means[SLOW_WEEK, place]
        if profiles.visits[SLOW_WEEK, place] > 0.0:
            count += 1.0
    return total / max(count, 1.0)


@inlined
def _median_of_week(levels: Floats) -> float:
    median = 0.0
    for day in range(7):
        rank = 0
        for other in range(7):
            if levels[other] < levels[day] or (levels[other] == levels[day] and other < day):
                rank += 1
        if rank == 3:
            median = levels[day]
    return median


@inlined
def _set_kind(profiles: Profiles, day: int, kind: int) -> None:
    """A day that becomes a rest day lends that kind of day its profile."""
    if kind != profiles.kinds[day] and kind != WORKDAY:
        for place in range(profiles.day):
            profiles.means[KIND, kind * profiles.day + place] = profiles.means[SLOW_WEEK, day * profiles.day + place]
    profiles.kinds[day] = kind


@outlined
def find_rest_days(profiles: Profiles) -> None:
    """They are the two in a row, or the one, that differ most from the median day of the weekly profile."""
    for day in range(7):
        profiles.levels[day] = _mean_of_weekday(profiles, day)
    median = _median_of_week(profiles.levels)
    departures = profiles.levels
    largest = 0.0
    last_rest = SUNDAY
    for day in range(7):
        departures[day] = abs(departures[day] - median)
        if departures[day] > largest:
            largest = departures[day]
            last_rest = day
    marked = largest / 2
    if departures[(last_rest + 1) % 7] > max(marked, departures[(last_rest + 6) % 7]):
        last_rest = (last_rest + 1) % 7

    is_flat = largest < RESTFUL * abs(median)
    ends_in_weekend = last_rest >= SATURDAY and departures[FRIDAY] < marked
    is_weekend_marked = min(departures[SATURDAY], departures[SUNDAY]) > marked
    is_usual_week = is_flat or ends_in_weekend or is_weekend_marked
    if is_usual_week:
        last_rest = SUNDAY
    for day in range(7):
        kind = WORKDAY
        if day == last_rest:
            kind = LAST_REST
        elif (day + 1) % 7 == last_rest and (is_usual_week or departures[day] > marked):
            kind = EARLIER_REST
        _set_kind(profiles, day, kind)


@inlined
def _neighbour(profiles: Profiles, local: int) -> tuple[int, float]:
    """The day across the nearer midnight, and how near that is: from 1 at it, to 0."""
    along = (local % profiles.day + 0.5) / profiles.day
    return local // profiles.day + (1 if along > 0.5 else -1), max(1.0 - min(along, 1.0 - along) / FADE, 0.0)


@inlined
def festivity(profiles: Profiles, local: int, kind: int) -> float:
    """It is 1 on a holiday, and fades to 0 in the hours before and after."""
    if kind == HOLIDAY:
        return 1.0
    if not profiles.holidays.size:
        return 0.0
    neighbour, nearness = _neighbour(profiles, local)
    return nearness if _is_holiday(profiles, neighbour) else 0.0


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


@inlined
def _similar_weekday(profiles: Profiles, local: int, kind: int, neighbour: int) -> int:
    """Return the day of an ordinary week that also has rest, or work, on each side of the nearer midnight."""
    last_rest = SUNDAY
    for day in range(7):
        if profiles.kinds[day] == LAST_REST:
            last_rest = day
    first_rest = last_rest - 1 if profiles.kinds[(last_rest + 6) % 7] == EARLIER_REST else last_rest
    is_evening = neighbour > local // profiles.day
    if kind == WORKDAY:
        day = first_rest - 1 if is_evening else last_rest + 1
    else:
        is_beside_rest = _is_holiday(profiles, neighbour) or profiles.kinds[neighbour % 7] != WORKDAY
        day = first_rest if is_evening == is_beside_rest else last_rest
    return (day + 7) % 7


@outlined
def _on_holiday(profiles: Profiles, local: int, kind: int, weekday: float) -> float:
    """Towards a midnight it turns into the same hours of the ordinary week: before, amid or after the rest days."""
    neighbour, nearness = _neighbour(profiles, local)
    similar = _at_rest(profiles, local) if kind == HOLIDAY else weekday
    place = _similar_weekday(profiles, local, kind, neighbour) * profiles.day + local % profiles.day
    if profiles.visits[SLOW_WEEK, place]:
        similar += (nearness if kind == HOLIDAY else 1.0) * (profiles.means[SLOW_WEEK, place] - similar)
    share = (profiles.sunday_share[0] + 0.7 * profiles.day) / (profiles.sunday_share[1] + profiles.day)
    return weekday + share * (similar - weekday)


@inlined
def expect(profiles: Profiles, local: int, kind: int, out: Floats) -> None:
    """Each profile's value. One that has never been here borrows from a coarser one."""
    for turn in range(len(MEMORIES)):
        which = COARSEST_FIRST[turn]
        place = _place(profiles, which, local, kind)
        if profiles.visits[which, place]:
            out[which] = profiles.means[which, place]
        elif which == SLOW_DAY:
            out[which] = profiles.overall[LEVEL]
        elif QUICK_WEEK <= which <= SLOW_WEEK:
            out[which] = out[KIND]
        else:
            out[which] = out[SLOW_DAY]
    festive = festivity(profiles, local, kind)
    if festive > 0.0:
        value = _on_holiday(profiles, local, kind, out[SLOW_WEEK])
        for which in range(len(MEMORIES)):
            out[which] += festive * (value - out[which])


@inlined
def _scale_cell(profiles: Profiles, local: int, kind: int) -> tuple[int, int]:
    """Return the row and the column of a tick in `Profiles.scales`."""
    row = 0 if kind == WORKDAY else 1
    return row, local % profiles.day * profiles.scales.shape[1] // profiles.day


@inlined
def scale_at(profiles: Profiles, local: int, kind: int) -> float:
    """Return the usual size of a departure from the weekly profile. The other kind of day counts as one visit."""
    row, column = _scale_cell(profiles, local, kind)
    overall = profiles.overall
    visits = profiles.scale_visits[row, column]
    prior = profiles.scales[1 - row, column] if profiles.scale_visits[1 - row, column] else overall[MEAN_SCALE]
    usual = (visits * profiles.scales[row, column] + prior) / (visits + 1.0)
    never_zero = usual + 0.01 * overall[MEAN_SCALE] + 1e-9 * abs(overall[LEVEL]) + 1e-100
    return never_zero * (1.0 + festivity(profiles, local, kind))


@inlined
def _learn_holiday(profiles: Profiles, local: int, value: float, scale: float) -> None:
    """Regress its departure from the weekday on that of the last rest day."""
    weekday = profiles.means[SLOW_WEEK, _place(profiles, SLOW_WEEK, local, HOLIDAY)]
    gap = (_at_rest(profiles, local) - weekday) / scale
    product = (value - weekday) / scale * gap
    profiles.sunday_share[0] += min(max(product, -0.5 * gap * gap), 2.0 * gap * gap)
    profiles.sunday_share[1] += gap * gap


@inlined
def _learn_scale(profiles: Profiles, local: int, kind: int, size: float) -> None:
    row, column = _scale_cell(profiles, local, kind)
    memory = SCALE_MEMORY * profiles.day
    visits = min(profiles.scale_visits[row, column] + 1.0, memory / profiles.scales.shape[1] + 15.0)
    profiles.scale_visits[row, column] = visits
    profiles.scales[row, column] += (size - profiles.scales[row, column]) / visits
    overall = profiles.overall
    after_first_day = max(overall[READINGS] - profiles.day, 1.0)
    overall[MEAN_SCALE] += (size - overall[MEAN_SCALE]) / min(after_first_day, memory + 15.0)


@inlined
def learn_profiles(profiles: Profiles, local: int, kind: int, value: float, expected: Floats) -> None:
    """Slow profiles move no further for an odd day than for one that is fairly unusual. Holidays move none."""
    overall = profiles.overall
    scale = scale_at(profiles, local, kind)
    overall[READINGS] += 1.0
    overall[LEVEL] += (value - overall[LEVEL]) / min(overall[READINGS], 4.0)
    if kind == HOLIDAY:
        _learn_holiday(profiles, local, value, scale)
        return
    if profiles.visits[KIND, _place(profiles, KIND, local, kind)]:
        size = abs(value - expected[SLOW_WEEK])
        _learn_scale(profiles, local, kind, min(size, 6.0 * scale) if overall[MEAN_SCALE] else size)
    for which in range(len(MEMORIES)):
        place = _place(profiles, which, local, kind)
        change = value - profiles.means[which, place]
        visits = profiles.visits[which, place]
        if which >= SLOW_WEEK and visits >= 3.0:
            change = min(max(change, -2.5 * scale), 2.5 * scale)
        profiles.visits[which, place] = min(visits + 1.0, MEMORIES[which])
        profiles.means[which, place] += change / profiles.visits[which, place]
