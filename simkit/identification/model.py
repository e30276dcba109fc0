"""An identified plant, in the log's own units. It is stored as plain JSON."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.config.settings import NonNegative, Positive, Settings
from simkit.data.files import FORMAT
from simkit.identification.fitting import Candidate, curved, slope_of
from simkit.identification.paths import EARLIEST, SHAPES, Response
from simkit.methods.linear import root

Vector = Annotated[list[float], Field(max_length=2_000)]


class OutputModel(Settings):
    """Paths work on inputs that are centred and scaled, in rows of `row` seconds."""

    inputs: list[str] = Field(max_length=50)
    shape: str
    vector: Vector  # the shapes' numbers, the curves, and then the numerators
    covariance: list[Vector]
    curves: tuple[bool, bool]  # on the inputs, and on the output
    centres: Vector  # of the inputs, and last of the output
    scales: Vector
    level: float  # what is added before the output's curve
    balance: float  # for an integrator, what is added to its rate
    row: Positive
    earlier: float  # rows by which averaging has lengthened the dead times
    clipping: tuple[float | None, float | None]
    noise_sd: NonNegative
    drift_sd: NonNegative  # in a tick

    def unpacked(self, vector: Floats | None = None) -> tuple[Candidate, Floats]:
        shape, count = next(own for own in SHAPES if own.name == self.shape), len(self.inputs)
        blank = Candidate(
            shape, np.zeros((count, shape.size)), np.zeros((count, 2 * self.curves[0])), np.zeros(2 * self.curves[1])
        )
        vector, size = np.array(self.vector if vector is None else vector), blank.vector.size
        return blank.with_vector(vector[:size]), vector[size:].reshape(count, shape.zeros + 1)

    def draw(self, random: np.random.Generator) -> Floats:
        """Within three deviations, and with no time changed by more than a factor of e²."""
        change = root(np.array(self.covariance)) @ np.clip(random.standard_normal(len(self.vector)), -3, 3)
        times = self.unpacked(change)[0].numbers[:, 1:]
        return np.asarray(self.vector + change / max(np.abs(times).max(initial=0) / 2, 1))

    def paths(self, vector: Floats | None = None) -> dict[str, dict[str, Any]]:
        """As a `transfer_matrix` takes them. Curves are linearised at the log's mean."""
        (candidate, numerators), paths = self.unpacked(vector), {}
        slope = float(slope_of(np.array(self.level), candidate.output_curve)) * self.scales[-1]
        for name, numbers, numerator, scale in zip(self.inputs, candidate.numbers, numerators, self.scales):
            top, bottom = (
                own * self.row ** np.arange(own.size)[::-1]
                for own in (numerator[::-1], candidate.shape.denominator(numbers))
            )
            size = self.row if candidate.shape.integrates else 1.0
            paths[name] = {
                "numerator": (top * slope / scale / size).tolist(),
                "denominator": (bottom / size).tolist(),
                "dead_time": float(max(numbers[0] - self.earlier, 0.0) * self.row),
            }
        return paths

    def operating_point(self) -> tuple[list[float], float]:
        """The inputs, and the output that they hold."""
        (candidate, numerators), inputs = self.unpacked(), list(self.centres[:-1])
        if candidate.shape.integrates:
            strongest = int(np.abs(numerators[:, 0]).argmax())
            inputs[strongest] -= float(self.balance / numerators[strongest, 0] * self.scales[strongest])
        return inputs, float(self.centres[-1] + self.scales[-1] * curved(np.array(self.level), candidate.output_curve))

    def free_run(self, inputs: Floats, dt: float) -> Floats:
        """From rest at the first row. `inputs` is (rows, inputs)."""
        (candidate, numerators), rows, stride = self.unpacked(), len(inputs), self.row / dt
        shape, total = candidate.shape, self.level + self.balance * np.arange(rows) / stride
        times = np.array([0, *[1, 0] * shape.pairs, *[1] * shape.lags]) * math.log(stride)
        for k, numbers in enumerate(candidate.numbers):
            response = Response(
                shape, np.append(max((numbers[0] - self.earlier) * stride, EARLIEST), numbers[1:]) + times
            )
            moved = curved((inputs[:, k] - self.centres[k]) / self.scales[k], candidate.input_curves[k])
            weights = numerators[k] * (stride / response.unit) ** np.arange(shape.zeros + 1) / stride**shape.integrates
            total = total + weights @ response.forced(moved, np.array([0, rows]))[: shape.zeros + 1]
        low, high = (far if own is None else own for own, far in zip(self.clipping, (-np.inf, np.inf)))
        return np.asarray(
            np.clip(self.centres[-1] + self.scales[-1] * curved(total, candidate.output_curve), low, high)
        )


class PlantModel(Settings):
    format: int = FORMAT
    dt: Positive
    inputs: list[str] = Field(max_length=50)
    outputs: dict[str, OutputModel] = Field(max_length=50)
    undetermined: list[tuple[str, str]] = []  # outputs and inputs

    def transfer_paths(self, random: np.random.Generator | None = None) -> dict[str, dict[str, Any]]:
        """Those that the log tells: as fitted, or as drawn from their uncertainty."""
        drawn = {output: own.paths(own.draw(random) if random else None) for output, own in self.outputs.items()}
        return {
            output: {name: path for name, path in own.items() if (output, name) not in self.undetermined}
            for output, own in drawn.items()
        }

    def resting(self) -> dict[str, float]:
        """Each signal at the operating point."""
        values: dict[str, float] = {}
        for output, own in sorted(self.outputs.items(), key=lambda entry: entry[1].balance != 0):
            inputs, values[output] = own.operating_point()
            values |= dict(zip(own.inputs, inputs))
        return values


def figures_of(path: Mapping[str, Any]) -> dict[str, float]:
    """A path's gain, dead time and lags, and its damping and lead if it has those."""
    numerator, denominator = path["numerator"], np.trim_zeros(np.array(path["denominator"]), "b")
    poles = sorted(np.roots(denominator), key=abs)
    figures = {"gain": numerator[-1] / denominator[-1], "dead_time": path["dead_time"]}
    figures |= {key: 1 / abs(pole) for key, pole in zip(("lag", "second_lag"), poles)}
    if len(poles) > 1:
        figures["damping"] = -poles[0].real / abs(poles[0])
    if len(numerator) > 1 and numerator[-1]:
        figures["lead"] = numerator[-2] / numerator[-1]
    return {key: float(value) for key, value in figures.items()}
