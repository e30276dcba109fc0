"""Small quadratic programmes, by the dual active-set method of Goldfarb and Idnani (1983)."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch
from simkit.compiling.kernels import inlined, outlined
from simkit.methods.dense import cholesky, cholesky_solve

DEPENDENT = 1e-11  # of a row's own curvature; with less left, the row is a combination of those that bind
ROUNDING = 1e-10  # of a row's value; a bound that is passed by less is kept
STEPS_PER_ROW = 4  # at most, which ends any cycling on rounding errors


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
    schur: Scratch[Floats]  # the Schur complement of the rows that bind
    shifts: Scratch[Floats]  # how fast each multiplier falls as the new row's rises


def new_qp(n: int, rows: int, soft: int = 0) -> Qp:
    """Room for n unknowns under so many rows, of which `soft` may be broken."""
    most_active = n + soft + 2
    return Qp(
        factor=np.eye(n),
        A=np.zeros((rows, n)),
        softness=np.zeros(rows),
        g=np.zeros(n),
        low=np.zeros(rows),
        high=np.zeros(rows),
        x=np.zeros(n),
        active=np.zeros(most_active, np.int64),
        signs=np.zeros(most_active),
        multipliers=np.zeros(most_active),
        directions=np.zeros((most_active, n)),
        schur=np.zeros((most_active, most_active)),
        shifts=np.zeros(most_active),
    )


@inlined
def _row_times(problem: Qp, row: int, vector: Floats) -> float:
    total = 0.0
    for j in range(vector.size):
        total += problem.A[row, j] * vector[j]
    return total


@inlined
def _coupling(problem: Qp, a: int, b: int) -> float:
    """How far the active row at place a moves, for a unit of the multiplier at place b."""
    row = problem.active[a]
    softness = problem.softness[row] if a == b else 0.0
    return problem.signs[a] * _row_times(problem, row, problem.directions[b]) + softness


@inlined
def _find_shifts(problem: Qp, count: int) -> None:
    """The changes of the multipliers that keep the binding rows at their bounds, while the new row comes in."""
    for a in range(count):
        problem.shifts[a] = _coupling(problem, a, count)
        for b in range(a + 1):
            problem.schur[a, b] = _coupling(problem, a, b)
    cholesky(problem.schur, count)
    cholesky_solve(problem.schur, count, problem.shifts)
    problem.shifts[count] = -1.0


@inlined
def _drop(problem: Qp, place: int, count: int) -> None:
    """Take a row out of the active set. The one that is being added moves down with the rest."""
    for a in range(place, count):
        problem.active[a] = problem.active[a + 1]
        problem.signs[a] = problem.signs[a + 1]
        problem.multipliers[a] = problem.multipliers[a + 1]
        for j in range(problem.x.size):
            problem.directions[a, j] = problem.directions[a + 1, j]


@outlined
def _enforce(problem: Qp, count: int, excess: float) -> int:
    """Bring in the row at place `count`, which is past its bound by `excess`, dropping those whose multipliers reach 0.

    Returns how many rows then bind, or -1 if they contradict each other.
    """
    shifts = problem.shifts
    multipliers = problem.multipliers
    for j in range(problem.x.size):
        problem.directions[count, j] = problem.signs[count] * problem.A[problem.active[count], j]
    cholesky_solve(problem.factor, problem.x.size, problem.directions[count])
    multipliers[count] = 0.0
    while True:
        _find_shifts(problem, count)
        curvature = _coupling(problem, count, count)
        least_curvature = DEPENDENT * curvature
        for a in range(count):
            curvature -= shifts[a] * _coupling(problem, a, count)

        step = excess / curvature if curvature > least_curvature else np.inf
        blocking = -1
        for a in range(count):
            if shifts[a] > 0.0 and multipliers[a] < step * shifts[a]:
                step = multipliers[a] / shifts[a]
                blocking = a
        if not step < np.inf:
            return -1

        excess -= step * curvature
        for a in range(count + 1):
            multipliers[a] -= step * shifts[a]
            for j in range(problem.x.size):
                problem.x[j] += step * shifts[a] * problem.directions[a, j]
        if blocking < 0:
            return count + 1
        _drop(problem, blocking, count)
        count -= 1


@inlined
def _choose_worst_row(problem: Qp, rows: int, count: int) -> float:
    """Put the row that is furthest past its bound at place `count`. Returns by how much, which is 0 if none is."""
    worst = 0.0
    for row in range(rows):
        value = _row_times(problem, row, problem.x)
        excess = max(value - problem.high[row], problem.low[row] - value)
        if excess > max(worst, ROUNDING * abs(value)):
            binds = False
            for a in range(count):
                if problem.active[a] == row:
                    binds = True
            if not binds:
                worst = excess
                problem.active[count] = row
                problem.signs[count] = 1.0 if value > problem.high[row] else -1.0
    return worst


@inlined
def minimise(problem: Qp, rows: int) -> None:
    """Leave in `problem.x` the exact minimum under the first so many rows."""
    for j in range(problem.x.size):
        problem.x[j] = problem.g[j]
    cholesky_solve(problem.factor, problem.x.size, problem.x)
    count = 0
    for _ in range(STEPS_PER_ROW * rows):
        excess = _choose_worst_row(problem, rows, count)
        if excess == 0.0:
            return
        count = _enforce(problem, count, excess)
        if count < 0 or count == problem.active.size:
            return
