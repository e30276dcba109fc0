"""Robust PID tuning, for a process whose model is uncertain."""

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
ACCEPTED_RATIO = 1.01  # of a peak sensitivity to its bound, at which the search ends
ROUNDS = 12  # of adding the worst plant to those that are tuned for
POINTS = 400  # of each frequency response
SHARP = 0.15  # a damping ratio below which those points would miss the top of a peak
HALF_WIDTHS = np.linspace(-6, 6, 49)  # of such a peak, at which it is sampled too


class Plants(NamedTuple):
    """The models that are consistent with a log. The first of `expected` is the best fit."""

    expected: Sequence[Process]  # the best fit, at its steepest and its flattest too
    possible: Sequence[Process] = ()  # each must keep the looser bound
    draws: Sequence[Process] = ()  # random draws from the uncertainty; nearly all must keep it


def _frequencies(plants: Plants, dt: float) -> Floats:
    """Return radians a tick, with more of them across each resonance, whose peak could fall between the others."""
    slowest = max(process.response_time for process in (*plants.expected, *plants.possible)) / dt + 1
    grids = [np.geomspace(1e-3 / slowest, math.pi, POINTS)]
    for pole in plants.expected[0].poles:
        if -pole.real < SHARP * pole.imag:
            grids.append(dt * (pole.imag - pole.real * HALF_WIDTHS))
    frequencies = np.unique(np.concatenate(grids))
    is_positive = frequencies > 0
    is_within_nyquist = frequencies <= math.pi
    return frequencies[is_positive & is_within_nyquist]


class Responses(NamedTuple):
    """The frequency responses of some `Plants`, multiplied by `sign` so that their gain is positive."""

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

    def worst_sensitivity_ratio(self, controller: np.ndarray, bound: float) -> tuple[float, np.ndarray]:
        """Return the largest ratio of a peak sensitivity to its bound, and the response of the plant that has it."""
        expected_ratios = peak_sensitivities(self.expected * controller) / bound
        worst_draw = self.draws
        if len(self.draws):
            worst_first = np.argsort(-peak_sensitivities(self.draws * controller))
            outliers = int(OUTLYING_DRAWS * len(self.draws))
            worst_draw = self.draws[worst_first[outliers], None]
        others = np.vstack([self.possible, worst_draw])
        other_ratios = peak_sensitivities(others * controller) / loosened(bound)
        ratios = np.append(expected_ratios, other_ratios)
        return float(ratios.max()), np.vstack([self.expected, others])[ratios.argmax()]


def loosened(bound: float) -> float:
    """Return the bound on peak sensitivity for a plant that is possible, but not expected."""
    return 1 + LEEWAY * (bound - 1)


def robust_pid(responses: Responses, bound: float, noise_gain: float, spread: float) -> Floats | None:
    """Tune a PID that keeps the bound on the expected plants, and a looser one on the rest.

    It is a cutting-plane method: each round tunes by `best_pid`, and adds the plant that most exceeds its bound. The
    settings are those of `best_pid`, with the plant's sign, or None if there are none.
    """
    plants = list(responses.expected)
    bounds = [bound] * len(plants)
    for _ in range(ROUNDS):
        settings = best_pid(responses.frequencies, np.array(plants), np.array(bounds), noise_gain, spread)
        if settings is None:
            return None
        controller = pid_response(responses.frequencies, *settings)
        ratio, worst_plant = responses.worst_sensitivity_ratio(controller, bound)
        if ratio < ACCEPTED_RATIO:
            return np.asarray(settings * [responses.sign, 1, 1])
        plants.append(worst_plant)
        bounds.append(loosened(bound))
    return None
