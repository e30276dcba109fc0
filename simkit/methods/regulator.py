"""The linear-quadratic regulator of a discrete plant, and the steady state that it aims for.

Both are solved in the plant's natural units, and returned in its own.
"""

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.linear import RANK_TOLERANCE, LinearModel, rescaled, scales_of

LEAST_WEIGHT = 1e-8  # of the largest: an output of weight 0 still keeps its set point if that costs the others nothing


def regulator_gain(plant: LinearModel, output_weights: Floats, input_weights: Floats) -> Floats:
    """The gain L of the optimal u = -L A x, from the discrete algebraic Riccati equation.

    Parameters
    ----------
    plant
        Its A, B and C are used.
    output_weights, input_weights
        On the square of each output and of each input.

    Raises
    ------
    numpy.linalg.LinAlgError or ValueError
        If no gain stabilises the plant.
    """
    scales = scales_of(plant)
    scales = scales._replace(inputs=input_weights**-0.5)
    cost = np.sqrt(np.max(output_weights * scales.outputs**2)) or 1.0  # of an output of its natural size
    scales = scales._replace(inputs=scales.inputs * cost)
    A, B, C, _ = rescaled(plant, scales).matrices
    Q = C.T @ np.diag(output_weights * (scales.outputs / cost) ** 2) @ C
    R = np.eye(input_weights.size)
    P = linalg.solve_discrete_are(A, B, Q, R)
    gain = np.linalg.solve(R + B.T @ P @ B, B.T @ P)
    return np.asarray(scales.inputs[:, None] * gain / scales.states)


def steady_targets(plant: LinearModel, controlled: np.ndarray, output_weights: Floats, input_weights: Floats) -> Floats:
    """The steady state that comes nearest to the set points, and of those, the one whose inputs cost least.

    Parameters
    ----------
    plant
        x⁺ = A x + B u + forcing, and y = C x + D u.
    controlled
        Whether each output has a set point.
    output_weights, input_weights
        On the square of each output's error and of each input.

    Returns
    -------
    The matrix that takes the forcing and then the set points to the state and then the inputs.
    """
    scales = scales_of(plant)
    A, B, C, D = rescaled(plant, scales).matrices
    states, inputs = B.shape
    outputs = len(C)
    given = states + outputs
    error_weights = output_weights * scales.outputs**2
    error_weights = np.maximum(error_weights / (error_weights.max() or 1.0), LEAST_WEIGHT) * controlled
    error_roots = np.sqrt(error_weights)[:, None]
    input_roots = (np.sqrt(input_weights) * scales.inputs)[:, None]

    at_rest = (np.hstack([np.eye(states) - A, -B]), np.eye(states, given))
    on_target = (error_roots * np.hstack([C, D]), error_roots * np.eye(outputs, given, states))
    cheap = (input_roots * np.eye(inputs, states + inputs, states), np.zeros((inputs, given)))
    solution = _in_order_of_priority([at_rest, on_target, cheap])
    target_scales = np.append(scales.states, scales.inputs)
    demand_scales = np.append(scales.states, scales.outputs)
    return np.asarray(target_scales[:, None] * solution / demand_scales)


def _in_order_of_priority(demands: list[tuple[Floats, Floats]]) -> Floats:
    """Lexicographic least squares: each `matrix @ x = wanted` is met with the freedom that the earlier ones leave."""
    unknowns = demands[0][0].shape[1]
    solution = np.zeros((unknowns, demands[0][1].shape[1]))
    freedom = np.eye(unknowns)
    for matrix, wanted in demands:
        if not freedom.size:
            break
        left, sizes, right = np.linalg.svd(matrix @ freedom)
        rank = int(np.sum(sizes > RANK_TOLERANCE * np.abs(matrix).max()))
        inverse = right[:rank].T / sizes[:rank] @ left[:, :rank].T
        solution += freedom @ inverse @ (wanted - matrix @ solution)
        freedom = freedom @ right[rank:].T
    return solution
