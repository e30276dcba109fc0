"""A number that changes as a run goes on: a parameter, a load or a set point."""

import functools
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import NonNegative, Numbers, Settings, as_list
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.environments.plants.series import AnySeries, BindsToRun, LogColumn, is_numbers, is_source
from simkit.environments.plants.switching import Switching
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Replication, Timing

SHORTEST_SERIES = 10  # ticks; in a shorter run, a list could as well have a number for each signal
DEVIATIONS = 5  # how far chance is taken to move a schedule, for its bounds
MOST_COMPOUNDED_JUMPS = 50  # that multiply a schedule, for its bounds
LARGEST_FACTOR = 1e6  # of those jumps together
_Value = TypeVar("_Value")


class Jump(Settings):
    """A sudden change. Give one of `at`, `between` and `every`, and one of `to`, `by`, `times` and `sd`."""

    at: Time | None = None
    """When it happens."""
    between: tuple[Time, Time] | None = None
    """It happens once, at a random time in this range."""
    every: Span | None = None
    """It recurs at random, this far apart on average."""
    to: float | None = None
    """The new value."""
    by: float | None = None
    """What is added."""
    times: float | None = None
    """What the value is multiplied by, from then on."""
    sd: NonNegative | None = None
    """The deviation of a Gaussian amount that is added."""

    @model_validator(mode="after")
    def _one_time_and_one_change(self) -> "Jump":
        for keys in (("at", "between", "every"), ("to", "by", "times", "sd")):
            if sum(getattr(self, key) is not None for key in keys) != 1:
                raise InputError(f"needs exactly one of {', '.join(keys)}.")
        return self


def _jumps(given: object) -> list[object]:
    if isinstance(given, Mapping) and not given.keys() & Jump.model_fields.keys():
        return [{"at": time, "to": value} for time, value in given.items()]
    return as_list(given)


class Schedule(Settings):
    """A number that changes. Its parts add up, and jumps act on their sum. A plain number is a constant."""

    start: float = 0.0
    """The value at tick 0."""
    end: float | None = None
    """It ramps to this by the last tick."""
    walk_sd: NonNegative = 0.0
    """The deviation of a random step at each tick."""
    amplitude: float = 0.0
    """Of a sine wave."""
    period: Span | None = None
    """Of that wave."""
    jumps: Annotated[list[Jump], BeforeValidator(_jumps, json_schema_input_type=Jump | list[Jump] | dict)] = Field(
        [], max_length=10_000
    )
    """A list of jumps, or a mapping from times to new values."""
    points: dict[Time, float] = Field({}, max_length=10_000)
    """A mapping from times to values, with straight lines between them. It is level before the first and after the
    last."""
    modes: Numbers | None = None
    """A value for each operating mode; see `switching`."""
    values: AnySeries = None
    """A value for each tick: a list, a column of a log or, in Python, an array or a function of the time in seconds.
    Any of these alone stands for a schedule."""

    needs = {"period": "amplitude"}

    @model_validator(mode="after")
    def _wave_has_period(self) -> "Schedule":
        if self.amplitude and self.period is None:
            raise InputError("is missing; a wave needs one.", "period")
        return self


def as_varying(given: object) -> float | Schedule:
    if is_source(given) or is_numbers(given):
        return Schedule(values=given)
    if isinstance(given, Mapping | Schedule):
        return Schedule.model_validate(given)
    if isinstance(given, bool) or not isinstance(given, Real) or not abs(float(given)) < 1e300:
        raise InputError(f"is {given!r}; give a number, or a schedule such as {{start: 1, end: 2}}.")
    return float(given)


def written_varying(value: float | str | Schedule) -> object:
    return value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, Schedule) else value


Varying = Annotated[
    float | Schedule,
    PlainValidator(as_varying, json_schema_input_type=float | Schedule | list[float] | LogColumn),
    PlainSerializer(written_varying),
]
Varyings = Annotated[list[Varying], BeforeValidator(as_list, json_schema_input_type=Varying | list[Varying])]


