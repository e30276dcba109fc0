"""Time updates for the factorised regression: how old data lose their weight.

Equation numbers refer to Nagy, Pavelková and Dedecius (2007).
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, outlined
from simkit.methods.regression import Regression, givens_update, project

# No direction loses more than this share of its peak information, so nothing overflows without excitation.
PRECISION_FLOOR = 1e-12


def change_probabilities(hypotheses: Mapping[Sequence[int], float], n: int) -> Floats:
    """Collapse hypotheses to each factor's chance of changing, which is all that the geometric mean (6) uses.

    A hypothesis is keyed by the indices of the factors that change under it.
    """
    chance = np.zeros(n)
    for changing, probability in hypotheses.items():
        chance[list(changing)] += probability
    return chance


@inlined
def decayed(precision: float, peak: float, factor: float) -> float:
    """One factor's precision after forgetting."""
    return max(precision * factor, PRECISION_FLOOR * peak)


@inlined
def forget_noise(posterior: Regression, factor: float) -> None:
    """Flatten the first factor of (5), the law of the noise variance."""
    posterior.dof[0] *= factor
    posterior.squares[0] *= factor


@inlined
def forget(posterior: Regression, factors: Floats, noise_factor: float) -> None:
    """Partial forgetting (6) with a flat alternative. Equal factors give exponential forgetting (4).

    Each factor is one minus that parameter's chance of changing. Forgetting an early factor also loosens the later
    parameters that are correlated with it, so put the most forgotten last.
    """
    for k in range(posterior.work.size):
        precision, peak = posterior.precision[k], max(posterior.peak[k], posterior.precision[k])
        posterior.peak[k], posterior.precision[k] = peak, decayed(precision, peak, factors[k])
    forget_noise(posterior, noise_factor)


@outlined
def _add_factor(posterior: Regression, alternative: Regression, k: int, weight: float) -> None:
    for i in range(posterior.work.size):
        posterior.work[i] = 1.0 if i == k else alternative.factor[k, i]
    error, left = givens_update(posterior, posterior.work, alternative.location[k], weight)
    posterior.squares[0] += left * error * error


@outlined
def blend(posterior: Regression, alternative: Regression, factors: Floats, noise_factor: float) -> None:
    """Complete (6) for a proper alternative, after `forget`: its factors enter with the weight that was lost."""
    posterior.dof[0] += (1.0 - noise_factor) * alternative.dof[0]
    posterior.squares[0] += (1.0 - noise_factor) * alternative.squares[0]
    for k in range(factors.size):
        weight = (1.0 - factors[k]) * alternative.precision[k]
        if weight > 0.0:
            _add_factor(posterior, alternative, k, weight)


@inlined
def forget_direction(posterior: Regression, row: Floats, factor: float) -> None:
    """Directional forgetting: flatten the law of ψ'θ alone, so that unexcited directions keep what they know."""
    mean, leverage = project(posterior, row)
    if 0.0 < leverage < np.inf:
        for k in range(row.size):
            posterior.work[k] = row[k]
        givens_update(posterior, posterior.work, mean, (factor - 1.0) / leverage)


@inlined
def diffuse_parameter(posterior: Regression, i: int, variance: float) -> None:
    """The Kalman time update for a random walk in parameter i, whose steps have this variance over σ².

    By Woodbury's identity the information loses (J e_i)(J e_i)' / (J_ii + 1/variance), and the mean stays.
    """
    n = posterior.work.size
    target = 0.0
    for j in range(n):
        posterior.work[j] = 0.0
    for k in range(i, n):
        weight = posterior.precision[k] * (1.0 if k == i else posterior.factor[k, i])
        target += weight * posterior.location[k]
        posterior.work[k] += weight
        for j in range(k):
            posterior.work[j] += weight * posterior.factor[k, j]
    information = posterior.work[i]
    if information * variance > 0.0:
        # Divided so, the row has the units of the regressors, against which its pivots are judged.
        size = math.sqrt(information)
        for j in range(n):
            posterior.work[j] /= size
        kept = max(1.0 / (information * variance), 1e-8)  # the bound keeps the subtraction clear of rounding error
        givens_update(posterior, posterior.work, target / size, -1.0 / (1.0 + kept))


@inlined
def growth(posterior: Regression) -> float:
    """How many times the least excited direction's variance has grown since it was smallest."""
    largest = 1.0
    for k in range(posterior.peak.size):
        if posterior.precision[k] > 0.0:
            largest = max(largest, posterior.peak[k] / posterior.precision[k])
    return largest
