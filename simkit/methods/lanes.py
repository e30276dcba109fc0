"""Many factorised regressions of the same rows, updated together.

Each array has a lane on its last axis, so the compiler turns the inner loops into vector instructions. The arithmetic
is that of `regression`, whose rotation it shares.
"""

from typing import NamedTuple

import numpy as np

from simkit.jit import Floats, step
from simkit.methods.forgetting import decayed
from simkit.methods.regression import Regression, rotation, significant


class Lanes(NamedTuple):
    factor: Floats  # (n, n, lanes)
    precision: Floats  # (n, lanes)
    location: Floats
    peak: Floats
    extent: Floats
    row: Floats  # (n, lanes): the regressors going in, and the pivots coming out
    keep: Floats  # (n, lanes): the rotations
    take: Floats
    mean: Floats  # (n + 1, lanes): row k is the forecast from regressors k onwards alone
    weight: Floats  # (n + 1, lanes): 1 / (1 + leverage) of that forecast


def new_lanes(n: int, lanes: int) -> Lanes:
    shapes = [(n, n), *[(n,)] * 7, (n + 1,), (n + 1,)]
    made = Lanes(*(np.zeros((*shape, lanes)) for shape in shapes))
    made.weight[n] = 1.0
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
    n, count = lanes.row.shape
    for k in range(n):
        peak, precision, extent, row, factor = (
            lanes.peak[k],
            lanes.precision[k],
            lanes.extent[k],
            lanes.row[k],
            factors[k],
        )
        for a in range(count):
            peak[a] = max(peak[a], precision[a])
            precision[a] = decayed(precision[a], peak[a], factor[a])
        for a in range(count):
            extent[a] = max(extent[a], abs(row[a]))
    for k in range(n - 1, -1, -1):
        pivot, precision, extent, keep, take = (
            lanes.row[k],
            lanes.precision[k],
            lanes.extent[k],
            lanes.keep[k],
            lanes.take[k],
        )
        weight, mean, location = lanes.weight[k + 1], lanes.mean[k + 1], lanes.location[k]
        for a in range(count):
            pivot[a] = significant(pivot[a], precision[a], extent[a])
        for a in range(count):
            precision[a], keep[a], take[a], _ = rotation(precision[a], weight[a], pivot[a])
        next_weight, next_mean = lanes.weight[k], lanes.mean[k]
        for a in range(count):
            next_weight[a] = weight[a] * keep[a]
        for a in range(count):
            next_mean[a] = mean[a] + pivot[a] * location[a]
        for i in range(k):
            factor, row = lanes.factor[k, i], lanes.row[i]
            for a in range(count):
                old, new = factor[a], row[a]
                row[a] = new - pivot[a] * old
                factor[a] = keep[a] * old + take[a] * new


@step
def absorb_targets(lanes: Lanes, targets: Floats) -> None:
    """Finish the update, with a target for each lane."""
    for k in range(lanes.row.shape[0]):
        location, keep, take, mean = lanes.location[k], lanes.keep[k], lanes.take[k], lanes.mean[k + 1]
        for a in range(targets.size):
            location[a] = keep[a] * location[a] + take[a] * (targets[a] - mean[a])


@step
def solve_weighted(lanes: Lanes, shares: Floats, theta: Floats) -> None:
    """Each lane's part of an average over lanes and over nested models, into `theta`.

    A model of the last j regressors is the full one with the earlier locations set to zero. So `shares[k]`, the total
    weight of a lane's models that include regressor k, simply scales location k.
    """
    n, count = theta.shape
    for k in range(n):
        own, share, location = theta[k], shares[k], lanes.location[k]
        for a in range(count):
            own[a] = share[a] * location[a]
        for i in range(k):
            factor, earlier = lanes.factor[k, i], theta[i]
            for a in range(count):
                own[a] -= factor[a] * earlier[a]
