"""A time column, as what its clock read and that clock's offset from UTC."""

import re
import warnings
import zoneinfo
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument
from simkit.core.config.times import DAY, HOUR
from simkit.logs.cells import BLANKS, CLOCK, DATE, NUMBER, Where
from simkit.logs.table import Cells, Table
from simkit.logs.units import UNKNOWN, TimeUnit, is_minutes_and_seconds, time_unit_in

_TIME_OF_DAY = rf"(?=.*(?::|\..*\.)){CLOCK}|\d+:\d\d:\d\d(?:[.,]\d+)?"
_NUMERIC_DATE = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)\b"
_COMPACT = r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:[ T_-]?([01]\d|2[0-4])([0-5]\d)?([0-5]\d)?)?"
_COMPACT_MONTH = r"((?:19|20)\d\d)(0[1-9]|1[0-2])"
_STAMP = (
    r"^(?P<date>.+?)(?:(?:[ t_,]+|,? at )(?P<clock>\d{1,2}(?:[:.]\d\d){1,2}(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?"
    r"|\d{1,2} ?[ap]\.?m\.?) ?(?:(?P<utc>z|utc|gmt)?(?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)?)(?P<year> \d{4})?)?$"
)
EARLIEST = -70 * 365 * DAY  # of dates that are written as numbers, in seconds since 1970
LATEST = 230 * 365 * DAY
FIRST_UNIX_DATE = 10 * 365 * DAY  # smaller numbers under the name `epoch` count something else
_A_DATE = "a date or a number; write it like 2024-03-31 18:05:00"


class Stamps(NamedTuple):
    seconds: Floats  # on the log's own clock, since `origin`; NaN where a row has none
    origin: float | None = None  # in seconds since 1970, if the stamps are dates
    offsets: Floats | None = None  # of that clock from UTC, if they are known
    zone: str | None = None
    timed: bool = True  # they are seconds, and not numbers in a unit of the log's own
    unit: float = 0.0  # the seconds in one of the log's numbers, if it has numbers that count time in a known unit

    @property
    def elapsed(self) -> Floats:
        return self.seconds if self.offsets is None else self.seconds - self.offsets


def time_columns(table: Table, given: Sequence[int]) -> list[int]:
    """The columns that hold the time. A date and a time of day that stand side by side belong together."""
    if len(given) == 1:
        for date, clock in ((given[0], given[0] + 1), (given[0] - 1, given[0])):
            if table.looks_like(date, rf"{DATE}(?:[T ]00:00:00)?") and table.looks_like(clock, _TIME_OF_DAY):
                table.notes.append(f"Joined {table.names[date]} and {table.names[clock]} into one time.")
                return [date, clock]
    return list(given)


def stated_unit(table: Table, column: int) -> TimeUnit | None:
    """That of a column of times: from the option, or else from a row of units or the column's name."""
    if table.reading.time_unit == UNKNOWN:
        return None
    for text in (table.reading.time_unit, table.units.get(column), table.names[column]):
        if text and (unit := time_unit_in(text)):
            return unit
    return None


def counts_minutes(table: Table, column: int, given: str | None) -> bool:
    """Whether 18:05 is minutes and seconds, by the unit that was given, or else by the column's unit or name."""
    stated = [given] if given else [table.units.get(column, ""), table.names[column]]
    return any(map(is_minutes_and_seconds, stated))


def clock_seconds(table: Table, column: int, given: str | None) -> Floats:
    """Of a column such as 18:05:00 or 18:05. `given` is the user's unit for it."""
    text = _text(table.raw[column])
    seconds = _clock(text, table.where(column))
    if counts_minutes(table, column, given):
        has_hours = pc.greater(pc.count_substring(text, ":"), 1).fill_null(False).to_numpy(zero_copy_only=False)
        seconds = np.where(has_hours, seconds, seconds / 60)
    return seconds


