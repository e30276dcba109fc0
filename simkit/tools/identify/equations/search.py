"""Finding the best fit from rough guesses: short segments first, ever more tightly joined, from several starts."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from simkit.compiling.fields import Floats
from simkit.tools.identify.equations.problem import NUDGE, Data, Problem, Trial, minimised
from simkit.tools.identify.equations.shooting import Runner
from simkit.tools.identify.equations.unknowns import DEAD_TIME, OFF_BY, Unknowns
from simkit.tools.loops.feedback import deviation
from simkit.tools.loops.samples import bridged

TIGHTNESS = (1.0, 6.0, 40.0, 400.0)  # of the joins, stage by stage
ALIKE = 0.7  # the autocorrelation over a segment: an eighth of a cycle, in which no wrong frequency gets out of step
SHORTEST, FEWEST_SEGMENTS = 4, 10
MOST_STARTS, SCREENED = 16, 8  # and the random points from which each start is the best
CONFIRMED, SAME = 3, 1.01  # starts that must reach the best cost, and to within what factor
NEAR = 0.05  # in every coordinate: a start that comes so close to the best would end there
CLOSE_FIT, RIVAL = 0.12, 1.5  # more starts are tried if errors pass this share of a deviation, or a rival is so near
DOUBTFUL_STARTS = 8
WILD, NEIGHBOURS = 7.0, 15  # deviations from the median of so many readings
FINEST = 1e-4  # of an output's deviation: no error is taken to be less, or one exact output would rule the rest


class Found(NamedTuple):
    problem: Problem
    trial: Trial
    cost: float
    rivals: tuple[tuple[Floats, float], ...] = ()  # where other starts ended, and their costs over the best

    @property
    def errors(self) -> Floats:
        """The log less the model, by row and output."""
        return self.problem.data.outputs - self.problem.by_row(self.problem.run(self.trial)[0])


def wild(values: Floats) -> np.ndarray:
    """Flags readings that stand far from their neighbours, by more than the signal itself moves."""
    flags = np.zeros(values.shape, bool)
    for column, flagged in zip(values.T, flags.T):
        own = column[seen := np.isfinite(column)]
        if own.size > NEIGHBOURS:
            apart = np.abs(own - ndimage.median_filter(own, NEIGHBOURS, mode="mirror"))
            moves = ndimage.median_filter(np.abs(np.diff(own, prepend=own[1])), NEIGHBOURS, mode="mirror")
            flagged[seen] = apart > WILD * np.maximum(
                moves, max(deviation(np.diff(own)), np.quantile(apart, 0.8), 1e-300)
            )
    return flags


def persistence(errors: Floats) -> Floats:
    """Each output's autocorrelation from one reading to the next."""
    columns = [own[np.isfinite(own)] for own in errors.T]
    return np.array([own[1:] @ own[:-1] / (own @ own + 1e-300) for own in columns])


def _segment_length(data: Data) -> int:
    centred = bridged(data.outputs) - np.nanmean(data.outputs, axis=0)
    spectrum = np.abs(np.fft.rfft(centred, 2 * len(centred), axis=0)) ** 2
    alike = np.fft.irfft(spectrum, axis=0)[1 : len(centred)]
    lag = float(np.argmax((alike < ALIKE * alike[0]).any(axis=1)) + 1)
    return int(max(min(lag, len(centred) / FEWEST_SEGMENTS), SHORTEST / np.isfinite(data.outputs).mean()))


def _first_states(problem: Problem, coordinates: Floats) -> Floats:
    """The guessed state, changed as little as will give each segment's first readings."""
    guess = np.array([*problem.runner.equations.states.values()], float)
    sizes, values = (
        np.where(guess, np.abs(guess), 1.0),
        dict(zip(problem.unknowns.names, problem.unknowns.values(coordinates))),
    )
    nudged = guess + NUDGE * sizes * np.eye(guess.size + 1, guess.size)
    outputs = problem.runner.run(values, problem.data.flows, np.tile([0, 0, 1], (len(nudged), 1)), nudged)[0][:, 0]
    slopes = np.nan_to_num((outputs[:-1] - outputs[-1]) / NUDGE / problem.scales, posinf=0.0, neginf=0.0)
    gaps = np.nan_to_num((bridged(problem.data.outputs)[problem.rows[:, 1]] - outputs[-1]) / problem.scales)
    return np.asarray(guess + sizes * (gaps @ np.linalg.pinv(slopes, 1e-6)))


def _starts(problem: Problem) -> Iterator[Floats]:
    """The guesses, and then points around them. One that is zero says nothing of a size, and is varied in its
    bounds."""
    unknowns, random = problem.unknowns, np.random.default_rng(0)
    yield from [unknowns.coordinates(unknowns.guesses)] * 2
    bounded = (unknowns.guesses == 0) & np.isfinite(unknowns.high - unknowns.low)
    firsts = _first_states(problem, unknowns.coordinates(unknowns.guesses))
    while True:
        shares = random.random((SCREENED, bounded.size))
        within = problem.ends[0] + shares * (problem.ends[1] - problem.ends[0])
        points = np.where(bounded, within, unknowns.coordinates(unknowns.guesses * OFF_BY ** (2 * shares - 1)))
        problem.ties[:] = 0.0
        yield min(points, key=lambda own: problem.cost(problem.residuals(Trial(own, firsts))))


