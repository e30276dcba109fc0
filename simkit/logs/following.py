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


def read_row(line: str, number: int, header: Header, reading: Reading, newest: float = -np.inf) -> Row | None:
    """A line of standard input, or None for a blank line, a note or the header.

    `newest` is the last time seen, in UTC. It settles which is meant of the hour that a local clock repeats.
    """
    reading, place = reading.model_copy(update=header.reading), f"standard input: line {number}"
    width, numeric = (
        len(header.names) - len(header.categories),
        [own for own in header.columns if own not in header.categories],
    )
    words = header.categories.values()
    try:
        cells = split_each([line.lstrip("\ufeff")], reading.separator or find_separator([line]))[0]
    except csv.Error:
        raise FileError(f"{place} is not a row of text.") from None
    if not any(cells) or line.startswith("#"):
        return None
    if plain_name(cells[0]) == plain_name(header.names[0]) and kind(cells[0]) == "text":
        return None
    if any(cells[width:]) or len(cells) <= max(numeric + header.clock + [cell for cell, _ in words]):
        raise FileError(f"{place} has {len(cells)} values; give the log's {width} columns, in its order.")
    # The row is given twice, because a repeated stamp is read as the second pass through that hour.
    table = TypedTable(
        "standard input", pd.DataFrame([cells[:width]] * 2, columns=header.names[: min(len(cells), width)]), reading
    )
    table.unit, table.lines = "line", np.full(2, number)
    table.read([*numeric, *header.clock])
    flags = {column: float(cells[cell].strip() == word) for column, (cell, word) in header.categories.items()}
    values = np.array([flags[column] if column in flags else table.numbers(column)[0] for column in header.columns])
    for place_in_row, column in enumerate(header.columns):
        if column in header.quality and header.quality[column][0] < len(table.names):
            table.read([header.quality[column][0]])
            if bad_rows(table, *header.quality[column])[0]:
                values[place_in_row] = np.nan
    if not header.clock:
        return Row(place, values)
    stamps = read_stamps(table, header.clock)
    if np.isnan(clock := stamps.seconds[0] + (stamps.origin or 0.0)):
        raise FileError(f"{place} has no time; give one, as the log's rows do.")
    if stamps.offsets is None:
        return Row(place, values, clock)
    return Row(place, values, clock, float(stamps.offsets[int(clock - stamps.offsets[0] <= newest)]))
