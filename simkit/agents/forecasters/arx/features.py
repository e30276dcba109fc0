"""Regressors that are known for any tick: seasonal profiles and calendar waves."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.window import Window
from simkit.compiling.fields import Floats, Indices, Setting, indices
from simkit.compiling.kernels import outlined
from simkit.core.config.errors import InputError
from simkit.core.config.times import DAY, WEEK
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, clock_shift, season_point, slot
from simkit.signals.running_profiles import profile_at, update_profile

SEASON_MEMORY = 16.0  # cycles
_CYCLES = {"day": DAY, "week": WEEK, "year": 365.2425 * DAY, "weekend": WEEK}
_MID_WEEKEND = 3 * DAY - 1e-3  # 1970 began on a Thursday; the margin puts each midnight in the day that it starts


class Features(NamedTuple):
    """Their window columns follow the signals': first the seasons, shortest first, then the waves."""

    period: Indices  # (seasons,)
    local: Indices  # (seasons,): whether it follows the local clock
    profile: Floats  # (seasons, longest period): the target's running mean at each point of the cycle
    visits: Floats  # (seasons, longest period)
    frequency: Setting[Floats]  # (waves,), in radians a tick
    phase: Setting[Floats]  # (waves,)
    threshold: Setting[Floats]  # (waves,): NaN for a cosine; otherwise the wave is 1 where the cosine is above it


def new_features(context: Context, periods: list[int], waves: list[tuple[str, int, float]]) -> Features:
    """Return blank seasonal profiles with these periods, and calendar waves given by cycle, harmonic and phase."""
    if waves and not context.time.dated:
        raise InputError("needs a log whose `time` column holds dates.", "model", "calendar")
    frequency = np.array([2 * math.pi * harmonic / _CYCLES[cycle] for cycle, harmonic, _ in waves])
    phase = frequency * ((context.time.origin or 0.0) - _MID_WEEKEND) + [shift for *_, shift in waves]
    threshold = np.array([math.cos(2 * math.pi / 7) if cycle == "weekend" else np.nan for cycle, *_ in waves])
    shape = (len(periods), max(periods, default=0))
    return Features(
        period=indices(periods),
        local=indices([context.time.follows_clock(period) for period in periods]),
        profile=np.zeros(shape),
        visits=np.zeros(shape),
        frequency=frequency * context.dt,
        phase=phase,
        threshold=threshold,
    )


@outlined
def write_features(features: Features, window: Window, history: History, tick: int) -> None:
    """Write a tick's seasonal means and calendar waves into the window."""
    at = slot(window.value, tick)
    column = window.source.size
    level = window.value[slot(window.value, tick - 1), 0]  # a point never yet visited borrows from a shorter season
    for season in range(features.period.size):
        point = season_point(history, tick, features.period[season], features.local[season] > 0)
        level = profile_at(features.profile, features.visits, season, point, level)
        window.value[at, column] = level
        column += 1
    for wave in range(features.frequency.size):
        local_tick = tick + clock_shift(history, tick)
        value = math.cos(features.frequency[wave] * local_tick + features.phase[wave])
        if not np.isnan(features.threshold[wave]):
            value = 1.0 if value > features.threshold[wave] else 0.0
        window.value[at, column + wave] = value


@outlined
def learn_seasons(features: Features, history: History, tick: int, value: float) -> None:
    """Add a reading of the target to each seasonal profile."""
    for season in range(features.period.size):
        point = season_point(history, tick, features.period[season], features.local[season] > 0)
        departure = value - features.profile[season, point]
        update_profile(features.profile, features.visits, season, point, departure, SEASON_MEMORY)
