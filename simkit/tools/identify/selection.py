"""Choosing a model for all the inputs of one output."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from simkit.methods.noise import Noise, fit_noise
from simkit.tools.identify import forms
from simkit.tools.identify.fitting import RESTING_SAMPLES, Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import Form
from simkit.tools.identify.guesses import SWEEPS, Guess, first_guesses, solved_with_noise
from simkit.tools.identify.records import Record
from simkit.tools.identify.search import (
    CLEAR,
    CLEAR_PER_SAMPLE,
    CLEARLY,
    SELDOM_SETTLES,
    Chosen,
    Search,
    forward_error,
)

FEW_MOVES = 10  # of an input: with fewer, its path cannot easily be told from the others, or from a first state
SEPARATE_POLES = 0.2  # in the log likelihood of a sample, that such a path's own poles must earn
MUCH_LEFT = 6.0  # variances of the sensor's noise, past which what is left may be the model's own fault
UNLIKE = 0.25  # in the log likelihood of a sample, between two fits that cannot both be near the truth
FAR_BETTER = 1 / 3  # the share of the error on the last rows that drift would seldom leave by luck
MOST_WITH_VALVES = 3  # inputs; with more, only those under feedback are searched for friction
TRENDING = 0.01  # the chance below which the slope of the first samples is a trend
FEWEST_INDEPENDENT = 10  # errors in a segment, for their variance to be estimated
BY_CHANCE = 2.0  # the factor by which that estimate may exceed the typical one


def _alone(fitter: Fitter, solution: Solution, k: int) -> Record:
    """Return the record of one input, and of what the other paths leave of the output."""
    record = fitter.record
    weights = solution.weights.copy()
    weights[solution.candidate.columns_of(k)] = 0.0
    others = solution._replace(weights=weights)
    resting_segments = len(record.segments)
    if k == 0:  # the first path has the first states
        others = others._replace(state_weights=np.zeros_like(solution.state_weights))
        resting_segments = record.resting_segments
    return record._replace(
        output=record.output - fitter.run(others),
        inputs=record.inputs[k : k + 1],
        signs=record.signs[k : k + 1],
        resting_segments=resting_segments,
    )


def _with_lags(whole: Search, guesses: Sequence[Guess]) -> Solution:
    """Fit a lag for each of several inputs. Each in turn is looked for afresh, for as long as that helps."""
    fitter = whole.fitter
    paths = tuple(guess.path for guess in guesses)
    plain = fitter.fit(Candidate(paths, Noise()), trials=15, noise=False)
    if whole.by_free_run:
        return plain
    drift = Noise(walk=min(1 / max(guess.lag for guess in guesses), 1.0) ** 2)
    with_drift = fitter.fit(Candidate(paths, drift), trials=15, noise=False)
    best = min(whole.with_new_noise(with_drift), whole.with_new_noise(plain), key=whole.criterion)
    for _ in range(SWEEPS):
        before = best
        for k in range(len(paths)):
            alone = _alone(fitter, best, k)
            lag = Search(alone, [forms.LAG]).fit_lag(first_guesses(alone)[0])
            trial = fitter.solve(best.candidate.with_path(k, lag.candidate.paths[0]))
            if whole.criterion(trial) < whole.criterion(best) - CLEAR:
                best = whole.with_new_noise(whole.fit(trial.candidate))
        if best is before:
            break
    return best


def _with_shared_poles(whole: Search) -> list[Solution]:
    """Return, best first, each usual form's best fit in which the paths differ only in their gains and dead times."""
    fitter = whole.fitter
    rows = fitter.record.output.size
    found = []
    for form in forms.USUAL_FORMS:
        if form not in whole.allowed:
            continue
        fits = []
        for lag, walk in itertools.product((rows / 30, rows / 6), (0.0, 0.1)):
            poles = (math.log(lag), 0.5)[: len(form.bounds(1))]
            paths = (Path(form, rows / 100, poles),) * len(fitter.record.inputs)
            rough = fitter.fit(Candidate(paths, Noise(walk=walk), shared_poles=True), trials=15, noise=False)
            fits.append(whole.with_new_noise(rough))
        found.append(whole.with_new_noise(whole.fit(min(fits, key=whole.criterion).candidate)))
    # So short a log seldom settles, which is no evidence that its plant would not.
    return sorted(found, key=lambda solution: whole.criterion(solution) + CLEAR * solution.candidate.integrators)


