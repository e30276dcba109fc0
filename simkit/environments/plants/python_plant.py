"""A user's own plant: any Python class with `outputs`, `inputs`, `sample` and `drive`."""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.blocks import Callback, call_python
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Numbers
from simkit.core.simulation.plant import copy_values
from simkit.environments.plants.plant import PlantSettings, PlantSimulation
from simkit.environments.plants.processes import run_until
from simkit.environments.plants.schedule import for_each
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.interfaces.environment import Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h
from simkit.interfaces.python_parts import PythonPart, in_order, number_or_mapping


class PythonPlant(PythonPart, PlantSettings):
    measurement_sd: Numbers = [0.0]
    noise: Noise = Noise()

    def written(self) -> dict[str, Any]:
        return super().written() | self.model_dump(mode="json", exclude={"source", "options"}, exclude_none=True)

    def open(self, timing: Timing) -> Simulator:
        return _PythonSimulator(self, timing)


def adapt_plant(name: str, source: Any, options: dict[str, Any]) -> PythonPlant:
    for needed in ("outputs", "sample", "drive"):
        if not hasattr(source, needed):
            raise InputError(f"is {name}, which has no `{needed}`; a plant needs `outputs`, `sample` and `drive`.")
    ours = {
        key: options.pop(key)
        for key in options.keys() & PythonPlant.model_fields.keys() - {"source", "options", "processes"}
    }
    return PythonPlant(type=name, source=source, options=options, **ours)


class _PythonSimulator(Simulator):
    controllable, compiled = True, False

    def __init__(self, settings: PythonPlant, timing: Timing) -> None:
        plant = settings.create(dt=timing.dt)
        outputs, inputs = tuple(plant.outputs), tuple(getattr(plant, "inputs", ()))
        self.settings, self.steps, self.timing, inputs = settings, timing.steps, timing, settings.moved(inputs)
        self.deviations = np.array(for_each(settings.measurement_sd, outputs, "measurement_sd"))
        self.context = settings.context(outputs, inputs, timing, settings.resting_input(inputs, timing))

    def start(self, replication: Replication) -> PlantSimulation:
        return _PythonSimulation(self, replication)


class _Proxy(NamedTuple):
    python: Callback
    outputs: Floats
    inputs: Floats
    deviations: Floats


@implements(h, _Proxy)
def _sample(proxy: _Proxy, point: Point) -> None:
    call_python(proxy.python, 0)
    for k in range(proxy.outputs.size):
        point.values[point.at.true + k] = proxy.outputs[k]
        point.values[point.at.measured + k] = proxy.outputs[k] + proxy.deviations[k] * point.values[point.at.noise + k]


@implements(f, _Proxy)
def _drive(proxy: _Proxy, point: Point) -> None:
    copy_values(point.values, point.at.inputs, proxy.inputs, 0, proxy.inputs.size)
    call_python(proxy.python, 1)


class _PythonSimulation(PlantSimulation):
    """The object keeps its own state, so its model is not pure and no filter can call it.

    It has a SimPy clock of its own, in seconds. Events due at a tick run before it is sampled.
    """

    def __init__(self, simulator: _PythonSimulator, replication: Replication) -> None:
        settings, context = simulator.settings, simulator.context
        p, m = len(context.targets), len(context.inputs)
        proxy = _Proxy(Callback(self, "_sample", "_drive"), np.zeros(p), np.zeros(m), simulator.deviations)
        model = Model(proxy, Places(*np.cumsum([0, m, 1, p, 0, p, p, 0]).tolist()), np.empty(0), np.empty(0))
        super().__init__(settings, context, simulator.timing, replication, model, model.point())
        self.own, self.proxy, self.tick = settings.create(dt=context.dt), model.state, 0
        self.source = NoiseSource(settings.noise, "output noise", p, replication.streams)
        self.clock = replication.clock if hasattr(self.own, "start") else None
        if self.clock:
            self.own.start(self.clock, replication.streams("plant"))

    def draws(self, start: int, stop: int) -> Truth:
        return {"noise": self.source.values(stop - start), "parameters": np.empty((stop - start, 0))}

    def _sample(self) -> None:
        if self.clock:
            run_until(self.clock, self.tick * self.context.dt, self.context.dt)
        outputs, self.tick = self.own.sample(), self.tick + 1
        self.proxy.outputs[:] = outputs if type(outputs) is float else in_order(self.context.targets, outputs)

    def _drive(self) -> None:
        self.own.drive(number_or_mapping(self.context.inputs, self.proxy.inputs))
