"""A controller's modes, by the words that control systems have for them."""

import re

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError
from simkit.logs.cells import BLANKS
from simkit.logs.table import WORDS_NAMED, Table

# As numbers that no control system uses for its own.
MANUAL = -101.0
AUTOMATIC = -102.0
OUT_OF_SERVICE = -103.0
UNKNOWN_MODE = -104.0
MODE_NAMES = {MANUAL: "manual", AUTOMATIC: "automatic", OUT_OF_SERVICE: "out of service", UNKNOWN_MODE: "unknown"}
_SPELLINGS = {
    MANUAL: r"m|i?man(ual)?|hand|lo|rout|tra?c?k(ing)?",
    AUTOMATIC: r"a|c|aut(o|omatic)?|[rb]?casc?(ade)?|remote",
    OUT_OF_SERVICE: r"oos|o/s|out of service|off|stop(ped)?|shut ?down",
}


def _code(word: str, missing: set[str]) -> float:
    if word.lower() in missing:
        return np.nan
    for mode, spelling in _SPELLINGS.items():
        if re.fullmatch(spelling, word, re.IGNORECASE):
            return mode
    return float(word) if word.isdecimal() else UNKNOWN_MODE


def read_modes(table: Table, column: int) -> Floats:
    """A column that has been read. A system's own numbers are kept, and a word that is not known is `UNKNOWN_MODE`."""
    raw = table.raw[column]
    if isinstance(raw, pd.Series):
        return table.numbers(column)
    distinct = pc.unique(raw)
    words = distinct.to_pylist()
    missing = {*BLANKS, *(word.lower() for word in table.reading.missing)}
    codes = np.array([_code(word, missing) for word in words])
    if not np.isin(codes, (MANUAL, AUTOMATIC)).any():  # so it is numbers, or a switch whose `off` is 0
        try:
            return table.numbers(column)
        except FileError:
            pass
    modes = codes[pc.index_in(raw, distinct).to_numpy(zero_copy_only=False)]
    unknown = [word[:40] for word, code in zip(words, codes) if code == UNKNOWN_MODE]
    if unknown:
        rows = np.count_nonzero(modes == UNKNOWN_MODE)
        listed = ", ".join(unknown[:WORDS_NAMED])
        table.notes.append(f"{table.names[column]} names no known mode in {rows:,} row(s): {listed}.")
    return np.asarray(modes, dtype=float)
