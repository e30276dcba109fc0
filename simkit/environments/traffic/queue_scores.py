"""A queue's own metrics, from its customers and its time averages."""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.times import HOUR
from simkit.environments.traffic import waits
from simkit.environments.traffic.pool import ABANDONED, BILLED, BLOCKED, QUEUED, WAITING, Customers
from simkit.interfaces.environment import Line
from simkit.interfaces.segments import WHOLE, Segments
from simkit.methods.thinning import thinned

_RATIOS = {
    "mean_wait": (waits.WAITED, waits.QUEUED),
    "service_level": (waits.ON_TIME, waits.JUDGED),
    "blocked": (waits.BLOCKED, waits.ARRIVED),
    "abandoned": (waits.ABANDONED, waits.ARRIVED),
}
_PERCENTILES = {"wait_p50": 0.5, "wait_p90": 0.9, "wait_p99": 0.99}
WINDOWED = (*_RATIOS, "server_hours", "mean_queue")
QUEUE_METRICS = (*WINDOWED, *_PERCENTILES, "worst_hour", "days_met")
HEADLINES = ("server_hours", "service_level", "mean_wait", "wait_p90", "worst_hour", "days_met")
SHORTEST_WAIT = 1e-5  # of a service time; a shorter wait is none
DRAWN_HOURS = 500


def wait_percentiles(histogram: Floats, service: float) -> Line:
    """From the median to the 99.9th."""
    shares = 1 - np.geomspace(0.5, 0.001, 60)
    return shares, waits.percentiles(histogram, SHORTEST_WAIT * service, shares)


class QueueScores:
    def __init__(self, segments: Segments, dt: float, service: float, within: float) -> None:
        self.segments = segments
        self.dt = dt
        self.waits = waits.WaitTally(segments, dt, within, SHORTEST_WAIT * service)
        self.averages = np.zeros((segments.count, 2))
        self.fates = np.zeros(4, np.int64)
        self.arrived = 0
        self._carried = 0  # customers who were still waiting, and so lead the next chunk's

    def add(self, start: int, customers: Customers, averages: Floats) -> None:
        is_waiting = customers.fate == WAITING
        self.waits.add(customers.arrival, customers.wait, np.where(is_waiting, np.int8(-1), customers.fate))
        self.segments.add(self.averages, start, averages)
        self.fates += np.bincount(customers.fate, minlength=self.fates.size)
        self.arrived += customers.fate.size - self._carried
        self._carried = int(is_waiting.sum())

    def finish(self, still_waiting: Floats, target: float) -> dict[str, dict[str, float]]:
        """By window. Those still waiting count with their wait so far, so that an overloaded pool cannot hide them."""
        end = self.segments.edges[-1] * self.dt
        self.waits.add(still_waiting, end - still_waiting, np.zeros(still_waiting.size, np.int8))
        metrics = {name: self._in_window(window) for name, window in self.segments.windows.items()}
        shares = np.array(list(_PERCENTILES.values()))
        metrics[WHOLE] |= zip(_PERCENTILES, waits.percentiles(self.waits.histogram, self.waits.shortest, shares))
        metrics[WHOLE]["worst_hour"] = float(np.fmin.reduce(self.waits.hourly()))
        metrics[WHOLE]["days_met"] = self.waits.days_met(target)
        return metrics

    def _in_window(self, window: slice) -> dict[str, float]:
        sums = self.waits.sums[window].sum(axis=0)
        averages = self.averages[window].sum(axis=0)
        ticks = self.segments.edges[window.stop] - self.segments.edges[window.start]
        metrics = {
            name: sums[top] / sums[bottom] if sums[bottom] else np.nan for name, (top, bottom) in _RATIOS.items()
        }
        metrics["server_hours"] = averages[BILLED] * self.dt / HOUR
        metrics["mean_queue"] = averages[QUEUED] / ticks
        return metrics

    def hourly_service(self) -> Line:
        hourly = self.waits.hourly()
        kept = thinned(hourly, hourly.size // DRAWN_HOURS)
        return (kept + 0.5) * HOUR / self.dt, hourly[kept]

    def ledger(self, done: int, in_service: int, waiting: int) -> dict[str, int]:
        """Where every customer is at the end."""
        return {
            "arrived": self.arrived,
            "done": done,
            "in_service": in_service,
            "waiting": waiting,
            "abandoned": int(self.fates[ABANDONED]),
            "blocked": int(self.fates[BLOCKED]),
        }