def _search_path(whole: Search, best: Solution, k: int) -> Chosen:
    """Choose path k of several, for what the others leave."""
    alone = _alone(whole.fitter, best, k)
    allowed = whole.allowed
    if k > 0 and not best.candidate.paths[0].form.integrates:
        allowed = [form for form in allowed if not form.integrates] or allowed
    may_stick = len(best.candidate.paths) <= MOST_WITH_VALVES or alone.closed
    search = Search(alone, allowed, by_free_run=whole.by_free_run, with_friction=may_stick and not whole.by_free_run)
    lag = best.candidate.paths[k]
    search.run(Guess(lag.dead_time, math.exp(lag.poles[0])))
    return search.chosen(search.leader(), search.tried)


def _choose_for_several(whole: Search, guesses: Sequence[Guess]) -> Chosen:
    """Choose each path for what the others leave, and then fit them all together."""
    fitter = whole.fitter
    best = _with_lags(whole, guesses)
    lags_are_allowed = forms.LAG in whole.allowed
    alternatives = []
    if not (whole.by_free_run and lags_are_allowed):  # a few last rows cannot choose each path's form
        for k in range(len(guesses)):
            chosen = _search_path(whole, best, k)
            alternatives += [(k, rival.solution.candidate.paths[0]) for rival in chosen.rivals[:2]]
            start = best.candidate.with_path(k, chosen.solution.candidate.paths[0])
            changed = fitter.fit(start, trials=6, noise=not whole.by_free_run)
            best = min(best, changed, key=whole.criterion) if lags_are_allowed else changed
    best = whole.with_new_noise(whole.fit(best.candidate))

    fewest_moves = np.count_nonzero(np.diff(fitter.record.inputs), axis=1).min()
    if fewest_moves < FEW_MOVES and not whole.by_free_run and (shared := _with_shared_poles(whole)):
        is_short = shared[0].candidate.paths[0].longest_lag * SELDOM_SETTLES > fitter.record.output.size
        if is_short and shared[0].cost - best.cost < SEPARATE_POLES * fitter.samples:
            return whole.chosen(shared[0], shared)
    rivals = [fitter.fit(best.candidate.with_path(k, path), trials=3, noise=False) for k, path in alternatives]
    return whole.chosen(best, rivals)


def _choose(record: Record, guesses: Sequence[Guess], allowed: Sequence[Form], by_free_run: bool) -> Chosen:
    if len(guesses) > 1:
        return _choose_for_several(Search(record, allowed, by_free_run=by_free_run), guesses)
    search = Search(record, allowed, by_free_run=by_free_run, with_friction=not by_free_run, with_output_curves=True)
    search.run(guesses[0])
    return search.chosen(search.leader(), search.eligible + search.doubted)


def _may_begin_at_rest(record: Record) -> bool:
    """Return whether the samples before the first move show no trend.

    If there are too few to tell, it is so for a log of few moves. Such a log is a test, which begins from rest, and it
    could not tell a first state from the response to its first move.
    """
    first = record.segments[0]
    moves = np.flatnonzero(np.diff(record.inputs[:, first]).any(axis=0)) + 1
    first_move = moves[0] if moves.size else first.stop - 1
    rows = np.flatnonzero(~np.isnan(record.output[: first_move + 1]))
    if rows.size < RESTING_SAMPLES:
        return moves.size < FEW_MOVES and not record.closed
    readings = record.output[rows]
    if np.ptp(readings) == 0:
        return True
    explained_by_trend = min(np.corrcoef(rows, readings)[0, 1] ** 2, 1.0)
    return bool(special.betainc((rows.size - 2) / 2, 0.5, 1 - explained_by_trend) > TRENDING)  # Student's t test


