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
# A controller's modes, as numbers that no control system uses for its own.
MANUAL, AUTOMATIC, OUT_OF_SERVICE = -101.0, -102.0, -103.0
_MODES = {
    MANUAL: r"m|i?man(ual)?|hand|lo|rout|tra?c?k(ing)?",
    AUTOMATIC: r"a|c|aut(o|omatic)?|[rb]?casc?(ade)?|remote",
    OUT_OF_SERVICE: r"oos|o/s|out of service|off|stop(ped)?|shut ?down",
}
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


def numbers(cells: pa.Array, missing: Sequence[str], given: str | None, usual: str | None, where: Where) -> Floats:
    """A column of text as numbers. `given` is the user's decimal mark, and `usual` the one that the file shows."""
    if "," not in (given, usual):
        try:
            parts = (cells[start : start + PIECE] for start in range(0, len(cells) + 1, PIECE))
            return np.concatenate([_floats(pc.if_else(pc.equal(part, ""), None, part)) for part in parts])
        except pa.ArrowInvalid:
            pass
    lower = pc.replace_substring(pc.utf8_lower(cells), "−", "-")
    text = pc.if_else(pc.is_in(lower, pa.array([*BLANKS, *(word.lower() for word in missing)])), None, lower)
    for digit, words in _SWITCHES.items():
        text = pc.if_else(pc.is_in(text, pa.array(words, text.type)), pa.scalar(digit, text.type), text)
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


def with_modes_numbered(cells: pa.Array) -> pa.Array:
    """If some cells name a mode. Without those, `off` is left to be the 0 of a switch."""
    patterns = {mode: f"(?i)^({words})$" for mode, words in _MODES.items()}
    distinct = pc.unique(cells)
    if any(pc.any(pc.match_substring_regex(distinct, patterns[mode])).as_py() for mode in (MANUAL, AUTOMATIC)):
        for mode, pattern in patterns.items():
            cells = pc.replace_substring_regex(cells, pattern, f"{mode:.0f}")
    return cells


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
