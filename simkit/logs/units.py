"""Units, as a header, a row of units or an option spells them. None is ever guessed from the values."""

import re
from typing import NamedTuple

from simkit.core.config.times import DAY, HOUR, WEEK

UNKNOWN = "unknown"  # as a unit of time, it leaves the numbers as they are
PERCENT = (0.0, 100.0)
SPREADSHEET_EPOCH = -25_569 * DAY  # 30 December 1899, in seconds since 1970


class TimeUnit(NamedTuple):
    name: str
    seconds: float
    epoch: float | None = None  # if the numbers are dates: that of zero, in seconds since 1970
    is_utc: bool = False


_SPELLINGS = {
    TimeUnit("ns", 1e-9): r"ns|nanos|nano ?sec(ond)?s?",
    TimeUnit("us", 1e-6): r"[uµμ]s(ecs?)?|micros|micro ?sec(ond)?s?",
    TimeUnit("ms", 1e-3): r"ms(ecs?)?|millis|milli ?sec(ond)?s?",
    TimeUnit("s", 1.0): r"s|sec(ond)?s?",
    TimeUnit("min", 60.0): r"min(ute)?s?",
    TimeUnit("h", HOUR): r"h|hrs?|hours?",
    TimeUnit("day", DAY): r"d|days?",
    TimeUnit("week", WEEK): r"weeks?",
}
_SPREADSHEET = r"excel|spreadsheet|oa ?date|serial (date|day)|date serial"
_UNIX = r"epoch|unix|unixtime|posix"
_BRACKETED = r"[(\[]([^()\[\]]*)[)\]]\s*$"
_ONLY_A_LABEL = r"of (the )?(day|week|month|year)"  # as in "hour of day", which does not count on
# Steps of "10 ms", "s x 10" or "tenths of a second" are not in the unit that they name.
_MULTIPLE = r"\d\s*[^\W\d]+$|(?:[*/×]|(?<![a-z])x)\s*\d|\b(?:half|quarter|tenth|hundredth|thousandth)s?\b"
TIME_UNITS = ("ms", "s", "min", "h", "day", "epoch-s", "epoch-ms", "excel", UNKNOWN)  # those that a message lists


def words_of(name: str) -> list[str]:
    """In lower case. `elapsedMs` and `elapsed_ms` have the same two."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def unit_in_name(name: str) -> str | None:
    """What stands in brackets at the end of a column's name, or a last per cent sign."""
    if found := re.search(_BRACKETED, name):
        return found[1].strip() or None
    return "%" if name.rstrip().endswith("%") else None


def is_percent(unit: str | None) -> bool:
    return bool(unit and re.fullmatch(r"%( ?\w+)?|per ?cent|pct", unit.strip(), re.IGNORECASE))


def length_of_time(word: str) -> TimeUnit | None:
    """The unit that a word such as `mins` names."""
    for unit, spelling in _SPELLINGS.items():
        if re.fullmatch(spelling, word.strip().rstrip(".").casefold()):
            return unit
    return None


def time_unit_in(text: str) -> TimeUnit | None:
    """The unit that a time column's name, its cell in a row of units or an option states."""
    words = words_of(text)
    phrase = " ".join(words)
    if re.search(rf"\b({_SPREADSHEET})\b", phrase):
        return TimeUnit("excel", DAY, SPREADSHEET_EPOCH)
    lengths = [unit for unit in map(length_of_time, words) if unit]
    if re.search(rf"\b({_UNIX})\b", phrase):
        unit = lengths[-1] if lengths else TimeUnit("s", 1.0)
        return TimeUnit(f"epoch-{unit.name}", unit.seconds, epoch=0.0, is_utc=True)
    bracketed = unit_in_name(text)
    if bracketed is not None:
        return time_unit_in(bracketed) if len(bracketed) < len(text) else None
    is_multiple = re.search(_MULTIPLE, text, re.IGNORECASE)
    if is_multiple or re.search(_ONLY_A_LABEL, phrase) or len(set(lengths)) != 1:
        return None
    return lengths[0]


def is_minutes_and_seconds(text: str) -> bool:
    """Whether a name or a unit says that 3:20 is three minutes, and not three hours."""
    if re.search(r"(?<![h:])\b(mm?|min):(ss?|sec)\b", text, re.IGNORECASE):
        return True
    unit = time_unit_in(text)
    return ":" not in text and unit is not None and unit.name in ("min", "s")
