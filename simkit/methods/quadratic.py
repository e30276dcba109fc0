"""Small quadratic programmes with bounds, for predictive control."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined


class BoxQp(NamedTuple):
    """Minimise x'Hx / 2 - g'x, with low ≤ x ≤ high and H positive definite."""

    H: Floats
    g: Floats
    low: Floats
    high: Floats
    x: Floats
    held: Floats  # -1 or 1 for a variable at its lower or upper bound, and 0 for a free one
    work: Floats  # (n, n + 1)


def new_box_qp(n: int) -> BoxQp:
    return BoxQp(np.zeros((n, n)), *(np.zeros(n) for _ in range(5)), np.zeros((n, n + 1)))  # type: ignore[call-arg]


@inlined
def _solve_free(problem: BoxQp) -> None:
    """The minimum over the free variables, into the last column of `work`, by Gaussian elimination."""
    n, work = problem.x.size, problem.work
    for i in range(n):
        for j in range(n):
            work[i, j] = 1.0 * (i == j) if problem.held[i] else problem.H[i, j]
        work[i, n] = problem.x[i] if problem.held[i] else problem.g[i]
    for i in range(n):
        for below in range(i + 1, n):
            ratio = work[below, i] / work[i, i]
            for j in range(i + 1, n + 1):
                work[below, j] -= ratio * work[i, j]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            work[i, n] -= work[i, j] * work[j, n]
        work[i, n] /= work[i, i]


@inlined
def minimise(problem: BoxQp) -> None:
    """A primal active-set method, which ends at the exact minimum."""
    n, x, held = problem.x.size, problem.x, problem.held
    for i in range(n):
        x[i], held[i] = min(max(0.0, problem.low[i]), problem.high[i]), 0.0
    for _ in range(10 * n):
        _solve_free(problem)
        share, blocking = 1.0, -1
        for i in range(n):
            wanted = problem.work[i, n]
            reachable = min(max(wanted, problem.low[i]), problem.high[i])
            if not held[i] and reachable != wanted and (reachable - x[i]) / (wanted - x[i]) < share:
                share, blocking = (reachable - x[i]) / (wanted - x[i]), i
        for i in range(n):
            x[i] += share * (problem.work[i, n] - x[i])
        if blocking >= 0:
            held[blocking] = 1.0 if problem.work[blocking, n] > problem.high[blocking] else -1.0
            x[blocking] = problem.high[blocking] if held[blocking] > 0.0 else problem.low[blocking]
            continue
        strongest, freed = 0.0, -1
        for i in range(n):
            slope = -problem.g[i]
            for j in range(n):
                slope += problem.H[i, j] * x[j]
            if held[i] * slope > strongest:
                strongest, freed = held[i] * slope, i
        if freed < 0:
            return
        held[freed] = 0.0
