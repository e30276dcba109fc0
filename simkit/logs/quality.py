"""Columns in which a historian says whether a value can be trusted."""

import re
from collections.abc import Collection
from enum import Enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simkit.logs.layout import plain_name
from simkit.logs.table import Cells, Table

_WORD = r"(?:opc ?)?quality|qual|status(?: ?code)?"
_ENDING = rf"(?:(?P<tag>.+?)[\s._:/|\\-]*[(\[]?)??(?:{_WORD}|(?<=[._])q)[)\]]?"
_BEGINNING = rf"(?:{_WORD})[\s._:/|\\(\[-]+(?P<tag>.+?)[)\]]?"
_REPEAT = r"(?:[._ ]?\d{1,3})?"  # as pandas and spreadsheets number a name that comes again
_VALUE_FIELD = r"[\s._:/|\\-]+(?:value|val|v|cv|f_cv)$"
_GOOD = r"good.*|ok"
_COMPLAINT = r"bad.*|uncertain.*|questionable"
MOST_CODES = 64  # a column with more is a measurement of a product's quality
DA_GOOD = 0xC0  # the two bits of an OPC DA quality that are both set in a good one
DA_USUAL = (192, 216)  # good, and good under a local override
UA_UNCERTAIN = 0x4000_0000  # the least OPC UA status code that is not good
UA_RESERVED = 0x3000_0000  # bits that are clear in every such code, and set in a small negative number


class Scheme(Enum):
    WORDS = "words"
    COMPLAINTS = "complaints"  # among states of another kind, such as `Running`
    OPC_DA = "OPC DA"
    OPC_UA = "OPC UA"


def _parts(name: str) -> re.Match[str] | None:
    ending = re.fullmatch(_ENDING + _REPEAT, name.strip(), re.IGNORECASE)
    return ending or re.fullmatch(_BEGINNING, name.strip(), re.IGNORECASE)


def is_quality_name(name: str) -> bool:
    return _parts(name) is not None


def quality_columns(table: Table, columns: Collection[int]) -> dict[int, int]:
    """For each of these columns that has one, the column that is named as its quality.

    One that has a tag belongs to that tag. Of several that have none, each belongs to the column before it, or to
    the one after it if the table ends in a signal and its first quality follows its first column, the time. A lone one
    speaks for the whole row.
    """
    by_tag: dict[str, int] = {}
    bare = []
    for index, name in enumerate(table.names):
        parts = _parts(name)
        if parts is None or index in columns:
            continue
        if parts["tag"] is None or plain_name(parts["tag"]) in ("data", "value", "opc"):
            bare.append(index)
        else:
            by_tag[plain_name(parts["tag"])] = index
    comes_first = len(bare) > 1 and bare[0] == 1 and bare[-1] == len(table.names) - 2
    side = -1 if comes_first else 1
    found = {}
    for column in columns:
        name = plain_name(table.names[column])
        tag = re.sub(_VALUE_FIELD, "", name)
        if name in by_tag or tag in by_tag:
            found[column] = by_tag.get(name, by_tag.get(tag, 0))
        elif column + side in bare:
            found[column] = column + side
        elif len(bare) == 1:
            found[column] = bare[0]
    return found


def _as_text(raw: Cells) -> pa.Array | pa.ChunkedArray:
    if isinstance(raw, pd.Series):
        text = pa.array(raw.astype("string"), pa.string()).fill_null("")
        return pc.replace_substring_regex(text, r"\.0$", "")
    return pc.utf8_lower(raw)


def _number(code: str) -> int | None:
    """Of a code in decimal or hexadecimal figures. A negative one is 32 bits that were read with a sign."""
    if re.fullmatch(r"-?\d{1,10}(\.0)?", code):
        return int(float(code)) % 2**32
    return int(code, 16) if re.fullmatch(r"0x[0-9a-f]{1,8}", code) else None


def scheme_of(table: Table, column: int) -> Scheme | None:
    """How a column that has been read spells its verdicts, or None if it holds something else."""
    distinct = pc.unique(_as_text(table.raw[column]))
    if len(distinct) > MOST_CODES:
        return None
    codes = distinct.to_pylist()
    is_named_quality = "qual" in table.names[column].casefold()
    has_good = any(re.fullmatch(_GOOD, code) for code in codes)
    has_complaints = any(re.fullmatch(_COMPLAINT, code) for code in codes)
    if any(code.startswith("good") for code in codes) or (has_good and (has_complaints or is_named_quality)):
        return Scheme.WORDS
    if has_complaints:
        return Scheme.COMPLAINTS
    numbers = [number for number in map(_number, codes) if number is not None]
    if any(number in DA_USUAL for number in numbers):
        return Scheme.OPC_DA
    if any(number >= UA_UNCERTAIN and not number & UA_RESERVED for number in numbers):
        return Scheme.OPC_UA
    if is_named_quality and len(numbers) > 1:
        table.notes.append(f"{table.names[column]} was not used, as it is not known which of its codes are good.")
    return None


def _is_good(code: str, scheme: Scheme) -> bool:
    if scheme is Scheme.COMPLAINTS:
        return not re.fullmatch(_COMPLAINT, code)
    number = _number(code)
    if number is None:
        return not code or bool(re.fullmatch(_GOOD, code))
    if scheme is Scheme.OPC_UA:
        return number < UA_UNCERTAIN
    return number & DA_GOOD == DA_GOOD


def bad_rows(table: Table, column: int, scheme: Scheme) -> np.ndarray:
    """Flags the rows whose quality is stated, and is not good."""
    text = _as_text(table.raw[column])
    bad = [code for code in pc.unique(text).to_pylist() if not _is_good(code, scheme)]
    return np.asarray(pc.is_in(text, pa.array(bad, text.type)).to_numpy(zero_copy_only=False))
