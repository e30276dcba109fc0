"""The auto/manual station that every control law sits in. It has the modes, and the answer to a failed sensor."""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, counter, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import seconds
from simkit.core.simulation.laws import LoopStatus, observe, steer
from simkit.interfaces.context import Actuators, Context, limited, unlimited
from simkit.interfaces.history import History, read
from simkit.interfaces.modes import (
    AUTOMATIC,
    FROZE,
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
from simkit.signals.sensors import FROZEN, is_frozen, new_sensors, take_readings
from simkit.signals.wild_readings import nearest_turn

USUAL_TIMEOUT = 30.0  # ticks without a reading
GAPS = 4.0  # a slow sensor gets this many of its own gaps between readings
DEAF_MOVE = 0.25  # of its range; an input that moves this far and into its limit must show in the reading
UNHEEDED = 3  # ticks for which the applied input must ignore the command, for it to be another's
TOLERANCE, LEAST_FOLLOWING = 0.01, 0.02  # of an input's range, and of the move that was asked for
RAMP = 10.0  # ticks over which a law without a bumpless start of its own gets its way
MOVED = 4.0  # usual changes of a reading, beyond which the plant has moved while the controller was not running
SETTLED = 0.02  # of the largest error since the set point changed
STEADY_MEMORY = 20.0  # ticks


class Vigil(NamedTuple):
    """How long each sensor has given nothing new."""

    timeout: float
    adapts: bool  # the timeout grows to suit a slow sensor
    heard: Floats  # the tick of its last reading
    forced: Floats  # ticks for which an input has been forced to its limit without changing the reading
    inputs_then: Floats  # (outputs, inputs): when the reading last changed


class Station(NamedTuple):
    law: Any
    status: LoopStatus
    vigil: Vigil
    limits: Setting[Actuators]
    reliance: Setting[Ints]  # (outputs, inputs): 1 where an input depends on a sensor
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
    origin: Floats  # the inputs from which that moved
    unheeded: Floats  # for each input, the ticks on end for which it has ignored the command
    ramp: Floats  # for each input, the ticks since the law got it back
    setpoints: Floats  # (1, outputs): the last, as near to the readings as an angle can be
    largest_errors: Floats  # since each changed
    restarted: Scratch[Ints]  # it has been loaded, or has not yet run


def new_station(law: Any, settings: ControllerSettings, context: Context) -> Station:
    limits = context.actuators or unlimited(len(context.moved))
    outputs, inputs = np.zeros(len(context.targets)), np.zeros(len(context.moved))
    screened, given = settings.screens and not context.sends_on_change, settings.sensor_timeout
    usual = max(USUAL_TIMEOUT, 2 * GAPS * context.link_delay) if screened else np.inf
    timeout = usual if given is None else seconds(given, context.dt) / context.dt
    return Station(
        law,
        LoopStatus(
            new_sensors(context.turns, screened),
            inputs,
            limits.initial,
            inputs.astype(np.int64),
            counter(),
            counter(),
            inputs,
            counter(),
        ),
        Vigil(timeout, given is None, outputs, outputs, np.tile(limits.initial, (outputs.size, 1))),
        limits,
        reliance=settings.reliance(law, context).astype(np.int64),
        safe_inputs=settings.safe_inputs(context),
        measured=indices([*map(context.targets.index, context.measured)]),
        wired=context.wired,
        delayed=context.link_delay > 0 and not context.wired,
        ramped=not settings.bumpless,
        turning=bool(context.angles),
        patience=UNHEEDED + 2.0 * context.link_delay if context.commands_arrive and not context.wired else np.inf,
        chosen=counter(AUTOMATIC),
        manual=limits.initial,
        tracked=inputs + np.nan,
        journal=new_journal(AUTOMATIC),
        command=limits.initial,
        origin=limits.initial,
        unheeded=inputs,
        ramp=inputs + RAMP,
        setpoints=outputs[None] + np.nan,
        largest_errors=outputs,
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
    sensors, moved = station.status.sensors, False
    for i in range(sensors.value.size):
        expected = MOVED * sensors.gate.usual[i] + 2.0 * abs(sensors.change[i]) + 1e-9 * abs(sensors.value[i])
        moved |= abs(read(history, now, i) - sensors.value[i]) > expected + 0.1 * abs(
            station.setpoints[0, i] - sensors.value[i]
        )
    return moved


@inlined
def _is_overridden(station: Station, k: int, held: float) -> bool:
    """Whether something else is setting this input. An actuator that is merely slow or coarse follows its command."""
    limits, asked, moved = station.limits, station.command[k] - station.origin[k], held - station.origin[k]
    if held == station.command[k] or (moved * asked > 0.0 and LEAST_FOLLOWING < moved / asked < 1.0 + TOLERANCE):
        station.unheeded[k] = 0.0
        return False
    span = limits.high[k] - limits.low[k]
    differs = abs(held - station.command[k]) > TOLERANCE * (
        span if span < np.inf else abs(held) + abs(station.command[k])
    )
    station.unheeded[k] = station.unheeded[k] + 1.0 if differs or station.unheeded[k] >= station.patience else 0.0
    return bool(station.unheeded[k] >= station.patience or (station.restarted[0] and station.patience < np.inf))


@inlined
def _is_settled(station: Station, i: int) -> bool:
    sensors = station.status.sensors
    return bool(
        abs(station.setpoints[0, i] - sensors.value[i]) <= 3.0 * sensors.noise[i] + SETTLED * station.largest_errors[i]
    )


@inlined
def _fault(station: Station, i: int, now: int, setpoint: float, inputs: Floats) -> int:
    """Why this sensor can no longer be relied on, if it cannot.

    A reading that stands still might be true, so one that is doubted gets a new chance when the set point changes.
    """
    vigil, sensors, limits = station.vigil, station.status.sensors, station.limits
    stepped = station.setpoints[0, i] != setpoint and _is_settled(station, i)
    if not np.isnan(sensors.fresh[i]) or (stepped and is_frozen(sensors, i)):
        vigil.heard[i] = now
    timeout = max(vigil.timeout, GAPS * sensors.usual_gap[i] * vigil.adapts)
    forced = False
    for k in range(inputs.size):
        vigil.inputs_then[i, k] = inputs[k] if sensors.change[i] != 0.0 else vigil.inputs_then[i, k]
        far = abs(inputs[k] - vigil.inputs_then[i, k]) > DEAF_MOVE * (limits.high[k] - limits.low[k])
        forced |= far and station.reliance[i, k] != 0 and not limits.low[k] < inputs[k] < limits.high[k]
    vigil.forced[i] = vigil.forced[i] + 1.0 if forced else 0.0
    if vigil.forced[i] > timeout:
        sensors.stillness[i], vigil.heard[i] = 2.0 * FROZEN, now - vigil.forced[i]
    return NO_REASON if now - vigil.heard[i] <= timeout else FROZE if is_frozen(sensors, i) else SILENT


@inlined
def _follow_errors(station: Station, setpoints: Floats, inputs: Floats) -> None:
    """Keep the set points, and the steady inputs."""
    sensors, settled = station.status.sensors, True
    for i in range(setpoints.size):
        setpoint = nearest_turn(setpoints[i], sensors.value[i], sensors.turns[i])
        error, same = abs(setpoint - sensors.value[i]), setpoint == station.setpoints[0, i]
        station.setpoints[0, i], station.largest_errors[i] = setpoint, max(station.largest_errors[i] * same, error)
        settled &= not np.isnan(sensors.fresh[i]) and _is_settled(station, i)
    for k in range(inputs.size if settled else 0):
        station.status.steady[k] += (inputs[k] - station.status.steady[k]) / STEADY_MEMORY


@implements(act, Station)
def _act(station: Station, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    status, sensors, outputs = station.status, station.status.sensors, setpoints.shape[1]
    moved = station.restarted[0] != 0 and _has_moved(station, history, now)
    status.interrupted[0] = moved
    take_readings(sensors, history, now, setpoints[0], moved)
    for i in station.measured:
        setpoints[0, i] = 0.0 if np.isnan(sensors.value[i]) else sensors.value[i]
    learn(station.law, history, now)
    mode, reason, failed = station.chosen[0] if np.isnan(station.tracked[0]) else TRACKING, NO_REASON, 0
    for i in range(outputs):
        fault = _fault(station, i, now, setpoints[0, i], inputs)
        reason = max(reason, fault)
        for k in range(inputs.size if fault else 0):
            failed |= station.reliance[i, k] << min(k, 62)
    _follow_errors(station, setpoints[0], inputs)
    overridden = False
    for k in range(inputs.size):
        taken = _is_overridden(station, k, inputs[k]) if now or inputs[k] != station.command[k] else False
        status.applied[k] = station.command[k] if station.delayed and not taken else inputs[k]
        status.resumed[k] |= taken or moved
        status.shortfall[k] = (inputs[k] - station.command[k]) * station.wired
        status.steady[k] = inputs[k] if taken or mode != AUTOMATIC or status.shortfall[k] else status.steady[k]
        station.manual[k] = inputs[k] if taken or np.isnan(station.manual[k]) else station.manual[k]
        station.origin[k], overridden = inputs[k], overridden or taken
    status.automatic[0] = mode == AUTOMATIC
    observe(station.law, status, history, now, mode == AUTOMATIC and not (overridden or failed))
    if mode == AUTOMATIC:
        steer(station.law, status, history, now, station.setpoints if station.turning else setpoints, inputs)
    for k in range(inputs.size):
        held, lost = station.origin[k], (failed >> min(k, 62)) & 1
        station.ramp[k] = 1.0 if status.resumed[k] and station.ramped else min(station.ramp[k] + 1.0, RAMP)
        if mode != AUTOMATIC:
            wanted = station.manual[k] if mode == MANUAL else station.tracked[k]
            inputs[k] = held if np.isnan(wanted) else wanted
        elif lost:
            inputs[k] = status.steady[k] if np.isnan(station.safe_inputs[k]) else station.safe_inputs[k]
        elif station.ramp[k] < RAMP:
            inputs[k] = held + (station.ramp[k] / RAMP) ** 2 * (limited(station.limits, k, inputs[k], held) - held)
        station.command[k] = limited(station.limits, k, inputs[k], held)
        status.resumed[k], station.tracked[k] = mode != AUTOMATIC or lost, np.nan
    if mode == AUTOMATIC:
        mode = TRACKING if overridden else SAFE if failed or status.condition[0] > 0 else mode
    station.restarted[0] = 0
    enter(station.journal, now, mode, max(reason, status.condition[0]))


def faults_told(station: Station, time: TimeBase) -> list[str]:
    """When it went to its safe inputs, and why."""
    entries = [own for own in station.journal.entries() if own[1] == SAFE]
    return [f"It went to its safe input after {time.duration_text(tick)}{reason}." for tick, _, reason in entries[:3]]
