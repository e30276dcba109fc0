"""How a ladder of covers takes in a tick: every model predicts it, is scored on it, and learns from it."""

import math

import numpy as np

from simkit.agents.forecasters.arx.window import TINY, note_value, store, take_inputs
from simkit.agents.forecasters.covers.bank import (
    LANES,
    forget,
    gauss_newton_step,
    models_in,
    predict_tick,
    predictors_in,
)
from simkit.agents.forecasters.covers.dead_time import correlate, move_scout
from simkit.agents.forecasters.covers.ladder import (
    NOT_STARTED,
    Ladder,
    extent_of,
    farthest_guess,
    innovation_column,
    least_variance,
    noise_variance,
    usual_variance,
)
from simkit.agents.forecasters.covers.relearning import answer_contradiction
from simkit.agents.forecasters.covers.screening import is_believed
from simkit.agents.forecasters.covers.weights import (
    LARGE_SQUARE,
    averaging_rate,
    elect_leader,
    restart_laggards,
    reweigh,
    score_errors,
)
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import WIDTH, lane_sum, vectors
from simkit.interfaces.history import History, read, slot
from simkit.methods.armax import (
    absorb_reading,
    add_uncertainty,
    filter_gradient,
    revise_lags,
    skip_reading,
    variance_at,
)
from simkit.signals.wild_readings import nearest_turn

SEARCH_PERIOD = 32  # readings between two looks for a dead time
UNSEEN_TICKS = 100  # before the first reading

# Errors surge when the mean square of the last few is this many times the usual one. One alone cannot do that.
SURGE = 2.5
SURGE_MEMORY = 5.0  # readings
SURGE_CEILING = 10.0  # on one squared error, over the usual one


def learn_ticks(ladder: Ladder, history: History, now: int) -> None:
    """The port `learn`. After a late value the ticks are predicted again, but each reading is learned once."""
    for tick in range(history.changed[0], now + 1):
        _take_inputs(ladder, history, tick)
        for output in range(ladder.outputs.rows.size):
            _read_output(ladder, history, output, tick)
        for output in range(ladder.outputs.rows.size):
            if tick >= ladder.outputs.start[output]:
                _advance_output(ladder, output, tick)


@inlined
def _take_inputs(ladder: Ladder, history: History, tick: int) -> None:
    """An input whose first value does not fit what was expected of it is taken to have rested there until then."""
    window = ladder.window
    for column in range(1, window.source.size):
        value = read(history, tick, window.source[column])
        is_first = window.high[column] < window.low[column]
        expected_variance = ladder.prior_variances[column]
        if is_first and (value - ladder.origins[column]) ** 2 > LARGE_SQUARE * expected_variance:
            ladder.origins[column] = value
            for at in range(len(window.value)):
                window.value[at, column] = value
    take_inputs(window, ladder.inputs, history, tick)


