"""The event engine, against a plain SimPy twin that meets the same customers."""

from collections import Counter

import numpy as np
import pytest
import simpy
from scipy import stats
from support import mostly_slow

from simkit.compiling.kernels import kernel
from simkit.environments.traffic.durations import Duration
from simkit.environments.traffic.engine import state, variates
from simkit.environments.traffic.engine.layout import Distribution, Edge, Layout
from simkit.environments.traffic.engine.model import Engine, Order
from simkit.environments.traffic.engine.tallies import new_tallies

TICKS = 60
SEED = 12345


class Desk:
    """One station of the twin, with its random settings."""

    def __init__(self, random, count):
        self.mean = random.uniform(0.3, 1.2)
        self.patience = random.choice([None, 2.0])
        self.buffer = random.choice([0, 3, 1000])
        self.blocks = random.random() < 0.5
        self.serves_abandoned = random.random() < 0.5
        self.boot = random.integers(0, 3)
        self.chances = random.dirichlet([1] * count + [count])[:count]
        self.plan = random.integers(0, 6, TICKS // 3).repeat(3)
        self.failure = np.sort(random.uniform(0, TICKS, 2))
        self.active = 2
        self.failed = 0
        self.busy = 0
        self.boots = []
        self.line = []  # of a priority and the event of being served, in order of arrival
        self.blocked = []

    @property
    def has_idle_server(self):
        return self.busy < self.active - self.failed

    @property
    def is_full(self):
        return len(self.line) >= self.buffer and not self.has_idle_server


class Twin:
    """A process for each customer, each desk's manager and each failure."""

    def __init__(self, desks, arrivals, admit, retries):
        self.env = simpy.Environment()
        self.desks = desks
        self.admit = admit
        self.retries = retries
        self.totals = Counter()
        self.billed_until = 0.0
        for desk in desks:
            self.env.process(self.failure(desk))
        for number, time in enumerate(arrivals):
            self.env.process(self.customer(variates.split_mix(np.uint64(SEED), number), time))
        self.env.run(self.env.process(self.manager()))

    def bill(self):
        servers = sum(max(desk.active, desk.busy) + len(desk.boots) for desk in self.desks)
        self.totals["billed"] += servers * (self.env.now - self.billed_until)
        self.billed_until = self.env.now

    def manager(self):
        for tick in range(TICKS):
            for desk in self.desks:
                while desk.active + len(desk.boots) < desk.plan[tick]:
                    if desk.busy > desk.active:
                        desk.active += 1
                    else:
                        desk.boots.append(tick + desk.boot)
                while desk.active + len(desk.boots) > desk.plan[tick]:
                    if desk.boots:
                        desk.boots.pop()
                    else:
                        desk.active -= 1
                desk.active += desk.boots.count(tick)
                desk.boots = [ready for ready in desk.boots if ready != tick]
            for desk in self.desks:
                self.dispatch(desk)
            yield self.env.timeout(1)
            self.bill()

    def failure(self, desk):
        for time, change in zip(desk.failure, (1, -1)):
            yield self.env.timeout(time - self.env.now)
            desk.failed += change
            self.dispatch(desk)

    def start_services(self, desk):
        while desk.line and desk.has_idle_server:
            self.bill()
            desk.busy += 1
            first = min(desk.line, key=lambda entry: entry[0])
            desk.line.remove(first)
            first[1].succeed()

    def dispatch(self, desk):
        self.start_services(desk)
        while desk.blocked and not desk.is_full:
            upstream, entry, room = desk.blocked.pop(0)
            desk.line.append(entry)
            room.succeed()
            self.start_services(desk)
            self.release(upstream)

    def release(self, desk, returning=None):
        self.bill()
        desk.busy -= 1
        self.start_services(desk)
        is_lost = returning and desk.is_full and not desk.blocks
        if returning and not is_lost:
            desk.line.append(returning)
        self.dispatch(desk)
        return not is_lost

    def join(self, desk, entry):
        if desk.is_full:
            return False
        desk.line.append(entry)
        self.start_services(desk)
        return True

    def in_vain(self, desk, turn, service):
        yield turn
        yield self.env.timeout(service)
        self.release(desk)

    def customer(self, key, arrival):
        yield self.env.timeout(arrival)
        priority = 0 if variates.uniform(variates.random_bits(key, 0, variates.FOR_CLASS)) < 0.3 else 1
        for attempt in range(self.retries + 1):
            fate, visit = yield from self.attempt(key, attempt * state.ATTEMPT, priority)
            if fate == "done":
                self.totals[f"time of class {priority}"] += self.env.now - arrival
            if fate == "done" or attempt == self.retries:
                break
            delay = variates.exponential(variates.random_bits(key, visit, variates.FOR_DELAY))
            yield self.env.timeout(delay * 2**attempt)
        self.totals[fate] += 1

    def attempt(self, key, visit, priority):
        def chance(purpose):
            return variates.uniform(variates.random_bits(key, visit, purpose))

        def time(mean, purpose):
            return mean * variates.exponential(variates.random_bits(key, visit, purpose))

        desk = self.desks[0]
        if chance(variates.FOR_ADMISSION) >= self.admit:
            return "refused", visit
        turn = self.env.event()
        has_joined = self.join(desk, (priority, turn))
        while has_joined:
            joined = self.env.now
            service = time(desk.mean, variates.FOR_SERVICE)
            patience = time(desk.patience, variates.FOR_PATIENCE) if desk.patience else 1e9
            yield turn | self.env.timeout(patience)
            if self.env.now < TICKS:
                self.totals["waited"] += self.env.now - joined
            if not turn.triggered:
                if desk.serves_abandoned:
                    self.env.process(self.in_vain(desk, turn, service))
                else:
                    desk.line.remove((priority, turn))
                    self.dispatch(desk)
                return "abandoned", visit
            yield self.env.timeout(service)

            place = np.searchsorted(desk.chances.cumsum(), chance(variates.FOR_ROUTE))
            visit += 1
            if place == len(self.desks):
                self.release(desk)
                return "done", visit
            ahead = self.desks[place]
            turn = self.env.event()
            if ahead is desk:
                has_joined = self.release(desk, returning=(priority, turn))
            elif ahead.blocks and ahead.is_full:
                room = self.env.event()
                ahead.blocked.append((desk, (priority, turn), room))
                yield room
            else:
                has_joined = self.join(ahead, (priority, turn))
                self.release(desk)
            desk = ahead
        return "dropped", visit


def laid_out(desks, retries):
    layout = Layout()
    admit_input = layout.add_input("admit", 1.0, 1.0)
    for place, desk in enumerate(desks):
        layout.add_station(
            str(place),
            servers=2,
            buffer=desk.buffer,
            boot_ticks=desk.boot,
            blocks=desk.blocks,
            serves_abandoned=desk.serves_abandoned,
            servers_input=layout.add_input(str(place), 100, 2),
            admit_input=admit_input,
        )
        service = layout.add_duration(Distribution(variates.EXPONENTIAL, desk.mean))
        patience = layout.add_duration(Distribution(variates.EXPONENTIAL, desk.patience)) if desk.patience else -1
        for priority in (0, 1):
            step = layout.add_step(place, service, patience, priority)
            layout.connect(step, [Edge(2 * ahead + priority, chance) for ahead, chance in enumerate(desk.chances)])
    layout.add_source([Edge(0, 0.3), Edge(1, 0.7)])
    layout.retry = state.Retry(retries, 1.0, layout.add_duration(Distribution(variates.EXPONENTIAL, 1.0)), 2.0)
    return layout


@pytest.mark.parametrize("seed", mostly_slow(range(200), quick=40))
def test_the_engine_matches_a_plain_simpy_twin(seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 5)
    desks = [Desk(random, count) for _ in range(count)]
    arrivals = np.sort(random.uniform(0, TICKS, 150))
    admit = random.choice([0.8, 1.0])
    retries = int(random.choice([0, 2]))

    tallies = new_tallies(np.array([0]), stations=count, classes=2)
    engine = Engine(laid_out(desks, retries), 1.0, [SEED], tallies)
    for place, desk in enumerate(desks):
        engine.order([Order(time, state.FAIL, place, change) for time, change in zip(desk.failure, (1, -1))])
    plan = np.column_stack([np.full(TICKS, admit), *(desk.plan for desk in desks)])
    for start in range(0, TICKS, 20):
        engine.load(20, [arrivals[arrivals // 20 == start // 20]])
        engine.follow(plan[start : start + 20])
    journeys = tallies.journeys[1].sum(axis=0)
    found = {
        "done": journeys[state.DONE],
        "refused": journeys[state.REFUSED],
        "dropped": journeys[state.DROPPED],
        "abandoned": journeys[state.ABANDONED],
        "time of class 0": tallies.journeys[1, 0, state.TIME_SUM],
        "time of class 1": tallies.journeys[1, 1, state.TIME_SUM],
        "waited": tallies.visits[1, state.WAIT_SUM],
        "billed": tallies.ticks[1, state.BILLED_TICKS],
    }
    with np.errstate(over="ignore"):
        expected = Twin(desks, arrivals, admit, retries).totals
    assert found == pytest.approx({name: expected[name] for name in found}, abs=1e-8)
    present = engine.count_by_state()[[state.WAITING, state.IN_SERVICE, state.BLOCKED, state.RETRYING]].sum()
    assert present + found["done"] + found["refused"] + found["dropped"] + found["abandoned"] == arrivals.size


@kernel
def draw_exponentials(draws):
    for index in range(draws.size):
        draws[index] = variates.exponential(variates.split_mix(np.uint64(2), index))


def test_the_ziggurat_is_exponential_into_its_tail():
    draws = np.empty(2_000_000)
    draw_exponentials(draws)
    edges = np.append(np.arange(0, 11, 0.05), np.inf)
    expected = draws.size * np.diff(stats.expon.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 0.001


def test_the_random_numbers_are_those_of_split_mix_64():
    with np.errstate(over="ignore"):
        assert variates.split_mix(np.uint64(0), 0) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize(
    ("distribution", "cv", "family"),
    [
        ("exponential", 1, lambda shape: stats.expon()),
        ("uniform", 3**-0.5, lambda shape: stats.uniform()),
        ("gamma", 0.5, stats.gamma),
        ("gamma", 2, stats.gamma),
        ("lognormal", 0.8, stats.lognorm),
        ("weibull", 1.5, stats.weibull_min),
        ("pareto", 0.2, stats.pareto),
    ],
)
def test_durations_have_their_distribution_mean_and_spread(distribution, cv, family):
    compiled = Duration(mean="2min", distribution=distribution, cv=cv).compiled(1.0)
    unscaled = family(compiled.shape)
    assert (unscaled.mean() * compiled.scale, unscaled.std() * compiled.scale) == pytest.approx((1, cv))
    row = np.array([tuple(compiled)], state.DURATION)[0]
    with np.errstate(over="ignore"):
        draws = [variates.draw(row, variates.split_mix(np.uint64(1), index)) for index in range(4000)]
    assert stats.kstest(np.array(draws) / 120 / compiled.scale, unscaled.cdf).pvalue > 0.001
