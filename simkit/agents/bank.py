"""The estimator of `auto`: a bank of partial-forgetting filters, averaged by their evidence.

Each lane holds one hypothesis about what changes and how fast: nothing, one parameter, or all. Each also holds, at no
extra cost, the smaller models that leave out its first regressors. Spare lanes start afresh after a surprise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.agents.lags import uncertainty
from simkit.agents.posterior import Repeats, new_repeats, stuck
from simkit.agents.regressor import noise, update
from simkit.agents.spread import Spread, as_student, credible_variance, density, follow, new_spread
from simkit.core.steps import annotate
from simkit.jit import Floats, Ints, Layout, cloned, implements, layout, step
from simkit.methods.lanes import Lanes, absorb_row, absorb_targets, lane, new_lanes, solve_weighted
from simkit.methods.regression import project
from simkit.packets import WIDTH, lane_sum, packed, rare, where

SINGLE_MEMORIES = (4, 12, 36, 120)  # rows
MOST_SINGLES = 8
RESTARTS = 3  # the first lanes; the one after them forgets nothing
NOTHING, EVERYTHING, JUMP = range(3)  # what changes in a lane; single parameters follow
EXPLORING = 1e-4  # the chance, at a row, of turning to any hypothesis
SURPRISE = 3.0  # deviations; a larger error is an outlier or a jump, and is learned from as if it were no larger
JUMP_CHANCE = 0.002  # at a surprise
PLAUSIBLE = 0.5  # how far, in its own ranges, one regressor is expected to move the target
JUMP_ROWS = 2.0  # how much information outlives a jump


class Temper(NamedTuple):
    joint_memories: tuple[float, ...]  # rows for each parameter, in the lanes that forget everything
    returning: float  # the chance, at a row, of turning to a hypothesis that did well before
    habit: float  # how much likelier a jump is where jumps have been seen


# A model that the user gives may be true. Found ones are not, so they are averaged more, and trusted less to jump.
GIVEN, FOUND = Temper((2, 6, 20, 100), 0.003, 0.05), Temper((1.5, 3, 6, 12, 25, 50, 200), 0.012, 0.005)


class Plan(NamedTuple):
    """The hypotheses."""

    order: Layout  # (n, lanes): which regressor stands at each place
    last: Floats  # (lanes,): the one at the last place; the others keep their order
    factors: Floats  # (n, lanes)
    shrinkable: Floats  # (n, lanes): 0 for the offset, whose size says nothing of its plausibility, and otherwise 1
    changing: Layout  # (lanes,)
    cuts: Layout  # the first place of each nested model, rising from 0
    prior: Floats  # (lanes,)
    returning: float
    habit: float


class Bank(NamedTuple):
    theta: Floats
    lanes: Lanes
    plan: Plan
    weights: Floats  # (models, lanes)
    usual: Floats  # the running mean of the weights
    spread: Spread
    bounds: Floats  # the lowest and the highest target
    leader: Ints  # its model and lane
    targets: Floats  # (lanes,)
    shares: Floats  # (n, lanes)
    parts: Floats  # (n, lanes)
    gradient: Floats
    work: Floats
    repeats: Repeats


def new_bank(n: int, offset: int, singles: Sequence[int], cuts: Sequence[int] = (0,)) -> Bank:
    """`offset` is the offset's place, or -1. `singles` are the regressors that may change alone."""
    usual, temper = list(range(n)), GIVEN if len(cuts) == 1 else FOUND
    lanes = [(JUMP, usual, np.ones(n))] * RESTARTS
    lanes += [(NOTHING, usual, np.ones(n))] + [
        (EVERYTHING, usual, np.full(n, 1 - 1 / (n * rows + 2))) for rows in temper.joint_memories
    ]
    for kind, single in enumerate(singles, JUMP + 1):
        order = [k for k in usual if k != single] + [single]
        lanes += [(kind, order, np.append(np.ones(n - 1), 1 - 1 / rows)) for rows in SINGLE_MEMORIES]
    used = len(lanes)
    lanes += [lanes[RESTARTS]] * (-used % WIDTH)  # to fill the last packet; they never have any weight
    changing, orders, factors = (np.array(part) for part in zip(*lanes))
    prior = np.select(
        [changing == NOTHING, changing == EVERYTHING, changing == JUMP],
        [1, 1 / len(temper.joint_memories), 1e-3],
        1 / (len(singles) * len(SINGLE_MEMORIES)),
    )
    prior[used:] = 0.0
    plan = Plan(
        layout(orders.T).copy(),
        orders[:, -1].astype(float),
        factors.T.copy(),
        (orders != offset).T.astype(float, order="C"),
        layout(changing),
        layout(cuts),
        prior / prior.sum() / len(cuts),
        *temper[1:],
    )
    count = len(lanes)
    bank = Bank(
        np.zeros(n),
        new_lanes(n, count),
        plan,
        np.tile(plan.prior, (len(cuts), 1)),
        np.tile(plan.prior, (len(cuts), 1)),
        new_spread(),
        np.array([np.inf, -np.inf]),
        np.array([len(cuts) - 1, RESTARTS]),
        np.zeros(count),
        np.zeros((n, count)),
        np.zeros((n, count)),
        np.zeros(n),
        np.zeros(n),
        new_repeats(n, 0.9),
    )
    return cloned(bank)  # which aligns its packets


