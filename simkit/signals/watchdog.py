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
LASTING, GROWING = 0.8, 1.15  # a swing over the one before it
SWINGS = 4.0  # that last, in an oscillation; one that grows counts double
DOUBLINGS, SLOWING = 4.0, 1.15  # of a diverging error, and by how much each may take longer than the last
CHATTER, CHATTER_MEMORY = 0.25, 50.0  # the mean move as a share of the range, and ticks


class Watchdog(NamedTuple):
    """A value for each output, but for the last three."""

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
    zeros = np.zeros(outputs)
    return Watchdog(zeros + np.nan, *[zeros] * 12, 0 * initial, initial, counter())  # type: ignore[call-arg, arg-type]


@inlined
def calm(watchdog: Watchdog) -> None:
    for i in range(watchdog.swings.size):
        watchdog.swings[i] = watchdog.doublings[i] = watchdog.last_peak[i] = 0.0
    watchdog.saturated[0] = 0


@inlined
def excuse_swings(watchdog: Watchdog) -> None:
    """Forget the swings so far. It still acts on an error that diverges, and on inputs that saturate or chatter."""
    for i in range(watchdog.swings.size):
        watchdog.swings[i] = 0.0


@inlined
def _oscillates(watchdog: Watchdog, i: int, error: float, band: float) -> bool:
    """Loads that come and go also make swings, but with rests between them."""
    if abs(error) < band:
        watchdog.inside[i] += 1.0
        return False
    if watchdog.inside[i] > RESTING * (watchdog.outside[i] + 1.0):
        watchdog.swings[i] = watchdog.peak[i] = watchdog.last_peak[i] = watchdog.outside[i] = 0.0
    if error * watchdog.peak[i] < 0.0:
        peak, last = abs(watchdog.peak[i]), watchdog.last_peak[i]
        lasting = peak > max(LASTING * last, 2.0 * band, watchdog.tolerated[i])
        watchdog.swings[i] = watchdog.swings[i] + 1.0 + (peak > GROWING * last > 0.0) if lasting else 0.0
        watchdog.last_peak[i], watchdog.peak[i], watchdog.outside[i] = peak, 0.0, 0.0
    watchdog.peak[i] = error if abs(error) > abs(watchdog.peak[i]) else watchdog.peak[i]
    watchdog.outside[i], watchdog.inside[i] = watchdog.outside[i] + 1.0, 0.0
    return bool(watchdog.swings[i] >= SWINGS)


@inlined
def _diverges(watchdog: Watchdog, i: int, error: float, band: float, now: int) -> bool:
    """The error doubles again and again, and ever no slower. After a load it would take longer each time."""
    if abs(error) < watchdog.mark[i] / 2:
        watchdog.mark[i], watchdog.doublings[i] = abs(error), 0.0
    elif abs(error) > 2.0 * max(watchdog.mark[i], band):
        time = now - watchdog.doubled[i]
        watchdog.doublings[i] = watchdog.doublings[i] + 1.0 if time <= SLOWING * watchdog.doubling_time[i] else 0.0
        watchdog.mark[i], watchdog.doubled[i], watchdog.doubling_time[i] = abs(error), now, time
    return bool(watchdog.doublings[i] >= DOUBLINGS)


@inlined
def watch(
    watchdog: Watchdog, sensors: Sensors, now: int, setpoints: Floats, held: Floats, limits: Actuators, patience: float
) -> int:
    """What is wrong with the loop, if anything. An input may be at its limit for `patience` ticks while the error
    grows."""
    reason, free = NO_REASON, 0
    for k in range(held.size):
        span = limits.high[k] - limits.low[k]
        free += min(held[k] - limits.low[k], limits.high[k] - held[k]) >= 1e-6 * min(span, 1e6)
        watchdog.mean_move[k] += (abs(held[k] - watchdog.previous[k]) - watchdog.mean_move[k]) / CHATTER_MEMORY
        watchdog.previous[k] = held[k]
        if watchdog.mean_move[k] > CHATTER * span:
            reason, watchdog.mean_move[k] = CHATTERS, 0.0
    watchdog.saturated[0] = watchdog.saturated[0] + 1 if free < min(held.size, setpoints.size) else 0
    for i in range(setpoints.size):
        error = setpoints[i] - sensors.value[i]
        if np.isnan(error) or sensors.clipped[i] != 0:  # a bound does not tell whether the error is growing
            continue
        band = BAND * max(sensors.noise[i], CLEANEST * max(sensors.high[i] - sensors.low[i], 3.0 * watchdog.step[i]))
        if not abs(setpoints[i] - watchdog.setpoint[i]) < band:
            watchdog.step[i] = abs(error if np.isnan(watchdog.setpoint[i]) else setpoints[i] - watchdog.setpoint[i])
            watchdog.swings[i] = watchdog.doublings[i] = watchdog.peak[i] = watchdog.last_peak[i] = 0.0
            watchdog.mark[i] = watchdog.entry[i] = abs(error)
        watchdog.setpoint[i] = setpoints[i]
        watchdog.entry[i] = watchdog.entry[i] if watchdog.saturated[0] > 1 else abs(error)
        if _oscillates(watchdog, i, error, band):
            reason = OSCILLATES
        elif _diverges(watchdog, i, error, band, now):
            reason = DIVERGES
        elif watchdog.saturated[0] > patience and abs(error) > 2.0 * (min(watchdog.entry[i], watchdog.step[i]) + band):
            reason = SATURATES
    return reason
