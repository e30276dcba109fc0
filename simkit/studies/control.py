"""The study of controllers: each closes its own loop, on the same random draws."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

import numpy as np

from simkit.agents.controllers.timetable import Constant
from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config.errors import InputError, suggest
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.links import Link
from simkit.core.simulation.streaming import Streaming
from simkit.environments.plants.schedule import Schedule, extremes, for_each
from simkit.interfaces.context import Actuators, Context
from simkit.interfaces.descriptions import ControllerDescription
from simkit.interfaces.environment import Timing
from simkit.interfaces.metrics import Cell
from simkit.interfaces.roles import ControllerSettings
from simkit.methods.linear import first_outputs
from simkit.methods.margins import MARGINS
from simkit.methods.scaling import spectral_radius
from simkit.studies.agent_pool import AgentPool
from simkit.studies.closed_loop import ClosedLoop, Setpoints, Ticks
from simkit.studies.controller_run import ControllerRun
from simkit.studies.evaluation.control import (
    CONTROL_SUMS,
    INPUT_METRICS,
    TRACKING_METRICS,
)
from simkit.studies.evaluation.runaway import Excursions, Runaway
from simkit.studies.evaluation.score_sheet import Column, named
from simkit.studies.evaluation.summary import ControllerSummary
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.manual import Operator
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study, Trial

LEAST_NOISE_TICKS = 200  # from which a loop's noise is measured
MEDIAN_DIFFERENCE = 0.954  # of two independent standard normal values, in size
NO_MARGINS = {"max_sensitivity": np.inf, "gain_margin": 0.0, "phase_margin": 0.0, "delay_margin": 0.0}


def _as_stored(description: ControllerDescription) -> ControllerSummary:
    """JSON has no infinity, so such a margin becomes None."""
    stored = cast(ControllerSummary, description.copy())
    if "margins" in description:
        stored["margins"] = named(MARGINS, description["margins"].values())
    if "loops" in description:
        stored["loops"] = {name: _as_stored(loop) for name, loop in description["loops"].items()}
    return stored


class Control(Study):
    kind = "control"
    default_metric = "tracking_mse"
    headline_metrics = ("tracking_mse", "peak_error", "overshoot", "settling_time", "valve_travel", "saturation")
    roles = ("controller",)
    unused_keys = ("horizons",)
    closes_loop = True
    pool: AgentPool[Controller]

    def default_warmup(self) -> int:
        return self.simulator.first_tenth() if self.simulator.fills_up else 0

    def prepare(self) -> None:
        if not self.simulator.controllable or not self.context.moved:
            raise InputError("has no input that a controller can move; use a simulated plant with one.", "environment")
        self.kind = self.simulator.kind or self.kind
        self.timing = Timing(self.context.dt, self.steps)
        Operator(self.scenario.manual, self.context.moved, self.timing, self.replication(0))  # checks the spells
        judged_by = {self.rank_by, *(requirement.metric for requirement in self.scenario.requirements)}
        self.setpoints = self._setpoints()
        self.is_tracking = self._is_tracking(judged_by)
        self.scored = [self.context.targets.index(name) for name in self.scored_outputs]
        self.context = self._loop_context()
        self.standard_cells = self._cells(judged_by)
        histograms = {name: (bins,) for name, bins in self.simulator.histograms.items()}
        self.curve_shapes = {"losses": (len(self.scored), self.segments.count), **histograms}
        self.curve_shapes |= self.simulator.totals

        self.stable: bool | None = None
        self.first_outputs = np.full(len(self.scored), np.nan)
        if model := self.context.plant.nominal:
            self.stable = spectral_radius(model.A) < 1 - 1e-9
            self.first_outputs = first_outputs(model, self.context.loop.resting)[self.scored]

        self.margins: dict[str, Mapping[str, float]] = {}
        self.refusals: dict[str, InputError] = {}
        for name in self.names:
            self._admit(name)
        if len(self.refusals) == len(self.names):
            raise self.refusals[self.names[0]]

    def _is_tracking(self, judged_by: set[str]) -> bool:
        """Whether the outputs have set points that count. Without them, a controller that needs some gets the usual."""
        if self.scenario.setpoint is not None or judged_by & {*TRACKING_METRICS, *MARGINS}:
            return True
        return self.rank_by in INPUT_METRICS and not self.simulator.metrics

    @property
    def scored_outputs(self) -> tuple[str, ...]:
        return tuple(self.setpoints) if self.is_tracking else ()

    def _setpoints(self) -> Setpoints:
        given = self.scenario.setpoint
        targets = self.context.targets
        if isinstance(given, dict):
            for name in given.keys() - set(targets):
                cure = suggest(name, [*targets, *Schedule.model_fields])
                raise InputError(f"is neither an output nor a key of a schedule; {cure}", "setpoint", name)
            setpoints = {name: given[name] for name in targets if name in given}
        else:
            usual = getattr(self.scenario.environment, "initial_output", None) or list(self.simulator.usual_outputs)
            setpoints = dict(zip(targets, for_each(given or usual or [0.0], targets, "setpoint")))
        if any(isinstance(schedule, Schedule) and schedule.modes for schedule in setpoints.values()):
            raise InputError("cannot have `modes`; use `jumps`.", "setpoint")
        return setpoints

    def _loop_context(self) -> Context:
        scenario = self.scenario
        context = self.context
        delay = scenario.sensor.mean_delay(context.dt) + scenario.actuator.mean_delay(context.dt)
        ranges = {name: list(extremes(setpoint, self.timing)) for name, setpoint in self.setpoints.items()}
        return dataclasses.replace(
            context,
            known_ahead=(),
            links=dataclasses.replace(
                context.links,
                link_delay=round(delay),
                sends_on_change=scenario.sensor.on_change is not None,
                commands_arrive=scenario.actuator == Link(),
            ),
            loop=dataclasses.replace(
                context.loop,
                measured=tuple(name for name in context.targets if name not in self.setpoints),
                ranges=ranges | dict(context.loop.ranges or {}),
            ),
        )

    def _cells(self, judged_by: set[str]) -> list[Cell]:
        windows = self.segments.windows
        metrics = CONTROL_SUMS if self.is_tracking else [metric for metric in INPUT_METRICS if metric in judged_by]
        cells = [Cell(metric, window=window) for window in windows for metric in metrics]
        if len(self.scored) > 1:
            for window in windows:
                cells += [Cell(metric, name, window=window) for name in self.setpoints for metric in TRACKING_METRICS]
        if self.context.plant.nominal:
            cells += [Cell(metric) for metric in MARGINS if metric in judged_by]
        return cells

    def _admit(self, name: str) -> None:
        """A setting that is wrong stops the study. A controller that does not suit the plant has merely failed."""
        try:
            self.agents[name] = self.agents[name].completed(self.simulator.agent_defaults)
            self.keep(name)
        except InputError as error:
            if error.key != ("agents", name):
                raise
            self.refusals[name] = error

    def build(self, name: str) -> Controller:
        return self._controller(cast(ControllerSettings, self.agents[name]))

    def _controller(self, settings: ControllerSettings) -> Controller:
        context = self.context
        if not self.is_tracking and not settings.needs_setpoints:
            context = dataclasses.replace(context, loop=dataclasses.replace(context.loop, measured=context.targets))
        return Controller(settings, settings.starting(context))

    def traced_signals(self) -> list[str]:
        targets = self.context.targets
        return [
            *self.context.signals,
            *self.simulator.extra_signals,
            *(f"{name}_setpoint" for name in self.scored_outputs),
            *(f"{name}_measured" for name in targets),
            *self.context.plant.states,
        ]

    def usual_baseline(self) -> str | None:
        """Structures are measured against a single loop."""
        agents = cast(dict[str, ControllerSettings], self.agents)
        if not any(agent.is_structure for agent in agents.values()):
            return None
        single_loops = (name for name, agent in agents.items() if agent.type == "pid" and not agent.is_structure)
        return next((name for name in single_loops if name not in self.refusals), None)

    def described(self, name: str, trained: Streaming | None) -> ControllerSummary:
        controller = trained or self.pool.templates.get(name)
        return _as_stored(controller.described()) if isinstance(controller, Controller) else {}

    # One run.

    def play(self, trial: Trial) -> None:
        for index in trial.recorders:
            name = self.names[index]
            if name in self.refusals:
                trial.outcome.failed[index] = True
                trial.outcome.errors[name] = f"It {self.refusals[name]}"
                continue
            with self.attempt(trial, index):
                ControllerRun(self, trial, index).run()

    def closed_loop(self, controller: Controller, number: int) -> ClosedLoop:
        return ClosedLoop(self.scenario, self.simulator, controller, self.setpoints, self.replication(number))

    def tracked(self, ticks: Ticks) -> tuple[Floats, Floats]:
        """The true outputs whose set points count, and those set points."""
        if len(self.scored) == ticks.outputs.shape[1]:
            return ticks.outputs, ticks.setpoints
        return ticks.outputs.take(self.scored, axis=1), ticks.setpoints.take(self.scored, axis=1)

    def follow_excursions(self, excursions: Excursions, ticks: Ticks, limits: Actuators) -> None:
        if not self.scored:
            return
        outputs, setpoints = self.tracked(ticks)
        is_missing = np.isnan(outputs).any(axis=1)
        if is_missing.any():
            raise Runaway(ticks.start + int(is_missing.argmax()), "an output that has a set point was not a number")
        moved = ticks.inputs[:, : limits.low.size]
        at_limit = (moved <= limits.low) | (moved >= limits.high)
        spare_inputs = max(limits.low.size - len(self.scored), 0)
        is_limited = at_limit.sum(axis=1) > spare_inputs
        excursions.add(ticks.start, outputs, setpoints, is_limited)

    def uncontrolled_peaks(self, number: int) -> Floats:
        """Each output's peak error in a replication whose inputs are held."""
        excursions = Excursions(self.steps, len(self.scored))
        idle = self._controller(Constant())
        with suppress(ArithmeticError, ValueError, Runaway):  # a user's plant may not bear being left alone
            for ticks in self.closed_loop(idle, number).run(self.chunk_ticks):
                self.follow_excursions(excursions, ticks, idle.actuators)
        return excursions.peaks.max(axis=0)

    @cached_property
    def noise_sd(self) -> Floats:
        """The standard deviation of the noise that the typical controller leaves on each true output.

        The difference between two replications holds that noise alone, since offsets and transients cancel.
        """
        deviations = []
        for name in self.names if self._has_steps() else ():
            with suppress(Exception):  # the runs themselves report why a controller fails
                difference = self._early_errors(name, number=0) - self._early_errors(name, number=1)
                deviations.append(np.median(np.abs(difference), axis=0) / MEDIAN_DIFFERENCE)
        return np.median(deviations, axis=0) if deviations else np.zeros(len(self.scored))

    def _has_steps(self) -> bool:
        setpoints = [self.setpoints[name] for name in self.scored_outputs]
        if any(isinstance(setpoint, Schedule) for setpoint in setpoints):
            return True
        return not np.allclose(cast(list[float], setpoints), self.first_outputs, atol=0)

    def _early_errors(self, name: str, number: int) -> Floats:
        length = min(max(self.steps // 4, LEAST_NOISE_TICKS), self.chunk_ticks)
        outputs, setpoints = self.tracked(next(self.closed_loop(self.pool.fresh(name, number), number).run(length)))
        return outputs - setpoints

    def margins_of(self, name: str) -> Mapping[str, float]:
        """As they are before any run. An adaptive controller has none yet, so it cannot show that it keeps them."""
        if name not in self.margins:
            controller = self.pool.templates.get(name)
            self.margins[name] = (controller and controller.settings.margins(controller)) or NO_MARGINS
        return self.margins[name]

    # What the report shows of all runs.

    def draw_curves(self, outcome: Outcome, details: Details, verdict: Verdict) -> None:
        for histogram in self.simulator.histograms:
            for name, counts in zip(self.names, outcome.curves[histogram]):
                if counts.any():
                    details.line(histogram, name, "", *self.simulator.histogram_line(histogram, counts))
        for key in self.simulator.totals:
            summed = {name: sums for name, sums in zip(self.names, outcome.curves[key]) if sums.any()}
            details.facts[key] = {name: self.simulator.describe_totals(key, sums) for name, sums in summed.items()}
        if not self.scored:
            return
        weights = verdict.weights_of("tracking_mse", self.scored_outputs)
        losses = Column(verdict.column.metric, verdict.column.runs).losses()
        for index, name in enumerate(self.names):
            finished = np.flatnonzero(~outcome.failed[index])
            first_failure = np.flatnonzero(outcome.failed[index])[:1]
            ranked = [*finished[np.argsort(losses[index, finished])], *first_failure]
            self._draw_errors(details, "median run", name, int(ranked[(len(ranked) - 1) // 2]))
            self._draw_errors(details, "worst run", name, int(ranked[-1]))
            if finished.size:
                squares = weights @ outcome.curves["losses"][index]
                total = np.append(0, squares.cumsum()) / finished.size
                details.line("cumulative", name, "rmse", self.segments.edges, total)

    def _draw_errors(self, details: Details, chart: str, name: str, number: int) -> None:
        """Common random numbers let a run be played again, so no trace has to be kept."""
        with suppress(Exception):  # the run itself has reported why it fails
            for ticks in self.closed_loop(self.pool.fresh(name, number), number).run(self.chunk_ticks):
                outputs, setpoints = self.tracked(ticks)
                details.trace(chart, name, str(number), ticks.start, np.abs(outputs - setpoints).max(axis=1))
