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


def _cover(plant: LinearModel, context: Context, q: int) -> LinearModel:
    """A cover whose inputs are the plant's, and then unit white noises."""
    A, B, C, D = plant.matrices
    outputs, inputs = D.shape
    noise_factor = root(plant.noise)
    process_factor, sensor_factor = np.split(noise_factor, [len(A)])
    driven = LinearModel(A, np.hstack([B, process_factor]), C, np.hstack([D, sensor_factor]))
    input_sizes = np.array(context.plant.input_sizes or np.ones(inputs))
    shaping = np.diag(np.append(input_sizes, np.ones(len(noise_factor))))
    balance = balanced_states if context.plant.input_sizes is not None else _balanced_as_in_format_3
    covers = Covers(driven, discrete=True, shaping=shaping, balance=balance)
    if q:
        return covers.cover(q)
    output_factor = np.hstack([covers.system.C @ covers.factor, D * input_sizes, sensor_factor])
    return LinearModel(
        A=np.zeros((1, 1)),
        B=np.zeros((1, inputs + output_factor.shape[1])),
        C=np.zeros((outputs, 1)),
        D=np.hstack([0 * D, output_factor]),
    )


def reduced_model(context: Context, q: int) -> LinearModel:
    """The cover under the plant's own noise, and white inputs as large as its own. At q = 0 it is the stationary law.

    A cover does not keep the static gain, so its offset is set to agree with the plant at the inputs' resting values.
    """
    plant = context.plant.nominal
    assert plant is not None
    try:
        cover = _cover(plant, context, q)
    except UnusableModel as error:
        raise InputError(f"cannot be used, since the plant, in discrete time, {error}.", "q") from None
    inputs = plant.B.shape[1]
    order = len(cover.A)
    B, process_factor = np.hsplit(cover.B, [inputs])
    D, sensor_factor = np.hsplit(cover.D, [inputs])
    noise_factor = np.vstack([process_factor, sensor_factor])

    resting = np.array(context.loop.resting or (context.loop.actuators or unlimited(inputs)).initial)
    plant_state = steady_state(plant.A, plant.B @ resting + plant.state_offset)
    plant_outputs = plant.C @ plant_state + plant.D @ resting + plant.output_offset
    cover_state = np.linalg.solve(np.eye(order) - cover.A, B @ resting)
    return LinearModel(
        A=cover.A,
        B=B,
        C=cover.C,
        D=D,
        noise=noise_factor @ noise_factor.T,
        output_offset=plant_outputs - cover.C @ cover_state - D @ resting,
        initial_mean=cover_state,
        initial_covariance=linalg.solve_discrete_lyapunov(cover.A, noise_factor[:order] @ noise_factor[:order].T),
    )
