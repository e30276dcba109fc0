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


def _reordered_equations(original: Context, outputs: list[int], inputs: list[int]) -> Mapping[str, Any]:
    settings = dict(original.plant.settings or {})
    if outputs == sorted(outputs) and inputs == sorted(inputs):
        return {key: value for key, value in settings.items() if key != "limits"}
    if "outputs" not in settings:
        raise InputError(
            f"has its signals in the order {', '.join(original.signals)}; list them so, or leave them out."
        )
    moved = inputs[: len(original.moved)]
    settings["outputs"] = {original.targets[k]: settings["outputs"][original.targets[k]] for k in outputs}
    settings["inputs"] = [original.inputs[k] for k in moved]
    settings["disturbances"] = {
        original.inputs[k]: settings["disturbances"][original.inputs[k]] for k in inputs[len(moved) :]
    }
    for key, order in (("measurement_sd", outputs), ("initial_input", moved), ("valve", moved)):
        if isinstance(settings.get(key), list) and len(settings[key]) > 1:
            settings[key] = [settings[key][k] for k in order]
    return {key: value for key, value in settings.items() if key != "limits"}


def with_plant(context: Context, original: Context) -> Context:
    """An agent's context, with all that it may know of the plant from the plant's `original` context."""
    if (len(context.targets), len(context.moved), len(context.inputs)) != (
        len(original.targets),
        len(original.moved),
        len(original.inputs),
    ):
        sizes = f"{len(original.targets)} output(s) and {len(original.moved)} input(s)"
        raise InputError(f"has {sizes}; name as many in `target` and `inputs`.")
    outputs, moved = _places(context.targets, original.targets), _places(context.moved, original.moved)
    inputs = moved + [len(moved) + k for k in _places(context.inputs[len(moved) :], original.inputs[len(moved) :])]
    known = dataclasses.replace(
        context.plant,
        nominal=original.plant.nominal and restricted(original.plant.nominal, outputs, np.eye(len(inputs))[:, inputs]),
        settings=original.plant.settings and _reordered_equations(original, outputs, inputs),
        states=original.plant.states,
        angles={name: turn for name, turn in zip(context.targets, original.turns[outputs].tolist()) if turn} or None,
        input_sizes=original.plant.input_sizes and tuple(original.plant.input_sizes[k] for k in inputs),
        curves=tuple(original.plant.curves[k] for k in moved) if original.plant.curves else (),
    )
    ranges = None
    if original.loop.ranges:
        new_names = {original.inputs[k]: name for k, name in zip(inputs, context.inputs)}
        ranges = {new: original.loop.ranges[old] for old, new in new_names.items() if old in original.loop.ranges}
    loop = dataclasses.replace(
        context.loop,
        actuators=original.loop.actuators and Actuators(*(part[moved] for part in original.loop.actuators)),
        resting=tuple(original.loop.resting[k] for k in inputs),
        ranges=ranges,
    )
    return dataclasses.replace(context, plant=known, loop=loop)