class _PerSignal(list[float | Schedule], BindsToRun):
    def bind(self, timing: Timing) -> None:
        """A list of numbers that is as long as the run has one for each tick, and not for each signal."""
        if len(self) >= timing.steps >= SHORTEST_SERIES and is_numbers(self):
            self[:] = [Schedule(values=list(self))]


def _per_signal(given: Any) -> list[object]:
    if getattr(given, "ndim", None) == 2:  # a row for each tick
        return list(np.transpose(np.asarray(given)))
    return list(given) if is_numbers(given) else as_list(given)


# One schedule for all signals, or one for each.
PerSignal = Annotated[
    list[Varying],
    BeforeValidator(_per_signal, json_schema_input_type=Varying | list[Varying]),
    AfterValidator(_PerSignal),
]


def _points(schedule: Schedule, dt: float) -> tuple[list[float], list[float]]:
    """Their times in seconds, in order, and their values."""
    points = sorted((seconds(time, dt), value) for time, value in schedule.points.items())
    return [time for time, _ in points], [value for _, value in points]


def nominal(value: float | Schedule) -> float:
    """The value that a designer would assume."""
    if not isinstance(value, Schedule):
        return value
    first_mode = value.modes[0] if value.modes else 0.0
    first_given = float(value.values.values[0]) if value.values else 0.0
    first_point = _points(value, dt=1.0)[1][0] if value.points else 0.0
    return value.start + first_mode + first_given + first_point


def _smooth_extremes(schedule: Schedule, steps: int) -> tuple[float, float]:
    """The bounds of a schedule without its jumps."""
    ends = [schedule.start, schedule.start if schedule.end is None else schedule.end]
    modes = schedule.modes or [0.0]
    swing = abs(schedule.amplitude) + DEVIATIONS * schedule.walk_sd * math.sqrt(steps)
    low = min(ends) + min(modes) - swing
    high = max(ends) + max(modes) + swing
    if schedule.values:
        low += float(schedule.values.values.min())
        high += float(schedule.values.values.max())
    if schedule.points:
        low += min(schedule.points.values())
        high += max(schedule.points.values())
    return low, high


def extremes(value: float | Schedule, timing: Timing) -> tuple[float, float]:
    """Bounds that a schedule keeps, but for chance beyond five standard deviations."""
    if not isinstance(value, Schedule):
        return value, value
    low, high = _smooth_extremes(value, timing.steps)
    smooth_range = high - low
    for jump in value.jumps:
        count = 1.0
        if jump.every is not None:  # twice as many as are expected, and a few more
            count = 3 + 2 * timing.steps * timing.dt / seconds(jump.every, timing.dt)
        factor = min(abs(jump.times or 1.0) ** min(count, MOST_COMPOUNDED_JUMPS), LARGEST_FACTOR)
        shift = (jump.by or 0.0) * count
        spread = DEVIATIONS * (jump.sd or 0.0) * math.sqrt(count)
        reachable = [low * factor + shift - spread, high * factor + shift + spread]
        if jump.to is not None:
            reachable += [jump.to - smooth_range, jump.to + smooth_range]
        low = min(low, *reachable)
        high = max(high, *reachable)
    return low, high


def count_modes(schedules: Iterable[Schedule], switching: Switching | None) -> int:
    counts = {len(schedule.modes) for schedule in schedules if schedule.modes}
    if len(counts) > 1:
        raise InputError("has schedules with different numbers of `modes`; give each the same number.")
    if bool(counts) != bool(switching):
        raise InputError("and a schedule with `modes` need each other; give both, or neither.", "switching")
    if switching:
        with under("switching"):
            switching.check(max(counts))
    return max(counts, default=0)


def for_each(values: list[_Value], names: tuple[str, ...], key: str) -> list[_Value]:
    """One value for each name, from that many or from one for all."""
    if len(values) not in (1, len(names)):
        for_ticks = ", or one for each tick" if isinstance(values, _PerSignal) else ""
        signals = ", ".join(names) or "none"
        raise InputError(f"has {len(values)} values; give one, or one for each of {signals}{for_ticks}.", key)
    return values * len(names) if len(values) == 1 else values


