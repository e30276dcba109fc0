"""What every plant has: inputs that are generated or chosen, limits on them, and an open-loop run."""

import functools
import math
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Numbers, Positive, as_list, one_or_many
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import seconds
from simkit.core.simulation.driven import DrivenSimulation
from simkit.core.simulation.loop import EMPTY, Chunk, Loop
from simkit.core.simulation.plant import NO_PLANT, new_plant
from simkit.core.simulation.processes import Process
from simkit.core.simulation.valves import Valves
from simkit.environments.plants.actuators import Limits, Valve, new_valves
from simkit.environments.plants.schedule import (
    Schedule,
    Track,
    as_varying,
    extremes,
    for_each,
    nominal,
    written_varying,
)
from simkit.environments.plants.series import LogColumn, is_source
from simkit.environments.plants.signals import Input, InputSource, as_inputs
from simkit.interfaces.context import Actuators, Context, ControlLoop, KnownPlant, limited
from simkit.interfaces.environment import Environment, PlantFailure, Replication, Timing, Truth, check_names
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Point
from simkit.methods.linear import LinearModel, with_input_lag, with_input_scaled
from simkit.methods.process import Curve

OVERFLOW = 1e100  # a plant whose state passes this has diverged


def _disturbance(given: object) -> Input | Schedule | float:
    """A mapping is a test input, unless it has only the keys of a schedule."""
    if isinstance(given, Input):
        return given
    if isinstance(given, Mapping) and not is_source(given):
        is_schedule = given and "type" not in given and given.keys() <= Schedule.model_fields.keys()
        if not is_schedule:
            return Input.model_validate(given)
    return as_varying(given)


def _written_disturbance(disturbance: Input | Schedule | float) -> object:
    if isinstance(disturbance, Input):
        return {"type": disturbance.type, **disturbance.model_dump(mode="json", exclude_unset=True)}
    return written_varying(disturbance)


def _size(source: Input | Schedule | float, timing: Timing) -> float:
    """How far a test input or a disturbance varies. One that does not is measured by its level, or else by 1."""
    if isinstance(source, Input):
        return source.deviation() or abs(source.level) or 1.0
    low, high = _range(source, timing)
    return float((high - low) / 2 or abs(high) or 1.0)


def _range(disturbance: Input | Schedule | float, timing: Timing) -> list[float]:
    return disturbance.extremes() if isinstance(disturbance, Input) else list(extremes(disturbance, timing))


def _in_radians(given: object) -> object:
    return given if isinstance(given, Mapping) else {str(name): math.tau for name in as_list(given)}


Disturbance = Annotated[
    Input | Schedule | float,
    PlainValidator(_disturbance, json_schema_input_type=Input | Schedule | float),
    PlainSerializer(_written_disturbance),
]


