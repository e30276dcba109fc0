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
RESTART_PRIOR = 1e-3  # the weight of a lane that waits for a jump, beside that of the one that forgets nothing
OUTLIER_CHANCE = 0.006  # of any row
OUTLIER_CLUSTERING = 0.3  # of the recent share of surprises, which is added to that
OUTLIER_VARIANCE = 40  # times the noise's: the squared width of the Cauchy law of an outlier
OUTLIER_LEVERAGE = 20.0  # a lane whose forecast has more than this times the noise's variance expects outliers less
USUAL_PRIOR = 10.0  # rows, that the first weights count for in each lane's usual weight
USUAL_MEMORY = 1000.0  # rows

# Without noise, spare lags repeat the others exactly and many models fit equally well. These keep rounding errors,
# and so the units of the signals, from deciding anything then.
FAINT_PRIOR = 1e-10  # rows; every weight starts with this much information
UNINFORMED = 1e-8  # rows; a precision below this is little more than that prior
MOST_LEVERAGE = 1e5  # a row with more is fitted all but exactly, and says nothing of the noise
CLEARLY = 1.001  # times another weight, for one to count as the larger


class BankSettings(NamedTuple):
    joint_memories: tuple[float, ...]  # rows for each parameter, in the lanes that forget everything
    returning: float  # the chance, at a row, of turning to a hypothesis that did well before
    jump_prior: float  # how much likelier a jump is where jumps have been seen


# A model that the user gives may be true. Found ones are not, so they are averaged more, and trusted less to jump.
GIVEN = BankSettings(joint_memories=(2, 6, 20, 100), returning=0.003, jump_prior=0.05)
FOUND = BankSettings(joint_memories=(1.5, 3, 6, 12, 25, 50, 200), returning=0.012, jump_prior=0.005)


class Hypotheses(NamedTuple):
    """What changes in each lane and how fast, and the nested models that every lane holds."""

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
    variances: Floats  # (n,): of the regressors, when the bank was made; 0 if unknown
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


class _Lane(NamedTuple):
    changing: int
    order: list[int]  # of the regressors
    factors: Floats  # the forgetting factor at each place
    prior: float


def _lanes(n: int, singles: Sequence[int], joint_memories: Sequence[float]) -> list[_Lane]:
    usual_order = list(range(n))
    constant = _Lane(NOTHING, usual_order, np.ones(n), prior=1.0)
    lanes = [constant._replace(changing=JUMP, prior=RESTART_PRIOR)] * RESTARTS + [constant]
    for rows in joint_memories:
        factors = np.full(n, 1 - 1 / (n * rows + 2))
        lanes.append(_Lane(EVERYTHING, usual_order, factors, prior=1 / len(joint_memories)))
    for kind, single in enumerate(singles, JUMP + 1):
        order = [k for k in usual_order if k != single] + [single]
        for rows in SINGLE_MEMORIES:
            factors = np.append(np.ones(n - 1), 1 - 1 / rows)
            lanes.append(_Lane(kind, order, factors, prior=1 / (len(singles) * len(SINGLE_MEMORIES))))
    return lanes + [constant._replace(prior=0.0)] * (-len(lanes) % PADDING)  # to fill the last SIMD vector


def new_bank(variances: Floats, offset: int, singles: Sequence[int], cuts: Sequence[int]) -> Bank:
    """Return a bank that has learned nothing.

    Parameters
    ----------
    variances
        Of each regressor, or 0 where that is not known.
    offset
        The offset's place, or -1.
    singles
        The regressors that may change alone.
    cuts
        The first place of each nested model, rising from 0.
    """
    n = variances.size
    settings = GIVEN if len(cuts) == 1 else FOUND
    lanes = _lanes(n, singles, settings.joint_memories)
    changing, orders, factors, prior = (np.array(field) for field in zip(*lanes))
    hypotheses = Hypotheses(
        order=indices(orders.T),
        last=orders[:, -1].astype(float),
        factors=factors.T.copy(),
        shrinkable=(orders != offset).T.astype(float, order="C"),
        changing=indices(changing),
        cuts=indices(cuts),
        prior=prior / prior.sum() / len(cuts),
        returning=settings.returning,
        jump_prior=settings.jump_prior,
    )
    filters = new_filter_bank(n, len(lanes))
    filters.precision[:] = FAINT_PRIOR * variances[orders.T]
    return Bank(
        theta=np.zeros(n),
        filters=filters,
        hypotheses=hypotheses,
        variances=variances,
        weights=np.tile(hypotheses.prior, (len(cuts), 1)),
        usual=np.tile(hypotheses.prior, (len(cuts), 1)),
        noise_variance=new_noise_variance(),
        bounds=np.array([np.inf, -np.inf]),
        leader=np.array([len(cuts) - 1, RESTARTS]),
        targets=np.zeros(len(lanes)),
        shares=np.zeros((n, len(lanes))),
        parts=np.zeros((n, len(lanes))),
        gradient=np.zeros(n),
        precision=np.zeros(n),
        work=np.zeros(n),
        repeats=new_repeats(n, 0.9),
    )


