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
    """Run each PID for one tick. While no newer reading comes, it acts on the last one, but does not integrate it."""
    sensors = status.sensors
    for k in range(law.gain.size):
        value = sensors.value[k]
        if np.isnan(value):
            continue
        i = law.input[k]
        gain = law.gain[k]
        is_fresh = not np.isnan(sensors.fresh[k])
        integrates = is_fresh or not sensors.screened  # a sensor that sends only changes is silent when it is still
        reset = law.reset[k] if integrates else 0.0
        tracking = min(reset, 1.0)
        law.integral[k] += tracking * status.shortfall[i]  # external reset
        increment = reset * gain * (setpoints[k] - value)

        is_first = np.isnan(law.integral[k])
        if status.resumed[i] or is_first:
            law.slope[k] = 0.0
        elif is_fresh:
            law.slope[k] += (sensors.change[k] - law.slope[k]) / (1.0 + law.derivative[k] / DERIVATIVE_FILTER)
        direct = gain * (law.weight[k] * setpoints[k] - value - law.derivative[k] * law.slope[k])

        if status.resumed[i]:  # a bumpless transfer
            law.integral[k] = inputs[i] - direct + increment
        elif is_first:  # as if it had been at rest here, and the set point had just been stepped
            law.integral[k] = inputs[i] - gain * (law.weight[k] - 1.0) * value
        elif sensors.screened:
            missed_ticks = min(sensors.gap[k], CATCH_UP * sensors.usual_gap[k]) - 1.0
            law.integral[k] += increment * missed_ticks
        wanted = law.integral[k] + direct
        inputs[i] = limited(limits, i, wanted, inputs[i])
        # Back-calculation: what the actuator cannot give is taken out of the integral, so it does not wind up.
        law.integral[k] += increment + tracking * (inputs[i] - wanted)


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
        """Return the settings of each loop, with times in ticks."""
        outputs = context.targets
        dt = context.dt
        for name in set(self.input) - set(context.moved):
            raise InputError(f"has {name}, which is not an input to move; {suggest(name, context.moved)}", "input")
        if self.input and not len(self.input) == len(set(self.input)) == len(outputs):
            raise InputError(f"must name a different input for each of {', '.join(outputs)}.", "input")
        integral_times = [seconds(time, dt) for time in self.integral_time] if self.integral_time else [np.inf]
        derivative_times = [seconds(time, dt) for time in self.derivative_time]
        named_inputs = [context.moved.index(name) for name in self.input]
        return Design(
            inputs=named_inputs or list(range(len(outputs))),
            gains=np.array(for_each(self.gain or [], outputs, "gain"), dtype=float),
            resets=dt / np.array(for_each(integral_times, outputs, "integral_time")),
            derivatives=np.array(for_each(derivative_times, outputs, "derivative_time")) / dt,
        )

    def retune(self, law: PidLaw, context: Context) -> None:
        take_settings(law, self.law(context))

    def law(self, context: Context) -> PidLaw:
        if len(context.moved) < len(context.targets):
            raise InputError("needs an input for each output, and the plant has too few.")
        return new_pid(self.design(context), context, self.setpoint_weight)


def new_pid(design: Design, context: Context, weight: float = 1.0) -> PidLaw:
    """Return PIDs that have not yet had a reading. `weight` is that of the set point in the proportional term."""
    loops = design.gains.size
    return PidLaw(
        input=indices(design.inputs),
        gain=design.gains,
        reset=design.resets,
        derivative=design.derivatives,
        weight=np.full(loops, float(weight)),
        limits=context.loop.actuators or unlimited(len(context.moved)),
        integral=np.full(loops, np.nan),
        slope=np.zeros(loops),
    )


def take_settings(law: PidLaw, other: PidLaw) -> None:
    for name in ("gain", "reset", "derivative", "weight"):
        getattr(law, name)[:] = getattr(other, name)


def design_of(law: PidLaw) -> Design:
    return Design(law.input.tolist(), law.gain, law.reset, law.derivative)


def no_pid(context: Context) -> PidLaw:
    return new_pid(Design([], *np.zeros((3, 0))), context)
