"""A controller that sees only some of the signals, in a history of its own."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import implements
from simkit.core.simulation.policy_station import PolicyStation
from simkit.core.simulation.station import Station
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, new_history, read, slot, write
from simkit.interfaces.ports import act, diagnose, operate, tell

CONTROLLING = act, operate, diagnose, tell


class Wired(NamedTuple):
    station: Parts
    history: History
    given: Floats  # its values before they were screened
    columns: Setting[Ints]  # of each of its signals in the outer history; an input that it moves has -1
    setpoint_columns: Setting[Ints]
    setpoints: Scratch[Floats]


def wired(station: Station | PolicyStation, inner: Context, outer: Context, setpoint_columns: Sequence[int]) -> Wired:
    """Connect a station that sees the `inner` context's signals to a loop that has the `outer` context's."""
    moved = range(len(inner.targets), len(inner.targets) + len(inner.moved))
    columns = [-1 if k in moved else outer.signals.index(name) for k, name in enumerate(inner.signals)]
    history = new_history(len(columns), inner.links.max_delay, inner.time)
    return Wired(
        station=Parts([Block(station)], *CONTROLLING),
        history=history,
        given=history.values,
        columns=np.array(columns),
        setpoint_columns=np.array(setpoint_columns),
        setpoints=np.zeros((1, len(inner.targets))),
    )


def station_of(block: Block) -> Station:
    return cast(Station, block.state.station[0].state if isinstance(block.state, Wired) else block.state)


@implements(act, Wired)
def _act(state: Wired, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    outputs = state.setpoint_columns.size
    for signal in range(state.columns.size):
        if state.columns[signal] < 0:
            for tick in range(max(now - 1, 0), now + 1):
                write(state.history, tick, signal, inputs[signal - outputs])
        else:
            for tick in range(history.changed[0], now + 1):
                value = read(history, tick, state.columns[signal])
                at = slot(state.given, tick)
                # A reading is passed on once, so that one which was set aside does not come back.
                if tick == now or (np.isnan(state.given[at, signal]) and not np.isnan(value)):
                    write(state.history, tick, signal, value)
                    state.given[at, signal] = value
    for i in range(outputs):
        state.setpoints[0, i] = setpoints[0, state.setpoint_columns[i]]
    act(state.station[0], state.history, now, state.setpoints, inputs)
    state.history.changed[0] = now + 1


@implements(operate, Wired)
def _operate(state: Wired, mode: int, inputs: Floats) -> None:
    operate(state.station[0], mode, inputs)


@implements(diagnose, Wired)
def _diagnose(state: Wired, diagnostics: Floats) -> None:
    diagnose(state.station[0], diagnostics)


@implements(tell, Wired)
def _tell(state: Wired, out: Floats) -> None:
    tell(state.station[0], out)
