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
CROSSOVERS, INTEGRAL_TIMES, DERIVATIVE_TIMES = 40, (3.0, 10.0, 40.0), (0.0, 0.15, 0.4)  # the times are in radians there


def _peak(loops: np.ndarray, unstable: int) -> float:
    """Infinite unless the Nyquist curve of each loop turns as far as its unstable poles and integrators require."""
    distance = 1 + loops
    integrators = np.rint(np.log(np.abs(loops[:, 0] / loops[:, 1])) / np.log(FREQUENCIES[THINNING] / FREQUENCIES[0]))
    turned = np.angle(distance[:, 1:] / distance[:, :-1]).sum(axis=1) / np.pi
    return float(1 / np.abs(distance).min()) if (np.abs(turned - unstable - integrators / 2) < 0.5).all() else np.inf


def most_robust_pid(
    responses: np.ndarray, unstable: int, bound: float, noise_gain: float, spread: float
) -> Floats | None:
    """As `best_pid`, with the plant's sign. It starts from the best of loops that cross over at each frequency."""
    frequencies, responses = FREQUENCIES[::THINNING], responses[:, ::THINNING]

    def cost(gain: float, reset: float, derivative: float) -> float:
        peak = _peak(responses * pid_response(frequencies, gain, reset, derivative), unstable)
        noisy = max(move_per_noise(abs(gain), derivative) / noise_gain, 1.0)
        ringing = reset * max(spread * derivative, 1.0) > 1.0
        return (
            np.inf if ringing else float(np.log(max(peak, bound) * noisy**FOR_QUIET / abs(gain * reset) ** FOR_SPEED))
        )

    places = np.searchsorted(frequencies, np.geomspace(1e-5, 2.0, 2 * CROSSOVERS))
    starts = [
        (sign / abs(responses[0, at]), frequencies[at] / integral, derivative / frequencies[at])
        for sign, at, integral, derivative in itertools.product(
            (1, -1), places, INTEGRAL_TIMES, DERIVATIVE_TIMES[: 3 if spread else 1]
        )
    ]
    if cost(*(best := np.array(min(starts, key=lambda start: cost(*start))))) == np.inf:
        return None
    options = {"initial_simplex": 0.2 * np.eye(4, 3), "xatol": 1e-3, "fatol": 1e-4}
    with np.errstate(invalid="ignore"):
        found = optimize.minimize(lambda x: cost(*best * np.exp(x)), np.zeros(3), method="Nelder-Mead", options=options)
    return np.asarray(best * np.exp(found.x))
