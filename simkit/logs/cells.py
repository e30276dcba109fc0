"""What the text in a cell is, and the number that it stands for."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument

PIECE = 200_000  # cells that are converted at once, which bounds the memory that it takes
_NOTHING = "|nan|-nan|na|n/a|n.a.|<na>|nat|null|none|nil|-|--|---|–|—|?|.|bad|missing|no data"
_ERRORS = "#n/a|#value!|#div/0!|#num!|#ref!|inf|+inf|-inf|infinity|-infinity"
BLANKS = frozenset(f"{_NOTHING}|{_ERRORS}".split("|"))
_SWITCHES = {
    "1": ["true", "on", "yes", "open", "running", "run", "active", "enabled"],
    "0": ["false", "off", "no", "closed", "shut", "stopped", "stop", "inactive", "disabled"],
}
_WORD = r"^[^-+−.,\d]*\pL|^\[-?\d+\] *\pL"  # such as I/O Timeout, or [-11059] No Good Data
MOSTLY = 0.5  # of a column's cells, beyond which its words are no longer a historian's remarks on its numbers
THIRD_STATE = 0.1  # the same in a column of on and off, where a frequent word is a state of its own
_GROUPING = "[ '’_\u00a0\u202f\u2009]"
NUMBER = rf"[-+−]?(?:\d[\d.,]*(?:{_GROUPING}\d{{3}}[\d.,]*)*|[.,]\d+)(?:[eEdD][-+−]?\d+)? ?%?"
CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)? ?(?:[aApP][mM])?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(?i:(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{4}}-\d\d"
    rf"|\d{{8}}[T _]\d{{4}}|\d{{4}}[- ]?q[1-4]|q[1-4][- /]?\d{{4}}|{_MONTH}[- ]\d{{4}}"
    rf"|\d{{1,2}}(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}"
    rf"|{_MONTH}[-/ ]\d{{1,2}}(?:st|nd|rd|th)?[-/, ]+\d{{2,4}}))"
)
STAMP = rf"{DATE}.*|(?=.*:){CLOCK}"  # a date or a time of day
VALUE = rf"(?i:{NUMBER}|true|false|{CLOCK}|{DATE}(?:[ T_,]+\d[\d:.,+\- ]*[a-z ]{{0,8}}[\d:+-]*|\d*Z?))"
# A mark that is not followed by exactly three digits, or could not be a thousands mark for another reason.
_DECIMAL = r"[{0}](?:\d{{0,2}}|\d{{4,}})(?:$|[eEdD])|[{0}]\d+[eEdD]|^[-+]?(?:0?|\d{{4,}})[{0}]|[{1} '’]\d{{3}}[{0}]"
_OTHER = {".": ",", ",": "."}

Where = Callable[[int], str]  # names the place of a column's row, for an error


def kind(cell: str) -> str:
    """One of blank, value and text."""
    return "blank" if cell.lower() in BLANKS else "value" if re.fullmatch(VALUE, cell) else "text"


def decimal_marks(cells: pa.Array) -> dict[str, int]:
    """The marks that some number shows to be the decimal one, each with the first row that does."""
    found = {}
    for mark, other in _OTHER.items():
        decimal = pc.and_(
            pc.equal(pc.count_substring(cells, mark), 1), pc.match_substring_regex(cells, _DECIMAL.format(mark, other))
        )
        grouped = pc.match_substring_regex(cells, rf"^[-+]?\d{{1,3}}(?:[{other}]\d{{2,3}})+[{other}]\d{{3}}$")
        if (row := pc.index(pc.or_(decimal, grouped), True).as_py()) >= 0:
            found[mark] = row
    return found


def usual_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of a file, if a sample of its cells shows just one."""
    marks = decimal_marks(pa.array([cell for cell in cells if re.fullmatch(NUMBER, cell)], pa.string()))
    return next(iter(marks)) if len(marks) == 1 else None


def plain_numbers(cells: pa.Array) -> Floats | None:
    """The quick and usual case: each cell is empty, or a number as Python writes one."""
    try:
        parts = (cells[start : start + PIECE] for start in range(0, len(cells) + 1, PIECE))
        return np.concatenate([_floats(pc.if_else(pc.equal(part, ""), None, part)) for part in parts])
    except pa.ArrowInvalid:
        return None


def _count(flags: pa.Array) -> int:
    return int(pc.sum(flags).as_py() or 0)


