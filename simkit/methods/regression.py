"""Bayesian regression with unknown noise variance, in factorised form.

Equation numbers refer to Nagy, Pavelková and Dedecius (2007), "Partial forgetting in estimation of regression
models". The model (1) is y = θ'ψ + e. Its posterior is normal-inverse-gamma, kept as the chain rule (5): factor k is
exp(-d_k (l_k'θ - m_k)² / 2σ²), where l_k is 1 at k and 0 after it. No covariance is ever formed or inverted.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch
from simkit.compiling.kernels import inlined, local
from simkit.compiling.simd import fma, rare, where

# A pivot this small against its column is rounding error: the column repeats others, or is constant.
PIVOT_TOLERANCE = 1e-12


class Regression(NamedTuple):
    """The statistics of n parameters. All zeros is the exactly diffuse prior, which needs no units."""

    factor: Floats  # (n, n): the rows l_k, below the diagonal
    precision: Floats  # (n,): d_k
    location: Floats  # (n,): m_k
    dof: Floats  # (1,): twice the inverse gamma's shape
    squares: Floats  # (1,): twice its scale
    peak: Floats  # (n,): the largest d_k so far
    extent: Floats  # (n,): the largest |ψ_k| so far
    work: Scratch[Floats]  # (n,)


def diffuse(n: int, stack: tuple[int, ...] = ()) -> Regression:
    """Statistics that know nothing. `stack` adds leading axes, from which `member` picks one regression."""
    shapes = (n, n), (n,), (n,), (1,), (1,), (n,), (n,), (n,)
    return Regression(*(np.zeros(stack + shape) for shape in shapes))


def informed(mean: Floats, information: Floats, shape: float = 0.0, scale: float = 0.0) -> Regression:
    """Statistics of θ | σ² ~ N(mean, σ² information⁻¹) and σ² ~ InvGamma(shape, scale)."""
    posterior = diffuse(len(mean))
    root = np.linalg.cholesky(information[::-1, ::-1])[::-1, ::-1].T  # lower triangular, root' root = information
    rows = root / np.diag(root)[:, None]
    posterior.factor[:] = np.tril(rows, -1)
    posterior.precision[:] = np.diag(root) ** 2
    posterior.peak[:] = posterior.precision
    posterior.location[:] = rows @ mean
    posterior.dof[0] = 2 * shape
    posterior.squares[0] = 2 * scale
    return posterior


@inlined
def member(stack: Regression, i: int) -> Regression:
    """A view of one regression in a stack."""
    return Regression(
        stack.factor[i],
        stack.precision[i],
        stack.location[i],
        stack.dof[i],
        stack.squares[i],
        stack.peak[i],
        stack.extent[i],
        stack.work[i],
    )


@inlined
def significant(pivot: float, precision: float, extent: float) -> float:
    """The pivot, or zero if it would open a new direction on rounding error alone."""
    if rare(precision == 0.0):
        return where((precision == 0.0) & (abs(pivot) <= PIVOT_TOLERANCE * extent), 0.0, pivot)
    return pivot


@inlined
def rotation(precision: float, weight: float, pivot: float) -> tuple[float, float, float, float]:
    """Do a square-root-free Givens rotation.

    Return the new precision, the shares of the old factor and of the new row, and the weight that the row has left.
    """
    updated = fma(weight, pivot * pivot, precision)
    total = updated
    if rare(updated <= 0.0):  # nothing is known of this direction yet, so nothing turns
        is_idle = updated <= 0.0
        precision = where(is_idle, 1.0, precision)
        pivot = where(is_idle, 0.0, pivot)
        total = where(is_idle, 1.0, total)
    weight_left = weight * precision / total  # the next rotation waits for this, so it has a division of its own
    inverse = 1.0 / total
    return updated, precision * inverse, weight * pivot * inverse, weight_left


@inlined
def rotated(old: float, new: float, pivot: float, keep: float, take: float) -> tuple[float, float]:
    """An entry of the factor and the row's entry below it, after a rotation."""
    return fma(keep, old, take * new), fma(-pivot, old, new)


