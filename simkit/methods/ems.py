"""EM with smoothing, for counts ≈ P'θ with everything non-negative. Equation numbers refer to Murgu's paper."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from simkit.compiling.fields import Floats

Map = Callable[[Floats], Floats]


def quotient(top: Floats, bottom: Floats) -> Floats:
    """Zero where the bottom is."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast_shapes(top.shape, bottom.shape)), where=bottom > 0)


def em_step(P: Any, counts: Floats, theta: Floats) -> Floats:
    """(6)-(9), for rows of P that sum to one. `theta` and `counts` may have a column for each of many problems."""
    return theta * (P @ quotient(counts, P.T @ theta))


def fixed_point(
    step: Map, start: Floats, tolerance: float, most: int, accelerate: bool = True
) -> tuple[Floats, int, float]:
    """Iterate a map of non-negative arrays. Returns the point, the maps used, and the last relative change.

    The acceleration is SQUAREM (Varadhan and Roland, 2008). A leap may shrink no entry below a tenth, since an entry
    that reaches zero never leaves it, and a leap that makes the change much larger is taken back.
    """
    theta, used, reach = start, 0, 1.0
    while True:
        once = step(theta)
        change = float(np.abs(once - theta).sum())
        residual, used = change / max(float(once.sum()), 1e-300), used + 1
        if residual <= tolerance or used >= most:
            return once, used, residual
        if not accelerate or used + 4 > most:
            theta = once
            continue
        twice = step(once)
        first, second = once - theta, twice - 2 * once + theta
        length = float(np.clip(np.linalg.norm(first) / np.maximum(np.linalg.norm(second), 1e-300), 1.0, reach))
        leap = np.maximum(theta + 2 * length * first + length**2 * second, twice / 10)
        landed, used = step(leap), used + 2
        if np.abs(landed - leap).sum() <= 10 * change:
            theta, reach = landed, reach * (4 if length == reach else 1)
        else:
            theta, reach = twice, max(1.0, length / 4)


def log_smoother(S: Any) -> Map:
    """The nonlinear smoother of Remark 2, which averages log θ."""
    return lambda theta: np.exp(S @ np.log(np.maximum(theta, 1e-300)))


def neighbour_smoother(size: int, strength: float) -> Floats:
    """Each entry passes `strength` of itself to each neighbour. The total stays the same."""
    S = strength * (np.eye(size, k=1) + np.eye(size, k=-1))
    return S + np.diag(1 - S.sum(axis=0))


