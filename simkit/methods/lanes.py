"""Many factorised regressions of the same rows, updated together.

Each array has a lane on its last axis, and is worked on in packets of lanes. The arithmetic is that of `regression`,
whose rotation it shares.
"""

from typing import NamedTuple

import numpy as np

from simkit.jit import Floats, step
from simkit.methods.forgetting import decayed
from simkit.methods.regression import Regression, rotated, rotation, significant
from simkit.packets import packed, rare, where

NEGLIGIBLE = 0.01  # a prior worth less than this share of the data is left out


class Lanes(NamedTuple):
    factor: Floats  # (n, n, lanes)
    precision: Floats  # (n, lanes)
    location: Floats
    peak: Floats
    extent: Floats
    low: Floats  # (n, lanes): of each regressor so far
    high: Floats
    row: Floats  # (n, lanes): the regressors going in, which are used up
    keep: Floats  # (n, lanes): the rotations
    take: Floats
    mean: Floats  # (n + 1, lanes): row k is the forecast from regressors k onwards alone
    weight: Floats  # (n + 1, lanes): 1 / (1 + leverage) of that forecast


def new_lanes(n: int, lanes: int) -> Lanes:
    shapes = [(n, n), *[(n,)] * 9, (n + 1,), (n + 1,)]
    made = Lanes(*(np.zeros((*shape, lanes)) for shape in shapes))
    made.weight[n], made.low[:], made.high[:] = 1.0, np.inf, -np.inf
    return made


@step
def lane(lanes: Lanes, index: int, work: Floats) -> Regression:
    """A view of one lane, for `project`."""
    return Regression(
        lanes.factor[:, :, index],
        lanes.precision[:, index],
        lanes.location[:, index],
        work,
        work,
        work,
        lanes.extent[:, index],
        work,
    )


@step
def absorb_row(lanes: Lanes, factors: Floats) -> None:
    """Forget, forecast, and take in `lanes.row`. The factor does not depend on the target, so that can come after."""
    factor, precision, location = packed(lanes.factor), packed(lanes.precision), packed(lanes.location)
    row, peak, extent, forgetting = packed(lanes.row), packed(lanes.peak), packed(lanes.extent), packed(factors)
    keeps, takes, mean, weight = packed(lanes.keep), packed(lanes.take), packed(lanes.mean), packed(lanes.weight)
    (n, packets), low, high = row.shape, packed(lanes.low), packed(lanes.high)
    for k in range(n):
        for p in range(packets):
            peak[k, p], extent[k, p] = max(peak[k, p], precision[k, p]), max(extent[k, p], abs(row[k, p]))
            low[k, p], high[k, p] = min(low[k, p], row[k, p]), max(high[k, p], row[k, p])
    for k in range(n - 1, -1, -1):
        for p in range(packets):
            kept = decayed(precision[k, p], peak[k, p], forgetting[k, p])
            pivot = significant(row[k, p], kept, extent[k, p])
            precision[k, p], keep, take, _ = rotation(kept, weight[k + 1, p], pivot)
            keeps[k, p], takes[k, p] = keep, take
            weight[k, p], mean[k, p] = weight[k + 1, p] * keep, mean[k + 1, p] + pivot * location[k, p]
            for i in range(k):
                factor[k, i, p], row[i, p] = rotated(factor[k, i, p], row[i, p], pivot, keep, take)


@step
def absorb_targets(lanes: Lanes, targets: Floats) -> None:
    """Finish the update, with a target for each lane."""
    location, keep, take, mean = packed(lanes.location), packed(lanes.keep), packed(lanes.take), packed(lanes.mean)
    for k in range(location.shape[0]):
        for p in range(location.shape[1]):
            location[k, p] = keep[k, p] * location[k, p] + take[k, p] * (packed(targets)[p] - mean[k + 1, p])


@step
def solve_weighted(lanes: Lanes, shares: Floats, ridge: float, shrinkable: Floats, theta: Floats) -> None:
    """Each lane's part of an average over lanes and over nested models, into `theta`.

    A model of the last j regressors is the full one with the earlier locations set to zero. So `shares[k]`, the total
    weight of a lane's models that include regressor k, simply scales location k.

    A weight that the rows barely determine can be enormous, and spoil the average however small its share. Where
    `shrinkable` is 1, it is shrunk as by a prior worth `ridge` rows that span its regressor's range.
    """
    factor, location, parts = packed(lanes.factor), packed(lanes.location), packed(theta)
    precision, low, high = packed(lanes.precision), packed(lanes.low), packed(lanes.high)
    for k in range(parts.shape[0]):
        for p in range(parts.shape[1]):
            value = packed(shares)[k, p] * location[k, p]
            for i in range(k):
                value -= factor[k, i, p] * parts[i, p]
            width = where(high[k, p] > low[k, p], high[k, p] - low[k, p], high[k, p])
            known, prior = precision[k, p], ridge * packed(shrinkable)[k, p] * width * width
            if rare(prior > NEGLIGIBLE * known):
                value *= where(prior > NEGLIGIBLE * known, known / (known + prior), 1.0)
            parts[k, p] = value
