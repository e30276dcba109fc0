"""Baselines that repeat an earlier value."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats, Ints, unsigned
from simkit.compiling.kernels import implements, inlined
from simkit.compiling.simd import where
from simkit.core.config import limits
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, read, season_point, slot
from simkit.interfaces.ports import Issued, issue, learn, least_scale, predict
from simkit.interfaces.roles import ForecasterSettings

ERRORS = 64  # past errors that give the spread


class Repeater(NamedTuple):
    signal: int
    period: int
    local: bool  # the cycle follows the local clock
    latest: Ints  # (period,): the newest tick with a value at each point of the cycle, or -1
    value: Floats  # (period,)
    newest: Ints  # (1,)
    bounds: Floats  # the lowest and highest value seen


@implements(learn, Repeater)
def _learn(state: Repeater, history: History, now: int) -> None:
    for tick in range(history.changed[0], now + 1):
        value, point = read(history, tick, state.signal), season_point(history, tick, state.period, state.local)
        if not np.isnan(value) and tick >= state.latest[point]:
            state.latest[point], state.value[point], state.newest[0] = tick, value, max(state.newest[0], tick)
            state.bounds[0], state.bounds[1] = min(state.bounds[0], value), max(state.bounds[1], value)


@inlined
def _change(state: Repeater, history: History, now: int, lag: int) -> tuple[float, float]:
    """The sum of the recent squared changes over `lag` ticks, and how many of them are known."""
    values, signal = history.values, unsigned(state.signal)
    total, count = 0.0, 0
    for tick in range(max(now - ERRORS + 1, lag), now + 1):
        change = values[slot(values, tick), signal] - values[slot(values, tick - lag), signal]
        known = not np.isnan(change)
        total, count = total + where(known, change * change, 0.0), count + known  # so the sum waits for no choice
    return total, float(count)


@implements(predict, Repeater)
def _predict(state: Repeater, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    low, high = state.bounds[0], state.bounds[1]
    for j in range(horizons.size):
        point = season_point(history, now + horizons[j], state.period, state.local)
        if state.latest[point] < 0:  # the first cycle repeats the last value
            point = season_point(history, state.newest[0], state.period, state.local)
        lag = now + horizons[j] - state.latest[point]
        total, count = _change(state, history, now, lag) if lag <= limits.HORIZON + state.period else (0.0, 0.0)
        # A sixth of the range counts as a little evidence, so that a still spell does not claim certainty.
        doubt = 1.0 if count < 3.0 else 0.01 * (total == 0.0)
        scale = math.sqrt((total + doubt * (high - low) ** 2 / 36.0) / (count + doubt)) if high >= low else 1.0
        issue(out, row, j, 0, 1.0, state.value[point], max(scale, least_scale(low, high)), max(count, 3.0))


def _repeater(context: Context, target: str, period: int) -> Forecaster:
    state = Repeater(
        context.signals.index(target),
        period,
        context.time.follows_clock(period),
        np.full(period, -1),
        np.zeros(period),
        np.full(1, -1),
        np.array([np.inf, -np.inf]),
    )
    return Forecaster(state, memory=limits.HORIZON + period + ERRORS)


class Persistence(ForecasterSettings):
    """Repeats the last value. The baseline that any model should beat."""

    def build(self, context: Context, target: str) -> Forecaster:
        return _repeater(context, target, 1)


class SeasonalNaive(ForecasterSettings):
    """Repeats the last value at the same point of the cycle."""

    period: int = Field(ge=1, le=limits.SEASON)
    """The length of the cycle, in ticks."""

    def build(self, context: Context, target: str) -> Forecaster:
        return _repeater(context, target, self.period)
