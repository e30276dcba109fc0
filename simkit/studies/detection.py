"""The study of change detectors: all watch one path, and are scored against its true events."""

import numpy as np

from simkit.core.config.errors import InputError
from simkit.core.config.times import ticks
from simkit.core.simulation.detector import ChangeWatcher
from simkit.core.simulation.open_loop import open_loop
from simkit.interfaces.metrics import Cell
from simkit.studies.evaluation.alarms import DETECTION, score_alarms
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study


class Detection(Study):
    kind, default_metric, roles = "detection", "ticks_lost", ("detector",)
    unused_keys = (*Study.unused_keys, "horizons", "windows")

    def default_warmup(self) -> int:
        return 0

    def prepare(self) -> None:
        if self.simulator.recorded:
            raise InputError(
                "is a log, which has no true events to score detectors on; use `simkit changes`.", "environment"
            )
        self.cells = [Cell(metric) for metric in DETECTION]
        for name, settings in self.scenario.agents.items():
            self.keep(name, ChangeWatcher, settings)

    def replicate(self, number: int, details: Details | None = None) -> Outcome:
        outcome, replication, sensor = self.new_outcome(), self.replication(number), self.scenario.sensor
        watchers = {}
        for index, name in enumerate(self.names):
            with self.attempt(outcome, index, number):
                watchers[index] = self.fresh(name, ChangeWatcher, self.scenario.agents[name])
        for observed in open_loop(
            self.simulator, self.simulator.start(replication), replication, sensor, 0, self.chunk_ticks
        ):
            rows, delays = observed.chunk.values, observed.chunk.delays
            for index, watcher in watchers.items():
                with self.attempt(outcome, index, number):
                    watcher.learn(np.where(delays > 0, np.nan, rows) if len(delays) else rows)
            if details:
                details.trace("signal", "", self.context.targets[0], observed.start, rows[:, 0])
        edges = [
            edge
            for fault in sensor.faults
            for edge in (fault.at, None if fault.stuck else fault.until)
            if edge is not None
        ]
        events = [*replication.events, *((ticks(edge, self.context.dt), "sensor fault") for edge in edges)]
        for index, watcher in watchers.items():
            alarms = [own.detected for own in watcher.alarms]
            if not outcome.failed[index]:
                outcome.scores[index, :, 0] = score_alarms(
                    alarms, [tick for tick, _ in events], self.warmup, self.steps
                )
            if details:
                details.line("alarm", self.names[index], "", alarms, np.zeros(len(alarms)))
                details.trained[self.names[index]] = watcher
        if details:
            self.mark_events(details, events)
        return outcome
