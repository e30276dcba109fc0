"""The error variances of all of a forecast's horizons, from the model's impulse response.

`lags.error_variance` traces any one forecast. In the usual case there is a short cut. If the model is linear, and each
input is either known or forecast at all coming ticks, then a shock moves a forecast by the impulse response, whatever
the horizon. And if each tick's regressors are first solved against the posterior's factor, the variance of any sum of
them is a weighted sum of squares. That is worked out in SIMD vectors, with a lane for each regressor.

A tick's distance counts back from the tick that is forecast, and its age counts back from the origin.
"""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import NEGLIGIBLE, OVERWHELMING, UNLEARNED, Lags, gather
from simkit.agents.forecasters.arx.window import INPUT_ORDER
from simkit.compiling.fields import Floats, Scratch, Setting, unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import PADDING, WIDTH, fma, lane_sum, rare, vectors
from simkit.interfaces.history import slot
from simkit.methods.regression import Regression

LONGEST_GAP = 32  # ticks before the origin, for which there is room
NO_SHORT_CUT = -1


class Horizons(NamedTuple):
    """Room for the short cut. With n regressors, `padded` is n rounded up to whole vectors."""

    identity: Setting[Floats]  # (n, padded)
    inverse: Scratch[Floats]  # (n, padded): of the posterior's factor
    variances: Scratch[Floats]  # (padded,): of each factor of the posterior, over σ²
    drifts: Scratch[Floats]  # (padded,): what a tick adds to those
    pivots: Scratch[Floats]  # (distances from the longest horizon, padded): a tick's regressors times the inverse
    influence: Scratch[Floats]  # (distances,): of a shock to the target, or 0 where it is traced no further
    input_influence: Scratch[Floats]  # (distances,): of a shock to the input in hand
    from_noise: Scratch[Floats]  # (horizons,): the variance that coming noise adds, over σ²
    from_inputs: Scratch[Floats]  # (horizons,): the variance that forecast inputs add
    target_reach: int  # the target's longest lag
    input_reach: int  # the longest lag of an input, in the regression or in its own model


