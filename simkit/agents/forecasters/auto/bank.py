"""The estimator of `auto`: a bank of partial-forgetting filters, averaged by their evidence.

Each lane holds one hypothesis about what changes and how fast: nothing, one parameter, or all. Each also holds, at no
extra cost, the smaller models that leave out its first regressors. Spare lanes start afresh after a surprise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import uncertainty
from simkit.agents.forecasters.arx.regressor import noise, update
from simkit.agents.forecasters.auto.noise_variance import (
    NoiseVariance,
    as_student,
    credible_variance,
    density,
    follow,
    new_noise_variance,
)
from simkit.agents.forecasters.rls.posterior import Repeats, new_repeats, stuck
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, indices
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.compiling.simd import PADDING, WIDTH, lane_sum, rare, vectors, where
from simkit.interfaces.ports import diagnose
from simkit.methods.filter_bank import (
    FilterBank,
    lane,
    new_filter_bank,
    solve_weighted,
    update_factors,
    update_locations,
)
from simkit.methods.regression import project

SINGLE_MEMORIES = (4, 12, 36, 120)  # rows
MOST_SINGLES = 8
RESTARTS = 3  # the first lanes; the one after them forgets nothing
NOTHING, EVERYTHING, JUMP = range(3)  # what changes in a lane; single parameters follow
EXPLORING = 1e-4  # the chance, at a row, of turning to any hypothesis
SURPRISE = 3.0  # deviations; a larger error is an outlier or a jump, and is learned from as if it were no larger
JUMP_CHANCE = 0.002  # at a surprise
PLAUSIBLE = 0.5  # how far, in its own ranges, one regressor is expected to move the target
JUMP_ROWS = 2.0  # how much information outlives a jump


class BankSettings(NamedTuple):
    joint_memories: tuple[float, ...]  # rows for each parameter, in the lanes that forget everything
    returning: float  # the chance, at a row, of turning to a hypothesis that did well before
    jump_prior: float  # how much likelier a jump is where jumps have been seen


# A model that the user gives may be true. Found ones are not, so they are averaged more, and trusted less to jump.
GIVEN, FOUND = BankSettings((2, 6, 20, 100), 0.003, 0.05), BankSettings((1.5, 3, 6, 12, 25, 50, 200), 0.012, 0.005)


class Hypotheses(NamedTuple):
    """The hypotheses."""

    order: Indices  # (n, lanes): which regressor stands at each place
    last: Floats  # (lanes,): the one at the last place; the others keep their order
    factors: Floats  # (n, lanes)
    shrinkable: Floats  # (n, lanes): 0 for the offset, whose size says nothing of its plausibility, and otherwise 1
    changing: Indices  # (lanes,)
    cuts: Indices  # the first place of each nested model, rising from 0
    prior: Floats  # (lanes,)
    returning: float
    jump_prior: float


class Bank(NamedTuple):
    theta: Floats
    filters: FilterBank
    hypotheses: Setting[Hypotheses]
    weights: Floats  # (models, lanes)
    usual: Floats  # the running mean of the weights
    noise_variance: NoiseVariance
    bounds: Floats  # the lowest and the highest target
    leader: Ints  # its model and lane
    targets: Scratch[Floats]  # (lanes,)
    shares: Floats  # (n, lanes)
    parts: Scratch[Floats]  # (n, lanes)
    gradient: Scratch[Floats]
    precision: Scratch[Floats]
    work: Scratch[Floats]
    repeats: Repeats


def new_bank(n: int, offset: int, singles: Sequence[int], cuts: Sequence[int] = (0,)) -> Bank:
    """`offset` is the offset's place, or -1. `singles` are the regressors that may change alone."""
    usual, settings = list(range(n)), GIVEN if len(cuts) == 1 else FOUND
    filters = [(JUMP, usual, np.ones(n))] * RESTARTS
    filters += [(NOTHING, usual, np.ones(n))] + [
        (EVERYTHING, usual, np.full(n, 1 - 1 / (n * rows + 2))) for rows in settings.joint_memories
    ]
    for kind, single in enumerate(singles, JUMP + 1):
        order = [k for k in usual if k != single] + [single]
        filters += [(kind, order, np.append(np.ones(n - 1), 1 - 1 / rows)) for rows in SINGLE_MEMORIES]
    used = len(filters)
    filters += [filters[RESTARTS]] * (-used % PADDING)  # to fill the last packet; they never have any weight
    changing, orders, factors = (np.array(part) for part in zip(*filters))
    prior = np.select(
        [changing == NOTHING, changing == EVERYTHING, changing == JUMP],
        [1, 1 / len(settings.joint_memories), 1e-3],
        1 / (len(singles) * len(SINGLE_MEMORIES)),
    )
    prior[used:] = 0.0
    hypotheses = Hypotheses(
        indices(orders.T).copy(),
        orders[:, -1].astype(float),
        factors.T.copy(),
        (orders != offset).T.astype(float, order="C"),
        indices(changing),
        indices(cuts),
        prior / prior.sum() / len(cuts),
        *settings[1:],
    )
    count = len(filters)
    return Bank(
        np.zeros(n),
        new_filter_bank(n, count),
        hypotheses,
        np.tile(hypotheses.prior, (len(cuts), 1)),
        np.tile(hypotheses.prior, (len(cuts), 1)),
        new_noise_variance(),
        np.array([np.inf, -np.inf]),
        np.array([len(cuts) - 1, RESTARTS]),
        np.zeros(count),
        np.zeros((n, count)),
        np.zeros((n, count)),
        np.zeros(n),
        np.zeros(n),
        np.zeros(n),
        new_repeats(n, 0.9),
    )


