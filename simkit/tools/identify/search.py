"""The search through forms, valves and curves for one input's path: the simplest that the log supports."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simkit.methods.noise import Noise, fit_noise
from simkit.tools.identify import forms
from simkit.tools.identify.fitting import LEAST_ERROR, PLAY_SCALE, Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import Form
from simkit.tools.identify.guesses import Guess
from simkit.tools.identify.instruments import instruments_for
from simkit.tools.identify.records import Record, centred
from simkit.tools.identify.starts import starts_for
from simkit.tools.identify.valves import refined, turns_back, with_valves

CLEAR = 4.0  # in the log likelihood, that anything unusual must earn
CLEAR_PER_SAMPLE = 0.01  # and so much more for each sample, since no form is the truth
ERROR_PER_NUMBER = 0.02  # the share of a free run's error that each number must remove
BARRED = 1e9  # in the criterion
SAMPLES_PER_NUMBER = 5  # and twice as many for an unusual form to be chosen
SETTLES = 4.0  # lags that the log must hold, for a zero beside that lag to be more than drift; more with two sections
SELDOM_SETTLES = 12.0  # lags in the log, below which an integrator is the simpler story
FRICTION_DOUBT = 2.0  # in the criterion: many valves have some play, so a log must rule it out
CLEARLY = 0.95  # the share of the error on the last rows that a richer model may leave
DRIFT_SAMPLES = 6.0  # that a free run's error counts for, since a log is seldom mostly drift
LAST_ROWS = 0.3  # the share of the log on which free runs are compared
RIVALRY = 8.0  # in the criterion: a model that is worse by less is not ruled out
COARSE = 0.5  # of its deviation: an output that is logged more coarsely stands still as if its valve did
FEWEST_LEVELS = 3  # of an input, for a curve


class Rival(NamedTuple):
    """A model that the log does not rule out."""

    worse_by: float  # in the criterion
    solution: Solution


class Chosen(NamedTuple):
    fitter: Fitter
    solution: Solution
    rivals: list[Rival]  # best first
    by_free_run: bool = False  # it was fitted by its free run, with no model of the noise


def name_of(candidate: Candidate) -> str:
    """Return a candidate's structure in words."""
    names = []
    for path in candidate.paths:
        before = [part for part, is_there in (("a valve", path.play), ("a curve", path.curve)) if is_there]
        names.append(f"{path.form.name} after {' and '.join(before)}" if before else path.form.name)
    name = "; ".join(dict.fromkeys(names))
    return f"{name}, then a curve" if candidate.curve else name


def _gain(solution: Solution, k: int) -> float:
    """Return the gain of path k, or its integrator's."""
    path = solution.candidate.paths[k]
    weights = solution.weights[solution.candidate.columns_of(k)]
    if path.form.integrates:
        return float(weights[0])
    return float(sum(weight for weight, section in zip(weights, path.sections) if section.rate))


def is_barred(fitter: Fitter, solution: Solution) -> bool:
    """Return whether the running controller could not hold a gain, or a zero lets a slow lag follow the drift."""
    for k, path in enumerate(solution.candidate.paths):
        if _gain(solution, k) * fitter.record.signs[k] < 0:
            return True
        sections = [section for section in path.sections if section.rate]
        decays = [section.decay for section in sections if section.decay]
        if path.form.has_zeros and decays:
            lags_in_log = min(decays) * fitter.rows.size * fitter.spacing
            if lags_in_log < SETTLES * len(sections) ** 2:
                return True
    return False


def _count_numbers(solution: Solution) -> int:
    candidate = solution.candidate
    return candidate.numbers.size + solution.weights.size + len(candidate.noise.parts)


def _count_unusual(candidate: Candidate, record: Record) -> int:
    """Count what needs clear evidence. Under feedback, that includes a lag that seldom settles."""
    features = [bool(candidate.curve)]
    for path in candidate.paths:
        seldom_settles = record.closed and path.longest_lag * SELDOM_SETTLES > record.output.size
        features += [path.form.is_unusual, bool(path.curve), bool(path.play), seldom_settles]
    return features.count(True)


