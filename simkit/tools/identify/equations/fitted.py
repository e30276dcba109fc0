"""Equations that have been fitted to a log: their values, how good they are, and the plant that they make."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.tools.identify.equations.problem import Data
from simkit.tools.identify.equations.search import Found, best_fit, independent_errors, persistence, polished
from simkit.tools.identify.equations.shooting import Runner
from simkit.tools.identify.equations.summary import OutputFit, ParameterSummary, UndeterminedParameter
from simkit.tools.identify.equations.uncertainty import covariance, drawn_values, parameter_entries, with_rivals
from simkit.tools.identify.equations.unknowns import Estimate, unknowns_of
from simkit.tools.identify.estimation import STORED_DRAWS
from simkit.tools.identify.grading import FAIR, GOOD, GOOD_WITHIN, POOR
from simkit.tools.identify.identified_log import Columns, IdentifiedLog, ReadLog
from simkit.tools.identify.model import EquationsModel, with_values
from simkit.tools.identify.records import segments_of
from simkit.tools.loops.samples import bridged

MOST_ROWS = 50_000  # that are fitted
MOST_RECORDINGS = 20
LONGEST_DELAY = 0.25  # of the longest recording
MISSED = 0.5  # of an output's deviation: equations that miss more than this, noise apart, are not its physics
FITTED_SHARE = 0.7  # of each recording, when the rest is kept to compare models on
SETTLING = 5  # lengths of the log, for which the plant is run to find its rest
WITHIN_LOG = 5.0  # deviations of an output from its mean, within which that rest must lie
AT_REST = 1e-7  # of a state, the most that it then moves in a tick
BUSY = 0.5  # the share of the rows at which an input must change, to be the samples of a smooth signal
INTERPOLATION_GAIN = 4.0  # in the log likelihood of the independent errors, that an interpolated input must earn


class Rest(NamedTuple):
    """An equilibrium, stable or not."""

    state: Floats
    outputs: Floats


def _unwrapped(readings: Floats, turn: float) -> Floats:
    """Return an angle without its jumps of a whole turn. A signal that is no angle has a `turn` of 0."""
    readings = readings.copy()
    if turn:
        is_read = np.isfinite(readings)
        readings[is_read] = np.unwrap(readings[is_read], period=turn)
    return readings


def _recordings(columns: Columns, outputs: Floats) -> list[slice]:
    """Return the spans of rows to fit. If they hold too many, each is cut short by the same share."""
    present = columns.present
    spans = segments_of(present, columns.breaks(present), MOST_RECORDINGS)
    spans = [span for span in spans if np.isfinite(outputs[span]).any()]
    share = min(MOST_ROWS / sum(span.stop - span.start for span in spans), 1.0)
    return [slice(span.start, span.start + math.ceil(share * (span.stop - span.start))) for span in spans]


def _withdrawn(entry: ParameterSummary) -> UndeterminedParameter:
    """Return a parameter's entry without its interval, which means nothing if the equations miss the log."""
    withdrawn = UndeterminedParameter(determined=False, mean=entry["mean"], low=None, high=None, together_with=[])
    if entry["determined"]:
        withdrawn["at_bound"] = entry["at_bound"]
    return withdrawn


