"""Integration over part of a tick, with error control.

It starts with the explicit pair of Dormand and Prince (1980). If stiffness holds that back, it goes on by extrapolating
the linearly implicit Euler method, which needs only a rough Jacobian (Hairer and Wanner, Solving ODEs II, §IV.9).
Nothing is kept from one call to the next, so the result depends on the arguments alone.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, outlined
from simkit.core.simulation.plant import copy_values
from simkit.interfaces.ports import Arguments, rates, readings
from simkit.methods.dense import lu_factorise, lu_solve

TOLERANCE = 1e-8
SHORTEST, MOST_STEPS = 1e-12, 5_000  # of a tick; after so many steps, as at a chattering switch, none is shorter
COLUMNS = 6  # of the extrapolation, which is its order
NOISE_TERMS = 3
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


class Integrator(NamedTuple):
    expressions: Parts
    given: Arguments
    dt: float
    typical: Floats  # (n,): a size of each state, below which its error is not relative
    forcing: Floats  # (NOISE_TERMS, n): the white noise of this tick, as Legendre polynomials
    x: Floats
    slopes: Floats  # (7, n)
    error: Floats
    jacobian: Floats
    factors: Floats  # (n, n): of I - h J
    pivots: Ints
    tolerance: float = TOLERANCE
    patience: int = 16  # explicit steps between looks for stiffness


def new_integrator(expressions: Block, sizes: tuple[int, int, int, int], typical: Floats, dt: float) -> Integrator:
    """`sizes` are the numbers of states, inputs, parameters and readings."""
    n, square = sizes[0], np.zeros((sizes[0], sizes[0]))
    given = Arguments(np.zeros(n), np.zeros(sizes[1]), np.zeros(sizes[2]), np.zeros(max(n, sizes[3])))
    work = np.zeros((NOISE_TERMS, n)), np.zeros(n), np.zeros((7, n)), np.zeros(n), square, square, np.zeros(n, np.int64)
    return Integrator(Parts([expressions], rates, readings), given, dt, typical, *work)


@inlined
def _slope(solver: Integrator, time: float, out: Floats) -> None:
    """At the state in `solver.given`, so far into the tick."""
    rates(solver.expressions[0], solver.given)
    along, forcing = 2.0 * time / solver.dt - 1.0, solver.forcing
    bend = 1.5 * along * along - 0.5
    for i in range(out.size):
        out[i] = solver.given.out[i] + (forcing[0, i] + along * forcing[1, i] + bend * forcing[2, i])


@inlined
def _explicit_step(solver: Integrator, time: float, step: float) -> None:
    """The new state is left in `solver.given`, and its slope in the last row."""
    for stage in range(1, 7):
        for i in range(solver.x.size):
            total = 0.0
            for earlier in range(stage):
                total += _WEIGHTS[stage, earlier] * solver.slopes[earlier, i]
            solver.given.x[i] = solver.x[i] + step * total
        _slope(solver, time + _NODES[stage] * step, solver.slopes[stage])
    for i in range(solver.x.size):
        total = 0.0
        for stage in range(7):
            total += _ERRORS[stage] * solver.slopes[stage, i]
        solver.error[i] = step * total


@outlined
def _differentiate(solver: Integrator, time: float) -> None:
    x = solver.given.x
    copy_values(solver.x, 0, x, 0, x.size)
    _slope(solver, time, solver.slopes[0])
    for j in range(x.size):
        change = 1e-8 * (abs(x[j]) + 1e3 * solver.typical[j])
        x[j] += change
        _slope(solver, time, solver.error)
        x[j] = solver.x[j]
        for i in range(x.size):
            solver.jacobian[i, j] = (solver.error[i] - solver.slopes[0, i]) / change


@outlined
def _implicit_step(solver: Integrator, time: float, step: float) -> None:
    x, table, change, n = solver.given.x, solver.slopes, solver.error, solver.x.size
    for column in range(COLUMNS):
        part = step / (column + 2)
        for i in range(n):
            x[i] = solver.x[i]
            for j in range(n):
                solver.factors[i, j] = (i == j) - part * solver.jacobian[i, j]
        lu_factorise(solver.factors, solver.pivots)
        for done in range(column + 2):
            _slope(solver, time + (done + 1) * part, change)
            lu_solve(solver.factors, solver.pivots, change)
            for i in range(n):
                x[i] += part * change[i]
        for i in range(n):  # Aitken and Neville's scheme
            table[column, i] = x[i]
            for row in range(column - 1, -1, -1):
                table[row, i] = table[row + 1, i] + (table[row + 1, i] - table[row, i]) * (row + 2) / (column - row)
    for i in range(n):
        x[i], solver.error[i] = table[0, i], table[0, i] - table[1, i]


@inlined
def _misfit(solver: Integrator) -> float:
    """The largest error, in tolerances. It is infinite if a state is not finite."""
    worst = 0.0
    for i in range(solver.x.size):
        size = max(abs(solver.x[i]), abs(solver.given.x[i])) + solver.typical[i]
        own = abs(solver.error[i]) / (solver.tolerance * size) + 0.0 * solver.given.x[i]
        worst = max(worst, own) if own < np.inf else np.inf
    return worst


@outlined
def _give_up(solver: Integrator, time: float) -> None:
    """Only the states that are at fault are left not finite, so that they can be named."""
    copy_values(solver.x, 0, solver.given.x, 0, solver.x.size)
    _slope(solver, time, solver.error)
    for i in range(solver.x.size):
        solver.given.x[i] += 1e3 * SHORTEST * solver.dt * solver.error[i]
    _slope(solver, time, solver.slopes[1])
    worst, fastest = 0, -1.0
    for i in range(solver.x.size):
        speed = abs(solver.error[i] + solver.slopes[1, i]) / (abs(solver.x[i]) + solver.typical[i])
        if not speed <= fastest and fastest < np.inf:
            worst, fastest = i, speed if speed < np.inf else np.inf
    solver.x[worst] = np.nan


@outlined
def integrate(solver: Integrator, time: float, end: float) -> None:
    """Advance `solver.x` between two times within a tick, under the inputs and parameters in `solver.given`."""
    step, steps, stiff, moved = end - time, 0, False, True
    copy_values(solver.x, 0, solver.given.x, 0, solver.x.size)
    _slope(solver, time, solver.slopes[0])
    while time < end:
        shortest, steps = solver.dt * (SHORTEST if steps < MOST_STEPS else 1.0 / MOST_STEPS), steps + 1
        step = min(max(step, shortest), end - time)
        if not stiff and steps % solver.patience == 0:  # is the step bound by stability, with far to go?
            _differentiate(solver, time)
            fastest = 0.0
            for i in range(solver.x.size):
                fastest = max(fastest, -solver.jacobian[i, i])
            stiff = fastest * (end - time) > 100.0 and (fastest * step > 0.2 or steps > 200)
        if stiff:
            if moved:
                _differentiate(solver, time)
            _implicit_step(solver, time, step)
        else:
            _explicit_step(solver, time, step)
        misfit = _misfit(solver)
        moved = misfit <= 1.0 or (step <= shortest and misfit < (1e6 if steps < MOST_STEPS else np.inf))
        if moved:
            time = end if step >= end - time else time + step
            copy_values(solver.given.x, 0, solver.x, 0, solver.x.size)
            copy_values(solver.slopes[6], 0, solver.slopes[0], 0, solver.x.size)
        elif step <= shortest:
            _give_up(solver, time)
            return
        if time < end:
            step *= min(max(0.85 * misfit**-0.2, 0.05), 5.0)
