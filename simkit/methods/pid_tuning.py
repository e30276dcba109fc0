"""The PID with the most integral gain under a bound on peak sensitivity (Åström, Panagopoulos and Hägglund, 1998).

A plant is its frequency response: rows of the frequency in radians a tick, and the real and the imaginary part. Its
sign is such that positive gains give negative feedback. The controller is the discrete one that
`controllers/laws/pid.py` runs.
"""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, kernel, outlined

DERIVATIVE_FILTER = 10.0  # the derivative's gain at high frequency, over the proportional one
SPREAD = 2.5  # the integral time is at least so many derivative times; less would ring
TIE = 1e-9  # settings with the same ratio of gain to derivative time can tie, and rounding may not choose among them
GAIN, RESET, DERIVATIVE = range(3)  # the last two are the integral gain a tick, and the derivative time in ticks


@inlined
def _without_integral(gain: float, derivative: float, cosine: float, sine: float) -> tuple[float, float]:
    """The response of the proportional and the derivative term."""
    share = 1.0 / (1.0 + derivative / DERIVATIVE_FILTER)
    a, b, c, d = 1.0 - cosine, sine, 1.0 - (1.0 - share) * cosine, (1.0 - share) * sine
    size = gain * derivative * share / (c * c + d * d)
    return gain + size * (a * c + b * d), size * (b * c - a * d)


@outlined
def _most_reset(plant: Floats, circle: Floats, gain: float, derivative: float, radius: float, unstable: bool) -> float:
    """The integral gain at which the Nyquist curve first touches the circle around -1, or 0 if none is safe."""
    most, turns, last_real, last_imaginary = np.inf, 0, 0.0, 0.0
    for i in range(len(plant)):
        cosine, sine = circle[i, 0], circle[i, 1]
        a, b = _without_integral(gain, derivative, cosine, sine)
        real, imaginary = 1.0 + a * plant[i, 1] - b * plant[i, 2], a * plant[i, 2] + b * plant[i, 1]
        outside = real * real + imaginary * imaginary - radius * radius
        if outside < 0.0 or (unstable and i == 0 and real > 0.0):
            return 0.0
        if (
            imaginary * last_imaginary < 0.0
            and (last_real * imaginary - real * last_imaginary) / (imaginary - last_imaginary) < 0.0
        ):
            turns += 1
        last_real, last_imaginary, b = (
            real,
            imaginary,
            -0.5 * sine / (1.0 - cosine) if cosine < 0.999 else -1.0 / plant[i, 0],
        )
        x, y = -0.5 * plant[i, 1] - b * plant[i, 2], b * plant[i, 1] - 0.5 * plant[i, 2]
        along, square = real * x + imaginary * y, x * x + y * y
        if along < 0.0 and along * along > square * outside:
            most = min(most, (-along - math.sqrt(along * along - square * outside)) / square)
    return 0.0 if turns or last_real < 0.0 else most


@inlined
def move_per_noise(gain: float, derivative: float) -> float:
    """The deviation of the input's change in a tick, over that of white noise on the output."""
    kick = derivative / (1.0 + derivative / DERIVATIVE_FILTER)
    return gain * math.sqrt(2.0) * (1.0 + kick * (1.0 + 0.3 / (1.0 + derivative / DERIVATIVE_FILTER)))


@outlined
def tune_pid(
    plants: Floats, circle: Floats, bounds: Floats, noise_gain: float, spread: float, unstable: bool, out: Floats
) -> None:
    """Search a grid, and ever finer ones about its best point. `out[RESET]` is 0 if no setting keeps the bounds.

    Each of the `plants` has its own bound, and all have the same frequencies. `noise_gain` bounds `move_per_noise`. The
    integral time is at least `spread` derivative times, and 0 asks for a PI. `circle` is room for two numbers at each
    frequency.
    """
    plant, with_derivative = plants[0], spread > 0.0
    crossing, size = plant[-1, 0], 0.0
    for i in range(len(plant)):
        circle[i, 0], circle[i, 1] = math.cos(plant[i, 0]), math.sin(plant[i, 0])
        # The response at the last frequency is real, so the sign of its imaginary part is only rounding.
        crosses = i + 2 < len(plant) and plant[i, 1] < 0.0 and plant[i, 2] < 0.0 <= plant[i + 1, 2]
        if size == 0.0 and (crosses or i + 1 == len(plant)):
            crossing, size = plant[i, 0], math.sqrt(plant[i, 1] ** 2 + plant[i, 2] ** 2)
    gain, derivative, out[RESET] = min(1.0 / size, noise_gain), 1.0 / crossing, 0.0
    for zoom in range(5):
        ratio, steps = math.exp(0.3 / 3.0**zoom), 3 if zoom else 18
        for j in range(-min(steps, 5) if with_derivative else 0, 4 if with_derivative else 1):
            for i in range(-steps, 4):
                trial, time = gain * ratio**i, derivative * ratio**j * (with_derivative and j > -5)
                reset = trial / max(spread * time, 1.0) if move_per_noise(trial, time) <= noise_gain else 0.0
                for k in range(len(plants)):
                    if reset > out[RESET]:
                        reset = min(reset, _most_reset(plants[k], circle, trial, time, 1.0 / bounds[k], unstable))
                if reset > out[RESET] * (1.0 + TIE):
                    out[GAIN] = trial
                    out[RESET] = reset
                    out[DERIVATIVE] = time
        if out[RESET] == 0.0:
            return
        gain, derivative = out[GAIN], out[DERIVATIVE]


@kernel
def _tune_pid(
    plants: Floats, circle: Floats, bounds: Floats, noise_gain: float, spread: float, unstable: bool, out: Floats
) -> None:
    tune_pid(plants, circle, bounds, noise_gain, spread, unstable, out)


def best_pid(
    frequencies: Floats, responses: np.ndarray, bounds: Floats, noise_gain: float, spread: float, unstable: bool = False
) -> Floats | None:
    """`tune_pid` from Python: the gain, a tick over the integral time, and the derivative time in ticks."""
    plants = np.stack([np.broadcast_to(frequencies, responses.shape), responses.real, responses.imag], axis=-1)
    room, found = np.empty((frequencies.size, 2)), np.zeros(3)
    _tune_pid(np.ascontiguousarray(plants), room, np.array(bounds, float), float(noise_gain), spread, unstable, found)
    return np.array([found[GAIN], found[RESET] / found[GAIN], found[DERIVATIVE]]) if found[RESET] > 0 else None


def pid_response(frequencies: Floats, gain: float, reset: float, derivative: float) -> np.ndarray:
    """Of the same controller, whose `reset` is a tick over the integral time."""
    a, b = _without_integral(gain, derivative, np.cos(frequencies), np.sin(frequencies))  # type: ignore[arg-type]
    return np.asarray(a + 1j * b + gain * reset / np.expm1(1j * frequencies))
