"""A nonlinear plant, written as equations."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import simpy
from pydantic import BeforeValidator, Field, PlainValidator
from simpy.events import ProcessGenerator

from simkit.compiling.fields import Floats, indices
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import NonNegative, Settings, as_list, number_or_named, one_or_many
from simkit.core.config.times import Time, seconds
from simkit.core.simulation.processes import RunningPlant
from simkit.environments.plants.dead_time import DeadTime, in_ticks, lags_of, resolved
from simkit.environments.plants.equations.expressions import CompiledExpressions, Translator
from simkit.environments.plants.equations.integration import NOISE_TERMS, new_integrator
from simkit.environments.plants.equations.model import EquationModel
from simkit.environments.plants.plant import OVERFLOW, PlantSettings, PlantSimulation
from simkit.environments.plants.schedule import Schedule, Track, Varying, count_modes, for_each, nominal
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.environments.plants.switching import Modes, Switching
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model, linearised
from simkit.interfaces.ports import Places

Expression = Annotated[
    str,
    BeforeValidator(
        lambda given: str(int(given)) if isinstance(given, bool) else given, json_schema_input_type=str | float
    ),
]
Deviations = Annotated[Any, number_or_named(NonNegative)]
OutputDeviations = Annotated[
    Any, PlainValidator(lambda given: _deviations(given), json_schema_input_type=float | list[float] | dict[str, float])
]


class Event(Settings):
    """Something that happens each time that a condition becomes true, such as a trip or a cleaning."""

    when: Expression
    """Such as `h > 3`. It is checked at each tick."""
    set: dict[str, Expression] = Field(min_length=1)
    """New values of states or parameters. A parameter that has been set no longer follows its schedule."""
    after: Time = 0.0
    """How long it takes to happen."""


class Equations(PlantSettings):
    """A nonlinear plant, in continuous or discrete time. Its expressions are compiled, and may use the time `t`."""

    states: dict[str, float] = Field(min_length=1, max_length=limits.EQUATION_STATES)
    """Their values at tick 0."""
    inputs: Annotated[list[str], one_or_many(str)] = []
    """Their names. Disturbances need not be among them."""
    parameters: dict[str, Varying] = {}
    """Numbers or schedules. The nominal model has their starts."""
    define: dict[str, Expression] = {}
    """Names for parts of expressions, in any order."""
    derivatives: dict[str, Expression] | None = None
    """Of each state, a second."""
    updates: dict[str, Expression] | None = None
    """Instead of `derivatives`: each state's value at the next tick."""
    outputs: dict[str, Expression] = Field(min_length=1)
    """What is measured."""
    process_sd: Deviations = 0.0
    """One number, or one by state: the root of the noise's intensity or, in discrete time, its deviation."""
    measurement_sd: OutputDeviations = 0.0
    """One number, a list, or one by output."""
    events: Annotated[list[Event], one_or_many(Event)] = Field([], max_length=100)
    """What happens when the state meets a condition."""
    dead_time: DeadTime = 0.0
    """How long an input takes to reach the plant: a time, or a schedule in seconds."""
    noise: Noise = Noise()
    """The shape of the noise at the output."""
    switching: Switching | None = None
    """How the plant moves between the `modes` that its schedules list."""

    needs = {"noise": "measurement_sd"}

    def open(self, timing: Timing) -> Simulator:
        return EquationSimulator(self, timing)


def _deviations(given: Any) -> Any:
    values = list(given.values()) if isinstance(given, Mapping) else as_list(given)
    if not all(isinstance(own, int | float) and 0 <= own < 1e100 for own in values):
        raise InputError(f"is {given!r:.60}; a deviation is a number, 0 or more.")
    return given


def by_name(given: Any, names: Sequence[str], key: str) -> Floats:
    if not isinstance(given, Mapping):
        return np.array(for_each(as_list(given), tuple(names), key), dtype=float)
    for name in given.keys() - set(names):
        raise InputError(f"is not known here; {suggest(name, names)}", key, name)
    return np.array([given.get(name, 0.0) for name in names], dtype=float)


