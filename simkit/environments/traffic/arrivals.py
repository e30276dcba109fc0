"""Streams of customers or packets. Within a tick, arrivals are Poisson at that tick's mean rate."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import numpy as np
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats, Ints, unsigned
from simkit.compiling.kernels import kernel
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import NonNegative, Probability, Settings, one_or_many
from simkit.core.config.times import DAY, Span, Time, seconds
from simkit.environments.plants.schedule import Schedule, extremes, nominal
from simkit.environments.plants.switching import Switching
from simkit.environments.replay import Column, Columns, LogSimulator, ReplayedLog
from simkit.environments.traffic.drift import Drift, VaryingRate
from simkit.environments.traffic.engine.variates import exponential, split_mix
from simkit.interfaces.environment import Replication, Timing
from simkit.logs.options import Reading

MISSING_TICKS = "At a missing tick nobody comes"


class Cycle(Settings):
    """A sinusoid in the rate."""

    amplitude: Probability
    """As a share of the rate."""
    peak: Time = "14h"
    """When in the cycle the rate is highest."""
    period: Span = DAY
    """By default, a day."""


class Bursts(Settings):
    """Spells of heavier traffic, which come and go at random."""

    every: Span
    """The mean calm between two."""
    lasts: Span
    """The mean length of one."""
    times: NonNegative
    """What the rate is multiplied by."""


class Modulation(Settings):
    """A Markov chain that multiplies the rate. It leaves a state for any other with equal chance."""

    times: list[NonNegative] = Field(min_length=2, max_length=100)
    """The factor in each state."""
    dwell: Annotated[list[Span], one_or_many(float | str)]
    """The mean stay: one, or one for each state."""

    @model_validator(mode="after")
    def _a_stay_for_each(self) -> "Modulation":
        if len(self.dwell) not in (1, len(self.times)):
            raise InputError(f"needs one value, or {len(self.times)}.", "dwell")
        return self


class OnOff(Settings):
    """Sources with Pareto spells of sending and of silence, which gives long-range dependence. `rate` is their mean."""

    sources: int = Field(10, ge=1, le=10_000)
    """How many."""
    on: Span
    """The mean spell of sending."""
    off: Span
    """The mean silence."""
    shape: float = Field(1.5, gt=1)
    """Below 2, the spells have infinite variance."""


class Recorded(Reading):
    """Counts from a log. Each is spread at random over its tick, and a tick without one is closed."""

    file: str
    """A path from the scenario's folder."""
    column: Column
    """Of the counts."""
    time: Columns = Field([], max_length=2)
    """The column of times."""

    def open(self, timing: Timing) -> LogSimulator:
        reading = {key: getattr(self, key) for key in Reading.model_fields}
        simulator = ReplayedLog(file=[self.file], target=[self.column], time=self.time, **reading).open(timing)
        if not 0 <= np.nanmin(simulator.values) <= np.nanmax(simulator.values) <= limits.ARRIVALS:
            raise InputError(
                f"must hold counts from 0 to {limits.ARRIVALS:,}; name any other value in `missing`.", "column"
            )
        return simulator


class Arrivals(Settings):
    """Give `rate`, with any of the patterns that multiply it, or `log`."""

    rate: VaryingRate | None = None
    """A second, or with a unit, such as `120/min`; or a schedule of that."""
    cycle: Annotated[list[Cycle], one_or_many(Cycle)] = []
    """One cycle or several."""
    bursts: Bursts | None = None
    """Random spells of heavier traffic."""
    modulation: Modulation | None = None
    """Makes the process Markov-modulated."""
    on_off: OnOff | None = None
    """Makes it heavy-tailed."""
    regular: bool = False
    """Arrivals are evenly spaced, and not Poisson."""
    log: Recorded | None = None
    """Recorded counts."""

    @model_validator(mode="after")
    def _rate_or_log(self) -> "Arrivals":
        if (self.rate is None) == (self.log is None) or (
            self.log and (self.cycle or self.bursts or self.modulation or self.on_off)
        ):
            raise InputError("needs either a `rate`, with any patterns, or a `log` alone.")
        return self

    def highest(self, timing: Timing) -> float:
        """A bound on the mean count in a tick."""
        dt = timing.dt
        count = max(extremes(self.rate or 0.0, timing)[1], 0.0) * dt
        stays = []
        for cycle in self.cycle:
            count *= 1 + cycle.amplitude
        if self.bursts:
            count *= max(self.bursts.times, 1)
            stays.append(self.bursts.every)
        if self.modulation:
            count *= max(self.modulation.times)
            stays += self.modulation.dwell
        if self.on_off:
            count *= 1 + seconds(self.on_off.off, dt) / seconds(self.on_off.on, dt)
            stays.append(self.on_off.off)
        if count > limits.ARRIVALS:
            raise InputError(
                f"can bring {count:.3g} in a tick, and the limit is {limits.ARRIVALS:,}; shorten `dt`.", "rate"
            )
        if any(seconds(stay, dt) < dt / 1000 for stay in stays):
            raise InputError("changes over a thousand times in a tick; lengthen its spells, or shorten `dt`.")
        return count


class _Level:
    """A factor that may change at any moment, averaged over each tick. It is the sum of some sources' levels."""

    def __init__(self, sources: Iterable[Iterator[tuple[float, float]]]) -> None:
        self.value = 0.0
        self.changes = heapq.merge(*map(_changes, sources))
        self.next_change = next(self.changes)

    def means(self, start: int, stop: int) -> Floats:
        due = []
        while self.next_change[0] < stop:
            due.append(self.next_change)
            self.next_change = next(self.changes)
        times, changes = np.array(due).reshape(-1, 2).T
        rows = times.astype(np.int64) - start
        at_ends = np.cumsum(np.append(self.value, np.bincount(rows, changes, stop - start)))[1:]
        self.value = at_ends[-1]
        before_changes = np.bincount(rows, changes * (times % 1), stop - start)
        return np.maximum(at_ends - before_changes, 0.0).round(12)


