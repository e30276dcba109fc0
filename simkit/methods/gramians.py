"""Gramians in factored form, and what rests on them: balanced truncation and H2 errors."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.linear import LinearModel, root, scales_of, triangle
from simkit.methods.scaling import discrete_poles

LEAST_STABILITY_MARGIN = 1e-12  # relative; a pole that is nearer the boundary cannot be told from one on it
LEAST_DIAGONAL = 1e-140  # of a Gramian's factor; the square of a smaller one would underflow
HANKEL_TOLERANCE = 1e-14  # of the largest Hankel singular value; a smaller one belongs to a state that is not minimal


class UnusableModel(ValueError):
    """The model cannot be reduced as asked. The message says why, and what would work."""


def require_stable(A: Floats, discrete: bool) -> None:
    """Raise `UnusableModel`, naming the worst pole, unless every pole is strictly stable."""
    if discrete:
        poles = discrete_poles(A)
        growth = np.abs(poles) - 1
        scale = 1.0
        region = "inside the unit circle"
    else:
        poles = np.linalg.eigvals(A)
        growth = poles.real
        scale = np.abs(poles).max()
        region = "in the left half plane"
    if growth.max() >= -LEAST_STABILITY_MARGIN * scale:
        pole = poles[growth.argmax()]
        text = f"{pole.real + 0:.6g}"  # adding zero drops the sign of -0
        if pole.imag:
            text += f"±{abs(pole.imag):.6g}j"
        raise UnusableModel(f"has a pole at {text}, so it is not stable; every pole must lie {region}")


def _continuous_twin(A: Floats, B: Floats) -> tuple[Floats, Floats]:
    """The bilinear image of a discrete pair, which has the same Gramian."""
    identity = np.eye(len(A))
    return np.linalg.solve(A + identity, A - identity), np.sqrt(2) * np.linalg.solve(A + identity, B)


def gramian_factor(A: Floats, B: Floats, discrete: bool) -> Floats:
    """R with R R' = X, the state covariance (41) under unit white input, by Hammarling's method.

    X is never formed, so R keeps its accuracy when the model is not minimal.
    """
    if discrete:
        A, B = _continuous_twin(A, B)
    T, U = linalg.rsf2csf(*linalg.schur(A))
    poles = np.diag(T).copy()
    forcing = U.conj().T @ B
    R = np.zeros_like(T)
    for k in range(len(A) - 1, -1, -1):
        diagonal = np.linalg.norm(forcing[k]) / np.sqrt(-2 * poles[k].real)
        if diagonal > LEAST_DIAGONAL:
            direction = forcing[k] / diagonal
            shifted = T[:k, :k].copy()
            np.fill_diagonal(shifted, poles[:k] + poles[k].conj())
            coupling = T[:k, k] * diagonal + forcing[:k] @ direction.conj()
            R[k, k] = diagonal
            R[:k, k] = -linalg.solve_triangular(shifted, coupling, check_finite=False)
            forcing[:k] -= np.outer(R[:k, k], direction)
    factor = U @ R
    return triangle(np.hstack([factor.real, factor.imag]).T).T


def stationary_covariance(A: Floats, noise: Floats, C: Floats) -> Floats:
    """The solution X of the Lyapunov equation X = A X A' + noise, for a stable A.

    The outputs `C` serve to find the natural units of the states, in which it is solved.
    """
    system = LinearModel(A, root(noise), C, np.zeros((len(C), len(A))))
    states = scales_of(system).states
    factor = states[:, None] * gramian_factor(A * (states / states[:, None]), system.B / states[:, None], discrete=True)
    return factor @ factor.T


def balanced_realisation(system: LinearModel, discrete: bool) -> tuple[LinearModel, Floats]:
    """The minimal balanced system and its Hankel singular values, by the square-root method."""
    A, B, C, D = system.matrices
    controllability = gramian_factor(A, B, discrete)
    observability = gramian_factor(A.T, C.T, discrete)
    U, values, Vt = np.linalg.svd(observability.T @ controllability)
    kept = values > HANKEL_TOLERANCE * values[0]
    roots = np.sqrt(values[kept])
    left = (observability @ U[:, kept] / roots).T
    right = controllability @ Vt[kept].T / roots
    return LinearModel(left @ A @ right, left @ B, C @ right, D), values[kept]


def truncated(system: LinearModel, order: int) -> LinearModel:
    """Keep the first states. On a balanced realisation this is balanced truncation."""
    return LinearModel(system.A[:order, :order], system.B[:order], system.C[:, :order], system.D)


class _SchurForm(NamedTuple):
    """A continuous system whose state matrix T is quasi-triangular."""

    T: Floats
    B: Floats
    C: Floats


def _schur_form(model: LinearModel, discrete: bool) -> _SchurForm:
    A, B, C, _ = model.matrices
    if discrete:
        A, B = _continuous_twin(A, B)
    T, U = linalg.schur(A)
    return _SchurForm(T, U.T @ B, C @ U)


def _h2_inner_product(first: _SchurForm, second: _SchurForm) -> float:
    """By the Sylvester equation for the covariance between the two systems' states."""
    cross, scale, _ = linalg.lapack.dtrsyl(first.T, second.T, -first.B @ second.B.T, tranb="T")
    return float(np.trace(first.C @ cross @ second.C.T) / scale)


def h2_errors(system: LinearModel, reduced: list[LinearModel], discrete: bool) -> list[float]:
    """The H2 norm of each difference, over that of the system. D is common to both, and is left out."""
    full = _schur_form(system, discrete)
    squared_norm = _h2_inner_product(full, full)
    errors = []
    for model in reduced:
        small = _schur_form(model, discrete)
        excess = _h2_inner_product(small, small) - 2 * _h2_inner_product(full, small)
        errors.append(float(np.sqrt(max(1 + excess / squared_norm, 0))))
    return errors
