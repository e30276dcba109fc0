"""What time a tick is: an origin, a step that may be a calendar one, and a local clock."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, NamedTuple, TypedDict
from zoneinfo import ZoneInfo

import numpy as np

from simkit.core.config import limits
from simkit.core.config.times import DAY, HOUR, WEEK

YEAR = 365.2425 * DAY
MONTH = YEAR / 12
_EPOCH = datetime(1970, 1, 1)
_UNITS = {"week": WEEK, "day": DAY, "h": HOUR, "min": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6}
_WORDS = ("year", "month", "week", "day", "tick")  # the units that take a plural
_FORESEEN_YEARS = 60  # of a zone's changes of clock, past the last that was seen


class Anchor(NamedTuple):
    """From this tick on, the clock runs evenly. A new one follows a change of the clock or a new recording."""

    tick: int
    clock: float  # what the local clock read, in seconds since 1970; for a log without dates, its own number
    offset: float = 0.0  # of that clock from UTC


def as_date(clock: float) -> datetime:
    """Convert seconds since the epoch to a date, rounded to 10 µs since a float cannot resolve much less."""
    return _EPOCH + timedelta(seconds=math.floor(clock), microseconds=round(clock % 1 * 1e6, -1))


def as_clock(date: datetime) -> float:
    return (date.replace(tzinfo=None) - _EPOCH).total_seconds()


def is_autumn(clock: float) -> bool:
    """Whether it is early on a Sunday in the autumn of either hemisphere, when clocks go back."""
    return clock // DAY % 7 == 3 and clock % DAY < 4 * HOUR and as_date(clock).month in (3, 4, 9, 10, 11)


def _month(clock: float) -> int:
    return 12 * as_date(clock).year + as_date(clock).month - 1


class StoredTime(TypedDict):
    """The fields of a `TimeBase`, as a summary or a saved agent holds them."""

    dt: float
    anchors: list[list[float]]
    timed: bool
    dated: bool
    aware: bool
    zone: str | None
    local_steps: bool
    months: int
    day: int
    unit: float


@dataclasses.dataclass(frozen=True)
class TimeBase:
    """The mapping between ticks and times or dates. Without anchors, time counts from zero at tick 0."""

    dt: float = 1.0  # in seconds, or a log's own units; of a calendar step, its mean
    anchors: tuple[Anchor, ...] = ()
    timed: bool = False  # `dt` is known to be in seconds
    dated: bool = False
    aware: bool = False  # the offsets from UTC are known
    zone: str | None = None
    local_steps: bool = False  # ticks are even on the local clock, as days are, and not in elapsed time
    months: int = 0  # in a step, if it is a number of those
    day: int = 0  # of the month, for such steps; 31 is the last
    unit: float = 0.0  # the seconds in one of a log's numbers, if its times are numbers in a known unit

    @classmethod
    def starting(cls, start: datetime | str, dt: float) -> "TimeBase":
        """From the date of tick 0, which may have a zone."""
        date = start if isinstance(start, datetime) else np.datetime64(start, "us").item()
        offset = date.utcoffset()
        anchor = Anchor(0, as_clock(date), offset.total_seconds() if offset else 0.0)
        zone = getattr(date.tzinfo, "key", None) or getattr(date.tzinfo, "zone", None)
        return cls(dt, (anchor,), True, True, offset is not None, zone, dt % DAY == 0)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "TimeBase":
        """From a summary or a saved agent. A summary without `time` counts ticks."""
        fields = stored.get("time") or {"dt": stored["dt"]}
        anchors = tuple(Anchor(int(tick), float(a), float(b)) for tick, a, b in fields.get("anchors", ()))
        return cls(**{**fields, "anchors": anchors})

    def written(self) -> StoredTime:
        return StoredTime(
            dt=self.dt,
            anchors=[list(anchor) for anchor in self.anchors],
            timed=self.timed,
            dated=self.dated,
            aware=self.aware,
            zone=self.zone,
            local_steps=self.local_steps,
            months=self.months,
            day=self.day,
            unit=self.unit,
        )

    @property
    def origin(self) -> float | None:
        """What the clock read at tick 0."""
        return self.anchors[0].clock if self.anchors else None

    @property
    def is_time_of_day(self) -> bool:
        """Whether a log's clock starts again at midnight, and so tells no date."""
        return self.timed and not self.dated and not self.unit

    def reading(self, tick: int) -> tuple[float, float]:
        """The local clock at a tick, and its offset from UTC."""
        place = bisect.bisect_right(self.anchors, tick, key=lambda anchor: anchor.tick)
        first, clock, offset = self.anchors[max(place - 1, 0)] if self.anchors else Anchor(0, 0.0)
        if self.months:
            month = np.datetime64(_month(clock) + (tick - first) * self.months - 12 * 1970, "M")
            day = min(month.astype("M8[D]") + (self.day - 1), (month + 1).astype("M8[D]") - 1)
            clock = float(day.astype(np.int64)) * DAY + clock % DAY
        else:
            clock += (tick - first) * self.dt
        if not self.zone:
            return clock, offset
        if self.local_steps:
            date = as_date(clock).replace(tzinfo=ZoneInfo(self.zone))
        else:
            date = as_date(clock - offset).replace(tzinfo=UTC).astimezone(ZoneInfo(self.zone))
        return as_clock(date), (date.utcoffset() or timedelta()).total_seconds()

    def position(self, clock: float, offset: float | None = None) -> float:
        """Return the fractional tick of a local time. The offset from UTC is by default that of the last anchor."""
        first, began, usual = self.anchors[-1]
        if self.months:
            return first + (_month(clock) - _month(began)) / self.months
        return first + (clock - began - (0.0 if self.local_steps or offset is None else offset - usual)) / self.dt

    def repeats_hour(self, clock: float, newest: int) -> bool:
        """Whether a clock whose zone is not known has gone back an hour since the newest tick, as it does in autumn."""
        back = self.reading(newest)[0] + self.dt - clock
        return self.dated and not self.aware and self.dt <= HOUR and abs(back - HOUR) < self.dt / 2 and is_autumn(clock)

    def with_offset(self, tick: int, offset: float) -> "TimeBase":
        """With the clock changed, from this tick on."""
        clock, usual = self.reading(tick)
        if offset == usual or self.zone or tick <= self.anchors[-1].tick:
            return self
        anchor = Anchor(tick, clock + (0.0 if self.local_steps else offset - usual), offset)
        return dataclasses.replace(self, anchors=(*self.anchors, anchor))

    def stamp(self, tick: int) -> str | float:
        """A tick's time as its log would give it: an ISO date, or a number."""
        clock, offset = self.reading(tick)
        if not self.dated:
            return float(f"{clock / (self.unit or 1.0):.13g}")
        date = as_date(clock)
        if self.aware:
            return date.replace(tzinfo=timezone(timedelta(seconds=offset))).isoformat()
        if self.months and clock % DAY == 0:
            return date.date().isoformat()
        return date.isoformat()

    def moment_text(self, tick: int) -> str:
        if self.dated:
            return str(self.stamp(tick)).replace("T00:00:00", "" if self.dt >= DAY else " 00:00:00").replace("T", " ")
        if self.anchors and not self.is_time_of_day:
            return f"time {self.stamp(tick):g}"
        return f"{self.duration_text(tick)} (tick {tick:,})" if self.timed and tick else f"tick {tick:,}"

    def duration_text(self, ticks: float) -> str:
        """So many ticks in words, such as `90 min` or `2 days`."""
        count = ticks
        unit = "tick"
        if self.months:
            count = ticks * self.months
            unit = "month"
            if count % 12 == 0:
                count /= 12
                unit = "year"
        elif self.timed:
            count, unit = _in_best_unit(ticks * self.dt)
        rounded = float(f"{count:.3g}") if count < 1000 else round(count)
        if count != 1 and unit in _WORDS:
            unit += "s"
        return f"{rounded:,.10g} {unit}"

    def cycles(self) -> list[int]:
        """The ticks in a day, a week or, for calendar months, a year, where those are whole numbers."""
        lengths = [12 / self.months] if self.months else [DAY / self.dt, WEEK / self.dt]
        usable = [length for length in lengths if 2 <= length <= limits.SEASON]
        return [round(length) for length in usable if abs(length - round(length)) < 1e-6]

    def follows_clock(self, period: int) -> bool:
        """Whether a cycle of so many ticks is one of days, or a simple part of a day."""
        days = period * self.dt / DAY
        return self.dated and min(abs(days - round(days)), abs(days - 0.5), abs(days - 1 / 3)) < 1e-6 < days

    def clock_changes(self) -> list[tuple[int, float]]:
        """Each tick from which the local clock is further ahead of an even one than it was, and by how many seconds."""
        return _clock_changes(self) if self.dated and not self.months else []


