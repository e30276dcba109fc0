"""The study of forecasters: all watch one path, and are scored on the same targets."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.errors import InputError
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.open_loop import Observed, open_loop
from simkit.interfaces.environment import PlantFailure, Replication
from simkit.interfaces.metrics import Cell
from simkit.interfaces.ports import Issued
from simkit.studies.evaluation.parameters import NamedTally, ParameterTally, TrueParameters
from simkit.studies.evaluation.tally import FORECAST_SUMS, PIT_BINS, ForecastTally
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.forecast_details import ForecastDetails
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study

PARAMETER_STRIDES = 8  # estimates are compared with the truth at every eighth note
_TRUTH = "truth/"


class Forecasting(Study):
    kind, default_metric, roles = "forecasting", "crps", ("forecaster", "oracle")

    def prepare(self) -> None:
        asked = list(dict.fromkeys(self.scenario.horizons))
        self.horizons = np.array(sorted(asked), dtype=np.int64)
        self.places = np.searchsorted(self.horizons, asked)
        if self.horizons[-1] >= self.steps:
            raise InputError(
                f"reaches {self.horizons[-1]} ticks ahead, and there are only {self.steps}; lower it.", "horizons"
            )
        self.cells = [
            Cell(metric, signal, horizon, window)
            for window in self.segments.windows
            for signal in self.context.targets
            for horizon in asked
            for metric in FORECAST_SUMS[1:]
        ]
        self.knows_parameters = self.simulator.knows_parameters
        measured = (self.context.plant or {}).get("outputs", {}).values()
        self.states = sorted(self.context.states, key=lambda name: name in measured)
        self.cells += [Cell("state_rmse", name) for name in self.states]
        if self.knows_parameters or self.states:
            self.cells.append(Cell("parameter_rmse", self.context.targets[0]))
        for name, settings in self.scenario.agents.items():
            if name not in self.oracles:
                self.keep(name, Agent, settings)

    @property
    def scored_outputs(self) -> tuple[str, ...]:
        return self.context.targets

    def default_warmup(self) -> int:
        return self.simulator.first_tenth()

    def replicate(self, number: int, details: Details | None = None) -> Outcome:
        losses = len(self.context.targets), self.segments.count, len(FORECAST_SUMS)
        outcome = self.new_outcome(losses=losses, pit=(PIT_BINS,), cost=())
        replication, entrants = self.replication(number), {}
        tally = ForecastTally(self.segments, self.horizons, len(self.names), len(self.context.targets))
        watcher = details and ForecastDetails(details, self.warmup, self.steps, self.horizons, int(self.places[0]))
        for index, name in enumerate(self.names):
            with self.attempt(outcome, index, number):
                agent = (
                    None if name in self.oracles else self.fresh(name, Agent, self.scenario.agents[name], not details)
                )
                entrants[index] = _Entrant(self, index, agent, tally, watcher)
        for observed in self._observed(outcome, number, replication):
            stride = self.stride * (1 if details else PARAMETER_STRIDES)
            noted = np.arange(
                -observed.start % stride,
                observed.stop - observed.start if details or self.knows_parameters or self.states else 0,
                stride,
            )
            actual = observed.truth["signals"][:, : len(self.context.targets)].T.copy()
            ticks = observed.start + noted
            known = {
                name.removeprefix(_TRUTH): own[noted] for name, own in observed.truth.items() if name.startswith(_TRUTH)
            }
            truth = TrueParameters.of(known, (ticks >= self.warmup) & (ticks % (PARAMETER_STRIDES * self.stride) == 0))
            for index, entrant in entrants.items():
                if not outcome.failed[index, 0]:
                    with self.attempt(outcome, index, number):
                        entrant.advance(observed, actual, noted, truth, known)
            if details:
                details.trace(
                    "signal", "", self.context.targets[0], observed.start, actual[0, : observed.stop - observed.start]
                )
                details.notes("", known, ticks, np.array(list(known.values())).T)
        self._score(outcome, tally, [own for own in entrants.values() if not outcome.failed[own.index, 0]], details)
        if details and watcher:
            self.mark_events(details, replication.events)
            watcher.finish()
        return outcome

    def _observed(self, outcome: Outcome, number: int, replication: Replication) -> Iterator[Observed]:
        try:
            simulation, sensor = self.simulator.start(replication), self.scenario.sensor
            yield from open_loop(self.simulator, simulation, replication, sensor, self.horizons[-1], self.chunk_ticks)
        except PlantFailure as error:
            outcome.failed[:] = True
            outcome.errors |= dict.fromkeys(self.names, f"Replication {number}: {error}.")

    def _score(
        self, outcome: Outcome, tally: ForecastTally, finished: list["_Entrant"], details: Details | None
    ) -> None:
        sums = tally.sums.take(self.places, 2)  # (agents, targets, horizons, segments, FORECAST_SUMS)
        totals = np.stack([np.einsum("ashtm->ashm", sums[..., own, :]) for own in self.segments.windows.values()], 1)
        with np.errstate(invalid="ignore"):
            scores = (totals[..., 1:] / totals[..., :1]).reshape(len(sums), -1)
        for entrant in finished:
            index, own = entrant.index, outcome.scores[entrant.index, :, 0]
            if not (count := totals.item(index, 0, 0, 0, 0)):
                raise InputError(
                    f"leaves no value of {self.context.targets[0]} to score; lower it, or check the log.", "warmup"
                )
            own[: scores.shape[1]] = scores[index]
            if self.states:
                errors = [entrant.named.mean("state/", name) for name in self.states]
                own[scores.shape[1] :] = [*errors, entrant.named.mean("parameter/")]
            if entrant.parameters.count:
                own[-1] = entrant.parameters.total / entrant.parameters.count
            outcome.curves["losses"][index] = sums[index, :, 0]
            outcome.curves["pit"][index] = tally.pit[index, 0, self.places[0]]
            outcome.curves["cost"][index] = 0.0 if details else entrant.seconds / self.steps  # the first run loads code
            if details:
                details.facts["scored"], details.trained[entrant.name] = int(count), entrant.agent
                for cell, (_, signal, place, metric) in enumerate(np.ndindex(totals[index, ..., 1:].shape)):
                    series = sums[index, signal, place]
                    self.note_batches(details, index, cell, series[:, 1 + metric], series[:, 0])

    def draw_curves(self, outcome: Outcome, details: Details, verdict: Verdict) -> None:
        loss = self.rank_by if self.rank_by in ("rmse", "mae", "log_score") else "crps"
        weights = verdict.weights_of(loss, self.context.targets)
        for index, name in enumerate(self.names):
            runs = int((~outcome.failed[index]).sum())
            if not runs:
                continue
            losses = weights @ outcome.curves["losses"][index, :, :, FORECAST_SUMS.index(loss)]
            details.line("cumulative", name, loss, self.segments.edges, np.append(0, losses.cumsum()) / runs)
            histogram = outcome.curves["pit"][index]
            shares = np.append(0, histogram.cumsum()) / histogram.sum()
            details.line("calibration", name, "", np.linspace(0, 1, PIT_BINS + 1), shares)
            if runs > 1 and name not in self.oracles:
                details.line("cost", name, "", [0], [outcome.curves["cost"][index] / (runs - 1)])


class _Entrant:
    """One agent in one replication. The oracle is the entrant without an agent."""

    def __init__(self, study: Forecasting, index: int, agent: Agent | None, tally: ForecastTally, watcher: Any) -> None:
        self.study, self.index, self.name = study, index, study.names[index]
        self.agent, self.tally, self.watcher = agent, tally, watcher
        self.parameters, self.named = ParameterTally(), NamedTally()
        self.seconds = 0.0

    def _forecasts(self, observed: Observed, noted: Ints) -> tuple[list[tuple[Issued, Floats]], Floats]:
        study, origins = self.study, observed.stop - observed.start
        if self.agent:
            return self.agent.advance(observed.chunk, study.horizons, noted)
        floor = np.full((origins, study.horizons.size), 0.0 if study.context.nonnegative else -np.inf)
        issued = [
            study.simulator.oracle(observed.truth, origins, study.horizons, i)
            for i in range(len(study.context.targets))
        ]
        return [(own, floor) for own in issued], np.empty((noted.size, 0))

    def advance(
        self, observed: Observed, actual: Floats, noted: Ints, truth: TrueParameters, known: dict[str, Floats]
    ) -> None:
        began = time.perf_counter()
        forecasts, notes = self._forecasts(observed, noted)
        self.seconds += time.perf_counter() - began
        for target, (issued, floor) in enumerate(forecasts):
            signal, own = self.study.context.targets[target], actual[target]
            if turn := (self.study.context.angles or {}).get(signal):
                outcomes = own[np.arange(len(floor))[:, None] + self.study.horizons]
                issued.mean[:] -= turn * np.rint((issued.mean - outcomes[..., None]) / turn)
            self.tally.add(issued, observed.start, own, floor, self.index, target)
            if self.watcher:
                self.watcher.add(self.name, signal, issued, observed.start, own, floor)
        if self.agent and noted.size:
            names = self.agent.forecaster().diagnostic_names
            if self.watcher:
                self.watcher.details.notes(self.name, names, observed.start + noted, notes)
            if self.study.knows_parameters:
                self.parameters.add(names, notes, truth)
            elif self.study.states:
                self.named.add(names, notes, known, truth.scored)
