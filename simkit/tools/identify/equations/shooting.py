"""Running equations over a log in segments, each from a state of its own: multiple shooting (Bock, 1981)."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.core.simulation.plant import copy_values
from simkit.core.simulation.valves import Valves, through_valve
from simkit.environments.plants.dead_time import in_ticks, resolved
from simkit.environments.plants.equations.plant import Equations, EquationSimulator
from simkit.environments.plants.schedule import nominal
from simkit.interfaces.environment import Timing
from simkit.interfaces.ports import Point, f, h
from simkit.tools.identify.equations.unknowns import DEAD_TIME

TOLERANCE = 1e-6  # of the integrator, which is far below any sensor's noise
PATIENCE = 3  # a log's inputs seldom start a fast transient, so a stiff plant is known early


class Shooter(NamedTuple):
    model: Parts  # with room for one tick of dead time; the whole ticks are taken from the log
    point: Point
    dt: float
    continuous: bool
    states: int  # the user's, and then the time if that is used


@kernel
def _shoot(
    shooter: Shooter, inputs: Floats, rows: Ints, firsts: Floats, delay: float, outputs: Floats, lasts: Floats
) -> None:
    """`rows` has, for each segment, its recording's first row, its own first, and its end."""
    at, values, whole = shooter.point.at, shooter.point.values, math.floor(delay)
    n, m, part = firsts.shape[1], inputs.shape[1], delay - whole
    shooter.point.parameters[-1] = part if shooter.continuous else 0.0
    blend = 0.0 if shooter.continuous else part  # so that a discrete plant's dead time has a slope
    for j in range(len(rows)):
        copy_values(firsts[j], 0, values, 0, n)
        if shooter.states > n:
            values[n] = (rows[j, 1] - rows[j, 0]) * shooter.dt
        for row in range(rows[j, 1], rows[j, 2]):
            newer, older = inputs[max(row - whole, rows[j, 0])], inputs[max(row - whole - 1, rows[j, 0])]
            for k in range(m):
                values[shooter.states + k], values[at.inputs + k] = older[k], newer[k] + blend * (older[k] - newer[k])
            h(shooter.model[0], shooter.point)
            copy_values(values, at.true, outputs[j, row - rows[j, 1]], 0, outputs.shape[2])
            if not np.isfinite(values[at.true]):
                break
            f(shooter.model[0], shooter.point)
            copy_values(values, at.following, values, 0, shooter.states)
        copy_values(values, 0, lasts[j], 0, n)


@kernel
def _through_valves(valves: Valves, inputs: Floats) -> None:
    for row in range(len(inputs)):
        for k in range(valves.lag.size):
            inputs[row, k] = through_valve(valves, k, inputs[row, k])


def values_of(equations: Equations, dt: float) -> dict[str, float]:
    """The nominal parameters, and then the dead time in seconds."""
    delay = in_ticks(nominal(resolved(equations.dead_time, dt)), dt, equations.updates is None) * dt
    return {name: nominal(own) for name, own in equations.parameters.items()} | {DEAD_TIME: float(delay)}


def segments(spans: Sequence[slice], length: int) -> Ints:
    return np.array(
        [
            (span.start, row, min(row + length, span.stop))
            for span in spans
            for row in range(span.start, span.stop, length)
        ]
    )


class Runner:
    """Compiled equations, to be run with any values of their parameters."""

    def __init__(self, equations: Equations, dt: float) -> None:
        self.equations, self.dt, self.known = equations, dt, values_of(equations, dt)
        simulator = EquationSimulator(equations.model_copy(update={"dead_time": dt}), Timing(dt, 1))
        self.context, state = simulator.context, simulator.model.state
        model = Block(state._replace(solver=state.solver._replace(tolerance=TOLERANCE, patience=PATIENCE)))
        self.block = Block(
            Shooter(
                Parts([model], f, h),
                simulator.model.point(),
                float(dt),
                simulator.continuous,
                simulator.model.uncertain,
            )
        )

    def flows(self, inputs: Floats) -> Floats:
        """What reaches the plant of a log's inputs, which are in the context's order."""
        flows, moved = np.array(inputs, float, order="C"), self.context.moved
        if self.equations.valve:
            actuators = self.equations.limits.actuators(moved, self.dt, flows[0, : len(moved)])
            _through_valves(self.equations.valves(moved, self.dt, actuators), flows)
        return flows

    def run(self, values: Mapping[str, float], flows: Floats, rows: Ints, firsts: Floats) -> tuple[Floats, Floats]:
        """The outputs by segment and row, which are NaN from where it blows up, and each segment's last state."""
        parameters = self.block.state.point.parameters
        parameters[:] = [*{**self.known, **values}.values()]
        outputs = np.full((len(rows), (rows[:, 2] - rows[:, 1]).max(), len(self.context.targets)), np.nan)
        lasts, delay = np.empty(firsts.shape), round(max(float(parameters[-1]) / self.dt, 0.0), 9)
        self.block.call(_shoot, flows, rows, np.ascontiguousarray(firsts, float), delay, outputs, lasts)
        return outputs, lasts

    def free_run(self, values: Mapping[str, float], flows: Floats, first: Floats) -> tuple[Floats, Floats]:
        outputs, lasts = self.run(values, flows, segments([slice(0, len(flows))], len(flows)), first[None])
        return outputs[0], lasts[0]
