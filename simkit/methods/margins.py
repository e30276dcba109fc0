"""Frequency responses and stability margins of discrete loops."""

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.linear import LinearModel, balanced_states
from simkit.methods.scaling import spectral_radius

FREQUENCIES = np.unique(np.append(np.geomspace(1e-7, np.pi, 1500), np.linspace(0.01, np.pi, 500)))  # radians a tick
DIED_DOWN = 0.05  # of a pulse
LEAST_INTERACTION = 1e-9  # between scaled loops; it keeps the scales finite where one loop does not affect another
BALANCING_SWEEPS = 30
MARGINS = ("max_sensitivity", "gain_margin", "phase_margin", "delay_margin")


def frequency_response(model: LinearModel, frequencies: Floats = FREQUENCIES) -> np.ndarray:
    """(frequencies, outputs, inputs), by back substitution on the Schur form."""
    z = np.exp(1j * frequencies)
    if not model.A.size:
        return np.broadcast_to(model.D + 0j, (z.size, *model.D.shape))
    model = balanced_states(model)
    T, U = linalg.schur(model.A, output="complex")
    forcing, states = U.conj().T @ model.B, np.zeros((len(T), z.size, model.B.shape[1]), complex)
    for i in reversed(range(len(T))):
        later = i + 1 + np.flatnonzero(T[i, i + 1 :])
        states[i] = (forcing[i] + np.tensordot(T[i, later], states[later], 1)) / (z - T[i, i])[:, None]
    return np.asarray(np.einsum("pn,nfm->fpm", model.C @ U, states) + model.D)


def delayed(model: LinearModel, ticks: int) -> LinearModel:
    """With its outputs so many ticks late."""
    for _ in range(ticks):
        (A, B, C, D), p = model.matrices, len(model.C)
        shifted = np.block([[A, np.zeros((len(A), p))], [C, np.zeros((p, p))]])
        model = LinearModel(shifted, np.vstack([B, D]), np.eye(p, len(shifted), len(A)), 0 * D)
    return model


def feedback_part(controller: LinearModel, outputs: int) -> LinearModel:
    """From the first of a controller's signals, which are the outputs, to minus the inputs."""
    A, B, C, D = controller.matrices
    return LinearModel(A, B[:, :outputs], -C, -D[:, :outputs])


def is_stable(plant: LinearModel, controller: LinearModel) -> bool:
    """Under u = -controller(y), for a plant that does not respond within the tick."""
    (A, B, C, _), (F, G, H, J) = plant.matrices, controller.matrices
    return spectral_radius(np.block([[A - B @ J @ C, -B @ H], [G @ C, F]])) < 1 + 1e-8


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
    at = np.flatnonzero(level[:-1] * level[1:] < 0)
    share = level[at] / (level[at] - level[at + 1])
    return [curve[at] + share * (curve[at + 1] - curve[at]) for curve in curves]


def _single_loop(loop: np.ndarray) -> Floats:
    """The gain margin nearest to 1, the phase margin in degrees, and the delay margin in ticks."""
    size, phase = np.log(np.abs(loop) + 1e-300), np.unwrap(np.angle(loop))
    sizes, real = _crossings(np.sin(phase), size, np.cos(phase))
    factors = -np.append(sizes[real < 0], size[-1:] if loop[-1].real < 0 else [])
    factors = factors[np.abs(factors) < 20]
    frequency, lag = _crossings(size, FREQUENCIES, phase)
    lag = (lag + np.pi) % (2 * np.pi)
    gain = np.exp(factors[np.abs(factors).argmin()]) if factors.size else np.inf
    return np.array(
        [gain, np.degrees(np.minimum(lag, 2 * np.pi - lag).min(initial=np.inf)), (lag / frequency).min(initial=np.inf)]
    )


def peak_sensitivities(loops: np.ndarray) -> Floats:
    """Of single loops around stable or integrating plants, with the frequency last. An unstable one's is infinite."""
    distance = 1 + loops
    first = np.angle(1j * distance[..., 0]) - np.pi / 2  # between no integrator and two
    turned = first + np.angle(distance[..., 1:] / distance[..., :-1]).sum(axis=-1)
    return np.asarray(np.where(np.abs(turned) < 2, 1 / np.abs(distance).min(axis=-1), np.inf))


def single_loop_margins(loop: np.ndarray, dt: float) -> dict[str, float]:
    """From its response at `FREQUENCIES`, around a stable or integrating plant."""
    peak = float(peak_sensitivities(loop))
    return dict(zip(MARGINS, (peak, *(_single_loop(loop) * [1, 1, dt] if peak < np.inf else np.zeros(3)).tolist())))


def margins(plant: LinearModel, controller: LinearModel, dt: float) -> dict[str, float]:
    """With several loops, the worst with one input broken at a time. An unstable loop has none."""
    if not is_stable(plant, controller):
        return dict(zip(MARGINS, (np.inf, 0.0, 0.0, 0.0)))
    P, K = frequency_response(plant), frequency_response(controller)
    return _worst_margins(np.linalg.inv(np.eye(K.shape[1]) + K @ P), peak_sensitivity(P @ K), dt)


def _worst_margins(sensitivity: np.ndarray, peak: float, dt: float) -> dict[str, float]:
    loops = [_single_loop(1 / own - 1) * [1, 1, dt] for own in np.diagonal(sensitivity, 0, 1, 2).T]
    return worst_of([dict(zip(MARGINS, (peak, *own))) for own in loops])


def worst_of(found: list[dict[str, float]]) -> dict[str, float]:
    peaks, gains, phases, delays = np.array([list(own.values()) for own in found]).T
    nearest = gains[np.abs(np.log(gains)).argmin()] if gains.all() else 0.0
    return dict(zip(MARGINS, map(float, (peaks.max(), nearest, phases.min(), delays.min()))))


def pulse_margins(readings: Floats, dt: float) -> dict[str, float]:
    """From `readings[tick, output, pulsed]`: what a closed loop reads after a unit pulse on each of its sensors."""
    if not np.abs(readings[-len(readings) // 10 :]).max() < DIED_DOWN:
        return dict(zip(MARGINS, (np.inf, 0.0, 0.0, 0.0)))
    resolved = np.maximum(FREQUENCIES, 2 / len(readings))  # a response of this length tells nothing of lower ones
    sensitivity = np.polynomial.polynomial.polyval(np.exp(-1j * resolved), readings).transpose(2, 0, 1)
    return _worst_margins(sensitivity, peak_sensitivity(np.linalg.inv(sensitivity) - np.eye(readings.shape[1])), dt)
