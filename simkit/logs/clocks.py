"""Which columns hold times, and which of those each signal goes by."""

import re

from simkit.logs.cells import NUMBER, STAMP
from simkit.logs.layout import plain_name
from simkit.logs.stamps import time_columns
from simkit.logs.table import Table
from simkit.logs.units import length_of_time, words_of

Clock = tuple[int, ...]  # a column of times, or one of dates and one of times of day

FIRST_COLUMNS = 8  # among which an export has its times, unless they are its last
_TIME_WORDS = {"t", "time", "timestamp", "datetime", "date", "stamp", "ts", "elapsed", "epoch", "unix", "unixtime"}
_OTHER_WORDS = {"utc", "local", "excel", "serial", "in"}


def _is_named_as_time(name: str) -> bool:
    words = [word for word in words_of(plain_name(name)) if word not in _OTHER_WORDS]
    if len(words) == 1 and len(words[0]) == 1 and name.strip()[1:2].isdigit():  # T1 is a temperature
        return False
    is_time = [word in _TIME_WORDS or (len(word) > 1 and length_of_time(word) is not None) for word in words]
    return bool(words) and is_time[0] and all(known or length_of_time(word) for word, known in zip(words, is_time))


def find_time_column(table: Table) -> int | None:
    """For a tool that needs no `time`: the first column of dates or times of day, or else one named as time is."""
    first = range(min(len(table.names), FIRST_COLUMNS))
    for column in (*first, len(table.names) - 1):
        if table.looks_like(column, STAMP):
            return column
    return next((column for column in first if _is_named_as_time(table.names[column])), None)


def _without_tag(table: Table, column: int) -> str:
    """A column's name without the tag of a column beside it."""
    name = plain_name(table.names[column])
    for neighbour in (column + 1, column - 1):
        if 0 <= neighbour < len(table.names):
            tag = re.sub(r"[\s._:/|-]+(value|val)$", "", plain_name(table.names[neighbour]))
            if tag != name and re.search(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9])", name):
                return name.replace(tag, "", 1)
    return name


def _names_a_tag(table: Table, column: int) -> bool:
    return _without_tag(table, column) != plain_name(table.names[column])


def _pattern(table: Table, column: int) -> str:
    """A column's name without that tag, and without a serial number."""
    name = re.sub(r"^(c|unnamed: )\d+$", "", _without_tag(table, column))
    return re.sub(r"[\W\d_]+", "", name)


def all_clocks(table: Table, clock: Clock) -> list[Clock]:
    """This clock and, in an export that has one for each tag, the others. They are named alike, and look alike."""
    pattern = _pattern(table, clock[0])
    is_stamps = table.looks_like(clock[0], STAMP)
    name = pattern if len(pattern) > 1 or _names_a_tag(table, clock[0]) else table.names[clock[0]]
    if not is_stamps and not _is_named_as_time(name):
        return [clock]
    clocks = [clock]
    for column in range(len(table.names)):
        if column in clock or _pattern(table, column) != pattern:
            continue
        if is_stamps and table.looks_like(column, STAMP):
            clocks.append(tuple(time_columns(table, [column])))
        elif not is_stamps and table.looks_like(column, NUMBER) and _is_repeat(table, clock[0], column):
            clocks.append((column,))
    return sorted(clocks)


def _is_repeat(table: Table, first: int, column: int) -> bool:
    """Whether a column of numbers is named as a time too. Beside `t`, a `T` or a `T1` is a temperature."""
    if len(_pattern(table, first)) > 1 or (_names_a_tag(table, first) and _names_a_tag(table, column)):
        return True
    return re.sub(r"\.\d+$", "", table.names[column]) == re.sub(r"\.\d+$", "", table.names[first])


def clock_of(table: Table, column: int, clocks: list[Clock]) -> Clock:
    """The nearest before a signal, or the nearest after it in an export that ends in a clock and starts with none."""
    times_follow = clocks[0][0] > 0 and clocks[-1][-1] == len(table.names) - 1
    if times_follow:
        return next((clock for clock in clocks if clock[0] > column), clocks[-1])
    return next((clock for clock in reversed(clocks) if clock[0] < column), clocks[0])
