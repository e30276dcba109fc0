"""A user's own plant: any Python class with `outputs`, `inputs`, `sample` and `drive`."""

from typing import Any

import numpy as np
import simpy

from simkit.core.errors import InputError
from simkit.core.own import Own, in_order, number_or_mapping
from simkit.core.schedule import for_each
from simkit.core.settings import Numbers
from simkit.core.world import Frame, Replication, Stretch, World
from simkit.environments.plant import PlantRun, PlantSettings
from simkit.environments.signals import Noise, NoiseSource
from simkit.jit import Floats


class OwnPlant(Own, PlantSettings):
    measurement_sd: Numbers = [0.0]
    noise: Noise = Noise()

    def written(self) -> dict[str, Any]:
        return super().written() | self.model_dump(mode="json", exclude={"source", "options"}, exclude_none=True)

    def open(self, frame: Frame) -> World:
        return _OwnWorld(self, frame)


def adapt_plant(name: str, source: Any, options: dict[str, Any]) -> OwnPlant:
    for needed in ("outputs", "sample", "drive"):
        if not hasattr(source, needed):
            raise InputError(f"is {name}, which has no `{needed}`; a plant needs `outputs`, `sample` and `drive`.")
    ours = {key: options.pop(key) for key in options.keys() & OwnPlant.model_fields.keys() - {"source", "options"}}
    return OwnPlant(type=name, source=source, options=options, **ours)


class _OwnWorld(World):
    controllable, compiled = True, False

    def __init__(self, settings: OwnPlant, frame: Frame) -> None:
        plant = settings.create(dt=frame.dt)
        outputs, inputs = tuple(plant.outputs), tuple(getattr(plant, "inputs", ()))
        self.settings, self.steps = settings, frame.steps
        self.deviations = np.array(for_each(settings.measurement_sd, outputs, "measurement_sd"))
        self.context = settings.context(outputs, inputs, frame, settings.resting_input(inputs, frame))

    def start(self, replication: Replication) -> PlantRun:
        return _OwnRun(self, replication)


class _OwnRun(PlantRun):
    """The plant has a SimPy clock of its own, in seconds. Events due at a tick run before it is sampled."""

    def __init__(self, world: _OwnWorld, replication: Replication) -> None:
        super().__init__(world.settings, world.context, replication)
        self.own, self.clock, self.deviations = (
            world.settings.create(dt=world.context.dt),
            simpy.Environment(),
            world.deviations,
        )
        self.source = NoiseSource(world.settings.noise, "output noise", world.deviations.size, replication.streams)
        if hasattr(self.own, "start"):
            self.own.start(self.clock, replication.streams("plant"))

    def plant(self, start: int, stop: int) -> tuple[Any, Stretch]:
        self.first, self.noise = start, self.source.values(stop - start) * self.deviations
        return self, {}

    def sample(self, i: int, inputs: Floats, true: Floats, measured: Floats) -> None:
        now = (self.first + i) * self.context.dt
        while self.clock.peek() <= now + 1e-6 * self.context.dt:  # sums of periods miss a tick by rounding
            self.clock.step()
        if now > self.clock.now:
            self.clock.run(until=now)
        true[:] = in_order(self.context.targets, self.own.sample())
        measured[: true.size] = true + self.noise[i]

    def drive(self, i: int, inputs: Floats) -> None:
        self.own.drive(number_or_mapping(self.context.inputs, inputs))
