"""Frequency responses and stability margins of discrete loops."""

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY
from simkit.methods.linear import LinearModel, balanced_states
from simkit.methods.scaling import spectral_radius

FREQUENCIES = np.unique(np.append(np.geomspace(1e-7, np.pi, 1500), np.linspace(0.01, np.pi, 500)))  # radians a tick
DIED_DOWN = 0.05  # of a pulse
LEAST_INTERACTION = 1e-9  # between scaled loops; it keeps the scales finite where one loop does not affect another
BALANCING_SWEEPS = 30
STABILITY_TOLERANCE = 1e-8  # on the spectral radius, since an integrator that the loop cannot move stays at 1
LARGEST_LOG_GAIN_MARGIN = 20  # beyond this, a phase crossover is rounding error
MOST_TURNING = 2  # radians that 1 + L may turn overall; an encirclement adds π at least
MARGINS = ("max_sensitivity", "gain_margin", "phase_margin", "delay_margin")


def _named(peak: float, gain: float, phase: float, delay: float) -> dict[str, float]:
    return dict(zip(MARGINS, map(float, (peak, gain, phase, delay))))


def _unstable() -> dict[str, float]:
    return _named(peak=np.inf, gain=0.0, phase=0.0, delay=0.0)


def frequency_response(model: LinearModel, frequencies: Floats = FREQUENCIES) -> np.ndarray:
    """The response, of shape (frequencies, outputs, inputs), by back substitution on the Schur form."""
    z = np.exp(1j * frequencies)
    if not model.A.size:
        return np.broadcast_to(model.D + 0j, (z.size, *model.D.shape))
    model = balanced_states(model)
    T, U = linalg.schur(model.A, output="complex")
    forcing = U.conj().T @ model.B
    states = np.zeros((len(T), z.size, model.B.shape[1]), complex)
    for i in reversed(range(len(T))):
        later = i + 1 + np.flatnonzero(T[i, i + 1 :])
        coupling = np.tensordot(T[i, later], states[later], 1)
        states[i] = (forcing[i] + coupling) / (z - T[i, i])[:, None]
    return np.asarray(np.einsum("pn,nfm->fpm", model.C @ U, states) + model.D)


def delayed(model: LinearModel, ticks: int) -> LinearModel:
    """The model with its outputs so many ticks late."""
    for _ in range(ticks):
        A, B, C, D = model.matrices
        outputs, states = C.shape
        shifted = np.block([[A, np.zeros((states, outputs))], [C, np.zeros((outputs, outputs))]])
        model = LinearModel(A=shifted, B=np.vstack([B, D]), C=np.eye(outputs, len(shifted), states), D=0 * D)
    return model


def feedback_part(controller: LinearModel, outputs: int) -> LinearModel:
    """From the first of a controller's signals, which are the outputs, to minus the inputs."""
    A, B, C, D = controller.matrices
    return LinearModel(A, B[:, :outputs], -C, -D[:, :outputs])


def is_stable(plant: LinearModel, controller: LinearModel) -> bool:
    """Whether the loop u = -controller(y) is stable, for a plant that does not respond within the tick."""
    A, B, C, _ = plant.matrices
    F, G, H, J = controller.matrices
    closed_loop = np.block([[A - B @ J @ C, -B @ H], [G @ C, F]])
    return spectral_radius(closed_loop) < 1 + STABILITY_TOLERANCE


def _loop_scales(interactions: Floats) -> Floats:
    """Scales d that make each loop's row and column of `interactions[i, j] * d[j] / d[i]` alike (Osborne, 1960).

    The start is a least-squares fit of the logarithms, which follows any change of units exactly.
    """
    identity = np.eye(len(interactions))
    rows, columns = np.nonzero(interactions)
    start = np.exp(np.linalg.lstsq(identity[rows] - identity[columns], np.log(interactions[rows, columns]))[0])
    interactions = interactions * start / start[:, None] + LEAST_INTERACTION
    scales = np.ones(len(interactions))
    for _ in range(BALANCING_SWEEPS):
        scaled = interactions * scales / scales[:, None]
        scales *= (scaled.sum(axis=1) / scaled.sum(axis=0)) ** 0.25
    return np.asarray(start * scales)


def peak_sensitivity(loop: np.ndarray) -> float:
    """With several loops, the largest singular value once the signals are scaled alike, so that units do not matter."""
    identity = np.eye(loop.shape[1])
    sensitivity = np.linalg.inv(identity + loop)
    if len(identity) == 1:
        return float(np.abs(sensitivity).max())
    scales = _loop_scales(np.abs(sensitivity).max(axis=0) * (1 - identity))
    return float(np.linalg.norm(sensitivity * scales / scales[:, None], 2, axis=(1, 2)).max())


