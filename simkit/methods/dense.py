"""Small dense linear systems, for compiled code that may not allocate."""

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
