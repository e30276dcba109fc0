"""Failures and shifts: a SimPy process that gives the engine its orders."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import simpy
from pydantic import Field
from simpy.events import ProcessGenerator

from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Settings
from simkit.core.config.times import DAY, Span, Time, seconds

NOTICE = 64  # ticks; nothing in a run can change an outage, so the process wakes once for all that are this near
SHORTEST_CALM = 1e-3  # of a tick, between two random failures

Spell = tuple[float, float]  # from and until, in seconds


class Change(NamedTuple):
    """The beginning or the end of a spell."""

    time: float
    subject: int  # the number of whatever the spell belongs to
    sign: int  # 1 as it begins, and -1 as it ends


class Failures(Settings):
    """Spells in which servers take no new customer. They are billed meanwhile."""

    every: Span | None = None
    """The mean time from a repair to the next random failure."""
    repair: Span = "1min"
    """The mean length of one."""
    down: list[tuple[Time, Time]] = []
    """Failures at known times, each `[from, until]`."""
    servers: int | None = Field(None, ge=1, le=limits.SERVERS)
    """How many fail. By default, all."""


class Shift(Settings):
    """Servers who join a station for a spell, on top of those that a controller orders."""

    at: Time
    """When it first begins."""
    until: Time
    """When it first ends. If that is before `at`, it runs over the end of the period, as a night shift does."""
    every: Span = DAY
    """The period with which it recurs. By default, a day."""
    servers: int = Field(ge=-limits.SERVERS, le=limits.SERVERS)
    """How many join. A negative number is a break."""

    def check(self, dt: float) -> None:
        period = seconds(self.every, dt)
        if period < dt:
            raise InputError("is shorter than a tick; lengthen it, or shorten `dt`.", "every")
        if abs(seconds(self.until, dt) - seconds(self.at, dt)) > period:
            raise InputError("is more than a period from `at`; lengthen `every`.", "until")

    def spells(self, dt: float) -> Iterator[Spell]:
        begin = seconds(self.at, dt)
        end = seconds(self.until, dt)
        period = seconds(self.every, dt)
        if end < begin:
            begin -= period
        for turn in itertools.count():
            yield max(begin + turn * period, 0.0), end + turn * period


def known_spells(down: Sequence[tuple[float | str, float | str]], dt: float) -> list[list[Spell]]:
    """Each is a sequence of its own, since they may overlap."""
    spells = [(seconds(begin, dt), seconds(end, dt)) for begin, end in down]
    return [[(begin, max(begin, end))] for begin, end in spells]


def random_spells(every: float | str, repair: float | str, dt: float, random: np.random.Generator) -> Iterator[Spell]:
    calm = max(seconds(every, dt), SHORTEST_CALM * dt)
    length = seconds(repair, dt)
    end = 0.0
    while True:
        begin = end + random.exponential(calm)
        end = begin + random.exponential(length)
        yield begin, end


def _changes(subject: int, spells: Iterable[Spell]) -> Iterator[Change]:
    for begin, end in spells:
        yield Change(begin, subject, 1)
        yield Change(end, subject, -1)


def announce(
    clock: simpy.Environment,
    dt: float,
    sequences: Sequence[tuple[int, Iterable[Spell]]],
    act: Callable[[list[Change]], None],
) -> ProcessGenerator:
    """Tell `act` of each change, in order of time, before the engine runs the tick in which it falls."""
    changes = heapq.merge(*itertools.starmap(_changes, sequences), key=lambda change: change.time)
    change = next(changes, None)
    while change:
        tick = math.floor(change.time / dt)
        yield clock.timeout(max(tick * dt - clock.now, 0.0))
        due = [change]
        change = next(changes, None)
        while change and change.time < (tick + NOTICE) * dt:
            due.append(change)
            change = next(changes, None)
        act(due)
