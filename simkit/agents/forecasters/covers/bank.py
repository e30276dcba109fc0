"""A bank of ARMAX models that learn by the recursive prediction-error method.

A *rung* holds the models of one output and one order. They differ in how they forget, and each has a SIMD lane. All
rungs share one set of arrays, which are as large as the highest order needs. The parameters stand in the order c, a,
the taps of each driver, offset. A *driver* is an input, or another output's innovation.

A step on a view serves one model and a SIMD vector of them alike.
"""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.window import Window
from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import inlined
from simkit.compiling.simd import PADDING, fma, vectors, where
from simkit.interfaces.history import slot
from simkit.methods.armax import Predictor, correction_at, largest_reflection, new_predictor
from simkit.methods.regression import rotated, rotation

LANES = PADDING
UNKNOWN = 1e30  # stands for the infinite leverage of a parameter that no data have touched

# Floors under the precisions, in units of the noise variance. They bound the covariance without excitation, and keep
# a single row from throwing the estimate so far that its linearisation fails.
POLYNOMIAL_PRECISION = 4.0  # of a coefficient of A or C, whose deviation is then at most a half
TAP_PRECISION = 25.0  # of a tap, relative to the driver's whole gain: its deviation grows no further than a fifth

# While errors surge, the roots of C are drawn inwards by this share of the extra forgetting. The gradient's filter
# then passes a wider band, so that a resonance that has jumped is found again.
WIDENING = 0.03


class Layout(NamedTuple):
    """Where each rung's parameters are."""

    order: Setting[Ints]  # (rungs,)
    size: Setting[Ints]  # (rungs,): how many parameters
    column: Setting[Ints]  # (rungs, drivers): each driver's column in the window
    delay: Ints  # (rungs, drivers): its first lag, which a search for the dead time may move
    first: Setting[Ints]  # (rungs, drivers + 1): the place of its first tap, and last that of the offset


class Models(NamedTuple):
    """Each array is (rungs, parameters, lanes). A view of one rung has only the axis of its own parameters."""

    theta: Floats
    factor: Floats  # with two axes of parameters, as in `methods.regression.Regression`
    precision: Floats
    trend: Floats  # of each factor: how far it drifts in the time that its data take to be replaced
    forgetting: Setting[Floats]
    momentum: Setting[Floats]
    alertness: Setting[Floats]
    row: Scratch[Floats]
    step: Scratch[Floats]


def new_models(layout: Layout) -> Models:
    """Models that know nothing and never forget."""
    rungs = layout.order.size
    size = int(layout.size.max())
    shape = (rungs, size, LANES)
    return Models(
        theta=np.zeros(shape),
        factor=np.zeros((rungs, size, size, LANES)),
        precision=np.zeros(shape),
        trend=np.zeros(shape),
        forgetting=np.ones(shape),
        momentum=np.zeros(shape),
        alertness=np.zeros(shape),
        row=np.zeros(shape),
        step=np.zeros(shape),
    )


def new_predictors(layout: Layout, slots: int) -> Predictor:
    """A predictor for every model, with a leading axis of rungs and a trailing one of lanes."""
    return new_predictor(slots, int(layout.order.max()), int(layout.size.max()), (layout.order.size,), (LANES,))


@inlined
def models_in(models: Models, rung: int, packet: int, size: int) -> Models:
    """A view of the models in one SIMD vector of a rung's lanes."""
    return Models(
        vectors(models.theta)[rung, :size, packet],
        vectors(models.factor)[rung, :, :, packet],
        vectors(models.precision)[rung, :size, packet],
        vectors(models.trend)[rung, :size, packet],
        vectors(models.forgetting)[rung, :size, packet],
        vectors(models.momentum)[rung, :size, packet],
        vectors(models.alertness)[rung, :size, packet],
        vectors(models.row)[rung, :size, packet],
        vectors(models.step)[rung, :size, packet],
    )


@inlined
def model_at(models: Models, rung: int, lane: int, size: int) -> Models:
    """A view of one model."""
    return Models(
        models.theta[rung, :size, lane],
        models.factor[rung, :, :, lane],
        models.precision[rung, :size, lane],
        models.trend[rung, :size, lane],
        models.forgetting[rung, :size, lane],
        models.momentum[rung, :size, lane],
        models.alertness[rung, :size, lane],
        models.row[rung, :size, lane],
        models.step[rung, :size, lane],
    )


@inlined
def predictors_in(predictors: Predictor, rung: int, packet: int) -> Predictor:
    """A view of the predictors in one SIMD vector of a rung's lanes."""
    return Predictor(
        vectors(predictors.outputs)[rung, :, packet],
        vectors(predictors.innovations)[rung, :, packet],
        vectors(predictors.gain)[rung, :, packet],
        vectors(predictors.gradient)[rung, :, :, packet],
        vectors(predictors.feedback)[rung, :, :, packet],
        vectors(predictors.correction)[rung, :, :, packet],
        vectors(predictors.covariance)[rung, :, :, :, packet],
    )


@inlined
def predictor_at(predictors: Predictor, rung: int, lane: int) -> Predictor:
    """A view of one model's predictor."""
    return Predictor(
        predictors.outputs[rung, :, lane],
        predictors.innovations[rung, :, lane],
        predictors.gain[rung, :, lane],
        predictors.gradient[rung, :, :, lane],
        predictors.feedback[rung, :, :, lane],
        predictors.correction[rung, :, :, lane],
        predictors.covariance[rung, :, :, :, lane],
    )


