"""A regression with a noise model, by the recursive prediction-error method (Ljung and Söderström, 1983).

The estimator is handed the gradient of each prediction as its row, and a target that makes its error the prediction
error. So any way of forgetting learns an ARMAX model, and need not know it. Until there is a fair model to take
innovations from, the regression runs as a plain one.
"""

import math

import numpy as np

from simkit.agents.forecasters.arx.estimator import Estimator, discount, impose, noise, update
from simkit.agents.forecasters.arx.features import write_features
from simkit.agents.forecasters.arx.lags import (
    LEAST_DOF,
    UNLEARNED,
    Certain,
    Lags,
    error_variance,
    gather,
    note_reading,
    read_target,
    respond,
    restrained,
    take_signals,
    uncertainty,
    usable_scale,
)
from simkit.agents.forecasters.arx.noise_model import NoiseModel, NoNoiseModel
from simkit.agents.forecasters.arx.window import TINY, bounded, extend_inputs, store
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import copy, generic, implements, inlined, outlined
from simkit.interfaces.history import History, slot
from simkit.interfaces.ports import Issued, issue
from simkit.methods.armax import (
    Predictor,
    absorb_reading,
    assume_innovation,
    copy_recent,
    correction_at,
    filter_gradient,
    largest_reflection,
    revise_lags,
    skip_reading,
    variance_at,
)

WARM_DOF = 10.0  # errors that the plain regression must have made before its innovations are used
WARM_READINGS = 100  # that it must have had, if most of them followed a gap
PRIOR_ROWS = 10.0  # the worth of the belief that each weight of the noise model starts near zero
# The first gradients come from a poor model, and would bias an estimator that never forgets for a very long time. So
# for this many rows per parameter, each row is weighed by this power of its number.
SETTLING_ROWS = 20
SETTLING_POWER = 4.0
FARTHEST = 1e6  # times the range of the readings, beyond which no guess goes


# The steps that a regression calls. For one without a noise model they compile to nothing.


@generic
def activate_when_warm(model: NoiseModel | NoNoiseModel, lags: Lags, estimator: Estimator, tick: int) -> None:
    """After a row of the plain regression: change over to the noise model, if the estimate is good enough."""


@generic
def learn_with_noise_model(
    model: NoiseModel | NoNoiseModel, lags: Lags, estimator: Estimator, history: History, tick: int
) -> bool:
    """Bring one tick in, and learn its reading if that is new. Returns False if no noise model is in use."""
    return False


@generic
def forecast_with_noise_model(
    model: NoiseModel | NoNoiseModel,
    lags: Lags,
    estimator: Estimator,
    history: History,
    now: int,
    ahead: Floats,
    horizons: Ints,
    out: Issued,
    row: int,
    component: int,
) -> bool:
    """As `regressor.forecast_component`. Returns False if no noise model is in use."""
    return False


@generic
def coast_with_noise_model(
    model: NoiseModel | NoNoiseModel,
    lags: Lags,
    theta: Floats,
    history: History,
    now: int,
    bias: Floats,
    response: Floats,
) -> bool:
    """As the port `free_response`. Returns False if no noise model is in use."""
    return False


@inlined
def _predict_tick(model: NoiseModel, predictor: Predictor, lags: Lags, theta: Floats, tick: int) -> float:
    """The prediction of a tick whose inputs are in the window. Its regression row is left in `lags.row`."""
    gather(lags.design, lags.window, tick, lags.row)
    for k in range(model.output_places.size):
        place = model.output_places[k]
        lags.row[place] = predictor.outputs[slot(predictor.outputs, tick - 1 - k)] - lags.design.centre[place]
    for k in range(model.noise_places.size):
        lags.row[model.noise_places[k]] = predictor.innovations[slot(predictor.innovations, tick - 1 - k)]
    return respond(lags.design, lags.row, theta) + correction_at(predictor, tick)


