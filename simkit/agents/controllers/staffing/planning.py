"""The fewest servers that meet the targets in each interval, with the queue carried from one interval to the next."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.methods.birth_death import evolve, prospects

ERRORS = special.ndtri((np.arange(12) + 0.5) / 12)  # equally likely errors of the forecast, in deviations
ERRORS /= ERRORS.std()
STEPS = 8  # of the solver, in an interval at least
PERSISTENCE = 4 * 3600.0  # seconds for which an error of the forecast lasts
NEGLIGIBLE = 1e-5  # a chance
LONGEST_QUEUE = 3  # times the load: who is further back is as late


class Terms(NamedTuple):
    """Times are in seconds."""

    within: float
    share: float
    patience: float = math.inf
    fewest: int = 1
    occupancy: float = 1.0
    mean_wait: float = math.inf
    spread: float = 1.0  # the handle times' variance over their squared mean


class Interval(NamedTuple):
    arrivals: Floats  # that are expected, by tick
    doubt: float  # the deviation of their rate, over it
    handle_time: float
    closed_before: float  # seconds


class Staffed(NamedTuple):
    """What an interval can expect."""

    servers: float
    service_level: float
    mean_wait: float
    abandonment: float
    occupancy: float

    def slack(self, terms: Terms) -> Floats:
        return np.array(
            [self.service_level - terms.share, 1 - self.mean_wait / terms.mean_wait, terms.occupancy - self.occupancy]
        )


class _Queue:
    """Waits that are longer or shorter for the handle times' spread are scaled as by Allen and Cunneen."""

    def __init__(self, terms: Terms, dt: float, first: Interval) -> None:
        self.terms, self.dt, self.service, self.stretch = terms, dt, first.handle_time, (1 + terms.spread) / 2
        self.chances, self.servers, self.margin = np.ones((1, ERRORS.size)), 1, 1.0

    def _run(self, counts: Floats, seconds: float, servers: int, steps: int) -> tuple[Floats, Floats, Floats]:
        """The chances at the end, those that an arrival meets, and those over time. `counts` are by tick and error."""
        chances, met, held = self.chances.copy(), np.zeros(len(self.chances)), np.zeros(len(self.chances))
        room, step = np.empty((2, *chances.shape)), seconds / steps
        for own in counts:
            evolve(
                chances,
                own / steps,
                step / self.service,
                step / self.terms.patience,
                servers,
                steps,
                mean := np.zeros(chances.shape),
                room,
            )
            met, held = met + mean @ (own + 1e-12), held + mean.sum(axis=1)
        return chances, met / met.sum(), held / held.sum()

    def _tried(self, counts: Floats, servers: int, offered: float) -> tuple[Staffed, Floats]:
        chances, met, held = self._run(counts, self.dt, servers, -(-STEPS // len(counts)))
        queued, terms = met[servers:], self.terms
        outlook = prospects(
            np.arange(queued.size, dtype=float),
            servers / self.service,
            self.stretch / terms.patience,
            terms.within / self.stretch,
        )
        quick, wait, gone = (float(queued @ own) for own in outlook)
        busy = max(float(held @ np.minimum(np.arange(held.size), servers)), min(offered * (1 - gone), servers))
        return Staffed(servers, 1 - queued.sum() + quick, wait * self.stretch, gone, min(busy / servers, 1.0)), chances

    def _enter(self, interval: Interval, counts: Floats) -> float:
        """Make room for the interval's customers. Returns the load to expect."""
        seconds = self.dt * len(counts)
        if interval.closed_before:
            self.chances = self._run(0 * counts[:1], interval.closed_before, self.servers, 2 * STEPS)[0]
        self.service += (interval.handle_time - self.service) * (reached := -math.expm1(-seconds / self.service))
        usual, kept = self.chances.mean(axis=1), math.exp(-(seconds + interval.closed_before) / PERSISTENCE)
        present = np.flatnonzero(self.chances.max(axis=1) > NEGLIGIBLE)[-1]
        most = counts.max() * min(self.service / self.dt, len(counts))
        load = counts.mean() * self.service / self.dt
        size = int(
            max(present, LONGEST_QUEUE / 2 * most)
            + most * (self.service > seconds)
            + 8 * math.sqrt(most + present)
            + 25
        )
        chances = np.zeros((min(size, int(LONGEST_QUEUE * max(load, self.servers, most)) + 200), ERRORS.size))
        np.add.at(
            chances,
            np.minimum(np.arange(usual.size), len(chances) - 1),
            kept * self.chances + (1 - kept) * usual[:, None],
        )
        self.chances = chances
        return float(load * reached + min(usual @ np.arange(usual.size), self.servers) * (1 - reached))

    def staff(self, interval: Interval) -> tuple[Staffed, Staffed]:
        """With the fewest whole servers, and with the fraction of them at which a target is just met."""
        factors, terms = np.exp(math.sqrt(math.log1p(interval.doubt**2)) * ERRORS), self.terms
        counts = np.outer(interval.arrivals, factors / factors.mean())
        load, tried = self._enter(interval, counts), dict[int, tuple[Staffed, Floats]]()
        offered = (
            interval.arrivals.mean() * interval.handle_time / self.dt * (interval.handle_time < self.dt * len(counts))
        )
        low, high, stride = terms.fewest - 1, limits.SERVERS + 1, 1  # too few, and enough
        servers = round(load + self.margin * math.sqrt(load))
        while high - low > 1:
            if not low < servers < high:
                servers = (low + high) // 2 if high in tried else low + 1
            tried[servers] = self._tried(counts, servers, offered)
            if (tried[servers][0].slack(terms) >= 0).all() or servers == limits.SERVERS:
                high, servers = servers, servers - stride
            else:
                low, servers = servers, servers + stride
            stride *= 2
        (whole, self.chances), self.servers, self.margin = tried[high], high, (high - load) / math.sqrt(load + 1e-9)
        self.margin = min(self.margin, 5.0)
        if low not in tried:
            return whole, whole
        short, spare = tried[low][0].slack(terms), whole.slack(terms)
        share = min(float(np.max(short[short < 0] / (short - spare - 1e-12)[short < 0])), 1.0)
        return whole, Staffed(*(np.array(tried[low][0]) * (1 - share) + np.array(whole) * share).tolist())


def plan_intervals(intervals: Sequence[Interval], terms: Terms, dt: float) -> list[tuple[Staffed, Staffed]]:
    queue = _Queue(terms, dt, intervals[0])
    return [queue.staff(own) for own in intervals]


def pooled_terms(intervals: Sequence[Interval], planned: int, terms: Terms, dt: float) -> Terms:
    """With the least target for an interval at which the last `planned` of them meet the user's together."""
    weights, low, high = [own.arrivals.sum() + 1e-12 for own in intervals[-planned:]], 0.0, terms.share
    for _ in range(6):
        found = plan_intervals(intervals, terms._replace(share=(middle := (low + high) / 2)), dt)[-planned:]
        low, high = (
            (low, middle)
            if np.average([own.service_level for own, _ in found], weights=weights) >= terms.share
            else (middle, high)
        )
    return terms._replace(share=high)
