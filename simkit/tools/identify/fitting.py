"""Fitting one output's paths and its noise together, by maximum likelihood.

Dead times, poles, valves and curves are searched for. Gains, zeros and first states enter linearly, and are solved for
at each trial (variable projection: Golub and Pereyra, 1973, with Kaufman's Jacobian, 1975). Each segment has first
states of its own, which are projected out within it, so the cost does not grow with the number of segments.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.compiling.properties import cached_property
from simkit.methods.kalman import dot
from simkit.methods.noise import Noise, Whitening, least_squares
from simkit.methods.process import Curve, Friction, Section
from simkit.tools.identify.forms import STRAIGHT, CurveForm, Form
from simkit.tools.identify.records import Record, stitched

EARLIEST = -1.0  # rows: a dead time below zero is an output that answers within its row
LEAST_ERROR = 3e-4  # of the output's deviation: a closer fit is no evidence for a richer model
LONGEST_WAIT = 200  # samples' worth of time, past which a gap leaves the noise no less certain
NUDGE = 1e-4  # of a number's scale, for its derivative
SETTLED = 0.02  # in the log likelihood: the search stops when a step gains less
PLAY_SCALE = 0.06  # of an input's range: the backlash that may go unnoticed
DEPENDENT = 1e-12  # of its sum of squares: a first state that keeps less only repeats the others
RESTING_SAMPLES = 8  # before the first move, that are enough to show an integrator's drift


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
        """Those that the search moves."""
        return [self.dead_time, *self.poles, *self.curve, *self.play]

    def with_numbers(self, numbers: list[float]) -> "Path":
        curve_start = 1 + len(self.poles)
        play_start = curve_start + len(self.curve)
        return Path(
            form=self.form,
            dead_time=numbers[0],
            poles=tuple(numbers[1:curve_start]),
            curve_form=self.curve_form,
            curve=tuple(numbers[curve_start:play_start]),
            stiction=self.stiction,
            play=tuple(numbers[play_start:]),
        )

    @cached_property
    def sections(self) -> list[Section]:
        return self.form.sections(self.poles)

    @property
    def friction(self) -> Friction:
        return Friction(self.stiction, self.play[0] if self.play else 0.0)

    @property
    def longest_lag(self) -> float:
        return self.form.longest_lag(self.poles)

    @property
    def dead_time_scale(self) -> float:
        """Rows over which its dead time may be in doubt."""
        first_lag = math.exp(self.poles[0]) if self.poles else 0.0
        return 1 + 0.3 * abs(self.dead_time) + 0.1 * min(first_lag, 300.0)


class PathChanges(TypedDict, total=False):
    """New values for some fields of a `Path`."""

    form: Form
    dead_time: float
    poles: tuple[float, ...]
    curve_form: CurveForm
    curve: tuple[float, ...]
    stiction: float
    play: tuple[float, ...]


@dataclass(frozen=True)
class Candidate:
    """A model of one output, but for the weights that least squares gives."""

    paths: tuple[Path, ...]
    noise: Noise
    curve_form: CurveForm = STRAIGHT  # of the inverse of a curve at the output
    curve: tuple[float, ...] = ()
    shared_poles: bool = False  # all paths have the first one's

    @property
    def numbers(self) -> Floats:
        """Those of the plant, without the noise's."""
        of_paths = [number for path in self.paths for number in path.numbers]
        return np.array([*of_paths, *self.curve])

    @property
    def integrators(self) -> int:
        return max(path.form.integrators for path in self.paths)

    def with_numbers(self, numbers: Floats) -> "Candidate":
        """Return it with other numbers. Any that follow the plant's are the noise's."""
        values = numbers.tolist()
        paths = []
        start = 0
        for path in self.paths:
            stop = start + len(path.numbers)
            paths.append(path.with_numbers(values[start:stop]))
            start = stop
        if self.shared_poles:
            paths = [dataclasses.replace(path, poles=paths[0].poles) for path in paths]
        stop = start + len(self.curve)
        noise = self.noise.with_numbers(numbers[stop:]) if stop < len(values) else self.noise
        return Candidate(tuple(paths), noise, self.curve_form, tuple(values[start:stop]), self.shared_poles)

    def with_path(self, k: int, path: Path) -> "Candidate":
        return dataclasses.replace(self, paths=(*self.paths[:k], path, *self.paths[k + 1 :]))

    def with_changed_path(self, k: int, **changes: Unpack[PathChanges]) -> "Candidate":
        return self.with_path(k, dataclasses.replace(self.paths[k], **changes))

    def with_noise(self, noise: Noise) -> "Candidate":
        return dataclasses.replace(self, noise=noise)

    def columns_of(self, k: int) -> slice:
        """Return the slice of a solution's columns and weights that belongs to path k."""
        start = sum(len(path.sections) for path in self.paths[:k])
        return slice(start, start + len(self.paths[k].sections))


