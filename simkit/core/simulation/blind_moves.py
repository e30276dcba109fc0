"""How far a controller may move an input on a reading that has stuck at what may be the end of its range.

A sensor that has failed there reads just as a clipped one does, and any move that would bring a plant back from some
depth drives the plant of a failed sensor that far the other way. So the move is limited to what undoes the largest
load that fits the way in which the reading got there.
"""

import numpy as np

from simkit.compiling.kernels import inlined, outlined
from simkit.methods.reaction_curve import ReactionCurve
from simkit.signals.sensors import Sensors, approach_speed, size_of

# A load is taken to move the output by at most this many times the distance from the set point to the range's end.
HEADROOMS = 12.0
# On the load that the reading's speed shows. The load may still have been growing, and the model may be wrong.
LOAD_MARGIN = 3.0
LEAST_HEADROOMS = 2.0  # a reading that creeps to the end of its range shows no load, and must still be brought back
# On both limits, at the top of the range. Either mistake does less harm if it leaves a temperature, a pressure or a
# level too low, which is also why transmitters are set to fail upscale.
UPSCALE_CREDIT = 2.0
ABRUPT = 0.5  # of the way from the set point; a last move as long as this was cut short, and hides the true speed


@inlined
def _time_constant(reaction: ReactionCurve, i: int, k: int) -> float:
    """That of the path. If it is not known to settle, twice its dead time, which is a PID's integral time."""
    if reaction.time_constant[i, k] < np.inf:
        return float(reaction.time_constant[i, k])
    return float(2.0 * reaction.dead_time[i, k] + 1.0)


@inlined
def _least_gain(sensors: Sensors, reaction: ReactionCurve, i: int, k: int, span: float) -> float:
    """The path's gain. If it is not known to settle, the lesser of two guesses.

    One is the inverse of a PID's gain. By the other, it takes the input's whole span to give the largest reading.
    """
    gain = reaction.rate[i, k] * _time_constant(reaction, i, k)
    if reaction.time_constant[i, k] < np.inf:
        return float(gain)
    return float(min(2.0 * gain, size_of(sensors, i) / span))


@outlined
def plausible_depth(sensors: Sensors, reaction: ReactionCurve, i: int, k: int, setpoint: float) -> float:
    """How far beyond its reading a load may have taken output i, going by the path from input k."""
    headroom = abs(setpoint - sensors.value[i])
    depth = HEADROOMS * headroom
    if abs(sensors.last_move[i]) < ABRUPT * headroom:
        coasting = approach_speed(sensors, i) * _time_constant(reaction, i, k)
        depth = min(depth, max(LOAD_MARGIN * coasting, LEAST_HEADROOMS * headroom))
    return float(UPSCALE_CREDIT * depth if sensors.value[i] > setpoint else depth)


@inlined
def largest_blind_move(
    sensors: Sensors, reaction: ReactionCurve, i: int, k: int, setpoint: float, span: float
) -> float:
    """The move of input k that brings output i back from that depth. It is infinite if the path is not known."""
    if not reaction.rate[i, k] > 0.0:
        return np.inf
    gain = _least_gain(sensors, reaction, i, k, span)
    return float(plausible_depth(sensors, reaction, i, k, setpoint) / gain) if gain > 0.0 else np.inf
