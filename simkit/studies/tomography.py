"""The study of flow estimators: all see the same link counts, and are scored against the true flows."""

from typing import cast

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.environments.traffic.network import NetworkSimulator
from simkit.interfaces.environment import Truth
from simkit.interfaces.metrics import Cell
from simkit.interfaces.roles import FlowEstimator, FlowSettings
from simkit.interfaces.segments import Segments
from simkit.studies.records import Details
from simkit.studies.study import Study, Trial

FLOW_METRICS = ("flow_error", "flow_forecast_error")
DRAWN_FLOWS = 40


class _EstimatorRun:
    """One estimator in one replication."""

    def __init__(self, estimator: FlowEstimator, flows: int, segments: Segments) -> None:
        self.estimator = estimator
        self.segments = segments
        self.errors = np.zeros((segments.count, len(FLOW_METRICS)))
        self.totals = np.zeros(flows)
        self.next_forecast = np.zeros(flows)

    def advance(self, start: int, truth: Truth) -> Floats:
        """Returns its estimates of these ticks' flows."""
        estimates, forecasts = np.array([self.estimator(loads) for loads in truth["loads"]]).swapaxes(0, 1)
        expected = np.vstack([self.next_forecast, forecasts[:-1]])
        both = np.stack([estimates, expected], axis=-1)
        if not np.isfinite(both).all():
            raise FloatingPointError(f"an estimate after tick {start} is not finite")
        self.segments.add(self.errors, start, np.abs(both - truth["signals"][..., None]).sum(axis=1))
        self.totals += estimates.sum(axis=0)
        self.next_forecast = forecasts[-1]
        return estimates


class Tomography(Study):
    kind = "tomography"
    default_metric = "flow_error"
    headline_metrics = FLOW_METRICS
    roles = ("flow estimator",)
    unused_keys = (*Study.unused_keys, "horizons", "sensor", "model")
    simulator: NetworkSimulator

    def prepare(self) -> None:
        if not isinstance(self.simulator, NetworkSimulator):
            raise InputError("has no link counts for a flow estimator; use a `network`.", "environment")
        self.standard_cells = [Cell(metric, window=name) for name in self.segments.windows for metric in FLOW_METRICS]

    def traced_signals(self) -> list[str]:
        return [*self.context.targets, *(f"{name}_estimate" for name in self.context.targets)]

    def play(self, trial: Trial) -> None:
        flows = self.context.targets
        replication = self.replication(trial.number)
        network = self.simulator.start(replication)
        runs = {}
        for index in trial.recorders:
            estimator = cast(FlowSettings, self.agents[self.names[index]]).build(self.simulator.routing, flows)
            runs[index] = _EstimatorRun(estimator, len(flows), self.segments)
        volume = np.zeros(self.segments.count)
        totals = np.zeros(len(flows))
        for start in range(0, self.steps, self.chunk_ticks):
            truth = network.truth(start, min(start + self.chunk_ticks, self.steps))
            self.segments.add(volume, start, truth["signals"].sum(axis=1))
            totals += truth["signals"].sum(axis=0)
            self._draw(trial.details, "", start, truth["signals"])
            for index, run in runs.items():
                if not trial.outcome.failed[index]:
                    with self.attempt(trial, index):
                        self._advance(trial, index, run, start, truth)

        for index, run in runs.items():
            for place, cell in enumerate(() if trial.outcome.failed[index] else self.standard_cells):
                window = self.segments.windows[cell.window]
                error = run.errors[window, FLOW_METRICS.index(cell.metric)].sum()
                trial.outcome.scores[index, place] = error / max(volume[window].sum(), 1.0)
        if details := trial.details:
            details.facts["packets"] = network.packets()
            self.mark_events(details, replication.events)
            sums = {self.names[index]: run.totals for index, run in runs.items()} | {"": totals}
            for name, total in sums.items():
                details.line("mean flow", name, "", np.arange(len(flows)), total / self.steps)

    def _advance(self, trial: Trial, index: int, run: _EstimatorRun, start: int, truth: Truth) -> None:
        estimates = run.advance(start, truth)
        self._draw(trial.details, self.names[index], start, estimates)
        recorder = trial.recorders[index]
        if recorder.wants_signals:
            flows = self.context.targets
            estimated = {f"{name}_estimate": values for name, values in zip(flows, estimates.T)}
            recorder.add(start, dict(zip(flows, truth["signals"].T)), estimated)

    def _draw(self, details: Details | None, agent: str, start: int, flows: Floats) -> None:
        if details:
            for name, values in zip(self.context.targets[:DRAWN_FLOWS], flows.T):
                details.trace("flow", agent, name, start, values)
