"""q-Markov covariance equivalent realisations. Equation numbers refer to Murgu's paper on mean learning.

A q-COVER is a small model with the same first Markov parameters and output covariances as a large one.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.gramians import UnusableModel, gramian_factor, require_stable
from simkit.methods.linear import LinearModel, balanced_states, markov_parameters, triangle

RANK_TOLERANCE = 1e-11  # of the largest singular value; what is smaller is rounding error
VARIANCE_TOLERANCE = 1e-4
LEAST_DAMPING = 1e-13  # of a pole's size; a cover's damping is the square of its scaled Markov parameters


class Covers:
    """The q-COVERs of one stable system.

    Parameters
    ----------
    system, discrete
        The system, and whether it is in discrete time.
    shaping
        The inputs are white, with intensity `shaping shaping'`. By default that is the identity.
    balance
        Rescales the states of a system, given whether it is discrete. It decides the coordinates of the covers.
    """

    def __init__(
        self,
        system: LinearModel,
        discrete: bool,
        shaping: Floats | None = None,
        balance: Callable[[LinearModel, bool], LinearModel] = balanced_states,
    ) -> None:
        require_stable(system.A, discrete)
        self.system = balance(system, discrete)
        self.discrete = discrete
        self.shaping = np.eye(system.B.shape[1]) if shaping is None else shaping
        self.factor = gramian_factor(self.system.A, self.system.B @ self.shaping, discrete)
        if not np.abs(self.system.C @ self.factor).max() > 0:
            raise UnusableModel("has no path from its inputs through its states to its outputs; check B and C")

    def _basis(self, blocks: int) -> Floats:
        """Orthonormal columns that span the rows of C, CA, …, by block Arnoldi. Powers of A are never formed."""
        A, C = self.system.A, self.system.C
        basis, block = np.empty((len(A), 0)), C.T
        for _ in range(blocks):
            block = block / np.maximum(np.linalg.norm(block, axis=0), 1e-300)
            for _ in range(2):
                block = block - basis @ (basis.T @ block)
            vectors, values, _ = np.linalg.svd(block, full_matrices=False)
            fresh = vectors[:, values > RANK_TOLERANCE]
            if not fresh.size:
                break
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0]
            basis, block = np.hstack([basis, fresh]), A.T @ fresh
        return basis

    def _projected(self, blocks: int) -> tuple[LinearModel, Floats]:
        """The truncation (46)-(49), in coordinates where the state covariance is I, and its basis among the noises."""
        (A, B, C, D), basis = self.system.matrices, self._basis(blocks)
        noises, values, Vt = np.linalg.svd(self.factor.T @ basis, full_matrices=False)
        kept = values > 1e-14 * values[0]
        left, right = (basis @ Vt[kept].T / values[kept]).T, self.factor @ noises[:, kept]
        return LinearModel(left @ A @ right, left @ B, C @ right, D), noises[:, kept]

    def _candidate(self, q: int) -> LinearModel:
        if not self.discrete:
            return self._projected(q)[0]
        # The first q blocks follow from the state exactly. The last has lost variance, which is put back.
        projected, noises = self._projected(q + 1)
        A, B, C, D = projected.matrices
        exact = linalg.orth(noises.T @ self._projected(q)[1])
        rows = _completed(exact, np.hstack([A, B @ self.shaping]))
        deviations = np.linalg.norm(self.shaping, axis=1)  # of the inputs, whose units may not decide a rank
        deviations[deviations == 0] = 1.0
        unshaping = np.linalg.pinv(self.shaping / deviations[:, None]) / deviations
        unshaped = B + (rows[:, len(A) :] - B @ self.shaping) @ unshaping
        return LinearModel(rows[:, : len(A)], unshaped, C, D)

    def _is_damped(self, cover: LinearModel) -> bool:
        poles = np.linalg.eigvals(cover.A)
        if self.discrete:
            return bool(np.abs(poles).max() < 1 - LEAST_DAMPING)
        scale = max(
            np.abs(poles).max(), np.linalg.norm(self.system.A @ self.factor) / np.linalg.norm(self.factor) * 1e-3
        )
        return bool(poles.real.max() < -LEAST_DAMPING * scale)

    def works(self, q: int) -> LinearModel | None:
        """The cover, unless it is degenerate. Damping that is only rounding error shows in a wrong variance."""
        cover = self._candidate(q)
        return cover if self._is_damped(cover) and self.mismatch(cover, 0)[1][0] < VARIANCE_TOLERANCE else None

    def cover(self, q: int) -> LinearModel:
        """It matches CA^jB for j < q, and the covariances or their derivatives for j ≤ q: Theorem 4."""
        if (cover := self.works(q)) is not None:
            return cover
        n = len(self.system.A)
        larger = next((more for more in range(q + 1, min(n, q + 50) + 1) if self.works(more) is not None), None)
        cure = f"the smallest q that works is {larger}" if larger else "use balanced truncation"
        raise UnusableModel(
            f"has a degenerate cover at q = {q}, with undamped poles, as its first Markov parameters are zero; {cure}"
        )

    def mismatch(self, cover: LinearModel, q: int) -> tuple[Floats, Floats]:
        """The scaled errors of q Markov parameters and of q + 1 covariances, from the cover's own Gramian.

        With σ_j = ‖C A^j R‖, each is divided by the most that it could be, so a parameter that is zero does no harm.
        """
        models = self.system, cover
        factors = self.factor, gramian_factor(cover.A, cover.B @ self.shaping, self.discrete)
        deviations = np.linalg.norm(self.system.C @ self.factor, axis=1, keepdims=True)
        deviations[deviations == 0] = deviations.max()
        rows = [model.C / deviations for model in models]  # every output counts alike, whatever its unit
        outputs = [row @ R for row, R in zip(rows, factors)]
        first, markov, covariance = float(np.linalg.norm(outputs[0])), [], []
        for _ in range(q + 1):
            size = float(np.linalg.norm(rows[0] @ factors[0]))
            rows = [row / size for row in rows] if size and not self.discrete else rows
            size = first if self.discrete else 1.0
            full, reduced = (row @ R @ output.T for row, R, output in zip(rows, factors, outputs))
            covariance.append(np.linalg.norm(full - reduced) / (size * first))
            full, reduced = (row @ model.B @ self.shaping for row, model in zip(rows, models))
            rows = [row @ model.A for row, model in zip(rows, models)]
            bound = first if self.discrete else np.sqrt(2 * np.linalg.norm(rows[0] @ factors[0]))
            markov.append(np.linalg.norm(full - reduced) / bound)
        return np.array(markov[:q]), np.array(covariance)


def _completed(exact: Floats, wanted: Floats) -> Floats:
    """Orthonormal rows that equal `wanted` along the columns of `exact`, and are otherwise as near it as can be."""
    fixed, free = exact.T @ wanted, linalg.null_space(exact.T) if exact.size else np.eye(len(wanted))
    if not free.size:
        return wanted
    room = linalg.null_space(fixed) if fixed.size else np.eye(wanted.shape[1])
    U, _, Vt = np.linalg.svd(free.T @ wanted @ room, full_matrices=False)
    return exact @ fixed + free @ U @ Vt @ room.T


def output_covariances(system: LinearModel, count: int) -> Floats:
    """E[y(k+j) y(k)'] of a discrete system under unit white input, for j from 0."""
    A, B, C, D = balanced_states(system).matrices
    factor = gramian_factor(A, B, True)
    seen = C @ factor
    return markov_parameters(LinearModel(A, A @ factor @ seen.T + B @ D.T, C, seen @ seen.T + D @ D.T), count)


def cover_from_moments(markov: Floats, covariances: Floats) -> LinearModel:
    """A discrete system with the impulse response H_0 … H_q and the covariances R_0 … R_q under unit white input.

    Estimated moments may belong to no system; the nearest that do are then matched.
    """
    count, p, m = markov.shape
    unit = np.sqrt(np.diag(covariances[0]))[:, None]
    H, R = markov / unit, covariances / unit / unit.T
    stacked = np.block([[R[i - j] if i >= j else R[j - i].T for j in range(count)] for i in range(count)])
    forced = np.block([[H[i - j] * (i >= j) for j in range(count)] for i in range(count)])
    values, vectors = np.linalg.eigh(stacked - forced @ forced.T)
    kept = values > RANK_TOLERANCE * values.max()
    sight = vectors[:, kept] * np.sqrt(values[kept])
    U, sizes, Vt = np.linalg.svd(sight[:-p], full_matrices=False)
    known = sizes > np.sqrt(RANK_TOLERANCE) * sizes[0]
    rows = U[:, known].T @ np.hstack([sight[p:], H[1:].reshape(-1, m)]) / sizes[known, None]
    exact, n = Vt[known].T, sight.shape[1]
    # Free rows lean on the new input and not on the state, which keeps the poles well inside the circle.
    free = linalg.null_space(exact.T)
    lean = free @ np.hstack([np.zeros((free.shape[1], n)), np.eye(free.shape[1], m)[:, ::-1]])
    rows = _completed(exact, exact @ linalg.polar(rows)[0] + lean)
    return LinearModel(rows[:, :n], rows[:, n:], unit * sight[:p], markov[0])


def fitted_model(outputs: Floats, inputs: Floats, order: int) -> LinearModel:
    """A long autoregression of a log, whose inputs are the log's own and then unit white noises.

    Correlating the signals directly would give Markov parameters only if the inputs were white.
    """
    (ticks, p), m = outputs.shape, inputs.shape[1]
    signals = np.hstack([outputs, inputs])
    lagged = [signals[order - lag : ticks - lag] for lag in range(1, order + 1)]
    rows = np.hstack([*lagged, inputs[order:], np.ones((ticks - order, 1)), outputs[order:]])
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < 3 * rows.shape[1]:
        raise UnusableModel(f"has {len(rows)} complete rows, and this q needs {3 * rows.shape[1]}; lower q")
    size = np.maximum(np.abs(rows[:, :-p]).max(axis=0), 1e-300)
    weights = np.linalg.lstsq(rows[:, :-p] / size, rows[:, -p:])[0] / size[:, None]
    errors = rows[:, -p:] - rows[:, :-p] @ weights
    noise = triangle(errors).T / np.sqrt(len(rows) - len(weights))
    by_lag = np.vstack([block.T for block in np.split(weights[: order * (p + m)], order)])
    feedback, direct = by_lag[:, :p], np.hstack([weights[order * (p + m) : -1].T, noise])
    A = np.eye(order * p, k=p)
    A[:, :p] = feedback
    return LinearModel(A, np.pad(by_lag[:, p:], ((0, 0), (0, p))) + feedback @ direct, np.eye(p, order * p), direct)