class EquationSimulator(Simulator):
    controllable = True

    def __init__(self, settings: Equations, timing: Timing) -> None:
        self.settings, self.timing, self.steps = settings, timing, timing.steps
        moved = settings.moved([*settings.inputs, *settings.disturbances])
        context = settings.context(tuple(settings.outputs), moved, timing, settings.resting_input(moved, timing))
        self.continuous, self.dead_time = settings.updates is None, resolved(settings.dead_time, timing.dt)
        self.schedules = {**settings.parameters, "dead time": self.dead_time}
        self.modes = count_modes(
            [own for own in self.schedules.values() if isinstance(own, Schedule)], settings.switching
        )
        self.model = self._compile(context)
        nominal_model = linearised(self.model, settings.resting_flows(context))
        if timing.closed and nominal_model and nominal_model.D[:, : len(moved)].any():
            raise InputError("responds within the same tick, which a closed loop cannot; add `dead_time` or a lag.")
        written = settings.written() | {"initial_input": list(context.loop.resting[: len(moved)]) or None}
        written = {key: value for key, value in written.items() if key != "input" and value is not None}
        linear = nominal_model and settings.with_valves(nominal_model, context)
        self.context = dataclasses.replace(
            context,
            plant=dataclasses.replace(context.plant, nominal=linear, settings=written, states=tuple(settings.states)),
        )

    def _places(self, inputs: tuple[str, ...]) -> dict[str, str]:
        settings, places = self.settings, dict[str, str]()
        groups = ("states", "x", settings.states), ("inputs", "u", inputs), ("parameters", "p", settings.parameters)
        for key, array, names in (*groups, ("define", "", settings.define)):
            for i, name in enumerate(names):
                if name in places or not name.isidentifier():
                    problem = "is the name of something else too" if name in places else "is not a plain name"
                    raise InputError(f"{problem}; give it its own, of letters, digits and _.", key, name)
                places[name] = f"{array}[{i}]"
        return {"t": f"x[{len(settings.states)}]", **places}

    def _compile(self, context: Context) -> Model:
        settings, key = self.settings, "derivatives" if self.continuous else "updates"
        if (settings.derivatives is None) == (settings.updates is None):
            raise InputError("needs either `derivatives` or `updates`.")
        changes, states = getattr(settings, key), list(settings.states)
        for name in changes.keys() - set(states):
            raise InputError(f"is not a state; {suggest(name, states)}", key, name)
        for name in set(states) - changes.keys():
            raise InputError(f"has nothing for the state {name}; add it.", key)
        translator = Translator(places := self._places(context.inputs), settings.define)
        slopes = [translator.translate(changes[name], (key, name)) for name in states]
        read = [own for i, event in enumerate(settings.events) for own in self._event(translator, i, event)]
        read += [translator.translate(text, ("outputs", name)) for name, text in settings.outputs.items()]
        first = list(settings.states.values())
        if places["t"] == f"x[{len(states)}]" and "t" in translator.reaching(
            set().union(*(used for _, used in slopes + read))
        ):
            tick = translator.translate("1" if self.continuous else f"t + {self.timing.dt!r}", (key,))
            slopes, first = [*slopes, tick], [*first, 0.0]  # the time is one more state
        expressions = CompiledExpressions(
            (translator.function(slopes), translator.function(read)), translator.constants
        )
        n, m, p = len(first), len(context.inputs), len(context.targets)
        typical = 1e-4 * np.where(first, np.abs(first), 1e-3 * (np.abs(first).max() or 1.0))
        solver = new_integrator(expressions, (n, m, len(settings.parameters), len(read)), typical, self.timing.dt)
        noisy = np.flatnonzero(process := by_name(settings.process_sd, states, "process_sd"))
        measurement = by_name(settings.measurement_sd, context.targets, "measurement_sd")
        waiting = np.tile(settings.resting_flows(context), lags_of(self.dead_time, self.timing, self.continuous)[-1])
        sources, size = noisy.size * (NOISE_TERMS if self.continuous else 1) + p, n + waiting.size
        at = Places(*np.cumsum([size, m, 1, sources, len(read) - p, p, p, size]).tolist())
        parameters = np.array([nominal(own) for own in self.schedules.values()])
        parameters[-1] = in_ticks(parameters[-1], self.timing.dt, self.continuous)
        state = EquationModel(solver, self.continuous, indices(noisy), process[noisy], measurement)
        return Model(state, at, np.append(first, waiting), parameters, uncertain=n)

    def _event(self, translator: Translator, i: int, event: Event) -> list[tuple[str, set[str]]]:
        for name in event.set.keys() - (known := {*self.settings.states, *self.settings.parameters}):
            raise InputError(f"is not a state or a parameter; {suggest(name, known)}", "events", i, "set", name)
        condition, used = translator.translate(event.when, ("events", i, "when"))
        values = [translator.translate(text, ("events", i, "set", name)) for name, text in event.set.items()]
        return [(f"1.0 * ({condition} != 0.0)", used), *values]

    def start(self, replication: Replication) -> PlantSimulation:
        return EquationSimulation(self, replication)


