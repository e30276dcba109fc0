"""The plan of a predictive controller, from step responses and free responses, wherever they come from.

Time is in steps of a few ticks. Each move is spread evenly over a block of steps, and lasts.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import PADDING
from simkit.interfaces.context import Actuators
from simkit.methods.dense import TINY, cholesky
from simkit.methods.kalman import dot
from simkit.methods.quadratic import Qp, minimise, new_qp

CHECKS = 12  # points of the horizon at which the outputs' limits are checked
THRIFT = 0.02  # of its range: a costly input is pulled back as hard as if it were this far off
NUDGE = 1e-6  # the freedom of an input at a limit, if the errors call for it
SWEEPS = 24  # over the outputs, for each after the first, to value their effects
FIRMNESS = 1000.0  # of those limits, against the set point


class MovePlan(NamedTuple):
    """The unknowns are the moves: block by block, and input by input within a block."""

    problem: Qp  # its rows are the moves, the inputs after each, and then the outputs
    edges: Ints  # of the blocks; the first is one step long
    roots: Floats  # of the outputs' weights
    penalties: Floats  # on each input's squared move in a step
    effects: Floats  # of each unknown on each output at each coming step, weighted, and padded to whole packets
    errors: Scratch[Floats]  # that would be there without a move, alike
    bounds: Setting[Floats]  # (outputs, 2)
    prices: Setting[Floats]  # of each input, or empty
    reduced: Scratch[Floats]  # (2, inputs): their reduced costs, and how free each input is to move


def new_plan(
    moves: int, inputs: int, horizon: int, weights: Floats, bounds: Floats, prices: ArrayLike = ()
) -> MovePlan:
    """Return room for a plan of so many moves of each input. `weights` and `bounds` have an entry for each output."""
    unknowns = moves * inputs
    padded_errors = math.ceil(horizon * weights.size / PADDING) * PADDING
    output_rows = CHECKS * weights.size if np.isfinite(bounds).any() else 0
    problem = new_qp(unknowns, 2 * unknowns + output_rows, output_rows)
    sums_of_moves = np.kron(np.tri(moves), np.eye(inputs))
    problem.A[: 2 * unknowns] = np.vstack([np.eye(unknowns), sums_of_moves])
    input_prices = np.array(prices, dtype=float)
    return MovePlan(
        problem=problem,
        edges=np.arange(moves + 1),
        roots=np.sqrt(weights),
        penalties=np.zeros(inputs),
        effects=np.zeros((unknowns, padded_errors)),
        errors=np.zeros(padded_errors),
        bounds=bounds,
        prices=input_prices,
        reduced=np.zeros((2, input_prices.size)),
    )


@inlined
def _checked_step(check: int, horizon: int) -> int:
    """They are closer together at first."""
    return min(max(check + 1, horizon * (check + 1) * (check + 4) // (CHECKS * (CHECKS + 3))), horizon)


@inlined
def _block_length(plan: MovePlan, unknown: int) -> int:
    """Return the steps over which an unknown's move is spread."""
    block = unknown // plan.penalties.size
    return int(plan.edges[block + 1] - plan.edges[block])


