"""Running equations over a log in segments, each from a state of its own: multiple shooting (Bock, 1981)."""

import copy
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
from simkit.tools.identify.equations.sensitivities import new_linearisation, propagate_sensitivities
from simkit.tools.identify.equations.unknowns import DEAD_TIME

TOLERANCE = 1e-6  # of the integrator, which is far below any sensor's noise
ROUGH_TOLERANCE = 3e-4  # likewise, while the search is still looking for the best valley
PATIENCE = 2  # a log's inputs seldom start a fast transient, so a stiff plant is known early
SUBSTEPS = 4  # of a row, through which an interpolated input is stepped


class Shooter(NamedTuple):
    model: Parts  # with room for one step of dead time; the whole steps are taken from the log
    point: Point
    step: float  # the time for which an input is held
    substeps: int  # in a row
    continuous: bool


class Run(NamedTuple):
    """Of each segment. The values are NaN from where it blows up."""

    outputs: Floats  # (segments, rows, outputs)
    states: Floats  # (segments, steps + 1, states): the user's, and then the time if that is used
    lasts: Floats  # (segments, the user's states)


@kernel
def _shoot(
    shooter: Shooter,
    inputs: Floats,
    rows: Ints,
    firsts: Floats,
    delay: float,
    outputs: Floats,
    states: Floats,
    lasts: Floats,
) -> None:
    """`rows` has, for each segment, its recording's first row, its own first, and its end. `delay` is in steps."""
    at = shooter.point.at
    values = shooter.point.values
    user_states = firsts.shape[1]
    all_states = states.shape[2]
    whole_steps = math.floor(delay)
    part = delay - whole_steps
    shooter.point.parameters[-1] = part if shooter.continuous else 0.0
    blend = 0.0 if shooter.continuous else part  # so that a discrete plant's dead time has a slope
    for segment in range(len(rows)):
        origin = rows[segment, 0] * shooter.substeps
        start = rows[segment, 1] * shooter.substeps
        copy_values(firsts[segment], 0, values, 0, user_states)
        if all_states > user_states:
            values[user_states] = (start - origin) * shooter.step
        copy_values(values, 0, states[segment, 0], 0, all_states)
        row = 0
        for step in range(start, rows[segment, 2] * shooter.substeps):
            newer = inputs[max(step - whole_steps, origin)]
            older = inputs[max(step - whole_steps - 1, origin)]
            for k in range(inputs.shape[1]):
                values[all_states + k] = older[k]
                values[at.inputs + k] = newer[k] + blend * (older[k] - newer[k])
            if step - start == row * shooter.substeps:
                h(shooter.model[0], shooter.point)
                copy_values(values, at.true, outputs[segment, row], 0, outputs.shape[2])
                row += 1
                if not np.isfinite(values[at.true]):
                    break
            f(shooter.model[0], shooter.point)
            copy_values(values, at.following, values, 0, all_states)
            copy_values(values, 0, states[segment, step - start + 1], 0, all_states)
        copy_values(values, 0, lasts[segment], 0, user_states)


@kernel
def _through_valves(valves: Valves, inputs: Floats) -> None:
    for row in range(len(inputs)):
        for k in range(valves.lag.size):
            inputs[row, k] = through_valve(valves, k, inputs[row, k])


def values_of(equations: Equations, dt: float) -> dict[str, float]:
    """Return the nominal parameters, and then the dead time in seconds."""
    delay = in_ticks(nominal(resolved(equations.dead_time, dt)), dt, equations.updates is None) * dt
    return {name: nominal(value) for name, value in equations.parameters.items()} | {DEAD_TIME: float(delay)}


def segments(spans: Sequence[slice], length: int) -> Ints:
    """Cut recordings into segments, and return for each its recording's first row, its own first, and its end."""
    rows = []
    for span in spans:
        rows += [(span.start, row, min(row + length, span.stop)) for row in range(span.start, span.stop, length)]
    return np.array(rows)


