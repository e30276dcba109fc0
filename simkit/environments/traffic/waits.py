"""Running sums of what customers meet. A wait belongs to the time at which its customer arrived."""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel
from simkit.core.config.times import DAY, HOUR
from simkit.interfaces.segments import Segments

ARRIVED, JUDGED, ON_TIME, QUEUED, WAITED, ABANDONED, BLOCKED = range(7)
BIN_WIDTH, BINS = 0.01, 4000  # of the logarithm of a wait; the first bin is no wait
BUSY_HOUR = 10  # customers; an hour with fewer cannot be the worst


@kernel
def _add(
    arrival: Floats,
    wait: Floats,
    fate: np.ndarray,
    edges: Floats,
    within: float,
    shortest: float,
    sums: Floats,
    hours: Floats,
    histogram: Floats,
) -> None:
    """`fate` is 0 for one who was still waiting at the end, then 1 to 3 for served, abandoned and blocked."""
    segment = 0
    for c in range(arrival.size):
        if fate[c] < 0 or arrival[c] < edges[0]:
            continue
        while segment + 2 < edges.size and arrival[c] >= edges[segment + 1]:
            segment += 1
        own, hour = sums[segment], hours[min(int(arrival[c] / HOUR), hours.shape[0] - 1)]
        judged, on_time = fate[c] != 0 or wait[c] > within, fate[c] == 1 and wait[c] <= within
        own[ARRIVED], own[JUDGED], own[ON_TIME] = own[ARRIVED] + 1.0, own[JUDGED] + judged, own[ON_TIME] + on_time
        own[ABANDONED], own[BLOCKED] = own[ABANDONED] + (fate[c] == 2), own[BLOCKED] + (fate[c] == 3)
        hour[0], hour[1] = hour[0] + judged, hour[1] + on_time
        if fate[c] != 3:
            own[QUEUED], own[WAITED] = own[QUEUED] + 1.0, own[WAITED] + wait[c]
            histogram[
                min(int(math.log(wait[c] / shortest) / BIN_WIDTH) + 1, BINS - 1) if wait[c] > shortest else 0
            ] += 1.0


class WaitTally:
    def __init__(self, segments: Segments, dt: float, within: float, shortest: float) -> None:
        self.edges, self.within, self.shortest = segments.edges * dt, within, shortest
        self.sums, self.histogram = np.zeros((segments.count, 7)), np.zeros(BINS)
        self.hours = np.zeros((math.ceil(self.edges[-1] / DAY) * 24, 2))

    def add(self, arrival: Floats, wait: Floats, fate: np.ndarray) -> None:
        """Customers in order of arrival. A negative fate is left out."""
        _add(arrival, wait, fate, self.edges, self.within, self.shortest, self.sums, self.hours, self.histogram)

    def hourly(self) -> Floats:
        judged, on_time = self.hours.T
        return np.where(judged >= min(BUSY_HOUR, max(judged.max(), 1)), on_time / np.maximum(judged, 1), np.nan)

    def days_met(self, level: float) -> float:
        judged, on_time = self.hours.reshape(-1, 24, 2).sum(axis=1).T
        return float((on_time >= level * judged)[judged > 0].mean()) if judged.any() else np.nan


def percentiles(histogram: Floats, shortest: float, shares: Floats) -> Floats:
    """To within half a per cent."""
    bins = np.searchsorted(histogram.cumsum(), shares * histogram.sum())
    return np.where(bins > 0, shortest * np.exp((bins - 0.5) * BIN_WIDTH), 0.0)