class EquationSimulation(PlantSimulation):
    def __init__(self, simulator: EquationSimulator, replication: Replication) -> None:
        settings, timing, model = simulator.settings, simulator.timing, copy.deepcopy(simulator.model)
        self.simulator, self.replication = simulator, replication
        values = {f" {place}": place for place in range(model.at.inner, model.at.true)}
        values |= {name: i for i, name in enumerate(settings.states)}
        starts = model.at.inner + np.cumsum([0, *(1 + len(event.set) for event in settings.events)])
        events = [functools.partial(self._watch, event, int(start)) for event, start in zip(settings.events, starts)]
        parameters = {name: [i] for i, name in enumerate(settings.parameters)}
        super().__init__(
            settings, simulator.context, timing, replication, model, model.point(), values, parameters, events
        )
        self.tracks = [Track(value, name, timing, replication) for name, value in simulator.schedules.items()]
        self.modes = settings.switching and Modes(settings.switching, simulator.modes, timing.dt, replication)
        outputs = len(settings.outputs)
        self.noises = (
            NoiseSource(Noise(), "process noise", model.at.inner - model.at.noise - outputs, replication.streams),
            NoiseSource(settings.noise, "output noise", outputs, replication.streams),
        )
        self.hidden = [
            *(f"state/{name}" for name in settings.states),
            *(f"parameter/{name}" for name in settings.parameters),
            "",
        ]

    def _watch(self, event: Event, place: int, env: simpy.Environment, plant: RunningPlant) -> ProcessGenerator:
        dt = self.context.dt
        while True:
            yield plant.when(f" {place}", above=0.5)
            if delay := seconds(event.after, dt):
                yield env.timeout(delay)
            for name, value in [(name, plant[f" {place + 1 + i}"]) for i, name in enumerate(event.set)]:
                plant[name] = value
            self.replication.mark(event.when, round(env.now / dt))
            yield plant.when(f" {place}", below=0.5)

    def draws(self, start: int, stop: int) -> Truth:
        modes = self.modes.values(start, stop) if self.modes else None
        parameters = np.column_stack([track.values(start, stop, modes) for track in self.tracks])
        parameters[:, -1] = in_ticks(parameters[:, -1], self.context.dt, self.simulator.continuous)
        truth = {"noise": np.hstack([source.values(stop - start) for source in self.noises]), "parameters": parameters}
        return truth if modes is None else truth | {"truth/mode/": modes + 1.0}

    def fault(self) -> str:
        point, names = self.plant.point, self.context
        for kind, own, first in (("state", names.plant.states, 0), ("output", names.targets, point.at.true)):
            if broken := [name for i, name in enumerate(own) if not abs(point.values[first + i]) < OVERFLOW]:
                return f"the {kind} {' and '.join(broken)} stopped being finite"
        return ""
