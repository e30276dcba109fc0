"""A plant with several inputs and outputs, given as a transfer function and a dead time for each path."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Settings
from simkit.environments.plants.dead_time import DeadTime
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import PerSignal, Varyings, for_each
from simkit.environments.plants.state_space import settings_of
from simkit.environments.plants.transfer_function import check_ratio, realised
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
    def _unpack_system(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or "system" not in given:
            return given
        import control

        found, rest = settings_of(given["system"]), {key: given[key] for key in given if key != "system"}
        system = control.tf(given["system"])
        outputs, inputs = (
            found.get(key) or [letter + f"{i + 1}" * (count > 1) for i in range(count)]
            for key, letter, count in (("outputs", "y", system.noutputs), ("inputs", "u", system.ninputs))
        )
        paths = {
            output: {
                name: {"numerator": system.num[i][j], "denominator": system.den[i][j]} for j, name in enumerate(inputs)
            }
            for i, output in enumerate(outputs)
        }
        return {"time": found["time"], "sample_time": found.get("sample_time"), "paths": paths, **rest}

    def _paths(self) -> list[tuple[str, str, TransferPath]]:
        return [(output, name, path) for output, own in self.paths.items() for name, path in own.items()]

    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        for output, name, path in self._paths():
            with under("paths", output, name):
                check_ratio(path.numerator, path.denominator)
        if not self._paths() or sum(len(path.denominator) - 1 for *_, path in self._paths()) > limits.STATES:
            raise InputError(f"needs at least one path, and at most {limits.STATES} states.", "paths")
        return tuple(self.paths), tuple(dict.fromkeys(name for _, name, _ in self._paths()))

    def channels(self) -> list[tuple[str, Any]]:
        return [(name, self.dead_time if path.dead_time is None else path.dead_time) for _, name, path in self._paths()]

    def numbers(self) -> Mapping[str, Any]:
        return {
            f"{output} from {name}: {key}[{i}]": value
            for output, name, path in self._paths()
            for key in ("numerator", "denominator")
            for i, value in enumerate(getattr(path, key), 1)
        } | {
            f"{key} {i}": value for key in ("measurement_sd", "offset") for i, value in enumerate(getattr(self, key), 1)
        }

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        """Each path has states of its own, and a column of B."""
        tick = dt if self.time == "continuous" else 1.0
        parts = [realised(path.numerator, path.denominator, fill, tick) for *_, path in self._paths()]
        ticks = np.broadcast_shapes(*(matrix.shape[:-2] for part in parts for matrix in part))
        ends, p, m = np.cumsum([0, *(part[0].shape[-1] for part in parts)]), len(self.paths), len(parts)
        n = max(int(ends[-1]), 1)
        A, B, C, D = np.zeros((*ticks, n, n)), np.zeros((*ticks, n, m)), np.zeros((p, n)), np.zeros((*ticks, p, m))
        for column, ((output, *_), part) in enumerate(zip(self._paths(), parts)):
            own, row = slice(ends[column], ends[column + 1]), list(self.paths).index(output)
            A[..., own, own], B[..., own, column], C[row, own], D[..., row, column] = (
                part[0],
                part[1][..., 0],
                part[2],
                part[3][..., 0, 0],
            )
        rates = (A, B) if self.time == "continuous" else None
        if rates:
            A, B = sampled(A, B, np.zeros((n, n)), dt)[:2]  # type: ignore[assignment]
        deviations = fill([for_each(self.measurement_sd, tuple(self.paths), "measurement_sd")]) * np.eye(p)
        offset = fill([[own] for own in for_each(self.offset, tuple(self.paths), "offset")])
        return Matrices(A, B, C, D, np.zeros((n, 0)), deviations, offset=offset, rates=rates)
