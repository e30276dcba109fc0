"""The test for a queue that grows without bound. A run's scores would then depend on little but its length."""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.environments.traffic.engine.layout import UNLIMITED, Layout
from simkit.environments.traffic.engine.state import NONE

# Standard deviations of the excess of arrivals at a load of exactly 1, which Poisson counts pass in under 0.2% of runs.
SIGNIFICANT = 3.0
# Of the excess, for each arrival, with Poisson counts: 1 from the arrivals, and 2 from doubling half a run's services.
POISSON_VARIANCE = 3.0


class Growth:
    """Follows the queues that nothing bounds.

    One grows without bound if it is never empty in the second half of the run, if it rises in both of the last
    quarters, so that it is not a peak that is draining, and if its mean load over the whole run is above 1 by more than
    chance explains, so that it is not a rush hour or a burst that the quiet spells could absorb.
    """

    def __init__(self, layout: Layout, steps: int) -> None:
        stations = layout.tables.stations
        has_patient_customers = np.zeros(stations.size, bool)
        has_patient_customers[layout.tables.steps["station"][layout.tables.steps["patience"] == NONE]] = True
        keeps_all = (stations["buffer"] == UNLIMITED) & (has_patient_customers | stations["serves_abandoned"])
        self.places = np.flatnonzero(keeps_all & ~stations["is_router"])
        self.queue_columns = layout.columns(self.places, "queue")
        self.arrival_columns = layout.columns(self.places, "arrivals")
        self.marks = [steps // 2, 3 * steps // 4, steps - 1]
        self.lengths = np.zeros((len(self.marks), self.places.size))
        self.was_empty = np.zeros(self.places.size, bool)
        self.arrivals = np.zeros(self.places.size)
        self.second_half_arrivals = np.zeros(self.places.size)

    def add(self, start: int, outputs: Floats) -> None:
        """Take the true outputs of some ticks."""
        for mark, tick in enumerate(self.marks):
            if start <= tick < start + len(outputs):
                self.lengths[mark] = outputs[tick - start, self.queue_columns]
        second_half = slice(max(self.marks[0] + 1 - start, 0), None)
        self.was_empty |= (outputs[second_half].take(self.queue_columns, axis=1) == 0).any(axis=0)
        arrivals = outputs.take(self.arrival_columns, axis=1)
        self.arrivals += arrivals.sum(axis=0)
        self.second_half_arrivals += arrivals[second_half].sum(axis=0)

    def _is_overloaded(self) -> np.ndarray:
        """Whether more arrived in the run than could be served. A queue that is never empty is served at capacity."""
        rise = self.lengths[-1] - self.lengths[0]
        second_half_capacity = self.second_half_arrivals - rise
        excess = self.arrivals - 2 * second_half_capacity
        return np.asarray(excess > SIGNIFICANT * np.sqrt(POISSON_VARIANCE * self.arrivals))

    def unbounded(self) -> list[int]:
        """The stations whose queues grow without bound."""
        keeps_rising = (np.diff(self.lengths, axis=0) > 0).all(axis=0)
        return list(self.places[~self.was_empty & keeps_rising & self._is_overloaded()])
