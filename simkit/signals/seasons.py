"""Taking a season of any shape out of a log, so that what remains can be searched for changes."""

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.timebase import TimeBase

CYCLES = 15  # over which a profile is a median, so that it follows a season that changes slowly
CLOSED_SHARE = 0.7  # of the cycles, in which a point of the season has one and the same value if it is closed
LEAST_OPEN = 0.1  # the share of the season that must be open; otherwise it is the sensor that has frozen


def _local_ticks(rows: int, period: int, time: TimeBase) -> Ints:
    ticks, changes = np.arange(rows), np.reshape(time.clock_changes() if time.follows_clock(period) else [], (-1, 2))
    local = ticks + np.rint(np.append(0, changes[:, 1] / time.dt)[changes[:, 0].searchsorted(ticks, "right")])
    return (local - local.min()).astype(np.int64)


def _by_cycle(values: Floats, ticks: Ints, period: int) -> pd.DataFrame:
    table = np.full(-(-(ticks.max() + 1) // period) * period, np.nan)
    table[ticks] = values
    return pd.DataFrame(table.reshape(-1, period))


def closed_rows(values: Floats, period: int, time: TimeBase) -> np.ndarray:
    """Those at points of the season that nearly always have the same value, as counts have in closed hours."""
    ticks = _local_ticks(values.size, period, time)
    table = _by_cycle(values, ticks, period)
    same = table == table.median()
    closed = (same.sum() > np.maximum(CLOSED_SHARE * table.count(), 1)) & (table.median() == table.median().min())
    return np.asarray((same & closed).to_numpy().ravel()[ticks] & (closed.mean() < 1 - LEAST_OPEN))


def seasonal_part(values: Floats, period: int, time: TimeBase) -> Floats:
    """With a mean of zero. The level is taken out first, and a median is not moved by the cycle in which that jumps."""
    ticks, season = _local_ticks(values.size, period, time), np.zeros(values.size)
    for running in ("mean", "median"):  # once the season is roughly known, a median keeps a jump of the level sharp
        level = pd.Series(values - season).rolling(period, min_periods=1, center=True).agg(running).to_numpy()
        table = _by_cycle(values - level, ticks, period)
        profiles = table.rolling(min(CYCLES, len(table)), min_periods=1).median().to_numpy()
        nearest = np.clip(np.arange(len(table)) + CYCLES // 2, min(CYCLES, len(table)) - 1, len(table) - 1)
        known = pd.DataFrame(profiles[nearest])
        season = known.sub(known.mean(axis=1), axis=0).fillna(0.0).to_numpy().ravel()[ticks]
    return season
