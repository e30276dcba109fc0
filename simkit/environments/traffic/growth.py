"""The test for a queue that grows without bound. A run's scores would then depend on little but its length."""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.environments.traffic.engine.layout import UNLIMITED, Layout
from simkit.environments.traffic.engine.state import NONE

# Standard deviations of the queue's change at a load of exactly 1, which a stable queue passes in under 0.2% of runs.
SIGNIFICANT = 3.0


class Growth:
    """Follows the queues that nothing bounds, over the second half of a run.

    One grows without bound if it is never empty then, if it rises in both of the last quarters, so that it is not a
    peak that is draining, and if it rises by more than chance explains.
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

    def add(self, start: int, outputs: Floats) -> None:
        """Take the true outputs of some ticks."""
        for mark, tick in enumerate(self.marks):
            if start <= tick < start + len(outputs):
                self.lengths[mark] = outputs[tick - start, self.queue_columns]
        second_half = outputs[max(self.marks[0] - start, 0) :]
        self.was_empty |= (second_half.take(self.queue_columns, axis=1) == 0).any(axis=0)
        self.arrivals += second_half.take(self.arrival_columns, axis=1).sum(axis=0)

    def unbounded(self) -> list[int]:
        """The stations whose queues grow without bound."""
        rises = np.diff(self.lengths, axis=0)
        is_significant = rises.sum(axis=0) > SIGNIFICANT * np.sqrt(2 * self.arrivals)
        return list(self.places[~self.was_empty & (rises > 0).all(axis=0) & is_significant])
