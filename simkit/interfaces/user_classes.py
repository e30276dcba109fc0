"""The methods by which simkit knows a user's own class. The class need not inherit from anything."""

from collections.abc import Callable
from typing import Protocol, SupportsFloat

from simkit.compiling.fields import Floats
from simkit.interfaces.forecast import Forecast
from simkit.interfaces.python_parts import Numbered

PerSignalValue = float | dict[str, float]  # a number if there is one signal, and otherwise a number for each by name


class UserForecaster(Protocol):
    """Each method has an optional parameter, which is passed only to a class that names it."""

    observe: Callable[..., object]  # (values) or (values, tick)
    forecast: Callable[..., Forecast | SupportsFloat | None]  # (horizon) or (horizon, ahead)


class UserRegression(Protocol):
    """A model of the target as a function of a row of regressors, which simkit builds from the lags."""

    def predict(self, row: Floats, /) -> float: ...

    def update(self, row: Floats, value: float, /) -> object: ...


class UserController(Protocol):
    def act(self, values: dict[str, float], setpoint: PerSignalValue | None, /) -> Numbered:
        """Return the inputs to hold until the next tick. `setpoint` is None if no output has one."""

    def applied(self, inputs: PerSignalValue, /) -> object:
        """Optional: take note of the inputs as the actuators' limits left them."""


class UserDetector(Protocol):
    def detect(self, values: dict[str, float], /) -> bool:
        """Return whether this tick's values raise an alarm."""
