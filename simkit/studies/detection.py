"""The study of change detectors: all watch one path, and are scored against its true events."""

from typing import cast

import numpy as np

from simkit.core.config.errors import InputError
from simkit.core.config.times import ticks
from simkit.core.simulation.detector import ChangeWatcher
from simkit.core.simulation.open_loop import Observed, open_loop
from simkit.interfaces.metrics import Cell
from simkit.interfaces.roles import DetectorSettings
from simkit.studies.agent_pool import AgentPool
from simkit.studies.evaluation.alarms import DETECTION, score_alarms
from simkit.studies.recorder import Recorder
from simkit.studies.study import Study, Trial


class Detection(Study):
    kind = "detection"
    pool: AgentPool[ChangeWatcher]
    default_metric = "ticks_lost"
    headline_metrics = ("ticks_lost", "delay", "missed", "false_alarms")
    roles = ("detector",)
    unused_keys = (*Study.unused_keys, "horizons", "windows")

    def default_warmup(self) -> int:
        return 0

    def prepare(self) -> None:
        if self.simulator.recorded:
            raise InputError(
                "is a log, which has no true events to score detectors on; use `simkit changes`.", "environment"
            )
        self.standard_cells = [Cell(metric) for metric in DETECTION]
        for name in self.names:
            self.keep(name)

    def build(self, name: str) -> ChangeWatcher:
        return ChangeWatcher(cast(DetectorSettings, self.agents[name]), self.context)

    def traced_signals(self) -> list[str]:
        return [*self.context.signals, "alarm"]

    def play(self, trial: Trial) -> None:
        details = trial.details
        replication = self.replication(trial.number)
        watchers = {}
        for index in trial.recorders:
            with self.attempt(trial, index):
                watchers[index] = self.pool.fresh(self.names[index], trial.number)
        simulation = self.simulator.start(replication)
        for observed in open_loop(self.simulator, simulation, replication, self.scenario.sensor, 0, self.chunk_ticks):
            for index, watcher in watchers.items():
                with self.attempt(trial, index):
                    self._watch(watcher, observed, trial.recorders[index])
            if details:
                details.trace("signal", "", self.context.targets[0], observed.start, observed.chunk.values[:, 0])

        events = replication.events + self._sensor_faults()
        event_ticks = [tick for tick, _ in events]
        for index, watcher in watchers.items():
            alarms = [alarm.detected for alarm in watcher.alarms]
            if not trial.outcome.failed[index]:
                trial.outcome.scores[index, :, 0] = score_alarms(alarms, event_ticks, self.warmup, self.steps)
            if details:
                details.line("alarm", self.names[index], "", alarms, np.zeros(len(alarms)))
                details.trained[self.names[index]] = watcher
        if details:
            self.mark_events(details, events)

    def _watch(self, watcher: ChangeWatcher, observed: Observed, recorder: Recorder) -> None:
        rows = observed.chunk.values
        if len(observed.chunk.delays):  # a detector does not wait for a late value
            rows = np.where(observed.chunk.delays > 0, np.nan, rows)
        raised = [alarm.detected for alarm in watcher.learn(rows)]
        if recorder.wants_signals:
            is_alarm = np.isin(np.arange(observed.start, observed.stop), raised)
            signals = dict(zip(self.context.signals, observed.truth["signals"].T))
            recorder.add(observed.start, signals, {"alarm": is_alarm.astype(float)})

    def _sensor_faults(self) -> list[tuple[int, str]]:
        """A fault is an event when it begins, and again when it ends, unless the sensor was merely stuck."""
        times = [fault.at for fault in self.scenario.sensor.faults]
        times += [fault.until for fault in self.scenario.sensor.faults if fault.until is not None and not fault.stuck]
        return [(ticks(time, self.context.dt), "sensor fault") for time in times]
