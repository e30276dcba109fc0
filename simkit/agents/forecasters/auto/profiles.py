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
from simkit.logs.calendar import CLOCK_ROUNDING
from simkit.signals.running_profiles import profile_at, update_profile

# The rows of `Profiles.means`: a quick and a slow profile of the day, the same of the week, and the kinds of day.
QUICK_DAY, SLOW_DAY, QUICK_WEEK, SLOW_WEEK, KIND = range(5)
MEMORIES = (3.0, 14.0, 2.0, 8.0, 4.0)  # cycles, of each of those
COARSEST_FIRST = SLOW_DAY, QUICK_DAY, KIND, SLOW_WEEK, QUICK_WEEK
LEVEL, MEAN_SCALE, READINGS = range(3)  # the entries of `Profiles.overall`
LEVEL_MEMORY = 4.0  # readings
CLIP_AFTER_VISITS = 3.0  # from which a slow profile's point is known well enough to tell an odd day
LARGEST_DEPARTURE = 2.5  # scales; a larger departure moves a slow profile no further

# The kinds of day. By default, the rest days are Saturday and Sunday.
WORKDAY, EARLIER_REST, LAST_REST, HOLIDAY = range(4)
USUAL_KINDS = (WORKDAY,) * 5 + (EARLIER_REST, LAST_REST)
FRIDAY, SATURDAY, SUNDAY = range(4, 7)
DAYS_BEFORE_1970 = 3  # from the Monday that days are counted from
RESTFUL = 0.08  # of the usual day's level, by which a day must differ from it for the rest days to be others

FADE = 0.25  # of a day, over which a holiday fades into its neighbours
HOLIDAY_LOAD = 0.7  # of the daily profile, on a holiday at a place that has never been open on its last rest day
PRIOR_REST_SHARE = 0.7  # how far a holiday is taken to be from its weekday towards a rest day, before any is seen
LOWEST_REST_SHARE = -0.5  # that one reading can suggest, so that an odd holiday does not decide the share
HIGHEST_REST_SHARE = 2.0

# A scale is the mean absolute departure from the slow weekly profile.
SCALE_MEMORY = 25.0  # days
EXTRA_SCALE_MEMORY = 15.0  # readings, so that a log with few in a day still averages over enough of them
BINS = 48  # parts of a day that have their own scale, at most
LARGEST_SIZE = 6.0  # scales; an outlier counts for no more in the scale
LEAST_SCALE = 0.01  # of the mean scale, which is added so that hours that are always closed have a scale too


class Profiles(NamedTuple):
    """The state of the profiles. Without dates, the shortest season stands for the day and the longest for the week."""

    day: int  # ticks
    week: int
    dated: bool
    start: float  # the ticks from a Monday's midnight in 1969 to tick 0
    holidays: Setting[Ints]  # days from that Monday, in order
    means: Floats  # (profiles, points)
    visits: Floats
    scales: Floats  # (workday or not, bins)
    scale_visits: Floats
    overall: Floats  # the level, the mean scale, and how many readings there were
    sunday_share: Floats  # two sums, whose ratio is how far a holiday is from its weekday towards the last rest day
    kinds: Ints  # of the days of the week, from Monday
    levels: Scratch[Floats]  # (7,)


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
    """Look for a day among the holidays, by bisection."""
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
    """Return the tick on the local clock, the kind of day, and the day's number."""
    shift = clock_shift(history, tick) if profiles.dated else 0.0
    local = math.floor(profiles.start + tick + shift + CLOCK_ROUNDING)
    day = local // profiles.day
    kind = profiles.kinds[day % 7] if profiles.dated else WORKDAY
    if _is_holiday(profiles, day):
        kind = HOLIDAY
    return local, kind, day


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
            wins_tie = levels[other] == levels[day] and other < day
            if levels[other] < levels[day] or wins_tie:
                rank += 1
        if rank == 3:
            median = levels[day]
    return median


@inlined
def _set_kind(profiles: Profiles, day: int, kind: int) -> None:
    """Set a weekday's kind. If it becomes a rest day, that kind of day starts from this weekday's profile."""
    if kind != profiles.kinds[day] and kind != WORKDAY:
        for place in range(profiles.day):
            profiles.means[KIND, kind * profiles.day + place] = profiles.means[SLOW_WEEK, day * profiles.day + place]
    profiles.kinds[day] = kind


@outlined
def find_rest_days(profiles: Profiles) -> None:
    """Take as rest days the one day, or the two in a row, that differ most from the weekly profile's median day."""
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
    day_before = (last_rest + 6) % 7
    day_after = (last_rest + 1) % 7
    if departures[day_after] > max(marked, departures[day_before]):
        last_rest = day_after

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
    """Return the day across the nearer midnight, and a nearness that falls from 1 at that midnight to 0."""
    today = local // profiles.day
    time_of_day = (local % profiles.day + 0.5) / profiles.day
    neighbour = today + 1 if time_of_day > 0.5 else today - 1
    from_midnight = min(time_of_day, 1.0 - time_of_day)
    return neighbour, max(1.0 - from_midnight / FADE, 0.0)


@inlined
def holiday_weight(profiles: Profiles, local: int, kind: int) -> float:
    """Return a weight that is 1 on a holiday, and fades to 0 in the hours before and after it."""
    if kind == HOLIDAY:
        return 1.0
    if not profiles.holidays.size:
        return 0.0
    neighbour, nearness = _neighbour(profiles, local)
    return nearness if _is_holiday(profiles, neighbour) else 0.0


