"""EM with smoothing, for counts ≈ P'θ with everything non-negative. Equation numbers refer to Murgu's paper."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.methods.dense import TINY

Map = Callable[[Floats], Floats]


Matrix: TypeAlias = "Floats | sparse.sparray"
# SQUAREM's safeguards.
MOST_SHRINKAGE = 10  # of an entry in one leap, since an entry that reaches zero never leaves it
MOST_WORSENING = 10  # of the change in one iteration; a leap that does worse is taken back
STEP_GROWTH = 4  # of the longest step allowed, each time that it is reached; a failed leap shrinks it as much
DIFFERENCE_STEP = 1e-5  # relative, for the Jacobian of a nonlinear smoother
LEAST_ENTRY = 1e-12  # of the largest, so that an entry of zero has a step too
WORST_CONDITION = 1e10  # of the system for the sensitivities; past this, θ is not identifiable


def quotient(top: Floats, bottom: Floats) -> Floats:
    """Divide, giving zero where the bottom is zero."""
    zeros = np.zeros(np.broadcast_shapes(top.shape, bottom.shape))
    return np.divide(top, bottom, out=zeros, where=bottom > 0)


def em_step(P: Matrix, counts: Floats, theta: Floats) -> Floats:
    """(6)-(9), for rows of P that sum to one. `theta` and `counts` may have a column for each of many problems."""
    return theta * (P @ quotient(counts, P.T @ theta))


def _squarem_leap(start: Floats, once: Floats, twice: Floats, longest: float) -> tuple[Floats, float]:
    """Extrapolate two iterations (Varadhan and Roland, 2008). Returns the point and the step length."""
    velocity = once - start
    acceleration = twice - 2 * once + start
    wanted = np.linalg.norm(velocity) / np.maximum(np.linalg.norm(acceleration), TINY)
    length = float(np.clip(wanted, 1.0, longest))
    leap = start + 2 * length * velocity + length**2 * acceleration
    return np.maximum(leap, twice / MOST_SHRINKAGE), length


def fixed_point(
    step: Map, start: Floats, tolerance: float, most: int, accelerate: bool = True
) -> tuple[Floats, int, float]:
    """Iterate a map of non-negative arrays, at `most` so many times, with SQUAREM's acceleration.

    Returns the point, the number of times that the map was applied, and the last relative change.
    """
    theta = start
    iterations = 0
    longest_step = 1.0
    while True:
        once = step(theta)
        iterations += 1
        change = float(np.abs(once - theta).sum())
        residual = change / max(float(once.sum()), TINY)
        if residual <= tolerance or iterations >= most:
            return once, iterations, residual
        if not accelerate or iterations + 4 > most:
            theta = once
            continue

        twice = step(once)
        leap, length = _squarem_leap(theta, once, twice, longest_step)
        landed = step(leap)
        iterations += 2
        if np.abs(landed - leap).sum() <= MOST_WORSENING * change:
            theta = landed
            if length == longest_step:
                longest_step *= STEP_GROWTH
        else:
            theta = twice
            longest_step = max(1.0, length / STEP_GROWTH)


def log_smoother(S: Matrix) -> Map:
    """The nonlinear smoother of Remark 2, which averages log θ."""
    return lambda theta: np.exp(S @ np.log(np.maximum(theta, TINY)))


def neighbour_smoother(size: int, strength: float) -> Floats:
    """Each entry passes `strength` of itself to each neighbour. The total stays the same."""
    S = strength * (np.eye(size, k=1) + np.eye(size, k=-1))
    return S + np.diag(1 - S.sum(axis=0))


def _dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@dataclass(frozen=True)
class EmsFit:
    """The smoother acts on `theta × scale`, the unknowns of the system whose rows sum to one (3)-(5)."""

    theta: Floats  # (B,)
    converged: bool
    iterations: int
    residual: float  # the relative L1 change in the last iteration
    P: Matrix  # with rows that sum to one
    scale: Floats  # (B,): what each row of the given P summed to
    counts: Floats
    smoother: "Matrix | Map | None"

    @property
    def fitted(self) -> Floats:
        """P'θ, (D,)."""
        return self.P.T @ (self.theta * self.scale)

    @cached_property
    def _smoothing(self) -> Floats:
        """The smoother's matrix, or for a nonlinear one its Jacobian, by central differences."""
        if self.smoother is None:
            return np.eye(self.theta.size)
        if not callable(self.smoother):
            return _dense(self.smoother)
        point = em_step(self.P, self.counts, self.theta * self.scale)
        columns = []
        for step in np.diag(DIFFERENCE_STEP * np.maximum(point, LEAST_ENTRY * point.max())):
            difference = self.smoother(point + step) - self.smoother(point - step)
            columns.append(difference / (2 * step.sum()))
        return np.column_stack(columns)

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
        P = _dense(self.P)
        S = self._smoothing
        theta = self.theta * self.scale
        curvature = theta[:, None] * (P * quotient(self.counts, self.fitted**2)) @ P.T
        system = np.eye(theta.size) - S @ (np.diag(self._ratio) - curvature)
        is_underdetermined = self.smoother is None and np.linalg.matrix_rank(P) < theta.size
        if is_underdetermined or np.linalg.cond(system) > WORST_CONDITION:
            raise ValueError("θ is not identifiable from these counts, so it has no sensitivity; add a smoother.")
        return np.linalg.solve(system, S @ forcing) / self.scale[:, None]

    @cached_property
    def sensitivity(self) -> Floats:
        """∂θ/∂counts, (B, D)."""
        return self._respond(quotient((self.theta * self.scale)[:, None] * _dense(self.P), self.fitted))

    def sensitivity_to_system(self, b: int, d: int) -> Floats:
        """∂θ/∂P[b, d], (B,), for an entry of the normalised P, with the others held still."""
        theta = self.theta * self.scale
        fitted = self.fitted[d]
        direct = np.zeros(theta.size)
        direct[b] = 1.0
        through_fit = theta[b] * _dense(self.P)[:, d] / fitted
        forcing = theta * (direct - through_fit)
        return self._respond(forcing[:, None] * self.counts[d] / fitted)[:, 0]

    @property
    def standard_error(self) -> Floats:
        """From Poisson noise in the counts alone. It leaves out the smoother's bias, so it is no interval for θ."""
        return np.sqrt(self.sensitivity**2 @ self.counts)


