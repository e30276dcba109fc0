"""PID control, one loop for each output."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.design.pid import Design
from simkit.compiling.fields import Floats, Indices, Setting, indices
from simkit.compiling.kernels import implements, inlined
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Numbers, Settings, one_or_many
from simkit.core.config.times import Span, Time, seconds
from simkit.core.simulation.laws import LoopStatus, steer
from simkit.environments.plants.schedule import for_each
from simkit.interfaces.context import Actuators, Context, limited, unlimited
from simkit.interfaces.history import History
from simkit.methods.pid_tuning import DERIVATIVE_FILTER

CATCH_UP = 3.0  # of a sensor's usual gaps: a reading stands for the ticks since the last, up to so many


class PidLaw(NamedTuple):
    """A value for each loop."""

    input: Indices
    gain: Floats
    reset: Floats  # a tick over the integral time
    derivative: Floats  # the derivative time in ticks
    weight: Floats  # of the set point, in the proportional term
    limits: Setting[Actuators]
    integral: Floats  # NaN before the first reading
    slope: Floats  # the filtered change of the output in a tick


@inlined
def regulate(law: PidLaw, status: LoopStatus, limits: Actuators, setpoints: Floats, inputs: Floats) -> None:
    """While no newer reading comes, a loop acts on the last one, but does not integrate it."""
    sensors = status.sensors
    for k in range(law.gain.size):
        value, gain, i, fresh = sensors.value[k], law.gain[k], law.input[k], not np.isnan(sensors.fresh[k])
        current = fresh or not sensors.screened  # a sensor that sends only changes is silent when it is still
        if np.isnan(value):
            continue
        law.integral[k] += min(law.reset[k], 1.0) * status.shortfall[i] * current  # external reset
        step = law.reset[k] * gain * (setpoints[k] - value) * current
        if status.resumed[i]:
            law.slope[k] = 0.0
        elif fresh:
            law.slope[k] += (sensors.change[k] - law.slope[k]) / (1.0 + law.derivative[k] / DERIVATIVE_FILTER)
        direct = gain * (law.weight[k] * setpoints[k] - value - law.derivative[k] * law.slope[k])
        if status.resumed[i]:
            law.integral[k] = inputs[i] - direct + step
        elif np.isnan(law.integral[k]):  # as if it had been at rest here, and the set point had just been stepped
            law.integral[k], law.slope[k] = inputs[i] - gain * (law.weight[k] - 1.0) * value, 0.0
            direct = gain * (law.weight[k] * setpoints[k] - value)
        else:
            law.integral[k] += step * (min(sensors.gap[k], CATCH_UP * sensors.usual_gap[k]) - 1.0) * sensors.screened
        wanted = law.integral[k] + direct
        inputs[i] = limited(limits, i, wanted, inputs[i])
        # Back-calculation: what the actuator cannot give is taken out of the integral, so it does not wind up.
        law.integral[k] += step + min(law.reset[k], 1.0) * (inputs[i] - wanted) * current


@implements(steer, PidLaw)
def _steer(law: PidLaw, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    regulate(law, status, law.limits, setpoints[0], inputs)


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
    input: Annotated[list[str], one_or_many(str)] = []
    """The input that each output acts through. By default, the one of the same number."""

    def design(self, context: Context) -> Design:
        names, dt = context.targets, context.dt
        integral = [seconds(time, dt) for time in self.integral_time] if self.integral_time else [np.inf]
        derivative = [seconds(time, dt) for time in self.derivative_time]
        for name in set(self.input) - set(context.moved):
            raise InputError(f"has {name}, which is not an input to move; {suggest(name, context.moved)}", "input")
        if self.input and not len(self.input) == len(set(self.input)) == len(names):
            raise InputError(f"must name a different input for each of {', '.join(names)}.", "input")
        return Design(
            [context.moved.index(name) for name in self.input] or list(range(len(names))),
            np.array(for_each(self.gain or [], names, "gain"), dtype=float),
            dt / np.array(for_each(integral, names, "integral_time")),
            np.array(for_each(derivative, names, "derivative_time")) / dt,
        )

    def retune(self, law: PidLaw, context: Context) -> None:
        take_settings(law, self.law(context))

    def law(self, context: Context) -> PidLaw:
        if len(context.moved) < len(context.targets):
            raise InputError("needs an input for each output, and the plant has too few.")
        return new_pid(self.design(context), context, self.setpoint_weight)


def new_pid(design: Design, context: Context, weight: float = 1.0) -> PidLaw:
    zeros, limits = np.zeros(design.gains.size), context.loop.actuators or unlimited(len(context.moved))
    return PidLaw(indices(design.inputs), *design[1:], zeros + weight, limits, zeros + np.nan, zeros)


def take_settings(law: PidLaw, other: PidLaw) -> None:
    for name in ("gain", "reset", "derivative", "weight"):
        getattr(law, name)[:] = getattr(other, name)


def design_of(law: PidLaw) -> Design:
    return Design(law.input.tolist(), law.gain, law.reset, law.derivative)


def no_pid(context: Context) -> PidLaw:
    return new_pid(Design([], *np.zeros((3, 0))), context)
