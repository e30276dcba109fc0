"""The metrics of visits to stations, from the engine's tallies."""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.times import HOUR
from simkit.environments.traffic.engine.state import (
    BILLED_TICKS,
    GAVE_UP,
    JUDGED,
    ON_TIME,
    QUEUE_TICKS,
    QUEUED,
    TURNED_AWAY,
    VISITS,
    WAIT_SUM,
    Tallies,
)
from simkit.environments.traffic.engine.tallies import percentiles
from simkit.interfaces.environment import Line
from simkit.interfaces.segments import Segments
from simkit.methods.thinning import thinned

_RATIOS = {
    "mean_wait": (WAIT_SUM, QUEUED),
    "service_level": (ON_TIME, JUDGED),
    "blocked": (TURNED_AWAY, VISITS),
    "abandoned": (GAVE_UP, VISITS),
}
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
WINDOWED = (*_RATIOS, "server_hours", "mean_queue")
QUEUE_METRICS = (*WINDOWED, *(f"wait_{name}" for name in PERCENTILES), "worst_hour", "days_met")
HEADLINES = ("server_hours", "service_level", "mean_wait", "wait_p90", "worst_hour", "days_met")
SHORTEST_WAIT = 1e-5  # of a service time; a shorter wait is none
BUSY_HOUR = 10  # customers; an hour with fewer cannot be the worst
DRAWN_HOURS = 500


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def window_sums(table: Floats, window: slice) -> Floats:
    """Sum a tally over some segments. Its first row is the warm-up's."""
    return np.asarray(table[1:][window].sum(axis=0))


def window_ticks(segments: Segments, window: slice) -> int:
    return int(segments.edges[window.stop] - segments.edges[window.start])


def visit_metrics(tallies: Tallies, segments: Segments, window: slice, dt: float) -> dict[str, float]:
    """Return the `WINDOWED` metrics."""
    visits = window_sums(tallies.visits, window)
    by_tick = window_sums(tallies.ticks, window)
    metrics = {name: ratio(visits[part], visits[whole]) for name, (part, whole) in _RATIOS.items()}
    metrics["server_hours"] = by_tick[BILLED_TICKS] * dt / HOUR
    metrics["mean_queue"] = by_tick[QUEUE_TICKS] / window_ticks(segments, window)
    return metrics


def named_percentiles(prefix: str, histogram: Floats, shortest: float) -> dict[str, float]:
    times = percentiles(histogram, shortest, np.array(list(PERCENTILES.values())))
    return {f"{prefix}_{name}": time for name, time in zip(PERCENTILES, times.tolist())}


def percentile_line(histogram: Floats, shortest: float) -> Line:
    """From the median to the 99.9th."""
    shares = 1 - np.geomspace(0.5, 0.001, 60)
    return shares, percentiles(histogram, shortest, shares)


def hourly_service(tallies: Tallies) -> Floats:
    """The service level of each hour, or NaN for one that was too quiet."""
    judged, on_time = tallies.hours.T
    is_busy = judged >= min(BUSY_HOUR, max(judged.max(), 1))
    return np.where(is_busy, on_time / np.maximum(judged, 1), np.nan)


def hourly_line(tallies: Tallies, dt: float) -> Line:
    hourly = hourly_service(tallies)
    kept = thinned(hourly, hourly.size // DRAWN_HOURS)
    return (kept + 0.5) * HOUR / dt, hourly[kept]


def days_met(tallies: Tallies, level: float) -> float:
    judged, on_time = tallies.hours.reshape(-1, 24, 2).sum(axis=1).T
    is_met = (on_time >= level * judged)[judged > 0]
    return float(is_met.mean()) if is_met.size else np.nan
