"""q-Markov covariance equivalent realisations. Equation numbers refer to Murgu's paper on mean learning.

A q-COVER is a small model with the same first Markov parameters and output covariances as a large one.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY
from simkit.methods.gramians import UnusableModel, gramian_factor, require_stable
from simkit.methods.linear import LinearModel, balanced_states, markov_parameters, triangle

RANK_TOLERANCE = 1e-11  # of the largest singular value; what is smaller is rounding error
EXCITATION_TOLERANCE = 1e-14  # the same, for the directions of the state that the inputs excite
VARIANCE_TOLERANCE = 1e-4  # the relative error of the output variance, past which a cover is degenerate
LEAST_DAMPING = 1e-13  # of a pole's size; a cover's damping is the square of its scaled Markov parameters
SLOWEST_SCALE = 1e-3  # of the system's typical rate; a cover's poles are not judged on a scale below this
LARGER_ORDERS_TRIED = 50  # for the message about a degenerate cover
ROWS_PER_COLUMN = 3  # that a long autoregression needs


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
        A = self.system.A
        basis = np.empty((len(A), 0))
        block = self.system.C.T
        for _ in range(blocks):
            block = block / np.maximum(np.linalg.norm(block, axis=0), TINY)
            for _ in range(2):  # one pass of Gram-Schmidt leaves too much rounding error
                block = block - basis @ (basis.T @ block)
            vectors, values, _ = np.linalg.svd(block, full_matrices=False)
            fresh = vectors[:, values > RANK_TOLERANCE]
            if not fresh.size:
                break
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0]
            basis = np.hstack([basis, fresh])
            block = A.T @ fresh
        return basis

    def _projected(self, blocks: int) -> tuple[LinearModel, Floats]:
        """The truncation (46)-(49), in coordinates where the state covariance is I, and its basis among the noises."""
        A, B, C, D = self.system.matrices
        basis = self._basis(blocks)
        noises, values, Vt = np.linalg.svd(self.factor.T @ basis, full_matrices=False)
        kept = values > EXCITATION_TOLERANCE * values[0]
        left = (basis @ Vt[kept].T / values[kept]).T
        right = self.factor @ noises[:, kept]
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
        typical_rate = np.linalg.norm(self.system.A @ self.factor) / np.linalg.norm(self.factor)
        scale = max(np.abs(poles).max(), typical_rate * SLOWEST_SCALE)
        return bool(poles.real.max() < -LEAST_DAMPING * scale)

    def works(self, q: int) -> LinearModel | None:
        """The cover, unless it is degenerate. Damping that is only rounding error shows in a wrong variance."""
        cover = self._candidate(q)
        if not self._is_damped(cover):
            return None
        _, covariance_errors = self.mismatch(cover, 0)
        return cover if covariance_errors[0] < VARIANCE_TOLERANCE else None

    def cover(self, q: int) -> LinearModel:
        """It matches CA^jB for j < q, and the covariances or their derivatives for j ≤ q: Theorem 4."""
        cover = self.works(q)
        if cover is not None:
            return cover
        cure = "use balanced truncation"
        largest = min(len(self.system.A), q + LARGER_ORDERS_TRIED)
        for larger in range(q + 1, largest + 1):
            if self.works(larger) is not None:
                cure = f"the smallest q that works is {larger}"
                break
        raise UnusableModel(
            f"has a degenerate cover at q = {q}, with undamped poles, as its first Markov parameters are zero; {cure}"
        )

    def mismatch(self, cover: LinearModel, q: int) -> tuple[Floats, Floats]:
        """The scaled errors of q Markov parameters and of q + 1 covariances, from the cover's own Gramian.

        With σ_j = ‖C A^j R‖, each is divided by the most that it could be, so a parameter that is zero does no harm.
        """
        full_factor = self.factor
        cover_factor = gramian_factor(cover.A, cover.B @ self.shaping, self.discrete)
        deviations = np.linalg.norm(self.system.C @ full_factor, axis=1, keepdims=True)
        deviations[deviations == 0] = deviations.max()
        # These are C A^j, with every output counting alike, whatever its unit.
        full_rows = self.system.C / deviations
        cover_rows = cover.C / deviations
        full_output = full_rows @ full_factor
        cover_output = cover_rows @ cover_factor
        output_size = float(np.linalg.norm(full_output))

        markov_errors = []
        covariance_errors = []
        for _ in range(q + 1):
            if not self.discrete:  # derivatives grow without bound, so each is scaled to a size of 1
                derivative_size = float(np.linalg.norm(full_rows @ full_factor)) or 1.0
                full_rows = full_rows / derivative_size
                cover_rows = cover_rows / derivative_size
            covariance_gap = full_rows @ full_factor @ full_output.T - cover_rows @ cover_factor @ cover_output.T
            markov_gap = full_rows @ self.system.B @ self.shaping - cover_rows @ cover.B @ self.shaping
            full_rows = full_rows @ self.system.A
            cover_rows = cover_rows @ cover.A
            if self.discrete:
                largest_covariance = output_size * output_size
                largest_markov = output_size
            else:
                largest_covariance = output_size
                largest_markov = np.sqrt(2 * np.linalg.norm(full_rows @ full_factor))
            covariance_errors.append(np.linalg.norm(covariance_gap) / largest_covariance)
            markov_errors.append(np.linalg.norm(markov_gap) / largest_markov)
        return np.array(markov_errors[:q]), np.array(covariance_errors)


def _completed(exact: Floats, wanted: Floats) -> Floats:
    """Orthonormal rows that equal `wanted` along the columns of `exact`, and are otherwise as near it as can be."""
    fixed = exact.T @ wanted
    free = linalg.null_space(exact.T) if exact.size else np.eye(len(wanted))
    if not free.size:
        return wanted
    unused = linalg.null_space(fixed) if fixed.size else np.eye(wanted.shape[1])
    U, _, Vt = np.linalg.svd(free.T @ wanted @ unused, full_matrices=False)  # orthogonal Procrustes
    return exact @ fixed + free @ U @ Vt @ unused.T


def output_covariances(system: LinearModel, count: int) -> Floats:
    """E[y(k+j) y(k)'] of a discrete system under unit white input, for j from 0."""
    A, B, C, D = balanced_states(system).matrices
    factor = gramian_factor(A, B, discrete=True)
    output_factor = C @ factor
    cross_covariance = A @ factor @ output_factor.T + B @ D.T  # of the next state with this output
    variance = output_factor @ output_factor.T + D @ D.T
    return markov_parameters(LinearModel(A, cross_covariance, C, variance), count)


def _block_toeplitz(below: Floats, above: Floats) -> Floats:
    """Block (i, j) is `below[i - j]` on and below the diagonal, and `above[j - i]` above it."""
    places = range(len(below))
    return np.block([[below[i - j] if i >= j else above[j - i] for j in places] for i in places])


def _observability_matrix(markov: Floats, covariances: Floats) -> Floats:
    """C, CA, … stacked, in coordinates where the state covariance is I.

    It is a factor of what is left of the outputs' covariance, once the part that their own inputs force is taken out.
    """
    stacked_covariance = _block_toeplitz(covariances, covariances.mT)
    forced_response = _block_toeplitz(markov, np.zeros_like(markov))
    values, vectors = np.linalg.eigh(stacked_covariance - forced_response @ forced_response.T)
    kept = values > RANK_TOLERANCE * values.max()
    return vectors[:, kept] * np.sqrt(values[kept])


def cover_from_moments(markov: Floats, covariances: Floats) -> LinearModel:
    """A discrete system with the impulse response H_0 … H_q and the covariances R_0 … R_q under unit white input.

    Estimated moments may belong to no system; the nearest that do are then matched.
    """
    _, outputs, inputs = markov.shape
    deviations = np.sqrt(np.diag(covariances[0]))[:, None]
    scaled_markov = markov / deviations
    observability = _observability_matrix(scaled_markov, covariances / deviations / deviations.T)
    states = observability.shape[1]

    # Shift invariance fixes the rows of [A B] along the directions that the first q blocks observe.
    U, sizes, Vt = np.linalg.svd(observability[:-outputs], full_matrices=False)
    is_observed = sizes > np.sqrt(RANK_TOLERANCE) * sizes[0]
    shifted = np.hstack([observability[outputs:], scaled_markov[1:].reshape(-1, inputs)])
    observed_rows = U[:, is_observed].T @ shifted / sizes[is_observed, None]
    observed = Vt[is_observed].T

    # Free rows lean on the new input and not on the state, which keeps the poles well inside the circle.
    free = linalg.null_space(observed.T)
    free_count = free.shape[1]
    on_inputs = np.hstack([np.zeros((free_count, states)), np.eye(free_count, inputs)[:, ::-1]])
    rows = _completed(observed, observed @ linalg.polar(observed_rows)[0] + free @ on_inputs)
    return LinearModel(A=rows[:, :states], B=rows[:, states:], C=deviations * observability[:outputs], D=markov[0])


def _long_autoregression(outputs: Floats, inputs: Floats, order: int) -> tuple[Floats, Floats]:
    """Least-squares weights, and a factor of the residuals' covariance.

    The weights have a row for each signal at each lag, then for each present input, and last for the offset.
    """
    ticks, output_count = outputs.shape
    signals = np.hstack([outputs, inputs])
    lagged = [signals[order - lag : ticks - lag] for lag in range(1, order + 1)]
    rows = np.hstack([*lagged, inputs[order:], np.ones((ticks - order, 1)), outputs[order:]])
    rows = rows[np.isfinite(rows).all(axis=1)]
    needed = ROWS_PER_COLUMN * rows.shape[1]
    if len(rows) < needed:
        raise UnusableModel(f"has {len(rows)} complete rows, and this q needs {needed}; lower q")

    regressors = rows[:, :-output_count]
    targets = rows[:, -output_count:]
    sizes = np.maximum(np.abs(regressors).max(axis=0), TINY)
    weights = np.linalg.lstsq(regressors / sizes, targets)[0] / sizes[:, None]
    residuals = targets - regressors @ weights
    return weights, triangle(residuals).T / np.sqrt(len(rows) - len(weights))


def fitted_model(outputs: Floats, inputs: Floats, order: int) -> LinearModel:
    """A long autoregression of a log, in observer form. Its inputs are the log's own, and then unit white noises.

    Correlating the signals directly would give Markov parameters only if the inputs were white.
    """
    output_count = outputs.shape[1]
    states = order * output_count
    weights, noise_factor = _long_autoregression(outputs, inputs, order)
    lagged_count = order * (output_count + inputs.shape[1])
    by_lag = np.vstack([block.T for block in np.split(weights[:lagged_count], order)])
    output_weights = by_lag[:, :output_count]
    input_weights = np.pad(by_lag[:, output_count:], ((0, 0), (0, output_count)))  # past noises have no weight

    A = np.eye(states, k=output_count)
    A[:, :output_count] = output_weights
    D = np.hstack([weights[lagged_count:-1].T, noise_factor])
    return LinearModel(A=A, B=input_weights + output_weights @ D, C=np.eye(output_count, states), D=D)
