"""Linear systems as arrays: discretisation, realisation, and the way out to python-control."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.scaling import Scales, natural_scales

SHORT_STEP = 0.5  # of the fastest time constant: over such a step, the exponential's series has no cancellation
ROUNDING = np.finfo(float).eps
RANK_TOLERANCE = 1e-10  # of a balanced system's size; a direction that is weaker is rounding error


@dataclass(frozen=True, eq=False)
class LinearModel:
    """x⁺ or dx/dt = A x + B u + w and y = C x + D u + v, with w and v jointly white. What is left out is zero."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    noise: Any = None  # the covariance of (w, v)
    state_offset: Any = None  # the mean of w
    output_offset: Any = None  # the mean of v
    initial_mean: Any = None
    initial_covariance: Any = None

    def __post_init__(self) -> None:
        n, p = len(self.A), len(self.C)
        for field, shape in zip(dataclasses.fields(self)[4:], [(n + p, n + p), n, p, n, (n, n)]):
            if getattr(self, field.name) is None:
                object.__setattr__(self, field.name, np.zeros(shape))

    @property
    def matrices(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.A, self.B, self.C, self.D


def transposed(stack: Floats) -> Floats:
    return np.swapaxes(stack, -1, -2)


def root(covariance: Floats) -> Floats:
    """A factor G with G G' equal to a covariance, or to each in a stack. It is triangular where that is safe."""
    size = np.sqrt(np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 1e-300))[..., None]
    correlation = np.clip(covariance / size / transposed(size), -1, 1)  # a zero variance may carry rounding error
    values, vectors = np.linalg.eigh(correlation)
    if covariance.ndim == 2 and np.all(values > 1e-10):
        return size * np.linalg.cholesky(correlation)
    factor = (vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]) @ transposed(vectors)
    return np.where(size > 1e-150, size, 0.0) * factor


def covariance_inverse(covariance: Floats) -> Floats:
    """A generalised inverse. Its rank is judged on the correlations, so a signal in small units is not dropped."""
    variances = np.diag(covariance)
    deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
    sizes = np.outer(deviations, deviations)
    return np.asarray(np.linalg.pinv(covariance / sizes, 1e-14, hermitian=True) / sizes)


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
    """A realisation of target[k] = Σ weights[signal, lag] signal[k - lag]."""
    n = max([1, *(lag for _, lag in weights)])
    a = np.array([weights.get((target, lag), 0.0) for lag in range(1, n + 1)])
    b = np.array([[weights.get((name, lag), 0.0) for name in inputs] for lag in range(n + 1)])
    A = np.eye(n, k=1)
    A[:, 0] = a
    return LinearModel(A, b[1:] + np.outer(a, b[0]), np.eye(1, n), b[:1])


def markov_parameters(system: LinearModel, count: int) -> Floats:
    """D, CB, CAB, …: a discrete system's impulse response, (count, outputs, inputs)."""
    parameters, rows = [system.D], system.C
    for _ in range(count - 1):
        parameters.append(rows @ system.B)
        rows = rows @ system.A
    return np.array(parameters)


def to_control(system: LinearModel, dt: Any, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Any:
    import control

    def labels(names: Sequence[str]) -> list[str] | None:
        return [name.replace(".", "_") for name in names] or None  # python-control reserves the dot

    if not system.B.size:  # a series without inputs is described by its response to noise
        system, inputs = LinearModel(system.A, system.A[:, :1], system.C, np.ones((len(system.C), 1))), ["noise"]
    return control.ss(*system.matrices, dt=dt, inputs=labels(inputs), outputs=labels(outputs))


def restricted(model: LinearModel, outputs: list[int], mixing: Floats, offset: Any = 0.0) -> LinearModel:
    """With only these outputs, and with new inputs v, of which the old ones are `mixing` v + `offset`."""
    noises, shift = [*range(len(model.A)), *np.add(len(model.A), outputs)], np.zeros(len(mixing)) + offset
    return dataclasses.replace(
        model,
        B=model.B @ mixing,
        C=model.C[outputs],
        D=model.D[outputs] @ mixing,
        noise=model.noise[np.ix_(noises, noises)],
        state_offset=model.state_offset + model.B @ shift,
        output_offset=(model.output_offset + model.D @ shift)[outputs],
    )


def first_outputs(model: LinearModel, inputs: Any) -> Floats:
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
    """A discrete model whose input k first passes a lag of so many ticks. The new state is the last."""
    n, kept = len(model.A), np.exp(-1 / lag)
    share, (A, B, C, D) = lag * (1 - kept), model.matrices
    A, B = np.block([[A, share * B[:, [k]]], [np.zeros((1, n)), kept]]), np.vstack([B, np.zeros(B.shape[1])])
    B[:n, k], B[n, k] = (1 - share) * B[:n, k], 1 - kept
    noise = np.insert(np.insert(model.noise, n, 0.0, axis=0), n, 0.0, axis=1)
    start = np.append(model.initial_mean, resting), np.pad(model.initial_covariance, (0, 1))
    C, D = np.hstack([C, D[:, [k]]]), D * (np.arange(D.shape[1]) != k)
    return LinearModel(A, B, C, D, noise, np.append(model.state_offset, 0.0), model.output_offset, *start)


def _reachable(A: Floats, B: Floats) -> Floats:
    """An orthonormal basis of the states that the inputs reach."""
    basis = fresh = linalg.orth(B)
    while fresh.size and basis.shape[1] < len(A):
        block = A @ fresh
        for _ in range(2):
            block = block - basis @ (basis.T @ block)
        directions, sizes, _ = np.linalg.svd(block, full_matrices=False)
        basis = np.hstack([basis, fresh := directions[:, sizes > RANK_TOLERANCE * np.linalg.norm(A, 2)]])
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


def from_control(system: Any) -> LinearModel:
    """A python-control system's matrices. It realises a transfer matrix only with Slycot, so that is done here."""
    import control

    if isinstance(system, control.StateSpace):
        return LinearModel(*(np.array(getattr(system, name), dtype=float) for name in "ABCD"))
    outputs = np.eye(system.noutputs)
    inputs = np.eye(system.ninputs)
    paths = {
        (i, j): _controller_form(system.num[i][j], system.den[i][j])
        for i in range(len(outputs))
        for j in range(len(inputs))
    }
    joined = LinearModel(
        A=linalg.block_diag(*(path.A for path in paths.values())),
        B=np.vstack([path.B * inputs[j] for (_, j), path in paths.items()]),
        C=np.hstack([outputs[:, [i]] * path.C for (i, _), path in paths.items()]),
        D=np.reshape([path.D.item() for path in paths.values()], (len(outputs), len(inputs))),
    )
    return joined if system.issiso() or not joined.A.size else _minimal(joined, discrete=bool(system.dt))


def sampled(A: Floats, B: Floats, intensity: Floats, dt: float) -> tuple[Floats, Floats, Floats]:
    """`discretise` for matrices that may change with the tick. Ticks that repeat the one before cost nothing."""
    ticks = [len(part) for part in (A, B, intensity) if part.ndim == 3]
    if not ticks:
        return discretise(A, B, intensity, dt)
    stacks = [np.broadcast_to(part, (ticks[0], *part.shape[-2:])) for part in (A, B, intensity)]
    changed = np.append(True, np.any([(stack[1:] != stack[:-1]).any(axis=(1, 2)) for stack in stacks], axis=0))
    A, B, noise = discretise(stacks[0][changed], stacks[1][changed], stacks[2][changed], dt)
    latest = np.cumsum(changed) - 1
    return A[latest], B[latest], noise[latest]
