"""Equations that have been fitted to a log: their values, how good they are, and the plant that they make."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.environments.plants.equations.plant import Equations
from simkit.tools.identify.equations.problem import Data
from simkit.tools.identify.equations.search import Found, best_fit, persistence, polished
from simkit.tools.identify.equations.shooting import Runner
from simkit.tools.identify.equations.uncertainty import covariance, drawn_values, parameter_entries, with_rivals
from simkit.tools.identify.equations.unknowns import Estimate, unknowns_of
from simkit.tools.identify.estimation import STORED_DRAWS
from simkit.tools.identify.grading import FAIR, GOOD, GOOD_WITHIN, POOR
from simkit.tools.identify.identified_log import Columns, IdentifiedLog, ReadLog
from simkit.tools.identify.model import EquationsModel, with_values
from simkit.tools.identify.records import segments_of
from simkit.tools.loops.samples import bridged

MOST_ROWS = 50_000  # that are fitted
LONGEST_DELAY = 0.25  # of the longest recording
MISSED = 0.5  # of an output's deviation: equations that miss more than this, noise apart, are not its physics
FITTED_SHARE = 0.7  # of each recording, when the rest is kept to compare models on
SETTLING = 5  # lengths of the log, for which the plant is run to find its rest


class FittedEquations:
    """`columns` has the equations' own names."""

    def __init__(self, equations: Equations, estimate: Estimate, columns: Columns) -> None:
        self.runner, self.columns, dt = Runner(equations, columns.dt), columns, columns.dt
        self.context = self.runner.context
        outputs = np.column_stack([columns.outputs[name] for name in self.context.targets])
        for column, turn in zip(outputs.T, self.context.turns):
            if turn:
                seen = np.isfinite(column)
                column[seen] = np.unwrap(column[seen], period=turn)
        inputs = np.reshape([columns.inputs[name] for name in self.context.inputs], (-1, len(outputs))).T
        present = columns.present
        spans = [span for span in segments_of(present, columns.breaks(present), 20) if np.isfinite(outputs[span]).any()]
        kept = min(MOST_ROWS / sum(span.stop - span.start for span in spans), 1.0)
        spans = [slice(span.start, span.start + int(np.ceil(kept * (span.stop - span.start)))) for span in spans]
        self.inputs, flows, self.readings = bridged(inputs), np.zeros(inputs.shape), np.full(outputs.shape, np.nan)
        for span in spans:
            own = bridged(inputs[span])
            flows[span], self.readings[span] = (
                self.runner.flows(np.where(np.isnan(own), self.inputs[span], own)),
                outputs[span],
            )
        self.left_out = int(np.isfinite(outputs).sum() - np.isfinite(self.readings).sum())
        for name, column in zip(self.context.targets, self.readings.T):
            if not np.nanstd(column) > 0:
                raise InputError(f"{name} never moves, so nothing can be fitted to it; log a test that moves it.")
        longest = min(LONGEST_DELAY * max(span.stop - span.start for span in spans), limits.DELAY) * dt
        self.unknowns = unknowns_of(estimate, self.runner.known, dt, longest)
        with np.errstate(all="ignore"):
            self.found = found = best_fit(self.runner, self.unknowns, Data(flows, self.readings, spans))
            self.run = found.problem.by_row(found.problem.run(found.trial)[0])
            if not np.isfinite(self.run[np.isfinite(self.readings)]).all():
                raise InputError(
                    "The equations blow up on this log at every value that was tried; check the states' first values "
                    "and the unit of time, and guard roots and logarithms, as in sqrt(max(h, 0))."
                )
            self.covariance = covariance(found)
        self.values = dict(zip(self.unknowns.names, self.unknowns.values(found.trial.coordinates).tolist()))
        self.firsts = found.trial.firsts[found.problem.rows[:, 0] == found.problem.rows[:, 1]]
        self.parameters = parameter_entries(self.unknowns, found.trial.coordinates, with_rivals(found, self.covariance))
        self.models = self._graded(found)

    def _graded(self, found: Found) -> dict[str, dict[str, Any]]:
        errors, scales = found.errors, found.problem.scales
        sizes, lasting = np.sqrt(np.nanmean(errors**2, axis=0)), np.clip(persistence(errors), 0, 1)
        missed = sizes * np.sqrt(lasting) / scales
        if (missed > MISSED).any():
            for own in self.parameters.values():
                own |= {"determined": False, "low": None, "high": None, "together_with": []}
        told = all(own["determined"] for own in self.parameters.values())
        return {
            name: {
                "structure": "equations",
                "grade": POOR if missed[k] > MISSED else GOOD if told and missed[k] < GOOD_WITHIN else FAIR,
                "rmse": float(sizes[k]),
                "free_run_error": float(sizes[k] / scales[k]),
                "noise_sd": float(sizes[k] * np.sqrt(1 - lasting[k])),
                "wild_readings": int((np.isnan(errors[:, k]) & np.isfinite(self.readings[:, k])).sum()),
            }
            for k, name in enumerate(self.context.targets)
        }

    @property
    def is_poor(self) -> bool:
        return any(own["grade"] == POOR for own in self.models.values())

    def rest(self, inputs: Floats, near: Floats) -> tuple[Floats, Floats] | None:
        """The state and the outputs that these inputs hold, stable or not."""

        def run(state: Floats, ticks: int) -> tuple[Floats, Floats]:
            return self.runner.free_run(self.values, self.runner.flows(np.tile(inputs, (ticks, 1))), state)

        sizes = np.where(near, np.abs(near), 1.0)
        with np.errstate(all="ignore"):
            for start in (run(near, SETTLING * min(len(self.readings), MOST_ROWS))[1], near):
                state = optimize.root(
                    lambda x: np.nan_to_num((run(x, 1)[1] - x) / sizes, nan=1e9), np.nan_to_num(start)
                ).x
                outputs, following = run(state, 1)
                within = np.abs(outputs[0] - np.nanmean(self.readings, axis=0)) < 5 * self.found.problem.scales
                if (np.abs(following - state) < 1e-7 * sizes).all() and within.all():
                    return state, outputs[0]
        return None

    def written(self, state: Floats) -> dict[str, Any]:
        """The user's environment, with the fitted values and noise."""
        given = self.runner.equations.written() | {"type": "equations"}
        noise = {name: own["noise_sd"] for name, own in self.models.items()}
        return with_values(given, self.values) | {
            "states": dict(zip(given["states"], state.tolist())),
            "measurement_sd": noise,
        }

    @functools.cached_property
    def operating_point(self) -> tuple[Floats, tuple[Floats, Floats] | None]:
        """The log's mean inputs, and the rest that they hold, if any."""
        inputs = self.inputs[np.isfinite(self.readings).any(axis=1)].mean(axis=0)
        return inputs, self.rest(inputs, self.found.trial.firsts.mean(axis=0))

    @functools.cached_property
    def model(self) -> EquationsModel:
        """At rest at the log's mean inputs if it can be, and otherwise as the log began."""
        (inputs, rest), names = self.operating_point, self.context.inputs
        written = self.written(rest[0] if rest else self.firsts[0])
        resting = dict(zip(names, (inputs if rest else self.inputs[0]).tolist()))
        logged = {name: (float(own.min()), float(own.max())) for name, own in zip(names, self.inputs.T) if np.ptp(own)}
        return EquationsModel(
            dt=self.context.dt,
            equations=with_values(
                {key: own for key, own in written.items() if key not in ("input", "switching")},
                self.runner.known | self.values,
            ),
            draws=drawn_values(self.unknowns, self.found.trial.coordinates, self.covariance, STORED_DRAWS),
            operating_point=resting
            | dict(zip(self.context.targets, (rest[1] if rest else np.nanmean(self.readings, axis=0)).tolist())),
            limits=logged | dict(self.columns.limits),
        )

    @functools.cached_property
    def held_out(self) -> Mapping[str, Floats]:
        """The free runs of the equations and of the black box, on the last rows, when both are fitted on the others."""
        unseen, spans, names = np.zeros(len(self.readings), bool), self.found.problem.data.spans, self.context.targets
        for span in spans:
            unseen[span.start + int(FITTED_SHARE * (span.stop - span.start)) : span.stop] = True
        seen = np.where(unseen[:, None], np.nan, self.readings)
        with np.errstate(all="ignore"):
            if self.found.problem.joined.any() or not (np.nanstd(seen, axis=0) > 0).all():
                return {}  # an unstable plant has no free run
            problem, trial, *_ = polished(self.found, seen)
            runs = {"equations": problem.by_row(problem.run(trial)[0]), "black box": np.full(seen.shape, np.nan)}
        if self.columns.inputs:
            inputs = {name: np.where(unseen, np.nan, own) for name, own in self.columns.inputs.items()}
            columns = dataclasses.replace(self.columns, outputs=dict(zip(names, seen.T)), inputs=inputs)
            box = IdentifiedLog(ReadLog(columns)).model
            for k, name in enumerate(names):
                for span in spans if name in box.determined() else ():
                    own = box.outputs[name].free_run(dict(zip(self.context.inputs, self.inputs[span].T)), box.dt)
                    runs["black box"][span, k] = own + (len(spans) > 1 and np.nanmean(seen[span, k] - own))
        return {kind: np.where(unseen[:, None], run, np.nan) for kind, run in runs.items()}
