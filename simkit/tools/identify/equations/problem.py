"""The least-squares problem over the parameters and every segment's first state.

A penalty on the *defects*, by which each segment ends away from the next one's start, draws the segments into one run.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.tools.identify.equations.shooting import Run, Runner, segments
from simkit.tools.identify.equations.unknowns import DEAD_TIME, Unknowns

SQUASHED = 3.0  # deviations of an output, beyond which an error counts by its logarithm
BLOWN_UP = 300.0  # the error, in such deviations, of a row that the equations did not reach
NUDGE = 1e-4  # of a coordinate or a state, for the slope of a whole run; far above the integrator's error
SMALL_NUDGE = 1e-7  # likewise, for the slope of an expression
HUGE = 1e100  # a value that is not below this has blown up


class Data(NamedTuple):
    flows: Floats  # (steps, inputs)
    outputs: Floats  # (rows, outputs), with NaN where a reading is missing or wild
    spans: Sequence[slice]  # the rows of each recording


class Trial(NamedTuple):
    coordinates: Floats
    firsts: Floats  # (segments, states)


class Evaluation(NamedTuple):
    """A trial, and what came of it."""

    trial: Trial
    run: Run
    residuals: Floats  # (segments, errors and then defects)
    cost: float


def finite_or(values: Floats, otherwise: float) -> Floats:
    return np.where(np.abs(values) < HUGE, values, otherwise)


def state_sizes(firsts: Floats) -> Floats:
    """Return each state's largest size, or 1 if it is always zero."""
    sizes = np.abs(firsts).max(axis=0)
    return np.where(sizes, sizes, 1.0)