@inlined
def _leader(bank: Bank) -> tuple[int, int]:
    """The first place of the likeliest model, and its lane."""
    return bank.hypotheses.cuts[bank.leader[0] % bank.hypotheses.cuts.size], bank.leader[1] % bank.targets.size


@inlined
def _weigh(bank: Bank, target: float) -> None:
    """Bayes' rule, then a little mixing (Bousquet and Warmuth, 2002).

    Any row may be an outlier, the more so after recent surprises. That keeps one wild row from electing a lane.
    """
    total, noise_variance, hypotheses = 0.0, bank.noise_variance, bank.hypotheses
    weights, usual, prior = vectors(bank.weights), vectors(bank.usual), vectors(hypotheses.prior)
    inverse, outlying = 1.0 / noise_variance.variance[0], 0.006 + 0.3 * noise_variance.outlier_rate[0]
    for model, cut in enumerate(hypotheses.cuts):
        for p in range(prior.size):
            error, precision = target - vectors(bank.filters.mean)[cut, p], vectors(bank.filters.weight)[cut, p]
            square = min(error * error * inverse, 1e100)
            wild = outlying * min(20.0 * precision, 1.0) / (1.0 + square * (1 / 40))
            weights[model, p] *= density(square, precision) + wild
            total += lane_sum(weights[model, p])
    kept, rate = (1.0 - EXPLORING - hypotheses.returning) / total, 1.0 / min(noise_variance.rows[0] + 10.0, 1000.0)
    for model in range(hypotheses.cuts.size):
        for p in range(prior.size):
            mixed = kept * weights[model, p] + EXPLORING * prior[p] + hypotheses.returning * usual[model, p]
            weights[model, p] = mixed if total > 1e-250 else usual[model, p]
            usual[model, p] += rate * (weights[model, p] - usual[model, p])


@outlined
def _suppose_jump(bank: Bank) -> None:
    """The least trusted spare lane starts from the present estimate, held as loosely as a few rows would hold it."""
    filters, spare, record = bank.filters, 0, 0.0
    for a in range(RESTARTS):
        spare = a if bank.shares[-1, a] < bank.shares[-1, spare] else spare
        for model in range(bank.hypotheses.cuts.size):
            record += bank.usual[model, a]
    for k in range(bank.theta.size):
        filters.location[k, spare] = bank.theta[k]
        for i in range(k):
            filters.factor[k, i, spare] = filters.factor[k, i, RESTARTS]
            filters.location[k, spare] += filters.factor[k, i, spare] * bank.theta[i]
        loosened = filters.precision[k, RESTARTS] * JUMP_ROWS / max(bank.noise_variance.rows[0], JUMP_ROWS)
        filters.precision[k, spare] = filters.peak[k, spare] = loosened
    for model in range(bank.hypotheses.cuts.size):
        total = 0.0
        for weight in bank.weights[model]:
            total += weight
        bank.weights[model, spare] = (JUMP_CHANCE + bank.hypotheses.jump_prior * record) * total


@inlined
def _elect(bank: Bank) -> None:
    weights, heaviest = (
        vectors(bank.weights),
        bank.weights[bank.leader[0] % bank.hypotheses.cuts.size, _leader(bank)[1]],
    )
    for model in range(weights.shape[0]):
        for p in range(weights.shape[1]):
            if rare(weights[model, p] > heaviest):
                for a in range(p * WIDTH, (p + 1) * WIDTH):
                    if bank.weights[model, a] > heaviest:
                        heaviest, bank.leader[0], bank.leader[1] = bank.weights[model, a], model, a


@inlined
def _ridge(bank: Bank) -> float:
    reach = PLAUSIBLE * (bank.bounds[1] - bank.bounds[0])
    return bank.noise_variance.variance[0] / reach**2 if reach > 0.0 else 0.0