@inlined
def _leading_model(bank: Bank) -> int:
    """It is kept in range, in case it comes from a damaged file."""
    return min(max(bank.leader[0], 0), bank.hypotheses.cuts.size - 1)


@inlined
def _leader(bank: Bank) -> tuple[int, int]:
    """The first place of the likeliest model, and its lane."""
    return bank.hypotheses.cuts[_leading_model(bank)], min(max(bank.leader[1], 0), bank.targets.size - 1)


@inlined
def _weigh(bank: Bank, target: float) -> None:
    """Bayes' rule, then a little mixing (Bousquet and Warmuth, 2002).

    Any row may be an outlier, the more so after recent surprises. That keeps one wild row from electing a lane.
    """
    noise_variance = bank.noise_variance
    hypotheses = bank.hypotheses
    weights = vectors(bank.weights)
    usual = vectors(bank.usual)
    prior = vectors(hypotheses.prior)
    inverse_variance = 1.0 / noise_variance.variance[0]
    outlier_chance = OUTLIER_CHANCE + OUTLIER_CLUSTERING * noise_variance.outlier_rate[0]
    total = 0.0
    for model, cut in enumerate(hypotheses.cuts):
        for packet in range(prior.size):
            error = target - vectors(bank.filters.mean)[cut, packet]
            precision = vectors(bank.filters.weight)[cut, packet]
            square = min(error * error * inverse_variance, 1e100)
            sharpness = min(OUTLIER_LEVERAGE * precision, 1.0)
            as_outlier = outlier_chance * sharpness / (1.0 + square * (1 / OUTLIER_VARIANCE))
            weights[model, packet] *= density(square, precision) + as_outlier
            total += lane_sum(weights[model, packet])

    kept = (1.0 - EXPLORING - hypotheses.returning) / total
    rate = 1.0 / min(noise_variance.rows[0] + USUAL_PRIOR, USUAL_MEMORY)
    for model in range(hypotheses.cuts.size):
        for packet in range(prior.size):
            before = usual[model, packet]
            mixed = kept * weights[model, packet] + EXPLORING * prior[packet] + hypotheses.returning * before
            weights[model, packet] = mixed if total > 1e-250 else before
            usual[model, packet] += rate * (weights[model, packet] - before)


@outlined
def _suppose_jump(bank: Bank) -> None:
    """The least trusted spare lane starts from the present estimate, held as loosely as a few rows would hold it."""
    filters = bank.filters
    spare = 0
    past_success = 0.0
    for restart in range(RESTARTS):
        if CLEARLY * bank.shares[-1, restart] < bank.shares[-1, spare]:
            spare = restart
        for model in range(bank.hypotheses.cuts.size):
            past_success += bank.usual[model, restart]
    for k in range(bank.theta.size):
        filters.location[k, spare] = bank.theta[k]
        for i in range(k):
            filters.factor[k, i, spare] = filters.factor[k, i, RESTARTS]
            filters.location[k, spare] += filters.factor[k, i, spare] * bank.theta[i]
        loosened = filters.precision[k, RESTARTS] * JUMP_ROWS / max(bank.noise_variance.rows[0], JUMP_ROWS)
        filters.precision[k, spare] = loosened
        filters.peak[k, spare] = loosened
    for model in range(bank.hypotheses.cuts.size):
        total = 0.0
        for weight in bank.weights[model]:
            total += weight
        bank.weights[model, spare] = (JUMP_CHANCE + bank.hypotheses.jump_prior * past_success) * total


@inlined
def _elect(bank: Bank) -> None:
    """The leader gives way to a model and lane whose weight is clearly larger."""
    weights = vectors(bank.weights)
    to_beat = CLEARLY * bank.weights[_leading_model(bank), _leader(bank)[1]]
    for model in range(weights.shape[0]):
        for packet in range(weights.shape[1]):
            if rare(weights[model, packet] > to_beat):
                for candidate in range(packet * WIDTH, (packet + 1) * WIDTH):
                    if bank.weights[model, candidate] > to_beat:
                        to_beat = CLEARLY * bank.weights[model, candidate]
                        bank.leader[0] = model
                        bank.leader[1] = candidate