def new_horizons(lags: Lags, longest: int) -> Horizons:
    """Return room for a regression's forecasts as far ahead as this."""
    n = lags.row.size
    padded = -(-n // PADDING) * PADDING
    design = lags.design
    is_input = (design.column > 0) & (design.column < lags.window.source.size)
    return Horizons(
        identity=np.eye(n, padded),
        inverse=np.zeros((n, padded)),
        variances=np.zeros(padded),
        drifts=np.zeros(padded),
        pivots=np.zeros((longest + LONGEST_GAP, padded)),
        influence=np.zeros(longest + LONGEST_GAP),
        input_influence=np.zeros(longest),
        from_noise=np.zeros(longest),
        from_inputs=np.zeros(longest),
        target_reach=int(design.lag[design.column == 0].max(initial=0)),
        input_reach=int(design.lag[is_input].max(initial=INPUT_ORDER)),
    )


@inlined
def _vector_count(lags: Lags) -> int:
    return (lags.row.size + WIDTH - 1) // WIDTH


@inlined
def _shock(lags: Lags, tick: int, column: int) -> float:
    return lags.window.shock[slot(lags.window.value, tick), column]


@inlined
def gap_before(lags: Lags, origin: int) -> int:
    """Return how many ticks, up to the origin, hold all the missing targets on which forecasts rest.

    It is NO_SHORT_CUT if they are too many, or if the forecasts may also rest on a missing input.
    """
    gap = 0
    age = 0
    while age < gap + lags.horizons.target_reach:
        if rare(_shock(lags, origin - age, 0) > 0.0):
            gap = age + 1
            if gap > LONGEST_GAP:
                return NO_SHORT_CUT
        age += 1
    input_shocks = 0.0
    for column in range(1, lags.window.source.size):
        for age in range(gap + lags.horizons.input_reach):
            input_shocks += _shock(lags, origin - age, column)
    return gap if input_shocks == 0.0 else NO_SHORT_CUT


@inlined
def invert_factor(lags: Lags, posterior: Regression, inflation: Floats) -> bool:
    """Prepare for `note_row`. Return False if nothing is known yet of some direction."""
    room = lags.horizons
    for k in range(lags.row.size):
        if not posterior.precision[k] > 0.0:
            return False
        variance = 1.0 / posterior.precision[k]
        room.variances[k] = variance
        room.drifts[k] = variance * inflation[k]
    inverse = vectors(room.inverse)
    for vector in range(_vector_count(lags)):
        for j in range(vector * WIDTH, lags.row.size):  # the inverse is lower triangular, as the factor is
            entries = vectors(room.identity)[j, vector]
            for i in range(vector * WIDTH, j):
                entries -= posterior.factor[j, i] * inverse[i, vector]
            inverse[j, vector] = entries
    return True


@inlined
def note_row(lags: Lags, distance: int) -> None:
    """Keep the pivots of the regressors in `lags.row`, whose tick is at this distance from the longest horizon."""
    inverse = vectors(lags.horizons.inverse)
    for vector in range(_vector_count(lags)):
        first = vector * WIDTH
        pivots = lags.row[first] * inverse[first, vector]
        for j in range(first + 1, lags.row.size):
            pivots += lags.row[j] * inverse[j, vector]
        vectors(lags.horizons.pivots)[unsigned(distance), vector] = pivots


@outlined
def note_gap(lags: Lags, origin: int, gap: int, longest: int) -> None:
    """`note_row`, for each tick of the gap."""
    for age in range(gap):
        gather(lags.design, lags.window, origin - age, lags.row)
        note_row(lags, longest + age)


@inlined
def _through_regression(lags: Lags, theta: Floats, column: int, distance: int) -> float:
    """Return the influence that a signal's value at this distance has through the later targets that regress on it."""
    design = lags.design
    total = 0.0
    for j in range(lags.row.size - 1, -1, -1):  # the shortest lag is the last to be ready
        if design.column[j] == column and design.lag[j] <= distance:
            total = fma(theta[j], lags.horizons.influence[unsigned(distance - design.lag[j])], total)
    return total


@outlined
def _add_input_variance(lags: Lags, theta: Floats, column: int, shock: float, longest: int) -> None:
    room = lags.horizons
    total = 0.0
    for distance in range(longest):
        influence = _through_regression(lags, theta, column, distance)
        for i in range(min(distance, INPUT_ORDER)):
            influence += lags.inputs.theta[column, i] * room.input_influence[distance - 1 - i]
        room.input_influence[distance] = influence
        total += influence * influence * shock
        room.from_inputs[distance] += total


@inlined
def respond_to_inputs(lags: Lags, theta: Floats, origin: int, longest: int) -> bool:
    """Add the variance of the inputs that are forecast. Return False if one is known at only some coming ticks."""
    for column in range(1, lags.window.source.size):
        shock = _shock(lags, origin + 1, column)
        for step in range(2, longest + 1):
            if _shock(lags, origin + step, column) != shock:
                return False
        if shock > 0.0:
            _add_input_variance(lags, theta, column, shock, longest)
    return True


@outlined
def _respond_to_gap(lags: Lags, theta: Floats, origin: int, gap: int, horizon: int) -> float:
    """Write the missing targets' influences over those of longer horizons, and return the sum of their squares."""
    total = 0.0
    for age in range(gap):
        influence = 0.0
        if _shock(lags, origin - age, 0) > 0.0:
            influence = _through_regression(lags, theta, 0, horizon + age)
        lags.horizons.influence[horizon + age] = influence if _is_traced(influence) else 0.0
        total += influence * influence
    return total


@inlined
def _is_traced(influence: float) -> bool:
    return NEGLIGIBLE < abs(influence) < OVERWHELMING


@inlined
def extend_response(lags: Lags, theta: Floats, distance: int) -> bool:
    """Write the impulse response at the next distance, and the variance that it gives. Return whether it is traced."""
    room = lags.horizons
    at = unsigned(distance)
    influence = 1.0
    from_noise = 1.0
    if distance > 0:
        influence = _through_regression(lags, theta, 0, distance)
        from_noise = fma(influence, influence, room.from_noise[unsigned(distance - 1)])
    room.influence[at] = influence
    room.from_noise[at] = from_noise
    room.from_inputs[at] = 0.0
    if rare(not _is_traced(influence)):
        room.influence[at] = 0.0
        return False
    return True


@inlined
def horizon_variance(
    lags: Lags, theta: Floats, origin: int, gap: int, horizon: int, longest: int, response_length: int
) -> tuple[float, float]:
    """Return a forecast's variance over σ², without that from inputs; and its leverage, or 0 if that is harmless.

    Call it for the longest horizon first, and then for ever shorter ones.
    """
    room = lags.horizons
    noise = room.from_noise[unsigned(horizon - 1)]
    if rare(gap > 0):
        noise += _respond_to_gap(lags, theta, origin, gap, horizon)
    pivots = vectors(room.pivots)
    first = longest - horizon
    traced_ticks = min(horizon, response_length)
    drifts = 0.0 * vectors(room.identity)[0, 0]
    leverages = drifts
    for vector in range(_vector_count(lags)):
        gradient = pivots[unsigned(first), vector]
        squares = gradient * gradient  # θ drifts at each coming tick, which moves the forecast through all later ones
        for distance in range(1, traced_ticks):
            gradient += room.influence[distance] * pivots[unsigned(first + distance), vector]
            squares = fma(gradient, gradient, squares)
        if rare(traced_ticks < horizon):
            squares += (horizon - traced_ticks) * gradient * gradient
        if rare(gap > 0):
            for age in range(gap):
                gradient += room.influence[horizon + age] * pivots[unsigned(longest + age), vector]
        drifts = fma(squares, vectors(room.drifts)[vector], drifts)
        leverages = fma(gradient * gradient, vectors(room.variances)[vector], leverages)
    from_weights = lane_sum(drifts + leverages)
    if rare(from_weights > UNLEARNED):
        return noise + from_weights, lane_sum(leverages)
    return noise + from_weights, 0.0
