"""Proper scores of a Student t or a Gaussian mixture, to within 1e-5 of its scale.

The t's distribution function is too slow to call at each tick, so it is tabled in 1/dof and z. Between rows the table
is linear; along a row, the score's own derivatives give a Taylor step.
"""

import functools
import math

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats, unsigned
from simkit.compiling.kernels import inlined
from simkit.interfaces.ports import Issued

ROWS_PER_UNIT, NODES_PER_UNIT, REACH = 512, 16, 8
CRPS, CDF, DENSITY, SLOPE = range(4)


@functools.cache
def t_table() -> Floats:
    """(1/dof, z, quantity). The node after the last holds the log normaliser, and half the mean of |X - X'|."""
    inverse = np.arange(ROWS_PER_UNIT // 2 + 2)[:, None] / ROWS_PER_UNIT
    dof, z = 1 / np.maximum(inverse, 1e-7), np.arange(NODES_PER_UNIT * REACH + 2) / NODES_PER_UNIT
    normaliser = 0.5 * np.log(dof) + special.betaln(0.5, dof / 2)
    half_spread = 2 * dof**1.5 / (dof - 1) * np.exp(special.betaln(0.5, dof - 0.5) - 2 * normaliser)
    cdf, density = special.stdtr(dof, z), np.exp(-normaliser - (dof + 1) / 2 * np.log1p(z * z / dof))
    crps = z * (2 * cdf - 1) + 2 * density * (dof + z * z) / (dof - 1) - half_spread
    table = np.stack([crps, cdf, density, -density * (dof + 1) * z / (dof + z * z)], axis=-1)
    table[:, -1, :2] = np.hstack([normaliser, half_spread])
    return table


@inlined
def _between(table: Floats, row: int, share: float, node: int, quantity: int) -> float:
    low = table[unsigned(row), unsigned(node), quantity]
    return low + share * (table[unsigned(row + 1), unsigned(node), quantity] - low)


@inlined
def _near(table: Floats, row: int, share: float, z: float) -> tuple[float, float]:
    """The CRPS and the distribution function at 0 ≤ z < REACH."""
    node = int(z * NODES_PER_UNIT + 0.5)
    gap = z - node / NODES_PER_UNIT
    cdf, density = _between(table, row, share, node, CDF), _between(table, row, share, node, DENSITY)
    crps = _between(table, row, share, node, CRPS) + gap * (2.0 * cdf - 1.0 + gap * density)
    return crps, cdf + gap * (density + 0.5 * gap * _between(table, row, share, node, SLOPE))


@inlined
def _tail(z: float, dof: float, density: float) -> float:
    """The t's upper tail far from its centre, by the hypergeometric series."""
    term, total, k = z * density / dof, 0.0, 0.0
    while term > 1e-12 * total and density > 1e-14:
        total += term
        term *= (dof + 1.0 + k) / (dof + 2.0 + k) * dof / (dof + z * z)
        k += 2.0
    return total


@inlined
def score_t(table: Floats, error: float, scale: float, dof: float) -> tuple[float, float, float]:
    """The CRPS, the negative log density and the distribution function, for dof ≥ 2."""
    z, inverse = abs(error) / scale, min(1.0 / dof, 0.5)
    row = int(inverse * ROWS_PER_UNIT)
    share, last = inverse * ROWS_PER_UNIT - row, table.shape[1] - 1
    # 1 + x keeps enough digits of x, and log is quicker than log1p.
    decay = 0.5 * (dof + 1.0) * math.log(1.0 + z * z * inverse) if inverse > 1e-9 else 0.5 * z * z
    surprise = _between(table, row, share, last, 0) + decay
    if z < REACH:
        crps, cdf = _near(table, row, share, z)
    else:
        density = math.exp(-surprise)
        cdf = 1.0 - _tail(z, dof, density)
        crps = z * (2.0 * cdf - 1.0) + 2.0 * density * (1.0 + z * z * inverse) / (1.0 - inverse)
        crps -= _between(table, row, share, last, 1)
    return scale * crps, surprise + math.log(scale), cdf if error >= 0.0 else 1.0 - cdf


@inlined
def _gaussian(table: Floats, mean: float, deviation: float) -> tuple[float, float]:
    """E|X| and P(X > 0) for a Gaussian X."""
    z = abs(mean) / deviation
    if not z < REACH:
        return abs(mean), 1.0 * (mean > 0.0)
    crps, cdf = _near(table, 0, 0.0, z)
    return deviation * (crps + 1.0 / math.sqrt(math.pi)), cdf if mean >= 0.0 else 1.0 - cdf


@inlined
def score_mixture(table: Floats, issued: Issued, row: int, j: int, actual: float) -> tuple[float, float, float]:
    """As `score_t`. The CRPS is E|X - y| - E|X - X'| / 2."""
    weight, mean, scale = issued.weight[row, j], issued.mean[row, j], issued.scale[row, j]
    crps, cdf, density, nearest = 0.0, 0.0, 0.0, np.inf
    for c in range(weight.size):
        if weight[c] > 0.0:
            nearest = min(nearest, 0.5 * ((actual - mean[c]) / scale[c]) ** 2)
    for c in range(weight.size):
        if weight[c] > 0.0:
            distance, below = _gaussian(table, actual - mean[c], scale[c])
            crps += weight[c] * (distance - weight[c] * scale[c] / math.sqrt(math.pi))
            cdf += weight[c] * below
            density += weight[c] / scale[c] * math.exp(nearest - 0.5 * ((actual - mean[c]) / scale[c]) ** 2)
            for other in range(c):
                if weight[other] > 0.0:
                    apart = _gaussian(table, mean[c] - mean[other], math.sqrt(scale[c] ** 2 + scale[other] ** 2))[0]
                    crps -= weight[c] * weight[other] * apart
    return crps, nearest - math.log(density / math.sqrt(2.0 * math.pi)), cdf
