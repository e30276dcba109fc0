"""Finding the best fit from rough guesses: short segments first, ever more tightly joined, from several starts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.signals.spikes import spikes
from simkit.tools.identify.equations.minimising import minimised
from simkit.tools.identify.equations.problem import NUDGE, Data, Evaluation, Problem, Trial
from simkit.tools.identify.equations.shooting import ROUGH_TOLERANCE, Runner
from simkit.tools.identify.equations.unknowns import DEAD_TIME, OFF_BY, Unknowns
from simkit.tools.loops.samples import bridged

TIGHTNESS = (1.0, 6.0, 40.0, 400.0)  # of the joins, stage by stage
ALIKE = 0.7  # the autocorrelation over a segment: an eighth of a cycle, in which no wrong frequency gets out of step
SHORTEST_SEGMENT = 4  # readings
FEWEST_SEGMENTS = 10
MOST_STARTS = 16
SCREENED = 8  # random points, of which each later start is the best
FREE_RUN_EVERY = 4  # starts: one of them skips the segments, whose states can hide a wrong value
CONFIRMED = 3  # starts that must reach the best cost
SAME = 1.01  # the factor within which they must reach it
NEAR = 0.2  # in every coordinate: a start that comes so close to the best would end there
CLOSE_FIT = 0.12  # of an output's deviation: larger errors call for more starts
RIVAL = 1.5  # a factor on the best cost: so does another optimum within it
DOUBTFUL_STARTS = 8
HOPELESS_STEPS = 20  # a start that would need more at its present pace, to rival the best, is dropped
JOINED = 2.0  # a factor on the segments' cost, within which a free run can take over
FINEST = 1e-4  # of an output's deviation: no error is taken to be less, or one exact output would rule the rest


class Rival(NamedTuple):
    """Where another start ended."""

    coordinates: Floats
    cost_ratio: float  # over the best


class Found(NamedTuple):
    problem: Problem
    best: Evaluation
    rivals: tuple[Rival, ...] = ()

    @property
    def trial(self) -> Trial:
        return self.best.trial

    @property
    def cost(self) -> float:
        return self.best.cost

    @property
    def outputs(self) -> Floats:
        """The model's, by row and output."""
        return self.problem.by_row(self.best.run.outputs)

    @property
    def errors(self) -> Floats:
        """The log less the model, by row and output."""
        return self.problem.data.outputs - self.outputs


def persistence(errors: Floats) -> Floats:
    """Return each output's autocorrelation from one reading to the next."""
    columns = [column[np.isfinite(column)] for column in errors.T]
    return np.array([column[1:] @ column[:-1] / (column @ column + 1e-300) for column in columns])


def independent_errors(errors: Floats) -> Floats:
    """Return how many independent errors each output's are worth."""
    correlations = np.clip(persistence(errors), 0, 1)
    return np.asarray(np.isfinite(errors).sum(axis=0) * (1 - correlations) / (1 + correlations))


