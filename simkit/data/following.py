"""Rows that come one at a time, laid out like those of a log that has been read."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from simkit.core.errors import FileError
from simkit.data.cells import kind
from simkit.data.layout import find_separator, plain_name, split_each
from simkit.data.options import Reading
from simkit.data.stamps import read_stamps
from simkit.data.table import Frame
from simkit.jit import Floats


class Header(NamedTuple):
    """What a log has shown of its layout."""

    names: list[str]
    columns: list[int]
    clock: list[int]
    reading: dict[str, str]  # the separator, decimal mark and date order that were found


def follow_rows(lines: Iterable[str], header: Header, reading: Reading) -> Iterator[tuple[str, float | None, Floats]]:
    """Each row's place, its time if the log has one, and its values. Blank lines, notes and the header are skipped."""
    reading = reading.model_copy(update=header.reading)
    for number, line in enumerate(lines, 1):
        row, place = (
            split_each([line.lstrip("\ufeff")], reading.separator or find_separator([line]))[0],
            f"standard input: line {number}",
        )
        if (
            not line.strip()
            or line.startswith("#")
            or (plain_name(row[0]) == plain_name(header.names[0]) and kind(row[0]) == "text")
        ):
            continue
        if any(row[len(header.names) :]) or len(row) <= max(header.columns + header.clock):
            raise FileError(f"{place} has {len(row)} values; give the log's {len(header.names)} columns, in its order.")
        table = Frame(
            "standard input", pd.DataFrame([row[: len(header.names)]], columns=header.names[: len(row)]), reading
        )
        table.unit, table.lines = "line", np.array([number])
        table.read([*header.columns, *header.clock])
        moment = None
        if header.clock:
            stamps = read_stamps(table, header.clock)
            if np.isnan(moment := stamps.seconds[0] + (stamps.origin or 0.0)):
                raise FileError(f"{place} has no time; give one, as the log's rows do.")
        yield place, moment, np.array([table.numbers(column)[0] for column in header.columns])
