"""A user's own environment: any Python class with `outputs`, `inputs`, `sample` and `drive`, usually a SimPy model."""

import inspect
from collections.abc import Mapping, Sequence
from numbers import Real
from pkgutil import resolve_name
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.blocks import Callback, call_python
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Numbers, as_list
from simkit.core.simulation.plant import copy_values
from simkit.core.simulation.processes import Process, run_until
from simkit.environments.plants.plant import PlantSettings, PlantSimulation
from simkit.environments.plants.schedule import for_each
from simkit.environments.plants.signals import Noise, NoiseSource
from simkit.interfaces.environment import Replication, Simulator, Timing, Truth
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h
from simkit.interfaces.python_parts import PythonPart, in_order
from simkit.interfaces.segments import WHOLE

SAMPLE, DRIVE = range(2)


class PythonModel(PythonPart, PlantSettings):
    measurement_sd: Numbers = [0.0]
    noise: Noise = Noise()

    needs = {"noise": "measurement_sd"}

    def written(self) -> dict[str, Any]:
        left_out = {"source", "options"}
        if "integer_inputs" not in self.model_fields_set:  # an empty list would overrule the model's own
            left_out.add("integer_inputs")
        return super().written() | self.model_dump(mode="json", exclude=left_out, exclude_none=True)

    def open(self, timing: Timing) -> Simulator:
        return PythonSimulator(self, timing)


def adapt_plant(name: str, source: object, options: dict[str, Any]) -> PythonModel:
    """The keys that every plant takes are simkit's. The rest go to the model's constructor."""
    settings_class = PythonModel
    if not hasattr(source, "drive") and (
        hasattr(source, "step") or (callable(source) and not isinstance(source, type))
    ):
        settings_class = resolve_name("simkit.environments.gymnasium_model:GymnasiumModel")
    elif missing := [needed for needed in ("sample", "drive") if not hasattr(source, needed)]:
        raise InputError(f"is {name}, which has no `{missing[0]}`; a plant needs `outputs`, `sample` and `drive`.")
    plant_keys = PythonModel.model_fields.keys() - {"source", "options"}
    if isinstance(source, type) and "processes" in inspect.signature(source).parameters:
        plant_keys.remove("processes")
    plant_settings = {key: options.pop(key) for key in options.keys() & plant_keys}
    return settings_class(type=name, source=source, options=options, **plant_settings)


class PythonSimulator(Simulator):
    controllable = True
    compiled = False

    def __init__(self, settings: PythonModel, timing: Timing) -> None:
        model = settings.create(dt=timing.dt)
        if not hasattr(model, "outputs"):
            raise InputError(f"is {settings.type}, which has no `outputs`; give it a list of their names.")
        outputs = tuple(as_list(model.outputs))
        inputs = tuple(as_list(getattr(model, "inputs", ())))
        if "integer_inputs" not in settings.model_fields_set:
            settings = settings.model_copy(update={"integer_inputs": as_list(getattr(model, "integer_inputs", ()))})
        moved = settings.moved(inputs)
        self.settings = settings
        self.steps = timing.steps
        self.timing = timing
        self.deviations = np.array(for_each(settings.measurement_sd, outputs, "measurement_sd"))
        self.context = settings.context(outputs, moved, timing, settings.resting_input(moved, timing))
        self.has_metrics = callable(getattr(model, "metrics", None))
        self.names_metrics_late = self.has_metrics
        self.resets_metrics = hasattr(model, "reset_metrics")

    def hints(self, warmup: int) -> list[str]:
        if not warmup or not self.has_metrics or self.resets_metrics:
            return []
        cure = "give it a method `reset_metrics`, which is called when the warm-up ends"
        return [f"The metrics of {self.settings.type} itself include the warm-up; to leave that out, {cure}."]

    def start(self, replication: Replication) -> PlantSimulation:
        return _PythonSimulation(self, replication)


class _Proxy(NamedTuple):
    python: Callback
    outputs: Floats
    inputs: Floats
    deviations: Floats


