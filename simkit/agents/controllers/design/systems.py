"""PID settings that are tuned for a control system's own algorithm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize

from simkit.agents.controllers.design.makers import SERIES, STANDARD, System
from simkit.agents.controllers.design.robust_pid import Plants, Responses
from simkit.compiling.fields import Floats
from simkit.methods.margins import peak_sensitivities
from simkit.methods.pid_tuning import SPREAD

PENALTY = 30.0  # on the logarithm of a broken bound, against that of the integral gain
TOLERANCE = 1.005  # times the bound
KEPT_DRAWS = 12  # the worst at the start, which the search holds


def _response(system: System, form: str, z: Any, scan: float, settings: Sequence[float]) -> Any:
    """With backward differences, as such systems have them."""
    (gain, integral, derivative), s = settings, (1 - 1 / z) / scan
    lag = 1 + (system.smoothing * derivative + system.filter_time) * s
    if form == SERIES:
        return gain * (1 + 1 / (integral * s)) * (1 + derivative * s) / lag
    return gain * (1 + 1 / (integral * s) + derivative * s / lag)


def _move_per_noise(system: System, form: str, scan: float, settings: Any) -> float:
    z = np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    return float(np.sqrt(np.mean(np.abs((1 - 1 / z) * _response(system, form, z, scan, settings)) ** 2)))


def tuned_for(
    system: System,
    plants: Plants,
    scans: Sequence[float],
    start: Floats,
    bound: float,
    noise_gain: float,
    fastest: bool = True,
) -> tuple[Floats, float] | None:
    """The gain's size and the two times, and their peak sensitivity on the best fit. They keep the bound at each scan.

    `start` is in the standard form. If it is not to be made the `fastest`, it is only slowed as far as it must be.
    """
    every = [(Responses.of(plants, scan), form, scan) for scan in scans for form in system.forms]

    def controller(responses: Responses, form: str, scan: float, settings: Any) -> Any:
        return _response(system, form, np.exp(1j * responses.frequencies), scan, settings)

    def strain(cases: list[tuple[Responses, str, float]], settings: Any) -> float:
        return max(case[0].strain(controller(*case, settings), bound)[0] for case in cases)

    def worst_draws(responses: Responses, form: str, scan: float) -> Responses:
        peaks = peak_sensitivities(responses.draws * controller(responses, form, scan, start))
        return responses._replace(draws=responses.draws[np.argsort(-peaks)[:KEPT_DRAWS]])

    def cost(x: Floats) -> float:
        gain, integral, derivative = settings = start * np.exp(x)
        noise = max(_move_per_noise(system, form, scan, settings) for _, form, scan in few) / noise_gain
        spread = SPREAD * derivative / integral if STANDARD in system.forms else derivative / integral
        broken = np.log(np.maximum([min(strain(few, settings), 1e3), noise, spread, max(scans) / integral], 1.0))
        return float(np.log(integral / gain) + PENALTY * broken.sum())

    few, slower = (
        [(worst_draws(*case), *case[1:]) for case in every],
        [(gain, 0.0, ahead) for gain in (0, -0.4, -1) for ahead in (0, -0.7, -2, -4)],
    )
    settings = start
    if fastest:
        first = np.array(min(slower, key=lambda x: cost(np.array(x))))
        options = {"initial_simplex": first - 0.3 * np.eye(4, 3), "xatol": 5e-3, "fatol": 5e-3, "maxfev": 250}
        settings = start * np.exp(optimize.minimize(cost, first, method="Nelder-Mead", options=options).x)
    for factor in 0.97 ** np.arange(40):
        if strain(every, slowed := settings * [factor, 1 / factor, 1]) <= TOLERANCE:
            return slowed, max(
                float(peak_sensitivities(case[0].expected[0] * controller(*case, slowed))) for case in every
            )
    return None
