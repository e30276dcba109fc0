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
    given = model.solver.given
    copy_values(point.values, point.at.inputs - lag * given.u.size, given.u, 0, given.u.size)
    copy_values(point.parameters, 0, given.p, 0, given.p.size)


@inlined
def _delay(model: EquationModel, point: Point) -> float:
    longest = (point.at.inputs - model.solver.x.size) // max(model.solver.given.u.size, 1)
    return min(max(point.parameters[-1], 0.0), longest)


@implements(h, EquationModel)
def _h(model: EquationModel, point: Point) -> None:
    at, values, given, broken = point.at, point.values, model.solver.given, 0.0
    for i in range(given.x.size):
        given.x[i], broken = values[i], broken + 0.0 * values[i]
    _take_arguments(model, point, math.ceil(_delay(model, point)))
    readings(model.solver.expressions[0], given)
    copy_values(given.out, 0, values, at.inner, at.measured - at.inner)
    for k in range(model.measurement_sd.size):
        values[at.true + k] += broken
        noise = values[at.inner - model.measurement_sd.size + k]
        values[at.measured + k] = values[at.true + k] + model.measurement_sd[k] * noise


@implements(f, EquationModel)
def _f(model: EquationModel, point: Point) -> None:
    at, values, solver, n = point.at, point.values, model.solver, model.solver.x.size
    delay = _delay(model, point)
    copy_values(values, 0, solver.x, 0, n)
    if model.continuous:
        for k, i in enumerate(model.noisy):
            for term in range(NOISE_TERMS):
                size = model.process_sd[k] * math.sqrt((2 * term + 1) / solver.dt)
                solver.forcing[term, i] = size * values[at.noise + NOISE_TERMS * k + term]
        switch, broken = (delay - math.floor(delay)) * solver.dt, 0.0
        if switch > 0.0:  # the older input acts first
            _take_arguments(model, point, math.ceil(delay))
            integrate(solver, 0.0, switch)
        for i in range(n):
            broken += 0.0 * solver.x[i]
        if broken == 0.0:
            _take_arguments(model, point, math.floor(delay))
            integrate(solver, switch, solver.dt)
    else:
        copy_values(values, 0, solver.given.x, 0, n)
        _take_arguments(model, point, math.ceil(delay))
        rates(solver.expressions[0], solver.given)
        copy_values(solver.given.out, 0, solver.x, 0, n)
        for k, i in enumerate(model.noisy):
            solver.x[i] += model.process_sd[k] * values[at.noise + k]
    copy_values(solver.x, 0, values, at.following, n)
    copy_values(values, n + solver.given.u.size, values, at.following + n, at.inputs - n)
