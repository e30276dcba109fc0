"""The study of flow estimators: all see the same link counts, and are scored against the true flows."""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.environments.traffic.network import NetworkSimulator
from simkit.interfaces.metrics import Cell
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study

METRICS = ("flow_error", "flow_forecast_error")
DRAWN_FLOWS = 40


class Tomography(Study):
    kind, default_metric, roles = "tomography", "flow_error", ("flow estimator",)
    unused_keys = (*Study.unused_keys, "horizons", "sensor", "model")
    simulator: NetworkSimulator

    def prepare(self) -> None:
        self.cells = [Cell(metric, window=window) for window in self.segments.windows for metric in METRICS]

    def replicate(self, number: int, details: Details | None = None) -> Outcome:
        outcome, replication, flows = self.new_outcome(), self.replication(number), len(self.context.targets)
        run, estimators = (
            self.simulator.start(replication),
            [agent.build(self.context) for agent in self.scenario.agents.values()],
        )
        errors, volume = np.zeros((len(estimators), self.segments.count, 2)), np.zeros(self.segments.count)
        expected, totals = np.zeros((len(estimators), 1, flows)), np.zeros((len(estimators) + 1, flows))
        for start in range(0, self.steps, self.chunk_ticks):
            drawn = run.truth(start, min(start + self.chunk_ticks, self.steps))
            truth = drawn["signals"]
            segments, starts = self.segments.within(start, start + len(truth))
            volume[segments] += np.add.reduceat(truth.sum(axis=1), starts)
            self._draw(details, "", start, truth, totals[-1])
            for index, estimator in enumerate(estimators):
                if not outcome.failed[index]:
                    with self.attempt(outcome, index, number):
                        estimates, forecasts = np.array([estimator(loads) for loads in drawn["loads"]]).swapaxes(0, 1)
                        both = np.stack([estimates, np.vstack([expected[index], forecasts[:-1]])], axis=-1)
                        if not np.isfinite(both).all():
                            raise FloatingPointError(f"an estimate after tick {start} is not finite")
                        errors[index, segments] += np.add.reduceat(np.abs(both - truth[..., None]).sum(axis=1), starts)
                        expected[index] = forecasts[-1]
                        self._draw(details, self.names[index], start, estimates, totals[index])
        for index in np.flatnonzero(~outcome.failed[:, 0]).tolist():
            for cell, (metric, _, _, window) in enumerate(self.cells):
                own, span = errors[index, :, METRICS.index(metric)], self.segments.windows[window]
                outcome.scores[index, cell] = own[span].sum() / max(volume[span].sum(), 1.0)
        if details:
            details.facts["packets"] = run.packets()
            self.mark_events(details, replication.events)
            for name, total in zip([*self.names, ""], totals):
                details.line("mean flow", name, "", np.arange(flows), total / self.steps)
        return outcome

    def _draw(self, details: Details | None, agent: str, start: int, flows: Floats, total: Floats) -> None:
        total += flows.sum(axis=0)
        for name, values in zip(self.context.targets[:DRAWN_FLOWS] if details else (), flows.T):
            assert details
            details.trace("flow", agent, name, start, values)
