"""Deciding that a sensor has failed: it gives nothing to believe, or it stays still when the plant must have moved.

A reading also stands still during a dead time, within one step of a quantiser and at the end of its range. So it is
doubted only once the controller has driven an input to its limit, and the plant has had time to answer that. An
end of the range that is not yet proven is checked sooner, by `range_check.py`.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.core.config.times import seconds
from simkit.core.simulation.laws import LoopStatus
from simkit.core.simulation.range_check import (
    IDLE,
    LEFT_TO_LAW,
    MODEL_MARGIN,
    PULSING,
    WAITING,
    RangeCheck,
    begin_check,
    follow_check,
    new_range_check,
)
from simkit.interfaces.context import Actuators, Context
from simkit.interfaces.modes import FROZE, NO_REASON, SILENT
from simkit.interfaces.roles import ControllerSettings
from simkit.methods.linear import first_outputs
from simkit.methods.reaction_curve import ReactionCurve, time_to_move
from simkit.signals.sensors import Sensors, is_frozen, is_known_end, is_stuck, may_be_bound, resolution_of

USUAL_TIMEOUT = 30.0  # ticks without a reading
GAPS = 4.0  # a slow sensor gets this many of its own gaps between readings
LARGE_MOVE = 0.25  # of its range; an input that moves this far and into its limit must show in the reading
NEAR_LIMIT = 0.01  # of its range; an optimiser or a law without an integrator may stop this short of a limit
VISIBLE = 3.0  # resolutions, by which the plant must move for the reading to be sure to change
DEPTH_MARGIN = 1.5  # on how far beyond the end of the range the true value is taken to be
# Undoing a load takes this many times as long as it went unopposed, if it uses 80% of what the input had in hand.
RECOVERY = 4.0
LEAST_LAG = 2.0  # ticks; a plant with a shorter time constant can come to rest from one reading to the next
# Ticks to wait if nothing is known of the plant: for a dead time to pass, and for a return into the sensor's range.
BLIND_DEAD_TIME = 300.0
BLIND_RECOVERY = 1000.0
WITHOUT_LIMIT = 10.0  # times as long as one at its limit, for which an input that has none may go on moving


class SensorMonitor(NamedTuple):
    """How long each sensor has given nothing new."""

    timeout: float  # ticks
    adapts: bool  # the user gave no timeout, so it grows to suit a slow sensor or an unknown plant
    limits: Setting[Actuators]
    reliance: Setting[Ints]  # (outputs, inputs): 1 where an input depends on a sensor
    first_outputs: Setting[Floats]  # as the nominal model has them, or NaN
    last_heard: Floats  # the tick of its last reading
    moving_ticks: Floats  # since the reading last changed, in which an input has moved
    saturated_ticks: Floats  # since the reading last changed, for which an input has been driven to its limit
    inputs_at_change: Floats  # (outputs, inputs): when the reading last changed
    left_by_hand: Ints  # whether the loop has been out of automatic since then, which explains a plant out of range
    still_ticks: Floats  # since the reading last changed
    deadline: Floats  # the value of that by which the reading must change
    check: RangeCheck


def new_sensor_monitor(
    settings: ControllerSettings,
    context: Context,
    limits: Actuators,
    reliance: Ints,
    screened: bool,
) -> SensorMonitor:
    """A monitor of the context's outputs. Unless readings are `screened`, only a given timeout applies."""
    outputs = len(context.targets)
    if settings.sensor_timeout is not None:
        timeout = seconds(settings.sensor_timeout, context.dt) / context.dt
    elif screened:
        timeout = max(USUAL_TIMEOUT, 2 * GAPS * context.links.link_delay)
    else:
        timeout = np.inf
    expected = np.full(outputs, np.nan)
    if context.plant.nominal:
        resting_inputs = np.array(context.loop.resting or np.zeros(len(context.inputs)))
        expected = first_outputs(context.plant.nominal, resting_inputs)
    return SensorMonitor(
        timeout=timeout,
        adapts=settings.sensor_timeout is None,
        limits=limits,
        reliance=reliance,
        first_outputs=expected,
        last_heard=np.zeros(outputs),
        moving_ticks=np.zeros(outputs),
        saturated_ticks=np.zeros(outputs),
        inputs_at_change=np.tile(limits.initial, (outputs, 1)),
        left_by_hand=np.zeros(outputs, np.int64),
        still_ticks=np.zeros(outputs),
        deadline=np.full(outputs, np.inf),
        check=new_range_check(outputs),
    )