def without_words(cells: pa.Array, missing: Sequence[str], where: Where) -> tuple[pa.Array, dict[str, int]]:
    """With a switch's words as 1 and 0, and any other word blanked. Also returns how often each of those came."""
    lower = pc.utf8_lower(cells)
    is_blank = pc.is_in(lower, pa.array([*BLANKS, *(word.lower() for word in missing)], lower.type))
    is_word = pc.and_not(pc.match_substring_regex(cells, _WORD), is_blank)
    filled = len(cells) - _count(is_blank)
    text = pc.if_else(pc.or_(is_blank, is_word), pa.scalar("", cells.type), cells)
    most = MOSTLY
    if pc.all(pc.is_in(text, pa.array(["", "0", "1"], text.type))).as_py():  # among readings, `stop` is a remark too
        for digit, words in _SWITCHES.items():
            is_state = pc.and_(is_word, pc.is_in(lower, pa.array(words, lower.type)))
            text = pc.if_else(is_state, pa.scalar(digit, text.type), text)
            is_word = pc.and_not(is_word, is_state)
            most = THIRD_STATE if _count(is_state) else most
    if _count(is_word) > most * filled:
        row = pc.index(is_word, True).as_py()
        raise FileError(
            f"{where(row)} is {cells[row].as_py()[:40]!r}, not a number, and {_count(is_word):,} of its {filled:,} "
            "cells "
            f"are words; choose another column, or name the words with {argument('missing')}."
        )
    counts = pc.value_counts(cells.filter(is_word)).to_pylist()
    return text, {count["values"]: count["counts"] for count in counts}


def numbers(
    cells: pa.Array, missing: Sequence[str], given: str | None, usual: str | None, where: Where
) -> tuple[Floats, dict[str, int]]:
    """A column of text as numbers, and how often each word came that was taken for a missing one.

    `given` is the user's decimal mark, and `usual` the one that the file shows.
    """
    may_be_plain = "," not in (given, usual)
    if may_be_plain and (values := plain_numbers(cells)) is not None:
        return values, {}
    text, words = without_words(cells, missing, where)
    if may_be_plain and (values := plain_numbers(text)) is not None:
        return values, words
    return _written_numbers(text, given, usual, where), words


def _written_numbers(cells: pa.Array, given: str | None, usual: str | None, where: Where) -> Floats:
    """With either decimal mark, thousands marks, and the like."""
    text = pc.replace_substring(pc.utf8_lower(cells), "−", "-")
    text = pc.if_else(pc.equal(text, ""), None, text)
    _require(pc.match_substring_regex(text, f"^{NUMBER}$"), cells, where)
    text = pc.replace_substring_regex(text, " ?%$", "")
    mark = given or _own_mark(text, usual, where)
    other = _OTHER[mark]
    grouped = rf"^[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}}(?:[{mark}]\d*)?$"
    _require(
        pc.or_(pc.invert(pc.match_substring(text, other)), pc.match_substring_regex(text, grouped)), cells, where, mark
    )
    text = pc.replace_substring(pc.replace_substring_regex(text, f"[{other}]|{_GROUPING}", ""), mark, ".")
    _require(pc.less(pc.count_substring(text, "."), 2), cells, where, mark)
    return _floats(pc.replace_substring(text, "d", "e"))


def _floats(text: pa.Array) -> Floats:
    return np.array(pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False))


def _require(passed: pa.Array, cells: pa.Array, where: Where, mark: str | None = None) -> None:
    if (row := pc.index(passed, False).as_py()) >= 0:
        cell = cells[row].as_py()[:40]
        if mark:
            raise FileError(
                f"{where(row)} is {cell!r}, which does not fit the decimal mark {mark!r}; see {argument('decimal')}."
            )
        raise FileError(f"{where(row)} is {cell!r}, not a number; correct it, or name it with {argument('missing')}.")


def _own_mark(text: pa.Array, usual: str | None, where: Where) -> str:
    marks = decimal_marks(text)
    if len(marks) == 2:
        row = max(marks.values())
        raise FileError(
            f"{where(row)} is {text[row].as_py()!r}, but earlier rows have the other decimal mark; use one."
        )
    if marks or usual:
        return next(iter(marks), usual or ".")
    if (row := pc.index(pc.match_substring(text, ","), True).as_py()) >= 0:
        raise FileError(
            f"{where(row)} is {text[row].as_py()!r}, whose comma may mark decimals or thousands; "
            f"settle it with {argument('decimal')}, as a comma or a point."
        )
    return "."
