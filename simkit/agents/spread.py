"""The size and shape of a noise that may change: its variance at four speeds, and the weight of its tails."""

import math
from typing import NamedTuple

import numpy as np

from simkit.jit import Floats, cell, step

MEMORIES = (3.0, 12.0, 60.0, 600.0)  # rows
FIRST_ROWS = 8  # until then, no error is taken for an outlier


class Spread(NamedTuple):
    variance: Floats  # (1,)
    variances: Floats  # at each speed
    trust: Floats  # in each speed
    rows: Floats  # (1,)
    sizes: Floats  # the mean |z| and z² of the errors
    run: Floats  # (1,): how many surprises have come in a row
    unrest: Floats  # (1,): their recent share


def new_spread() -> Spread:
    speeds = len(MEMORIES)
    return Spread(cell(), np.zeros(speeds), np.full(speeds, 1 / speeds), cell(), np.array([0.8, 1.0]), cell(), cell())


@step
def density(square: float, precision: float) -> float:
    """Of a Student t with five degrees of freedom, but for a constant. It needs no logarithm."""
    spread = 1.0 + min(square * precision, 1e12) * 0.24
    return math.sqrt(precision) / (spread * spread * spread)


@step
def credible_variance(spread: Spread, surprised: bool) -> float:
    """One surprise may be an outlier. Several in a row are a change, and are believed more and more."""
    if spread.rows[0] <= FIRST_ROWS or spread.variance[0] == 0.0:
        return np.inf
    return spread.variance[0] * (1.0 + 0.1 * spread.run[0] ** 4 * surprised)


@step
def follow(spread: Spread, square: float, cap: float, surprised: bool) -> None:
    """Take in a squared error, which counts towards the variance as no more than `cap`."""
    spread.rows[0] += 1.0
    spread.run[0] = (spread.run[0] + 1.0) * surprised
    spread.unrest[0] += 0.1 * (surprised - spread.unrest[0])
    if spread.variance[0] > 0.0:
        z, rate = min(math.sqrt(square / spread.variance[0]), 10.0), 1.0 / min(spread.rows[0] + 50.0, 1000.0)
        spread.sizes[0] += rate * (z - spread.sizes[0])
        spread.sizes[1] += rate * (z * z - spread.sizes[1])
    total = precision = 0.0
    for i, memory in enumerate(MEMORIES):
        if spread.variances[i] > 0.0:
            spread.trust[i] *= density(square, 1.0 / spread.variances[i])
        total += spread.trust[i]
        spread.variances[i] += (min(square, cap) - spread.variances[i]) / min(spread.rows[0], memory)
        spread.variances[i] = max(spread.variances[i], 1e-8 * spread.variances[-1])
    for i in range(spread.trust.size):  # averaging precisions keeps a stale, huge variance from counting
        spread.trust[i] = 0.998 * spread.trust[i] / total + 0.0005 if 0.0 < total < np.inf else 0.25
        precision += spread.trust[i] / spread.variances[i]
    spread.variance[0] = 1.0 / precision


@step
def as_student(spread: Spread) -> tuple[float, float]:
    """A squared scale and degrees of freedom. The mean z² over the squared mean |z| is π/2 for a Gaussian."""
    heaviness = min(max((spread.sizes[1] / spread.sizes[0] ** 2 - 0.5 * math.pi) / 1.6, 0.005), 0.3)
    return spread.variance[0] * (1.0 - heaviness), min(1.0 / heaviness, spread.rows[0])