@inlined
def _ridge(bank: Bank) -> float:
    reach = PLAUSIBLE * (bank.bounds[1] - bank.bounds[0])
    return bank.noise_variance.variance[0] / reach**2 if reach > 0.0 else 0.0


@inlined
def _average(bank: Bank) -> None:
    """Write `theta`: the weighted mean over all lanes and models, with each lane's regressors back in order."""
    n = bank.theta.size
    cuts = bank.hypotheses.cuts
    last = vectors(bank.hypotheses.last)
    weights = vectors(bank.weights)
    for packet in range(last.size):
        share = weights[0, packet]
        model = 1
        for k in range(n):
            if model < cuts.size and cuts[model] == k:
                share += weights[model, packet]
                model += 1
            vectors(bank.shares)[k, packet] = share
    solve_weighted(bank.filters, bank.shares, _ridge(bank), bank.hypotheses.shrinkable, bank.parts)
    parts = vectors(bank.parts)
    for k in range(n):
        total = 0.0 * last[0]
        for packet in range(last.size):
            if_moved = where(last[packet] == k, parts[n - 1, packet], parts[max(k - 1, 0), packet])
            total += where(last[packet] > k, parts[k, packet], if_moved)
        bank.theta[k] = lane_sum(total)


@inlined
def _deal(bank: Bank, row: Floats) -> None:
    """Give each lane the row in its own order."""
    n = row.size
    last = vectors(bank.hypotheses.last)
    for k in range(n - 1):
        for packet in range(last.size):
            vectors(bank.filters.row)[k, packet] = where(last[packet] > k, row[k], row[k + 1])
    for index in range(bank.targets.size):
        bank.filters.row[n - 1, index] = row[bank.hypotheses.order[n - 1, index]]


@inlined
def _clip_targets(bank: Bank, target: float, forecast: float, largest_square: float) -> None:
    """Give each lane the target, brought within a credible distance of the lane's own forecast.

    A lane may discount a surprise only as far as the bank's `forecast`. Otherwise a wild lane would confirm itself.
    """
    expected = min(max(forecast, bank.bounds[0]), bank.bounds[1])
    lowest = min(target, expected)
    highest = max(target, expected)
    targets = vectors(bank.targets)
    for packet in range(targets.size):
        mean = vectors(bank.filters.mean)[0, packet]
        distance = math.sqrt(largest_square / vectors(bank.filters.weight)[0, packet])
        credible = min(max(target, mean - distance), mean + distance)
        targets[packet] = min(max(credible, lowest), highest)


@implements(update, Bank)
def _update(bank: Bank, row: Floats, target: float) -> None:
    if stuck(bank.repeats, row, target):
        return
    filters = bank.filters
    noise_variance = bank.noise_variance
    error = target
    for k in range(row.size):
        error -= bank.theta[k] * row[k]
    _deal(bank, row)
    surprised = error * error > SURPRISE**2 * noise_variance.variance[0] > 0.0
    if surprised:
        _suppose_jump(bank)
    update_factors(filters, bank.hypotheses.factors)
    largest_square = SURPRISE**2 * credible_variance(noise_variance, surprised)
    bank.bounds[0] = min(bank.bounds[0], target)
    bank.bounds[1] = max(bank.bounds[1], target)
    _clip_targets(bank, target, target - error, largest_square)
    update_locations(filters, bank.targets)
    if noise_variance.variance[0] > 0.0:
        _weigh(bank, target)
    cut, leader = _leader(bank)
    if filters.weight[cut, leader] > 1.0 / MOST_LEVERAGE:
        # A wild forecast may not make the noise seem larger than the target's range.
        square = min(error * error * filters.weight[cut, leader], (bank.bounds[1] - bank.bounds[0]) ** 2)
        follow(noise_variance, square, largest_square, surprised)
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
    filters = bank.filters
    ridge = _ridge(bank)
    for k in range(gradient.size):
        known = filters.precision[k, leader]
        width = max(filters.high[k, leader] - filters.low[k, leader], 0.0)
        is_uninformed = known <= UNINFORMED * bank.variances[bank.hypotheses.order[k, leader]]
        if is_uninformed:  # where regressors have moved only together, the ridge stands in for the data
            known = max(known, ridge * width * width) if width > 0.0 else 0.0
        bank.precision[k] = known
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
    for index in range(bank.targets.size):
        diagnostics[bank.hypotheses.changing[index]] += bank.shares[-1, index]
