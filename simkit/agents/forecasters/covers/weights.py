"""Scoring the models of a ladder: their noise variances, their weights by smoothed online EM, and their restarts.

Equation numbers refer to Murgu's paper on mean learning.
"""

import math

import numpy as np

from simkit.agents.forecasters.covers.bank import LANES, UNKNOWN, model_at, predictor_at
from simkit.agents.forecasters.covers.ladder import (
    NOISE_MEMORY,
    Ladder,
    extent_of,
    leader,
    noise_variance,
    usual_variance,
)
from simkit.compiling.kernels import inlined, outlined
from simkit.compiling.simd import WIDTH, lane_sum, vectors, where
from simkit.methods.armax import copy_recent

TAIL = 7.0  # the degrees of freedom of a model's errors, so that no single reading decides the weights
LARGE_SQUARE = 25.0  # of an error, over its variance; past this it counts for no more
HYSTERESIS = 1.5  # by which a model must outweigh the leader to replace it
LAGGARD = 1.3  # times the loss of the best model of its order, at which a model starts again from that one


@inlined
def averaging_rate(count: float) -> float:
    """For a running mean of so many values. It weighs them in proportion to their number until its memory is full, so
    the large errors of the first few fade quickly."""
    return max(2.0 / (count + 1.0), 1.0 / NOISE_MEMORY)


@inlined
def score_errors(
    ladder: Ladder, output: int, rung: int, packet: int, error: float, inflation: float, leverage: float
) -> None:
    """The likelihoods of a SIMD vector of models, and the M-step (70) for their noise variances.

    Over the noise variance, the error has the variance `inflation` from noise and `leverage` from the parameters.
    """
    scores = ladder.scores
    usual = usual_variance(ladder.outputs, output)
    variance = noise_variance(ladder, output, rung, packet)
    square = error * error / (inflation + leverage)

    tail = 1.0 / (1.0 + min(square / (TAIL * variance), 1e30))
    density = (tail * tail) * (tail * tail)  # the power is (TAIL + 1) / 2
    vectors(scores.likelihood)[rung, packet] = density * math.sqrt(usual / (variance * (inflation + leverage)))

    # A row that opens a new direction is fitted exactly, and says nothing of the noise.
    counted = where(leverage <= 0.5 * UNKNOWN, 1.0, 0.0)
    vectors(scores.errors)[rung, packet] += counted
    rate = counted * averaging_rate(vectors(scores.errors)[rung, packet])
    # After a spell without noise, the variance must be free to rise at once to the size of the signal.
    ceiling = max(LARGE_SQUARE * variance, (extent_of(ladder.outputs, output) / 4.0) ** 2)
    vectors(scores.variance)[rung, packet] += rate * (min(square, ceiling) - vectors(scores.variance)[rung, packet])

    loss = min(error * error / (inflation * usual), LARGE_SQUARE)
    vectors(scores.loss)[rung, packet] += (loss - vectors(scores.loss)[rung, packet]) / NOISE_MEMORY


@inlined
def reweigh(ladder: Ladder, output: int) -> None:
    """One step of online EM, (67)-(68), and then the smoother (10).

    The smoother passes weight to the same way of forgetting at the neighbouring orders, and to the others at the same
    order. So no model dies, and one that is like the leader is quickest to take over.
    """
    weight = vectors(ladder.scores.weight)
    likelihood = vectors(ladder.scores.likelihood)
    first = output * ladder.orders
    last = first + ladder.orders - 1
    evidence = 0.0
    for rung in range(first, last + 1):
        for packet in range(LANES // WIDTH):
            evidence += lane_sum(weight[rung, packet] * likelihood[rung, packet])
    if not 0.0 < evidence < np.inf:
        return
    stepped = likelihood  # each entry is read once more, and its room is then free
    for rung in range(first, last + 1):
        for packet in range(LANES // WIDTH):
            responsibility = weight[rung, packet] * likelihood[rung, packet] / evidence
            stepped[rung, packet] = weight[rung, packet] + ladder.rate * (responsibility - weight[rung, packet])
    for rung in range(first, last + 1):
        rung_mean = 0.0
        for packet in range(LANES // WIDTH):
            rung_mean += lane_sum(stepped[rung, packet]) / LANES
        for packet in range(LANES // WIDTH):
            received = stepped[max(rung - 1, first), packet] + stepped[min(rung + 1, last), packet] + rung_mean
            weight[rung, packet] = stepped[rung, packet] + ladder.smoothing * (received - 3.0 * stepped[rung, packet])


@inlined
def elect_leader(ladder: Ladder, output: int, is_urgent: bool) -> None:
    """Choose the model that stands for the mixture: a heavy one, by preference a steady one, and not a new one lightly.

    In closed loop the data often cannot tell the models apart, and one that forgets fast would then lead by chance.
    While errors surge the choice `is_urgent`, and goes by weight alone.
    """
    weight = ladder.scores.weight
    rung, lane = leader(ladder, output)
    best = weight[rung, lane] * (1.0 if is_urgent else HYSTERESIS * ladder.steadiness[lane])
    for place in range(ladder.orders):
        for lane in range(LANES):
            merit = weight[output * ladder.orders + place, lane] * (1.0 if is_urgent else ladder.steadiness[lane])
            if merit > best:
                best = merit
                ladder.outputs.leader[output] = place * LANES + lane


@inlined
def restart_laggards(ladder: Ladder, rung: int, tick: int) -> None:
    """A model that has fallen far behind the best of its order starts again from that one's estimate.

    After a jump, a model that forgets slowly then need not wait for its old data to fade.
    """
    loss = ladder.scores.loss[rung]
    best = 0
    for lane in range(LANES):
        if loss[lane] < loss[best]:
            best = lane
    for lane in range(LANES):
        if loss[lane] > LAGGARD * loss[best]:
            _restart(ladder, rung, lane, best, tick)


@outlined
def _restart(ladder: Ladder, rung: int, lane: int, best: int, tick: int) -> None:
    size = ladder.layout.size[rung]
    source = model_at(ladder.models, rung, best, size)
    model = model_at(ladder.models, rung, lane, size)
    for k in range(size):
        model.theta[k] = source.theta[k]
        model.trend[k] = 0.0
        model.precision[k] = min(model.precision[k], source.precision[k])  # one that forgets fast stays nimble
        for i in range(k):
            model.factor[k, i] = source.factor[k, i]
    source_predictor = predictor_at(ladder.predictors, rung, best)
    predictor = predictor_at(ladder.predictors, rung, lane)
    for earlier in range(2):  # a controller takes the newest tick in again, once it has chosen its input
        copy_recent(source_predictor, predictor, tick + 1 - earlier, ladder.layout.order[rung], size)
    scores = ladder.scores
    scores.loss[rung, lane] = scores.loss[rung, best]
    scores.variance[rung, lane] = scores.variance[rung, best]
    scores.errors[rung, lane] = scores.errors[rung, best]
