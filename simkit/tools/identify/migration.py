"""Models that were stored in the first format, which had a vector of numbers and its covariance."""

from typing import Any, NamedTuple, TypedDict

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.linear import root
from simkit.methods.process import Process, Section
from simkit.tools.identify.model import MODEL_FORMAT

DRAWS = 60


class _StoredOutput(TypedDict):
    """One output's model, as the first format had it. The model is in signals that are centred and scaled."""

    shape: str  # one of _SHAPES
    inputs: list[str]
    vector: list[float]
    covariance: list[list[float]]
    curves: list[object]  # the second is true if the output has one
    centres: list[float]  # of each input, and then of the output
    scales: list[float]
    level: float
    balance: float  # an integrator's rate, with the inputs at their centres
    row: float  # the time between the rows that were fitted
    earlier: float  # rows that are taken off each dead time
    clipping: list[float | None]
    noise_sd: float
    drift_sd: float


class _Shape(NamedTuple):
    pairs: int  # of poles
    lags: int
    zeros: int
    integrates: bool = False


_SHAPES = {
    "a lag": _Shape(pairs=0, lags=1, zeros=0),
    "two poles": _Shape(pairs=1, lags=0, zeros=0),
    "an integrator": _Shape(pairs=0, lags=0, zeros=0, integrates=True),
    "an integrator and a lag": _Shape(pairs=0, lags=1, zeros=0, integrates=True),
    "two poles and a zero": _Shape(pairs=1, lags=0, zeros=1),
    "three poles": _Shape(pairs=1, lags=1, zeros=0),
    "three poles and two zeros": _Shape(pairs=1, lags=1, zeros=2),
    "four poles and three zeros": _Shape(pairs=2, lags=0, zeros=3),
}


def _sections(numerator: Floats, factors: list[Floats]) -> tuple[Section, ...]:
    """Split a transfer function with one or two factors into partial fractions. Lowest powers come first."""
    order = sum(factor.size - 1 for factor in factors)
    other_factors = factors[::-1] if len(factors) > 1 else [np.ones(1)]
    columns = []
    for factor, other in zip(factors, other_factors):
        columns += [np.pad(other, (power, order - other.size - power)) for power in range(factor.size - 1)]
    padded = np.pad(numerator, (0, order - numerator.size))
    weights = iter(np.linalg.solve(np.transpose(columns), padded).tolist())
    sections = []
    for factor in factors:
        constant, linear, *square = factor.tolist()
        rate = next(weights)
        lead = next(weights) if square else 0.0
        sections.append(Section(rate / linear, lead / linear, sum(square) / linear, constant / linear))
    return tuple(sections)


class _OldOutput:
    """One output's model. Its plant was linearised, and stays so.

    The vector has each path's dead time and the logarithms of its times and dampings, then the square and the cube of
    the output's curve if it has one, and last each path's numerator.
    """

    def __init__(self, stored: _StoredOutput) -> None:
        self.stored = stored
        self.shape = _SHAPES[stored["shape"]]
        self.inputs: list[str] = stored["inputs"]
        self.vector = np.array(stored["vector"])
        self.path_size = 1 + 2 * self.shape.pairs + self.shape.lags
        self.first_numerator = self.vector.size - len(self.inputs) * (self.shape.zeros + 1)
        self.level, self.slope = self._operating_point()

    def _operating_point(self) -> tuple[float, float]:
        """Return the value and the slope of the output's curve, which goes on straight beyond ±2."""
        has_curve = self.stored["curves"][1]
        square, cube = self.vector[self.first_numerator - 2 : self.first_numerator] if has_curve else (0.0, 0.0)
        within = np.clip(self.stored["level"], -2, 2)
        slope = 1 + within * (2 * square + 3 * cube * within)
        beyond = self.stored["level"] - within
        return within + within**2 * (square + cube * within) + beyond * slope, slope

    def _factors(self, values: Floats) -> list[Floats]:
        """Return those of a path's denominator."""
        pairs, lags = np.split(values, [2 * self.shape.pairs])
        factors = [np.array([1, 2 * damping * time, time**2]) for time, damping in pairs.reshape(-1, 2)]
        factors += [np.array([1, time]) for time in lags]
        if self.shape.integrates:
            return [np.append(0.0, factors[0] if factors else 1.0)]
        return factors

    def _path_numbers(self, vector: Floats) -> Floats:
        return vector[: len(self.inputs) * self.path_size].reshape(len(self.inputs), self.path_size)

    def paths(self, vector: Floats) -> dict[str, Process]:
        row_time = self.stored["row"]
        scales = self.stored["scales"]
        numerators = vector[self.first_numerator :].reshape(len(self.inputs), -1) * self.slope * scales[-1]
        paths = {}
        for name, numbers, numerator, scale in zip(self.inputs, self._path_numbers(vector), numerators, scales):
            in_rows = _sections(numerator / scale, self._factors(np.exp(numbers[1:])))
            dead_time = max(numbers[0] - self.stored["earlier"], 0.0) * row_time
            paths[name] = Process(tuple(section.in_unit(1 / row_time) for section in in_rows), float(dead_time))
        return paths

    def draws(self) -> list[dict[str, Process]]:
        """Return plants from the covariance. A draw is shortened until no time changes by more than a factor of e²."""
        normal = np.random.default_rng(0).standard_normal((DRAWS, self.vector.size))
        changes = np.clip(normal, -3, 3) @ root(np.array(self.stored["covariance"])).T
        draws = []
        for change in changes:
            largest = np.abs(self._path_numbers(change)[:, 1:]).max(initial=0)
            draws.append(self.paths(self.vector + change / max(largest / 2, 1)))
        return draws

    def resting_inputs(self) -> dict[str, float]:
        """Return the inputs at which the output stays still."""
        resting = list(self.stored["centres"][:-1])
        if self.shape.integrates:
            gains = self.vector[self.first_numerator :: self.shape.zeros + 1]
            strongest = int(np.abs(gains).argmax())
            resting[strongest] -= self.stored["balance"] / gains[strongest] * self.stored["scales"][strongest]
        return dict(zip(self.inputs, resting))


def _migrated_output(stored: _StoredOutput) -> dict[str, object]:
    """Return the keys of an `OutputModel`."""
    old = _OldOutput(stored)
    return {
        "paths": old.paths(old.vector),
        "draws": old.draws(),
        "resting": old.resting_inputs(),
        "level": stored["centres"][-1] + stored["scales"][-1] * old.level,
        "clipping": stored["clipping"],
        "noise_sd": stored["noise_sd"],
        "drift_sd": stored["drift_sd"],
    }


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model's file, in the present format."""
    if content["format"] == MODEL_FORMAT:
        return content
    outputs = {name: _migrated_output(stored) for name, stored in content["outputs"].items()}
    return content | {"format": MODEL_FORMAT, "outputs": outputs}