def read_stamps(table: Table, columns: Sequence[int]) -> Stamps:
    column = columns[0]
    raw = table.raw[column]
    if isinstance(raw, pd.Series) and raw.dtype.kind == "m":
        return Stamps(raw.dt.total_seconds().to_numpy(float, na_value=np.nan), unit=1.0)
    if len(columns) == 1 and table.looks_like(column, _TIME_OF_DAY):
        given = table.reading.time_unit
        seconds = clock_seconds(table, column, None if given == UNKNOWN else given)
        known = ~np.isnan(seconds)
        seconds[known] += DAY * np.cumsum(np.diff(seconds[known], prepend=0) < -DAY / 2)  # past midnight
        return Stamps(seconds)
    if isinstance(raw, pd.Series) and raw.dtype.kind == "M":
        return _dated(table, columns, *_typed_dates(raw))
    text = _spelt_out(_text(raw)) if _may_be_dates(table, column) else None
    if text is None or pc.all(pc.match_substring_regex(text, r"^[\d,]*\.?[\d,]*$")).as_py() is not False:
        return _counted(table, column)
    return _dated(table, columns, *_dates(text, table, table.where(column)), zone=None)


def _dated(table: Table, columns: Sequence[int], dates: pd.Series, offsets: Floats | None, zone: str | None) -> Stamps:
    if dates.isna().all():
        return Stamps(np.full(len(dates), np.nan))
    origin = dates.min().normalize()
    seconds = np.array((dates - origin).dt.total_seconds(), dtype=float)
    if len(columns) > 1:
        seconds += _clock(_text(table.raw[columns[1]]), table.where(columns[1]))
    stamps = Stamps(seconds, (origin - pd.Timestamp(0).as_unit("s")).total_seconds(), offsets, zone)
    return _in_zone(stamps, table) if table.reading.timezone else stamps