@inlined
def expect_reaction(sensors: Sensors, reaction: ReactionCurve, limits: Actuators) -> None:
    """Tell the screening how abruptly the plant can move. A load is taken to be no stronger than the inputs.

    Where a path is not known to settle, a load is taken to need the dead time to take the whole reading away.
    """
    for i in range(sensors.value.size):
        sensors.largest_jump[i] = 0.0
        sensors.stops_dead[i] = 0
        modelled = True
        dead_time = np.inf
        for k in range(limits.low.size):
            span = limits.high[k] - limits.low[k]
            if span < np.inf and not np.isnan(reaction.rate[i, k]):
                sensors.largest_jump[i] += reaction.rate[i, k] * span
            if reaction.rate[i, k] > 0.0:
                settles = span < np.inf and reaction.time_constant[i, k] < np.inf
                if not settles:
                    modelled = False
                dead_time = min(dead_time, reaction.dead_time[i, k])
            if reaction.time_constant[i, k] < LEAST_LAG:
                sensors.stops_dead[i] = 1
        if dead_time == np.inf:  # no path is known
            sensors.fall_time[i] = 1.0
        else:
            sensors.fall_time[i] = np.nan if modelled else max(dead_time, 1.0)


@inlined
def _is_unproven_end(monitor: SensorMonitor, sensors: Sensors, i: int) -> bool:
    """Whether the reading has stuck under automatic control, at an extreme that is not known to be an end."""
    has_been_in_range = sensors.low[i] < sensors.high[i]
    explained = is_known_end(sensors, i) or monitor.left_by_hand[i] != 0
    return bool(sensors.clipped[i] != 0 and has_been_in_range and not explained)


@inlined
def _depth(monitor: SensorMonitor, sensors: Sensors, i: int, setpoint: float) -> float:
    """How far beyond a bound the true value may be: as far as the bound is from zero, or from the set point.

    A plant that has never been inside the range may also be where its model starts.
    """
    bound = sensors.value[i]
    depth = max(abs(bound), abs(setpoint - bound))
    if sensors.low[i] == sensors.high[i] and not np.isnan(monitor.first_outputs[i]):
        depth = max(depth, abs(monitor.first_outputs[i] - bound))
    return float(DEPTH_MARGIN * depth)


@outlined
def _answer_time(
    monitor: SensorMonitor, status: LoopStatus, i: int, k: int, move: float, setpoint: float
) -> tuple[float, float]:
    """For how many ticks this move of input k must last to show in output i, and how many more that may take."""
    sensors = status.sensors
    reaction = status.reaction
    at_bound = may_be_bound(sensors, i, setpoint)
    if np.isnan(reaction.rate[i, k]):
        if not monitor.adapts:
            return 0.0, 0.0
        return BLIND_RECOVERY if at_bound else BLIND_DEAD_TIME, 0.0
    if reaction.rate[i, k] == 0.0:
        return np.inf, 0.0
    dead_time = MODEL_MARGIN * reaction.dead_time[i, k]
    if not at_bound:
        if reaction.time_constant[i, k] == np.inf:  # a controller that was slow to get here may allow for a long delay
            dead_time += monitor.moving_ticks[i]
        return time_to_move(reaction, i, k, move, VISIBLE * resolution_of(sensors, i)), dead_time
    settling_time = time_to_move(reaction, i, k, move, np.inf)
    recovery_time = time_to_move(reaction, i, k, move, _depth(monitor, sensors, i, setpoint))
    recovery_time += RECOVERY * (reaction.dead_time[i, k] + monitor.moving_ticks[i])
    return min(recovery_time, settling_time), dead_time


@inlined
def _is_at_limit(monitor: SensorMonitor, k: int, value: float) -> bool:
    span = monitor.limits.high[k] - monitor.limits.low[k]
    margin = NEAR_LIMIT * span if span < np.inf else 0.0
    return bool(value <= monitor.limits.low[k] + margin or value >= monitor.limits.high[k] - margin)


@outlined
def _follow_effort(
    monitor: SensorMonitor, status: LoopStatus, i: int, setpoint: float, commands: Floats, inputs: Floats
) -> None:
    """Count a tick in which the controller has worked against a still reading, and set a deadline once that must show.

    A reading that may only be steady calls for a large move. One that is stuck is not steady, so any limit will do
    once no other input is left to move. The deadline stands whatever the inputs do next.
    """
    stuck = is_stuck(status.sensors, i)
    timeout = _timeout(monitor, status.sensors, i)
    moving = False
    for k in range(inputs.size):
        is_free = monitor.reliance[i, k] != 0 and not _is_at_limit(monitor, k, inputs[k])
        if is_free and inputs[k] != status.previous[k]:
            moving = True
    saturated_ticks = monitor.saturated_ticks[i] + 1.0
    saturated = False
    for k in range(inputs.size):
        if monitor.reliance[i, k] == 0:
            continue
        move = abs(inputs[k] - monitor.inputs_at_change[i, k])
        large_move = LARGE_MOVE * (monitor.limits.high[k] - monitor.limits.low[k])
        at_limit = _is_at_limit(monitor, k, inputs[k]) and _is_at_limit(monitor, k, commands[k])
        if at_limit and (move > large_move or (stuck and not moving)):
            step = max(move, large_move) if large_move < np.inf else move
            duration, delay = _answer_time(monitor, status, i, k, step, setpoint)
        elif not at_limit and large_move == np.inf and stuck and inputs[k] != status.previous[k]:
            duration, delay = _answer_time(monitor, status, i, k, move, setpoint)
            duration = WITHOUT_LIMIT * (duration + delay)
            delay = 0.0
        else:
            continue
        if duration < np.inf:
            saturated = True
        if saturated_ticks > max(duration, timeout):
            deadline = monitor.still_ticks[i] - saturated_ticks + duration + delay
            monitor.deadline[i] = min(monitor.deadline[i], deadline)
    monitor.saturated_ticks[i] = saturated_ticks if saturated else 0.0
    if moving and not saturated:
        monitor.moving_ticks[i] += 1.0