def _crossings(level: Floats, *curves: np.ndarray) -> list[np.ndarray]:
    """The value of each curve wherever `level` crosses zero, by linear interpolation."""
    before = np.flatnonzero(level[:-1] * level[1:] < 0)
    share = level[before] / (level[before] - level[before + 1])
    return [curve[before] + share * (curve[before + 1] - curve[before]) for curve in curves]


def _classical_margins(loop: np.ndarray, dt: float) -> tuple[float, float, float]:
    """The gain margin nearest to 1, the phase margin in degrees, and the delay margin in the unit of `dt`."""
    log_gain = np.log(np.abs(loop) + TINY)
    phase = np.unwrap(np.angle(loop))

    crossing_gains, cosines = _crossings(np.sin(phase), log_gain, np.cos(phase))
    log_margins = -crossing_gains[cosines < 0]
    if loop[-1].real < 0:  # the Nyquist frequency is a phase crossover too
        log_margins = np.append(log_margins, -log_gain[-1])
    log_margins = log_margins[np.abs(log_margins) < LARGEST_LOG_GAIN_MARGIN]
    gain_margin = np.exp(log_margins[np.abs(log_margins).argmin()]) if log_margins.size else np.inf

    crossovers, crossover_phases = _crossings(log_gain, FREQUENCIES, phase)
    spare_lags = (crossover_phases + np.pi) % (2 * np.pi)
    phase_margin = np.minimum(spare_lags, 2 * np.pi - spare_lags).min(initial=np.inf)
    delay_margin = (spare_lags / crossovers).min(initial=np.inf)
    return gain_margin, np.degrees(phase_margin), delay_margin * dt


def peak_sensitivities(loops: np.ndarray) -> Floats:
    """Of single loops around stable or integrating plants, with the frequency last. An unstable one's is infinite.

    Stability is judged by Nyquist's criterion.
    """
    return_difference = 1 + loops
    first_angle = np.angle(1j * return_difference[..., 0]) - np.pi / 2  # between no integrator and two
    turns = np.angle(return_difference[..., 1:] / return_difference[..., :-1])
    is_stable_loop = np.abs(first_angle + turns.sum(axis=-1)) < MOST_TURNING
    return np.asarray(np.where(is_stable_loop, 1 / np.abs(return_difference).min(axis=-1), np.inf))


def single_loop_margins(loop: np.ndarray, dt: float) -> dict[str, float]:
    """The margins of a loop around a stable or integrating plant, from its response at `FREQUENCIES`."""
    peak = float(peak_sensitivities(loop))
    if not peak < np.inf:
        return _unstable()
    return _named(peak, *_classical_margins(loop, dt))


def margins(plant: LinearModel, controller: LinearModel, dt: float) -> dict[str, float]:
    """The margins of a closed loop. With several inputs, they are the worst with one input broken at a time."""
    if not is_stable(plant, controller):
        return _unstable()
    P = frequency_response(plant)
    K = frequency_response(controller)
    input_sensitivity = np.linalg.inv(np.eye(K.shape[1]) + K @ P)
    return _worst_margins(input_sensitivity, peak_sensitivity(P @ K), dt)


def _worst_margins(sensitivity: np.ndarray, peak: float, dt: float) -> dict[str, float]:
    found = []
    for channel in range(sensitivity.shape[1]):
        loop = 1 / sensitivity[:, channel, channel] - 1
        found.append(_named(peak, *_classical_margins(loop, dt)))
    return worst_of(found)


def worst_of(found: list[dict[str, float]]) -> dict[str, float]:
    """The worst of each margin, over several loops."""
    peaks, gains, phases, delays = np.array([list(loop.values()) for loop in found]).T
    nearest_to_one = gains[np.abs(np.log(gains)).argmin()] if gains.all() else 0.0
    return _named(peaks.max(), nearest_to_one, phases.min(), delays.min())


def pulse_margins(readings: Floats, dt: float) -> dict[str, float]:
    """The margins, from `readings[tick, output, pulsed]`: a closed loop's answer to a unit pulse on each sensor."""
    last_tenth = readings[-len(readings) // 10 :]
    if not np.abs(last_tenth).max() < DIED_DOWN:
        return _unstable()
    resolved = np.maximum(FREQUENCIES, 2 / len(readings))  # a response of this length tells nothing of lower ones
    sensitivity = np.polynomial.polynomial.polyval(np.exp(-1j * resolved), readings).transpose(2, 0, 1)
    loop = np.linalg.inv(sensitivity) - np.eye(readings.shape[1])
    return _worst_margins(sensitivity, peak_sensitivity(loop), dt)
