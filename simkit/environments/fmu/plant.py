"""An FMU as a plant, with a nominal model from small steps of its inputs."""

import dataclasses
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.kernels import kernel
from simkit.core.config.errors import InputError
from simkit.core.config.settings import PathText, one_or_many
from simkit.core.simulation.plant import copy_values
from simkit.environments.fmu.archive import REAL, Archive
from simkit.environments.fmu.instance import WARNING, Instance
from simkit.environments.plants.equations.plant import OutputDeviations, by_name
from simkit.environments.plants.plant import PlantSettings, PlantSimulation
from simkit.environments.plants.schedule import Schedule, Track, Varying, nominal
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.environments.replay import absolute, locate
from simkit.interfaces.environment import PlantFailure, Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h
from simkit.methods.linear import LinearModel
from simkit.methods.margins import delayed
from simkit.methods.realisation import realised

NUDGE = 2e-3  # of an input's range or size: small enough to be linear, and well above a solver's tolerance
SHORTEST_TEST, LONGEST_TEST, FEWEST_TICKS = 400, 4000, 8
CURVED = 0.1  # how far twice the step may be from twice the response; an unstable plant's test ends there
LONGEST_DELAY = 200  # ticks


class Fmu(PlantSettings):
    """A co-simulation unit of FMI 2 or 3. It needs the `fmu` extra."""

    file: PathText
    """Its path, from the scenario's folder."""
    inputs: Annotated[list[str], one_or_many(str)] | None = None
    """By default, all its real inputs. Others stay at their start values."""
    outputs: Annotated[list[str], one_or_many(str)] | None = None
    """By default, all its real outputs. Any real variable can be one."""
    parameters: dict[
        str, Annotated[Varying, BeforeValidator(lambda given: int(given) if isinstance(given, bool) else given)]
    ] = {}
    """Parameters and start values. A tunable parameter can follow a schedule."""
    measurement_sd: OutputDeviations = 0.0
    """One number, a list, or one by output."""
    noise: Noise = Noise()
    """The shape of the noise at the output."""

    is_program = True

    def open(self, timing: Timing) -> Simulator:
        return FmuSimulator(self, timing)


@kernel
def _hold(point: Point, model: Any, outputs: Floats) -> None:
    for row in range(len(outputs)):
        h(model[0], point)
        copy_values(point.values, point.at.true, outputs[row], 0, outputs.shape[1])
        f(model[0], point)


