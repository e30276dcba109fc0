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

SUSPECT = 6.0  # standard deviations of the forecast, from which a reading is in doubt
SURPRISE = 3.0  # and from which it bears out one that is
WILD_TARGET = 1.0  # widths of the range seen so far, beyond it
WILD_INPUT = 3.0
ABSURD_TARGET = 30.0  # so far out, the forecast's own uncertainty is no excuse
PATTERN_COUNT = 3.0  # wild readings in turn that look alike, after which they are part of the signal
FIRST_READINGS = 8
EARLY_WIDENING = 20.0  # of the range until then, since so few readings show little of it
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
        values=values,
        raw=np.full((len(values), columns), np.nan),
        changed=counter(),
        held=np.zeros((columns, 8)),
        believed=np.array([-9.0, 0.0]),
        reached=counter(-1),
    )


@inlined
def screened(screen: Screen, history: History) -> History:
    """The history as the regression may see it."""
    return History(screen.values, screen.changed, history.event, history.clock_ticks, history.clock_shifts)


@inlined
def _beyond(lags: Lags, column: int, value: float) -> float:
    """How far a value is outside the range seen so far, in widths of that range and with a sign."""
    window = lags.window
    width = window.high[column] - window.low[column]
    if lags.readings[0] <= FIRST_READINGS:
        width *= EARLY_WIDENING
    return (value - bounded(window, column, value, 0.0)) / width if width > 0.0 else 0.0


@inlined
def _note_pattern(held: Floats, tick: int, value: float) -> None:
    """Count the wild readings that come at an even spacing, or often and with different values."""
    spacing = tick - held[DROPPED]
    is_alike = spacing == held[SPACING] or (spacing < RECURRING and value != held[DROPPED_VALUE])
    held[PATTERN] = held[PATTERN] + 1.0 if is_alike else 0.0
    held[DROPPED] = tick
    held[SPACING] = spacing
    held[DROPPED_VALUE] = value


@outlined
def _hold(screen: Screen, signal: int, column: int, tick: int, side: float) -> bool:
    """Note a reading that is odd on the `side` 1 or -1, or on none. Returns whether it is kept back."""
    held = screen.held[column]
    value = screen.raw[slot(screen.raw, tick), column]
    if side == 0.0 or side != held[SIDE] or held[RUN] == 0.0:  # it bears out no earlier one
        if side != 0.0:
            _note_pattern(held, tick, value)
        held[SINCE] = tick
        held[RUN] = abs(side) if held[PATTERN] < PATTERN_COUNT else 0.0
        held[SIDE] = side
        held[LAST] = value
        return held[RUN] > 0.0
    held[RUN] += 1.0
    longest_code = LONGEST_CODE if column == 0 else 2
    if value == held[LAST] and held[RUN] <= longest_code:
        return True
    for earlier in range(max(int(held[SINCE]), tick - len(screen.raw) // 2), tick):
        screen.values[slot(screen.raw, earlier), signal] = screen.raw[slot(screen.raw, earlier), column]
        screen.changed[0] = min(screen.changed[0], earlier)
    held[RUN] = 0.0
    held[PATTERN] = 0.0
    return False


@inlined
def admit(screen: Screen, lags: Lags, history: History, now: int) -> bool:
    """Pass on what has been delivered. Returns whether the newest target is still to be judged by its forecast."""
    window = lags.window
    is_doubtful = False
    is_new_tick = now > screen.reached[0]
    screen.reached[0] = now
    screen.changed[0] = history.changed[0]
    for tick in range(history.changed[0], now + 1):
        row = slot(screen.raw, tick)
        for column in range(window.source.size):
            signal = window.source[column]
            value = read(history, tick, signal)
            if value == screen.raw[row, column] and not (is_new_tick and tick == now):
                continue
            screen.raw[row, column] = value
            screen.values[row, signal] = value
            if np.isnan(value) or lags.readings[0] < 2 or (column == 0 and lags.design.transform):
                continue
            beyond = _beyond(lags, column, value)
            is_waiting = screen.held[column, RUN] > 0.0
            if column == 0 and tick == now:
                is_doubtful = is_waiting or abs(beyond) > WILD_TARGET or screen.believed[0] == now - 1
                screen.values[row, signal] = np.nan if is_doubtful else value
            elif is_waiting or abs(beyond) > WILD_INPUT:
                is_odd = abs(beyond) > (WILD_TARGET if is_waiting else WILD_INPUT)
                side = math.copysign(1.0, beyond) if is_odd else 0.0
                screen.values[row, signal] = np.nan if _hold(screen, signal, column, tick, side) else value
    return is_doubtful


@outlined
def judge(screen: Screen, lags: Lags, now: int, theta: Floats, noise: float, variance: float) -> None:
    """Pass on the newest target or keep it back, given the forecast of it that is in the window."""
    window = lags.window
    signal = window.source[0]
    row = slot(screen.raw, now)
    value = screen.raw[row, 0]
    screen.changed[0] = now
    error = value - window.value[slot(window.value, now), 0]
    if screen.believed[0] == now - 1:
        error_without = error  # had the last surprise not been believed
        for j in range(theta.size):
            if lags.design.column[j] == 0 and lags.design.lag[j] == 1:
                error_without += theta[j] * screen.believed[1]
        if abs(error_without) < 0.5 * abs(error) and error * error > SURPRISE**2 * noise:
            screen.values[slot(screen.raw, now - 1), signal] = np.nan
            screen.changed[0] = now - 1
            error = error_without
    beyond = abs(_beyond(lags, 0, value))
    is_waiting = screen.held[0, RUN] > 0.0
    deviations = SURPRISE if is_waiting else SUSPECT
    is_unlikely = error * error > deviations**2 * variance or beyond > ABSURD_TARGET
    is_odd = is_unlikely and (is_waiting or beyond > WILD_TARGET)
    if not _hold(screen, signal, 0, now, math.copysign(1.0, error) if is_odd else 0.0):
        screen.values[row, signal] = value
