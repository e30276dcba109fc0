"""The block of a simulated plant: a model, the point at which it stands, and what is being waited for."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.ports import Places, Point, f, h


class Plant(NamedTuple):
    model: Parts  # with the ports `f` and `h`
    point: Point
    overrides: Floats  # for each parameter; NaN follows its schedule
    bounds: Floats  # (the point's values, 2): the loop stops when one leaves these; without rows, none is watched


NO_PLANT = Plant(Parts(), Point(Places(*[0] * 8), np.empty(0), np.empty(0)), np.empty(0), np.empty((0, 2)))


@inlined
def copy_values(source: Floats, start: int, target: Floats, into: int, count: int) -> None:
    for k in range(count):
        target[unsigned(into + k)] = source[unsigned(start + k)]


@outlined
def sample(plant: Plant, noise: Floats, parameters: Floats, true: Floats, signals: Floats) -> None:
    """Write a tick's true and measured outputs. In a closed loop, the inputs are still those of the tick before."""
    point, at = plant.point, plant.point.at
    for k in range(parameters.size):
        point.parameters[k] = parameters[k] if np.isnan(plant.overrides[k]) else plant.overrides[k]
    copy_values(noise, 0, point.values, at.noise, noise.size)
    copy_values(signals, true.size, point.values, at.inputs, at.one - at.inputs)
    h(plant.model[0], point)
    for k in range(true.size):
        true[k], signals[k] = point.values[unsigned(at.true + k)], point.values[unsigned(at.measured + k)]


@outlined
def drive(plant: Plant, inputs: Floats) -> bool:
    """Hold the inputs until the next tick. Returns whether something that is watched has then left its bounds."""
    point, at, left = plant.point, plant.point.at, False
    copy_values(inputs, 0, point.values, at.inputs, inputs.size)
    f(plant.model[0], point)
    copy_values(point.values, at.following, point.values, 0, at.inputs)
    if len(plant.bounds):
        for k in range(at.noise, at.inner):
            point.values[k] = 0.0
        h(plant.model[0], point)
        for k in range(len(plant.bounds)):
            left |= point.values[k] < plant.bounds[k, 0] or point.values[k] > plant.bounds[k, 1]
    return left
