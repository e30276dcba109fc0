"""The q-COVER of a nominal plant, for forecasters and controllers."""

import numpy as np
from scipy import linalg

from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context, unlimited
from simkit.methods.cover import Covers
from simkit.methods.gramians import UnusableModel
from simkit.methods.linear import LinearModel, root


def reduced_model(context: Context, q: int) -> LinearModel:
    """The cover under unit white inputs and the plant's own noise. At q = 0 it is the stationary law.

    A cover does not keep the static gain, so its offset is set to agree with the plant at the inputs' resting values.
    """
    assert context.nominal is not None
    A, B, C, D, noise, state_offset, output_offset, *_ = vars(context.nominal).values()
    (p, m), n, sources = D.shape, len(A), root(noise)
    try:
        covers = Covers(LinearModel(A, np.hstack([B, sources[:n]]), C, np.hstack([D, sources[n:]])), discrete=True)
        if q:
            cover = covers.cover(q)
        else:
            spread = np.hstack([covers.system.C @ covers.factor, D, sources[n:]])
            cover = LinearModel(
                np.zeros((1, 1)), np.zeros((1, m + spread.shape[1])), np.zeros((p, 1)), np.hstack([0 * D, spread])
            )
    except UnusableModel as error:
        raise InputError(f"cannot be used, since the plant, in discrete time, {error}.", "q") from None
    inputs = np.array(context.resting or (context.actuators or unlimited(m)).initial)
    level = C @ np.linalg.solve(np.eye(n) - A, B @ inputs + state_offset) + D @ inputs + output_offset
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
