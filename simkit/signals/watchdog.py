"""Noticing that a loop is getting worse, from its readings alone and with no units."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import inlined
from simkit.interfaces.context import Actuators
from simkit.interfaces.modes import CHATTERS, DIVERGES, NO_REASON, OSCILLATES, SATURATES
from simkit.signals.sensors import Sensors

BAND = 6.0  # deviations of the noise, within which an error does not count
CLEANEST = 1e-3  # of the range of the readings: the least noise that a sensor is taken to have
RESTING = 3.0  # a spell inside the band that is this many times as long as the swing before it ends an oscillation
LASTING = 0.8  # a swing over the one before it, in an oscillation that does not die away
GROWING = 1.15  # the same, in one that grows
SWINGS = 4.0  # that last, in an oscillation; one that grows counts double


DOUBLINGS = 4.0  # of an error that diverges
SLOWING = 1.15  # by which each doubling may take longer than the last
CHATTER = 0.25  # the mean move of an input in a tick, as a share of its range
CHATTER_MEMORY = 50.0  # ticks
AT_LIMIT = 1e-6  # of an input's range
WIDEST_RANGE = 1e6  # that AT_LIMIT is taken of, so that an input with one limit has a tolerance too


class Watchdog(NamedTuple):
    """What is known of a loop's recent errors. Each field has a value for each output, but for the last three."""

    setpoint: Floats
    step: Floats  # the size of its last change
    peak: Floats  # of the error in this swing, with its sign
    last_peak: Floats  # the size of the one before
    outside: Floats  # ticks of this swing outside the band
    inside: Floats  # ticks since then
    swings: Floats
    tolerated: Floats  # an oscillation that learning again did not cure
    mark: Floats  # the error when it last doubled
    doubled: Floats  # the tick of that
    doubling_time: Floats
    doublings: Floats
    entry: Floats  # the error when an input reached its limit
    mean_move: Floats  # of each input
    previous: Floats  # each input at the last tick
    saturated: Ints  # ticks for which limits have left fewer free inputs than outputs


def new_watchdog(outputs: int, initial: Floats) -> Watchdog:
    return Watchdog(
        setpoint=np.full(outputs, np.nan),
        step=np.zeros(outputs),
        peak=np.zeros(outputs),
        last_peak=np.zeros(outputs),
        outside=np.zeros(outputs),
        inside=np.zeros(outputs),
        swings=np.zeros(outputs),
        tolerated=np.zeros(outputs),
        mark=np.zeros(outputs),
        doubled=np.zeros(outputs),
        doubling_time=np.zeros(outputs),
        doublings=np.zeros(outputs),
        entry=np.zeros(outputs),
        mean_move=np.zeros(initial.size),
        previous=initial,
        saturated=counter(),
    )


@inlined
def calm(watchdog: Watchdog) -> None:
    """Forget every sign of trouble, as after a change of controller."""
    for i in range(watchdog.swings.size):
        watchdog.swings[i] = 0.0
        watchdog.doublings[i] = 0.0
        watchdog.last_peak[i] = 0.0
    watchdog.saturated[0] = 0


@inlined
def excuse_swings(watchdog: Watchdog) -> None:
    """Forget the swings so far. It still acts on an error that diverges, and on inputs that saturate or chatter."""
    for i in range(watchdog.swings.size):
        watchdog.swings[i] = 0.0


@inlined
def _forget_swings(watchdog: Watchdog, i: int) -> None:
    watchdog.swings[i] = 0.0
    watchdog.peak[i] = 0.0
    watchdog.last_peak[i] = 0.0


@inlined
def _end_swing(watchdog: Watchdog, i: int, band: float) -> None:
    """Count the swing that has just ended, if it was not much smaller than the one before."""
    peak = abs(watchdog.peak[i])
    last_peak = watchdog.last_peak[i]
    is_lasting = peak > max(LASTING * last_peak, 2.0 * band, watchdog.tolerated[i])
    if not is_lasting:
        watchdog.swings[i] = 0.0
    elif peak > GROWING * last_peak > 0.0:
        watchdog.swings[i] += 2.0
    else:
        watchdog.swings[i] += 1.0
    watchdog.last_peak[i] = peak
    watchdog.peak[i] = 0.0
    watchdog.outside[i] = 0.0


