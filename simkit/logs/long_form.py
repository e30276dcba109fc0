"""Exports whose rows are each a tag, a time and a value."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simkit.compiling.fields import Ints
from simkit.core.config.errors import FileError
from simkit.logs.cells import NUMBER
from simkit.logs.layout import plain_name
from simkit.logs.quality import bad_rows, is_quality_name, quality_columns, scheme_of
from simkit.logs.table import Cells, HeldTable, Table

WIDEST = 8  # columns
MOST_TAGS = 10_000
_VALUE_NAMES = ("value", "val", "reading")
_UNIT_NAMES = ("unit", "units", "uom", "eu", "eng units", "engunits")


def _codes(raw: Cells) -> tuple[Ints, pd.Index | pa.Array]:
    """A number for each row's cell, in the order in which the cells first come, and those cells."""
    if isinstance(raw, pd.Series):
        codes, distinct = pd.factorize(raw, use_na_sentinel=False)
        return codes, distinct
    distinct = pc.unique(raw)
    return pc.index_in(raw, distinct).to_numpy(zero_copy_only=False).astype(np.int64), distinct


def _taken(raw: Cells, rows: Ints) -> Cells:
    """The cells of these rows, and a blank for a row of -1."""
    if isinstance(raw, pd.Series):
        return raw.reindex(rows).reset_index(drop=True).infer_objects()
    return pc.take(raw, pa.array(rows, mask=rows < 0)).fill_null("")


class LongForm:
    """Such a table, once it has been read."""

    def __init__(self, table: Table, clock: Sequence[int], tag_column: int, codes: Ints, tags: list[str]) -> None:
        self.table = table
        self.clock = clock
        self.tag_column = tag_column
        self.codes = codes  # of each row's tag
        self.tags = tags

    @classmethod
    def find(cls, table: Table, clock: Sequence[int], accepts: Callable[[list[str]], bool]) -> "LongForm | None":
        """If some column holds tags that are acceptable."""
        if not clock or len(table.names) > WIDEST:
            return None
        table.read(range(len(table.names)))
        for column in range(len(table.names)):
            if column in clock or table.looks_like(column, r"[-+]?\d*[.,]\d+.*"):
                continue
            codes, distinct = _codes(table.raw[column])
            if len(distinct) < MOST_TAGS and accepts(tags := [str(tag) for tag in distinct]):
                return cls(table, clock, column, codes, tags)
        return None

    def _named(self, names: Sequence[str]) -> list[int]:
        return [column for column, name in enumerate(self.table.names) if plain_name(name) in names]

    def _value_column(self) -> int:
        table = self.table
        taken = {*self.clock, self.tag_column, *self._named(_UNIT_NAMES)}
        others = [
            column for column, name in enumerate(table.names) if column not in taken and not is_quality_name(name)
        ]
        numeric = [column for column in others if table.looks_like(column, NUMBER)]
        for candidates in (self._named(_VALUE_NAMES), numeric, others):
            if len(candidates) == 1:
                return candidates[0]
        raise FileError(
            f"{table.label}: its tags are in rows, and it is not clear which column holds their values; name that one "
            "`value`."
        )

    def _wide_rows(self, rows: Ints) -> Ints:
        """The row of the wide table for each of these. A tag's second value at one time starts another row, since an
        hour may come twice."""
        keys = pd.DataFrame({column: _codes(_taken(self.table.raw[column], rows))[0] for column in self.clock})
        moments = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        pairs = pd.Series(moments * len(self.tags) + self.codes[rows])
        repeats = pairs.groupby(pairs, sort=False).cumcount().to_numpy()
        return np.asarray(pd.factorize(moments + repeats * (moments.max() + 1))[0])

    def _verdicts(self, value_column: int) -> pa.Array | None:
        """Each row's quality as `good` or `bad`. Only the whole column shows what a dead tag's code of 0 means."""
        column = quality_columns(self.table, [value_column]).get(value_column)
        scheme = None if column is None else scheme_of(self.table, column)
        if column is None or scheme is None:
            return None
        return pc.if_else(pa.array(bad_rows(self.table, column, scheme)), "bad", "good")

    def wide(self, tags: Sequence[str]) -> HeldTable:
        """The times, a column for each of these tags, and one for its quality. Cells stay as they were written, so
        that each tag is judged by itself."""
        table = self.table
        value_column = self._value_column()
        verdicts = self._verdicts(value_column)
        code_of = {tag: code for code, tag in enumerate(self.tags)}
        rows = np.flatnonzero(np.isin(self.codes, [code_of[tag] for tag in tags]))
        wide_rows = self._wide_rows(rows)
        first_rows = rows[np.unique(wide_rows, return_index=True)[1]]
        wide = HeldTable(table, table.lines[first_rows])
        for column in self.clock:
            wide.add(table.names[column], _taken(table.raw[column], first_rows), table.units.get(column))
        places_by_code = pd.Series(rows).groupby(self.codes[rows]).indices
        for tag in tags:
            places = places_by_code[code_of[tag]]
            source = np.full(first_rows.size, -1)
            source[wide_rows[places]] = rows[places]
            column = wide.add(tag, _taken(table.raw[value_column], source), self._unit(rows[places[0]]))
            wide.lines_of[column] = table.lines[source].astype(np.int32)
            if verdicts is not None:
                wide.add(f"{plain_name(tag)}.quality", _taken(verdicts, source))
        wide.notes.append(f"Each tag in {table.names[self.tag_column]} was taken as a column.")
        return wide

    def _unit(self, row: int) -> str | None:
        for column in self._named(_UNIT_NAMES):
            raw = self.table.raw[column]
            return None if isinstance(raw, pd.Series) else raw[row].as_py() or None
        return None
