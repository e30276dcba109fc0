"""Columns in which a historian says whether a value can be trusted."""

import re
from collections.abc import Collection
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simkit.logs.layout import plain_name
from simkit.logs.table import Table

_ENDING = r"(?:(?P<tag>.+?)[\s._:/|\\-]*[(\[]?)??(?P<word>(?:opc ?)?quality|qual|status(?: ?code)?|(?<=[._])q)[)\]]?"
_REPEAT = r"(?:[._ ]?\d{1,3})?"  # as pandas and spreadsheets number a name that comes again
_VALUE_FIELD = r"[\s._:/|\\-]+(?:value|val|v|cv|f_cv)$"
_GOOD = r"^(good.*|ok|)$"
_VERDICT = r"good.*|bad.*|uncertain.*|questionable"
MOST_CODES = 64  # a column with more is a measurement of a product's quality
DA_GOOD = 0xC0  # the two bits of an OPC DA quality that are both set in a good one
DA_USUAL = (192, 216)  # good, and good under a local override
UA_UNCERTAIN = 0x4000_0000  # the least OPC UA status code that is not good


class Scheme(Enum):
    WORDS = "words"
    OPC_DA = "OPC DA"
    OPC_UA = "OPC UA"


def _parts(name: str) -> re.Match[str] | None:
    return re.fullmatch(_ENDING + _REPEAT, name.strip(), re.IGNORECASE)


def is_quality_name(name: str) -> bool:
    return _parts(name) is not None


def quality_columns(table: Table, columns: Collection[int]) -> dict[int, int]:
    """For each of these columns that has one, the column that is named as its quality.

    One that has a tag belongs to that tag. Of several that have none, each belongs to the column before it. A lone
    one speaks for the whole row.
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
    found = {}
    for column in columns:
        name = plain_name(table.names[column])
        tag = re.sub(_VALUE_FIELD, "", name)
        if name in by_tag or tag in by_tag:
            found[column] = by_tag.get(name, by_tag.get(tag, 0))
        elif column + 1 in bare:
            found[column] = column + 1
        elif len(bare) == 1:
            found[column] = bare[0]
    return found


def _as_text(raw: Any) -> Any:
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
    if any(re.fullmatch(_VERDICT, code) for code in codes):
        return Scheme.WORDS
    numbers = [number for number in map(_number, codes) if number is not None]
    if any(number in DA_USUAL for number in numbers):
        return Scheme.OPC_DA
    if any(number >= UA_UNCERTAIN for number in numbers):
        return Scheme.OPC_UA
    if "qual" in table.names[column].casefold() and len(numbers) > 1:
        table.notes.append(f"{table.names[column]} was not used, as it is not known which of its codes are good.")
    return None


def _is_good(code: str, scheme: Scheme) -> bool:
    number = _number(code)
    if number is None:
        return bool(re.match(_GOOD, code))
    if scheme is Scheme.OPC_UA:
        return number < UA_UNCERTAIN
    return number & DA_GOOD == DA_GOOD


def bad_rows(table: Table, column: int, scheme: Scheme) -> np.ndarray:
    """Flags the rows whose quality is stated, and is not good."""
    text = _as_text(table.raw[column])
    bad = [code for code in pc.unique(text).to_pylist() if not _is_good(code, scheme)]
    return np.asarray(pc.is_in(text, pa.array(bad, text.type)).to_numpy(zero_copy_only=False))