@inlined
def _timeout(monitor: SensorMonitor, sensors: Sensors, i: int) -> float:
    return float(max(monitor.timeout, GAPS * sensors.usual_gap[i]) if monitor.adapts else monitor.timeout)


@outlined
def _check_range(monitor: SensorMonitor, status: LoopStatus, i: int, setpoint: float, inputs: Floats) -> None:
    """Go on with the check of an end that is not proven, and set a deadline once it has moved the input enough."""
    check = monitor.check
    age = monitor.still_ticks[i]
    if check.stage[i] == IDLE:
        reliance = monitor.reliance[i]
        begin_check(check, status, monitor.limits, i, setpoint, age + 1.0, reliance, monitor.inputs_at_change[i])
    elif check.stage[i] != WAITING:
        follow_check(check, status, monitor.limits, i, setpoint, inputs)
    if check.stage[i] == WAITING:
        deadline = age + check.ticks_left[i] + _timeout(monitor, status.sensors, i)
        monitor.deadline[i] = min(monitor.deadline[i], deadline)


@inlined
def watch_response(
    monitor: SensorMonitor, status: LoopStatus, i: int, setpoint: float, commands: Floats, inputs: Floats
) -> None:
    """Mark sensor i as unresponsive once the plant should have answered the `commands`, which became these `inputs`."""
    sensors = status.sensors
    changed = sensors.change[i] != 0.0
    monitor.still_ticks[i] += 1.0
    if status.automatic[0] == 0:
        monitor.left_by_hand[i] = 1
    if changed:
        monitor.left_by_hand[i] = 0
        monitor.still_ticks[i] = 0.0
        monitor.moving_ticks[i] = 0.0
        for k in range(inputs.size):
            monitor.inputs_at_change[i, k] = inputs[k]
    has_error = abs(setpoint - sensors.value[i]) > sensors.noise[i]
    if changed or status.automatic[0] == 0 or not has_error:
        monitor.saturated_ticks[i] = 0.0
        monitor.deadline[i] = np.inf
        monitor.check.stage[i] = IDLE
        return

    if _is_unproven_end(monitor, sensors, i) and sensors.unresponsive[i] == 0:
        _check_range(monitor, status, i, setpoint, inputs)
    else:
        monitor.check.stage[i] = IDLE
    if monitor.check.stage[i] == IDLE or monitor.check.stage[i] == LEFT_TO_LAW:
        _follow_effort(monitor, status, i, setpoint, commands, inputs)
    if monitor.still_ticks[i] > monitor.deadline[i]:
        sensors.unresponsive[i] = 1
        monitor.last_heard[i] = -np.inf
        monitor.deadline[i] = np.inf


@inlined
def checked_input(monitor: SensorMonitor, k: int) -> tuple[float, bool]:
    """The value that a range check gives input k, or NaN; and whether the law is to go on from that value.

    It does not go on from a pulse, which would leave it far from where it wants to be.
    """
    check = monitor.check
    for i in range(check.stage.size):
        if check.input[i] == k and check.stage[i] == PULSING:
            return check.pulse[i], False
        if check.input[i] == k and check.stage[i] == WAITING:
            return check.origin[i], True
    return np.nan, False


@inlined
def sensor_fault(monitor: SensorMonitor, sensors: Sensors, i: int, now: int, stepped: bool) -> int:
    """Why sensor i can no longer be relied on, or NO_REASON.

    A frozen reading might be true, so it gets a new chance when the set point is `stepped` away from it.
    """
    if is_frozen(sensors, i):
        if stepped:
            monitor.last_heard[i] = now
    elif not np.isnan(sensors.fresh[i]):
        monitor.last_heard[i] = now
    if now - monitor.last_heard[i] <= _timeout(monitor, sensors, i):
        return NO_REASON
    return FROZE if is_frozen(sensors, i) else SILENT
