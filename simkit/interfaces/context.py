"""What an agent may know before the first tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined
from simkit.core.config.timebase import TimeBase
from simkit.interfaces.arx import ArxModel
from simkit.methods.linear import LinearModel, restricted
from simkit.methods.margins import delayed

DEFAULT_MAX_DELAY = 63


class Actuators(NamedTuple):
    """What each input can do."""

    low: Floats
    high: Floats
    rate: Floats  # the largest change in one tick
    initial: Floats


def unlimited(inputs: int) -> Actuators:
    return Actuators(np.full(inputs, -np.inf), np.full(inputs, np.inf), np.full(inputs, np.inf), np.zeros(inputs))


@dataclass(frozen=True)
class Context:
    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    known_ahead: tuple[str, ...] | None = None  # None when streaming, where each forecast brings its own
    certain: bool = False  # inputs are never missing and never need forecasting
    time: TimeBase = TimeBase()  # noqa: RUF009 - it is frozen
    max_delay: int = DEFAULT_MAX_DELAY  # how many ticks late a value may arrive
    horizon: int = 1  # the longest at which a forecaster's intervals are to be calibrated
    delayed: bool = False  # values are expected to come late
    nonnegative: bool = False
    controlling: bool = False  # the agent is a controller's model
    integrating: bool = False  # that controller wants a model that follows a constant disturbance
    model: ArxModel | None = None
    nominal: LinearModel | None = None
    plant: Mapping[str, Any] | None = None  # the settings of a plant that is given by equations
    states: tuple[str, ...] = ()  # the names of the nominal model's first states
    angles: Mapping[str, float] | None = None  # a whole turn of each target that is an angle
    disturbances: int = 0  # how many of the inputs, at their end, are measured and not a controller's to move
    actuators: Actuators | None = None
    resting: tuple[float, ...] = ()  # the inputs before tick 0
    input_sizes: tuple[float, ...] | None = None  # the standard deviation of each input of a plant, in open loop
    link_delay: int = 0  # the mean ticks that the sensor's and the actuator's links add to a loop
    sends_on_change: bool = False  # so a silent sensor is a still one
    commands_arrive: bool = True  # as they were sent, so an input that differs was set by something else
    measured: tuple[str, ...] = ()  # targets that have no set point
    wired: bool = False  # it is one loop of a structure, which tells it what became of its commands
    curves: tuple[Any, ...] = ()  # the openings and the flows of each moved input's valve, if any is curved
    ranges: Mapping[str, Any] | None = None  # the least and the greatest of set points and disturbances that vary
    family: tuple[tuple[float, LinearModel], ...] = ()  # the nominal model at other operating points, each with a label

    log: Mapping[str, Any] | None = None  # how the log that it learns from is read: its time columns and options

    def __deepcopy__(self, memo: dict[int, object]) -> "Context":
        return self  # it is frozen

    @property
    def dt(self) -> float:
        return self.time.dt

    @property
    def moved(self) -> tuple[str, ...]:
        """The inputs that a controller moves."""
        return self.inputs[: len(self.inputs) - self.disturbances]

    @property
    def controlled(self) -> tuple[str, ...]:
        """The targets that have a set point."""
        measured = set(self.measured)
        return tuple(name for name in self.targets if name not in measured)

    def columns(self, names: Sequence[str]) -> list[int]:
        """The columns of these signals in a history."""
        column_of = {name: column for column, name in enumerate(self.signals)}
        return [column_of[name] for name in names]

    def of_signal(self, signal: str, nonnegative: bool) -> "Context":
        """For a forecaster that sees this signal alone."""
        return Context(
            targets=(signal,),
            known_ahead=(),
            time=self.time,
            max_delay=self.max_delay,
            delayed=self.delayed,
            nonnegative=nonnegative,
            model=self.model,
        )

    def narrowed(self, watched: Sequence[str] = ()) -> "Context":
        """Without the measured outputs. Those that are `watched` become disturbances that have no effect."""
        rows, watched = [*map(self.targets.index, self.controlled)], [own for own in watched if own in self.measured]
        columns = np.eye(len(self.inputs), len(self.inputs) + len(watched))
        return replace(
            self,
            targets=self.controlled,
            inputs=(*self.inputs, *watched),
            disturbances=self.disturbances + len(watched),
            input_sizes=self.input_sizes and (*self.input_sizes, *[1.0] * len(watched)),
            resting=self.resting and (*self.resting, *[0.0] * len(watched)),
            measured=(),
            plant=None,
            nominal=self.nominal and restricted(self.nominal, rows, columns),
            family=tuple((label, restricted(model, rows, columns)) for label, model in self.family),
        )

    @property
    def loop_model(self) -> LinearModel:
        """The nominal model from the inputs that a controller moves to what it reads, with the links' delay."""
        assert self.nominal
        A, B, C, D = self.nominal.matrices
        return delayed(LinearModel(A, B[:, : len(self.moved)], C, D[:, : len(self.moved)]), self.link_delay)

    @property
    def turns(self) -> Floats:
        """A whole turn of each target, or 0 if it is no angle."""
        return np.array([(self.angles or {}).get(name, 0.0) for name in self.targets], dtype=float)

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns of a history."""
        return self.targets + self.inputs


@inlined
def limited(actuators: Actuators, i: int, wanted: float, held: float) -> float:
    moved = min(max(wanted, held - actuators.rate[i]), held + actuators.rate[i])
    return min(max(moved, actuators.low[i]), actuators.high[i])
