"""An identified model as a plant. Each replication draws its own from the fit's uncertainty."""

import hashlib
import json
import math
from pathlib import Path
from typing import Annotated, Any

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
from simkit.interfaces.environment import Replication, Simulation, Simulator, Timing
from simkit.methods.process import Curve, Process
from simkit.tools.identify.migration import migrated
from simkit.tools.identify.model import MODEL_FORMAT, EquationsModel, Paths, PlantModel, with_values

MODEL_FILE = "model.json"


def read_plant_model(path: Path) -> PlantModel | EquationsModel:
    path = path / MODEL_FILE if path.is_dir() else path
    check_file(path, limits.YAML_BYTES * 10)
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_format(content["format"], path, MODEL_FORMAT)
        if "equations" in content:
            Equations.model_validate((fitted := EquationsModel.model_validate(content)).equations)
            return fitted
        model = PlantModel.model_validate(migrated(content))
        for own in model.outputs.values():
            for paths in (own.paths, *own.draws):
                own.model_copy(update={"paths": paths}).free_run(dict.fromkeys(paths, np.zeros(2)), model.dt)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        raise FileError(f"{path}: it is not a model that `simkit identify` wrote; run that again.") from None
    return model


def _shifted(value: Any, by: float, walk: float = 0.0) -> Any:
    if not isinstance(value, Schedule):
        return Schedule(start=value + by, walk_sd=walk) if walk else value + by
    jumps = [jump if jump.to is None else jump.model_copy(update={"to": jump.to + by}) for jump in value.jumps]
    end = None if value.end is None else value.end + by
    return value.model_copy(
        update={"start": value.start + by, "end": end, "jumps": jumps, "walk_sd": value.walk_sd or walk}
    )


def _transfer_path(path: Process) -> dict[str, Any]:
    numerator, denominator = path.polynomials()
    return {"numerator": numerator.tolist(), "denominator": denominator.tolist(), "dead_time": max(path.dead_time, 0.0)}


def _valve(paths: list[Process]) -> Valve:
    """An input has one valve, although each output's fit may have found its own."""
    friction = max((path.friction for path in paths), key=lambda own: own.band)
    curve = next((dict(zip(*path.curve)) for path in paths if path.curve), {})
    return Valve(stiction=friction.stiction, backlash=friction.backlash, curve=curve)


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
    uncertain: bool = True
    """Whether each replication draws its plant from the fit's uncertainty. Agents know only the best fit."""

    def read(self, folder: Path) -> PlantModel | EquationsModel:
        if not self.file and not self.model:
            raise InputError("is missing; give the folder that `simkit identify` wrote.", "file")
        return self.model or read_plant_model(locate(self.file, folder))

    def usual_dt(self, folder: Path) -> float:
        return self.read(folder).dt

    def open(self, timing: Timing) -> Simulator:
        return IdentifiedSimulator(self, timing)

    def as_equations(self, model: EquationsModel, random: np.random.Generator | None) -> Equations:
        for key in sorted(self.model_fields_set & {"gain", "load"}):
            raise InputError("is not for fitted equations; write it into them, or give `disturbances`.", key)
        drawn = model.draws[random.integers(len(model.draws))] if random and model.draws else {}
        content = with_values(model.equations, drawn)
        given = {
            key: getattr(self, key) for key in self.model_fields_set & PlantSettings.model_fields.keys() - {"type"}
        }
        measured = {name: model.operating_point[name] for name in content.get("disturbances", {})} | self.disturbances
        moved, usual = [name for name in content.get("inputs", []) if name not in measured], dict[str, Any]()
        if moved and model.limits.keys() >= set(moved):
            usual["limits"] = dict(zip(("low", "high"), map(list, zip(*(model.limits[name] for name in moved)))))
        resting = {"initial_input": [model.operating_point[name] for name in moved] or None}
        return Equations.model_validate(usual | content | resting | given | {"disturbances": measured})

    def as_transfer_matrix(self, model: PlantModel, paths: dict[str, Paths], dt: float) -> TransferMatrix:
        if not paths:
            raise InputError("holds no path that its log could tell; its report says what test would.", "file")
        resting, ratio = model.resting(), math.sqrt(dt / model.dt)
        moved = self.moved(list(dict.fromkeys(name for own in paths.values() for name in own)))
        offsets = []
        for output, own in paths.items():  # a disturbance has no load to take its resting value away
            pushes = [
                path.figures["gain"] * resting[name]
                for name, path in own.items()
                if name not in moved and not path.integrates
            ]
            offsets.append(_shifted(resting[output], -sum(pushes), model.outputs[output].drift_sd * ratio))
        valves = [_valve([own[name] for own in paths.values() if name in own]) for name in moved]
        low, high = zip(*(model.limits[name] for name in moved)) if model.limits and moved else (None, None)
        shared = {key: getattr(self, key) for key in PlantSettings.model_fields if key != "type"}
        return TransferMatrix.model_validate(
            shared
            | {
                "paths": {
                    output: {name: _transfer_path(path) for name, path in own.items()} for output, own in paths.items()
                },
                "gain": self.gain,
                "load": [
                    _shifted(load, -resting[name]) for load, name in zip(for_each(self.load, moved, "load"), moved)
                ],
                "initial_input": self.initial_input or [resting[name] for name in moved],
                "valve": self.valve or valves * any(own != Valve() for own in valves),
                "limits": Limits(low=low, high=high) if low and self.limits == Limits() else self.limits,
                "offset": offsets,
                "measurement_sd": [model.outputs[output].noise_sd for output in paths],
            }
        )


class IdentifiedSimulator(Simulator):
    controllable = True

    def __init__(self, settings: Identified, timing: Timing) -> None:
        self.settings, self.timing, self.steps, self.model = (
            settings,
            timing,
            timing.steps,
            settings.read(timing.folder),
        )
        self.nominal = self._opened(None)
        self.context, self.chunk_ticks = self.nominal.context, self.nominal.chunk_ticks
        self.resolved = {"file": absolute(settings.file, timing.folder)} if settings.file else {}
        self.digest = hashlib.sha256(self.model.model_dump_json().encode()).hexdigest()
        self.usual_outputs = [self.model.resting()[name] for name in self.context.targets]

    def _opened(self, random: np.random.Generator | None) -> Simulator:
        if isinstance(self.model, EquationsModel):
            return self.settings.as_equations(self.model, random).open(self.timing)
        return self.settings.as_transfer_matrix(self.model, self.model.determined(random), self.timing.dt).open(
            self.timing
        )

    def start(self, replication: Replication) -> Simulation:
        simulator = self._opened(replication.streams("identified plant")) if self.settings.uncertain else self.nominal
        if isinstance(self.model, EquationsModel):
            return simulator.start(replication)
        simulation, curves = (
            simulator.start(replication),
            [self.model.outputs[name].curve for name in self.context.targets],
        )
        if isinstance(simulation, PlantSimulation) and any(curves):
            simulation.plant = simulation.plant._replace(output_curves=new_curves([own or Curve() for own in curves]))
        return simulation
