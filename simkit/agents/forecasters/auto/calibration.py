"""Online recalibration: each horizon's intervals widen after a miss and narrow after a hit, until 90% cover.

Long horizons are checked by hindcasts. Now and then the estimate is put aside, and later made to forecast what has
happened since. So the factors do not depend on which forecasts anyone asks for, and asking changes nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import LEAST_DOF, Lags, error_variance, extend, take, uncertainty
from simkit.agents.forecasters.arx.regressor import finish, forecast_component, noise, regression, update
from simkit.agents.forecasters.arx.window import Window, bounded, guess_input
from simkit.agents.forecasters.auto.bank import Bank
from simkit.agents.forecasters.auto.noise_variance import in_lull
from simkit.agents.forecasters.auto.screening import FIRST_READINGS, SUSPECT, Screen, admit, judge, new_screen, screened
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, counter, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, ring_size, slot
from simkit.interfaces.ports import GAUSSIAN_HALF_WIDTH, Issued, learn, predict, widening
from simkit.methods.sequences import evenly_spread

RUNGS = (1, 2, 5, 12, 24)  # the horizons that are checked; others are interpolated
REACH = RUNGS[-1]
SHARE = 1 / 7  # of the ticks, start a hindcast
ONE_STEP_RATE = 0.02  # the step in the logarithm of a factor, for each miss
HINDCAST_RATE = 0.1
MISSED_SHARE = 0.1  # that is aimed at
LEAST_FACTOR = 0.05  # on an interval's width
MOST_FACTOR = 20.0
RESTING_TICKS = 8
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
    estimator: Bank
    calibration: Calibration
    screen: Screen


def calibrated(lags: Lags, estimator: Bank, context: Context) -> Calibrated:
    """Return the state of a regression that screens its readings and calibrates its intervals."""
    sources = lags.window.source.tolist()
    inputs = list(range(1, len(sources)))
    unknown = [column for column in inputs if context.signals[sources[column]] not in (context.known_ahead or ())]
    guessed = (unknown or inputs) if lags.inputs.needed else []
    calibration = Calibration(
        factors=np.ones((2, len(RUNGS))),
        estimates=np.zeros((ring_size(REACH), lags.row.size + 1)),
        reached=counter(-1),
        guessed=indices(guessed),
        saved=np.zeros((REACH, 2, len(sources))),
    )
    return Calibrated(lags._replace(tamed=True), estimator, calibration, new_screen(context, len(sources)))


@inlined
def _adjusted(factor: float, error: float, variance: float, dof: float, rate: float) -> float:
    """The steps are in the logarithm, where their sum bounds how far the share of misses can be from a tenth."""
    if not 0.0 < variance < np.inf or error == 0.0:
        return factor
    half_width = GAUSSIAN_HALF_WIDTH * widening(max(dof, LEAST_DOF)) * factor
    misses = 1.0 if error * error > variance * half_width**2 else 0.0
    return min(max(factor * math.exp(rate * (misses - MISSED_SHARE)), LEAST_FACTOR), MOST_FACTOR)


@inlined
def _starts_hindcast(tick: int) -> bool:
    return tick > 0 and evenly_spread(tick) < SHARE


@outlined
def _hindcast(state: Calibrated, origin: int, inputs: int) -> None:
    """Forecast from a past tick with the estimate of that time, and adjust the factors for GIVEN or GUESSED inputs."""
    lags = state.lags
    window = lags.window
    calibration = state.calibration
    factors = calibration.factors[inputs]
    saved = calibration.saved
    theta = calibration.estimates[slot(calibration.estimates, origin), :-1]
    variance = calibration.estimates[slot(calibration.estimates, origin), -1]
    dof = noise(state.estimator)[1]
    is_resting = _is_resting(window, origin + RUNGS[-2])
    reach = RUNGS[-1] if origin % 3 == 0 else RUNGS[-2]  # errors so far apart overlap, and one in three tells as much
    rung = 1
    for step in range(reach):
        tick = origin + 1 + step
        row = slot(window.value, tick)
        for column in range(window.source.size):
            saved[step, 0, column] = window.value[row, column]
            saved[step, 1, column] = window.shock[row, column]
        for k in range(calibration.guessed.size if inputs == GUESSED else 0):
            guess_input(window, lags.inputs, tick, np.int64(calibration.guessed[k]))  # type: ignore[arg-type]
        extend(lags, window, tick, theta, variance)
        if step + 1 == RUNGS[rung]:
            was_observed = saved[step, 1, 0] == 0.0
            if was_observed and not is_resting:
                error = saved[step, 0, 0] - window.value[row, 0]
                total = error_variance(lags, window, origin, tick, theta, variance, state.estimator)[0]
                factors[rung] = _adjusted(factors[rung], error, total, dof, HINDCAST_RATE)
            rung = min(rung + 1, len(RUNGS) - 1)
    for step in range(reach):
        row = slot(window.value, origin + 1 + step)
        for column in range(window.source.size):
            window.value[row, column] = saved[step, 0, column]
            window.shock[row, column] = saved[step, 1, column]


@inlined
def _learn_tick(state: Calibrated, history: History, tick: int) -> None:
    lags = state.lags
    estimator = state.estimator
    factors = state.calibration.factors
    variance, dof = noise(estimator)
    target = take(lags, history, tick, estimator.theta, variance if dof > 0.0 else -1.0)
    if np.isnan(target):
        return
    error = target
    for k in range(lags.row.size):
        error -= estimator.theta[k] * lags.row[k]
    leverage, drift = uncertainty(estimator, lags.row)
    variance *= 1.0 + leverage + drift
    if error * error > SUSPECT**2 * variance and lags.readings[0] > FIRST_READINGS:
        state.screen.believed[0] = tick
        state.screen.believed[1] = error
    if not (_is_resting(lags.window, tick) or in_lull(estimator.noise_variance)):
        factors[GIVEN, 0] = _adjusted(factors[GIVEN, 0], error, variance, dof, ONE_STEP_RATE)
        factors[GUESSED, 0] = factors[GIVEN, 0]
    update(estimator, lags.row, target)


@inlined
def _is_resting(window: Window, tick: int) -> bool:
    """A target that stands still says nothing of how wide an interval should be when it moves."""
    value = window.value[slot(window.value, tick), 0]
    for lag in range(1, RESTING_TICKS + 1):
        if not abs(window.value[slot(window.value, tick - lag), 0] - value) <= 1e-9 * abs(value):
            return False
    return True


@inlined
def _keep_hindcasts(state: Calibrated, now: int) -> None:
    """Now and then put the estimate aside, and check the one that was put aside REACH ticks ago."""
    calibration = state.calibration
    estimates = calibration.estimates
    if _starts_hindcast(now):
        aside = estimates[slot(estimates, now)]
        variance, dof = noise(state.estimator)
        for k in range(state.lags.row.size):
            aside[k] = state.estimator.theta[k]
        is_usable = dof > 0.0 and now - state.lags.latest[0] < REACH
        aside[-1] = variance if is_usable else 0.0
    origin = now - REACH
    if _starts_hindcast(origin) and estimates[slot(estimates, origin), -1] > 0.0:
        for inputs in range(2 if calibration.guessed.size else 1):
            _hindcast(state, origin, inputs)


@implements(learn, Calibrated)
def _learn(state: Calibrated, history: History, now: int) -> None:
    """A doubtful target is first taken for missing, which forecasts it. It is then judged, and the tick taken again."""
    lags = state.lags
    estimator = state.estimator
    screen = state.screen
    passes = 2 if admit(screen, lags, history, now) else 1
    for passes_done in range(passes):
        if passes_done:
            variance, dof = noise(estimator)
            total = error_variance(lags, lags.window, now - 1, now, estimator.theta, variance, estimator)[0]
            judge(screen, lags, now, estimator.theta, variance, total if dof > 0.0 else np.inf)
        for tick in range(screen.changed[0], now + 1):
            _learn_tick(state, screened(screen, history), tick)
    if now > state.calibration.reached[0] and state.calibration.saved.shape[0]:
        state.calibration.reached[0] = now
        _keep_hindcasts(state, now)


@inlined
def _factor(factors: Floats, horizon: int) -> float:
    """Interpolate between the rungs."""
    for rung in range(1, len(RUNGS)):
        if horizon <= RUNGS[rung]:
            share = (horizon - RUNGS[rung - 1]) / (RUNGS[rung] - RUNGS[rung - 1])
            return factors[rung - 1] + share * (factors[rung] - factors[rung - 1])
    return factors[-1]


@inlined
def _sobered(window: Window, mean: float, scale: float) -> tuple[float, float]:
    """A forecast goes beyond the range seen so far only to the extent that it is sure of itself."""
    seen = window.high[0] - window.low[0]
    inside = bounded(window, 0, mean, 0.0)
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
        out.mean[row, j, 0] = mean
        out.scale[row, j, 0] = scale * factor
        finish(state.lags.design.transform, out, row, j, 0, 1.0)
