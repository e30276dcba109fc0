"""A controller's view of its sensors. A reading that is wild or frozen is turned into a missing one.

A sensor at the end of its range repeats itself as a frozen one does. Its reading is a bound on the true value, and is
believed. `core/simulation/sensor_monitor.py` tells it from a sensor that has failed there.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import History, read, slot
from simkit.signals.repeats import repeat_surprise
from simkit.signals.wild_readings import WILD, Gate, admits, nearest_turn, new_gate

NOISE_MEMORY = 200.0  # readings
ROUGHNESS = 1.95  # the mean size of the second difference of white noise, in deviations
CLIPPED = 4.0  # times the roughness, at most, that a second difference counts for, so that a step is no noise
FIRST_READINGS = 6.0  # before the roughness is known
ROUNDING = 3.5  # a sensor's resolution, over the deviation of its rounding
# A reading is not wild if it moves by no more than these shares of the error and of the range seen so far.
OF_ERROR = 1.5
OF_RANGE = 0.2
NOISELESS = 1e-4  # of the size of the readings; a sensor as clean as this may also move by OF_RANGE of that size
ROUNDOFF = 1e-9  # of a reading's size
RECENT_MEMORY = 5.0  # readings
COMMON_REPEAT = 0.25  # the chance of a repeat, above which one is no evidence
FROZEN = 14.0  # minus the logarithm of the chance of a run of repeats: about one in a million
REVERSAL_MEMORY = 20.0  # readings
ROUNDING_BEND = 2.5  # resolutions; rounding a smooth signal gives second differences of up to 2
NOISY = 0.2  # the share of second differences that reverse; white noise gives 0.73, and a smooth signal next to none
DEAD_STOP = 1000.0  # resolutions; a plant with a lag does not come to rest within a tick from such a speed
NOISY_MOVE = 3.0  # deviations of the noise, which may account for this much of a single move
# A set point keeps this far from an end of the range: in deviations of the noise, and as a share of the readings.
CLEARANCE = 3.0
LEAST_CLEARANCE = 1e-3
OFF_GRID = 0.05  # of the resolution; a quantised reading moves by whole multiples of that
HIDDEN_SPEED = 0.5  # deviations in a reading, by which the noise may make the trend look slower than it is


class Sensors(NamedTuple):
    """A value for each output."""

    screened: bool  # whether wild and frozen readings are looked for
    turns: Setting[Floats]  # a whole turn if it is an angle, which is then unwrapped, and otherwise 0
    bottom: Setting[Floats]  # of its range, as the user gave it, or NaN
    top: Setting[Floats]
    largest_jump: Floats  # that the plant can make in a tick, or 0 if that is not known
    fall_time: Floats  # ticks that a load needs to take the whole reading away, or NaN if a model bounds the jump
    stops_dead: Ints  # whether the plant can come to rest within a tick, as a pure delay or an integrator can
    gate: Gate
    fresh: Floats  # the reading that was believed at this tick, or NaN
    value: Floats  # the newest that was believed
    sent: Floats  # the tick at which that was sent
    judged: Floats  # the same for the newest of all
    gap: Floats  # ticks between the last two that were believed
    usual_gap: Floats  # the shorter of the last two of those
    change: Floats  # between those, in a tick
    last_move: Floats  # the last change that was not 0
    last_step: Floats  # the same in a tick, between any two readings in turn, believed or not
    last_bend: Floats  # that, less the one before it
    reversals: Floats  # the recent share of those that changed sign, by more than rounding explains
    roughness: Floats
    resolution: Floats  # the smallest change
    recent: Floats  # the mean size of the last few changes
    trend: Floats  # their mean
    stillness: Floats  # the evidence that it has stuck
    clipped: Ints  # whether it has stuck at what may be the end of its range
    revisited: Ints  # whether it has come back to exactly its highest or lowest value, as it does at a true end
    unresponsive: Ints  # whether it has stayed as it is for longer than the plant could have
    lowest_setpoint: Floats  # that it can show an error on both sides of, once it has been seen to end there
    highest_setpoint: Floats
    noise: Floats  # its deviation
    low: Floats
    high: Floats


def new_sensors(turns: Floats, screened: bool, bottom: Floats, top: Floats) -> Sensors:
    """Sensors that have given no reading yet."""
    count = turns.size
    return Sensors(
        screened=screened,
        turns=turns,
        bottom=bottom,
        top=top,
        largest_jump=np.zeros(count),
        fall_time=np.ones(count),
        stops_dead=np.zeros(count, np.int64),
        gate=new_gate(count),
        fresh=np.full(count, np.nan),
        value=np.full(count, np.nan),
        sent=np.full(count, -1.0),
        judged=np.full(count, -1.0),
        gap=np.ones(count),
        usual_gap=np.ones(count),
        change=np.zeros(count),
        last_move=np.zeros(count),
        last_step=np.zeros(count),
        last_bend=np.zeros(count),
        reversals=np.zeros(count),
        roughness=np.zeros(count),
        resolution=np.full(count, np.inf),
        recent=np.zeros(count),
        trend=np.zeros(count),
        stillness=np.zeros(count),
        clipped=np.zeros(count, np.int64),
        revisited=np.zeros(count, np.int64),
        unresponsive=np.zeros(count, np.int64),
        lowest_setpoint=np.full(count, -np.inf),
        highest_setpoint=np.full(count, np.inf),
        noise=np.full(count, 1e-100),
        low=np.full(count, np.inf),
        high=np.full(count, -np.inf),
    )


@inlined
def is_stuck(sensors: Sensors, k: int) -> bool:
    """Whether the reading has repeated itself for longer than one that follows the plant would."""
    return bool(sensors.stillness[k] > FROZEN)


@inlined
def is_frozen(sensors: Sensors, k: int) -> bool:
    """Whether the reading stands still, and is not believed."""
    return bool(sensors.unresponsive[k] != 0 or (is_stuck(sensors, k) and sensors.clipped[k] == 0))


@inlined
def size_of(sensors: Sensors, k: int) -> float:
    """The largest magnitude of any reading so far."""
    return float(max(abs(sensors.low[k]), abs(sensors.high[k])))


@inlined
def resolution_of(sensors: Sensors, k: int) -> float:
    """The smallest change that the sensor is known to show. It is infinite until the reading has changed."""
    return float(max(sensors.resolution[k], ROUNDOFF * size_of(sensors, k)))


@inlined
def approach_speed(sensors: Sensors, k: int) -> float:
    """How far the output may have been moving in a tick when its reading last changed."""
    move_before = sensors.last_move[k] - sensors.last_bend[k]
    sudden = max(abs(sensors.last_move[k]), abs(move_before)) - NOISY_MOVE * sensors.noise[k]
    sustained = abs(sensors.trend[k]) + HIDDEN_SPEED * sensors.noise[k]
    return float(max(sudden, sustained) / sensors.usual_gap[k])


@inlined
def _believable_jump(sensors: Sensors, k: int) -> float:
    return float(max(sensors.largest_jump[k], OF_RANGE * size_of(sensors, k)) * sensors.usual_gap[k])


@inlined
def _believable_jump_to_end(sensors: Sensors, k: int, end: float, setpoint: float) -> float:
    """The largest jump to an end of the range. Less is believed of a fall, since that turns a heater up."""
    jump = _believable_jump(sensors, k)
    if end >= setpoint:
        return jump
    if np.isnan(sensors.fall_time[k]):
        fall = sensors.largest_jump[k]
    elif end >= 0.0:
        fall = size_of(sensors, k) / sensors.fall_time[k]
    else:
        return jump  # the size of a signal that takes either sign says nothing of its range
    return float(min(jump, fall * sensors.usual_gap[k] + WILD * sensors.noise[k]))


@inlined
def _is_outermost(sensors: Sensors, k: int, value: float, setpoint: float) -> bool:
    """Whether no reading can be further from the set point on this side, or if that is not known, none has been."""
    top = sensors.high[k] if np.isnan(sensors.top[k]) else sensors.top[k]
    bottom = sensors.low[k] if np.isnan(sensors.bottom[k]) else sensors.bottom[k]
    return bool((value >= top and value >= setpoint) or (value <= bottom and value <= setpoint))


@inlined
def is_known_end(sensors: Sensors, k: int) -> bool:
    """Whether the newest reading is a given end of the range, or an extreme that it has come back to exactly."""
    value = sensors.value[k]
    return bool(sensors.revisited[k] != 0 or value >= sensors.top[k] or value <= sensors.bottom[k])


@inlined
def visible_setpoint(sensors: Sensors, k: int, setpoint: float) -> float:
    """The set point, moved just inside the range if it is at an end. There, an error outwards would read as none."""
    if sensors.low[k] <= setpoint <= sensors.high[k]:
        return float(min(max(setpoint, sensors.lowest_setpoint[k]), sensors.highest_setpoint[k]))
    return setpoint


@inlined
def _is_off_grid(sensors: Sensors, k: int, move: float) -> bool:
    """Whether a quantised sensor could not have made this move."""
    steps = abs(move) / resolution_of(sensors, k)
    return bool(abs(steps - np.rint(steps)) > OFF_GRID)


@outlined
def _keep_clear_of_end(sensors: Sensors, k: int, setpoint: float) -> None:
    """Note an end of the range that is at the set point, if the newest reading proves one.

    A reading that is not quantised does not return to exactly the same extreme by chance, and nor does it land
    or freeze on exactly the set point.
    """
    value = sensors.value[k]
    noise = sensors.roughness[k] / ROUGHNESS
    clearance = max(CLEARANCE * noise, LEAST_CLEARANCE * (sensors.high[k] - sensors.low[k]))
    move_before = sensors.last_move[k] - sensors.last_bend[k]
    unquantised = _is_off_grid(sensors, k, sensors.last_move[k]) or _is_off_grid(sensors, k, move_before)
    if value == setpoint and (sensors.clipped[k] != 0 or (unquantised and sensors.stops_dead[k] == 0)):
        sensors.revisited[k] = 1
    elif not unquantised or sensors.revisited[k] == 0 or abs(setpoint - value) > clearance:
        return
    if value == sensors.high[k] and sensors.highest_setpoint[k] == np.inf:
        sensors.highest_setpoint[k] = value - clearance
    if value == sensors.low[k] and sensors.lowest_setpoint[k] == -np.inf:
        sensors.lowest_setpoint[k] = value + clearance


@inlined
def may_be_bound(sensors: Sensors, k: int, setpoint: float) -> bool:
    """Whether the newest reading may be the end of the sensor's range, with the true value beyond it.

    The plant must have been able to get there. And the set point must be inside the range, since acting on a bound
    that falls short of it would only drive the plant further out of sight.
    """
    believable = _believable_jump_to_end(sensors, k, sensors.value[k], setpoint)
    reached_gradually = abs(sensors.last_move[k]) <= believable
    return bool(reached_gradually and _is_outermost(sensors, k, sensors.value[k], setpoint))


@inlined
def _is_at_end_by_setpoint(sensors: Sensors, k: int) -> bool:
    at_top = sensors.value[k] == sensors.high[k] and sensors.highest_setpoint[k] < np.inf
    at_bottom = sensors.value[k] == sensors.low[k] and sensors.lowest_setpoint[k] > -np.inf
    return bool(at_top or at_bottom)


@inlined
def _repeat_evidence(sensors: Sensors, k: int) -> float:
    """Minus the logarithm of the chance that a working sensor repeats its reading, or 0 if that is common.

    It is rare only behind noise that the sensor resolves, or when the plant was moving too fast to have stopped.
    """
    if _is_at_end_by_setpoint(sensors, k):
        return math.log(2.0)  # half of the noise is cut off there
    resolution = resolution_of(sensors, k)
    noisy = sensors.reversals[k] > NOISY and abs(sensors.last_move[k]) > ROUNDOFF * size_of(sensors, k)
    moving_fast = abs(sensors.last_move[k]) > DEAD_STOP * resolution and sensors.stops_dead[k] == 0
    if not (noisy or moving_fast):
        return 0.0
    surprise = repeat_surprise(resolution, 2.0 * sensors.recent[k], sensors.gate.repeating[k])
    return surprise if surprise > -math.log(COMMON_REPEAT) else 0.0


@inlined
def _allowance(sensors: Sensors, k: int, value: float, setpoint: float) -> float:
    """The change within which this reading is not wild, whatever the usual change is."""
    size = size_of(sensors, k)
    noiseless = sensors.noise[k] < NOISELESS * size
    extent = size if noiseless else sensors.high[k] - sensors.low[k]
    allowance = max(OF_ERROR * abs(setpoint - sensors.value[k]), OF_RANGE * extent)
    # A fault code repeats itself, but so does a real jump that is clipped, or that a sensor without noise reads.
    repeated = value == sensors.gate.last_value[k]
    if repeated and sensors.reversals[k] <= NOISY:
        return float(max(allowance, _believable_jump(sensors, k)))
    if repeated and _is_outermost(sensors, k, value, setpoint):
        return float(max(allowance, _believable_jump_to_end(sensors, k, value, setpoint)))
    return float(allowance)


@inlined
def _note_move(sensors: Sensors, k: int, move: float) -> None:
    """Learn from a reading that differs from the last."""
    sensors.resolution[k] = min(sensors.resolution[k], abs(move))
    sensors.recent[k] += (abs(move) - sensors.recent[k]) / RECENT_MEMORY
    sensors.trend[k] += (move - sensors.trend[k]) / RECENT_MEMORY
    bend = move - sensors.last_move[k]
    has_reversed = bend * sensors.last_bend[k] < 0.0 and abs(bend) > ROUNDING_BEND * resolution_of(sensors, k)
    sensors.reversals[k] += ((1.0 if has_reversed else 0.0) - sensors.reversals[k]) / REVERSAL_MEMORY
    sensors.last_move[k] = move
    sensors.last_bend[k] = bend


@inlined
def _learn_noise(sensors: Sensors, k: int, tick: int, value: float) -> None:
    """Learn from a reading that is about to be believed."""
    changes = sensors.gate.believed[k]
    if not np.isnan(sensors.value[k]):
        move = value - sensors.value[k]
        bend = abs(move - sensors.change[k] * (tick - sensors.sent[k]))
        if changes > FIRST_READINGS and sensors.roughness[k] > 0.0:
            bend = min(bend, CLIPPED * sensors.roughness[k])
        if changes > 1.0:
            sensors.roughness[k] += (bend - sensors.roughness[k]) / min(changes - 1.0, NOISE_MEMORY)
        if move != 0.0:
            _note_move(sensors, k, move)
    rounding = sensors.resolution[k] / ROUNDING if sensors.resolution[k] < np.inf else 0.0
    sensors.noise[k] = max(sensors.roughness[k] / ROUGHNESS, rounding, ROUNDOFF * abs(value), 1e-100)


@inlined
def _believe(sensors: Sensors, k: int, tick: int, value: float) -> None:
    if not np.isnan(sensors.value[k]):
        gap = tick - sensors.sent[k]
        sensors.usual_gap[k] = min(sensors.gap[k], gap)
        sensors.gap[k] = gap
        sensors.change[k] = (value - sensors.value[k]) / gap
    if value < sensors.low[k]:
        sensors.low[k] = value
        sensors.lowest_setpoint[k] = -np.inf
    if value > sensors.high[k]:
        sensors.high[k] = value
        sensors.highest_setpoint[k] = np.inf
    sensors.fresh[k] = value
    sensors.value[k] = value
    sensors.sent[k] = tick


@inlined
def _note_arrival(sensors: Sensors, k: int, tick: int, value: float) -> None:
    """Learn from the newest reading before it is judged. Even one that is set aside shows that the sensor lives."""
    step = value - sensors.gate.last_value[k]
    if step != 0.0:
        sensors.last_step[k] = step / (tick - sensors.judged[k])
        sensors.revisited[k] = 1 if value == sensors.low[k] or value == sensors.high[k] else 0
    sensors.judged[k] = tick


@inlined
def _judge(sensors: Sensors, k: int, tick: int, value: float, setpoint: float, trusting: bool) -> bool:
    """Whether the newest reading is to be believed. One that is clipped teaches nothing about the noise."""
    change = value - sensors.value[k]
    if change != 0.0:
        sensors.stillness[k] = 0.0
        sensors.clipped[k] = 0
        sensors.unresponsive[k] = 0
    else:
        sensors.stillness[k] += _repeat_evidence(sensors, k)
        clipped = sensors.screened and is_stuck(sensors, k) and may_be_bound(sensors, k, setpoint)
        sensors.clipped[k] = 1 if clipped else 0
        if sensors.screened and is_frozen(sensors, k):
            return False
        if clipped or _is_at_end_by_setpoint(sensors, k):
            return True
    if not np.isnan(change):
        allowance = _allowance(sensors, k, value, setpoint) if sensors.screened and not trusting else np.inf
        usual_change = sensors.gate.usual[k] * math.sqrt(tick - sensors.sent[k])
        if not admits(sensors.gate, k, value, change, usual_change, allowance, size_of(sensors, k)):
            return False
    if change != 0.0 and sensors.low[k] == sensors.high[k] and sensors.gate.believed[k] > NOISE_MEMORY:
        sensors.gate.believed[k] = 1.0  # it may have been out of range all this time, so its noise is learned afresh
    _learn_noise(sensors, k, tick, value)
    return True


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
            value = nearest_turn(read(history, tick, k), sensors.value[k], sensors.turns[k])
            if np.isnan(value) or tick == sensors.judged[k]:
                continue
            if tick < sensors.judged[k]:
                value = _overtaken(sensors, k, value)
            else:
                _note_arrival(sensors, k, tick, value)
                if _judge(sensors, k, tick, value, setpoints[k], trusting):
                    _believe(sensors, k, tick, value)
                    if sensors.screened and (value == sensors.low[k] or value == sensors.high[k]):
                        _keep_clear_of_end(sensors, k, setpoints[k])
                else:
                    value = np.nan
            history.values[slot(history.values, tick), k] = value
