"""Many factorised regressions of the same rows, updated together.

Each array has a lane on its last axis, and is worked on in SIMD vectors, a packet of lanes at a time.
The arithmetic is that of `regression`, whose rotation it shares.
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


def new_filter_bank(n: int, lanes: int) -> FilterBank:
    """Return so many lanes of n regressors each, with the diffuse prior."""
    shape = (n, lanes)
    weight = np.zeros((n + 1, lanes))
    weight[n] = 1.0
    return FilterBank(
        factor=np.zeros((n, n, lanes)),
        precision=np.zeros(shape),
        location=np.zeros(shape),
        peak=np.zeros(shape),
        extent=np.zeros(shape),
        low=np.full(shape, np.inf),
        high=np.full(shape, -np.inf),
        row=np.zeros(shape),
        keep=np.zeros(shape),
        take=np.zeros(shape),
        mean=np.zeros((n + 1, lanes)),
        weight=weight,
    )


@inlined
def lane(bank: FilterBank, index: int, precision: Floats, work: Floats) -> Regression:
    """A view of one lane with these precisions, for `project`. `work` also stands in for the fields that it ignores."""
    return Regression(
        bank.factor[:, :, index], precision, bank.location[:, index], work, work, work, bank.extent[:, index], work
    )


@inlined
def _note_extremes(bank: FilterBank) -> None:
    row = vectors(bank.row)
    peak = vectors(bank.peak)
    extent = vectors(bank.extent)
    low = vectors(bank.low)
    high = vectors(bank.high)
    for k in range(row.shape[0]):
        for packet in range(row.shape[1]):
            peak[k, packet] = max(peak[k, packet], vectors(bank.precision)[k, packet])
            extent[k, packet] = max(extent[k, packet], abs(row[k, packet]))
            low[k, packet] = min(low[k, packet], row[k, packet])
            high[k, packet] = max(high[k, packet], row[k, packet])


@inlined
def update_factors(bank: FilterBank, factors: Floats) -> None:
    """Forget, forecast, and take in `bank.row`. The factor does not depend on the target, so that can come after."""
    _note_extremes(bank)
    factor = vectors(bank.factor)
    precision = vectors(bank.precision)
    row = vectors(bank.row)
    mean = vectors(bank.mean)
    weight = vectors(bank.weight)
    for k in range(row.shape[0] - 1, -1, -1):
        for packet in range(row.shape[1]):
            kept = decayed(precision[k, packet], vectors(bank.peak)[k, packet], vectors(factors)[k, packet])
            pivot = significant(row[k, packet], kept, vectors(bank.extent)[k, packet])
            precision[k, packet], keep, take, _ = rotation(kept, weight[k + 1, packet], pivot)
            vectors(bank.keep)[k, packet] = keep
            vectors(bank.take)[k, packet] = take
            weight[k, packet] = weight[k + 1, packet] * keep
            mean[k, packet] = mean[k + 1, packet] + pivot * vectors(bank.location)[k, packet]
            for i in range(k):
                factor[k, i, packet], row[i, packet] = rotated(factor[k, i, packet], row[i, packet], pivot, keep, take)


@inlined
def update_locations(bank: FilterBank, targets: Floats) -> None:
    """Finish the update, with a target for each lane."""
    location = vectors(bank.location)
    keep = vectors(bank.keep)
    take = vectors(bank.take)
    for k in range(location.shape[0]):
        for packet in range(location.shape[1]):
            error = vectors(targets)[packet] - vectors(bank.mean)[k + 1, packet]
            location[k, packet] = keep[k, packet] * location[k, packet] + take[k, packet] * error


@inlined
def solve_weighted(bank: FilterBank, shares: Floats, ridge: float, shrinkable: Floats, theta: Floats) -> None:
    """Write each lane's part of an average over lanes and over nested models into `theta`.

    A model of the last j regressors is the full one with the earlier locations set to zero. So `shares[k]`, the total
    weight of a lane's models that include regressor k, simply scales location k.

    A weight that the rows barely determine can be enormous, and spoil the average however small its share. Where
    `shrinkable` is 1, it is shrunk as by a prior worth `ridge` rows that span its regressor's range.
    """
    factor = vectors(bank.factor)
    parts = vectors(theta)
    for k in range(parts.shape[0]):
        for packet in range(parts.shape[1]):
            value = vectors(shares)[k, packet] * vectors(bank.location)[k, packet]
            for i in range(k):
                value -= factor[k, i, packet] * parts[i, packet]
            low = vectors(bank.low)[k, packet]
            high = vectors(bank.high)[k, packet]
            width = where(high > low, high - low, high)
            known = vectors(bank.precision)[k, packet]
            prior = ridge * vectors(shrinkable)[k, packet] * width * width
            if rare(prior > NEGLIGIBLE * known):
                value *= where(prior > NEGLIGIBLE * known, known / (known + prior), 1.0)
            parts[k, packet] = value
