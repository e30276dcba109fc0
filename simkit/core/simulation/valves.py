"""What stands between a controller's commands and the plant: a relay, friction, a lag and a curve."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined
from simkit.methods.process import Curve, along_curve, stem_position


class Curves(NamedTuple):
    """A table for each of some signals."""

    points: Floats  # (signals, most points)
    values: Floats


def new_curves(curves: list[Curve]) -> Curves:
    """Short tables are made as long as the longest, by points further along their last piece."""
    width = max((len(curve.points) for curve in curves), default=2)
    points = np.zeros((len(curves), width))
    for row, curve in zip(points, curves):
        row[:] = np.append(curve.points, curve.points[-1] + np.ptp(curve.points) * np.arange(1, width))[:width]
    return Curves(points, np.reshape([curve(row) for row, curve in zip(points, curves)], points.shape))


class Relays(NamedTuple):
    """Times are in whole ticks. A valve whose period is 0 is no relay."""

    period: Floats
    least_on: Floats
    least_off: Floats
    low: Floats
    high: Floats
    age: Floats  # of this period
    on_time: Floats  # in this period
    owed: Floats  # time that was asked for and has not been given


@inlined
def _on_time(relays: Relays, k: int, command: float) -> None:
    """Turn a command into the ticks for which a relay is on in this period."""
    period = relays.period[k]
    duty = (command - relays.low[k]) / (relays.high[k] - relays.low[k])
    wanted = period * min(max(duty, 0.0), 1.0)
    if 0.0 < wanted < period:  # a command at a limit settles any debt
        wanted += relays.owed[k]
    given = min(max(np.rint(wanted), 0.0), period)
    if period - relays.least_off[k] < given < period:
        given = period - relays.least_off[k]
    if given < relays.least_on[k]:
        given = 0.0
    relays.on_time[k] = given
    relays.owed[k] = wanted - given


@inlined
def switched(relays: Relays, k: int, command: float) -> float:
    """Pulse-width modulation. The command is read at the start of each period."""
    if relays.age[k] == 0.0:
        _on_time(relays, k, command)
    is_on = relays.age[k] < relays.on_time[k]
    relays.age[k] = (relays.age[k] + 1.0) % relays.period[k]
    return float(relays.high[k] if is_on else relays.low[k])


class Valves(NamedTuple):
    """Each array has an entry for each input that a controller moves, or none at all. Times are in ticks."""

    relays: Relays
    stiction: Floats
    backlash: Floats
    lag: Floats
    curves: Curves
    play: Floats  # the command, after the backlash
    stem: Floats  # after the stiction
    opening: Floats  # after the lag


NO_VALVES = Valves(Relays(*np.zeros((8, 0))), *np.zeros((3, 0)), new_curves([]), *np.zeros((3, 0)))  # type: ignore


@inlined
def flow(valves: Valves, k: int, opening: float) -> float:
    return along_curve(valves.curves.points[k], valves.curves.values[k], opening)


@inlined
def through_valve(valves: Valves, k: int, command: float) -> float:
    """Move valve k for a tick, and return its mean flow."""
    if valves.relays.period[k]:
        command = switched(valves.relays, k, command)
    play, stem = stem_position(valves.play[k], valves.stem[k], command, valves.stiction[k], valves.backlash[k])
    remaining = valves.opening[k] - stem
    pole = math.exp(-1.0 / valves.lag[k])
    valves.play[k] = play
    valves.stem[k] = stem
    valves.opening[k] = stem + pole * remaining
    return flow(valves, k, stem + remaining * valves.lag[k] * (1.0 - pole))
