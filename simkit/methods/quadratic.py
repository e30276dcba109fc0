"""Small quadratic programmes, by the dual active-set method of Goldfarb and Idnani (1983)."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch
from simkit.compiling.kernels import inlined, outlined
from simkit.methods.dense import cholesky, cholesky_solve


class Qp(NamedTuple):
    """Minimise x'Hx / 2 - g'x, with low ≤ Ax ≤ high. A row may be broken by e at a cost of e² / (2 softness)."""

    factor: Floats  # Cholesky's, of H
    A: Floats
    softness: Floats  # 0 for a hard row
    g: Scratch[Floats]
    low: Scratch[Floats]
    high: Scratch[Floats]
    x: Scratch[Floats]
    active: Scratch[Ints]  # the rows that bind, and then the one that is being added
    signs: Scratch[Floats]  # 1 at an upper bound, and -1 at a lower one
    multipliers: Scratch[Floats]
    directions: Scratch[Floats]  # H⁻¹ times each of those rows, signed
    schur: Scratch[Floats]
    shifts: Scratch[Floats]


def new_qp(n: int, rows: int, soft: int = 0) -> Qp:
    most = n + soft + 2
    return Qp(
        np.eye(n),
        np.zeros((rows, n)),
        np.zeros(rows),
        np.zeros(n),
        np.zeros(rows),
        np.zeros(rows),
        np.zeros(n),
        np.zeros(most, np.int64),
        np.zeros(most),
        np.zeros(most),
        np.zeros((most, n)),
        np.zeros((most, most)),
        np.zeros(most),
    )


@inlined
def _row_times(problem: Qp, row: int, vector: Floats) -> float:
    total = 0.0
    for j in range(vector.size):
        total += problem.A[row, j] * vector[j]
    return total


@inlined
def _coupling(problem: Qp, a: int, b: int) -> float:
    row = problem.active[a]
    return problem.signs[a] * _row_times(problem, row, problem.directions[b]) + (
        problem.softness[row] if a == b else 0.0
    )


@outlined
def _enforce(problem: Qp, count: int, excess: float) -> int:
    """Bring in the row at place `count`, dropping those whose multipliers reach 0. Returns how many then bind."""
    n, shifts, multipliers = problem.x.size, problem.shifts, problem.multipliers
    for j in range(n):
        problem.directions[count, j] = problem.signs[count] * problem.A[problem.active[count], j]
    cholesky_solve(problem.factor, n, problem.directions[count])
    multipliers[count] = 0.0
    while True:
        for a in range(count):
            shifts[a] = _coupling(problem, a, count)
            for b in range(a + 1):
                problem.schur[a, b] = _coupling(problem, a, b)
        cholesky(problem.schur, count)
        cholesky_solve(problem.schur, count, shifts)
        curvature, shifts[count] = _coupling(problem, count, count), -1.0
        least = 1e-11 * curvature
        for a in range(count):
            curvature -= shifts[a] * _coupling(problem, a, count)
        step, dropped = excess / curvature if curvature > least else np.inf, -1
        for a in range(count):
            if shifts[a] > 0.0 and multipliers[a] < step * shifts[a]:
                step, dropped = multipliers[a] / shifts[a], a
        if not step < np.inf:  # the rows contradict each other
            return -1
        excess -= step * curvature
        for a in range(count + 1):
            multipliers[a] -= step * shifts[a]
            for j in range(n):
                problem.x[j] += step * shifts[a] * problem.directions[a, j]
        if dropped < 0:
            return count + 1
        for a in range(dropped, count):
            problem.active[a], problem.signs[a], multipliers[a] = (
                problem.active[a + 1],
                problem.signs[a + 1],
                multipliers[a + 1],
            )
            for j in range(n):
                problem.directions[a, j] = problem.directions[a + 1, j]
        count -= 1


@inlined
def minimise(problem: Qp, rows: int) -> None:
    """Under the first so many rows. It ends at the exact minimum."""
    count = 0
    for j in range(problem.x.size):
        problem.x[j] = problem.g[j]
    cholesky_solve(problem.factor, problem.x.size, problem.x)
    for _ in range(4 * rows):
        worst = 0.0
        for row in range(rows):
            value, binds = _row_times(problem, row, problem.x), False
            excess = max(value - problem.high[row], problem.low[row] - value)
            if excess > max(worst, 1e-10 * abs(value)):
                for a in range(count):
                    binds |= problem.active[a] == row
                if not binds:
                    worst, problem.active[count], problem.signs[count] = (
                        excess,
                        row,
                        1.0 if value > problem.high[row] else -1.0,
                    )
        if worst == 0.0:
            return
        count = _enforce(problem, count, worst)
        if count < 0 or count == problem.active.size:
            return
