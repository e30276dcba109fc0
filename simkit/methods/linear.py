"""Linear systems as arrays: discretisation, realisation, and the way out to python-control."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY
from simkit.methods.scaling import Scales, natural_scales

if TYPE_CHECKING:
    import control
SHORT_STEP = 0.5  # of the fastest time constant: over such a step, the exponential's series has no cancellation
ROUNDING = np.finfo(float).eps
RANK_TOLERANCE = 1e-10  # of a balanced system's size; a direction that is weaker is rounding error
INVERSE_TOLERANCE = 1e-14  # the same, for the eigenvalues of a matrix of correlations


@dataclass(frozen=True, eq=False, init=False)
class LinearModel:
    """x⁺ or dx/dt = A x + B u + w and y = C x + D u + v, with w and v jointly white. What is left out is zero."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    noise: Floats  # the covariance of (w, v)
    state_offset: Floats  # the mean of w
    output_offset: Floats  # the mean of v
    initial_mean: Floats
    initial_covariance: Floats

    def __init__(
        self,
        A: Floats,
        B: Floats,
        C: Floats,
        D: Floats,
        noise: Floats | None = None,
        state_offset: Floats | None = None,
        output_offset: Floats | None = None,
        initial_mean: Floats | None = None,
        initial_covariance: Floats | None = None,
    ) -> None:
        def or_zeros(given: Floats | None, *shape: int) -> Floats:
            return np.zeros(shape) if given is None else given

        states = len(A)
        outputs = len(C)
        vars(self).update(  # it is frozen, so its fields cannot be assigned
            A=A,
            B=B,
            C=C,
            D=D,
            noise=or_zeros(noise, states + outputs, states + outputs),
            state_offset=or_zeros(state_offset, states),
            output_offset=or_zeros(output_offset, outputs),
            initial_mean=or_zeros(initial_mean, states),
            initial_covariance=or_zeros(initial_covariance, states, states),
        )

    @property
    def matrices(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.A, self.B, self.C, self.D


def transposed(stack: Floats) -> Floats:
    return np.swapaxes(stack, -1, -2)


def root(covariance: Floats) -> Floats:
    """A factor G with G G' equal to a covariance, or to each in a stack. It is triangular where that is safe."""
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    deviations = np.sqrt(np.maximum(variances, TINY))[..., None]
    correlation = covariance / deviations / transposed(deviations)
    correlation = np.clip(correlation, -1, 1)  # a zero variance may carry rounding error
    values, vectors = np.linalg.eigh(correlation)
    if covariance.ndim == 2 and np.all(values > RANK_TOLERANCE):
        return deviations * np.linalg.cholesky(correlation)
    symmetric_root = (vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]) @ transposed(vectors)
    return np.where(deviations > np.sqrt(TINY), deviations, 0.0) * symmetric_root


def covariance_inverse(covariance: Floats) -> Floats:
    """A generalised inverse. Its rank is judged on the correlations, so a signal in small units is not dropped."""
    variances = np.diag(covariance)
    deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
    sizes = np.outer(deviations, deviations)
    return np.asarray(np.linalg.pinv(covariance / sizes, INVERSE_TOLERANCE, hermitian=True) / sizes)


