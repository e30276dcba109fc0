"""The study of forecasters: all watch one path, and are scored on the same targets."""

import dataclasses
from collections.abc import Iterator
from typing import cast

import numpy as np

from simkit.compiling.fields import Ints
from simkit.core.config.errors import InputError
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.open_loop import Observed, open_loop
from simkit.interfaces.environment import PlantFailure, Replication
from simkit.interfaces.metrics import Cell
from simkit.interfaces.roles import ForecasterSettings
from simkit.studies.agent_pool import AgentPool
from simkit.studies.evaluation.parameters import TrueParameters
from simkit.studies.evaluation.tally import FORECAST_SUMS, PIT_BINS, ForecastTally
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.forecast_details import ForecastDetails
from simkit.studies.forecaster_run import FORECAST_COLUMNS, Answers, ForecasterRun
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study, Trial

PARAMETER_STRIDES = 8  # estimates are compared with the truth at every eighth note
_TRUTH = "truth/"


class Forecasting(Study):
    kind = "forecasting"
    pool: AgentPool[Agent]
    default_metric = "crps"
    headline_metrics = ("crps", "rmse", "mae", "log_score", "coverage_90", "parameter_rmse", "state_rmse")
    roles = ("forecaster", "oracle")

    def prepare(self) -> None:
        asked = list(dict.fromkeys(self.scenario.horizons))
        self.horizons = np.array(sorted(asked), dtype=np.int64)
        self.places = np.searchsorted(self.horizons, asked)  # of each horizon that was asked for, among those
        if self.horizons[-1] >= self.steps:
            raise InputError(
                f"reaches {self.horizons[-1]} ticks ahead, and there are only {self.steps}; lower it.", "horizons"
            )
        self.context = dataclasses.replace(self.context, horizon=int(self.horizons[-1]))
        self.standard_cells = [
            Cell(metric, signal, horizon, window)
            for window in self.segments.windows
            for signal in self.context.targets
            for horizon in asked
            for metric in FORECAST_SUMS[1:]
        ]
        measured = (self.context.plant.settings or {}).get("outputs", {}).values()
        self.states = sorted(self.context.plant.states, key=lambda name: name in measured)
        self.standard_cells += [Cell("state_rmse", name) for name in self.states]
        self.scores_estimates = self.simulator.knows_parameters or bool(self.states)
        if self.scores_estimates:
            self.standard_cells.append(Cell("parameter_rmse", self.context.targets[0]))
        self.curve_shapes = {
            "losses": (len(self.context.targets), self.segments.count, len(FORECAST_SUMS)),
            "pit": (PIT_BINS,),
            "cost": (),
        }
        for name in self.names:
            if name not in self.oracles:
                self.keep(name)

    def build(self, name: str) -> Agent:
        return Agent(cast(ForecasterSettings, self.agents[name]), self.context)

    @property
    def scored_outputs(self) -> tuple[str, ...]:
        return self.context.targets

    def traced_signals(self) -> list[str]:
        forecasts = [f"{name}_{column}" for name in self.context.targets for column in FORECAST_COLUMNS]
        return [*self.context.signals, *forecasts, *self.context.plant.states]

    def play(self, trial: Trial) -> None:
        details = trial.details
        replication = self.replication(trial.number)
        tally = ForecastTally(self.segments, self.horizons, len(self.names), len(self.context.targets))
        watcher = None
        if details:
            watcher = ForecastDetails(details, self.warmup, self.steps, self.horizons, int(self.places[0]))
        runs = {}
        for index, recorder in trial.recorders.items():
            name = self.names[index]
            with self.attempt(trial, index):
                agent = None if name in self.oracles else self.pool.fresh(name, trial.number, reuse=trial.reuses_agents)
                runs[index] = ForecasterRun(self, index, agent, tally, recorder, watcher)
        for observed in self._observed(trial, replication):
            answers = self._answers(trial, observed)
            for index, run in runs.items():
                if not trial.outcome.failed[index, 0]:
                    with self.attempt(trial, index):
                        run.advance(observed, answers)
            if details:
                self._draw_truth(details, observed, answers)
        self._score(trial, tally, [run for index, run in runs.items() if not trial.outcome.failed[index, 0]])
        if details and watcher:
            self.mark_events(details, replication.events)
            watcher.finish()

    def _observed(self, trial: Trial, replication: Replication) -> Iterator[Observed]:
        try:
            simulation = self.simulator.start(replication)
            sensor = self.scenario.sensor
            yield from open_loop(self.simulator, simulation, replication, sensor, self.horizons[-1], self.chunk_ticks)
        except PlantFailure as error:
            trial.outcome.failed[:] = True
            trial.outcome.errors |= dict.fromkeys(self.names, f"Replication {trial.number}: {error}.")

    def _noted_rows(self, trial: Trial, observed: Observed) -> Ints:
        """The rows of a chunk at which the agents' diagnostics are taken."""
        ticks = observed.stop - observed.start
        if any(recorder.keeps_estimates for recorder in trial.recorders.values()):
            return np.arange(ticks)
        if not trial.details and not self.scores_estimates:
            return np.arange(0)
        stride = self.stride if trial.details else self.stride * PARAMETER_STRIDES
        return np.arange(-observed.start % stride, ticks, stride)

    def _answers(self, trial: Trial, observed: Observed) -> Answers:
        noted = self._noted_rows(trial, observed)
        ticks = observed.start + noted
        hidden = {
            name.removeprefix(_TRUTH): values[noted]
            for name, values in observed.truth.items()
            if name.startswith(_TRUTH)
        }
        is_scored = (ticks >= self.warmup) & (ticks % (PARAMETER_STRIDES * self.stride) == 0)
        return Answers(
            actual=observed.truth["signals"][:, : len(self.context.targets)].T.copy(),
            noted=noted,
            hidden=hidden,
            parameters=TrueParameters.of(hidden, is_scored),
        )

    def _draw_truth(self, details: Details, observed: Observed, answers: Answers) -> None:
        for target, values in zip(self.context.targets, answers.actual):
            details.trace("signal", "", target, observed.start, values[: observed.stop - observed.start])
        details.notes("", answers.hidden, observed.start + answers.noted, np.array(list(answers.hidden.values())).T)

    def _score(self, trial: Trial, tally: ForecastTally, finished: list[ForecasterRun]) -> None:
        outcome = trial.outcome
        sums = tally.sums.take(self.places, 2)  # (agents, targets, horizons, segments, FORECAST_SUMS)
        by_window = [np.einsum("ashtm->ashm", sums[..., window, :]) for window in self.segments.windows.values()]
        totals = np.stack(by_window, axis=1)  # in the order of the cells, each group led by its count
        with np.errstate(invalid="ignore"):
            means = (totals[..., 1:] / totals[..., :1]).reshape(len(sums), -1)
        for run in finished:
            index = run.index
            count = totals.item(index, 0, 0, 0, 0)
            if not count:
                target = self.context.targets[0]
                raise InputError(f"leaves no value of {target} to score; lower it, or check the log.", "warmup")
            scores = outcome.scores[index, :, 0]
            scores[: means.shape[1]] = means[index]
            if self.scores_estimates:
                scores[means.shape[1] :] = run.estimate_errors()
            outcome.curves["losses"][index] = sums[index, :, 0]
            outcome.curves["pit"][index] = tally.pit[index, 0, self.places[0]]
            if not trial.details:  # the first run also loads code
                outcome.curves["cost"][index] = run.seconds / self.steps
                continue
            trial.details.facts["scored"] = int(count)
            trial.details.trained[run.name] = run.agent
            for place, (_, signal, horizon, metric) in enumerate(np.ndindex(totals[index, ..., 1:].shape)):
                series = sums[index, signal, horizon]
                self.note_batches(trial, index, place, self.standard_cells[place], series[:, 1 + metric], series[:, 0])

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
