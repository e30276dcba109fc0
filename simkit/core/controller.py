"""A controller as users hold it. The closed loop runs the same `decide` step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core.agent import check_tick, read_values
from simkit.core.context import Actuators, Context, unlimited
from simkit.core.errors import InputError
from simkit.core.own import in_order, number_or_mapping
from simkit.core.roles import ControllerSettings
from simkit.core.steps import act, annotate, learn
from simkit.core.storage import save_agent
from simkit.core.tape import Tape, new_tape, write
from simkit.jit import Floats, counter, kernel, loop_for, step


@step
def record_inputs(tape: Tape, now: int, inputs: Floats) -> None:
    for i in range(inputs.size):
        write(tape, now, tape.values.shape[1] - inputs.size + i, inputs[i])


@step
def limited(actuators: Actuators, i: int, wanted: float, held: float) -> float:
    moved = min(max(wanted, held - actuators.rate[i]), held + actuators.rate[i])
    return min(max(moved, actuators.low[i]), actuators.high[i])


@step
def decide(state: Any, tape: Tape, now: int, setpoints: Floats, held: Floats, command: Floats) -> None:
    """Learn from the tape as if the inputs were held, then write a command."""
    record_inputs(tape, now, held)
    learn(state, tape, now)
    tape.changed[0] = now + 1
    for i in range(held.size):
        command[i] = held[i]
    act(state, tape, now, setpoints, command)


@kernel
def _act(state: Any, tape: Tape, now: int, setpoints: Floats, actuators: Actuators, held: Floats, out: Floats) -> None:
    decide(state, tape, now, setpoints, held, out)
    for i in range(held.size):
        held[i] = limited(actuators, i, out[i], held[i])
    record_inputs(tape, now, held)


class Controller:
    """Chooses the inputs, one tick at a time. Make one with `simkit.make_agent`."""

    def __init__(self, settings: ControllerSettings, context: Context) -> None:
        if not context.inputs:
            raise InputError("is a controller, which needs at least one input to move.")
        self.settings, self.context = settings, context
        self.actuators = context.actuators or unlimited(len(context.inputs))
        self.state, self.note_names = settings.build(context)
        self.tape = new_tape(len(context.signals), context.patience)
        self.held = self.actuators.initial.copy()
        self.clock = counter(-1)
        self._columns = {name: column for column, name in enumerate(context.targets)}

    @property
    def tick(self) -> int:
        """The newest tick acted on; the first is 0."""
        return self.clock.item()

    def act(self, values: Mapping[str, float | None], setpoint: Any = 0.0) -> Any:
        """Take the next tick's outputs and return the input, within its limits: a mapping if there are several."""
        setpoints = in_order(self.context.targets, setpoint)[None]
        if not np.isfinite(setpoints).all():
            raise InputError(f"The set point is {setpoint!r}; it must be finite.")
        row = read_values(values, self._columns, np.empty(len(self._columns)))
        self.clock[0] += 1
        for signal, value in enumerate(row):
            write(self.tape, self.tick, signal, value)
        run = loop_for(_act, self.state)
        run(self.state, self.tape, self.tick, setpoints, self.actuators, self.held, np.empty_like(self.held))
        return number_or_mapping(self.context.inputs, self.held)

    def applied(self, inputs: Any) -> None:
        """Say what was really applied at this tick, or before the first, if it is not what `act` returned."""
        held = in_order(self.context.inputs, inputs)
        if not np.isfinite(held).all():
            raise InputError(f"The applied input is {inputs!r}; it must be finite.")
        self.held[:] = held
        if self.tick >= 0:
            record_inputs(self.tape, self.tick, self.held)

    def observe(self, values: Mapping[str, float | None], tick: int) -> None:
        """Deliver outputs that came too late for the `act` of their own tick."""
        check_tick(tick, self.tick, self.context.patience - 1)
        if tick > self.tick:
            raise InputError(f"Tick {tick} has not been acted on yet; give its values to `act`.")
        for signal, value in enumerate(read_values(values, self._columns, np.empty(len(self._columns)))):
            if not np.isnan(value):
                write(self.tape, tick, signal, value)

    @property
    def parameters(self) -> dict[str, float]:
        """The current estimates of an adaptive controller's model, by name."""
        notes = np.zeros(len(self.note_names))
        annotate(self.state, notes)
        pairs = zip(self.note_names, notes.tolist())
        return {name.removeprefix("parameter/"): value for name, value in pairs if name.startswith("parameter/")}

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the controller for `simkit.load_agent`. Only another saved agent is replaced without `overwrite`."""
        save_agent(self, Path(path), overwrite)

    def snapshot(self) -> Any:
        return self.state, self.tape, self.held, self.clock

    def __repr__(self) -> str:
        return f"<{self.settings.type} controller of {', '.join(self.context.targets)}, after {self.tick + 1} ticks>"
