"""A user's regression. simkit builds its rows, iterates it for longer horizons, and gives it intervals."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.estimator import noise, update
from simkit.agents.forecasters.arx.lags import (
    LEAST_DOF,
    Lags,
    error_variance,
    gather,
    look_ahead,
    new_lags,
    respond,
    sparse,
    uncertainty,
    usable_scale,
    write_parameters,
)
from simkit.agents.forecasters.arx.prediction_error import forecast_with_noise_model
from simkit.agents.forecasters.arx.regressor import RegressionForecaster, finish, learn_tick, regression
from simkit.agents.forecasters.arx.window import TINY, bounded, store
from simkit.agents.forecasters.rls.forgetting import Forgetting, new_forgetting
from simkit.compiling.blocks import Block, Callback, Parts, call_python
from simkit.compiling.fields import Floats, Ints, Scratch, cell, counter
from simkit.compiling.kernels import copy, implements, inlined, outlined
from simkit.core.simulation.python_state import HoldsPython
from simkit.interfaces.arx import Term
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read, slot
from simkit.interfaces.ports import Issued, diagnose, issue, learn, predict, predict_row, update_row
from simkit.interfaces.user_classes import UserRegression

ERROR_MEMORY = 100.0  # rows, of the errors that give the spread
EARLY_DISCOUNT = 4.0  # until then, error k has a weight like k³, so the large errors of the start soon cease to count
SLOPE_STEP = 2.0**-10  # of a regressor's largest size: far above rounding, and small beside a model's curvature
FARTHEST = 1e6  # ranges of the target, beyond which an iterated forecast is not followed
PREDICT, UPDATE = range(2)


class Learner(NamedTuple):
    """The estimator around the user's object."""

    model: Parts  # one block, with the ports `learn`, `predict_row` and `update_row`
    theta: Floats  # the slopes of `predict` at `point`, which are the weights of a linear model
    is_stale: Ints  # (1,): the model has learned since those were taken
    point: Floats  # the last row that was learned
    sizes: Floats  # the largest of each regressor
    offset: int  # its position, or -1
    given: Scratch[Floats]  # the copy of a row that the user's code gets, and may change
    rows: Floats  # (1,)
    variance: Floats  # (1,): the weighted mean square of the errors before each update
    squared_weights: Floats  # (1,): their sum, whose inverse is the effective number of those errors
    absorbed: Floats  # (1,): the same mean, of each error times what its update did to the row before's prediction
    impulse: Scratch[Floats]  # the newest values of the noise's impulse response, one for each lag of the target
    has_noise_model: bool  # which works with `theta`, and so takes the model to be linear
    is_controlling: bool
    least_squares: Forgetting  # on the same rows. It tells a controller how well the data fix each gain


class UserRegressor(NamedTuple):
    lags: Lags
    estimator: Learner


regression(UserRegressor)


@inlined
def _prediction(learner: Learner, row: Floats) -> float:
    copy(row, learner.given)
    return predict_row(learner.model[0], learner.given)


@outlined
def _linearise(learner: Learner) -> None:
    """Bring `theta` up to date, by forward differences. The offset's weight takes whatever they leave unexplained."""
    if learner.is_stale[0] == 0:
        return
    learner.is_stale[0] = 0
    centre = _prediction(learner, learner.point)
    unexplained = centre
    for j in range(learner.theta.size):
        step = SLOPE_STEP * learner.sizes[j] if learner.sizes[j] > 0.0 else 1.0
        copy(learner.point, learner.given)
        learner.given[j] += step
        learner.theta[j] = (predict_row(learner.model[0], learner.given) - centre) / step
        unexplained -= learner.theta[j] * learner.point[j]
    if learner.offset >= 0 and learner.point[learner.offset] == 1.0:
        learner.theta[learner.offset] += unexplained


