"""One replication without feedback. All agents share its path."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel
from simkit.core.simulation.links import Channel, Link, LinkRun, transmit
from simkit.core.simulation.loop import EMPTY, Chunk
from simkit.interfaces.environment import Replication, Simulation, Simulator, Truth


class Observed(NamedTuple):
    """Some ticks of an open loop."""

    start: int
    stop: int
    chunk: Chunk  # all that an agent is given
    truth: Truth  # which runs on past `stop` by the lookahead


@kernel
def _transmit(channel: Channel, first: int, values: Floats, delays: Ints) -> None:
    for i in range(values.shape[0]):
        for signal in range(channel.sent.size):
            values[i, signal], delays[i, signal] = transmit(channel, i, first + i, signal, values[i, signal])


def open_loop(
    simulator: Simulator, run: Simulation, replication: Replication, sensor: Link, lookahead: int, size: int
) -> Iterator[Observed]:
    """Yield a run in chunks of at most `size` ticks, as the sensor passes it on."""
    context = simulator.context
    link = LinkRun(sensor, "sensor", context.targets, context.dt, replication.streams)
    hidden = [column for column, name in enumerate(context.signals) if name not in (context.known_ahead or ())]
    carried: Truth = {}  # the last chunk's lookahead, with which the next begins
    for start in range(0, simulator.steps, size):
        stop = min(start + size, simulator.steps)
        truth = run.truth(start + lookahead if carried else 0, stop + lookahead)
        if carried:
            truth = {name: np.concatenate([carried[name], values]) for name, values in truth.items()}
        carried = {name: values[stop - start :] for name, values in truth.items()}

        values = truth["signals"][: stop - start].copy()
        known = truth["signals"].copy()
        for column in hidden:
            known[:, column] = np.nan
        chunk = EMPTY._replace(values=values, known=known)
        if not link.perfect:
            delays = np.zeros(values.shape, dtype=np.int64)
            _transmit(link.channel(start, stop), start, values, delays)
            if sensor.longest_delay(context.dt):
                chunk = chunk._replace(delays=delays)
        yield Observed(start, stop, chunk, truth)
