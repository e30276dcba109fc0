"""Feedforward from measured disturbances: a gain, a lead, a lag and a delay for each."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from simkit.agents.controllers.design.pid import LEVEL, LOW
from simkit.compiling.fields import Floats, Indices, Setting, indices
from simkit.compiling.kernels import inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Settings
from simkit.core.config.times import Time, seconds
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.methods.dense import TINY
from simkit.methods.linear import LinearModel
from simkit.methods.margins import FREQUENCIES, delayed, frequency_response

MOST_LEAD = 10.0  # times the lag; it is how much the disturbance's noise is amplified
WILD = 4.0  # ranges of the input: no change of a reading counts for more, so a fault code does little harm
FITTED = slice(None, None, 5)  # of the frequencies
DELAY_BAND = 0.5  # radians a tick, up to which the ideal compensator's phase shows how long a delay may be
LOG_LAG_BOUNDS = (-2, 14)
FIRST_DELAYS = 16  # from which it may start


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


# The logarithms of a lag in ticks: those from which the fit may start, and its bounds.
FIRST_LOG_LAGS = np.linspace(-1, 9, 21)


def new_compensators(paths: Mapping[str, Feedforward], context: Context) -> Compensators:
    """Compensators that have had no reading yet."""

    def in_ticks(key: str) -> Floats:
        return np.array([seconds(getattr(path, key), context.dt) / context.dt for path in paths.values()])

    gain = np.array([path.gain for path in paths.values()])
    lead = in_ticks("lead")
    lag = in_ticks("lag")
    delay = in_ticks("delay")
    for k, name in enumerate(paths):
        if lead[k] > 0 and lag[k] == 0:
            cure = "give a tenth of the lead or more"
            raise InputError(f"is missing, and a lead needs one; {cure}.", "feedforward", name, "lag")
    longest_delay = delay.max(initial=0)
    if longest_delay > limits.DELAY:
        raise InputError(f"has a delay past the limit of {limits.DELAY:,} ticks; shorten it.", "feedforward")

    bounds = context.loop.actuators or unlimited(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        kick = np.where(lag > 0, lead / lag - 1, 0.0)
        share = -np.expm1(-1 / lag)
        largest_change = WILD * (bounds.high[0] - bounds.low[0]) / np.abs(gain)
    return Compensators(
        signal=indices([context.signals.index(name) for name in paths]),
        gain=gain,
        kick=kick,
        share=share,
        delay=delay,
        largest_change=largest_change,
        readings=np.zeros((ring_size(int(longest_delay) + 1), gain.size)),
        lagged=np.zeros(gain.size),
        output=np.full(gain.size, np.nan),
    )


@inlined
def _start(paths: Compensators, k: int, reading: float) -> None:
    """Put a compensator at rest at its first reading."""
    for row in range(len(paths.readings)):
        paths.readings[row, k] = reading
    paths.lagged[k] = reading
    paths.output[k] = paths.gain[k] * reading


@inlined
def _delayed_reading(paths: Compensators, k: int, now: int) -> float:
    """Interpolated between two ticks."""
    ring = paths.readings
    whole_ticks = int(paths.delay[k])
    newer = ring[slot(ring, now - whole_ticks), k]
    older = ring[slot(ring, now - whole_ticks - 1), k]
    return float(newer + (paths.delay[k] - whole_ticks) * (older - newer))


@inlined
def compensate(paths: Compensators, history: History, now: int) -> float:
    """Return how much the feedforward changes at this tick. A missing reading is taken to be as the last."""
    ring = paths.readings
    change = 0.0
    for k in range(paths.gain.size):
        reading = read(history, now, paths.signal[k])
        if np.isnan(paths.output[k]):
            _start(paths, k, reading)
            continue
        last = ring[slot(ring, now - 1), k]
        step = 0.0 if np.isnan(reading) else min(max(reading - last, -paths.largest_change[k]), paths.largest_change[k])
        ring[slot(ring, now), k] = last + step
        late = _delayed_reading(paths, k, now)
        output = paths.gain[k] * (late + paths.kick[k] * (late - paths.lagged[k]))
        paths.lagged[k] += paths.share[k] * (late - paths.lagged[k])
        change = change + output - paths.output[k]
        paths.output[k] = output
    return change


def settings_of(paths: Compensators, dt: float) -> list[Feedforward]:
    with np.errstate(divide="ignore"):
        lags = -dt / np.log1p(-np.minimum(paths.share, 1.0))
    rows = zip(paths.gain, (1 + paths.kick) * lags, lags, dt * paths.delay)
    return [Feedforward(gain=gain, lead=lead, lag=lag, delay=delay) for gain, lead, lag, delay in rows]


def compensator_matrices(paths: Compensators, k: int) -> LinearModel:
    """Compensator k as a linear system. Its states are the last reading and the lag's output."""
    gain = paths.gain[k]
    kick = paths.kick[k]
    share = paths.share[k]
    fraction, whole_ticks = math.modf(paths.delay[k])
    A = np.array([[0, 0], [share * fraction, 1 - share]])
    B = np.array([[1], [share * (1 - fraction)]])
    C = gain * np.array([[(1 + kick) * fraction, -kick]])
    D = gain * np.array([[(1 + kick) * (1 - fraction)]])
    return delayed(LinearModel(A, B, C, D), int(whole_ticks))


