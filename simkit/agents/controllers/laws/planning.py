"""The plan of a predictive controller, from step responses and free responses, wherever they come from.

Time is in steps of a few ticks. Each move is spread evenly over a block of steps, and lasts.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import PADDING
from simkit.interfaces.context import Actuators
from simkit.methods.dense import cholesky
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


def new_plan(moves: int, inputs: int, horizon: int, weights: Floats, bounds: Floats, prices: Any = ()) -> MovePlan:
    n, width = moves * inputs, -(-horizon * weights.size // PADDING) * PADDING
    soft = CHECKS * weights.size * bool(np.isfinite(bounds).any())
    problem = new_qp(n, 2 * n + soft, soft)
    problem.A[: 2 * n] = np.vstack([np.eye(n), np.kron(np.tri(moves), np.eye(inputs))])
    tables = np.zeros(inputs), np.zeros((n, width)), np.zeros(width)
    costs = np.array(prices, dtype=float), np.zeros((2, len(prices)))
    return MovePlan(problem, np.arange(moves + 1), np.sqrt(weights), *tables, bounds, *costs)


@inlined
def _checked_step(check: int, horizon: int) -> int:
    """They are closer together at first."""
    return min(max(check + 1, horizon * (check + 1) * (check + 4) // (CHECKS * (CHECKS + 3))), horizon)


@inlined
def set_effects(plan: MovePlan, steps: Floats, horizon: int) -> None:
    """`steps[output, j, input]` is the response j steps after a unit step."""
    inputs, n = plan.penalties.size, len(plan.effects)
    for a in range(n):
        first, stop, k = plan.edges[a // inputs], plan.edges[a // inputs + 1], a % inputs
        for j in range(plan.roots.size * horizon, plan.errors.size):
            plan.effects[a, j] = 0.0
        for output in range(plan.roots.size):
            total, share = 0.0, plan.roots[output] / (stop - first)
            for j in range(1, horizon + 1):
                total += (steps[output, j - first, k] if j > first else 0.0) - (
                    steps[output, j - stop, k] if j > stop else 0.0
                )
                plan.effects[a, output * horizon + j - 1] = share * total
    for row in range(2 * n, len(plan.problem.A)):
        place = (row - 2 * n) // CHECKS * horizon + _checked_step((row - 2 * n) % CHECKS, horizon) - 1
        plan.problem.softness[row] = CHECKS / (FIRMNESS * horizon)
        for a in range(n):
            plan.problem.A[row, a] = plan.effects[a, place]


@inlined
def form_hessian(plan: MovePlan) -> None:
    """Into the lower triangle of the problem's factor, once the effects and the penalties are set."""
    inputs, n = plan.penalties.size, len(plan.effects)
    for a in range(n):
        for b in range(a + 1):
            plan.problem.factor[a, b] = dot(plan.effects[a], plan.effects[b])
        plan.problem.factor[a, a] += plan.penalties[a % inputs] / (
            plan.edges[a // inputs + 1] - plan.edges[a // inputs]
        )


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
    reduced, freedom, stiffness, dearest = plan.reduced[0], plan.reduced[1], 0.0, 0.0
    for k in range(held.size):
        span = limits.high[k] - limits.low[k]
        share = min(max((held[k] - limits.low[k]) / span, 0.0), 1.0)
        wanted = plan.problem.g[k] * (0.5 - share) > 0.0  # away from its nearer limit
        reduced[k], freedom[k] = plan.prices[k], (share * (1.0 - share) + (NUDGE if wanted else NUDGE**2)) * span * span
        stiffness += dot(plan.effects[k], plan.effects[k]) * span * span / held.size
        dearest = max(dearest, plan.prices[k] * span)
    for sweep in range(SWEEPS * (plan.roots.size - 1) + 1):
        last, worth, size = (sweep % plan.roots.size + 1) * horizon - 1, 0.0, 1e-300
        for k in range(held.size):
            worth += freedom[k] * plan.effects[k, last] * reduced[k]
            size += freedom[k] * plan.effects[k, last] ** 2
        for k in range(held.size):
            reduced[k] -= worth / size * plan.effects[k, last]
    for a in range(len(plan.effects)):
        lasting = max(1.0 - plan.edges[a // held.size] / horizon, 0.0)
        plan.problem.g[a] -= THRIFT * stiffness / dearest * reduced[a % held.size] * lasting


@inlined
def plan_within(plan: MovePlan, free: Floats, horizon: int, stride: int, limits: Actuators, held: Floats) -> None:
    """After `aim`. The first moves are then the first of `plan.problem.x`."""
    problem, inputs, n = plan.problem, plan.penalties.size, len(plan.effects)
    if plan.prices.size:
        _charge(plan, horizon, limits, held)
    for a in range(n):
        k = a % inputs
        reach = limits.rate[k] * stride * (plan.edges[a // inputs + 1] - plan.edges[a // inputs])
        problem.low[a], problem.high[a] = -reach, reach
        problem.low[n + a], problem.high[n + a] = min(limits.low[k] - held[k], 0.0), max(limits.high[k] - held[k], 0.0)
    for row in range(2 * n, len(problem.A)):
        output = (row - 2 * n) // CHECKS
        coming = free[output, _checked_step((row - 2 * n) % CHECKS, horizon)]
        problem.low[row] = plan.roots[output] * (plan.bounds[output, 0] - coming)
        problem.high[row] = plan.roots[output] * (plan.bounds[output, 1] - coming)
    minimise(problem, len(problem.A))
