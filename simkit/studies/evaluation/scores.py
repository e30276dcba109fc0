"""Proper scores of a Student t or a Gaussian mixture, to within 1e-5 of its scale.

The t's distribution function is too slow to call at each tick, so it is tabled in 1/dof and z. Between rows the table
is linear; along a row, the score's own derivatives give a Taylor step.
"""

import functools
import math

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats, unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import fma, rare, where

ROWS_PER_UNIT = 512  # of 1/dof
NODES_PER_UNIT = 16  # of z
REACH = 8  # the largest z in the table
NODES = NODES_PER_UNIT * REACH + 2
CRPS, CDF, DENSITY, SLOPE, QUANTITIES = range(5)
NORMALISER, HALF_SPREAD = range(2)
SERIES_REACH = 0.2  # up to which five terms give artanh to one part in 10⁸
GAUSSIAN = 1e12  # degrees of freedom


@functools.cache
def t_table() -> Floats:
    """By 1/dof and z, each quantity and then its change to the next row.

    The node after the last holds the log normaliser, and half the mean of |X - X'|.
    """
    inverse_dof = np.arange(ROWS_PER_UNIT // 2 + 2)[:, None] / ROWS_PER_UNIT
    dof = 1 / np.maximum(inverse_dof, 1e-7)
    z = np.arange(NODES) / NODES_PER_UNIT
    normaliser = 0.5 * np.log(dof) + special.betaln(0.5, dof / 2)
    half_spread = 2 * dof**1.5 / (dof - 1) * np.exp(special.betaln(0.5, dof - 0.5) - 2 * normaliser)
    cdf = special.stdtr(dof, z)
    density = np.exp(-normaliser - (dof + 1) / 2 * np.log1p(z * z / dof))
    slope = -density * (dof + 1) * z / (dof + z * z)
    crps = z * (2 * cdf - 1) + 2 * density * (dof + z * z) / (dof - 1) - half_spread
    table = np.stack([crps, cdf, density, slope], axis=-1)
    table[:, -1, :2] = np.hstack([normaliser, half_spread])
    return np.concatenate([table[:-1], np.diff(table, axis=0)], axis=-1).ravel()


@inlined
def _between(table: Floats, row: int, share: float, node: int, quantity: int) -> float:
    at = (row * NODES + node) * 2 * QUANTITIES + quantity
    return fma(share, table[unsigned(at + QUANTITIES)], table[unsigned(at)])


@inlined
def _near(table: Floats, row: int, share: float, z: float) -> tuple[float, float]:
    """The CRPS and the distribution function at 0 ≤ z < REACH, by a second-order Taylor step from the nearest node."""
    node = int(fma(z, 1.0 * NODES_PER_UNIT, 0.5))
    gap = z - node / NODES_PER_UNIT
    crps = _between(table, row, share, node, CRPS)
    cdf = _between(table, row, share, node, CDF)
    density = _between(table, row, share, node, DENSITY)
    slope = _between(table, row, share, node, SLOPE)
    crps = fma(gap, fma(gap, density, 2.0 * cdf - 1.0), crps)
    return crps, fma(gap, fma(0.5 * gap, slope, density), cdf)


@inlined
def _tail(z: float, dof: float, density: float) -> float:
    """The t's upper tail far from its centre, by the hypergeometric series."""
    term = z * density / dof
    total = 0.0
    k = 0.0
    while term > 1e-12 * total and density > 1e-14:
        total += term
        term *= (dof + 1.0 + k) / (dof + 2.0 + k) * dof / (dof + z * z)
        k += 2.0
    return total


@inlined
def _decay(z: float, dof: float) -> float:
    """(dof + 1) / 2 · log(1 + z² / dof). As an artanh it has a series, which is quicker than a logarithm."""
    x = z * z / fma(z, z, 2.0 * dof)
    if rare(not x < SERIES_REACH):
        return 0.5 * (dof + 1.0) * math.log1p(z * z / dof)
    square = x * x
    series = fma(square * square, fma(square, fma(square, 1 / 9, 1 / 7), 1 / 5), fma(square, 1 / 3, 1.0))
    return (dof + 1.0) * x * series


@outlined
def _far(table: Floats, row: int, share: float, z: float, dof: float, surprise: float) -> tuple[float, float]:
    """As `_near`, beyond the table."""
    density = math.exp(-surprise)
    cdf = 1.0 - _tail(z, dof, density)
    crps = z * (2.0 * cdf - 1.0) + 2.0 * density * (dof + z * z) / (dof - 1.0)
    return crps - _between(table, row, share, NODES - 1, HALF_SPREAD), cdf


@inlined
def score_t(table: Floats, z: float, dof: float) -> tuple[float, float, float]:
    """The CRPS, the negative log density and the distribution function of a standard t, for dof ≥ 2."""
    size = abs(z)
    dof = min(max(dof, 2.0), GAUSSIAN)
    row = int(ROWS_PER_UNIT / dof)
    share = ROWS_PER_UNIT / dof - row
    surprise = _between(table, row, share, NODES - 1, NORMALISER) + _decay(size, dof)
    if rare(size >= REACH):
        crps, cdf = _far(table, row, share, size, dof, surprise)
    else:
        crps, cdf = _near(table, row, share, size)
    return crps, surprise, where(z >= 0.0, cdf, 1.0 - cdf)


@inlined
def _gaussian(table: Floats, mean: float, deviation: float) -> tuple[float, float]:
    """E|X| and P(X > 0) for a Gaussian X."""
    z = abs(mean) / deviation
    if not z < REACH:
        return abs(mean), 1.0 if mean > 0.0 else 0.0
    crps, cdf = _near(table, 0, 0.0, z)
    return deviation * (crps + 1.0 / math.sqrt(math.pi)), cdf if mean >= 0.0 else 1.0 - cdf


@inlined
def score_mixture(
    table: Floats, weight: Floats, mean: Floats, scale: Floats, actual: float
) -> tuple[float, float, float]:
    """As `score_t`, of a Gaussian mixture. The CRPS is E|X - y| - E|X - X'| / 2."""
    least_exponent = np.inf  # it is taken out of the density, which could otherwise underflow
    for c in range(weight.size):
        if weight[c] > 0.0:
            least_exponent = min(least_exponent, 0.5 * ((actual - mean[c]) / scale[c]) ** 2)
    crps = 0.0
    cdf = 0.0
    density = 0.0
    for c in range(weight.size):
        if weight[c] > 0.0:
            distance, below = _gaussian(table, actual - mean[c], scale[c])
            crps += weight[c] * (distance - weight[c] * scale[c] / math.sqrt(math.pi))
            cdf += weight[c] * below
            exponent = 0.5 * ((actual - mean[c]) / scale[c]) ** 2
            density += weight[c] / scale[c] * math.exp(least_exponent - exponent)
            for other in range(c):
                if weight[other] > 0.0:
                    joint_scale = math.sqrt(scale[c] ** 2 + scale[other] ** 2)
                    apart, _ = _gaussian(table, mean[c] - mean[other], joint_scale)
                    crps -= weight[c] * weight[other] * apart
    return crps, least_exponent - math.log(density / math.sqrt(2.0 * math.pi)), cdf
