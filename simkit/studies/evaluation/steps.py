"""Overshoot and settling time, from the steps of a set point as a run goes on."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined

BAND = 0.02  # of a step: the usual definition of settling
NOISE_BAND = 4.0  # standard deviations, which Gaussian noise passes once in 16,000 ticks
WIDEST_BAND = 0.5  # of a step; one that is lost in its noise has no settling time
LEAST_FIRST_STEP = 1e-3  # of the set point; a plant that starts nearer than this starts at it
LEAST_STAY = 10  # ticks in the band before a step is done with


class Steps(NamedTuple):
    """The step that each output is following."""

    noise_sd: Floats
    setpoint: Floats  # the last one, or NaN
    last_change: Floats  # of the set point, from the tick before
    size: Floats  # 0 if there is no step in hand
    overshoot: Floats  # the furthest so far, as a share of the size
    began: Ints
    segment: Ints  # of the run, in which it began
    newest: Ints
    last_outside: Ints  # the last tick outside the band
    longest_stay: Ints  # in the band, before then


def new_steps(first_outputs: Floats, noise_sd: Floats) -> Steps:
    count = first_outputs.size
    return Steps(
        noise_sd=noise_sd,
        setpoint=first_outputs.copy(),
        last_change=np.zeros(count),
        size=np.zeros(count),
        overshoot=np.zeros(count),
        began=np.zeros(count, np.int64),
        segment=np.zeros(count, np.int64),
        newest=np.zeros(count, np.int64),
        last_outside=np.zeros(count, np.int64),
        longest_stay=np.zeros(count, np.int64),
    )


@inlined
def _band(steps: Steps, output: int) -> float:
    return max(BAND * abs(steps.size[output]), NOISE_BAND * steps.noise_sd[output])


@inlined
def settling_ticks(steps: Steps, output: int) -> float:
    """An output that has stayed in the band no longer than it did before is only passing through, and never settles."""
    if _band(steps, output) > WIDEST_BAND * abs(steps.size[output]):
        return np.nan
    earlier_stay = steps.longest_stay[output]
    needed_stay = earlier_stay + 1 if earlier_stay > 0 else 0
    if steps.newest[output] - steps.last_outside[output] <= needed_stay:
        return np.inf
    return float(steps.last_outside[output] + 1 - steps.began[output])


@inlined
def setpoint_change(steps: Steps, output: int, tick: int, value: float, setpoint: float) -> float:
    """Since the last tick. At the first, a set point away from where the plant starts is a step."""
    before = value if np.isnan(steps.setpoint[output]) else steps.setpoint[output]
    if tick == 0 and abs(setpoint - before) <= LEAST_FIRST_STEP * abs(setpoint):
        return 0.0
    return setpoint - before


@inlined
def begin_step(steps: Steps, output: int, tick: int, segment: int, size: float) -> None:
    steps.size[output] = size
    steps.overshoot[output] = 0.0
    steps.began[output] = tick
    steps.segment[output] = segment
    steps.last_outside[output] = tick - 1
    steps.longest_stay[output] = 0


@inlined
def follow_step(steps: Steps, output: int, tick: int, error: float) -> bool:
    """Returns whether it has stayed in the band for twice as long as it took, so that a later load does not count."""
    steps.overshoot[output] = max(steps.overshoot[output], error / steps.size[output])
    steps.newest[output] = tick
    if abs(error) > _band(steps, output):
        stay = tick - 1 - steps.last_outside[output]
        steps.longest_stay[output] = max(steps.longest_stay[output], stay)
        steps.last_outside[output] = tick
    approach = steps.last_outside[output] - steps.began[output]
    return bool(tick - steps.last_outside[output] > 2 * approach + LEAST_STAY)
