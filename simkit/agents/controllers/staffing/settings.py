"""What the controllers that choose a number of servers share."""

from collections.abc import Sequence

import numpy as np

from simkit.compiling.kernels import inlined
from simkit.core.config.errors import InputError
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.roles import PolicySettings

SERVERS = "servers"


def check_signals(context: Context, outputs: Sequence[str] = ()) -> None:
    """Refuse an environment that lacks these outputs, or whose input is not the number of servers."""
    if missing := [name for name in outputs if name not in context.targets]:
        raise InputError(f"needs the output {missing[0]}, and the environment has {', '.join(context.targets)}.")
    if context.moved != (SERVERS,):
        raise InputError(f"moves one input, named {SERVERS}, and the environment has {', '.join(context.moved)}.")


@inlined
def last_reading(history: History, now: int, column: int) -> float:
    """The newest that has arrived, or NaN."""
    tick = newest(history, now, column, 1)
    return read(history, tick, column) if tick >= 0 else np.nan


class SizingSettings(PolicySettings):
    """A policy that sizes the pool to its work. On the built-in queue, these keys are the queue's by default."""

    service: Span | None = None
    """The mean service time."""
    boot_time: Time = 0.0
    """From ordering a server until it works."""

    def service_seconds(self, dt: float) -> float:
        if self.service is None:
            raise InputError("is missing; give the mean service time, such as 3min.", "service")
        return seconds(self.service, dt)

    def boot_ticks(self, dt: float) -> int:
        return ticks(self.boot_time, dt)