@step
def _leader(bank: Bank) -> tuple[int, int]:
    """The first place of the likeliest model, and its lane."""
    return bank.plan.cuts[bank.leader[0] % bank.plan.cuts.size], bank.leader[1] % bank.targets.size


@step
def _weigh(bank: Bank, target: float) -> None:
    """Bayes' rule, then a little mixing (Bousquet and Warmuth, 2002).

    Any row may be an outlier, the more so after recent surprises. That keeps one wild row from electing a lane.
    """
    total, spread, plan = 0.0, bank.spread, bank.plan
    weights, usual, prior = packed(bank.weights), packed(bank.usual), packed(plan.prior)
    inverse, outlying = 1.0 / spread.variance[0], 0.006 + 0.3 * spread.unrest[0]
    for model, cut in enumerate(plan.cuts):
        for p in range(prior.size):
            error, precision = target - packed(bank.lanes.mean)[cut, p], packed(bank.lanes.weight)[cut, p]
            square = min(error * error * inverse, 1e100)
            wild = outlying * min(20.0 * precision, 1.0) / (1.0 + square * (1 / 40))
            weights[model, p] *= density(square, precision) + wild
            total += lane_sum(weights[model, p])
    kept, rate = (1.0 - EXPLORING - plan.returning) / total, 1.0 / min(spread.rows[0] + 10.0, 1000.0)
    for model in range(plan.cuts.size):
        for p in range(prior.size):
            mixed = kept * weights[model, p] + EXPLORING * prior[p] + plan.returning * usual[model, p]
            weights[model, p] = mixed if total > 1e-250 else usual[model, p]
            usual[model, p] += rate * (weights[model, p] - usual[model, p])


@step
def _suppose_jump(bank: Bank) -> None:
    """The least trusted spare lane starts from the present estimate, held as loosely as a few rows would hold it."""
    lanes, spare, record = bank.lanes, 0, 0.0
    for a in range(RESTARTS):
        spare = a if bank.shares[-1, a] < bank.shares[-1, spare] else spare
        for model in range(bank.plan.cuts.size):
            record += bank.usual[model, a]
    for k in range(bank.theta.size):
        lanes.location[k, spare] = bank.theta[k]
        for i in range(k):
            lanes.factor[k, i, spare] = lanes.factor[k, i, RESTARTS]
            lanes.location[k, spare] += lanes.factor[k, i, spare] * bank.theta[i]
        loosened = lanes.precision[k, RESTARTS] * JUMP_ROWS / max(bank.spread.rows[0], JUMP_ROWS)
        lanes.precision[k, spare] = lanes.peak[k, spare] = loosened
    for model in range(bank.plan.cuts.size):
        total = 0.0
        for weight in bank.weights[model]:
            total += weight
        bank.weights[model, spare] = (JUMP_CHANCE + bank.plan.habit * record) * total


@step
def _elect(bank: Bank) -> None:
    weights, heaviest = packed(bank.weights), bank.weights[bank.leader[0] % bank.plan.cuts.size, _leader(bank)[1]]
    for model in range(weights.shape[0]):
        for p in range(weights.shape[1]):
            if rare(weights[model, p] > heaviest):
                for a in range(p * WIDTH, (p + 1) * WIDTH):
                    if bank.weights[model, a] > heaviest:
                        heaviest, bank.leader[0], bank.leader[1] = bank.weights[model, a], model, a


