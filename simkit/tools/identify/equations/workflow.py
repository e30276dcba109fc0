"""`identify` with the user's own equations: matching them to a log, and saying what was found."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.core.config.documents import Document, read_document, write_yaml
from simkit.core.config.errors import InputError, argument
from simkit.core.config.times import seconds
from simkit.environments.plants.equations.plant import Equations
from simkit.reports.summaries import Heading, LogProvenance
from simkit.studies.evaluation import wording
from simkit.tools.identify.contest import Scenario
from simkit.tools.identify.equations.contest import equations_contest
from simkit.tools.identify.equations.fitted import FITTED_SHARE, MOST_ROWS, FittedEquations
from simkit.tools.identify.equations.shooting import Runner
from simkit.tools.identify.equations.summary import EquationsSummary, ParameterSummary
from simkit.tools.identify.equations.unknowns import Estimate
from simkit.tools.identify.fit import Fit
from simkit.tools.identify.identified_log import Columns
from simkit.tools.identify.model import EquationsModel
from simkit.tools.identify.sentences import ranged
from simkit.tools.tables import estimates_table

if TYPE_CHECKING:
    from simkit.reports.page import Page

CLEARLY_WORSE = 1.25  # times the black box's error on unseen rows
_GRADES = {
    "good": "is good",
    "fair": "is fair",
    "poor": "is poor: something is missing from the equations, or a guess is far off",
}


class Written(NamedTuple):
    """Equations as the user gave them: alone, or as a scenario's environment."""

    document: Document
    equations: Equations
    dt: float | None
    key: tuple[str, ...]


def _located(document: Document, key: tuple[str, ...], error: InputError) -> InputError:
    with document.located():
        raise InputError(str(error), *key, *error.key) if error.key else error


def read_equations(source: str | os.PathLike[str] | Mapping[str, object]) -> Written:
    """Read an `equations` environment, or a scenario that has one, from a file or a mapping."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(f"{argument('equations')} must be a file, or a mapping of an `equations` environment.")
    document = Document(source) if isinstance(source, Mapping) else read_document(Path(source))
    key: tuple[str, ...] = ()
    content = {name: value for name, value in document.content.items() if name != "dt"}
    if "environment" in content:
        key = ("environment",)
        content = content["environment"]
    with document.located():
        if not isinstance(content, Mapping) or content.get("type", "equations") != "equations":
            raise InputError(
                f"must be `equations` to be fitted; leave out {argument('equations')} for a black box.", *key, "type"
            )
        equations = Equations.model_validate({**content, "type": "equations"})
        if equations.events:
            raise InputError("cannot be fitted; remove them, or write their effect with `where`.", *key, "events")
        dt = seconds(document.content["dt"], 1.0) if "dt" in document.content else None
        return Written(document, equations, dt, key)


def _bare(name: str) -> str:
    """Case, spaces and a unit in brackets do not count, since a name in an equation can have none."""
    return re.sub(r"[(\[].*[)\]]\s*$|[\W_]", "", name).casefold()


def _columns_for(names: Sequence[str], columns: Sequence[str], kind: str, option: str) -> list[str]:
    """Return the column of each of the equations' inputs or outputs."""
    found = []
    for name in names:
        matches = [name] if name in columns else [column for column in columns if _bare(column) == _bare(name)]
        if not matches:
            raise InputError(
                f"The equations' {kind} {name} has no column among {option} ({', '.join(columns) or 'none'}); add its "
                "column there, give it the column's name, or remove it from the equations."
            )
        found.append(matches[0])
    for column in columns:
        if column not in found:
            raise InputError(
                f"{option} has {column}, which is no {kind} of the equations; they have {', '.join(names) or 'none'}."
            )
    return found


def _doubts(parameters: Mapping[str, ParameterSummary]) -> Iterator[str]:
    named: set[str] = set()
    for name, entry in parameters.items():
        if entry.get("at_bound"):
            yield f"{name} is at one of its bounds."
        if entry["determined"] or name in named:
            continue
        group = [name, *entry["together_with"]]
        named.update(group)
        if len(group) > 1:
            yield (
                f"The log cannot tell {wording.listed(group)} apart. Fix one of them at a value that you know, or "
                "measure another output."
            )
        else:
            yield (
                f"The log cannot tell {name}, which has too little effect, or the same as a first state. Fix it, or "
                "run a test that brings it out."
            )


def _sentences(fitted: FittedEquations) -> Iterator[str]:
    told = [f"{name} is {ranged(entry)}" for name, entry in fitted.parameters.items() if entry["determined"]]
    if told:
        yield f"{wording.listed(told)}."
    for name, fit in fitted.models.items():
        yield (
            f"The fit of {name} {_GRADES[fit['grade']]}. Its RMS error is {fit['rmse']:.3g}, or "
            f"{fit['free_run_error']:.0%} of its deviation."
        )
    if not fitted.is_poor:
        yield from _doubts(fitted.parameters)
    if smooth := fitted.interpolated_inputs:
        yield f"The fit is better with {wording.listed(smooth)} interpolated between the rows than held."
    for name, fit in fitted.models.items():
        if fit["wild_readings"]:
            yield f"{fit['wild_readings']:,} wild reading(s) of {name} were left out."
    if fitted.left_out:
        yield (
            f"{fitted.left_out:,} readings were left out: at most {MOST_ROWS:,} rows are fitted, from the starts of "
            "the longest recordings."
        )


