"""Named columns, whatever kind of file they come from."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument, suggest
from simkit.logs import cells
from simkit.logs.layout import plain_name
from simkit.logs.options import Reading

Column = str | int
LARGEST = 1e100  # squares of larger values overflow


class Table(ABC):
    """`read` the columns that are needed, once; then take them as `numbers` or `raw`."""

    unit = "line"
    usual_mark: str | None = None

    def __init__(self, label: str, names: list[str], reading: Reading) -> None:
        self.categories: dict[int, tuple[int, str]] = {}  # as in `Header`
        self.label, self.names, self.reading = label, names, reading
        self.notes: list[str] = []
        self.found: dict[str, str] = {}  # reading options that the file itself has settled
        self.raw: dict[int, Any] = {}  # text as an Arrow array, and anything else as a pandas Series
        self.lines = np.empty(0, dtype=np.int64)

    @abstractmethod
    def read(self, columns: Sequence[int]) -> None: ...

    @abstractmethod
    def sample(self, column: int) -> list[str]:
        """Some of a column's first cells that are not blank, as text."""

    def looks_like(self, column: int, pattern: str) -> bool:
        sample = self.sample(column) if 0 <= column < len(self.names) else []
        return sum(bool(re.fullmatch(pattern, cell)) for cell in sample) > len(sample) / 2

    def find(self, column: Column) -> int:
        """A column's index, from its name in any letter case, or its number from 1."""
        if isinstance(column, str):
            for key in (str.strip, lambda name: name.strip().casefold(), plain_name):
                found = [i for i, name in enumerate(self.names) if key(name) == key(column)]
                if len(found) == 1:
                    return found[0]
                if found:
                    numbers = " and ".join(str(i + 1) for i in found)
                    raise FileError(f"{self.label}: columns {numbers} are both named {column}; choose one by number.")
            if dotted := [name for name in self.names if name.casefold().endswith(f".{column.strip().casefold()}")]:
                if len(dotted) > 1:
                    raise FileError(f"{self.label}: {column} could be {' or '.join(dotted)}; name one of them in full.")
                return self.names.index(dotted[0])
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
        raw, reading = self.raw[column], self.reading
        if isinstance(raw, pd.Series):
            if raw.dtype.kind not in "biuf":
                raise FileError(f"{self.label}: {self.names[column]} holds {raw.dtype}, not numbers; choose another.")
            values = raw.to_numpy(dtype=float, na_value=np.nan, copy=True)
        else:
            raw = cells.with_modes_numbered(raw) if reading.historian else raw
            values = cells.numbers(raw, reading.missing, reading.decimal, self.usual_mark, self.where(column))
        for word in reading.missing:
            if re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", word.strip()):
                values[np.isclose(values, float(word.replace(",", ".")), rtol=1e-7, atol=0)] = np.nan
        values[np.isinf(values)] = np.nan
        if (huge := np.flatnonzero(np.abs(values) > LARGEST)).size:
            place, value = self.where(column)(huge[0]), values[huge[0]]
            raise FileError(f"{place} is {value:g}, too large to be a reading; name it with {argument('missing')}.")
        return values


class TypedTable(Table):
    """Columns that already have types: a DataFrame, Parquet, `.mat` or `.npz`."""

    unit = "row"

    def __init__(self, label: str, frame: pd.DataFrame, reading: Reading) -> None:
        timelike = isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
        timelike |= isinstance(frame.index.dtype, pd.ArrowDtype) and frame.index.dtype.kind in "mM"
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
        super().__init__(
            label, [f"c{i + 1}" if unnamed else str(name) for i, name in enumerate(frame.columns)], reading
        )
        self.frame, self.lines = frame, np.arange(1, len(frame) + 1)

    def sample(self, column: int) -> list[str]:
        texts = [str(cell).strip() for cell in self.frame.iloc[:40, column].dropna()]
        return [text for text in texts if cells.kind(text) != "blank"]

    def read(self, columns: Sequence[int]) -> None:
        for column in columns:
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