class Runner:
    """Compiled equations, to be run with any values of their parameters.

    Attributes
    ----------
    known : dict
        The user's value of each parameter, and then the dead time. Arrays of `parameters` are in this order.
    interpolated : ndarray
        Flags the inputs that go on smoothly between the rows. The others are held until the next row.
    substeps : int
        The steps in a row, which is 1 unless an input is interpolated.
    """

    def __init__(self, equations: Equations, dt: float) -> None:
        self.equations = equations
        self.dt = dt
        self.known = values_of(equations, dt)
        self._simulator = EquationSimulator(equations.model_copy(update={"dead_time": dt}), Timing(dt, 1))
        self.context = self._simulator.context
        self._build(TOLERANCE, interpolated=np.zeros(len(self.context.inputs), bool))

    def _build(self, tolerance: float, interpolated: np.ndarray) -> None:
        self.tolerance = tolerance
        self.interpolated = interpolated
        self.substeps = substeps = SUBSTEPS if interpolated.any() else 1
        model = self._simulator.model
        step = self.dt / substeps
        solver = model.state.solver._replace(dt=step, tolerance=tolerance, patience=PATIENCE)
        shooter = Shooter(
            model=Parts([Block(model.state._replace(solver=solver))], f, h),
            point=model.point(),
            step=step,
            substeps=substeps,
            continuous=self._simulator.continuous,
        )
        self._shooter = Block(shooter)
        self._linearisation = Block(
            new_linearisation(
                solver,
                states=len(self.equations.states),
                outputs=len(self.context.targets),
                substeps=substeps,
                continuous=self._simulator.continuous,
            )
        )

    def changed(self, *, tolerance: float | None = None, interpolated: np.ndarray | None = None) -> "Runner":
        """Return a runner of the same equations, with another tolerance or other inputs interpolated."""
        runner = copy.copy(self)
        runner._build(tolerance or self.tolerance, self.interpolated if interpolated is None else interpolated)
        return runner

    def flows(self, inputs: Floats) -> Floats:
        """Return what reaches the plant at each step, of one recording's inputs in the context's order."""
        flows = np.array(inputs, float, order="C")
        moved = self.context.moved
        if self.equations.valve:
            actuators = self.equations.limits.actuators(moved, self.dt, flows[0, : len(moved)])
            _through_valves(self.equations.valves(moved, self.dt, actuators), flows)
        if self.substeps == 1:
            return flows
        from scipy import interpolate  # slow to import, and seldom needed

        middles = (np.arange(len(flows) * self.substeps) + 0.5) / self.substeps
        with_last_held = np.vstack([flows, flows[-1]])
        smooth = interpolate.CubicSpline(np.arange(len(flows) + 1), with_last_held)(middles)
        return np.ascontiguousarray(np.where(self.interpolated, smooth, np.repeat(flows, self.substeps, axis=0)))

    def parameters(self, values: Mapping[str, float]) -> Floats:
        """Return all the parameters and the dead time as an array, with these values in place of the user's."""
        return np.array([values.get(name, known) for name, known in self.known.items()])

    def _delay(self, parameters: Floats) -> float:
        return round(max(float(parameters[-1]) * self.substeps / self.dt, 0.0), 9)

    def run(self, parameters: Floats, flows: Floats, rows: Ints, firsts: Floats) -> Run:
        """Run each segment of `rows` from its own first state."""
        self._shooter.state.point.parameters[:] = parameters
        length = int((rows[:, 2] - rows[:, 1]).max())
        run = Run(
            outputs=np.full((len(rows), length, len(self.context.targets)), np.nan),
            states=np.full((len(rows), length * self.substeps + 1, self._simulator.model.uncertain), np.nan),
            lasts=np.empty(firsts.shape),
        )
        self._shooter.call(_shoot, flows, rows, np.ascontiguousarray(firsts, float), self._delay(parameters), *run)
        return run

    def sensitivities(
        self, parameters: Floats, flows: Floats, rows: Ints, run: Run, places: Ints, nudges: Floats
    ) -> tuple[Floats, Floats]:
        """Return the derivatives of a run's outputs and of its last states, by the variational equations.

        The last axis of both is for each first state, and then for the parameter at each of the `places`. `nudges` has
        a small change of each of those, for the derivatives of the user's expressions.
        """
        self._linearisation.state.given.p[:] = parameters[:-1]
        of_outputs = np.zeros((*run.outputs.shape, nudges.size))
        of_lasts = np.zeros((*run.lasts.shape, nudges.size))
        delay = self._delay(parameters)
        arguments = flows, rows, run.states, delay, places, nudges, of_outputs, of_lasts
        self._linearisation.call(propagate_sensitivities, *arguments)
        return of_outputs, of_lasts

    def free_run(self, values: Mapping[str, float], inputs: Floats, first: Floats) -> tuple[Floats, Floats]:
        """Return the outputs at each row of one recording's inputs, and the last state."""
        rows = segments([slice(0, len(inputs))], len(inputs))
        run = self.run(self.parameters(values), self.flows(inputs), rows, first[None])
        return run.outputs[0], run.lasts[0]
