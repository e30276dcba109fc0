"""Control without feedback: the inputs follow a table."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import implements
from simkit.core.simulation.laws import Status, steer
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.history import History
from simkit.interfaces.roles import PolicySettings


class Timetable(NamedTuple):
    rows: Floats  # (ticks, inputs). The last holds from then on, and NaN leaves an input as it is
    first_tick: Ints  # (1,): that of the first row


def new_timetable(rows: Floats) -> Timetable:
    return Timetable(rows=np.array(rows, dtype=float), first_tick=counter())


@implements(steer, Timetable)
def _follow(law: Timetable, status: Status, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    row = min(now - law.first_tick[0], len(law.rows) - 1)
    for k in range(inputs.size):
        if not np.isnan(law.rows[row, k]):
            inputs[k] = law.rows[row, k]


class Constant(PolicySettings):
    """No control: it holds every input at its initial value."""

    def build(self, context: Context) -> tuple[Timetable, list[str]]:
        actuators = context.loop.actuators or unlimited(len(context.moved))
        return new_timetable(actuators.initial[None]), []