def _fitted_lead_lag(ideal: np.ndarray, weights: Floats, dt: float) -> Feedforward:
    """The compensator nearest to an `ideal` frequency response, by weighted least squares, with its static gain."""
    frequencies = FREQUENCIES[FITTED]
    z = np.exp(1j * frequencies)
    gain = float(ideal[0].real)

    def errors_and_kick(log_lag: float, delay: float) -> tuple[np.ndarray, float]:
        """The errors are linear in the kick, so its best value is found directly."""
        delayed_gain = gain * weights * z ** -math.floor(delay) * (1 + delay % 1 * (1 / z - 1))
        residual = weights * ideal - delayed_gain
        kick_effect = delayed_gain * (z - 1) / (z - math.exp(-math.exp(-log_lag)))
        best_kick = np.vdot(kick_effect, residual).real / (np.vdot(kick_effect, kick_effect).real + TINY)
        kick = float(np.clip(best_kick, -1, MOST_LEAD - 1))
        return residual - kick * kick_effect, kick

    def errors(point: Sequence[float]) -> np.ndarray:
        return errors_and_kick(*point)[0]

    starting_in_phase = ideal * gain if gain else ideal
    phase_lag = -np.unwrap(np.angle(starting_in_phase))
    phase_delays = (phase_lag / frequencies)[frequencies < DELAY_BAND]
    longest_delay = float(np.clip(phase_delays.max(), 1.0, limits.DELAY))
    starts = itertools.product(FIRST_LOG_LAGS, np.linspace(0, longest_delay, FIRST_DELAYS))
    start = min(starts, key=lambda point: np.linalg.norm(errors(point)))
    bounds = ([LOG_LAG_BOUNDS[0], 0], [LOG_LAG_BOUNDS[1], limits.DELAY])
    fit = optimize.least_squares(lambda point: errors(point).view(float), start, bounds=bounds, method="dogbox")
    log_lag, delay = fit.x
    _, kick = errors_and_kick(log_lag, delay)
    lag = math.exp(log_lag) * dt
    return Feedforward(gain=gain, lead=(1 + kick) * lag, lag=lag, delay=delay * dt)


def designed_feedforward(context: Context, name: str, moved: int, controller: np.ndarray) -> Feedforward:
    """The compensator that cancels a step of the disturbance in the end, and leaves the least squared error meanwhile.

    `controller` is the feedback's response at FREQUENCIES.
    """
    assert context.plant.nominal
    input_path = frequency_response(context.loop_model)[:, 0, moved]
    link_delay = np.exp(-1j * FREQUENCIES * context.links.link_delay)
    disturbance_path = frequency_response(context.plant.nominal)[:, 0, context.inputs.index(name)] * link_delay
    ideal = -disturbance_path / input_path
    if abs(ideal[0]) > LEVEL * abs(ideal[LOW]):
        raise InputError(f"cannot cancel {name}: its effect keeps growing, and that of the input does not.")

    frequencies = FREQUENCIES[FITTED]
    load_response = np.abs(input_path / (1 + input_path * controller))[FITTED]
    weights = load_response / np.abs(np.exp(1j * frequencies) - 1) * np.sqrt(np.gradient(frequencies))  # of a step
    weights /= np.linalg.norm(weights * ideal[FITTED]) + TINY
    return _fitted_lead_lag(ideal[FITTED], weights, context.dt)
