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

TOLERANCE = 1e-8  # the relative error of one step
NOISE_TERMS = 3  # Legendre polynomials, which stand for the white noise of one tick
COLUMNS = 6  # of the extrapolation, which is its order
DIFFERENCE_STEP = 1e-8  # relative, for the Jacobian
DIFFERENCE_FLOOR = 1e3  # times a state's `typical` size, so that a state at zero has a step too

SHORTEST = 1e-12  # of a tick, for any step
MOST_STEPS = 5_000  # after so many, as at a chattering switch, the rest of the tick takes no more than as many again
WORST_FORCED_ERROR = 1e6  # in tolerances, of a step that is taken because it cannot be shortened
BLAME_STEPS = 1e3  # shortest steps, over which a state that cannot be integrated is watched

# The next step is this share of what the error estimate allows, within these factors of the last step.
SAFETY = 0.85
MOST_SHRINKAGE = 0.05
MOST_GROWTH = 5.0

# The plant is stiff if so many of its fastest time constants are left, and the step is a share of one, or there have
# been many steps.
STIFF_TIME_CONSTANTS = 100.0
STIFF_STEP = 0.2
STIFF_STEP_COUNT = 200

# The Butcher tableau of Dormand and Prince, and the difference between its two solutions.
STAGES = 7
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
    """A plant's expressions, and the room to integrate its n states."""

    expressions: Parts
    given: Arguments  # at which the expressions are evaluated; a step leaves its new state here
    dt: float
    typical: Floats  # (n,): a size of each state, below which its error is not relative
    forcing: Floats  # (NOISE_TERMS, n): the white noise of this tick, as Legendre polynomials
    x: Floats  # the state that has been reached
    slopes: Floats  # (STAGES, n)
    error: Floats  # of the last step
    jacobian: Floats
    factors: Floats  # (n, n): of I - h J
    pivots: Ints
    tolerance: float = TOLERANCE
    patience: int = 16  # explicit steps between looks for stiffness


def new_integrator(expressions: Block, sizes: tuple[int, int, int, int], typical: Floats, dt: float) -> Integrator:
    """`sizes` are the numbers of states, inputs, parameters and readings."""
    states, inputs, parameters, values_read = sizes
    given = Arguments(
        x=np.zeros(states),
        u=np.zeros(inputs),
        p=np.zeros(parameters),
        out=np.zeros(max(states, values_read)),
    )
    return Integrator(
        expressions=Parts([expressions], rates, readings),
        given=given,
        dt=dt,
        typical=typical,
        forcing=np.zeros((NOISE_TERMS, states)),
        x=np.zeros(states),
        slopes=np.zeros((STAGES, states)),
        error=np.zeros(states),
        jacobian=np.zeros((states, states)),
        factors=np.zeros((states, states)),
        pivots=np.zeros(states, np.int64),
    )


@inlined
def _slope(solver: Integrator, time: float, out: Floats) -> None:
    """The derivatives at the state in `solver.given`, so far into the tick."""
    rates(solver.expressions[0], solver.given)
    forcing = solver.forcing
    linear = 2.0 * time / solver.dt - 1.0
    quadratic = 1.5 * linear * linear - 0.5
    for i in range(out.size):
        noise = forcing[0, i] + linear * forcing[1, i] + quadratic * forcing[2, i]
        out[i] = solver.given.out[i] + noise


@inlined
def _explicit_step(solver: Integrator, time: float, step: float) -> None:
    """A Dormand-Prince step. The slope at the new state is left in the last row."""
    for stage in range(1, STAGES):
        for i in range(solver.x.size):
            total = 0.0
            for earlier in range(stage):
                total += _WEIGHTS[stage, earlier] * solver.slopes[earlier, i]
            solver.given.x[i] = solver.x[i] + step * total
        _slope(solver, time + _NODES[stage] * step, solver.slopes[stage])
    for i in range(solver.x.size):
        total = 0.0
        for stage in range(STAGES):
            total += _ERRORS[stage] * solver.slopes[stage, i]
        solver.error[i] = step * total


@outlined
def _differentiate(solver: Integrator, time: float) -> None:
    """The Jacobian, by forward differences."""
    x = solver.given.x
    moved_slopes = solver.error  # its room is free between steps
    copy_values(solver.x, 0, x, 0, x.size)
    _slope(solver, time, solver.slopes[0])
    for j in range(x.size):
        change = DIFFERENCE_STEP * (abs(x[j]) + DIFFERENCE_FLOOR * solver.typical[j])
        x[j] += change
        _slope(solver, time, moved_slopes)
        x[j] = solver.x[j]
        for i in range(x.size):
            solver.jacobian[i, j] = (moved_slopes[i] - solver.slopes[0, i]) / change


