"""The one-step predictor of an ARMAX model, and its gradient, for the recursive prediction-error method.

The model is y[t] = Σ a[k] y[t-1-k] + Σ c[k] e[t-1-k] + (other terms) + e[t]. A regression row holds the lags of y and
of the innovations e. While every value is known, the row alone gives the best prediction. After a gap some lags are
guesses, and a Kalman filter follows what their errors add to each coming prediction. The prediction is then exact for
any pattern of missing values. Variances are in units of the innovations' variance.

These steps serve numbers and SIMD vectors alike. The arrays `a` and `c` have one length, the model's order.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, unsigned
from simkit.compiling.kernels import inlined
from simkit.compiling.simd import fma, where

# The noise polynomial's roots stay within this radius, so the predictor forgets its past in about 500 ticks at most.
ROOT_RADIUS = 0.998
# A variance grows no further in a gap. An unstable model then cannot overflow, and the filter keeps six digits.
LARGEST_VARIANCE = 1e10


class Predictor(NamedTuple):
    """Rings with a slot for each recent tick, so that it can go back for a reading that comes late."""

    outputs: Floats  # (slots,): the readings, or the model's guesses of them
    innovations: Floats  # (slots,)
    gain: Floats  # (slots,): the share of a tick's prediction error that is its innovation; 0 if it had no reading
    gradient: Floats  # (slots, parameters): of each tick's prediction
    feedback: Floats  # (slots, order): how each tick's prediction moves those of the ticks after it
    correction: Floats  # (slots, order): the expected effect of the guesses' errors on this tick and the next ones
    covariance: Floats  # (slots, order, order): of that effect, in the lower triangle


def new_predictor(
    slots: int, order: int, parameters: int, stack: tuple[int, ...] = (), lanes: tuple[int, ...] = ()
) -> Predictor:
    """A predictor that has seen nothing. `slots` is a power of two; `stack` adds leading axes, and `lanes` trailing."""
    return Predictor(
        outputs=np.zeros((*stack, slots, *lanes)),
        innovations=np.zeros((*stack, slots, *lanes)),
        gain=np.zeros((*stack, slots, *lanes)),
        gradient=np.zeros((*stack, slots, parameters, *lanes)),
        feedback=np.zeros((*stack, slots, order, *lanes)),
        correction=np.zeros((*stack, slots, order, *lanes)),
        covariance=np.zeros((*stack, slots, order, order, *lanes)),
    )


@inlined
def _slot(predictor: Predictor, tick: int) -> int:
    return unsigned(tick & (predictor.gradient.shape[0] - 1))


@inlined
def correction_at(predictor: Predictor, tick: int) -> float:
    """What must be added to the regression's own prediction of a tick, because some of its lags are guesses."""
    return predictor.correction[_slot(predictor, tick), 0]


@inlined
def variance_at(predictor: Predictor, tick: int) -> float:
    """The variance of a tick's prediction error. It is 1 unless some lags are guesses."""
    # Rounding leaves the covariance a little below zero. Clipping that would make the recursion unstable.
    return max(1.0 + predictor.covariance[_slot(predictor, tick), 0, 0], 0.5)


@inlined
def filter_gradient(predictor: Predictor, tick: int, order: int, row: Floats) -> None:
    """Turn a tick's regression row, in place, into the gradient of its prediction with respect to the parameters.

    Without gaps this filters the row by 1/C(q), as the recursive prediction-error method of Ljung and Söderström does.
    """
    present = _slot(predictor, tick)
    weights = predictor.feedback[present]  # its own turn comes later
    for k in range(order):
        weights[k] = predictor.feedback[_slot(predictor, tick - 1 - k), k]
    for i in range(row.size):
        total = row[i]
        for k in range(order):
            total = fma(weights[k], predictor.gradient[_slot(predictor, tick - 1 - k), i], total)
        row[i] = total
        predictor.gradient[present, i] = total


@inlined
def absorb_reading(predictor: Predictor, tick: int, c: Floats, reading: float, error: float) -> None:
    """Kalman's update for a tick whose reading is `error` above its prediction."""
    present = _slot(predictor, tick)
    following = _slot(predictor, tick + 1)
    inverse = 1.0 / variance_at(predictor, tick)
    innovation = error * inverse
    predictor.outputs[present] = 0.0 * error + reading
    predictor.innovations[present] = innovation
    predictor.gain[present] = inverse
    last = c.size - 1
    for i in range(last):
        link = predictor.covariance[present, i + 1, 0]
        predictor.correction[following, i] = fma(link, innovation, predictor.correction[present, i + 1])
        predictor.feedback[present, i] = -(c[i] + link) * inverse
    predictor.correction[following, last] = 0.0 * error
    predictor.feedback[present, last] = -c[last] * inverse
    _shift_covariance(predictor, tick, c)
    add_uncertainty(predictor, tick + 1, predictor.feedback[present, : c.size], -variance_at(predictor, tick))


