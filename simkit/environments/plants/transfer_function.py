"""A plant with one input and one output, given as a ratio of polynomials."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import Varying, Varyings, nominal
from simkit.methods.linear import sampled


class TransferFunction(LinearSettings):
    """y = numerator / denominator × (gain × u + load), after the dead time. Any coefficient may be a schedule.
    A measured disturbance is added to the input."""

    numerator: Varyings = Field([1.0], min_length=1)
    """Coefficients, highest power first."""
    denominator: Varyings = Field(min_length=2, max_length=30)
    """Coefficients, highest power first: `[60, 1]` is a lag of 60 s."""
    time: Literal["continuous", "discrete"] = "continuous"
    """Whether the powers are of s or of z."""
    process_sd: Varying = 0.0
    """The deviation of a random kick to the output at each tick, which then decays with the plant."""
    measurement_sd: Varying = 0.0
    """The deviation of the sensor's noise."""

    needs = {"noise": "measurement_sd", "process_shape": "process_sd"}

    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        check_ratio(self.numerator, self.denominator)
        for key in ("process_sd", "measurement_sd"):
            if nominal(getattr(self, key)) < 0:
                raise InputError("is negative; a deviation is 0 or more.", key)
        return ("y",), ("u", *self.disturbances)

    def numbers(self) -> Mapping[str, Any]:
        polynomials = {"numerator": self.numerator, "denominator": self.denominator}
        coefficients = {f"{key}[{i}]": value for key, own in polynomials.items() for i, value in enumerate(own, 1)}
        return {**coefficients, "process_sd": self.process_sd, "measurement_sd": self.measurement_sd}

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        A, B, C, D = realised(self.numerator, self.denominator, fill, dt if self.time == "continuous" else 1.0)
        n, copies = A.shape[-1], len(self.signals()[1])
        rates = (A, B.repeat(copies, axis=-1)) if self.time == "continuous" else None
        if rates:
            A, B, _ = sampled(A, B, np.zeros((n, n)), dt)
        noise = fill([[self.process_sd]]) * np.eye(n, 1), fill([[self.measurement_sd]])
        return Matrices(A, B.repeat(copies, axis=-1), C, D.repeat(copies, axis=-1), *noise, rates=rates)


def check_ratio(numerator: list[Any], denominator: list[Any]) -> None:
    if len(numerator) > len(denominator):
        raise InputError("has a higher degree than the denominator; no real plant does.", "numerator")
    if nominal(denominator[0]) == 0:
        raise InputError("starts with 0; begin at its highest power.", "denominator")


def realised(
    numerator: list[Any], denominator: list[Any], fill: Fill, tick: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """The observer form, whose first state is the output.

    State k is multiplied by the k-th power of `tick`, which is `dt` in continuous time and 1 in discrete time. Every
    state then has the unit of the output, and the sampled plant is the same at any time scale.
    """
    order = len(denominator) - 1
    padded = [0.0] * (order + 1 - len(numerator)) + numerator
    a = fill([[value] for value in denominator])
    b = fill([[value] for value in padded])
    per_tick = tick ** np.arange(order + 1.0)[:, None] / a[..., :1, :]
    a = a * per_tick
    b = b * per_tick
    A = np.eye(order, k=1) - a[..., 1:, :] * np.eye(1, order)
    B = b[..., 1:, :] - a[..., 1:, :] * b[..., :1, :]
    return A / tick, B / tick, np.eye(1, order), b[..., :1, :]
