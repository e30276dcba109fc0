"""Operating modes that a plant moves between."""

import itertools
from collections.abc import Iterator

import numpy as np
from pydantic import model_validator

from simkit.compiling.fields import Ints
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Matrix, Settings
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.interfaces.environment import Replication


class Switching(Settings):
    """When the mode changes. Give one key. Modes are numbered from 1, and a run starts in the first."""

    dwell: Span | None = None
    """The mean stay in a mode, after which any other is equally likely."""
    transition: Matrix | None = None
    """The chance, at each tick, of going from each row's mode to each column's."""
    every: Span | None = None
    """The modes take turns of this length."""
    at: dict[Time, int] | None = None
    """A mapping from times to modes."""

    @model_validator(mode="after")
    def _one_rule(self) -> "Switching":
        if sum(value is not None for _, value in self) != 1:
            raise InputError("needs exactly one of dwell, transition, every and at.")
        return self

    def check(self, modes: int) -> None:
        if self.transition is not None:
            chances = np.array(self.transition)
            if chances.shape != (modes, modes) or chances.min() < 0 or not np.allclose(chances.sum(axis=1), 1):
                raise InputError(f"must be {modes}×{modes}, with rows of chances that sum to 1.", "transition")
        if any(not 1 <= mode <= modes for mode in (self.at or {}).values()):
            raise InputError(f"must name modes from 1 to {modes}.", "at")

    def changes(self, modes: int, dt: float, random: np.random.Generator) -> Iterator[tuple[int, int]]:
        """The tick of each change, and the new mode's index."""
        if self.at is not None:
            yield from sorted((ticks(time, dt), mode - 1) for time, mode in self.at.items())
        elif self.every is not None:
            yield from ((turn * ticks(self.every, dt), turn % modes) for turn in itertools.count(1))
        else:
            leaving = np.array(self.transition or np.full((modes, modes), dt / seconds(self.dwell or dt, dt)))
            leaving *= (1 - np.eye(modes)) / (1 if self.transition else max(modes - 1, 1))
            tick = mode = 0
            while chance := leaving[mode].sum():
                tick += int(random.geometric(min(chance, 1.0)))
                mode = int(np.searchsorted(leaving[mode].cumsum(), chance * random.random(), side="right"))
                yield tick, mode


class Modes:
    """One run's modes, drawn ahead of the clock."""

    def __init__(self, switching: Switching, count: int, dt: float, replication: Replication) -> None:
        self.changes = switching.changes(count, dt, replication.streams("modes"))
        self.history = [(0, 0)]  # the tick and the mode of each change that is still needed

    def values(self, start: int, stop: int) -> Ints:
        while self.history[-1][0] < stop and (change := next(self.changes, None)):
            self.history.append(change)
        since, modes = np.array(self.history).T
        self.history = self.history[np.searchsorted(since, stop) - 1 :]
        return modes[np.searchsorted(since, np.arange(start, stop), side="right") - 1]