class PlantSettings(Environment):
    input: Annotated[
        list[Input], BeforeValidator(as_inputs, json_schema_input_type=Input | list[Input] | list[float] | LogColumn)
    ] = [Input()]
    """The test input in open loop: one for all inputs, or one for each that is not a disturbance."""
    disturbances: dict[str, Disturbance] = {}
    """Inputs that are measured, and not a controller's to move: each a test input or a schedule, by name."""
    limits: Limits = Limits()
    """Saturation and rate limits on the inputs."""
    valve: Annotated[list[Valve], one_or_many(Valve)] = []
    """One for all inputs, or one for each."""
    initial_input: Numbers | None = None
    """What the inputs were before tick 0. By default their mean, or 0 in a closed loop."""
    integer_inputs: Annotated[list[str], one_or_many(str)] = []
    """Inputs that take whole numbers alone. What a controller asks for is rounded to the nearest."""
    angles: Annotated[
        dict[str, Positive], BeforeValidator(_in_radians, json_schema_input_type=str | list[str] | dict[str, float])
    ] = {}
    """Outputs that wrap around: their names if they are in radians, or each one's whole turn, as in `{heading: 360}`.
    Filters, controllers and scores then take the short way round."""
    processes: Annotated[list[Any], BeforeValidator(as_list)] = Field([], exclude=True)
    """In Python, generator functions of `(env, plant)`: SimPy processes that read and change the plant."""

    def moved(self, inputs: Sequence[str]) -> tuple[str, ...]:
        """The inputs that are not disturbances. In a study they come first."""
        for name in self.disturbances.keys() - set(inputs):
            raise InputError(f"is not an input of the plant; {suggest(name, inputs)}", "disturbances", name)
        return tuple(name for name in inputs if name not in self.disturbances)

    @property
    def resting_disturbances(self) -> list[float]:
        """What each disturbance was before tick 0."""
        sources = self.disturbances.values()
        return [source.level if isinstance(source, Input) else nominal(source) for source in sources]

    def resting_input(self, moved: tuple[str, ...], timing: Timing) -> Floats:
        """What each moved input was before tick 0."""
        usual = [0.0] if timing.closed else [source.level for source in for_each(self.input, moved, "input")]
        return np.array(for_each(self.initial_input or usual or [0.0], moved, "initial_input"), dtype=float)

    def _check_signals(self, outputs: tuple[str, ...], moved: tuple[str, ...], timing: Timing) -> None:
        inputs = (*moved, *self.disturbances)
        check_names([*outputs, *inputs], "inputs")
        for name in set(self.integer_inputs) - set(inputs):
            raise InputError(f"has {name}, which is not an input; {suggest(name, inputs)}", "integer_inputs")
        for name in self.angles.keys() - set(outputs):
            raise InputError(f"has {name}, which is not an output; {suggest(name, outputs)}", "angles")
        if timing.closed and len(moved) > 1 and any(source != Input() for source in self.input):
            cure = "list an input that it may not move under `disturbances`"
            raise InputError(f"has no effect, since the controller moves {', '.join(moved)}; {cure}.", "input")

    def _known_ahead(self, moved: tuple[str, ...]) -> tuple[str, ...]:
        """The inputs whose future is known in open loop. A disturbance's is known only if the scenario says so."""
        known = [name for name, source in zip(moved, for_each(self.input, moved, "input")) if source.known_ahead]
        for name, source in self.disturbances.items():
            if isinstance(source, Input) and "known_ahead" in source.model_fields_set and source.known_ahead:
                known.append(name)
        return tuple(known)

    def _known_plant(self, moved: tuple[str, ...], timing: Timing) -> KnownPlant:
        curves = self.curves(moved)
        is_curved = any(curve != Curve() for curve in curves)
        sources = [*for_each(self.input, moved, "input"), *self.disturbances.values()]
        return KnownPlant(
            angles=self.angles or None,
            curves=tuple((list(curve.points), list(curve.values)) for curve in curves) if is_curved else (),
            input_sizes=tuple(_size(source, timing) for source in sources),
        )

    def context(self, outputs: tuple[str, ...], moved: tuple[str, ...], timing: Timing, initial: Floats) -> Context:
        """What agents may know of this plant, but for its nominal model. `initial` is the resting input."""
        self._check_signals(outputs, moved, timing)
        inputs = (*moved, *self.disturbances)
        known_ahead = self._known_ahead(moved)
        actuators = self.limits.actuators(moved, timing.dt, initial)
        self.valves(moved, timing.dt, actuators)  # so that a mistake in them shows before any run
        return Context(
            targets=outputs,
            inputs=inputs,
            known_ahead=() if timing.closed else known_ahead,
            certain=(timing.closed and not self.disturbances) or known_ahead == inputs,
            time=TimeBase(timing.dt),
            disturbances=len(self.disturbances),
            plant=self._known_plant(moved, timing),
            loop=ControlLoop(
                actuators=actuators,
                ranges={name: _range(source, timing) for name, source in self.disturbances.items()} or None,
                resting=(*actuators.initial.tolist(), *self.resting_disturbances),
            ),
        )

    def valves(self, moved: tuple[str, ...], dt: float, actuators: Actuators) -> Valves:
        """The state of the moved inputs' valves at tick 0."""
        if not self.valve:
            return NO_PLANT.valves
        return new_valves(for_each(self.valve, moved, "valve"), dt, actuators)

    def curves(self, moved: tuple[str, ...]) -> list[Curve]:
        """The characteristic of each moved input's valve, which is a straight line if it has none."""
        return [valve.characteristic for valve in for_each(self.valve or [Valve()], moved, "valve")]

    def resting_flows(self, context: Context) -> Floats:
        """What reaches the plant from each input before tick 0."""
        flows = [curve(opening) for curve, opening in zip(self.curves(context.moved), context.loop.resting)]
        return np.append(flows, context.loop.resting[len(flows) :])

    def with_valves(self, model: LinearModel, context: Context) -> LinearModel:
        """The nominal model, with the slope of each valve's curve where it rests, and a state for its lag."""
        if not self.valve:
            return model
        for k, valve in enumerate(for_each(self.valve, context.moved, "valve")):
            resting = context.loop.resting[k]
            if valve.curve:
                curve = valve.characteristic
                slope = float(curve.slope(resting))
                model = with_input_scaled(model, k, slope, float(curve(resting)) - slope * resting)
            relay_lag = valve.relay(context.dt).period // 2
            lag = seconds(valve.lag, context.dt) / context.dt + relay_lag
            if lag:
                model = with_input_lag(model, k, lag, resting)
        return model


