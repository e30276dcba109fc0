"""Loops that act on each other: cascades, and loops that cycle together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.sparse import coo_array, csgraph

from simkit.compiling.fields import Floats

BAND = 1.3  # the factor on either side of a cycle's frequency that is compared
MOST_BINS = 400
SAME_PERIOD = 0.06  # relative
COHERENT = 0.7  # the size of the correlation of two loops' errors within that band, whatever their phases
COMPARED_ROWS = 200  # at which outputs and set points are compared, spread over the record
FEWEST_MOVES = 20  # among those, that a master and its slave must share
SAME_SCALE = 0.1  # relative: how far the ratio of their moves may vary, through rounding and the times of sampling


class Signature(NamedTuple):
    """A loop's error, near the frequency of its cycle."""

    period: float  # in rows
    first_bin: int
    bins: np.ndarray


def signature(errors: Floats, period: float) -> Signature:
    """Return the signature of a record's errors, which are 0 where the loop was not in control."""
    centre = errors.size / period
    first = int(max(centre / BAND, centre - MOST_BINS / 2))
    stop = int(min(centre * BAND, centre + MOST_BINS / 2)) + 2
    bins = fft.rfft(errors)[first:stop]
    return Signature(period, first, (bins / (np.linalg.norm(bins) + 1e-300)).astype(np.complex64))


def _coherence(one: Signature, other: Signature) -> float:
    lower, higher = sorted((one, other), key=lambda signature: signature.first_bin)
    overlap = lower.bins[higher.first_bin - lower.first_bin :][: len(higher.bins)]
    return float(abs(np.vdot(overlap, higher.bins[: len(overlap)])))


def cycling_together(signatures: Sequence[Signature]) -> list[list[int]]:
    """Group loops on one clock. Those that share a period by chance soon drift out of step, and are not grouped."""
    periods = np.array([signature.period for signature in signatures])
    order = np.argsort(periods)
    pairs = [(0, 0)]
    for place, one in enumerate(order):
        stop = np.searchsorted(periods[order], periods[one] * (1 + SAME_PERIOD))
        for other in order[place + 1 : stop]:
            if _coherence(signatures[one], signatures[other]) > COHERENT:
                pairs.append((one, other))
    graph = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(periods.size, periods.size))
    labels = csgraph.connected_components(graph, directed=False)[1]
    return [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]


def spaced_moves(values: Floats) -> Floats:
    """Return a signal's moves between rows that are spread evenly over its record."""
    rows = np.linspace(0, values.size - 1, COMPARED_ROWS + 1).astype(int)
    return np.diff(values[rows])


def _is_scaled_copy(output_moves: Floats, setpoint_moves: Floats) -> bool:
    """Whether most of a set point's larger moves are the same multiple of an output's."""
    sizes = np.abs(setpoint_moves)
    if np.count_nonzero(sizes) < FEWEST_MOVES:
        return False
    larger = sizes >= np.median(sizes[sizes > 0])
    ratios = output_moves[larger] / setpoint_moves[larger]
    scale = np.median(ratios)
    return bool(np.mean(np.abs(ratios - scale) < SAME_SCALE * abs(scale)) > 0.5)


def find_cascades(output_moves: Floats, setpoint_moves: Floats) -> dict[int, int]:
    """Find the loops whose set point is another's output, in any units.

    Parameters
    ----------
    output_moves, setpoint_moves
        (loops, moves), from `spaced_moves`, of loops on one clock.

    Returns
    -------
    dict
        The place of each slave's master, by the place of the slave.
    """
    agreement = np.abs(np.sign(setpoint_moves) @ np.sign(output_moves).T)
    np.fill_diagonal(agreement, 0)
    likeliest = agreement.argmax(axis=1).tolist()
    return {
        slave: master
        for slave, master in enumerate(likeliest)
        if master != slave and _is_scaled_copy(output_moves[master], setpoint_moves[slave])
    }