def _dense(matrix: Any) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@dataclass(frozen=True)
class EmsFit:
    """The smoother acts on `theta × scale`, the unknowns of the system whose rows sum to one (3)-(5)."""

    theta: Floats  # (B,)
    converged: bool
    iterations: int
    residual: float  # the relative L1 change in the last iteration
    P: Any  # with rows that sum to one
    scale: Floats
    counts: Floats
    smoother: Any

    @property
    def fitted(self) -> Floats:
        """P'θ, (D,)."""
        return self.P.T @ (self.theta * self.scale)

    @functools.cached_property
    def _smoothing(self) -> Floats:
        """The smoother's matrix, or for a nonlinear one its Jacobian, by central differences."""
        if not callable(self.smoother):
            return np.eye(self.theta.size) if self.smoother is None else _dense(self.smoother)
        point = em_step(self.P, self.counts, self.theta * self.scale)
        steps = np.diag(1e-5 * np.maximum(point, 1e-12 * point.max()))
        return np.column_stack([(self.smoother(point + h) - self.smoother(point - h)) / (2 * h.sum()) for h in steps])

    @property
    def invariant(self) -> float:
        """The left side of (14), Σ s_b θ_b with s the column sums of S⁻¹. At a fixed point it is the total count."""
        if callable(self.smoother):
            raise ValueError("The invariant holds only for a linear smoother.")
        return float(np.linalg.solve(self._smoothing, self.theta * self.scale).sum())

    @property
    def smoothed_counts(self) -> Floats:
        """The data for which θ is an unsmoothed solution: Theorem 1, (20)-(21). It needs P of full column rank."""
        return quotient(self.counts, np.linalg.pinv(_dense(self.P)) @ self._ratio)

    @property
    def smoothing(self) -> float:
        """‖S⁻¹θ / θ - 1‖: how far the smoother holds θ from where EM would take it."""
        return float(np.linalg.norm((self._ratio - 1)[self.theta > 0]))

    @property
    def _ratio(self) -> Floats:
        """S⁻¹θ / θ, which at the fixed point needs no inverse."""
        return self.P @ quotient(self.counts, self.fitted)

    def _respond(self, forcing: Floats) -> Floats:
        """Solve (I - DF) x = S forcing: Theorem 3, (24)-(30), corrected to agree with finite differences."""
        P, theta, S = _dense(self.P), self.theta * self.scale, self._smoothing
        curvature = theta[:, None] * (P * quotient(self.counts, self.fitted**2)) @ P.T
        system = np.eye(theta.size) - S @ (np.diag(self._ratio) - curvature)
        unsmoothed = self.smoother is None and np.linalg.matrix_rank(P) < theta.size
        if unsmoothed or np.linalg.cond(system) > 1e10:
            raise ValueError("θ is not identifiable from these counts, so it has no sensitivity; add a smoother.")
        return np.linalg.solve(system, S @ forcing) / self.scale[:, None]

    @functools.cached_property
    def sensitivity(self) -> Floats:
        """∂θ/∂counts, (B, D)."""
        return self._respond(quotient((self.theta * self.scale)[:, None] * _dense(self.P), self.fitted))

    def sensitivity_to_system(self, b: int, d: int) -> Floats:
        """∂θ/∂P[b, d], (B,), for an entry of the normalised P, with the others held still."""
        theta, fitted = self.theta * self.scale, self.fitted[d]
        forcing = theta * ((np.arange(theta.size) == b) - theta[b] * _dense(self.P)[:, d] / fitted)
        return self._respond(forcing[:, None] * self.counts[d] / fitted)[:, 0]

    @property
    def standard_error(self) -> Floats:
        """From Poisson noise in the counts alone. It leaves out the smoother's bias, so it is no interval for θ."""
        return np.sqrt(self.sensitivity**2 @ self.counts)


def _nonnegative(given: Any, name: str, shape: tuple[int, ...] | None = None) -> Any:
    array = sparse.csr_array(given, dtype=float) if sparse.issparse(given) else np.asarray(given, dtype=float)
    values = np.asarray(array.data if sparse.issparse(array) else array)
    if (array.shape != shape) if shape else (array.ndim != 2):
        raise ValueError(
            f"{name} has the shape {array.shape}; with P as (unknowns, counts), it needs {shape or 'two axes'}."
        )
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError(f"{name} has a negative or missing entry; all must be finite, and zero or more.")
    return array


def ems(
    P: Any,
    counts: ArrayLike,
    smoother: Any = None,
    *,
    start: ArrayLike | None = None,
    tolerance: float = 1e-12,
    max_iterations: int = 20_000,
    accelerate: bool = True,
) -> EmsFit:
    """Solve counts ≈ P'θ by the iteration θ ← S(θ ⊙ P(counts / P'θ)), (10)-(11).

    P is (B, D), dense or sparse. `smoother` is a (B, B) matrix, a function of θ, or None for plain EM.
    """
    P = _nonnegative(P, "P")
    n = _nonnegative(counts, "counts", P.shape[1:])
    if (orphans := np.flatnonzero((n > 0) & (P.sum(axis=0) == 0))).size:
        raise ValueError(f"counts[{orphans[0]}] is positive, but that column of P is zero; no θ can explain it.")
    if smoother is not None and not callable(smoother):
        smoother = _nonnegative(smoother, "smoother", (P.shape[0],) * 2)
    smooth = smoother if callable(smoother) else (lambda theta: theta if smoother is None else smoother @ theta)
    scale = np.where((sums := P.sum(axis=1)) > 0, sums, 1.0)
    P = sparse.diags_array(1 / scale) @ P
    first = (
        np.full(scale.size, n.sum() / scale.size)
        if start is None
        else _nonnegative(start, "start", scale.shape) * scale
    )
    theta, used, residual = fixed_point(
        lambda x: smooth(em_step(P, n, x)), first, tolerance, max_iterations, accelerate
    )
    return EmsFit(theta / scale, residual <= tolerance, used, residual, P, scale, n, smoother)
