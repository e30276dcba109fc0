"""A plant written as a regression on its own past."""

import functools
import re
from collections.abc import Collection, Mapping

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.environments.plants.linear import Fill, LinearSettings, Matrices
from simkit.environments.plants.schedule import Schedule, Varying, nominal


@functools.lru_cache(maxsize=16)
def _shift_register(depths: tuple[int, ...]) -> tuple[Floats, Floats]:
    """The matrix that moves on so many lags of each signal, and the one by which each signal enters them."""
    states = sum(depths)
    shift = np.eye(states, k=-1)
    entry = np.zeros((states, len(depths)))
    first = 0
    for signal, depth in enumerate(depths):
        if depth:
            shift[first] = 0.0
            entry[first, signal] = 1.0
        first += depth
    return shift, entry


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

    @cached_property
    def _lags(self) -> dict[str, dict[int, float | Schedule]]:
        """The weights by signal and lag. The target comes first."""
        lags: dict[str, dict[int, float | Schedule]] = {self.target: {}}
        for name, weight in self.parameters.items():
            if name == "offset":
                continue
            match = re.fullmatch(r"(.+)_lag(0|[1-9]\d{0,5})", name)
            if not match or name == f"{self.target}_lag0":
                cure = f"name it offset, or like {self.target}_lag1 or u_lag0."
                raise InputError(f"is not a parameter; {cure}", "parameters", name)
            signal, lag = match.groups()
            lags.setdefault(signal, {})[int(lag)] = weight
        states = sum(max(weights, default=0) for weights in lags.values())
        if states > limits.STATES:
            raise InputError(f"needs {states} states, and the limit is {limits.STATES}; use `dead_time`.", "parameters")
        if nominal(self.noise_sd) < 0:
            raise InputError("is negative; a standard deviation is 0 or more.", "noise_sd")
        return lags

    def signals(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return (self.target,), tuple(self._lags)[1:]

    def numbers(self) -> Mapping[str, float | Schedule]:
        return {**self.parameters, "noise_sd": self.noise_sd}

    def matrices(self, fill: Fill, dt: float) -> Matrices:
        """The state is the lags themselves, so a weight may change at any tick."""
        depths = []
        lagged_weights = []
        present_weights = []
        for signal, weights in self._lags.items():
            depth = max(weights, default=0)
            if signal == self.target:
                depth = max(depth, 1)  # a plant has at least one state
            else:
                present_weights.append(weights.get(0, 0.0))
            depths.append(depth)
            lagged_weights += [weights.get(lag, 0.0) for lag in range(1, depth + 1)]
        shift, entry = _shift_register(tuple(depths))
        return Matrices(
            A=shift,
            B=entry[:, 1:],
            C=fill([lagged_weights]),
            D=fill([present_weights]),
            G=np.zeros((len(shift), 0)),
            L=np.zeros((1, 1)),
            E=fill([[self.noise_sd]]),
            F=entry[:, :1],
            offset=fill([[self.parameters.get("offset", 0.0)]]),
        )

    def truth(self, fill: Fill) -> dict[str, Floats]:
        if any(gain != 1 for gain in self.gain) or any(self.load) or self.dead_time:
            return {}  # the weights then differ from what a regression finds
        return dict(zip(self.parameters, fill([[*self.parameters.values()]])[..., 0, :].T))
