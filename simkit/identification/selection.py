"""Choosing a model by its free run on rows that it was not fitted to, and saying how sure its numbers are."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.identification.fitting import PLAIN, Candidate, Filter, Fitter, Solution
from simkit.identification.noise import Leftover, backwards, leftover
from simkit.identification.paths import (
    FOURTH_ORDER,
    INTEGRATOR,
    LAGGED_INTEGRATOR,
    ONE_LAG,
    SHAPES,
    THIRD_ORDER,
    THREE_POLES,
    TWO_POLES,
    WITH_ZERO,
    Shape,
)
from simkit.identification.records import Record

BLOCKS = 45  # every third is held out
CLEARLY = 0.95  # the share of the error that a curve may leave
PER_NUMBER = 2.5  # how much each further number must lower the held-out squares, in their own variances
MOST_NUMBERS = 45
MUCH_LEFT = 6.0  # in variances of the sensor's noise
RIVALRY = 8.0  # in Schwarz's criterion


class Tried(NamedTuple):
    cost: float
    error: float  # the mean square on the held-out rows
    criterion: float
    solution: Solution
    noise: Leftover


class Chosen(NamedTuple):
    solution: Solution
    covariance: Floats  # of the candidate's vector and then the numerators
    noise: Leftover
    rivals: list[Solution]  # that the data like about as well
    held_out: dict[str, float]  # each candidate's error, over the output's deviation


def _starts(shape: Shape, guesses: Floats, found: Mapping[Shape, Solution]) -> list[Floats]:
    """Where to begin a shape, from the simpler ones."""
    if shape is ONE_LAG:
        return [np.column_stack([guesses[:, 0], np.log(guesses[:, 1])])]
    delay, lag = found[ONE_LAG].candidate.numbers.T
    late, ones = np.maximum(delay, 0.3), np.ones(lag.size)
    short = np.log(np.minimum(late / 2, np.exp(lag)))
    if shape.integrates:
        return [delay[:, None] if shape is INTEGRATOR else np.column_stack([delay - late / 2, short])]
    if shape is TWO_POLES:
        whole = np.log(late + np.exp(lag))
        damped = np.column_stack([delay - late / 2, (lag + short) / 2, np.log(np.cosh((lag - short) / 2))])
        return [damped, np.column_stack([delay - 0.8 * late, whole - 0.2, -1.0 * ones])]
    two = found[TWO_POLES].candidate.numbers
    if shape is WITH_ZERO:
        return [
            two,
            np.column_stack([np.minimum(two[:, 0], 0.1 * two[:, 0]), np.maximum(two[:, 1], short), 0.1 * ones]),
        ]
    base = found[TWO_POLES if shape is THREE_POLES else WITH_ZERO].candidate.numbers
    sooner = np.maximum(base[:, 0], 0.4) / 2
    quick = np.column_stack([base[:, 0] - sooner, base[:, 1:], np.log(sooner)])
    if shape is FOURTH_ORDER:
        third = found[THIRD_ORDER].candidate.numbers
        return [np.column_stack([third, 0.2 * ones])]
    return [quick] if shape is THREE_POLES else [quick, np.column_stack([base, lag + 1.5])]


def _high_pass(record: Record, rough: Solution, closed: bool) -> Filter:
    """Under feedback the errors must be made white, or they bias the fit. Otherwise only drift is taken out, and only
    well below the plant's own speed, so that the free run is still what is fitted."""
    noise = _leftover(record, rough)[0]
    if closed:
        return noise.whitening()
    delay, lag = rough.candidate.numbers[:, :2].T
    slow, rows = max(float((np.maximum(delay, 0) + np.exp(lag)).max()), 1.0), record.output.size
    slow = slow if slow < rows / 5 and not rough.candidate.shape.integrates else rows / 40
    drift = noise._replace(white=0.0, coloured=0.0)
    level = max(
        noise.white + noise.coloured / (1 - noise.pole) ** 2, float(drift.spectrum(np.array(1 / slow))) * slow**2
    )
    return drift._replace(white=level).whitening()


def _leftover(record: Record, solution: Solution) -> tuple[Leftover, float]:
    """With Schwarz's criterion. A model that only follows the drift by chance gains nothing by it."""
    errors = (record.output - solution.run)[~np.isnan(record.output)]
    noise, cost = leftover(errors)
    return noise, cost + (solution.candidate.vector.size + solution.weights.size) * math.log(errors.size) / 2


