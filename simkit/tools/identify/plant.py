"""An identified model as a plant. Each replication draws its own from the fit's uncertainty."""

import hashlib
import json
import math
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic.json_schema import SkipJsonSchema

from simkit.core.config import limits
from simkit.core.config.documents import check_file
from simkit.core.config.errors import FileError, InputError
from simkit.core.config.settings import PathText
from simkit.core.files import check_format
from simkit.core.simulation.valves import new_curves
from simkit.environments.plants.equations.plant import Equations
from simkit.environments.plants.plant import Limits, PlantSettings, PlantSimulation, Valve
from simkit.environments.plants.schedule import PerSignal, Schedule, for_each
from simkit.environments.plants.transfer_matrix import TransferMatrix
from simkit.environments.replay import absolute, locate
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Replication, Simulation, Simulator, Timing
from simkit.methods.process import Curve, Process
from simkit.tools.identify.migration import migrated
from simkit.tools.identify.model import MODEL_FORMAT, EquationsModel, Paths, PlantModel, with_values

MODEL_FILE = "model.json"
LARGEST_MODEL = 10 * limits.YAML_BYTES


def _check_runs(model: PlantModel) -> None:
    """Run each stored plant for two ticks, which raises an error if it is malformed."""
    for output in model.outputs.values():
        for paths in (output.paths, *output.draws):
            output.model_copy(update={"paths": paths}).free_run(dict.fromkeys(paths, np.zeros(2)), model.dt)


def read_plant_model(path: Path) -> PlantModel | EquationsModel:
    """Read the model that `identify` stored, in this release or an earlier one.

    Parameters
    ----------
    path
        The result's folder, or its model.json.

    Raises
    ------
    FileError
        If the file is not such a model.
    """
    if path.is_dir():
        path = path / MODEL_FILE
    check_file(path, LARGEST_MODEL)
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_format(content["format"], path, MODEL_FORMAT)
        if "equations" in content:
            fitted = EquationsModel.model_validate(content)
            Equations.model_validate(fitted.equations)
            return fitted
        model = PlantModel.model_validate(migrated(content))
        _check_runs(model)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        raise FileError(f"{path}: it is not a model that `simkit identify` wrote; run that again.") from None
    return model


def _shifted(value: float | Schedule, by: float) -> float | Schedule:
    """Add a constant to a number or to a schedule."""
    if not isinstance(value, Schedule):
        return value + by
    jumps = [jump if jump.to is None else jump.model_copy(update={"to": jump.to + by}) for jump in value.jumps]
    end = None if value.end is None else value.end + by
    return value.model_copy(update={"start": value.start + by, "end": end, "jumps": jumps})


def _transfer_path(path: Process) -> dict[str, list[float] | float]:
    numerator, denominator = path.polynomials()
    return {"numerator": numerator.tolist(), "denominator": denominator.tolist(), "dead_time": max(path.dead_time, 0.0)}


def _valve(name: str, paths: dict[str, Paths]) -> Valve:
    """Return an input's one valve, although each output's fit may have found its own."""
    from_input = [to_output[name] for to_output in paths.values() if name in to_output]
    friction = max((path.friction for path in from_input), key=lambda friction: friction.band)
    curves = [dict(zip(path.curve.points, path.curve.values)) for path in from_input if path.curve]
    return Valve(stiction=friction.stiction, backlash=friction.backlash, curve=curves[0] if curves else {})


def _fitted_limits(model: PlantModel | EquationsModel, moved: list[str]) -> Limits:
    if not moved or not model.limits.keys() >= set(moved):
        return Limits()
    return Limits(low=[model.limits[name][0] for name in moved], high=[model.limits[name][1] for name in moved])