def _nonnegative(given: "ArrayLike | sparse.sparray", name: str, shape: tuple[int, ...] | None = None) -> Matrix:
    """Check an argument. Without a `shape`, it may be any matrix."""
    if sparse.issparse(given):
        array = sparse.csr_array(given, dtype=float)
        values = array.data
    else:
        array = values = np.asarray(given, dtype=float)
    fits = array.shape == shape if shape else array.ndim == 2
    if not fits:
        raise ValueError(
            f"{name} has the shape {array.shape}; with P as (unknowns, counts), it needs {shape or 'two axes'}."
        )
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError(f"{name} has a negative or missing entry; all must be finite, and zero or more.")
    return array


def ems(
    P: "ArrayLike | sparse.sparray",
    counts: ArrayLike,
    smoother: "Matrix | Map | None" = None,
    *,
    start: ArrayLike | None = None,
    tolerance: float = 1e-12,
    max_iterations: int = 20_000,
    accelerate: bool = True,
) -> EmsFit:
    """Solve counts ≈ P'θ by EM with smoothing: θ ← S(θ ⊙ P(counts / P'θ)), (10)-(11).

    Parameters
    ----------
    P : array of shape (unknowns, counts), dense or sparse
        How much of each unknown reaches each count. No entry is negative.
    counts : array of shape (counts,)
        The data.
    smoother : array of shape (unknowns, unknowns), or callable, optional
        A matrix, or a function of θ. Without one this is plain EM.
    start : array of shape (unknowns,), optional
        The first estimate. By default the total count is shared equally.
    tolerance : float
        The relative L1 change of θ at which to stop.
    max_iterations : int
        The most steps of EM.
    accelerate : bool
        Whether to use SQUAREM, which reaches the same fixed point sooner.

    Returns
    -------
    EmsFit
        The estimate `theta`, whether it `converged`, and its sensitivities.

    Examples
    --------
    >>> simkit.ems([[0.9, 0.1], [0.2, 0.8]], counts=[130, 170]).theta.round(3)
    array([100., 200.])
    """
    system = _nonnegative(P, "P")
    unknowns, count_size = system.shape
    observed = _nonnegative(counts, "counts", (count_size,))
    unexplained = np.flatnonzero((observed > 0) & (system.sum(axis=0) == 0))
    if unexplained.size:
        raise ValueError(f"counts[{unexplained[0]}] is positive, but that column of P is zero; no θ can explain it.")
    if smoother is not None and not callable(smoother):
        smoother = _nonnegative(smoother, "smoother", (unknowns, unknowns))

    row_sums = system.sum(axis=1)
    scale = np.where(row_sums > 0, row_sums, 1.0)
    normalised = sparse.diags_array(1 / scale) @ system
    if start is None:
        first = np.full(unknowns, observed.sum() / unknowns)
    else:
        first = _nonnegative(start, "start", (unknowns,)) * scale

    def step(theta: Floats) -> Floats:
        theta = em_step(normalised, observed, theta)
        if smoother is None:
            return theta
        return smoother(theta) if callable(smoother) else smoother @ theta

    theta, iterations, residual = fixed_point(step, first, tolerance, max_iterations, accelerate)
    return EmsFit(
        theta=theta / scale,
        converged=residual <= tolerance,
        iterations=iterations,
        residual=residual,
        P=normalised,
        scale=scale,
        counts=observed,
        smoother=smoother,
    )