@inlined
def predict_tick(
    models: Models, predictor: Predictor, layout: Layout, rung: int, window: Window, origins: Floats, tick: int
) -> float:
    """The prediction of a tick, with each signal measured from its origin. The row is left in `models.row`."""
    order = layout.order[rung]
    row = models.row
    zero = 0.0 * models.forgetting[0]  # adding it to a number fills every lane
    for k in range(order):
        earlier = slot(predictor.outputs, tick - 1 - k)
        row[k] = predictor.innovations[earlier]
        row[order + k] = predictor.outputs[earlier]
    for driver in range(layout.column.shape[1]):
        column = layout.column[rung, driver]
        lagged = tick - layout.delay[rung, driver]
        for place in range(layout.first[rung, driver], layout.first[rung, driver + 1]):
            row[place] = zero + (window.value[slot(window.value, lagged), column] - origins[column])
            lagged -= 1
    row[row.size - 1] = zero + 1.0
    prediction = correction_at(predictor, tick)
    for k in range(row.size):
        prediction = fma(models.theta[k], row[k], prediction)
    return prediction


@inlined
def forget(models: Models, layout: Layout, rung: int, variance: float, extent: float, surge: float) -> None:
    """Partial forgetting, down to the floors. The gradient of the tick must be in `models.row`.

    `variance` is the noise's, and `extent` the range of the output. `surge` is how far errors are above the usual.
    """
    order = layout.order[rung]
    precision = models.precision
    kept = models.step  # its room is free until the update
    for k in range(kept.size):
        kept[k] = models.forgetting[k]
    if surge > 0.0:
        _answer_surge(models, order, surge, kept)
    for k in range(2 * order):
        precision[k] = max(precision[k] * kept[k], POLYNOMIAL_PRECISION * variance)
    for driver in range(layout.column.shape[1]):
        squares = 0.0 * variance
        for k in range(layout.first[rung, driver], layout.first[rung, driver + 1]):
            squares = fma(models.theta[k], models.theta[k], squares)
        floor = TAP_PRECISION * variance / squares
        for k in range(layout.first[rung, driver], layout.first[rung, driver + 1]):
            precision[k] = max(precision[k] * kept[k], min(precision[k], floor))
    offset = precision.size - 1
    precision[offset] *= kept[offset]
    # No parameter is so uncertain that it could move this prediction by more than the output's range.
    restraint = variance / (extent * extent)
    for k in range(offset):
        precision[k] = max(precision[k], restraint * models.row[k] * models.row[k])


@inlined
def _answer_surge(models: Models, order: int, surge: float, kept: Floats) -> None:
    """Lower the forgetting factors `kept`, and draw in the roots of C."""
    for k in range(kept.size):
        kept[k] /= 1.0 + surge * models.alertness[k]
    radius = 1.0 / (1.0 + WIDENING * surge * models.alertness[0])
    power = radius
    for k in range(order):
        models.theta[k] *= power
        power *= radius


@inlined
def gauss_newton_step(models: Models, order: int, error: float, weight: float) -> float:
    """Learn from a prediction error whose gradient is in `models.row`, which is used up. The step is left in
    `models.step`. Returns the leverage of that gradient: the variance of the prediction, over the noise's.

    A trend is followed as far as the row renews its factor's data, so it stops while a direction is not excited. A step
    that would make the noise polynomial unstable is not taken for that polynomial, and the other parameters move as is
    best given that.
    """
    row = models.row
    step = models.step
    left = weight
    for k in range(row.size - 1, -1, -1):
        pivot = row[k]
        models.precision[k], keep, take, left = rotation(models.precision[k], left, pivot)
        step[k] = fma(1.0 - keep, models.trend[k], take * error)
        models.trend[k] = fma(models.momentum[k], take * error, models.trend[k])
        for i in range(k):
            models.factor[k, i], row[i] = rotated(models.factor[k, i], row[i], pivot, keep, take)
    _substitute(models, 0, order)
    for k in range(order):
        row[k] = models.theta[k] + step[k]
    reflection = largest_reflection(row[:order])
    for k in range(order):
        step[k] = where(reflection <= 1.0, step[k], 0.0)
        models.trend[k] = where(reflection <= 1.0, models.trend[k], 0.0)
    _substitute(models, order, row.size)
    for k in range(row.size):
        models.theta[k] += step[k]
    return min(1.0 / left - 1.0 / weight, UNKNOWN)


@inlined
def _substitute(models: Models, start: int, stop: int) -> None:
    """Forward substitution, which turns the steps of the factors into those of the parameters."""
    for k in range(start, stop):
        value = models.step[k]
        for i in range(k):
            value = fma(-models.factor[k, i], models.step[i], value)
        models.step[k] = value


@inlined
def parameter_variance(models: Models) -> tuple[float, float]:
    """Over the noise variance: the variance of row'θ, and what a tick of drift adds. `models.row` is used up."""
    row = models.row
    leverage = 0.0 * row[0]
    drift = leverage
    for k in range(row.size - 1, -1, -1):
        pivot = row[k]
        for i in range(k):
            row[i] = fma(-pivot, models.factor[k, i], row[i])
        part = min(pivot * pivot / max(models.precision[k], 1e-300), UNKNOWN)
        leverage += part
        drift = fma(part, 1.0 - models.forgetting[k], drift)
    return leverage, drift
