"""A loop's own duty, replayed: the set point and the disturbance that its log shows, under any controller."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from simkit.compiling.fields import Floats
from simkit.methods.margins import FREQUENCIES, single_loop_margins
from simkit.methods.noise import cosine_frequencies, fit_noise
from simkit.methods.pid_tuning import pid_response
from simkit.methods.process import Process
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.records import segments_of
from simkit.tools.identify.summary import PidSettings
from simkit.tools.loops.stretches import Kind

FEWEST_TICKS = 100
MOST_TICKS = 10_000
TRAVEL_EXPONENT = 0.5  # a controller with seven times the usual valve travel must halve the error


class Replay(NamedTuple):
    """One stretch in automatic. The output is the disturbance, plus the response to the input's changes."""

    process: Process
    setpoint: Floats
    disturbance: Floats  # at the output, without the sensor's noise
    first_input: float
    noise_sd: float
    dt: float


class Performance(NamedTuple):
    """Of a controller on a replay."""

    rms_error: float
    valve_travel: float

    def cost(self, usual_travel: float) -> float:
        """Return the error, raised for wear of the valve. The contest ranks by the same figure."""
        return float(self.rms_error * (1 + self.valve_travel / usual_travel) ** TRAVEL_EXPONENT)


def cost_expression(usual_travel: float) -> str:
    """Return `Performance.cost` as a scenario's metric."""
    return f"sqrt(tracking_mse) * (1 + valve_travel / {usual_travel:.4g}) ** {TRAVEL_EXPONENT}"


def _without_white_noise(values: Floats) -> Floats:
    """Smooth a series by the Wiener filter of its own spectrum."""
    noise, _ = fit_noise(values)
    terms = fft.dct(values, norm="ortho")
    terms[1:] *= 1 - 1 / noise.spectrum(cosine_frequencies(values.size))
    return np.asarray(fft.idct(terms, norm="ortho"))


def replay_of(identified: IdentifiedLog) -> Replay | None:
    """Return the replay of the longest stretch in automatic, if the log is of one loop in service and tells it."""
    log = identified.log
    paths = identified.model.determined()
    if len(identified.loops) != 1 or sum(map(len, paths.values())) != 1:
        return None
    output = identified.loops[0].output
    name = identified.loops[0].input
    loop = log.loop_of(name, output)
    is_automatic = np.isin(loop.kinds, (Kind.AUTOMATIC, Kind.SATURATED))
    spans = segments_of(log.present, log.columns.breaks(log.present) | ~is_automatic, most=1)
    if not spans or spans[0].stop - spans[0].start < FEWEST_TICKS:
        return None

    span = spans[0]
    estimated = identified.estimated[output]
    assert estimated.model and estimated.judged_run
    best_window = estimated.judged_run.windows[0]
    start = max(min(best_window.start, span.stop - MOST_TICKS), span.start)
    span = slice(start, min(start + MOST_TICKS, span.stop))

    signal = log.outputs[output].signal
    sampled = np.flatnonzero(signal.samples.real[span])
    if sampled.size < FEWEST_TICKS / 5:
        return None
    readings = signal.filled[span]
    setpoint = np.full(readings.size, np.median(readings)) if loop.setpoint is None else loop.setpoint[span]
    if estimated.model.curve:
        readings = estimated.model.curve.inverse()(readings)
    process = paths[output][name]
    inputs = log.inputs[name].filled[span]
    unexplained = readings - process.run(inputs, log.columns.dt)
    return Replay(
        process=process,
        setpoint=setpoint,
        disturbance=np.interp(np.arange(readings.size), sampled, _without_white_noise(unexplained[sampled])),
        first_input=float(inputs[0]),
        noise_sd=estimated.model.noise_sd,
        dt=log.columns.dt,
    )


def _feedback(settings: PidSettings, frequencies: Floats, dt: float) -> np.ndarray:
    reset = dt / (settings["integral_time"] or math.inf)
    return pid_response(frequencies, settings["gain"], reset, settings["derivative_time"] / dt)


def margins_on(process: Process, settings: PidSettings, dt: float) -> dict[str, float]:
    """Return the stability margins of some settings on the linear part of a process."""
    return single_loop_margins(process.frequency_response(FREQUENCIES, dt) * _feedback(settings, FREQUENCIES, dt), dt)


def performance(replay: Replay, settings: PidSettings) -> Performance:
    """Simulate settings that are stable on the linear part of a replay, in the frequency domain.

    Each signal is followed by its mirror image, which makes it periodic without a jump.
    """
    ticks = replay.setpoint.size
    noise = replay.noise_sd * np.random.default_rng(0).standard_normal(ticks)
    signals = np.array([replay.setpoint, replay.disturbance, noise])
    setpoint, disturbance, noise = fft.rfft(np.hstack([signals, signals[:, ::-1]]))[:, 1:]
    frequencies = np.pi * np.arange(1, ticks + 1) / ticks

    plant = replay.process.frequency_response(frequencies, replay.dt)
    feedback = _feedback(settings, frequencies, replay.dt)
    reset = replay.dt / (settings["integral_time"] or math.inf)
    forward = settings["gain"] * (settings.get("setpoint_weight", 1.0) + reset / np.expm1(1j * frequencies))
    inputs = (forward * setpoint - feedback * (disturbance + noise)) / (1 + plant * feedback)
    errors = setpoint - disturbance - plant * inputs
    return Performance(
        rms_error=float(fft.irfft(np.append(0, errors)).std()),
        valve_travel=float(np.abs(np.diff(fft.irfft(np.append(0, inputs)))).sum() / 2),
    )
