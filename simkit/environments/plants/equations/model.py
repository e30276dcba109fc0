"""The `f` and `h` of a plant that is given by equations.

Its state is the user's, and then the inputs that are on their way, oldest first. Its parameters are the user's, and
then the dead time in ticks.
"""

import math
from typing import NamedTuple

from simkit.compiling.fields import Floats, Indices, Scratch, Setting
from simkit.compiling.kernels import implements, inlined
from simkit.core.simulation.plant import copy_values
from simkit.environments.plants.equations.integration import NOISE_TERMS, Integrator, integrate
from simkit.interfaces.ports import Point, f, h, rates, readings


class EquationModel(NamedTuple):
    solver: Scratch[Integrator]
    continuous: bool
    noisy: Indices  # the states that have process noise
    process_sd: Setting[Floats]  # for each of those
    measurement_sd: Setting[Floats]


@inlined
def _take_arguments(model: EquationModel, point: Point, lag: int) -> None:
    """Give the expressions the parameters, and the inputs of so many ticks ago."""
    given = model.solver.given
    copy_values(point.values, point.at.inputs - lag * given.u.size, given.u, 0, given.u.size)
    copy_values(point.parameters, 0, given.p, 0, given.p.size)


@inlined
def _delay(model: EquationModel, point: Point) -> float:
    """The present dead time in ticks, within what the state remembers."""
    longest = (point.at.inputs - model.solver.x.size) // max(model.solver.given.u.size, 1)
    return min(max(point.parameters[-1], 0.0), longest)


@inlined
def _nan_unless_finite(states: Floats) -> float:
    """Zero if every state is finite, and otherwise NaN."""
    total = 0.0
    for i in range(states.size):
        total += 0.0 * states[i]
    return total


@implements(h, EquationModel)
def _h(model: EquationModel, point: Point) -> None:
    at = point.at
    values = point.values
    given = model.solver.given
    copy_values(values, 0, given.x, 0, given.x.size)
    _take_arguments(model, point, math.ceil(_delay(model, point)))
    readings(model.solver.expressions[0], given)
    copy_values(given.out, 0, values, at.inner, at.measured - at.inner)
    failure = _nan_unless_finite(given.x)  # a state that no output shows must stop the run too
    for k in range(model.measurement_sd.size):
        values[at.true + k] += failure
        noise = values[at.inner - model.measurement_sd.size + k]
        values[at.measured + k] = values[at.true + k] + model.measurement_sd[k] * noise


@inlined
def _continuous_tick(model: EquationModel, point: Point, delay: float) -> None:
    solver = model.solver
    for k, state in enumerate(model.noisy):
        for term in range(NOISE_TERMS):
            size = model.process_sd[k] * math.sqrt((2 * term + 1) / solver.dt)
            solver.forcing[term, state] = size * point.values[point.at.noise + NOISE_TERMS * k + term]
    switch_time = (delay - math.floor(delay)) * solver.dt
    if switch_time > 0.0:  # the older input acts first
        _take_arguments(model, point, math.ceil(delay))
        integrate(solver, 0.0, switch_time)
    if _nan_unless_finite(solver.x) == 0.0:
        _take_arguments(model, point, math.floor(delay))
        integrate(solver, switch_time, solver.dt)


@inlined
def _discrete_tick(model: EquationModel, point: Point, delay: float) -> None:
    solver = model.solver
    copy_values(solver.x, 0, solver.given.x, 0, solver.x.size)
    _take_arguments(model, point, math.ceil(delay))
    rates(solver.expressions[0], solver.given)
    copy_values(solver.given.out, 0, solver.x, 0, solver.x.size)
    for k, state in enumerate(model.noisy):
        solver.x[state] += model.process_sd[k] * point.values[point.at.noise + k]


@implements(f, EquationModel)
def _f(model: EquationModel, point: Point) -> None:
    at = point.at
    values = point.values
    solver = model.solver
    states = solver.x.size
    copy_values(values, 0, solver.x, 0, states)
    if model.continuous:
        _continuous_tick(model, point, _delay(model, point))
    else:
        _discrete_tick(model, point, _delay(model, point))
    copy_values(solver.x, 0, values, at.following, states)
    # The inputs that are on their way move on by a tick.
    copy_values(values, states + solver.given.u.size, values, at.following + states, at.inputs - states)