class Solution(NamedTuple):
    """A candidate with its weights. Whitened arrays have a value for each sample, and not for each row."""

    candidate: Candidate
    weights: Floats  # of the paths' sections
    state_weights: Floats  # (segments, first states)
    columns: Floats  # whitened: each section's response, less what the first states could explain
    states: Floats  # whitened: the responses to the first states, orthogonal within each segment
    errors: Floats  # whitened
    cost: float  # minus the log likelihood


class Limits(NamedTuple):
    """For each of a candidate's numbers."""

    low: Floats
    high: Floats
    scales: Floats  # the size of a large step


@kernel
def _project_out(columns: Floats, floors: Floats, starts: Ints, weights: Floats) -> None:
    """Modified Gram-Schmidt within each segment, by the first `floors.size` columns.

    `weights[segment, i]` becomes the combination of those columns, as they were given, that was added to column i.
    """
    for segment in range(starts.size - 1):
        start = starts[segment]
        stop = starts[segment + 1]
        for j in range(floors.size):
            weights[segment, j, j] = 1.0
            pivot = columns[j, start:stop]
            square = dot(pivot, pivot)
            if square <= floors[j]:
                for sample in range(pivot.size):
                    pivot[sample] = 0.0
                continue
            for i in range(j + 1, len(columns)):
                column = columns[i, start:stop]
                share = dot(pivot, column) / square
                for sample in range(pivot.size):
                    column[sample] -= share * pivot[sample]
                for state in range(j + 1):
                    weights[segment, i, state] -= share * weights[segment, j, state]


