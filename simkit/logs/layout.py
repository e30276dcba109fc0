"""Where the table is in the first rows of a file: its separator, its header, and its first row of data."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from simkit.logs.cells import STAMP, kind
from simkit.logs.units import is_percent, length_of_time

_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%/^²³].*|-|[mkµunMG]?(?:s|m|g|l|L|V|A|W|N|K|C|F|Hz|Pa|bar|ohm)"
    r"|sec|min|h|deg ?[CF]?|rpm|ppm|psi|units?|counts?|PWM"
)
_HEADER_LINES = 100  # that quoted line breaks may spread a header over
_SURE_RUN = 3  # rows of pure data in a row, after which the table has certainly begun


class Layout(NamedTuple):
    names: list[str]
    header: int | None  # the index of its row
    first: int  # the index of the first row of data
    width: int
    units: dict[int, str] = {}  # by column, from the rows under the header


def plain_name(name: str) -> str:
    """A name without letter case, spacing, or a unit in brackets."""
    return re.sub(r"[\s_]+", " ", re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", name.strip()) or name).casefold()


class RowReader(Protocol):
    """What `csv.reader` returns: an iterator over rows, which counts the lines that it has read."""

    @property
    def line_num(self) -> int: ...

    def __iter__(self) -> Iterator[list[str]]: ...

    def __next__(self) -> list[str]: ...


def split(lines: Iterable[str], separator: str, strict: bool = False) -> RowReader:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def split_each(lines: Iterable[str], separator: str) -> list[list[str]]:
    """Line by line, so that a stray quote in a title swallows nothing."""
    return [[cell.strip() for cell in next(split([line], separator), [])] for line in lines]


def split_head(lines: list[str], separator: str) -> list[list[str]]:
    """A row for each line. A quoted name may run over several; those that it takes in are left as empty rows."""
    rows = split_each(lines, separator)
    for first, line in enumerate(lines):
        if rows[first] and line.count('"') % 2:
            reader = split(lines[first : first + _HEADER_LINES], separator, strict=True)
            with suppress(csv.Error):
                names = [" ".join(cell.split()) for cell in next(reader)]
                rows[first : first + reader.line_num] = [*[[]] * (reader.line_num - 1), names]
                if reader.line_num > 1:
                    break
    return rows


def _body(rows: list[list[str]]) -> list[list[str]]:
    """Rows that are very likely data: the later ones of those that hold a value."""
    valued = [row for row in rows if any(kind(cell) == "value" for cell in row)]
    return valued[len(valued) // 2 :][-40:]


def find_separator(lines: list[str]) -> str:
    numeric = [line for line in lines if re.search(r"\d", line)]
    numeric = numeric[len(numeric) // 2 :][-40:]
    shares = {}
    for separator in "\t;|, ":
        rows = split_each(numeric, separator)
        kinds = Counter(kind(cell) for row in rows for cell in row)
        if sum(len(row) > 1 for row in rows) > len(rows) / 2 and kinds["value"]:
            shares[separator] = kinds["value"] / (kinds["value"] + kinds["text"])
    for separator in "\t;|":
        if separator in shares and not shares[separator] < 0.9 < shares.get(" ", 0):
            return separator
    above = [line for line in lines if line.strip() and not re.fullmatch(r'\s*"?[-+]?\d+(,\d+)?"?\s*', line)]
    if len(above) == 1 and lines.index(above[0]) < 2 and "," not in above[0]:
        return ";"  # one name over numbers such as 1,5: a single column, with decimal commas
    if shares.get(",", 0) >= shares.get(" ", 0) or any(re.search(r"[^\d\s],|,[^\d]|\.\d+,", line) for line in numeric):
        return ","
    return " "


class _Columns(NamedTuple):
    """What the body of a table shows of its columns."""

    width: int
    valued: set[int]  # those with more values than words
    usual: set[int]  # those with a value in most rows
    unworded: set[int]  # those in which a word marks a row as not data


def _columns_of(body: list[list[str]]) -> _Columns:
    count = max(map(len, body))
    tallies = [Counter(kind(row[i]) for row in body if i < len(row)) for i in range(count)]
    valued = {i for i in range(count) if tallies[i]["value"] > tallies[i]["text"]}
    usual = {i for i in valued if tallies[i]["value"] > len(body) / 2}
    never_worded = {i for i in range(max(valued, default=0) + 1) if not tallies[i]["text"]}
    return _Columns(count, valued, usual or valued, never_worded | valued)


def _count(row: list[str], wanted_kind: str, columns: Iterable[int]) -> int:
    return sum(kind(row[i]) == wanted_kind for i in columns if i < len(row))


def _is_pure_data(row: list[str], columns: _Columns) -> bool:
    has_most_values = _count(row, "value", columns.usual) > len(columns.usual) / 2
    return has_most_values and not _count(row, "text", columns.unworded)


def _headless_layout(rows: list[list[str]], body: list[list[str]], first: int, columns: _Columns) -> Layout:
    """The data begin at the row `first`, or at any rows just above it that differ only by missing values."""
    while first:
        above = rows[first - 1]
        if not any(above) or len(above) != len(rows[first]) or _count(above, "text", columns.unworded):
            break
        first -= 1
    widths = Counter(max(i + 1 for i, cell in enumerate(row) if cell) for row in body)
    commonest_width = widths.most_common(1)[0][0]
    width = max(commonest_width, max(columns.valued, default=0) + 1)
    return Layout([f"c{i + 1}" for i in range(width)], None, first, width)


def find_layout(rows: list[list[str]], wanted: Sequence[str]) -> Layout | None:
    """Find the header and the first row of data. Returns None if no row holds a value.

    `wanted` are names that the user expects in the header.
    """
    body = _body(rows)
    if not body:
        return None
    columns = _columns_of(body)
    is_pure = [_is_pure_data(row, columns) for row in rows]
    sure_start = _start_of_run([index for index, row in enumerate(rows) if any(row)], is_pure)
    header = _header(rows[:sure_start], wanted, columns.usual)
    if header is None:
        return _headless_layout(rows, body, is_pure.index(True) if any(is_pure) else sure_start, columns)

    first = header + 1
    while first < sure_start and not _fits_the_body(rows[first], body[-1]):  # units and remarks
        if any(rows[first]) and not _is_remark(rows[first]):
            break
        first += 1
    names = [name or f"c{i + 1}" for i, name in enumerate(_names(rows[header], columns.width))]
    return Layout(names, header, first, len(names), _units(rows[header + 1 : first]))


def _is_unit(cell: str) -> bool:
    return bool(_UNIT.fullmatch(cell) or length_of_time(cell) or is_percent(cell))


def _is_record(row: list[str]) -> bool:
    """Whether it has a time, as a row of data does even where a historian has only words for its values."""
    filled = [cell for cell in row if cell]
    has_stamp = any(re.fullmatch(STAMP, cell) for cell in filled)
    return has_stamp or (bool(filled) and kind(filled[0]) == "value")


def _fits_the_body(row: list[str], sample: list[str]) -> bool:
    """Whether it has a date or a time of day where a row of data has, however many of its other cells are words."""
    if len(row) != len(sample):
        return False
    return any(re.fullmatch(STAMP, cell) and re.fullmatch(STAMP, usual) for cell, usual in zip(row, sample))


def _units(rows: list[list[str]]) -> dict[int, str]:
    """From the first row that is mostly units. A unit of time in the first column is enough, too."""
    for row in rows:
        cells = {column: cell for column, cell in enumerate(row) if cell and cell != "-"}
        if not cells or _is_record(row):
            continue
        if 2 * sum(map(_is_unit, cells.values())) >= len(cells) or length_of_time(row[0]):
            return {column: cell.strip("()[] ") for column, cell in cells.items()}
    return {}


def _start_of_run(filled: list[int], pure: list[bool]) -> int:
    """The first row of the first sure run of pure data, or of the longest run if none is sure."""
    best = filled[-1]
    longest = 0
    run = 0
    for place, index in enumerate(filled):
        run = run + 1 if pure[index] else 0
        if longest < run <= _SURE_RUN:
            best = filled[place - run + 1]
            longest = run
    return best


def _is_remark(row: list[str]) -> bool:
    kinds = [kind(cell) for cell in row]
    return ("text" in kinds and ("value" not in kinds or kinds.count("text") > kinds.count("value"))) or set(row) <= {
        "",
        "-",
        "--",
        "---",
    }


def _matches(row: list[str], wanted: Sequence[str]) -> int:
    """How many of the wanted names a row has, whole or after a dot."""
    names = set(map(plain_name, _names(row, 0)))
    endings = {name.rpartition(".")[2] for name in names}
    return len(set(map(plain_name, wanted)) & (names | endings))


def _header(above: list[list[str]], wanted: Sequence[str], usual: set[int]) -> int | None:
    """Which of the rows above the data holds the names. `usual` are the columns that the data fill."""
    filled = [[row[k] for k in usual if k < len(row) and row[k]] for row in above]
    wide = [i for i, cells in enumerate(filled) if len(cells) > len(usual) / 2]
    matches = {i: _matches(above[i], wanted) for i in wide}
    if any(matches.values()):
        return max(wide, key=lambda i: (matches[i], i))
    worded = [i for i in wide if _is_remark(above[i]) and any(re.search(r"\w", cell) for cell in above[i])]
    worded = [i for i in worded if not _is_record(above[i])] or worded
    if not worded:
        return None
    header = worded[-1]
    while header - 1 in worded:  # the names come first, and descriptions, units and notes follow them
        are_units = [_is_unit(cell) for cell in above[header] if cell]
        is_distinct_above = len(set(filled[header - 1])) == len(usual) > 1
        names_all_above = is_distinct_above and len(above[header - 1]) >= len(above[header])
        if not names_all_above and sum(are_units) < len(are_units) / 2:
            break
        header -= 1
    return header


def _names(row: list[str], width: int) -> list[str]:
    """A header without its comment mark, and with units that a space split off put back."""
    names = [re.sub(r"^[#%]\s+|^#", "", row[0]), *row[1:]] if row else []
    if row and row[0] in "#%" and row[0] and len(row) > width:
        names = row[1:]
    if len(names) > width > 0:
        for i in range(len(names) - 1, 0, -1):
            if re.fullmatch(r"[(\[].*[)\]]", names[i]):
                names[i - 1 : i + 1] = [f"{names[i - 1]} {names[i]}"]
    return names
