"""Holidays, and the hours at which a place is open."""

import functools
import logging
from collections import Counter
from pathlib import Path

import numpy as np

from simkit.compiling.fields import Ints
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.timebase import TimeBase, as_date
from simkit.core.config.times import DAY
from simkit.logs.formats import open_table
from simkit.logs.options import Reading
from simkit.logs.stamps import read_stamps

YEARS_AHEAD = 20  # for which a saved agent knows a country's holidays
RECENT_WEEKS = 8
MOST_PARTS = 2 / 3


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


@functools.lru_cache(maxsize=16)
def _public_holidays(given: str, years: range) -> tuple[int, ...]:
    """A country without a part also has the days that most of its parts keep."""
    import holidays

    country, _, part = given.partition("-")
    parts = holidays.list_supported_countries().get(country := country.upper())
    if parts is None:
        raise InputError(
            f"is {given}, which is neither a file nor a country; give a code such as US or DE-BY.", "holidays"
        )
    chosen = next((own for own in parts if own.casefold() == part.casefold()), None)
    if part and not chosen:
        raise InputError(f"is {given}, and {country} has no part {part}; {suggest(part, parts)}", "holidays")
    dates = set(holidays.country_holidays(country, subdiv=chosen, years=years))
    if not part:
        kept = Counter(day for own in parts for day in holidays.country_holidays(country, subdiv=own, years=years))
        if usual := {day for day, count in kept.items() if count > MOST_PARTS * len(parts)} - dates:
            logging.getLogger("simkit").warning(
                "Holidays differ within %s, so those of most of its parts were taken. Name yours, out of %s.",
                country,
                ", ".join(f"{country}-{own}" for own in parts),
            )
            dates |= usual
    return tuple(sorted(np.array(list(dates), "M8[D]").astype(int).tolist()))


def local_ticks(time: TimeBase, ticks: Ints) -> Ints:
    """Counted on the local clock from the start of 1970."""
    changes, shifts = np.reshape(time.clock_changes(), (-1, 2)).T
    seconds = (time.origin or 0.0) + np.append(0, shifts)[changes.searchsorted(ticks, "right")]
    return np.floor(seconds / time.dt + ticks + 0.01).astype(np.int64)


def is_open(read: np.ndarray, first: int, time: TimeBase, holidays: list[int], ticks: Ints) -> np.ndarray:
    """Whether each of these `ticks` is at an hour at which there are readings. `read` says which had one, from `first`
    on.

    A point of the week is closed if it has come twice in recent weeks and never had a reading, and so is an hour that
    never has one. Holidays are closed if all so far were.
    """
    day = round(DAY / time.dt)
    if not time.dated or time.months or 7 * day not in time.cycles():
        return np.ones(ticks.size, bool)
    past, coming = local_ticks(time, first + np.arange(read.size)), local_ticks(time, ticks)
    festive, opened = np.isin(past // day, holidays), np.ones(ticks.size, bool)
    recent = ~festive & (past > past[read].max(initial=0) - RECENT_WEEKS * 7 * day)
    for period in (day, 7 * day):
        passed, seen = (np.bincount(past[own] % period, minlength=period) for own in (recent, recent & read))
        usual = seen[seen > 0].sum() / max(passed[seen > 0].sum(), 1)  # where most readings are lost, a gap says little
        opened &= ((seen > 0) | (passed < 2) | ((1 - usual) ** passed > 0.01))[coming % period]
    if festive.sum() >= day and not read[festive].any():
        opened &= ~np.isin(coming // day, holidays)
    return opened