def _with_curves(candidate: Candidate, record: Record) -> Iterator[Candidate]:
    if all(np.unique(own).size > 4 for own in record.inputs):
        yield dataclasses.replace(candidate, input_curves=np.zeros((len(record.inputs), 2)))
    if max(np.unique(own).size for own in record.inputs) > 2 and not candidate.shape.integrates:
        yield dataclasses.replace(candidate, output_curve=np.zeros(2))


class Search:
    """Fits each shape, and then curves, under one filter, and scores each on the `held` rows."""

    def __init__(self, record: Record, guesses: Floats, whitening: Filter, held: np.ndarray) -> None:
        self.record, self.guesses, self.held = record, guesses, held
        self.whole, self.part = Fitter(record, whitening), Fitter(record, whitening, ~held)
        self.found: dict[Shape, Solution] = {}
        self.tried: list[Tried] = []

    def fit(self, shape: Shape) -> Solution:
        blank = np.zeros((len(self.guesses), 0)), np.zeros(0)
        solutions = [self.whole.fit(Candidate(shape, own, *blank)) for own in _starts(shape, self.guesses, self.found)]
        self.found[shape] = min(solutions, key=lambda own: own.errors @ own.errors)
        return self.found[shape]

    def forward_error(self, solution: Solution) -> float:
        """Of a free run on the last rows, from a fit to the others. The level does not count."""
        late = _last_rows(self.record)
        run = Fitter(self.record, self.whole.whitening, ~late).fit(solution.candidate, 12).run
        return float(np.nanstd((self.record.output - run)[late]))

    def follows_drift(self, candidate: Candidate) -> bool:
        """As a zero does beside a pole that is as slow as the log is long."""
        poles = (np.abs(np.roots(candidate.shape.denominator(own))).min() for own in candidate.numbers)
        return bool(candidate.shape.zeros and min(poles) * self.record.output.size < 4)

    def _is_needed(self, solution: Solution, criterion: float) -> bool:
        """Where the rest is taken for drift, a model must be more likely than every simpler one, or fit far better."""
        candidate, squares = solution.candidate, solution.errors @ solution.errors
        if self.follows_drift(candidate):
            return False
        return self.whole.whitening is PLAIN or all(
            criterion < own.criterion or squares < 0.6 * own.solution.errors @ own.solution.errors
            for own in self.tried
            if own.solution.candidate.complexity < candidate.complexity and own.error < math.inf
        )

    def _score(self, solution: Solution) -> Tried:
        (noise, criterion), error = _leftover(self.record, solution), math.inf
        if self._is_needed(solution, criterion):
            errors = self.whole.filtered((self.record.output - self.part.fit(solution.candidate, 12).run)[None])[0]
            error = float(np.mean(errors[self.held[self.whole.rows]] ** 2)) + 1e-14
        cost = math.log(error) + solution.candidate.complexity * (PER_NUMBER / self.held.sum() + 0.002)
        return Tried(cost, error, criterion, solution, noise)

    def _leader(self) -> Tried:
        needed = (own for own in self.tried if self._is_needed(own.solution, own.criterion))
        return min(needed, key=lambda own: own.cost)

    def best(self) -> Tried:
        most = min(MOST_NUMBERS, self.whole.rows.size / 5) / len(self.guesses)
        for shape in [ONE_LAG, *(own for own in SHAPES if own is not ONE_LAG)]:
            promising = shape is not FOURTH_ORDER or self._leader().solution is self.found.get(THIRD_ORDER)
            if shape is ONE_LAG or (shape.size + shape.zeros + 1 <= most and promising):
                self.tried.append(self._score(self.fit(shape)))
        linear = self._leader()
        curved = [self._score(self.whole.fit(own)) for own in _with_curves(linear.solution.candidate, self.record)]
        self.tried += [
            own
            for own in curved
            if own.error < CLEARLY**2 * linear.error
            and self.forward_error(own.solution) < CLEARLY * self.forward_error(linear.solution)
        ]
        return self._leader()


def _last_rows(record: Record) -> np.ndarray:
    return np.arange(record.output.size) >= np.quantile(np.flatnonzero(~np.isnan(record.output)), 0.7)


