"""Gain schedules: a PID's settings as a table on some signal."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.laws.pid import PidLaw
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import inlined
from simkit.core.config.settings import Numbers, Settings, one_or_many
from simkit.core.config.times import Span, Time
from simkit.methods.process import along_curve

SETPOINT = -1  # in place of a signal's column


class GainSchedule(Settings):
    """A PID's settings at some values of a signal. They are straight between those, and constant beyond them."""

    signal: str
    """An output, an input, a disturbance, or `setpoint`."""
    at: Numbers | None = Field(None, min_length=2, max_length=100)
    """Its values, rising. By default, 17 over the range of the set points, or else of the limits."""
    gain: Numbers | None = None
    """One for each of those. By default the PID is tuned on the plant at each."""
    integral_time: Annotated[list[Span], one_or_many(float | str)] | None = None
    """One, or one for each."""
    derivative_time: Annotated[list[Time], one_or_many(float | str)] = [0.0]
    """One, or one for each."""


class Table(NamedTuple):
    signal: int
    points: Setting[Floats]  # it has none if there is no schedule
    gains: Setting[Floats]
    resets: Setting[Floats]
    derivatives: Setting[Floats]


NO_TABLE = Table(signal=0, points=np.zeros(0), gains=np.zeros(0), resets=np.zeros(0), derivatives=np.zeros(0))


@inlined
def follow_schedule(table: Table, pid: PidLaw, at: float, setpoint: float, value: float) -> None:
    """The integral takes up what the new settings would add to the input.

    On its own output it takes the settings half way to the set point, which straightens the plant's curve. The
    proportional term then changes smoothly by itself, and must be left whole.
    """
    on_output = table.signal == 0
    if on_output:
        at = (setpoint + value) / 2
    elif table.signal == SETPOINT:
        at = setpoint
    point = min(max(at, table.points[0]), table.points[table.points.size - 1])
    error = pid.weight[0] * setpoint - (setpoint if on_output else value)
    slope = 0.0 if on_output else pid.slope[0]

    pid.integral[0] += pid.gain[0] * (error - pid.derivative[0] * slope)
    pid.gain[0] = along_curve(table.points, table.gains, point)
    pid.reset[0] = along_curve(table.points, table.resets, point)
    pid.derivative[0] = along_curve(table.points, table.derivatives, point)
    pid.integral[0] -= pid.gain[0] * (error - pid.derivative[0] * slope)
