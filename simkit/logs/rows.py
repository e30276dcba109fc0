"""Tables that people laid out: delimited text and workbooks, with titles, units and notes around the data."""

import csv
import functools
import itertools
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simkit.core.config import limits
from simkit.core.config.errors import FileError, argument, suggest
from simkit.logs.cells import BLANKS, VALUE, kind, usual_mark
from simkit.logs.layout import Layout, find_layout, find_separator, plain_name, split, split_head
from simkit.logs.options import Reading
from simkit.logs.table import Table

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

HEAD = 500  # rows in which the table must begin
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}


# The most rows and cells that are held as Python objects at once.
CHUNK = 20_000
CHUNK_CELLS = 1_000_000
SAMPLED_COLUMNS = 200  # in which the decimal mark is looked for
SHORT_SHEET = 10  # rows; a sheet with no more may be a summary, and a longer one is preferred


def _column(chunk: list[list[str]], column: int) -> pa.Array:
    return pa.array([row[column] if column < len(row) else "" for row in chunk], pa.string())


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


class Rows(Table):
    def __init__(
        self,
        label: str,
        head: list[list[str]],
        layout: Layout | None,
        rest: Callable[[int], Iterator[list[str]]],
        reading: Reading,
        aligned: bool = True,
    ) -> None:
        """`rest` gives the rows from an index on. Cells are not `aligned` if an empty one leaves no trace."""
        if layout is None:
            problem = f"its first {HEAD} lines hold no row of numbers" if any(map(any, head)) else "it is empty"
            raise FileError(
                f"{label}: {problem}; check the file, or its {argument('separator')} and {argument('encoding')}."
            )
        super().__init__(label, layout.names, reading)
        self.layout = layout
        self.rest = rest
        self.aligned = aligned
        self.header = [] if layout.header is None else head[layout.header]
        self.body = [row for row in head[layout.first :] if any(row)]
        self.usual_mark = usual_mark(cell for row in self.body for cell in row[:SAMPLED_COLUMNS])
        self.units = dict(layout.units)
        self.words = BLANKS | {word.lower() for word in reading.missing}
        self.usual_count = int(np.median([sum(map(bool, row)) for row in self.body] or [0]))  # of filled cells
        self.starts_with_values = self.looks_like(0, VALUE)
        if layout.header is None:
            self.notes.append("There is no header, so the columns are named c1, c2 and so on.")
        titles = [index for index in range(layout.first) if any(head[index]) and index != layout.header]
        if titles:
            self.notes.append(
                f"Skipped {len(titles)} {self.unit}(s) of titles or units; the data begin at {layout.first + 1}."
            )

    def sample(self, column: int) -> list[str]:
        return [row[column] for row in self.body[:40] if column < len(row) and kind(row[column]) != "blank"]

    def read(self, columns: Iterable[int]) -> None:
        """The file is read again if any of these was not among those read before."""
        wanted = set(columns)
        if not wanted <= self.raw.keys():
            self._read(sorted(wanted | self.raw.keys()))

    def _read(self, columns: Sequence[int]) -> None:
        self.skipped: dict[str, list[int]] = {"empty": [], "note": [], "unclear": []}
        self.doubtful: list[int] = []  # lines that are data with words for values, unless they come after all the rest
        pieces: dict[int, list[pa.Array]] = {column: [] for column in columns}
        kept_lines = [np.empty(0, np.int64)]
        rows = self.rest(self.layout.first)
        line = self.layout.first + 1
        chunk_size = min(CHUNK, math.ceil(CHUNK_CELLS / self.layout.width))
        while chunk := list(itertools.islice(rows, chunk_size)):
            texts = {column: pc.utf8_trim_whitespace(_column(chunk, column)) for column in columns}
            is_data = self._data_rows(chunk, texts, line)
            for column, text in texts.items():
                pieces[column].append(text.filter(is_data))
            kept_lines.append(line + np.flatnonzero(is_data))
            line += len(chunk)
            if line > limits.LOG_ROWS:
                raise FileError(f"{self.label}: it passes the limit of {limits.LOG_ROWS:,} rows; split or thin it.")
        self.lines = np.concatenate(kept_lines)
        self.raw = {column: pa.chunked_array(arrays, pa.string()) for column, arrays in pieces.items()}
        self._account_for_skipped()

    def _odd_rows(self, chunk: list[list[str]], texts: dict[int, pa.Array]) -> np.ndarray:
        """Flag the rows that need a closer look: those without a value, of the wrong length, or led by a word."""
        width = self.layout.width
        lengths = np.fromiter(map(len, chunk), np.int64, len(chunk))
        has_value = np.zeros(len(chunk), bool)
        for text in texts.values():
            if not has_value.all():
                has_value |= _matching(text, f"^{VALUE}$")
        is_odd = np.logical_or(~has_value, lengths < width)
        if self.starts_with_values:  # so a row that starts with a word, such as Total, is not data
            is_odd |= _matching(texts[0] if 0 in texts else _column(chunk, 0), r"^\s*[\pL#]")
        for i in np.flatnonzero(lengths > width).tolist():
            if "".join(chunk[i][width:]).strip():
                is_odd[i] = True
        return is_odd

    def _data_rows(self, chunk: list[list[str]], texts: dict[int, pa.Array], line: int) -> np.ndarray:
        """Flag the rows of a chunk that are data, and note why any other is not. `texts` has the wanted columns."""
        is_data = np.ones(len(chunk), bool)
        for i in np.flatnonzero(self._odd_rows(chunk, texts)).tolist():
            reason = self._reason_to_skip([cell.strip() for cell in chunk[i]], line + i)
            if reason == "doubtful":
                self.doubtful.append(line + i)
            elif reason:
                is_data[i] = False
                self.skipped[reason].append(line + i)
        return is_data

    def _reason_to_skip(self, row: list[str], line: int) -> str | None:
        """Return why an odd row may not be data, or None if it is. A row of data with the wrong length is refused.

        An "empty" row or a "note" is skipped. A row of words is "doubtful" if it fills as many cells as usual, and is
        then data unless it ends the file. With fewer it is "unclear", and is refused unless it ends the file.
        """
        width = self.layout.width
        filled = [cell for cell in row if cell]
        if not filled:
            return "empty" if width > 1 else None
        words = [cell for cell in filled if cell.lower() not in self.words and kind(cell) == "text"]
        is_comment = row[0][:1] in ("#", "%") and words
        is_lone_remark = len(filled) == len(words) == 1 and width > 1
        if row == self.header or is_comment or is_lone_remark:
            return "note"
        if len(words) == len(filled) or (row[0] in words and self.starts_with_values):
            return "doubtful" if len(filled) >= self.usual_count else "unclear"
        if any(row[width:]):
            cure = "put quotes around values that hold the separator, such as 1,5 or a date and its time"
        elif len(row) < width and not self.aligned:
            cure = "write NaN for a missing value, since spaces cannot show which it is"
        else:
            return None
        place = f"{self.label}: {self.unit} {line}"
        raise FileError(
            f"{place} has {len(row)} values under {width} column(s); {cure}, or see {argument('separator')}."
        )

    def _drop_closing_words(self) -> None:
        """Such as totals, and the end of an export."""
        if not self.doubtful:
            return
        is_doubtful = np.isin(self.lines, self.doubtful)
        is_sure = ~is_doubtful
        if self.layout.width == 1:
            is_sure &= pc.not_equal(self.raw[0], "").to_numpy()
        end = int(np.flatnonzero(is_sure).max(initial=-1)) + 1
        self.skipped["note"] += self.lines[end:][is_doubtful[end:]].tolist()
        self.lines = self.lines[:end]
        self.raw = {column: cells[:end] for column, cells in self.raw.items()}

    def _drop_idle_blank_lines(self) -> None:
        """In a lone column, a blank line is a missing value, unless it is at the end or the file is double-spaced."""
        filled = np.flatnonzero(pc.not_equal(self.raw[0], "").to_numpy())
        is_double_spaced = filled.size > 1 and np.all(np.diff(filled) == 2)
        kept = filled if is_double_spaced else np.arange(filled.max(initial=-1) + 1)
        self.raw[0] = self.raw[0].take(kept)
        self.lines = self.lines[kept]

    def _account_for_skipped(self) -> None:
        self._drop_closing_words()
        if self.layout.width == 1:
            self._drop_idle_blank_lines()
        last = self.lines.max(initial=0)
        for line in self.skipped["unclear"]:
            if line < last:
                raise FileError(
                    f"{self.label}: {self.unit} {line} has words where numbers belong; delete it, start it with # if "
                    f"it is a note, or name the word with {argument('missing')}."
                )
        if empty := [line for line in self.skipped["empty"] if line < last]:
            self.notes.append(f"Skipped {len(empty)} empty {self.unit}(s) among the data, the first at {empty[0]}.")
        if notes := sorted(self.skipped["note"] + self.skipped["unclear"]):
            self.notes.append(
                f"Skipped {len(notes)} {self.unit}(s) of notes or repeated headers, the first at {notes[0]}."
            )


