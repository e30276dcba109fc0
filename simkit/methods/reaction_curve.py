"""The process reaction curve: a plant's step response, summed up by a dead time, a rate and a time constant."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined
from simkit.methods.linear import LinearModel

SAMPLES_PER_STRIDE = 64  # of a step response, after which the time between samples doubles
TIME_CONSTANTS = 5.0  # of the slowest mode, over which a step response is followed
LONGEST_TIME_CONSTANT = 1e5  # ticks; a slower mode counts as an integrator
STEEP = 0.9  # of the greatest slope. The tangent is drawn where that is first reached, as an integrator keeps it.
STILL_RISING = 0.5  # of the greatest slope, at the end of a response that never settles
SETTLED = 0.95  # of its final value, beyond which a response is taken to be over


class ReactionCurve(NamedTuple):
    """Ziegler and Nichols' tangent to each step response. The arrays are (outputs, inputs), and times are in ticks."""

    dead_time: Floats  # the apparent one, at which the tangent leaves the axis
    rate: Floats  # the size of the tangent's slope for a unit step, or NaN if nothing is known of the path
    time_constant: Floats  # infinite if the response is not known to settle
    direction: Floats  # the sign of the response
    guessed: Ints  # 1 if the path is only that of the slowest plant which a PID's settings would suit


def unknown_reaction(outputs: int, inputs: int) -> ReactionCurve:
    """A curve that says nothing of any path."""
    shape = (outputs, inputs)
    return ReactionCurve(
        dead_time=np.zeros(shape),
        rate=np.full(shape, np.nan),
        time_constant=np.full(shape, np.inf),
        direction=np.ones(shape),
        guessed=np.zeros(shape, np.int64),
    )


def step_responses(model: LinearModel) -> tuple[Floats, Floats]:
    """Unit step responses of a discrete system, sampled ever more coarsely until its slowest mode has played out.

    Returns
    -------
    ticks : (samples,) array
    responses : (samples, outputs, inputs) array
    """
    with np.errstate(divide="ignore"):
        decay_rates = -np.log(np.abs(np.linalg.eigvals(model.A)))
    moving_rates = decay_rates[np.abs(decay_rates) > 1 / LONGEST_TIME_CONSTANT]
    if (moving_rates < 0).any():  # an unstable response is followed until it has grown by a factor of e
        duration = -1 / moving_rates.min()
    else:
        duration = TIME_CONSTANTS / moving_rates.min(initial=np.inf)
    last_tick = len(model.A) + duration  # a dead time is a chain of states

    transition = model.A
    forcing = model.B
    state = np.zeros(model.B.shape)
    stride = 1
    ticks = [0]
    responses = [np.zeros(model.D.shape)]
    while ticks[-1] <= last_tick:
        state = transition @ state + forcing
        ticks.append(ticks[-1] + stride)
        responses.append(model.C @ state + model.D)
        if len(ticks) % SAMPLES_PER_STRIDE == 0:
            forcing = transition @ forcing + forcing
            transition = transition @ transition
            stride *= 2
    return np.array(ticks, dtype=float), np.array(responses)


def reaction_curve(model: LinearModel) -> ReactionCurve:
    """The reaction curve of each path of a discrete system. A path with no effect has a rate of 0."""
    ticks, responses = step_responses(model)
    curve = unknown_reaction(*model.D.shape)
    for path in np.ndindex(model.D.shape):
        response = responses[:, path[0], path[1]]
        curve.direction[path] = np.sign(response[np.abs(response).argmax()])
        response = response * curve.direction[path]
        slopes = np.diff(response) / np.diff(ticks)
        rate = slopes.max()
        curve.rate[path] = rate
        if not rate > 0:
            continue
        steep = np.argmax(slopes >= STEEP * rate)
        curve.dead_time[path] = max(ticks[steep] - response[steep] / rate, 0.0)
        if slopes[-1] < STILL_RISING * rate:
            curve.time_constant[path] = response.max() / rate
    return curve


@inlined
def time_to_move(curve: ReactionCurve, output: int, k: int, step: float, distance: float) -> float:
    """Ticks after the dead time until a step of input k has moved the output this far, or as far as it will go."""
    ramp_time = distance / (curve.rate[output, k] * step)
    time_constant = curve.time_constant[output, k]
    if time_constant == np.inf:
        return float(ramp_time)
    return float(-time_constant * math.log1p(-min(ramp_time / time_constant, SETTLED)))
