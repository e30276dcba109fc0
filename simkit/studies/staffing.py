"""The study of staffing policies: each runs its own pool, and all meet the same customers."""

from typing import Any

import numpy as np

from simkit.agents.controllers.staffing.policies import ErlangC, Plan
from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.core.config.times import HOUR
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.loop import EMPTY
from simkit.core.simulation.open_loop import Observed, open_loop
from simkit.environments.traffic.pool import BILLED, QUEUED, WAITING, Pool
from simkit.environments.traffic.queue import QueueSimulator
from simkit.interfaces.forecast import means
from simkit.interfaces.metrics import Cell
from simkit.interfaces.ports import staff
from simkit.studies.evaluation import waits
from simkit.studies.evaluation.thinning import thinned
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.forecast_details import ForecastDetails
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study

_RATIOS = {
    "mean_wait": (waits.WAITED, waits.QUEUED),
    "service_level": (waits.ON_TIME, waits.JUDGED),
    "blocked": (waits.BLOCKED, waits.ARRIVED),
    "abandoned": (waits.ABANDONED, waits.ARRIVED),
}
_WINDOWED = (*_RATIOS, "server_hours", "mean_queue")
_PERCENTILES = {"wait_p50": 0.5, "wait_p90": 0.9, "wait_p99": 0.99}
SUMS = (*_WINDOWED, *_PERCENTILES, "worst_hour", "days_met")


class Staffing(Study):
    """A bare forecaster, or the oracle, staffs by Erlang C."""

    kind, default_metric, roles = "staffing", "mean_wait", ("staffing policy", "forecaster", "oracle")
    unused_keys = (*Study.unused_keys, "horizons")
    simulator: QueueSimulator

    def prepare(self) -> None:
        assert self.context.service
        self.service, self.shortest = self.context.service, 1e-5 * self.context.service.mean
        self.horizons = np.unique([1, self.service.boot_ticks + 1])
        self.policies: dict[str, Any] = {}
        for name, settings in self.scenario.agents.items():
            policy = settings if settings.role == "staffing policy" else ErlangC(forecaster=settings)
            if isinstance(policy, Plan):
                policy = self.scenario.agents[name] = policy.located(self.simulator.folder)
                with under("agents", name):
                    policy.build(self.context, 1)
            forecaster = policy.demand_forecaster()
            if forecaster and forecaster.role == "oracle":  # it knows the rate, so it needs no margin
                self.oracles.add(name)
                policy = policy.model_copy(update={"quantile": 0.5})
            elif forecaster:
                with under("agents", name):
                    if forecaster.role != "forecaster":
                        raise InputError(f"is a {forecaster.role}; choose a forecaster.", "forecaster")
                self.keep(name, Agent, forecaster)
            self.policies[name] = policy
        self.cells = [Cell(metric, window=window) for window in self.segments.windows for metric in _WINDOWED]
        self.cells += [Cell(metric) for metric in SUMS[len(_WINDOWED) :]]
        self.check_memory(16 * len(self.names) * self.steps * self.context.dt / HOUR, "steps")

    def replicate(self, number: int, details: Details | None = None) -> Outcome:
        outcome, replication, pools = self.new_outcome(waits=(waits.BINS,)), self.replication(number), {}
        watcher = details and ForecastDetails(details, self.warmup, self.steps, self.horizons, 0)
        for index, name in enumerate(self.names):
            with self.attempt(outcome, index, number):
                pools[index] = _Staffed(self, name, watcher)
        run, arrived = self.simulator.start(replication), 0
        for observed in open_loop(
            self.simulator, run, replication, self.scenario.sensor, self.horizons[-1], self.chunk_ticks
        ):
            customers = run.customers(observed.start, observed.stop, observed.truth)
            arrived += customers.shape[1]
            for index, pool in pools.items():
                if not outcome.failed[index]:
                    with self.attempt(outcome, index, number):
                        pool.advance(observed, customers)
            if details:
                details.trace(
                    "demand", "", "", observed.start, observed.truth["signals"][: observed.stop - observed.start, 0]
                )
        for index, pool in pools.items():
            if not outcome.failed[index]:
                outcome.scores[index, :, 0], outcome.curves["waits"][index] = pool.finish(), pool.tally.histogram
                if details:
                    details.facts.setdefault("customers", {})[pool.name] = {"arrived": arrived, **pool.ledger}
                    details.trained[pool.name] = pool.agent
                    hourly = pool.tally.hourly()
                    details.line("hourly service", pool.name, "", *_worst_of(hourly, HOUR / self.context.dt))
        if details:
            details.facts["service_target"] = self.service.level
        return outcome

    def draw_curves(self, outcome: Outcome, details: Details, verdict: Verdict) -> None:
        shares = 1 - np.geomspace(0.5, 0.001, 60)
        for name, histogram in zip(self.names, outcome.curves["waits"]):
            if histogram.any():
                details.line("waits", name, "", shares, waits.percentiles(histogram, self.shortest, shares))


