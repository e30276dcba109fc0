"""Loops that are wired together, as they run.

Loops send their commands to *junctions*. A junction is an input, some inputs in split range, or an inner loop's set
point. Where several loops meet at one, selectors choose among them. At each tick, what the junctions really got is
first traced outwards from the inputs, so that no loop winds up. The loops then act, from the outermost in.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import implements, inlined
from simkit.core.simulation.laws import LoopStatus, observe, steer
from simkit.interfaces.context import Actuators
from simkit.interfaces.history import History, read
from simkit.interfaces.modes import RESUMING, TRACKING
from simkit.interfaces.ports import act, operate, tell

NONE = -1
# The states of a junction.
FREE = 0  # it is obeyed
BLOCKED = 1  # it is not
RETURNED = 2  # it has been under manual control, and is being taken back
WAITING = 3  # it must hold
ROUNDING = 1e-9  # of a value


class Loops(NamedTuple):
    """A value for each."""

    measures: Setting[Ints]  # a signal's column
    moves: Setting[Ints]  # a junction
    select: Setting[Ints]  # -1 for the lower of its command and those before it, 1 for the higher, and otherwise 0
    moved_by: Setting[Ints]  # the junction that is its set point, or NONE
    fixed: Setting[Floats]  # otherwise its own set point, or NaN for that of its output
    ratio_to: Setting[Ints]  # the column of the signal that its set point is multiplied by, or NONE
    command: Floats
    condition: Ints


class Junctions(NamedTuple):
    """A value for each."""

    limits: Setting[Actuators]
    value: Floats  # that was last chosen, or NaN
    applied: Floats  # what came of that
    state: Scratch[Ints]


class Valves(NamedTuple):
    """A value for each input."""

    junction: Setting[Ints]  # NONE if no loop moves it
    effect: Setting[Floats]  # in split range, the junction's units in one of its own; otherwise 0
    start: Setting[Floats]  # the junction's value at which it begins to open
    limits: Setting[Actuators]


class Network(NamedTuple):
    controllers: Parts
    loops: Loops
    junctions: Junctions
    valves: Valves
    latest: Floats  # of each signal
    last_setpoints: Floats  # (1, outputs), in automatic
    setpoints: Scratch[Floats]  # (1, loops)
    command: Scratch[Floats]  # (1,)
    told: Scratch[Floats]  # (2,)


@inlined
def _junction_state(junctions: Junctions, j: int, applied: float) -> int:
    """FREE if a junction got what it asked for, and is at neither a limit nor its fastest rate; otherwise BLOCKED."""
    limits = junctions.limits
    tolerance = ROUNDING * abs(applied)
    is_slewing = abs(applied - junctions.applied[j]) >= limits.rate[j] * (1.0 - ROUNDING)
    is_obeyed = abs(applied - junctions.value[j]) <= tolerance
    is_within_limits = limits.low[j] + tolerance < applied < limits.high[j] - tolerance
    return FREE if is_obeyed and is_within_limits and not is_slewing else BLOCKED


@inlined
def _trace_inputs(network: Network, status: LoopStatus) -> None:
    """Work out, from the inputs that were applied, what each junction with inputs really got."""
    junctions = network.junctions
    valves = network.valves
    for j in range(junctions.value.size):
        applied = 0.0
        has_inputs = False
        has_returned = False
        for k in range(valves.junction.size):
            if valves.junction[k] == j:
                has_inputs = True
                if valves.effect[k]:
                    applied += valves.effect[k] * (status.applied[k] - valves.limits.low[k])
                else:
                    applied += status.applied[k]
                if status.resumed[k]:
                    has_returned = True
        if has_inputs:
            junctions.state[j] = RETURNED if has_returned else _junction_state(junctions, j, applied)
            junctions.applied[j] = applied


@inlined
def _trace_setpoints(network: Network, automatic: bool) -> None:
    """An inner loop that cannot follow its set point has in effect been given its own reading."""
    loops = network.loops
    junctions = network.junctions
    for k in range(loops.moves.size - 1, -1, -1):
        j = loops.moved_by[k]
        if j == NONE:
            continue
        state = junctions.state[loops.moves[k]]
        if loops.condition[k]:
            state = WAITING
        elif state == FREE and loops.command[k] != junctions.value[loops.moves[k]]:  # an override is in charge
            state = BLOCKED
        reading = network.latest[loops.measures[k]]
        if loops.ratio_to[k] != NONE:
            reading /= network.latest[loops.ratio_to[k]]
        keeps_setpoint = automatic and (state == FREE or (state == WAITING and loops.condition[k] <= 0))
        if np.isfinite(reading) and (not keeps_setpoint or np.isnan(junctions.value[j])):
            junctions.applied[j] = reading
        elif not np.isnan(junctions.value[j]):
            junctions.applied[j] = junctions.value[j]
        junctions.state[j] = state


@inlined
def _note_readings(network: Network, status: LoopStatus, history: History, now: int) -> None:
    for signal in range(network.latest.size):
        is_output = signal < status.sensors.value.size
        value = status.sensors.value[signal] if is_output else read(history, now, signal)
        if not np.isnan(value):
            network.latest[signal] = value


@inlined
def _setpoint_of(network: Network, k: int, setpoints: Floats) -> float:
    loops = network.loops
    setpoint = loops.fixed[k]
    if loops.moved_by[k] != NONE:
        setpoint = network.junctions.value[loops.moved_by[k]]
    elif np.isnan(setpoint):
        setpoint = setpoints[0, loops.measures[k]]
    if loops.ratio_to[k] != NONE:
        setpoint *= network.latest[loops.ratio_to[k]]
    return float(setpoint)


@inlined
def _run(network: Network, status: LoopStatus, history: History, now: int, setpoints: Floats) -> None:
    """Trace what was applied, and let each loop act, from the outermost in."""
    loops = network.loops
    junctions = network.junctions
    command = network.command
    automatic = status.automatic[0] != 0
    _note_readings(network, status, history, now)
    _trace_inputs(network, status)
    _trace_setpoints(network, automatic)
    status.condition[0] = 0
    for k, controller in enumerate(network.controllers):
        j = loops.moves[k]
        network.setpoints[0, k] = _setpoint_of(network, k, setpoints)
        command[0] = junctions.applied[j]
        if not automatic or junctions.state[j] >= RETURNED:
            is_resuming = automatic and junctions.state[j] == RETURNED
            operate(controller, RESUMING if is_resuming else TRACKING, command)
        act(controller, history, now, network.setpoints, command)
        loops.command[k] = command[0]

        tell(controller, network.told)
        loops.condition[k] = int(network.told[0])
        network.latest[loops.measures[k]] = network.told[1]
        status.condition[0] = max(status.condition[0], loops.condition[k])
        if not loops.select[k] or loops.select[k] * (command[0] - junctions.value[j]) >= 0.0:
            junctions.value[j] = command[0]


@implements(observe, Network)
def _observe(network: Network, status: LoopStatus, history: History, now: int, in_control: bool) -> None:
    if not status.automatic[0]:
        _run(network, status, history, now, network.last_setpoints)


@implements(steer, Network)
def _steer(network: Network, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    valves = network.valves
    for i in range(setpoints.shape[1]):
        network.last_setpoints[0, i] = setpoints[0, i]
    _run(network, status, history, now, setpoints)
    for k in range(inputs.size):
        if valves.junction[k] != NONE:
            inputs[k] = network.junctions.value[valves.junction[k]]
            if valves.effect[k]:
                inputs[k] = valves.limits.low[k] + (inputs[k] - valves.start[k]) / valves.effect[k]
