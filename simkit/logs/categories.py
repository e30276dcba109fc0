"""Columns of words: an input's categories, and the key that tells many series apart."""

from collections.abc import Hashable, Iterator, Sequence

import pandas as pd

from simkit.logs.cells import DATE
from simkit.logs.table import HeldTable, Table

MOST_CATEGORIES = 60
KEPT_CATEGORIES = 12
_A_QUANTITY = r"[-+]?[\d.,\s]*\d[\d.,]*([eE][-+]?\d+)?\s*\S{0,4}"


def as_series(table: Table, column: int) -> pd.Series:
    raw = table.raw[column]
    return raw if isinstance(raw, pd.Series) else pd.Series(pd.arrays.ArrowExtensionArray(raw))


def categories_of(table: Table, column: int) -> list[str] | None:
    """A column's words but the commonest, if it holds a few words and is not numbers with faults."""
    if isinstance(table.raw[column], pd.Series) or table.looks_like(column, DATE + ".*"):
        return None
    counts = as_series(table, column).astype(str).value_counts()
    if not 1 < len(counts) <= MOST_CATEGORIES or counts.index.str.fullmatch(_A_QUANTITY).any():
        return None
    return list(counts.index[1 : 1 + KEPT_CATEGORIES])


def groups(table: Table, key: int, columns: Sequence[int]) -> tuple[int, Iterator[tuple[Hashable, Table]]]:
    """The number of values in the column `key`, and each with its rows of these columns, which keep their numbers."""
    table.read([key, *columns])
    keys = as_series(table, key)
    rows_by_value = keys.groupby(keys, sort=False).indices

    def tables() -> Iterator[tuple[Hashable, Table]]:
        for value, rows in sorted(rows_by_value.items(), key=lambda group: group[1][0]):
            part = HeldTable(table, table.lines[rows])
            for column, name in enumerate(table.names):
                raw = table.raw[column].take(rows) if column in columns else pd.Series(dtype=float)
                part.add(
                    name, raw.reset_index(drop=True) if isinstance(raw, pd.Series) else raw, table.units.get(column)
                )
            yield value, part

    return len(rows_by_value), tables()
