"""A plant's model for an agent that lists the same signals in another order, or gives them names of its own."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simkit.core.config.errors import InputError
from simkit.interfaces.context import Actuators, Context
from simkit.methods.linear import restricted


def _places(own: Sequence[str], plants: Sequence[str]) -> list[int]:
    """Where each signal is in the plant: by its name if the plant knows it, and otherwise in turn."""
    others = iter(place for place, name in enumerate(plants) if name not in own)
    return [plants.index(name) if name in plants else next(others) for name in own]


def _reordered_equations(plant: Context, outputs: list[int], inputs: list[int]) -> Mapping[str, Any]:
    settings = dict(plant.plant or {})
    if outputs == sorted(outputs) and inputs == sorted(inputs):
        return {key: value for key, value in settings.items() if key != "limits"}
    if "outputs" not in settings:
        raise InputError(f"has its signals in the order {', '.join(plant.signals)}; list them so, or leave them out.")
    moved = inputs[: len(plant.moved)]
    settings["outputs"] = {plant.targets[k]: settings["outputs"][plant.targets[k]] for k in outputs}
    settings["inputs"] = [plant.inputs[k] for k in moved]
    settings["disturbances"] = {
        plant.inputs[k]: settings["disturbances"][plant.inputs[k]] for k in inputs[len(moved) :]
    }
    for key, order in (("measurement_sd", outputs), ("initial_input", moved), ("valve", moved)):
        if isinstance(settings.get(key), list) and len(settings[key]) > 1:
            settings[key] = [settings[key][k] for k in order]
    return {key: value for key, value in settings.items() if key != "limits"}


def with_plant(context: Context, plant: Context) -> Context:
    """An agent's context, with all that it may know of the plant."""
    if (len(context.targets), len(context.moved), len(context.inputs)) != (
        len(plant.targets),
        len(plant.moved),
        len(plant.inputs),
    ):
        sizes = f"{len(plant.targets)} output(s) and {len(plant.moved)} input(s)"
        raise InputError(f"has {sizes}; name as many in `target` and `inputs`.")
    outputs, moved = _places(context.targets, plant.targets), _places(context.moved, plant.moved)
    inputs = moved + [len(moved) + k for k in _places(context.inputs[len(moved) :], plant.inputs[len(moved) :])]
    return dataclasses.replace(
        context,
        nominal=plant.nominal and restricted(plant.nominal, outputs, np.eye(len(inputs))[:, inputs]),
        plant=plant.plant and _reordered_equations(plant, outputs, inputs),
        actuators=plant.actuators and Actuators(*(part[moved] for part in plant.actuators)),
        angles={name: turn for name, turn in zip(context.targets, plant.turns[outputs].tolist()) if turn} or None,
        curves=tuple(plant.curves[k] for k in moved) if plant.curves else (),
        ranges={
            own: plant.ranges[name]
            for own, name in zip(context.inputs, np.take(plant.inputs, inputs))
            if name in plant.ranges
        }
        if plant.ranges
        else None,
        states=plant.states,
        input_sizes=plant.input_sizes and tuple(plant.input_sizes[k] for k in inputs),
        resting=tuple(plant.resting[k] for k in inputs),
    )