def choose_model(record: Record, guesses: Floats, closed: bool) -> Chosen:
    """What a model leaves is first taken for noise and drift. If much is left, it may be the model's own fault, and
    then a plain fit, which must explain slow movements too, runs clearly better on the last rows."""
    rows, known = record.output.size, np.flatnonzero(~np.isnan(record.output))
    held = np.zeros(rows, bool)
    held[known] = (np.arange(known.size) * min(BLOCKS, known.size // 2) // known.size) % 3 == 1
    pole = math.exp(-1 / min(2 * guesses.sum(axis=1).max() + 2, rows / 10))
    rough = Search(record, guesses, (np.array([1.0, -1.0]), np.array([1.0, -pole])), held)
    firsts = [rough.fit(shape) for shape in (ONE_LAG, TWO_POLES, WITH_ZERO, LAGGED_INTEGRATOR)]
    whitening = _high_pass(record, min(firsts[2:], key=lambda own: _leftover(record, own)[1]), closed)
    search = Search(record, guesses, whitening, held)
    best = search.best()
    if not closed and np.nanvar(record.output - best.solution.run) > MUCH_LEFT * best.noise.white * record.stride:
        plain = Search(record, guesses, PLAIN, _last_rows(record))
        other, first = plain.best(), best.solution.candidate
        margin = (
            0.4
            if first.shape.integrates
            else CLEARLY ** (2 * np.sign(other.solution.candidate.complexity - first.complexity + 0.5))
        )
        if plain.forward_error(other.solution) < margin * search.forward_error(best.solution):
            search, best = plain, other
    solution, tried = best.solution, search.tried
    rivals = [
        own.solution
        for own in tried
        if own.solution.candidate.shape.integrates == solution.candidate.shape.integrates
        and own is not best
        and not search.follows_drift(own.solution.candidate)
        and own.criterion < best.criterion + RIVALRY
    ]
    errors = {name_of(own.solution.candidate): math.sqrt(own.error) for own in tried if own.error < math.inf}
    return Chosen(solution, _covariance(search.whole, solution, best.noise), best.noise, rivals, errors)


def name_of(candidate: Candidate) -> str:
    curves = " after a curve" * bool(candidate.input_curves.size) + ", then a curve" * bool(candidate.output_curve.size)
    return candidate.shape.name + curves


def _covariance(fitter: Fitter, solution: Solution, noise: Leftover) -> Floats:
    """A sandwich, with the leftover's own spectrum in the middle, so that correlated noise widens it as it should."""
    vector, count = solution.candidate.vector, solution.numerators.size
    slopes, moved = [], []
    for step in 1e-4 * np.eye(vector.size):
        nearby = fitter.solve(solution.candidate.with_vector(vector + step))
        slopes.append((solution.errors - nearby.errors) / 1e-4)
        moved.append((nearby.numerators - solution.numerators).ravel() / 1e-4)
    jacobian = np.vstack([slopes, solution.columns])
    size = np.linalg.norm(jacobian, axis=1) + 1e-150
    # A number that the data do not fix stays within about a factor of e, or as many rows as the plant is slow.
    prior = np.ones(vector.size)
    numbers = solution.candidate.numbers
    prior[: numbers.size : numbers.shape[1]] = (1 + np.abs(numbers[:, 0]) + np.exp(numbers[:, 1:2].sum(axis=1))) ** -2.0
    prior = np.pad(prior, (0, len(solution.columns))) * np.mean(solution.errors**2)
    inverse = np.linalg.inv(
        (jacobian @ jacobian.T + np.diag(prior)) / np.outer(size, size) + 1e-12 * np.eye(size.size)
    ) / np.outer(size, size)
    inverse = inverse[: vector.size + count]
    covariance = inverse * prior @ inverse.T * np.mean(solution.errors**2)
    for span in fitter.spans:
        covariance += noise.covariance(backwards(fitter.whitening, inverse @ jacobian[:, span]))
    units = np.divide(
        solution.numerators.ravel(), solution.weights[:count], out=np.ones(count), where=solution.weights[:count] != 0
    )
    change = np.block([[np.eye(vector.size), np.zeros((vector.size, count))], [np.transpose(moved), np.diag(units)]])
    return np.asarray(change @ covariance @ change.T)
