"""A column of handle times, in seconds."""

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument
from simkit.logs.stamps import clock_seconds, counts_minutes
from simkit.logs.table import Table
from simkit.logs.units import TimeUnit, time_unit_in

DOUBTFUL = 30.0  # a median below this, with no unit, could as well be minutes as seconds
WILD = 15.0  # times the 95th percentile. An exponential never gets there, and a lognormal of cv 2 once in 10,000
_WITH_HOURS = r"\d+:\d\d:\d\d(?:[.,]\d+)?"
_TWO_PARTS = r"\d+:\d\d"


def _as_written(table: Table, column: int, given: TimeUnit | None) -> Floats:
    raw = table.raw[column]
    name = table.names[column]
    stated = [text for text in (table.units.get(column), name) if text]
    if isinstance(raw, pd.Series) and raw.dtype.kind == "m":
        return np.array(raw.dt.total_seconds(), dtype=float)
    given_name = given.name if given else None
    if table.looks_like(column, _TWO_PARTS) and given_name != "h" and not counts_minutes(table, column, given_name):
        raise FileError(
            f"{table.label}: {name} is written like 3:20, which may be minutes or hours; give min or h as "
            f"{argument('service_unit')}."
        )
    if table.looks_like(column, f"{_WITH_HOURS}|{_TWO_PARTS}"):
        return clock_seconds(table, column, given_name)
    numbers = table.numbers(column)
    unit = given or next(filter(None, map(time_unit_in, stated)), None)
    if unit:
        return numbers * unit.seconds
    positive = numbers[numbers > 0]
    if positive.size and np.median(positive) < DOUBTFUL:
        raise FileError(
            f"{table.label}: {name} is near {np.median(positive):.3g}, and its unit is not stated; give it, such as "
            f"s or min, as {argument('service_unit')}."
        )
    table.notes.append(f"{name} states no unit, so it is in seconds.")
    return numbers


def read_handle_times(table: Table, column: int, given: TimeUnit | None) -> tuple[Floats, list[str]]:
    """A column that has been read, with NaN for those that are wild, and a sentence that names them."""
    seconds = _as_written(table, column, given)
    name = table.names[column]
    if (seconds < 0).any() or not (seconds > 0).any():
        raise FileError(f"{table.label}: {name} must hold handle times, with none below 0.")
    wild = np.flatnonzero(seconds > WILD * np.quantile(seconds[seconds > 0], 0.95, method="lower"))
    if not wild.size:
        return seconds, []
    longest = wild[seconds[wild].argmax()]
    sentence = (
        f"{wild.size:,} wild handle time(s) in {name} were set aside; the longest is {seconds[longest]:,.0f} s, in "
        f"{table.unit} {table.lines[longest]}."
    )
    seconds[wild] = np.nan
    return seconds, [sentence]
