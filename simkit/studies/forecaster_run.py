"""One forecaster in one replication."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.open_loop import Observed
from simkit.interfaces.forecast import means, quantiles
from simkit.interfaces.ports import Issued
from simkit.studies.evaluation.parameters import NamedTally, ParameterTally, TrueParameters
from simkit.studies.evaluation.tally import ForecastTally
from simkit.studies.forecast_details import ForecastDetails
from simkit.studies.recorder import Recorder, diagnostics_by_name, hidden_signals

if TYPE_CHECKING:
    from simkit.studies.forecasting import Forecasting

FORECAST_COLUMNS = {"forecast": None, "low_90": 0.05, "high_90": 0.95}  # of a trace, with the quantile of each
Forecasts = list[tuple[Issued, Floats]]  # for each target, with the floors under their quantiles


class Answers(NamedTuple):
    """What a chunk's forecasts and estimates are compared with."""

    actual: Floats  # (targets, ticks + the longest horizon)
    noted: Ints  # the rows at which the agents' diagnostics are taken
    hidden: Mapping[str, Floats]  # what is true at those rows, by the name of the diagnostic
    parameters: TrueParameters


class ForecasterRun:
    """The oracle is the one without an agent."""

    def __init__(
        self,
        study: "Forecasting",
        index: int,
        agent: Agent | None,
        tally: ForecastTally,
        recorder: Recorder,
        watcher: ForecastDetails | None,
    ) -> None:
        self.study = study
        self.index = index
        self.name = study.names[index]
        self.agent = agent
        self.tally = tally
        self.recorder = recorder
        self.watcher = watcher
        self.weights = ParameterTally()
        self.named = NamedTally()
        self.seconds = 0.0
        self._pending: dict[str, Floats] = {}  # the trace's forecasts for ticks that are still to come

    def advance(self, observed: Observed, answers: Answers) -> None:
        began = time.perf_counter()
        forecasts, diagnostics = self._forecast(observed, answers.noted)
        self.seconds += time.perf_counter() - began
        for target, (issued, floor) in enumerate(forecasts):
            signal = self.study.context.targets[target]
            actual = answers.actual[target]
            if turn := (self.study.context.plant.angles or {}).get(signal):
                outcomes = actual[np.arange(len(floor))[:, None] + self.study.horizons]
                issued.mean[:] -= turn * np.rint((issued.mean - outcomes[..., None]) / turn)
            self.tally.add(issued, observed.start, actual, floor, self.index, target)
            if self.watcher:
                self.watcher.add(self.name, signal, issued, observed.start, actual, floor)
        if self.agent and answers.noted.size:
            self._compare_estimates(self.agent, observed, answers, diagnostics)
        if self.recorder.wants_signals:
            self._record(observed, forecasts, diagnostics)

    def estimate_errors(self) -> list[float]:
        """The mean squared error of each state, and then that of the parameters."""
        of_states = [self.named.mean("state/", name) for name in self.study.states]
        if self.weights.count:
            return [*of_states, self.weights.total / self.weights.count]
        return [*of_states, self.named.mean("parameter/")]

    def _forecast(self, observed: Observed, noted: Ints) -> tuple[Forecasts, Floats]:
        study = self.study
        if self.agent:
            return self.agent.advance(observed.chunk, study.horizons, noted)
        origins = observed.stop - observed.start
        floor = np.full((origins, study.horizons.size), 0.0 if study.context.nonnegative else -np.inf)
        targets = range(len(study.context.targets))
        forecasts = [(study.simulator.oracle(observed.truth, origins, study.horizons, k), floor) for k in targets]
        return forecasts, np.empty((noted.size, 0))

    def _compare_estimates(self, agent: Agent, observed: Observed, answers: Answers, diagnostics: Floats) -> None:
        names = agent.forecaster().diagnostic_names
        if self.watcher:
            self.watcher.details.notes(self.name, names, observed.start + answers.noted, diagnostics)
        if self.study.simulator.knows_parameters:
            self.weights.add(names, diagnostics, answers.parameters)
        if self.study.states:
            self.named.add(names, diagnostics, answers.hidden, answers.parameters.scored)

    def _record(self, observed: Observed, forecasts: Forecasts, diagnostics: Floats) -> None:
        ticks = observed.stop - observed.start
        truth = {name: values[:ticks] for name, values in observed.truth.items()}
        derived = {}
        for target, (issued, floor) in zip(self.study.context.targets, forecasts):
            for column, probability in FORECAST_COLUMNS.items():
                if self.recorder.wants(name := f"{target}_{column}"):
                    derived[name] = self._by_target_tick(name, issued, floor, probability)
        derived |= hidden_signals(truth)
        if self.agent and self.recorder.keeps_estimates:
            derived |= diagnostics_by_name(self.agent.forecaster().diagnostic_names, diagnostics)
        self.recorder.add(observed.start, dict(zip(self.study.context.signals, truth["signals"].T)), derived)

    def _by_target_tick(self, name: str, issued: Issued, floor: Floats, probability: float | None) -> Floats:
        """The mean or a quantile at the first horizon, each in the row of the tick that it forecasts."""
        place = int(self.study.places[0])
        first = Issued(*(np.ascontiguousarray(part[:, place : place + 1]) for part in issued))
        if probability is None:
            by_origin = means(first)[:, 0]
        else:
            by_origin = np.maximum(quantiles(first, probability)[:, 0], floor[:, place])
        earlier = self._pending.get(name, np.full(self.study.horizons[place], np.nan))
        by_target = np.append(earlier, by_origin)
        self._pending[name] = by_target[by_origin.size :]
        return by_target[: by_origin.size]
