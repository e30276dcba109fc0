"""Natural units for the states, inputs and outputs of a discrete linear system.

Schur forms, singular values and Riccati solvers are accurate only relative to the largest entry of a matrix, so they
lose whatever a user has measured in small units. The scales here follow any change of units exactly. A system that is
divided by them is therefore the same system, with entries of like size, whichever units it came in.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats

MARGINAL = 1e-6  # a pole whose size is this close to 1 counts as an integrator or an undamped mode
SETTLING = 10.0  # times the sum of its time constants, after which a step response has settled
SHORTEST_RESPONSE = 16  # ticks, for a plant such as an integrator that has no time constant
SWEEPS = 20  # of Sinkhorn's iteration; a fixed number, so that it ends at the same place in any units


class Scales(NamedTuple):
    """The size of each signal, in its own unit."""

    states: Floats
    inputs: Floats
    outputs: Floats


def discrete_poles(A: Floats) -> np.ndarray:
    """The eigenvalues of a discrete system's A.

    LAPACK's balancing stops at the size of the diagonal. That is near 1 on a plant that is sampled fast, and hides the
    small entries that hold its dynamics, so the identity is taken out first.
    """
    return np.asarray(np.linalg.eigvals(A - np.eye(len(A))) + 1)


def spectral_radius(A: Floats) -> float:
    """The size of a discrete system's slowest or most unstable pole."""
    return float(np.abs(discrete_poles(A)).max(initial=0.0))


def response_ticks(A: Floats) -> float:
    """How long a step response takes to show its size: until it has settled, or has begun to diverge."""
    with np.errstate(divide="ignore"):
        growth_rates = np.log(np.abs(discrete_poles(A)))
    time_constants = -1 / growth_rates[growth_rates < -MARGINAL]
    settles = time_constants.size == len(A)
    ticks = time_constants.sum() * (SETTLING if settles else 1.0)  # an integrator shows its rate once its lags are past
    ticks = max(ticks, SHORTEST_RESPONSE)
    if (growth_rates > MARGINAL).any():
        ticks = min(ticks, 1 / growth_rates.max())
    return float(len(A) + ticks)  # a dead time takes a state for each tick


def equilibrated(sizes: Floats) -> tuple[Floats, Floats]:
    """Row and column scales r and c, such that `sizes[i, j] * c[j] / r[i]` has rows and columns of like size.

    The start is the least-squares fit of the logarithms (Curtis and Reid, 1972), which follows any change of units
    exactly. Sinkhorn's iteration then lets the large entries decide. The largest entry of each row ends at 1.
    """
    row_count, column_count = sizes.shape
    rows, columns = np.nonzero(sizes)
    incidence = np.hstack([np.eye(row_count)[rows], -np.eye(column_count)[columns]])
    scales = np.exp(np.linalg.lstsq(incidence, np.log(sizes[rows, columns]))[0])
    row_scales = scales[:row_count]
    column_scales = scales[row_count:]
    for _ in range(SWEEPS):
        column_scales /= _or_one((sizes * column_scales / row_scales[:, None]).sum(axis=0))
        row_scales *= _or_one((sizes * column_scales / row_scales[:, None]).sum(axis=1))
    return _or_one((sizes * column_scales).max(axis=1, initial=0.0)), column_scales


def _or_one(sizes: Floats) -> Floats:
    return np.where(sizes > 0, sizes, 1.0)


def natural_scales(A: Floats, B: Floats, C: Floats, D: Floats, most_ticks: float = np.inf) -> Scales:
    """Units in which step responses are about 1, and each state is as easy to reach as it is to see.

    Parameters
    ----------
    A, B, C, D
        A discrete system, which need not be stable or minimal.
    most_ticks
        How far the step responses are followed, at most. They are read at 1, 2, 4, … ticks.
    """
    state_steps = B  # of each state, to a step on each input
    output_steps = C  # of each output, to a step that is added to each state
    reach = np.abs(state_steps)
    sight = np.abs(output_steps)
    gains = np.maximum(np.abs(D), np.abs(C @ state_steps + D))
    power = A
    for _ in range(int(np.ceil(np.log2(min(response_ticks(A), most_ticks))))):
        state_steps = state_steps + power @ state_steps
        output_steps = output_steps + output_steps @ power
        power = power @ power
        reach = np.maximum(reach, np.abs(state_steps))
        sight = np.maximum(sight, np.abs(output_steps))
        gains = np.maximum(gains, np.abs(C @ state_steps + D))

    outputs, inputs = equilibrated(gains)
    reach = (reach * inputs).max(axis=1, initial=0.0)
    sight = (sight / outputs[:, None]).max(axis=0, initial=0.0)
    one_sided = _or_one(reach) / _or_one(sight)  # for a state that is only reached, or only seen
    states = np.where((reach > 0) & (sight > 0), np.sqrt(one_sided), one_sided)
    return Scales(states=states, inputs=inputs, outputs=outputs)
