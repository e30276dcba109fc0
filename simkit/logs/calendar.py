"""Holidays, and the hours at which a place is open."""

import datetime
import functools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.timebase import TimeBase, as_date
from simkit.core.config.times import DAY
from simkit.logs.formats import open_table
from simkit.logs.options import Reading
from simkit.logs.stamps import read_stamps

YEARS_AHEAD = 20  # for which a saved agent knows a country's holidays
RECENT_WEEKS = 8  # from which the opening hours are learned
MOST_PARTS = 2 / 3  # of a country, that must keep a holiday for it to count for the whole
CHANCE_OF_SILENCE = 0.01  # below which an hour without any reading is taken to be closed
CLOCK_ROUNDING = 0.01  # of a tick


def holiday_days(given: str, time: TimeBase, ticks: int, folder: Path, date_order: str | None = None) -> list[int]:
    """In days from 1970, from a file whose first column is dates, or for a country such as US, or a part such as
    DE-BY."""
    if not time.dated:
        raise InputError("needs a log whose `time` column holds dates.", "holidays")
    if (path := folder / Path(given).expanduser()).is_file():
        table = open_table(path, [], Reading.model_validate({"date_order": date_order}))
        table.read([0])
        stamps = read_stamps(table, [0])
        if stamps.origin is None:
            raise InputError(f"is {given}, whose first column holds no dates.", "holidays")
        return np.unique((stamps.origin + stamps.seconds[~np.isnan(stamps.seconds)]) // DAY).astype(int).tolist()
    first, last = (as_date(time.reading(tick)[0]).year for tick in (0, ticks))
    return list(_public_holidays(given, range(first, last + YEARS_AHEAD)))


def _kept_by_most_parts(country: str, parts: Sequence[str], years: range) -> set[datetime.date]:
    import holidays

    counts: Counter[datetime.date] = Counter()
    for part in parts:
        counts.update(holidays.country_holidays(country, subdiv=part, years=years).keys())
    return {day for day, count in counts.items() if count > MOST_PARTS * len(parts)}


@functools.lru_cache(maxsize=16)
def _public_holidays(given: str, years: range) -> tuple[int, ...]:
    """In days from 1970. A country without a part also has the days that most of its parts keep."""
    import holidays

    country, _, part = given.partition("-")
    country = country.upper()
    parts = holidays.list_supported_countries().get(country)
    if parts is None:
        raise InputError(
            f"is {given}, which is neither a file nor a country; give a code such as US or DE-BY.", "holidays"
        )
    chosen = next((code for code in parts if code.casefold() == part.casefold()), None)
    if part and not chosen:
        raise InputError(f"is {given}, and {country} has no part {part}; {suggest(part, parts)}", "holidays")
    dates = set(holidays.country_holidays(country, subdiv=chosen, years=years))
    regional = set() if part else _kept_by_most_parts(country, parts, years) - dates
    if regional:
        logging.getLogger("simkit").warning(
            "Holidays differ within %s, so those of most of its parts were taken. Name yours, out of %s.",
            country,
            ", ".join(f"{country}-{code}" for code in parts),
        )
    days = np.array(list(dates | regional), "M8[D]").astype(int)
    return tuple(sorted(days.tolist()))


def clock_shifts(time: TimeBase, ticks: Ints) -> Floats:
    """Return the seconds by which the local clock, at each of these ticks, is ahead of one that has run evenly."""
    change_ticks, shifts = np.reshape(time.clock_changes(), (-1, 2)).T
    return np.asarray(np.append(0, shifts)[change_ticks.searchsorted(ticks, "right")])


def local_ticks(time: TimeBase, ticks: Ints) -> Ints:
    """These ticks, counted on the local clock from the start of 1970."""
    seconds = (time.origin or 0.0) + clock_shifts(time, ticks)
    return np.floor(seconds / time.dt + ticks + CLOCK_ROUNDING).astype(np.int64)


def _open_points(points: Ints, was_read: np.ndarray, period: int) -> np.ndarray:
    """For each point of a cycle, whether it may be open, from which of its passes had a reading."""
    passes = np.bincount(points, minlength=period)
    readings = np.bincount(points[was_read], minlength=period)
    has_readings = readings > 0
    read_share = readings[has_readings].sum() / max(passes[has_readings].sum(), 1)
    is_new = passes < 2
    may_be_chance = (1 - read_share) ** passes > CHANCE_OF_SILENCE  # where most readings are lost, a gap says little
    return has_readings | is_new | may_be_chance


def is_open(read: np.ndarray, first: int, time: TimeBase, holidays: list[int], ticks: Ints) -> np.ndarray:
    """Whether each of `ticks` is at an hour that has readings. `read` says which ticks from `first` on had one.

    A point of the week is closed if it has come twice in recent weeks and never had a reading, and so is an hour that
    never has one. Holidays are closed if all so far were.
    """
    day = round(DAY / time.dt)
    week = 7 * day
    opened = np.ones(ticks.size, bool)
    if not time.dated or time.months or week not in time.cycles():
        return opened
    past = local_ticks(time, first + np.arange(read.size))
    coming = local_ticks(time, ticks)
    is_holiday = np.isin(past // day, holidays)
    is_recent = past > past[read].max(initial=0) - RECENT_WEEKS * week
    counts = is_recent & ~is_holiday
    for period in (day, week):
        opened &= _open_points(past[counts] % period, read[counts], period)[coming % period]
    if is_holiday.sum() >= day and not read[is_holiday].any():
        opened &= ~np.isin(coming // day, holidays)
    return opened