class Fitter:
    """The likelihood of candidates on one record, and its maximisation.

    Parameters
    ----------
    record
        With centred and scaled signals.
    left_out
        Flags rows that it does not see.
    instruments
        Orthonormal rows, with a value for each sample. Only what they explain of the errors then counts.
    """

    def __init__(self, record: Record, left_out: np.ndarray | None = None, instruments: Floats | None = None) -> None:
        self.record = record
        self.instruments = instruments
        is_sampled = ~np.isnan(record.output)
        self.rows = np.flatnonzero(is_sampled if left_out is None else is_sampled & ~left_out)
        self.sample_starts = np.searchsorted(self.rows, record.starts)
        self.segment_of_row = record.segment_of_row
        self.segment_of_sample = self.segment_of_row[self.rows]

        steps = np.diff(self.rows, prepend=0)
        self.spacing = max(float(np.median(steps)), 1.0)  # rows between samples
        self.elapsed = np.clip(np.rint(steps / self.spacing), 1, LONGEST_WAIT).astype(np.int64)
        self.elapsed[np.diff(self.segment_of_sample, prepend=-1) > 0] = 0
        self.samples = int(np.count_nonzero(self.elapsed))

        # A curve spans only what was seen, unless the output is read too seldom to say.
        seen_rows = is_sampled if is_sampled.mean() >= 0.5 else np.ones_like(is_sampled)
        seen = [values[seen_rows] if np.ptp(values[seen_rows]) else values for values in record.inputs]
        self.ranges = [(float(np.nanmin(values)), float(np.nanmax(values))) for values in (*seen, record.output)]

        self._rows_into_segment = np.arange(record.output.size, dtype=float) - record.starts[self.segment_of_row]
        self._start_caches()

    def _start_caches(self) -> None:
        """A derivative moves one part at a time, so the others are kept."""
        self.whitening = functools.lru_cache(8)(self._new_whitening)
        self._forced = functools.lru_cache(4 * len(self.record.inputs) + 8)(self._forced_responses)
        self._free = functools.lru_cache(8)(self._free_responses)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("whitening", "_forced", "_free")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._start_caches()

    def _new_whitening(self, noise: Noise) -> Whitening:
        whitening = Whitening(noise, self.rows, self.elapsed)
        if self.record.segment_weights is not None:
            whitening.gains[:, 3] *= self.record.segment_weights[self.segment_of_sample]
        return whitening

    def input_curve(self, path: Path, k: int) -> Curve | None:
        return path.curve_form.curve(np.array(path.curve), *self.ranges[k]) if path.curve else None

    def straightening(self, candidate: Candidate) -> Curve | None:
        """Return the inverse of the curve at the output, if there is one."""
        return candidate.curve_form.curve(np.array(candidate.curve), *self.ranges[-1]) if candidate.curve else None

    def flow(self, path: Path, k: int) -> Floats:
        """Return input k after its valve and its curve."""
        flow = self.record.inputs[k]
        if path.play:
            flow = path.friction.stem(flow, self.record.starts, offset=path.play[1])
        curve = self.input_curve(path, k)
        return curve(flow) if curve else flow

    def _forced_responses(self, path: Path, k: int) -> list[Floats]:
        flow = self.flow(path, k)
        return [section.run(flow, path.dead_time, self.record.starts) for section in path.sections]

    def _free_responses(self, form: Form, poles: tuple[float, ...], dead_time: float, integrators: int) -> Floats:
        record = self.record
        rows = record.output.size
        responses = []
        if record.resting_segments < record.starts.size - 1:
            sections = form.sections(poles)
            for section in sections:
                if section.lead or section.integrates_twice or not (section.decay or section.inertia):
                    continue
                kicked = section.run(np.zeros(rows), 0.0, record.starts, kick=1.0)
                responses.append(kicked)
                if section.decay and section.inertia:
                    responses.append(self._rate_of_change(kicked))
            # The input may have been moved just as a segment began.
            step = np.minimum(self._rows_into_segment, 1.0)
            responses.append(sections[0].run(step, max(dead_time - 1, EARLIEST), record.starts))
        resting_rows = record.starts[record.resting_segments]
        for response in responses:
            response[:resting_rows] = 0.0

        # An integrator that is out of balance drifts. If it is stepped from rest at once, no drift can be seen.
        is_stepped_at_once = record.resting_segments and np.ptp(record.inputs[:, :RESTING_SAMPLES], axis=1).any()
        for power in range(1, integrators + 1):
            drift = self._rows_into_segment**power
            if is_stepped_at_once:
                drift[: record.starts[1]] = 0.0
            responses.append(drift)
        return np.array(responses).reshape(-1, rows)

    def _rate_of_change(self, values: Floats) -> Floats:
        changes = np.diff(values, append=values[-1])
        last_rows = self.record.starts[1:] - 1
        changes[last_rows] = changes[last_rows - 1]
        return changes

    def forced_responses(self, candidate: Candidate) -> Floats:
        """Return (sections, rows): the response of each section of each path to its input."""
        return np.array([response for k, path in enumerate(candidate.paths) for response in self._forced(path, k)])

    def free_responses(self, candidate: Candidate) -> Floats:
        """Return (first states, rows): what a segment's output may do because it does not begin at rest.

        Only the first path, which is the strongest, has first states. Several could cancel each other, and mimic any
        slow path.
        """
        path = candidate.paths[0]
        return self._free(path.form, path.poles, path.dead_time, candidate.integrators)

    def target(self, candidate: Candidate) -> Floats:
        """Return the output, with any curve undone."""
        curve = self.straightening(candidate)
        return curve(self.record.output) if curve else self.record.output

    def whitened(self, candidate: Candidate, columns: Floats) -> Floats:
        """Whiten (columns, rows), in the output's own units, so that a curve cannot shrink the errors."""
        whitened = self.whitening(candidate.noise)(columns)
        curve = self.straightening(candidate)
        return whitened / curve.slope(self.record.output[self.rows]) if curve else whitened

    def _project_out_states(self, columns: Floats, count: int) -> Floats:
        """Remove the first `count` whitened columns from the rest, in place, and return the weights that did so."""
        weights = np.zeros((self.sample_starts.size - 1, len(columns), count))
        if count:
            floors = DEPENDENT * np.einsum("ij,ij->i", columns[:count], columns[:count]) + 1e-250
            _project_out(columns, floors, self.sample_starts, weights)
        return weights

    def without_states(self, solution: Solution, whitened: Floats) -> Floats:
        """Return what a solution's first states cannot explain of some whitened columns."""
        count = len(solution.states)
        columns = np.vstack([solution.states, whitened])
        self._project_out_states(columns, count)
        return columns[count:]

    def state_response(self, candidate: Candidate, state_weights: Floats) -> Floats:
        responses = self.free_responses(candidate)
        if len(state_weights) == 1:
            return np.asarray(state_weights[0] @ responses)
        weights_by_row = np.repeat(state_weights, np.diff(self.record.starts), axis=0)
        return np.asarray(np.einsum("ij,ji->i", weights_by_row, responses))

    def run(self, solution: Solution) -> Floats:
        """Return the free run at every row, before any curve at the output, and without each segment's level."""
        forced = solution.weights @ self.forced_responses(solution.candidate)
        return np.asarray(forced + self.state_response(solution.candidate, solution.state_weights))

    def residuals(self, solution: Solution) -> Floats:
        """Return the output less the free run, at every row."""
        return np.asarray(self.target(solution.candidate) - self.run(solution))

    def left_over(self, solution: Solution) -> Floats:
        """Return the residuals of the samples as one series: weighted, and without jumps between segments."""
        residuals = self.residuals(solution)[self.rows]
        if self.record.segment_weights is not None:
            residuals *= self.record.segment_weights[self.segment_of_sample]
        return stitched(residuals, self.sample_starts)

    def seen(self, whitened: Floats) -> Floats:
        """Return what counts of some whitened columns: all of them, or their products with the instruments."""
        return whitened if self.instruments is None else whitened @ self.instruments.T

    def variance(self, errors: Floats) -> float:
        return float(errors @ errors) / max(self.samples, 1) + LEAST_ERROR**2

    def solve(self, candidate: Candidate, added: Floats | float = 0.0) -> Solution:
        """Solve for the weights. `added` is whitened noise, for a bootstrap."""
        free = self.free_responses(candidate)
        count = len(free)
        whitened = self.whitened(candidate, np.vstack([free, self.forced_responses(candidate), self.target(candidate)]))
        removed = self._project_out_states(whitened, count)
        columns = whitened[count:-1]
        target = whitened[-1]
        weights = least_squares(self.seen(columns), self.seen(target + added))
        errors = target - weights @ columns
        return Solution(
            candidate=candidate,
            weights=weights,
            state_weights=weights @ removed[:, count:-1] - removed[:, -1],
            columns=columns,
            states=whitened[:count],
            errors=errors,
            cost=self.samples / 2 * math.log(self.variance(errors)),
        )

    def limits(self, candidate: Candidate) -> Limits:
        """Return the limits of the plant's numbers."""
        longest_segment = int(np.diff(self.record.starts).max())
        numbers = []  # the low end, the high end and the scale of each
        for path, sign, (least, greatest) in zip(candidate.paths, self.record.signs, self.ranges):
            earliest = EARLIEST if np.isnan(sign) else 0.0
            numbers.append((earliest, longest_segment / 2, path.dead_time_scale))
            for low, high in path.form.bounds(longest_segment) + path.curve_form.bounds():
                numbers.append((low, high, 1.0))
            if path.play:
                numbers.append((0.0, greatest - least, PLAY_SCALE * (greatest - least)))
                numbers.append((-1.0, 1.0, 1.0))
        numbers += [(low, high, 1.0) for low, high in candidate.curve_form.bounds()]
        return Limits(*np.transpose(numbers))

    def slopes(self, solution: Solution, numbers: Floats, scales: Floats) -> Floats:
        """Return the change of the errors for a step of its scale in each number, once the weights have followed."""
        plant_numbers = solution.candidate.numbers.size
        unchanged = self.residuals(solution)
        nudged_errors = []
        for place, step in enumerate(np.diag(NUDGE * scales)):
            nudged = solution.candidate.with_numbers(numbers + step)
            residuals = self.residuals(solution._replace(candidate=nudged)) if place < plant_numbers else unchanged
            nudged_errors.append(self.whitened(nudged, residuals[None]))
        changes = (np.vstack(nudged_errors) - solution.errors) / NUDGE
        slopes = self.seen(self.without_states(solution, changes))
        columns = self.seen(solution.columns)
        return np.asarray(slopes - least_squares(columns, slopes) @ columns)

    def fit(self, start: Candidate, trials: int = 30, noise: bool = True, held: Sequence[int] = ()) -> Solution:
        """Maximise the likelihood, from a start.

        Parameters
        ----------
        start
            Gives the forms, and the first value of each number.
        trials
            The most points that are tried.
        noise
            Whether the noise's numbers are fitted too.
        held
            The places of numbers that stay as they are.
        """
        low, high, scales = self.limits(start)
        numbers = start.numbers
        if noise and self.instruments is None:
            noise_bounds = start.noise.bounds(self.samples + 1)
            low = np.append(low, noise_bounds[:, 0])
            high = np.append(high, noise_bounds[:, 1])
            numbers = np.append(numbers, start.noise.numbers)
            scales = np.append(scales, np.ones(len(noise_bounds)))
        first = np.clip(numbers, low + 2 * NUDGE * scales, high - 2 * NUDGE * scales)
        is_free = np.ones(first.size, bool)
        is_free[list(held)] = False

        # The optimiser's coordinates start at 1, since its start sets its first trust radius.
        def numbers_at(coordinates: Sequence[float] | Floats) -> Floats:
            moved = first.copy()
            moved[is_free] += (np.array(coordinates) - 1) * scales[is_free]
            return moved

        @functools.lru_cache(2)
        def solved(coordinates: tuple[float, ...]) -> Solution:
            return self.solve(start.with_numbers(numbers_at(coordinates)))

        ones = np.ones(is_free.sum())
        at_start = solved(tuple(ones))
        if not ones.size:
            return at_start
        size = math.sqrt(self.variance(at_start.errors))
        least_error = LEAST_ERROR * math.sqrt(self.samples)

        def errors(coordinates: Floats) -> Floats:
            return np.append(self.seen(solved(tuple(coordinates)).errors), least_error) / size

        def jacobian(coordinates: Floats) -> Floats:
            slopes = self.slopes(solved(tuple(coordinates)), numbers_at(coordinates), scales)
            return np.vstack([slopes[is_free].T / size, np.zeros(ones.size)])

        lowest = 1 + ((low - first) / scales)[is_free]
        highest = 1 + ((high - first) / scales)[is_free] - NUDGE
        equations = self.samples if self.instruments is None else len(self.instruments)
        found = optimize.least_squares(
            errors, ones, jacobian, (lowest, highest), ftol=2 * SETTLED / equations, gtol=None, max_nfev=trials
        )
        return solved(tuple(found.x))
