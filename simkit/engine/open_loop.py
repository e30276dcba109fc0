"""One replication without feedback. All agents share its path."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.forecaster import Feed
from simkit.core.world import Replication, Run, Stretch, World
from simkit.engine.links import Link, LinkRun, transmit_block


class Block(NamedTuple):
    start: int
    stop: int
    feed: Feed  # all that an agent is given
    stretch: Stretch  # the truth, which runs on past `stop` by the lookahead


def open_loop(
    world: World, run: Run, replication: Replication, sensor: Link, lookahead: int, size: int
) -> Iterator[Block]:
    """Blocks of at most `size` ticks."""
    context = world.context
    link = LinkRun(sensor, "sensor", context.targets, context.dt, replication.streams)
    hidden = [column for column, name in enumerate(context.signals) if name not in (context.known_ahead or ())]
    carried: Stretch = {}
    for start in range(0, world.steps, size):
        stop = min(start + size, world.steps)
        stretch = run.stretch(start + lookahead if carried else 0, stop + lookahead)
        if carried:
            stretch = {name: np.concatenate([carried[name], values]) for name, values in stretch.items()}
        carried = {name: values[stop - start :] for name, values in stretch.items()}
        values, known = stretch["signals"][: stop - start].copy(), stretch["signals"].copy()
        known[:, hidden] = np.nan
        delays = np.zeros(values.shape, dtype=np.int64)
        if not link.perfect:
            transmit_block(link.channel(start, stop), start, values, delays)
        yield Block(start, stop, Feed(values, delays, known), stretch)
