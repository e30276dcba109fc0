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


FREQUENCY, REAL, IMAGINARY = range(3)  # the columns of a plant
ZOOMS = 5  # grids, each three times as fine as the last; the finest has steps of 0.4%
COARSEST_STEP = 0.3  # in the logarithm of a setting
STEPS_UP = 3  # from the centre of a grid, and as many down in all but the first
FIRST_GAIN_STEPS_DOWN = 18  # from the ultimate gain, to a two-hundredth of it
FIRST_DERIVATIVE_STEPS_DOWN = 5  # the last of which stands for no derivative action


@inlined
def _without_integral(gain: float, derivative: float, cosine: float, sine: float) -> tuple[float, float]:
    """Return the real and imaginary response of the proportional and the derivative term, at z = cosine + j sine."""
    filter_gain = 1.0 / (1.0 + derivative / DERIVATIVE_FILTER)
    # The derivative term is proportional to (1 − 1/z) / (1 − pole/z) = (a + jb) / (c + jd).
    pole = 1.0 - filter_gain
    a = 1.0 - cosine
    b = sine
    c = 1.0 - pole * cosine
    d = pole * sine
    size = gain * derivative * filter_gain / (c * c + d * d)
    return gain + size * (a * c + b * d), size * (b * c - a * d)


@inlined
def _times_plant(plant: Floats, i: int, real: float, imaginary: float) -> tuple[float, float]:
    """Multiply a complex number by the plant's response at its i-th frequency."""
    product_real = real * plant[i, REAL] - imaginary * plant[i, IMAGINARY]
    product_imaginary = real * plant[i, IMAGINARY] + imaginary * plant[i, REAL]
    return product_real, product_imaginary


@outlined
def _most_reset(plant: Floats, circle: Floats, gain: float, derivative: float, radius: float, unstable: bool) -> float:
    """Return the integral gain at which the Nyquist curve first touches the circle around −1, or 0 if none is safe."""
    most = np.inf
    encircles = False
    last_real = 0.0
    last_imaginary = 0.0
    for i in range(len(plant)):
        cosine = circle[i, 0]
        sine = circle[i, 1]
        controller_real, controller_imaginary = _without_integral(gain, derivative, cosine, sine)
        # The return difference, 1 + L, with no integral action.
        real = 1.0 + controller_real * plant[i, REAL] - controller_imaginary * plant[i, IMAGINARY]
        imaginary = controller_real * plant[i, IMAGINARY] + controller_imaginary * plant[i, REAL]
        clearance = real * real + imaginary * imaginary - radius * radius
        is_too_weak = unstable and i == 0 and real > 0.0
        if clearance < 0.0 or is_too_weak:
            return 0.0
        if imaginary * last_imaginary < 0.0:
            real_at_crossing = (last_real * imaginary - real * last_imaginary) / (imaginary - last_imaginary)
            if real_at_crossing < 0.0:
                encircles = True
        last_real = real
        last_imaginary = imaginary

        # Integral action moves this point along a line, in the direction of the plant's response times 1 / (z − 1).
        summation = -0.5 * sine / (1.0 - cosine) if cosine < 0.999 else -1.0 / plant[i, FREQUENCY]
        x, y = _times_plant(plant, i, -0.5, summation)
        approach = real * x + imaginary * y
        squared_speed = x * x + y * y
        if approach < 0.0 and approach * approach > squared_speed * clearance:
            touches_at = (-approach - math.sqrt(approach * approach - squared_speed * clearance)) / squared_speed
            most = min(most, touches_at)
    return 0.0 if encircles or last_real < 0.0 else most


@inlined
def move_per_noise(gain: float, derivative: float) -> float:
    """The deviation of the input's change in a tick, over that of white noise on the output."""
    kick = derivative / (1.0 + derivative / DERIVATIVE_FILTER)
    return gain * math.sqrt(2.0) * (1.0 + kick * (1.0 + 0.3 / (1.0 + derivative / DERIVATIVE_FILTER)))


@inlined
def _phase_crossover(plant: Floats) -> int:
    """Return the row at which the phase first reaches −180°, or else the last."""
    # The response at the last frequency is real, so the sign of its imaginary part is only rounding.
    for i in range(len(plant) - 2):
        if plant[i, REAL] < 0.0 and plant[i, IMAGINARY] < 0.0 <= plant[i + 1, IMAGINARY]:
            return i
    return len(plant) - 1


