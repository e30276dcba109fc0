"""A scenario that has been checked against its environment, and can run any replication."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import ticks
from simkit.core.config.user_code import describe_error
from simkit.core.simulation.streaming import Streaming
from simkit.interfaces.context import DEFAULT_MAX_DELAY, Context
from simkit.interfaces.environment import Replication, Simulator
from simkit.interfaces.metrics import METRICS, Cell, Metric, Pooling
from simkit.interfaces.segments import WHOLE, Segments
from simkit.interfaces.streams import Streams
from simkit.studies.agent_pool import AgentPool
from simkit.studies.custom_metrics import CustomMetrics, MetricError
from simkit.studies.evaluation.intervals import SHORTEST_BATCH, batch_samples
from simkit.studies.evaluation.requirements import Requirement
from simkit.studies.evaluation.runaway import Runaway
from simkit.studies.evaluation.summary import ControllerSummary
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.recorder import Recorder
from simkit.studies.records import Details, Outcome
from simkit.studies.scenario import DEFAULT_REPLICATIONS, Scenario

if TYPE_CHECKING:
    import pandas as pd

NOTES = 400  # how many times in a run an agent's diagnostics are taken
BYTES_A_NUMBER = 8


@dataclass(frozen=True)
class Trial:
    """One replication, as some of the agents play it."""

    number: int
    recorders: Mapping[int, Recorder]  # by the index of each agent that plays
    outcome: Outcome
    details: Details | None = None
    reuses_agents: bool = False  # no agent is kept afterwards, so the last run's may be wiped and used again


class Study(ABC):
    """Each role of agent has its own kind. The first of `roles` is the one that it compares."""

    kind: str
    default_metric: str
    headline_metrics: tuple[str, ...]  # of its standard ones, those that the table of ranks shows
    roles: tuple[str, ...]
    unused_keys: tuple[str, ...] = ("actuator", "setpoint", "manual", "preview", "diverged_above")
    closes_loop = False
    standard_cells: list[Cell]  # the scores that come with the role
    curve_shapes: Mapping[str, tuple[int, ...]] = {}  # of what is summed over the runs, for each agent

    def __init__(self, scenario: Scenario, simulator: Simulator) -> None:
        self.scenario = scenario
        self.simulator = simulator
        self.agents = scenario.competitors()
        self.names = list(self.agents)
        self.oracles = {name for name, agent in self.agents.items() if agent.is_oracle}
        self.steps = simulator.steps
        self.chunk_ticks = simulator.chunk_ticks
        self.stride = math.ceil(simulator.steps / NOTES)
        # Repeats of one log would be counted as new evidence.
        self.replications = 1 if simulator.recorded else scenario.replications or DEFAULT_REPLICATIONS
        environment = simulator if self.closes_loop else None
        usual_metric = next(iter(environment.metrics if environment else ()), self.default_metric)
        self.rank_by = scenario.rank_by or usual_metric
        self._check_roles()
        self.context = self._context()
        self.warmup = self._warmup()
        self.segments = Segments.cut(self.warmup, self.steps, self._windows())
        self.pool: AgentPool[Any] = AgentPool(self.build, scenario.seed)  # each kind declares its agents' class
        self.prepare()
        self.custom = CustomMetrics(
            scenario.metrics,
            environment,
            signals=self.traced_signals(),
            standard=self.standard_cells,
            segments=self.segments,
        )
        self.rank_on = self._ranked_outputs()
        if scenario.baseline not in (None, *self.names):
            raise InputError(f"is not an agent; {suggest(scenario.baseline, self.names)}", "baseline")
        if not self.custom.awaits_names:
            self._check_judging()

    # What each kind of study supplies.

    @abstractmethod
    def prepare(self) -> None:
        """Set `standard_cells`, and `keep` each agent, which checks its settings."""

    def build(self, name: str) -> Streaming:
        """A new agent of this name, for `pool`."""
        raise NotImplementedError

    @abstractmethod
    def play(self, trial: Trial) -> None:
        """Run a replication. Put the standard scores into its outcome, and the signals into its recorders."""

    @abstractmethod
    def traced_signals(self) -> list[str]:
        """The signals that a recorder is given, and that a scenario's metrics may use."""

    @property
    def scored_outputs(self) -> tuple[str, ...]:
        """Those that have scores of their own."""
        return ()

    def default_warmup(self) -> int:
        return self.simulator.first_tenth()

    def hints(self) -> list[str]:
        """What the user might change to get more from this study."""
        return self.simulator.hints(self.warmup if self.closes_loop else 0)

    def usual_baseline(self) -> str | None:
        return next((name for name, agent in self.agents.items() if agent.type == "persistence"), None)

    def described(self, name: str, trained: Streaming | None) -> ControllerSummary:
        """What the summary says of an agent beside its scores."""
        return {}

    def draw_curves(self, outcome: Outcome, details: Details, verdict: Verdict) -> None:  # noqa: B027
        """Add the lines that come from all replications."""

    # Running.

    @property
    def cells(self) -> list[Cell]:
        return self.standard_cells + self.custom.cells

    @property
    def metrics(self) -> dict[str, Metric]:
        return METRICS | self.custom.definitions()

    @property
    def compiled(self) -> bool:
        """Whether a run calls none of the user's Python, which may not be safe on threads."""
        return self.simulator.compiled and self.pool.compiled and not self.custom.of_trace

    @property
    def parts(self) -> list[Parts]:
        return self.pool.parts

    def shown_metrics(self) -> list[str]:
        """Those that the table of ranks shows. A role's own say little where something else is what counts."""
        defined = list(self.custom.defined)
        of_environment = list(self.simulator.headline_metrics or self.custom.of_environment)
        measured = {cell.metric for cell in self.cells}
        if self.rank_by in self.custom.definitions():
            shown = [*defined, *of_environment, self.default_metric]
        else:
            shown = [*defined, *self.headline_metrics, *of_environment]
        return [name for name in dict.fromkeys([self.rank_by, *shown]) if name in measured]

    def replicate(self, number: int, details: Details | None = None) -> Outcome:
        recorders = {index: self.custom.recorder() for index in range(len(self.names))}
        trial = Trial(number, recorders, self.new_outcome(), details, reuses_agents=details is None)
        self.play(trial)
        return self.score(trial)

    def score(self, trial: Trial) -> Outcome:
        """Complete the outcome of a trial that has been played."""
        if self.custom.awaits_names:
            self._learn_metric_names(trial)
        if self.custom.cells:
            self._add_custom_scores(trial)
        return trial.outcome

    def trace(self, name: str, number: int) -> "pd.DataFrame":
        """Play one agent's run again, and keep every tick. The trace of a run that failed ends there."""
        if name not in self.names:
            raise InputError(f"There is no agent {name}; {suggest(name, self.names)}")
        if not isinstance(number, int | np.integer) or not 0 <= number < self.replications:
            raise InputError(f"The replication is {number!r}; it must be from 0 to {self.replications - 1}.")
        self.check_memory(4 * BYTES_A_NUMBER * self.steps * len(self.traced_signals()), "steps")
        recorder = Recorder(self.segments, formulas={}, keeps_trace=True, keeps_estimates=True)
        trial = Trial(int(number), {self.names.index(name): recorder}, self.new_outcome())
        self.play(trial)
        trace = recorder.trace()
        trace.attrs["error"] = trial.outcome.errors.get(name)
        return trace

    def _learn_metric_names(self, trial: Trial) -> None:
        names = [name for recorder in trial.recorders.values() for name in recorder.reported.get(WHOLE, {})]
        if trial.outcome.failed.all():  # so take the scenario's word, and let the verdict tell of the failures
            asked = [self.rank_by, *(requirement.metric for requirement in self.scenario.requirements)]
            asked += [name for formula in self.custom.of_metrics.values() for name in formula.names]
            standard = {cell.metric for cell in self.standard_cells}
            names = [name for name in [*asked, *self.custom.defined] if name not in standard]
        self.custom.learn_names(names)
        self._check_judging()

    def _add_custom_scores(self, trial: Trial) -> None:
        outcome = trial.outcome
        standard = outcome.scores
        outcome.scores = np.concatenate([standard, np.full((len(self.names), len(self.custom.cells), 1), np.nan)], 1)
        first = len(self.standard_cells)
        for index, recorder in trial.recorders.items():
            if outcome.failed[index, 0]:
                continue
            with self.attempt(trial, index):
                outcome.scores[index, first:, 0] = self.custom.values(recorder, standard[index, :, 0].tolist())
            if outcome.failed[index, 0]:
                outcome.scores[index] = np.nan
            for place, cell in enumerate(self.custom.cells, first):
                if cell.metric in recorder.totals:
                    self.note_batches(
                        trial, index, place, cell, recorder.totals[cell.metric], recorder.counts[cell.metric]
                    )

    def keep(self, name: str) -> None:
        with under("agents", name):
            self.pool.add(name)
        self.check_memory(3 * self.pool.bytes, "agents", name)

    def replication(self, number: int) -> Replication:
        return Replication(Streams(self.scenario.seed, number), self.segments)

    def new_outcome(self) -> Outcome:
        agents = len(self.names)
        shapes = {**self.curve_shapes, "runaways": ()}
        return Outcome(
            scores=np.full((agents, len(self.standard_cells), 1), np.nan),
            failed=np.zeros((agents, 1), bool),
            curves={name: np.zeros((agents, *shape)) for name, shape in shapes.items()},
        )

    @contextmanager
    def attempt(self, trial: Trial, agent: int) -> Iterator[None]:
        """An agent that raises has failed this run, and the others go on."""
        try:
            yield
        except (MemoryError, MetricError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno is not None:  # a full disk is not the agent's fault
                raise
            trial.outcome.failed[agent] = True
            reason = describe_error(error)
            if isinstance(error, Runaway):
                trial.outcome.curves["runaways"][agent] = 1
                reason = f"it ran away at {self.context.time.moment_text(error.tick)}; {error}."
            trial.outcome.errors[self.names[agent]] = f"Replication {trial.number}: {reason}"

    def note_batches(self, trial: Trial, agent: int, place: int, cell: Cell, totals: Floats, counts: Floats) -> None:
        """With only one replication, keep the batch means of the cell at this place. The sums are of all segments."""
        if not trial.details or self.replications > 1:
            return
        window = self.segments.windows[cell.window]
        samples = batch_samples(totals[window], counts[window], SHORTEST_BATCH * max(cell.horizon, 1))
        batches = trial.details.batches.setdefault(place, np.full((len(self.names), samples.size), np.nan))
        batches[agent] = samples if samples.size == batches.shape[1] else np.nan

    def mark_events(self, details: Details, events: Sequence[tuple[int, str]]) -> None:
        for tick, label in events:
            if tick < self.steps:
                details.line("event", "", label, [tick], [0])

    # Checking the scenario.

    def check_memory(self, size: float, *key: str) -> None:
        if size > limits.MEMORY_BYTES:
            needed = size / 1024**3
            limit = limits.MEMORY_BYTES // 1024**3
            raise InputError(
                f"would need about {needed:,.0f} GB of memory, and the limit is {limit}; ask for less.", *key
            )

    def _check_roles(self) -> None:
        compared = f"{self.roles[0]}s"
        for name, agent in self.agents.items():
            if agent.is_oracle and not self.simulator.has_oracle:
                raise InputError("needs a simulated truth, which this environment lacks; remove it.", "agents", name)
            if agent.role not in self.roles:
                reason = "knows only how to forecast" if agent.is_oracle else f"is a {agent.role}"
                raise InputError(f"{reason}, and this scenario compares {compared}; remove it.", "agents", name)
        if len(self.oracles) == len(self.names):
            raise InputError("has only an oracle, which is never ranked; add another agent.", "agents")
        for key in self.unused_keys:
            if getattr(self.scenario, key) != Scenario.model_fields[key].default:
                raise InputError(f"has no effect in a scenario that compares {compared}; remove it.", key)

    def _context(self) -> Context:
        scenario = self.scenario
        context = self.simulator.context
        with under("sensor"):
            scenario.sensor.check(context.targets, context.dt)
        with under("actuator"):
            scenario.actuator.check(context.inputs, context.dt)
        sensor_delay = scenario.sensor.longest_delay(context.dt)
        time = context.time
        if time.origin is None:
            timed = time.timed or scenario.dt is not None or scenario.duration is not None
            time = TimeBase(context.dt, timed=timed)
        return dataclasses.replace(
            context,
            model=scenario.model,
            time=time,
            links=dataclasses.replace(
                context.links,
                max_delay=max(DEFAULT_MAX_DELAY, sensor_delay, scenario.actuator.longest_delay(context.dt)),
                delayed=sensor_delay > 0,
            ),
        )

    def _warmup(self) -> int:
        warmup = self.default_warmup() if self.scenario.warmup is None else self.scenario.warmup
        if warmup >= self.steps:
            raise InputError(f"is {warmup}, which leaves none of the {self.steps} ticks to score; lower it.", "warmup")
        return warmup

    def _windows(self) -> dict[str, tuple[int, int]]:
        dt = self.context.dt
        windows = {name: (ticks(begin, dt), ticks(end, dt)) for name, (begin, end) in self.scenario.windows.items()}
        for name, (begin, end) in windows.items():
            if max(begin, self.warmup) >= min(end, self.steps):
                cure = "A bare number is in seconds; write `700 ticks` for ticks."
                raise InputError(
                    f"holds none of the scored ticks, {self.warmup} to {self.steps - 1}. {cure}", "windows", name
                )
        return windows

    def _ranked_outputs(self) -> list[str]:
        """Those that count in the ranking, or none if there is no choice among outputs."""
        outputs = self.scored_outputs
        chosen = self.scenario.rank_on
        is_standard = any(cell.metric == self.rank_by for cell in self.standard_cells)
        is_by_output = is_standard and METRICS[self.rank_by].pooling is not Pooling.NONE
        if chosen and not is_by_output:
            raise InputError(f"has no effect, since {self.rank_by} is not measured by output; remove it.", "rank_on")
        for place, name in enumerate(chosen or ()):
            if name not in outputs:
                raise InputError(f"is {name!r}, which is no scored output; {suggest(name, outputs)}", "rank_on", place)
        if len(outputs) < 2 or not is_by_output:
            return []
        return [name for name in outputs if name in (chosen or outputs)]

    def _check_measured(self, metric: str, window: str) -> None:
        known = [cell.metric for cell in self.cells if cell.window == window]
        if metric not in known:
            where = f"in the window {window}" if window else "here"
            raise InputError(f"is {metric!r}, which is not measured {where}; {suggest(metric, known)}")

    def _check_requirement(self, requirement: Requirement) -> None:
        if requirement.window not in self.segments.windows:
            raise InputError(f"is not a window; {suggest(requirement.window, self.scenario.windows)}", "window")
        with under("metric"):
            self._check_measured(requirement.metric, requirement.window)
        signals = [cell.signal for cell in self.cells if cell.metric == requirement.metric and cell.signal]
        if requirement.signal and requirement.signal not in signals:
            cure = suggest(requirement.signal, signals) if signals else "remove it."
            raise InputError(f"has no {requirement.metric} of its own; {cure}", "signal")

    def _check_judging(self) -> None:
        with under("rank_by"):
            self._check_measured(self.rank_by, WHOLE)
        for place, requirement in enumerate(self.scenario.requirements):
            with under("requirements", place):
                self._check_requirement(requirement)
        self.check_memory(2 * BYTES_A_NUMBER * len(self.names) * len(self.cells) * self.replications, "replications")
        if self.custom.of_trace:
            self.check_memory(4 * BYTES_A_NUMBER * self.steps * len(self.traced_signals()) * len(self.names), "metrics")
