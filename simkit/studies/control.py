"""The study of controllers: each closes its own loop, on the same random draws."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from simkit.agents.controllers.laws.pid import Hold
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, suggest
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.links import Link, LinkRun
from simkit.core.simulation.loop import EMPTY, Chunk
from simkit.environments.plants.plant import OVERFLOW
from simkit.environments.plants.schedule import Schedule, Track, extremes, for_each
from simkit.interfaces.environment import Replication, Timing, Truth
from simkit.interfaces.metrics import Cell
from simkit.methods.linear import first_outputs
from simkit.methods.margins import MARGINS
from simkit.methods.scaling import spectral_radius
from simkit.studies.evaluation.control import CONTROL_SUMS, TOTALS, TRACKING_METRICS, WORST_OF, ControlTally
from simkit.studies.evaluation.runaway import Excursions, Runaway
from simkit.studies.evaluation.score_sheet import Column, named
from simkit.studies.evaluation.verdict import Verdict
from simkit.studies.manual import Operator
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study

LEAST_NOISE_TICKS = 200  # from which a loop's noise is measured
MEDIAN_DIFFERENCE = 0.954  # of two independent standard normal values, in size


class Control(Study):
    kind, default_metric, roles, unused_keys = "control", "tracking_mse", ("controller",), ("horizons",)

    def default_warmup(self) -> int:
        return 0

    def prepare(self) -> None:
        scenario, timing = self.scenario, Timing(self.context.dt, self.steps)
        if not self.simulator.controllable or not self.context.moved:
            raise InputError("has no input that a controller can move; use a simulated plant with one.", "environment")
        self.setpoints, targets = self._setpoints(), self.context.targets
        self.scored = [k for k, name in enumerate(targets) if name in self.setpoints]
        if any(isinstance(schedule, Schedule) and schedule.modes for schedule in self.setpoints.values()):
            raise InputError("cannot have `modes`; use `jumps`.", "setpoint")
        Operator(scenario.manual, self.context.moved, timing, self.replication(0))
        bound, model = scenario.diverged_above or OVERFLOW, self.context.nominal
        self.stable = None if model is None else spectral_radius(model.A) < 1 - 1e-9
        delay = sum(link.mean_delay(self.context.dt) for link in (scenario.sensor, scenario.actuator))
        self.context = dataclasses.replace(
            self.context,
            known_ahead=(),
            link_delay=round(delay),
            sends_on_change=scenario.sensor.on_change is not None,
            commands_arrive=scenario.actuator == Link(),
            measured=tuple(name for name in targets if name not in self.setpoints),
            ranges={name: list(extremes(own, timing)) for name, own in self.setpoints.items()}
            | dict(self.context.ranges or {}),
        )
        self.bound, self.first_outputs = float(bound), np.full(len(self.scored), np.nan)
        if model:
            self.first_outputs = first_outputs(model, self.context.resting)[self.scored]
        windows = self.segments.windows
        self.cells = [Cell(metric, window=window) for window in windows for metric in CONTROL_SUMS]
        if len(self.scored) > 1:
            self.cells += [
                Cell(metric, signal, window=window)
                for window in windows
                for signal in self.setpoints
                for metric in TRACKING_METRICS
            ]
        self.refusals: dict[str, InputError] = {}
        self.controllers = {name: own for name in self.names if (own := self._built(name)) and own.compiled}
        if len(self.refusals) == len(self.names):
            raise self.refusals[self.names[0]]
        self.margins: dict[str, dict[str, float] | None] = {}
        judged = {scenario.rank_by, *(requirement.metric for requirement in scenario.requirements)}
        self.cells += [Cell(metric) for metric in MARGINS if metric in judged and model]

    @property
    def scored_outputs(self) -> tuple[str, ...]:
        return tuple(self.setpoints)

    @functools.cached_property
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
        if any(isinstance(setpoint, Schedule) for setpoint in self.setpoints.values()):
            return True
        return not np.allclose(list(self.setpoints.values()), self.first_outputs, atol=0)

    def _early_errors(self, name: str, number: int) -> Floats:
        controller = self.fresh(name, Controller, self.scenario.agents[name])
        excursions = Excursions(self.steps, len(self.setpoints))
        length = min(max(self.steps // 4, LEAST_NOISE_TICKS), self.steps, self.chunk_ticks)
        _, chunk, _ = next(self._chunks(controller, self.replication(number), excursions, chunk_ticks=length))
        return np.subtract(*self._scored(chunk))

    def _setpoints(self) -> dict[str, Any]:
        given, targets = self.scenario.setpoint, self.context.targets
        if not isinstance(given, dict):
            usual = getattr(self.scenario.environment, "initial_output", None) or list(self.simulator.usual_outputs)
            return dict(zip(targets, for_each(given or usual or [0.0], targets, "setpoint")))
        for name in given.keys() - set(targets):
            cure = suggest(name, [*targets, *Schedule.model_fields])
            raise InputError(f"is neither an output nor a key of a schedule; {cure}", "setpoint", name)
        return {name: given[name] for name in targets if name in given}

    def _built(self, name: str) -> Any:
        """A setting that is wrong stops the study. A controller that does not suit the plant has merely failed."""
        try:
            return self.keep(name, Controller, self.scenario.agents[name])
        except InputError as error:
            if error.key != ("agents", name):
                raise
            self.refusals[name] = error
            return None

    def usual_baseline(self) -> str | None:
        """Structures are measured against a single loop."""
        agents = self.scenario.agents
        single = [
            name
            for name, own in agents.items()
            if own.type == "pid" and not own.is_structure and name not in self.refusals
        ]
        return single[0] if single and any(own.is_structure for own in agents.values()) else None

    def _margins(self, name: str) -> dict[str, float] | None:
        """Before any run, so that they can be required of it. An adaptive controller has none yet."""
        if name not in self.margins:
            own: Any = self.controllers.get(name)
            self.margins[name] = own and own.settings.margins(own)
        return self.margins[name]

    def described(self, name: str, trained: Any) -> dict[str, Any]:
        found = own.described() if (own := trained or self.controllers.get(name)) else {}
        for part in filter(lambda own: "margins" in own, [found, *found.get("loops", {}).values()]):
            part["margins"] = named(MARGINS, part["margins"].values())
        return found

    def replicate(self, number: int, details: Details | None = None) -> Outcome:
        outcome = self.new_outcome(losses=(len(self.scored), self.segments.count))
        for index in range(len(self.names)):
            with self.attempt(outcome, index, number):
                self._score(outcome, index, self.close_loop(index, number, details), details)
        outcome.errors |= {name: f"It {error}" for name, error in self.refusals.items()}
        return outcome

    def _chunks(
        self,
        controller: Controller,
        replication: Replication,
        excursions: Excursions,
        stride: int = 0,
        chunk_ticks: int = 0,
    ) -> Iterator[tuple[int, Chunk, Truth]]:
        """Each chunk's first tick, what happened in it, and the truth. They end early if the loop diverges.

        Diagnostics are taken at every multiple of `stride`, if it is not 0.
        """
        context, scenario, limits, p = self.context, self.scenario, controller.actuators, len(self.context.targets)
        timing, spare = Timing(context.dt, self.steps), max(len(context.moved) - len(self.scored), 0)
        tracks = [
            Track(self.setpoints.get(own, 0.0), f"set point {own}", timing, replication) for own in context.targets
        ]
        simulation: Any = self.simulator.start(replication)
        sensor = LinkRun(scenario.sensor, "sensor", context.targets, context.dt, replication.streams)
        commands = LinkRun(scenario.actuator, "actuator", context.moved, context.dt, replication.streams)
        simulation.enter(controller.loop, self.bound)
        wanted, operator = np.empty((0, p)), Operator(scenario.manual, context.moved, timing, replication)
        chunk_ticks = chunk_ticks or self.chunk_ticks
        for start in range(0, self.steps, chunk_ticks):
            stop = min(start + chunk_ticks, self.steps)
            fresh = [track.values(start + len(wanted), stop + scenario.preview) for track in tracks]
            wanted, (chunk, truth) = np.vstack([wanted, np.column_stack(fresh)]), simulation.chunk(start, stop)
            noted = np.arange(-start % stride, stop - start, stride) if stride else EMPTY.noted
            chunk = chunk._replace(
                setpoints=wanted,
                manual=operator.inputs(start, stop),
                sensor=sensor.channel(start, stop),
                commands=commands.channel(start, stop),
                noted=noted,
                diagnostics=np.zeros((noted.size, len(controller.diagnostic_names))),
            )
            done = controller.loop.run(chunk)
            kept = {name: getattr(chunk, name)[:done] for name in ("values", "true", "setpoints")}
            chunk = chunk._replace(**kept, noted=noted[noted < done], diagnostics=chunk.diagnostics[noted < done])
            for k in np.flatnonzero(turns := context.turns):
                chunk.true[:, k] -= turns[k] * np.rint((chunk.true[:, k] - chunk.setpoints[:, k]) / turns[k])
            moved = chunk.values[:, p : p + limits.low.size]
            excursions.add(
                start, *self._scored(chunk), ((moved <= limits.low) | (moved >= limits.high)).sum(axis=1) > spare
            )
            yield start, chunk, truth
            if done < stop - start:
                excursions.fault = simulation.fault()
                break
            wanted = wanted[stop - start :]
        controller.loop.leave_plant()

    def _scored(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """The true outputs that have set points, and those."""
        if not self.context.measured:
            return chunk.true, chunk.setpoints
        return chunk.true.take(self.scored, axis=1), chunk.setpoints.take(self.scored, axis=1)

    def _uncontrolled(self, number: int) -> Floats:
        """Each output's peak error in a replication whose inputs are held."""
        excursions, held = Excursions(self.steps, len(self.setpoints)), Controller(Hold(), self.context)
        with suppress(ArithmeticError, ValueError):  # a user's plant may not bear being left alone
            for _ in self._chunks(held, self.replication(number), excursions):
                pass
        return excursions.peaks.max(axis=0)

    def close_loop(self, index: int, number: int, details: Details | None, chart: str = "") -> Floats:
        name, context, replication = self.names[index], self.context, self.replication(number)
        if name in self.refusals:
            raise InputError(str(self.refusals[name]))
        controller = self.fresh(name, Controller, self.scenario.agents[name], reuse=not details)
        excursions = Excursions(self.steps, len(self.setpoints))
        tally = ControlTally(self.segments, controller.actuators, self.first_outputs, self.noise_sd, context.dt)
        for start, record, truth in self._chunks(controller, replication, excursions, self.stride * bool(details)):
            inputs = record.values[:, len(context.targets) :]
            tally.add(start, *self._scored(record), inputs)
            if details and chart:
                details.trace(chart, name, f"{number}", start, np.abs(np.subtract(*self._scored(record))).max(axis=1))
            elif details:
                for k, target in enumerate(context.targets):
                    details.trace("output", name, target, start, record.true[:, k])
                    if k in self.scored:
                        details.trace("setpoint", name, target, start, record.setpoints[:, k])
                for k, signal in enumerate(context.inputs):
                    details.trace("input", name, signal, start, inputs[:, k])
                details.notes(name, controller.diagnostic_names, start + record.noted, record.diagnostics)
                for key, values in truth.items():
                    if key.startswith("truth/") and index == 0:
                        details.notes(
                            "", [key.removeprefix("truth/")], start + record.noted, values[record.noted, None]
                        )
        if details and not chart:
            if not details.trained:
                self.mark_events(
                    details, [event for event in replication.events if not event[1].startswith("set point")]
                )
            details.trained[name] = controller
        if excursions.ticks < self.steps:
            raise Runaway(excursions.ticks, excursions.fault or "the loop diverged")
        excursions.check(lambda: self._uncontrolled(number), self.stable)
        return tally.finish()

    def _score(self, outcome: Outcome, index: int, sums: Floats, details: Details | None) -> None:
        counts = np.diff(self.segments.edges).astype(float)
        for cell, (metric, signal, _, window) in enumerate(self.cells):
            if metric in MARGINS:  # a controller that has none cannot show that it keeps them
                found = self._margins(self.names[index]) or dict(zip(MARGINS, (np.inf, 0, 0, 0)))
                outcome.scores[index, cell] = min(found[metric], 1e6)
                continue
            own = sums[:, 1 + self.context.controlled.index(signal) if signal else 0, CONTROL_SUMS.index(metric)]
            span = self.segments.windows[window]
            if metric in WORST_OF:
                outcome.scores[index, cell] = np.fmax.reduce(own[span])
            elif metric in TOTALS:
                outcome.scores[index, cell] = own[span].sum()
                self.note_batches(details, index, cell, own * counts[span].sum(), counts)
            else:
                outcome.scores[index, cell] = own[span].sum() / counts[span].sum()
                self.note_batches(details, index, cell, own, counts)
        outcome.curves["losses"][index] = sums[:, 1:, 0].T

    def draw_curves(self, outcome: Outcome, details: Details, verdict: Verdict) -> None:
        """Common random numbers let the median and the worst run be played again, so no trace has to be kept."""
        weights = verdict.weights_of("tracking_mse", self.scored_outputs)
        losses = Column(verdict.column.metric, verdict.column.runs).losses()
        for index, name in enumerate(self.names):
            finished = np.flatnonzero(~outcome.failed[index])
            first_failure = np.flatnonzero(outcome.failed[index])[:1]
            ranked = [*finished[np.argsort(losses[index, finished])], *first_failure]
            for chart, number in (("median run", ranked[(len(ranked) - 1) // 2]), ("worst run", ranked[-1])):
                with self.attempt(self.new_outcome(), index, number):
                    self.close_loop(index, int(number), details, chart)
            if finished.size:
                squares = weights @ outcome.curves["losses"][index]
                total = np.append(0, squares.cumsum()) / finished.size
                details.line("cumulative", name, "rmse", self.segments.edges, total)
