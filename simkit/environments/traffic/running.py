"""What every traffic environment does with the engine: it draws the arrivals and the drift, and runs a closed loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.timebase import TimeBase
from simkit.core.simulation.driven import DrivenSimulation
from simkit.core.simulation.loop import EMPTY, Chunk, Loop
from simkit.core.simulation.plant import new_plant
from simkit.core.simulation.processes import Process
from simkit.environments.plants.schedule import Schedule, count_modes
from simkit.environments.plants.switching import Switching
from simkit.environments.traffic.arrivals import Arrivals, ArrivalSource
from simkit.environments.traffic.drift import Drift
from simkit.environments.traffic.durations import Duration
from simkit.environments.traffic.engine.layout import Edge, Layout
from simkit.environments.traffic.engine.model import ALWAYS_OPEN, NO_DRIFT, Engine
from simkit.environments.traffic.engine.state import NONE, PARAMETERS, Tallies
from simkit.interfaces.context import Context, ControlLoop
from simkit.interfaces.environment import CHUNK_TICKS, Replication, Timing, Truth

CHUNK_CUSTOMERS = 200_000
CHUNK_CUSTOMERS_A_SOURCE = 1000  # at least, or drawing each source's share would take longer than serving it
CHUNK_SIGNALS = 4_000_000  # values in a chunk's table

Drawn = tuple[Floats, Floats]  # the expected count of a source's arrivals in each tick, and the count


@dataclass
class Traffic:
    """A layout, with the settings of what is drawn afresh in each run."""

    timing: Timing
    switching: Switching | None = None
    layout: Layout = field(default_factory=Layout)
    sources: dict[str, tuple[Arrivals, Floats | None]] = field(default_factory=dict)  # with any recorded counts
    drifts: list[tuple[str, Duration]] = field(default_factory=list)
    highest: float = 0.0  # a bound on the mean arrivals in a tick

    def add_source(
        self, name: str, arrivals: Arrivals, edges: Sequence[Edge], first_class: int = 0, counts: Floats | None = None
    ) -> None:
        self.highest += arrivals.highest(self.timing) if counts is None else float(np.nanmax(counts))
        if self.highest > limits.WAITING:
            raise InputError(f"brings the arrivals in a tick past the limit of {limits.WAITING:,}; shorten `dt`.")
        self.sources[name] = arrivals, counts
        self.layout.add_source(edges, first_class)

    def add_duration(self, name: str, duration: Duration | None) -> int:
        if duration is None:
            return NONE
        if duration.schedule:
            self.drifts.append((name, duration))
        return self.layout.add_duration(duration.compiled(self.timing.dt), drifts=duration.schedule is not None)

    def check_modes(self) -> None:
        rates = [arrivals.rate for arrivals, _ in self.sources.values()]
        rates += [duration.schedule for _, duration in self.drifts]
        count_modes([rate for rate in rates if isinstance(rate, Schedule)], self.switching)

    def chunk_ticks(self) -> int:
        customers = max(CHUNK_CUSTOMERS, CHUNK_CUSTOMERS_A_SOURCE * len(self.sources))
        signals = len(self.layout.outputs) + len(self.layout.inputs)
        return int(np.clip(min(customers / max(self.highest, 1), CHUNK_SIGNALS / signals), 1, CHUNK_TICKS))

    def context(self, time: TimeBase) -> Context:
        """As a controller meets it."""
        inputs = tuple(entry.name for entry in self.layout.inputs)
        outputs = tuple(self.layout.outputs)
        loop = ControlLoop(actuators=self.layout.actuators())
        return Context(outputs, inputs, known_ahead=(), certain=True, time=time, loop=loop)


class TrafficSimulation(DrivenSimulation):
    """One run of some traffic on the engine."""

    def __init__(self, traffic: Traffic, replication: Replication, tallies: Tallies) -> None:
        self.traffic = traffic
        self.replication = replication
        self.dt = traffic.timing.dt
        self.sources = [
            ArrivalSource(arrivals, name, traffic.timing, replication, counts, traffic.switching)
            for name, (arrivals, counts) in traffic.sources.items()
        ]
        self.drifts = [
            (duration, Drift(duration.schedule, name, traffic.timing, replication, traffic.switching))
            for name, duration in traffic.drifts
            if duration.schedule
        ]
        seeds = [replication.streams.bits(f"{name}/customers") for name in traffic.sources]
        self.engine = Engine(traffic.layout, self.dt, seeds, tallies)
        self.tallies = tallies
        whole_inputs = traffic.layout.tables.stations["servers_input"]
        self.plant = new_plant(self.engine, self.engine.point(), whole_inputs=whole_inputs[whole_inputs != NONE])

    def run_processes(self, processes: Sequence[Process], prefixes: Sequence[str]) -> None:
        """They know each station's parameters by its prefix."""
        if not processes:
            return
        outputs = {name: self.engine.at.true + k for k, name in enumerate(self.traffic.layout.outputs)}
        names = [prefix + parameter for prefix in prefixes for parameter in PARAMETERS]
        parameters = {name: [k] for k, name in enumerate(names)}
        self.start_processes(processes, outputs, parameters, self.replication, self.dt)

    def enter(self, loop: Loop, bound: float) -> None:
        """The servers that a controller starts with are at work from tick 0."""
        super().enter(loop, bound)
        stations = self.engine.state.stations
        is_moved = stations["servers_input"] != NONE
        stations["active"][is_moved] = loop.state.actuator.held[stations["servers_input"][is_moved]]

    def load(self, start: int, stop: int, drawn: Sequence[Drawn], is_open: np.ndarray = ALWAYS_OPEN) -> None:
        """Give the engine these ticks' arrivals and means."""
        times = [source.times(start, *counts) for source, counts in zip(self.sources, drawn)]
        means = [duration.means(drift.values(start, stop)) for duration, drift in self.drifts]
        self.engine.load(stop - start, times, np.column_stack(means) if means else NO_DRIFT, is_open)

    def empty_chunk(self, count: int) -> Chunk:
        layout = self.traffic.layout
        nothing = np.empty((count, 0))
        return EMPTY._replace(
            values=np.empty((count, len(layout.outputs) + len(layout.inputs))),
            true=np.empty((count, len(layout.outputs))),
            noise=nothing,
            parameters=nothing,
        )

    def truth(self, start: int, stop: int) -> Truth:
        raise NotImplementedError

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        self.load(start, stop, [source.counts(start, stop) for source in self.sources])
        return self.empty_chunk(stop - start), {}

    def chunk_done(self, start: int, ticks: int) -> Mapping[str, Floats]:
        return {"billed": self.engine.state.workload.billed[:ticks]}

    def fault(self) -> str:
        if self.engine.state.progress[0].has_overflowed:
            return f"the queue passed {limits.WAITING:,} customers"
        return ""

    def close_tallies(self) -> None:
        """At the end of a run, which fails here if it has a fault that did not stop the loop."""
        if fault := self.fault():
            raise TrafficFailure(fault)
        self.engine.close_tallies()


class TrafficFailure(ArithmeticError):
    """A run has ended in a deadlock, or with a queue that grows without bound."""
