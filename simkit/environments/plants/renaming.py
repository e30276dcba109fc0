"""A plant's model for an agent that lists the same signals in another order, or gives them names of its own."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simkit.core.config.errors import InputError
from simkit.interfaces.context import Actuators, Context, ControlLoop, KnownPlant
from simkit.methods.linear import restricted


class _Order(NamedTuple):
    """Where each of the agent's signals is among the plant's outputs, or among its inputs."""

    outputs: list[int]
    moved: list[int]
    disturbances: list[int]

    @property
    def inputs(self) -> list[int]:
        return self.moved + self.disturbances


def _places(agent_names: Sequence[str], plant_names: Sequence[str]) -> list[int]:
    """Where each signal is in the plant: by its name if the plant knows it, and otherwise in turn."""
    unclaimed = iter(place for place, name in enumerate(plant_names) if name not in agent_names)
    return [plant_names.index(name) if name in plant_names else next(unclaimed) for name in agent_names]


def _sizes(context: Context) -> tuple[int, int, int]:
    return len(context.targets), len(context.moved), len(context.inputs)


def _order_of(context: Context, original: Context) -> _Order:
    if _sizes(context) != _sizes(original):
        sizes = f"{len(original.targets)} output(s) and {len(original.moved)} input(s)"
        raise InputError(f"has {sizes}; name as many in `target` and `inputs`.")
    moved_count = len(context.moved)
    disturbances = _places(context.inputs[moved_count:], original.inputs[moved_count:])
    return _Order(
        outputs=_places(context.targets, original.targets),
        moved=_places(context.moved, original.moved),
        disturbances=[moved_count + place for place in disturbances],
    )


def _reordered_equations(original: Context, order: _Order) -> Mapping[str, Any]:
    """The settings of a plant that is written as equations, with its signals in the agent's order."""
    settings = dict(original.plant.settings or {})
    settings.pop("limits", None)
    if order.outputs == sorted(order.outputs) and order.inputs == sorted(order.inputs):
        return settings
    if "outputs" not in settings:
        raise InputError(
            f"has its signals in the order {', '.join(original.signals)}; list them so, or leave them out."
        )
    outputs = [original.targets[k] for k in order.outputs]
    disturbances = [original.inputs[k] for k in order.disturbances]
    settings["outputs"] = {name: settings["outputs"][name] for name in outputs}
    settings["inputs"] = [original.inputs[k] for k in order.moved]
    settings["disturbances"] = {name: settings["disturbances"][name] for name in disturbances}
    listed = {"measurement_sd": order.outputs, "initial_input": order.moved, "valve": order.moved}
    for key, places in listed.items():
        if isinstance(settings.get(key), list) and len(settings[key]) > 1:
            settings[key] = [settings[key][k] for k in places]
    return settings


def _known_plant(context: Context, original: Context, order: _Order) -> KnownPlant:
    plant = original.plant
    permutation = np.eye(len(order.inputs))[:, order.inputs]
    turns = original.turns[order.outputs].tolist()
    angles = {name: turn for name, turn in zip(context.targets, turns) if turn}
    return dataclasses.replace(
        context.plant,
        nominal=plant.nominal and restricted(plant.nominal, order.outputs, permutation),
        settings=plant.settings and _reordered_equations(original, order),
        states=plant.states,
        angles=angles or None,
        input_sizes=plant.input_sizes and tuple(plant.input_sizes[k] for k in order.inputs),
        curves=plant.curves and tuple(plant.curves[k] for k in order.moved),
    )


def _control_loop(context: Context, original: Context, order: _Order) -> ControlLoop:
    loop = original.loop
    ranges = None
    if loop.ranges:
        new_names = {original.inputs[k]: name for k, name in zip(order.inputs, context.inputs)}
        ranges = {new: loop.ranges[old] for old, new in new_names.items() if old in loop.ranges}
    return dataclasses.replace(
        context.loop,
        actuators=loop.actuators and Actuators(*(limit[order.moved] for limit in loop.actuators)),
        resting=tuple(loop.resting[k] for k in order.inputs),
        ranges=ranges,
    )


def with_plant(context: Context, original: Context) -> Context:
    """An agent's context, with all that it may know of the plant from the plant's `original` context."""
    order = _order_of(context, original)
    plant = _known_plant(context, original, order)
    return dataclasses.replace(context, plant=plant, loop=_control_loop(context, original, order))