@inlined
def _place(profiles: Profiles, which: int, local: int, kind: int) -> int:
    """Return a tick's column in one of the profiles."""
    if which == KIND:
        return min(kind, LAST_REST) * profiles.day + local % profiles.day
    return local % (profiles.week if which >= QUICK_WEEK else profiles.day)


@inlined
def _at_rest(profiles: Profiles, local: int) -> float:
    """Return the load at this time of day on the last rest day of the week."""
    place = _place(profiles, KIND, local, LAST_REST)
    if_never_open = HOLIDAY_LOAD * profiles.means[SLOW_DAY, local % profiles.day]
    return profile_at(profiles.means, profiles.visits, KIND, place, if_never_open)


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
    """Return the expected load on or beside a holiday, given what its `weekday` usually has at this time.

    It lies between that and a rest day's load. Towards midnight, the rest day gives way to the same hours of the
    ordinary week: those before, between or after its rest days.
    """
    neighbour, nearness = _neighbour(profiles, local)
    similar = _at_rest(profiles, local) if kind == HOLIDAY else weekday
    place = _similar_weekday(profiles, local, kind, neighbour) * profiles.day + local % profiles.day
    if profiles.visits[SLOW_WEEK, place]:
        weight = nearness if kind == HOLIDAY else 1.0
        similar += weight * (profiles.means[SLOW_WEEK, place] - similar)
    products = profiles.sunday_share[0] + PRIOR_REST_SHARE * profiles.day  # the prior counts as one day of readings
    squares = profiles.sunday_share[1] + profiles.day
    return weekday + products / squares * (similar - weekday)


@inlined
def expect(profiles: Profiles, local: int, kind: int, out: Floats) -> None:
    """Write each profile's value at a tick into `out`. One that has had no reading there takes a coarser one's."""
    for turn in range(len(MEMORIES)):
        which = COARSEST_FIRST[turn]
        if which == SLOW_DAY:
            coarser = profiles.overall[LEVEL]
        elif QUICK_WEEK <= which <= SLOW_WEEK:
            coarser = out[KIND]
        else:
            coarser = out[SLOW_DAY]
        place = _place(profiles, which, local, kind)
        out[which] = profile_at(profiles.means, profiles.visits, which, place, coarser)
    weight = holiday_weight(profiles, local, kind)
    if weight > 0.0:
        value = _on_holiday(profiles, local, kind, out[SLOW_WEEK])
        for which in range(len(MEMORIES)):
            out[which] += weight * (value - out[which])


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
    prior = profile_at(profiles.scales, profiles.scale_visits, 1 - row, column, overall[MEAN_SCALE])
    usual = (visits * profiles.scales[row, column] + prior) / (visits + 1.0)
    never_zero = usual + LEAST_SCALE * overall[MEAN_SCALE] + 1e-9 * abs(overall[LEVEL]) + 1e-100
    return never_zero * (1.0 + holiday_weight(profiles, local, kind))


@inlined
def _learn_holiday(profiles: Profiles, local: int, value: float, scale: float) -> None:
    """Regress a holiday's departure from its weekday on the last rest day's departure from that weekday."""
    weekday = profiles.means[SLOW_WEEK, _place(profiles, SLOW_WEEK, local, HOLIDAY)]
    gap = (_at_rest(profiles, local) - weekday) / scale
    product = (value - weekday) / scale * gap
    square = gap * gap
    profiles.sunday_share[0] += min(max(product, LOWEST_REST_SHARE * square), HIGHEST_REST_SHARE * square)
    profiles.sunday_share[1] += square


@inlined
def _learn_scale(profiles: Profiles, local: int, kind: int, size: float) -> None:
    """Add the size of a departure to the scale of its time of day, and to the mean scale."""
    row, column = _scale_cell(profiles, local, kind)
    memory = SCALE_MEMORY * profiles.day
    bin_memory = memory / profiles.scales.shape[1] + EXTRA_SCALE_MEMORY
    update_profile(profiles.scales, profiles.scale_visits, row, column, size - profiles.scales[row, column], bin_memory)
    overall = profiles.overall
    after_first_day = max(overall[READINGS] - profiles.day, 1.0)
    overall[MEAN_SCALE] += (size - overall[MEAN_SCALE]) / min(after_first_day, memory + EXTRA_SCALE_MEMORY)


@inlined
def learn_profiles(profiles: Profiles, local: int, kind: int, value: float, expected: Floats) -> None:
    """Add a reading to the profiles, given what `expect` wrote for its tick. A holiday moves none of them."""
    overall = profiles.overall
    scale = scale_at(profiles, local, kind)
    overall[READINGS] += 1.0
    overall[LEVEL] += (value - overall[LEVEL]) / min(overall[READINGS], LEVEL_MEMORY)
    if kind == HOLIDAY:
        _learn_holiday(profiles, local, value, scale)
        return
    if profiles.visits[KIND, _place(profiles, KIND, local, kind)]:
        size = abs(value - expected[SLOW_WEEK])
        if overall[MEAN_SCALE]:
            size = min(size, LARGEST_SIZE * scale)
        _learn_scale(profiles, local, kind, size)
    for which in range(len(MEMORIES)):
        place = _place(profiles, which, local, kind)
        departure = value - profiles.means[which, place]
        is_slow = which >= SLOW_WEEK
        if is_slow and profiles.visits[which, place] >= CLIP_AFTER_VISITS:
            departure = min(max(departure, -LARGEST_DEPARTURE * scale), LARGEST_DEPARTURE * scale)
        update_profile(profiles.means, profiles.visits, which, place, departure, MEMORIES[which])
