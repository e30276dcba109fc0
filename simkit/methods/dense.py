"""Small dense linear systems, for compiled code that may not allocate."""

import math

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined

TINY = 1e-300  # a floor that keeps a division or a logarithm finite, and changes nothing else
LEAST_PIVOT = 1e-14  # of its diagonal entry, so that a singular matrix still has a Cholesky factor


@inlined
def swap(values: Floats, i: int, j: int) -> None:
    """Exchange two entries."""
    held = values[i]
    values[i] = values[j]
    values[j] = held


@inlined
def lu_factorise(matrix: Floats, pivots: Ints) -> None:
    """LU factorisation in place, by Gaussian elimination with partial pivoting."""
    for k in range(pivots.size):
        pivots[k] = k
        for i in range(k + 1, pivots.size):
            if abs(matrix[i, k]) > abs(matrix[pivots[k], k]):
                pivots[k] = i
        for j in range(pivots.size):
            held = matrix[k, j]
            matrix[k, j] = matrix[pivots[k], j]
            matrix[pivots[k], j] = held
        for i in range(k + 1, pivots.size):
            matrix[i, k] /= matrix[k, k]
            for j in range(k + 1, pivots.size):
                matrix[i, j] -= matrix[i, k] * matrix[k, j]


@inlined
def lu_solve(factors: Floats, pivots: Ints, vector: Floats) -> None:
    """Forward and back substitution, which turn `vector` into the solution."""
    for k in range(pivots.size):
        swap(vector, k, pivots[k])
        for j in range(k):
            vector[k] -= factors[k, j] * vector[j]
    for k in range(pivots.size - 1, -1, -1):
        for j in range(k + 1, pivots.size):
            vector[k] -= factors[k, j] * vector[j]
        vector[k] /= factors[k, k]


@inlined
def cholesky(matrix: Floats, n: int) -> None:
    """Cholesky factorisation of the first n rows and columns, in place in the lower triangle."""
    for i in range(n):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = total / matrix[j, j]
            else:
                matrix[i, i] = math.sqrt(max(total, LEAST_PIVOT * matrix[i, i], TINY))


@inlined
def cholesky_solve(factor: Floats, n: int, vector: Floats) -> None:
    """Forward and back substitution, which turn the first n entries of `vector` into the solution."""
    for i in range(n):
        for j in range(i):
            vector[i] -= factor[i, j] * vector[j]
        vector[i] /= factor[i, i]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            vector[i] -= factor[j, i] * vector[j]
        vector[i] /= factor[i, i]
