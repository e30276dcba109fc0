"""An identified model as a plant. Each replication draws its own from the fit's uncertainty."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import field_validator

from simkit.config import limits
from simkit.config.errors import FileError, InputError
from simkit.data.documents import check_file
from simkit.data.files import check_format
from simkit.identification.model import PlantModel
from simkit.interfaces.environment import Replication, Simulation, Simulator, Timing
from simkit.plants.plant import PlantSettings
from simkit.plants.replay import absolute, locate
from simkit.plants.schedule import Schedule, Varyings, for_each
from simkit.plants.transfer_matrix import TransferMatrix

MODEL_FILE = "model.json"


def read_plant_model(path: Path) -> PlantModel:
    path = path / MODEL_FILE if path.is_dir() else path
    check_file(path, limits.YAML_BYTES * 10)
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        check_format(content["format"], path)
        model = PlantModel.model_validate(content)
        model.transfer_paths(np.random.default_rng(0))
        model.resting()
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError):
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


class Identified(PlantSettings):
    """The plant that `simkit identify` found, at rest at the log's mean, with the noise and the drift that it
    showed."""

    file: str
    """Its folder, from the scenario's."""
    gain: Varyings = [1.0]
    """Multiplies the input: one number or schedule, or one for each input."""
    load: Varyings = [0.0]
    """A disturbance that is added to the input, after the gain."""
    uncertain: bool = True
    """Whether each replication draws its plant from the fit's uncertainty. Agents know only the best fit."""

    @field_validator("file", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    def usual_dt(self, folder: Path) -> float:
        return read_plant_model(locate(self.file, folder)).dt

    def open(self, timing: Timing) -> Simulator:
        return IdentifiedSimulator(self, timing)

    def as_transfer_matrix(
        self, model: PlantModel, dt: float, random: np.random.Generator | None = None
    ) -> TransferMatrix:
        paths = {output: own for output, own in model.transfer_paths(random).items() if own}
        if not paths:
            raise InputError("holds no path that its log could tell; its report says what test would.", "file")
        resting, ratio = model.resting(), math.sqrt(dt / model.dt)
        moved = self.moved(list(dict.fromkeys(name for own in paths.values() for name in own)))
        offsets = []
        for output, own in paths.items():  # a disturbance has no load to take its resting value away
            pushes = [
                path["numerator"][-1] / path["denominator"][-1] * resting[name]
                for name, path in own.items()
                if name not in moved and path["denominator"][-1]
            ]
            offsets.append(_shifted(resting[output], -sum(pushes), model.outputs[output].drift_sd * ratio))
        shared = {key: getattr(self, key) for key in PlantSettings.model_fields if key != "type"}
        return TransferMatrix.model_validate(
            shared
            | {
                "paths": paths,
                "gain": self.gain,
                "load": [
                    _shifted(load, -resting[name]) for load, name in zip(for_each(self.load, moved, "load"), moved)
                ],
                "initial_input": self.initial_input or [resting[name] for name in moved],
                "offset": offsets,
                "measurement_sd": [model.outputs[output].noise_sd for output in paths],
            }
        )


class IdentifiedSimulator(Simulator):
    controllable = True

    def __init__(self, settings: Identified, timing: Timing) -> None:
        self.settings, self.timing, self.steps = settings, timing, timing.steps
        self.model = read_plant_model(locate(settings.file, timing.folder))
        self.nominal = settings.as_transfer_matrix(self.model, timing.dt).open(timing)
        self.context, self.chunk_ticks = self.nominal.context, self.nominal.chunk_ticks
        self.resolved = {"file": absolute(settings.file, timing.folder)}
        self.digest = hashlib.sha256(self.model.model_dump_json().encode()).hexdigest()
        self.usual_outputs = [self.model.resting()[name] for name in self.context.targets]

    def start(self, replication: Replication) -> Simulation:
        if not self.settings.uncertain:
            return self.nominal.start(replication)
        drawn = self.settings.as_transfer_matrix(self.model, self.timing.dt, replication.streams("identified plant"))
        return drawn.open(self.timing).start(replication)
