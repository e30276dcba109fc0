"""What the agents have been told, and what is still on its way. An agent can read only the former."""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter, unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.core.config.timebase import TimeBase


class History(NamedTuple):
    """The recent delivered values of every signal, each in the slot of its own tick. NaN is missing."""

    values: Floats  # (slots, signals), a ring
    changed: Ints  # (1,): the oldest tick written since the agents last learned
    event: Scratch[Ints]  # (1,): a block sets this to stop the loop at the end of the tick
    clock_ticks: Setting[Ints]  # when the local clock changes, in order
    clock_shifts: Setting[Floats]  # and how many ticks it is ahead from then on


class InFlight(NamedTuple):
    """Values that have been sent and not yet delivered, in the slot of the tick at which they were sent."""

    values: Floats  # (slots, signals), a ring
    due: Ints  # (slots, signals): the tick of delivery, or -1
    pending: Ints  # (1,)


def ring_size(ticks: int) -> int:
    """The power of two that holds this many ticks, so that `slot` is a mask and not a division."""
    return 1 << int(ticks).bit_length()


class ClockTable(TypedDict):
    """The fields of a history that tell the local clock."""

    clock_ticks: Ints
    clock_shifts: Floats


def clock_table(time: TimeBase) -> ClockTable:
    ticks, seconds = np.reshape(time.clock_changes(), (-1, 2)).T
    return {"clock_ticks": ticks.astype(np.int64), "clock_shifts": seconds / time.dt}


def new_history(signals: int, memory: int, time: TimeBase = TimeBase()) -> History:  # noqa: B008 - it is frozen
    return History(np.full((ring_size(memory), signals), np.nan), counter(), counter(), **clock_table(time))


def new_in_flight(signals: int, max_delay: int) -> InFlight:
    shape = ring_size(max_delay), signals
    return InFlight(np.zeros(shape), np.full(shape, -1), counter())


@inlined
def clock_shift(history: History, tick: int) -> float:
    """How many ticks the local clock is ahead of one that has run evenly since tick 0."""
    low = 0
    high = history.clock_ticks.size
    while low < high:
        middle = (low + high) // 2
        if history.clock_ticks[middle] <= tick:
            low = middle + 1
        else:
            high = middle
    return history.clock_shifts[low - 1] if low else 0.0


@inlined
def season_point(history: History, tick: int, period: int, local: bool) -> int:
    """A tick's place in a cycle. Days and weeks are `local`, and follow the clock."""
    return (tick + math.floor(clock_shift(history, tick) + 0.5) if local else tick) % period


@inlined
def slot(ring: np.ndarray, tick: int) -> int:
    """Where a tick lives in a ring."""
    return unsigned(tick & (ring.shape[0] - 1))


@inlined
def read(history: History, tick: int, signal: int) -> float:
    return history.values[slot(history.values, tick), signal]


@inlined
def write(history: History, tick: int, signal: int, value: float) -> None:
    history.values[slot(history.values, tick), signal] = value
    history.changed[0] = min(history.changed[0], tick)


@inlined
def post(in_flight: InFlight, history: History, now: int, signal: int, value: float, delay: int) -> None:
    """Send this tick's value. Zero delay delivers it at once."""
    write(history, now, signal, value if delay == 0 else np.nan)
    if delay > 0 and not np.isnan(value):
        in_flight.values[slot(in_flight.due, now), signal] = value
        in_flight.due[slot(in_flight.due, now), signal] = now + delay
        in_flight.pending[0] += 1


@inlined
def deliver(in_flight: InFlight, history: History, now: int) -> None:
    """Move every value that is due into the history."""
    if in_flight.pending[0]:
        _deliver(in_flight, history, now)


@outlined
def _deliver(in_flight: InFlight, history: History, now: int) -> None:
    unseen = in_flight.pending[0]
    tick = now
    while unseen > 0:
        at = slot(in_flight.due, tick)
        for signal in range(in_flight.due.shape[1]):
            if in_flight.due[at, signal] >= 0:
                unseen -= 1
                if in_flight.due[at, signal] <= now:
                    write(history, tick, signal, in_flight.values[at, signal])
                    in_flight.due[at, signal] = -1
                    in_flight.pending[0] -= 1
        tick -= 1


@inlined
def newest(history: History, now: int, signal: int, stride: int) -> int:
    """The latest of the ticks now, now - stride, … that has a value, or -1 if the history holds none."""
    tick = now
    while tick >= 0 and now - tick < history.values.shape[0]:
        if not np.isnan(read(history, tick, signal)):
            return tick
        tick -= stride
    return -1