def triangle(rows: Floats) -> Floats:
    """The upper triangular R with R'R = rows'rows."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _fastest_rate(A: Floats) -> float:
    """The norm of A in the best units for its states, which is the spectral radius of |A|. A may be a stack."""
    sizes = np.abs(A).reshape(-1, *A.shape[-2:]).max(axis=0)  # an overflow is left to show in the result
    return float(np.abs(np.linalg.eigvals(np.nan_to_num(sizes, posinf=0.0))).max())


def _series(first: Floats, operator: Callable[[Floats], Floats]) -> Floats:
    """The sum of `operator` applied k times to `first`, over (k + 1)!, until no entry of it changes."""
    total = term = first
    order = 1
    while (np.abs(term) > ROUNDING * np.abs(total)).any():
        order += 1
        term = operator(term) / order
        total = total + term
    return total


def discretise(A: Floats, B: Floats, intensity: Floats, dt: float) -> tuple[Floats, Floats, Floats]:
    """Zero-order-hold discretisation, by scaling and squaring on Taylor series.

    It uses only sums and products of matrices, whose rounding errors follow any change of units. Each entry is
    therefore as accurate as in the best balanced realisation. A Padé approximant is accurate only relative to the
    largest entry, which loses states in small units, and the small variances of a smooth output.

    Parameters
    ----------
    A, B
        Of dx/dt = A x + B u + w. These and `intensity` may be stacks of one length.
    intensity
        Of the white noise w.
    dt
        How long the inputs are held.

    Returns
    -------
    The discrete A and B, and the covariance that the noise adds in one step.
    """
    doublings = int(np.ceil(np.log2(max(_fastest_rate(A) * dt / SHORT_STEP, 1.0))))
    step = dt / 2.0**doublings
    rates = A * step
    identity = np.eye(A.shape[-1])

    mean_transition = _series(identity, lambda term: rates @ term)
    change = rates @ mean_transition  # exp(A t) - I, which keeps the digits of a stiff plant's slow modes
    B = mean_transition @ B * step
    noise = _series(intensity * step, lambda term: rates @ term + term @ transposed(rates))
    noise = np.broadcast_to(noise, change.shape)
    for _ in range(doublings):
        transition = identity + change
        B = B + transition @ B
        noise = noise + transition @ noise @ transposed(transition)
        change = 2 * change + change @ change
    return identity + change, B, (noise + transposed(noise)) / 2


def scales_of(system: LinearModel, discrete: bool = True) -> Scales:
    """The natural units of a system's signals. A continuous system is sampled at its fastest rate to find them."""
    A, B, C, D = system.matrices
    if not discrete:
        A, B, _ = discretise(A, B, np.zeros(A.shape), 1 / (_fastest_rate(A) or 1.0))
    return natural_scales(A, B, C, D)


def rescaled(system: LinearModel, scales: Scales) -> LinearModel:
    """The matrices of the same system, with each signal divided by its scale."""
    A, B, C, D = system.matrices
    states, inputs, outputs = scales
    return LinearModel(
        A=A * (states / states[:, None]),
        B=B * inputs / states[:, None],
        C=C * states / outputs[:, None],
        D=D * inputs / outputs[:, None],
    )


def balanced_states(system: LinearModel, discrete: bool = True) -> LinearModel:
    """The matrices of the same system, with its states in their natural units."""
    scales = scales_of(system, discrete)
    return rescaled(system, Scales(scales.states, np.ones(scales.inputs.size), np.ones(scales.outputs.size)))


def steady_state(A: Floats, forcing: Floats) -> Floats:
    """The x with x = A x + forcing.

    Pivoting depends on the states' units. A step of iterative refinement makes the result accurate in any units.
    """
    matrix = np.eye(len(A)) - A
    state = np.linalg.solve(matrix, forcing)
    return np.asarray(state + np.linalg.solve(matrix, forcing - matrix @ state))


def observer_form(weights: Mapping[tuple[str, int], float], target: str, inputs: Sequence[str]) -> LinearModel:
    """The observer canonical form of target[k] = Σ weights[signal, lag] signal[k - lag]."""
    order = max([1, *(lag for _, lag in weights)])
    a = np.array([weights.get((target, lag), 0.0) for lag in range(1, order + 1)])
    b = np.array([[weights.get((name, lag), 0.0) for name in inputs] for lag in range(order + 1)])
    A = np.eye(order, k=1)
    A[:, 0] = a
    return LinearModel(A=A, B=b[1:] + np.outer(a, b[0]), C=np.eye(1, order), D=b[:1])


