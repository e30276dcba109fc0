"""Spells in which an operator has a loop in manual."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Settings
from simkit.core.config.times import Time, ticks
from simkit.environments.plants.schedule import PerSignal, Track, for_each
from simkit.interfaces.environment import Replication, Timing


class ManualSpell(Settings):
    """A spell in which every controller is in manual. It still sees the plant, and learns."""

    at: Time = 0.0
    """When it begins."""
    until: Time | None = None
    """When it ends. By default it does not."""
    input: PerSignal | None = None
    """A number or a schedule, or one for each input. By default the inputs are held."""


class _ScheduledSpell(NamedTuple):
    first: int  # tick
    stop: float  # tick, or infinity
    tracks: list[Track]  # one for each input, or none if the inputs are held


class Operator:
    """Moves the inputs during the spells in manual."""

    def __init__(
        self,
        spells: Sequence[ManualSpell],
        moved: tuple[str, ...],
        timing: Timing,
        replication: Replication,
    ) -> None:
        self.input_count = len(moved)
        self.spells: list[_ScheduledSpell] = []
        for place, spell in enumerate(spells):
            first = ticks(spell.at, timing.dt)
            stop = np.inf if spell.until is None else ticks(spell.until, timing.dt)
            with under("manual", place):
                if stop <= first:
                    raise InputError("is not after `at`; give a later time.", "until")
                schedules = for_each(spell.input, moved, "input") if spell.input else []
            tracks = [
                Track(schedule, f"manual {place} {name}", timing, replication)
                for name, schedule in zip(moved, schedules)
            ]
            self.spells.append(_ScheduledSpell(first, stop, tracks))

    def inputs(self, start: int, stop: int) -> Floats:
        """Return a chunk's `manual` table: NaN in automatic, and infinity where an input is held."""
        if not self.spells:
            return np.empty((0, self.input_count))
        table = np.full((stop - start, self.input_count), np.nan)
        chunk_ticks = np.arange(start, stop)
        for spell in self.spells:
            during = (spell.first <= chunk_ticks) & (chunk_ticks < spell.stop)
            if spell.tracks:
                scheduled = np.column_stack([track.values(start, stop) for track in spell.tracks])
                table[during] = scheduled[during]
            else:
                table[during] = np.inf
        return table
