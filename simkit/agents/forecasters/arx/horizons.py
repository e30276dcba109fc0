"""The error variances of many horizons in one reverse pass, with a SIMD lane for each horizon.

The derivative is that of `lags.error_variance`, which traces one forecast of any estimator through a gap of any length.
The horizons share their ticks, so here each regressor is fetched once for eight of them.
"""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import NEGLIGIBLE, OVERWHELMING, Lags, flat_position, power
from simkit.agents.forecasters.arx.window import INPUT_ORDER
from simkit.compiling.fields import Floats, unsigned
from simkit.compiling.kernels import flat, inlined, outlined
from simkit.compiling.simd import WIDTH, Lanes, fma, rare, vectors, where
from simkit.interfaces.history import slot
from simkit.methods.regression import Regression

HORIZON, TOTAL, FROM_INPUTS, LEVERAGE = range(4)  # the vectors of `HorizonLanes.results`
FEWEST_IN_LANES = 4  # horizons; fewer are quicker to trace one by one
TRACED_GAP = 32  # ticks before the origin, for which the lanes have room


class HorizonLanes(NamedTuple):
    """Room for `trace_lanes`. Each array is a flat row of SIMD vectors, with a lane for each horizon."""

    influence: Floats  # by age and then signal: of each guess on the forecasts; all 0 between forecasts
    gradient: Floats  # by regressor
    pivots: Floats  # by regressor
    results: Floats  # the horizons, their variances, the parts of those from inputs, and the leverages
    longest_horizon: int


def new_lanes(lags: Lags, horizon: int) -> HorizonLanes:
    """Return room for a regression's forecasts as far ahead as this."""
    ages = horizon + TRACED_GAP + max(INPUT_ORDER, int(lags.design.lag.max()))
    return HorizonLanes(
        influence=np.zeros(ages * lags.window.source.size * WIDTH),
        gradient=np.zeros(lags.row.size * WIDTH),
        pivots=np.zeros(lags.row.size * WIDTH),
        results=np.zeros(4 * WIDTH),
        longest_horizon=horizon,
    )


@inlined
def _cell(lags: Lags, age: int, column: int) -> int:
    """Where a guess has its vector in `HorizonLanes.influence`."""
    return unsigned(age * lags.window.source.size + column)


@inlined
def _trace_target(lags: Lags, theta: Floats, tick: int, age: int, influence: Lanes) -> int:
    """Pass a guessed target's influence on to the gradient and to its guessed regressors. Returns their oldest age."""
    design = lags.design
    window = lags.window
    gradient = vectors(lags.lanes.gradient)
    influences = vectors(lags.lanes.influence)
    oldest = age
    for j in range(lags.row.size):
        position = flat_position(design, window, tick, j)
        base = flat(window.value)[position]
        regressor = base
        slope = theta[j]
        if rare(design.curved):
            regressor = power(base, design.power[j])
            slope *= design.power[j] * power(base, design.power[j] - 1)
        gradient[j] += influence * (regressor - design.centre[j])
        if flat(window.shock)[position] > 0.0:
            regressor_age = age + design.lag[j]
            influences[_cell(lags, regressor_age, design.column[j])] += influence * slope
            oldest = max(oldest, regressor_age)
    return oldest


@outlined
def _trace_input(lags: Lags, tick: int, age: int, column: int) -> int:
    """Pass a guessed input's influence on to the earlier guesses that it was made from. Returns their oldest age."""
    window = lags.window
    influences = vectors(lags.lanes.influence)
    influence = influences[_cell(lags, age, column)]
    oldest = age
    for lag in range(1, INPUT_ORDER + 1):
        if window.shock[slot(window.value, tick - lag), column] > 0.0:
            influences[_cell(lags, age + lag, column)] += influence * lags.inputs.theta[column, lag - 1]
            oldest = age + lag
    return oldest


@inlined
def _uncertainties(lags: Lags, posterior: Regression, inflation: Floats) -> tuple[Lanes, Lanes]:
    """`uncertainty` of each lane's gradient, for a posterior whose precisions are all positive."""
    gradient = vectors(lags.lanes.gradient)
    pivots = vectors(lags.lanes.pivots)
    size = lags.row.size
    leverage = 0.0 * vectors(lags.lanes.results)[HORIZON]
    drift = leverage
    for done in range(size):
        k = size - 1 - done
        pivot = gradient[k]
        for later in range(k + 1, size):
            pivot -= pivots[later] * posterior.factor[later, k]
        pivots[k] = pivot
        part = pivot * pivot * (1.0 / posterior.precision[k])
        leverage += part
        drift += part * inflation[k]
    return leverage, drift


@inlined
def trace_lanes(
    lags: Lags, theta: Floats, posterior: Regression, inflation: Floats, variance: float, origin: int, longest: int
) -> bool:
    """Work out the variance of the forecasts at the horizons in `lags.lanes.results`, which are in the window.

    `longest` is the largest of those horizons, and a tick's age counts back from it. Returns False, with no results, if
    the forecasts rest on a gap that is too long for `lags.lanes`.
    """
    window = lags.window
    results = vectors(lags.lanes.results)
    influences = vectors(lags.lanes.influence)
    horizons = results[HORIZON]
    zero = 0.0 * horizons
    for j in range(lags.row.size):
        vectors(lags.lanes.gradient)[j] = zero
    noise = drift = leverage = from_inputs = zero
    age = 0
    oldest = longest - 1
    while age <= oldest:
        tick = origin + longest - age
        has_room = age < longest + TRACED_GAP
        influence = influences[_cell(lags, age, 0)] + where(horizons == longest - age, 1.0, 0.0)
        influences[_cell(lags, age, 0)] = zero
        noise = fma(influence, influence, noise)
        is_traced = (abs(influence) > NEGLIGIBLE) & (abs(influence) < OVERWHELMING)
        if has_room and rare(is_traced):
            oldest = max(oldest, _trace_target(lags, theta, tick, age, where(is_traced, influence, 0.0)))
        for column in range(1, window.source.size):
            shock = window.shock[slot(window.value, tick), column]
            if shock > 0.0:
                of_input = influences[_cell(lags, age, column)]
                from_inputs += of_input * of_input * shock
                if has_room and rare(abs(of_input) > 0.0):
                    oldest = max(oldest, _trace_input(lags, tick, age, column))
                influences[_cell(lags, age, column)] = zero
        if tick > origin or age == oldest:
            leverage, added = _uncertainties(lags, posterior, inflation)
            if tick > origin:
                drift += added
        age += 1
    results[TOTAL] = variance * (noise + drift + leverage) + from_inputs
    results[FROM_INPUTS] = from_inputs
    results[LEVERAGE] = leverage
    return oldest < longest + TRACED_GAP
