"""A plant written as a regression on its own past."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import Varying, nominal


@functools.lru_cache(maxsize=16)
def _shift_register(depths: tuple[int, ...]) -> tuple[Floats, Floats]:
    """How so many lags of each signal move on, and where each signal enters them."""
    A, entry = np.eye(sum(depths), k=-1), np.zeros((sum(depths), len(depths)))
    for signal, first in enumerate(np.cumsum(depths) - depths):
        if depths[signal]:
            A[first], entry[first, signal] = 0.0, 1.0
    return A, entry


class Arx(LinearSettings):
    """y[k] is a weighted sum of its own lags and the inputs' lags, an offset and noise."""

    parameters: dict[str, Varying] = Field(min_length=1)
    """The weights, named `<signal>_lag<k>` and `offset`. Each is a number or a schedule. Any signal but the target
    is an input."""
    noise_sd: Varying = 1.0
    """The deviation of the noise in the equation."""
    target: str = "y"
    """The output's name."""

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        return {"process_shape": "on an arx plant, which has one noise; give its shape as `noise`"}

    @functools.cached_property
    def _lags(self) -> dict[str, dict[int, Any]]:
        lags: dict[str, dict[int, Any]] = {self.target: {}}
        for name, value in self.parameters.items():
            match = re.fullmatch(r"(.+)_lag(0|[1-9]\d{0,5})", name)
            if name != "offset":
                if not match or (match[1], match[2]) == (self.target, "0"):
                    cure = f"name it offset, or like {self.target}_lag1 or u_lag0."
                    raise InputError(f"is not a parameter; {cure}", "parameters", name)
                lags.setdefault(match[1], {})[int(match[2])] = value
        if (states := sum(max(own, default=0) for own in lags.values())) > limits.STATES:
            raise InputError(f"needs {states} states, and the limit is {limits.STATES}; use `dead_time`.", "parameters")
        if nominal(self.noise_sd) < 0:
            raise InputError("is negative; a deviation is 0 or more.", "noise_sd")
        return lags

    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return (self.target,), tuple(self._lags)[1:]

    def numbers(self) -> Mapping[str, Any]:
        return {**self.parameters, "noise_sd": self.noise_sd}

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        """The state is the lags themselves, so a weight may change at any tick."""
        depths = tuple(max([*own, int(name == self.target)]) for name, own in self._lags.items())
        weights = [own.get(lag + 1, 0.0) for own, depth in zip(self._lags.values(), depths) for lag in range(depth)]
        (A, entry), direct = _shift_register(depths), [own.get(0, 0.0) for own in self._lags.values()][1:]
        return Matrices(
            A,
            entry[:, 1:],
            fill([weights]),
            fill([direct]),
            G=np.zeros((len(A), 0)),
            L=np.zeros((1, 1)),
            E=fill([[self.noise_sd]]),
            F=entry[:, :1],
            offset=fill([[self.parameters.get("offset", 0.0)]]),
        )

    def truth(self, fill: Fill) -> dict[str, Floats]:
        if any(gain != 1 for gain in self.gain) or any(self.load) or self.dead_time:
            return {}  # the weights then differ from what a regression finds
        return dict(zip(self.parameters, fill([[*self.parameters.values()]])[..., 0, :].T))
