"""A controller's view of its sensors. A reading that is wild or frozen is turned into a missing one."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import History, read, slot
from simkit.signals.wild_readings import Gate, admits, nearest_turn, new_gate

NOISE_MEMORY = 200.0  # readings
ROUGHNESS = 1.95  # the mean size of the second difference of white noise, in deviations
CLIPPED = 4.0  # times the roughness, at most, that a second difference counts for, so that a step is no noise
FIRST_READINGS = 6.0  # before the roughness is known
ROUNDING = 3.5  # a sensor's resolution, over the deviation of its rounding
# A reading is not wild if it moves by no more than these shares of the error and of the range seen so far.
OF_ERROR, OF_RANGE = 1.5, 0.2
NOISELESS = 1e-4  # of the size of the readings; a sensor as clean as this may also move by OF_RANGE of that size
ROUNDOFF = 1e-9  # of a reading's size
RECENT_MEMORY = 5.0  # readings
COMMON_REPEAT, RAREST_REPEAT = 0.25, 0.03  # chances; a repeat that is likelier than the first is no evidence
FROZEN = 14.0  # minus the logarithm of the chance of a run of repeats: about one in a million


class Sensors(NamedTuple):
    """A value for each output."""

    screened: bool  # whether wild and frozen readings are looked for
    turns: Setting[Floats]  # a whole turn if it is an angle, which is then unwrapped, and otherwise 0
    gate: Gate
    fresh: Floats  # the reading that was believed at this tick, or NaN
    value: Floats  # the newest that was believed
    sent: Floats  # the tick at which that was sent
    judged: Floats  # the same for the newest of all
    gap: Floats  # ticks between the last two that were believed
    usual_gap: Floats  # the shorter of the last two of those
    change: Floats  # between those, in a tick
    roughness: Floats
    resolution: Floats  # the smallest change
    recent: Floats  # the mean size of the last few changes
    stillness: Floats  # the evidence that it has frozen
    noise: Floats  # its deviation
    low: Floats
    high: Floats


def new_sensors(turns: Floats, screened: bool) -> Sensors:
    zeros = 0 * turns
    never, unknown = zeros - 1, zeros + np.nan
    extremes = zeros + np.inf, zeros - np.inf
    watched = zeros, zeros, zeros + np.inf, zeros, zeros, zeros + 1e-100, *extremes
    return Sensors(
        screened, turns, new_gate(turns.size), unknown, unknown, never, never, zeros + 1, zeros + 1, *watched
    )


@inlined
def is_frozen(sensors: Sensors, k: int) -> bool:
    return bool(sensors.stillness[k] > FROZEN)


@inlined
def _is_live(sensors: Sensors, k: int, change: float) -> bool:
    """A repeat is suspect if this sensor seldom repeats, and has of late moved by far more than it can resolve."""
    if change != 0.0:
        sensors.stillness[k] = 0.0
        return True
    resolution = max(sensors.resolution[k], ROUNDOFF * max(abs(sensors.low[k]), abs(sensors.high[k])))
    chance = max(sensors.gate.repeating[k], resolution / (sensors.recent[k] + 1e-300) / 2, RAREST_REPEAT)
    sensors.stillness[k] -= math.log(chance) if chance < COMMON_REPEAT else 0.0
    return not is_frozen(sensors, k)


@inlined
def _allowance(sensors: Sensors, k: int, setpoint: float, size: float) -> float:
    extent = size if sensors.noise[k] < NOISELESS * size else sensors.high[k] - sensors.low[k]
    return max(OF_ERROR * abs(setpoint - sensors.value[k]), OF_RANGE * extent)


@inlined
def _believe(sensors: Sensors, k: int, tick: int, value: float) -> None:
    count = sensors.gate.believed[k]  # of changes
    if not np.isnan(sensors.value[k]):
        sensors.usual_gap[k], sensors.gap[k] = min(sensors.gap[k], tick - sensors.sent[k]), tick - sensors.sent[k]
        moved = value - sensors.value[k]
        bend = abs(moved - sensors.change[k] * sensors.gap[k])
        bend = min(bend, CLIPPED * sensors.roughness[k]) if count > FIRST_READINGS and sensors.roughness[k] else bend
        sensors.roughness[k] += (bend - sensors.roughness[k]) / min(count - 1.0, NOISE_MEMORY) if count > 1.0 else 0.0
        if moved != 0.0:
            sensors.resolution[k] = min(sensors.resolution[k], abs(moved))
            sensors.recent[k] += (abs(moved) - sensors.recent[k]) / RECENT_MEMORY
        sensors.change[k] = moved / sensors.gap[k]
    rounding = sensors.resolution[k] / ROUNDING if sensors.resolution[k] < np.inf else 0.0
    sensors.noise[k] = max(sensors.roughness[k] / ROUGHNESS, rounding, ROUNDOFF * abs(value), 1e-100)
    sensors.low[k], sensors.high[k] = min(sensors.low[k], value), max(sensors.high[k], value)
    sensors.fresh[k], sensors.value[k], sensors.sent[k] = value, value, tick


@outlined
def _overtaken(sensors: Sensors, k: int, value: float) -> float:
    """A reading that comes after a newer one serves only to learn from. It must lie near those seen so far."""
    near = abs(value - sensors.value[k]) <= 2.0 * (sensors.high[k] - sensors.low[k])
    return value if near or not sensors.screened else np.nan


@inlined
def take_readings(sensors: Sensors, history: History, now: int, setpoints: Floats, trusting: bool) -> None:
    """Judge what has been delivered, and put NaN in the history in place of what is not believed."""
    for k in range(setpoints.size):
        sensors.fresh[k] = np.nan
        for tick in range(history.changed[0], now + 1):
            value, last = nearest_turn(read(history, tick, k), sensors.value[k], sensors.turns[k]), sensors.value[k]
            if np.isnan(value) or tick == sensors.judged[k]:
                continue
            if tick < sensors.judged[k]:
                value = _overtaken(sensors, k, value)
            else:
                size, usual = max(abs(sensors.low[k]), abs(sensors.high[k])), sensors.gate.usual[k]
                allowance = _allowance(sensors, k, setpoints[k], size) if sensors.screened and not trusting else np.inf
                wandered, sensors.judged[k] = usual * math.sqrt(tick - sensors.sent[k]), tick
                if np.isnan(last) or (
                    (_is_live(sensors, k, value - last) or not sensors.screened)
                    and admits(sensors.gate, k, value, value - last, wandered, allowance, size)
                ):
                    _believe(sensors, k, tick, value)
                else:
                    value = np.nan
            history.values[slot(history.values, tick), k] = value
