"""Telling a wild reading from a real jump, for filters and controllers alike.

A reading that is far from what was expected is set aside. If the next ones bear it out, it was a jump, and they are
believed. The wilder it is, the more of them that takes.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined
from simkit.interfaces.history import slot

WILD = 6.0  # deviations; Gaussian noise passes it twice in a billion readings
FIRST_WIDENING = 50.0  # of that bound at the first reading, when the usual error is not yet known
PERSISTENCE = 2.0  # errors run on after a jump, so this multiple of the last one is no surprise
MEMORY = 100.0  # readings, over which the usual error is taken
CLIPPED = 3.0  # deviations, at most, that one error counts for in that; more while the memory is still filling


class Gate(NamedTuple):
    """A value for each output."""

    usual: Floats  # the root mean square of the errors
    last_error: Floats  # of the last reading that was believed
    last_value: Floats  # believed or not
    believed: Floats  # how many
    repeating: Floats  # the share of those that equalled the one before
    suspects: Floats  # how many in turn have been set aside, with the sign of their errors


def new_gate(outputs: int) -> Gate:
    return Gate(
        usual=np.zeros(outputs),
        last_error=np.zeros(outputs),
        last_value=np.zeros(outputs),
        believed=np.zeros(outputs),
        repeating=np.zeros(outputs),
        suspects=np.zeros(outputs),
    )


@inlined
def nearest_turn(angle: float, near: float, turn: float) -> float:
    """Move an angle by whole turns, as near to another as it can be. A `turn` of 0 marks a signal that is no angle."""
    if not turn or np.isnan(near):
        return angle
    return angle - turn * np.rint((angle - near) / turn)


@inlined
def _bound(gate: Gate, k: int, deviation: float) -> float:
    widening = 1.0 + FIRST_WIDENING / (gate.believed[k] + 1.0) ** 2
    return WILD * widening * max(gate.usual[k], deviation) + PERSISTENCE * abs(gate.last_error[k])


@inlined
def _believe(gate: Gate, k: int, error: float, deviation: float, is_repeat: bool) -> None:
    """Let a reading count towards the usual error, and towards how often the sensor repeats itself."""
    weight = 1.0 / min(gate.believed[k] + 1.0, MEMORY)
    spread = max(gate.usual[k], deviation)
    counted_error = min(abs(error), CLIPPED * spread * MEMORY * weight) if spread else abs(error)
    gate.usual[k] = math.sqrt((1.0 - weight) * gate.usual[k] ** 2 + weight * counted_error * counted_error)
    repeat = 1.0 if is_repeat else 0.0
    gate.repeating[k] += weight * (repeat - gate.repeating[k])
    gate.last_error[k] = error
    gate.suspects[k] = 0.0
    gate.believed[k] += 1.0


@inlined
def admits(gate: Gate, k: int, value: float, error: float, deviation: float, allowance: float, size: float) -> bool:
    """Judge output k's next reading by its `error`, which a model may expect to have this `deviation`.

    No error within the `allowance` is wild, and one within the signal's `size` needs only one more reading. A fault
    code repeats itself, so a repeat bears a reading out only as far as this sensor is given to repeating.
    """
    is_repeat = value == gate.last_value[k]
    gate.last_value[k] = value
    bound = max(_bound(gate, k, deviation), allowance)
    if abs(error) > bound > 0.0:
        is_on_the_same_side = gate.suspects[k] * error > 0.0
        witnesses = abs(gate.suspects[k]) if is_on_the_same_side else 0.0
        witnesses += gate.repeating[k] if is_repeat and witnesses else 1.0
        decades_out = math.log10(abs(error) / max(bound, size))
        if witnesses < 1.0 + max(decades_out, 0.5):
            gate.suspects[k] = math.copysign(witnesses, error)
            return False
    _believe(gate, k, error, deviation, is_repeat)
    return True


class RevisedGate(NamedTuple):
    """For a filter, which takes ticks in again when a value comes late."""

    gate: Gate
    screened: bool  # a controller has already set aside the repeats that are faults, so the others are true
    verdicts: Ints  # (slots, outputs), a ring: one more than the tick that was judged, and negative if it was refused


def new_revised_gate(outputs: int, slots: int, screened: bool) -> RevisedGate:
    return RevisedGate(gate=new_gate(outputs), screened=screened, verdicts=np.zeros((slots, outputs), np.int64))


@inlined
def admits_at(revised: RevisedGate, tick: int, k: int, value: float, error: float, deviation: float) -> bool:
    """As `admits`. Each tick counts once, and one that was refused gets in later only if it is no longer wild."""
    at = slot(revised.verdicts, tick)
    if abs(revised.verdicts[at, k]) == tick + 1:
        return bool(revised.verdicts[at, k] > 0 or abs(error) <= WILD * max(revised.gate.usual[k], deviation))
    if revised.screened:
        revised.gate.last_value[k] = np.nan
    admitted = admits(revised.gate, k, value, error, deviation, 0.0, 0.0)
    revised.verdicts[at, k] = tick + 1 if admitted else -tick - 1
    return admitted
