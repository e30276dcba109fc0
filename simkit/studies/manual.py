"""Spells in which an operator has a loop in manual."""

from collections.abc import Sequence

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


class Operator:
    def __init__(
        self, spells: Sequence[ManualSpell], moved: tuple[str, ...], timing: Timing, replication: Replication
    ) -> None:
        self.width, self.spells = len(moved), []
        for place, spell in enumerate(spells):
            first, stop = ticks(spell.at, timing.dt), np.inf if spell.until is None else ticks(spell.until, timing.dt)
            with under("manual", place):
                if stop <= first:
                    raise InputError("is not after `at`; give a later time.", "until")
                given = for_each(spell.input, moved, "input") if spell.input else []
            tracks = [Track(own, f"manual {place} {name}", timing, replication) for name, own in zip(moved, given)]
            self.spells.append((first, stop, tracks))

    def inputs(self, start: int, stop: int) -> Floats:
        """A chunk's `manual` table."""
        if not self.spells:
            return np.empty((0, self.width))
        table = np.full((stop - start, self.width), np.nan)
        now = np.arange(start, stop)
        for first, end, tracks in self.spells:
            during = (first <= now) & (now < end)
            table[during] = (
                np.column_stack([track.values(start, stop) for track in tracks])[during] if tracks else np.inf
            )
        return table
