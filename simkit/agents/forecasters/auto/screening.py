"""Keeping wild readings out of a regression.

A reading that is far beyond all before it is taken for missing. If the next bears it out, it is delivered late. A
milder surprise is believed, and withdrawn if the next reading is better explained without it.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import Lags
from simkit.agents.forecasters.arx.window import bounded
from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read, ring_size, slot

SUSPECT, SURPRISE = 6.0, 3.0  # deviations of the forecast
WILD_TARGET, WILD_INPUT = 1.0, 3.0  # widths of the range seen so far, beyond it
FIRST_READINGS = 8
LONGEST_CODE = 4  # readings of the target; a faulty sensor repeats one number, which a live plant does not
RECURRING = 500  # ticks; wild readings that come again and again within this are part of the signal

# Of the readings that are held: the first tick, how many, their side and the last value. Then, of those dropped
# before: the tick, the ticks since the one before it, the value, and how many in turn have looked like a pattern.
SINCE, RUN, SIDE, LAST, DROPPED, SPACING, DROPPED_VALUE, PATTERN = range(8)


class Screen(NamedTuple):
    values: Floats  # (slots, signals), a ring: what the regression may see
    raw: Floats  # (slots, the window's signals): what was delivered
    changed: Ints
    held: Floats  # (the window's signals, 8)
    believed: Floats  # the tick and the error of a surprise that may be withdrawn
    reached: Ints


def new_screen(context: Context, columns: int) -> Screen:
    values = np.full((ring_size(context.links.max_delay + LONGEST_CODE), len(context.signals)), np.nan)
    return Screen(
        values,
        np.full((len(values), columns), np.nan),
        counter(),
        np.zeros((columns, 8)),
        np.array([-9.0, 0.0]),
        counter(-1),
    )


@inlined
def screened(screen: Screen, history: History) -> History:
    return History(screen.values, screen.changed, history.event, history.clock_ticks, history.clock_shifts)


@inlined
def _beyond(lags: Lags, column: int, value: float) -> float:
    """In widths of the range seen so far, with a sign. The first few readings show little of that range."""
    window = lags.window
    width = (window.high[column] - window.low[column]) * (1.0 if lags.readings[0] > FIRST_READINGS else 20.0)
    return (value - bounded(window, column, value, 0.0)) / width if width > 0.0 else 0.0


@outlined
def _hold(screen: Screen, signal: int, column: int, tick: int, side: float) -> bool:
    """Note a reading that is odd on this side, or on none. Returns whether it is kept back."""
    held, value = screen.held[column], screen.raw[slot(screen.raw, tick), column]
    if side == 0.0 or side != held[SIDE] or held[RUN] == 0.0:
        if side != 0.0:
            spacing = tick - held[DROPPED]
            alike = spacing == held[SPACING] or (spacing < RECURRING and value != held[DROPPED_VALUE])
            held[PATTERN] = held[PATTERN] + 1.0 if alike else 0.0
            held[DROPPED], held[SPACING], held[DROPPED_VALUE] = tick, spacing, value
        held[SINCE], held[RUN], held[SIDE], held[LAST] = tick, abs(side) * (held[PATTERN] < 3.0), side, value
        return held[RUN] > 0.0
    held[RUN] += 1.0
    if value == held[LAST] and held[RUN] <= (LONGEST_CODE if column == 0 else 2):
        return True
    for earlier in range(max(int(held[SINCE]), tick - len(screen.raw) // 2), tick):
        screen.values[slot(screen.raw, earlier), signal] = screen.raw[slot(screen.raw, earlier), column]
        screen.changed[0] = min(screen.changed[0], earlier)
    held[RUN] = held[PATTERN] = 0.0
    return False


@inlined
def admit(screen: Screen, lags: Lags, history: History, now: int) -> bool:
    """Pass on what has been delivered. Returns whether the newest target is still to be judged by its forecast."""
    window, doubtful, fresh = lags.window, False, now > screen.reached[0]
    screen.reached[0], screen.changed[0] = now, history.changed[0]
    for tick in range(history.changed[0], now + 1):
        at = slot(screen.raw, tick)
        for column in range(window.source.size):
            signal = window.source[column]
            value = read(history, tick, signal)
            if value == screen.raw[at, column] and not (fresh and tick == now):
                continue
            screen.raw[at, column] = screen.values[at, signal] = value
            if np.isnan(value) or lags.readings[0] < 2 or (column == 0 and lags.design.transform):
                continue
            beyond, waiting = _beyond(lags, column, value), screen.held[column, RUN] > 0.0
            if column == 0 and tick == now:
                doubtful = waiting or abs(beyond) > WILD_TARGET or screen.believed[0] == now - 1
                screen.values[at, signal] = np.nan if doubtful else value
            elif waiting or abs(beyond) > WILD_INPUT:
                side = math.copysign(1.0 * (abs(beyond) > (WILD_TARGET if waiting else WILD_INPUT)), beyond)
                screen.values[at, signal] = np.nan if _hold(screen, signal, column, tick, side) else value
    return doubtful


@outlined
def judge(screen: Screen, lags: Lags, now: int, theta: Floats, noise: float, variance: float) -> None:
    """Pass on the newest target or keep it back, given the forecast of it that is in the window."""
    window, signal, at = lags.window, lags.window.source[0], slot(screen.raw, now)
    value, screen.changed[0] = screen.raw[at, 0], now
    error = value - window.value[slot(window.value, now), 0]
    if screen.believed[0] == now - 1:
        without = error
        for j in range(theta.size):
            without += theta[j] * screen.believed[1] * (lags.design.column[j] == 0 and lags.design.lag[j] == 1)
        if abs(without) < 0.5 * abs(error) and error * error > SURPRISE**2 * noise:
            screen.values[slot(screen.raw, now - 1), signal], screen.changed[0], error = np.nan, now - 1, without
    beyond, waiting = abs(_beyond(lags, 0, value)), screen.held[0, RUN] > 0.0
    odd = error * error > (SURPRISE if waiting else SUSPECT) ** 2 * variance or beyond > 30.0 * WILD_TARGET
    odd &= waiting or beyond > WILD_TARGET
    if not _hold(screen, signal, 0, now, math.copysign(1.0 * odd, error)):
        screen.values[at, signal] = value
