"""What `queue_network` and `network` share in closed loop: their scores, their reports and their failed runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.simulation.loop import Chunk
from simkit.environments.traffic import network_scores, queue_scores
from simkit.environments.traffic.engine.state import (
    BINS,
    BLOCKED,
    DONE,
    ENTERED,
    IN_SERVICE,
    NONE,
    RETRYING,
    WAITING,
)
from simkit.environments.traffic.engine.tallies import new_tallies
from simkit.environments.traffic.growth import Growth
from simkit.environments.traffic.running import Traffic, TrafficFailure, TrafficSimulation
from simkit.interfaces.diagram import Diagram
from simkit.interfaces.environment import Line, Replication, Simulator, Truth
from simkit.interfaces.segments import WHOLE

DRAWN_STATIONS = 12  # whose queues the report can show
DRAWN_INPUTS = 24
NAMED_STATIONS = 5  # in a message


class ControlledNetwork(Simulator):
    """A subclass lays out `traffic`, and then calls `prepare`."""

    kind = "network"
    controllable = True
    fills_up = True
    extra_signals = ("billed",)
    histograms = {"times": BINS}
    traffic: Traffic
    classes: Sequence[str] = ()
    diagram: Diagram

    def prepare(self, reported: Sequence[int]) -> None:
        """`reported` are the stations that the summary lists."""
        layout = self.traffic.layout
        stations = layout.tables.stations
        steps = layout.tables.steps
        self.reported = reported
        self.chunk_ticks = self.traffic.chunk_ticks()
        self.totals = {"stations": (stations.size, network_scores.STATION_TOTALS)}
        services = layout.tables.durations["mean_time"][steps["service"][steps["service"] != NONE]]
        self.shortest = queue_scores.SHORTEST_WAIT * float(services.min(initial=self.traffic.timing.dt))

        queues = [f"{layout.names[place]}_queue" for place in reported if not stations[place].is_router]
        shares = [entry.name for entry in layout.inputs if not entry.name.endswith("_servers")]
        servers = [entry.name for entry in layout.inputs if entry.name.endswith("_servers")]
        self.drawn_signals = [*queues[:DRAWN_STATIONS], *shares[:DRAWN_INPUTS], *servers[:DRAWN_STATIONS]]

    def histogram_line(self, name: str, counts: Floats) -> Line:
        return queue_scores.percentile_line(counts, self.shortest)

    def describe_totals(self, name: str, sums: Floats) -> dict[str, dict[str, float | None]]:
        layout = self.traffic.layout
        return {
            layout.names[place]: network_scores.station_figures(
                sums[place], self.context.dt, self.shortest, layout.stations[place]["is_router"]
            )
            for place in self.reported
        }


class ControlledSimulation(TrafficSimulation):
    def __init__(self, simulator: ControlledNetwork, replication: Replication) -> None:
        assert replication.segments
        self.simulator = simulator
        self.segments = replication.segments
        layout = simulator.traffic.layout
        tallies = new_tallies(
            self.segments.edges[:-1],
            stations=len(layout.stations),
            classes=max(len(simulator.classes), 1),
            shortest=simulator.shortest,
            times_journeys=True,
        )
        super().__init__(simulator.traffic, replication, tallies)
        self.growth = Growth(layout, simulator.steps)
        self._outputs: Floats = np.empty((0, 0))

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        chunk, truth = super().chunk(start, stop)
        self._outputs = chunk.true
        return chunk, truth

    def chunk_done(self, start: int, ticks: int) -> Mapping[str, Floats]:
        self.growth.add(start, self._outputs[:ticks])
        return super().chunk_done(start, ticks)

    def _names(self, places: Sequence[int]) -> str:
        names = [self.traffic.layout.names[place] for place in places[:NAMED_STATIONS]]
        others = f" and {len(places) - NAMED_STATIONS} more" if len(places) > NAMED_STATIONS else ""
        return ", ".join(names) + others

    def fault(self) -> str:
        """A controller can undo a deadlock by adding a server, so only one that lasts is a fault."""
        if deadlocked := self.engine.deadlocked().tolist():
            return (
                f"the stations {self._names(deadlocked)} are in deadlock: each server holds a customer who waits for "
                "room at another. Enlarge a buffer, or let one of them lose customers"
            )
        return super().fault()

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        self.close_tallies()
        if growing := self.growth.unbounded():
            raise TrafficFailure(
                f"the queue grows without bound at {self._names(growing)}. Add servers, or give it a `buffer`"
            )
        tallies = self.tallies
        metrics = {}
        for name, window in self.segments.windows.items():
            metrics[name] = queue_scores.visit_metrics(tallies, self.segments, window, self.dt)
            metrics[name] |= network_scores.journey_metrics(
                tallies, self.segments, window, self.dt, self.simulator.classes
            )
        if tallies.times_in_system.any():
            metrics[WHOLE] |= queue_scores.named_percentiles("time", tallies.times_in_system, tallies.shortest)
        return metrics

    def histograms(self) -> Mapping[str, Floats]:
        ticks = queue_scores.window_ticks(self.segments, self.segments.windows[WHOLE])
        return {"times": self.tallies.times_in_system, "stations": network_scores.station_totals(self.tallies, ticks)}

    def lines(self) -> Mapping[str, Line]:
        return {"throughput": network_scores.throughput_line(self.tallies, self.segments, self.dt)}

    def facts(self, agent: str) -> Mapping[str, object]:
        """Where every customer is at the end."""
        journeys = self.tallies.journeys.sum(axis=(0, 1))
        present = self.engine.count_by_state()
        ledger = {
            "arrived": journeys[ENTERED],
            "done": journeys[DONE],
            "in_service": present[IN_SERVICE],
            "waiting": present[WAITING],
            "held_by_blocking": present[BLOCKED],
            "about_to_retry": present[RETRYING],
        }
        ledger |= {name: journeys[fate] for name, fate in network_scores.FATES.items()}
        counts = {name: int(count) for name, count in ledger.items()}
        return {"customers": {agent: counts}, "diagram": dict(self.simulator.diagram)}
