"""PID control, one loop for each output."""

import dataclasses
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import implements, inlined
from simkit.config.errors import InputError
from simkit.config.settings import Numbers, Settings, one_or_many
from simkit.config.times import Span, Time, seconds
from simkit.interfaces.context import Actuators, Context, limited, unlimited
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import act
from simkit.interfaces.roles import ControllerSettings, Range
from simkit.plants.schedule import for_each

DERIVATIVE_FILTER = 10.0  # the derivative's gain at high frequency


class Loops(NamedTuple):
    gain: Setting[Floats]
    reset: Setting[Floats]  # dt over the integral time
    derivative: Setting[Floats]  # the derivative time over dt
    weight: float
    limits: Setting[Actuators]
    integral: Floats
    slope: Floats  # the filtered change of the output in a tick
    reading: Floats  # the newest, or NaN
    age: Floats  # its tick


@inlined
def regulate(loops: Loops, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """While no newer reading comes, a loop acts on the last one."""
    for k in range(loops.gain.size):
        tick = newest(history, now, k, 1)
        if tick < 0:  # the sensor has been silent for long, so hold still
            continue
        value, gain = read(history, tick, k), loops.gain[k]
        if np.isnan(loops.reading[k]):  # a bumpless start
            loops.integral[k] = inputs[k] - gain * (loops.weight - 1.0) * value
        elif tick > loops.age[k]:
            change = (value - loops.reading[k]) / (tick - loops.age[k])
            loops.slope[k] += (change - loops.slope[k]) / (1.0 + loops.derivative[k] / DERIVATIVE_FILTER)
        loops.reading[k], loops.age[k] = value, tick
        wanted = loops.integral[k] + gain * (loops.weight * setpoints[k] - value - loops.derivative[k] * loops.slope[k])
        inputs[k] = limited(loops.limits, k, wanted, inputs[k])
        # Back-calculation: what the actuator cannot give is taken out of the integral, so it does not wind up.
        loops.integral[k] += loops.reset[k] * gain * (setpoints[k] - value) + min(loops.reset[k], 1.0) * (
            inputs[k] - wanted
        )


@implements(act, Loops)
def _act(loops: Loops, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    regulate(loops, history, now, setpoints[0], inputs)


class Tuning(Settings):
    """A PID's settings. Each takes one value, or one for each loop."""

    gain: Numbers = Field(min_length=1)
    """Input per unit of error."""
    integral_time: Annotated[list[Span], one_or_many(float | str)] | None = None
    """By default there is no integral action."""
    derivative_time: Annotated[list[Time], one_or_many(float | str)] = [0.0]
    """The derivative is of the output, not the error, and is filtered."""
    setpoint_weight: float = Field(1.0, ge=0, le=1)
    """The share of the set point that the proportional term sees."""

    def loops(self, context: Context) -> Loops:
        names, dt = context.targets, context.dt
        if len(context.moved) < len(names):
            raise InputError("pairs each output with the input of the same number, and the plant has too few inputs.")
        integral = [seconds(time, dt) for time in self.integral_time] if self.integral_time else [np.inf]
        derivative = [seconds(time, dt) for time in self.derivative_time]
        return Loops(
            np.array(for_each(self.gain, names, "gain")),
            dt / np.array(for_each(integral, names, "integral_time")),
            np.array(for_each(derivative, names, "derivative_time")) / dt,
            float(self.setpoint_weight),
            context.actuators or unlimited(len(context.moved)),
            np.zeros(len(names)),
            np.zeros(len(names)),
            np.full(len(names), np.nan),
            np.zeros(len(names)),
        )


class Pid(Tuning, ControllerSettings):
    """A PID with anti-windup for each output, acting through the input of the same number."""

    def knobs(self) -> dict[str, Range]:
        """Within a factor of four of a single loop's settings."""
        given = {"gain": self.gain, "integral_time": [seconds(time, 1.0) for time in self.integral_time or []]}
        return {key: (values[0] / 4, values[0] * 4) for key, values in given.items() if len(values) == 1}

    def build(self, context: Context) -> tuple[Block, list[str]]:
        return Block(self.loops(context)), []


class Hold(ControllerSettings):
    """No control: the inputs stay as they were."""

    def build(self, context: Context) -> tuple[Block, list[str]]:
        return Block(Tuning(gain=[0]).loops(dataclasses.replace(context, targets=()))), []
