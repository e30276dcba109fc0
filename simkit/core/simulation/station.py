"""The auto/manual station that every control law sits in. It has the modes, and the answer to a failed sensor."""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, counter, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.core.config.timebase import TimeBase
from simkit.core.simulation.laws import LoopStatus, observe, steer
from simkit.core.simulation.sensor_monitor import (
    SensorMonitor,
    checked_input,
    expect_reaction,
    new_sensor_monitor,
    sensor_fault,
    watch_response,
)
from simkit.interfaces.context import Actuators, Context, limited, unlimited
from simkit.interfaces.history import History, read
from simkit.interfaces.modes import (
    AUTOMATIC,
    MANUAL,
    NO_REASON,
    RESUMING,
    SAFE,
    SILENT,
    TRACKING,
    Journal,
    enter,
    new_journal,
)
from simkit.interfaces.ports import act, diagnose, learn, operate, tell
from simkit.interfaces.roles import ControllerSettings
from simkit.signals.sensors import new_sensors, take_readings, visible_setpoint
from simkit.signals.wild_readings import nearest_turn

UNHEEDED = 3  # ticks for which the applied input must ignore the command, for it to be another's
TOLERANCE = 0.01  # of an input's range
LEAST_FOLLOWING = 0.02  # of the move that was asked for
RAMP = 10.0  # ticks over which a law without a bumpless start of its own gets its way
MOVED = 4.0  # usual changes of a reading, beyond which the plant has moved while the controller was not running
SETTLED = 0.02  # of the largest error since the set point changed
STEADY_MEMORY = 20.0  # ticks


class Station(NamedTuple):
    law: Any  # the state of any control law, whose class only its own settings know
    status: LoopStatus
    monitor: SensorMonitor
    limits: Setting[Actuators]
    measured: Indices  # the outputs that have no set point
    wired: bool
    safe_inputs: Setting[Floats]  # NaN stands for the steady one
    delayed: bool
    ramped: bool
    turning: bool  # some output is an angle
    patience: float  # ticks, as UNHEEDED
    chosen: Ints  # AUTOMATIC or MANUAL
    manual: Floats  # the inputs there
    tracked: Floats  # those for the next tick alone, or NaN
    journal: Journal  # of the mode
    command: Floats  # the last
    unheeded: Floats  # for each input, the ticks on end for which it has ignored the command
    ramp: Floats  # for each input, the ticks since the law got it back
    setpoints: Floats  # (1, outputs): the last, as near to the readings as an angle can be
    largest_errors: Floats  # since each changed
    lost: Scratch[Ints]  # for each input, 1 if a sensor that it depends on has failed
    restarted: Scratch[Ints]  # it has been loaded, or has not yet run


def new_station(law: NamedTuple, settings: ControllerSettings, context: Context) -> Station:
    """A station in automatic, around a law that the settings have built for this context."""
    limits = context.loop.actuators or unlimited(len(context.moved))
    outputs = np.zeros(len(context.targets))
    inputs = np.zeros(len(context.moved))
    screened = settings.screens and not context.links.sends_on_change
    expects_its_commands = context.links.commands_arrive and not context.loop.wired
    reliance = settings.reliance(law, context).astype(np.int64)
    bottom, top = settings.sensor_ends(context)
    status = LoopStatus(
        sensors=new_sensors(context.turns, screened, bottom, top),
        reaction=settings.reaction(law, context),
        previous=limits.initial,
        applied=inputs,
        steady=limits.initial,
        resumed=inputs.astype(np.int64),
        interrupted=counter(),
        automatic=counter(),
        shortfall=inputs,
        condition=counter(),
    )
    expect_reaction(status.sensors, status.reaction, limits)
    link_delay = context.links.link_delay
    patience = UNHEEDED + 2.0 * link_delay if expects_its_commands else np.inf
    outputs_without_setpoint = [context.targets.index(name) for name in context.loop.measured]
    return Station(
        law=law,
        status=status,
        monitor=new_sensor_monitor(settings, context, limits, reliance, screened),
        limits=limits,
        safe_inputs=settings.safe_inputs(context),
        measured=indices(outputs_without_setpoint),
        wired=context.loop.wired,
        delayed=link_delay > 0 and not context.loop.wired,
        ramped=not settings.bumpless,
        turning=bool(context.plant.angles),
        patience=patience,
        chosen=counter(AUTOMATIC),
        manual=limits.initial,
        tracked=np.full_like(inputs, np.nan),
        journal=new_journal(AUTOMATIC),
        command=limits.initial,
        unheeded=inputs,
        ramp=np.full_like(inputs, RAMP),
        setpoints=np.full((1, outputs.size), np.nan),
        largest_errors=outputs,
        lost=inputs.astype(np.int64),
        restarted=counter(1),
    )


