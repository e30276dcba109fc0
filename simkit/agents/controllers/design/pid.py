"""Tuning PID loops on a plant's nominal model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from simkit.agents.controllers.design.most_robust import most_robust_pid
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.descriptions import PidForms
from simkit.methods.dense import TINY
from simkit.methods.linear import LinearModel
from simkit.methods.margins import FREQUENCIES, feedback_part, frequency_response, is_stable, peak_sensitivity
from simkit.methods.pid_tuning import DERIVATIVE_FILTER, SPREAD, best_pid
from simkit.methods.scaling import discrete_poles, equilibrated

VALVE_NOISE = 0.02  # of an input's range: the most that sensor noise may move it in a tick
LOW = 60  # the place among FREQUENCIES of twice the lowest, at which only an integrator has fallen
LOOP_GAIN = 50.0  # where there are no limits, the most that it may move, against its static effect on the output
LEVEL = 1.1  # a response that falls by less than this factor up to the frequency LOW has no integrator
UNSTABLE = 1 + 1e-7  # the radius beyond which a pole is not an integrator's, with rounding
DETUNING_STEP = 1.07  # the factor by which interacting loops are slowed, each time
DETUNING_STEPS = 50
BOUND_TOLERANCE = 1.001
BAD_PAIRING = 1e3  # the cost of a relative gain that is not positive


class Design(NamedTuple):
    """The settings of decentralised PID loops. Each field has an entry for each output."""

    inputs: list[int]  # the input that each loop moves
    gains: Floats
    resets: Floats  # a tick over the integral time
    derivatives: Floats  # in ticks


def _loop_matrices(gain: float, reset: float, derivative: float, weight: float) -> LinearModel:
    """One PID, from its output and its set point. Its states are the integral, the last reading and its slope."""
    share = 1 / (1 + derivative / DERIVATIVE_FILTER)
    A = np.array([[1, 0, 0], [0, 0, 0], [0, -share, 1 - share]])
    B = np.array([[-reset, reset], [1, 0], [share, 0]])
    C = gain * np.array([[1, derivative * share, -derivative * (1 - share)]])
    D = np.array([[-gain * (1 + derivative * share), gain * weight]])
    is_needed = [reset > 0, derivative > 0, derivative > 0]
    return LinearModel(A[is_needed][:, is_needed], B[is_needed], C[:, is_needed], D)


def pid_matrices(design: Design, inputs: int, weight: float = 1.0) -> LinearModel:
    """Return all the loops as one state-space model, from the outputs and then the set points to the plant's inputs.

    `inputs` is the number of those inputs, and `weight` is the set-point weight.
    """
    loops = [_loop_matrices(*settings, weight) for settings in zip(design.gains, design.resets, design.derivatives)]
    A, B, C, D = (linalg.block_diag(*blocks) for blocks in zip(*(loop.matrices for loop in loops)))
    routing = np.eye(inputs)[:, design.inputs]
    outputs_first = np.arange(2 * len(loops)).reshape(-1, 2).T.ravel()
    return LinearModel(A, B[:, outputs_first], routing @ C, routing @ D[:, outputs_first])


def pid_feedback(design: Design, inputs: int) -> LinearModel:
    return feedback_part(pid_matrices(design, inputs), len(design.inputs))


def static_gains(slowest_response: np.ndarray) -> Floats:
    """Signed gains, from the response at the lowest frequency. An integrator's, which lags by 90°, keeps its sign."""
    return np.abs(slowest_response) * np.sign(slowest_response.real - slowest_response.imag)


def paired(static: Floats) -> list[int]:
    """Each output's input, such that the relative gains are positive and nearest to 1 (Bristol, 1966)."""
    output_scales, input_scales = equilibrated(np.abs(static))
    scaled = static * input_scales / output_scales[:, None]
    relative = scaled * np.linalg.pinv(scaled).T
    distance_from_one = np.where(relative > 1e-9, np.abs(np.log(np.abs(relative) + TINY)), BAD_PAIRING)
    return optimize.linear_sum_assignment(distance_from_one)[1].tolist()


def _signs_to_try(response: np.ndarray, unstable: int) -> list[float]:
    """The signs that the controller's gain may have, the likelier first, for a plant with so many unstable poles."""
    if unstable >= 2:  # the tuning rule knows at most one
        return []
    direction = response[0] / abs(response[0])
    is_in_phase = abs(direction.real) > 0.7  # within 45° of the real axis
    sign = np.sign(direction.real if is_in_phase else -direction.imag) * (-1) ** unstable
    may_be_double_integrator = abs(direction.real) > 0.99 and abs(response[LOW] / response[0]) < 0.99
    return [sign, -sign] if unstable or may_be_double_integrator else [sign]


