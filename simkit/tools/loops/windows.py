"""Cutting a record into windows, and pooling the evidence of the windows into an episode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats

SHORT_BREAK = 10  # samples without values, or at a limit, that do not end a stretch in automatic


class Episode(NamedTuple):
    """The windows from `first` up to `stop`, in which a fault holds."""

    first: int
    stop: int
    evidence: float


def stretches_of(usable: np.ndarray, spacing: int, shortest: int) -> list[slice]:
    """Return the runs of `usable` rows, across short breaks, that have `shortest` rows or more.

    `spacing` is the usual number of rows from one real sample to the next.
    """
    rows = np.flatnonzero(usable)
    if not rows.size:
        return []
    ends = np.flatnonzero(np.diff(rows) > SHORT_BREAK * spacing)
    starts = rows[np.append(0, ends + 1)].tolist()
    stops = (rows[np.append(ends, -1)] + 1).tolist()
    return [slice(start, stop) for start, stop in zip(starts, stops) if stop - start >= shortest]


def cut(stretches: Sequence[slice], rows: float, shortest: float = 0.0) -> list[slice]:
    """Cut each stretch of `shortest` rows or more into equal windows of about so many `rows`."""
    windows: list[slice] = []
    for stretch in stretches:
        length = stretch.stop - stretch.start
        if length >= shortest:
            edges = np.linspace(stretch.start, stretch.stop, max(round(length / rows), 1) + 1).astype(int).tolist()
            windows += map(slice, edges, edges[1:])
    return windows


def block_means(values: Floats, stride: int) -> Floats:
    """Return the mean of each whole block of `stride` rows."""
    blocks = values.size // stride
    return np.asarray(values[: blocks * stride].reshape(blocks, stride).mean(axis=1))


def best_episode(evidence: Floats, change_cost: float, end_cost: float = 0.0) -> Episode:
    """Find the run of windows with the most evidence for a fault.

    Parameters
    ----------
    evidence
        Each window's evidence, in order of time. It is negative where a window speaks against the fault.
    change_cost
        What is deducted if the fault begins after the first window, and again if it ends before the last. It pays for
        the choice among many runs, so that a long record does not yield a fault by chance.
    end_cost
        What is deducted besides if it ends, for a fault that seldom mends itself.

    Returns
    -------
    Episode
        With the evidence that remains after those costs.
    """
    totals = np.append(0.0, np.cumsum(evidence))
    before = totals[:-1].copy()
    before[1:] += change_cost
    through = totals[1:].copy()
    through[:-1] -= change_cost + end_cost
    last = int(np.argmax(through - np.minimum.accumulate(before)))
    first = int(np.argmin(before[: last + 1]))
    return Episode(first, last + 1, float(through[last] - before[first]))


def main_spell(flags: np.ndarray) -> slice:
    """Return the run of rows in which the flagged ones most outnumber the others."""
    if not flags.any():
        return slice(0, 0)
    episode = best_episode(np.where(flags, 1.0, -1.0), change_cost=0.0)
    return slice(episode.first, episode.stop)
