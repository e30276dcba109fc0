"""A user's controller as a control law."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Callback, Parts, call_python
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, counter, indices
from simkit.compiling.kernels import copy, implements
from simkit.core.config.errors import InputError
from simkit.core.simulation.laws import LoopStatus, steer
from simkit.core.simulation.python_state import HoldsPython
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import decide, diagnose, note_applied
from simkit.interfaces.python_parts import estimates_of, in_order, number_or_mapping
from simkit.interfaces.user_classes import UserController

ACT, APPLIED, REPORT = range(3)


class UserLaw(NamedTuple):
    controller: Parts  # one block, with the ports `decide`, `note_applied` and `diagnose`
    values: Scratch[Floats]  # the readings, and then the measured disturbances
    setpoints: Scratch[Floats]
    controlled: Indices  # the output of each of those
    seen: Ints  # the tick of each output's last reading
    has_acted: Ints  # (1,)


@implements(steer, UserLaw)
def _steer(law: UserLaw, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """The controller gets the newest reading of each output that it has not yet seen, or NaN."""
    outputs = law.seen.size
    for k in range(outputs):
        tick = newest(history, now, k, 1)
        law.values[k] = read(history, tick, k) if tick > law.seen[k] else np.nan
        law.seen[k] = max(tick, law.seen[k])
    for k in range(outputs, law.values.size):
        law.values[k] = read(history, now, inputs.size + k)
    for k in range(law.setpoints.size):
        law.setpoints[k] = setpoints[0, law.controlled[k]]
    if law.has_acted[0] != 0:
        note_applied(law.controller[0], inputs)
    decide(law.controller[0], law.values, law.setpoints, inputs)
    law.has_acted[0] = 1


@implements(diagnose, UserLaw)
def _diagnose(law: UserLaw, diagnostics: Floats) -> None:
    if diagnostics.size:
        diagnose(law.controller[0], diagnostics)


def user_law(controller: Block, context: Context) -> UserLaw:
    return UserLaw(
        controller=Parts([controller], decide, note_applied, diagnose),
        values=np.zeros(len(context.targets) + context.disturbances),
        setpoints=np.zeros(len(context.controlled)),
        controlled=indices([context.targets.index(name) for name in context.controlled]),
        seen=np.full(len(context.targets), -1),
        has_acted=counter(),
    )


class _Proxy(NamedTuple):
    python: Callback
    values: Scratch[Floats]
    setpoints: Scratch[Floats]
    inputs: Scratch[Floats]
    estimates: Scratch[Floats]
    wants_applied: bool


@implements(decide, _Proxy)
def _decide_in_python(proxy: _Proxy, values: Floats, setpoints: Floats, inputs: Floats) -> None:
    copy(values, proxy.values)
    copy(setpoints, proxy.setpoints)
    call_python(proxy.python, ACT)
    copy(proxy.inputs, inputs)


@implements(note_applied, _Proxy)
def _tell_python(proxy: _Proxy, inputs: Floats) -> None:
    if proxy.wants_applied:
        copy(inputs, proxy.inputs)
        call_python(proxy.python, APPLIED)


@implements(diagnose, _Proxy)
def _diagnose_in_python(proxy: _Proxy, diagnostics: Floats) -> None:
    if proxy.estimates.size:
        call_python(proxy.python, REPORT)
        copy(proxy.estimates, diagnostics)


class PythonControllerBlock(HoldsPython):
    """Calls a controller that is not compiled. `estimates` are the names of its diagnostics."""

    def __init__(self, agent: UserController, context: Context, estimates: Sequence[str]) -> None:
        proxy = _Proxy(
            python=Callback(self, "_act", "_applied", "_report"),
            values=np.zeros(len(context.targets) + context.disturbances),
            setpoints=np.zeros(len(context.controlled)),
            inputs=np.zeros(len(context.moved)),
            estimates=np.zeros(len(estimates)),
            wants_applied=hasattr(agent, "applied"),
        )
        super().__init__(proxy)
        self.agent = agent
        self.context = context
        self.estimates = estimates

    def _act(self) -> None:
        context = self.context
        names = context.targets + context.inputs[len(context.moved) :]
        values = dict(zip(names, self.state.values.tolist()))
        setpoint = number_or_mapping(context.controlled, self.state.setpoints) if self.state.setpoints.size else None
        inputs = self.agent.act(values, setpoint)
        if inputs is None:
            raise InputError(f"`act` returned None; return a number for each of {', '.join(context.moved)}.")
        self.state.inputs[:] = in_order(context.moved, inputs)

    def _applied(self) -> None:
        self.agent.applied(number_or_mapping(self.context.moved, self.state.inputs))

    def _report(self) -> None:
        reported = estimates_of(self.agent, self.context)
        self.state.estimates[:] = [reported.get(name, np.nan) for name in self.estimates]
