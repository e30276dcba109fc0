"""Telling a sensor at the end of its range from one that has failed at its furthest value so far.

The two give the same readings until the input has moved enough to bring the plant back into range, and that move
drives the plant of a failed sensor as far the other way. The move is least while the plant is still near the end.

Below the set point, where a wrong move overheats a process, the check is therefore made at once, with a short pulse.
Above it the law makes the move in its own time. Either way, the input is taken back as soon as the move should have
been enough, and rests while the answer is awaited.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, outlined
from simkit.core.simulation.laws import LoopStatus
from simkit.interfaces.context import Actuators
from simkit.signals.sensors import Sensors, approach_speed, size_of
from simkit.signals.wild_readings import WILD

IDLE, PULSING, LEFT_TO_LAW, WAITING = range(4)

# A load that the readings have not shown moves the output by at most this many times the distance from the set point
# to the end of the range, and takes at most this share of the input's range to undo.
HEADROOMS = 12.0
LOAD_SHARE = 0.35
ABRUPT = 0.5  # of that distance; a last move as long as this may have been cut short, and hides the true speed
PULSE_MARGIN = 1.5  # on the depth that a pulse is to undo, since the model may be wrong
LEAST_PULSE = 0.1  # of the input's range, so that a valve with friction follows it
# The law's own move comes late, when the load may have grown. It may undo this many times the load that was seen, and
# at least and at most these many times the distance from the set point.
LATE_MARGIN = 6.0
LEAST_LATE_HEADROOMS = 4.0
MOST_LATE_HEADROOMS = 24.0
MODEL_MARGIN = 2.0  # the factor by which the plant's dead time may exceed the model's
SETTLING = 3.0  # time constants, beyond which a longer pulse does no more
LENGTHENING = 1.25  # of a pulse for which the input has too little room
MOST_LENGTHENINGS = 40


class RangeCheck(NamedTuple):
    """A value for each output. Effects are on the output, towards its set point, and times are in ticks."""

    stage: Ints
    input: Ints  # that is moved
    origin: Floats  # the value from which it is moved, and at which it then rests
    pulse: Floats  # its value in a pulse
    effect: Floats  # of its move so far, by the model, once the dead time has passed
    wanted_effect: Floats
    ticks_left: Floats  # of the pulse at most, and then the longest that its answer may take


def new_range_check(outputs: int) -> RangeCheck:
    """No check is under way."""
    return RangeCheck(
        stage=np.zeros(outputs, np.int64),
        input=np.zeros(outputs, np.int64),
        origin=np.zeros(outputs),
        pulse=np.zeros(outputs),
        effect=np.zeros(outputs),
        wanted_effect=np.zeros(outputs),
        ticks_left=np.zeros(outputs),
    )


@outlined
def _path(status: LoopStatus, i: int, k: int, span: float) -> tuple[float, float, float]:
    """The rate, time constant and dead time from input k to output i.

    A PID's settings suit a lag of its integral time, with a gain of at least the inverse of its own. The gain may be
    less if the plant is mostly dead time, but the input's whole span must be able to give the largest reading.
    """
    reaction = status.reaction
    if reaction.guessed[i, k] == 0:
        return reaction.rate[i, k], max(reaction.time_constant[i, k], 1.0), reaction.dead_time[i, k]
    time_constant = 2.0 * reaction.dead_time[i, k] + 1.0
    usual_gain = 2.0 * reaction.rate[i, k] * time_constant
    least_gain = size_of(status.sensors, i) / span
    gain = least_gain if 0.0 < least_gain < usual_gain else usual_gain
    return gain / time_constant, time_constant, reaction.dead_time[i, k] * usual_gain / gain


@inlined
def _step_response(rate: float, time_constant: float, ticks: float) -> float:
    if time_constant == np.inf:
        return rate * ticks
    return -rate * time_constant * math.expm1(-ticks / time_constant)


@inlined
def _coasting_time(time_constant: float, dead_time: float) -> float:
    """For how long a load goes on moving the output: an integrator's is opposed after about twice its dead time."""
    return time_constant if time_constant < np.inf else 2.0 * dead_time + 1.0


@inlined
def _is_abrupt(sensors: Sensors, i: int, headroom: float) -> bool:
    return bool(abs(sensors.last_step[i]) >= ABRUPT * headroom)


@inlined
def _extrapolated_depth(speed: float, headroom: float, ticks: float) -> float:
    """How far beyond the end the output gets, if it goes on gathering speed as evenly as it can have so far."""
    coasted = speed * ticks
    return coasted + coasted * coasted / (4.0 * headroom)


@inlined
def _towards_setpoint(status: LoopStatus, i: int, k: int, setpoint: float) -> float:
    """The sign of the move of input k that takes output i towards its set point."""
    return float(math.copysign(1.0, status.reaction.direction[i, k] * (setpoint - status.sensors.value[i])))


@inlined
def _room(limits: Actuators, k: int, value: float, sign: float) -> float:
    return float(limits.high[k] - value if sign > 0.0 else value - limits.low[k])