class _DrawnJump(NamedTuple):
    tick: int
    jump: Jump
    amount: float  # that it adds


class Track:
    """One run of a schedule. Nothing that happens in the run can change it, so it is drawn ahead of the clock."""

    def __init__(self, value: float | Schedule, name: str, timing: Timing, replication: Replication) -> None:
        self.schedule = value if isinstance(value, Schedule) else Schedule(start=value)
        self.name = name
        self.timing = timing
        self.replication = replication
        self.walked = 0.0
        self.scale = 1.0  # the jumps so far multiply by this, and then add the shift
        self.shift = 0.0
        each_jump = [self._draw(jump, f"{name}/jump {place}") for place, jump in enumerate(self.schedule.jumps)]
        self.jumps = heapq.merge(*each_jump, key=lambda drawn: drawn.tick)
        self.next_jump = next(self.jumps, None)

    @cached_property
    def _walk(self) -> np.random.Generator:
        return self.replication.streams(f"{self.name}/walk")

    def _draw(self, jump: Jump, stream: str) -> Iterator[_DrawnJump]:
        dt = self.timing.dt
        random = functools.cache(lambda: self.replication.streams(stream))
        tick = 0
        while True:
            if jump.every is not None:
                tick += int(random().geometric(min(1.0, dt / seconds(jump.every, dt))))
            elif jump.between is not None:
                earliest, latest = sorted(ticks(time, dt) for time in jump.between)
                tick = int(random().integers(earliest, latest + 1))
            else:
                tick = ticks(jump.at or 0.0, dt)
            amount = random().normal(0, jump.sd) if jump.sd else jump.by or 0.0
            yield _DrawnJump(tick, jump, amount)
            if jump.every is None:
                return

    def values(self, start: int, stop: int, modes: np.ndarray | None = None) -> Floats:
        """Return the values at these ticks. Ask for all ticks, in order."""
        schedule = self.schedule
        values = np.full(stop - start, schedule.start)
        if schedule.end is not None:
            progress = np.minimum(np.arange(start, stop) / max(self.timing.steps - 1, 1), 1)
            values += (schedule.end - schedule.start) * progress
        if schedule.period is not None:
            cycles = np.arange(start, stop) * (self.timing.dt / seconds(schedule.period, self.timing.dt))
            values += schedule.amplitude * np.sin(2 * math.pi * cycles)
        if schedule.walk_sd:
            walk = np.cumsum(np.append(self.walked, schedule.walk_sd * self._walk.standard_normal(stop - start)))
            values += walk[:-1]
            self.walked = walk[-1]
        if schedule.modes and modes is not None:
            values += np.array(schedule.modes)[modes]
        if schedule.points:
            values += np.interp(np.arange(start, stop) * self.timing.dt, *_points(schedule, self.timing.dt))
        if schedule.values:
            values += schedule.values.between(start, stop)
        if schedule.jumps:
            self._apply_jumps(values, start)
        return values

    def _apply_jumps(self, values: Floats, start: int) -> None:
        done = 0
        while self.next_jump and self.next_jump.tick < start + values.size:
            tick, jump, amount = self.next_jump
            row = tick - start
            values[done:row] = self.scale * values[done:row] + self.shift
            factor = 1.0 if jump.times is None else jump.times
            self.scale *= factor
            self.shift = self.shift * factor + amount
            if jump.to is not None:
                self.shift = jump.to - self.scale * values[row]
            self.replication.mark(self.name, tick)
            self.next_jump = next(self.jumps, None)
            done = row
        values[done:] = self.scale * values[done:] + self.shift


def for_controlled(values: list[float], context: Context, key: str, otherwise: float) -> Floats:
    """Spread `values` over the outputs that have a set point. The other outputs get `otherwise`."""
    given = dict(zip(context.controlled, for_each(values, context.controlled, key)))
    return np.array([given.get(name, otherwise) for name in context.targets], dtype=float)
