"""Forecasts from a Kalman filter on a fixed linear model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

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
    outlook, A, B = state.outlook, state.filter.propagator.A, state.filter.B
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
        at, value = slot(window.value, tick), read(history, tick, window.source[0])
        if not np.isnan(value):
            note_value(window, tick, 0, value)
        filter_tick(state.filter, history, tick, window.value[at, 1:], window.shock[at, 1:])


@implements(predict, KalmanState)
def _predict(
    state: KalmanState, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    window, outlook, following = state.window, state.outlook, slot(state.filter.means, now + 1)
    _extend_outlook(state, horizons[-1] - 1)
    for i in range(horizons[-1]):
        extend_inputs(window, state.inputs, now + 1 + i, ahead[i])
    for j in range(horizons.size):
        h = horizons[j]
        mean = dot(outlook.rows[h - 1], state.filter.means[following])
        variance = spread(state.filter.covariances[following], outlook.rows[h - 1], state.filter.work)
        for lag in range(h):
            at = slot(window.value, now + h - lag)
            for k in range(outlook.impulse.shape[1]):
                mean += outlook.impulse[lag, k] * window.value[at, k + 1]
                window.influence[at, k + 1] = outlook.impulse[lag, k] * (window.shock[at, k + 1] > 0.0)
        variance += outlook.noise[h - 1] + input_variance(window, state.inputs, now + h, now + 1, now - window.depth)
        scale = max(math.sqrt(max(variance, 0.0)), least_scale(window.low[0], window.high[0]))
        issue(out, row, j, 0, 1.0, mean, scale, np.inf)


@implements(diagnose, KalmanState)
def _diagnose(state: KalmanState, diagnostics: Floats) -> None:
    copy_values(state.filter.mean, 0, diagnostics, 0, diagnostics.size)


@implements(free_response, KalmanState)
def _free_response(state: KalmanState, history: History, now: int, bias: Floats, response: Floats) -> None:
    """The filter follows a load of its own, so `bias` is not needed."""
    _extend_outlook(state, response.size - 1)
    held, forced = state.window.value[slot(state.window.value, now), 1:], 0.0
    for j in range(response.size):
        forced += dot(state.outlook.impulse[j], held)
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
    def __init__(self, model: LinearModel, context: Context, target: str) -> None:
        self.model, self.context, self.target = model, context, target
        tracker = new_filter(with_load(model, context) if context.loop.integrating else model, context)
        output, ticks = context.targets.index(target), limits.HORIZON + 1
        outlook = Outlook(
            np.zeros((ticks, tracker.mean.size)), np.zeros((ticks, len(context.inputs))), np.zeros(ticks), counter()
        )
        outlook.rows[0], outlook.impulse[0] = tracker.C[output], tracker.D[output]
        signals = [target, *context.inputs]
        state = KalmanState(tracker, outlook, new_window(context, signals, 0, 0), new_input_models(context, signals))
        super().__init__(state, [f"state/{name}" for name in context.plant.states if model is context.plant.nominal])
        self.order = len(model.A)

    def check_controllable(self) -> None:
        """The nominal plant has the inputs."""

    def system(self, at: Mapping[str, float]) -> Any:
        (A, B, C, D), row = self.model.matrices, [self.context.targets.index(self.target)]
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