def _worst_of(hourly: Floats, ticks_an_hour: float) -> tuple[Floats, Floats]:
    kept = thinned(hourly, hourly.size // 500)
    return (kept + 0.5) * ticks_an_hour, hourly[kept]


class _Staffed:
    """One policy in one replication."""

    def __init__(self, study: Staffing, name: str, watcher: Any) -> None:
        self.study, self.name, self.watcher, self.policy = study, name, watcher, study.policies[name]
        self.forecaster = self.policy.demand_forecaster()
        self.agent = (
            study.fresh(name, Agent, self.forecaster) if self.forecaster and name not in study.oracles else None
        )
        self.next = np.nan
        self.state, first = (
            Parts([Block(self.policy.build(study.context, study.chunk_ticks))], staff),
            self.policy.first_servers(),
        )
        servers = study.simulator.first_servers if first is None else first
        self.pool = Pool(
            servers, study.service.boot_ticks, study.simulator.settings.buffer, study.context.dt, study.service.within
        )
        self.tally = waits.WaitTally(study.segments, study.context.dt, study.service.within, study.shortest)
        self.averages, self.fates = np.zeros((study.segments.count, 2)), np.zeros(4, np.int64)

    def _make_plan(self, observed: Observed) -> None:
        """What is forecast once a tick has finished is acted on at the start of the next."""
        study, ticks = self.study, observed.stop - observed.start
        if self.agent:
            issued, floor = self.agent.advance(observed.chunk, study.horizons, EMPTY.noted)[0][0]
        else:
            issued, floor = (
                study.simulator.oracle(observed.truth, ticks, study.horizons, 0),
                np.zeros((ticks, study.horizons.size)),
            )
        if not np.isfinite(issued.mean + issued.scale).all():
            raise FloatingPointError(f"a forecast after tick {observed.start} is not finite")
        wanted = self.policy.plan(study.context, issued)
        plan = self.state[0].state.servers
        plan[0], plan[1:ticks], self.next = self.next, wanted[:-1], wanted[-1]
        if self.watcher:
            self.watcher.add(self.name, "arrivals", issued, observed.start, observed.truth["signals"][:, 0], floor)
            self.watcher.details.trace(
                "demand forecast", self.name, "", observed.start + study.horizons[-1], means(issued)[:, -1]
            )

    def advance(self, observed: Observed, fresh: Floats) -> None:
        if self.forecaster:
            self._make_plan(observed)
        customers, averages = self.pool.advance(self.state, observed.start, observed.stop, fresh)
        averages[np.isnan(observed.truth["signals"][: len(averages), 0]), BILLED] = 0.0
        self.tally.add(customers.arrival, customers.wait, customers.fate - (customers.fate == WAITING))
        self.fates += np.bincount(customers.fate, minlength=4)
        segments, starts = self.study.segments.within(observed.start, observed.stop)
        if starts.size:
            self.averages[segments] += np.add.reduceat(averages, starts)
        if self.watcher:
            self.watcher.details.trace("servers", self.name, "", observed.start, averages[:, BILLED])

    def finish(self) -> list[float]:
        """Those still waiting count with their wait so far, so that an overloaded pool cannot hide them."""
        study, tally, arrival = self.study, self.tally, self.pool.waiting[0]
        tally.add(arrival, study.steps * study.context.dt - arrival, np.zeros(arrival.size, np.int8))
        scores = []
        for window in study.segments.windows.values():
            sums, averages = tally.sums[window].sum(axis=0), self.averages[window].sum(axis=0)
            scores += [sums[top] / sums[bottom] if sums[bottom] else np.nan for top, bottom in _RATIOS.values()]
            scores += [
                averages[BILLED] * study.context.dt / HOUR,
                averages[QUEUED] / np.diff(study.segments.edges)[window].sum(),
            ]
        scores += list(waits.percentiles(tally.histogram, study.shortest, np.array([*_PERCENTILES.values()])))
        return [*scores, np.fmin.reduce(tally.hourly()), tally.days_met(study.service.level)]

    @property
    def ledger(self) -> dict[str, int]:
        """Where every customer is at the end."""
        servers = self.pool.servers
        counts = servers.finished[0], servers.busy.size[0], self.pool.waiting.shape[1], *self.fates[2:]
        return dict(zip(("done", "in_service", "waiting", "abandoned", "blocked"), map(int, counts)))
