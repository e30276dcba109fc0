"""Named columns, whatever kind of file they come from."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument, suggest
from simkit.logs import cells
from simkit.logs.layout import plain_name
from simkit.logs.options import Reading
from simkit.logs.units import unit_in_name

Column = str | int
LARGEST = 1e100  # squares of larger values overflow
WORDS_NAMED = 5  # in a note
SAMPLED_ROWS = 40


def matching_names(names: Sequence[str], wanted: str) -> list[int]:
    """The places of those that match best: as written, in any letter case, without a unit, or as the last field."""
    for key in (str.strip, lambda name: name.strip().casefold(), plain_name):
        if found := [place for place, name in enumerate(names) if key(name) == key(wanted)]:
            return found
    return [place for place, name in enumerate(names) if name.casefold().endswith(f".{wanted.strip().casefold()}")]


Cells: TypeAlias = pa.Array | pa.ChunkedArray | pd.Series  # of a column: text in Arrow, and anything else in pandas


class Table(ABC):
    """`read` the columns that are needed, all at once; then take them as `numbers` or `raw`."""

    unit = "line"
    usual_mark: str | None = None

    def __init__(self, label: str, names: list[str], reading: Reading) -> None:
        self.units: dict[int, str] = {}  # from a row of them
        self.label = label
        self.names = names
        self.reading = reading
        self.notes: list[str] = []
        self.found: dict[str, str] = {}  # reading options that the file itself has settled
        self.raw: dict[int, Cells] = {}
        self.lines = np.empty(0, dtype=np.int64)

    @abstractmethod
    def read(self, columns: Iterable[int]) -> None: ...

    @abstractmethod
    def sample(self, column: int) -> list[str]:
        """Some of a column's first cells that are not blank, as text."""

    def looks_like(self, column: int, pattern: str) -> bool:
        sample = self.sample(column) if 0 <= column < len(self.names) else []
        return sum(bool(re.fullmatch(pattern, cell)) for cell in sample) > len(sample) / 2

    def unit_of(self, column: int) -> str | None:
        return unit_in_name(self.names[column]) or self.units.get(column)

    def has(self, column: Column) -> bool:
        is_number = str(column).strip().isdecimal() and 1 <= int(column) <= len(self.names)
        return is_number or bool(matching_names(self.names, str(column)))

    def find(self, column: Column, first: bool = False) -> int:
        """A column's index, from its name in any letter case, or its number from 1.

        A name that several columns have is refused, unless the `first` will do.
        """
        if isinstance(column, str):
            found = matching_names(self.names, column)
            names = list(dict.fromkeys(self.names[place] for place in found))
            if len(found) == 1 or (found and first):
                return found[0]
            if len({name.strip().casefold() for name in names}) > 1:
                raise FileError(f"{self.label}: {column} could be {' or '.join(names)}; name one of them in full.")
            if found:
                numbers = " and ".join(str(place + 1) for place in found)
                raise FileError(f"{self.label}: columns {numbers} are both named {column}; choose one by number.")
            if not re.fullmatch(r"-?\d{1,9}", column.strip()):
                raise FileError(f"{self.label}: there is no column {column}; {suggest(column, self.names)}")
        if not 1 <= int(column) <= len(self.names):
            raise FileError(f"{self.label}: there is no column {column}; they run from 1 to {len(self.names)}.")
        return int(column) - 1

    def release(self, column: int) -> None:
        """Give a column's memory back to the system, which Arrow would otherwise keep."""
        del self.raw[column]
        pa.default_memory_pool().release_unused()

    def where(self, column: int) -> cells.Where:
        return lambda row: f"{self.label}: {self.unit} {self.lines[row]}: {self.names[column]}"

    def numbers(self, column: int) -> Floats:
        """A column that has been read, with NaN for what is missing."""
        raw = self.raw[column]
        reading = self.reading
        if isinstance(raw, pd.Series):
            if raw.dtype.kind not in "biuf":
                raise FileError(f"{self.label}: {self.names[column]} holds {raw.dtype}, not numbers; choose another.")
            values = raw.to_numpy(dtype=float, na_value=np.nan, copy=True)
        else:
            values, words = cells.numbers(raw, reading.missing, reading.decimal, self.usual_mark, self.where(column))
            self._note_words(column, words)
        for word in reading.missing:
            if re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", word.strip()):
                values[np.isclose(values, float(word.replace(",", ".")), rtol=1e-7, atol=0)] = np.nan
        values[np.isinf(values)] = np.nan
        if (huge := np.flatnonzero(np.abs(values) > LARGEST)).size:
            place = self.where(column)(huge[0])
            value = values[huge[0]]
            raise FileError(f"{place} is {value:g}, too large to be a reading; name it with {argument('missing')}.")
        return values

    def _note_words(self, column: int, counts: dict[str, int]) -> None:
        if counts:
            commonest = sorted(counts, key=lambda word: -counts[word])[:WORDS_NAMED]
            listed = ", ".join(f"{word[:40]} ({counts[word]:,})" for word in commonest)
            rows = sum(counts.values())
            self.notes.append(f"{self.names[column]} has a word in {rows:,} row(s), which are missing: {listed}.")