@inlined
def set_effects(plan: MovePlan, steps: Floats, horizon: int) -> None:
    """Work out each unknown's effect. `steps[output, j, input]` is the response j steps after a unit step."""
    inputs = plan.penalties.size
    unknowns = len(plan.effects)
    for unknown in range(unknowns):
        first = plan.edges[unknown // inputs]
        stop = plan.edges[unknown // inputs + 1]
        k = unknown % inputs
        for j in range(plan.roots.size * horizon, plan.errors.size):
            plan.effects[unknown, j] = 0.0
        for output in range(plan.roots.size):
            # The move is a ramp over its block, whose response is a running sum of step responses.
            weighted_slope = plan.roots[output] / (stop - first)
            ramp_response = 0.0
            for j in range(1, horizon + 1):
                since_start = steps[output, j - first, k] if j > first else 0.0
                since_stop = steps[output, j - stop, k] if j > stop else 0.0
                ramp_response += since_start - since_stop
                plan.effects[unknown, output * horizon + j - 1] = weighted_slope * ramp_response

    for row in range(2 * unknowns, len(plan.problem.A)):
        check = row - 2 * unknowns
        place = check // CHECKS * horizon + _checked_step(check % CHECKS, horizon) - 1
        plan.problem.softness[row] = CHECKS / (FIRMNESS * horizon)
        for unknown in range(unknowns):
            plan.problem.A[row, unknown] = plan.effects[unknown, place]


@inlined
def form_hessian(plan: MovePlan) -> None:
    """Write the Hessian into the lower triangle of the problem's factor, once the effects and penalties are set."""
    for row in range(len(plan.effects)):
        for column in range(row + 1):
            plan.problem.factor[row, column] = dot(plan.effects[row], plan.effects[column])
        plan.problem.factor[row, row] += plan.penalties[row % plan.penalties.size] / _block_length(plan, row)


@inlined
def factorise(plan: MovePlan) -> None:
    """Once the effects and the penalties are set."""
    form_hessian(plan)
    cholesky(plan.problem.factor, len(plan.effects))


@inlined
def aim(plan: MovePlan, free: Floats, horizon: int, setpoints: Floats, stride: int) -> None:
    """`free[output, j]` is where each is heading. `setpoints` has a row for each tick, and a step is `stride` ticks."""
    for j in range(plan.roots.size * horizon, plan.errors.size):
        plan.errors[j] = 0.0
    for output in range(plan.roots.size):
        for j in range(1, horizon + 1):
            error = setpoints[min(j * stride, len(setpoints) - 1), output] - free[output, j]
            plan.errors[output * horizon + j - 1] = plan.roots[output] * error
    for a in range(len(plan.effects)):
        plan.problem.g[a] = dot(plan.effects[a], plan.errors)


@outlined
def _charge(plan: MovePlan, horizon: int, limits: Actuators, held: Floats) -> None:
    """Add the inputs' reduced costs, as the simplex method has them: each price, less the worth of the input's effect.

    An input that holds an output by itself then costs nothing, so the prices leave no steady error.
    """
    reduced = plan.reduced[0]
    freedom = plan.reduced[1]
    stiffness = 0.0
    dearest = 0.0
    for k in range(held.size):
        span = limits.high[k] - limits.low[k]
        share = min(max((held[k] - limits.low[k]) / span, 0.0), 1.0)
        is_pulled_from_limit = plan.problem.g[k] * (0.5 - share) > 0.0
        least_freedom = NUDGE if is_pulled_from_limit else NUDGE**2
        reduced[k] = plan.prices[k]
        freedom[k] = (share * (1.0 - share) + least_freedom) * span * span
        stiffness += dot(plan.effects[k], plan.effects[k]) * span * span / held.size
        dearest = max(dearest, plan.prices[k] * span)

    # Take out of the prices what each output's last step is worth, one output after another.
    for sweep in range(SWEEPS * (plan.roots.size - 1) + 1):
        last_step = (sweep % plan.roots.size + 1) * horizon - 1
        worth = 0.0
        size = TINY
        for k in range(held.size):
            worth += freedom[k] * plan.effects[k, last_step] * reduced[k]
            size += freedom[k] * plan.effects[k, last_step] ** 2
        for k in range(held.size):
            reduced[k] -= worth / size * plan.effects[k, last_step]

    for unknown in range(len(plan.effects)):
        share_of_horizon_left = max(1.0 - plan.edges[unknown // held.size] / horizon, 0.0)
        plan.problem.g[unknown] -= THRIFT * stiffness / dearest * reduced[unknown % held.size] * share_of_horizon_left


@inlined
def plan_within(plan: MovePlan, free: Floats, horizon: int, stride: int, limits: Actuators, held: Floats) -> None:
    """Solve for the moves under the limits, after `aim`. The first moves are then the first of `plan.problem.x`."""
    problem = plan.problem
    unknowns = len(plan.effects)
    if plan.prices.size:
        _charge(plan, horizon, limits, held)
    for unknown in range(unknowns):
        k = unknown % plan.penalties.size
        largest_move = limits.rate[k] * stride * _block_length(plan, unknown)
        problem.low[unknown] = -largest_move
        problem.high[unknown] = largest_move
        problem.low[unknowns + unknown] = min(limits.low[k] - held[k], 0.0)
        problem.high[unknowns + unknown] = max(limits.high[k] - held[k], 0.0)
    for row in range(2 * unknowns, len(problem.A)):
        check = row - 2 * unknowns
        output = check // CHECKS
        without_moves = free[output, _checked_step(check % CHECKS, horizon)]
        problem.low[row] = plan.roots[output] * (plan.bounds[output, 0] - without_moves)
        problem.high[row] = plan.roots[output] * (plan.bounds[output, 1] - without_moves)
    minimise(problem, len(problem.A))
