"""Conformal calibration of the intervals far ahead, which is the same for every forecaster.

Far ahead, a model's own variance misses what the model leaves out, such as a level that wanders. So every few ticks the
loop makes trial forecasts at a ladder of horizons. When an outcome arrives, its score is the squared error less the
squared half-width of the 90% interval. The 90% quantile of the recent scores is the width that was missing, and it is
added to each forecast in quadrature. An interval that already covers is left as it is.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import GAUSSIAN_HALF_WIDTH, Issued, new_issued, predict, widening

NEAR = 12  # ticks; up to here the models' own intervals hold, and trials would only slow a study
LEVEL = 0.9
KEPT_SCORES = 256  # about ten spans of the longest horizon
TRIALS_A_SPAN = 25  # trials that lie closer together would tell nothing new
LEAST_STRIDE = 5


class Calibration(NamedTuple):
    rungs: Setting[Ints]  # the horizons of the trials, rising; none if no horizon is far
    stride: int  # ticks between trials
    wait: int  # ticks that an outcome may take to arrive
    turns: Setting[Floats]  # of each target that is an angle, and otherwise 0
    first_trial: Scratch[Ints]  # (1,): earlier ones would be forgotten before anything is asked
    means: Floats  # (targets, rungs, trials), a ring of those that await their outcomes; NaN if there is none
    squared_widths: Floats  # the same
    scores: Floats  # (targets, rungs, KEPT_SCORES), a ring
    ordered: Floats  # the same scores, rising
    counts: Ints  # (targets, rungs): scores so far
    missing: Floats  # (targets, rungs): the squared half-width to add
    unknown: Scratch[Floats]  # for a trial that knows nothing ahead
    trial: Scratch[Issued]


def new_calibration(context: Context, longest: int, components: int) -> Calibration:
    """For horizons up to `longest`. Each rung is half the next."""
    halvings = range(max(math.ceil(math.log2(longest / NEAR)), 0))
    rungs = np.array(sorted(math.ceil(longest / 2**halving) for halving in halvings), dtype=np.int64)
    stride = max(longest // TRIALS_A_SPAN, LEAST_STRIDE) | 1  # odd, so that trials meet every phase of most cycles
    wait = context.links.max_delay if context.links.delayed else 0
    shape = len(context.targets) if rungs.size else 0, rungs.size
    pending = (longest + wait) // stride + 2
    return Calibration(
        rungs=rungs,
        stride=stride,
        wait=wait,
        turns=context.turns,
        first_trial=counter(),
        means=np.full((*shape, pending), np.nan),
        squared_widths=np.zeros((*shape, pending)),
        scores=np.zeros((*shape, KEPT_SCORES)),
        ordered=np.zeros((*shape, KEPT_SCORES)),
        counts=np.zeros(shape, np.int64),
        missing=np.zeros(shape),
        unknown=np.full((longest if rungs.size else 0, len(context.signals)), np.nan),
        trial=new_issued(1, rungs.size, components),
    )


@inlined
def _deviations_a_half_width(dof: float) -> float:
    return GAUSSIAN_HALF_WIDTH * widening(dof)


@inlined
def _keep_trial(state: Calibration, target: int, rung: int, place: int) -> None:
    """A mixture is taken for the Gaussian of its mean and variance."""
    trial = state.trial
    mean = 0.0
    for component in range(trial.mean.shape[2]):
        mean += trial.weight[0, rung, component] * trial.mean[0, rung, component]
    variance = 0.0
    for component in range(trial.mean.shape[2]):
        offset = trial.mean[0, rung, component] - mean
        variance += trial.weight[0, rung, component] * (trial.scale[0, rung, component] ** 2 + offset**2)
    state.means[target, rung, place] = mean
    state.squared_widths[target, rung, place] = variance * _deviations_a_half_width(trial.dof[0, rung]) ** 2


@inlined
def _add_score(state: Calibration, target: int, rung: int, score: float) -> None:
    """The score takes the place of the oldest, and the quantile is found again."""
    ordered = state.ordered[target, rung]
    seen = state.counts[target, rung]
    count = min(seen + 1, KEPT_SCORES)
    gap = count - 1
    if seen >= KEPT_SCORES:
        while ordered[gap] != state.scores[target, rung, seen % KEPT_SCORES] and gap > 0:
            gap -= 1
    while gap + 1 < count and ordered[gap + 1] < score:
        ordered[gap] = ordered[gap + 1]
        gap += 1
    while gap > 0 and ordered[gap - 1] > score:
        ordered[gap] = ordered[gap - 1]
        gap -= 1
    ordered[gap] = score
    state.scores[target, rung, seen % KEPT_SCORES] = score
    state.counts[target, rung] = seen + 1

    # Trials within one horizon overlap. With few that do not, a higher quantile is needed for the same coverage.
    independent = count * state.stride / state.rungs[rung]
    level = min(LEVEL + (1.0 - LEVEL) / independent, 1.0)
    state.missing[target, rung] = max(ordered[int(level * (count - 1) + 0.5)], 0.0)


@outlined
def run_trials(state: Calibration, forecaster: object, target: int, history: History, now: int, ahead: Floats) -> None:
    """Score the trials whose outcomes are due, and make a new one if it is time."""
    for rung in range(state.rungs.size):
        origin = now - state.wait - state.rungs[rung]
        if origin < 0 or origin % state.stride != 0:
            continue
        place = origin // state.stride % state.means.shape[2]
        error = read(history, now - state.wait, target) - state.means[target, rung, place]
        if state.turns[target] > 0.0:
            error -= state.turns[target] * np.rint(error / state.turns[target])
        score = error * error - state.squared_widths[target, rung, place]
        state.means[target, rung, place] = np.nan
        if np.isfinite(score):
            _add_score(state, target, rung, score)
    if now % state.stride == 0 and now >= state.first_trial[0]:
        known = ahead if len(ahead) >= len(state.unknown) else state.unknown
        predict(forecaster, history, now, known, state.rungs, state.trial, 0)
        for rung in range(state.rungs.size):
            _keep_trial(state, target, rung, now // state.stride % state.means.shape[2])


@inlined
def _missing_at(state: Calibration, target: int, horizon: int) -> float:
    """It runs straight between the rungs, and never falls, so a short rung speaks for a long one that has no score."""
    lower = NEAR
    below = 0.0
    for rung in range(state.rungs.size):
        above = max(state.missing[target, rung], below)
        if horizon <= state.rungs[rung]:
            return below + (above - below) * (horizon - lower) / (state.rungs[rung] - lower)
        lower = state.rungs[rung]
        below = above
    return below


@outlined
def widen(state: Calibration, target: int, horizons: Ints, out: Issued, row: int) -> None:
    for j in range(horizons.size):
        missing = _missing_at(state, target, horizons[j]) if horizons[j] > NEAR else 0.0
        added = missing / _deviations_a_half_width(out.dof[row, j]) ** 2
        for component in range(out.scale.shape[2] if missing > 0.0 else 0):
            out.scale[row, j, component] = math.sqrt(out.scale[row, j, component] ** 2 + added)