@inlined
def _split_polynomials(model: NoiseModel, theta: Floats) -> None:
    """Copy the weights of the target's lags and of the innovations' into `model.a` and `model.c`."""
    for k in range(model.a.size):
        model.a[k] = theta[model.output_places[k]] if k < model.output_places.size else 0.0
        model.c[k] = theta[model.noise_places[k]] if k < model.noise_places.size else 0.0


@inlined
def _guessed_input_variance(lags: Lags, theta: Floats, tick: int) -> float:
    """Roughly what the inputs in a tick's row add to the variance of its prediction, where they are guesses."""
    design = lags.design
    variance = 0.0
    for j in range(theta.size):
        if design.column[j] > 0 and design.power[j] == 1:
            shock = lags.window.shock[slot(lags.window.shock, tick - design.lag[j]), design.column[j]]
            variance += theta[j] * theta[j] * shock
    return variance


@implements(activate_when_warm, NoiseModel)
def _activate_when_warm(model: NoiseModel, lags: Lags, estimator: Estimator, tick: int) -> None:
    _, dof = noise(estimator)
    has_gaps = lags.readings[0] > 2 * lags.rows[0] + lags.row.size
    if dof >= WARM_DOF and (lags.readings[0] >= WARM_READINGS or not has_gaps):
        _activate(model, lags, estimator, tick)


@outlined
def _activate(model: NoiseModel, lags: Lags, estimator: Estimator, now: int) -> None:
    """Start to regress on the innovations, with a prior that keeps the first few rows from deciding their weights."""
    outputs = model.predictor.outputs
    for age in range(outputs.size):
        outputs[slot(outputs, now - age)] = lags.window.value[slot(lags.window.value, now - age), 0]
    variance, _ = noise(estimator)
    for place in model.noise_places:
        for j in range(lags.row.size):
            lags.row[j] = 0.0
        lags.row[place] = math.sqrt(PRIOR_ROWS * variance)
        update(estimator, lags.row, 0.0)
    _keep_stable(model, estimator)
    copy(estimator.theta, model.theta)
    model.rows[0] = lags.row.size + int(WARM_DOF)


@inlined
def _keep_stable(model: NoiseModel, estimator: Estimator) -> None:
    """A step that would make the noise polynomial unstable is not taken for that polynomial."""
    _split_polynomials(model, estimator.theta)
    if not largest_reflection(model.c) <= 1.0:
        for place in model.noise_places:
            estimator.theta[place] = model.theta[place]
        impose(estimator, model.noise_places)


@inlined
def _learn_reading(model: NoiseModel, lags: Lags, estimator: Estimator, tick: int, error: float) -> None:
    """The gradient of the tick's prediction is in `lags.row`."""
    variance, _ = noise(estimator)
    guessed = _guessed_input_variance(lags, model.theta, tick) / variance if variance > 0.0 else 0.0
    weight = 1.0 / math.sqrt(variance_at(model.predictor, tick) + guessed)
    if model.rows[0] < SETTLING_ROWS * model.theta.size:
        discount(estimator, 1.0 - SETTLING_POWER / (model.rows[0] + SETTLING_POWER))
    target = error
    for j in range(lags.row.size):
        target += model.theta[j] * lags.row[j]
        lags.row[j] *= weight
    update(estimator, lags.row, weight * target)
    lags.learned[slot(lags.learned, tick)] = tick
    lags.rows[0] += 1
    model.rows[0] += 1
    _keep_stable(model, estimator)
    for j in range(model.step.size):
        model.step[j] = estimator.theta[j] - model.theta[j]
    copy(estimator.theta, model.theta)
    revise_lags(model.predictor, tick, model.a.size, model.step)


