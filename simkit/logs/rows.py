"""Tables that people laid out: delimited text and workbooks, with titles, units and notes around the data."""

import csv
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simkit.core.config import limits
from simkit.core.config.errors import FileError, argument, suggest
from simkit.logs.cells import BLANKS, VALUE, kind, usual_mark
from simkit.logs.layout import Layout, find_layout, find_separator, plain_name, split, split_head
from simkit.logs.options import Reading
from simkit.logs.table import Table

HEAD = 500  # rows in which the table must begin
CHUNK, CHUNK_CELLS = 20_000, 1_000_000  # the most rows and cells that are held as Python objects at once
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}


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
        self.layout, self.rest, self.aligned = layout, rest, aligned
        self.header = [] if layout.header is None else head[layout.header]
        self.body = [row for row in head[layout.first :] if any(row)]
        self.usual_mark = usual_mark(cell for row in self.body for cell in row[:200])
        self.units = dict(layout.units)
        self.words = BLANKS | {word.lower() for word in reading.missing}
        self.usual_count = int(np.median([sum(map(bool, row)) for row in self.body] or [0]))  # of filled cells
        self.starts_with_values = self.looks_like(0, VALUE)
        if layout.header is None:
            self.notes.append("There is no header, so the columns are named c1, c2 and so on.")
        if above := sum(map(any, head[: layout.first])) - bool(self.header):
            self.notes.append(
                f"Skipped {above} {self.unit}(s) of titles or units; the data begin at {layout.first + 1}."
            )

    def sample(self, column: int) -> list[str]:
        return [row[column] for row in self.body[:40] if column < len(row) and kind(row[column]) != "blank"]

    def read(self, columns: Iterable[int]) -> None:
        """The file is read again if any of these was not among those read before."""
        wanted = set(columns)
        if not wanted <= self.raw.keys():
            self._read(sorted(wanted | self.raw.keys()))

    def _read(self, columns: Sequence[int]) -> None:
        pieces: dict[int, list[pa.Array]] = {column: [] for column in columns}
        rows, line, lines = self.rest(self.layout.first), self.layout.first + 1, []
        self.skipped: dict[str, list[int]] = {"empty": [], "note": [], "unclear": []}
        self.doubtful: list[int] = []  # lines that are data with words for values, unless they come after all the rest
        while chunk := list(itertools.islice(rows, min(CHUNK, -(-CHUNK_CELLS // self.layout.width)))):
            kept, texts = self._take(chunk, line, columns)
            for column, text in zip(columns, texts):
                pieces[column].append(text.filter(kept))
            lines.append(line + np.flatnonzero(kept))
            line += len(chunk)
            if line > limits.LOG_ROWS:
                raise FileError(f"{self.label}: it passes the limit of {limits.LOG_ROWS:,} rows; split or thin it.")
        self.lines = np.concatenate([self.lines[:0], *lines])
        self.raw = {column: pa.chunked_array(own, pa.string()) for column, own in pieces.items()}
        self._account_for_skipped()

    def _take(self, chunk: list[list[str]], line: int, columns: Sequence[int]) -> tuple[np.ndarray, list[pa.Array]]:
        """Which rows are data, and their cells. Only a row that is odd in some way gets a closer look."""
        lengths = np.fromiter(map(len, chunk), np.int64, len(chunk))
        texts = [
            pc.utf8_trim_whitespace(pa.array([row[column] if column < len(row) else "" for row in chunk], pa.string()))
            for column in columns
        ]
        valued = np.zeros(len(chunk), bool)
        for text in texts:
            if not valued.all():
                valued |= pc.match_substring_regex(text, f"^{VALUE}$").to_numpy(zero_copy_only=False)
        odd, width = ~valued | (lengths < self.layout.width), self.layout.width
        if self.starts_with_values:  # so a row that starts with a word, such as Total, is not data
            first = (
                texts[columns.index(0)]
                if 0 in columns
                else pa.array([row[0] if row else "" for row in chunk], pa.string())
            )
            odd |= pc.match_substring_regex(first, r"^\s*[\pL#]").to_numpy(zero_copy_only=False)
        for i in np.flatnonzero(lengths > width).tolist():
            odd[i] |= bool("".join(chunk[i][width:]).strip())
        kept = np.ones(len(chunk), bool)
        for i in np.flatnonzero(odd).tolist():
            reason = self._reason_to_skip([cell.strip() for cell in chunk[i]], line + i)
            if reason == "doubtful":
                self.doubtful.append(line + i)
            elif reason:
                kept[i] = False
                self.skipped[reason].append(line + i)
        return kept, texts

    def _reason_to_skip(self, row: list[str], line: int) -> str | None:
        width, filled = self.layout.width, [cell for cell in row if cell]
        if not filled:
            return "empty" if width > 1 else None
        worded = [cell for cell in filled if cell.lower() not in self.words and kind(cell) == "text"]
        begins_in_words = row[0] in worded and self.starts_with_values
        if row == self.header or (row[0][:1] in ("#", "%") and worded) or (len(filled) == len(worded) == 1 < width):
            return "note"
        if len(worded) == len(filled) or begins_in_words:
            return "doubtful" if len(filled) >= self.usual_count else "unclear"
        if any(row[width:]) or (len(row) < width and not self.aligned):
            cure = "put quotes around values that hold the separator, such as 1,5 or a date and its time"
            cure = cure if len(row) > width else "write NaN for a missing value, since spaces cannot show which it is"
            place = f"{self.label}: {self.unit} {line}"
            raise FileError(
                f"{place} has {len(row)} values under {width} column(s); {cure}, or see {argument('separator')}."
            )
        return None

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

    def _account_for_skipped(self) -> None:
        self._drop_closing_words()
        if self.layout.width == 1:  # blank lines were kept as missing values, but those at the end are not
            filled = np.flatnonzero(pc.not_equal(self.raw[0], "").to_numpy())
            doubled = filled.size > 1 and np.all(np.diff(filled) == 2)
            kept = filled if doubled else np.arange(filled.max(initial=-1) + 1)
            self.raw[0], self.lines = self.raw[0].take(kept), self.lines[kept]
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


def text_table(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    def rest(first: int) -> Iterator[list[str]]:
        reader: Any = split(itertools.islice(_lines(path, reading.encoding), first, None), separator, strict=True)
        try:
            yield from reader
        except csv.Error as error:
            raise FileError(
                f"{path}: by line {first + reader.line_num}, a quote is not closed properly; correct it."
            ) from error

    head = []
    for line in itertools.islice(_lines(path, reading.encoding), HEAD):
        if "\0" in line:
            raise undecodable(path, reading.encoding)
        if len(line) > limits.LINE_LENGTH:
            raise FileError(
                f"{path}: a line passes the limit of {limits.LINE_LENGTH:,} characters; write a row a line."
            )
        head.append(line)
    separator = reading.separator or find_separator(head)
    rows = split_head(head, separator)
    table = Rows(str(path), rows, find_layout(rows, wanted), rest, reading, aligned=separator != " ")
    table.found |= {"separator": separator, **({"decimal": table.usual_mark} if table.usual_mark else {})}
    if len(table.names) > 1:
        marks = " and decimal commas" * ((reading.decimal or table.usual_mark) == ",")
        table.notes.insert(0, f"Read as text with {_SEPARATORS.get(separator, separator)} between columns{marks}.")
    return table


class _Sheet(Rows):
    unit = "row"


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):  # an exponent keeps a true number clear of any doubt about its decimal mark
        return str(int(cell)) if cell.is_integer() else f"{cell!r}{'e0' * ('e' not in repr(cell))}"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:06.3f}"
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell).strip()


def _unmerged(sheet: Any, merges: bool) -> list[list[Any]]:
    """A cell that is merged over several rows holds for each of them."""
    cells = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else []:
        for row in cells[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = cells[top][left]
    return cells


def workbook_table(path: Path, wanted: Sequence[str], reading: Reading) -> Table:
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise FileError(f"{path}: unpacked, it passes the limit of 1 GB; save the sheet as CSV or Parquet.")
    book, found = CalamineWorkbook.from_path(str(path)), {}
    names = [name for name in book.sheet_names if (reading.sheet or name).casefold() == name.casefold()]
    if not names:
        raise FileError(f"{path}: there is no sheet {reading.sheet}; {suggest(reading.sheet, book.sheet_names)}")
    merges = path.suffix.lower() != ".ods"  # the library cannot read those of an OpenDocument sheet
    for name in names:
        cells = _unmerged(book.get_sheet_by_name(name, load_merged_cells=merges), merges)
        head = [[_cell_text(cell) for cell in row] for row in cells[:HEAD]]
        if layout := find_layout(head, wanted):
            matches = len(set(map(plain_name, wanted)) & set(map(plain_name, layout.names)))
            found[name] = (matches, len(cells) > 10), cells, head, layout
    best = [name for name in found if found[name][0] == max(score for score, *_ in found.values())]
    if len(best) != 1:
        problem = f"the sheets {' and '.join(best)} could each be meant" if best else "no sheet holds rows of numbers"
        raise FileError(f"{path}: {problem}; choose one with {argument('sheet')}.")
    _, cells, head, layout = found[best[0]]
    table = _Sheet(str(path), head, layout, lambda first: ([*map(_cell_text, row)] for row in cells[first:]), reading)
    table.notes.insert(0, f"Read the sheet {best[0]}.")
    return table
