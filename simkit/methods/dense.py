"""Small dense linear systems, for compiled code that may not allocate."""

import math

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined


@inlined
def lu_factorise(matrix: Floats, pivots: Ints) -> None:
    """In place, by Gaussian elimination with partial pivoting."""
    for k in range(pivots.size):
        pivots[k] = k
        for i in range(k + 1, pivots.size):
            pivots[k] = i if abs(matrix[i, k]) > abs(matrix[pivots[k], k]) else pivots[k]
        for j in range(pivots.size):
            matrix[k, j], matrix[pivots[k], j] = matrix[pivots[k], j], matrix[k, j]
        for i in range(k + 1, pivots.size):
            matrix[i, k] /= matrix[k, k]
            for j in range(k + 1, pivots.size):
                matrix[i, j] -= matrix[i, k] * matrix[k, j]


@inlined
def lu_solve(factors: Floats, pivots: Ints, vector: Floats) -> None:
    """In place."""
    for k in range(pivots.size):
        vector[k], vector[pivots[k]] = vector[pivots[k]], vector[k]
        for j in range(k):
            vector[k] -= factors[k, j] * vector[j]
    for k in range(pivots.size - 1, -1, -1):
        for j in range(k + 1, pivots.size):
            vector[k] -= factors[k, j] * vector[j]
        vector[k] /= factors[k, k]


@inlined
def cholesky(matrix: Floats, n: int) -> None:
    """Of the first n rows and columns, in place in the lower triangle."""
    for i in range(n):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total / matrix[j, j] if j < i else math.sqrt(max(total, 1e-14 * matrix[i, i], 1e-300))


@inlined
def cholesky_solve(factor: Floats, n: int, vector: Floats) -> None:
    """In place."""
    for i in range(n):
        for j in range(i):
            vector[i] -= factor[i, j] * vector[j]
        vector[i] /= factor[i, i]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            vector[i] -= factor[j, i] * vector[j]
        vector[i] /= factor[i, i]