class FittedEquations:
    """The best fit of a user's equations to a log.

    Parameters
    ----------
    runner
        The compiled equations.
    estimate
        The parameters to fit, and any bounds.
    columns
        The log, with the equations' own names.
    """

    def __init__(self, runner: Runner, estimate: Estimate, columns: Columns) -> None:
        self.columns = columns
        self.context = context = runner.context
        angles = zip(context.targets, context.turns, strict=True)
        outputs = np.column_stack([_unwrapped(columns.outputs[name], turn) for name, turn in angles])
        self._logged_inputs = np.reshape([columns.inputs[name] for name in context.inputs], (-1, len(outputs))).T
        self.inputs = bridged(self._logged_inputs)
        self.spans = _recordings(columns, outputs)
        self.readings = np.full(outputs.shape, np.nan)
        for span in self.spans:
            self.readings[span] = outputs[span]
        self.left_out = int(np.isfinite(outputs).sum() - np.isfinite(self.readings).sum())
        for name, column in zip(context.targets, self.readings.T):
            if not np.nanstd(column) > 0:
                raise InputError(f"{name} never moves, so nothing can be fitted to it; log a test that moves it.")

        longest_recording = max(span.stop - span.start for span in self.spans)
        longest_delay = min(LONGEST_DELAY * longest_recording, limits.DELAY) * columns.dt
        self.unknowns = unknowns_of(estimate, runner.known, columns.dt, longest_delay)
        with np.errstate(all="ignore"):
            held = best_fit(runner, self.unknowns, self._data(runner))
            if not np.isfinite(held.outputs[np.isfinite(self.readings)]).all():
                raise InputError(
                    "The equations blow up on this log at every value that was tried; check the states' first values "
                    "and the unit of time, and guard roots and logarithms, as in sqrt(max(h, 0))."
                )
            self.found = found = self._held_or_interpolated(held)
            self.covariance = covariance(found)
        self.runner = found.problem.runner
        self.run = found.outputs
        self.values = dict(zip(self.unknowns.names, self.unknowns.values(found.trial.coordinates).tolist()))
        self.firsts = found.trial.firsts[found.problem.begins_recording]
        self.parameters = parameter_entries(self.unknowns, found.trial.coordinates, with_rivals(found, self.covariance))
        self.models = self._graded(found)

    def _data(self, runner: Runner) -> Data:
        """Return the log as this runner needs it. A gap in an input is bridged from within its own recording."""
        flows = np.zeros((len(self.inputs) * runner.substeps, self.inputs.shape[1]))
        for span in self.spans:
            inputs = bridged(self._logged_inputs[span])
            inputs = np.where(np.isnan(inputs), self.inputs[span], inputs)
            flows[span.start * runner.substeps : span.stop * runner.substeps] = runner.flows(inputs)
        return Data(flows, self.readings, self.spans)

    def _held_or_interpolated(self, held: Found) -> Found:
        """Choose by the fit what the inputs did between the rows.

        A computer holds its output until the next row, but a measured signal goes on smoothly. Only inputs that change
        at most rows can be such signals. Under feedback the fit is no guide: the next input carries the next reading's
        noise, which interpolation would leak into the model.
        """
        runner = held.problem.runner
        is_busy = np.mean(np.diff(self.inputs, axis=0) != 0, axis=0) > BUSY
        if runner.equations.updates is not None or not is_busy.any():
            return held
        smooth_runner = runner.changed(interpolated=is_busy)
        smooth = polished(held, smooth_runner, self._data(smooth_runner))
        variance_ratios = np.nanmean(held.errors**2, axis=0) / (np.nanmean(smooth.errors**2, axis=0) + 1e-300)
        gain = independent_errors(smooth.errors) @ np.log(variance_ratios) / 2
        is_better = gain > INTERPOLATION_GAIN and np.isfinite(smooth.best.residuals).all()
        return smooth if is_better and not ReadLog(self.columns).in_service else held

    def _graded(self, found: Found) -> dict[str, OutputFit]:
        errors = found.errors
        scales = found.problem.scales
        sizes = np.sqrt(np.nanmean(errors**2, axis=0))
        lasting_shares = np.clip(persistence(errors), 0, 1)  # of the errors' variance; the rest is noise
        missed = sizes * np.sqrt(lasting_shares) / scales
        if (missed > MISSED).any():
            self.parameters = {name: _withdrawn(entry) for name, entry in self.parameters.items()}
        all_are_told = all(entry["determined"] for entry in self.parameters.values())
        fits = {}
        for k, name in enumerate(self.context.targets):
            grade = GOOD if all_are_told and missed[k] < GOOD_WITHIN else FAIR
            fits[name] = OutputFit(
                structure="equations",
                grade=POOR if missed[k] > MISSED else grade,
                rmse=float(sizes[k]),
                free_run_error=float(sizes[k] / scales[k]),
                noise_sd=float(sizes[k] * np.sqrt(1 - lasting_shares[k])),
                wild_readings=int(np.sum(np.isnan(errors[:, k]) & np.isfinite(self.readings[:, k]))),
            )
        return fits

    @property
    def is_poor(self) -> bool:
        return any(fit["grade"] == POOR for fit in self.models.values())

    @property
    def interpolated_inputs(self) -> list[str]:
        return [name for name, is_smooth in zip(self.context.inputs, self.runner.interpolated) if is_smooth]

    def rest(self, inputs: Floats, near: Floats) -> Rest | None:
        """Return the equilibrium that these inputs hold, if there is one near the log."""

        def run(state: Floats, ticks: int) -> tuple[Floats, Floats]:
            return self.runner.free_run(self.values, np.tile(inputs, (ticks, 1)), state)

        def drift(state: Floats) -> Floats:
            return np.nan_to_num((run(state, 1)[1] - state) / sizes, nan=1e9)

        sizes = np.where(near, np.abs(near), 1.0)
        with np.errstate(all="ignore"):
            _, settled = run(near, SETTLING * min(len(self.readings), MOST_ROWS))
            for start in (settled, near):
                state = optimize.root(drift, np.nan_to_num(start)).x
                outputs = run(state, 1)[0][0]
                distances = np.abs(outputs - np.nanmean(self.readings, axis=0)) / self.found.problem.scales
                if (np.abs(drift(state)) < AT_REST).all() and (distances < WITHIN_LOG).all():
                    return Rest(state, outputs)
        return None

    def written(self, state: Floats) -> dict[str, object]:
        """Return the user's environment, with the fitted values and noise, and this first state."""
        given = self.runner.equations.written() | {"type": "equations"}
        return with_values(given, self.values) | {
            "states": dict(zip(given["states"], state.tolist())),
            "measurement_sd": {name: fit["noise_sd"] for name, fit in self.models.items()},
        }

    @cached_property
    def operating_point(self) -> tuple[Floats, Rest | None]:
        """The log's mean inputs, and the rest that they hold, if any."""
        inputs = self.inputs[np.isfinite(self.readings).any(axis=1)].mean(axis=0)
        return inputs, self.rest(inputs, self.found.trial.firsts.mean(axis=0))

    @cached_property
    def model(self) -> EquationsModel:
        """At rest at the log's mean inputs if it can be, and otherwise as the log began."""
        inputs, rest = self.operating_point
        if rest is None:
            inputs = self.inputs[0]
            rest = Rest(self.firsts[0], np.nanmean(self.readings, axis=0))
        written = {key: value for key, value in self.written(rest.state).items() if key not in ("input", "switching")}
        names = self.context.inputs
        logged_limits = {
            name: (float(values.min()), float(values.max()))
            for name, values in zip(names, self.inputs.T)
            if np.ptp(values)
        }
        return EquationsModel(
            dt=self.context.dt,
            equations=with_values(written, self.runner.known | self.values),
            draws=drawn_values(self.unknowns, self.found.trial.coordinates, self.covariance, STORED_DRAWS),
            operating_point=dict(zip([*names, *self.context.targets], [*inputs.tolist(), *rest.outputs.tolist()])),
            limits=logged_limits | dict(self.columns.limits),
        )

    def _black_box_run(self, seen: Floats, is_unseen: np.ndarray) -> Floats:
        """Return the free run of the model that `identify` finds on the seen rows, or NaN where it finds none."""
        runs = np.full(seen.shape, np.nan)
        if not self.columns.inputs:
            return runs
        inputs = {name: np.where(is_unseen, np.nan, values) for name, values in self.columns.inputs.items()}
        columns = dataclasses.replace(self.columns, outputs=dict(zip(self.context.targets, seen.T)), inputs=inputs)
        box = IdentifiedLog(ReadLog(columns)).model
        for k, name in enumerate(self.context.targets):
            if name not in box.determined():
                continue
            for span in self.spans:
                span_inputs = dict(zip(self.context.inputs, self.inputs[span].T))
                runs[span, k] = box.outputs[name].free_run(span_inputs, box.dt)
                if len(self.spans) > 1:  # each recording has its own level, as it has its own first state
                    runs[span, k] += np.nanmean(seen[span, k] - runs[span, k])
        return runs

    @cached_property
    def held_out(self) -> Mapping[str, Floats]:
        """The free runs of the equations and of the black box, on the last rows, when both are fitted on the others."""
        is_unseen = np.zeros(len(self.readings), bool)
        for span in self.spans:
            is_unseen[span.start + int(FITTED_SHARE * (span.stop - span.start)) : span.stop] = True
        seen = np.where(is_unseen[:, None], np.nan, self.readings)
        problem = self.found.problem
        with np.errstate(all="ignore"):
            if problem.joined.any() or not (np.nanstd(seen, axis=0) > 0).all():
                return {}  # an unstable plant has no free run
            refitted = polished(self.found, self.runner, problem.data._replace(outputs=seen))
        runs = {"equations": refitted.outputs, "black box": self._black_box_run(seen, is_unseen)}
        return {kind: np.where(is_unseen[:, None], run, np.nan) for kind, run in runs.items()}
