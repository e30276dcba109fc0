"""The fewest servers that meet the targets in each interval, with the queue carried from one interval to the next.

The queue's distribution follows Kolmogorov's equations, once for each of several errors of the forecast.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.methods.birth_death import evolve, prospects

ERROR_COUNT = 12
ERRORS = special.ndtri((np.arange(ERROR_COUNT) + 0.5) / ERROR_COUNT)  # equally likely, in standard deviations
ERRORS /= ERRORS.std()
STEPS = 8  # of the solver, in an interval at least
PERSISTENCE = 4 * 3600.0  # seconds for which an error of the forecast lasts
NEGLIGIBLE = 1e-5  # a probability
ROUNDING = 1e-12  # keeps a quotient finite where nobody arrives
BISECTIONS = 6  # for a pooled target, which is then known to about a per cent
LARGEST_MARGIN = 5.0  # of the first guess of the servers over the load, in standard deviations of the load

# The distribution has room for the load and so many of its standard deviations, and some customers more.
ROOM_DEVIATIONS = 8
SPARE_ROOM = 25
# It never goes beyond so many times the load, and some customers more. Whoever is further back is just as late.
LONGEST_QUEUE = 3
SPARE_QUEUE = 200


class Terms(NamedTuple):
    """The targets, and how customers behave. Times are in seconds."""

    within: float
    share: float  # that must be answered `within` that time
    patience: float = math.inf
    fewest: int = 1  # servers
    occupancy: float = 1.0  # at most
    mean_wait: float = math.inf  # at most
    spread: float = 1.0  # the handle times' variance over their squared mean


class Interval(NamedTuple):
    """What is forecast for one interval of a plan."""

    arrivals: Floats  # that are expected, by tick
    uncertainty: float  # the standard deviation of their rate, over that rate
    handle_time: float  # seconds
    closed_before: float  # seconds


class Staffed(NamedTuple):
    """What an interval can expect."""

    servers: float
    service_level: float
    mean_wait: float
    abandonment: float
    occupancy: float

    def slack(self, terms: Terms) -> Floats:
        """By how much each of the three targets is met. It is negative for one that is missed."""
        return np.array(
            [self.service_level - terms.share, 1 - self.mean_wait / terms.mean_wait, terms.occupancy - self.occupancy]
        )


class Staffing(NamedTuple):
    """An interval with the fewest whole servers, and with the fraction of them at which a target is just met."""

    whole: Staffed
    fractional: Staffed


class _Course(NamedTuple):
    """Distributions of the number of customers present, from a run of the queue."""

    final: Floats  # (customers, errors)
    at_arrivals: Floats
    over_time: Floats


class _Trial(NamedTuple):
    staffed: Staffed
    final: Floats  # the distribution that it leaves to the next interval


def _just_enough(too_few: Staffed, enough: Staffed, terms: Terms) -> Staffed:
    """Interpolate between two numbers of servers, to where the last of the targets is met."""
    shortfall = too_few.slack(terms)
    is_missed = shortfall < 0
    gain = shortfall - enough.slack(terms) - ROUNDING
    share = min(float(np.max(shortfall[is_missed] / gain[is_missed])), 1.0)
    mixed = np.array(too_few) * (1 - share) + np.array(enough) * share
    return Staffed(*mixed.tolist())


class _Queue:
    """A queue that is staffed interval by interval."""

    def __init__(self, terms: Terms, dt: float, first: Interval) -> None:
        self.terms = terms
        self.dt = dt
        self.handle_time = first.handle_time  # the mean of those in service
        self.wait_factor = (1 + terms.spread) / 2  # Allen and Cunneen's, for handle times that are not exponential
        self.probabilities: Floats = np.ones((1, ERROR_COUNT))
        self.servers = 1
        self.margin = 1.0  # of the square-root staffing rule, which gives the first guess

    def _run(self, counts: Floats, seconds: float, servers: int, steps: int) -> _Course:
        """Run through `counts`, which are by tick and error. Each tick lasts so many `seconds` and `steps`."""
        probabilities = self.probabilities.copy()
        at_arrivals = np.zeros(len(probabilities))
        over_time = np.zeros(len(probabilities))
        work = np.empty((2, *probabilities.shape))
        step = seconds / steps
        service_rate = step / self.handle_time
        abandon_rate = step / self.terms.patience
        for arrivals in counts:
            total = np.zeros(probabilities.shape)
            evolve(probabilities, arrivals / steps, service_rate, abandon_rate, servers, steps, total, work)
            at_arrivals += total @ (arrivals + ROUNDING)
            over_time += total.sum(axis=1)
        return _Course(probabilities, at_arrivals / at_arrivals.sum(), over_time / over_time.sum())

    def _try(self, counts: Floats, servers: int, offered_load: float) -> _Trial:
        course = self._run(counts, self.dt, servers, steps=math.ceil(STEPS / len(counts)))
        queued = course.at_arrivals[servers:]  # the probability of finding so many waiting
        by_position = prospects(
            waiting=np.arange(queued.size, dtype=float),
            capacity=servers / self.handle_time,
            abandon_rate=self.wait_factor / self.terms.patience,
            within=self.terms.within / self.wait_factor,
        )
        in_time, mean_wait, abandonment = (float(queued @ figures) for figures in by_position)
        mean_busy = float(course.over_time @ np.minimum(np.arange(course.over_time.size), servers))
        carried_load = min(offered_load * (1 - abandonment), servers)
        staffed = Staffed(
            servers=servers,
            service_level=1 - queued.sum() + in_time,
            mean_wait=mean_wait * self.wait_factor,
            abandonment=abandonment,
            occupancy=min(max(mean_busy, carried_load) / servers, 1.0),
        )
        return _Trial(staffed, course.final)

    def _room(self, counts: Floats, load: float) -> int:
        """For how many customers the distribution must have room during an interval."""
        present = np.flatnonzero(self.probabilities.max(axis=1) > NEGLIGIBLE)[-1]
        peak_load = counts.max() * min(self.handle_time / self.dt, len(counts))
        needed = max(present, LONGEST_QUEUE / 2 * peak_load)
        if self.handle_time > self.dt * len(counts):  # hardly anyone leaves, so the arrivals add to those present
            needed += peak_load
        needed = needed + ROOM_DEVIATIONS * math.sqrt(peak_load + present) + SPARE_ROOM
        longest = int(LONGEST_QUEUE * max(load, self.servers, peak_load)) + SPARE_QUEUE
        return min(int(needed), longest)

    def _enter(self, interval: Interval, counts: Floats) -> float:
        """Bring the queue to the start of an interval. Returns the load to expect in it."""
        seconds = self.dt * len(counts)
        if interval.closed_before:
            nobody = 0 * counts[:1]
            self.probabilities = self._run(nobody, interval.closed_before, self.servers, 2 * STEPS).final
        turnover = -math.expm1(-seconds / self.handle_time)  # the share of those in service who finish
        self.handle_time += (interval.handle_time - self.handle_time) * turnover
        load = counts.mean() * self.handle_time / self.dt

        # The forecast's error is partly renewed, so each error's distribution moves towards the mean of them all.
        persistence = math.exp(-(seconds + interval.closed_before) / PERSISTENCE)
        mean_distribution = self.probabilities.mean(axis=1)
        mixed = persistence * self.probabilities + (1 - persistence) * mean_distribution[:, None]
        customers = np.arange(mean_distribution.size)
        resized = np.zeros((self._room(counts, load), ERROR_COUNT))
        np.add.at(resized, np.minimum(customers, len(resized) - 1), mixed)
        self.probabilities = resized

        carried_over = min(mean_distribution @ customers, self.servers)
        return float(load * turnover + carried_over * (1 - turnover))

    def _search(self, counts: Floats, guess: int, offered_load: float) -> tuple[_Trial, _Trial | None]:
        """The trial with the fewest servers that meet the targets, and that with one fewer if there may be fewer.

        The search gallops away from the guess, and then bisects.
        """
        trials: dict[int, _Trial] = {}
        too_few = self.terms.fewest - 1
        enough = limits.SERVERS + 1
        servers = guess
        stride = 1
        while enough - too_few > 1:
            if not too_few < servers < enough:
                servers = (too_few + enough) // 2 if enough in trials else too_few + 1
            trials[servers] = self._try(counts, servers, offered_load)
            meets_targets = (trials[servers].staffed.slack(self.terms) >= 0).all()
            if meets_targets or servers == limits.SERVERS:
                enough = servers
                servers -= stride
            else:
                too_few = servers
                servers += stride
            stride *= 2
        return trials[enough], trials.get(too_few)

    def staff(self, interval: Interval) -> Staffing:
        """Staff the next interval, and carry the queue to its end."""
        log_deviation = math.sqrt(math.log1p(interval.uncertainty**2))  # the errors are lognormal
        factors = np.exp(log_deviation * ERRORS)
        counts = np.outer(interval.arrivals, factors / factors.mean())
        load = self._enter(interval, counts)
        offered_load = 0.0  # it counts only if calls end within the interval
        if interval.handle_time < self.dt * len(counts):
            offered_load = interval.arrivals.mean() * interval.handle_time / self.dt

        guess = round(load + self.margin * math.sqrt(load))
        enough, too_few = self._search(counts, guess, offered_load)
        self.probabilities = enough.final
        self.servers = int(enough.staffed.servers)
        self.margin = min((self.servers - load) / math.sqrt(load + 1e-9), LARGEST_MARGIN)
        if too_few is None:
            return Staffing(enough.staffed, enough.staffed)
        return Staffing(enough.staffed, _just_enough(too_few.staffed, enough.staffed, self.terms))


def plan_intervals(intervals: Sequence[Interval], terms: Terms, dt: float) -> list[Staffing]:
    """Staff each interval in turn, starting from an empty queue. `dt` is the length of a tick, in seconds."""
    queue = _Queue(terms, dt, intervals[0])
    return [queue.staff(interval) for interval in intervals]


def pooled_terms(intervals: Sequence[Interval], planned: int, terms: Terms, dt: float) -> Terms:
    """The terms with the least target for an interval at which the last `planned` of them meet the user's together."""
    weights = [interval.arrivals.sum() + ROUNDING for interval in intervals[-planned:]]
    too_low = 0.0
    enough = terms.share
    for _ in range(BISECTIONS):
        share = (too_low + enough) / 2
        plan = plan_intervals(intervals, terms._replace(share=share), dt)[-planned:]
        levels = [staffing.whole.service_level for staffing in plan]
        if np.average(levels, weights=weights) >= terms.share:
            enough = share
        else:
            too_low = share
    return terms._replace(share=enough)
