"""A routing matrix, and the tables of loads or flows that go with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import FileError, argument
from simkit.logs.cells import NUMBER
from simkit.logs.layout import plain_name
from simkit.logs.log import Source, open_log
from simkit.logs.options import Reading
from simkit.logs.stamps import read_stamps, time_columns
from simkit.logs.table import Cells, Table


class Routing(NamedTuple):
    matrix: Floats  # (links, flows)
    links: list[str] | None
    flows: list[str]


class Series(NamedTuple):
    values: Floats  # (rows, columns), in the file's order
    labels: dict[str, list[object]]  # the first other column, such as the time
    times: Floats | None
    notes: list[str]


def _nonnegative(table: Table, columns: Sequence[int]) -> Floats:
    values = np.column_stack([table.numbers(column) for column in columns])
    for row, place in np.argwhere(values < 0)[:1]:
        raise FileError(
            f"{table.where(columns[place])(row)} is negative; correct it, or name it with {argument('missing')}."
        )
    return values


def _as_list(raw: Cells) -> list[object]:
    return raw.to_pylist() if hasattr(raw, "to_pylist") else raw.tolist()


def read_routing(source: Source, reading: Reading) -> Routing:
    """A row for each link and a column for each flow. A first column may name the links."""
    table = open_log(source, [], [], reading).table
    numeric = [column for column in range(len(table.names)) if table.looks_like(column, NUMBER)]
    if numeric and plain_name(table.names[numeric[0]]) in ("link", "links", "id", "name"):
        numeric.pop(0)
    if not 0 < len(numeric) <= limits.FLOWS:
        raise FileError(
            f"{table.label}: it has {len(numeric)} columns of numbers; give one for each flow, up to {limits.FLOWS:,}."
        )
    naming = [column for column in range(len(table.names)) if column not in numeric and table.sample(column)][:1]
    table.read([*numeric, *naming])
    matrix = np.nan_to_num(_nonnegative(table, numeric))
    flows = [table.names[column] for column in numeric]
    for flow in np.flatnonzero(~matrix.any(axis=0))[:1]:
        raise FileError(f"{table.label}: the flow {flows[flow]} crosses no link, so nothing measures it; remove it.")
    if len(set(flows)) < len(flows) or len(matrix) > limits.FLOWS:
        raise FileError(
            f"{table.label}: each flow needs a name of its own, and there may be up to {limits.FLOWS:,} links."
        )
    return Routing(matrix, [str(name) for name in _as_list(table.raw[naming[0]])] if naming else None, flows)


def read_series(source: Source, names: list[str] | None, count: int, reading: Reading) -> Series:
    """The columns with these names. Where either side has no names, the last `count` columns."""
    table = open_log(source, names or [], [], reading).table
    if names and table.names != [f"c{i + 1}" for i in range(len(table.names))]:
        columns = [table.names.index(name) if name in table.names else table.find(name) for name in names]
    else:
        filled = [column for column in range(len(table.names)) if table.sample(column)]
        if not 0 <= len(filled) - count <= 1:
            raise FileError(
                f"{table.label}: it has {len(filled)} columns, and the routing needs {count}, with or without a time."
            )
        columns = filled[-count:]
    others = [column for column in range(len(table.names)) if column not in columns and table.sample(column)]
    timed = [
        column for column in others if any(word in table.names[column].lower() for word in ("time", "date", "hour"))
    ]
    clock = time_columns(table, timed[:1])
    table.read(list(dict.fromkeys([*columns, *clock, *others[:1]])))
    if table.lines.size * count > limits.LOG_ROWS:
        raise FileError(f"{table.label}: it passes the limit of {limits.LOG_ROWS:,} values; split it.")
    labels = {table.names[column]: _as_list(table.raw[column]) for column in clock or others[:1]}
    times = read_stamps(table, clock).elapsed if clock else None
    return Series(
        _nonnegative(table, columns),
        labels,
        times,
        [f"Read {table.lines.size:,} rows of {count} columns.", *table.notes],
    )
