"""Forecasts from a ladder of adaptive covers: each model runs ahead as it would through a gap."""

import numpy as np

from simkit.agents.forecasters.arx.lags import LEAST_DOF, UNLEARNED, restrained, usable_scale
from simkit.agents.forecasters.arx.window import extend_inputs, input_variance, store
from simkit.agents.forecasters.covers.bank import LANES, models_in, parameter_variance, predict_tick, predictors_in
from simkit.agents.forecasters.covers.ladder import (
    FARTHEST,
    NOISE_MEMORY,
    NOT_STARTED,
    Ladder,
    extent_of,
    farthest_guess,
    innovation_column,
    leader,
    noise_variance,
)
from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import WIDTH, lane_sum, vectors
from simkit.interfaces.history import History, slot
from simkit.interfaces.ports import Issued, issue
from simkit.methods.armax import Predictor, copy_recent, filter_gradient, skip_reading, variance_at

NEGLIGIBLE_WEIGHT = 0.03  # a rung with less is left out of a forecast, which saves a third of the time
LEAST_NOISE_SHARE = 0.1  # of a forecast's noise variance, that is left whatever the other outputs take away


def forecast(ladder: Ladder, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """The port `predict`. It issues a Student t with the mean and the variance of the mixture."""
    window = ladder.window
    outputs = ladder.outputs
    target = ladder.target
    if outputs.start[target] == NOT_STARTED:
        for j in range(horizons.size):
            issue(out, row, j, 0, 1.0, outputs.origin[target], usable_scale(window, np.inf, 0.0), LEAST_DOF)
        return
    _choose_weights(ladder)
    farthest = horizons[horizons.size - 1]
    if farthest > 1:
        _branch_off(ladder, now)
    dof = min(max(outputs.rows[target] / 2.0, LEAST_DOF), 2.0 * NOISE_MEMORY)
    j = 0
    for horizon in range(1, farthest + 1):
        extend_inputs(window, ladder.inputs, now + horizon, ahead[horizon - 1])
        for output in range(outputs.rows.size):
            store(window, now + horizon, innovation_column(ladder, output), 0.0, 1.0)
        predictors = ladder.outlook.predictors if farthest > 1 else ladder.predictors
        _run_ahead(ladder, predictors, now, horizon, horizon == horizons[j], horizon == farthest)
        if horizon == horizons[j]:
            mean, variance = _moments(ladder, now, horizon)
            issue(out, row, j, 0, 1.0, mean, usable_scale(window, variance, 0.0), dof)
            j += 1


@inlined
def _choose_weights(ladder: Ladder) -> None:
    """The weights of the models that take part in this forecast, into the outlook."""
    weight = ladder.scores.weight
    for place in range(ladder.orders):
        rung = ladder.target * ladder.orders + place
        total = 0.0
        for packet in range(LANES // WIDTH):
            total += lane_sum(vectors(weight)[rung, packet])
        share = 1.0 if ladder.mixes and total > NEGLIGIBLE_WEIGHT else 0.0
        for packet in range(LANES // WIDTH):
            vectors(ladder.outlook.weight)[place, packet] = share * vectors(weight)[rung, packet]
    if not ladder.mixes:
        rung, lane = leader(ladder, ladder.target)
        ladder.outlook.weight[rung % ladder.orders, lane] = 1.0


@inlined
def _takes_part(ladder: Ladder, place: int, packet: int) -> bool:
    return lane_sum(vectors(ladder.outlook.weight)[place, packet]) > 0.0


@outlined
def _branch_off(ladder: Ladder, now: int) -> None:
    """Copy the predictors, so that a forecast can run ahead without overwriting their past."""
    for place in range(ladder.orders):
        rung = ladder.target * ladder.orders + place
        for packet in range(LANES // WIDTH):
            if _takes_part(ladder, place, packet):
                source = predictors_in(ladder.predictors, rung, packet)
                copy = predictors_in(ladder.outlook.predictors, rung, packet)
                copy_recent(source, copy, now + 1, ladder.layout.order[rung], ladder.layout.size[rung])


@inlined
def _run_ahead(ladder: Ladder, every: Predictor, now: int, horizon: int, is_wanted: bool, is_last: bool) -> None:
    """Take the models on to a horizon from the one before. If it is wanted, their forecasts are left in the outlook."""
    outlook = ladder.outlook
    tick = now + horizon
    bound = farthest_guess(ladder.outputs, ladder.target)
    for place in range(ladder.orders):
        rung = ladder.target * ladder.orders + place
        order = ladder.layout.order[rung]
        for packet in range(LANES // WIDTH):
            if not _takes_part(ladder, place, packet):
                continue
            models = models_in(ladder.models, rung, packet, ladder.layout.size[rung])
            predictors = predictors_in(every, rung, packet)
            mean = predict_tick(models, predictors, ladder.layout, rung, ladder.window, ladder.origins, tick)
            mean = min(max(mean, -bound), bound)
            filter_gradient(predictors, tick, order, models.row)
            if is_wanted:
                variance = noise_variance(ladder, ladder.target, rung, packet)
                leverage, drift = parameter_variance(models)
                vectors(outlook.mean)[place, packet] = mean
                vectors(outlook.noise)[place, packet] = variance * variance_at(predictors, tick)
                vectors(outlook.estimate)[place, packet] = variance * (leverage + drift * horizon)
            if not is_last:
                skip_reading(predictors, tick, models.theta[order : 2 * order], models.theta[:order], mean)


@inlined
def _typical_noise(ladder: Ladder) -> float:
    """The weighted harmonic mean of the forecasts' variances from noise, which an explosive model cannot sway."""
    total = 0.0
    precision = 0.0
    for place in range(ladder.orders):
        for packet in range(LANES // WIDTH):
            if _takes_part(ladder, place, packet):
                weight = vectors(ladder.outlook.weight)[place, packet]
                total += lane_sum(weight)
                precision += lane_sum(weight / vectors(ladder.outlook.noise)[place, packet])
    return total / precision


@inlined
def _mix(ladder: Ladder) -> tuple[float, float, float]:
    """The mixture's mean, its variance from noise, and its variance from the errors of the parameters.

    A model counts for less where this forecast hangs on parameters that it barely knows, as when a resting input moves.
    """
    outlook = ladder.outlook
    typical = _typical_noise(ladder)
    total = 0.0
    mean = 0.0
    noise = 0.0
    estimate = 0.0
    for place in range(ladder.orders):
        for packet in range(LANES // WIDTH):
            if _takes_part(ladder, place, packet):
                doubt = vectors(outlook.estimate)[place, packet]
                weight = vectors(outlook.weight)[place, packet] * typical / (typical + doubt)
                total += lane_sum(weight)
                mean += lane_sum(weight * vectors(outlook.mean)[place, packet])
                noise += lane_sum(weight * vectors(outlook.noise)[place, packet])
                estimate += lane_sum(weight * doubt)
    return mean / total, noise / total, estimate / total


@inlined
def _moments(ladder: Ladder, now: int, horizon: int) -> tuple[float, float]:
    """The mean and the whole variance of the forecast that is in the outlook."""
    mean, noise, estimate = _mix(ladder)
    mean += ladder.outputs.origin[ladder.target]
    if estimate > UNLEARNED * noise:
        mean = restrained(ladder.window, mean, ladder.outputs.last[ladder.target], estimate)
        reach = extent_of(ladder.outputs, ladder.target) + abs(mean - ladder.outputs.last[ladder.target])
        estimate = min(estimate, reach * reach)
    if _has_guessed_drivers(ladder, now, horizon):
        # The other outputs' part may be negative, and is worked out on one model alone.
        noise = max(noise + _driver_variance(ladder, now, horizon), LEAST_NOISE_SHARE * noise)
    return mean, noise + estimate


@inlined
def _has_guessed_drivers(ladder: Ladder, now: int, horizon: int) -> bool:
    """Whether some future value of a driver reaches the forecast, and is not known."""
    layout = ladder.layout
    rung, _ = leader(ladder, ladder.target)
    for driver in range(layout.column.shape[1]):
        for tick in range(now + 1, now + horizon + 1 - layout.delay[rung, driver]):
            if ladder.window.shock[slot(ladder.window.value, tick), layout.column[rung, driver]] > 0.0:
                return True
    return False


@outlined
def _driver_variance(ladder: Ladder, now: int, horizon: int) -> float:
    """The variance that unknown future inputs and the other outputs' innovations add, on the leading model.

    A reverse-mode derivative finds how far each of them moves the forecast.
    """
    window = ladder.window
    rung, lane = leader(ladder, ladder.target)
    covariance = ladder.outputs.covariance
    variance = 0.0
    window.influence[slot(window.value, now + horizon), 0] = 1.0
    for tick in range(now + horizon, now, -1):
        _pass_influence_back(ladder, rung, lane, now, tick)
        effects = window.influence[slot(window.value, tick), window.source.size :]
        for i in range(effects.size):
            for j in range(effects.size):
                if i != ladder.target or j != ladder.target:  # the models have counted their own innovation
                    variance += effects[i] * covariance[i, j] * effects[j]
        for i in range(effects.size):
            effects[i] = 0.0
    return variance + input_variance(window, ladder.inputs, now + horizon, now + 1, now - window.depth)


@inlined
def _pass_influence_back(ladder: Ladder, rung: int, lane: int, now: int, tick: int) -> None:
    """Hand the influence of a future tick's output on to those of its regressors that are not yet known."""
    window = ladder.window
    layout = ladder.layout
    theta = ladder.models.theta[rung, :, lane]
    order = layout.order[rung]
    innovation = innovation_column(ladder, ladder.target)
    at = slot(window.value, tick)
    influence = min(max(window.influence[at, 0], -FARTHEST), FARTHEST)
    window.influence[at, 0] = 0.0
    window.influence[at, innovation] += influence
    for k in range(min(order, tick - now - 1)):
        earlier = slot(window.value, tick - 1 - k)
        window.influence[earlier, 0] += influence * theta[order + k]
        window.influence[earlier, innovation] += influence * theta[k]
    for driver in range(layout.column.shape[1]):
        column = layout.column[rung, driver]
        lagged = tick - layout.delay[rung, driver]
        for place in range(layout.first[rung, driver], layout.first[rung, driver + 1]):
            if lagged > now and window.shock[slot(window.value, lagged), column] > 0.0:
                window.influence[slot(window.value, lagged), column] += influence * theta[place]
            lagged -= 1