def undecodable(path: object, encoding: str) -> FileError:
    return FileError(
        f"{path}: it is not {encoding.removesuffix('-sig')} text; name its encoding with {argument('encoding')}"
        ", such as cp1252 or utf-16."
    )


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            yield from iter(lambda: file.readline(limits.LINE_LENGTH + 1), "")
    except UnicodeError:
        raise undecodable(path, encoding) from None


def _head_lines(path: Path, encoding: str) -> list[str]:
    lines = []
    for line in itertools.islice(_lines(path, encoding), HEAD):
        if "\0" in line:
            raise undecodable(path, encoding)
        if len(line) > limits.LINE_LENGTH:
            raise FileError(
                f"{path}: a line passes the limit of {limits.LINE_LENGTH:,} characters; write a row a line."
            )
        lines.append(line)
    return lines


def text_table(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    """Open a text file. `wanted` are names that the user expects in the header."""
    lines = _head_lines(path, reading.encoding)
    separator = reading.separator or find_separator(lines)

    def rest(first: int) -> Iterator[list[str]]:
        reader = split(itertools.islice(_lines(path, reading.encoding), first, None), separator, strict=True)
        try:
            yield from reader
        except csv.Error as error:
            raise FileError(
                f"{path}: by line {first + reader.line_num}, a quote is not closed properly; correct it."
            ) from error

    head = split_head(lines, separator)
    table = Rows(str(path), head, find_layout(head, wanted), rest, reading, aligned=separator != " ")
    table.found["separator"] = separator
    if table.usual_mark:
        table.found["decimal"] = table.usual_mark
    if len(table.names) > 1:
        marks = " and decimal commas" if (reading.decimal or table.usual_mark) == "," else ""
        table.notes.insert(0, f"Read as text with {_SEPARATORS.get(separator, separator)} between columns{marks}.")
    return table


class _Sheet(Rows):
    unit = "row"


def _cell_text(cell: object) -> str:
    """A workbook's cell, as a text file would have it."""
    if isinstance(cell, float):
        if cell.is_integer():
            return str(int(cell))
        text = repr(cell)
        return text if "e" in text else f"{text}e0"  # an exponent leaves no doubt about the decimal mark
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:06.3f}"
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell).strip()


