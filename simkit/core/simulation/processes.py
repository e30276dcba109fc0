"""SimPy processes that read and change a plant as it runs."""

import math
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import simpy
from simpy.events import ProcessGenerator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, suggest
from simkit.core.simulation.plant import Plant
from simkit.interfaces.model import Model
from simkit.interfaces.ports import h

Process = Callable[[simpy.Environment, "RunningPlant"], ProcessGenerator]
ROUNDING = 1e-6  # of a tick; sums of periods miss a tick by less
MOST_ROUNDS = 100  # of events that set each other off within one tick


class RunningPlant:
    """What a process is given. `plant[name]` reads or sets a state or a parameter, and reads a true output.

    The run's clock counts seconds, and events that are due at a tick run before it is sampled.
    """

    def __init__(
        self,
        plant: Plant,
        values: Mapping[str, int],
        parameters: Mapping[str, list[int]],
        clock: simpy.Environment,
        dt: float,
    ) -> None:
        self.clock = clock
        self._plant = plant
        self._model: Model = plant.model[0]
        self._values = values
        self._parameters = parameters
        self._dt = dt
        self._waiting: list[tuple[int, float, float, simpy.Event]] = []

    @property
    def state(self) -> Floats:
        """The whole state, which may be changed in place."""
        return self._plant.point.values[: self._plant.point.at.inputs]

    def _place(self, name: str) -> int:
        if name not in self._values:
            raise InputError(f"The plant has no {name}; {suggest(name, [*self._values, *self._parameters])}")
        return self._values[name]

    def __getitem__(self, name: str) -> float:
        point = self._plant.point
        return float(
            point.parameters[self._parameters[name][0]] if name in self._parameters else point.values[self._place(name)]
        )

    def __setitem__(self, name: str, value: float) -> None:
        """A parameter that is set no longer follows its schedule."""
        if name in self._parameters:
            self._plant.overrides[self._parameters[name]] = self._plant.point.parameters[self._parameters[name]] = value
        elif self._place(name) < self.state.size:
            self.state[self._place(name)] = value
        else:
            raise InputError(f"{name} follows from the state, and cannot be set; set a state or a parameter.")

    def when(self, name: str, above: float = math.inf, below: float = -math.inf) -> simpy.Event:
        """An event at the first tick at which a state or a true output is `above` or `below` a level."""
        self._waiting.append((self._place(name), below, above, event := self.clock.event()))
        return event

    def catch_up(self, tick: int) -> int:
        """Run the events that are due by this tick. Returns how many ticks can pass before the next."""
        clock = self.clock
        now = tick * self._dt
        for _ in range(MOST_ROUNDS):
            reached = self._reached_waits()
            if not reached and clock.now >= now and clock.peek() > now + ROUNDING * self._dt:
                break
            if clock.now >= now:
                self._waiting = [wait for wait in self._waiting if wait not in reached]
                for *_, event in reached:
                    event.succeed()
            run_until(clock, now, self._dt)
        bounds = self._plant.bounds
        bounds[:] = -np.inf, np.inf
        for place, below, above, _ in self._waiting:
            bounds[place] = max(bounds[place, 0], below), min(bounds[place, 1], above)
        ticks_to_next = (clock.peek() - now) / self._dt - ROUNDING
        return max(math.ceil(min(ticks_to_next, 1e15)), 1)

    def _reached_waits(self) -> list[tuple[int, float, float, simpy.Event]]:
        """Return those whose signal, without noise, is now outside its bounds."""
        point = self._plant.point
        values = point.values
        values[point.at.noise : point.at.inner] = 0.0
        values[:] = self._model.evaluate(h, point)
        return [
            (place, below, above, event)
            for place, below, above, event in self._waiting
            if values[place] < below or values[place] > above
        ]


def run_until(clock: simpy.Environment, now: float, dt: float) -> None:
    """Run every event that is due by `now`."""
    try:
        while clock.peek() <= now + ROUNDING * dt:
            clock.step()
    except Exception as error:
        # SimPy raises a copy of a process's error, and only the original knows the user's line.
        while type(error.__cause__) is type(error):
            error = cast(Exception, error.__cause__)
        raise error
    if now > clock.now:
        clock.run(until=now)
