"""A scenario that has been checked against its environment, and can run any replication."""

import copy
import dataclasses
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from simkit.compiling.blocks import Parts, all_arrays, nested, state_arrays
from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import ticks
from simkit.interfaces.context import DEFAULT_MAX_DELAY
from simkit.interfaces.environment import Replication, Simulator
from simkit.interfaces.metrics import METRICS, Cell, Pooling
from simkit.interfaces.segments import Segments
from simkit.interfaces.streams import Streams
from simkit.studies.evaluation.intervals import SHORTEST_BATCH, batch_samples
from simkit.studies.evaluation.requirements import Requirement
from simkit.studies.evaluation.runaway import Runaway
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.records import Details, Outcome
from simkit.studies.scenario import DEFAULT_REPLICATIONS, Scenario

NOTES = 400  # how many times in a run an agent's diagnostics are taken


class Study(ABC):
    kind: str
    default_metric: str
    roles: tuple[str, ...]
    unused_keys: tuple[str, ...] = ("actuator", "setpoint", "manual", "preview", "diverged_above")
    cells: list[Cell]

    def __init__(self, scenario: Scenario, simulator: Simulator) -> None:
        self.scenario, self.simulator, self.names = scenario, simulator, list(scenario.agents)
        self.oracles = {name for name, agent in scenario.agents.items() if agent.role == "oracle"}
        self.steps, self.chunk_ticks, self.stride = simulator.steps, simulator.chunk_ticks, -(-simulator.steps // NOTES)
        self.rank_by = scenario.rank_by or self.default_metric
        self.replications = scenario.replications or (1 if simulator.recorded else DEFAULT_REPLICATIONS)
        if simulator.recorded:
            self.replications = 1  # repeats of one log would be counted as new evidence
        self._check_roles()
        dt = simulator.context.dt
        for key, signals in (("sensor", simulator.context.targets), ("actuator", simulator.context.inputs)):
            with under(key):
                getattr(scenario, key).check(signals, dt)
        late = scenario.sensor.longest_delay(dt)
        max_delay = max(DEFAULT_MAX_DELAY, late, scenario.actuator.longest_delay(dt))
        self.context = dataclasses.replace(
            simulator.context, model=scenario.model, max_delay=max_delay, delayed=late > 0
        )
        if self.context.time.origin is None:
            timed = scenario.dt is not None or scenario.duration is not None or bool(self.context.service)
            self.context = dataclasses.replace(self.context, time=TimeBase(dt, timed=timed))
        self.warmup = self.default_warmup() if scenario.warmup is None else scenario.warmup
        if self.warmup >= self.steps:
            raise InputError(
                f"is {self.warmup}, which leaves none of the {self.steps} ticks to score; lower it.", "warmup"
            )
        self.segments = Segments.cut(self.warmup, self.steps, self._windows())
        self.templates: dict[str, Any] = {}
        self.compiled, self._agent_bytes = simulator.compiled, 0
        self._spares: dict[tuple[int, str], Any] = {}
        self.prepare()
        self.rank_on = self._ranked_outputs()
        self._check_judging()

    def default_warmup(self) -> int:
        return self.steps // 10

    @abstractmethod
    def prepare(self) -> None:
        """Set `cells`, and `keep` an agent of each name, which checks its settings."""

    @abstractmethod
    def replicate(self, number: int, details: Details | None = None) -> Outcome: ...

    def usual_baseline(self) -> str | None:
        return next((name for name, agent in self.scenario.agents.items() if agent.type == "persistence"), None)

    def described(self, name: str, trained: Any) -> dict[str, Any]:
        """What the summary says of an agent beside its scores."""
        return {}

    def draw_curves(self, outcome: Outcome, details: Details, verdict: Verdict) -> None:  # noqa: B027
        """Add the lines that come from all replications."""

    def _check_roles(self) -> None:
        for name, agent in self.scenario.agents.items():
            if agent.role not in self.roles or (agent.role == "oracle" and not self.simulator.has_oracle):
                reason = "needs a simulated truth" if agent.role == "oracle" else f"is a {agent.role}"
                raise InputError(f"{reason}, and this scenario compares {self.roles[0]}s; remove it.", "agents", name)
        if len(self.oracles) == len(self.names):
            raise InputError("has only an oracle, which is never ranked; add another agent.", "agents")
        for key in self.unused_keys:
            if getattr(self.scenario, key) != Scenario.model_fields[key].default:
                raise InputError(f"has no effect in a scenario that compares {self.roles[0]}s; remove it.", key)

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

    @property
    def scored_outputs(self) -> tuple[str, ...]:
        """Those that have scores of their own."""
        return ()

    def _ranked_outputs(self) -> list[str]:
        """Those that count in the ranking, or none if there is no choice among outputs."""
        outputs = self.scored_outputs
        chosen = self.scenario.rank_on
        is_by_output = self.rank_by in METRICS and METRICS[self.rank_by].pooling is not Pooling.NONE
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
            raise InputError(f"is {metric!r}, which is not measured here; {suggest(metric, known)}")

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
        scenario = self.scenario
        with under("rank_by"):
            self._check_measured(self.rank_by, window="")
        for place, requirement in enumerate(scenario.requirements):
            with under("requirements", place):
                self._check_requirement(requirement)
        if scenario.baseline not in (None, *self.names):
            raise InputError(f"is not an agent; {suggest(scenario.baseline, self.names)}", "baseline")
        self.check_memory(2 * 8 * len(self.names) * len(self.cells) * self.replications, "replications")

    def check_memory(self, size: float, *key: str) -> None:
        if size > limits.MEMORY_BYTES:
            needed, limit = size / 1024**3, limits.MEMORY_BYTES // 1024**3
            raise InputError(
                f"would need about {needed:,.0f} GB of memory, and the limit is {limit}; ask for less.", *key
            )

    def keep(self, name: str, build: Callable[[Any, Any], Any], settings: Any) -> Any:
        """Build an agent once. If it is compiled, each run takes a copy, which is quicker than building."""
        with under("agents", name):
            agent = build(settings, self.context)
        if agent.compiled:
            self._agent_bytes += sum(array.nbytes for _, array in state_arrays(agent.loop.state))
            self.templates[name] = agent
        self.compiled &= agent.compiled
        self.check_memory(3 * self._agent_bytes, "agents", name)
        return agent

    @property
    def parts(self) -> list[Parts]:
        """The compiled agents' blocks, in the order in which they run."""
        return [agent.loop.state.agents for agent in self.templates.values()]

    def fresh(self, name: str, build: Callable[[Any, Any], Any], settings: Any, reuse: bool = False) -> Any:
        """An agent that has learned nothing. With `reuse`, it may be this thread's last one, wiped in place."""
        if name not in self.templates:
            return build(settings, self.context)
        if not reuse:
            return copy.deepcopy(self.templates[name])
        key = threading.get_ident(), name
        agent, pairs = self._spares.get(key, (None, None))
        if pairs is None:
            agent = copy.deepcopy(self.templates[name])
            if not any(hasattr(block, "structure") for block in nested(agent.loop)):  # whose arrays change in size
                self._spares[key] = agent, list(zip(_changing(agent), _changing(self.templates[name])))
        for array, blank in pairs or ():
            array[...] = blank
        return agent

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spares": {}}

    def replication(self, number: int) -> Replication:
        return Replication(Streams(self.scenario.seed, number))

    def new_outcome(self, **curves: tuple[int, ...]) -> Outcome:
        agents, curves = len(self.names), {**curves, "runaways": ()}
        sums: dict[str, Floats] = {name: np.zeros((agents, *shape)) for name, shape in curves.items()}
        return Outcome(np.full((agents, len(self.cells), 1), np.nan), np.zeros((agents, 1), bool), {}, sums)

    @contextmanager
    def attempt(self, outcome: Outcome, agent: int, number: int) -> Iterator[None]:
        """An agent that raises has failed this run, and the others go on."""
        try:
            yield
        except (MemoryError, KeyboardInterrupt):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno is not None:  # a full disk is not the agent's fault
                raise
            outcome.failed[agent] = True
            reason = f"{type(error).__name__}: {error}"
            if isinstance(error, Runaway):
                outcome.curves["runaways"][agent] = 1
                reason = f"it ran away at {self.context.time.moment_text(error.tick)}; {error}."
            outcome.errors[self.names[agent]] = f"Replication {number}: {reason}"[:500]

    def note_batches(self, details: Details | None, agent: int, cell: int, totals: Floats, counts: Floats) -> None:
        """With only one replication, keep a cell's batch means. The arguments run over all segments."""
        if details and self.replications == 1:
            window = self.segments.windows[self.cells[cell].window]
            samples = batch_samples(totals[window], counts[window], SHORTEST_BATCH * max(self.cells[cell].horizon, 1))
            batches = details.batches.setdefault(cell, np.full((len(self.names), samples.size), np.nan))
            batches[agent] = samples if samples.size == batches.shape[1] else np.nan

    def mark_events(self, details: Details, events: Sequence[tuple[int, str]]) -> None:
        for tick, label in events:
            if tick < self.steps:
                details.line("event", "", label, [tick], [0])


def _changing(agent: Any) -> list[np.ndarray]:
    """A controller keeps commands on their way, and more, in arrays that are not saved."""
    loop = agent.loop.state
    saved = [array for _, array in state_arrays(loop)] + list(loop.in_flight)
    return [array for array in (all_arrays(loop) if agent.settings.role == "controller" else saved) if array.size]
