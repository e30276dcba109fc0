"""What every plant has: inputs that are generated or chosen, limits on them, and an open-loop run."""

import functools
import math
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.settings import NonNegative, Numbers, Positive, Settings, as_list, one_or_many
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import Time, seconds, ticks
from simkit.core.simulation.driven import DrivenSimulation
from simkit.core.simulation.loop import EMPTY, Chunk, Loop
from simkit.core.simulation.plant import NO_PLANT, new_plant
from simkit.core.simulation.processes import Process
from simkit.core.simulation.valves import Relays, Valves, new_curves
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

OVERFLOW = 1e100


class Limits(Settings):
    """What the actuators can do. Each key takes one number, or one for each input."""

    low: Numbers | None = None
    """The least value."""
    high: Numbers | None = None
    """The greatest value."""
    rate: Annotated[list[Positive], one_or_many(float)] | None = None
    """The greatest change in a second."""

    def actuators(self, inputs: tuple[str, ...], dt: float, initial: Floats) -> Actuators:
        with under("limits"):
            low, high, rate = (
                np.array(for_each(getattr(self, key) or [default], inputs, key), dtype=float)
                for key, default in (("low", -np.inf), ("high", np.inf), ("rate", np.inf))
            )
            if np.any(low >= high):
                raise InputError("must be above `low`.", "high")
        return Actuators(low, high, rate * dt, np.clip(initial, low, high))


class Valve(Settings):
    """What stands between an input and the plant. Agents know only what they asked of it."""

    stiction: NonNegative = 0.0
    """It sticks until it is asked to move by more than this, and then slips all the way."""
    backlash: NonNegative = 0.0
    """The play that is taken up when it reverses."""
    lag: Time = 0.0
    """Its time constant."""
    curve: dict[float, float] = Field({}, max_length=1000)
    """The flow at each of some openings, such as `{0: 0, 50: 20, 100: 100}`. It is straight between and beyond them."""
    period: Time = 0.0
    """Makes it a relay between the input's limits, which is on for its share of each period."""
    least_on: Time = 0.0
    """The shortest time for which a relay is on. What is then left out is made up later."""
    least_off: Time = 0.0
    """The same for being off."""

    def relay(self, dt: float) -> tuple[int, int, int]:
        """Its three times in ticks. Without a period it has the shortest that holds the other two."""
        period, on, off = (ticks(time, dt) for time in (self.period, self.least_on, self.least_off))
        if 0 < period < max(on, off):
            raise InputError("is shorter than a least time; lengthen it.", "valve", "period")
        return period or on + off, on, off

    @model_validator(mode="after")
    def _curve_rises(self) -> "Valve":
        if len(self.curve) == 1 or (np.diff(self.characteristic.values) <= 0).any():
            raise InputError("needs two points or more, and a flow that rises with the opening.", "curve")
        return self

    @property
    def characteristic(self) -> Curve:
        return Curve(*zip(*sorted(self.curve.items())))


def _disturbance(given: Any) -> Any:
    generated = isinstance(given, Input) or (
        isinstance(given, Mapping)
        and not is_source(given)
        and ("type" in given or not given.keys() <= Schedule.model_fields.keys() or not given)
    )
    return Input.model_validate(given) if generated else as_varying(given)


def _size(source: Any, timing: Timing) -> float:
    """How far a test input or a disturbance varies. One that does not is measured by its level, or else by 1."""
    if isinstance(source, Input):
        return source.deviation() or abs(source.level) or 1.0
    low, high = _range(source, timing)
    return float((high - low) / 2 or abs(high) or 1.0)


def _range(disturbance: Any, timing: Timing) -> list[float]:
    return disturbance.extremes() if isinstance(disturbance, Input) else list(extremes(disturbance, timing))


def _in_radians(given: Any) -> Any:
    return given if isinstance(given, Mapping) else {str(name): math.tau for name in as_list(given)}


