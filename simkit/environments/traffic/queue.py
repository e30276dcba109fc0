"""A pool of servers with a queue: its settings, and the customers that every policy meets."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Positive, Settings
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.environments.traffic.arrivals import Arrivals, ArrivalSource
from simkit.interfaces.context import Context, Service
from simkit.interfaces.environment import CHUNK_TICKS, Environment, Replication, Simulation, Simulator, Timing, Truth
from simkit.interfaces.ports import Issued
from simkit.methods.erlang import servers_needed

CHUNK_CUSTOMERS = 200_000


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
    """Customers are served in order of arrival. Forecasters see the count of arrivals in each finished tick."""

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

    @property
    def sets_length(self) -> bool:
        return self.arrivals.log is not None

    def open(self, timing: Timing) -> Simulator:
        return QueueSimulator(self, timing)


class QueueSimulator(Simulator):
    has_oracle = True

    def __init__(self, settings: Queue, timing: Timing) -> None:
        self.settings, self.steps, self.counts, self.folder = settings, timing.steps, None, timing.folder
        dt, time = timing.dt, TimeBase(timing.dt, timed=True)
        with under("arrivals"):
            highest = settings.arrivals.highest(dt)
        if settings.arrivals.log:
            with under("arrivals", "log"):
                log = settings.arrivals.log.open(timing)
            self.counts, self.steps, dt, time = log.values[:, 0], log.steps, log.context.dt, log.context.time
            self.quality, self.digest = (
                (*log.quality, "At a missing tick the queue is closed: nobody comes, and nothing is billed."),
                log.digest,
            )
            self.resolved = {"arrivals": {"log": settings.written()["arrivals"]["log"] | dict(log.resolved)}}
            highest = float(np.nanmax(self.counts))
        if (boot := ticks(settings.boot_time, dt)) >= limits.HORIZON:
            raise InputError(f"is {boot} ticks, and must be under {limits.HORIZON}; use a longer `dt`.", "boot_time")
        service = Service(
            seconds(settings.service.mean, dt),
            seconds(settings.target.within, dt),
            settings.target.share,
            boot,
            seconds(settings.patience.mean, dt) if settings.patience else np.inf,
        )
        self.context = Context(("arrivals",), (), (), time=time, nonnegative=True, service=service)
        self.chunk_ticks = int(np.clip(CHUNK_CUSTOMERS / max(highest, 1), 1, CHUNK_TICKS))
        load = np.array([(settings.arrivals.rate or 0.0) * service.mean])
        servers_needed(load, service.within / service.mean, service.level, limits.SERVERS, load)
        self.first_servers = int(load[0]) if settings.servers is None else settings.servers

    def start(self, replication: Replication) -> "QueueSimulation":
        return QueueSimulation(self, replication)

    def oracle(self, truth: Truth, origins: int, horizons: Ints, target: int) -> Issued:
        mean = truth["expected"][np.arange(origins)[:, None] + horizons][..., None]
        return Issued(np.ones(mean.shape), mean, np.sqrt(np.maximum(mean, 1e-6)), np.full(mean.shape[:2], np.inf))


class QueueSimulation(Simulation):
    def __init__(self, simulator: QueueSimulator, replication: Replication) -> None:
        self.settings, self.dt = simulator.settings, simulator.context.dt
        self.source = ArrivalSource(simulator.settings.arrivals, "arrivals", self.dt, replication, simulator.counts)
        self.serving, self.waiting = replication.streams("service"), replication.streams("patience")

    def truth(self, start: int, stop: int) -> Truth:
        expected, counts = self.source.counts(start, stop)
        if (recorded := self.source.recorded) is not None:
            counts = counts.copy()
            counts[np.flatnonzero(np.isnan(recorded[start:stop]))] = np.nan
        return {"signals": counts[:, None], "expected": expected}

    def customers(self, start: int, stop: int, truth: Truth) -> Floats:
        """The arrival time, service time and patience of each customer in these ticks, (3, customers)."""
        arrival = self.source.times(
            start, truth["expected"][: stop - start], np.nan_to_num(truth["signals"][: stop - start, 0])
        )
        patience = self.settings.patience
        limit = patience.draw(arrival.size, self.dt, self.waiting) if patience else np.full(arrival.size, np.inf)
        return np.stack([arrival, self.settings.service.draw(arrival.size, self.dt, self.serving), limit])
