"""A PID for a process that is known only so well."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.margins import peak_sensitivities
from simkit.methods.pid_tuning import best_pid, pid_response
from simkit.methods.process import Process

LEEWAY = 1.5  # on a plant that is only possible, the peak sensitivity may exceed 1 by this many times as much
OUTLYING_DRAWS = 0.02  # the share of the draws that need not keep even that
ROUNDS = 12  # of adding the worst plant to those that are tuned for
POINTS = 400  # of each frequency response
SHARP = 0.15  # a damping ratio below which those points would miss the top of a peak
HALF_WIDTHS = np.linspace(-6, 6, 49)  # of such a peak, at which it is sampled too


class Plants(NamedTuple):
    """What a log leaves open. The first of those that are `expected` is the best fit."""

    expected: Sequence[Process]  # the best fit, at its steepest and its flattest too
    possible: Sequence[Process] = ()  # each must be held
    draws: Sequence[Process] = ()  # nearly all must be


def _frequencies(plants: Plants, dt: float) -> Floats:
    """Return radians a tick, with more of them across each resonance, whose peak could fall between the others."""
    slowest = max(process.response_time for process in (*plants.expected, *plants.possible)) / dt + 1
    grids = [np.geomspace(1e-3 / slowest, math.pi, POINTS)]
    for pole in plants.expected[0].poles:
        if -pole.real < SHARP * pole.imag:
            grids.append(dt * (pole.imag - pole.real * HALF_WIDTHS))
    frequencies = np.unique(np.concatenate(grids))
    return frequencies[(frequencies > 0) & (frequencies <= math.pi)]


class Responses(NamedTuple):
    """Of some `Plants`, with the sign taken out."""

    frequencies: Floats
    sign: float
    expected: np.ndarray
    possible: np.ndarray
    draws: np.ndarray

    @classmethod
    def of(cls, plants: Plants, dt: float) -> "Responses":
        """Return the responses of some plants that are sampled every `dt`."""
        frequencies = _frequencies(plants, dt)
        sign = math.copysign(1, plants.expected[0].figures["gain"])

        def responses(processes: Sequence[Process]) -> np.ndarray:
            rows = [sign * process.frequency_response(frequencies, dt) for process in processes]
            return np.reshape(rows, (-1, frequencies.size))

        return cls(frequencies, sign, responses(plants.expected), responses(plants.possible), responses(plants.draws))

    def strain(self, controller: np.ndarray, bound: float) -> tuple[float, np.ndarray]:
        """The largest ratio of a peak sensitivity to its bound, and the plant that has it."""
        peaks, draws = peak_sensitivities(self.expected * controller) / bound, self.draws
        if len(draws):
            ranked = np.argsort(-peak_sensitivities(draws * controller))
            draws = draws[ranked[int(OUTLYING_DRAWS * len(draws)), None]]
        others = np.vstack([self.possible, draws])
        peaks = np.append(peaks, peak_sensitivities(others * controller) / loosened(bound))
        return float(peaks.max()), np.vstack([self.expected, others])[peaks.argmax()]


def loosened(bound: float) -> float:
    return 1 + LEEWAY * (bound - 1)


def robust_pid(responses: Responses, bound: float, noise_gain: float, spread: float) -> Floats | None:
    """As `best_pid`, with the plant's sign. It keeps the bound on the expected plants, and a looser one on the rest."""
    plants, bounds = list(responses.expected), [bound] * len(responses.expected)
    for _ in range(ROUNDS):
        found = best_pid(responses.frequencies, np.array(plants), np.array(bounds), noise_gain, spread)
        if found is None:
            return None
        strain, worst = responses.strain(pid_response(responses.frequencies, *found), bound)
        if strain < 1.01:
            return np.asarray(found * [responses.sign, 1, 1])
        plants, bounds = [*plants, worst], [*bounds, loosened(bound)]
    return None
