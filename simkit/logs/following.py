"""Rows that come one at a time, laid out like those of a log that has been read."""

import csv
from typing import NamedTuple

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError
from simkit.logs.cells import kind
from simkit.logs.layout import find_separator, plain_name, split_each
from simkit.logs.options import Reading
from simkit.logs.quality import Scheme, bad_rows
from simkit.logs.stamps import read_stamps
from simkit.logs.table import TypedTable

SOURCE = "standard input"


class Row(NamedTuple):
    place: str
    values: Floats
    clock: float | None = None  # what the log's clock read
    offset: float | None = None  # of that clock from UTC


class Header(NamedTuple):
    """What a log has shown of its layout."""

    names: list[str]
    columns: list[int]
    clock: list[int]
    reading: dict[str, str]  # the separator, decimal mark, date order and unit of time that were found
    categories: dict[int, tuple[int, str]] = {}  # for a column that stands for a word: the cell, and the word
    quality: dict[int, tuple[int, Scheme]] = {}  # for a column that has one: its cell, and how it is spelt


def _is_header(cells: list[str], header: Header) -> bool:
    return plain_name(cells[0]) == plain_name(header.names[0]) and kind(cells[0]) == "text"


def _numeric_columns(header: Header) -> list[int]:
    return [column for column in header.columns if column not in header.categories]


def _table_of(cells: list[str], number: int, header: Header, reading: Reading) -> TypedTable:
    """One line as a table. It is given twice, because a repeated stamp is read as the second pass through that hour."""
    width = len(header.names) - len(header.categories)
    needed = [*_numeric_columns(header), *header.clock, *(cell for cell, _ in header.categories.values())]
    if any(cells[width:]) or len(cells) <= max(needed):
        raise FileError(
            f"{SOURCE}: line {number} has {len(cells)} values; give the log's {width} columns, in its order."
        )
    cells = cells[:width]
    table = TypedTable(SOURCE, pd.DataFrame([cells, cells], columns=header.names[: len(cells)]), reading)
    table.unit = "line"
    table.lines = np.full(2, number)
    table.read([*_numeric_columns(header), *header.clock])
    return table


def _value(table: TypedTable, cells: list[str], column: int, header: Header) -> float:
    """A signal's value, which is NaN if its quality is bad."""
    if column in header.categories:
        cell, word = header.categories[column]
        value = float(cells[cell].strip() == word)
    else:
        value = table.numbers(column)[0]
    quality = header.quality.get(column)
    if quality and quality[0] < len(table.names):
        table.read([quality[0]])
        if bad_rows(table, *quality)[0]:
            return np.nan
    return value


def read_row(line: str, number: int, header: Header, reading: Reading, newest: float = -np.inf) -> Row | None:
    """A line of standard input, or None for a blank line, a note or the header.

    `newest` is the last time seen, in UTC. It settles which is meant of the hour that a local clock repeats.
    """
    reading = reading.model_copy(update=header.reading)
    place = f"{SOURCE}: line {number}"
    try:
        cells = split_each([line.lstrip("\ufeff")], reading.separator or find_separator([line]))[0]
    except csv.Error:
        raise FileError(f"{place} is not a row of text.") from None
    if not any(cells) or line.startswith("#") or _is_header(cells, header):
        return None
    table = _table_of(cells, number, header, reading)
    values = np.array([_value(table, cells, column, header) for column in header.columns])
    if not header.clock:
        return Row(place, values)

    stamps = read_stamps(table, header.clock)
    clock = stamps.seconds[0] + (stamps.origin or 0.0)
    if np.isnan(clock):
        raise FileError(f"{place} has no time; give one, as the log's rows do.")
    if stamps.offsets is None:
        return Row(place, values, clock)
    first_pass, second_pass = stamps.offsets
    return Row(place, values, clock, float(second_pass if clock - first_pass <= newest else first_pass))