class HeldTable(Table):
    """Columns that are in memory, and stay there. It speaks of the lines of the table that they came from."""

    def __init__(self, source: Table, lines: np.ndarray) -> None:
        super().__init__(source.label, [], source.reading)
        self.unit = source.unit
        self.usual_mark = source.usual_mark
        self.notes = list(source.notes)
        self.found = dict(source.found)
        self.lines = lines
        self.lines_of: dict[int, np.ndarray] = {}  # for a column whose cells came from other lines

    @classmethod
    def of(cls, source: Table) -> "HeldTable":
        """All of a table. Plain decimals are converted at once, as they take less room so."""
        columns = range(len(source.names))
        source.read(columns)
        held = cls(source, source.lines)
        has_commas = "," in (source.reading.decimal, source.usual_mark)
        for column in columns:
            raw = source.raw[column]
            if not (has_commas or isinstance(raw, pd.Series)) and source.looks_like(column, r"-?\d+\.\d+"):
                values = cells.plain_numbers(raw)
                raw = raw if values is None else pd.Series(values, copy=False)
            held.add(source.names[column], raw, source.units.get(column))
            source.release(column)
        return held

    def add(self, name: str, raw: object, unit: str | None = None) -> int:
        """Returns the new column's index."""
        column = len(self.names)
        self.names.append(name)
        self.raw[column] = raw
        if unit:
            self.units[column] = unit
        return column

    def read(self, columns: Iterable[int]) -> None:
        """They all have been."""

    def release(self, column: int) -> None:
        """Another tool may need it."""

    def sample(self, column: int) -> list[str]:
        first = self.raw[column][:SAMPLED_ROWS]
        texts = map(str, first.dropna()) if isinstance(first, pd.Series) else first.to_pylist()
        return [text for text in texts if cells.kind(text) != "blank"]

    def where(self, column: int) -> cells.Where:
        lines = self.lines_of.get(column, self.lines)
        return lambda row: f"{self.label}: {self.unit} {lines[row]}: {self.names[column]}"


class TypedTable(Table):
    """Columns that already have types: a DataFrame, Parquet, `.mat` or `.npz`."""

    unit = "row"

    def __init__(self, label: str, frame: pd.DataFrame, reading: Reading) -> None:
        timelike = isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
        if isinstance(frame.index.dtype, pd.ArrowDtype) and frame.index.dtype.kind in "mM":
            timelike = True
        if isinstance(frame.columns, pd.MultiIndex):
            frame = frame.set_axis([".".join(str(part) for part in name if part != "") for name in frame], axis=1)
        levels = {}
        for level, name in enumerate(frame.index.names):
            values = frame.index.get_level_values(level)
            name = name or ("time" if timelike or values.dtype.kind in "mM" else None)
            if name is not None and name not in frame.columns:
                levels[name] = values.array
        if levels:  # last, so that the rest keep their numbers
            frame = pd.concat([frame.reset_index(drop=True), pd.DataFrame(levels)], axis=1)
        unnamed = isinstance(frame.columns, pd.RangeIndex)
        names = [f"c{i + 1}" if unnamed else str(name) for i, name in enumerate(frame.columns)]
        super().__init__(label, names, reading)
        self.frame = frame
        self.lines = np.arange(1, len(frame) + 1)

    def sample(self, column: int) -> list[str]:
        texts = [str(cell).strip() for cell in self.frame.iloc[:SAMPLED_ROWS, column].dropna()]
        return [text for text in texts if cells.kind(text) != "blank"]

    def read(self, columns: Iterable[int]) -> None:
        for column in set(columns) - self.raw.keys():
            series = self.frame.iloc[:, column].reset_index(drop=True).infer_objects()
            if isinstance(series.dtype, pd.PeriodDtype):
                series = series.dt.to_timestamp()
            elif isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind in "mM":
                series = pa.chunked_array([pa.array(series)]).to_pandas(date_as_object=False)
            if series.dtype.kind in "OSU":
                text = pa.array(series.astype("string"), pa.large_string())
                self.raw[column] = pc.utf8_trim_whitespace(text.fill_null(""))
            else:
                self.raw[column] = series
