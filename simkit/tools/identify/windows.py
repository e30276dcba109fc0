"""Where a log holds evidence of its plant, and how the estimates from those windows are combined.

A loop that rests for hours shows only its controller and its loads. The evidence is in the few response times that
follow each move from outside the loop. So the log is cut at the loop's own time scale, and the rest is left out.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from simkit.compiling.fields import Floats, Ints
from simkit.tools.identify.forms import unit_lag
from simkit.tools.identify.records import Record
from simkit.tools.loops.samples import runs_of

SHORTEST_TIME_SCALE = 30  # rows: a window needs enough samples to average its noise, however fast the loop is
SHORTEST_JUDGED = 150  # rows of a window in which a free run is judged
BEFORE_MOVE = 2  # time scales that show where the loop was
AFTER_MOVE = 8  # time scales in which it settles
NEGLIGIBLE = 0.01  # of the mean energy of the moves: a smaller move is not worth the rest around it
MOST_ROWS = 20_000  # that are fitted
FEWEST_ESTIMATES = 4  # a short log is cut into so many parts, so that their agreement can be tested
MOST_ESTIMATES = 40  # into which a long one is cut, beyond one for each segment


def _move_energy(record: Record, time_scale: float) -> Floats:
    """Return each row's share of the excitation, which is high-pass filtered at the time scale."""
    energy = np.zeros(record.output.size)
    for signal in record.excitation:
        first_values = signal[record.starts[:-1]][record.segment_of_row]
        recent_moves = signal - first_values - unit_lag(time_scale).run(signal, 0.0, record.starts)
        squares = np.where(np.isnan(record.output), 0.0, recent_moves**2)
        energy += squares / (squares.sum() + 1e-300)
    return energy


def informative_windows(record: Record, time_scale: float, most_rows: float = math.inf) -> list[slice]:
    """Find the spans of rows around the moves that came from outside the loop.

    Parameters
    ----------
    record
        Its `excitation` decides, and never its output, so that the choice cannot bias a fit.
    time_scale
        The loop's response time, in rows.
    most_rows
        If the windows would hold more, only the largest moves are kept.

    Returns
    -------
    list of slice
        In order, and each within one segment. Windows that touch are joined. It is empty if nothing moved.
    """
    block = math.ceil(min(max(time_scale, SHORTEST_TIME_SCALE), most_rows / (BEFORE_MOVE + AFTER_MOVE + 2)))
    edges = np.arange(0, record.output.size, block)
    energy = np.add.reduceat(_move_energy(record, block / 2), edges)
    moves = np.abs(np.diff(record.excitation, axis=1, prepend=record.excitation[:, :1])).sum(axis=0)
    moves[record.starts[:-1]] = 0.0
    has_move = np.add.reduceat(moves, edges) > 0
    if not has_move.any() or not energy.any():
        return []

    # A block is as informative as the largest move whose window it lies in.
    with_next_block = energy + np.append(energy[1:], 0.0)
    move_sizes = np.where(has_move, with_next_block, 0.0)
    width = BEFORE_MOVE + 1 + AFTER_MOVE
    merit = ndimage.maximum_filter1d(move_sizes, width, mode="constant", origin=AFTER_MOVE - width // 2)
    best_first = np.argsort(-merit, kind="stable")[: int(min(most_rows / block, merit.size))]
    is_kept = np.zeros(merit.size, bool)
    is_kept[best_first] = merit[best_first] > NEGLIGIBLE * move_sizes[has_move].mean()

    kept_rows = np.repeat(is_kept, block)
    windows = []
    for segment in record.segments:
        for run in runs_of(kept_rows[segment]):
            window = slice(segment.start + run.start, segment.start + run.stop)
            if moves[window].any() and np.count_nonzero(~np.isnan(record.output[window])) > 2:
                windows.append(window)
    return windows


def equal_windows(record: Record, time_scale: float) -> list[slice]:
    """Cut each segment into windows of equal length, each about as long as the one around a move."""
    length = max((BEFORE_MOVE + AFTER_MOVE) * time_scale, SHORTEST_JUDGED)
    windows = []
    for segment in record.segments:
        count = max(round((segment.stop - segment.start) / length), 1)
        edges = np.linspace(segment.start, segment.stop, count + 1).astype(int)
        windows += [slice(start, stop) for start, stop in itertools.pairwise(edges.tolist())]
    return windows


def equally_informative_windows(information: Floats, starts: Ints, count: float) -> list[slice]:
    """Cut samples into about `count` windows that hold equal information, with at least one for each segment."""
    count = min(max(count, FEWEST_ESTIMATES), MOST_ESTIMATES)
    total = information.sum() + 1e-300
    edges = [starts]
    for start, stop in itertools.pairwise(np.unique(starts).tolist()):
        gathered = np.cumsum(information[start:stop])
        parts = max(round(count * gathered[-1] / total), 1)
        edges.append(start + np.searchsorted(gathered, gathered[-1] * np.arange(1, parts) / parts))
    return [slice(start, stop) for start, stop in itertools.pairwise(np.unique(np.concatenate(edges)).tolist())]


class WindowEstimates(NamedTuple):
    """The factor on a fitted path's gain that each window asks for. They are pooled by their inverse variances."""

    windows: list[slice]  # in the log's ticks
    factors: Floats
    standard_errors: Floats

    @property
    def pooled(self) -> float:
        return float(np.average(self.factors, weights=self.standard_errors**-2))

    @property
    def birge_ratio(self) -> float:
        """How many times further the windows are apart than their errors allow, but at least 1 (Birge, 1932)."""
        chi_square = np.sum(((self.factors - self.pooled) / self.standard_errors) ** 2)
        return math.sqrt(max(chi_square / max(self.factors.size - 1, 1), 1.0))

    @property
    def pooled_error(self) -> float:
        """The standard error of `pooled`, widened as far as the windows disagree."""
        return self.birge_ratio / math.sqrt(np.sum(self.standard_errors**-2))

    @property
    def proven_range(self) -> tuple[float, float]:
        """The least and the greatest factor that some window shows beyond chance. Both are 1 if they all agree."""
        margins = special.ndtri(1 - 0.1 / self.factors.size) * self.standard_errors
        least = min(float(np.min(self.factors + margins)), 1.0)
        greatest = max(float(np.max(self.factors - margins)), 1.0)
        return least, greatest
