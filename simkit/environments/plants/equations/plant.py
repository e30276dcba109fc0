"""A nonlinear plant, written as equations."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
import simpy
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator
from simpy.events import ProcessGenerator

from simkit.compiling.fields import Floats, indices
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import NonNegative, Settings, as_list, number_or_named, one_or_many
from simkit.core.config.times import Time, seconds
from simkit.core.simulation.processes import RunningPlant
from simkit.environments.plants.dead_time import DeadTime, in_ticks, lags_of, resolved
from simkit.environments.plants.equations.expressions import CompiledExpressions, Translator
from simkit.environments.plants.equations.integration import NOISE_TERMS, Integrator, new_integrator
from simkit.environments.plants.equations.model import EquationModel
from simkit.environments.plants.plant import OVERFLOW, PlantSettings, PlantSimulation
from simkit.environments.plants.schedule import Schedule, Track, Varying, count_modes, for_each, nominal
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.environments.plants.switching import Modes, Switching
from simkit.interfaces.context import Context, KnownPlant
from simkit.interfaces.environment import Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model, linearised
from simkit.interfaces.ports import Places
from simkit.methods.linear import LinearModel

ABSOLUTE_SHARE = 1e-4  # of a state's first value; below this, the solver's error is not relative to the state
SIZE_AT_ZERO = 1e-3  # of the largest first value, which stands in for that of a state that starts at zero

Translation = tuple[str, set[str]]  # an expression's code, and the names that it uses


def _expression_text(given: object) -> object:
    return str(int(given)) if isinstance(given, bool) else given  # YAML reads `true` as a boolean


def _deviations(given: object) -> object:
    values = list(given.values()) if isinstance(given, Mapping) else as_list(given)
    if not all(isinstance(value, int | float) and 0 <= value < OVERFLOW for value in values):
        raise InputError(f"is {given!r:.60}; a standard deviation is a number, 0 or more.")
    return given


Expression = Annotated[str, BeforeValidator(_expression_text, json_schema_input_type=str | float)]
Deviations = Annotated[float | dict[str, float], number_or_named(NonNegative)]
OutputDeviations = Annotated[
    float | list[float] | dict[str, float],
    PlainValidator(_deviations, json_schema_input_type=float | list[float] | dict[str, float]),
    PlainSerializer(lambda given: given),  # whole numbers are kept as given, and pydantic would warn of them
]


class Event(Settings):
    """Something that happens each time that a condition becomes true, such as a trip or a cleaning."""

    when: Expression
    """Such as `h > 3`. It is checked at each tick."""
    set: dict[str, Expression] = Field(min_length=1)
    """New values of states or parameters. A parameter that has been set no longer follows its schedule."""
    after: Time = 0.0
    """How long it takes to happen."""

    @property
    def value_count(self) -> int:
        """How many values the model computes for it: its condition, and each that it sets."""
        return 1 + len(self.set)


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


def _typical_sizes(first_values: Sequence[float]) -> Floats:
    sizes = np.abs(first_values)
    return ABSOLUTE_SHARE * np.where(sizes > 0, sizes, SIZE_AT_ZERO * (sizes.max() or 1.0))


def _hidden_name(place: int) -> str:
    """What a process calls an event's condition or value. The space keeps it apart from the user's names."""
    return f" {place}"


def by_name(given: object, names: Sequence[str], key: str) -> Floats:
    """A number for each name, from one number, a list, or a mapping in which those left out are 0."""
    if not isinstance(given, Mapping):
        return np.array(for_each(as_list(given), tuple(names), key), dtype=float)
    for name in given.keys() - set(names):
        raise InputError(f"is not known here; {suggest(name, names)}", key, name)
    return np.array([given.get(name, 0.0) for name in names], dtype=float)


class EquationSimulator(Simulator):
    """A plant's expressions, compiled, and their linearisation at the start."""

    controllable = True

    def __init__(self, settings: Equations, timing: Timing) -> None:
        self.settings = settings
        self.timing = timing
        self.steps = timing.steps
        moved = settings.moved([*settings.inputs, *settings.disturbances])
        context = settings.context(tuple(settings.outputs), moved, timing, settings.resting_input(moved, timing))
        self.continuous = settings.updates is None
        self.dead_time = resolved(settings.dead_time, timing.dt)
        self.schedules = {**settings.parameters, "dead time": self.dead_time}
        changing = [value for value in self.schedules.values() if isinstance(value, Schedule)]
        self.modes = count_modes(changing, settings.switching)
        self.model = self._compile(context)

        linear = linearised(self.model, settings.resting_flows(context))
        if timing.closed and linear and linear.D[:, : len(moved)].any():
            raise InputError("responds within the same tick, which a closed loop cannot; add `dead_time` or a lag.")
        self.context = dataclasses.replace(context, plant=self._known_plant(context, linear))

    def _known_plant(self, context: Context, linear: LinearModel | None) -> KnownPlant:
        """Agents get the linearisation, and the settings, from which they can compile the equations themselves."""
        written = self.settings.written()
        written.pop("input", None)
        written["initial_input"] = list(context.loop.resting[: len(context.moved)]) or None
        return dataclasses.replace(
            context.plant,
            nominal=linear and self.settings.with_valves(linear, context),
            settings={key: value for key, value in written.items() if value is not None},
            states=tuple(self.settings.states),
        )

    def _places(self, inputs: tuple[str, ...]) -> dict[str, str]:
        """The code for each name that the plant defines."""
        settings = self.settings
        groups = [
            ("states", "x", settings.states),
            ("inputs", "u", inputs),
            ("parameters", "p", settings.parameters),
            ("define", "", settings.define),
        ]
        places: dict[str, str] = {}
        for key, array, names in groups:
            for i, name in enumerate(names):
                if name in places or not name.isidentifier():
                    problem = "is the name of something else too" if name in places else "is not a plain name"
                    raise InputError(f"{problem}; give it its own, of letters, digits and _.", key, name)
                places[name] = f"{array}[{i}]"
        return places

    def _state_equations(self) -> tuple[str, dict[str, str]]:
        """The key under which the states' equations stand, and one for each state, in order."""
        settings = self.settings
        if (settings.derivatives is None) == (settings.updates is None):
            raise InputError("needs either `derivatives` or `updates`.")
        key = "derivatives" if self.continuous else "updates"
        equations = getattr(settings, key)
        for name in equations.keys() - settings.states.keys():
            raise InputError(f"is not a state; {suggest(name, list(settings.states))}", key, name)
        for name in settings.states.keys() - equations.keys():
            raise InputError(f"has nothing for the state {name}; add it.", key)
        return key, {name: equations[name] for name in settings.states}

    def _integrator(self, context: Context) -> Integrator:
        """Compile the expressions. The integrator's `x` is left at the first state."""
        settings = self.settings
        key, equations = self._state_equations()
        places = self._places(context.inputs)
        translator = Translator({"t": f"x[{len(equations)}]", **places}, settings.define)
        slopes = [translator.translate(text, (key, name)) for name, text in equations.items()]
        values_read = []
        for number, event in enumerate(settings.events):
            values_read += self._event(translator, number, event)
        values_read += [translator.translate(text, ("outputs", name)) for name, text in settings.outputs.items()]

        first_values = list(settings.states.values())
        used_names = set().union(*(used for _, used in slopes + values_read))
        if "t" not in places and "t" in translator.reaching(used_names):  # the time is then one more state
            slopes.append(translator.translate("1" if self.continuous else f"t + {self.timing.dt!r}", (key,)))
            first_values.append(0.0)
        functions = (translator.function(slopes), translator.function(values_read))
        expressions = CompiledExpressions(functions, translator.constants)
        sizes = (len(first_values), len(context.inputs), len(settings.parameters), len(values_read))
        solver = new_integrator(expressions, sizes, _typical_sizes(first_values), self.timing.dt)
        solver.x[:] = first_values
        return solver

    def _compile(self, context: Context) -> Model:
        settings = self.settings
        solver = self._integrator(context)
        process_sd = by_name(settings.process_sd, list(settings.states), "process_sd")
        measurement_sd = by_name(settings.measurement_sd, context.targets, "measurement_sd")
        noisy = np.flatnonzero(process_sd)
        longest_lag = lags_of(self.dead_time, self.timing, self.continuous)[-1]
        initial = np.append(solver.x, np.tile(settings.resting_flows(context), longest_lag))
        draws_per_state = NOISE_TERMS if self.continuous else 1
        at = Places.of(
            inputs=len(context.inputs),
            outputs=len(context.targets),
            noises=noisy.size * draws_per_state + len(context.targets),
            states=initial.size,
            inner=sum(event.value_count for event in settings.events),
        )
        parameters = np.array([nominal(value) for value in self.schedules.values()])
        parameters[-1] = in_ticks(parameters[-1], self.timing.dt, self.continuous)
        state = EquationModel(solver, self.continuous, indices(noisy), process_sd[noisy], measurement_sd)
        return Model(state, at, initial, parameters, uncertain=solver.x.size)

    def _event(self, translator: Translator, number: int, event: Event) -> list[Translation]:
        """The event's condition, as 0 or 1, and then the values that it sets."""
        settable = {*self.settings.states, *self.settings.parameters}
        for name in event.set.keys() - settable:
            raise InputError(f"is not a state or a parameter; {suggest(name, settable)}", "events", number, "set", name)
        condition, used = translator.translate(event.when, ("events", number, "when"))
        values = [translator.translate(text, ("events", number, "set", name)) for name, text in event.set.items()]
        return [(f"1.0 * ({condition} != 0.0)", used), *values]

    def start(self, replication: Replication) -> PlantSimulation:
        return EquationSimulation(self, replication)