def _refutes_rest(chosen: Chosen) -> bool:
    """Return whether a first state makes the fit clearly more likely."""
    solution = chosen.solution
    free = Fitter(chosen.fitter.record._replace(resting_segments=0)).fit(solution.candidate, trials=10)
    states = free.state_weights.shape[1]
    return solution.cost - free.cost > states * (CLEAR + CLEAR_PER_SAMPLE * chosen.fitter.samples)


def _weighted_by_noise(record: Record, guesses: list[Guess]) -> Record:
    """Weigh each segment by one over its own noise, so that one which an upset struck counts for little.

    The noise that matters is at the plant's time scale, so the errors are smoothed over that. A segment that is
    quieter than the typical one is not trusted more: its sensor may merely have stuck.
    """
    fitter = Fitter(record)
    solution = fitter.fit(solved_with_noise(fitter, guesses).candidate, trials=8)
    response_samples = math.ceil(guesses[0].response_time / fitter.spacing)
    segments = len(record.segments)
    counts = np.bincount(fitter.segment_of_sample, minlength=segments)
    smoothing = int(np.clip(np.median(counts) / FEWEST_INDEPENDENT, 1, max(response_samples, 1)))
    smoothed = ndimage.uniform_filter1d(solution.errors, smoothing)
    variances = np.bincount(fitter.segment_of_sample, smoothed**2, minlength=segments) / np.maximum(counts, 1)
    usual = BY_CHANCE * np.median(variances) + 1e-30
    return record._replace(segment_weights=np.sqrt(usual / np.maximum(variances, usual)))


def _leaves_much(chosen: Chosen) -> bool:
    left = chosen.fitter.left_over(chosen.solution)
    return bool(np.var(left) > MUCH_LEFT * fit_noise(left)[1] * chosen.fitter.record.stride)


def _is_better_by_free_run(by_free_run: Solution, chosen: Chosen) -> bool:
    fitter = chosen.fitter
    noise = fit_noise(fitter.left_over(by_free_run))[0]
    less_likely_by = fitter.solve(by_free_run.candidate.with_noise(noise)).cost - chosen.solution.cost
    needed = CLEARLY**2 if less_likely_by > UNLIKE * fitter.samples else FAR_BETTER
    return forward_error(fitter, by_free_run) < needed * forward_error(fitter, chosen.solution)


def choose_model(record: Record, guesses: list[Guess], allowed: Sequence[Form] = forms.FORMS) -> Chosen:
    """Choose the form, the valve and the curves of each path, and fit them to all the segments together.

    What a model leaves is first taken for noise and drift. If much is left in open loop, no form may be right. A fit
    of the free run, which must explain slow movements too, is then a very different one, and runs better on the last
    rows. Against an integrator that proves nothing, since a drifting load carries its free run far off.

    Parameters
    ----------
    record
        With centred and scaled signals, and the strongest input first.
    guesses
        For each input.
    allowed
        The forms that may be chosen.
    """
    if len(record.segments) > 1:
        record = _weighted_by_noise(record, guesses)
    is_rest_supposed = not record.resting_segments and _may_begin_at_rest(record)
    if is_rest_supposed:
        record = record._replace(resting_segments=1)
    chosen = _choose(record, guesses, allowed, by_free_run=False)
    if is_rest_supposed and _refutes_rest(chosen):
        record = record._replace(resting_segments=0)
        chosen = _choose(record, guesses, allowed, by_free_run=False)

    if record.closed or chosen.solution.candidate.integrators or not _leaves_much(chosen):
        return chosen
    by_free_run = _choose(record, guesses, allowed, by_free_run=True)
    return by_free_run if _is_better_by_free_run(by_free_run.solution, chosen) else chosen