@inlined
def _average(bank: Bank) -> None:
    cuts, last, n = bank.hypotheses.cuts, vectors(bank.hypotheses.last), bank.theta.size
    weights, shares, parts = vectors(bank.weights), vectors(bank.shares), vectors(bank.parts)
    for p in range(last.size):
        share, model = weights[0, p], 1
        for k in range(n):
            if model < cuts.size and cuts[model] == k:
                share, model = share + weights[model, p], model + 1
            shares[k, p] = share
    solve_weighted(bank.filters, bank.shares, _ridge(bank), bank.hypotheses.shrinkable, bank.parts)
    for k in range(n):
        total = 0.0 * last[0]
        for p in range(last.size):
            total += where(last[p] > k, parts[k, p], where(last[p] == k, parts[n - 1, p], parts[max(k - 1, 0), p]))
        bank.theta[k] = lane_sum(total)


@inlined
def _deal(bank: Bank, row: Floats) -> None:
    """Give each lane the row in its own order."""
    last, n = vectors(bank.hypotheses.last), row.size
    for k in range(n - 1):
        for p in range(last.size):
            vectors(bank.filters.row)[k, p] = where(last[p] > k, row[k], row[k + 1])
    for a in range(bank.targets.size):
        bank.filters.row[n - 1, a] = row[bank.hypotheses.order[n - 1, a]]


@implements(update, Bank)
def _update(bank: Bank, row: Floats, target: float) -> None:
    if stuck(bank.repeats, row, target):
        return
    filters, noise_variance, error = bank.filters, bank.noise_variance, target
    for k in range(row.size):
        error -= bank.theta[k] * row[k]
    _deal(bank, row)
    surprised = error * error > SURPRISE**2 * noise_variance.variance[0] > 0.0
    if surprised:
        _suppose_jump(bank)
    update_factors(filters, bank.hypotheses.factors)
    cap, targets = SURPRISE**2 * credible_variance(noise_variance, surprised), vectors(bank.targets)
    bank.bounds[0], bank.bounds[1] = min(bank.bounds[0], target), max(bank.bounds[1], target)
    # A lane may discount a surprise only as far as the bank's forecast. Otherwise a wild one would confirm itself.
    expected = min(max(target - error, bank.bounds[0]), bank.bounds[1])
    lowest, highest = min(target, expected), max(target, expected)
    for p in range(targets.size):
        mean, reach = vectors(filters.mean)[0, p], math.sqrt(cap / vectors(filters.weight)[0, p])
        targets[p] = min(max(min(max(target, mean - reach), mean + reach), lowest), highest)
    update_locations(filters, bank.targets)
    if noise_variance.variance[0] > 0.0:
        _weigh(bank, target)
    cut, leader = _leader(bank)
    if filters.weight[cut, leader] > 0.0:  # a wild forecast may not make the noise seem larger than the target's range
        square = min(error * error * filters.weight[cut, leader], (bank.bounds[1] - bank.bounds[0]) ** 2)
        follow(noise_variance, square, cap, surprised)
    _elect(bank)
    _average(bank)


@implements(noise, Bank)
def _noise(bank: Bank) -> tuple[float, float]:
    return as_student(bank.noise_variance)


@implements(uncertainty, Bank)
def _uncertainty(bank: Bank, gradient: Floats) -> tuple[float, float]:
    """That of the likeliest lane and model, and of the regressors that only other models have, by their share."""
    cut, leader = _leader(bank)
    for k in range(gradient.size):
        bank.gradient[k] = gradient[bank.hypotheses.order[k, leader]]
    filters, ridge = bank.filters, _ridge(bank)
    for k in range(gradient.size):  # where regressors have moved only together, the prior stands in for the data
        known, width = filters.precision[k, leader], max(filters.high[k, leader] - filters.low[k, leader], 0.0)
        bank.precision[k] = known if known > 0.0 else ridge * width * width
    project(lane(filters, leader, bank.precision, bank.work), bank.gradient)
    estimate = drift = 0.0
    for k in range(cut):
        share = 0.0
        for packet in range(vectors(bank.targets).size):
            share += lane_sum(vectors(bank.shares)[k, packet])
        estimate += share * share * bank.work[k] if bank.work[k] < np.inf else 0.0
    for k in range(cut, gradient.size):
        estimate += bank.work[k]
        if bank.hypotheses.factors[k, leader] < 1.0:
            drift += bank.work[k] * (1.0 / bank.hypotheses.factors[k, leader] - 1.0)
    return estimate, drift


@implements(diagnose, Bank)
def _diagnose(bank: Bank, diagnostics: Floats) -> None:
    """The chance of each kind of lane."""
    for kind in range(diagnostics.size):
        diagnostics[kind] = 0.0
    for a in range(bank.targets.size):
        diagnostics[bank.hypotheses.changing[a]] += bank.shares[-1, a]
