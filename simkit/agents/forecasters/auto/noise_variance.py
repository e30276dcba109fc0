"""The size and shape of a noise that may change: its variance at four speeds, and the weight of its tails."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, cell
from simkit.compiling.kernels import inlined

MEMORIES = (3.0, 12.0, 60.0, 600.0)  # rows
LULL = 1e-3  # of the slowest variance
LEAST_VARIANCE = 1e-8  # of the slowest, so that a quick variance stays positive while the readings repeat
FIRST_ROWS = 8  # until then, no error is taken for an outlier
OUTLIER_RATE_GAIN = 0.1  # a memory of ten rows
RUN_WIDENING = 0.1  # times the fourth power of the surprises in a row: the share by which the variance may have grown
KEPT_TRUST = 0.998  # at each row. The rest is shared evenly, so that a speed that has lost can win again
SHARED_TRUST = 0.0005
TAIL_FACTOR = 0.24  # 1/(dof × scale²) in `density`, whose squared scale is 5/6 of the variance

# The shape of the errors.
MEAN_SIZE, MEAN_SQUARE = range(2)  # the entries of `NoiseVariance.sizes`
GAUSSIAN_SIZES = (0.8, 1.0)
SHAPE_PRIOR = 50.0  # rows, that those count for
SHAPE_MEMORY = 1000.0  # rows
LARGEST_SIZE = 10.0  # standard deviations, that one error counts for
EXCESS_PER_INVERSE_DOF = 1.6  # how a Student t's mean z² over its squared mean |z| grows with 1/dof, roughly
LEAST_INVERSE_DOF = 0.005  # all but Gaussian
MOST_INVERSE_DOF = 0.3  # the variance stays finite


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
        sizes=np.array(GAUSSIAN_SIZES),
        run=cell(),
        outlier_rate=cell(),
    )


@inlined
def density(square: float, precision: float) -> float:
    """Of a Student t with five degrees of freedom, but for a constant. It needs no logarithm."""
    base = 1.0 + min(square * precision, 1e12) * TAIL_FACTOR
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
        return noise.variance[0] * (1.0 + RUN_WIDENING * noise.run[0] ** 4)
    return noise.variance[0]


@inlined
def _follow_shape(noise: NoiseVariance, square: float) -> None:
    z = min(math.sqrt(square / noise.variance[0]), LARGEST_SIZE)
    rate = 1.0 / min(noise.rows[0] + SHAPE_PRIOR, SHAPE_MEMORY)
    noise.sizes[MEAN_SIZE] += rate * (z - noise.sizes[MEAN_SIZE])
    noise.sizes[MEAN_SQUARE] += rate * (z * z - noise.sizes[MEAN_SQUARE])


@inlined
def follow(noise: NoiseVariance, square: float, cap: float, surprised: bool) -> None:
    """Take in a squared error, which counts towards the variance as no more than `cap`."""
    noise.rows[0] += 1.0
    noise.run[0] = noise.run[0] + 1.0 if surprised else 0.0
    noise.outlier_rate[0] += OUTLIER_RATE_GAIN * ((1.0 if surprised else 0.0) - noise.outlier_rate[0])
    if noise.variance[0] > 0.0:
        _follow_shape(noise, square)
    total_trust = 0.0
    for i, memory in enumerate(MEMORIES):
        if noise.variances[i] > 0.0:
            noise.trust[i] *= density(square, 1.0 / noise.variances[i])
        total_trust += noise.trust[i]
        noise.variances[i] += (min(square, cap) - noise.variances[i]) / min(noise.rows[0], memory)
        noise.variances[i] = max(noise.variances[i], LEAST_VARIANCE * noise.variances[-1])
    precision = 0.0  # averaging precisions keeps a stale, huge variance from counting
    for i in range(noise.trust.size):
        if 0.0 < total_trust < np.inf:
            noise.trust[i] = KEPT_TRUST * noise.trust[i] / total_trust + SHARED_TRUST
        else:
            noise.trust[i] = 1.0 / noise.trust.size
        precision += noise.trust[i] / noise.variances[i]
    noise.variance[0] = 1.0 / precision


@inlined
def as_student(noise: NoiseVariance) -> tuple[float, float]:
    """A squared scale and degrees of freedom. The mean z² over the squared mean |z| is π/2 for a Gaussian."""
    excess = noise.sizes[MEAN_SQUARE] / noise.sizes[MEAN_SIZE] ** 2 - 0.5 * math.pi
    inverse_dof = min(max(excess / EXCESS_PER_INVERSE_DOF, LEAST_INVERSE_DOF), MOST_INVERSE_DOF)
    return noise.variance[0] * (1.0 - inverse_dof), min(1.0 / inverse_dof, noise.rows[0])