@implements(operate, Station)
def _operate(station: Station, mode: int, inputs: Floats) -> None:
    for k in range(inputs.size):
        if mode == RESUMING:
            station.status.resumed[k] = 1
        elif mode == TRACKING:
            station.tracked[k] = inputs[k]
        elif not np.isnan(inputs[k]) or station.chosen[0] != MANUAL:
            station.manual[k] = inputs[k]
    station.chosen[0] = mode if mode <= MANUAL else station.chosen[0]


@implements(tell, Station)
def _tell(station: Station, out: Floats) -> None:
    out[0] = SILENT if station.journal.current[0] == SAFE else station.status.condition[0]
    out[1] = station.status.sensors.value[0]


@implements(diagnose, Station)
def _diagnose(station: Station, diagnostics: Floats) -> None:
    diagnose(station.law, diagnostics)


@outlined
def _has_moved(station: Station, history: History, now: int) -> bool:
    """Whether the plant is elsewhere than it was when the controller last ran."""
    sensors = station.status.sensors
    moved = False
    for i in range(sensors.value.size):
        last = sensors.value[i]
        usual_change = MOVED * sensors.gate.usual[i] + 2.0 * abs(sensors.change[i]) + 1e-9 * abs(last)
        error = abs(station.setpoints[0, i] - last)
        change = abs(read(history, now, i) - last)
        if change > usual_change + 0.1 * error:
            moved = True
    return moved


@inlined
def _is_overridden(station: Station, k: int, held: float) -> bool:
    """Whether something else is setting this input. An actuator that is merely slow or coarse follows its command."""
    limits = station.limits
    asked = station.command[k] - station.status.previous[k]
    moved = held - station.status.previous[k]
    is_following = moved * asked > 0.0 and LEAST_FOLLOWING < moved / asked < 1.0 + TOLERANCE
    if held == station.command[k] or is_following:
        station.unheeded[k] = 0.0
        return False
    span = limits.high[k] - limits.low[k]
    scale = span if span < np.inf else abs(held) + abs(station.command[k])
    differs = abs(held - station.command[k]) > TOLERANCE * scale
    was_overridden = station.unheeded[k] >= station.patience
    if differs or was_overridden:
        station.unheeded[k] += 1.0
    else:
        station.unheeded[k] = 0.0
    set_while_stopped = station.restarted[0] != 0 and station.patience < np.inf
    return bool(station.unheeded[k] >= station.patience or set_while_stopped)


@inlined
def _is_settled(station: Station, i: int) -> bool:
    sensors = station.status.sensors
    error = abs(station.setpoints[0, i] - sensors.value[i])
    tolerance = 3.0 * sensors.noise[i] + SETTLED * station.largest_errors[i]
    return bool(error <= tolerance)


@inlined
def _check_sensors(station: Station, now: int, setpoints: Floats, inputs: Floats) -> int:
    """Mark the inputs that have lost a sensor. Returns why, or NO_REASON."""
    monitor = station.monitor
    reason = NO_REASON
    for k in range(inputs.size):
        station.lost[k] = 0
    for i in range(setpoints.size):
        setpoint = visible_setpoint(station.status.sensors, i, setpoints[i])
        watch_response(monitor, station.status, i, setpoint, station.command, inputs)
        stepped = station.setpoints[0, i] != setpoint and _is_settled(station, i)
        fault = sensor_fault(monitor, station.status.sensors, i, now, stepped)
        if fault != NO_REASON:
            reason = max(reason, fault)
            for k in range(inputs.size):
                station.lost[k] |= monitor.reliance[i, k]
    return reason


@inlined
def _follow_errors(station: Station, setpoints: Floats, inputs: Floats) -> bool:
    """Keep the set points, and the steady inputs. Returns whether a set point was moved clear of a sensor's end."""
    sensors = station.status.sensors
    settled = True
    adjusted = False
    for i in range(setpoints.size):
        visible = visible_setpoint(sensors, i, setpoints[i])
        if abs(visible - setpoints[i]) > 0.0:
            adjusted = True
        setpoint = nearest_turn(visible, sensors.value[i], sensors.turns[i])
        if setpoint != station.setpoints[0, i]:
            station.largest_errors[i] = 0.0
        station.setpoints[0, i] = setpoint
        station.largest_errors[i] = max(station.largest_errors[i], abs(setpoint - sensors.value[i]))
        is_measured = not np.isnan(sensors.fresh[i]) and sensors.clipped[i] == 0
        if not (is_measured and _is_settled(station, i)):
            settled = False
    if settled:
        for k in range(inputs.size):
            station.status.steady[k] += (inputs[k] - station.status.steady[k]) / STEADY_MEMORY
    return adjusted