Disturbance = Annotated[
    Any,
    PlainValidator(_disturbance, json_schema_input_type=Input | Schedule | float),
    PlainSerializer(
        lambda own: (
            {"type": own.type, **own.model_dump(mode="json", exclude_unset=True)}
            if isinstance(own, Input)
            else written_varying(own)
        )
    ),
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
        return [own.level if isinstance(own, Input) else nominal(own) for own in self.disturbances.values()]

    def resting_input(self, moved: tuple[str, ...], timing: Timing) -> Floats:
        usual = [0.0] if timing.closed else [source.level for source in for_each(self.input, moved, "input")]
        return np.array(for_each(self.initial_input or usual or [0.0], moved, "initial_input"), dtype=float)

    def context(self, outputs: tuple[str, ...], moved: tuple[str, ...], timing: Timing, initial: Floats) -> Context:
        inputs = (*moved, *self.disturbances)
        check_names([*outputs, *inputs], "inputs")
        for name in set(self.integer_inputs) - set(inputs):
            raise InputError(f"has {name}, which is not an input; {suggest(name, inputs)}", "integer_inputs")
        for name in self.angles.keys() - set(outputs):
            raise InputError(f"has {name}, which is not an output; {suggest(name, outputs)}", "angles")
        if timing.closed and len(moved) > 1 and any(source != Input() for source in self.input):
            cure = "list an input that it may not move under `disturbances`"
            raise InputError(f"has no effect, since the controller moves {', '.join(moved)}; {cure}.", "input")
        known = [name for name, source in zip(moved, for_each(self.input, moved, "input")) if source.known_ahead]
        known += [
            name
            for name, own in self.disturbances.items()
            if "known_ahead" in getattr(own, "model_fields_set", ()) and own.known_ahead
        ]
        actuators, curves = self.limits.actuators(moved, timing.dt, initial), self.curves(moved)
        self.valves(moved, timing.dt, actuators)
        sources = [*for_each(self.input, moved, "input"), *self.disturbances.values()]
        return Context(
            outputs,
            inputs,
            () if timing.closed else tuple(known),
            (timing.closed and not self.disturbances) or tuple(known) == inputs,
            TimeBase(timing.dt),
            disturbances=len(self.disturbances),
            plant=KnownPlant(
                angles=self.angles or None,
                curves=tuple(tuple(map(list, own)) for own in curves) if any(own != Curve() for own in curves) else (),
                input_sizes=tuple(_size(source, timing) for source in sources),
            ),
            loop=ControlLoop(
                actuators=actuators,
                ranges={name: _range(own, timing) for name, own in self.disturbances.items()} or None,
                resting=(*actuators.initial.tolist(), *self.resting_disturbances),
            ),
        )

    def valves(self, moved: tuple[str, ...], dt: float, actuators: Actuators) -> Valves:
        if not self.valve:
            return NO_PLANT.valves
        valves = for_each(self.valve, moved, "valve")
        settings = np.reshape([[own.stiction, own.backlash, seconds(own.lag, dt) / dt] for own in valves], (-1, 3))
        times = np.reshape([own.relay(dt) for own in valves], (-1, 3)).T.astype(float)
        low, high, initial = (part[: len(valves)] for part in (actuators.low, actuators.high, actuators.initial))
        if not np.isfinite(high - low)[times[0] > 0].all():
            raise InputError("is a relay, which switches between the input's `limits`; give both of them.", "valve")
        relays = Relays(*times.copy(), low, high, *np.zeros((3, len(valves))))  # type: ignore[call-arg]
        curves, states = new_curves([own.characteristic for own in valves]), np.tile(initial, (3, 1))
        return Valves(relays, *settings.T.copy(), curves, *states)  # type: ignore[call-arg]

    def curves(self, moved: tuple[str, ...]) -> list[Curve]:
        return [own.characteristic for own in for_each(self.valve or [Valve()], moved, "valve")]

    def resting_flows(self, context: Context) -> Floats:
        """What reaches the plant from each input before tick 0."""
        flows = [curve(own) for curve, own in zip(self.curves(context.moved), context.loop.resting)]
        return np.append(flows, context.loop.resting[len(flows) :])

    def with_valves(self, model: LinearModel, context: Context) -> LinearModel:
        """The nominal model, with the slope of each valve's curve where it rests, and a state for its lag. A relay
        adds half its period to that."""
        for k, valve in enumerate(for_each(self.valve, context.moved, "valve") if self.valve else []):
            curve, resting = valve.characteristic, context.loop.resting[k]
            if valve.curve:
                slope = float(curve.slope(resting))
                model = with_input_scaled(model, k, slope, float(curve(resting)) - slope * resting)
            if lag := seconds(valve.lag, context.dt) / context.dt + valve.relay(context.dt)[0] // 2:
                model = with_input_lag(model, k, lag, resting)
        return model


@kernel
def _limit(values: Floats, actuators: Actuators, held: Floats) -> None:
    for i in range(values.shape[0]):
        for k in range(held.size):
            values[i, k] = held[k] = limited(actuators, k, values[i, k], held[k])


class PlantSimulation(DrivenSimulation):
    """`point` is where the model starts. A process knows the point's `values` and `parameters` by these names."""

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
        valves = settings.valves(context.moved, context.dt, context.loop.actuators)
        whole_inputs = [context.inputs.index(name) for name in settings.integer_inputs]
        self.plant = new_plant(model, point, valves, whole_inputs)
        if processes := [*settings.processes, *events]:
            point.values[point.at.inputs : point.at.one] = settings.resting_flows(context)
            outputs = {name: point.at.true + k for k, name in enumerate(context.targets)}
            self.start_processes(processes, outputs | dict(values or {}), parameters or {}, replication, context.dt)
        self.context, self.actuators, self.held = context, context.loop.actuators, context.loop.actuators.initial.copy()
        self.is_limited = bool(settings.limits.model_fields_set)
        self.sources = [
            InputSource(source, name, context.dt, replication.streams)
            for name, source in zip(context.moved, for_each(settings.input, context.moved, "input"))
        ]
        self.disturbances = [
            InputSource(own, name, context.dt, replication.streams)
            if isinstance(own, Input)
            else Track(own, name, timing, replication)
            for name, own in settings.disturbances.items()
        ]

    @abstractmethod
    def draws(self, start: int, stop: int) -> Truth:
        """The `noise` and the `parameters` of these ticks, and what else is true of them."""

    hidden: Sequence[str] = ()  # the names, as diagnostics, of the states and parameters that are recorded

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        truth, count, context = self.draws(start, stop), stop - start, self.context
        signals, hidden = (
            np.empty((count, len(context.signals))),
            np.empty((count * bool(self.hidden), len(self.hidden))),
        )
        for column, source in enumerate(self.disturbances, len(context.signals) - context.disturbances):
            signals[:, column] = source.values(start, stop)
        truth |= {f"truth/{name}": values for name, values in zip(self.hidden, hidden.T) if name}
        drawn: dict[str, Any] = {"noise": truth["noise"], "parameters": truth["parameters"], "hidden": hidden}
        return EMPTY._replace(values=signals, true=np.empty((count, len(context.targets))), **drawn), truth

    def truth(self, start: int, stop: int) -> Truth:
        (chunk, truth), loop = self.chunk(start, stop), _open_loop(threading.get_ident())
        inputs = chunk.values[:, len(self.context.targets) :]
        for column, source in enumerate(self.sources):
            inputs[:, column] = source.values(start, stop)
        if self.is_limited:
            _limit(inputs, self.actuators, self.held)
        self.enter(loop, OVERFLOW)
        loop.state.now[0] = start - 1
        if (done := loop.run(chunk)) < stop - start:
            if fault := self.fault():
                raise PlantFailure(f"{fault} at tick {start + done}")
            raise InputError(
                f"diverges by tick {start + done}; make it stable, shorten the run, or control it.", "environment"
            )
        return {**truth, "signals": chunk.values}


@functools.lru_cache(maxsize=64)
def _open_loop(thread: int) -> Loop:
    """A loop without agents, which each thread uses again and again."""
    return Loop(Context(()), Parts())
