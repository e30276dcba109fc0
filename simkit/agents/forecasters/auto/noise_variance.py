"""The size and shape of a noise that may change: its variance at four speeds, and the weight of its tails."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, cell
from simkit.compiling.kernels import inlined

MEMORIES = (3.0, 12.0, 60.0, 600.0)  # rows
LULL = 1e-3  # of the slowest variance
FIRST_ROWS = 8  # until then, no error is taken for an outlier


class NoiseVariance(NamedTuple):
    variance: Floats  # (1,)
    variances: Floats  # at each speed
    trust: Floats  # in each speed
    rows: Floats  # (1,)
    sizes: Floats  # the mean |z| and z² of the errors
    run: Floats  # (1,): how many surprises have come in a row
    outlier_rate: Floats  # (1,): their recent share


def new_noise_variance() -> NoiseVariance:
    speeds = len(MEMORIES)
    return NoiseVariance(
        variance=cell(),
        variances=np.zeros(speeds),
        trust=np.full(speeds, 1 / speeds),
        rows=cell(),
        sizes=np.array([0.8, 1.0]),  # as of a Gaussian
        run=cell(),
        outlier_rate=cell(),
    )


@inlined
def density(square: float, precision: float) -> float:
    """Of a Student t with five degrees of freedom, but for a constant. It needs no logarithm."""
    base = 1.0 + min(square * precision, 1e12) * 0.24
    return math.sqrt(precision) / (base * base * base)


@inlined
def in_lull(noise: NoiseVariance) -> bool:
    """Whether the noise has all but stopped, as when a plant is shut down."""
    return noise.variance[0] < LULL * noise.variances[-1]


@inlined
def credible_variance(noise: NoiseVariance, surprised: bool) -> float:
    """One surprise may be an outlier. Several in a row are a change, and are believed more and more."""
    if noise.rows[0] <= FIRST_ROWS or noise.variance[0] == 0.0:
        return np.inf
    if noise.run[0] > 0.0 and in_lull(noise):  # the noise is back
        return noise.variances[-1]
    if surprised:
        return noise.variance[0] * (1.0 + 0.1 * noise.run[0] ** 4)
    return noise.variance[0]


@inlined
def _follow_shape(noise: NoiseVariance, square: float) -> None:
    z = min(math.sqrt(square / noise.variance[0]), 10.0)
    rate = 1.0 / min(noise.rows[0] + 50.0, 1000.0)
    noise.sizes[0] += rate * (z - noise.sizes[0])
    noise.sizes[1] += rate * (z * z - noise.sizes[1])


@inlined
def follow(noise: NoiseVariance, square: float, cap: float, surprised: bool) -> None:
    """Take in a squared error, which counts towards the variance as no more than `cap`."""
    noise.rows[0] += 1.0
    noise.run[0] = noise.run[0] + 1.0 if surprised else 0.0
    noise.outlier_rate[0] += 0.1 * ((1.0 if surprised else 0.0) - noise.outlier_rate[0])
    if noise.variance[0] > 0.0:
        _follow_shape(noise, square)
    total_trust = 0.0
    for i, memory in enumerate(MEMORIES):
        if noise.variances[i] > 0.0:
            noise.trust[i] *= density(square, 1.0 / noise.variances[i])
        total_trust += noise.trust[i]
        noise.variances[i] += (min(square, cap) - noise.variances[i]) / min(noise.rows[0], memory)
        noise.variances[i] = max(noise.variances[i], 1e-8 * noise.variances[-1])
    precision = 0.0  # averaging precisions keeps a stale, huge variance from counting
    for i in range(noise.trust.size):
        if 0.0 < total_trust < np.inf:
            noise.trust[i] = 0.998 * noise.trust[i] / total_trust + 0.0005
        else:
            noise.trust[i] = 1.0 / noise.trust.size
        precision += noise.trust[i] / noise.variances[i]
    noise.variance[0] = 1.0 / precision


@inlined
def as_student(noise: NoiseVariance) -> tuple[float, float]:
    """A squared scale and degrees of freedom. The mean z² over the squared mean |z| is π/2 for a Gaussian."""
    excess = noise.sizes[1] / noise.sizes[0] ** 2 - 0.5 * math.pi
    inverse_dof = min(max(excess / 1.6, 0.005), 0.3)
    return noise.variance[0] * (1.0 - inverse_dof), min(1.0 / inverse_dof, noise.rows[0])
