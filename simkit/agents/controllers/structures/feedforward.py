"""Feedforward from measured disturbances: a gain, a lead, a lag and a delay for each."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize

from simkit.agents.controllers.design.pid import LOW
from simkit.compiling.fields import Floats, Indices, Setting, indices
from simkit.compiling.kernels import inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Settings
from simkit.core.config.times import Time, seconds
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.methods.linear import LinearModel
from simkit.methods.margins import FREQUENCIES, delayed, frequency_response

MOST_LEAD = 10.0  # times the lag; it is how much the disturbance's noise is amplified
WILD = 4.0  # ranges of the input: no change of a reading counts for more, so a fault code does little harm
FITTED = slice(None, None, 5)  # of the frequencies


class Feedforward(Settings):
    """It adds `gain` (`lead` s + 1) / (`lag` s + 1) times the disturbance to the input, after `delay`."""

    gain: float
    """Input per unit of the disturbance."""
    lead: Time = 0.0
    """It needs a lag."""
    lag: Time = 0.0
    delay: Time = 0.0


class Compensators(NamedTuple):
    """A value for each disturbance. Times are in ticks."""

    signal: Indices
    gain: Setting[Floats]
    kick: Setting[Floats]  # the lead over the lag, less 1
    share: Setting[Floats]  # of the way that the lag goes in a tick
    delay: Setting[Floats]
    largest_change: Setting[Floats]
    readings: Floats  # a ring
    lagged: Floats
    output: Floats  # NaN before the first reading


def new_compensators(paths: Mapping[str, Feedforward], context: Context) -> Compensators:
    rows = [
        [own.gain, *(seconds(time, context.dt) / context.dt for time in (own.lead, own.lag, own.delay))]
        for own in paths.values()
    ]
    gain, lead, lag, delay = np.reshape(rows, (-1, 4)).T.copy()
    for name in np.compress((lead > 0) & (lag == 0), list(paths)):
        raise InputError(
            "is missing, and a lead needs one; give a tenth of the lead or more.", "feedforward", name, "lag"
        )
    if delay.max(initial=0) > limits.DELAY:
        raise InputError(f"has a delay past the limit of {limits.DELAY:,} ticks; shorten it.", "feedforward")
    bounds = context.loop.actuators or unlimited(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        settings = (
            np.where(lag > 0, lead / lag - 1, 0.0),
            -np.expm1(-1 / lag),
            delay,
            WILD * (bounds.high[0] - bounds.low[0]) / np.abs(gain),
        )
    ring = np.zeros((ring_size(int(delay.max(initial=0)) + 1), gain.size))
    return Compensators(indices([*map(context.signals.index, paths)]), gain, *settings, ring, 0 * gain, np.nan * gain)


@inlined
def compensate(paths: Compensators, history: History, now: int) -> float:
    """How much the feedforward changes at this tick."""
    change, ring = 0.0, paths.readings
    for k in range(paths.gain.size):
        reading, last = read(history, now, paths.signal[k]), ring[slot(ring, now - 1), k]
        if np.isnan(paths.output[k]):
            for row in range(len(ring)):
                ring[row, k] = reading
            paths.lagged[k], paths.output[k] = reading, paths.gain[k] * reading
            continue
        step = 0.0 if np.isnan(reading) else min(max(reading - last, -paths.largest_change[k]), paths.largest_change[k])
        ring[slot(ring, now), k], whole = last + step, int(paths.delay[k])
        late = ring[slot(ring, now - whole), k]
        late += (paths.delay[k] - whole) * (ring[slot(ring, now - whole - 1), k] - late)
        output = paths.gain[k] * (late + paths.kick[k] * (late - paths.lagged[k]))
        paths.lagged[k] += paths.share[k] * (late - paths.lagged[k])
        change, paths.output[k] = change + output - paths.output[k], output
    return change


def settings_of(paths: Compensators, dt: float) -> list[Feedforward]:
    with np.errstate(divide="ignore"):
        lags = -dt / np.log1p(-np.minimum(paths.share, 1.0))
    rows = zip(paths.gain, (1 + paths.kick) * lags, lags, dt * paths.delay)
    return [Feedforward(gain=gain, lead=lead, lag=lag, delay=delay) for gain, lead, lag, delay in rows]


def compensator_matrices(paths: Compensators, k: int) -> LinearModel:
    gain, kick, share, (part, whole) = paths.gain[k], paths.kick[k], paths.share[k], math.modf(paths.delay[k])
    A, B = np.array([[0, 0], [share * part, 1 - share]]), np.array([[1], [share * (1 - part)]])
    C, D = gain * np.array([[(1 + kick) * part, -kick]]), gain * np.array([[(1 + kick) * (1 - part)]])
    return delayed(LinearModel(A, B, C, D), int(whole))


def designed_feedforward(context: Context, name: str, moved: int, controller: np.ndarray) -> Feedforward:
    """It cancels a step of the disturbance in the end, and leaves the least squared error meanwhile.

    `controller` is the feedback's response at FREQUENCIES.
    """
    assert context.plant.nominal
    path, frequencies = frequency_response(context.loop_model)[:, 0, moved], FREQUENCIES[FITTED]
    pushed = frequency_response(context.plant.nominal)[:, 0, context.inputs.index(name)] * np.exp(
        -1j * FREQUENCIES * context.links.link_delay
    )
    ideal = (-pushed / path)[FITTED]
    if abs(ideal[0]) > 1.1 * abs(pushed[LOW] / path[LOW]):
        raise InputError(f"cannot cancel {name}: its effect keeps growing, and that of the input does not.")
    gain, z = float(ideal[0].real), np.exp(1j * frequencies)
    weights = np.abs(path / (1 + path * controller))[FITTED] / np.abs(z - 1) * np.sqrt(np.gradient(frequencies))
    weights /= np.linalg.norm(weights * ideal) + 1e-300

    def errors(log_lag: float, delay: float) -> tuple[np.ndarray, float]:
        """With the best lead."""
        late = gain * weights * z ** -math.floor(delay) * (1 + delay % 1 * (1 / z - 1))
        left, kicked = weights * ideal - late, late * (z - 1) / (z - math.exp(-math.exp(-log_lag)))
        kick = float(np.clip(np.vdot(kicked, left).real / (np.vdot(kicked, kicked).real + 1e-300), -1, MOST_LEAD - 1))
        return left - kick * kicked, kick

    phase = -np.unwrap(np.angle(ideal * (gain or 1.0)))
    longest = float(np.clip((phase / frequencies)[frequencies < 0.5].max(), 1.0, limits.DELAY))
    starts = [(lag, delay) for lag in np.linspace(-1, 9, 21) for delay in np.linspace(0, longest, 16)]
    start = min(starts, key=lambda own: np.linalg.norm(errors(*own)[0]))
    log_lag, delay = optimize.least_squares(
        lambda x: errors(*x)[0].view(float), start, bounds=([-2, 0], [14, limits.DELAY]), method="dogbox"
    ).x
    lag = math.exp(log_lag) * context.dt
    return Feedforward(gain=gain, lead=(1 + errors(log_lag, delay)[1]) * lag, lag=lag, delay=delay * context.dt)