def _counted(table: Table, column: int) -> Stamps:
    """Times that are numbers."""
    numbers = table.numbers(column)
    unit = stated_unit(table, column)
    if unit is None:
        return Stamps(numbers, timed=False)
    seconds = np.multiply(numbers, unit.seconds, out=numbers if unit.epoch is None else None)
    if unit.epoch is None:
        table.found["time_unit"] = unit.name
        return Stamps(seconds, unit=unit.seconds)
    seconds += unit.epoch
    earliest = FIRST_UNIX_DATE if unit.is_utc else EARLIEST
    wrong = np.flatnonzero((seconds < earliest) | (seconds > LATEST))
    if wrong.size and table.reading.time_unit:
        place = table.where(column)(wrong[0])
        raise FileError(
            f"{place} is {numbers[wrong[0]]:g}, which is no date in {unit.name}; see {argument('time_unit')}."
        )
    if wrong.size or np.isnan(seconds).all():
        return Stamps(numbers, timed=False)
    table.found["time_unit"] = unit.name
    origin = float(np.nanmin(seconds) // DAY * DAY)
    offsets = np.zeros(seconds.size) if unit.is_utc else None
    digits = 6 if unit.is_utc else 3  # a spreadsheet keeps its times to a millisecond
    stamps = Stamps(np.round(seconds - origin, digits), origin, offsets)
    return _in_zone(stamps, table) if table.reading.timezone else stamps


def _may_be_dates(table: Table, column: int) -> bool:
    numeric = table.looks_like(column, rf"(?!{DATE}){NUMBER}") or not table.sample(column)
    if numeric and table.reading.time_unit not in (None, UNKNOWN):
        return False
    return not numeric or table.looks_like(column, rf"(?:{_COMPACT}|{_COMPACT_MONTH})(?:\.0)?")


def _text(raw: Cells) -> pa.Array:
    """In lower case, with nulls for blanks."""
    if isinstance(raw, pd.Series):
        raw = pa.array(raw.astype("string"), pa.string())
    text = pc.utf8_lower(raw.combine_chunks() if isinstance(raw, pa.ChunkedArray) else raw)
    return pc.if_else(pc.is_in(text, pa.array(list(BLANKS), text.type)), None, text)


def _spelt_out(text: pa.Array) -> pa.Array:
    """With the marks that compact dates, quarters and bare hours leave out."""
    first = str(text.drop_null()[0]) if text.null_count < len(text) else ""
    if re.match(r"\d{8}", first):
        whole = re.fullmatch(r"[\d.]+", first)  # a number is a date only if all are
        pattern = rf"^{_COMPACT.lower().replace(chr(92) + 'd', '[0-9]')}(?:\.0$)?([^0-9]|$)"
        if not whole or pc.all(pc.match_substring_regex(text, pattern)).as_py():
            text = pc.replace_substring_regex(text, pattern, r"\1-\2-\3 \4:\5:\6\7")
            text = pc.replace_substring_regex(pc.replace_substring(text, " ::", ""), r"::", ":00:")
            return pc.replace_substring_regex(text, r":([^0-9]|$)", r"\1")
    elif pc.all(pc.match_substring_regex(text, rf"^{_COMPACT_MONTH}(?:\.0)?$")).as_py():
        return pc.replace_substring_regex(text, rf"^{_COMPACT_MONTH}.*", r"\1-\2-01")
    elif re.fullmatch(r"\d{4}[- ]?q[1-4]|q[1-4][- /]?\d{4}", first):
        for quarter in range(1, 5):
            pattern = rf"^(?:(\d{{4}})[- ]?q{quarter}|q{quarter}[- /]?(\d{{4}}))$"
            text = pc.replace_substring_regex(text, pattern, rf"\1\2-{3 * quarter - 2:02}-01")
    elif re.fullmatch(r"\d{4}-\d\d-\d\d[ t]\d\dh?", first):
        return pc.replace_substring_regex(text, r"([ t]\d\d)h?$", r"\1:00")
    return text


def _require(failed: np.ndarray, text: pa.Array, where: Where, what: str) -> None:
    if (rows := np.flatnonzero(failed & text.is_valid().to_numpy(zero_copy_only=False))).size:
        raise FileError(f"{where(rows[0])} is {text[rows[0]].as_py()[:40]!r}, which is not {what}.")


def _field(parts: pa.StructArray, name: str, absent: float = np.nan) -> Floats:
    text = pc.replace_substring(pc.struct_field(parts, name), ",", ".")
    numbers = pc.cast(pc.if_else(pc.equal(text, ""), None, pc.utf8_ltrim(text, "+")), pa.float64())
    return np.array(numbers.fill_null(absent))


def _clock(text: pa.Array, where: Where) -> Floats:
    """Times of day, as seconds since midnight."""
    pattern = r"^(?P<h>\d{1,9})(?:[:.](?P<m>[0-5]\d)(?:[:.](?P<s>\d\d(?:[.,]\d+)?))?)? ?(?:(?P<half>[ap])\.?m\.?)?$"
    parts = pc.extract_regex(text, pattern)
    hours = _field(parts, "h")
    minutes = _field(parts, "m")
    half = pc.struct_field(parts, "half").fill_null("")
    is_morning = pc.equal(half, "a").to_numpy(zero_copy_only=False)
    is_afternoon = pc.equal(half, "p").to_numpy(zero_copy_only=False)
    is_twelve_hour = is_morning | is_afternoon
    is_wrong = np.isnan(hours) | np.where(is_twelve_hour, hours > 12, np.isnan(minutes))
    _require(is_wrong, text, where, "a time of day; write it like 18:05:00")
    hours = np.where(is_twelve_hour, hours % 12, hours)
    hours[is_afternoon] += 12
    return HOUR * hours + 60 * np.nan_to_num(minutes) + _field(parts, "s", 0.0)


def _order(days: pd.Series, table: Table, where: Where) -> str:
    """Of day, month and year, in dates that are all numbers and do not start with a full year."""
    parts = days.str.extract(_NUMERIC_DATE).dropna()
    if table.reading.date_order:
        return table.reading.date_order
    day_first, month_first = (parts[key].astype(int).max() > 12 for key in ("first", "second"))
    row = parts.index[0]
    if day_first and month_first:
        raise FileError(f"{where(row)} begins dates of which some put the day first and some the month; use one order.")
    if day_first or month_first or parts["mark"].iloc[0] == ".":
        table.found["date_order"] = "mdy" if month_first else "dmy"
    elif len(parts) > 1:
        raise FileError(
            f"{where(row)} is {days[row]!r}, and no date shows whether the day or the month is first; "
            f"settle it with {argument('date_order')}, as dmy or mdy."
        )
    return "mdy" if month_first else "dmy"


def _days(text: pa.Array, table: Table, where: Where) -> pd.Series:
    """Dates without a time of day. Each distinct one is parsed once, and is indexed by the first row that has it."""
    codes, spellings = pd.factorize(text.to_pandas())
    first_rows = np.unique(codes, return_index=True)[1][int(codes.min() < 0) :]
    days = pd.Series(spellings, index=first_rows, dtype=object).str.replace(
        r"^[a-z]{3,9}\.?,? (?=\d+[-/.])", "", regex=True
    )
    if (numeric := days.str.match(_NUMERIC_DATE)).any():
        year, month, day = (rf"\{_order(days[numeric], table, where).index(part) + 1}" for part in "ymd")
        days[numeric] = days[numeric].str.replace(r"^(\d+)[-/.](\d+)[-/.](\d+)", f"{year}-{month}-{day}", regex=True)
        days = days.str.replace(r"^([0-6]\d-\d+-)", r"20\1", regex=True).str.replace(
            r"^([7-9]\d-\d+-)", r"19\1", regex=True
        )
    in_figures = days.str.fullmatch(r"\d{4}[-/.]\d\d?(?:[-/.]\d\d?)?")
    padded = days.str.replace(r"[-/.](\d)\b", r"-0\1", regex=True).str.replace(r"[/.]", "-", regex=True)
    parsed = pd.to_datetime(padded.where(in_figures), format="ISO8601", errors="coerce").dt.as_unit("us")
    if (in_words := days.str.fullmatch(rf"{DATE}|[a-z]{{3,9}}[- ]\d{{4}}") & days.str.contains("[a-z]")).any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed[in_words] = pd.to_datetime(days[in_words], format="mixed", errors="coerce")
    return pd.Series(np.append(parsed.to_numpy(), np.datetime64("NaT", "us"))[codes])


def _offsets(parts: pa.StructArray, text: pa.Array, where: Where) -> Floats | None:
    """Each stamp's offset from UTC in seconds, or None if none has one."""
    is_marked = pc.or_(*(pc.not_equal(pc.struct_field(parts, name), "") for name in ("utc", "hours")))
    is_marked = is_marked.fill_null(False).to_numpy(zero_copy_only=False)
    if not is_marked.any():
        return None
    _require(~is_marked, text, where, "marked with an offset from UTC, as other rows are; mark all, or none")
    hours = _field(parts, "hours", 0.0)
    return HOUR * hours + 60 * np.copysign(_field(parts, "minutes", 0.0), hours)


def _dates(text: pa.Array, table: Table, where: Where) -> tuple[pd.Series, Floats | None]:
    """What the clock read, and its offsets if the stamps have them."""
    try:
        return pc.cast(pc.utf8_upper(text), pa.timestamp("us")).to_pandas(), None  # the quick and usual case
    except pa.ArrowInvalid:
        parts = pc.extract_regex(text, _STAMP)
    date, clock, late_year = (pc.struct_field(parts, name) for name in ("date", "clock", "year"))
    days = _days(pc.binary_join_element_wise(date, late_year, pa.scalar("", date.type)), table, where)
    seconds = _clock(pc.if_else(pc.equal(clock, ""), None, clock), where)
    _require(np.logical_or(days.isna().to_numpy(), seconds > DAY), text, where, _A_DATE)
    dates = days + np.rint(1e6 * np.nan_to_num(seconds)).astype("m8[us]")
    return dates, _offsets(parts, text, where)


def _typed_dates(dates: pd.Series) -> tuple[pd.Series, Floats | None, str | None]:
    """What the local clock read, its offsets from UTC, and the name of its zone, as far as the dates have them."""
    if dates.dt.tz is None:
        return dates, None, None
    local = dates.dt.tz_localize(None)
    offsets = (local - dates.dt.tz_convert(None)).dt.total_seconds().to_numpy()
    name = str(dates.dt.tz)
    return local, offsets, name if name in zoneinfo.available_timezones() else None


def _in_zone(stamps: Stamps, table: Table) -> Stamps:
    """Stamps with offsets are converted to the zone, and others are taken to be in it."""
    name = table.reading.timezone or ""
    origin = pd.Timestamp(int(stamps.origin or 0), unit="s")
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise FileError(f"{table.label}: {name} is not a time zone; write one like Europe/Paris.") from None
    dates = origin + pd.Series(np.rint(1e6 * stamps.elapsed).astype("m8[us]"))
    if stamps.offsets is not None:
        dates = dates.dt.tz_localize("UTC").dt.tz_convert(zone)
    else:  # in the repeated hour, a stamp no later than one already seen belongs to the second pass
        backwards = dates.iloc[0] > dates.iloc[-1]
        summer = (dates >= dates.cummin().shift()) if backwards else ~(dates <= dates.cummax().shift())
        dates = dates.dt.tz_localize(zone, ambiguous=summer.to_numpy(), nonexistent="NaT")
    local, offsets, _ = _typed_dates(dates)
    return Stamps(np.array((local - origin).dt.total_seconds()), stamps.origin, offsets, name)
