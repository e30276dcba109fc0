"""A pool of servers with a queue: the engine's case of one station."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Settings, Typed, as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, HOUR, Time, seconds, ticks
from simkit.core.simulation.loop import Chunk
from simkit.environments.plants.schedule import nominal
from simkit.environments.plants.switching import Switching
from simkit.environments.traffic import queue_scores as scores
from simkit.environments.traffic.arrivals import MISSING_TICKS, Arrivals, ArrivalSource
from simkit.environments.traffic.durations import Duration
from simkit.environments.traffic.engine.layout import Edge
from simkit.environments.traffic.engine.state import ABANDONED, BINS, DONE, DROPPED, ENTERED
from simkit.environments.traffic.engine.tallies import new_tallies
from simkit.environments.traffic.running import Traffic, TrafficSimulation
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Environment, Line, Replication, Simulation, Simulator, Timing, Truth
from simkit.interfaces.metrics import METRICS
from simkit.interfaces.ports import Issued
from simkit.interfaces.segments import WHOLE
from simkit.methods.erlang import servers_needed

OUTPUTS = ("arrivals", "queue", "busy", "departures", "in_time", "late")
BYTES_AN_HOUR = 16  # of the tally of each hour's service level


class Target(Settings):
    """The service level: a share of the arrivals must start service in time."""

    within: Time = 20.0
    """The longest good wait."""
    share: float = Field(0.9, gt=0, lt=1)
    """Of all arrivals, so one who is turned away or gives up counts against it."""


def boot_ticks(boot_time: float | str, dt: float) -> int:
    count = ticks(boot_time, dt)
    if count >= limits.HORIZON:
        raise InputError(f"is {count} ticks, and must be under {limits.HORIZON}; use a longer `dt`.", "boot_time")
    return count


class Queue(Environment):
    """Customers are served in order of arrival. Forecasters see the count of arrivals in each finished tick. A
    controller moves `servers`. It reads `queue`, and the last tick's `arrivals`, `busy`, `departures`, `in_time` and
    `late`."""

    arrivals: Arrivals
    """When customers come."""
    service: Duration
    """How long each takes."""
    patience: Duration | None = None
    """How long each will wait. By default, for ever."""
    buffer: int | None = Field(None, ge=0, le=limits.WAITING)
    """Places to wait in. By default there is no limit."""
    boot_time: Time = 0.0
    """From ordering a server until it works. It is billed meanwhile, and also while it finishes its last customer."""
    target: Target = Target()
    """The service level to meet."""
    servers: int | None = Field(None, ge=0, le=limits.SERVERS)
    """At tick 0. By default, what Erlang C asks for the nominal rate."""
    switching: Switching | None = None
    """When the mode changes, for schedules that have `modes`."""
    processes: Annotated[list[Any], BeforeValidator(as_list)] = Field([], exclude=True)
    """In Python, generator functions of `(env, plant)`: SimPy processes that read its outputs, and set the `speed` of
    service or the number of `failed` servers."""

    @property
    def sets_length(self) -> bool:
        return self.arrivals.log is not None

    def as_controller(self, forecaster: Typed) -> Mapping[str, object]:
        return {"type": "erlang_c", "forecaster": forecaster}

    def is_judged_by(self, metric: str | None) -> bool:
        return metric in scores.QUEUE_METRICS

    def open(self, timing: Timing) -> Simulator:
        return StaffedQueue(self, timing) if timing.closed else ArrivalCounts(self, timing)


class ArrivalCounts(Simulator):
    """The queue as forecasters alone meet it."""

    has_oracle = True

    def __init__(self, settings: Queue, timing: Timing) -> None:
        self.settings = settings
        self.steps = timing.steps
        self.counts = None
        time = TimeBase(timing.dt, timed=True)
        if settings.arrivals.log:
            with under("arrivals", "log"):
                log = settings.arrivals.log.open(timing)
            self.counts = log.values[:, 0]
            self.steps = log.steps
            self.quality = (*log.quality, f"{MISSING_TICKS}, and the queue is closed: nothing is billed.")
            self.digest = log.digest
            self.resolved = {"arrivals": {"log": settings.written()["arrivals"]["log"] | dict(log.resolved)}}
            time = log.context.time if log.context.time.origin is not None else TimeBase(log.context.dt, timed=True)
        if settings.processes and not timing.closed:
            raise InputError("have no effect where nobody is served; add a controller, or remove them.", "processes")
        self.context = Context(("arrivals",), known_ahead=(), time=time, nonnegative=True)
        self.traffic = Traffic(dataclasses.replace(timing, dt=time.dt, steps=self.steps), settings.switching)
        with under("service"):
            self.service = settings.service.first_mean(time.dt)
        self.within = seconds(settings.target.within, time.dt)
        self.boot_ticks = boot_ticks(settings.boot_time, time.dt) if timing.closed else 0
        self._lay_out()
        self.chunk_ticks = self.traffic.chunk_ticks()

    def _lay_out(self) -> None:
        settings = self.settings
        traffic = self.traffic
        layout = traffic.layout
        servers = self._first_servers() if traffic.timing.closed else 0
        station = layout.add_station(
            "queue",
            servers=servers,
            buffer=settings.buffer,
            within=self.within,
            boot_ticks=self.boot_ticks,
            servers_input=layout.add_input("servers", limits.SERVERS, servers),
        )
        for name in OUTPUTS:
            layout.add_output(name, [station], name)
        service = traffic.add_duration("service", settings.service)
        with under("patience"):
            patience = traffic.add_duration("patience", settings.patience)
        step = layout.add_step(station, service, patience)
        with under("arrivals"):
            traffic.add_source("arrivals", settings.arrivals, [Edge(step)], counts=self.counts)
        traffic.check_modes()

    def _first_servers(self) -> int:
        if self.settings.servers is not None:
            return self.settings.servers
        load = np.array([max(nominal(self.settings.arrivals.rate or 0.0), 0.0) * self.service])
        servers = np.empty(1)
        servers_needed(load, self.within / self.service, self.settings.target.share, limits.SERVERS, servers)
        return int(servers[0])

    def start(self, replication: Replication) -> Simulation:
        settings = self.settings
        timing = self.traffic.timing
        return _Counting(
            ArrivalSource(settings.arrivals, "arrivals", timing, replication, self.counts, settings.switching)
        )

    def oracle(self, truth: Truth, origins: int, horizons: Ints, target: int) -> Issued:
        mean = truth["expected"][np.arange(origins)[:, None] + horizons][..., None]
        return Issued(np.ones(mean.shape), mean, np.sqrt(np.maximum(mean, 1e-6)), np.full(mean.shape[:2], np.inf))


class _Counting(Simulation):
    def __init__(self, source: ArrivalSource) -> None:
        self.source = source

    def truth(self, start: int, stop: int) -> Truth:
        expected, counts = self.source.counts(start, stop)
        if (recorded := self.source.recorded) is not None:
            counts = counts.copy()
            counts[np.flatnonzero(np.isnan(recorded[start:stop]))] = np.nan
        return {"signals": counts[:, None], "expected": expected}


class StaffedQueue(ArrivalCounts):
    kind = "staffing"
    controllable = True
    fills_up = True
    metrics = {name: METRICS[name] for name in scores.QUEUE_METRICS}
    windowed_metrics = scores.WINDOWED
    headline_metrics = scores.HEADLINES
    extra_signals = ("billed",)
    histograms = {"waits": BINS}

    def __init__(self, settings: Queue, timing: Timing) -> None:
        super().__init__(settings, timing)
        duration = self.steps * self.context.dt
        if BYTES_AN_HOUR * duration / HOUR > limits.MEMORY_BYTES:
            raise InputError("would run for more hours than can be scored; shorten the run.")
        self.hours = 24 * math.ceil(duration / DAY)
        self.shortest = scores.SHORTEST_WAIT * self.service
        self.agent_defaults = {
            "service": self.service,
            "within": self.within,
            "share": settings.target.share,
            "boot_time": settings.boot_time,
        }
        self.context = self.traffic.context(self.context.time)

    def start(self, replication: Replication) -> Simulation:
        return _Serving(self, replication)

    def histogram_line(self, name: str, counts: Floats) -> Line:
        return scores.percentile_line(counts, self.shortest)


class _Serving(TrafficSimulation):
    def __init__(self, simulator: StaffedQueue, replication: Replication) -> None:
        assert replication.segments
        self.segments = replication.segments
        tallies = new_tallies(self.segments.edges[:-1], stations=1, shortest=simulator.shortest, hours=simulator.hours)
        super().__init__(simulator.traffic, replication, tallies)
        self.target = simulator.settings.target
        self.boot_ticks = simulator.boot_ticks
        self.counting = _Counting(self.sources[0])
        self.drawn_ahead = self.counting.truth(0, self.boot_ticks) if self.boot_ticks else {}
        self.run_processes(simulator.settings.processes, prefixes=[""])

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        """The arrivals are drawn a boot time ahead, for the oracle."""
        count = stop - start
        drawn = self.counting.truth(start + self.boot_ticks, stop + self.boot_ticks)
        if self.boot_ticks:
            drawn = {name: np.concatenate([self.drawn_ahead[name], rows]) for name, rows in drawn.items()}
            self.drawn_ahead = {name: rows[count:] for name, rows in drawn.items()}
        arrivals = drawn["signals"][:count, 0]
        expected = drawn["expected"]
        is_open = ~np.isnan(arrivals)
        self.load(start, stop, [(expected[:count], np.where(is_open, arrivals, 0.0))], is_open)
        truth = {"expected": expected[:count], "expected after boot": expected[self.boot_ticks :]}
        return self.empty_chunk(count), truth

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        self.close_tallies()
        tallies = self.tallies
        metrics = {
            name: scores.visit_metrics(tallies, self.segments, window, self.dt)
            for name, window in self.segments.windows.items()
        }
        metrics[WHOLE] |= scores.named_percentiles("wait", tallies.waits[0], tallies.shortest)
        metrics[WHOLE]["worst_hour"] = float(np.fmin.reduce(scores.hourly_service(tallies)))
        metrics[WHOLE]["days_met"] = scores.days_met(tallies, self.target.share)
        return metrics

    def histograms(self) -> Mapping[str, Floats]:
        return {"waits": self.tallies.waits[0]}

    def lines(self) -> Mapping[str, Line]:
        return {"hourly service": scores.hourly_line(self.tallies, self.dt)}

    def facts(self, agent: str) -> Mapping[str, object]:
        """Where every customer is at the end."""
        journeys = self.tallies.journeys.sum(axis=(0, 1))
        station = self.engine.state.stations[0]
        ledger = {
            "arrived": int(journeys[ENTERED]),
            "done": int(journeys[DONE]),
            "in_service": int(station.busy),
            "waiting": int(station.waiting),
            "abandoned": int(journeys[ABANDONED]),
            "blocked": int(journeys[DROPPED]),
        }
        return {"customers": {agent: ledger}, "service_target": self.target.share}
