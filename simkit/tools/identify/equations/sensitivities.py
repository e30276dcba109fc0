"""Forward sensitivities: the variational equations S' = A S + B, along a run that has already been made.

A and B are the derivatives of the user's rates by the states and by the parameters, in the middle of each step. The
step is the (1, 2) Padé approximant of the exponential, which is of third order and damps stiff modes (Hairer and
Wanner, Solving ODEs II, §IV.3). So all the derivatives together cost about as much as one more run, or far less if the
plant is stiff. They are not exact, but a search needs only a good direction.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.environments.plants.equations.integration import Integrator
from simkit.interfaces.ports import Arguments, rates, readings
from simkit.methods.dense import lu_factorise, lu_solve


class Linearisation(NamedTuple):
    """The user's expressions, and room to work in. Directions are the states, and then the estimated parameters."""

    expressions: Parts
    given: Arguments
    step: float
    substeps: int
    continuous: bool
    unchanged: Floats  # the expressions' values before a nudge
    jacobian: Floats  # (directions, states or outputs)
    rate: Floats  # (states,): of one direction's sensitivity
    change: Floats  # (states,): of the same over a step
    factors: Floats  # (states, states): of the approximant's denominator
    pivots: Ints


def new_linearisation(solver: Integrator, states: int, outputs: int, substeps: int, continuous: bool) -> Linearisation:
    width = max(states, outputs)
    return Linearisation(
        expressions=solver.expressions,
        given=Arguments(*(values.copy() for values in solver.given)),
        step=solver.dt,
        substeps=substeps,
        continuous=continuous,
        unchanged=np.zeros(width),
        jacobian=np.zeros((states + solver.given.p.size, width)),
        rate=np.zeros(states),
        change=np.zeros(states),
        factors=np.zeros((states, states)),
        pivots=np.zeros(states, np.int64),
    )


@inlined
def _evaluate(work: Linearisation, of_outputs: bool) -> None:
    if of_outputs:
        readings(work.expressions[0], work.given)
    else:
        rates(work.expressions[0], work.given)


@inlined
def _differentiate(work: Linearisation, of_outputs: bool, count: int, places: Ints, nudges: Floats) -> None:
    """Fill `work.jacobian` by forward differences of the first `count` outputs or rates."""
    states = work.pivots.size
    _evaluate(work, of_outputs)
    for i in range(count):
        work.unchanged[i] = work.given.out[i]
    for direction in range(nudges.size):
        values = work.given.x if direction < states else work.given.p
        place = direction if direction < states else places[direction - states]
        before = values[place]
        values[place] = before + nudges[direction]
        _evaluate(work, of_outputs)
        values[place] = before
        per_nudge = 1.0 / nudges[direction]
        for i in range(count):
            work.jacobian[direction, i] = (work.given.out[i] - work.unchanged[i]) * per_nudge


@inlined
def _chain_rule(work: Linearisation, sensitivity: Floats, direction: int, i: int) -> float:
    """Return the total derivative of expression i in a direction: through the states, and directly."""
    states = work.pivots.size
    total = work.jacobian[direction, i] if direction >= states else 0.0
    for j in range(states):
        total += work.jacobian[j, i] * sensitivity[j, direction]
    return total


@inlined
def _pade_step(work: Linearisation, sensitivity: Floats) -> None:
    """S += h (I - 2Z/3 + Z²/6)⁻¹ (I - Z/6) (A S + B), with Z = h A."""
    n = work.pivots.size
    h = work.step
    for i in range(n):
        for j in range(n):
            square = 0.0
            for k in range(n):
                square += work.jacobian[k, i] * work.jacobian[j, k]
            work.factors[i, j] = h * h * square / 6.0 - 2.0 * h * work.jacobian[j, i] / 3.0
        work.factors[i, i] += 1.0
    lu_factorise(work.factors, work.pivots)
    for direction in range(sensitivity.shape[1]):
        for i in range(n):
            work.rate[i] = _chain_rule(work, sensitivity, direction, i)
        for i in range(n):
            product = 0.0
            for j in range(n):
                product += work.jacobian[j, i] * work.rate[j]
            work.change[i] = h * (work.rate[i] - h * product / 6.0)
        lu_solve(work.factors, work.pivots, work.change)
        for i in range(n):
            sensitivity[i, direction] += work.change[i]


@inlined
def _discrete_step(work: Linearisation, sensitivity: Floats) -> None:
    """S = A S + B."""
    for direction in range(sensitivity.shape[1]):
        for i in range(work.pivots.size):
            work.change[i] = _chain_rule(work, sensitivity, direction, i)
        for i in range(work.pivots.size):
            sensitivity[i, direction] = work.change[i]


@kernel
def propagate_sensitivities(
    work: Linearisation,
    inputs: Floats,
    rows: Ints,
    states: Floats,
    delay: float,
    places: Ints,
    nudges: Floats,
    of_outputs: Floats,
    of_lasts: Floats,
) -> None:
    """Fill `of_outputs` and `of_lasts`, which begin as zeros. `Runner.sensitivities` describes the arguments."""
    given = work.given
    whole_steps = math.floor(delay)
    part = delay - whole_steps
    outputs = of_outputs.shape[2]
    for segment in range(len(rows)):
        origin = rows[segment, 0] * work.substeps
        start = rows[segment, 1] * work.substeps
        sensitivity = of_lasts[segment]
        for i in range(work.pivots.size):
            sensitivity[i, i] = 1.0
        row = 0
        for step in range(rows[segment, 2] * work.substeps - start):
            newer = inputs[max(start + step - whole_steps, origin)]
            older = inputs[max(start + step - whole_steps - 1, origin)]
            for k in range(given.u.size):
                given.u[k] = newer[k] + part * (older[k] - newer[k])
            for i in range(given.x.size):
                given.x[i] = states[segment, step, i]
            if step == row * work.substeps:
                _differentiate(work, True, outputs, places, nudges)
                for i in range(outputs):
                    for direction in range(nudges.size):
                        of_outputs[segment, row, i, direction] = _chain_rule(work, sensitivity, direction, i)
                row += 1
            if work.continuous:
                for i in range(given.x.size):
                    given.x[i] = 0.5 * (given.x[i] + states[segment, step + 1, i])
            _differentiate(work, False, work.pivots.size, places, nudges)
            if work.continuous:
                _pade_step(work, sensitivity)
            else:
                _discrete_step(work, sensitivity)
