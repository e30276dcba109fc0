"""An FMU as a plant, with a nominal model from small steps of its inputs."""

from typing import Annotated

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.kernels import kernel
from simkit.core.config.errors import InputError
from simkit.core.config.settings import PathText, one_or_many
from simkit.core.simulation.plant import copy_values
from simkit.environments.fmu.archive import Archive
from simkit.environments.fmu.instance import Experiment, Instance
from simkit.environments.fmu.unit import WARNING
from simkit.environments.fmu.wiring import Parameter, Wiring
from simkit.environments.plants.equations.plant import OutputDeviations, by_name
from simkit.environments.plants.plant import PlantSettings, PlantSimulation
from simkit.environments.plants.schedule import Schedule, Track, as_varying, nominal, written_varying
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.environments.replay import absolute, locate
from simkit.interfaces.environment import PlantFailure, Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Point, f, h
from simkit.methods.linear import LinearModel
from simkit.methods.margins import delayed
from simkit.methods.realisation import realised

NUDGE = 2e-3  # of an input's range or size: small enough to be linear, and well above a solver's tolerance
COARSE_NUDGE = 5e-2  # the same where a signal is not a double, so that rounding does not hide the response
SHORTEST_TEST = 400  # ticks of the step tests that give the nominal model
LONGEST_TEST = 4000
FEWEST_TICKS = 8  # that such a test needs
CURVED = 0.1  # how far twice the step may be from twice the response; an unstable plant's test ends there
LONGEST_DELAY = 200  # ticks


def _parameter(given: object) -> Parameter:
    if isinstance(given, bool):
        return float(given)
    if not isinstance(given, list | tuple | np.ndarray):
        return as_varying(given)
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise InputError("is not an array of numbers; give a schedule to one element, by a name such as k[2].")
    return list(values.tolist())


ParameterValue = Annotated[
    Parameter,
    PlainValidator(_parameter, json_schema_input_type=Parameter | bool),
    PlainSerializer(written_varying),
]


class Fmu(PlantSettings):
    """A co-simulation unit of FMI 2 or 3. It needs the `fmu` extra."""

    file: PathText
    """Its path, from the scenario's folder."""
    inputs: Annotated[list[str], one_or_many(str)] | None = None
    """By default, all its real inputs. An integer or a Boolean can be named. Others stay at their start values."""
    outputs: Annotated[list[str], one_or_many(str)] | None = None
    """By default, all its real outputs. Any numeric variable can be one, and so can an array's element, as `x[2]`."""
    parameters: dict[str, ParameterValue] = {}
    """Parameters and start values. An array takes a list, and a tunable parameter can follow a schedule."""
    start_time: float | None = Field(None, allow_inf_nan=False)
    """The FMU's own time at tick 0, in seconds. By default, that of its default experiment."""
    measurement_sd: OutputDeviations = 0.0
    """One number, a list, or one by output."""
    noise: Noise = Noise()
    """The shape of the noise at the output."""

    is_program = True

    needs = {"noise": "measurement_sd"}

    def open(self, timing: Timing) -> Simulator:
        return FmuSimulator(self, timing)


@kernel
def _hold(point: Point, model: Parts, outputs: Floats) -> None:
    for row in range(len(outputs)):
        h(model[0], point)
        copy_values(point.values, point.at.true, outputs[row], 0, outputs.shape[1])
        f(model[0], point)


