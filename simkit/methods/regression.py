"""Bayesian regression with unknown noise variance, in factorised form.

Equation numbers refer to Nagy, Pavelková and Dedecius (2007), "Partial forgetting in estimation of regression
models". The model (1) is y = θ'ψ + e. Its law is normal-inverse-gamma, kept as the chain rule (5): factor k is
exp(-d_k (l_k'θ - m_k)² / 2σ²), where l_k is 1 at k and 0 after it. No covariance is ever formed or inverted.
"""

from typing import NamedTuple

import numpy as np

from simkit.jit import Floats, Span, step
from simkit.packets import fma, rare, where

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
    work: Floats  # (n,)


def diffuse(n: int, stack: tuple[int, ...] = ()) -> Regression:
    """Statistics that know nothing. `stack` adds leading axes, from which `member` picks one regression."""
    shapes = (n, n), (n,), (n,), (1,), (1,), (n,), (n,), (n,)
    return Regression(*(np.zeros(stack + shape) for shape in shapes))


def informed(mean: Floats, information: Floats, shape: float = 0.0, scale: float = 0.0) -> Regression:
    """Statistics of θ | σ² ~ N(mean, σ² information⁻¹) and σ² ~ InvGamma(shape, scale)."""
    law = diffuse(len(mean))
    root = np.linalg.cholesky(information[::-1, ::-1])[::-1, ::-1].T  # lower triangular, root' root = information
    rows = root / np.diag(root)[:, None]
    law.factor[:] = np.tril(rows, -1)
    law.precision[:] = law.peak[:] = np.diag(root) ** 2
    law.location[:] = rows @ mean
    law.dof[0], law.squares[0] = 2 * shape, 2 * scale
    return law


@step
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


@step
def significant(pivot: float, precision: float, extent: float) -> float:
    """The pivot, or zero if it would open a new direction on rounding error alone."""
    if rare(precision == 0.0):
        return where((precision == 0.0) & (abs(pivot) <= PIVOT_TOLERANCE * extent), 0.0, pivot)
    return pivot


@step
def rotation(precision: float, weight: float, pivot: float) -> tuple[float, float, float, float]:
    """A square-root-free Givens rotation: the new precision, the shares of the old factor and of the new row, and the
    weight that the row has left."""
    updated = total = fma(weight, pivot * pivot, precision)
    if rare(updated <= 0.0):  # nothing is known of this direction yet, so nothing turns
        idle = updated <= 0.0
        precision, pivot, total = where(idle, 1.0, precision), where(idle, 0.0, pivot), where(idle, 1.0, total)
    left = weight * precision / total  # the next rotation waits for this, so it has a division of its own
    inverse = 1.0 / total
    return updated, precision * inverse, weight * pivot * inverse, left


@step
def rotated(old: float, new: float, pivot: float, keep: float, take: float) -> tuple[float, float]:
    """An entry of the factor and the row's entry below it, after a rotation."""
    return fma(keep, old, take * new), fma(-pivot, old, new)


@step
def absorb(span: Span, law: Regression, row: Floats, target: float, weight: float) -> tuple[float, float]:
    """Multiply the law by exp(-weight (ψ'θ - target)² / 2σ²), where ψ is `row`, which is used up.

    Returns the prediction error, and the weight with which its square is left over. A negative weight takes
    information out.
    """
    for done in range(len(span)):
        k = len(span) - 1 - done
        pivot = significant(row[k], law.precision[k], law.extent[k])
        law.precision[k], keep, take, weight = rotation(law.precision[k], weight, pivot)
        for i in range(k):
            law.factor[k, i], row[i] = rotated(law.factor[k, i], row[i], pivot, keep, take)
        law.location[k], target = rotated(law.location[k], target, pivot, keep, take)
    return target, weight


@step
def bayes_update(span: Span, law: Regression, row: Floats, target: float, weight: float) -> None:
    """(3), for one observation. Knowing its length from the span's type makes it about a tenth quicker."""
    for k in range(len(span)):
        law.work[k] = row[k]
        law.extent[k] = max(law.extent[k], abs(row[k]))
    error, left = absorb(span, law, law.work, target, weight)
    if left > 0.0:  # a row that opens a new direction is fitted exactly, and says nothing of the noise
        law.dof[0] += 1.0
        law.squares[0] += left * error * error


@step
def condition(law: Regression, row: Floats, target: float, weight: float) -> None:
    bayes_update(row, law, row, target, weight)


@step
def project(law: Regression, row: Floats) -> tuple[float, float]:
    """The mean of ψ'θ, and its variance over σ². `law.work` is left holding each factor's part of that variance."""
    work = law.work
    for k in range(work.size):
        work[k] = row[k]
    mean = leverage = 0.0
    for k in range(work.size - 1, -1, -1):
        pivot = significant(work[k], law.precision[k], law.extent[k])
        for i in range(k):
            work[i] = fma(-pivot, law.factor[k, i], work[i])
        mean += pivot * law.location[k]
        work[k] = pivot * pivot / law.precision[k] if pivot != 0.0 else 0.0
        leverage += work[k]
    return mean, leverage


@step
def solve(law: Regression, theta: Floats) -> None:
    """Write the posterior mean. A parameter that the data cannot yet tell from later ones is zero."""
    for k in range(law.work.size):
        value = law.location[k]
        for i in range(k):
            value = fma(-law.factor[k, i], theta[i], value)
        theta[k] = value


@step
def noise_variance(law: Regression) -> float:
    """The squared scale of the noise, or zero while nothing is known of it."""
    return law.squares[0] / law.dof[0] if law.dof[0] > 0.0 else 0.0


@step
def assign(span: Span, law: Regression, source: Regression) -> None:
    """Make one regression a copy of another."""
    for k in range(len(span)):
        for i in range(k):
            law.factor[k, i] = source.factor[k, i]
        law.precision[k], law.location[k] = source.precision[k], source.location[k]
        law.peak[k], law.extent[k] = source.peak[k], source.extent[k]
    law.dof[0], law.squares[0] = source.dof[0], source.squares[0]


@step
def clear(law: Regression) -> None:
    """Back to the diffuse prior."""
    for k in range(law.work.size):
        for i in range(k):
            law.factor[k, i] = 0.0
        law.precision[k] = law.location[k] = law.peak[k] = law.extent[k] = 0.0
    law.dof[0] = law.squares[0] = 0.0