@step
def _average(bank: Bank) -> None:
    cuts, last, n = bank.plan.cuts, packed(bank.plan.last), bank.theta.size
    weights, shares, parts = packed(bank.weights), packed(bank.shares), packed(bank.parts)
    for p in range(last.size):
        share, model = weights[0, p], 1
        for k in range(n):
            if model < cuts.size and cuts[model] == k:
                share, model = share + weights[model, p], model + 1
            shares[k, p] = share
    reach = PLAUSIBLE * (bank.bounds[1] - bank.bounds[0])
    ridge = bank.spread.variance[0] / reach**2 if reach > 0.0 else 0.0
    solve_weighted(bank.lanes, bank.shares, ridge, bank.plan.shrinkable, bank.parts)
    for k in range(n):
        total = 0.0 * last[0]
        for p in range(last.size):
            total += where(last[p] > k, parts[k, p], where(last[p] == k, parts[n - 1, p], parts[max(k - 1, 0), p]))
        bank.theta[k] = lane_sum(total)


@step
def _deal(bank: Bank, row: Floats) -> None:
    """Give each lane the row in its own order."""
    last, n = packed(bank.plan.last), row.size
    for k in range(n - 1):
        for p in range(last.size):
            packed(bank.lanes.row)[k, p] = where(last[p] > k, row[k], row[k + 1])
    for a in range(bank.targets.size):
        bank.lanes.row[n - 1, a] = row[bank.plan.order[n - 1, a]]


@implements(update, Bank)
def _update(bank: Bank, row: Floats, target: float) -> None:
    if stuck(bank.repeats, row, target):
        return
    lanes, spread, error = bank.lanes, bank.spread, target
    for k in range(row.size):
        error -= bank.theta[k] * row[k]
    _deal(bank, row)
    surprised = error * error > SURPRISE**2 * spread.variance[0] > 0.0
    if surprised:
        _suppose_jump(bank)
    absorb_row(lanes, bank.plan.factors)
    cap, targets = SURPRISE**2 * credible_variance(spread, surprised), packed(bank.targets)
    bank.bounds[0], bank.bounds[1] = min(bank.bounds[0], target), max(bank.bounds[1], target)
    # A lane may discount a surprise only as far as the bank's forecast. Otherwise a wild one would confirm itself.
    expected = min(max(target - error, bank.bounds[0]), bank.bounds[1])
    lowest, highest = min(target, expected), max(target, expected)
    for p in range(targets.size):
        mean, reach = packed(lanes.mean)[0, p], math.sqrt(cap / packed(lanes.weight)[0, p])
        targets[p] = min(max(min(max(target, mean - reach), mean + reach), lowest), highest)
    absorb_targets(lanes, bank.targets)
    if spread.variance[0] > 0.0:
        _weigh(bank, target)
    cut, leader = _leader(bank)
    if lanes.weight[cut, leader] > 0.0:  # a wild forecast may not make the noise seem larger than the target's range
        square = min(error * error * lanes.weight[cut, leader], (bank.bounds[1] - bank.bounds[0]) ** 2)
        follow(spread, square, cap, surprised)
    _elect(bank)
    _average(bank)


@implements(noise, Bank)
def _noise(bank: Bank) -> tuple[float, float]:
    return as_student(bank.spread)


@implements(uncertainty, Bank)
def _uncertainty(bank: Bank, gradient: Floats) -> tuple[float, float]:
    """That of the likeliest lane and model, and of the regressors that only other models have, by their share."""
    cut, leader = _leader(bank)
    for k in range(gradient.size):
        bank.gradient[k] = gradient[bank.plan.order[k, leader]]
    project(lane(bank.lanes, leader, bank.work), bank.gradient)
    estimate = drift = 0.0
    for k in range(cut):
        share = 0.0
        for packet in range(packed(bank.targets).size):
            share += lane_sum(packed(bank.shares)[k, packet])
        estimate += share * share * bank.work[k] if bank.work[k] < np.inf else 0.0
    for k in range(cut, gradient.size):
        estimate += bank.work[k]
        if bank.plan.factors[k, leader] < 1.0:
            drift += bank.work[k] * (1.0 / bank.plan.factors[k, leader] - 1.0)
    return estimate, drift


@implements(annotate, Bank)
def _annotate(bank: Bank, notes: Floats) -> None:
    """The chance of each kind of lane."""
    for kind in range(notes.size):
        notes[kind] = 0.0
    for a in range(bank.targets.size):
        notes[bank.plan.changing[a]] += bank.shares[-1, a]