@inlined
def _oscillates(watchdog: Watchdog, i: int, error: float, band: float) -> bool:
    """Whether the error swings without dying away. Loads that come and go also make swings, but with rests between."""
    if abs(error) < band:
        watchdog.inside[i] += 1.0
        return False
    has_rested = watchdog.inside[i] > RESTING * (watchdog.outside[i] + 1.0)
    if has_rested:
        _forget_swings(watchdog, i)
        watchdog.outside[i] = 0.0
    if error * watchdog.peak[i] < 0.0:
        _end_swing(watchdog, i, band)
    if abs(error) > abs(watchdog.peak[i]):
        watchdog.peak[i] = error
    watchdog.outside[i] += 1.0
    watchdog.inside[i] = 0.0
    return bool(watchdog.swings[i] >= SWINGS)


@inlined
def _diverges(watchdog: Watchdog, i: int, error: float, band: float, now: int) -> bool:
    """Whether the error doubles again and again, and no slower each time. After a load it would slow down."""
    if abs(error) < watchdog.mark[i] / 2:
        watchdog.mark[i] = abs(error)
        watchdog.doublings[i] = 0.0
    elif abs(error) > 2.0 * max(watchdog.mark[i], band):
        doubling_time = now - watchdog.doubled[i]
        if doubling_time <= SLOWING * watchdog.doubling_time[i]:
            watchdog.doublings[i] += 1.0
        else:
            watchdog.doublings[i] = 0.0
        watchdog.mark[i] = abs(error)
        watchdog.doubled[i] = now
        watchdog.doubling_time[i] = doubling_time
    return bool(watchdog.doublings[i] >= DOUBLINGS)


@inlined
def _chatters(watchdog: Watchdog, held: Floats, limits: Actuators) -> bool:
    """Whether an input has of late moved over much of its range at every tick."""
    chatters = False
    for k in range(held.size):
        move = abs(held[k] - watchdog.previous[k])
        watchdog.previous[k] = held[k]
        watchdog.mean_move[k] += (move - watchdog.mean_move[k]) / CHATTER_MEMORY
        if watchdog.mean_move[k] > CHATTER * (limits.high[k] - limits.low[k]):
            chatters = True
            watchdog.mean_move[k] = 0.0
    return chatters


@inlined
def _count_saturation(watchdog: Watchdog, held: Floats, limits: Actuators, outputs: int) -> None:
    free_inputs = 0
    for k in range(held.size):
        room = min(held[k] - limits.low[k], limits.high[k] - held[k])
        if room >= AT_LIMIT * min(limits.high[k] - limits.low[k], WIDEST_RANGE):
            free_inputs += 1
    if free_inputs < min(held.size, outputs):
        watchdog.saturated[0] += 1
    else:
        watchdog.saturated[0] = 0


@inlined
def _follow_setpoint(watchdog: Watchdog, i: int, setpoint: float, error: float, band: float) -> None:
    """Start afresh when the set point steps, since the error that follows is no sign of trouble."""
    change = abs(setpoint - watchdog.setpoint[i])
    is_first = np.isnan(change)
    if not change < band:
        watchdog.step[i] = abs(error) if is_first else change
        _forget_swings(watchdog, i)
        watchdog.doublings[i] = 0.0
        watchdog.mark[i] = abs(error)
        watchdog.entry[i] = abs(error)
    watchdog.setpoint[i] = setpoint


@inlined
def watch(
    watchdog: Watchdog,
    sensors: Sensors,
    now: int,
    setpoints: Floats,
    held: Floats,
    limits: Actuators,
    patience: float,
) -> int:
    """Return what is wrong with the loop, if anything.

    An input may be at its limit for `patience` ticks while the error grows.
    """
    reason = CHATTERS if _chatters(watchdog, held, limits) else NO_REASON
    _count_saturation(watchdog, held, limits, setpoints.size)
    for i in range(setpoints.size):
        error = setpoints[i] - sensors.value[i]
        if np.isnan(error) or sensors.clipped[i] != 0:  # a bound does not tell whether the error is growing
            continue
        reading_range = max(sensors.high[i] - sensors.low[i], 3.0 * watchdog.step[i])
        band = BAND * max(sensors.noise[i], CLEANEST * reading_range)
        _follow_setpoint(watchdog, i, setpoints[i], error, band)
        if watchdog.saturated[0] <= 1:
            watchdog.entry[i] = abs(error)

        has_grown = abs(error) > 2.0 * (min(watchdog.entry[i], watchdog.step[i]) + band)
        if _oscillates(watchdog, i, error, band):
            reason = OSCILLATES
        elif _diverges(watchdog, i, error, band, now):
            reason = DIVERGES
        elif watchdog.saturated[0] > patience and has_grown:
            reason = SATURATES
    return reason