def _in_best_unit(seconds: float) -> tuple[float, str]:
    """Express a duration in the largest unit of which it is a whole number, or at least two (for weeks, ten)."""
    for unit, size in {"year": YEAR, **_UNITS}.items():
        count = round(seconds / size, 6)
        is_whole = count > 0 and count % 1 == 0
        if is_whole or count >= (10 if unit == "week" else 2):
            return count, unit
    return round(seconds, 6), "s"


@functools.lru_cache(maxsize=16)
def _clock_changes(time: TimeBase) -> list[tuple[int, float]]:
    """The tick of each change of the clock, and how far the clock is from even steps from then on."""

    def offset_at(tick: int) -> float:
        return time.reading(tick)[1]

    def first_change(ticks: range) -> int:
        offset = offset_at(ticks.start)
        return ticks.start + bisect.bisect(ticks, False, key=lambda tick: offset_at(tick) != offset)

    changes = [anchor.tick for anchor in time.anchors[1:]]
    if time.zone and not time.local_steps:
        month = max(int(MONTH / time.dt), 1)
        first = time.anchors[-1].tick
        for start in range(first, first + int(_FORESEEN_YEARS * YEAR / time.dt), month):
            if offset_at(start) != offset_at(start + month):
                changes.append(first_change(range(start, start + month + 1)))
    return [(tick, time.reading(tick)[0] - time.anchors[0].clock - tick * time.dt) for tick in changes]