def _unmerged(sheet: "CalamineSheet", merges: bool) -> Sequence[Sequence[object]]:
    """A cell that is merged over several rows holds for each of them."""
    cells = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else []:
        for row in cells[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = cells[top][left]
    return cells


def _refuse_large_workbook(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.WORKBOOK_BYTES:
            raise FileError(f"{path}: unpacked, it passes the limit of 1 GB; save the sheet as CSV or Parquet.")


def _text_rows(cells: Sequence[Sequence[object]], first: int) -> Iterator[list[str]]:
    return ([_cell_text(cell) for cell in row] for row in cells[first:])


def workbook_table(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    """Open the sheet that is named, or else the one that has the most of the `wanted` columns."""
    from python_calamine import CalamineWorkbook

    _refuse_large_workbook(path)
    book = CalamineWorkbook.from_path(str(path))
    names = [name for name in book.sheet_names if (reading.sheet or name).casefold() == name.casefold()]
    if not names:
        raise FileError(f"{path}: there is no sheet {reading.sheet}; {suggest(reading.sheet, book.sheet_names)}")
    has_merges = path.suffix.lower() != ".ods"  # the library cannot read those of an OpenDocument sheet
    sheets = {}
    merits = {}
    for name in names:
        cells = _unmerged(book.get_sheet_by_name(name, load_merged_cells=has_merges), has_merges)
        head = list(_text_rows(cells[:HEAD], 0))
        if layout := find_layout(head, wanted):
            matches = len(set(map(plain_name, wanted)) & set(map(plain_name, layout.names)))
            sheets[name] = (cells, head, layout)
            merits[name] = (matches, len(cells) > SHORT_SHEET)

    best = [name for name in merits if merits[name] == max(merits.values())]
    if len(best) != 1:
        problem = f"the sheets {' and '.join(best)} could each be meant" if best else "no sheet holds rows of numbers"
        raise FileError(f"{path}: {problem}; choose one with {argument('sheet')}.")
    cells, head, layout = sheets[best[0]]
    table = _Sheet(str(path), head, layout, functools.partial(_text_rows, cells), reading)
    table.notes.insert(0, f"Read the sheet {best[0]}.")
    return table
