"""A state-space model from step responses, by Ho and Kalman's method on a Hankel matrix with widening steps."""

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.methods.dense import TINY

MOST_STATES = 40
CONSECUTIVE_LAGS = 25  # with which the Hankel matrix begins
WIDENING_LAGS = 30  # that follow them in a geometric series
RANK_TOLERANCE = 1e-10  # of the largest singular value; what is smaller is rounding error
CLOSE = 2e-4  # of an output's largest response: the smallest model that is so near is taken
NEARLY_BEST = 2  # times the least error, which does instead if no model is that near


def _lags(longest: int) -> Ints:
    consecutive = min(CONSECUTIVE_LAGS, longest)
    widening = np.geomspace(consecutive, longest, WIDENING_LAGS)
    return np.unique(np.append(np.arange(consecutive), widening).astype(int))


def _hankel(steps: Floats, lags: Ints, shift: int) -> Floats:
    """An entry sums the pulse response between two lags, which averages a solver's errors."""
    weights = np.diff(lags)[:, None, None] ** -0.5
    blocks = np.diff(steps[shift + lags[:, None] + lags], axis=1) * weights
    return blocks.transpose(0, 2, 1, 3).reshape(lags.size * steps.shape[1], -1)


def _step_error(A: Floats, B: Floats, C: Floats, steps: Floats, lags: Ints) -> float:
    """The largest error of a model's step response at these lags."""
    states, inputs = B.shape
    with_held_inputs = np.block([[A, B], [np.zeros((inputs, states)), np.eye(inputs)]])
    with np.errstate(all="ignore"):
        responses = [C @ np.linalg.matrix_power(with_held_inputs, lag)[:states, states:] for lag in lags]
    return float(np.nan_to_num(np.abs(responses - steps[lags]).max(), nan=np.inf))


def realised(steps: Floats) -> tuple[Floats, Floats, Floats]:
    """Return A, B and C, from step responses of shape (ticks, outputs, inputs) that are 0 at tick 0."""
    ticks, outputs, inputs = steps.shape
    longest_lag = (ticks - 2) // 2
    lags = _lags(longest_lag)
    output_sizes = np.abs(steps).max(axis=(0, 2))[:, None] + TINY
    scaled = steps / output_sizes

    left, values, right = np.linalg.svd(_hankel(scaled, lags, shift=0), full_matrices=False)
    rank = int(np.sum(values > RANK_TOLERANCE * values[0]))
    most_states = min(MOST_STATES, max(rank, 1))
    roots = np.sqrt(values[:most_states]) + np.sqrt(TINY)
    left = left[:, :most_states]
    right = right[:most_states]
    A = left.T @ _hankel(scaled, lags, shift=1) @ right.T / np.outer(roots, roots)
    B = roots[:, None] * right[:, :inputs]
    C = left[:outputs] * roots

    checked_lags = np.append(lags, 2 * longest_lag)
    errors = []
    for states in range(1, most_states + 1):
        errors.append(_step_error(A[:states, :states], B[:states], C[:, :states], scaled, checked_lags))
        if errors[-1] < CLOSE:
            break
    is_good_enough = np.array(errors) <= max(CLOSE, NEARLY_BEST * min(errors))
    states = int(np.argmax(is_good_enough)) + 1
    return A[:states, :states], B[:states], C[:, :states] * output_sizes
