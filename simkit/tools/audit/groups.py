"""Loops that cycle together, and which of them is the likely source."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft
from scipy.sparse import coo_array, csgraph

from simkit.compiling.fields import Floats

BAND = 1.3  # the factor on either side of a cycle's frequency that is compared
MOST_BINS = 400
SAME_PERIOD = 0.06  # relative
COHERENT = 0.7  # the size of the correlation of two loops' errors within that band, whatever their phases


class Signature(NamedTuple):
    """A loop's error, near the frequency of its cycle."""

    first: int  # bin
    bins: np.ndarray


def signature(errors: Floats, start: int, rows: int, period: float) -> Signature:
    """Of errors that begin so far into a record of so many rows."""
    spectrum, centre = fft.rfft(np.pad(errors - errors.mean(), (start, rows - start - errors.size))), rows / period
    first, stop = int(max(centre / BAND, centre - MOST_BINS / 2)), int(min(centre * BAND, centre + MOST_BINS / 2)) + 2
    return Signature(
        first, (spectrum[first:stop] / (np.linalg.norm(spectrum[first:stop]) + 1e-300)).astype(np.complex64)
    )


def _coherence(a: Signature, b: Signature) -> float:
    a, b = sorted((a, b), key=lambda own: own.first)
    shared = min(len(a.bins) - b.first + a.first, len(b.bins))
    return float(abs(np.vdot(a.bins[b.first - a.first :][:shared], b.bins[:shared]))) if shared > 0 else 0.0


def cycling_together(periods: Sequence[float], signatures: Sequence[Signature]) -> list[list[int]]:
    """Among loops on one clock. Loops that share a period by chance soon drift out of step, and are not grouped."""
    order, pairs = np.argsort(periods), [(0, 0)]
    for place, a in enumerate(order):
        for b in order[place + 1 : np.searchsorted(np.take(periods, order), periods[a] * (1 + SAME_PERIOD))]:
            pairs += [(a, b)] * (_coherence(signatures[a], signatures[b]) > COHERENT)
    graph = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(len(periods),) * 2)
    labels = csgraph.connected_components(graph, directed=False)[1]
    return [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]


def likely_source(entries: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """A sticky valve, or else the ringing loop whose valve swings furthest. If all are merely driven, there is none."""
    suspects = [own for own in entries if own["finding"] == "stiction" or own["oscillation"].get("cause") == "tuning"]
    return max(suspects, key=lambda own: (own["finding"] == "stiction", own["severity"]), default=None)
