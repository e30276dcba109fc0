"""Forecasts from a Kalman filter on a fixed linear model."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.window import (
    InputModels,
    Window,
    extend_inputs,
    input_variance,
    new_input_models,
    new_window,
    note_value,
    take_inputs,
)
from simkit.agents.forecasters.state_space.filtering import Filter, filter_tick, new_filter, with_load
from simkit.compiling.fields import Floats, Ints, Scratch, counter
from simkit.compiling.kernels import implements, inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.simulation.plant import copy_values
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, read, slot
from simkit.interfaces.ports import Issued, diagnose, free_response, issue, learn, least_scale, predict, step_response
from simkit.interfaces.roles import ForecasterSettings
from simkit.methods.kalman import dot, spread
from simkit.methods.linear import LinearModel, to_control

if TYPE_CHECKING:
    import control


class Outlook(NamedTuple):
    """How the target depends on a state j ticks before it. Rows are worked out when they are first needed."""

    rows: Floats  # (ticks, n): c A^j
    impulse: Floats  # (ticks, inputs)
    noise: Floats  # (ticks,): the variance that j ticks of noise add
    ready: Ints


class KalmanState(NamedTuple):
    filter: Filter
    outlook: Scratch[Outlook]
    window: Window
    inputs: InputModels


@inlined
def _extend_outlook(state: KalmanState, ticks: int) -> None:
    """Work out the outlook's rows up to so many ticks ahead."""
    outlook = state.outlook
    A = state.filter.propagator.A
    B = state.filter.B
    for j in range(max(outlook.ready[0], 0), ticks):
        row = outlook.rows[j]
        outlook.noise[j + 1] = outlook.noise[j] + spread(state.filter.propagator.Q, row, state.filter.work)
        for i in range(row.size):
            outlook.rows[j + 1, i] = 0.0
        for k in range(B.shape[1]):
            outlook.impulse[j + 1, k] = 0.0
        for i in range(row.size):
            for k in range(row.size):
                outlook.rows[j + 1, k] += row[i] * A[i, k]
            for k in range(B.shape[1]):
                outlook.impulse[j + 1, k] += row[i] * B[i, k]
        outlook.ready[0] = j + 1


@implements(learn, KalmanState)
def _learn(state: KalmanState, history: History, now: int) -> None:
    window = state.window
    for tick in range(history.changed[0], now + 1):
        take_inputs(window, state.inputs, history, tick)
        reading = read(history, tick, window.source[0])
        if not np.isnan(reading):
            note_value(window, tick, 0, reading)
        at = slot(window.value, tick)
        filter_tick(state.filter, history, tick, window.value[at, 1:], window.shock[at, 1:])


@inlined
def _moments(state: KalmanState, now: int, horizon: int) -> tuple[float, float]:
    """The mean and the variance of the target at a horizon. The window must hold the inputs up to there."""
    window = state.window
    outlook = state.outlook
    following = slot(state.filter.means, now + 1)
    mean = dot(outlook.rows[horizon - 1], state.filter.means[following])
    from_state = spread(state.filter.covariances[following], outlook.rows[horizon - 1], state.filter.work)
    for lag in range(horizon):
        at = slot(window.value, now + horizon - lag)
        for k in range(outlook.impulse.shape[1]):
            mean += outlook.impulse[lag, k] * window.value[at, k + 1]
            is_guess = window.shock[at, k + 1] > 0.0
            window.influence[at, k + 1] = outlook.impulse[lag, k] if is_guess else 0.0
    from_inputs = input_variance(window, state.inputs, now + horizon, now + 1, now - window.depth)
    return mean, from_state + (outlook.noise[horizon - 1] + from_inputs)


@implements(predict, KalmanState)
def _predict(
    state: KalmanState, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    window = state.window
    _extend_outlook(state, horizons[-1] - 1)
    for i in range(horizons[-1]):
        extend_inputs(window, state.inputs, now + 1 + i, ahead[i])
    for j in range(horizons.size):
        mean, variance = _moments(state, now, horizons[j])
        scale = max(math.sqrt(max(variance, 0.0)), least_scale(window.low[0], window.high[0]))
        issue(out, row, j, 0, 1.0, mean, scale, np.inf)


@implements(diagnose, KalmanState)
def _diagnose(state: KalmanState, diagnostics: Floats) -> None:
    copy_values(state.filter.mean, 0, diagnostics, 0, diagnostics.size)


@implements(free_response, KalmanState)
def _free_response(state: KalmanState, history: History, now: int, bias: Floats, response: Floats) -> None:
    """The filter follows a load of its own, so `bias` is not needed."""
    _extend_outlook(state, response.size - 1)
    held_inputs = state.window.value[slot(state.window.value, now), 1:]
    forced = 0.0
    for j in range(response.size):
        forced += dot(state.outlook.impulse[j], held_inputs)
        response[j] = dot(state.outlook.rows[j], state.filter.mean) + forced


@implements(step_response, KalmanState)
def _step_response(state: KalmanState, response: Floats, gain_variance: Floats) -> bool:
    _extend_outlook(state, response.shape[0] - 1)
    for k in range(gain_variance.size):
        gain_variance[k] = total = 0.0
        for j in range(response.shape[0]):
            total += state.outlook.impulse[j, k]
            response[j, k] = total
    return True


class KalmanForecaster(Forecaster):
    """Forecasts one target of a linear model. As a controller's estimator, it also follows a load on each input."""

    def __init__(self, model: LinearModel, context: Context, target: str) -> None:
        self.model = model
        self.context = context
        self.target = target
        self.order = len(model.A)
        kalman_filter = new_filter(with_load(model, context) if context.loop.integrating else model, context)
        output = context.targets.index(target)
        ticks = limits.HORIZON + 1
        outlook = Outlook(
            rows=np.zeros((ticks, kalman_filter.mean.size)),
            impulse=np.zeros((ticks, len(context.inputs))),
            noise=np.zeros(ticks),
            ready=counter(),
        )
        outlook.rows[0] = kalman_filter.C[output]
        outlook.impulse[0] = kalman_filter.D[output]
        signals = [target, *context.inputs]
        state = KalmanState(
            filter=kalman_filter,
            outlook=outlook,
            window=new_window(context, signals, features=0, reach=0),
            inputs=new_input_models(context, signals),
        )
        # A reduced model's states are not the plant's.
        states = context.plant.states if model is context.plant.nominal else ()
        super().__init__(state, [f"state/{name}" for name in states])

    def check_controllable(self) -> None:
        """Accept any controller, since the nominal plant includes the inputs."""

    def system(self, at: Mapping[str, float]) -> "control.StateSpace":
        A, B, C, D = self.model.matrices
        row = [self.context.targets.index(self.target)]
        return to_control(LinearModel(A, B, C[row], D[row]), self.context.dt, self.context.inputs, [self.target])


class Kalman(ForecasterSettings):
    """A Kalman filter on the plant's nominal model: the best forecaster for as long as that model is right."""

    def build(self, context: Context, target: str) -> Forecaster:
        if context.plant.nominal is None:
            raise InputError(
                "needs a simulated plant with a linear model, or one that can be linearised where it "
                "starts; for a log, try q_cover or auto."
            )
        return KalmanForecaster(context.plant.nominal, context, target)