def _from(start: Floats, short: Problem, whole: Problem, in_segments: bool, best: Found | None) -> Found:
    """It ends with a free run, unless the plant is too unstable for one."""
    if not in_segments:
        return Found(whole, *minimised(whole, Trial(start, _first_states(whole, start)), 40, 1e-3))
    trial = Trial(start, _first_states(short, start))
    for tightness in TIGHTNESS:
        short.tie(trial, tightness)
        trial, cost = minimised(short, trial, 25, 2e-2)
        if best and np.abs(trial.coordinates - best.trial.coordinates).max() < NEAR:
            return best
        if best and cost > RIVAL * best.cost:  # tighter joins only cost more
            return Found(short, trial, cost)
        joined = Trial(trial.coordinates, trial.firsts[short.rows[:, 0] == short.rows[:, 1]])
        if whole.cost(whole.residuals(joined)) < 2 * cost:
            break
    free = Found(whole, *minimised(whole, joined, 40, 1e-3))
    return free if free.cost < 2 * cost else Found(short, *minimised(short, trial, 40, 1e-3))


def polished(found: Found, readings: Floats) -> Found:
    """On all the readings that the fit does not show to be wild, with each output weighed by its own errors."""
    problem, trial = found.problem, found.trial
    errors = readings - problem.by_row(problem.run(trial)[0])
    data = problem.data._replace(outputs=np.where(wild(errors), np.nan, readings))
    problem = Problem(problem.runner, problem.unknowns, data, problem.readings.shape[1])
    for _ in range(1 + (readings.shape[1] > 1)):
        relative = np.sqrt(np.nanmean(Found(problem, trial, 0.0).errors ** 2, axis=0)) / problem.scales
        relative = np.clip(np.nan_to_num(relative, nan=1.0), FINEST, 1.0)
        problem.weights = relative.min() / relative
        if problem.joined.any():
            problem.tie(trial, TIGHTNESS[-1])
        trial, cost = minimised(problem, trial, 60, 1e-5)
    return Found(problem, trial, cost)


def _in_whole_ticks(found: Found) -> Found:
    """A discrete plant's dead time is rounded, and the rest are fitted to that."""
    problem, dt = found.problem, found.problem.runner.dt
    delay = np.array([name == DEAD_TIME for name in problem.unknowns.names])
    if problem.runner.equations.updates is None or not delay.any():
        return found
    values, ends = problem.unknowns.values(found.trial.coordinates), problem.ends
    at = problem.unknowns.coordinates(np.where(delay, np.round(values / dt) * dt, values))
    problem.ends = np.where(delay, at, ends[0]), np.where(delay, at, ends[1])
    found = Found(problem, *minimised(problem, Trial(at, found.trial.firsts), 60, 1e-7))
    problem.ends = ends
    return found


def searched_enough(costs: Floats) -> bool:
    """From the mean square error at which each start ended, over the outputs' variance."""
    ratios = costs / (costs.min() + 1e-300)
    doubtful = costs.min() > CLOSE_FIT**2 or ((ratios > SAME) & (ratios < RIVAL)).any()
    confirmed = (ratios <= SAME).sum() >= CONFIRMED and costs.size >= DOUBTFUL_STARTS * doubtful
    return bool(confirmed or costs.min() < FINEST**2)


def best_fit(runner: Runner, unknowns: Unknowns, data: Data) -> Found:
    flagged, found, best = wild(data.outputs), list[Found](), None
    flagged[[span.start for span in data.spans]] = False  # a first state may be far from where a fast one settles
    tame = data._replace(outputs=np.where(flagged, np.nan, data.outputs))
    short, whole = (Problem(runner, unknowns, tame, length) for length in (_segment_length(tame), len(data.outputs)))
    for count, start in enumerate(itertools.islice(_starts(short), MOST_STARTS), 1):
        found.append(_from(start, short, whole, count % 4 != 2, best))
        best = min(found, key=lambda own: own.cost)
        if searched_enough(np.array([own.cost for own in found]) / short.seen.sum()):
            break
    assert best
    # Starts that agree may share a side. A twin optimum, as of two lags in series, is likeliest on the guesses' other.
    # A value that has crossed zero stays, since its mirror image would be many times too large.
    guessed, fitted = unknowns.coordinates(unknowns.guesses), best.trial.coordinates
    mirrored = np.clip(np.where(guessed * fitted < 0, fitted, 2 * guessed - fitted), *short.ends)
    found.append(_from(mirrored, short, whole, True, best))
    best = min(best, found[-1], key=lambda own: own.cost * (1.0 if own is best else SAME))
    rivals = [(own.trial.coordinates, own.cost / (best.cost + 1e-300)) for own in found if own.problem is best.problem]
    return _in_whole_ticks(polished(best, data.outputs))._replace(rivals=tuple(rivals))
