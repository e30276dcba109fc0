"""Tables that must change shape before they are a log: tags in rows, categories, and many series in one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.config.errors import FileError
from simkit.logs import cells
from simkit.logs.formats import open_table
from simkit.logs.layout import plain_name
from simkit.logs.options import Reading
from simkit.logs.table import Column, Table, TypedTable

MOST_CATEGORIES, KEPT_CATEGORIES = 60, 12
WIDEST_LONG_FORM = 8  # columns


def _series(table: Table, index: int) -> pd.Series:
    raw = table.raw[index]
    return raw if isinstance(raw, pd.Series) else pd.Series(pd.arrays.ArrowExtensionArray(raw))


def _words(table: Table, index: int) -> pd.Series | None:
    """A column's cells, if they are words and not numbers with a few faults."""
    series = _series(table, index)
    if isinstance(table.raw[index], pd.Series) or table.looks_like(index, cells.DATE + ".*"):
        return None
    kinds = pd.Series(series.unique()).astype(str)
    numeric = kinds.str.fullmatch(r"[-+]?[\d.,\s]*\d[\d.,]*([eE][-+]?\d+)?\s*\S{0,4}")
    return series.astype(str) if not numeric.any() else None


def _typed(table: Table, frame: pd.DataFrame, lines: np.ndarray | None = None) -> Table:
    """It still speaks of the file's own lines."""
    typed = TypedTable(table.label, frame, table.reading)
    typed.notes, typed.usual_mark = list(table.notes), table.usual_mark
    if lines is not None:
        typed.lines, typed.unit = lines, table.unit
    return typed


def _has(table: Table, column: Column) -> bool:
    try:
        table.find(column)
    except FileError:
        return False
    return True


def pivoted(source: Any, wanted: Sequence[Column], time: Sequence[Column], reading: Reading) -> Table | None:
    """From rows of a tag, a time and a value, if the `wanted` columns are tags."""
    table = open_table(source, time, reading)
    if not time or len(table.names) > WIDEST_LONG_FORM or any(_has(table, own) for own in wanted):
        return None
    clock, names = [*map(table.find, time)], {plain_name(str(own)): str(own) for own in wanted}
    others = [index for index in range(len(table.names)) if index not in clock]
    table.read([*others, *clock])
    for index in others:
        tags = _series(table, index).astype(str)
        tags = (
            tags.map({own: names.get(plain_name(own)) for own in tags.unique()})
            if tags.nunique() < 10_000
            else tags[:0]
        )
        if tags.nunique() == len(names):
            values = [own for own in others if own != index and table.looks_like(own, r"[-+]?[\d.,]+([eE][-+]?\d+)?")]
            values = [own for own in values if plain_name(table.names[own]) == "value"] or values
            if len(values) != 1:
                raise FileError(
                    f"{table.label}: its tags are in rows, and it is not clear which column holds their "
                    "values; name that one `value`."
                )
            keys = {table.names[own]: _series(table, own) for own in clock}
            readings = pd.Series(table.numbers(values[0]))
            passes = readings.groupby([*keys.values(), tags], sort=False).cumcount()  # an hour may come twice
            by_tag = readings.groupby([*keys.values(), passes, tags], sort=False).mean()
            # The file's order is restored afterwards, since pandas 2 misplaces values under `unstack(sort=False)`.
            frame = by_tag.unstack().reindex(index=by_tag.index.droplevel(-1).unique(), columns=by_tag.index.unique(-1))
            frame = frame.droplevel(-1)
            table.notes.append(f"Each tag in {table.names[index]} was taken as a column.")
            return _typed(table, frame.rename_axis(index=list(keys), columns=None).reset_index())
    return None


def with_categories(
    source: Any, targets: Sequence[Column], inputs: Sequence[Column], time: Sequence[Column], reading: Reading
) -> tuple[Table, dict[Column, list[Column]]] | None:
    """If an input holds words: a column `name=word` of ones and zeros for each but the commonest, and each input's
    columns.

    An input may also be named so, as a saved agent names it.
    """
    table = open_table(source, [*targets, *time], reading)
    sources = {own: own if _has(table, own) else str(own).partition("=")[0] for own in inputs}
    if not all(_has(table, own) for own in sources.values()):
        return None
    table.read(sorted({*map(table.find, [*targets, *sources.values(), *time])}))
    frame = {name: _series(table, index) if index in table.raw else np.nan for index, name in enumerate(table.names)}
    expanded: dict[Column, list[Column]] = {own: [own] for own in inputs}
    categories = dict[str, tuple[int, str]]()
    for own, origin in sources.items():
        words, name = _words(table, table.find(origin)), table.names[table.find(origin)]
        if words is not None and words.nunique() <= MOST_CATEGORIES:
            kept = (
                [str(own).partition("=")[2]] if own != origin else words.value_counts().index[1 : 1 + KEPT_CATEGORIES]
            )
            frame |= {f"{name}={word}": (words == word).astype(float) for word in kept}
            categories |= {f"{name}={word}": (table.find(origin), word) for word in kept}
            expanded[own] = [f"{name}={word}" for word in kept]
            table.notes += [f"{name} was taken as categories, with a column for each but the commonest."] * (
                own == origin
            )
    if len(frame) == len(table.names):
        return None
    typed = _typed(table, pd.DataFrame(frame), table.lines)
    typed.found, typed.categories = table.found, {[*frame].index(name): own for name, own in categories.items()}
    return typed, expanded


def groups(
    source: Any, by: Column, wanted: Sequence[Column], reading: Reading
) -> tuple[str, int, Iterator[tuple[Any, pd.DataFrame]]]:
    """The name of the column `by`, the number of its values, and each with its rows. Columns keep their numbers."""
    table = open_table(source, [by, *wanted], reading)
    key, named = table.find(by), [table.find(own) for own in wanted]
    table.read(sorted({key, *named}))
    frame = pd.DataFrame(
        {name: _series(table, index) if index in table.raw else False for index, name in enumerate(table.names)}
    )
    grouped = frame.groupby(_series(table, key), sort=False)
    return table.names[key], grouped.ngroups, iter(grouped)