@outlined
def _start(ladder: Ladder, output: int, tick: int, reading: float) -> None:
    """The plant is taken to have run unseen before its first reading, about the inputs' origins. That gives the
    lags the uncertainty that the model implies, and makes the offset one that has always been there."""
    ladder.outputs.start[output] = tick
    ladder.outputs.origin[output] = reading
    ladder.outputs.last[output] = reading
    ladder.outputs.low[output] = reading
    ladder.outputs.high[output] = reading
    for rung in range(output * ladder.orders, (output + 1) * ladder.orders):
        order = ladder.layout.order[rung]
        for packet in range(LANES // WIDTH):
            models = models_in(ladder.models, rung, packet, ladder.layout.size[rung])
            predictors = predictors_in(ladder.predictors, rung, packet)
            zero = 0.0 * models.forgetting[0]
            for unseen in range(tick - UNSEEN_TICKS, tick):
                for k in range(models.row.size):
                    models.row[k] = zero
                models.row[models.row.size - 1] = zero + 1.0
                filter_gradient(predictors, unseen, order, models.row)
                skip_reading(predictors, unseen, models.theta[order : 2 * order], models.theta[:order], zero)
                for driver in range(ladder.layout.column.shape[1]):
                    variance = ladder.prior_variances[ladder.layout.column[rung, driver]]
                    _add_driver_uncertainty(ladder, output, rung, packet, unseen + 1, driver, variance)


@inlined
def _predict_all(ladder: Ladder, output: int, tick: int) -> float:
    """Leave each model's prediction in place of the tick's output, and its gradient in its row. Returns the mixture's
    prediction."""
    mixed = 0.0
    for rung in range(output * ladder.orders, (output + 1) * ladder.orders):
        for packet in range(LANES // WIDTH):
            models = models_in(ladder.models, rung, packet, ladder.layout.size[rung])
            predictors = predictors_in(ladder.predictors, rung, packet)
            prediction = predict_tick(models, predictors, ladder.layout, rung, ladder.window, ladder.origins, tick)
            filter_gradient(predictors, tick, ladder.layout.order[rung], models.row)
            predictors.outputs[slot(predictors.outputs, tick)] = prediction
            mixed += lane_sum(vectors(ladder.scores.weight)[rung, packet] * prediction)
    return mixed


@inlined
def _read_output(ladder: Ladder, history: History, output: int, tick: int) -> None:
    """Predict and screen one reading, and store its innovation for the models of the other outputs."""
    outputs = ladder.outputs
    column = innovation_column(ladder, output)
    reading = read(history, tick, output)
    outputs.reading[output] = np.nan
    outputs.fresh[output] = 0
    store(ladder.window, tick, column, 0.0, max(outputs.covariance[output, output], TINY))
    if outputs.start[output] == NOT_STARTED and not np.isnan(reading):
        _start(ladder, output, tick, reading)
    if tick < outputs.start[output]:
        return
    expected = outputs.origin[output] + _predict_all(ladder, output, tick)
    reading = nearest_turn(reading, expected, outputs.turns[output])
    if np.isnan(reading) or not is_believed(ladder, output, tick, reading, reading - expected):
        return
    outputs.reading[output] = reading - outputs.origin[output]
    outputs.low[output] = min(outputs.low[output], reading)
    outputs.high[output] = max(outputs.high[output], reading)
    outputs.latest[output] = max(outputs.latest[output], tick)
    if output == ladder.target:
        note_value(ladder.window, tick, 0, reading)
    # The outputs' models feed each other their errors, which must not be able to grow round that loop.
    extent = extent_of(outputs, output)
    store(ladder.window, tick, column, min(max(reading - expected, -extent), extent), 0.0)


@inlined
def _follow_errors(ladder: Ladder, output: int, tick: int) -> None:
    """Update the surge of the mixture's errors, and their covariance with those of the outputs read at this tick."""
    outputs = ladder.outputs
    errors = ladder.window.value[slot(ladder.window.value, tick), ladder.window.source.size :]
    square = errors[output] ** 2 / usual_variance(outputs, output)
    outputs.surge[output] += (min(square, SURGE_CEILING) - outputs.surge[output]) / SURGE_MEMORY
    outputs.rows[output] += 1
    if ladder.controls:
        answer_contradiction(ladder, output, tick, errors[output], square)
    rate = averaging_rate(float(outputs.rows[output]))
    for other in range(outputs.rows.size):
        if not np.isnan(outputs.reading[other]):
            product = errors[output] * errors[other]
            outputs.covariance[output, other] += rate * (product - outputs.covariance[output, other])


@inlined
def _learn_errors(ladder: Ladder, output: int, rung: int, packet: int, tick: int, error: float) -> None:
    """Update and score a SIMD vector of models. An error that is large for the model has its weight cut."""
    outputs = ladder.outputs
    order = ladder.layout.order[rung]
    models = models_in(ladder.models, rung, packet, ladder.layout.size[rung])
    predictors = predictors_in(ladder.predictors, rung, packet)
    inflation = variance_at(predictors, tick)
    variance = noise_variance(ladder, output, rung, packet)
    # A model that is worse than holding the last reading must not take its own errors for noise, or the floors under
    # its precisions would keep it from mending.
    least = least_variance(outputs, output)
    plausible = max(min(variance, outputs.movement[output]), least)
    extent = max(extent_of(outputs, output), math.sqrt(least))
    forget(models, ladder.layout, rung, plausible, extent, outputs.surge[output] - SURGE)
    weight = min(LARGE_SQUARE * variance / max(error * error, 1e-300), 1.0 / inflation)
    leverage = gauss_newton_step(models, order, error, weight)
    revise_lags(predictors, tick, order, models.step)
    score_errors(ladder, output, rung, packet, error, inflation, leverage)


@inlined
def _add_guessed_drivers(ladder: Ladder, output: int, rung: int, packet: int, tick: int) -> None:
    """Tell the predictors of each driver whose newest past value in this tick's row is a guess."""
    layout = ladder.layout
    for driver in range(layout.column.shape[1]):
        lag = max(layout.delay[rung, driver], 1)
        variance = ladder.window.shock[slot(ladder.window.value, tick - lag), layout.column[rung, driver]]
        _add_driver_uncertainty(ladder, output, rung, packet, tick, driver, variance)


@inlined
def _add_driver_uncertainty(
    ladder: Ladder, output: int, rung: int, packet: int, tick: int, driver: int, variance: float
) -> None:
    """The newest past value of a driver in this tick's row has an error of this variance."""
    if variance > TINY:
        layout = ladder.layout
        first = layout.first[rung, driver]
        if layout.delay[rung, driver] == 0:
            first += 1  # the first tap is that of the present value
        taps = vectors(ladder.models.theta)[rung, first : layout.first[rung, driver + 1], packet]
        relative_variance = variance / noise_variance(ladder, output, rung, packet)
        add_uncertainty(predictors_in(ladder.predictors, rung, packet), tick, taps, relative_variance)


@inlined
def _search_dead_time(ladder: Ladder, output: int, tick: int) -> None:
    """The scout is the rung below the top one."""
    if ladder.search.products.size == 0:
        return
    error = ladder.window.value[slot(ladder.window.value, tick), innovation_column(ladder, output)]
    correlate(ladder.search, ladder.window, output, tick, error)
    if ladder.outputs.rows[output] % SEARCH_PERIOD == 0:
        move_scout(ladder.search, ladder.models, ladder.layout, output, (output + 1) * ladder.orders - 2)


@inlined
def _advance_output(ladder: Ladder, output: int, tick: int) -> None:
    """Learn the tick's reading if it is fresh, and take every model of the output on to the next tick."""
    outputs = ladder.outputs
    reading = outputs.reading[output]
    learns = outputs.fresh[output] > 0 and tick > outputs.start[output]
    if learns:
        _follow_errors(ladder, output, tick)
    bound = farthest_guess(outputs, output)
    for rung in range(output * ladder.orders, (output + 1) * ladder.orders):
        order = ladder.layout.order[rung]
        for packet in range(LANES // WIDTH):
            theta = vectors(ladder.models.theta)[rung, :, packet]
            predictors = predictors_in(ladder.predictors, rung, packet)
            prediction = predictors.outputs[slot(predictors.outputs, tick)]
            if np.isnan(reading):
                guess = min(max(prediction, -bound), bound)
                skip_reading(predictors, tick, theta[order : 2 * order], theta[:order], guess)
            else:
                absorb_reading(predictors, tick, theta[:order], reading, reading - prediction)
                if learns:
                    _learn_errors(ladder, output, rung, packet, tick, reading - prediction)
            _add_guessed_drivers(ladder, output, rung, packet, tick + 1)
    if learns:
        reweigh(ladder, output)
        elect_leader(ladder, output, outputs.surge[output] > SURGE)
        restart_laggards(ladder, output * ladder.orders + outputs.rows[output] % ladder.orders, tick)
        _search_dead_time(ladder, output, tick)