@implements(learn_with_noise_model, NoiseModel)
def _learn(model: NoiseModel, lags: Lags, estimator: Estimator, history: History, tick: int) -> bool:
    if model.rows[0] == 0:
        return False
    window = lags.window
    predictor = model.predictor
    take_signals(lags, history, tick)
    value = read_target(lags, history, tick)
    if not np.isnan(value):
        note_reading(lags, history, tick, value)
    learns = not np.isnan(value) and lags.learned[slot(lags.learned, tick)] != tick
    prediction = _predict_tick(model, predictor, lags, model.theta, tick)
    filter_gradient(predictor, tick, model.a.size, lags.row)
    _split_polynomials(model, model.theta)
    if np.isnan(value):
        guess = bounded(window, 0, prediction, FARTHEST)
        skip_reading(predictor, tick, model.a, model.c, guess)
        store(window, tick, 0, guess, TINY)
        return True
    absorb_reading(predictor, tick, model.c, value, value - prediction)
    if learns:
        _learn_reading(model, lags, estimator, tick, value - prediction)
    return True


@implements(forecast_with_noise_model, NoiseModel)
def _forecast(
    model: NoiseModel,
    lags: Lags,
    estimator: Estimator,
    history: History,
    now: int,
    ahead: Floats,
    horizons: Ints,
    out: Issued,
    row: int,
    component: int,
) -> bool:
    """The predictor runs ahead as it would through a gap."""
    if model.rows[0] == 0:
        return False
    window = lags.window
    theta = estimator.theta
    variance, dof = noise(estimator)
    last = window.value[slot(window.value, now), 0]
    predictor = model.ahead
    copy_recent(model.predictor, predictor, now + 1, model.a.size, theta.size)
    _split_polynomials(model, theta)
    drift = 0.0
    has_guessed_input = False
    j = 0
    for tick in range(now + 1, now + horizons[horizons.size - 1] + 1):
        extend_inputs(window, lags.inputs, tick, ahead[tick - now - 1])
        if lags.design.seasonal:
            write_features(lags.features, window, history, tick)
        has_guessed_input |= _guessed_input_variance(lags, theta, tick) > 0.0
        mean = bounded(window, 0, _predict_tick(model, predictor, lags, theta, tick), FARTHEST)
        store(window, tick, 0, mean, TINY)
        filter_gradient(predictor, tick, model.a.size, lags.row)
        leverage, added = uncertainty(estimator, lags.row)
        drift += added
        skip_reading(predictor, tick, model.a, model.c, mean)
        if tick - now == horizons[j]:
            inputs = (
                error_variance(lags, window, now, tick, theta, variance, Certain(0.0))[1] if has_guessed_input else 0.0
            )
            total = variance * (variance_at(predictor, tick) + leverage + drift) + inputs
            if leverage > UNLEARNED:
                mean = restrained(window, mean, last, variance * leverage)
            share = 1.0 - inputs / total if inputs > 0.0 else 1.0
            issue(out, row, j, component, share, mean, usable_scale(window, total, variance), max(dof, LEAST_DOF))
            j += 1
    return True


@implements(coast_with_noise_model, NoiseModel)
def _coast(
    model: NoiseModel, lags: Lags, theta: Floats, history: History, now: int, bias: Floats, response: Floats
) -> bool:
    """The recent mean of the innovations is carried on."""
    if model.rows[0] == 0:
        return False
    window = lags.window
    latest = lags.latest[0]
    if latest > bias[2]:
        bias[0] += bias[1] * (model.predictor.innovations[slot(model.predictor.innovations, latest)] - bias[0])
        bias[2] = latest
    copy_recent(model.predictor, model.ahead, now + 1, model.a.size, 0)
    held = slot(window.value, now)
    response[0] = window.value[held, 0]
    for tick in range(now + 1, now + response.size):
        write_features(lags.features, window, history, tick)
        for column in range(1, window.source.size):
            store(window, tick, column, window.value[held, column], 0.0)
        prediction = _predict_tick(model, model.ahead, lags, theta, tick)
        response[tick - now] = assume_innovation(model.ahead, tick, model.a.size, prediction, bias[0])
    return True