class FmuSimulator(Simulator):
    controllable, compiled = True, False  # an FMU need not be safe on threads

    def __init__(self, settings: Fmu, timing: Timing) -> None:
        self.settings, self.timing, self.steps = settings, timing, timing.steps
        self.archive = archive = Archive(locate(settings.file, timing.folder))
        self.resolved, self.digest = {"file": absolute(settings.file, timing.folder)}, archive.digest
        inputs = (
            archive.reals("input")
            if settings.inputs is None
            else list(dict.fromkeys([*settings.inputs, *settings.disturbances]))
        )
        outputs, variables = settings.outputs or archive.reals("output"), archive.variables
        archive.chosen(inputs, archive.reals("input"), "inputs", "a real input")
        archive.chosen(
            outputs, [name for name, own in variables.items() if own.type in REAL], "outputs", "a real variable"
        )
        if not outputs:
            raise InputError(
                f"is missing, and {archive.path.name} declares none; name its variables to measure.", "outputs"
            )
        settable = [
            name
            for name, own in variables.items()
            if own.start is not None
            and own.variability != "constant"
            and name not in inputs
            and own.type not in ("String", "Binary")
        ]
        for own in archive.chosen([*settings.parameters], settable, "parameters", "a parameter"):
            if isinstance(settings.parameters[own.name], Schedule) and (
                own.type not in REAL or ("tunable" not in own.variability and own.causality != "input")
            ):
                raise InputError(
                    "cannot follow a schedule, since it is not a tunable real; give a number.", "parameters", own.name
                )
        self.schedules = {name: own for name, own in settings.parameters.items() if isinstance(own, Schedule)}
        moved, self.deviations = settings.moved(inputs), by_name(settings.measurement_sd, outputs, "measurement_sd")
        resting = settings.resting_input(moved, timing)
        if timing.closed and not settings.initial_input:
            resting = np.array([float(variables[name].start or 0) for name in moved])
        self.context = settings.context(tuple(outputs), moved, timing, resting)
        if timing.runs_programs:
            try:
                model = self._linearised()
            except PlantFailure as error:
                raise InputError(f"is {settings.file}, and {error}; check its parameters.", "file") from None
            self.context = dataclasses.replace(
                self.context, nominal=model and settings.with_valves(model, self.context)
            )

    def started(self) -> tuple[Instance, Model]:
        context, values = self.context, {name: nominal(own) for name, own in self.settings.parameters.items()}
        instance = Instance(
            self.archive, values | dict(zip(context.inputs, self.settings.resting_flows(context).tolist()))
        )
        tunables, p = {name: values[name] for name in self.schedules}, len(context.targets)
        unit = instance.unit(context.dt, context.inputs, tunables, context.targets, self.deviations)
        at = Places(*np.cumsum([0, len(context.inputs), 1, p, 0, p, p, 0]).tolist())
        return instance, Model(unit, at, np.empty(0), np.array([*tunables.values()], float))

    def _response(self, inputs: Floats) -> Floats:
        (instance, model), ticks = self.started(), int(np.clip(self.steps, SHORTEST_TEST, LONGEST_TEST))
        parts, outputs = Parts([model], f, h), np.empty((ticks, len(self.context.targets)))
        Block(model.point(u=inputs)).call(_hold, parts.table if COMPILED else parts, outputs)
        instance.close()
        return outputs

    def _linearised(self) -> LinearModel | None:
        """About its start. Each step's response is taken less that of a run without one."""
        context, resting = self.context, self.settings.resting_flows(self.context)
        held, sizes = self._response(resting), np.where(resting, np.abs(resting), 1.0)
        assert context.actuators
        low, high, moved = context.actuators.low, context.actuators.high, len(context.moved)
        sizes[:moved] = np.where(np.isfinite(high - low), high - low, sizes[:moved]) * np.where(
            resting[:moved] < high, 1, -1
        )
        if not sizes.size:
            return None
        once, twice = (
            np.stack(
                [(self._response(resting + times * nudge) - held) / times for nudge in np.diag(NUDGE * sizes)], axis=2
            )
            for times in (1, 2)
        )
        reach = np.fmax.accumulate(np.abs(once).max(axis=2, keepdims=True), axis=0)
        floor = CURVED * reach[min(SHORTEST_TEST // 10, len(reach) - 1)]  # or a solver's first errors would end it
        straight = (np.abs(once - twice) <= CURVED * np.maximum(reach, np.nan_to_num(floor))).all(axis=(1, 2))
        steps = (2 * once - twice)[: np.argmin(np.append(straight, False))]
        if len(steps) < FEWEST_TICKS or not steps.any():
            return None
        silent = int(np.argmax((np.abs(steps) > 1e-12 * reach[len(steps) - 1]).any(axis=(1, 2)))) - 1
        silent = int(np.clip(silent, 0, min(LONGEST_DELAY, len(steps) - FEWEST_TICKS)))
        A, B, C = realised(steps[silent:])
        A, B, C, D = delayed(LinearModel(A, B, C, np.zeros((len(C), sizes.size))), silent).matrices
        B, noise = B / (NUDGE * sizes), np.diag(np.append(np.zeros(len(A)), self.deviations**2))
        return LinearModel(A, B, C, D, noise, -B @ resting, held[0], np.zeros(len(A)))

    def start(self, replication: Replication) -> PlantSimulation:
        assert self.timing.runs_programs
        return FmuSimulation(self, replication)


class FmuSimulation(PlantSimulation):
    def __init__(self, simulator: FmuSimulator, replication: Replication) -> None:
        settings, context, timing = simulator.settings, simulator.context, simulator.timing
        self.instance, model = simulator.started()
        places = {name: [k] for k, name in enumerate(simulator.schedules)}
        super().__init__(settings, context, timing, replication, model, model.point(), parameters=places)
        self.unit, self.tracks = (
            model.state,
            [Track(own, name, timing, replication) for name, own in simulator.schedules.items()],
        )
        self.source = NoiseSource(settings.noise, "output noise", len(context.targets), replication.streams)

    def draws(self, start: int, stop: int) -> Truth:
        parameters = np.column_stack([np.empty((stop - start, 0)), *(own.values(start, stop) for own in self.tracks)])
        return {"noise": self.source.values(stop - start), "parameters": parameters}

    def fault(self) -> str:
        said = f" ({self.instance.said[0]})" * bool(self.instance.said[0])
        return f"a step of the FMU failed{said}" * bool(self.unit.status[0] > WARNING)
