"""The block of a simulated plant: a model, the point at which it stands, and what is being waited for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Ints, unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.core.simulation.valves import NO_VALVES, Curves, Valves, flow, new_curves, through_valve
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h
from simkit.methods.process import along_curve


class Plant(NamedTuple):
    model: Parts  # with the ports `f` and `h`
    point: Point
    valves: Valves
    output_curves: Curves  # for every output, or for none
    overrides: Floats  # for each parameter; NaN follows its schedule
    bounds: Floats  # (the point's values, 2): the loop stops when one leaves these; without rows, none is watched
    whole_inputs: Ints  # those that are rounded to whole numbers
    may_lack_outputs: bool  # an output that is NaN is missing, and does not stop the loop

    def watching(self) -> "Plant":
        """With bounds on its states and outputs, for processes to set."""
        return self._replace(bounds=np.zeros((self.point.at.measured, 2)))


NO_PLANT = Plant(
    model=Parts(),
    point=Point(Places(*[0] * len(Places._fields)), np.empty(0), np.empty(0)),
    valves=NO_VALVES,
    output_curves=new_curves([]),
    overrides=np.empty(0),
    bounds=np.empty((0, 2)),
    whole_inputs=np.empty(0, np.int64),
    may_lack_outputs=False,
)


def new_plant(model: Model, point: Point, valves: Valves = NO_VALVES, whole_inputs: Sequence[int] = ()) -> Plant:
    return NO_PLANT._replace(
        model=Parts([model], f, h),
        point=point,
        valves=valves,
        overrides=np.full(point.parameters.size, np.nan),
        whole_inputs=np.array(whole_inputs, dtype=np.int64),
    )


@inlined
def copy_values(source: Floats, start: int, target: Floats, into: int, count: int) -> None:
    for k in range(count):
        target[unsigned(into + k)] = source[unsigned(start + k)]


@outlined
def sample(plant: Plant, noise: Floats, parameters: Floats, true: Floats, signals: Floats) -> None:
    """Write a tick's true and measured outputs. In a closed loop, the inputs are still those of the tick before."""
    point = plant.point
    at = point.at
    for k in range(parameters.size):
        point.parameters[k] = parameters[k] if np.isnan(plant.overrides[k]) else plant.overrides[k]
    copy_values(noise, 0, point.values, at.noise, noise.size)
    copy_values(signals, true.size, point.values, at.inputs, at.one - at.inputs)
    for k in range(plant.valves.lag.size):
        point.values[at.inputs + k] = flow(plant.valves, k, plant.valves.opening[k])
    h(plant.model[0], point)
    for k in range(true.size):
        true[k] = point.values[unsigned(at.true + k)]
        signals[k] = point.values[unsigned(at.measured + k)]
    for k in range(len(plant.output_curves.points)):
        curved = along_curve(plant.output_curves.points[k], plant.output_curves.values[k], true[k])
        signals[k] = signals[k] + curved - true[k]
        true[k] = curved


@inlined
def record(plant: Plant, row: Floats) -> None:
    """The first states, and then the parameters."""
    count = plant.point.parameters.size
    copy_values(plant.point.values, 0, row, 0, row.size - count)
    copy_values(plant.point.parameters, 0, row, row.size - count, count)


@outlined
def drive(plant: Plant, inputs: Floats) -> bool:
    """Hold the inputs until the next tick. Returns whether something that is watched has then left its bounds."""
    point = plant.point
    at = point.at
    for k in plant.whole_inputs:
        inputs[k] = np.rint(inputs[k])
    copy_values(inputs, 0, point.values, at.inputs, inputs.size)
    for k in range(plant.valves.lag.size):
        point.values[at.inputs + k] = through_valve(plant.valves, k, inputs[k])
    f(plant.model[0], point)
    copy_values(point.values, at.following, point.values, 0, at.inputs)
    if len(plant.bounds):
        for k in range(at.noise, at.inner):
            point.values[k] = 0.0
        h(plant.model[0], point)
        for k in range(len(plant.bounds)):
            if point.values[k] < plant.bounds[k, 0] or point.values[k] > plant.bounds[k, 1]:
                return True
    return False
