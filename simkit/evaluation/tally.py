"""Running sums of losses by segment of the run, so that memory does not grow with its length."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, unsigned
from simkit.compiling.kernels import kernel
from simkit.evaluation.scores import score_mixture, score_t, t_table
from simkit.interfaces.ports import Issued

BINS = 128
PIT_BINS = 20
WHOLE = ""  # the window of all scored ticks
FORECAST_SUMS = ("count", "rmse", "mae", "crps", "log_score", "coverage_90")


class Segments(NamedTuple):
    """The scored ticks, cut into even bins and again wherever a named window begins or ends."""

    edges: Ints
    windows: dict[str, slice]

    @classmethod
    def cut(cls, warmup: int, steps: int, windows: Mapping[str, tuple[int, int]]) -> "Segments":
        spans = {name: np.clip(span, warmup, steps) for name, span in {WHOLE: (warmup, steps), **windows}.items()}
        edges = np.unique(np.concatenate([np.linspace(warmup, steps, BINS + 1).astype(np.int64), *spans.values()]))
        return cls(edges, {name: slice(*np.searchsorted(edges, span)) for name, span in spans.items()})

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.edges.size - 1

    def within(self, start: int, stop: int) -> tuple[slice, Ints]:
        """The segments that these ticks touch, and where each begins among them."""
        first = max(int(np.searchsorted(self.edges, start, side="right")) - 1, 0)
        last = min(int(np.searchsorted(self.edges, stop)), self.count) if stop > start else first
        return slice(first, last), np.maximum(self.edges[first:last] - start, 0)


@kernel
def _add_forecasts(
    table: Floats,
    issued: Issued,
    first: int,
    horizons: Ints,
    actual: Floats,
    floor: Floats,
    edges: Ints,
    sums: Floats,
    pit: Floats,
) -> int:
    """Returns the first origin whose forecast is not finite, or -1."""
    origins, _, components = issued.mean.shape
    for j in range(horizons.size):
        for segment in range(edges.size - 1):
            begin, end = edges[segment] - horizons[j] - first, edges[segment + 1] - horizons[j] - first
            count, square, absolute, crps, surprise, covered = (
                sums[j, segment, 0],
                sums[j, segment, 1],
                sums[j, segment, 2],
                sums[j, segment, 3],
                sums[j, segment, 4],
                sums[j, segment, 5],
            )
            for i in range(unsigned(max(begin, 0)), unsigned(max(min(end, origins), 0))):
                outcome = actual[i + unsigned(horizons[j])]
                if np.isnan(outcome):
                    continue
                error, size = outcome, 0.0
                for c in range(components):
                    error -= issued.weight[i, j, c] * issued.mean[i, j, c]
                    size += issued.scale[i, j, c]
                if not (abs(error) + size < 1e150 and size > 0.0 and issued.dof[i, j] > 0.0):
                    return first + np.int64(i)  # type: ignore[return-value]
                if components == 1:
                    own_crps, own_surprise, cdf = score_t(table, error, issued.scale[i, j, 0], issued.dof[i, j])
                else:
                    own_crps, own_surprise, cdf = score_mixture(table, issued, i, j, outcome)
                count, square, absolute = count + 1.0, square + error * error, absolute + abs(error)
                crps, surprise = crps + own_crps, surprise + own_surprise
                covered += (cdf >= 0.05) & (cdf <= 0.95) & (outcome >= floor[i, j])
                pit[j, min(max(int(cdf * PIT_BINS), 0), PIT_BINS - 1)] += 1.0
            sums[j, segment, 0], sums[j, segment, 1], sums[j, segment, 2] = count, square, absolute
            sums[j, segment, 3], sums[j, segment, 4], sums[j, segment, 5] = crps, surprise, covered
    return -1


class ForecastTally:
    """One agent's losses on one signal: `sums` is (horizon, segment, FORECAST_SUMS)."""

    def __init__(self, segments: Segments, horizons: Ints) -> None:
        self.edges, self.horizons = segments.edges, horizons
        self.sums = np.zeros((horizons.size, segments.count, len(FORECAST_SUMS)))
        self.pit = np.zeros((horizons.size, PIT_BINS))

    def add(self, issued: Issued, first: int, actual: Floats, floor: Floats) -> None:
        """`actual` starts at the first origin, and runs on to the longest horizon."""
        bad = _add_forecasts(t_table(), issued, first, self.horizons, actual, floor, self.edges, self.sums, self.pit)
        if bad >= 0:
            raise FloatingPointError(f"the forecast made at tick {bad} is not finite")
