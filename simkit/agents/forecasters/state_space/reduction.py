"""The q-COVER of a nominal plant, for forecasters and controllers."""

import numpy as np
from scipy import linalg

from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context, unlimited
from simkit.methods.cover import Covers
from simkit.methods.gramians import UnusableModel
from simkit.methods.linear import LinearModel, balanced_states, root, steady_state


def _balanced_as_in_format_3(system: LinearModel, discrete: bool) -> LinearModel:
    """Agents that were saved before format 4 hold their filter's state in the coordinates that follow from this."""
    A, B, C, D = system.matrices
    into_states = np.abs(B).sum(axis=1, keepdims=True)
    from_states = np.abs(C).sum(axis=0, keepdims=True)
    joint = np.block([[A, into_states], [from_states, np.zeros((1, 1))]])
    _, (scale, _) = linalg.matrix_balance(joint, permute=False, separate=True)
    scale = scale[:-1] / scale[-1]
    return LinearModel(A * scale / scale[:, None], B / scale[:, None], C * scale, D)


def reduced_model(context: Context, q: int) -> LinearModel:
    """The cover under the plant's own noise, and white inputs as large as its own. At q = 0 it is the stationary law.

    A cover does not keep the static gain, so its offset is set to agree with the plant at the inputs' resting values.
    """
    assert context.plant.nominal is not None
    A, B, C, D, noise, state_offset, output_offset, *_ = vars(context.plant.nominal).values()
    (p, m), n, sources = D.shape, len(A), root(noise)
    driven = LinearModel(A, np.hstack([B, sources[:n]]), C, np.hstack([D, sources[n:]]))
    input_sizes = np.array(context.plant.input_sizes or np.ones(m))
    shaping = np.diag(np.append(input_sizes, np.ones(n + p)))
    balance = balanced_states if context.plant.input_sizes is not None else _balanced_as_in_format_3
    try:
        covers = Covers(driven, discrete=True, shaping=shaping, balance=balance)
        if q:
            cover = covers.cover(q)
        else:
            spread = np.hstack([covers.system.C @ covers.factor, D * input_sizes, sources[n:]])
            cover = LinearModel(
                np.zeros((1, 1)), np.zeros((1, m + spread.shape[1])), np.zeros((p, 1)), np.hstack([0 * D, spread])
            )
    except UnusableModel as error:
        raise InputError(f"cannot be used, since the plant, in discrete time, {error}.", "q") from None
    inputs = np.array(context.loop.resting or (context.loop.actuators or unlimited(m)).initial)
    level = C @ steady_state(A, B @ inputs + state_offset) + D @ inputs + output_offset
    order, sources = len(cover.A), np.vstack([cover.B[:, m:], cover.D[:, m:]])
    rest = np.linalg.solve(np.eye(order) - cover.A, cover.B[:, :m] @ inputs)
    return LinearModel(
        cover.A,
        cover.B[:, :m],
        cover.C,
        cover.D[:, :m],
        sources @ sources.T,
        np.zeros(order),
        level - cover.C @ rest - cover.D[:, :m] @ inputs,
        rest,
        linalg.solve_discrete_lyapunov(cover.A, sources[:order] @ sources[:order].T),
    )
