"""An identified plant, in the log's own units. It is stored as plain JSON."""

import math
from typing import Any

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.core.config.settings import NonNegative, Positive, Settings
from simkit.methods.process import Curve, Process

MODEL_FORMAT = 3
Paths = dict[str, Process]  # by input


class OutputModel(Settings):
    """The output is `level` plus each path's response to its input's departure from `resting`, through `curve`.

    Every curve passes through the operating point with a slope of 1, so the paths' gains are those at that point.
    """

    paths: Paths = Field(max_length=50)
    draws: list[Paths] = Field(max_length=1000)  # of what the log leaves open
    resting: dict[str, float]
    level: float
    curve: Curve | None = None
    clipping: tuple[float | None, float | None] = None, None
    noise_sd: NonNegative
    drift_sd: NonNegative  # in a tick

    def straight_run(self, inputs: dict[str, Floats], dt: float) -> Floats:
        """Run from rest at the first row, before the output's curve. An integrator begins at `level`."""
        responses = []
        for name, path in self.paths.items():
            first_flow = inputs[name][0] if path.curve is None else path.curve(inputs[name][0])
            times = dt * np.arange(inputs[name].size)
            held = times**path.integrators / math.factorial(path.integrators)
            from_first_flow = path.figures["gain"] * (first_flow - self.resting[name]) * held
            responses.append(path.run(inputs[name], dt) + from_first_flow)
        return np.asarray(self.level + np.sum(responses, axis=0))

    def free_run(self, inputs: dict[str, Floats], dt: float) -> Floats:
        run = self.straight_run(inputs, dt)
        return np.asarray(np.clip(self.curve(run) if self.curve else run, *self.clipping))


class PlantModel(Settings):
    format: int = MODEL_FORMAT
    dt: Positive
    inputs: list[str] = Field(max_length=50)
    outputs: dict[str, OutputModel] = Field(max_length=50)
    undetermined: list[tuple[str, str]] = []  # outputs and inputs
    limits: dict[str, tuple[float, float]] = {}  # of the inputs

    def determined(self, random: np.random.Generator | None = None) -> dict[str, Paths]:
        """Return the paths that the log tells, by output: as fitted, or as drawn from their uncertainty."""
        told = {}
        for output, model in self.outputs.items():
            paths = model.draws[random.integers(len(model.draws))] if random and model.draws else model.paths
            told[output] = {name: path for name, path in paths.items() if (output, name) not in self.undetermined}
        return {output: paths for output, paths in told.items() if paths}

    def resting(self) -> dict[str, float]:
        """Return each signal at the operating point. An integrator decides its inputs', as only those hold it still."""

        def integrates(output: str) -> bool:
            return any(path.integrates for path in self.outputs[output].paths.values())

        values: dict[str, float] = {}
        for output in sorted(self.outputs, key=integrates):
            values[output] = self.outputs[output].level
            values |= self.outputs[output].resting
        return values


def with_values(equations: dict[str, Any], values: dict[str, float]) -> dict[str, Any]:
    """Return an `equations` environment with these values of its parameters and its dead time."""
    parameters = {name: values.get(name, given) for name, given in equations.get("parameters", {}).items()}
    others = {key: value for key, value in values.items() if key not in parameters}
    return equations | {"parameters": parameters} | others


class EquationsModel(Settings):
    """The user's own equations, with fitted values."""

    format: int = MODEL_FORMAT
    dt: Positive
    equations: dict[str, Any]
    draws: list[dict[str, float]] = Field(max_length=1000)  # of what the log leaves open
    operating_point: dict[str, float]
    limits: dict[str, tuple[float, float]] = {}  # of the inputs

    def resting(self) -> dict[str, float]:
        return self.operating_point