@inlined
def _note_error(learner: Learner, error: float, shift: float) -> None:
    """The errors of the first rows, twice as many as there are weights, are dropped once those rows are past."""
    learner.rows[0] += 1.0
    start = 2.0 * learner.theta.size
    count = learner.rows[0] - start if learner.rows[0] > start else learner.rows[0]
    weight = max(EARLY_DISCOUNT / (count + EARLY_DISCOUNT - 1.0), 1.0 / ERROR_MEMORY)
    learner.variance[0] = (1.0 - weight) * learner.variance[0] + weight * error * error
    learner.absorbed[0] = (1.0 - weight) * learner.absorbed[0] + weight * error * shift
    learner.squared_weights[0] = (1.0 - weight) ** 2 * learner.squared_weights[0] + weight * weight


@implements(update, Learner)
def _update(learner: Learner, row: Floats, target: float) -> None:
    before = _prediction(learner, learner.point)
    error = target - _prediction(learner, row)
    copy(row, learner.given)
    update_row(learner.model[0], learner.given, target)
    _note_error(learner, error, _prediction(learner, learner.point) - before)
    for j in range(row.size):
        learner.point[j] = row[j]
        learner.sizes[j] = max(learner.sizes[j], abs(row[j]))
    learner.is_stale[0] = 1
    if learner.has_noise_model:
        _linearise(learner)
    if learner.is_controlling:
        update(learner.least_squares, row, target)


@implements(noise, Learner)
def _noise(learner: Learner) -> tuple[float, float]:
    dof = 1.0 / learner.squared_weights[0] if learner.rows[0] > 0.0 else 0.0
    return learner.variance[0], dof


@implements(uncertainty, Learner)
def _uncertainty(learner: Learner, gradient: Floats) -> tuple[float, float]:
    """A forecast needs none, since the errors that give its spread already hold the error of the weights."""
    if learner.is_controlling:
        return uncertainty(learner.least_squares, gradient)
    return 0.0, 0.0


@outlined
def _prepare_guess(state: UserRegressor, tick: int) -> None:
    """Make the linear model, by which a missing target is guessed, agree with the user's own at this tick's row."""
    lags = state.lags
    _linearise(state.estimator)
    gather(lags.design, lags.window, tick, lags.row)
    linear = respond(lags.design, lags.row, state.estimator.theta)
    difference = _prediction(state.estimator, lags.row) - linear
    lags.design.level[0] = difference if math.isfinite(difference) else 0.0


@implements(learn, UserRegressor)
def _learn(state: UserRegressor, history: History, now: int) -> None:
    learner = state.estimator
    for tick in range(history.changed[0], now + 1):
        if np.isnan(read(history, tick, state.lags.window.source[0])) and not learner.has_noise_model:
            _prepare_guess(state, tick)
        elif sparse(state.lags):
            _linearise(learner)
        learn_tick(state, history, tick)  # type: ignore[arg-type]
        state.lags.design.level[0] = 0.0
    if learner.is_controlling and not learner.has_noise_model:
        learn(learner.model[0], history, now)
        learner.is_stale[0] = 1
        _linearise(learner)


@outlined
def _adaptation_variance(state: UserRegressor, steps: int) -> float:
    """Over σ², what a forecast loses by missing the updates of the ticks that it spans.

    A model that takes a share K of each error into its later predictions is in innovations form, as exponential
    smoothing is. An error then moves the target k ticks later by ψ[k] + K (ψ[0] + … + ψ[k-1]), where ψ is the impulse
    response of the target's own lags. This is the sum of the squares of those, less that of ψ[k]².
    """
    learner = state.estimator
    design = state.lags.design
    impulse = learner.impulse
    if not 0.0 < learner.absorbed[0] < np.inf:
        return 0.0
    share = min(learner.absorbed[0] / learner.variance[0], 1.0)
    for lag in range(impulse.size):
        impulse[lag] = 0.0
    impulse[0] = 1.0
    cumulative = 0.0
    total = 0.0
    for _ in range(steps - 1):
        cumulative += impulse[0]
        for lag in range(impulse.size - 1, 0, -1):
            impulse[lag] = impulse[lag - 1]
        response = 0.0
        for j in range(learner.theta.size):
            if design.column[j] == 0:
                response += learner.theta[j] * impulse[design.lag[j]]
        impulse[0] = response
        total += share * cumulative * (2.0 * response + share * cumulative)
    return total if total > 0.0 else 0.0