def _segment_length(readings: Floats) -> int:
    """Return the rows over which the outputs stay alike. The `readings` have a value in every row."""
    centred = readings - readings.mean(axis=0)
    spectrum = np.abs(np.fft.rfft(centred, 2 * len(centred), axis=0)) ** 2
    covariances = np.fft.irfft(spectrum, axis=0)[1 : len(centred)]
    lag = int(np.argmax((covariances < ALIKE * covariances[0]).any(axis=1))) + 1
    return min(lag, len(centred) // FEWEST_SEGMENTS)


def _joined_tightly(problem: Problem, at: Evaluation) -> Evaluation:
    """Converge at each tightness in turn. Tight joins make a narrow valley, along which a search can only crawl."""
    for tightness in TIGHTNESS:
        at = minimised(problem, problem.tied(at, tightness), 25, 1e-4)
    return at


class _Search:
    """The same log in short segments and whole, and where each start has ended."""

    def __init__(self, runner: Runner, unknowns: Unknowns, data: Data) -> None:
        self.unknowns = unknowns
        self.readings = bridged(data.outputs)
        length = max(_segment_length(self.readings), int(SHORTEST_SEGMENT / np.isfinite(data.outputs).mean()))
        self.short = Problem(runner, unknowns, data, length)
        self.whole = Problem(runner, unknowns, data, len(data.outputs))
        self.guessed = unknowns.coordinates(unknowns.guesses)
        self.ends: list[Found] = []
        self.best: Found | None = None

    def first_trial(self, problem: Problem, coordinates: Floats) -> Trial:
        """Return a trial with the guessed state, changed as little as will give each segment's first readings."""
        guess = np.array(list(problem.runner.equations.states.values()), float)
        sizes = np.where(guess, np.abs(guess), 1.0)
        nudged = guess + NUDGE * sizes * np.eye(guess.size + 1, guess.size)  # the last is the guess itself
        first_row = np.tile([0, 0, 1], (len(nudged), 1))
        outputs = problem.runner.run(problem.parameters(coordinates), problem.data.flows, first_row, nudged).outputs[
            :, 0
        ]
        slopes = np.nan_to_num((outputs[:-1] - outputs[-1]) / NUDGE / problem.scales, posinf=0.0, neginf=0.0)
        gaps = np.nan_to_num((self.readings[problem.rows[:, 1]] - outputs[-1]) / problem.scales)
        return Trial(coordinates, guess + sizes * (gaps @ np.linalg.pinv(slopes, 1e-6)))

    def random_starts(self) -> Iterator[Floats]:
        """Yield points around the guesses. One that is zero says nothing of a size, and is varied in its bounds."""
        random = np.random.default_rng(0)
        unknowns = self.unknowns
        low, high = self.short.ends
        is_sizeless = (unknowns.guesses == 0) & np.isfinite(unknowns.high - unknowns.low)
        firsts = self.first_trial(self.short, self.guessed).firsts
        while True:
            shares = random.random((SCREENED, is_sizeless.size))
            around_guesses = unknowns.coordinates(unknowns.guesses * OFF_BY ** (2 * shares - 1))
            points = np.where(is_sizeless, low + shares * (high - low), around_guesses)
            self.short.ties[:] = 0.0
            yield min(points, key=lambda point: self.short.evaluate(Trial(point, firsts)).cost)

    def mirrored_start(self) -> Floats:
        """Return the point that is as far from the guesses as the best fit is, on their other side.

        Starts that agree may share a side. A twin optimum, as of two lags in series, is likeliest on the other. A value
        that has crossed zero stays, since its mirror image would be many times too large.
        """
        assert self.best
        fitted = self.best.trial.coordinates
        return np.clip(np.where(self.guessed * fitted < 0, fitted, 2 * self.guessed - fitted), *self.short.ends)

    def _is_near_best(self, at: Evaluation) -> bool:
        return self.best is not None and bool(np.abs(at.trial.coordinates - self.best.trial.coordinates).max() < NEAR)

    def _is_pointless(self, at: Evaluation, cost_before: float) -> bool:
        """Return whether a start is about to repeat the best one, or is falling too slowly ever to rival it."""
        if self.best is None:
            return False
        reachable_cost = at.cost * (at.cost / cost_before) ** HOPELESS_STEPS
        return reachable_cost > RIVAL * self.best.cost or self._is_near_best(at)

    def _by_free_run(self, start: Evaluation) -> Found:
        ended = minimised(self.whole, start, 40, 1e-3, self._is_pointless)
        return self.best if self.best and self._is_near_best(ended) else Found(self.whole, ended)

    def _by_segments(self, coordinates: Floats) -> Found:
        """It ends with a free run, unless the plant is too unstable for one."""
        short = self.short
        at = short.evaluate(self.first_trial(short, coordinates))
        for tightness in TIGHTNESS:
            at = minimised(short, short.tied(at, tightness), 25, 2e-2, self._is_pointless)
            if self.best and self._is_near_best(at):
                return self.best
            if self.best and at.cost > RIVAL * self.best.cost:  # tighter joins only cost more
                return Found(short, at)
            joined = self.whole.evaluate(Trial(at.trial.coordinates, at.trial.firsts[short.begins_recording]))
            if joined.cost < JOINED * at.cost:
                break
        free = self._by_free_run(joined)
        return free if free.cost < JOINED * at.cost else Found(short, _joined_tightly(short, at))

    def start_from(self, coordinates: Floats, in_segments: bool = True, handicap: float = 1.0) -> None:
        """Search from one start. It becomes the best if its cost, times the `handicap`, is the lowest."""
        if in_segments:
            found = self._by_segments(coordinates)
        else:
            found = self._by_free_run(self.whole.evaluate(self.first_trial(self.whole, coordinates)))
        self.ends.append(found)
        if self.best is None or found.cost * handicap < self.best.cost:
            self.best = found

    def run(self) -> Found:
        self.start_from(self.guessed)
        self.start_from(self.guessed, in_segments=False)
        mirrored = self.mirrored_start()
        self.start_from(mirrored, handicap=SAME)
        random_starts = self.random_starts()
        while len(self.ends) < MOST_STARTS:
            if searched_enough(np.array([found.cost for found in self.ends]) / self.short.seen.sum()):
                break
            self.start_from(next(random_starts), in_segments=len(self.ends) % FREE_RUN_EVERY != 1)
        if np.abs(self.mirrored_start() - mirrored).max() > NEAR:
            self.start_from(self.mirrored_start(), handicap=SAME)

        best = self.best
        assert best
        comparable = [found for found in self.ends if found.problem is best.problem]
        rivals = [Rival(found.trial.coordinates, found.cost / (best.cost + 1e-300)) for found in comparable]
        return best._replace(rivals=tuple(rivals))


def searched_enough(costs: Floats) -> bool:
    """Decide from the mean square error at which each start ended, over the outputs' variance."""
    if costs.min() < FINEST**2:
        return True
    ratios = costs / costs.min()
    is_doubtful = costs.min() > CLOSE_FIT**2 or ((ratios > SAME) & (ratios < RIVAL)).any()
    if is_doubtful and costs.size < DOUBTFUL_STARTS:
        return False
    return bool(np.count_nonzero(ratios <= SAME) >= CONFIRMED)


def polished(found: Found, runner: Runner, data: Data) -> Found:
    """Fit again, to all the readings that the fit does not show to be wild, with each output weighed by its errors."""
    tame = data._replace(outputs=np.where(spikes(data.outputs - found.outputs), np.nan, data.outputs))
    problem = Problem(runner, found.problem.unknowns, tame, found.problem.length)
    at = problem.evaluate(found.trial)
    for _ in range(1 if problem.scales.size == 1 else 2):
        relative_errors = np.sqrt(np.nanmean(Found(problem, at).errors ** 2, axis=0)) / problem.scales
        relative_errors = np.clip(np.nan_to_num(relative_errors, nan=1.0), FINEST, 1.0)
        problem.weights = relative_errors.min() / relative_errors
        if problem.joined.any():
            at = _joined_tightly(problem, at)
        at = minimised(problem, problem.evaluate(at.trial, at.run), 60, 1e-5)
    return Found(problem, at, found.rivals)


def _in_whole_ticks(found: Found) -> Found:
    """Round a discrete plant's dead time, and fit the rest to that."""
    problem = found.problem
    unknowns = problem.unknowns
    if problem.runner.equations.updates is None or DEAD_TIME not in unknowns.names:
        return found
    is_delay = np.array([name == DEAD_TIME for name in unknowns.names])
    values = unknowns.values(found.trial.coordinates)
    dt = problem.runner.dt
    coordinates = unknowns.coordinates(np.where(is_delay, np.round(values / dt) * dt, values))
    low, high = problem.ends
    problem.ends = np.where(is_delay, coordinates, low), np.where(is_delay, coordinates, high)
    best = minimised(problem, problem.evaluate(Trial(coordinates, found.trial.firsts)), 60, 1e-7)
    problem.ends = low, high
    return found._replace(best=best)


def best_fit(runner: Runner, unknowns: Unknowns, data: Data) -> Found:
    """Search roughly for the best valley, and then find its bottom exactly."""
    is_wild = spikes(data.outputs)
    is_wild[[span.start for span in data.spans]] = False  # a first state may be far from where a fast one settles
    tame = data._replace(outputs=np.where(is_wild, np.nan, data.outputs))
    rough = _Search(runner.changed(tolerance=ROUGH_TOLERANCE), unknowns, tame).run()
    return _in_whole_ticks(polished(rough, runner, data))
