"""Taking a season of any shape out of a log, so that what remains can be searched for changes."""

import math

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.timebase import TimeBase

CYCLES = 15  # over which a profile is a median, so that it follows a season that changes slowly
CLOSED_SHARE = 0.7  # of the cycles, in which a point of the season has one and the same value if it is closed
LEAST_OPEN = 0.1  # the share of the season that must be open; otherwise it is the sensor that has frozen


def _local_ticks(rows: int, period: int, time: TimeBase) -> Ints:
    """Return each row's tick on the clock that the season follows, counted from 0."""
    ticks = np.arange(rows)
    clock_changes = time.clock_changes() if time.follows_clock(period) else []
    change_ticks, shifts_in_seconds = np.reshape(clock_changes, (-1, 2)).T
    shifts = np.append(0, shifts_in_seconds / time.dt)
    local = ticks + np.rint(shifts[change_ticks.searchsorted(ticks, "right")])
    return (local - local.min()).astype(np.int64)


def _by_cycle(values: Floats, ticks: Ints, period: int) -> pd.DataFrame:
    """Return a table with a row for each cycle, and a column for each point of the season."""
    cycles = math.ceil((ticks.max() + 1) / period)
    table = np.full(cycles * period, np.nan)
    table[ticks] = values
    return pd.DataFrame(table.reshape(cycles, period))


def closed_rows(values: Floats, period: int, time: TimeBase) -> np.ndarray:
    """Flag the rows at points of the season that nearly always have the same value, as counts have in closed hours."""
    ticks = _local_ticks(values.size, period, time)
    table = _by_cycle(values, ticks, period)
    usual = table.median()
    is_usual = table == usual
    is_constant = is_usual.sum() > np.maximum(CLOSED_SHARE * table.count(), 1)
    is_closed = is_constant & (usual == usual.min())
    if is_closed.mean() >= 1 - LEAST_OPEN:
        return np.zeros(values.size, bool)
    return np.asarray((is_usual & is_closed).to_numpy().ravel()[ticks])


def _centred_profiles(table: pd.DataFrame) -> pd.DataFrame:
    """Return for each cycle the median of the CYCLES around it, less its mean."""
    window = min(CYCLES, len(table))
    trailing_medians = table.rolling(window, min_periods=1).median().to_numpy()
    window_ends = np.clip(np.arange(len(table)) + CYCLES // 2, window - 1, len(table) - 1)
    profiles = pd.DataFrame(trailing_medians[window_ends])
    return profiles.sub(profiles.mean(axis=1), axis=0).fillna(0.0)


def seasonal_part(values: Floats, period: int, time: TimeBase) -> Floats:
    """Return the season, with a mean of zero.

    The level is taken out first, and a median over the cycles is not moved by the one in which the level jumps.
    """
    ticks = _local_ticks(values.size, period, time)
    season = np.zeros(values.size)
    for average in ("mean", "median"):  # once the season is roughly known, a median keeps a jump of the level sharp
        level = pd.Series(values - season).rolling(period, min_periods=1, center=True).agg(average).to_numpy()
        profiles = _centred_profiles(_by_cycle(values - level, ticks, period))
        season = profiles.to_numpy().ravel()[ticks]
    return season
