"""Gramians in factored form, and what rests on them: balanced truncation and H2 errors."""

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.linear import LinearModel, root, scales_of, triangle
from simkit.methods.scaling import discrete_poles


class UnusableModel(ValueError):
    """The model cannot be reduced as asked. The message says why, and what would work."""


def require_stable(A: Floats, discrete: bool) -> None:
    poles = discrete_poles(A) if discrete else np.linalg.eigvals(A)
    margins = np.abs(poles) - 1 if discrete else poles.real
    if margins.max() >= -1e-12 * (1 if discrete else np.abs(poles).max()):
        pole, region = poles[margins.argmax()], "inside the unit circle" if discrete else "in the left half plane"
        named = f"{pole.real + 0:.6g}" + (f"±{abs(pole.imag):.6g}j" if pole.imag else "")
        raise UnusableModel(f"has a pole at {named}, so it is not stable; every pole must lie {region}")


def _continuous_twin(A: Floats, B: Floats) -> tuple[Floats, Floats]:
    """The bilinear image of a discrete pair, which has the same Gramian."""
    identity = np.eye(len(A))
    return np.linalg.solve(A + identity, A - identity), np.sqrt(2) * np.linalg.solve(A + identity, B)


def gramian_factor(A: Floats, B: Floats, discrete: bool) -> Floats:
    """R with R R' = X, the state covariance (41) under unit white input, by Hammarling's method.

    X is never formed, so R keeps its accuracy when the model is not minimal.
    """
    A, B = _continuous_twin(A, B) if discrete else (A, B)
    T, U = linalg.rsf2csf(*linalg.schur(A))
    left, R, poles = U.conj().T @ B, np.zeros_like(T), np.diag(T).copy()
    for k in range(len(A) - 1, -1, -1):
        size = np.linalg.norm(left[k]) / np.sqrt(-2 * poles[k].real)
        if size > 1e-140:
            R[k, k], direction = size, left[k] / size
            shifted = T[:k, :k].copy()
            np.fill_diagonal(shifted, poles[:k] + poles[k].conj())
            R[:k, k] = -linalg.solve_triangular(
                shifted, T[:k, k] * size + left[:k] @ direction.conj(), check_finite=False
            )
            left[:k] -= np.outer(R[:k, k], direction)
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
    """The minimal balanced system and its Hankel singular values. `truncated` reduces it."""
    A, B, C, D = system.matrices
    reach, sight = gramian_factor(A, B, discrete), gramian_factor(A.T, C.T, discrete)
    U, values, Vt = np.linalg.svd(sight.T @ reach)
    kept = values > 1e-14 * values[0]
    left, right = (sight @ U[:, kept] / np.sqrt(values[kept])).T, reach @ Vt[kept].T / np.sqrt(values[kept])
    return LinearModel(left @ A @ right, left @ B, C @ right, D), values[kept]


def truncated(system: LinearModel, order: int) -> LinearModel:
    return LinearModel(system.A[:order, :order], system.B[:order], system.C[:, :order], system.D)


def h2_errors(system: LinearModel, reduced: list[LinearModel], discrete: bool) -> list[float]:
    """The H2 norm of each difference, over that of the system. D is common to both, and is left out."""

    def twin(model: LinearModel) -> tuple[Floats, Floats, Floats]:
        A, B = _continuous_twin(model.A, model.B) if discrete else (model.A, model.B)
        T, U = linalg.schur(A)
        return T, U.T @ B, model.C @ U

    def inner(one: tuple[Floats, ...], other: tuple[Floats, ...]) -> float:
        cross, scale, _ = linalg.lapack.dtrsyl(one[0], other[0], -one[1] @ other[1].T, tranb="T")
        return float(np.trace(one[2] @ cross @ other[2].T) / scale)

    full = twin(system)
    norm = inner(full, full)
    return [float(np.sqrt(max(1 + (inner(own, own) - 2 * inner(full, own)) / norm, 0))) for own in map(twin, reduced)]
