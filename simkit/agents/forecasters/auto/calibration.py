"""Online recalibration: each horizon's intervals widen after a miss and narrow after a hit, until 90% cover.

Long horizons are checked by hindcasts. Now and then the estimate is put aside, and later made to forecast what has
happened since. So the factors do not depend on which forecasts anyone asks for, and asking changes nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import LEAST_DOF, Lags, error_variance, extend, take, uncertainty
from simkit.agents.forecasters.arx.regressor import finish, forecast_component, noise, regression, update
from simkit.agents.forecasters.arx.window import Window, bounded, guess_input
from simkit.agents.forecasters.auto.noise_variance import in_lull
from simkit.agents.forecasters.auto.screening import FIRST_READINGS, SUSPECT, Screen, admit, judge, new_screen, screened
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, counter, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, slot
from simkit.interfaces.ports import Issued, learn, predict, widening

RUNGS = (1, 2, 5, 12, 24)  # the horizons that are checked; others are interpolated
REACH = RUNGS[-1]
SHARE = 1 / 7  # of the ticks, start a hindcast
ONE_STEP_RATE, HINDCAST_RATE = 0.02, 0.1
WIDEST = 2.0  # ranges of the target; an explosive estimate would make a forecast absurdly wide
GIVEN, GUESSED = range(2)  # the inputs of a forecast


class Calibration(NamedTuple):
    factors: Floats  # (GIVEN or GUESSED, rungs)
    estimates: Floats  # (slots, n + 1), a ring: the weights and the noise variance that were put aside
    reached: Ints  # (1,): the newest tick handled
    guessed: Indices  # the window's columns that a forecast may have to guess
    saved: Scratch[Floats]  # (REACH, 2, signals): what a hindcast writes over


@regression
class Calibrated(NamedTuple):
    lags: Lags
    estimator: Any
    calibration: Calibration
    screen: Screen


def calibrated(lags: Lags, estimator: Any, context: Context) -> Calibrated:
    sources = lags.window.source.tolist()
    unknown = [k for k in range(1, len(sources)) if context.signals[sources[k]] not in (context.known_ahead or ())]
    guessed = (unknown or range(1, len(sources))) if lags.inputs.needed else []
    calibration = Calibration(
        np.ones((2, len(RUNGS))),
        np.zeros((32, lags.row.size + 1)),
        counter(-1),
        indices(guessed),
        np.zeros((REACH, 2, len(sources))),
    )
    return Calibrated(lags._replace(tamed=True), estimator, calibration, new_screen(context, len(sources)))


@inlined
def _adjusted(factor: float, error: float, variance: float, dof: float, rate: float) -> float:
    """The steps are in the logarithm, where their sum bounds how far the share of misses can be from a tenth."""
    if not 0.0 < variance < np.inf or error == 0.0:
        return factor
    missed = error * error > variance * (1.6449 * widening(max(dof, LEAST_DOF)) * factor) ** 2
    return min(max(factor * math.exp(rate * (missed - 0.1)), 0.05), 20.0)


@inlined
def _starts_hindcast(tick: int) -> bool:
    """Multiples of the golden ratio fall evenly on every cycle that the data may have."""
    return tick > 0 and (tick * 0.6180339887498949) % 1.0 < SHARE


@outlined
def _hindcast(state: Calibrated, origin: int, inputs: int) -> None:
    lags, window, calibration = state.lags, state.lags.window, state.calibration
    theta, variance = (
        calibration.estimates[slot(calibration.estimates, origin), :-1],
        calibration.estimates[slot(calibration.estimates, origin), -1],
    )
    dof, rung, resting = noise(state.estimator)[1], 1, _resting(window, origin + RUNGS[-2])
    reach = RUNGS[-1] if origin % 3 == 0 else RUNGS[-2]  # errors so far apart overlap, and one in three tells as much
    for i in range(reach):
        tick, at = origin + 1 + i, slot(window.value, origin + 1 + i)
        for column in range(window.source.size):
            calibration.saved[i, 0, column], calibration.saved[i, 1, column] = (
                window.value[at, column],
                window.shock[at, column],
            )
        for k in range(calibration.guessed.size * inputs):
            guess_input(window, lags.inputs, tick, np.int64(calibration.guessed[k]))  # type: ignore[arg-type]
        extend(lags, window, tick, theta, variance)
        if i + 1 == RUNGS[rung]:
            if calibration.saved[i, 1, 0] == 0.0 and not resting:
                error = calibration.saved[i, 0, 0] - window.value[at, 0]
                total = error_variance(lags, window, origin, tick, theta, variance, state.estimator)[0]
                calibration.factors[inputs, rung] = _adjusted(
                    calibration.factors[inputs, rung], error, total, dof, HINDCAST_RATE
                )
            rung = min(rung + 1, len(RUNGS) - 1)
    for i in range(reach):
        at = slot(window.value, origin + 1 + i)
        for column in range(window.source.size):
            window.value[at, column], window.shock[at, column] = (
                calibration.saved[i, 0, column],
                calibration.saved[i, 1, column],
            )


@inlined
def _learn_tick(state: Calibrated, history: History, tick: int) -> None:
    lags, estimator, factors = state.lags, state.estimator, state.calibration.factors
    variance, dof = noise(estimator)
    error = target = take(lags, history, tick, estimator.theta, variance if dof > 0.0 else -1.0)
    if not np.isnan(target):
        for k in range(lags.row.size):
            error -= estimator.theta[k] * lags.row[k]
        estimate, drift = uncertainty(estimator, lags.row)
        variance *= 1.0 + estimate + drift
        if error * error > SUSPECT**2 * variance and lags.readings[0] > FIRST_READINGS:
            state.screen.believed[0], state.screen.believed[1] = tick, error
        if not (_resting(lags.window, tick) or in_lull(estimator.noise_variance)):
            factors[GIVEN, 0] = factors[GUESSED, 0] = _adjusted(factors[GIVEN, 0], error, variance, dof, ONE_STEP_RATE)
        update(estimator, lags.row, target)


@inlined
def _resting(window: Window, tick: int) -> bool:
    """A target that stands still says nothing of how wide an interval should be when it moves."""
    now, still = window.value[slot(window.value, tick), 0], True
    for lag in range(1, 9):
        still &= abs(window.value[slot(window.value, tick - lag), 0] - now) <= 1e-9 * abs(now)
        if not still:
            break
    return still


@implements(learn, Calibrated)
def _learn(state: Calibrated, history: History, now: int) -> None:
    lags, estimator, calibration, screen = state.lags, state.estimator, state.calibration, state.screen
    for judged in range(1 + admit(screen, lags, history, now)):
        if judged:
            variance, dof = noise(estimator)
            total = error_variance(lags, lags.window, now - 1, now, estimator.theta, variance, estimator)[0]
            judge(screen, lags, now, estimator.theta, variance, total if dof > 0.0 else np.inf)
        for tick in range(screen.changed[0], now + 1):
            _learn_tick(state, screened(screen, history), tick)
    if now > calibration.reached[0] and calibration.saved.shape[0]:
        calibration.reached[0] = now
        if _starts_hindcast(now):
            aside, (variance, dof) = calibration.estimates[slot(calibration.estimates, now)], noise(estimator)
            for k in range(lags.row.size):
                aside[k] = estimator.theta[k]
            aside[-1] = variance if dof > 0.0 and now - lags.latest[0] < REACH else 0.0
        if _starts_hindcast(now - REACH) and calibration.estimates[slot(calibration.estimates, now - REACH), -1] > 0.0:
            for inputs in range(2 if calibration.guessed.size else 1):
                _hindcast(state, now - REACH, inputs)


@inlined
def _factor(factors: Floats, horizon: int) -> float:
    for rung in range(1, len(RUNGS)):
        if horizon <= RUNGS[rung]:
            share = (horizon - RUNGS[rung - 1]) / (RUNGS[rung] - RUNGS[rung - 1])
            return factors[rung - 1] + share * (factors[rung] - factors[rung - 1])
    return factors[-1]


@inlined
def _sobered(window: Window, mean: float, scale: float) -> tuple[float, float]:
    """A forecast goes beyond the range seen so far only to the extent that it is sure of itself."""
    seen, inside = window.high[0] - window.low[0], bounded(window, 0, mean, 0.0)
    if not seen > 0.0:
        return mean, scale
    return inside + (mean - inside) / (1.0 + (scale / seen) ** 2), min(scale, WIDEST * seen)


@implements(predict, Calibrated)
def _predict(
    state: Calibrated, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    calibration = state.calibration
    forecast_component(state.lags, state.estimator, history, now, ahead, horizons, out, row, 0)
    for j in range(horizons.size):
        guessed = out.weight[row, j, 0] < 1.0 and calibration.guessed.size > 0
        factor = _factor(calibration.factors[GUESSED if guessed else GIVEN], horizons[j])
        mean, scale = _sobered(state.lags.window, out.mean[row, j, 0], out.scale[row, j, 0])
        out.mean[row, j, 0], out.scale[row, j, 0] = mean, scale * factor
        finish(state.lags.design.transform, out, row, j, 0, 1.0)
