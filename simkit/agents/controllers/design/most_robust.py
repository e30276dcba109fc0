"""The PID with the least peak sensitivity, for a plant on which none keeps the bound that was asked for."""

import itertools

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats
from simkit.methods.margins import FREQUENCIES
from simkit.methods.pid_tuning import move_per_noise, pid_response

THINNING = 3  # of the frequencies
FOR_SPEED = 0.04  # of the peak, that is given up for e times the integral gain; with none, that gain would go to 0
FOR_QUIET = 0.2  # the same, for e times less noise at the valve, while there is too much


# The search starts from the best of loops that cross over at these frequencies, in radians a tick, and that have these
# integral and derivative times, in radians at the crossover.
CROSSOVERS = np.geomspace(1e-5, 2.0, 80)
INTEGRAL_TIMES = (3.0, 10.0, 40.0)
DERIVATIVE_TIMES = (0.0, 0.15, 0.4)


def _peak(loops: np.ndarray, unstable: int) -> float:
    """The worst peak sensitivity.

    It is infinite unless the Nyquist curve of each loop turns as far as its unstable poles and integrators require.
    """
    return_difference = 1 + loops
    slopes = np.log(np.abs(loops[:, 0] / loops[:, 1])) / np.log(FREQUENCIES[THINNING] / FREQUENCIES[0])
    integrators = np.rint(slopes)
    half_turns = np.angle(return_difference[:, 1:] / return_difference[:, :-1]).sum(axis=1) / np.pi
    is_stable = np.abs(half_turns - unstable - integrators / 2) < 0.5
    return float(1 / np.abs(return_difference).min()) if is_stable.all() else np.inf


def most_robust_pid(
    responses: np.ndarray, unstable: int, bound: float, noise_gain: float, spread: float
) -> Floats | None:
    """As `best_pid`, but with the plant's sign, and as near to the bound as any PID comes."""
    frequencies = FREQUENCIES[::THINNING]
    responses = responses[:, ::THINNING]

    def cost(settings: Floats) -> float:
        gain, reset, derivative = settings
        if reset * max(spread * derivative, 1.0) > 1.0:  # the integral time is too short, so the loop would ring
            return np.inf
        peak = _peak(responses * pid_response(frequencies, gain, reset, derivative), unstable)
        noise_excess = max(move_per_noise(abs(gain), derivative) / noise_gain, 1.0)
        return float(np.log(max(peak, bound) * noise_excess**FOR_QUIET / abs(gain * reset) ** FOR_SPEED))

    places = np.searchsorted(frequencies, CROSSOVERS)
    derivative_times = DERIVATIVE_TIMES if spread else DERIVATIVE_TIMES[:1]
    starts = [
        np.array([sign / abs(responses[0, place]), frequencies[place] / integral, derivative / frequencies[place]])
        for sign, place, integral, derivative in itertools.product((1, -1), places, INTEGRAL_TIMES, derivative_times)
    ]
    start = min(starts, key=cost)
    if cost(start) == np.inf:
        return None
    options = {"initial_simplex": 0.2 * np.eye(4, 3), "xatol": 1e-3, "fatol": 1e-4}
    with np.errstate(invalid="ignore"):
        search = optimize.minimize(
            lambda x: cost(start * np.exp(x)), np.zeros(3), method="Nelder-Mead", options=options
        )
    return np.asarray(start * np.exp(search.x))
