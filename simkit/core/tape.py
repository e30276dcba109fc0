"""What an agent has been told, and what is still on its way. An agent can read only the former."""

from typing import NamedTuple

import numpy as np

from simkit.jit import Floats, Ints, counter, step


class Tape(NamedTuple):
    """The recent delivered values of every signal, each in the slot of its own tick. NaN is missing."""

    values: Floats  # (slots, signals), a ring
    changed: Ints  # (1,): the oldest tick written since the agent last learned


class Mailbox(NamedTuple):
    """Values in flight, in the slot of the tick at which they were sent."""

    values: Floats  # (slots, signals), a ring
    due: Ints  # (slots, signals): the tick of delivery, or -1
    in_flight: Ints  # (1,)


def ring_size(ticks: int) -> int:
    """The power of two that holds this many ticks, so that `slot` is a mask and not a division."""
    return 1 << int(ticks).bit_length()


def new_tape(signals: int, memory: int) -> Tape:
    return Tape(np.full((ring_size(memory), signals), np.nan), counter())


def new_mailbox(signals: int, patience: int) -> Mailbox:
    shape = ring_size(patience), signals
    return Mailbox(np.zeros(shape), np.full(shape, -1), counter())


@step
def slot(ring: np.ndarray, tick: int) -> np.uint64:
    """Where a tick lives in a ring. Being unsigned spares Numba's check for a negative index."""
    return np.uint64(tick & (ring.shape[0] - 1))


@step
def read(tape: Tape, tick: int, signal: int) -> float:
    return tape.values[slot(tape.values, tick), signal]


@step
def write(tape: Tape, tick: int, signal: int, value: float) -> None:
    tape.values[slot(tape.values, tick), signal] = value
    tape.changed[0] = min(tape.changed[0], tick)


@step
def post(mailbox: Mailbox, tape: Tape, now: int, signal: int, value: float, delay: int) -> None:
    """Send this tick's value. Zero delay delivers it at once."""
    write(tape, now, signal, value if delay == 0 else np.nan)
    if delay > 0 and not np.isnan(value):
        mailbox.values[slot(mailbox.due, now), signal] = value
        mailbox.due[slot(mailbox.due, now), signal] = now + delay
        mailbox.in_flight[0] += 1


@step
def deliver(mailbox: Mailbox, tape: Tape, now: int) -> None:
    """Move every value that is due onto the tape."""
    unseen, tick = mailbox.in_flight[0], now
    while unseen > 0:
        at = slot(mailbox.due, tick)
        for signal in range(mailbox.due.shape[1]):
            if mailbox.due[at, signal] >= 0:
                unseen -= 1
                if mailbox.due[at, signal] <= now:
                    write(tape, tick, signal, mailbox.values[at, signal])
                    mailbox.due[at, signal] = -1
                    mailbox.in_flight[0] -= 1
        tick -= 1


@step
def newest(tape: Tape, now: int, signal: int, stride: int) -> int:
    """The latest of the ticks now, now - stride, … that has a value, or -1 if the tape holds none."""
    tick = now
    while tick >= 0 and now - tick < tape.values.shape[0]:
        if not np.isnan(read(tape, tick, signal)):
            return tick
        tick -= stride
    return -1