def forward_error(fitter: Fitter, solution: Solution) -> float:
    """Return the error of a free run on the last rows, from a fit to the others. The level does not count."""
    record = fitter.record
    is_late = np.arange(record.output.size) >= np.quantile(fitter.rows, 1 - LAST_ROWS)
    refitted = Fitter(record, left_out=is_late).fit(solution.candidate, trials=10, noise=False)
    rows = fitter.rows[is_late[fitter.rows]]
    segments = fitter.segment_of_row[rows]
    errors = centred(fitter.residuals(refitted)[rows], segments)
    if curve := fitter.straightening(refitted.candidate):
        readings = record.output[rows]
        errors = readings - curve.inverse()(curve(readings) - errors)
    return float(errors.std())


class Search:
    """The candidates that have been fitted to a record, and the criterion that compares them.

    Parameters
    ----------
    record
        With one input, for `run`. The criterion serves any number.
    allowed
        The forms that may be chosen.
    by_free_run
        The noise is taken to be white, so that the model must explain the drift too.
    with_friction, with_output_curves
        Whether those are looked for.
    """

    def __init__(
        self,
        record: Record,
        allowed: Sequence[Form],
        *,
        by_free_run: bool = False,
        with_friction: bool = False,
        with_output_curves: bool = False,
    ) -> None:
        self.fitter = Fitter(record)
        self.allowed = allowed
        self.by_free_run = by_free_run
        self.with_friction = with_friction and record.resolution < COARSE
        self.with_output_curves = with_output_curves and not record.closed  # there, a curve before the plant serves
        self.tried: list[Solution] = []
        self.doubted: list[Solution] = []  # rivals that may not lead
        self._free_run_errors: dict[Candidate, float] = {}

    def fit(self, start: Candidate) -> Solution:
        return self.fitter.fit(start, noise=not self.by_free_run)

    def with_new_noise(self, solution: Solution) -> Solution:
        """Choose the parts of the noise afresh, and fit again if that is better.

        In a log so short that its paths share their poles, a smooth drift could mimic any of them, and is not allowed.
        """
        if self.by_free_run:
            return solution
        noise = fit_noise(self.fitter.left_over(solution), smooth=not solution.candidate.shared_poles)[0]
        start = solution.candidate.with_noise(noise)
        if self.criterion(self.fitter.solve(start)) > self.criterion(solution) + 1:
            return solution
        return min(solution, self.fit(start), key=self.criterion)

    def _free_run_error(self, solution: Solution) -> float:
        """Return that on the rows that were fitted. For a fit by the free run, that on the last rows counts too."""
        fitter = self.fitter
        if solution.candidate in self._free_run_errors:
            return self._free_run_errors[solution.candidate]
        errors = centred(fitter.residuals(solution)[fitter.rows], fitter.segment_of_sample)
        if curve := fitter.straightening(solution.candidate):
            errors = errors / curve.slope(fitter.record.output[fitter.rows])
        error = float(errors.std())
        if self.by_free_run:  # the last rows alone may hold no move
            error = max(error, forward_error(fitter, solution))
        self._free_run_errors[solution.candidate] = error
        return error

    def criterion(self, solution: Solution, surcharge: bool = True) -> float:
        """Return Schwarz's criterion, with a surcharge on anything unusual. Lower is better.

        A free run's errors are far from independent, so a fit by the free run is judged on the last rows instead.
        """
        numbers = _count_numbers(solution)
        unusual = _count_unusual(solution.candidate, self.fitter.record)
        log_error = math.log(self._free_run_error(solution) + LEAST_ERROR)
        if self.by_free_run:
            criterion = log_error / ERROR_PER_NUMBER + numbers + unusual
        else:
            samples = max(self.fitter.samples, 2)
            further_states = solution.state_weights[1:].size  # of the segments after the first, as Akaike counts them
            criterion = solution.cost + numbers * math.log(samples) / 2 + further_states + DRIFT_SAMPLES * log_error
            if surcharge:
                criterion += unusual * (CLEAR + CLEAR_PER_SAMPLE * samples)
        return criterion + BARRED if is_barred(self.fitter, solution) else criterion

    def _with_some_backlash(self, best: Solution) -> Rival:
        low, high = self.fitter.ranges[0]
        start = best.candidate.with_changed_path(0, play=(PLAY_SCALE * (high - low) / 3, 0.0))
        count = len(start.paths[0].numbers)
        held = () if turns_back(self.fitter.record) else (count - 2, count - 1)
        loose = self.fitter.fit(start, held=held)
        return Rival(max(loose.cost - best.cost + FRICTION_DOUBT, 0.0), loose)

    def chosen(self, best: Solution, others: Sequence[Solution]) -> Chosen:
        """Return a model with its rivals.

        A richer model is a rival if it is likely, although its evidence was not clear enough to choose it. Of rivals
        that have one structure only the best is kept, but for valves beside a chosen one.
        """
        has_valve = bool(best.candidate.paths[0].play)
        rivals: dict[str | int, Rival] = {}
        for place, other in enumerate(others):
            gaps = [self.criterion(other, surcharge) - self.criterion(best, surcharge) for surcharge in (True, False)]
            worse_by = max(min(gaps), 0.0)
            if any(other is doubted for doubted in self.doubted):
                worse_by += CLEAR
            key = place if has_valve else name_of(other.candidate)
            if other is not best and worse_by < (rivals[key].worse_by if key in rivals else RIVALRY):
                rivals[key] = Rival(worse_by, other)
        if self.with_friction and not has_valve:
            loose = self._with_some_backlash(best)
            structure = name_of(loose.solution.candidate)
            # A fitted valve that is likelier stays beside it, since its dynamics may be quite different.
            if structure in rivals and rivals[structure].worse_by < loose.worse_by:
                rivals["fitted valve"] = rivals[structure]
            rivals[structure] = loose
        return Chosen(self.fitter, best, sorted(rivals.values(), key=lambda rival: rival.worse_by), self.by_free_run)

    @property
    def eligible(self) -> list[Solution]:
        """Those that were tried and have an allowed form."""
        return [solution for solution in self.tried if solution.candidate.paths[0].form in self.allowed]

    def leader(self) -> Solution:
        return min(self.eligible, key=self.criterion)

    def _is_borne_out(self, solution: Solution, simpler: Solution) -> bool:
        """Under feedback an unusual form can mimic the noise, so the outside moves alone must ask for it."""
        if not len(self.fitter.record.outside):
            return True
        instrumented = Fitter(self.fitter.record, instruments=instruments_for(self.fitter, solution))

        def explained_error(candidate: Candidate) -> float:
            return float(np.sum(instrumented.seen(instrumented.fit(candidate, trials=8).errors) ** 2))

        plain = explained_error(simpler.candidate.with_noise(solution.candidate.noise))
        gained = (plain - explained_error(solution.candidate)) / (2 * instrumented.variance(solution.errors))
        return gained > 2 * CLEAR

    def fit_lag(self, guess: Guess) -> Solution:
        """Fit a lag, from the guess or from the best of a few others."""
        fitter = self.fitter
        noise = Noise() if self.by_free_run else Noise(walk=min(1 / guess.lag, 1.0) ** 2)
        rough = fitter.fit(Candidate((guess.path,), noise), trials=8, noise=False)
        if not self.by_free_run:
            noise = fit_noise(fitter.left_over(rough))[0]
        dead_times = [
            *np.geomspace(0.2 * fitter.spacing, max(guess.lag / 3, fitter.spacing), 5).tolist(),
            guess.dead_time,
        ]
        lags = guess.lag / 10, guess.lag / 3, guess.lag, 4 * guess.lag
        paths = [rough.candidate.paths[0]]
        paths += [Guess(dead_time, lag).path for dead_time, lag in itertools.product(dead_times, lags)]
        best = min((fitter.solve(Candidate((path,), noise)) for path in paths), key=self.criterion)
        return self.with_new_noise(self.fit(best.candidate))

    def _room_for(self, form: Form) -> float:
        """Return how many times as many samples there are as a form needs."""
        poles = len(form.bounds(1))
        numbers = 2 + (2 * poles if form.has_zeros else poles)
        return self.fitter.samples / (numbers * SAMPLES_PER_NUMBER)

    def _is_worth_trying(self, form: Form, leader: Path) -> bool:
        """Return whether a form is one step on from the leader. The richest are not tried from further away."""
        closed = self.fitter.record.closed
        resonates = bool(leader.form.dampings) and leader.poles[1] < math.log(forms.RESONANT[1])
        if self._room_for(form) <= 1:
            return False
        if form is forms.SWELLING_INTEGRATOR:
            return leader.form.integrates
        if form is forms.RINGING_INTEGRATOR:
            return (leader.form.integrates or resonates) and not (closed or self.by_free_run)
        if form is forms.DOUBLE_INTEGRATOR:
            return not self.by_free_run
        if form is forms.THIRD_ORDER:
            return not (leader.form.integrates or closed)
        if form is forms.FOURTH_ORDER:
            return leader.form is forms.THIRD_ORDER or (resonates and not closed)
        return True

    def _try_each_form(self, lag: Solution) -> None:
        """Fit the other forms, with the valve and the curves of this solution, which has one lag."""
        is_forced = len(self.allowed) == 1
        found = {forms.LAG: lag}
        leader = lag
        for form in forms.FORMS[1:]:
            if form not in self.allowed or not (is_forced or self._is_worth_trying(form, leader.candidate.paths[0])):
                continue
            solution = min(map(self.fit, starts_for(self.fitter, form, found, leader)), key=self.criterion)
            # Where the leader lacks an integrator, its noise has been standing in for one.
            adds_integrator = form in (forms.DOUBLE_INTEGRATOR, forms.RINGING_INTEGRATOR)
            if adds_integrator or self.criterion(solution) < self.criterion(leader) + RIVALRY:
                solution = self.with_new_noise(solution)
            # An integrator beside a resonance can follow any drift, so a better free run is no evidence for it.
            if form is forms.RINGING_INTEGRATOR and not is_forced and solution.cost > leader.cost - CLEAR:
                continue
            leads = self.criterion(solution) < self.criterion(leader)
            needs_proof = leads and (form.is_unusual or form is forms.DOUBLE_INTEGRATOR) and not is_forced
            if needs_proof and (self._room_for(form) < 2 or not self._is_borne_out(solution, leader)):
                self.doubted.append(solution)
                continue
            found[form] = solution
            if leads:
                leader = solution
        self.tried += found.values()

    def _with_curves(self, straight: Candidate) -> Iterator[Solution]:
        levels = np.unique(self.fitter.record.inputs[0]).size
        if levels < FEWEST_LEVELS:
            return
        for form in [forms.EXPONENTIAL] if levels == FEWEST_LEVELS else [forms.EXPONENTIAL, forms.SMOOTH]:
            flat = (0.0,) * form.size
            yield self.fit(straight.with_changed_path(0, curve_form=form, curve=flat))
            if self.with_output_curves and not straight.integrators:
                yield self.fit(dataclasses.replace(straight, curve_form=form, curve=flat))
        if levels > FEWEST_LEVELS:
            grid = itertools.product((-0.7, 0.7), (-0.5, 0, 0.5))
            bends = [straight.with_changed_path(0, curve_form=forms.BEND, curve=numbers) for numbers in grid]
            yield self.fit(min(map(self.fitter.solve, bends), key=self.criterion).candidate)

    def _try_curves(self, straight: Solution) -> None:
        for curved in self._with_curves(straight.candidate):
            if self.criterion(curved) < self.criterion(straight) + RIVALRY:
                curved = self.with_new_noise(curved)
            # A curve at the output can shrink the noise, so it must improve the free run too.
            at_output = bool(curved.candidate.curve)
            if not at_output or forward_error(self.fitter, curved) < CLEARLY * forward_error(self.fitter, straight):
                self.tried.append(curved)

    def _reconsider(self, lag: Solution) -> None:
        """What looked like dynamics may have been the valve or the curve, and either may have mimicked the other."""
        leader = self.leader().candidate
        path = leader.paths[0] if leader.paths[0].form is forms.LAG else lag.candidate.paths[0]
        as_lag = leader.with_changed_path(0, form=forms.LAG, dead_time=path.dead_time, poles=path.poles)
        self._try_each_form(self.fit(as_lag))

        rich = self.leader().candidate
        without_valve = rich.with_changed_path(0, stiction=0.0, play=())
        without_input_curve = rich.with_changed_path(0, curve_form=forms.STRAIGHT, curve=())
        without_output_curve = dataclasses.replace(rich, curve_form=forms.STRAIGHT, curve=())
        for simpler in (without_valve, without_input_curve, without_output_curve):
            if simpler != rich:
                self.tried.append(self.with_new_noise(self.fit(simpler)))
        if self.leader().candidate.paths[0].play:
            self.tried += refined(self.fitter, self.leader())

    def run(self, guess: Guess) -> None:
        """Try the linear forms, and then a valve and curves on the best of them."""
        lag = self.fit_lag(guess)
        self._try_each_form(lag)
        linear = self.leader()
        if self.with_friction:
            self.tried += map(self.with_new_noise, with_valves(self.fitter, linear))
        with_valve = self.leader()
        self._try_curves(linear)
        if with_valve is not linear:
            self._try_curves(with_valve)
        if self.leader() is not linear:
            self._reconsider(lag)