@outlined
def _choose_input(
    check: RangeCheck, status: LoopStatus, limits: Actuators, i: int, setpoint: float, reliance: Ints, stuck_at: Floats
) -> bool:
    """Choose the input that can bring output i back soonest. Returns whether any is known to."""
    greatest_speed = 0.0
    for k in range(stuck_at.size):
        sign = _towards_setpoint(status, i, k, setpoint)
        origin = sign * max(sign * stuck_at[k], sign * status.steady[k])
        speed = status.reaction.rate[i, k] * _room(limits, k, origin, sign)
        if reliance[k] != 0 and speed > greatest_speed:
            greatest_speed = speed
            check.input[i] = k
            check.origin[i] = origin
    return greatest_speed > 0.0


@outlined
def _plan_pulse(check: RangeCheck, status: LoopStatus, limits: Actuators, i: int, setpoint: float, age: float) -> None:
    """Plan the pulse that catches up with an output which left the range `age` ticks ago."""
    sensors = status.sensors
    k = check.input[i]
    span = limits.high[k] - limits.low[k]
    rate, time_constant, dead_time = _path(status, i, k, span)
    coasting_time = _coasting_time(time_constant, dead_time)
    headroom = abs(setpoint - sensors.value[i])
    speed = approach_speed(sensors, i)
    greatest_depth = min(HEADROOMS * headroom, LOAD_SHARE * span * rate * time_constant)
    if _is_abrupt(sensors, i, headroom):
        least_load = (abs(sensors.last_step[i]) - WILD * sensors.noise[i]) * coasting_time
        if least_load > greatest_depth and status.reaction.guessed[i, k] == 0:  # no plausible load jumps so far
            check.stage[i] = WAITING
            check.ticks_left[i] = -np.inf
            return
        speed = np.inf
    else:
        greatest_depth = max(greatest_depth, PULSE_MARGIN * speed * coasting_time)

    sign = _towards_setpoint(status, i, k, setpoint)
    room = _room(limits, k, check.origin[i], sign)
    length = min(1.0 + (age + dead_time) / 2.0, SETTLING * time_constant)
    size = 0.0
    for _ in range(MOST_LENGTHENINGS):
        depth = PULSE_MARGIN * _extrapolated_depth(speed, headroom, age + dead_time + length)
        check.wanted_effect[i] = min(max(depth, headroom), greatest_depth)
        size = check.wanted_effect[i] / _step_response(rate, time_constant, length)
        if size <= min(room, limits.rate[k] * length / 2.0) or length >= SETTLING * time_constant:
            break
        length *= LENGTHENING
    if span < np.inf:
        size = max(size, LEAST_PULSE * span)
    check.stage[i] = PULSING
    check.pulse[i] = check.origin[i] + sign * min(size, room)
    check.ticks_left[i] = 2.0 * length  # an actuator that is slow to follow gets more time


@outlined
def _leave_to_law(check: RangeCheck, status: LoopStatus, limits: Actuators, i: int, setpoint: float) -> None:
    sensors = status.sensors
    k = check.input[i]
    _, time_constant, dead_time = _path(status, i, k, limits.high[k] - limits.low[k])
    headroom = abs(setpoint - sensors.value[i])
    depth = MOST_LATE_HEADROOMS * headroom
    if not _is_abrupt(sensors, i, headroom):
        load = approach_speed(sensors, i) * _coasting_time(time_constant, dead_time)
        depth = min(depth, max(LATE_MARGIN * load, LEAST_LATE_HEADROOMS * headroom))
    check.stage[i] = LEFT_TO_LAW
    check.wanted_effect[i] = depth
    check.ticks_left[i] = np.inf


@outlined
def begin_check(
    check: RangeCheck,
    status: LoopStatus,
    limits: Actuators,
    i: int,
    setpoint: float,
    age: float,
    reliance: Ints,
    stuck_at: Floats,
) -> None:
    """Start to check output i, whose reading stuck `age` ticks ago, when the inputs were `stuck_at`.

    Nothing is started if no input on which it has a `reliance` is known to bring it back.
    """
    if not _choose_input(check, status, limits, i, setpoint, reliance, stuck_at):
        return
    check.effect[i] = 0.0
    if status.sensors.value[i] < setpoint:
        _plan_pulse(check, status, limits, i, setpoint, age)
    else:
        _leave_to_law(check, status, limits, i, setpoint)


@outlined
def follow_check(
    check: RangeCheck, status: LoopStatus, limits: Actuators, i: int, setpoint: float, inputs: Floats
) -> None:
    """Count a tick for which these `inputs` were applied, and start to wait once they have done enough."""
    check.ticks_left[i] -= 1.0
    k = check.input[i]
    rate, time_constant, dead_time = _path(status, i, k, limits.high[k] - limits.low[k])
    move = max(_towards_setpoint(status, i, k, setpoint) * (inputs[k] - check.origin[i]), 0.0)
    check.effect[i] += rate * move - check.effect[i] / time_constant
    if check.effect[i] >= check.wanted_effect[i] or check.ticks_left[i] <= 0.0:
        check.stage[i] = WAITING
        check.ticks_left[i] = MODEL_MARGIN * dead_time
