"""`identify` with the user's own equations: matching them to a log, and saying what was found."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.documents import Document, read_document, write_yaml
from simkit.core.config.errors import InputError, argument
from simkit.core.config.times import seconds
from simkit.environments.plants.equations.plant import Equations
from simkit.studies.evaluation import wording
from simkit.tools.identify.equations.contest import equations_contest
from simkit.tools.identify.equations.fitted import FITTED_SHARE, MOST_ROWS, FittedEquations
from simkit.tools.identify.equations.shooting import Runner
from simkit.tools.identify.equations.unknowns import Estimate
from simkit.tools.identify.fit import Fit
from simkit.tools.identify.identified_log import Columns
from simkit.tools.identify.model import EquationsModel
from simkit.tools.identify.sentences import ranged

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


def read_equations(source: Any) -> Written:
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(f"{argument('equations')} must be a file, or a mapping of an `equations` environment.")
    document = Document(source) if isinstance(source, Mapping) else read_document(Path(source))
    key = ("environment",) * ("environment" in document.content)
    content = (
        document.content["environment"]
        if key
        else {own: value for own, value in document.content.items() if own != "dt"}
    )
    with document.located():
        if not isinstance(content, Mapping) or content.get("type", "equations") != "equations":
            raise InputError(
                f"must be `equations` to be fitted; leave out {argument('equations')} for a black box.", *key, "type"
            )
        equations = Equations.model_validate({**content, "type": "equations"})
        if equations.events:
            raise InputError("cannot be fitted; remove them, or write their effect with `where`.", *key, "events")
        return Written(
            document, equations, seconds(document.content["dt"], 1.0) if "dt" in document.content else None, key
        )


def _columns_for(names: Sequence[str], columns: Sequence[str], kind: str, option: str) -> list[str]:
    """Case, spaces and a unit in brackets do not count, since a name in an equation can have none."""

    def bare(name: str) -> str:
        return re.sub(r"[(\[].*[)\]]\s*$|[\W_]", "", name).casefold()

    found = [
        name if name in columns else next((own for own in columns if bare(own) == bare(name)), "") for name in names
    ]
    for name in (name for name, column in zip(names, found) if not column):
        raise InputError(
            f"The equations' {kind} {name} has no column among {option} ({', '.join(columns) or 'none'}); add "
            "its column "
            f"there, give it the column's name, or remove it from the equations."
        )
    for column in (own for own in columns if own not in found):
        raise InputError(
            f"{option} has {column}, which is no {kind} of the equations; they have {', '.join(names) or 'none'}."
        )
    return found


def _sentences(summary: dict[str, Any]) -> Iterator[str]:
    parameters, named = summary["parameters"], set[str]()
    told = {name: own for name, own in parameters.items() if own["determined"]}
    if told:
        yield f"{wording.listed([f'{name} is {ranged(own)}' for name, own in told.items()])}."
    for name, own in summary["models"].items():
        yield (
            f"The fit of {name} {_GRADES[own['grade']]}. Its RMS error is {own['rmse']:.3g}, or "
            f"{own['free_run_error']:.0%} of its deviation."
        )
    for name, own in parameters.items() if all(own["grade"] != "poor" for own in summary["models"].values()) else ():
        if own.get("at_bound"):
            yield f"{name} is at one of its bounds."
        if not own["determined"] and name not in named:
            named |= {*(group := [name, *own["together_with"]])}
            yield (
                (
                    f"The log cannot tell {wording.listed(group)} apart. Fix one of them at a value that you "
                    "know, or measure another output."
                )
                if len(group) > 1
                else (
                    f"The log cannot tell {name}, which has too little effect, or the same as a first state. Fix "
                    "it, or run a test that brings it out."
                )
            )
    for name, own in summary["models"].items():
        yield from [f"{own['wild_readings']:,} wild reading(s) of {name} were left out."] * bool(own["wild_readings"])


class EquationsFit(Fit):
    """The comparison with the black box takes longer than the fit, so it is made when the result is saved or drawn."""

    def __init__(
        self,
        summary: dict[str, Any],
        fitted: FittedEquations,
        columns: tuple[list[str], list[str]],
        reading: dict[str, Any],
        max_sensitivity: float,
    ) -> None:
        super().__init__(summary, columns[1], reading)
        self._fitted, self._targets, self._max_sensitivity = fitted, columns[0], max_sensitivity

    @property
    def model(self) -> EquationsModel:
        return self._fitted.model

    def _free_run(self, inputs: Floats, dt: float) -> dict[str, Floats]:
        runner = Runner(self._fitted.runner.equations, dt)
        return dict(
            zip(self._targets, runner.free_run(self._fitted.values, runner.flows(inputs), self._fitted.firsts[0])[0].T)
        )

    def _objection(self) -> str | None:
        return f"The equations do not explain the log. {self.summary['verdict']}" if self._fitted.is_poor else None

    def _contest(self) -> dict[str, Any] | None:
        return equations_contest(self._fitted, self.summary["name"], self._max_sensitivity)

    def _compare(self) -> None:
        fitted, readings = self._fitted, self._fitted.found.problem.data.outputs
        for k, (name, model) in enumerate(self.summary["models"].items()):
            if "held_out_errors" in model:
                return
            left = {kind: (readings - run)[:, k] for kind, run in fitted.held_out.items()}
            errors = {kind: float(np.sqrt(np.nanmean(own**2))) for kind, own in left.items() if np.isfinite(own).any()}
            model["held_out_errors"] = errors
            if len(errors) == 2:
                lacking = errors["equations"] > CLEARLY_WORSE * errors["black box"]
                self.summary["advice"].append(
                    f"On the last {1 - FITTED_SHARE:.0%} of {name}, which neither was fitted to, the "
                    "equations have an RMS error "
                    f"of {errors['equations']:.3g} and the black box {errors['black box']:.3g}."
                    + " So the equations are missing something that the log shows."
                    * lacking
                )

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
    head: dict[str, Any],
    reading: dict[str, Any],
    max_sensitivity: float,
) -> EquationsFit:
    equations = written.equations
    if equations.updates and written.dt and not np.isclose(written.dt, columns.dt, rtol=0.01):
        raise InputError(
            f"The `updates` are for a step of {written.dt:g} s, and the log's is {columns.dt:g} s; give "
            f"{argument('dt')} "
            f"{written.dt:g}."
        )
    try:
        context = Runner(equations, columns.dt).context
    except InputError as error:
        raise _located(written.document, written.key, error) from None
    targets = _columns_for(context.targets, [*columns.outputs], "output", argument("target"))
    inputs = _columns_for(context.inputs, [*columns.inputs], "input", argument("inputs"))
    renamed = dataclasses.replace(
        columns,
        outputs={name: columns.outputs[own] for name, own in zip(context.targets, targets)},
        inputs={name: columns.inputs[own] for name, own in zip(context.inputs, inputs)},
        limits={name: columns.limits[own] for name, own in zip(context.inputs, inputs) if own in columns.limits},
    )
    fitted = FittedEquations(equations, estimate, renamed)
    firsts = [dict(zip(equations.states, own.tolist())) for own in fitted.firsts]
    summary: dict[str, Any] = head | {"parameters": fitted.parameters, "first_states": firsts, "models": fitted.models}
    summary["verdict"], *summary["advice"] = _sentences(summary)
    if fitted.left_out:
        summary["advice"].append(
            f"{fitted.left_out:,} readings were left out: at most {MOST_ROWS:,} rows are fitted, from the "
            "starts of the longest recordings."
        )
    return EquationsFit(summary, fitted, (targets, inputs), reading, max_sensitivity)
