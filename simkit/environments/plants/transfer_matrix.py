"""A plant with several inputs and outputs, given as a transfer function and a dead time for each path."""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Settings
from simkit.environments.plants.dead_time import DeadTime
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import PerSignal, Schedule, Varyings, for_each
from simkit.environments.plants.state_space import default_names, settings_of
from simkit.environments.plants.transfer_function import check_ratio, coefficients_by_name, realised
from simkit.methods.linear import sampled


class TransferPath(Settings):
    """From one input to one output."""

    numerator: Varyings = Field([1.0], min_length=1)
    """Coefficients, highest power first."""
    denominator: Varyings = Field([1.0], min_length=1, max_length=30)
    """Coefficients, highest power first: `[60, 1]` is a lag of 60 s."""
    dead_time: DeadTime | None = None
    """A time, or a schedule in seconds. By default, the plant's."""


class TransferMatrix(LinearSettings):
    """Each output is the sum of its paths. In Python, `system` may give a python-control transfer function instead."""

    paths: dict[str, dict[str, TransferPath]] = Field(min_length=1, max_length=50)
    """By output, and then by input. One that is left out is zero."""
    time: Literal["continuous", "discrete"] = "continuous"
    """Whether the powers are of s or of z."""
    measurement_sd: PerSignal = [0.0]
    """The deviation of the sensors' noise: one, or one for each output."""

    offset: PerSignal = [0.0]
    """What is added to each output."""

    needs = {"noise": "measurement_sd"}

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        no_noise = "on a transfer matrix, which has no process noise; remove it"
        return super().inert_keys(supplied) | {"process_shape": no_noise}

    @model_validator(mode="before")
    @classmethod
    def _unpack_system(cls, given: object) -> object:
        """Turn python-control's `system` into `paths`."""
        if not isinstance(given, Mapping) or "system" not in given:
            return given
        import control

        found = settings_of(given["system"])
        system = control.tf(given["system"])
        outputs = found.get("outputs") or default_names("y", system.noutputs)
        inputs = found.get("inputs") or default_names("u", system.ninputs)
        paths: dict[str, dict[str, object]] = {output: {} for output in outputs}
        for i, output in enumerate(outputs):
            for j, name in enumerate(inputs):
                paths[output][name] = {"numerator": system.num[i][j], "denominator": system.den[i][j]}
        other_keys = {key: value for key, value in given.items() if key != "system"}
        return {"time": found["time"], "sample_time": found.get("sample_time"), "paths": paths, **other_keys}

    def _paths(self) -> list[tuple[str, str, TransferPath]]:
        """Each path, after the names of its output and its input."""
        return [(output, name, path) for output, by_input in self.paths.items() for name, path in by_input.items()]

    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        for output, name, path in self._paths():
            with under("paths", output, name):
                check_ratio(path.numerator, path.denominator)
        if not self._paths() or sum(len(path.denominator) - 1 for *_, path in self._paths()) > limits.STATES:
            raise InputError(f"needs at least one path, and at most {limits.STATES} states.", "paths")
        return tuple(self.paths), tuple(dict.fromkeys(name for _, name, _ in self._paths()))

    def channels(self) -> list[tuple[str, float | str | Schedule]]:
        return [(name, self.dead_time if path.dead_time is None else path.dead_time) for _, name, path in self._paths()]

    def numbers(self) -> Mapping[str, float | Schedule]:
        named = {}
        for output, name, path in self._paths():
            for key, coefficient in coefficients_by_name(path.numerator, path.denominator).items():
                named[f"{output} from {name}: {key}"] = coefficient
        for key in ("measurement_sd", "offset"):
            for number, value in enumerate(getattr(self, key), 1):
                named[f"{key} {number}"] = value
        return named

    def _joined_paths(self, fill: Fill, time_unit: float) -> tuple[Floats, Floats, Floats, Floats]:
        """A, B, C and D. Each path has states of its own, and a column of B."""
        outputs = list(self.paths)
        realisations = [realised(path.numerator, path.denominator, fill, time_unit) for *_, path in self._paths()]
        ticks = np.broadcast_shapes(*(matrix.shape[:-2] for matrices in realisations for matrix in matrices))
        states = max(sum(path_A.shape[-1] for path_A, *_ in realisations), 1)
        A = np.zeros((*ticks, states, states))
        B = np.zeros((*ticks, states, len(realisations)))
        C = np.zeros((len(outputs), states))
        D = np.zeros((*ticks, len(outputs), len(realisations)))
        first = 0
        for column, (output, _, _) in enumerate(self._paths()):
            path_A, path_B, path_C, path_D = realisations[column]
            row = outputs.index(output)
            path_states = slice(first, first + path_A.shape[-1])
            A[..., path_states, path_states] = path_A
            B[..., path_states, column] = path_B[..., 0]
            C[row, path_states] = path_C
            D[..., row, column] = path_D[..., 0, 0]
            first = path_states.stop
        return A, B, C, D

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        is_continuous = self.time == "continuous"
        outputs = tuple(self.paths)
        A, B, C, D = self._joined_paths(fill, dt if is_continuous else 1.0)
        states = A.shape[-1]
        rates = None
        if is_continuous:
            rates = (A, B)
            A, B, _ = sampled(A, B, np.zeros((states, states)), dt)
        deviations = fill([for_each(self.measurement_sd, outputs, "measurement_sd")]) * np.eye(len(outputs))
        offsets = fill([[offset] for offset in for_each(self.offset, outputs, "offset")])
        return Matrices(A, B, C, D, G=np.zeros((states, 0)), L=deviations, offset=offsets, rates=rates)