def _changes(spells: Iterator[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    """The time and the size of each change, from spells that are each a level and a length in ticks."""
    time = 0.0
    present = 0.0
    for level, length in spells:
        yield time, level - present
        present = level
        time += length


def _chain(factors: list[float], stays: list[float], random: np.random.Generator) -> Iterator[tuple[float, float]]:
    state = int(random.choice(len(stays), p=np.divide(stays, sum(stays))))
    while True:
        yield factors[state], random.exponential(stays[state])
        state = (state + int(random.integers(1, len(stays)))) % len(stays)


def _on_off(
    settings: OnOff, ticks: Callable[[float | str], float], random: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """One source's spells, each a level and a length in ticks."""
    on = ticks(settings.on)
    off = ticks(settings.off)
    shape = settings.shape
    sending_level = (on + off) / on / settings.sources
    is_sending = bool(random.random() < on / (on + off))
    is_first = True
    while True:
        least = (on if is_sending else off) * (shape - 1) / shape
        if is_first:  # what is left of a spell under way, so that the traffic is stationary from the start
            length = least * (1 + random.pareto(shape - 1)) * random.random()
        else:
            length = least * (1 + random.pareto(shape))
        yield sending_level if is_sending else 0.0, length
        is_sending = not is_sending
        is_first = False


@kernel
def _scatter(seed: np.uint64, start: int, counts: Ints, dt: float, times: Floats) -> None:
    """Spread each tick's arrivals over it at random, in order: uniform order statistics, from exponential spacings."""
    first = 0
    for row in range(counts.size):
        count = counts[row]
        if count == 0:
            continue
        key = split_mix(seed, start + row)
        total = exponential(split_mix(key, 0))
        for k in range(count):
            times[unsigned(first + k)] = total
            total += exponential(split_mix(key, k + 1))
        scale = 1.0 / total
        for k in range(count):
            times[unsigned(first + k)] = (start + row + times[unsigned(first + k)] * scale) * dt
        first += count


class ArrivalSource:
    """One run of some arrivals. `recorded` has a log's counts."""

    def __init__(
        self,
        settings: Arrivals,
        name: str,
        timing: Timing,
        replication: Replication,
        recorded: Floats | None = None,
        switching: Switching | None = None,
    ) -> None:
        self.settings = settings
        self.dt = float(timing.dt)
        self.recorded = recorded
        self.counting = replication.streams(f"{name}/counts")
        self.seed = np.uint64(replication.streams.bits(f"{name}/times"))
        self.counted_until = 0.0  # the expected arrivals so far, for regular ones
        self.placed_until = 0.0
        self.drift = None
        if isinstance(settings.rate, Schedule):
            self.drift = Drift(settings.rate, name, timing, replication, switching)

        def ticks(time: float | str) -> float:
            return seconds(time, self.dt) / self.dt

        self.levels: list[_Level] = []
        if bursts := settings.bursts:
            stays = [ticks(bursts.every), ticks(bursts.lasts)]
            self.levels.append(_Level([_chain([1.0, bursts.times], stays, replication.streams(f"{name}/bursts"))]))
        if chain := settings.modulation:
            stays = [*map(ticks, chain.dwell)] * (len(chain.times) // len(chain.dwell))
            self.levels.append(_Level([_chain(chain.times, stays, replication.streams(f"{name}/modulation"))]))
        if on_off := settings.on_off:
            streams = [replication.streams(f"{name}/source {i}") for i in range(on_off.sources)]
            self.levels.append(_Level(_on_off(on_off, ticks, stream) for stream in streams))

    def counts(self, start: int, stop: int) -> tuple[Floats, Floats]:
        """The expected count in each tick, and the count."""
        if self.recorded is not None:
            counts = np.rint(np.nan_to_num(self.recorded[start:stop]))
            counts = np.pad(counts, (0, stop - start - counts.size))
            return counts, counts
        if self.drift:
            expected = np.maximum(self.drift.values(start, stop), 0.0) * self.dt
        else:
            expected = np.full(stop - start, nominal(self.settings.rate or 0.0) * self.dt)
        for cycle in self.settings.cycle:
            since_peak = (np.arange(start, stop) + 0.5) * self.dt - seconds(cycle.peak, self.dt)
            expected *= 1 + cycle.amplitude * np.cos(2 * math.pi * since_peak / seconds(cycle.period, self.dt))
        for level in self.levels:
            expected *= level.means(start, stop)
        if not self.settings.regular:
            return expected, self.counting.poisson(expected).astype(float)
        total = np.cumsum(np.append(self.counted_until, expected))
        self.counted_until = total[-1]
        return expected, np.diff(np.maximum(np.ceil(total - 1e-9), 1))

    def times(self, start: int, expected: Floats, counts: Floats) -> Floats:
        """The moment of each arrival in some consecutive ticks, in seconds. Ask for all ticks, in order."""
        repeats = counts.astype(np.int64)
        if not self.settings.regular or self.recorded is not None:
            times = np.empty(repeats.sum())
            _scatter(self.seed, start, repeats, self.dt, times)
            return times
        ticks = np.repeat(np.arange(start, start + counts.size), repeats)
        total = np.cumsum(np.append(self.placed_until, expected))
        numbers = max(math.ceil(total[0] - 1e-9), 1) + np.arange(ticks.size)
        self.placed_until = total[-1]
        return (ticks + np.maximum(numbers - total[ticks - start], 0) / expected[ticks - start]) * self.dt