def markov_parameters(system: LinearModel, count: int) -> Floats:
    """D, CB, CAB, …: a discrete system's impulse response, (count, outputs, inputs)."""
    parameters = [system.D]
    rows = system.C
    for _ in range(count - 1):
        parameters.append(rows @ system.B)
        rows = rows @ system.A
    return np.array(parameters)


def to_control(
    system: LinearModel,
    dt: float | bool | None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> "control.StateSpace":
    """The system as python-control's, with its `dt`: 0 for continuous time, and True for a period that is unknown."""
    import control

    def labels(names: Sequence[str]) -> list[str] | None:
        return [name.replace(".", "_") for name in names] or None  # python-control reserves the dot

    if not system.B.size:  # a series without inputs is described by its response to noise
        system = LinearModel(A=system.A, B=system.A[:, :1], C=system.C, D=np.ones((len(system.C), 1)))
        inputs = ["noise"]
    return control.ss(*system.matrices, dt=dt, inputs=labels(inputs), outputs=labels(outputs))


def restricted(model: LinearModel, outputs: list[int], mixing: Floats, offset: Floats | float = 0.0) -> LinearModel:
    """The model with only these outputs, and with new inputs v, of which the old ones are `mixing` v + `offset`."""
    states = len(model.A)
    noises = [*range(states), *(states + output for output in outputs)]
    offsets = np.zeros(len(mixing)) + offset
    return dataclasses.replace(
        model,
        B=model.B @ mixing,
        C=model.C[outputs],
        D=model.D[outputs] @ mixing,
        noise=model.noise[np.ix_(noises, noises)],
        state_offset=model.state_offset + model.B @ offsets,
        output_offset=(model.output_offset + model.D @ offsets)[outputs],
    )


def first_outputs(model: LinearModel, inputs: Floats | Sequence[float]) -> Floats:
    """The expected outputs at the first tick."""
    return np.asarray(model.C @ model.initial_mean + model.D @ inputs + model.output_offset)


def with_input_scaled(model: LinearModel, k: int, slope: float, offset: float) -> LinearModel:
    """A model whose input k is first multiplied by a slope, and then has an offset added."""
    scales = np.where(np.arange(model.B.shape[1]) == k, slope, 1.0)
    return dataclasses.replace(
        model,
        B=model.B * scales,
        D=model.D * scales,
        state_offset=model.state_offset + offset * model.B[:, k],
        output_offset=model.output_offset + offset * model.D[:, k],
    )


def with_input_lag(model: LinearModel, k: int, lag: float, resting: float) -> LinearModel:
    """A discrete model whose input k first passes a first-order lag of so many ticks. The new state is the last."""
    states, inputs = model.B.shape
    pole = np.exp(-1 / lag)
    lagging_share = lag * (1 - pole)  # of the input that acts during a tick, on average

    A = np.block([[model.A, lagging_share * model.B[:, [k]]], [np.zeros((1, states)), pole]])
    B = np.vstack([model.B, np.zeros(inputs)])
    B[:states, k] *= 1 - lagging_share
    B[states, k] = 1 - pole
    D = model.D.copy()
    D[:, k] = 0.0
    noise = np.insert(model.noise, states, 0.0, axis=0)
    return LinearModel(
        A=A,
        B=B,
        C=np.hstack([model.C, model.D[:, [k]]]),
        D=D,
        noise=np.insert(noise, states, 0.0, axis=1),
        state_offset=np.append(model.state_offset, 0.0),
        output_offset=model.output_offset,
        initial_mean=np.append(model.initial_mean, resting),
        initial_covariance=np.pad(model.initial_covariance, (0, 1)),
    )


def _reachable(A: Floats, B: Floats) -> Floats:
    """An orthonormal basis of the states that the inputs reach, by block Arnoldi."""
    basis = fresh = linalg.orth(B)
    while fresh.size and basis.shape[1] < len(A):
        block = A @ fresh
        for _ in range(2):  # one pass of Gram-Schmidt leaves too much rounding error
            block = block - basis @ (basis.T @ block)
        directions, sizes, _ = np.linalg.svd(block, full_matrices=False)
        fresh = directions[:, sizes > RANK_TOLERANCE * np.linalg.norm(A, 2)]
        basis = np.hstack([basis, fresh])
    return np.asarray(basis)


def _controller_form(numerator: Floats, denominator: Floats) -> LinearModel:
    """The controllable canonical form of a transfer function. SciPy's would drop coefficients under 1e-14."""
    order = len(denominator) - 1
    if len(numerator) > len(denominator):
        raise ValueError("the transfer function is not proper")
    a = np.asarray(denominator, dtype=float) / denominator[0]
    b = np.pad(np.asarray(numerator, dtype=float), (order + 1 - len(numerator), 0)) / denominator[0]
    first = np.eye(order, 1)
    return LinearModel(A=np.eye(order, k=-1) - first * a[1:], B=first, C=(b[1:] - b[0] * a[1:])[None], D=b[None, :1])


def _minimal(system: LinearModel, discrete: bool) -> LinearModel:
    """Without the states that no input reaches or no output sees. Ranks are judged in natural units."""
    scales = scales_of(system, discrete)
    A, B, C, _ = rescaled(system, scales).matrices
    for _ in range(2):  # the second pass is on the dual system
        basis = _reachable(A, B)
        if basis.shape[1] == len(A):  # a rotation would only mix slow states with fast ones
            basis = np.eye(len(A))
        dual = LinearModel(A=(basis.T @ A @ basis).T, B=(C @ basis).T, C=(basis.T @ B).T, D=system.D)
        A, B, C, _ = dual.matrices
    return LinearModel(A, B / scales.inputs, C * scales.outputs[:, None], system.D)


def from_control(system: "control.StateSpace | control.TransferFunction") -> LinearModel:
    """A python-control system's matrices. It realises a transfer matrix only with Slycot, so that is done here."""
    import control

    if isinstance(system, control.StateSpace):
        return LinearModel(*(np.array(getattr(system, name), dtype=float) for name in "ABCD"))
    output_columns = np.eye(system.noutputs)
    input_rows = np.eye(system.ninputs)
    A_blocks = []
    B_blocks = []
    C_blocks = []
    D = np.zeros((system.noutputs, system.ninputs))
    for i, j in np.ndindex(D.shape):
        path = _controller_form(system.num[i][j], system.den[i][j])
        A_blocks.append(path.A)
        B_blocks.append(path.B * input_rows[j])
        C_blocks.append(output_columns[:, [i]] * path.C)
        D[i, j] = path.D.item()
    joined = LinearModel(linalg.block_diag(*A_blocks), np.vstack(B_blocks), np.hstack(C_blocks), D)
    if system.issiso() or not joined.A.size:
        return joined
    return _minimal(joined, discrete=bool(system.dt))


def sampled(A: Floats, B: Floats, intensity: Floats, dt: float) -> tuple[Floats, Floats, Floats]:
    """`discretise` for matrices that may change with the tick. Ticks that repeat the one before cost nothing."""
    matrices = (A, B, intensity)
    lengths = [len(matrix) for matrix in matrices if matrix.ndim == 3]
    if not lengths:
        return discretise(A, B, intensity, dt)
    ticks = lengths[0]
    stacks = [np.broadcast_to(matrix, (ticks, *matrix.shape[-2:])) for matrix in matrices]
    is_new = np.zeros(ticks, bool)
    is_new[0] = True
    for stack in stacks:
        is_new[1:] |= np.not_equal(stack[1:], stack[:-1]).any(axis=(1, 2))
    new_A, new_B, new_intensity = (stack[is_new] for stack in stacks)
    A, B, noise = discretise(new_A, new_B, new_intensity, dt)
    latest = np.cumsum(is_new) - 1
    return A[latest], B[latest], noise[latest]