class EquationsFit(Fit):
    """The comparison with the black box takes longer than the fit, so it is made when the result is saved or drawn."""

    summary: EquationsSummary

    def __init__(
        self,
        summary: EquationsSummary,
        fitted: FittedEquations,
        columns: tuple[list[str], list[str]],
        reading: Mapping[str, object],
        max_sensitivity: float,
    ) -> None:
        self._targets, inputs = columns
        super().__init__(summary, inputs, reading)
        self._fitted = fitted
        self._max_sensitivity = max_sensitivity

    @property
    def model(self) -> EquationsModel:
        return self._fitted.model

    def _free_run(self, inputs: Floats, dt: float) -> dict[str, Floats]:
        runner = self._fitted.runner
        if dt != runner.dt:
            runner = Runner(runner.equations, dt).changed(interpolated=runner.interpolated)
        outputs, _ = runner.free_run(self._fitted.values, inputs, self._fitted.firsts[0])
        return dict(zip(self._targets, outputs.T))

    def _objection(self) -> str | None:
        return f"The equations do not explain the log. {self.summary['verdict']}" if self._fitted.is_poor else None

    def _contest(self) -> Scenario | None:
        return equations_contest(self._fitted, self.summary["name"], self._max_sensitivity)

    def _compare(self) -> None:
        """Add the comparison with the black box to the summary, once."""
        readings = self._fitted.found.problem.data.outputs
        for k, (name, model) in enumerate(self.summary["models"].items()):
            if "held_out_errors" in model:
                return
            errors = {}
            for kind, run in self._fitted.held_out.items():
                left = readings[:, k] - run[:, k]
                if np.isfinite(left).any():
                    errors[kind] = float(np.sqrt(np.nanmean(left**2)))
            model["held_out_errors"] = errors
            if len(errors) < 2:
                continue
            text = (
                f"On the last {1 - FITTED_SHARE:.0%} of {name}, which neither was fitted to, the equations have an RMS "
                f"error of {errors['equations']:.3g} and the black box {errors['black box']:.3g}."
            )
            if errors["equations"] > CLEARLY_WORSE * errors["black box"]:
                text += " So the equations are missing something that the log shows."
            self.summary["advice"].append(text)

    def table(self) -> pd.DataFrame:
        return estimates_table({(name,): entry for name, entry in self.summary["parameters"].items()}, ["parameter"])

    def page(self) -> "Page":
        from simkit.tools.identify.equations.report import equations_page

        self._compare()
        return equations_page(self.summary, self._fitted)

    def write_files(self, folder: Path) -> None:
        self._compare()
        super().write_files(folder)
        write_yaml(self._fitted.written(self._fitted.firsts[0]), folder / "equations.yaml")


def fit_equations(
    written: Written,
    estimate: Estimate,
    columns: Columns,
    heading: Heading,
    source: LogProvenance,
    reading: Mapping[str, object],
    max_sensitivity: float,
) -> EquationsFit:
    """Match a log's columns to the equations' names, and fit. `heading` and `source` begin the summary."""
    equations = written.equations
    if equations.updates and written.dt and not np.isclose(written.dt, columns.dt, rtol=0.01):
        raise InputError(
            f"The `updates` are for a step of {written.dt:g} s, and the log's is {columns.dt:g} s; give "
            f"{argument('dt')} {written.dt:g}."
        )
    try:
        runner = Runner(equations, columns.dt)
    except InputError as error:
        raise _located(written.document, written.key, error) from None
    context = runner.context
    targets = _columns_for(context.targets, list(columns.outputs), "output", argument("target"))
    inputs = _columns_for(context.inputs, list(columns.inputs), "input", argument("inputs"))
    input_columns = dict(zip(context.inputs, inputs))
    renamed = dataclasses.replace(
        columns,
        outputs={name: columns.outputs[column] for name, column in zip(context.targets, targets)},
        inputs={name: columns.inputs[column] for name, column in input_columns.items()},
        limits={name: columns.limits[column] for name, column in input_columns.items() if column in columns.limits},
    )
    fitted = FittedEquations(runner, estimate, renamed)
    summary: EquationsSummary = {
        **heading,
        **source,
        "parameters": fitted.parameters,
        "first_states": [dict(zip(equations.states, state.tolist())) for state in fitted.firsts],
        "models": fitted.models,
        "interpolated_inputs": fitted.interpolated_inputs,
        "verdict": "",
        "advice": [],
    }
    summary["verdict"], *summary["advice"] = _sentences(fitted)
    return EquationsFit(summary, fitted, (targets, inputs), reading, max_sensitivity)