@kernel
def _limit(values: Floats, actuators: Actuators, held: Floats) -> None:
    """Keep each row of inputs within the limits, in place. `held` is the row before the first."""
    for i in range(values.shape[0]):
        for k in range(held.size):
            held[k] = limited(actuators, k, values[i, k], held[k])
            values[i, k] = held[k]


class PlantSimulation(DrivenSimulation):
    """One run of a plant, whose model starts at `point`.

    `values` and `parameters` give the names by which a SimPy process reads and sets the entries of that point.
    """

    def __init__(
        self,
        settings: PlantSettings,
        context: Context,
        timing: Timing,
        replication: Replication,
        model: Model,
        point: Point,
        values: Mapping[str, int] | None = None,
        parameters: Mapping[str, list[int]] | None = None,
        events: Sequence[Process] = (),
    ) -> None:
        assert context.loop.actuators
        self.context = context
        self.actuators = context.loop.actuators
        self.held = self.actuators.initial.copy()
        self.is_limited = bool(settings.limits.model_fields_set)
        valves = settings.valves(context.moved, context.dt, self.actuators)
        whole_inputs = [context.inputs.index(name) for name in settings.integer_inputs]
        self.plant = new_plant(model, point, valves, whole_inputs)
        if processes := [*settings.processes, *events]:
            point.values[point.at.inputs : point.at.one] = settings.resting_flows(context)
            outputs = {name: point.at.true + k for k, name in enumerate(context.targets)}
            self.start_processes(processes, outputs | dict(values or {}), parameters or {}, replication, context.dt)

        self.sources = [
            InputSource(source, name, context.dt, replication.streams)
            for name, source in zip(context.moved, for_each(settings.input, context.moved, "input"))
        ]
        self.disturbances: list[InputSource | Track] = []
        for name, source in settings.disturbances.items():
            if isinstance(source, Input):
                self.disturbances.append(InputSource(source, name, context.dt, replication.streams))
            else:
                self.disturbances.append(Track(source, name, timing, replication))

    @abstractmethod
    def draws(self, start: int, stop: int) -> Truth:
        """The `noise` and the `parameters` of these ticks, and what else is true of them."""

    hidden: Sequence[str] = ()  # the names, as diagnostics, of the states and parameters that are recorded

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        context = self.context
        ticks = stop - start
        truth = self.draws(start, stop)
        signals = np.empty((ticks, len(context.signals)))
        first_disturbance = len(context.signals) - context.disturbances
        for column, source in enumerate(self.disturbances, first_disturbance):
            signals[:, column] = source.values(start, stop)
        hidden = np.empty((ticks if self.hidden else 0, len(self.hidden)))  # the loop fills it in
        truth |= {f"truth/{name}": values for name, values in zip(self.hidden, hidden.T) if name}
        chunk = EMPTY._replace(
            values=signals,
            true=np.empty((ticks, len(context.targets))),
            noise=truth["noise"],
            parameters=truth["parameters"],
            hidden=hidden,
        )
        return chunk, truth

    def truth(self, start: int, stop: int) -> Truth:
        """Run these ticks in open loop, under the test inputs."""
        chunk, truth = self.chunk(start, stop)
        inputs = chunk.values[:, len(self.context.targets) :]
        for column, source in enumerate(self.sources):
            inputs[:, column] = source.values(start, stop)
        if self.is_limited:
            _limit(inputs, self.actuators, self.held)

        loop = _open_loop(threading.get_ident())
        self.enter(loop, OVERFLOW)
        loop.state.now[0] = start - 1
        reached = start + loop.run(chunk)
        if reached < stop:
            if fault := self.fault():
                raise PlantFailure(f"{fault} at tick {reached}")
            raise InputError(
                f"diverges by tick {reached}; make it stable, shorten the run, or control it.", "environment"
            )
        return {**truth, "signals": chunk.values}


@functools.lru_cache(maxsize=64)
def _open_loop(thread: int) -> Loop:
    """A loop without agents, which each thread uses again and again."""
    return Loop(Context(()), Parts())
