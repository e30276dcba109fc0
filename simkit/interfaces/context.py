"""What an agent may know before the first tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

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
class KnownPlant:
    """What an agent may know of the plant. On a log, nothing is known.

    Attributes
    ----------
    nominal
        Its linear model, or its linearisation at rest.
    settings
        The settings of a plant that is given by equations, from which a nonlinear model can be built.
    states
        The names of the nominal model's first states.
    angles
        A whole turn of each target that is an angle.
    input_sizes
        The standard deviation of each input, in open loop.
    curves
        The openings and the flows of each moved input's valve, if any is curved.
    family
        The nominal model at other operating points, each with a label.
    """

    nominal: LinearModel | None = None
    settings: Mapping[str, Any] | None = None
    states: tuple[str, ...] = ()
    angles: Mapping[str, float] | None = None
    input_sizes: tuple[float, ...] | None = None
    curves: tuple[tuple[list[float], list[float]], ...] = ()
    family: tuple[tuple[float, LinearModel], ...] = ()


@dataclass(frozen=True)
class Links:
    """What the links to the sensors and the actuators do to the values that they carry.

    Attributes
    ----------
    max_delay
        How many ticks late a value may arrive.
    delayed
        Whether values are expected to come late.
    link_delay
        The mean ticks that the two links add to a loop.
    sends_on_change
        Whether a sensor sends only when its reading changes, so that a silent one is a still one.
    commands_arrive
        Whether commands arrive as they were sent, so that an input that differs was set by something else.
    """

    max_delay: int = DEFAULT_MAX_DELAY
    delayed: bool = False
    link_delay: int = 0
    sends_on_change: bool = False
    commands_arrive: bool = True


@dataclass(frozen=True)
class ControlLoop:
    """The control loop that an agent is part of.

    Attributes
    ----------
    actuators
        The limits of the inputs that a controller moves.
    resting
        The inputs before tick 0.
    measured
        The targets that have no set point.
    ranges
        The least and the greatest value of each set point and disturbance that varies.
    wired
        Whether the agent is one loop of a structure, which tells it what became of its commands.
    controlling
        Whether the agent is a controller's model.
    integrating
        Whether that controller wants a model that follows a constant disturbance.
    """

    actuators: Actuators | None = None
    resting: tuple[float, ...] = ()
    measured: tuple[str, ...] = ()
    ranges: Mapping[str, Sequence[float]] | None = None
    wired: bool = False
    controlling: bool = False
    integrating: bool = False


class LogFormat(TypedDict, total=False):
    """How a log was read. A saved agent keeps this, so that it reads further rows in the same way."""

    time: list[str]  # the names of the time columns
    reading: dict[str, object]  # the options that the user gave
    found: dict[str, str]  # and those that the file itself settled
    averaged: bool  # whether its rows were put onto a grid with a given `dt`
    holidays: list[int]  # in days since 1970


@dataclass(frozen=True)
class Context:
    """An agent's signals and clock, and what it is asked for. What only some agents need is in three parts.

    Attributes
    ----------
    targets, inputs
        The names of the signals to forecast or control, and of those that drive them.
    known_ahead
        The inputs whose future is known. It is None when streaming, where each forecast brings its own.
    certain
        Whether the inputs are never missing and never need forecasting.
    time
        The length of a tick, and the calendar if there is one.
    disturbances
        How many of the inputs, at their end, are measured and not a controller's to move.
    horizon
        The longest horizon at which a forecaster's intervals are to be calibrated.
    nonnegative
        Whether the targets are counts or loads, which cannot be negative.
    model
        The scenario's structure for regressions, if it gives one.
    plant, links, loop
        What is known of the plant, of the links to it, and of the control loop around it.
    log
        How the log that it learns from was read, if there is one.
    """

    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    known_ahead: tuple[str, ...] | None = None
    certain: bool = False
    time: TimeBase = TimeBase()  # noqa: RUF009 - it is frozen
    disturbances: int = 0
    horizon: int = 1
    nonnegative: bool = False
    model: ArxModel | None = None
    plant: KnownPlant = KnownPlant()
    links: Links = Links()
    loop: ControlLoop = ControlLoop()

    log: LogFormat | None = None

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
        measured = set(self.loop.measured)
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
            links=Links(max_delay=self.links.max_delay, delayed=self.links.delayed),
            nonnegative=nonnegative,
            model=self.model,
        )

    def with_nominal(self, model: LinearModel | None) -> "Context":
        """With another nominal model of the plant."""
        return replace(self, plant=replace(self.plant, nominal=model))

    def narrowed(self, watched: Sequence[str] = ()) -> "Context":
        """Return this context without its measured outputs. Those `watched` become disturbances with no effect."""
        watched = [name for name in watched if name in self.loop.measured]
        rows = [self.targets.index(name) for name in self.controlled]
        columns = np.eye(len(self.inputs), len(self.inputs) + len(watched))
        nominal = self.plant.nominal and restricted(self.plant.nominal, rows, columns)
        family = tuple((label, restricted(model, rows, columns)) for label, model in self.plant.family)
        input_sizes = self.plant.input_sizes and tuple(self.plant.input_sizes) + (1.0,) * len(watched)
        resting = self.loop.resting and tuple(self.loop.resting) + (0.0,) * len(watched)
        return replace(
            self,
            targets=self.controlled,
            inputs=(*self.inputs, *watched),
            disturbances=self.disturbances + len(watched),
            plant=replace(self.plant, nominal=nominal, settings=None, input_sizes=input_sizes, family=family),
            loop=replace(self.loop, resting=resting, measured=()),
        )

    @property
    def loop_model(self) -> LinearModel:
        """The nominal model from the inputs that a controller moves to what it reads, with the links' delay."""
        assert self.plant.nominal
        A, B, C, D = self.plant.nominal.matrices
        return delayed(LinearModel(A, B[:, : len(self.moved)], C, D[:, : len(self.moved)]), self.links.link_delay)

    @property
    def turns(self) -> Floats:
        """A whole turn of each target, or 0 if it is no angle."""
        return np.array([(self.plant.angles or {}).get(name, 0.0) for name in self.targets], dtype=float)

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns of a history."""
        return self.targets + self.inputs


@inlined
def limited(actuators: Actuators, i: int, wanted: float, held: float) -> float:
    moved = min(max(wanted, held - actuators.rate[i]), held + actuators.rate[i])
    return min(max(moved, actuators.low[i]), actuators.high[i])
