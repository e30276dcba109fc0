"""The one protocol that every environment implements: a compiled plant, a queue, a log, or a user's SimPy model.

An environment has named outputs and inputs, processes on the run's SimPy clock, and metrics of its own. It comes in
three stages: its settings, the checked `Simulator` that they open, and a `Simulation` for each run.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import simpy

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Typed
from simkit.interfaces.context import Context
from simkit.interfaces.metrics import Metric
from simkit.interfaces.ports import Issued
from simkit.interfaces.segments import Segments
from simkit.interfaces.streams import Streams

CHUNK_TICKS = 8192  # ticks that one compiled call advances
MARKED_EVENTS = 200

# Arrays with a row for each tick: `signals`, what is true as `truth/<diagnostic>`, and whatever the oracle needs.
Truth = dict[str, np.ndarray]
Line = tuple[Floats, Floats]  # x and y, for a figure


@dataclass(frozen=True)
class Timing:
    """What a scenario tells its environment. For a log, `steps` is 0 unless the user cuts it short."""

    dt: float
    steps: int
    folder: Path = Path()
    closed: bool = False  # a controller chooses the inputs
    dt_given: bool = False
    runs_programs: bool = False  # a plant that is native code may be loaded


@dataclass
class Replication:
    """One run's random streams, its scored ticks, its clock in seconds, and the events that the report marks."""

    streams: Streams
    segments: Segments | None = None  # None if nothing is scored
    clock: simpy.Environment = field(default_factory=simpy.Environment)
    events: list[tuple[int, str]] = field(default_factory=list)

    def mark(self, label: str, tick: int) -> None:
        if len(self.events) < MARKED_EVENTS:
            self.events.append((tick, label))


class PlantFailure(ArithmeticError):
    """A plant's state has stopped being finite, so no agent can finish this run."""


class Simulation(ABC):
    """An environment in motion. Its chunks are asked for in order.

    One that a controller can run is also a `core.simulation.driven.DrivenSimulation`.
    """

    @abstractmethod
    def truth(self, start: int, stop: int) -> Truth:
        """These ticks in open loop."""


class Simulator(ABC):
    """An environment that has been checked and is ready to run."""

    context: Context
    steps: int
    chunk_ticks = CHUNK_TICKS
    recorded = False
    controllable = False
    compiled = True
    has_oracle = False
    knows_parameters = False  # the true weights of a regression
    resolved: Mapping[str, object] = {}  # settings to store in place of those given, so that they work from anywhere
    usual_outputs: Sequence[float] = ()  # the set points, if a scenario gives none
    quality: tuple[str, ...] = ()  # what was read, skipped and assumed
    digest: str | None = None  # of the data that was read

    # The rest is for closed loops.
    kind: str | None = None  # of report, if it is not that of any control loop
    metrics: Mapping[str, Metric] = {}  # its own. The first is what a scenario ranks by, unless it says otherwise
    windowed_metrics: Sequence[str] = ()  # those of them that it also gives for a named window
    headline_metrics: Sequence[str] = ()  # those that the table of ranks shows; by default all
    names_metrics_late = False  # a user's model names its metrics only at the end of a run
    extra_signals: Sequence[str] = ()  # that no agent sees, and that traces and metrics have
    histograms: Mapping[str, int] = {}  # the bins of each that is summed over all runs
    totals: Mapping[str, tuple[int, ...]] = {}  # the shapes of other such sums, which the summary describes
    drawn_signals: Collection[str] | None = None  # those whose first run is kept for the report; by default all
    agent_defaults: Mapping[str, object] = {}  # what it knows of the keys that an agent may leave out
    fills_up = False  # it starts empty, so a closed loop has a warm-up too

    @abstractmethod
    def start(self, replication: Replication) -> Simulation: ...

    def first_tenth(self) -> int:
        """The default warm-up."""
        return self.steps // 10

    def hints(self, warmup: int) -> list[str]:
        """What the user might change to get more from this environment. `warmup` is that of its own metrics."""
        return []

    def oracle(self, truth: Truth, origins: int, horizons: Ints, target: int) -> Issued:
        """The forecasts of one who knows the truth. The truth runs on to the longest horizon."""
        raise NotImplementedError

    def histogram_line(self, name: str, counts: Floats) -> Line:
        """What a figure shows of one of its histograms."""
        raise NotImplementedError

    def describe_totals(self, name: str, sums: Floats) -> Mapping[str, object]:
        """What the summary says of one of its totals, over an agent's finished runs."""
        raise NotImplementedError


class Environment(Typed):
    is_program: ClassVar[bool] = False  # it is native code, which only a run may load

    @property
    def sets_length(self) -> bool:
        """Whether its data decide how long a run is."""
        return False

    def usual_dt(self, folder: Path) -> float:
        """For a scenario that gives none."""
        return 1.0

    def as_controller(self, forecaster: Typed) -> Mapping[str, object] | None:
        """The settings by which a bare forecaster competes with controllers here, if there is a usual way."""
        return None

    def is_judged_by(self, metric: str | None) -> bool:
        """Whether this metric asks for a closed loop, even if every agent is a forecaster."""
        return False

    @abstractmethod
    def open(self, timing: Timing) -> Simulator: ...


def check_names(names: list[str], key: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"uses the name {name} twice; each signal needs its own.", key)
