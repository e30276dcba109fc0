"""Running sums of losses by segment of the run, so that memory does not grow with its length."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, unsigned
from simkit.compiling.kernels import generic, implements, kernel
from simkit.compiling.simd import fma, rare
from simkit.interfaces.ports import Issued
from simkit.interfaces.segments import Segments
from simkit.studies.evaluation.scores import score_mixture, score_t, t_table

PIT_BINS = 20
OVERFLOW = 1e150  # a square of anything less is finite
FORECAST_SUMS = ("count", "rmse", "mae", "crps", "log_score", "coverage_90")


class _Students(NamedTuple):
    """Forecasts, by origin and then horizon."""

    mean: Floats
    scale: Floats
    dof: Floats


class _Mixtures(NamedTuple):
    weight: Floats  # (forecasts, components)
    mean: Floats
    scale: Floats


@generic
def _scored(forecasts: object, table: Floats, k: int, outcome: float) -> tuple[float, float, float, float, float]:
    """A forecast's error, a unit, its CRPS and negative log density in that unit, and its distribution function.

    The unit is 0 if the forecast is not finite.
    """
    raise NotImplementedError


@implements(_scored, _Students)
def _scored_t(forecasts: _Students, table: Floats, k: int, outcome: float) -> tuple[float, float, float, float, float]:
    error = outcome - forecasts.mean[k]
    scale = forecasts.scale[k]
    dof = forecasts.dof[k]
    if rare(not (abs(error) + scale < OVERFLOW and scale > 0.0 and dof > 0.0)):
        return error, 0.0, 0.0, 0.0, 0.0
    crps, surprise, cdf = score_t(table, error / scale, dof)
    return error, scale, crps, surprise, cdf


@implements(_scored, _Mixtures)
def _scored_mixture(
    forecasts: _Mixtures, table: Floats, k: int, outcome: float
) -> tuple[float, float, float, float, float]:
    weight = forecasts.weight[k]
    mean = forecasts.mean[k]
    scale = forecasts.scale[k]
    error = outcome
    total_scale = 0.0
    for c in range(weight.size):
        error -= weight[c] * mean[c]
        total_scale += scale[c]
    if not (abs(error) + total_scale < OVERFLOW and total_scale > 0.0):
        return error, 0.0, 0.0, 0.0, 0.0
    crps, surprise, cdf = score_mixture(table, weight, mean, scale, outcome)
    return error, 1.0, crps, surprise, cdf


@kernel
def _add_forecasts(
    table: Floats,
    forecasts: _Students | _Mixtures,
    first: int,
    horizons: Ints,
    actual: Floats,
    floor: Floats,
    edges: Ints,
    sums: Floats,
    pit: Floats,
) -> int:
    """Add the losses to `sums`, and the probability integral transforms to the histograms `pit`.

    Returns the first origin whose forecast is not finite, or -1.
    """
    origins = floor.size // horizons.size
    for j in range(horizons.size):
        horizon = horizons[j]
        histogram = pit[j]
        for segment in range(edges.size - 1):
            begin = max(edges[segment] - horizon - first, 0)
            end = min(edges[segment + 1] - horizon - first, origins)
            count = covered = 0
            squares = absolutes = crps_sum = surprise_sum = 0.0
            unit_product = 1.0  # a logarithm of each unit would cost as much as all the rest
            for origin in range(begin, end):
                k = unsigned(origin * horizons.size + j)
                outcome = actual[unsigned(origin + horizon)]
                if np.isnan(outcome):
                    continue
                error, unit, crps, surprise, cdf = _scored(forecasts, table, k, outcome)
                count += 1
                squares = fma(error, error, squares)
                absolutes += abs(error)
                crps_sum = fma(unit, crps, crps_sum)
                surprise_sum += surprise
                covered += (cdf >= 0.05) & (cdf <= 0.95) & (outcome >= floor[k])  # with no branch to mispredict
                histogram[unsigned(int(min(max(0.0, cdf * PIT_BINS), PIT_BINS - 1.0)))] += 1.0
                if rare(not 1.0 / OVERFLOW < unit_product * unit < OVERFLOW):
                    if unit == 0.0:
                        return first + origin
                    surprise_sum = surprise_sum + math.log(unit_product) + math.log(unit)
                    unit_product = 1.0
                    unit = 1.0
                unit_product *= unit
            surprise_sum += math.log(unit_product)
            added = (float(count), squares, absolutes, crps_sum, surprise_sum, float(covered))
            for metric in range(len(added)):
                sums[j, segment, metric] += added[metric]
    return -1


class ForecastTally:
    """The losses of some series of forecasts, laid out in `shape`: `sums` goes on (horizon, segment, FORECAST_SUMS)."""

    def __init__(self, segments: Segments, horizons: Ints, *shape: int) -> None:
        self.edges = segments.edges
        self.horizons = horizons
        self.sums = np.zeros((*shape, horizons.size, segments.count, len(FORECAST_SUMS)))
        self.pit = np.zeros((*shape, horizons.size, PIT_BINS))

    def add(self, issued: Issued, first: int, actual: Floats, floor: Floats, *series: int) -> None:
        """`actual` starts at the first origin, and runs on to the longest horizon."""
        forecasts: _Students | _Mixtures
        if (components := issued.mean.shape[-1]) > 1:
            forecasts = _Mixtures(*(part.reshape(-1, components) for part in issued[:3]))
        else:
            forecasts = _Students(issued.mean.ravel(), issued.scale.ravel(), issued.dof.ravel())
        bad = _add_forecasts(
            t_table(),
            forecasts,
            first,
            self.horizons,
            actual,
            floor.ravel(),
            self.edges,
            self.sums[series],
            self.pit[series],
        )
        if bad >= 0:
            raise FloatingPointError(f"the forecast made at tick {bad} is not finite")