class FmuSimulator(Simulator):
    controllable = True
    compiled = False  # an FMU need not be safe on threads

    def __init__(self, settings: Fmu, timing: Timing) -> None:
        self.settings = settings
        self.timing = timing
        self.steps = timing.steps
        self.archive = Archive(locate(settings.file, timing.folder))
        self.archive.check_period(timing.dt)
        self.resolved = {"file": absolute(settings.file, timing.folder)}
        self.digest = self.archive.digest

        wiring = Wiring(self.archive, settings.parameters)
        inputs = wiring.inputs(settings.inputs, list(settings.disturbances), timing.closed)
        self.outputs = wiring.outputs(settings.outputs)
        self.parameters = wiring.parameters(inputs)
        self.schedules = {signal: value for signal, value in self.parameters.items() if isinstance(value, Schedule)}

        by_input_name = {signal.name: signal for signal in inputs}
        output_names = tuple(signal.name for signal in self.outputs)
        moved = settings.moved(list(by_input_name))
        resting = settings.resting_input(moved, timing)
        if timing.closed and not settings.initial_input:
            resting = np.array([by_input_name[name].start for name in moved])
        self.deviations = by_name(settings.measurement_sd, output_names, "measurement_sd")
        self.context = settings.context(output_names, moved, timing, resting)
        self.inputs = [by_input_name[name] for name in self.context.inputs]
        if timing.runs_programs:
            try:
                model = self._linearised()
            except PlantFailure as error:
                raise InputError(f"is {settings.file}, and {error}; check its parameters.", "file") from None
            self.context = self.context.with_nominal(model and settings.with_valves(model, self.context))

    def started(self, ticks: int) -> tuple[Instance, Model]:
        """Return a fresh instance that is set up to run for so many ticks, and the model that steps it."""
        start_time = self.archive.start_time if self.settings.start_time is None else self.settings.start_time
        starts = {signal: nominal(value) for signal, value in self.parameters.items()}
        tunables = {signal: starts[signal] for signal in self.schedules}
        starts |= zip(self.inputs, self.settings.resting_flows(self.context).tolist())
        instance = Instance(self.archive, starts, Experiment(start_time, self.context.dt, ticks))
        return instance, instance.model(self.inputs, tunables, self.outputs, self.deviations)

    def _response(self, inputs: Floats) -> Floats:
        """Return the outputs at each tick of a run with these inputs held."""
        ticks = int(np.clip(self.steps, SHORTEST_TEST, LONGEST_TEST))
        instance, model = self.started(ticks)
        parts = Parts([model], f, h)
        outputs = np.empty((ticks, len(self.outputs)))
        Block(model.point(u=inputs)).call(_hold, parts.table if COMPILED else parts, outputs)
        instance.close()
        return outputs

    def _nudges(self, resting: Floats) -> Floats:
        """Return the size of each input's test step, which leads away from an upper limit."""
        actuators = self.context.loop.actuators
        assert actuators
        moved = len(self.context.moved)
        sizes = np.where(resting, np.abs(resting), 1.0)
        ranges = actuators.high - actuators.low
        sizes[:moved] = np.where(np.isfinite(ranges), ranges, sizes[:moved])
        all_doubles = all(signal.variable.dtype == np.float64 for signal in [*self.inputs, *self.outputs])
        nudges = sizes * (NUDGE if all_doubles else COARSE_NUDGE)
        nudges = np.where([signal.variable.is_real for signal in self.inputs], nudges, np.ceil(nudges))
        nudges[:moved] *= np.where(resting[:moved] < actuators.high, 1, -1)
        return nudges

    def _linearised(self) -> LinearModel | None:
        """About its start. Each step's response is taken less that of a run without one."""
        resting = self.settings.resting_flows(self.context)
        held = self._response(resting)
        if not resting.size:
            return None
        nudges = self._nudges(resting)

        def step_responses(times: int) -> Floats:
            """(ticks, outputs, inputs), for each nudge taken so many times, over that number."""
            runs = [self._response(resting + times * nudge) for nudge in np.diag(nudges)]
            return np.stack([(run - held) / times for run in runs], axis=2)

        once = step_responses(1)
        twice = step_responses(2)
        reach = np.fmax.accumulate(np.abs(once).max(axis=2, keepdims=True), axis=0)
        floor = CURVED * reach[min(SHORTEST_TEST // 10, len(reach) - 1)]  # or a solver's first errors would end it
        straight = (np.abs(once - twice) <= CURVED * np.maximum(reach, np.nan_to_num(floor))).all(axis=(1, 2))
        steps = (2 * once - twice)[: np.argmin(np.append(straight, False))]
        if len(steps) < FEWEST_TICKS or not steps.any():
            return None
        silent = int(np.argmax((np.abs(steps) > 1e-12 * reach[len(steps) - 1]).any(axis=(1, 2)))) - 1
        silent = int(np.clip(silent, 0, min(LONGEST_DELAY, len(steps) - FEWEST_TICKS)))
        A, B, C = realised(steps[silent:])
        A, B, C, D = delayed(LinearModel(A, B, C, np.zeros((len(C), nudges.size))), silent).matrices
        B = B / nudges
        noise = np.diag(np.append(np.zeros(len(A)), self.deviations**2))
        return LinearModel(A, B, C, D, noise, -B @ resting, held[0], np.zeros(len(A)))

    def start(self, replication: Replication) -> PlantSimulation:
        assert self.timing.runs_programs
        return FmuSimulation(self, replication)


class FmuSimulation(PlantSimulation):
    def __init__(self, simulator: FmuSimulator, replication: Replication) -> None:
        settings = simulator.settings
        context = simulator.context
        timing = simulator.timing
        self.instance, model = simulator.started(simulator.steps)
        places = {signal.name: [k] for k, signal in enumerate(simulator.schedules)}
        super().__init__(settings, context, timing, replication, model, model.point(), parameters=places)
        self.unit = model.state
        self.tracks = [
            Track(schedule, signal.name, timing, replication) for signal, schedule in simulator.schedules.items()
        ]
        self.source = NoiseSource(settings.noise, "output noise", len(context.targets), replication.streams)

    def draws(self, start: int, stop: int) -> Truth:
        values = [track.values(start, stop) for track in self.tracks]
        parameters = np.column_stack([np.empty((stop - start, 0)), *values])
        return {"noise": self.source.values(stop - start), "parameters": parameters}

    def fault(self) -> str:
        if self.unit.status[0] <= WARNING:
            return ""
        fault = "the FMU asked to end the run" if self.unit.asks_to_end[0] else "a step of the FMU failed"
        return f"{fault} ({self.instance.message})" if self.instance.message else fault
