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
FREE, BLOCKED, RETURNED, WAITING = range(
    4
)  # a junction: it is obeyed, it is not, it has been elsewhere, or it must hold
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
def _trace_inputs(network: Network, status: LoopStatus) -> None:
    junctions, valves, limits = network.junctions, network.valves, network.junctions.limits
    for j in range(junctions.value.size):
        applied, returned, reached = 0.0, False, False
        for k in range(valves.junction.size):
            if valves.junction[k] == j:
                own = status.applied[k]
                applied += valves.effect[k] * (own - valves.limits.low[k]) if valves.effect[k] else own
                returned, reached = returned or status.resumed[k] != 0, True
        if reached:
            near = ROUNDING * abs(applied)
            slewing = abs(applied - junctions.applied[j]) >= limits.rate[j] * (1.0 - ROUNDING)
            obeyed = (
                abs(applied - junctions.value[j]) <= near and limits.low[j] + near < applied < limits.high[j] - near
            )
            junctions.state[j] = RETURNED if returned else FREE if obeyed and not slewing else BLOCKED
            junctions.applied[j] = applied


@inlined
def _trace_setpoints(network: Network, automatic: bool) -> None:
    """An inner loop that cannot follow its set point has in effect been given its own reading."""
    loops, junctions = network.loops, network.junctions
    for k in range(loops.moves.size - 1, -1, -1):
        j, inner = loops.moved_by[k], loops.moves[k]
        if j != NONE:
            state = junctions.state[inner]
            state = BLOCKED if state == FREE and loops.command[k] != junctions.value[inner] else state
            state = WAITING if loops.condition[k] else state
            reading = network.latest[loops.measures[k]]
            reading /= 1.0 if loops.ratio_to[k] == NONE else network.latest[loops.ratio_to[k]]
            stays = automatic and (state == FREE or (state == WAITING and loops.condition[k] <= 0))
            if np.isfinite(reading) and (not stays or np.isnan(junctions.value[j])):
                junctions.applied[j] = reading
            elif not np.isnan(junctions.value[j]):
                junctions.applied[j] = junctions.value[j]
            junctions.state[j] = state


@inlined
def _run(network: Network, status: LoopStatus, history: History, now: int, setpoints: Floats) -> None:
    loops, junctions, command, automatic = network.loops, network.junctions, network.command, status.automatic[0] != 0
    for signal in range(network.latest.size):
        value = status.sensors.value[signal] if signal < status.sensors.value.size else read(history, now, signal)
        network.latest[signal] = network.latest[signal] if np.isnan(value) else value
    _trace_inputs(network, status)
    _trace_setpoints(network, automatic)
    status.condition[0] = 0
    for k, controller in enumerate(network.controllers):
        j, setpoint = loops.moves[k], setpoints[0, loops.measures[k]] if np.isnan(loops.fixed[k]) else loops.fixed[k]
        setpoint = setpoint if loops.moved_by[k] == NONE else junctions.value[loops.moved_by[k]]
        network.setpoints[0, k] = (
            setpoint if loops.ratio_to[k] == NONE else setpoint * network.latest[loops.ratio_to[k]]
        )
        command[0] = junctions.applied[j]
        if not automatic or junctions.state[j] >= RETURNED:
            operate(controller, RESUMING if automatic and junctions.state[j] == RETURNED else TRACKING, command)
        act(controller, history, now, network.setpoints, command)
        tell(controller, network.told)
        loops.command[k], loops.condition[k], network.latest[loops.measures[k]] = (
            command[0],
            int(network.told[0]),
            network.told[1],
        )
        if loops.select[k] * (command[0] - junctions.value[j]) >= 0.0 or not loops.select[k]:
            junctions.value[j] = command[0]
        status.condition[0] = max(status.condition[0], loops.condition[k])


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
            value, effect = network.junctions.value[valves.junction[k]], valves.effect[k]
            inputs[k] = valves.limits.low[k] + (value - valves.start[k]) / effect if effect else value