class Problem:
    """A log cut into segments of at most `length` rows.

    Attributes
    ----------
    weights : ndarray
        For each output. An error is in deviations of its output, times this.
    ties : ndarray
        The weight of each state's defects.
    joined : ndarray
        Flags the segments that the next one follows on from.
    ends : tuple of ndarray
        The lowest and the highest coordinates.
    """

    def __init__(self, runner: Runner, unknowns: Unknowns, data: Data, length: int) -> None:
        self.runner = runner
        self.unknowns = unknowns
        self.data = data
        self.length = length
        self.rows = segments(data.spans, length)
        origins, starts, stops = self.rows.T
        places = starts[:, None] + np.arange((stops - starts).max())
        self._is_inside = places < stops[:, None]
        self._places = np.minimum(places, len(data.outputs) - 1)
        self.readings = np.where(self._is_inside[..., None], data.outputs[self._places], np.nan)
        self.seen = ~np.isnan(self.readings)
        self.scales = np.nanstd(data.outputs, axis=0)
        self.begins_recording = origins == starts
        self.joined = np.append(~self.begins_recording[1:], False)
        self.weights = np.ones(self.scales.size)
        self.ties: Floats = np.zeros(len(runner.equations.states))
        self.ends = unknowns.coordinates(unknowns.low), unknowns.coordinates(unknowns.high)

        self._known = runner.parameters({})
        self._parameter_places = np.array([list(runner.known).index(name) for name in unknowns.names])
        self._is_in_expressions = np.array([name != DEAD_TIME for name in unknowns.names])

    def parameters(self, coordinates: Floats) -> Floats:
        parameters = self._known.copy()
        parameters[self._parameter_places] = self.unknowns.values(coordinates)
        return parameters

    def run(self, trial: Trial) -> Run:
        return self.runner.run(self.parameters(trial.coordinates), self.data.flows, self.rows, trial.firsts)

    def by_row(self, values: Floats) -> Floats:
        """Rearrange values by segment and row into the log's rows."""
        found = np.full((len(self.data.outputs), *values.shape[2:]), np.nan)
        found[self._places[self._is_inside]] = values[self._is_inside]
        return found

    def _scaled_errors(self, run: Run) -> Floats:
        return np.where(self.seen, (run.outputs - self.readings) / (SQUASHED * self.scales), 0.0)

    def _residuals(self, run: Run, firsts: Floats) -> Floats:
        errors = SQUASHED * self.weights * np.arcsinh(self._scaled_errors(run))
        defects = np.zeros(firsts.shape)
        defects[:-1] = np.where(self.joined[:-1, None], (run.lasts[:-1] - firsts[1:]) * self.ties, 0.0)
        return np.concatenate([errors.reshape(len(errors), -1), defects], axis=1)

    def evaluate(self, trial: Trial, run: Run | None = None) -> Evaluation:
        """Run a trial, unless its `run` is given. One at which the equations blow up is merely costly."""
        run = run or self.run(trial)
        residuals = self._residuals(run, trial.firsts)
        cost = float(np.vdot(residuals, residuals))
        if not cost < HUGE:
            worst = SQUASHED * np.arcsinh(BLOWN_UP) * max(self.weights.max(), 1.0)
            cost = float(np.sum(finite_or(residuals, worst) ** 2))
        return Evaluation(trial, run, residuals, cost)

    def _slope_by_runs(self, at: Evaluation, direction: int, central: bool) -> Floats:
        """Return one direction's slopes by finite differences. One run nudges a state in every segment at once."""
        coordinates, firsts = at.trial
        states = self.ties.size
        signs = [1, -1]
        if direction < states:
            size = NUDGE * state_sizes(firsts)[direction]
        else:
            size = NUDGE
            k = direction - states
            signs = [sign for sign in signs if self.ends[0][k] <= coordinates[k] + sign * size <= self.ends[1][k]] or [
                1
            ]
        slopes = []
        for sign in signs if central else signs[:1]:
            change = np.zeros(states + coordinates.size)
            change[direction] = sign * size
            run = self.run(Trial(coordinates + change[states:], firsts + change[:states]))
            slopes.append((self._residuals(run, firsts) - at.residuals) / (sign * size))
        return np.asarray(sum(slopes) / len(slopes))

    def exact_slopes(self, at: Evaluation, central: bool = False) -> Floats:
        """Return (segments, residuals, own states and then coordinates), by finite differences of whole runs."""
        directions = range(self.ties.size + at.trial.coordinates.size)
        return finite_or(np.stack([self._slope_by_runs(at, k, central) for k in directions], axis=-1), 0.0)

    def slopes(self, at: Evaluation) -> Floats:
        """Return about the same as `exact_slopes`, far sooner, by forward sensitivities."""
        coordinates, firsts = at.trial
        states = self.ties.size
        in_expressions = self._is_in_expressions
        per_coordinate = (self.unknowns.units * np.cosh(coordinates))[in_expressions]
        nudges = SMALL_NUDGE * np.concatenate([state_sizes(firsts), per_coordinate])
        places = self._parameter_places[in_expressions]
        parameters = self.parameters(coordinates)
        of_outputs, of_lasts = self.runner.sensitivities(parameters, self.data.flows, self.rows, at.run, places, nudges)

        per_output = self.seen * (self.weights / self.scales) / np.sqrt(1 + self._scaled_errors(at.run) ** 2)
        of_errors = (of_outputs * per_output[..., None]).reshape(len(firsts), -1, nudges.size)
        of_defects = of_lasts * (self.joined[:, None] * self.ties)[..., None]
        slopes: Floats = np.concatenate([of_errors, of_defects], axis=1)
        slopes[..., states:] *= per_coordinate
        if not in_expressions.all():
            direction = states + self.unknowns.names.index(DEAD_TIME)
            slopes = np.insert(slopes, direction, self._slope_by_runs(at, direction, central=False), axis=-1)
        return finite_or(slopes, 0.0)

    def unit_ties(self, at: Evaluation) -> Floats:
        """Return the ties at which a defect costs as much as it would change the next segment's errors."""
        states = self.ties.size
        effects = self.slopes(at)[:, :-states, :states]
        sizes = np.abs(at.trial.firsts).max(axis=0)
        least = self.weights.min() / np.where(sizes, sizes, np.inf)
        return np.asarray(np.maximum(np.sqrt(np.median(np.sum(effects**2, axis=1), axis=0)), least))

    def tied(self, at: Evaluation, tightness: float) -> Evaluation:
        """Set the ties to so many times the unit ones, and return what the same trial then costs."""
        self.ties = tightness * self.unit_ties(at)
        return self.evaluate(at.trial, at.run)
