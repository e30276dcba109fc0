"""The metrics of a network under control: customers' journeys, and figures by station."""

from collections.abc import Sequence

import numpy as np

from simkit.compiling.fields import Floats
from simkit.environments.traffic.engine.state import (
    ABANDONED,
    BILLED,
    BINS,
    BUSY,
    COMPLETIONS,
    DEPARTURES,
    DONE,
    DROPPED,
    ENTERED,
    LOST,
    LOST_TO_FAILURE,
    MEAN_QUEUE,
    OFFERED,
    READING_COUNT,
    REFUSED,
    RETRIES,
    TIME_SUM,
    Tallies,
)
from simkit.environments.traffic.engine.tallies import lower_edges
from simkit.environments.traffic.queue_scores import PERCENTILES, ratio, window_sums, window_ticks
from simkit.interfaces.environment import Line
from simkit.interfaces.metrics import Metric
from simkit.interfaces.segments import Segments

JOURNEY_METRICS = {
    "time_in_system": Metric("time in system", "Mean seconds from arrival until leaving, for those who finish."),
    "loss": Metric("loss", "Share of arrivals who leave unserved, after any retries.", share=True),
    "throughput": Metric("throughput", "Customers who finish, a second.", higher_is_better=True),
}
TIME_PERCENTILES = {
    "time_p50": Metric("median time", "In the system, in seconds."),
    "time_p90": Metric("90th percentile time", "In the system, in seconds."),
    "time_p99": Metric("99th percentile time", "In the system, in seconds."),
}
RETRIES_METRIC = Metric("retries", "Retries for each arrival.")
FATES = {"refused": REFUSED, "dropped": DROPPED, "abandoned": ABANDONED, "lost_to_failure": LOST_TO_FAILURE}

MERGED_BINS = 16  # of a station's waits, in each that is kept over all runs
_FIRST_BINS = np.append(0, np.arange(1, BINS, MERGED_BINS))
# A station's totals are its readings, then these, and then the histogram of its waits.
SCORED_TICKS, WAITED, FIRST_WAIT_BIN = range(READING_COUNT, READING_COUNT + 3)
STATION_TOTALS = FIRST_WAIT_BIN + _FIRST_BINS.size


def class_metrics(name: str) -> dict[str, Metric]:
    """The definitions of those that one class of customer has."""
    of_all = {key: JOURNEY_METRICS[key] for key in ("time_in_system", "loss")}
    return {f"{name}_{key}": metric._replace(label=f"{metric.label}, {name}") for key, metric in of_all.items()}


def _of_journeys(sums: Floats) -> dict[str, float]:
    return {
        "time_in_system": ratio(sums[TIME_SUM], sums[DONE]),
        "loss": ratio(sums[list(FATES.values())].sum(), sums[ENTERED]),
        "retries": ratio(sums[RETRIES], sums[ENTERED]),
    }


def journey_metrics(
    tallies: Tallies, segments: Segments, window: slice, dt: float, classes: Sequence[str]
) -> dict[str, float]:
    """Of all customers, and of each class."""
    by_class = window_sums(tallies.journeys, window)
    metrics = _of_journeys(by_class.sum(axis=0))
    metrics["throughput"] = window_sums(tallies.ticks, window)[COMPLETIONS] / (window_ticks(segments, window) * dt)
    for name, sums in zip(classes, by_class):
        metrics |= {f"{name}_{key}": value for key, value in _of_journeys(sums).items()}
    return metrics


def station_totals(tallies: Tallies, ticks: int) -> Floats:
    """What can be summed over runs, (stations, STATION_TOTALS)."""
    waits = np.add.reduceat(tallies.waits, _FIRST_BINS, axis=1)
    return np.column_stack([tallies.stations, np.full(len(waits), ticks), tallies.wait_sums, waits])


def _wait_percentiles(waits: Floats, shortest: float) -> dict[str, float]:
    """Interpolated within the merged bins."""
    if not waits.any():
        return {f"wait_{name}": np.nan for name in PERCENTILES}
    below = waits.cumsum() / waits.sum()
    upper_edges = lower_edges(np.append(_FIRST_BINS[1:], BINS), shortest)
    times = np.interp(list(PERCENTILES.values()), below, upper_edges, left=0.0)
    return {f"wait_{name}": time for name, time in zip(PERCENTILES, times)}


def station_figures(totals: Floats, dt: float, shortest: float, is_router: bool) -> dict[str, float | None]:
    """One station's, from its totals over some runs. A figure that has no value is None."""
    ticks = totals[SCORED_TICKS]
    figures = {
        "throughput": totals[DEPARTURES] / (ticks * dt),
        "loss": ratio(totals[LOST], totals[OFFERED]),
    }
    if not is_router:
        figures["utilisation"] = ratio(totals[BUSY], totals[BILLED])
        figures["mean_queue"] = totals[MEAN_QUEUE] / ticks
        waits = totals[FIRST_WAIT_BIN:]
        figures["mean_wait"] = ratio(totals[WAITED], waits.sum())
        figures |= _wait_percentiles(waits, shortest)
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


def throughput_line(tallies: Tallies, segments: Segments, dt: float) -> Line:
    """The customers who finish a second, in each scored segment."""
    lengths = np.diff(segments.edges)
    return segments.edges[:-1] + lengths / 2, tallies.ticks[1:, COMPLETIONS] / (lengths * dt)
