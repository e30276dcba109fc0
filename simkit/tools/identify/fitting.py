"""Fitting one output's paths and its noise together, by maximum likelihood.

Dead times, poles, valves and curves are searched for. Gains, zeros and first states enter linearly, and are solved for
at each trial (variable projection: Golub and Pereyra, 1973, with Kaufman's Jacobian, 1975).
"""

import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats
from simkit.methods.noise import Noise, Whitening, least_squares
from simkit.methods.process import Curve, Friction
from simkit.tools.identify.forms import STRAIGHT, CurveForm, Form
from simkit.tools.identify.records import Record

EARLIEST = -1.0  # rows: a dead time below zero is an output that answers within its row
LEAST_ERROR = 3e-4  # of the output's deviation: a closer fit is no evidence for a richer model
LONGEST_WAIT = 200  # samples' worth of time, past which a gap leaves the noise no less certain
NUDGE = 1e-4  # of a number's scale, for its derivative
SETTLED = 0.02  # in the log likelihood: the search stops when a step gains less
PLAY_SCALE = 0.06  # of an input's range: the backlash that may go unnoticed


@dataclass(frozen=True)
class Path:
    """A candidate for one input."""

    form: Form
    dead_time: float
    poles: tuple[float, ...]  # the form's numbers
    curve_form: CurveForm = STRAIGHT
    curve: tuple[float, ...] = ()
    stiction: float = 0.0  # slips make the errors jump, so it is found by a scan and then held
    play: tuple[float, ...] = ()  # with a valve: its backlash, and where in its band the stem begins

    @property
    def numbers(self) -> list[float]:
        return [self.dead_time, *self.poles, *self.curve, *self.play]

    def with_numbers(self, numbers: list[float]) -> "Path":
        poles, play = 1 + len(self.poles), len(numbers) - len(self.play)
        parts = tuple(numbers[1:poles]), self.curve_form, tuple(numbers[poles:play])
        return Path(self.form, numbers[0], *parts, self.stiction, tuple(numbers[play:]))

    @property
    def friction(self) -> Friction:
        return Friction(self.stiction, self.play[0] if self.play else 0.0)

    @property
    def time_scale(self) -> float:
        """Rows over which its dead time may be in doubt."""
        return 1 + 0.3 * abs(self.dead_time) + 0.1 * min(math.exp(self.poles[0]) if self.poles else 0.0, 300.0)


@dataclass(frozen=True)
class Candidate:
    paths: tuple[Path, ...]
    noise: Noise
    curve_form: CurveForm = STRAIGHT  # of the inverse of a curve at the output
    curve: tuple[float, ...] = ()
    shared_poles: bool = False  # all paths have the first one's

    @property
    def numbers(self) -> Floats:
        """Of the plant, without the noise."""
        return np.array([*itertools.chain(*(path.numbers for path in self.paths)), *self.curve])

    def with_numbers(self, numbers: Floats) -> "Candidate":
        """Any that follow the plant's are the noise's."""
        rest, paths = iter(numbers.tolist()), []
        for path in self.paths:
            paths.append(path.with_numbers(list(itertools.islice(rest, len(path.numbers)))))
        if self.shared_poles:
            paths = [dataclasses.replace(path, poles=paths[0].poles) for path in paths]
        curve, rest_of_noise = tuple(itertools.islice(rest, len(self.curve))), np.array(list(rest))
        noise = self.noise.with_numbers(rest_of_noise) if rest_of_noise.size else self.noise
        return Candidate(tuple(paths), noise, self.curve_form, curve, self.shared_poles)

    def with_path(self, k: int, **changes: Any) -> "Candidate":
        path = dataclasses.replace(self.paths[k], **changes)
        return dataclasses.replace(self, paths=(*self.paths[:k], path, *self.paths[k + 1 :]))


class Solution(NamedTuple):
    candidate: Candidate
    weights: Floats  # of the columns
    columns: Floats  # whitened: each path's sections, and then the first states
    errors: Floats  # whitened
    cost: float  # minus the log likelihood

    def places(self, k: int) -> slice:
        """Of a path's sections, among the columns."""
        counts = [len(path.form.sections(np.array(path.poles))) for path in self.candidate.paths[: k + 1]]
        return slice(sum(counts[:-1]), sum(counts))


