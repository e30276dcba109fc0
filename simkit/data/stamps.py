"""A time column, as seconds."""

import re
import warnings
import zoneinfo
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from simkit.core.errors import FileError
from simkit.core.times import DAY
from simkit.data.cells import BLANKS, CLOCK, DATE, NUMBER, PIECE, Where
from simkit.data.options import Reading
from simkit.data.table import Table
from simkit.jit import Floats

_TIME_OF_DAY = rf"(?=.*(?::|\..*\.)){CLOCK}|\d+:\d\d:\d\d(?:[.,]\d+)?"
_NUMERIC_DATE = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)\b"


class Stamps(NamedTuple):
    seconds: Floats  # since `origin`; NaN where a row has none
    origin: float | None  # in seconds since 1970, if the stamps are dates
    local: bool = False  # they are dates on a clock that may keep daylight saving


def time_columns(table: Table, given: Sequence[int]) -> list[int]:
    """The columns that hold the time. A date and a time of day that stand side by side belong together."""
    if len(given) == 1:
        for date, clock in ((given[0], given[0] + 1), (given[0] - 1, given[0])):
            if table.looks_like(date, rf"{DATE}(?:[T ]00:00:00)?") and table.looks_like(clock, _TIME_OF_DAY):
                table.notes.append(f"Joined {table.names[date]} and {table.names[clock]} into one time.")
                return [date, clock]
    return list(given)


def read_stamps(table: Table, columns: Sequence[int]) -> Stamps:
    raw, where = table.raw[columns[0]], table.where(columns[0])
    if isinstance(raw, pd.Series) and raw.dtype.kind == "m":
        return Stamps(raw.dt.total_seconds().to_numpy(), None)
    if len(columns) == 1 and table.looks_like(columns[0], _TIME_OF_DAY):
        seconds = _clock(raw, where)
        known = ~np.isnan(seconds)
        seconds[known] += DAY * np.cumsum(np.diff(seconds[known], prepend=0) < -DAY / 2)  # past midnight
        return Stamps(seconds, None)
    compact = table.looks_like(columns[0], r"(?:19|20)\d\d[01]\d[0-3]\d(?:[0-2]\d[0-5]\d(?:[0-5]\d)?)?")
    if (not compact and table.looks_like(columns[0], rf"(?!{DATE}){NUMBER}")) or not table.sample(columns[0]):
        return Stamps(table.numbers(columns[0]), None)
    dates = raw if isinstance(raw, pd.Series) and raw.dtype.kind == "M" else _dates(_text(raw), table, where)
    if len(columns) > 1:
        dates = dates + pd.to_timedelta(_clock(table.raw[columns[1]], table.where(columns[1])), unit="s")
    if dates.dt.tz is None and table.reading.timezone:
        dates = _localised(dates, table)
    if dates.isna().all():
        return Stamps(np.full(len(dates), np.nan), None)
    origin = dates.min()
    wall_clock = (origin.tz_localize(None) - pd.Timestamp(0)).total_seconds()
    return Stamps((dates - origin).dt.total_seconds().to_numpy(), wall_clock, dates.dt.tz is None)


def _text(raw: pd.Series | pa.Array) -> pd.Series:
    if isinstance(raw, pd.Series):
        return raw.astype("str")
    return pc.if_else(pc.is_in(pc.utf8_lower(raw), pa.array(list(BLANKS))), None, raw).to_pandas().astype("str")


def _require(parsed: pd.Series, text: pd.Series, where: Where, what: str) -> pd.Series:
    if (failed := np.flatnonzero(parsed.isna() & text.notna())).size:
        raise FileError(f"{where(failed[0])} is {text.iloc[failed[0]][:40]!r}, which is not {what}.")
    return parsed


def _clock(raw: pd.Series | pa.Array, where: Where) -> Floats:
    text = _text(raw)
    parts = text.str.lower().str.extract(r"^(\d+)[:.]([0-5]\d)(?:[:.](\d\d(?:[.,]\d+)?))? ?([ap])?m?$")
    hours = _require(parts[0].astype(float), text, where, "a time of day; write it like 18:05:00")
    hours = hours.where(parts[3].isna(), hours % 12 + 12 * (parts[3] == "p"))
    seconds = parts[2].str.replace(",", ".").astype(float).fillna(0)
    return np.array(3600 * hours + 60 * parts[1].astype(float) + seconds, dtype=float)


def _order(text: pd.Series, reading: Reading, where: Where) -> str:
    """Of day, month and year, in dates that are all numbers and do not start with a full year."""
    days = text.str.replace(r"[ T_,].*", "", regex=True).drop_duplicates()
    parts = days.str.extract(_NUMERIC_DATE).dropna()
    if reading.date_order or parts.empty:
        return reading.date_order or "ymd"
    day_first, month_first = (parts[key].astype(int).max() > 12 for key in ("first", "second"))
    row = parts.index[0]
    if day_first and month_first:
        raise FileError(f"{where(row)} begins dates of which some put the day first and some the month; use one order.")
    if not (day_first or month_first or len(parts) == 1 or parts["mark"].iloc[0] == "."):
        raise FileError(
            f"{where(row)} is {text[row]!r}, and no date shows whether the day or the month is first; "
            "settle it with --date-order dmy or mdy (`date_order` in a scenario)."
        )
    return "mdy" if month_first else "dmy"


def _dates(text: pd.Series, table: Table, where: Where) -> pd.Series:
    first = text.iloc[int(text.notna().argmax())]
    if not re.match(r"\d{4}-\d\d", first) or re.search(r",|\d\.\d\d\.", first):
        text = text.str.replace(r"([ T])(\d{1,2})\.(\d\d)\.(\d\d)", r"\1\2:\3:\4", regex=True)
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if re.match(_NUMERIC_DATE, first):
        order = table.found["date_order"] = _order(text, table.reading, where)
        year, month, day = (rf"\{order.index(part) + 1}" for part in "ymd")
        text = text.str.replace(r"^(\d+)[-/.](\d+)[-/.](\d+),?", f"{year}-{month}-{day}", regex=True)
        text = text.str.replace(r"^([0-6]\d-)", r"20\1", regex=True).str.replace(r"^([7-9]\d-)", r"19\1", regex=True)
        first = text.iloc[int(text.notna().argmax())]
    zoned = bool(re.search(r"\d:\d\d.*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$", first))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        spelling = "ISO8601" if re.fullmatch(r"\d{4}-\d\d[-\dT :.+Z]*", first) else guess_datetime_format(first)
        parts = (text.iloc[start : start + PIECE] for start in range(0, len(text), PIECE))
        dates = pd.concat(
            pd.to_datetime(part, format=spelling or "ISO8601", errors="coerce", utc=True) for part in parts
        )
        rest = dates.isna() & text.str.match(DATE) & ~text.str.match(_NUMERIC_DATE)
        if rest.any():
            dates = dates.dt.as_unit("us").where(
                ~rest, pd.to_datetime(text[rest], format="mixed", errors="coerce", utc=True)
            )
    _require(dates, text, where, "a date or a number; write it like 2024-03-31 18:05:00")
    return dates if zoned else dates.dt.tz_localize(None)


def _localised(dates: pd.Series, table: Table) -> pd.Series:
    name = table.reading.timezone or ""
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise FileError(f"{table.label}: {name} is not a time zone; write one like Europe/Paris.") from None
    # In the repeated hour, a stamp no later than one already seen belongs to the second pass.
    summer = ~(dates <= dates.cummax().shift()).to_numpy()
    return dates.dt.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
