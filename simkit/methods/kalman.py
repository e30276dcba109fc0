"""The Kalman filter's two updates, for a model whose measurement noise is carried in its state.

Outputs are then exact functions of the state, so they are taken in one at a time. That needs no inverse, and covers
missing outputs and correlated noise.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Scratch, Setting
from simkit.compiling.kernels import inlined
from simkit.compiling.simd import WIDTH, lane_sum, vectors

SETTLED = 1e-13  # a covariance that moves by less than this share is not propagated again
ROUNDING = 1e-13  # of the variance of a reading's terms; a reading with less variance is already known


class Propagator(NamedTuple):
    """P ↦ A P A' + Q. It remembers its last answer, which makes a settled filter cost n² and not n³."""

    A: Setting[Floats]
    Q: Setting[Floats]
    before: Floats
    after: Floats
    work: Scratch[Floats]


def new_propagator(A: Floats, Q: Floats) -> Propagator:
    return Propagator(
        A=A,
        Q=Q,
        before=np.full(A.shape, np.nan),
        after=np.zeros(A.shape),
        work=np.zeros(A.shape),
    )


@inlined
def dot(left: Floats, right: Floats) -> float:
    """The inner product, in SIMD vectors as far as they go."""
    total = 0.0
    packets = vectors(left).size
    if packets:
        sums = vectors(left)[0] * vectors(right)[0]
        for packet in range(1, packets):
            sums += vectors(left)[packet] * vectors(right)[packet]
        total = lane_sum(sums)
    for i in range(packets * WIDTH, left.size):
        total += left[i] * right[i]
    return total


@inlined
def spread(covariance: Floats, row: Floats, product: Floats) -> float:
    """The variance of row'x. `product` is left holding its covariance with x."""
    for i in range(row.size):
        product[i] = dot(covariance[i], row)
    return dot(product, row)


@inlined
def measure(mean: Floats, covariance: Floats, row: Floats, error: float, variance: float, work: Floats) -> None:
    """The measurement update, for row'x being `error` above its mean. `variance` and `work` are from `spread`."""
    variance_of_terms = 0.0
    for i in range(row.size):
        variance_of_terms += row[i] * row[i] * abs(covariance[i, i])
    if variance > ROUNDING * variance_of_terms:
        inverse = 1.0 / variance
        for i in range(row.size):
            mean[i] += work[i] * inverse * error
            for packet in range(vectors(work).size):
                vectors(covariance[i])[packet] -= work[i] * vectors(work)[packet] * inverse
            for j in range(vectors(work).size * WIDTH, row.size):
                covariance[i, j] -= work[i] * work[j] * inverse


@inlined
def propagate(propagator: Propagator, covariance: Floats, out: Floats) -> None:
    """The time update of a covariance, into `out`."""
    A = propagator.A
    states = covariance.shape[0]
    is_settled = True
    for i in range(states):
        for j in range(i + 1):
            change = covariance[i, j] - propagator.before[i, j]
            allowed_square = SETTLED**2 * propagator.after[i, i] * propagator.after[j, j]
            is_entry_settled = change * change <= allowed_square
            is_settled &= is_entry_settled
    if not is_settled:
        for i in range(states):
            for j in range(states):
                propagator.before[i, j] = covariance[i, j]
                propagator.work[i, j] = dot(A[i], covariance[j])
        for i in range(states):
            for j in range(i + 1):
                entry = dot(propagator.work[i], A[j]) + propagator.Q[i, j]
                propagator.after[i, j] = entry
                propagator.after[j, i] = entry
    for i in range(states):
        for j in range(states):
            out[i, j] = propagator.after[i, j]
