"""Finding spikes in a whole record, by each reading's distance from the median of its neighbours (a Hampel filter).

`wild_readings` does the same job one reading at a time.
"""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY
from simkit.methods.robust import deviation, quantiles

NEIGHBOURS = 15  # readings; their median is not moved by a burst of up to seven
WILD = 7.0  # times the signal's own move from one reading to the next
FEW_NEIGHBOURS = 9  # for gross spikes
GROSS = 10.0  # times the distance within which 95% of the readings lie
MOST_ISOLATED = 3  # gross spikes in a record; more are a pattern of the signal, unless they are one fault code


def _running_median(values: Floats, width: int, mode: str) -> Floats:
    from scipy import ndimage  # slow to import, and seldom needed

    return np.asarray(ndimage.median_filter(values, width, mode=mode))


def spikes(values: Floats) -> np.ndarray:
    """Flag the readings in a table that stand far from their neighbours, by more than the signal itself moves."""
    flags = np.zeros(values.shape, bool)
    for column, is_spike in zip(values.T, flags.T):
        is_read = np.isfinite(column)
        readings = column[is_read]
        if readings.size <= NEIGHBOURS:
            continue
        distances = np.abs(readings - _running_median(readings, NEIGHBOURS, "mirror"))
        moves = np.abs(np.diff(readings, prepend=readings[1]))
        local_move = _running_median(moves, NEIGHBOURS, "mirror")
        usual_move = max(deviation(np.diff(readings)), float(np.quantile(distances, 0.8)), TINY)
        is_spike[is_read] = distances > WILD * np.maximum(local_move, usual_move)
    return flags


def _is_gross(readings: Floats) -> np.ndarray:
    """Whether each reading lies far outside the usual range, and much further from its neighbours than most do."""
    low, high = quantiles(readings, 0.05, 0.95)
    is_outside = (np.maximum(low - readings, readings - high) > high - low) & (high > low)
    if not is_outside.any():
        return is_outside
    distances = np.abs(readings - _running_median(readings, FEW_NEIGHBOURS, "reflect"))
    return is_outside & (distances > GROSS * quantiles(distances, 0.95)[0])


def despiked(values: Floats) -> Floats:
    """Return a table of signals with NaN in place of each gross, isolated spike.

    It removes less than `spikes` flags, for uses in which a recurring peak is part of what is to be modelled.
    """
    cleaned = values.copy()
    for column in cleaned.T:
        known = np.flatnonzero(~np.isnan(column))
        if known.size <= FEW_NEIGHBOURS + 1:
            continue
        gross = known[_is_gross(column[known])]
        are_isolated = gross.size <= MOST_ISOLATED
        if are_isolated or _is_fault_code(column, gross):
            column[gross] = np.nan
    return cleaned


def _is_fault_code(signal: Floats, rows: np.ndarray) -> bool:
    """Whether some rows hold one and the same value, at uneven intervals."""
    return bool(np.ptp(signal[rows]) == 0 and np.ptp(np.diff(rows)) > 1)
