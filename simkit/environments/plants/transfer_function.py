"""A plant with one input and one output, given as a ratio of polynomials."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import Schedule, Varying, Varyings, nominal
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

    def numbers(self) -> Mapping[str, float | Schedule]:
        return {
            **coefficients_by_name(self.numerator, self.denominator),
            "process_sd": self.process_sd,
            "measurement_sd": self.measurement_sd,
        }

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        """Every input acts through the same transfer function."""
        is_continuous = self.time == "continuous"
        A, B, C, D = realised(self.numerator, self.denominator, fill, dt if is_continuous else 1.0)
        states = A.shape[-1]
        _, inputs = self.signals()
        rates = None
        if is_continuous:
            rates = (A, B.repeat(len(inputs), axis=-1))
            A, B, _ = sampled(A, B, np.zeros((states, states)), dt)
        return Matrices(
            A=A,
            B=B.repeat(len(inputs), axis=-1),
            C=C,
            D=D.repeat(len(inputs), axis=-1),
            G=fill([[self.process_sd]]) * np.eye(states, 1),
            L=fill([[self.measurement_sd]]),
            rates=rates,
        )


def check_ratio(numerator: list[float | Schedule], denominator: list[float | Schedule]) -> None:
    if len(numerator) > len(denominator):
        raise InputError("has a higher degree than the denominator; no real plant does.", "numerator")
    if nominal(denominator[0]) == 0:
        raise InputError("starts with 0; begin at its highest power.", "denominator")


def realised(
    numerator: list[float | Schedule], denominator: list[float | Schedule], fill: Fill, tick: float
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


def coefficients_by_name(
    numerator: Sequence[float | Schedule], denominator: Sequence[float | Schedule]
) -> dict[str, float | Schedule]:
    """Name each coefficient, as in `numerator[1]`."""
    named = {}
    for key, polynomial in (("numerator", numerator), ("denominator", denominator)):
        for number, coefficient in enumerate(polynomial, 1):
            named[f"{key}[{number}]"] = coefficient
    return named
