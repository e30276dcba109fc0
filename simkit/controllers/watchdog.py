"""Noticing that a loop is getting worse, from its readings alone and with no units."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import inlined
from simkit.interfaces.context import Actuators
from simkit.interfaces.history import History, newest, read

PROBING, IN_CHARGE, FALLEN_BACK = range(3)
BAND = 6.0  # deviations of the noise, within which an error does not count
SWINGS = 4  # of an oscillation that does not die down


class Sensors(NamedTuple):
    """A value for each output."""

    fresh: Floats  # this tick's reading, or NaN
    value: Floats  # the newest
    tick: Floats  # its own
    change: Floats
    seen: Floats  # how many
    roughness: Floats  # the mean size of the change of the change
    quantum: Floats  # the smallest change
    low: Floats
    high: Floats
    noise: Floats  # its deviation
    doubted: Floats  # 1 if the last reading was held back


def new_sensors(outputs: int) -> Sensors:
    return Sensors(*np.outer([np.nan, np.nan, -1, 0, 0, 0, np.inf, np.inf, -np.inf, 0, 0], np.ones(outputs)))


@inlined
def take_readings(sensors: Sensors, history: History, now: int) -> None:
    """A late reading counts as of now, so that its lateness is dead time. A wild one counts when the next confirms
    it."""
    for i in range(sensors.value.size):
        tick, sensors.fresh[i] = newest(history, now, i, 1), np.nan
        if tick <= sensors.tick[i]:
            continue
        value, seen, sensors.tick[i] = read(history, tick, i), sensors.seen[i], tick
        change = value - sensors.value[i] if seen else 0.0
        wild = seen > 20 and abs(change) > 4.0 * (sensors.high[i] - sensors.low[i]) + 50.0 * sensors.noise[i] > 0.0
        sensors.doubted[i] = wild and not sensors.doubted[i]
        if sensors.doubted[i]:
            continue
        if seen > 1:
            bend = abs(change - sensors.change[i])
            bend = min(bend, 4.0 * sensors.roughness[i]) if seen > 6 and sensors.roughness[i] else bend
            sensors.roughness[i] += (bend - sensors.roughness[i]) / min(seen - 1, 200.0)
        sensors.quantum[i] = min(sensors.quantum[i], abs(change)) if change else sensors.quantum[i]
        sensors.low[i], sensors.high[i] = min(sensors.low[i], value), max(sensors.high[i], value)
        sensors.fresh[i], sensors.value[i], sensors.change[i], sensors.seen[i] = value, value, change, seen + 1
        rounding = sensors.quantum[i] / 3.5 if sensors.quantum[i] < np.inf else 0.0
        sensors.noise[i] = max(sensors.roughness[i] / 1.95, rounding, 1e-9 * abs(value), 1e-100)


class Watch(NamedTuple):
    """A value for each output, but for the last three."""

    setpoint: Floats
    step: Floats  # the size of its last change
    peak: Floats  # of the error in this swing, with its sign
    last_peak: Floats  # the size of the one before
    outside: Floats  # ticks of this swing outside the band
    inside: Floats  # ticks since then
    swings: Floats
    borne: Floats  # an oscillation that learning again did not cure
    mark: Floats  # the error when it last doubled
    doubled: Floats  # the tick of that
    doubling_time: Floats
    doublings: Floats
    entry: Floats  # the error when an input reached its limit
    good: Floats  # (inputs,): their mean while the errors were small
    chatter: Floats  # (inputs,): the mean move
    previous: Floats  # (inputs,)
    stuck: Ints  # ticks for which an input has been at its limit


def new_watch(outputs: int, limits: Actuators) -> Watch:
    zeros = np.zeros(outputs)
    return Watch(zeros + np.nan, *[zeros] * 12, limits.initial, 0 * limits.initial, limits.initial, counter())  # type: ignore[call-arg, arg-type]


@inlined
def calm(watch: Watch) -> None:
    for i in range(watch.swings.size):
        watch.swings[i] = watch.doublings[i] = watch.last_peak[i] = 0.0
    watch.stuck[0] = 0


@inlined
def _oscillates(watch: Watch, i: int, error: float, band: float) -> bool:
    """Loads that come and go also make swings, but with rests between them."""
    if abs(error) < band:
        watch.inside[i] += 1.0
        return False
    if watch.inside[i] > 3.0 * watch.outside[i] + 2.0:
        watch.swings[i] = watch.peak[i] = watch.last_peak[i] = watch.outside[i] = 0.0
    if error * watch.peak[i] < 0.0:
        lasting = abs(watch.peak[i]) > max(0.8 * watch.last_peak[i], 2.0 * band, watch.borne[i])
        watch.swings[i] = watch.swings[i] + 1.0 if lasting else 0.0
        watch.last_peak[i], watch.peak[i], watch.outside[i] = abs(watch.peak[i]), 0.0, 0.0
    watch.peak[i] = error if abs(error) > abs(watch.peak[i]) else watch.peak[i]
    watch.outside[i], watch.inside[i] = watch.outside[i] + 1.0, 0.0
    return bool(watch.swings[i] >= SWINGS)


@inlined
def _diverges(watch: Watch, i: int, error: float, band: float, now: int) -> bool:
    """The error doubles again and again, and ever no slower. After a load it would take longer each time."""
    if abs(error) < watch.mark[i] / 2:
        watch.mark[i], watch.doublings[i] = abs(error), 0.0
    elif abs(error) > max(2.0 * watch.mark[i], 3.0 * band):
        time = now - watch.doubled[i]
        watch.doublings[i] = watch.doublings[i] + 1.0 if time <= 1.15 * watch.doubling_time[i] else 0.0
        watch.mark[i], watch.doubled[i], watch.doubling_time[i] = abs(error), now, time
    return bool(watch.doublings[i] >= 4)


@inlined
def is_worse(
    watch: Watch, sensors: Sensors, now: int, setpoints: Floats, held: Floats, limits: Actuators, patience: int
) -> bool:
    """It oscillates or diverges, or the error has grown while an input was at its limit for `patience` ticks."""
    worse, settled, limited = False, True, False
    for k in range(held.size):
        limited |= min(held[k] - limits.low[k], limits.high[k] - held[k]) < 1e-6 * min(
            limits.high[k] - limits.low[k], 1e6
        )
        watch.chatter[k] += (abs(held[k] - watch.previous[k]) - watch.chatter[k]) / 50
        watch.previous[k] = held[k]
    watch.stuck[0] = watch.stuck[0] + 1 if limited else 0
    for i in range(setpoints.size):
        error = setpoints[i] - sensors.value[i]
        if np.isnan(error):
            continue
        band = BAND * max(sensors.noise[i], 1e-3 * (sensors.high[i] - sensors.low[i]), 3e-3 * watch.step[i])
        if not abs(setpoints[i] - watch.setpoint[i]) < band:
            watch.step[i] = abs(error if np.isnan(watch.setpoint[i]) else setpoints[i] - watch.setpoint[i])
            watch.swings[i] = watch.doublings[i] = 0.0
            watch.mark[i] = watch.entry[i] = abs(error)
        watch.setpoint[i], watch.entry[i] = setpoints[i], watch.entry[i] if watch.stuck[0] > 1 else abs(error)
        worse |= _oscillates(watch, i, error, band) or _diverges(watch, i, error, band, now)
        worse |= watch.stuck[0] > patience and abs(error) > 2.0 * min(watch.entry[i], watch.step[i]) + 3.0 * band
        settled &= abs(error) < band
    for k in range(held.size if settled else 0):
        watch.good[k] += (held[k] - watch.good[k]) / 20
    return worse


class Journal(NamedTuple):
    """When the phase changed: the first few times, and the latest."""

    phase: Ints
    entries: Ints  # (some, 2): the tick and the new phase
    length: Ints


def new_journal() -> Journal:
    return Journal(counter(PROBING), np.zeros((8, 2), np.int64), counter())


@inlined
def enter(journal: Journal, now: int, phase: int) -> None:
    if phase != journal.phase[0]:
        at = min(max(journal.length[0], 0), len(journal.entries) - 1)
        journal.entries[at, 0], journal.entries[at, 1] = now, phase
        journal.phase[0], journal.length[0] = phase, journal.length[0] + 1
