"""A pool of servers with a queue: its settings, and the customers that every policy meets."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Positive, Settings, Typed, as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import HOUR, Span, Time, seconds, ticks
from simkit.core.simulation.driven import DrivenSimulation
from simkit.core.simulation.loop import EMPTY, Chunk, Loop
from simkit.core.simulation.plant import new_plant
from simkit.environments.traffic import waits
from simkit.environments.traffic.arrivals import Arrivals, ArrivalSource
from simkit.environments.traffic.pool import BILLED, OUTPUTS, PARAMETERS, Pool
from simkit.environments.traffic.queue_scores import HEADLINES, QUEUE_METRICS, WINDOWED, QueueScores, wait_percentiles
from simkit.interfaces.context import Actuators, Context, ControlLoop
from simkit.interfaces.environment import (
    CHUNK_TICKS,
    Environment,
    Line,
    Replication,
    Simulation,
    Simulator,
    Timing,
    Truth,
)
from simkit.interfaces.metrics import METRICS
from simkit.interfaces.ports import Issued
from simkit.methods.erlang import servers_needed

CHUNK_CUSTOMERS = 200_000
BYTES_AN_HOUR = 16  # of the tally of each hour's service level


class Duration(Settings):
    """A random length of time."""

    mean: Span
    """Its mean."""
    distribution: Literal["exponential", "constant", "gamma", "lognormal", "weibull", "pareto", "uniform"] = (
        "exponential"
    )
    """A uniform one runs from zero to twice the mean."""
    cv: Positive = Field(1.0, ge=0.01, le=100)
    """The deviation over the mean, for gamma, lognormal, weibull and pareto."""

    def draw(self, count: int, dt: float, random: np.random.Generator) -> Floats:
        mean, square = seconds(self.mean, dt), self.cv**2
        match self.distribution:
            case "exponential":
                return mean * random.standard_exponential(count)
            case "constant":
                return np.full(count, mean)
            case "uniform":
                return 2 * mean * random.random(count)
            case "gamma":
                return random.gamma(1 / square, mean * square, count)
            case "lognormal":
                return mean * random.lognormal(-math.log1p(square) / 2, math.sqrt(math.log1p(square)), count)
            case "pareto":
                shape = 1 + math.sqrt(1 + 1 / square)
                return mean * (shape - 1) / shape * (1 + random.pareto(shape, count))
        from scipy.optimize import brentq

        shape = brentq(lambda k: math.lgamma(1 + 2 / k) - 2 * math.lgamma(1 + 1 / k) - math.log1p(square), 0.05, 500)
        return mean / math.gamma(1 + 1 / shape) * random.weibull(shape, count)


class Target(Settings):
    """The service level: a share of the arrivals must start service in time."""

    within: Time = 20.0
    """The longest good wait."""
    share: float = Field(0.9, gt=0, lt=1)
    """Of all arrivals, so one who is turned away or gives up counts against it."""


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
    processes: Annotated[list[Any], BeforeValidator(as_list)] = Field([], exclude=True)
    """In Python, generator functions of `(env, plant)`: SimPy processes that read its outputs, and set the `speed` of
    service or the number of `failed` servers."""

    @property
    def sets_length(self) -> bool:
        return self.arrivals.log is not None

    def as_controller(self, forecaster: Typed) -> Mapping[str, Any]:
        return {"type": "erlang_c", "forecaster": forecaster}

    def is_judged_by(self, metric: str | None) -> bool:
        return metric in QUEUE_METRICS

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
        with under("arrivals"):
            highest = settings.arrivals.highest(timing.dt)
        if settings.arrivals.log:
            with under("arrivals", "log"):
                log = settings.arrivals.log.open(timing)
            self.counts = log.values[:, 0]
            self.steps = log.steps
            self.quality = (*log.quality, "At a missing tick the queue is closed: nobody comes, and nothing is billed.")
            self.digest = log.digest
            self.resolved = {"arrivals": {"log": settings.written()["arrivals"]["log"] | dict(log.resolved)}}
            time = log.context.time if log.context.time.origin is not None else TimeBase(log.context.dt, timed=True)
            highest = float(np.nanmax(self.counts))
        if settings.processes and not timing.closed:
            raise InputError("have no effect where nobody is served; add a controller, or remove them.", "processes")
        self.context = Context(("arrivals",), known_ahead=(), time=time, nonnegative=True)
        self.chunk_ticks = int(np.clip(CHUNK_CUSTOMERS / max(highest, 1), 1, CHUNK_TICKS))

    def start(self, replication: Replication) -> Simulation:
        return _Counting(self, replication)

    def oracle(self, truth: Truth, origins: int, horizons: Ints, target: int) -> Issued:
        mean = truth["expected"][np.arange(origins)[:, None] + horizons][..., None]
        return Issued(np.ones(mean.shape), mean, np.sqrt(np.maximum(mean, 1e-6)), np.full(mean.shape[:2], np.inf))


class _Counting(Simulation):
    def __init__(self, simulator: ArrivalCounts, replication: Replication) -> None:
        arrivals = simulator.settings.arrivals
        self.source = ArrivalSource(arrivals, "arrivals", simulator.context.dt, replication, simulator.counts)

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
    metrics = {name: METRICS[name] for name in QUEUE_METRICS}
    windowed_metrics = WINDOWED
    headline_metrics = HEADLINES
    extra_signals = ("billed",)
    histograms = {"waits": waits.BINS}

    def __init__(self, settings: Queue, timing: Timing) -> None:
        super().__init__(settings, timing)
        time = self.context.time
        self.service = seconds(settings.service.mean, time.dt)
        self.within = seconds(settings.target.within, time.dt)
        self.boot_ticks = ticks(settings.boot_time, time.dt)
        if self.boot_ticks >= limits.HORIZON:
            cure = "use a longer `dt`."
            raise InputError(f"is {self.boot_ticks} ticks, and must be under {limits.HORIZON}; {cure}", "boot_time")
        if BYTES_AN_HOUR * self.steps * time.dt / HOUR > limits.MEMORY_BYTES:
            raise InputError("would run for more hours than can be scored; shorten the run.")
        self.agent_defaults = {
            "service": self.service,
            "within": self.within,
            "share": settings.target.share,
            "boot_time": settings.boot_time,
        }
        servers = Actuators(
            low=np.zeros(1),
            high=np.full(1, float(limits.SERVERS)),
            rate=np.full(1, np.inf),
            initial=np.full(1, self._first_servers()),
        )
        self.context = Context(
            OUTPUTS, ("servers",), known_ahead=(), certain=True, time=time, loop=ControlLoop(actuators=servers)
        )

    def _first_servers(self) -> float:
        if self.settings.servers is not None:
            return float(self.settings.servers)
        load = np.array([(self.settings.arrivals.rate or 0.0) * self.service])
        servers = np.empty(1)
        servers_needed(load, self.within / self.service, self.settings.target.share, limits.SERVERS, servers)
        return float(servers[0])

    def start(self, replication: Replication) -> Simulation:
        return _Serving(self, replication)

    def histogram_line(self, name: str, counts: Floats) -> Line:
        return wait_percentiles(counts, self.service)


class _Serving(_Counting, DrivenSimulation):
    def __init__(self, simulator: StaffedQueue, replication: Replication) -> None:
        super().__init__(simulator, replication)
        assert replication.segments
        settings = simulator.settings
        self.settings = settings
        self.dt = simulator.context.dt
        self.boot_ticks = simulator.boot_ticks
        self.service_times = replication.streams("service")
        self.patiences = replication.streams("patience")
        self.drawn_ahead = self.truth(0, self.boot_ticks) if self.boot_ticks else {}
        self.scores = QueueScores(replication.segments, self.dt, simulator.service, simulator.within)

        self.pool = Pool(0, self.boot_ticks, settings.buffer, self.dt, simulator.within)
        self.plant = new_plant(self.pool, self.pool.point(), whole_inputs=[0])
        outputs = {name: self.pool.at.true + k for k, name in enumerate(OUTPUTS)}
        parameters = {name: [k] for k, name in enumerate(PARAMETERS)}
        self.start_processes(settings.processes, outputs, parameters, replication, self.dt)

    def enter(self, loop: Loop, bound: float) -> None:
        super().enter(loop, bound)
        self.pool.state.active[0] = loop.state.actuator.held[0]

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        """The arrivals are drawn a boot time ahead, for the oracle."""
        count = stop - start
        drawn = self.truth(start + self.boot_ticks, stop + self.boot_ticks)
        drawn = {name: np.concatenate([self.drawn_ahead.get(name, rows[:0]), rows]) for name, rows in drawn.items()}
        self.drawn_ahead = {name: rows[count:] for name, rows in drawn.items()}
        arrivals = drawn["signals"][:count, 0]
        expected = drawn["expected"]
        self.pool.load(self._customers(start, expected[:count], np.nan_to_num(arrivals)), ~np.isnan(arrivals))
        nothing = np.empty((count, 0))
        chunk = EMPTY._replace(
            values=np.empty((count, len(OUTPUTS) + 1)),
            true=np.empty((count, len(OUTPUTS))),
            noise=nothing,
            parameters=nothing,
        )
        return chunk, {"expected": expected[:count], "expected after boot": expected[self.boot_ticks :]}

    def _customers(self, start: int, expected: Floats, counts: Floats) -> Floats:
        """The arrival time, service time and patience of each customer in these ticks, (3, customers)."""
        arrival = self.source.times(start, expected, counts)
        service = self.settings.service.draw(arrival.size, self.dt, self.service_times)
        patience = np.full(arrival.size, np.inf)
        if self.settings.patience:
            patience = self.settings.patience.draw(arrival.size, self.dt, self.patiences)
        return np.stack([arrival, service, patience])

    def chunk_done(self, start: int, ticks: int) -> Mapping[str, Floats]:
        averages = self.pool.state.averages[:ticks]
        self.scores.add(start, self.pool.state.customers, averages)
        return {"billed": averages[:, BILLED]}

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        return self.scores.finish(self.pool.waiting[0], self.settings.target.share)

    def histograms(self) -> Mapping[str, Floats]:
        return {"waits": self.scores.waits.histogram}

    def lines(self) -> Mapping[str, Line]:
        return {"hourly service": self.scores.hourly_service()}

    def facts(self, agent: str) -> Mapping[str, Any]:
        pool = self.pool.state
        ledger = self.scores.ledger(
            done=int(pool.finished[0]),
            in_service=int(pool.busy.size[0]),
            waiting=self.pool.waiting.shape[1],
        )
        return {"customers": {agent: ledger}, "service_target": self.settings.target.share}