@inlined
def _follow_inputs(station: Station, now: int, mode: int, inputs: Floats) -> bool:
    """Tell the law what became of its last commands. Returns whether something else is setting an input."""
    status = station.status
    overridden = False
    for k in range(inputs.size):
        taken = False
        if now > 0 or inputs[k] != station.command[k]:
            taken = _is_overridden(station, k, inputs[k])
        status.applied[k] = station.command[k] if station.delayed and not taken else inputs[k]
        if taken or status.interrupted[0] != 0:
            status.resumed[k] = 1
        status.shortfall[k] = inputs[k] - station.command[k] if station.wired else 0.0
        if taken or mode != AUTOMATIC or status.shortfall[k] != 0.0:
            status.steady[k] = inputs[k]
        if taken or np.isnan(station.manual[k]):
            station.manual[k] = inputs[k]
        status.previous[k] = inputs[k]
        overridden |= taken
    return overridden


@inlined
def _issue_commands(station: Station, mode: int, inputs: Floats) -> None:
    """Put the operator's inputs or the safe ones in place of the law's, as the mode and the sensors require."""
    status = station.status
    for k in range(inputs.size):
        held = status.previous[k]
        if status.resumed[k] != 0 and station.ramped:
            station.ramp[k] = 1.0
        else:
            station.ramp[k] = min(station.ramp[k] + 1.0, RAMP)
        checked, restrained = checked_input(station.monitor, k)
        if mode != AUTOMATIC:
            wanted = station.manual[k] if mode == MANUAL else station.tracked[k]
            inputs[k] = held if np.isnan(wanted) else wanted
        elif station.lost[k] != 0:
            inputs[k] = status.steady[k] if np.isnan(station.safe_inputs[k]) else station.safe_inputs[k]
        elif not np.isnan(checked):
            inputs[k] = checked
        elif station.ramp[k] < RAMP:
            move = limited(station.limits, k, inputs[k], held) - held
            inputs[k] = held + (station.ramp[k] / RAMP) ** 2 * move
        station.command[k] = limited(station.limits, k, inputs[k], held)
        status.resumed[k] = 1 if mode != AUTOMATIC or restrained else station.lost[k]
        station.tracked[k] = np.nan


@implements(act, Station)
def _act(station: Station, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    status = station.status
    sensors = status.sensors
    mode = station.chosen[0] if np.isnan(station.tracked[0]) else TRACKING
    interrupted = station.restarted[0] != 0 and _has_moved(station, history, now)
    status.interrupted[0] = 1 if interrupted else 0
    status.automatic[0] = 1 if mode == AUTOMATIC else 0

    take_readings(sensors, history, now, setpoints[0], interrupted)
    for i in station.measured:
        setpoints[0, i] = 0.0 if np.isnan(sensors.value[i]) else sensors.value[i]
    learn(station.law, history, now)
    reason = _check_sensors(station, now, setpoints[0], inputs)
    failed = False
    for k in range(inputs.size):
        if station.lost[k] != 0:
            failed = True
    adjusted = _follow_errors(station, setpoints[0], inputs)
    overridden = _follow_inputs(station, now, mode, inputs)

    observe(station.law, status, history, now, mode == AUTOMATIC and not (overridden or failed))
    if mode == AUTOMATIC:
        followed_setpoints = station.setpoints if station.turning or adjusted else setpoints
        steer(station.law, status, history, now, followed_setpoints, inputs)
    _issue_commands(station, mode, inputs)

    if mode == AUTOMATIC and overridden:
        mode = TRACKING
    elif mode == AUTOMATIC and (failed or status.condition[0] > 0):
        mode = SAFE
    station.restarted[0] = 0
    enter(station.journal, now, mode, max(reason, status.condition[0]))


def faults_told(station: Station, time: TimeBase) -> list[str]:
    """Return a sentence for each of the first times that it went to its safe inputs."""
    sentences = []
    for tick, mode, reason in station.journal.entries():
        if mode == SAFE:
            sentences.append(f"It went to its safe input after {time.duration_text(tick)}{reason}.")
    return sentences[:3]
