"""The classic routing rules: a fixed split, and joining the shortest queue."""

from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.routing.splits import Splits, all_branches, compiled_splits, find_splits
from simkit.agents.controllers.staffing.settings import SpanByStation, last_reading, of_station
from simkit.agents.controllers.timetable import Timetable, new_timetable
from simkit.compiling.fields import Floats, Scratch
from simkit.compiling.kernels import implements
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import NonNegative
from simkit.core.config.times import seconds
from simkit.core.simulation.laws import Status, steer
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.history import History
from simkit.interfaces.roles import PolicySettings


class FixedSplit(PolicySettings):
    """Splits the customers in fixed shares. By default they are in proportion to the stations' capacities at tick 0."""

    shares: dict[str, NonNegative] | None = None
    """A weight for each station. One that is left out gets nobody."""
    service: SpanByStation = None
    """The mean service time, or one for each station. By default, the network's at tick 0."""

    def _weight(self, station: str, context: Context) -> float:
        if self.shares is not None:
            return self.shares.get(station, 0.0)
        servers = 1.0
        if f"{station}_servers" in context.moved:
            actuators = context.loop.actuators or unlimited(len(context.moved))
            servers = actuators.initial[context.moved.index(f"{station}_servers")]
        return servers / seconds(of_station(self.service, station, "service"), context.dt)

    def build(self, context: Context) -> tuple[Timetable, list[str]]:
        splits = find_splits(context)
        stations = [branch.station for branch in all_branches(splits)]
        for name in set(self.shares or ()) - set(stations):
            raise InputError(f"is not a station of any split; {suggest(name, stations)}", "shares", name)
        row = np.full(len(context.moved), np.nan)
        for branches in splits.values():
            weights = np.array([self._weight(branch.station, context) for branch in branches])
            if weights.any():
                row[[branch.input for branch in branches]] = weights / weights.sum()
        return new_timetable(row[None]), []


class ShortestQueueLaw(NamedTuple):
    splits: Splits
    present: Scratch[Floats]  # at each branch


@implements(steer, ShortestQueueLaw)
def _join_shortest(
    law: ShortestQueueLaw, status: Status, history: History, now: int, setpoints: Floats, inputs: Floats
) -> None:
    splits = law.splits
    for split in range(splits.first_branches.size - 1):
        first = splits.first_branches[split]
        end = splits.first_branches[split + 1]
        fewest = np.inf
        ties = 0
        for branch in range(first, end):
            law.present[branch] = last_reading(history, now, splits.present_columns[branch])
            if law.present[branch] < fewest:
                fewest = law.present[branch]
                ties = 0
            if law.present[branch] == fewest:
                ties += 1
        if ties > 0:
            for branch in range(first, end):
                inputs[splits.inputs[branch]] = 1.0 / ties if law.present[branch] == fewest else 0.0


class ShortestQueue(PolicySettings):
    """Sends a tick's customers to the station with the fewest present, by the newest reports. Ties share evenly."""

    def build(self, context: Context) -> tuple[ShortestQueueLaw, list[str]]:
        splits = compiled_splits(find_splits(context), context)
        return ShortestQueueLaw(splits, present=np.zeros(splits.inputs.size)), []