@inlined
def _implicit_euler(solver: Integrator, time: float, substep: float, count: int) -> None:
    """Take so many linearly implicit Euler steps from `solver.x`."""
    x = solver.given.x
    change = solver.error  # its room is free until the step ends
    for i in range(x.size):
        x[i] = solver.x[i]
        for j in range(x.size):
            identity = 1.0 if i == j else 0.0
            solver.factors[i, j] = identity - substep * solver.jacobian[i, j]
    lu_factorise(solver.factors, solver.pivots)
    for done in range(count):
        _slope(solver, time + (done + 1) * substep, change)
        lu_solve(solver.factors, solver.pivots, change)
        for i in range(x.size):
            x[i] += substep * change[i]


@outlined
def _implicit_step(solver: Integrator, time: float, step: float) -> None:
    """Extrapolate ever finer Euler steps to a length of zero, by Aitken and Neville's scheme."""
    x = solver.given.x
    table = solver.slopes
    for column in range(COLUMNS):
        _implicit_euler(solver, time, step / (column + 2), column + 2)
        for i in range(x.size):
            table[column, i] = x[i]
            for row in range(column - 1, -1, -1):
                difference = table[row + 1, i] - table[row, i]
                table[row, i] = table[row + 1, i] + difference * (row + 2) / (column - row)
    for i in range(x.size):
        x[i] = table[0, i]
        solver.error[i] = table[0, i] - table[1, i]


@inlined
def _error_norm(solver: Integrator) -> float:
    """The largest error of the last step, in tolerances. It is infinite if a state is not finite."""
    worst = 0.0
    for i in range(solver.x.size):
        size = max(abs(solver.x[i]), abs(solver.given.x[i])) + solver.typical[i]
        nan_unless_finite = 0.0 * solver.given.x[i]
        error = abs(solver.error[i]) / (solver.tolerance * size) + nan_unless_finite
        worst = max(worst, error) if error < np.inf else np.inf
    return worst


@outlined
def _give_up(solver: Integrator, time: float) -> None:
    """Make NaN of the state that moves fastest, so that a message can name it."""
    slopes_now = solver.error
    slopes_soon = solver.slopes[1]
    copy_values(solver.x, 0, solver.given.x, 0, solver.x.size)
    _slope(solver, time, slopes_now)
    for i in range(solver.x.size):
        solver.given.x[i] += BLAME_STEPS * SHORTEST * solver.dt * slopes_now[i]
    _slope(solver, time, slopes_soon)
    worst = 0
    fastest = -1.0
    for i in range(solver.x.size):
        speed = abs(slopes_now[i] + slopes_soon[i]) / (abs(solver.x[i]) + solver.typical[i])
        if not speed < np.inf:
            worst = i
            break
        if speed > fastest:
            worst = i
            fastest = speed
    solver.x[worst] = np.nan


@inlined
def _is_stiff(solver: Integrator, time: float, end: float, step: float, steps: int) -> bool:
    """Whether stability bounds the explicit step, with far to go."""
    _differentiate(solver, time)
    fastest_rate = 0.0
    for i in range(solver.x.size):
        fastest_rate = max(fastest_rate, -solver.jacobian[i, i])
    is_held_back = fastest_rate * step > STIFF_STEP or steps > STIFF_STEP_COUNT
    return bool(is_held_back and fastest_rate * (end - time) > STIFF_TIME_CONSTANTS)


@outlined
def integrate(solver: Integrator, time: float, end: float) -> None:
    """Advance `solver.x` between two times within a tick, under the inputs and parameters in `solver.given`."""
    step = end - time
    steps = 0
    is_stiff = False
    is_accepted = True
    copy_values(solver.x, 0, solver.given.x, 0, solver.x.size)
    _slope(solver, time, solver.slopes[0])
    while time < end:
        shortest = solver.dt * (SHORTEST if steps < MOST_STEPS else 1.0 / MOST_STEPS)
        steps += 1
        step = min(max(step, shortest), end - time)
        if not is_stiff and steps % solver.patience == 0:
            is_stiff = _is_stiff(solver, time, end, step, steps)
        if is_stiff:
            if is_accepted:
                _differentiate(solver, time)
            _implicit_step(solver, time, step)
        else:
            _explicit_step(solver, time, step)

        error = _error_norm(solver)
        worst_forced_error = WORST_FORCED_ERROR if steps < MOST_STEPS else np.inf
        is_accepted = error <= 1.0 or (step <= shortest and error < worst_forced_error)
        if is_accepted:
            time = end if step >= end - time else time + step
            copy_values(solver.given.x, 0, solver.x, 0, solver.x.size)
            copy_values(solver.slopes[STAGES - 1], 0, solver.slopes[0], 0, solver.x.size)
        elif step <= shortest:
            _give_up(solver, time)
            return
        if time < end:
            step *= min(max(SAFETY * error**-0.2, MOST_SHRINKAGE), MOST_GROWTH)  # the error is of the fifth order