def _single(responses: np.ndarray, unstable: int, bound: float, noise_gain: float, spread: float) -> Floats | None:
    """The gain, the reset and the derivative time, if any keep the bound on all these plants."""
    bounds = np.full(len(responses), bound)
    for sign in _signs_to_try(responses[0], unstable):
        settings = best_pid(FREQUENCIES, sign * responses, bounds, noise_gain, spread, unstable > 0)
        if settings is not None:
            return settings * [sign, 1, 1]
    return None


def _allowed_noise_gain(response: np.ndarray, input_range: float, noise: float, unstable: int) -> float:
    """How far the input may move in a tick, for a unit of sensor noise."""
    allowed = VALVE_NOISE * input_range / noise if noise else np.inf
    is_self_regulating = abs(response[0]) < LEVEL * abs(response[LOW]) and not unstable
    if allowed == np.inf and is_self_regulating:
        return float(LOOP_GAIN / abs(response[0]))
    return allowed


def designed(context: Context, bound: float, derivative: bool, inner: bool = False) -> Design:
    """Tune each loop alone, and then detune them together. The design suits all the context's `family`.

    Where no setting keeps the `bound` on the peak sensitivity, it is the most robust one. An `inner` loop may leave a
    plant unstable.
    """
    nominal = context.plant.nominal
    if nominal is None:
        raise InputError(
            "is missing, and there is no model of the plant to tune on; give it, or use adaptive_pid.", "gain"
        )
    limits = context.loop.actuators or unlimited(len(context.moved))
    plants = [context.loop_model, *(context.with_nominal(model).loop_model for _, model in context.plant.family)]
    responses = np.array([frequency_response(plant) for plant in plants])
    sensor_noise = np.sqrt(np.diag(nominal.noise)[len(nominal.A) :])
    spread = SPREAD if derivative else 0.0
    inputs = paired(static_gains(responses[0, 0]))
    unstable = 0  # with several loops, it is not known which of them must stabilise a pole
    if len(inputs) == 1:
        unstable = int(np.sum(np.abs(discrete_poles(plants[0].A)) > UNSTABLE))

    rows = []
    for output, k in enumerate(inputs):
        paths = responses[..., output, k]
        if not paths[0].any():
            raise InputError(f"cannot be tuned: no input is left that moves {context.targets[output]}.")
        noise_gain = _allowed_noise_gain(paths[0], limits.high[k] - limits.low[k], sensor_noise[output], unstable)
        settings = _single(paths, unstable, bound, noise_gain, spread)
        if settings is None and inner and unstable:
            settings = _single(paths, 0, bound, noise_gain, spread)
        if settings is None:
            settings = most_robust_pid(paths, unstable, bound, noise_gain, spread)
        if settings is None:
            raise InputError("cannot be tuned: no PID holds this plant; give `gain`, or try lqg.")
        rows.append(settings)
    design = Design(inputs, *np.transpose(rows))
    return detuned(design, context, bound) if len(inputs) > 1 else design


def detuned(design: Design, context: Context, bound: float) -> Design:
    """Slow all the loops alike, until they keep the bound together (Luyben, 1986), or else come nearest to it."""
    plant = context.loop_model
    response = frequency_response(plant)
    best = design
    least_peak = np.inf
    for factor in DETUNING_STEP ** np.arange(DETUNING_STEPS if len(design.inputs) > 1 else 1):
        slower = design._replace(gains=design.gains / factor, resets=design.resets / factor)
        controller = pid_feedback(slower, len(context.moved))
        peak = peak_sensitivity(response @ frequency_response(controller))
        if peak < least_peak and is_stable(plant, controller):
            best = slower
            least_peak = peak
        if least_peak <= bound * BOUND_TOLERANCE:
            break
    if least_peak == np.inf:
        raise InputError("cannot be tuned: separate loops do not hold this plant; try lqg or predictive.")
    return best


def in_three_forms(design: Design, moved: Sequence[str], dt: float) -> PidForms:
    """The ISA form, the parallel one, and the proportional band. Times are in seconds, and one loop gives numbers."""
    gains = design.gains
    derivative_times = dt * design.derivatives
    with np.errstate(divide="ignore"):
        integral_times = dt / design.resets
        columns = {"gain": gains, "integral_time": integral_times, "derivative_time": derivative_times}
        columns |= {"kp": gains, "ki": gains / integral_times, "kd": gains * derivative_times}
        columns["proportional_band"] = 100 / np.abs(gains)
    forms: dict[str, list[float | str | None]] = {}
    for key, values in columns.items():
        forms[key] = [float(value) if np.isfinite(value) else None for value in values]
    forms["input"] = [moved[k] for k in design.inputs]
    return {key: values[0] if gains.size == 1 else values for key, values in forms.items()}
