"""Taking a season of any shape out of a log, so that what remains can be searched for changes."""

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.timebase import TimeBase
from simkit.logs.calendar import clock_shifts
from simkit.methods.profiles import by_cycle

CYCLES = 15  # over which a profile is a median, so that it follows a season that changes slowly
CLOSED_SHARE = 0.7  # of the cycles, in which a point of the season has one and the same value if it is closed
LEAST_OPEN = 0.1  # the share of the season that must be open; otherwise it is the sensor that has frozen


def _season_ticks(rows: int, period: int, time: TimeBase) -> Ints:
    """Return each row's tick on the clock that the season follows, counted from 0."""
    ticks = np.arange(rows)
    if not time.follows_clock(period):
        return ticks
    local = ticks + np.rint(clock_shifts(time, ticks) / time.dt).astype(np.int64)
    return np.asarray(local - local.min())


def closed_rows(values: Floats, period: int, time: TimeBase) -> np.ndarray:
    """Flag the rows at points of the season that nearly always have the same value, as counts have in closed hours."""
    ticks = _season_ticks(values.size, period, time)
    table = pd.DataFrame(by_cycle(values, ticks, period))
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
    ticks = _season_ticks(values.size, period, time)
    season = np.zeros(values.size)
    for average in ("mean", "median"):  # once the season is roughly known, a median keeps a jump of the level sharp
        level = pd.Series(values - season).rolling(period, min_periods=1, center=True).agg(average).to_numpy()
        table = pd.DataFrame(by_cycle(values - level, ticks, period))
        profiles = _centred_profiles(table)
        season = profiles.to_numpy().ravel()[ticks]
    return season
