"""What every plant has: inputs that are generated or chosen, limits on them, and an open-loop run."""

from typing import Annotated, Any

import numpy as np

from simkit.core.context import Actuators, Context
from simkit.core.controller import limited
from simkit.core.errors import InputError, under
from simkit.core.schedule import for_each
from simkit.core.settings import Numbers, Positive, Settings, one_or_many
from simkit.core.steps import drive, sample
from simkit.core.timebase import TimeBase
from simkit.core.world import Environment, Frame, Replication, Run, Stretch, check_names
from simkit.environments.signals import Input, InputSource
from simkit.jit import Floats, kernel, loop_for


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

    def resting_input(self, inputs: tuple[str, ...], frame: Frame) -> Floats:
        usual = [0.0] if frame.closed else [source.mean for source in for_each(self.input, inputs, "input")]
        return np.array(for_each(self.initial_input or usual, inputs, "initial_input"), dtype=float)

    def context(self, outputs: tuple[str, ...], inputs: tuple[str, ...], frame: Frame, initial: Floats) -> Context:
        check_names([*outputs, *inputs], "inputs")
        sources = for_each(self.input, inputs, "input")
        known = tuple(name for name, source in zip(inputs, sources) if source.known_ahead and not frame.closed)
        actuators = self.limits.actuators(inputs, frame.dt, initial)
        return Context(outputs, inputs, known, frame.closed or known == inputs, TimeBase(frame.dt), actuators=actuators)


@kernel
def _open_loop(plant: Any, signals: Floats, true: Floats) -> None:
    for i in range(signals.shape[0]):
        sample(plant, i, signals[i, true.size :], true, signals[i])
        drive(plant, i, signals[i, true.size :])


@kernel
def _limit(values: Floats, actuators: Actuators, held: Floats) -> None:
    for i in range(values.shape[0]):
        for k in range(held.size):
            values[i, k] = held[k] = limited(actuators, k, values[i, k], held[k])


class PlantRun(Run):
    def __init__(self, settings: PlantSettings, context: Context, replication: Replication) -> None:
        assert context.actuators
        self.context, self.actuators, self.held = context, context.actuators, context.actuators.initial.copy()
        self.is_limited = bool(settings.limits.model_fields_set)
        self.sources = [
            InputSource(source, name, context.dt, replication.streams)
            for name, source in zip(context.inputs, for_each(settings.input, context.inputs, "input"))
        ]

    def stretch(self, start: int, stop: int) -> Stretch:
        outputs = len(self.context.targets)
        signals = np.empty((stop - start, len(self.context.signals)))
        for column, source in enumerate(self.sources, outputs):
            signals[:, column] = source.values(start, stop)
        if self.is_limited:
            _limit(signals[:, outputs:], self.actuators, self.held)
        plant, stretch = self.plant(start, stop)
        loop_for(_open_loop, plant)(plant, signals, np.empty(outputs))
        if not -1e100 < signals.min() <= signals.max() < 1e100:
            tick = start + int(np.argmin(np.abs(signals).max(axis=1) < 1e100))
            raise InputError(f"diverges by tick {tick}; make it stable, shorten the run, or control it.", "environment")
        return {**stretch, "signals": signals}
