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


FEWEST_ERRORS = 3.0  # that are enough by themselves, and the least degrees of freedom of a forecast
RANGE_IN_DEVIATIONS = 6.0  # where they are not, the range of the readings stands in for one more error
STILL_WEIGHT = 0.01  # of that error, after a spell without any change, which then does not claim certainty
LOW = 0  # the places in `bounds`
HIGH = 1


class Repeater(NamedTuple):
    """The newest value at each point of a cycle."""

    signal: int
    period: int
    local: bool  # the cycle follows the local clock
    latest: Ints  # (period,): the newest tick with a value at each point of the cycle, or -1
    value: Floats  # (period,)
    newest: Ints  # (1,): the newest tick with any value
    bounds: Floats  # the lowest and highest value seen


@implements(learn, Repeater)
def _learn(state: Repeater, history: History, now: int) -> None:
    for tick in range(history.changed[0], now + 1):
        value = read(history, tick, state.signal)
        point = season_point(history, tick, state.period, state.local)
        if not np.isnan(value) and tick >= state.latest[point]:
            state.latest[point] = tick
            state.value[point] = value
            state.newest[0] = max(state.newest[0], tick)
            state.bounds[LOW] = min(state.bounds[LOW], value)
            state.bounds[HIGH] = max(state.bounds[HIGH], value)


@inlined
def _squared_changes(state: Repeater, history: History, now: int, lag: int) -> tuple[float, float]:
    """The sum of the recent squared changes over `lag` ticks, and how many of them are known."""
    if lag > limits.HORIZON + state.period:  # the history does not go back so far
        return 0.0, 0.0
    values = history.values
    signal = unsigned(state.signal)
    total = 0.0
    count = 0
    for tick in range(max(now - ERRORS + 1, lag), now + 1):
        change = values[slot(values, tick), signal] - values[slot(values, tick - lag), signal]
        is_known = not np.isnan(change)
        total += where(is_known, change * change, 0.0)  # so the sum waits for no branch
        count += int(is_known)
    return total, float(count)


@inlined
def _scale(state: Repeater, total: float, count: float) -> float:
    """The scale of a forecast, from the sum of so many squared errors."""
    low = state.bounds[LOW]
    high = state.bounds[HIGH]
    if high < low:  # nothing has been read yet
        return 1.0
    prior_weight = 0.0
    if count < FEWEST_ERRORS:
        prior_weight = 1.0
    elif total == 0.0:
        prior_weight = STILL_WEIGHT
    prior_square = prior_weight * (high - low) ** 2 / RANGE_IN_DEVIATIONS**2
    return max(math.sqrt((total + prior_square) / (count + prior_weight)), least_scale(low, high))


@implements(predict, Repeater)
def _predict(state: Repeater, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    for j in range(horizons.size):
        point = season_point(history, now + horizons[j], state.period, state.local)
        if state.latest[point] < 0:  # the first cycle repeats the last value
            point = season_point(history, state.newest[0], state.period, state.local)
        total, count = _squared_changes(state, history, now, now + horizons[j] - state.latest[point])
        issue(out, row, j, 0, 1.0, state.value[point], _scale(state, total, count), max(count, FEWEST_ERRORS))


def _repeater(context: Context, target: str, period: int) -> Forecaster:
    state = Repeater(
        signal=context.signals.index(target),
        period=period,
        local=context.time.follows_clock(period),
        latest=np.full(period, -1),
        value=np.zeros(period),
        newest=np.full(1, -1),
        bounds=np.array([np.inf, -np.inf]),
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
