"""From a log to a model, and to controllers that are tuned on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.config.errors import InputError
from simkit.config.settings import as_list
from simkit.controllers.pid_design import designed, in_three_forms, loop_model, pid_matrices
from simkit.data.documents import Document, write_yaml
from simkit.data.files import FORMAT, publishing
from simkit.data.log import read_log
from simkit.data.options import Reading
from simkit.evaluation.verdict import named
from simkit.identification.estimation import Estimated, estimate_output
from simkit.identification.handover import contest, sentences
from simkit.identification.model import PlantModel
from simkit.identification.plant import MODEL_FILE, Identified
from simkit.identification.records import bridged, segments_of
from simkit.identification.selection import name_of
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Timing
from simkit.methods.linear import LinearModel, to_control
from simkit.methods.margins import MARGINS, margins
from simkit.plants.schedule import for_each
from simkit.workflows.compare import Columns, log_label, open_log, provenance, rerun_command
from simkit.workflows.destination import Out, destination

if TYPE_CHECKING:
    import control

FEWEST_READINGS, MOST_SIGNALS = 20, 12


class Fit:
    """What `identify` found. `summary` is the content of summary.json."""

    def __init__(
        self, summary: dict[str, Any], model: PlantModel, targets: Sequence[str], reading: dict[str, Any]
    ) -> None:
        self.summary, self.model, self.targets, self._reading = summary, model, list(targets), reading

    def simulate(self, frame: Any) -> pd.DataFrame:
        """The free run, with a column for each target, from rest at the first row of a DataFrame or a file.

        Only the input columns are read, and each row is a tick.
        """
        inputs = read_log(frame, self.model.inputs, (), Reading.model_validate(self._reading)).values
        return pd.DataFrame(self.free_runs(inputs), index=frame.index if isinstance(frame, pd.DataFrame) else None)

    def free_runs(self, inputs: Floats) -> dict[str, Floats]:
        runs, held = {target: np.full(len(inputs), np.nan) for target in self.targets}, bridged(inputs)
        for target, own in self.model.outputs.items():
            runs[target] = own.free_run(held[:, [self.model.inputs.index(name) for name in own.inputs]], self.model.dt)
        return runs

    def to_control(self) -> "control.StateSpace":
        """In discrete time, dead times included, about `summary["operating_point"]`."""
        for target, paths in self.summary["paths"].items():
            if not any(path["determined"] for path in paths.values()):
                raise InputError(f"The log cannot tell the gain of {target}. {next(iter(paths.values()))['reason']}")
        context = plant_context(self.model, {})
        assert context.nominal
        return to_control(LinearModel(*context.nominal.matrices), context.dt, context.inputs, context.targets)

    def __repr__(self) -> str:
        return f"<Fit {self.summary['name']!r}: {self.summary['verdict']}>"


def plant_context(model: PlantModel, keys: dict[str, Any]) -> Context:
    plant = Identified.model_validate({"file": "", **keys}).as_transfer_matrix(model, model.dt)
    return plant.open(Timing(model.dt, 1, closed=True)).context


def identify(
    log: Any,
    target: Columns,
    inputs: Columns,
    setpoint: Columns | None = None,
    out: Out = None,
    *,
    time: Columns | None = None,
    dt: float | str | None = None,
    initial_input: float | Sequence[float] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Fit:
    """Fit a model from the `inputs` to each `target` of a file, a DataFrame or a list of recordings.

    `setpoint` names the set point's column, for a log that was taken under feedback. `initial_input` gives the inputs
    at which the plant rested until the log began. Nothing is written without `out`. The rest are as in `compare`.
    """
    label, inputs, setpoints = log_label(log), as_list(inputs), as_list(setpoint or [])
    folder = destination(out, f"{Path(label).stem}-model", overwrite)
    if not 0 < len(inputs) <= MOST_SIGNALS >= len(as_list(target)):
        raise InputError(f"--inputs must name from 1 to {MOST_SIGNALS} columns, and --target no more.")
    simulator = open_log(log, dt, target=target, inputs=inputs + setpoints, time=time, **reading)[1]
    context, p = simulator.context, len(simulator.context.targets)
    names = context.inputs[: len(context.inputs) - len(setpoints)]  # a column of words has become several
    outputs, moves, wanted = np.hsplit(simulator.values, [p, p + len(names)])
    with Document({}).located():
        before = (
            None
            if initial_input is None
            else np.array(for_each(as_list(initial_input), names, "--initial-input"), dtype=float)
        )
    estimated = {}
    for k, name in enumerate(context.targets):
        if (rows := int((~np.isnan(outputs[:, k])).sum())) < FEWEST_READINGS:
            raise InputError(f"{label}: {name} has only {rows} rows, too few to fit; give at least {FEWEST_READINGS}.")
        estimated[name] = estimate_output(
            outputs[:, k],
            moves,
            names,
            context.dt,
            wanted[:, min(k, len(setpoints) - 1)] if setpoints else None,
            before,
        )
    model = PlantModel(
        dt=context.dt,
        inputs=list(names),
        outputs={name: own.model for name, own in estimated.items() if own.model},
        undetermined=[
            (output, name)
            for output, own in estimated.items()
            for name, path in own.paths.items()
            if not path["determined"]
        ],
    )
    options = {
        "target": target,
        "inputs": inputs,
        "setpoint": setpoint,
        "time": time,
        "dt": dt,
        "initial_input": initial_input,
    }
    summary = {
        "format": FORMAT,
        "kind": "identify",
        "name": f"{', '.join(context.targets)} in {label}"[:200],
        "paths": {name: own.paths for name, own in estimated.items()},
        "operating_point": model.resting(),
        **provenance(simulator, dt is not None, rerun_command("identify", log, **options, **reading)),
    }
    fit = Fit(summary, model, context.targets, (context.log or {})["reading"])
    if before is not None:
        outputs, moves = np.vstack([np.full(p, np.nan), outputs]), np.vstack([before, moves])
    runs = np.full(outputs.shape, np.nan)
    for span in segments_of(moves):
        runs[span] = np.column_stack(list(fit.free_runs(moves[span]).values()))
    summary["models"] = {
        name: _described(own, outputs[:, k], runs[:, k]) for k, (name, own) in enumerate(estimated.items()) if own.model
    }
    scenario = contest(model, summary, moves)
    summary |= tunings(model, scenario) if scenario else {}
    summary["verdict"], *summary["advice"] = sentences(summary)
    if folder:
        _save(fit, scenario, tuple(own[before is not None :] for own in (outputs, moves, runs)), folder, overwrite)
    return fit


def _described(estimated: Estimated, output: Floats, run: Floats) -> dict[str, Any]:
    assert estimated.model
    return {
        "structure": name_of(estimated.model.unpacked()[0]),
        "free_run_error": float(np.sqrt(np.nanmean((output - run) ** 2)) / np.nanstd(output)),
        "held_out_errors": estimated.held_out,
        "noise_sd": estimated.model.noise_sd,
        "drift_sd": estimated.model.drift_sd,
        "feedback": estimated.closed,
    }


def _save(fit: Fit, scenario: Any, signals: Any, out: Path, overwrite: bool) -> None:
    from simkit.report.identification_report import write_identification_report
    from simkit.report.page import write_json

    with publishing(out, overwrite) as folder:
        write_json(fit.summary, folder / "summary.json")
        write_json(fit.model.model_dump(mode="json"), folder / MODEL_FILE)
        write_yaml({"format": FORMAT, "command": fit.summary["rerun"]}, folder / "scenario.yaml")
        if scenario:
            write_yaml(scenario, folder / "control.yaml")
        outputs, inputs, runs = signals
        write_identification_report(fit.summary, fit.model, outputs, inputs, runs, folder)
    fit.summary["folder"] = str(out)


def tunings(model: PlantModel, scenario: dict[str, Any]) -> dict[str, Any]:
    """A PI and a PID with their margins, where there is an input for each output and they can hold the plant."""
    keys = {key: value for key, value in scenario["environment"].items() if key in ("limits", "disturbances")}
    context, found = plant_context(model, keys), {}
    for name in ("pi", "pid"):
        try:
            design = designed(context, 1.6, name == "pid") if len(context.moved) >= len(context.targets) else None
        except InputError:
            design = None
        if design is None:
            del scenario["agents"][name]
            continue
        safety = margins(loop_model(context), pid_matrices(design, len(context.moved)), context.dt)
        found[name] = in_three_forms(design, context) | {"margins": named(MARGINS, safety.values())}
    return {"tuning": found}