class Fitter:
    """`left_out` flags rows that it does not see. With `instruments`, only what they explain of the errors counts."""

    def __init__(self, record: Record, left_out: np.ndarray | None = None, instruments: Floats | None = None) -> None:
        self.record, self.instruments = record, instruments
        self.rows = np.flatnonzero(~np.isnan(record.output) & (True if left_out is None else ~left_out))
        steps = np.diff(self.rows, prepend=0)
        self.spacing = max(float(np.median(steps)), 1.0)
        self.elapsed = np.clip(np.rint(steps / self.spacing), 1, LONGEST_WAIT).astype(np.int64)
        self.elapsed[np.diff(np.searchsorted(record.starts, self.rows, "right"), prepend=0) > 0] = 0
        self.samples = int(np.count_nonzero(self.elapsed))
        read = ~np.isnan(record.output) | (np.isnan(record.output).mean() > 0.5)  # a curve spans only what was seen
        seen = [own[read] if np.ptp(own[read]) else own for own in record.inputs]
        self.ranges = [(float(np.nanmin(own)), float(np.nanmax(own))) for own in (*seen, record.output)]
        segment = np.searchsorted(record.starts, np.arange(record.output.size), "right") - 1
        self._within = segment == np.arange(record.starts.size - 1)[:, None]
        self._unbalanced = not (
            record.at_rest and np.ptp(record.inputs[:, :2], axis=1).any()
        )  # or it is the step itself
        # A derivative moves one part at a time, so the others are kept.
        self.whitening = functools.lru_cache(8)(lambda noise: Whitening(noise, self.rows, self.elapsed))
        self._responses = functools.lru_cache(4 * len(record.inputs) + 8)(self._respond)

    def input_curve(self, path: Path, k: int) -> Curve | None:
        return path.curve_form.curve(np.array(path.curve), *self.ranges[k]) if path.curve else None

    def straightening(self, candidate: Candidate) -> Curve | None:
        return candidate.curve_form.curve(np.array(candidate.curve), *self.ranges[-1]) if candidate.curve else None

    def flow(self, path: Path, k: int) -> Floats:
        """An input, after its valve and its curve."""
        flow, curve = self.record.inputs[k], self.input_curve(path, k)
        flow = path.friction.stem(flow, self.record.starts, path.play[1]) if path.play else flow
        return curve(flow) if curve else flow

    def _respond(self, path: Path, k: int) -> tuple[list[Floats], list[Floats]]:
        """Each section's response to the input, and those to a first state that is not at rest."""
        starts, flow, sections = self.record.starts, self.flow(path, k), path.form.sections(np.array(path.poles))
        forced, free = [section.run(flow, path.dead_time, starts) for section in sections], []
        for section in sections * (k == 0 and not self.record.at_rest):
            if not section.lead and section.decay + section.inertia:
                free.append(section.run(0 * flow, 0.0, starts, kick=1.0))
                free += [np.diff(free[-1], append=2 * free[-1][-1] - free[-1][-2])] * (
                    section.decay * section.inertia > 0
                )
        if k == 0 and not self.record.at_rest:  # the input may have been moved just as a segment began
            moved = np.ones(flow.size)
            moved[starts[:-1]] = 0.0
            free.append(sections[0].run(moved, max(path.dead_time - 1, EARLIEST), starts))
        return forced, free

    def basis(self, candidate: Candidate) -> Floats:
        """(columns, rows). An integrator may be out of balance, which is a ramp. Only the first path, which is the
        strongest, may begin away from rest: several such starts could cancel each other, and mimic any slow path."""
        responses = [self._responses(path, k) for k, path in enumerate(candidate.paths)]
        free = list(responses[0][1])
        free += [np.arange(self.record.output.size) * 1.0] * (
            self._unbalanced and any(path.form.integrates for path in candidate.paths)
        )
        if len(self._within) > 1:
            free = [own * within for own in free for within in self._within]
        return np.array([*(own for path, _ in responses for own in path), *free]).reshape(-1, self.record.output.size)

    def target(self, candidate: Candidate) -> Floats:
        """The output, with any curve undone."""
        curve = self.straightening(candidate)
        return curve(self.record.output) if curve else self.record.output

    def whitened(self, candidate: Candidate, columns: Floats) -> Floats:
        """At the sampled rows, and in the output's own units, so that a curve cannot shrink the errors."""
        whitened, curve = self.whitening(candidate.noise)(columns), self.straightening(candidate)
        return whitened / curve.slope(self.record.output[self.rows]) if curve else whitened

    def residuals(self, candidate: Candidate, weights: Floats) -> Floats:
        """At every row."""
        return np.asarray(self.target(candidate) - weights @ self.basis(candidate))

    def seen(self, whitened: Floats) -> Floats:
        return whitened if self.instruments is None else whitened @ self.instruments.T

    def variance(self, errors: Floats) -> float:
        return float(errors @ errors) / max(self.samples, 1) + LEAST_ERROR**2

    def solve(self, candidate: Candidate, added: Floats | float = 0.0) -> Solution:
        """For the linear weights. `added` is whitened noise, for a bootstrap."""
        whitened = self.whitened(candidate, np.vstack([self.target(candidate), self.basis(candidate)]))
        target, columns = whitened[0], whitened[1:]
        weights = least_squares(self.seen(columns), self.seen(target + added))
        errors = target - weights @ columns
        return Solution(candidate, weights, columns, errors, self.samples / 2 * math.log(self.variance(errors)))

    def limits(self, candidate: Candidate) -> tuple[Floats, Floats, Floats]:
        """The low end, the high end and the scale of each of the plant's numbers."""
        longest, ends, scales = int(np.diff(self.record.starts).max()), [], []
        for path, sign, (low, high) in zip(candidate.paths, self.record.signs, self.ranges):
            own = [(EARLIEST if np.isnan(sign) else 0.0, longest / 2), *path.form.bounds(longest)]
            own += path.curve_form.bounds() + [(0.0, high - low), (-1.0, 1.0)] * bool(path.play)
            ends += own
            scales += [
                path.time_scale,
                *[1.0] * (len(own) - 1 - len(path.play)),
                *[PLAY_SCALE * (high - low), 1.0][: len(path.play)],
            ]
        ends += candidate.curve_form.bounds()
        low, high = np.reshape(ends, (-1, 2)).T
        return low, high, np.array(scales + [1.0] * len(candidate.curve))

    def slopes(self, solution: Solution, numbers: Floats, scales: Floats) -> Floats:
        """Of the errors, for a step of its scale in each number, once the linear weights have followed it."""
        candidate, weights, plant = solution.candidate, solution.weights, solution.candidate.numbers.size
        nudged = [candidate.with_numbers(numbers + step) for step in np.diag(NUDGE * scales)]
        left = self.residuals(candidate, weights)
        raw = [*(self.residuals(own, weights) for own in nudged[:plant]), *[left] * (len(nudged) - plant)]
        moved = [self.whitened(own, residuals[None]) for own, residuals in zip(nudged, raw)]
        slopes, columns = self.seen(np.vstack(moved) - solution.errors) / NUDGE, self.seen(solution.columns)
        return np.asarray(slopes - least_squares(columns, slopes) @ columns)

    def fit(self, start: Candidate, trials: int = 30, noise: bool = True, held: tuple[int, ...] = ()) -> Solution:
        """The plant's numbers but for those that are `held`, and the noise's too unless `noise` is false."""
        (low, high, scales), numbers = self.limits(start), start.numbers
        if noise and self.instruments is None:
            ends = start.noise.bounds(self.samples + 1)
            low, high = np.append(low, ends[:, 0]), np.append(high, ends[:, 1])
            numbers, scales = np.append(numbers, start.noise.numbers), np.append(scales, np.ones(len(ends)))
        first, free = np.clip(numbers, low + 2 * NUDGE * scales, high - 2 * NUDGE * scales), np.ones(low.size, bool)
        free[list(held)] = False

        def placed(steps: tuple[float, ...]) -> Floats:
            moved = first.copy()
            moved[free] += (np.array(steps) - 1) * scales[free]  # from 1, since the start sets the first trust radius
            return moved

        solved = functools.lru_cache(2)(lambda steps: self.solve(start.with_numbers(placed(steps))))
        ones = np.ones(free.sum())
        begun = solved(tuple(ones))
        if not ones.size:
            return begun
        size = math.sqrt(self.variance(begun.errors))
        floor = np.zeros((1, ones.size))
        found = optimize.least_squares(
            lambda x: np.append(self.seen(solved(tuple(x)).errors), LEAST_ERROR * math.sqrt(self.samples)) / size,
            ones,
            lambda x: np.vstack([self.slopes(solved(tuple(x)), placed(tuple(x)), scales)[free].T / size, floor]),
            (1 + ((low - first) / scales)[free], 1 + ((high - first) / scales)[free] - NUDGE),
            ftol=2 * SETTLED / (self.samples if self.instruments is None else len(self.instruments)),
            gtol=None,
            max_nfev=trials,
        )
        return solved(tuple(found.x))
