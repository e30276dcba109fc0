"""Time updates for the factorised regression: how old data lose their weight.

Equation numbers refer to Nagy, Pavelková and Dedecius (2007).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from simkit.jit import Floats, step
from simkit.methods.regression import Regression, absorb, project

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


@step
def decayed(precision: float, peak: float, factor: float) -> float:
    """One factor's precision after forgetting."""
    return max(precision * factor, PRECISION_FLOOR * peak)


@step
def forget_noise(law: Regression, factor: float) -> None:
    """Flatten the first factor of (5), the law of the noise variance."""
    law.dof[0] *= factor
    law.squares[0] *= factor


@step
def forget(law: Regression, factors: Floats, noise_factor: float) -> None:
    """Partial forgetting (6) with a flat alternative. Equal factors give exponential forgetting (4).

    Each factor is one minus that parameter's chance of changing. Forgetting an early factor also loosens the later
    parameters that are correlated with it, so put the most forgotten last.
    """
    for k in range(law.work.size):
        precision, peak = law.precision[k], max(law.peak[k], law.precision[k])
        law.peak[k], law.precision[k] = peak, decayed(precision, peak, factors[k])
    forget_noise(law, noise_factor)


@step
def blend(law: Regression, alternative: Regression, factors: Floats, noise_factor: float) -> None:
    """Complete (6) for a proper alternative, after `forget`: its factors enter with the weight that was lost."""
    law.dof[0] += (1.0 - noise_factor) * alternative.dof[0]
    law.squares[0] += (1.0 - noise_factor) * alternative.squares[0]
    for k in range(factors.size):
        weight = (1.0 - factors[k]) * alternative.precision[k]
        if weight > 0.0:
            for i in range(factors.size):
                law.work[i] = 1.0 if i == k else alternative.factor[k, i]
            error, left = absorb(factors, law, law.work, alternative.location[k], weight)
            law.squares[0] += left * error * error


@step
def forget_direction(law: Regression, row: Floats, factor: float) -> None:
    """Directional forgetting: flatten the law of ψ'θ alone, so that unexcited directions keep what they know."""
    mean, leverage = project(law, row)
    if 0.0 < leverage < np.inf:
        for k in range(row.size):
            law.work[k] = row[k]
        absorb(row, law, law.work, mean, (factor - 1.0) / leverage)


@step
def diffuse_parameter(law: Regression, i: int, variance: float) -> None:
    """The Kalman time update for a random walk in parameter i, whose steps have this variance over σ².

    By Woodbury's identity the information loses (J e_i)(J e_i)' / (J_ii + 1/variance), and the mean stays.
    """
    n = law.work.size
    target = 0.0
    for j in range(n):
        law.work[j] = 0.0
    for k in range(i, n):
        weight = law.precision[k] * (1.0 if k == i else law.factor[k, i])
        target += weight * law.location[k]
        law.work[k] += weight
        for j in range(k):
            law.work[j] += weight * law.factor[k, j]
    information = law.work[i]
    if information * variance > 0.0:
        # The bound keeps the subtraction clear of rounding error.
        absorb(law.work, law, law.work, target, -1.0 / (information + max(1.0 / variance, 1e-8 * information)))


@step
def growth(law: Regression) -> float:
    """How many times the least excited direction's variance has grown since it was smallest."""
    largest = 1.0
    for k in range(law.peak.size):
        if law.precision[k] > 0.0:
            largest = max(largest, law.peak[k] / law.precision[k])
    return largest