@inlined
def givens_update(posterior: Regression, row: Floats, target: float, weight: float) -> tuple[float, float]:
    """Square-root-free Givens update: multiply the posterior by exp(-weight (ψ'θ - target)² / 2σ²).

    ψ is `row`, which is used up. Returns the prediction error, and the weight with which its square is left over. A
    negative weight takes information out.
    """
    for done in range(row.size):
        k = row.size - 1 - done
        pivot = significant(row[k], posterior.precision[k], posterior.extent[k])
        posterior.precision[k], keep, take, weight = rotation(posterior.precision[k], weight, pivot)
        for i in range(k):
            posterior.factor[k, i], row[i] = rotated(posterior.factor[k, i], row[i], pivot, keep, take)
        posterior.location[k], target = rotated(posterior.location[k], target, pivot, keep, take)
    return target, weight


@inlined
def measurement_update(posterior: Regression, row: Floats, target: float, weight: float) -> None:
    """Bayes' rule (3), for one observation."""
    work = local(posterior.work)
    for k in range(work.size):
        work[k] = row[k]
        posterior.extent[k] = max(posterior.extent[k], abs(row[k]))
    error, left = givens_update(posterior, work, target, weight)
    if left > 0.0:  # a row that opens a new direction is fitted exactly, and says nothing of the noise
        posterior.dof[0] += 1.0
        posterior.squares[0] += left * error * error


@inlined
def project(posterior: Regression, row: Floats) -> tuple[float, float]:
    """Return the mean of ψ'θ, and its variance over σ². `posterior.work` is left with each factor's part of it."""
    work = local(posterior.work)
    for k in range(work.size):
        work[k] = row[k]
    mean = 0.0
    leverage = 0.0
    for k in range(work.size - 1, -1, -1):
        pivot = work[k]
        precision = posterior.precision[k]
        if rare(precision == 0.0):
            pivot = significant(pivot, precision, posterior.extent[k])
            precision = where(pivot == 0.0, 1.0, precision)
        for i in range(k):
            work[i] = fma(-pivot, posterior.factor[k, i], work[i])
        mean += pivot * posterior.location[k]
        part = pivot * pivot * (1.0 / precision)  # the division need not wait
        posterior.work[k] = part
        leverage += part
    return mean, leverage


@inlined
def solve(posterior: Regression, theta: Floats) -> None:
    """Write the posterior mean. A parameter that the data cannot yet tell from later ones is zero."""
    for k in range(posterior.work.size):
        value = posterior.location[k]
        for i in range(k):
            value = fma(-posterior.factor[k, i], theta[i], value)
        theta[k] = value


@inlined
def solve_given(posterior: Regression, theta: Floats, places: Ints) -> None:
    """Move the posterior mean to the values that `theta` has at these rising places, and write the rest of it.

    If those are the first places, the rest is its mean given them.
    """
    given = 0
    for k in range(posterior.work.size):
        explained = 0.0
        for i in range(k):
            explained = fma(posterior.factor[k, i], theta[i], explained)
        if given < places.size and places[given] == k:
            posterior.location[k] = theta[k] + explained
            given += 1
        else:
            theta[k] = posterior.location[k] - explained


@inlined
def noise_variance(posterior: Regression) -> float:
    """The squared scale of the noise, or zero while nothing is known of it."""
    return posterior.squares[0] / posterior.dof[0] if posterior.dof[0] > 0.0 else 0.0


@inlined
def assign(posterior: Regression, source: Regression) -> None:
    """Make one regression a copy of another."""
    for k in range(posterior.work.size):
        for i in range(k):
            posterior.factor[k, i] = source.factor[k, i]
        posterior.precision[k] = source.precision[k]
        posterior.location[k] = source.location[k]
        posterior.peak[k] = source.peak[k]
        posterior.extent[k] = source.extent[k]
    posterior.dof[0] = source.dof[0]
    posterior.squares[0] = source.squares[0]


@inlined
def clear(posterior: Regression) -> None:
    """Back to the diffuse prior."""
    for k in range(posterior.work.size):
        for i in range(k):
            posterior.factor[k, i] = 0.0
        posterior.precision[k] = posterior.location[k] = posterior.peak[k] = posterior.extent[k] = 0.0
    posterior.dof[0] = posterior.squares[0] = 0.0