class Identified(PlantSettings):
    """The plant that `simkit identify` found, at rest at the log's mean, with the valves, the curves, the noise and the
    drift that it showed. Its `limits` are by default those of the fit."""

    file: PathText = ""
    """Its folder, from the scenario's."""
    model: Annotated[PlantModel | EquationsModel | None, SkipJsonSchema()] = None
    """In Python, the model itself instead."""
    gain: PerSignal = [1.0]
    """Multiplies the input: one number or schedule, or one for each input."""
    load: PerSignal = [0.0]
    """A disturbance that is added to the input, after the gain."""
    offset: PerSignal = []
    """Each output while the inputs rest: a number or a schedule, in place of the fitted level and its random drift."""
    uncertain: bool = True
    """Whether each replication draws its plant from the fit's uncertainty. Agents know only the best fit."""

    def read(self, folder: Path) -> PlantModel | EquationsModel:
        if self.model:
            return self.model
        if not self.file:
            raise InputError("is missing; give the folder that `simkit identify` wrote.", "file")
        return read_plant_model(locate(self.file, folder))

    def usual_dt(self, folder: Path) -> float:
        return self.read(folder).dt

    def open(self, timing: Timing) -> Simulator:
        return IdentifiedSimulator(self, timing)

    def as_equations(self, model: EquationsModel, random: np.random.Generator | None) -> Equations:
        """Return fitted equations as a plant: with the best values or, given a random stream, with drawn ones."""
        for key in ("gain", "load", "offset"):
            if key in self.model_fields_set:
                raise InputError("is not for fitted equations; write it into them, or give `disturbances`.", key)
        drawn = model.draws[random.integers(len(model.draws))] if random and model.draws else {}
        content = with_values(model.equations, drawn)
        measured = {name: model.operating_point[name] for name in content.get("disturbances", {})} | self.disturbances
        moved = [name for name in content.get("inputs", []) if name not in measured]

        fitted_limits = _fitted_limits(model, moved)
        settings: dict[str, object] = {} if fitted_limits == Limits() else {"limits": fitted_limits}
        settings |= content
        settings["initial_input"] = [model.operating_point[name] for name in moved] or None
        given_keys = self.model_fields_set & (PlantSettings.model_fields.keys() - {"type"})
        settings |= {key: getattr(self, key) for key in given_keys}
        settings["disturbances"] = measured
        return Equations.model_validate(settings)

    def _offsets(
        self, model: PlantModel, paths: dict[str, Paths], moved: list[str], dt: float
    ) -> list[float | Schedule]:
        resting = model.resting()
        levels: list[float | Schedule] = []
        if self.offset:
            levels += for_each(self.offset, tuple(paths), "offset")
        else:
            for output in paths:
                drift_sd = model.outputs[output].drift_sd * math.sqrt(dt / model.dt)
                levels.append(Schedule(start=resting[output], walk_sd=drift_sd) if drift_sd else resting[output])
        offsets = []
        for level, to_output in zip(levels, paths.values()):
            # A measured disturbance has no load to take its resting value away.
            measured = {name: path for name, path in to_output.items() if name not in moved and not path.integrates}
            offsets.append(
                _shifted(level, -sum(path.figures["gain"] * resting[name] for name, path in measured.items()))
            )
        return offsets

    def as_transfer_matrix(self, model: PlantModel, paths: dict[str, Paths], dt: float) -> TransferMatrix:
        """Return these `paths` of a model, by output, as a linear plant with valves that is stepped every `dt`."""
        if not paths:
            raise InputError("holds no path that its log could tell; its report says what test would.", "file")
        resting = model.resting()
        moved = list(self.moved(list(dict.fromkeys(name for to_output in paths.values() for name in to_output))))
        valves = [_valve(name, paths) for name in moved]
        if all(valve == Valve() for valve in valves):
            valves = []
        loads = for_each(self.load, tuple(moved), "load")

        settings = {key: getattr(self, key) for key in PlantSettings.model_fields if key != "type"}
        settings |= {
            "paths": {
                output: {name: _transfer_path(path) for name, path in to_output.items()}
                for output, to_output in paths.items()
            },
            "gain": self.gain,
            "load": [_shifted(load, -resting[name]) for load, name in zip(loads, moved)],
            "initial_input": self.initial_input or [resting[name] for name in moved],
            "valve": self.valve or valves,
            "limits": _fitted_limits(model, moved) if self.limits == Limits() else self.limits,
            "offset": self._offsets(model, paths, moved, dt),
            "measurement_sd": [model.outputs[output].noise_sd for output in paths],
        }
        return TransferMatrix.model_validate(settings)


class IdentifiedSimulator(Simulator):
    controllable = True

    def __init__(self, settings: Identified, timing: Timing) -> None:
        self.settings = settings
        self.timing = timing
        self.steps = timing.steps
        self.model = settings.read(timing.folder)
        self.nominal = self._opened(random=None)
        self.context = self.nominal.context
        self.chunk_ticks = self.nominal.chunk_ticks
        self.resolved = {"file": absolute(settings.file, timing.folder)} if settings.file else {}
        self.digest = hashlib.sha256(self.model.model_dump_json().encode()).hexdigest()
        self.usual_outputs = [self.model.resting()[name] for name in self.context.targets]

    def _opened(self, random: np.random.Generator | None) -> Simulator:
        if isinstance(self.model, EquationsModel):
            return self.settings.as_equations(self.model, random).open(self.timing)
        paths = self.model.determined(random)
        return self.settings.as_transfer_matrix(self.model, paths, self.timing.dt).open(self.timing)

    def start(self, replication: Replication) -> Simulation:
        simulator = self._opened(replication.streams("identified plant")) if self.settings.uncertain else self.nominal
        simulation = simulator.start(replication)
        if isinstance(self.model, PlantModel) and isinstance(simulation, PlantSimulation):
            curves = [self.model.outputs[name].curve for name in self.context.targets]
            if any(curves):
                output_curves = new_curves([curve or Curve() for curve in curves])
                simulation.plant = simulation.plant._replace(output_curves=output_curves)
        return simulation


def plant_context(model: PlantModel | EquationsModel) -> Context:
    """Return what a controller may know of a model: its signals, its limits and its best fit."""
    return Identified(model=model).open(Timing(model.dt, 1, closed=True)).context
