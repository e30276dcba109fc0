"""Choosing a model for all the inputs of one output."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.noise import Noise, fit_noise
from simkit.tools.identify import forms
from simkit.tools.identify.fitting import Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import Form
from simkit.tools.identify.records import SWEEPS, Record, first_guess
from simkit.tools.identify.search import CLEAR, CLEARLY, SELDOM_SETTLES, Chosen, Search, forward_error

FEW_MOVES, OWN_POLES = 10, 0.2  # of an input; below which its own poles must earn this log likelihood a sample
MUCH_LEFT = 6.0  # variances of the sensor's noise, past which what is left may be the model's own fault
UNLIKE = 0.25  # in the log likelihood of a sample, between two fits that cannot both be near the truth
MOST_WITH_VALVES = 3  # inputs; with more, only those under feedback are searched for friction


def _alone(fitter: Fitter, solution: Solution, k: int) -> Record:
    """One input, and what the other paths leave of the output."""
    record, weights = fitter.record, solution.weights.copy()
    weights[solution.places(k)] = 0.0
    weights[solution.places(len(record.inputs) - 1).stop :] *= k > 0  # the first path has the first state
    output = record.output - weights @ fitter.basis(solution.candidate)
    own = slice(k, k + 1)
    return record._replace(
        output=output, inputs=record.inputs[own], signs=record.signs[own], at_rest=record.at_rest or k > 0
    )


def _with_lags(whole: Search, guesses: Floats) -> Solution:
    """A lag for each of several inputs. Each in turn is looked for afresh, for as long as that helps."""
    fitter, paths = whole.fitter, tuple(Path(forms.LAG, late, (math.log(lag),)) for late, lag in guesses.tolist())
    plain = fitter.fit(Candidate(paths, Noise()), 15, noise=False)
    if whole.free_run:
        return plain
    best = whole.renewed(
        fitter.fit(Candidate(paths, Noise(walk=min(1 / guesses[:, 1].max(), 1.0) ** 2)), 15, noise=False)
    )
    best = min(best, whole.renewed(plain), key=whole.merit)
    for _ in range(SWEEPS):
        before = best
        for k in range(len(paths)):
            alone = _alone(fitter, best, k)
            path = Search(alone, [forms.LAG], False, False).first(first_guess(alone)[0][0]).candidate.paths[0]
            trial = fitter.solve(best.candidate.with_path(k, **vars(path)))
            best = whole.renewed(whole.fit(trial.candidate)) if whole.merit(trial) < whole.merit(best) - CLEAR else best
        if best is before:
            break
    return best


def _with_shared_poles(whole: Search) -> list[Solution]:
    """For each usual form, the best fit in which the paths differ only in their gains and dead times. They are
    best first. So short a log seldom settles, which is no evidence that its plant would not."""
    fitter, found = whole.fitter, []
    rows, count = fitter.record.output.size, len(fitter.record.inputs)
    for form in (own for own in forms.USUAL_FORMS if own in whole.allowed):
        fits = []
        for lag, walk in itertools.product((rows / 30, rows / 6), (0.0, 0.1)):
            path = Path(form, rows / 100, (math.log(lag), 0.5)[: len(form.bounds(1))])
            rough = fitter.fit(Candidate((path,) * count, Noise(walk=walk), shared_poles=True), 15, noise=False)
            fits.append(whole.renewed(rough))
        found.append(whole.renewed(whole.fit(min(fits, key=whole.merit).candidate)))
    return sorted(found, key=lambda own: whole.merit(own) + CLEAR * own.candidate.paths[0].form.integrates)


def _chosen(record: Record, guesses: Floats, allowed: Sequence[Form], free_run: bool) -> Chosen:
    """With several inputs, each path is chosen for what the others leave, and then all are fitted together."""
    count = len(record.inputs)
    if count == 1:
        (search := Search(record, allowed, free_run, not free_run)).run(guesses[0])
        best, rivals = search.leader(), [own for own in search.tried if own.candidate.paths[0].form in allowed]
        return search.chosen(best, rivals + search.doubted)
    whole = Search(record, allowed, free_run, False)
    best, alternatives = _with_lags(whole, guesses), list[tuple[int, Path]]()
    for k in range(0 if free_run and forms.LAG in allowed else count):  # a few last rows cannot choose each path's form
        alone, settles = _alone(whole.fitter, best, k), k > 0 and not best.candidate.paths[0].form.integrates
        own_forms = [form for form in allowed if not (settles and form.integrates)] or allowed
        search = Search(alone, own_forms, free_run, not free_run and (count <= MOST_WITH_VALVES or alone.closed), False)
        search.run(np.array([best.candidate.paths[k].dead_time, math.exp(best.candidate.paths[k].poles[0])]))
        leader = search.leader()
        alternatives += [(k, own.candidate.paths[0]) for _, own in search.chosen(leader, search.tried).rivals[:2]]
        changed = whole.fitter.fit(
            best.candidate.with_path(k, **vars(leader.candidate.paths[0])), 6, noise=not free_run
        )
        best = changed if forms.LAG not in allowed else min(best, changed, key=whole.merit)
    best = whole.renewed(whole.fit(best.candidate))
    if np.count_nonzero(np.diff(record.inputs), axis=1).min() < FEW_MOVES and not free_run:
        shared = _with_shared_poles(whole)
        short = (
            shared
            and (path := shared[0].candidate.paths[0]).form.time(path.poles) * SELDOM_SETTLES > record.output.size
        )
        if short and shared[0].cost - best.cost < OWN_POLES * whole.fitter.samples:
            return whole.chosen(shared[0], shared)
    rivals = [whole.fitter.fit(best.candidate.with_path(k, **vars(path)), 3, noise=False) for k, path in alternatives]
    return whole.chosen(best, rivals)


def choose_model(record: Record, guesses: Floats, allowed: Sequence[Form] = forms.FORMS) -> Chosen:
    """What a model leaves is first taken for noise and drift. If much is left in open loop, no form may be right. Then
    a fit of the free run, which must explain slow movements too, is a very different one, and runs better on the last
    rows. Against an integrator that proves nothing, since a drifting load carries its free run far off."""
    chosen = _chosen(record, guesses, allowed, False)
    fitter, solution = chosen.fitter, chosen.solution
    left = fitter.residuals(solution.candidate, solution.weights)[fitter.rows]
    integrates = any(path.form.integrates for path in solution.candidate.paths)
    if record.closed or integrates or np.var(left) < MUCH_LEFT * fit_noise(left)[1] * record.stride:
        return chosen
    plain = _chosen(record, guesses, allowed, True)
    noise = fit_noise(fitter.residuals(plain.solution.candidate, plain.solution.weights)[fitter.rows])[0]
    unlike = fitter.solve(dataclasses.replace(plain.solution.candidate, noise=noise)).cost - solution.cost
    runs_better = forward_error(fitter, plain.solution) < CLEARLY**2 * forward_error(fitter, solution)
    return plain if runs_better and unlike > UNLIKE * fitter.samples else chosen
