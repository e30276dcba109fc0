"""Scoring one controller in one replication."""

from typing import TYPE_CHECKING

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.margins import MARGINS
from simkit.studies.closed_loop import Ticks
from simkit.studies.evaluation.control import CONTROL_SUMS, SQUARE, TOTALS, WHOLE_LOOP, WORST_OF, ControlTally
from simkit.studies.evaluation.runaway import Excursions, Runaway
from simkit.studies.recorder import diagnostics_by_name, hidden_signals
from simkit.studies.records import Details
from simkit.studies.study import Trial

if TYPE_CHECKING:
    from simkit.studies.control import Control

LARGEST_MARGIN = 1e6  # stands for an infinite one, which would have no mean


class ControllerRun:
    """Give `add` each chunk that `loop` runs, and then call `finish`."""

    def __init__(self, study: "Control", trial: Trial, index: int) -> None:
        self.study = study
        self.trial = trial
        self.index = index
        self.name = study.names[index]
        self.recorder = trial.recorders[index]
        self.controller = study.pool.fresh(self.name, trial.number, reuse=trial.reuses_agents)
        self.loop = study.closed_loop(self.controller, trial.number)
        self.excursions = Excursions(study.steps, len(study.scored))
        self.tally = None
        if study.standard_cells:
            limits = self.controller.actuators
            self.tally = ControlTally(study.segments, limits, study.first_outputs, study.noise_sd, study.context.dt)
        if trial.details:
            trial.details.trained[self.name] = None if self.name in study.oracles else self.controller

    def run(self) -> None:
        stride = self.study.stride if self.trial.details else 0
        for ticks in self.loop.run(self.study.chunk_ticks, 1 if self.recorder.keeps_estimates else stride):
            self.add(ticks)
        self.finish()

    def add(self, ticks: Ticks) -> None:
        if self.tally:
            self.tally.add(ticks.start, *self.study.tracked(ticks), ticks.inputs)
        if self.recorder.wants_signals:
            self.recorder.add(ticks.start, *self.signals(ticks))
        if self.trial.details:
            self._draw(self.trial.details, ticks)
        self.study.follow_excursions(self.excursions, ticks, self.controller.actuators)

    def finish(self) -> None:
        """Put its scores into the trial's outcome, or raise Runaway if the loop was lost."""
        study = self.study
        details = self.trial.details
        simulation = self.loop.simulation
        if details and len(details.trained) == 1:
            events = self.loop.replication.events
            study.mark_events(details, [(tick, label) for tick, label in events if not label.startswith("set point")])
        if self.loop.ticks_run < study.steps:
            raise Runaway(self.loop.ticks_run, simulation.fault() or "the loop diverged")
        self.excursions.check(lambda: study.uncontrolled_peaks(self.trial.number), study.stable)
        self.recorder.reported = simulation.metrics()
        if self.tally:
            self._score(self.tally.finish())
        for histogram, counts in simulation.histograms().items():
            self.trial.outcome.curves[histogram][self.index] = counts
        if details:
            self._describe(details)

    def signals(self, ticks: Ticks) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The environment's own signals by name, and those that are derived from them."""
        context = self.study.context
        signals = dict(zip(context.targets, ticks.outputs.T))
        signals |= zip(context.inputs, ticks.inputs.T)
        signals |= ticks.extra_signals
        derived = {f"{context.targets[k]}_setpoint": ticks.setpoints[:, k] for k in self.study.scored}
        derived |= {f"{name}_measured": readings for name, readings in zip(context.targets, ticks.readings.T)}
        derived |= hidden_signals(ticks.truth)
        if self.recorder.keeps_estimates:
            derived |= diagnostics_by_name(self.controller.diagnostic_names, ticks.diagnostics)
        return signals, derived

    def _score(self, sums: Floats) -> None:
        study = self.study
        counts = np.diff(study.segments.edges).astype(float)
        scores = self.trial.outcome.scores[self.index, :, 0]
        for place, cell in enumerate(study.standard_cells):
            if cell.metric in MARGINS:
                scores[place] = min(study.margins_of(self.name)[cell.metric], LARGEST_MARGIN)
                continue
            signal = 1 + study.scored_outputs.index(cell.signal) if cell.signal else WHOLE_LOOP
            by_segment = sums[:, signal, CONTROL_SUMS.index(cell.metric)]
            window = study.segments.windows[cell.window]
            if cell.metric in WORST_OF:
                scores[place] = np.fmax.reduce(by_segment[window])
            elif cell.metric in TOTALS:
                scores[place] = by_segment[window].sum()
                study.note_batches(self.trial, self.index, place, cell, by_segment * counts[window].sum(), counts)
            else:
                scores[place] = by_segment[window].sum() / counts[window].sum()
                study.note_batches(self.trial, self.index, place, cell, by_segment, counts)
        self.trial.outcome.curves["losses"][self.index] = sums[:, WHOLE_LOOP + 1 :, SQUARE].T

    def _draw(self, details: Details, ticks: Ticks) -> None:
        context = self.study.context
        drawn = set(self.study.simulator.drawn_signals or context.signals)
        for k, target in enumerate(context.targets):
            if target in drawn or k in self.study.scored:
                details.trace("output", self.name, target, ticks.start, ticks.outputs[:, k])
            if k in self.study.scored:
                details.trace("setpoint", self.name, target, ticks.start, ticks.setpoints[:, k])
        for signal, values in zip(context.inputs, ticks.inputs.T):
            if signal in drawn:
                details.trace("input", self.name, signal, ticks.start, values)
        for signal, values in ticks.extra_signals.items():
            details.trace("extra", self.name, signal, ticks.start, values)
        noted_ticks = ticks.start + ticks.noted
        details.notes(self.name, self.controller.diagnostic_names, noted_ticks, ticks.diagnostics)
        for key, values in ticks.truth.items():
            if key.startswith("truth/") and self.index == 0:
                details.notes("", [key.removeprefix("truth/")], noted_ticks, values[ticks.noted, None])

    def _describe(self, details: Details) -> None:
        for chart, line in self.loop.simulation.lines().items():
            details.line(chart, self.name, "", *line)
        for key, fact in self.loop.simulation.facts(self.name).items():
            of_other_agents = details.facts.get(key)
            if isinstance(fact, dict) and isinstance(of_other_agents, dict):
                fact = of_other_agents | fact
            details.facts[key] = fact
