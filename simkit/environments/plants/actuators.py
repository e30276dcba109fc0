"""The settings of what stands between a command and the plant: limits, and valves."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import NonNegative, Numbers, Positive, Settings, one_or_many
from simkit.core.config.times import Time, seconds, ticks
from simkit.core.simulation.valves import Relays, Valves, new_curves
from simkit.environments.plants.schedule import for_each
from simkit.interfaces.context import Actuators
from simkit.methods.process import Curve


class Limits(Settings):
    """What the actuators can do. Each key takes one number, or one for each input."""

    low: Numbers | None = None
    """The least value."""
    high: Numbers | None = None
    """The greatest value."""
    rate: Annotated[list[Positive], one_or_many(float)] | None = None
    """The greatest change in a second."""

    def actuators(self, inputs: tuple[str, ...], dt: float, initial: Floats) -> Actuators:
        with under("limits"):
            low = np.array(for_each(self.low or [-np.inf], inputs, "low"), dtype=float)
            high = np.array(for_each(self.high or [np.inf], inputs, "high"), dtype=float)
            rate = np.array(for_each(self.rate or [np.inf], inputs, "rate"), dtype=float)
            if np.any(low >= high):
                raise InputError("must be above `low`.", "high")
        return Actuators(low, high, rate * dt, np.clip(initial, low, high))


class RelayTimes(NamedTuple):
    """In ticks. A period of 0 means that the valve is no relay."""

    period: int
    least_on: int
    least_off: int


class Valve(Settings):
    """What stands between an input and the plant. Agents know only what they asked of it."""

    stiction: NonNegative = 0.0
    """It sticks until it is asked to move by more than this, and then slips all the way."""
    backlash: NonNegative = 0.0
    """The play that is taken up when it reverses."""
    lag: Time = 0.0
    """Its time constant."""
    curve: dict[float, float] = Field({}, max_length=1000)
    """The flow at each of some openings, such as `{0: 0, 50: 20, 100: 100}`. It is straight between and beyond them."""
    period: Time = 0.0
    """Makes it a relay between the input's limits, which is on for its share of each period."""
    least_on: Time = 0.0
    """The shortest time for which a relay is on. What is then left out is made up later."""
    least_off: Time = 0.0
    """The same for being off."""

    def relay(self, dt: float) -> RelayTimes:
        """Without a period, a relay has the shortest one that holds both of its least times."""
        period = ticks(self.period, dt)
        least_on = ticks(self.least_on, dt)
        least_off = ticks(self.least_off, dt)
        if 0 < period < max(least_on, least_off):
            raise InputError("is shorter than a least time; lengthen it.", "valve", "period")
        return RelayTimes(period or least_on + least_off, least_on, least_off)

    @model_validator(mode="after")
    def _curve_rises(self) -> "Valve":
        if len(self.curve) == 1 or (np.diff(self.characteristic.values) <= 0).any():
            raise InputError("needs two points or more, and a flow that rises with the opening.", "curve")
        return self

    @property
    def characteristic(self) -> Curve:
        """The flow as a function of the opening."""
        return Curve(*zip(*sorted(self.curve.items())))


def _new_relays(valves: Sequence[Valve], dt: float, actuators: Actuators) -> Relays:
    count = len(valves)
    times = [valve.relay(dt) for valve in valves]
    relays = Relays(
        period=np.array([time.period for time in times], float),
        least_on=np.array([time.least_on for time in times], float),
        least_off=np.array([time.least_off for time in times], float),
        low=actuators.low[:count],
        high=actuators.high[:count],
        age=np.zeros(count),
        on_time=np.zeros(count),
        owed=np.zeros(count),
    )
    if not np.isfinite(relays.high - relays.low)[relays.period > 0].all():
        raise InputError("is a relay, which switches between the input's `limits`; give both of them.", "valve")
    return relays


def new_valves(valves: Sequence[Valve], dt: float, actuators: Actuators) -> Valves:
    """The state of these valves, at rest at the actuators' initial values."""
    initial = actuators.initial[: len(valves)]
    return Valves(
        relays=_new_relays(valves, dt, actuators),
        stiction=np.array([valve.stiction for valve in valves], float),
        backlash=np.array([valve.backlash for valve in valves], float),
        lag=np.array([seconds(valve.lag, dt) / dt for valve in valves], float),
        curves=new_curves([valve.characteristic for valve in valves]),
        play=initial.copy(),
        stem=initial.copy(),
        opening=initial.copy(),
    )
