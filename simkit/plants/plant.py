"""What every plant has: inputs that are generated or chosen, limits on them, and an open-loop run."""

import functools
import threading
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel
from simkit.config.errors import InputError, under
from simkit.config.settings import Numbers, Positive, Settings, as_list, one_or_many
from simkit.config.timebase import TimeBase
from simkit.interfaces.context import Actuators, Context, limited
from simkit.interfaces.environment import Environment, Replication, Simulation, Timing, Truth, check_names
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Point, f, h
from simkit.plants.processes import RunningPlant
from simkit.plants.schedule import for_each
from simkit.plants.signals import Input, InputSource
from simkit.simulation.loop import EMPTY, Loop
from simkit.simulation.plant import Plant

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


class PlantSettings(Environment):
    input: Annotated[list[Input], one_or_many(Input)] = [Input()]
    """The test input in open loop: one for all inputs, or one for each."""
    limits: Limits = Limits()
    """Saturation and rate limits on the inputs."""
    initial_input: Numbers | None = None
    """What the inputs were before tick 0. By default their mean, or 0 in a closed loop."""

    processes: Annotated[list[Any], BeforeValidator(as_list)] = Field([], exclude=True)
    """In Python, generator functions of `(env, plant)`: SimPy processes that read and change the plant."""

    def resting_input(self, inputs: tuple[str, ...], timing: Timing) -> Floats:
        usual = [0.0] if timing.closed else [source.mean for source in for_each(self.input, inputs, "input")]
        return np.array(for_each(self.initial_input or usual, inputs, "initial_input"), dtype=float)

    def context(self, outputs: tuple[str, ...], inputs: tuple[str, ...], timing: Timing, initial: Floats) -> Context:
        check_names([*outputs, *inputs], "inputs")
        sources = for_each(self.input, inputs, "input")
        known = tuple(name for name, source in zip(inputs, sources) if source.known_ahead and not timing.closed)
        actuators = self.limits.actuators(inputs, timing.dt, initial)
        return Context(
            outputs, inputs, known, timing.closed or known == inputs, TimeBase(timing.dt), actuators=actuators
        )


@kernel
def _limit(values: Floats, actuators: Actuators, held: Floats) -> None:
    for i in range(values.shape[0]):
        for k in range(held.size):
            values[i, k] = held[k] = limited(actuators, k, values[i, k], held[k])


class PlantSimulation(Simulation):
    """`point` is where the model starts. A process knows the point's `values` and `parameters` by these names."""

    def __init__(
        self,
        settings: PlantSettings,
        context: Context,
        replication: Replication,
        model: Model,
        point: Point,
        values: Mapping[str, int] | None = None,
        parameters: Mapping[str, int] | None = None,
    ) -> None:
        assert context.actuators
        bounds = np.zeros((point.at.measured if settings.processes else 0, 2))
        self.plant = Plant(Parts([model], f, h), point, np.full(point.parameters.size, np.nan), bounds)
        outputs = {name: point.at.true + k for k, name in enumerate(context.targets)}
        self.running = None
        if settings.processes:
            point.values[:] = model.evaluate(h, point)
            self.running = RunningPlant(self.plant, {**outputs, **(values or {})}, parameters or {}, context.dt)
            for process in settings.processes:
                self.running.clock.process(process(self.running.clock, self.running))
        self.context, self.actuators, self.held = context, context.actuators, context.actuators.initial.copy()
        self.is_limited = bool(settings.limits.model_fields_set)
        self.sources = [
            InputSource(source, name, context.dt, replication.streams)
            for name, source in zip(context.inputs, for_each(settings.input, context.inputs, "input"))
        ]

    @abstractmethod
    def draws(self, start: int, stop: int) -> Truth:
        """The `noise` and the `parameters` of these ticks, and what else is true of them."""

    def enter(self, loop: Loop, bound: float) -> None:
        loop.replace(plant=self.plant, bound=bound)
        loop.simulation = self.running

    def truth(self, start: int, stop: int) -> Truth:
        outputs = len(self.context.targets)
        signals = np.empty((stop - start, len(self.context.signals)))
        for column, source in enumerate(self.sources, outputs):
            signals[:, column] = source.values(start, stop)
        if self.is_limited:
            _limit(signals[:, outputs:], self.actuators, self.held)
        truth, loop = self.draws(start, stop), _open_loop(threading.get_ident())
        self.enter(loop, OVERFLOW)
        loop.state.now[0], true = start - 1, np.empty((stop - start, outputs))
        done = loop.run(EMPTY._replace(values=signals, noise=truth["noise"], parameters=truth["parameters"], true=true))
        if done < stop - start:
            raise InputError(
                f"diverges by tick {start + done}; make it stable, shorten the run, or control it.", "environment"
            )
        return {**truth, "signals": signals}


@functools.lru_cache(maxsize=64)
def _open_loop(thread: int) -> Loop:
    """A loop without agents, which each thread uses again and again."""
    return Loop(Context(()), Parts())
