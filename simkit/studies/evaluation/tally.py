"""Running sums of losses by segment of the run, so that memory does not grow with its length."""

import math
from typing import Any, NamedTuple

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
def _scored(forecasts: Any, table: Floats, k: int, outcome: float) -> tuple[float, float, float, float, float]:
    """A forecast's error, a unit, its CRPS and negative log density in that unit, and its distribution function.

    The unit is 0 if the forecast is not finite.
    """
    raise NotImplementedError


@implements(_scored, _Students)
def _scored_t(forecasts: _Students, table: Floats, k: int, outcome: float) -> tuple[float, float, float, float, float]:
    error, scale, dof = outcome - forecasts.mean[k], forecasts.scale[k], forecasts.dof[k]
    if rare(not (abs(error) + scale < OVERFLOW and scale > 0.0 and dof > 0.0)):
        return error, 0.0, 0.0, 0.0, 0.0
    crps, surprise, cdf = score_t(table, error / scale, dof)
    return error, scale, crps, surprise, cdf


@implements(_scored, _Mixtures)
def _scored_mixture(
    forecasts: _Mixtures, table: Floats, k: int, outcome: float
) -> tuple[float, float, float, float, float]:
    weight, mean, scale, error, size = forecasts.weight[k], forecasts.mean[k], forecasts.scale[k], outcome, 0.0
    for c in range(weight.size):
        error, size = error - weight[c] * mean[c], size + scale[c]
    if not (abs(error) + size < OVERFLOW and size > 0.0):
        return error, 0.0, 0.0, 0.0, 0.0
    crps, surprise, cdf = score_mixture(table, weight, mean, scale, outcome)
    return error, 1.0, crps, surprise, cdf


@kernel
def _add_forecasts(
    table: Floats,
    forecasts: Any,
    first: int,
    horizons: Ints,
    actual: Floats,
    floor: Floats,
    edges: Ints,
    sums: Floats,
    pit: Floats,
) -> int:
    """Returns the first origin whose forecast is not finite, or -1."""
    for j in range(horizons.size):
        horizon, bins = horizons[j], pit[j]
        for segment in range(edges.size - 1):
            begin, end = edges[segment] - horizon - first, edges[segment + 1] - horizon - first
            count = covered = 0
            square = absolute = crps = surprise = 0.0
            units = 1.0  # their product, since a logarithm of each would cost as much as all the rest
            for i in range(max(begin, 0), min(end, floor.size // horizons.size)):
                k, outcome = unsigned(i * horizons.size + j), actual[unsigned(i + horizon)]
                if np.isnan(outcome):
                    continue
                error, unit, own_crps, own_surprise, cdf = _scored(forecasts, table, k, outcome)
                count, square, absolute = count + 1, fma(error, error, square), absolute + abs(error)
                crps, surprise = fma(unit, own_crps, crps), surprise + own_surprise
                covered += (cdf >= 0.05) & (cdf <= 0.95) & (outcome >= floor[k])
                bins[unsigned(int(min(max(0.0, cdf * PIT_BINS), PIT_BINS - 1.0)))] += 1.0
                if rare(not 1.0 / OVERFLOW < units * unit < OVERFLOW):
                    if unit == 0.0:
                        return first + i
                    surprise, units, unit = surprise + math.log(units) + math.log(unit), 1.0, 1.0
                units *= unit
            added = float(count), square, absolute, crps, surprise + math.log(units), float(covered)
            for metric in range(len(added)):
                sums[j, segment, metric] += added[metric]
    return -1


class ForecastTally:
    """The losses of some series of forecasts, laid out in `shape`: `sums` goes on (horizon, segment, FORECAST_SUMS)."""

    def __init__(self, segments: Segments, horizons: Ints, *shape: int) -> None:
        self.edges, self.horizons = segments.edges, horizons
        self.sums = np.zeros((*shape, horizons.size, segments.count, len(FORECAST_SUMS)))
        self.pit = np.zeros((*shape, horizons.size, PIT_BINS))

    def add(self, issued: Issued, first: int, actual: Floats, floor: Floats, *series: int) -> None:
        """`actual` starts at the first origin, and runs on to the longest horizon."""
        if (components := issued.mean.shape[-1]) > 1:
            forecasts: Any = _Mixtures(*(part.reshape(-1, components) for part in issued[:3]))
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