@outlined
def tune_pid(
    plants: Floats,
    circle: Floats,
    bounds: Floats,
    noise_gain: float,
    spread: float,
    unstable: bool,
    out: Floats,
) -> None:
    """Search a grid, and ever finer ones about its best point. `out[RESET]` is 0 if no setting keeps the bounds.

    Each of the `plants` has its own bound, and all have the same frequencies. `noise_gain` bounds `move_per_noise`. The
    integral time is at least `spread` derivative times, and 0 asks for a PI. `circle` is room for two numbers at each
    frequency.
    """
    plant = plants[0]
    for i in range(len(plant)):
        circle[i, 0] = math.cos(plant[i, FREQUENCY])
        circle[i, 1] = math.sin(plant[i, FREQUENCY])
    crossover = _phase_crossover(plant)
    ultimate_gain = 1.0 / math.sqrt(plant[crossover, REAL] ** 2 + plant[crossover, IMAGINARY] ** 2)
    central_gain = min(ultimate_gain, noise_gain)
    central_derivative = 1.0 / plant[crossover, FREQUENCY]

    has_derivative = spread > 0.0
    out[RESET] = 0.0
    for zoom in range(ZOOMS):
        ratio = math.exp(COARSEST_STEP / 3.0**zoom)
        gain_steps_down = STEPS_UP if zoom else FIRST_GAIN_STEPS_DOWN
        derivative_steps_down = STEPS_UP if zoom else FIRST_DERIVATIVE_STEPS_DOWN
        lowest_step = -derivative_steps_down if has_derivative else 0
        highest_step = STEPS_UP if has_derivative else 0
        for derivative_step in range(lowest_step, highest_step + 1):
            derivative = 0.0
            if has_derivative and derivative_step > -FIRST_DERIVATIVE_STEPS_DOWN:
                derivative = central_derivative * ratio**derivative_step
            for gain_step in range(-gain_steps_down, STEPS_UP + 1):
                gain = central_gain * ratio**gain_step
                is_quiet = move_per_noise(gain, derivative) <= noise_gain
                reset = gain / max(spread * derivative, 1.0) if is_quiet else 0.0
                for k in range(len(plants)):
                    if reset > out[RESET]:
                        reset = min(reset, _most_reset(plants[k], circle, gain, derivative, 1.0 / bounds[k], unstable))
                if reset > out[RESET] * (1.0 + TIE):
                    out[GAIN] = gain
                    out[RESET] = reset
                    out[DERIVATIVE] = derivative
        if out[RESET] == 0.0:
            return
        central_gain = out[GAIN]
        central_derivative = out[DERIVATIVE]


@kernel
def _tune_pid(
    plants: Floats, circle: Floats, bounds: Floats, noise_gain: float, spread: float, unstable: bool, out: Floats
) -> None:
    tune_pid(plants, circle, bounds, noise_gain, spread, unstable, out)


def best_pid(
    frequencies: Floats,
    responses: np.ndarray,
    bounds: Floats,
    noise_gain: float,
    spread: float,
    unstable: bool = False,
) -> Floats | None:
    """Call `tune_pid` from Python. Return the gain, a tick over the integral time, and the derivative time in ticks."""
    plants = np.stack([np.broadcast_to(frequencies, responses.shape), responses.real, responses.imag], axis=-1)
    circle = np.empty((frequencies.size, 2))
    found = np.zeros(3)
    _tune_pid(np.ascontiguousarray(plants), circle, np.array(bounds, float), float(noise_gain), spread, unstable, found)
    if not found[RESET] > 0:
        return None
    return np.array([found[GAIN], found[RESET] / found[GAIN], found[DERIVATIVE]])


def pid_response(frequencies: Floats, gain: float, reset: float, derivative: float) -> np.ndarray:
    """Return the frequency response of the same controller, whose `reset` is a tick over the integral time."""
    real, imaginary = _without_integral(gain, derivative, np.cos(frequencies), np.sin(frequencies))  # type: ignore[arg-type]
    return np.asarray(real + 1j * imaginary + gain * reset / np.expm1(1j * frequencies))