@inlined
def skip_reading(predictor: Predictor, tick: int, a: Floats, c: Floats, prediction: float) -> None:
    """Kalman's update for a tick with no reading. Its prediction stands in for it, with an innovation of zero."""
    present = _slot(predictor, tick)
    following = _slot(predictor, tick + 1)
    variance = variance_at(predictor, tick)
    absorb_reading(predictor, tick, c, prediction, 0.0 * variance)
    predictor.gain[present] = 0.0 * variance
    feedback = predictor.feedback[present, : c.size]
    for i in range(c.size):
        feedback[i] = a[i] - feedback[i]  # the gain by which the reading would have moved the later predictions
    add_uncertainty(predictor, tick + 1, feedback, variance)
    fade = min(LARGEST_VARIANCE / variance, 1.0)
    for i in range(c.size):
        feedback[i] = a[i] * fade
        for j in range(i + 1):
            predictor.covariance[following, i, j] *= fade


@inlined
def assume_innovation(predictor: Predictor, tick: int, order: int, prediction: float, innovation: float) -> float:
    """Go past a future tick, taking its innovation as given. Only the means are kept up. Returns the output."""
    present = _slot(predictor, tick)
    following = _slot(predictor, tick + 1)
    predictor.outputs[present] = prediction + innovation
    predictor.innovations[present] = innovation
    for i in range(order - 1):
        predictor.correction[following, i] = predictor.correction[present, i + 1]
    predictor.correction[following, order - 1] = 0.0
    return prediction + innovation


@inlined
def _shift_covariance(predictor: Predictor, tick: int, c: Floats) -> None:
    """Move the covariance on by a tick, and add what that tick's innovation contributes before it is known."""
    before = predictor.covariance[_slot(predictor, tick)]
    after = predictor.covariance[_slot(predictor, tick + 1)]
    last = c.size - 1
    for i in range(last):
        for j in range(i + 1):
            after[i, j] = before[i + 1, j + 1] + c[i] * c[j]
    for j in range(c.size):
        after[last, j] = c[last] * c[j]


@inlined
def add_uncertainty(predictor: Predictor, tick: int, weights: Floats, variance: float) -> None:
    """Add an error of this variance, which enters the predictions from `tick` on with these weights."""
    covariance = predictor.covariance[_slot(predictor, tick)]
    for i in range(weights.size):
        scaled = variance * weights[i]
        for j in range(i + 1):
            covariance[i, j] += scaled * weights[j]


@inlined
def revise_lags(predictor: Predictor, tick: int, order: int, step: Floats) -> None:
    """After the parameters have moved by `step`, make the lags up to `tick` what the new ones would have given.

    Stale lags would be an error in the next prediction, which 1/C(q) amplifies enormously where poles lie close.
    """
    following = _slot(predictor, tick + 1)
    for age in range(order + 1):  # one more than the next row needs, since a controller takes this tick in again
        at = _slot(predictor, tick - age)
        change = predictor.gradient[at, 0] * step[0]
        for i in range(1, step.size):
            change = fma(predictor.gradient[at, i], step[i], change)
        lost = change * predictor.gain[at]
        predictor.innovations[at] -= lost
        predictor.outputs[at] += where(predictor.gain[at] > 0.0, 0.0, change)
        for i in range(order - 1 - age):
            predictor.correction[following, i] -= lost * predictor.covariance[at, age + i + 1, 0]


@inlined
def copy_recent(source: Predictor, target: Predictor, tick: int, order: int, parameters: int) -> None:
    """Copy all that is needed to go on from `tick`, so that a forecast can run ahead without touching the source."""
    for k in range(order):
        origin = _slot(source, tick - 1 - k)
        place = _slot(target, tick - 1 - k)
        target.outputs[place] = source.outputs[origin]
        target.innovations[place] = source.innovations[origin]
        target.gain[place] = source.gain[origin]
        for i in range(parameters):
            target.gradient[place, i] = source.gradient[origin, i]
        for i in range(k, order):
            target.feedback[place, i] = source.feedback[origin, i]
    origin = _slot(source, tick)
    place = _slot(target, tick)
    for i in range(order):
        target.correction[place, i] = source.correction[origin, i]
        for j in range(i + 1):
            target.covariance[place, i, j] = source.covariance[origin, i, j]


@inlined
def largest_reflection(c: Floats) -> float:
    """The Schur-Cohn test: below 1 if the roots of 1 + Σ c[k] z^(-1-k) lie within ROOT_RADIUS. It uses up `c`."""
    scale = 1.0
    for k in range(c.size):
        scale /= ROOT_RADIUS
        c[k] *= scale
    largest = abs(c[c.size - 1])
    for order in range(c.size - 1, 0, -1):
        reflection = c[order]
        inverse = 1.0 / (1.0 - reflection * reflection)
        for i in range((order + 1) // 2):
            low = c[i]
            high = c[order - 1 - i]
            c[i] = (low - reflection * high) * inverse
            c[order - 1 - i] = (high - reflection * low) * inverse
        largest = where(abs(c[order - 1]) <= largest, largest, abs(c[order - 1]))  # a NaN is kept
    return largest