@implements(predict, UserRegressor)
def _predict(
    state: UserRegressor, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    """The means are the user's own, iterated. The errors are traced through the model's slopes."""
    lags = state.lags
    window = lags.window
    learner = state.estimator
    if forecast_with_noise_model(lags.noise_model, lags, learner, history, now, ahead, horizons, out, row, 0):
        for j in range(horizons.size):
            finish(lags.design.transform, out, row, j, 0, 1.0)
        return
    variance, dof = noise(learner)
    reached = 0
    for j in range(horizons.size):
        mean = window.value[slot(window.value, now), 0]
        total = np.inf
        complete = False
        while dof > 0.0 and reached < horizons[j]:
            reached += 1
            complete = look_ahead(lags, history, now + reached, ahead[reached - 1], learner.theta, variance)
            mean = _prediction(learner, lags.row)
            if not complete and math.isfinite(mean):
                mean = bounded(window, 0, mean, FARTHEST)
            store(window, now + reached, 0, mean, max(variance, TINY))
        if complete and reached == 1:
            total = variance
        elif dof > 0.0:
            _linearise(learner)
            total = error_variance(lags, window, now, now + reached, learner.theta, variance, learner)[0]
            total += variance * _adaptation_variance(state, min(now - lags.latest[0], window.depth) + reached)
        issue(out, row, j, 0, 1.0, mean, usable_scale(window, total, variance), max(dof, LEAST_DOF))
        finish(lags.design.transform, out, row, j, 0, 1.0)


@implements(diagnose, UserRegressor)
def _diagnose(state: UserRegressor, diagnostics: Floats) -> None:
    _linearise(state.estimator)
    write_parameters(state.lags.design, state.estimator.theta, diagnostics)


def user_regression(
    model: Block, context: Context, target: str, terms: list[Term], transform: str
) -> RegressionForecaster:
    """The forecaster around a block that has the ports `predict_row` and `update_row`."""
    size = len(terms)
    is_offset = np.array([term.kind == "offset" for term in terms])
    lags = new_lags(context, target, terms, transform, centre=False)
    learner = Learner(
        model=Parts([model], learn, predict_row, update_row),
        theta=np.zeros(size),
        is_stale=counter(1),
        point=is_offset.astype(float),
        sizes=np.zeros(size),
        offset=int(is_offset.argmax()) if is_offset.any() else -1,
        given=np.zeros(size),
        rows=cell(),
        variance=cell(),
        squared_weights=cell(),
        absorbed=cell(),
        impulse=np.zeros(lags.polynomial.size),
        has_noise_model=any(term.kind == "noise" for term in terms),
        is_controlling=context.loop.controlling,
        least_squares=new_forgetting(np.ones(size if context.loop.controlling else 1), 1.0),
    )
    state = UserRegressor(lags, learner)
    return RegressionForecaster(state, context, target, terms, terms)


class _RowProxy(NamedTuple):
    python: Callback
    row: Scratch[Floats]
    value: Scratch[Floats]  # (1,): the target, or the prediction


@implements(predict_row, _RowProxy)
def _predict_in_python(proxy: _RowProxy, row: Floats) -> float:
    copy(row, proxy.row)
    call_python(proxy.python, PREDICT)
    return proxy.value[0]


@implements(update_row, _RowProxy)
def _update_in_python(proxy: _RowProxy, row: Floats, value: float) -> None:
    copy(row, proxy.row)
    proxy.value[0] = value
    call_python(proxy.python, UPDATE)


class PythonRegressionBlock(HoldsPython):
    """Calls a regression that is not compiled."""

    def __init__(self, agent: UserRegression, size: int) -> None:
        super().__init__(_RowProxy(Callback(self, "_predict", "_update"), np.zeros(size), cell()))
        self.agent = agent

    def _predict(self) -> None:
        prediction = self.agent.predict(self.state.row.copy())
        if prediction is None or np.size(prediction) != 1:
            raise TypeError(
                f"{type(self.agent).__name__}.predict must return one number; it returned {prediction!r:.60}"
            )
        self.state.value[:] = np.ravel(prediction)

    def _update(self) -> None:
        self.agent.update(self.state.row.copy(), self.state.value[0])
