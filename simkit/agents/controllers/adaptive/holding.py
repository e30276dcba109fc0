"""The cautious loop that holds a plant while it is tested.

It follows the set point plus what the test signal is expected to do. So it leaves the test alone, and resists the rest:
loads, changes of the set point, and a response that goes further than the test needs.

It is tuned on a rough model, whose sign may yet prove wrong, as that of an inverse response does. So its action is
proportional and bounded, and it removes an offset only from one round of the test to the next.
"""

from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.model import VALVE_NOISE, Model, effective_delay
from simkit.agents.controllers.adaptive.process_filter import DECAY, RATE
from simkit.compiling.fields import Floats, Ints, cell, counter
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.context import Actuators

CAUTION = 4.0  # the loop's response time over the plant's delay: twice what the SIMC rule takes
OUTRUN = 0.3  # of an unstable pole's time constant: the response time that holds it
QUICKEST = 2.0  # delays: the least response time, even for an unstable plant
SMOOTHING = 8.0  # the response time over the time constant of the filter on the error
RESET_SHARE = 0.5  # of the correction, which passes into the base at the end of a round


class HoldingLoop(NamedTuple):
    """Times are in ticks. The loop is open while its gain is 0."""

    gain: Floats
    response_time: Floats
    proven: Ints  # a law has already held the plant with this sign, so the loop may integrate
    rate: Floats  # of the rough model: the output's initial slope for a unit step
    decay: Floats  # one over its time constant
    delay: Floats  # its dead time and its shorter lag
    undelayed: Floats  # the test signal's expected effect, before that delay
    expected: Floats  # and after it
    error: Floats  # smoothed
    correction: Floats  # what the loop is adding to the input
    shifted: Floats  # how far it has moved the base at the ends of rounds


def new_holding_loop() -> HoldingLoop:
    """An open loop."""
    return HoldingLoop(
        gain=cell(),
        response_time=cell(1.0),
        proven=counter(),
        rate=cell(),
        decay=cell(),
        delay=cell(1.0),
        undelayed=cell(),
        expected=cell(),
        error=cell(),
        correction=cell(),
        shifted=cell(),
    )


@inlined
def is_closed(loop: HoldingLoop) -> bool:
    return bool(loop.gain[0] != 0.0)


@inlined
def begin_holding(loop: HoldingLoop, model: Model, sign_known: bool, base: Floats) -> None:
    """Start a test. If a test was held before and the sign is still known, this one is held on the newest model."""
    closes = sign_known and is_closed(loop)
    loop.gain[0] = 0.0
    loop.undelayed[0] = 0.0
    loop.expected[0] = 0.0
    loop.error[0] = 0.0
    loop.correction[0] = 0.0
    loop.shifted[0] = 0.0
    loop.proven[0] = 1 if closes else 0
    if closes:
        tune(loop, model.paths[0], model.noise[0], model.ranges[0], base)


@outlined
def tune(loop: HoldingLoop, paths: Floats, noise: float, input_range: float, base: Floats) -> None:
    """Close the loop on a model, or tune it again. If its sign was wrong, `base` goes back to where it began."""
    delay = effective_delay(paths)
    quiet_time = noise / (VALVE_NOISE * input_range * abs(paths[RATE]))
    time = max(CAUTION * delay, quiet_time)
    if paths[DECAY] < 0.0:
        time = min(time, max(-OUTRUN / paths[DECAY], QUICKEST * delay))
    if loop.gain[0] * paths[RATE] < 0.0:
        shift = -loop.shifted[0]
        loop.proven[0] = 0
    else:
        shift = RESET_SHARE * loop.correction[0]
    base[0] += shift
    loop.shifted[0] += shift
    loop.gain[0] = 1.0 / (paths[RATE] * time)
    loop.response_time[0] = time
    loop.rate[0] = paths[RATE]
    loop.decay[0] = max(paths[DECAY], 0.0)
    loop.delay[0] = delay


@inlined
def effect_of(loop: HoldingLoop, step: float) -> float:
    """About how far a step of the input moves the output within the loop's response time."""
    return float(abs(loop.rate[0] * step) / max(loop.decay[0], 1.0 / loop.response_time[0]))


@inlined
def admit_probe(loop: HoldingLoop, probe: float, swing: float) -> float:
    """As much of the test signal as moves the output by no more than `swing`. The loop will expect its effect."""
    retained = 1.0 / (1.0 + loop.decay[0])
    unbounded = retained * (loop.undelayed[0] + loop.rate[0] * probe)
    loop.undelayed[0] = min(max(unbounded, -swing), swing)
    loop.expected[0] += (loop.undelayed[0] - loop.expected[0]) / loop.delay[0]
    admitted = probe - (unbounded - loop.undelayed[0]) / (retained * loop.rate[0])
    return float(min(max(admitted, min(probe, 0.0)), max(probe, 0.0)))


@inlined
def correct(loop: HoldingLoop, error: float, authority: float, base: Floats, limits: Actuators) -> float:
    """What to add to the input against this `error`, up to `authority`. A proven loop also integrates into `base`."""
    if not np.isnan(error):
        unexpected = error + loop.expected[0]
        loop.error[0] += (unexpected - loop.error[0]) / (1.0 + loop.response_time[0] / SMOOTHING)
        if loop.proven[0] != 0:
            reset = max(loop.decay[0], 1.0 / (4.0 * loop.response_time[0]))  # by the SIMC rule
            integrated = base[0] + loop.gain[0] * reset * loop.error[0]
            base[0] = min(max(integrated, limits.low[0]), limits.high[0])
    loop.correction[0] = min(max(loop.gain[0] * loop.error[0], -authority), authority)
    return float(loop.correction[0])
