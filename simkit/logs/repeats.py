"""Records that an export, or a set of exports, holds more than once."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.logs.categories import as_series
from simkit.logs.table import Table
from simkit.logs.units import words_of

_ID_WORDS = {"no", "nr", "number", "ref", "reference", "ticket"}
UNIQUE = 0.9  # the share of records with an id of their own, beyond which it names a call and not an agent or a queue
SAME_RECORDS = 0.98  # the share of two exports' rows in a common span that must match; two queues come closer by chance
MOST_ID_COLUMNS = 5
MOST_PASTED = 50  # exports in one file; where time turns back more often, the rows are merely out of order


class Records(NamedTuple):
    """The rows of one export."""

    times: Floats  # in seconds since 1970
    counts: Floats
    handle_times: Floats  # in seconds, or NaN
    ids: np.ndarray | None  # hashed

    def keys(self, rows: np.ndarray) -> pd.Series:
        columns = {"time": self.times[rows].round(3), "count": self.counts[rows], "handled": self.handle_times[rows]}
        if self.ids is not None:
            columns["id"] = self.ids[rows]
        return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False)


def id_columns(table: Table) -> list[int]:
    """Those whose names say that they may identify a call."""
    named = []
    for column, name in enumerate(table.names):
        if any(word in _ID_WORDS or word.endswith("id") for word in words_of(name)[-1:]):
            named.append(column)
    return named[:MOST_ID_COLUMNS]


def call_ids(table: Table, candidates: Sequence[int], times: Floats) -> np.ndarray | None:
    """A hash of the first of these columns that tells calls apart. They must have been read."""
    for column in candidates:
        names = as_series(table, column).astype(str)
        ids = pd.util.hash_pandas_object(names, index=False, categorize=False).to_numpy()
        records = pd.DataFrame({"id": ids, "time": times}).drop_duplicates()
        if records["id"].nunique() > UNIQUE * len(records):
            return np.asarray(ids)
    return None


def _repeat_each_other(first: Records, second: Records, start: float, stop: float) -> bool:
    """Judged inside the common span, since each may have been cut within the interval at its end."""
    inside = [(records.times > start) & (records.times < stop) for records in (first, second)]
    if not any(rows.any() for rows in inside):
        inside = [(records.times >= start) & (records.times <= stop) for records in (first, second)]
    first_counts = first.keys(inside[0]).value_counts()
    second_counts = second.keys(inside[1]).value_counts()
    matched = np.minimum(*first_counts.align(second_counts, join="inner")).sum()
    return bool(matched >= SAME_RECORDS * max(first_counts.sum(), second_counts.sum()))


def pasted_parts(calls: Records) -> list[Records]:
    """The exports of calls that were pasted into one file. Each begins where time turns back."""
    known = np.flatnonzero(~np.isnan(calls.times))
    steps = np.diff(calls.times[known])
    is_newest_first = np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0)
    starts = known[1:][steps > 0 if is_newest_first else steps < 0]
    if calls.ids is not None or starts.size >= MOST_PASTED:
        return [calls]
    columns = (np.split(column, starts) for column in (calls.times, calls.counts, calls.handle_times))
    return [Records(times, counts, handle_times, ids=None) for times, counts, handle_times in zip(*columns)]


def first_of_each(exports: Sequence[Records]) -> list[np.ndarray]:
    """For each export, flags the rows that count.

    Calls that have ids count once each. Otherwise, where two exports agree over their common span, the fuller counts.
    """
    if all(records.ids is not None for records in exports):
        calls = pd.concat([pd.DataFrame({"id": records.ids, "time": records.times.round(3)}) for records in exports])
        ends = np.cumsum([records.times.size for records in exports])
        return np.split(~calls.duplicated().to_numpy(), ends[:-1])
    kept = [np.ones(records.times.size, bool) for records in exports]
    spans = [(float(np.nanmin(records.times)), float(np.nanmax(records.times))) for records in exports]
    for pair in itertools.combinations(range(len(exports)), 2):
        start = max(spans[place][0] for place in pair)
        stop = min(spans[place][1] for place in pair)
        if start <= stop and _repeat_each_other(exports[pair[0]], exports[pair[1]], start, stop):
            common = {place: (exports[place].times >= start) & (exports[place].times <= stop) for place in pair}
            emptier = min(reversed(pair), key=lambda place: np.nansum(exports[place].counts[common[place]]))
            kept[emptier] &= ~common[emptier]
    return kept