@implements(h, _Proxy)
def _sample(proxy: _Proxy, point: Point) -> None:
    call_python(proxy.python, SAMPLE)
    for k in range(proxy.outputs.size):
        point.values[point.at.true + k] = proxy.outputs[k]
        point.values[point.at.measured + k] = proxy.outputs[k] + proxy.deviations[k] * point.values[point.at.noise + k]


@implements(f, _Proxy)
def _drive(proxy: _Proxy, point: Point) -> None:
    copy_values(point.values, point.at.inputs, proxy.inputs, 0, proxy.inputs.size)
    call_python(proxy.python, DRIVE)


class _PythonSimulation(PlantSimulation):
    """The user's object keeps its own state, so its model is not pure and no filter can call it.

    Events on the run's clock that are due at a tick run before it is sampled.
    """

    def __init__(self, simulator: PythonSimulator, replication: Replication) -> None:
        settings = simulator.settings
        context = simulator.context
        outputs = len(context.targets)
        inputs = len(context.inputs)
        self.model = settings.create(dt=context.dt)
        self.clock = replication.clock
        self.has_processes = hasattr(self.model, "start") or bool(settings.processes)
        if hasattr(self.model, "start"):
            self._run_as_process(self.model.start(self.clock, replication.streams("plant")))

        proxy = _Proxy(Callback(self, "_sample", "_drive"), np.zeros(outputs), np.zeros(inputs), simulator.deviations)
        block = Model(proxy, Places.of(inputs, outputs, noises=outputs), np.empty(0), np.empty(0))
        super().__init__(settings, context, simulator.timing, replication, block, block.point())
        self.plant = self.plant._replace(may_lack_outputs=simulator.timing.closed)
        self.proxy: _Proxy = block.state
        self.simulator = simulator
        self.noise = NoiseSource(settings.noise, "output noise", outputs, replication.streams)
        self.tick = 0
        warmup = replication.segments.ticks().start if replication.segments else 0
        self.reset_tick = warmup if warmup and simulator.resets_metrics else -1

    def start_processes(self, processes: Sequence[Process], *_: object, **__: object) -> None:
        """They are given the user's own object."""
        for process in processes:
            self.clock.process(process(self.clock, self.model))

    def _run_as_process(self, returned: object) -> None:
        """A method that yields is a SimPy process, and would otherwise do nothing at all."""
        if isinstance(returned, GeneratorType):
            self.clock.process(returned)
            self.has_processes = True

    def draws(self, start: int, stop: int) -> Truth:
        return {"noise": self.noise.values(stop - start), "parameters": np.empty((stop - start, 0))}

    def _sample(self) -> None:
        if self.has_processes:
            run_until(self.clock, self.tick * self.context.dt, self.context.dt)
        outputs = self.model.sample()
        names = self.context.targets
        if outputs is None or (len(names) > 1 and isinstance(outputs, Real)):
            raise InputError(f"`sample` returned {outputs}; return a number for each of {', '.join(names)}.")
        self.proxy.outputs[:] = outputs if type(outputs) is float else in_order(names, outputs)
        if self.tick == self.reset_tick:
            self.model.reset_metrics()
        self.tick += 1

    def _drive(self) -> None:
        inputs: dict[str, float] = dict(zip(self.context.inputs, self.proxy.inputs.tolist()))
        for name in self.simulator.settings.integer_inputs:
            inputs[name] = round(inputs[name])
        self._run_as_process(self.model.drive(next(iter(inputs.values())) if len(inputs) == 1 else inputs))

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        if not self.simulator.has_metrics:
            return {}
        run_until(self.clock, self.tick * self.context.dt, self.context.dt)  # the last inputs get their tick too
        reported = self.model.metrics()
        if not isinstance(reported, Mapping):
            raise InputError(f"`metrics` returned {reported!r:.60}; return a mapping from names to numbers.")
        for name, value in reported.items():
            if value is not None and not isinstance(value, Real | np.bool_):
                raise InputError(f"`metrics` gave {value!r:.60} for {name}; give one number.")
        return {WHOLE: {str(name): np.nan if value is None else float(value) for name, value in reported.items()}}
