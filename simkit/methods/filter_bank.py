"""Many factorised regressions of the same rows, updated together.

Each array has a lane on its last axis, and is worked on in SIMD vectors. The arithmetic is that of `regression`,
whose rotation it shares.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Scratch
from simkit.compiling.kernels import inlined
from simkit.compiling.simd import rare, vectors, where
from simkit.methods.forgetting import decayed
from simkit.methods.regression import Regression, rotated, rotation, significant

NEGLIGIBLE = 0.01  # a prior worth less than this share of the data is left out


class FilterBank(NamedTuple):
    factor: Floats  # (n, n, lanes)
    precision: Floats  # (n, lanes)
    location: Floats
    peak: Floats
    extent: Floats
    low: Floats  # (n, lanes): of each regressor so far
    high: Floats
    row: Scratch[Floats]  # (n, lanes): the regressors going in, which are used up
    keep: Scratch[Floats]  # (n, lanes): the rotations
    take: Scratch[Floats]
    mean: Scratch[Floats]  # (n + 1, lanes): row k is the forecast from regressors k onwards alone
    weight: Scratch[Floats]  # (n + 1, lanes): 1 / (1 + leverage) of that forecast


def new_filter_bank(n: int, bank: int) -> FilterBank:
    shapes = [(n, n), *[(n,)] * 9, (n + 1,), (n + 1,)]
    made = FilterBank(*(np.zeros((*shape, bank)) for shape in shapes))
    made.weight[n], made.low[:], made.high[:] = 1.0, np.inf, -np.inf
    return made


@inlined
def lane(bank: FilterBank, index: int, precision: Floats, work: Floats) -> Regression:
    """A view of one lane with these precisions, for `project`."""
    return Regression(
        bank.factor[:, :, index], precision, bank.location[:, index], work, work, work, bank.extent[:, index], work
    )


@inlined
def update_factors(bank: FilterBank, factors: Floats) -> None:
    """Forget, forecast, and take in `bank.row`. The factor does not depend on the target, so that can come after."""
    factor, precision, location = vectors(bank.factor), vectors(bank.precision), vectors(bank.location)
    row, peak, extent, forgetting = vectors(bank.row), vectors(bank.peak), vectors(bank.extent), vectors(factors)
    keeps, takes, mean, weight = vectors(bank.keep), vectors(bank.take), vectors(bank.mean), vectors(bank.weight)
    (n, width), low, high = row.shape, vectors(bank.low), vectors(bank.high)
    for k in range(n):
        for p in range(width):
            peak[k, p], extent[k, p] = max(peak[k, p], precision[k, p]), max(extent[k, p], abs(row[k, p]))
            low[k, p], high[k, p] = min(low[k, p], row[k, p]), max(high[k, p], row[k, p])
    for k in range(n - 1, -1, -1):
        for p in range(width):
            kept = decayed(precision[k, p], peak[k, p], forgetting[k, p])
            pivot = significant(row[k, p], kept, extent[k, p])
            precision[k, p], keep, take, _ = rotation(kept, weight[k + 1, p], pivot)
            keeps[k, p], takes[k, p] = keep, take
            weight[k, p], mean[k, p] = weight[k + 1, p] * keep, mean[k + 1, p] + pivot * location[k, p]
            for i in range(k):
                factor[k, i, p], row[i, p] = rotated(factor[k, i, p], row[i, p], pivot, keep, take)


@inlined
def update_locations(bank: FilterBank, targets: Floats) -> None:
    """Finish the update, with a target for each lane."""
    location, keep, take, mean = vectors(bank.location), vectors(bank.keep), vectors(bank.take), vectors(bank.mean)
    for k in range(location.shape[0]):
        for p in range(location.shape[1]):
            location[k, p] = keep[k, p] * location[k, p] + take[k, p] * (vectors(targets)[p] - mean[k + 1, p])


@inlined
def solve_weighted(bank: FilterBank, shares: Floats, ridge: float, shrinkable: Floats, theta: Floats) -> None:
    """Each lane's part of an average over lanes and over nested models, into `theta`.

    A model of the last j regressors is the full one with the earlier locations set to zero. So `shares[k]`, the total
    weight of a lane's models that include regressor k, simply scales location k.

    A weight that the rows barely determine can be enormous, and spoil the average however small its share. Where
    `shrinkable` is 1, it is shrunk as by a prior worth `ridge` rows that span its regressor's range.
    """
    factor, location, parts = vectors(bank.factor), vectors(bank.location), vectors(theta)
    precision, low, high = vectors(bank.precision), vectors(bank.low), vectors(bank.high)
    for k in range(parts.shape[0]):
        for p in range(parts.shape[1]):
            value = vectors(shares)[k, p] * location[k, p]
            for i in range(k):
                value -= factor[k, i, p] * parts[i, p]
            width = where(high[k, p] > low[k, p], high[k, p] - low[k, p], high[k, p])
            known, prior = precision[k, p], ridge * vectors(shrinkable)[k, p] * width * width
            if rare(prior > NEGLIGIBLE * known):
                value *= where(prior > NEGLIGIBLE * known, known / (known + prior), 1.0)
            parts[k, p] = value
