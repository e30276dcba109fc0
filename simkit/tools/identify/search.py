"""The search through forms, valves and curves for one input's path: the simplest that the log supports."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.noise import Noise, fit_noise
from simkit.tools.identify import forms
from simkit.tools.identify.fitting import LEAST_ERROR, PLAY_SCALE, Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import Form
from simkit.tools.identify.instruments import instruments_for
from simkit.tools.identify.records import Record
from simkit.tools.identify.valves import refined, turns_back, with_valves

CLEAR, CLEAR_SHARE = 4.0, 0.01  # in the log likelihood, and in that for each sample: what anything unusual must earn
PER_NUMBER = 0.02  # of a free run's error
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


class Chosen(NamedTuple):
    fitter: Fitter
    solution: Solution
    rivals: list[tuple[float, Solution]]  # with how much worse each is
    free_run: bool = False  # it was fitted by its free run, with no model of the noise


def name_of(candidate: Candidate) -> str:
    names = [
        path.form.name + " after a valve" * bool(path.play) + " after a curve" * bool(path.curve)
        for path in candidate.paths
    ]
    return "; ".join(dict.fromkeys(names)).replace("valve after a", "valve and a") + ", then a curve" * bool(
        candidate.curve
    )


def strength(solution: Solution, k: int, frequency: float = 1e-9) -> complex:
    """A path's response at a frequency, without its dead time. An integrator's is turned so that it is real."""
    path, s = solution.candidate.paths[k], 1j * frequency
    parts = [
        (own.rate + own.lead * s) / (own.inertia * s * s + s + own.decay)
        for own in path.form.sections(np.array(path.poles))
    ]
    return complex(solution.weights[solution.places(k)] @ parts * (1j if path.form.integrates else 1))


def is_barred(fitter: Fitter, solution: Solution) -> bool:
    """For a gain that the running controller could not hold, or a zero that lets a slow lag follow the drift."""
    for k, (path, sign) in enumerate(zip(solution.candidate.paths, fitter.record.signs)):
        decays = [own.decay or math.inf for own in path.form.sections(np.array(path.poles)) if own.rate]
        lags = min(decays) * fitter.rows.size * fitter.spacing / len(decays) ** 2
        if strength(solution, k).real * sign < 0 or (path.form.zero and lags < SETTLES):
            return True
    return False


def _complexity(solution: Solution, record: Record) -> tuple[int, int]:
    """How many numbers it has, and how many unusual features. Under feedback, a lag that seldom settles is one."""
    candidate = solution.candidate
    numbers = candidate.numbers.size + solution.places(len(candidate.paths) - 1).stop + len(candidate.noise.parts)
    features = (path.form.unusual + bool(path.curve) + bool(path.play) for path in candidate.paths)
    slow = (
        path.form.time(path.poles) * SELDOM_SETTLES * record.closed > record.output.size for path in candidate.paths
    )
    return numbers, bool(candidate.curve) + sum(features) + sum(slow)


def _starts(form: Form, found: Mapping[Form, Solution]) -> list[tuple[float, ...]]:
    """Dead times and poles at which to begin a form, from the simpler ones."""
    delay, lag = found[forms.LAG].candidate.paths[0].numbers[:2]
    late = max(delay, 0.3)
    short = math.log(min(late / 2, math.exp(lag)))
    two = delay - late / 2, (lag + short) / 2, math.log(math.cosh((lag - short) / 2)) + 0.05
    if form.integrates:
        return [(delay - late * (0.9 if form.zero else 0.5), short) if form.lag else (delay,)]
    if form is forms.TWO_LAGS:
        return [two]
    if form is forms.RINGING_PAIR:
        return [(delay - 0.8 * late, math.log(late + math.exp(lag)) - 0.2, -1.0), (*two[:2], -0.3)]
    simpler = forms.WITH_ZERO if form is forms.THIRD_ORDER else forms.THIRD_ORDER
    pairs = [
        found[own]
        for own in ((forms.TWO_LAGS, forms.RINGING_PAIR) if form is forms.WITH_ZERO else [simpler])
        if own in found
    ]
    path = min(pairs, key=lambda own: own.cost).candidate.paths[0] if pairs else Path(form, two[0], two[1:])
    if form is forms.WITH_ZERO:
        return [
            (path.dead_time, *path.poles),
            (min(path.dead_time, 0.1 * path.dead_time), max(path.poles[0], short), 0.1),
        ]
    sooner = max(path.dead_time, 0.4) / 2
    if form is forms.THIRD_ORDER:
        return [(path.dead_time - sooner, *path.poles, math.log(sooner)), (path.dead_time, *path.poles, lag + 1.5)]
    return [(path.dead_time, *(*path.poles, math.log(sooner))[:3], 0.2)]


class Search:
    """For one input. With `free_run` the noise is taken to be white, so that the model must explain drift too."""

    def __init__(
        self, record: Record, allowed: Sequence[Form], free_run: bool, friction: bool, whole_output: bool = True
    ) -> None:
        self.output_curves = whole_output and not record.closed  # under feedback, a curve before the plant serves
        self.fitter, self.allowed, self.free_run = Fitter(record), allowed, free_run
        self.friction = friction and record.resolution < COARSE
        self.tried: list[Solution] = []
        self._forward: dict[Candidate, float] = {}
        self.doubted: list[Solution] = []  # rivals that may not lead

    def fit(self, start: Candidate) -> Solution:
        return self.fitter.fit(start, noise=not self.free_run)

    def renewed(self, solution: Solution) -> Solution:
        """With the parts of the noise chosen afresh, if that is better. In a log so short that its paths share their
        poles, a smooth drift could mimic any of them, and is not allowed."""
        if self.free_run:
            return solution
        left = self.fitter.residuals(solution.candidate, solution.weights)[self.fitter.rows]
        start = dataclasses.replace(solution.candidate, noise=fit_noise(left, not solution.candidate.shared_poles)[0])
        better = self.merit(self.fitter.solve(start)) < self.merit(solution) + 1
        return min(solution, self.fit(start), key=self.merit) if better else solution

    def merit(self, solution: Solution, surcharge: bool = True) -> float:
        """Schwarz's criterion, with a surcharge on anything unusual. A free run's errors are far from independent, so
        it is judged on the last rows instead, where each number must earn a share of the error."""
        (numbers, unusual), samples = _complexity(solution, self.fitter.record), max(self.fitter.samples, 2)
        if self.free_run:
            if solution.candidate not in self._forward:
                self._forward[solution.candidate] = forward_error(self.fitter, solution)
            merit = math.log(self._forward[solution.candidate] + LEAST_ERROR) / PER_NUMBER + numbers + unusual
        else:
            merit = (
                solution.cost + numbers * math.log(samples) / 2 + surcharge * unusual * (CLEAR + CLEAR_SHARE * samples)
            )
            left = self.fitter.residuals(solution.candidate, solution.weights)[self.fitter.rows]
            if curve := self.fitter.straightening(solution.candidate):
                left = (left - left.mean()) / curve.slope(self.fitter.record.output[self.fitter.rows])
            merit += DRIFT_SAMPLES * math.log(left.std() + LEAST_ERROR)
        return merit + BARRED * is_barred(self.fitter, solution)

    def chosen(self, best: Solution, others: Sequence[Solution]) -> Chosen:
        """A richer model is a rival if it is likely, although its evidence was not clear enough to choose it. Of rivals
        that have one name only the best is kept, but for valves beside a chosen one."""
        rivals: dict[object, tuple[float, Solution]] = {}
        for own in others:
            worse = max(min(self.merit(own, each) - self.merit(best, each) for each in (True, False)), 0.0)
            worse += CLEAR * any(own is each for each in self.doubted)
            name = id(own) if best.candidate.paths[0].play else name_of(own.candidate)
            if own is not best and worse < rivals.get(name, (RIVALRY,))[0]:
                rivals[name] = worse, own
        if self.friction and not best.candidate.paths[0].play:
            start = best.candidate.with_path(0, play=(PLAY_SCALE * np.ptp(self.fitter.ranges[0]) / 3, 0.0))
            place = len(start.paths[0].numbers)
            loose = self.fitter.fit(start, held=() if turns_back(self.fitter.record) else (place - 2, place - 1))
            rivals[name_of(loose.candidate)] = max(loose.cost - best.cost + FRICTION_DOUBT, 0.0), loose
        return Chosen(self.fitter, best, sorted(rivals.values(), key=lambda own: own[0]), self.free_run)

    def leader(self) -> Solution:
        return min((own for own in self.tried if own.candidate.paths[0].form in self.allowed), key=self.merit)

    def _is_borne_out(self, solution: Solution, simpler: Solution) -> bool:
        """Under feedback an unusual form can mimic the noise, so the outside moves alone must ask for it."""
        if not len(self.fitter.record.outside):
            return True
        seen = Fitter(self.fitter.record, instruments=instruments_for(self.fitter, solution))
        start = dataclasses.replace(simpler.candidate, noise=solution.candidate.noise)
        rich, plain = (np.sum(seen.seen(seen.fit(own, 8).errors) ** 2) for own in (solution.candidate, start))
        return bool((plain - rich) / (2 * seen.variance(solution.errors)) > 2 * CLEAR)

    def first(self, guess: Floats) -> Solution:
        """A lag, from the guess or from the best of a few others."""
        dead_time, lag = guess
        noise = Noise() if self.free_run else Noise(walk=min(1 / lag, 1.0) ** 2)
        rough = self.fitter.fit(Candidate((Path(forms.LAG, dead_time, (math.log(lag),)),), noise), 8, noise=False)
        if not self.free_run:
            noise = fit_noise(self.fitter.residuals(rough.candidate, rough.weights)[self.fitter.rows])[0]
        spacing = self.fitter.spacing
        others = itertools.product((0.2 * spacing, 1.5 * spacing, lag / 3), np.log([lag / 10, lag / 3, lag, 4 * lag]))
        paths = [rough.candidate.paths[0], *(Path(forms.LAG, float(late), (float(pole),)) for late, pole in others)]
        best = min((self.fitter.solve(Candidate((path,), noise)) for path in paths), key=self.merit)
        return self.renewed(self.fit(best.candidate))

    def _each_form(self, lag: Solution) -> None:
        """With the valve and the curves of this solution, which has one lag."""
        found, leader = {forms.LAG: lag}, lag
        for form in forms.FORMS[1:]:
            room = self.fitter.samples / (2 + len(form.bounds(1)) * (1 + form.zero)) / SAMPLES_PER_NUMBER
            integrates = leader.candidate.paths[0].form.integrates
            simpler = {forms.THIRD_ORDER: not (integrates or self.fitter.record.closed)}
            simpler[forms.FOURTH_ORDER] = leader.candidate.paths[0].form is forms.THIRD_ORDER
            simpler[forms.SWELLING_INTEGRATOR] = integrates
            if form in self.allowed and (len(self.allowed) == 1 or (room > 1 and simpler.get(form, True))):
                starts = [
                    leader.candidate.with_path(0, form=form, dead_time=own[0], poles=own[1:])
                    for own in _starts(form, found)
                ]
                found[form] = min(map(self.fit, starts), key=self.merit)
                if self.merit(found[form]) < self.merit(leader) + RIVALRY:
                    found[form] = self.renewed(found[form])
                doubted = form.unusual and len(self.allowed) > 1 and self.merit(found[form]) < self.merit(leader)
                if doubted and (room < 2 or not self._is_borne_out(found[form], leader)):
                    self.doubted.append(found.pop(form))
                leader = min(leader, found.get(form, leader), key=self.merit)
        self.tried += found.values()

    def _with_curves(self, solution: Solution) -> Iterator[Solution]:
        fitter, candidate = self.fitter, solution.candidate
        levels = np.unique(fitter.record.inputs[0]).size
        if levels < FEWEST_LEVELS:
            return
        bends = [
            candidate.with_path(0, curve_form=forms.BEND, curve=own)
            for own in itertools.product((-0.7, 0.7), (-0.5, 0, 0.5))
        ]
        for form in (forms.EXPONENTIAL, forms.SMOOTH)[: 1 + (levels > FEWEST_LEVELS)]:
            yield self.fit(candidate.with_path(0, curve_form=form, curve=(0.0,) * form.size))
            if self.output_curves and not candidate.paths[0].form.integrates:
                yield self.fit(dataclasses.replace(candidate, curve_form=form, curve=(0.0,) * form.size))
        if levels > FEWEST_LEVELS:
            yield self.fit(min(map(fitter.solve, bends), key=self.merit).candidate)

    def run(self, guess: Floats) -> None:
        self._each_form(lag := self.first(guess))
        linear = self.leader()
        self.tried += map(self.renewed, with_valves(self.fitter, linear) if self.friction else [])
        for straight in {id(own): own for own in (linear, self.leader())}.values():
            for own in sorted(self._with_curves(straight), key=self.merit):
                curved = self.renewed(own) if self.merit(own) < self.merit(straight) + RIVALRY else own
                if not curved.candidate.curve or forward_error(self.fitter, curved) < CLEARLY * forward_error(
                    self.fitter, straight
                ):
                    self.tried.append(curved)
        if (leader := self.leader()) is not linear:  # what looked like dynamics may have been the valve or the curve
            path = leader.candidate.paths[0] if leader.candidate.paths[0].form is forms.LAG else lag.candidate.paths[0]
            self._each_form(
                self.fit(leader.candidate.with_path(0, form=forms.LAG, dead_time=path.dead_time, poles=path.poles))
            )
            rich = self.leader().candidate
            simpler = [rich.with_path(0, stiction=0.0, play=()), rich.with_path(0, curve_form=forms.STRAIGHT, curve=())]
            simpler.append(dataclasses.replace(rich, curve_form=forms.STRAIGHT, curve=()))
            self.tried += [
                self.renewed(self.fit(own)) for own in simpler if own != rich
            ]  # one may have mimicked another
            if self.leader().candidate.paths[0].play:
                self.tried += refined(self.fitter, self.leader())


def forward_error(fitter: Fitter, solution: Solution) -> float:
    """Of a free run on the last rows, from a fit to the others. The level does not count."""
    late = np.arange(fitter.record.output.size) >= np.quantile(fitter.rows, 1 - LAST_ROWS)
    refitted = Fitter(fitter.record, late).fit(solution.candidate, 10, noise=False)
    run, curve = refitted.weights @ fitter.basis(refitted.candidate), fitter.straightening(refitted.candidate)
    if curve:
        run[:] = curve.inverse()(run + np.nanmean((curve(fitter.record.output) - run)[late]))
    return float(np.nanstd((fitter.record.output - run)[late]))