class EquationSimulation(PlantSimulation):
    """One run of a plant that is given by equations. Each event is a SimPy process."""

    def __init__(self, simulator: EquationSimulator, replication: Replication) -> None:
        self.simulator = simulator
        self.replication = replication
        settings = simulator.settings
        timing = simulator.timing
        model = copy.deepcopy(simulator.model)
        values = {_hidden_name(place): place for place in range(model.at.inner, model.at.true)}
        values |= {name: i for i, name in enumerate(settings.states)}
        parameters = {name: [i] for i, name in enumerate(settings.parameters)}
        events = []
        place = model.at.inner
        for event in settings.events:
            events.append(functools.partial(self._watch, event, place))
            place += event.value_count
        point = model.point()
        super().__init__(settings, simulator.context, timing, replication, model, point, values, parameters, events)

        self.tracks = [Track(value, name, timing, replication) for name, value in simulator.schedules.items()]
        self.modes = settings.switching and Modes(settings.switching, simulator.modes, timing.dt, replication)
        outputs = len(settings.outputs)
        process_draws = model.at.inner - model.at.noise - outputs
        self.noises = (
            NoiseSource(Noise(), "process noise", process_draws, replication.streams),
            NoiseSource(settings.noise, "output noise", outputs, replication.streams),
        )
        self.hidden = [
            *(f"state/{name}" for name in settings.states),
            *(f"parameter/{name}" for name in settings.parameters),
            "",  # the dead time
        ]

    def _watch(self, event: Event, place: int, env: simpy.Environment, plant: RunningPlant) -> ProcessGenerator:
        """The process of one event, whose condition stands at this place of the model's vector."""
        dt = self.context.dt
        condition = _hidden_name(place)
        while True:
            yield plant.when(condition, above=0.5)
            if delay := seconds(event.after, dt):
                yield env.timeout(delay)
            new_values = {name: plant[_hidden_name(at)] for at, name in enumerate(event.set, place + 1)}
            for name, value in new_values.items():
                plant[name] = value
            self.replication.mark(event.when, round(env.now / dt))
            yield plant.when(condition, below=0.5)

    def draws(self, start: int, stop: int) -> Truth:
        modes = self.modes.values(start, stop) if self.modes else None
        parameters = np.column_stack([track.values(start, stop, modes) for track in self.tracks])
        parameters[:, -1] = in_ticks(parameters[:, -1], self.context.dt, self.simulator.continuous)
        truth = {"noise": np.hstack([source.values(stop - start) for source in self.noises]), "parameters": parameters}
        return truth if modes is None else truth | {"truth/mode/": modes + 1.0}

    def fault(self) -> str:
        point = self.plant.point
        groups = [("state", self.context.plant.states, 0), ("output", self.context.targets, point.at.true)]
        for kind, names, first in groups:
            broken = [name for name, value in zip(names, point.values[first:]) if not abs(value) < OVERFLOW]
            if broken:
                return f"the {kind} {' and '.join(broken)} stopped being finite"
        return ""
