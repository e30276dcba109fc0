"""Tuning PID loops on a plant's nominal model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from simkit.agents.controllers.design.most_robust import most_robust_pid
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context, unlimited
from simkit.methods.linear import LinearModel
from simkit.methods.margins import FREQUENCIES, feedback_part, frequency_response, is_stable, peak_sensitivity
from simkit.methods.pid_tuning import DERIVATIVE_FILTER, SPREAD, best_pid
from simkit.methods.scaling import discrete_poles, equilibrated

VALVE_NOISE = 0.02  # of an input's range: the most that sensor noise may move it in a tick
LOW = 60  # the place among FREQUENCIES of twice the lowest, at which only an integrator has fallen
LOOP_GAIN = 50.0  # where there are no limits, the most that it may move, against its static effect on the output


class Design(NamedTuple):
    """A row for each output."""

    inputs: list[int]
    gains: Floats
    resets: Floats  # a tick over the integral time
    derivatives: Floats  # in ticks


def pid_matrices(design: Design, inputs: int, weight: float = 1.0) -> LinearModel:
    """From the outputs and then the set points to the inputs. A loop's states are its integral, reading and slope."""
    blocks, loops = [], len(design.inputs)
    for gain, reset, derivative in zip(*design[1:]):
        share, kept = 1 / (1 + derivative / DERIVATIVE_FILTER), [reset > 0, *[derivative > 0] * 2]
        A, B = np.array([[1, 0, 0], [0, 0, 0], [0, -share, 1 - share]]), np.array([[-reset, reset], [1, 0], [share, 0]])
        C = gain * np.array([[1, derivative * share, -derivative * (1 - share)]])
        blocks.append((A[kept][:, kept], B[kept], C[:, kept], [[-gain * (1 + derivative * share), gain * weight]]))
    A, B, C, D = (linalg.block_diag(*part) for part in zip(*blocks))
    routing, order = np.eye(inputs)[:, design.inputs], np.arange(2 * loops).reshape(-1, 2).T.ravel()
    return LinearModel(A, B[:, order], routing @ C, routing @ D[:, order])


def pid_feedback(design: Design, inputs: int) -> LinearModel:
    return feedback_part(pid_matrices(design, inputs), len(design.inputs))


def paired(static: Floats) -> list[int]:
    """Each output's input, such that the relative gains are positive and nearest to 1 (Bristol, 1966)."""
    output_scales, input_scales = equilibrated(np.abs(static))
    scaled = static * input_scales / output_scales[:, None]
    relative = scaled * np.linalg.pinv(scaled).T
    distance_from_one = np.where(relative > 1e-9, np.abs(np.log(np.abs(relative) + 1e-300)), 1e3)
    return optimize.linear_sum_assignment(distance_from_one)[1].tolist()


def _single(responses: np.ndarray, unstable: int, bound: float, noise_gain: float, spread: float) -> Floats | None:
    """The gain, the reset and the derivative time, if any keep the bound on these plants with so many unstable
    poles."""
    response = responses[0]
    low = response[0] / abs(response[0])
    sign = np.sign(low.real if abs(low.real) > 0.7 else -low.imag) * (-1) ** unstable
    doubtful = unstable or abs(low.real) > 0.99 > 1 / abs(response[0] / response[LOW])
    for own in (sign, -sign)[: 1 + bool(doubtful)] if unstable < 2 else ():
        found = best_pid(FREQUENCIES, own * responses, np.full(len(responses), bound), noise_gain, spread, unstable > 0)
        if found is not None:
            return found * [own, 1, 1]
    return None


def designed(context: Context, bound: float, derivative: bool, inner: bool = False) -> Design:
    """Each loop is tuned alone, and then they are detuned together. It suits all the context's `family`.

    Where no setting keeps the bound, it is the most robust one. An `inner` loop may leave a plant unstable.
    """
    if context.plant.nominal is None:
        raise InputError(
            "is missing, and there is no model of the plant to tune on; give it, or use adaptive_pid.", "gain"
        )
    plant = context.loop_model
    limits = context.loop.actuators or unlimited(len(context.moved))
    n = len(context.plant.nominal.A)
    plants = [plant, *(context.with_nominal(model).loop_model for _, model in context.plant.family)]
    responses, noise, rows = (
        np.array([*map(frequency_response, plants)]),
        np.sqrt(np.diag(context.plant.nominal.noise)[n:]),
        [],
    )
    static, spread = responses[0, 0], SPREAD * derivative
    inputs = paired(np.abs(static) * np.sign(static.real - static.imag))
    unstable = int((np.abs(discrete_poles(plant.A)) > 1 + 1e-7).sum()) * (len(inputs) == 1)
    for output, k in enumerate(inputs):
        if not (paths := responses[..., output, k])[0].any():
            raise InputError(f"cannot be tuned: no input is left that moves {context.targets[output]}.")
        allowed = VALVE_NOISE * (limits.high[k] - limits.low[k]) / noise[output] if noise[output] else np.inf
        if allowed == np.inf and abs(paths[0, 0]) < 1.1 * abs(paths[0, LOW]) and not unstable:
            allowed = LOOP_GAIN / abs(paths[0, 0])
        found = _single(paths, unstable, bound, allowed, spread)
        if found is None and inner and unstable:
            found = _single(paths, 0, bound, allowed, spread)
        found = most_robust_pid(paths, unstable, bound, allowed, spread) if found is None else found
        if found is None:
            raise InputError("cannot be tuned: no PID holds this plant; give `gain`, or try lqg.")
        rows.append(found)
    design = Design(inputs, *np.transpose(rows))
    return detuned(design, context, bound) if len(inputs) > 1 else design


def detuned(design: Design, context: Context, bound: float) -> Design:
    """Slowed, all loops alike, until they keep the bound together (Luyben, 1986)."""
    plant, (inputs, gains, resets, derivatives) = context.loop_model, design
    best, response = (np.inf, design), frequency_response(plant)
    for factor in 1.07 ** np.arange(50 if len(inputs) > 1 else 1):
        design = Design(inputs, gains / factor, resets / factor, derivatives)
        controller = pid_feedback(design, len(context.moved))
        peak = peak_sensitivity(response @ frequency_response(controller))
        if peak < best[0] and is_stable(plant, controller):
            best = peak, design
        if best[0] <= bound * 1.001:
            break
    if best[0] == np.inf:
        raise InputError("cannot be tuned: separate loops do not hold this plant; try lqg or predictive.")
    return best[1]


def in_three_forms(design: Design, moved: Sequence[str], dt: float) -> dict[str, Any]:
    """The ISA form, the parallel one, and the proportional band. Times are in seconds, and one loop gives numbers."""
    gains = design.gains
    with np.errstate(divide="ignore"):
        integral, derivative = dt / design.resets, dt * design.derivatives
        columns = {"gain": gains, "integral_time": integral, "derivative_time": derivative, "kp": gains}
        columns |= {"ki": gains / integral, "kd": gains * derivative, "proportional_band": 100 / np.abs(gains)}
    listed = {key: [float(own) if np.isfinite(own) else None for own in values] for key, values in columns.items()}
    forms: dict[str, Any] = {**listed, "input": [moved[k] for k in design.inputs]}
    return {key: values[0] if gains.size == 1 else values for key, values in forms.items()}
