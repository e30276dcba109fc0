"""Finding where a sensor was frozen in a whole record. `repeats.py` judges readings as they come."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints

FROZEN_ROWS = 30  # that a run of one value must outlast to be frozen
FROZEN_RATIO = 10.0  # times the usual long run, that it must also outlast
QUIET_RATIO = 3.0  # a quiet signal's run is frozen only past so many times one that recurs, or that a small step ended
RECURRING = 4  # times that a working sensor's rest is seen, and a freeze is not
NOISY_TURNS = 0.25  # the share of its changes at which a signal with noise turns back, at least
ONE_STEP = 1.5  # resolutions, below which a jump is a single step of a rounded signal


class EqualRuns(NamedTuple):
    """The runs of equal readings in a record. A missing reading ends no run."""

    starts: Ints  # the first row of each
    lengths: Ints  # the rows from there to the next run, or to the end
    values: Floats

    @property
    def jumps(self) -> Floats:
        """The change from each run to the next."""
        return np.diff(self.values)


def equal_runs(signal: Floats) -> EqualRuns:
    """Split a signal that has at least one reading into runs of equal readings."""
    known = np.flatnonzero(~np.isnan(signal))
    is_new_value = np.append(True, np.diff(signal[known]) != 0)
    starts = known[is_new_value]
    return EqualRuns(starts=starts, lengths=np.diff(starts, append=signal.size), values=signal[starts])


def is_noiseless(runs: EqualRuns) -> bool:
    """Whether a signal is read in every row and seldom turns back, so that it repeats itself only at rest."""
    jumps = runs.jumps
    turns = np.count_nonzero(jumps[1:] * jumps[:-1] < 0)
    return bool(np.median(runs.lengths) == 1 and turns < NOISY_TURNS * jumps.size)


def is_usual_rest(runs: EqualRuns, run: int) -> bool:
    """Whether the signal often rests at the value of this run, for at least half as long."""
    is_alike = (runs.values == runs.values[run]) & (2 * runs.lengths >= runs.lengths[run])
    return bool(is_alike.sum() >= RECURRING)


def _longest_natural_run(runs: EqualRuns, resolution: float | None) -> float:
    """Return the most rows for which a working sensor repeats itself."""
    lengths = runs.lengths
    usual_long_run = np.quantile(lengths, 0.9, method="lower") if lengths.size > 1 else 0
    longest = max(FROZEN_ROWS, FROZEN_RATIO * usual_long_run)
    # A signal that is rounded, or that has no noise, stands still whenever its process does.
    if lengths.size > RECURRING and (resolution is not None or is_noiseless(runs)):
        recurring_run = np.sort(lengths)[-RECURRING]
        longest = max(longest, QUIET_RATIO * recurring_run)
    if resolution is not None:
        ended_by_one_step = np.abs(runs.jumps) < ONE_STEP * resolution
        longest = max(longest, QUIET_RATIO * lengths[:-1][ended_by_one_step].max(initial=0))
    return float(longest)


def frozen_rows(runs: EqualRuns, resolution: float | None) -> np.ndarray:
    """Flag the rows that repeat one value for longer than a working sensor does.

    Parameters
    ----------
    runs
        Those of a signal with no missing reading.
    resolution
        The step to which the signal is rounded, or None if its rounding is too fine to matter.

    Returns
    -------
    ndarray of bool
        A flag for each row. The first row of a run is a true reading, and is never flagged.
    """
    is_too_long = runs.lengths > _longest_natural_run(runs, resolution)
    frozen = np.repeat(is_too_long, runs.lengths)
    frozen[runs.starts] = False
    return frozen
