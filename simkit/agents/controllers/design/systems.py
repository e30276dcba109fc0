"""PID settings that are tuned for a control system's own algorithm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.design.makers import SERIES, STANDARD, System
from simkit.agents.controllers.design.robust_pid import Plants, Responses, robust_pid
from simkit.compiling.fields import Floats
from simkit.methods.margins import peak_sensitivities
from simkit.methods.pid_tuning import SPREAD, move_per_noise, pid_response

TOLERANCE = 1.005  # times the bound
ROUNDS = 3  # of tuning for the difference between the system's algorithm and simkit's
SLOWINGS = 0.97 ** np.arange(40)  # factors on the gain and on the integral action, of which the first safe one is taken
NOISE_FREQUENCIES = np.pi * (np.arange(32) + 0.5) / 32  # radians a scan


class _Case(NamedTuple):
    """One form of a system's algorithm at one scan time. Settings are the gain's size, and the two times in seconds."""

    system: System
    form: str
    scan: float
    responses: Responses

    def controller(self, settings: Floats, frequencies: Floats) -> np.ndarray:
        """Return the algorithm's frequency response, with backward differences as such systems have them."""
        gain, integral_time, derivative_time = settings
        s = (1 - np.exp(-1j * frequencies)) / self.scan
        lag = 1 + (self.system.smoothing * derivative_time + self.system.filter_time) * s
        if self.form == SERIES:
            return np.asarray(gain * (1 + 1 / (integral_time * s)) * (1 + derivative_time * s) / lag)
        return np.asarray(gain * (1 + 1 / (integral_time * s) + derivative_time * s / lag))

    def move_per_noise(self, settings: Floats) -> float:
        moves = (1 - np.exp(-1j * NOISE_FREQUENCIES)) * self.controller(settings, NOISE_FREQUENCIES)
        return float(np.sqrt(np.mean(np.abs(moves) ** 2)))

    def keeps(self, settings: Floats, bound: float) -> bool:
        controller = self.controller(settings, self.responses.frequencies)
        return self.responses.worst_sensitivity_ratio(controller, bound)[0] <= TOLERANCE

    def peak_sensitivity(self, settings: Floats) -> float:
        controller = self.controller(settings, self.responses.frequencies)
        return float(peak_sensitivities(self.responses.expected[0] * controller))

    def retuned(self, settings: Floats, bound: float, noise_gain: float, spread: float) -> Floats | None:
        """Run simkit's own search, on plants that include how this algorithm differs from simkit's at some settings."""
        gain, integral_time, derivative_time = settings
        responses = self.responses
        reference = pid_response(responses.frequencies, gain, self.scan / integral_time, derivative_time / self.scan)
        difference = self.controller(settings, responses.frequencies) / reference
        with_difference = responses._replace(
            sign=1.0,
            expected=responses.expected * difference,
            possible=responses.possible * difference,
            draws=responses.draws * difference,
        )
        noise_ratio = move_per_noise(gain, derivative_time / self.scan) / self.move_per_noise(settings)
        found = robust_pid(with_difference, bound, noise_gain * noise_ratio, spread)
        return None if found is None else np.array([found[0], self.scan / found[1], self.scan * found[2]])


def _slowed(cases: Sequence[_Case], settings: Floats, bound: float, noise_gain: float) -> Floats | None:
    """Return the settings, slowed as far as they must be to keep both bounds in every case."""
    for factor in SLOWINGS:
        slowed = settings * [factor, 1 / factor, 1]
        if all(case.move_per_noise(slowed) <= TOLERANCE * noise_gain and case.keeps(slowed, bound) for case in cases):
            return np.asarray(slowed)
    return None


def tuned_for(
    system: System,
    plants: Plants,
    scans: Sequence[float],
    start: Floats,
    bound: float,
    noise_gain: float,
    fastest: bool = True,
) -> tuple[Floats, float] | None:
    """Tune a PI or a PID for a control system's own algorithm, at each of its scan times.

    Parameters
    ----------
    system, plants, scans
        The algorithm, what the log leaves open, and the periods at which the settings must hold.
    start
        Settings in the standard form: the gain's size, the integral time and the derivative time.
    bound, noise_gain
        On the peak sensitivity, and on the input's move in a scan over the sensor's noise.
    fastest
        Whether to search for the most integral gain. Otherwise `start` is only slowed as far as it must be.

    Returns
    -------
    tuple or None
        Settings like `start`, and their peak sensitivity on the best fit. It is None if none keep the bounds.
    """
    by_scan = {scan: Responses.of(plants, scan) for scan in scans}
    cases = [_Case(system, form, scan, responses) for scan, responses in by_scan.items() for form in system.forms]
    spread = 0.0
    if start[2]:
        spread = SPREAD if STANDARD in system.forms else 1.0
    candidates = [start]
    for case in cases if fastest else ():
        settings = start
        for _ in range(ROUNDS):
            if (retuned := case.retuned(settings, bound, noise_gain, spread)) is None:
                break
            settings = retuned
            candidates.append(settings)
    slowed = (_slowed(cases, settings, bound, noise_gain if fastest else np.inf) for settings in candidates)
    safe = [settings for settings in slowed if settings is not None]
    if not safe:
        return None
    best = max(safe, key=lambda settings: settings[0] / settings[1])
    return best, max(case.peak_sensitivity(best) for case in cases)
