"""One run of one controller on its environment."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.driven import DrivenSimulation
from simkit.core.simulation.links import LinkRun
from simkit.core.simulation.loop import EMPTY, Chunk
from simkit.environments.plants.plant import OVERFLOW
from simkit.environments.plants.schedule import Schedule, Track
from simkit.interfaces.environment import Replication, Simulator, Timing, Truth
from simkit.interfaces.roles import ControllerSettings
from simkit.studies.manual import Operator
from simkit.studies.scenario import Scenario

Setpoints = Mapping[str, float | Schedule]


@dataclass(frozen=True)
class Ticks:
    """What happened in some consecutive ticks. Each table has a row for each tick."""

    start: int
    outputs: Floats  # the true ones. An angle is the turn that is nearest to its set point
    readings: Floats  # as they were measured, before the sensor's link
    setpoints: Floats  # a column for every output
    inputs: Floats  # as they were applied, and then the measured disturbances
    extra_signals: Mapping[str, Floats]
    truth: Truth
    noted: Ints  # the rows at which the controller's diagnostics were taken
    diagnostics: Floats


class ClosedLoop:
    def __init__(
        self,
        scenario: Scenario,
        simulator: Simulator,
        controller: Controller,
        setpoints: Setpoints,
        replication: Replication,
    ) -> None:
        context = controller.context
        timing = Timing(context.dt, simulator.steps)
        self.controller = controller
        self.settings = cast(ControllerSettings, controller.settings)
        self.replication = replication
        self.turns = context.turns.tolist()
        self.steps = simulator.steps
        self.preview = scenario.preview
        self.fixed_setpoints = np.zeros(len(context.targets))
        self.tracks = {}
        for column, name in enumerate(context.targets):
            setpoint = setpoints.get(name, 0.0)
            if isinstance(setpoint, Schedule):
                self.tracks[column] = Track(setpoint, f"set point {name}", timing, replication)
            else:
                self.fixed_setpoints[column] = setpoint
        self.simulation = cast(DrivenSimulation, simulator.start(replication))
        self.sensor = LinkRun(scenario.sensor, "sensor", context.targets, context.dt, replication.streams)
        self.commands = LinkRun(scenario.actuator, "actuator", context.moved, context.dt, replication.streams)
        self.operator = Operator(scenario.manual, context.moved, timing, replication)
        self.simulation.enter(controller.loop, float(scenario.diverged_above or OVERFLOW))
        self.ticks_run = 0
        self._coming_setpoints = np.empty((0, len(context.targets)))

    def run(self, chunk_ticks: int, stride: int = 0) -> Iterator[Ticks]:
        """Run it a chunk at a time, to its end or until it diverges.

        The controller's diagnostics are taken at every multiple of `stride`, unless that is 0.
        """
        for start in range(0, self.steps, chunk_ticks):
            stop = min(start + chunk_ticks, self.steps)
            chunk, truth = self.open_chunk(start, stop, stride)
            if self.settings.is_oracle:
                self.settings.foresee(self.controller.station.law, self.controller.view, start, truth)
            self.ticks_run += self._run_chunk(start, chunk)
            yield self.close_chunk(start, chunk, truth)
            if self.ticks_run < stop:
                break
        self.controller.loop.leave_plant()

    def _run_chunk(self, start: int, chunk: Chunk) -> int:
        """Returns how many ticks were run. The loop also pauses when a forecaster reviews its structure."""
        loop = self.controller.loop
        done = loop.run(chunk)
        while done < len(chunk.values) and loop.state.history.event[0] and self.controller.tick == start + done - 1:
            done = loop.run(chunk, done)
        return done

    def open_chunk(self, start: int, stop: int, stride: int = 0) -> tuple[Chunk, Truth]:
        noted = np.arange(-start % stride, stop - start, stride) if stride else EMPTY.noted
        chunk, truth = self.simulation.chunk(start, stop)
        chunk = chunk._replace(
            setpoints=self._setpoints(start, stop),
            manual=self.operator.inputs(start, stop),
            sensor=self.sensor.channel(start, stop),
            commands=self.commands.channel(start, stop),
            noted=noted,
            diagnostics=np.zeros((noted.size, len(self.controller.diagnostic_names))),
        )
        return chunk, truth

    def _setpoints(self, start: int, stop: int) -> Floats:
        """A row for each of these ticks, and for the preview after them."""
        setpoints = np.zeros((stop - start + self.preview, self.fixed_setpoints.size))
        if self.fixed_setpoints.any():
            setpoints[:] = self.fixed_setpoints
        known = len(self._coming_setpoints)
        setpoints[:known] = self._coming_setpoints
        for column, track in self.tracks.items():
            setpoints[known:, column] = track.values(start + known, stop + self.preview)
        self._coming_setpoints = setpoints[stop - start :]
        return setpoints

    def close_chunk(self, start: int, chunk: Chunk, truth: Truth) -> Ticks:
        count = self.ticks_run - start
        ticks = self.ticks(start, chunk, truth, slice(0, count))
        return dataclasses.replace(ticks, extra_signals=self.simulation.chunk_done(start, count))

    def ticks(self, start: int, chunk: Chunk, truth: Truth, rows: slice) -> Ticks:
        """Some rows of a chunk that have been run."""
        outputs = chunk.true[rows]
        setpoints = chunk.setpoints[rows]
        for k, turn in enumerate(self.turns):
            if turn:
                outputs[:, k] -= turn * np.rint((outputs[:, k] - setpoints[:, k]) / turn)
        was_reached = chunk.noted < rows.stop
        return Ticks(
            start=start + rows.start,
            outputs=outputs,
            readings=chunk.values[rows, : outputs.shape[1]],
            setpoints=setpoints,
            inputs=chunk.values[rows, outputs.shape[1] :],
            extra_signals={},
            truth={name: values[rows] for name, values in truth.items()},
            noted=chunk.noted[was_reached],
            diagnostics=chunk.diagnostics[was_reached],
        )
