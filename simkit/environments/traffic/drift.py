"""Rates and mean times that drift, jump or switch modes."""

from collections.abc import Callable, Mapping
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.core.config.times import as_span, per_second, seconds
from simkit.environments.plants.schedule import Schedule, Track, as_varying, written_varying
from simkit.environments.plants.switching import Modes, Switching
from simkit.interfaces.environment import Replication, Timing

_AMOUNTS = ("start", "end", "walk_sd", "amplitude", "modes", "values", "to", "by", "sd")


def _without_units(given: object, number: Callable[[str], float]) -> object:
    """A schedule, or a part of one, with each amount that has a unit turned into a number."""
    if isinstance(given, str):
        return number(given)
    if isinstance(given, list):
        return [_without_units(part, number) for part in given]
    if not isinstance(given, Mapping):
        return given
    converted = dict(given)
    for key, part in given.items():
        is_time = not isinstance(key, str) or key[:1].isdigit()
        if key in (*_AMOUNTS, "jumps", "points") or is_time:
            with under(str(key)):
                converted[key] = _without_units(part, number)
    return converted


def _rate(given: object) -> float | Schedule:
    if isinstance(given, str | int | float):
        return per_second(given)
    rate = as_varying(_without_units(given, per_second))
    return rate if isinstance(rate, Schedule) else per_second(rate)


def _span(given: object) -> float | str | Schedule:
    span = given if isinstance(given, str | int | float) else as_varying(_without_units(given, _seconds))
    return span if isinstance(span, Schedule) else as_span(span)


def _seconds(time: str) -> float:
    if "tick" in time:
        raise InputError(f"is {time!r}; in a schedule, give a time such as 0.5, 10s or 5min.")
    return seconds(time, 1.0)


_Given = float | str | Schedule | dict | list  # a `Schedule` itself has no units
_written = PlainSerializer(written_varying)
VaryingRate = Annotated[float | Schedule, PlainValidator(_rate, json_schema_input_type=_Given), _written]
VaryingSpan = Annotated[float | str | Schedule, PlainValidator(_span, json_schema_input_type=_Given), _written]


class Drift:
    """One run of a schedule. All those of a replication meet the same modes."""

    def __init__(
        self, schedule: Schedule, name: str, timing: Timing, replication: Replication, switching: Switching | None
    ) -> None:
        self.track = Track(schedule, name, timing, replication)
        self.modes = None
        if switching and schedule.modes:
            self.modes = Modes(switching, len(schedule.modes), timing.dt, replication)

    def values(self, start: int, stop: int) -> Floats:
        """Return the values at these ticks. Ask for all ticks, in order."""
        return self.track.values(start, stop, self.modes.values(start, stop) if self.modes else None)
