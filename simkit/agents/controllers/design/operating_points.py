"""A plant's linear models at the steady states where some signal has each of several values."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.registry import ENVIRONMENTS
from simkit.interfaces.context import Context, unlimited
from simkit.interfaces.environment import Timing
from simkit.interfaces.model import linearised
from simkit.methods.linear import LinearModel, first_outputs, with_input_scaled
from simkit.methods.margins import FREQUENCIES, frequency_response
from simkit.methods.process import Curve

POINTS = 17
MARGIN = 0.1  # of the set points' range, that is added at each end for overshoot
STEADY = 1e-6  # the largest error of a steady state, relative to each state's size
Family = tuple[tuple[float, LinearModel], ...]
FAILED = 1e6  # stands for the error where the equations cannot be evaluated


class _Equations:
    """A plant that is given by equations. Its unknowns are the states and then the inputs."""

    def __init__(self, context: Context) -> None:
        settings: Any = ENVIRONMENTS.parse(context.plant.settings)
        self.simulator = settings.open(Timing(context.dt, 1, closed=True))
        self.model = self.simulator.model
        self.states = len(context.plant.states)
        self.first = np.append(self.model.initial[: self.states], context.loop.resting)

    def _point(self, unknowns: Floats) -> tuple[Floats, Floats, Context]:
        """The model's whole state, what reaches it through the valves, and a context that rests there."""
        loop = dataclasses.replace(self.simulator.context.loop, resting=tuple(unknowns[self.states :]))
        context = dataclasses.replace(self.simulator.context, loop=loop)
        flows = self.simulator.settings.resting_flows(context)
        state = self.model.initial.copy()
        state[: self.states] = unknowns[: self.states]
        past_inputs = state[self.model.uncertain :]
        past_inputs[:] = np.resize(flows, past_inputs.size)
        return state, flows, context

    def evaluate(self, unknowns: Floats) -> tuple[Floats, Floats]:
        """How far the states move in a tick, and the outputs."""
        state, flows, _ = self._point(unknowns)
        return (self.model.f(state, flows) - state)[: self.states], self.model.h(state, flows)

    def linear(self, unknowns: Floats) -> LinearModel | None:
        model = copy.copy(self.model)
        model.initial, flows, context = self._point(unknowns)
        found = linearised(model, flows)
        return found and self.simulator.settings.with_valves(found, context)


class _CurvedValves:
    """A linear plant behind valves with curves. Its unknowns are the inputs."""

    states = 0

    def __init__(self, context: Context) -> None:
        assert context.plant.nominal
        self.nominal = context.plant.nominal
        self.first = np.array(context.loop.resting)
        self.curves = [Curve(tuple(points), tuple(values)) for points, values in context.plant.curves]
        self.static = frequency_response(self.nominal, FREQUENCIES[:1])[0].real

    def evaluate(self, unknowns: Floats) -> tuple[Floats, Floats]:
        moves = unknowns - self.first
        for k, curve in enumerate(self.curves):
            moves[k] = (curve(unknowns[k]) - curve(self.first[k])) / curve.slope(self.first[k])
        return np.zeros(0), first_outputs(self.nominal, self.first) + self.static @ moves

    def linear(self, unknowns: Floats) -> LinearModel:
        model = self.nominal
        for k, curve in enumerate(self.curves):
            model = with_input_scaled(model, k, float(curve.slope(unknowns[k]) / curve.slope(self.first[k])), 0.0)
        return model


OPENINGS = np.linspace(0.02, 0.98, POINTS)  # of an input's range; at its very ends a plant may have no steady state


def _unknown_range(signal: str) -> InputError:
    return InputError(f"is missing, and the range of {signal} is not known; list some of its values.", "schedule", "at")


class _Loop(NamedTuple):
    """A plant, and the places of one loop's output and input."""

    plant: _Equations | _CurvedValves
    context: Context
    output: int
    moved: int


def _steady_states(loop: _Loop, signal: str, values: Floats) -> Iterator[tuple[float, Floats]]:
    """Yield each of a signal's values at which the plant can rest, with the unknowns there.

    The search goes outwards from the first state, so that each solution starts the next. The other inputs stay at
    rest. If the signal is a disturbance, the loop's output stays where it began.
    """
    plant = loop.plant
    context = loop.context
    column = context.signals.index(signal)
    is_disturbance = column >= len(context.targets) + len(context.moved)
    free = [*range(plant.states), plant.states + loop.moved]
    _, first_readings = plant.evaluate(plant.first)
    first_output = first_readings[loop.output]
    output_size = abs(first_output) or 1.0
    first_states = plant.first[: plant.states]
    state_sizes = np.where(first_states, np.abs(first_states), 1.0)

    def errors(free_values: Floats, unknowns: Floats, value: float) -> Floats:
        unknowns[free] = free_values
        state_changes, readings = plant.evaluate(unknowns)
        if is_disturbance:
            miss = (readings[loop.output] - first_output) / output_size
        else:
            miss = (np.append(readings, unknowns[plant.states :])[column] - value) / np.ptp(values)
        return np.nan_to_num(np.append(state_changes / state_sizes, miss), nan=FAILED, posinf=FAILED, neginf=FAILED)

    first_value = np.append(first_readings, context.loop.resting)[column]
    for side in (values[values >= first_value], values[values < first_value][::-1]):
        unknowns = plant.first.copy()
        for value in side:
            if is_disturbance:
                unknowns[plant.states + column - len(first_readings)] = value
            start = unknowns[free]
            solution = optimize.least_squares(errors, start, x_scale="jac", method="lm", args=(unknowns, value))
            if np.abs(errors(solution.x, unknowns, value)).max() < STEADY:
                yield value, unknowns.copy()
            else:
                unknowns[free] = start


def _values(loop: _Loop, signal: str) -> Floats:
    """Values over the signal's range if that is known, and otherwise as far as the input's limits can take it."""
    context = loop.context
    low, high = (context.loop.ranges or {}).get(signal, (0.0, 0.0))
    if high > low:
        return np.linspace(low - MARGIN * (high - low), high + MARGIN * (high - low), POINTS)
    limits = context.loop.actuators or unlimited(len(context.moved))
    input_name = context.moved[loop.moved]
    span = limits.high[loop.moved] - limits.low[loop.moved]
    if not np.isfinite(span) or signal not in (*context.targets, input_name):
        raise _unknown_range(signal)
    inputs = np.asarray(limits.low[loop.moved] + span * OPENINGS)
    if signal == input_name:
        return inputs
    output = context.targets.index(signal)
    readings = [loop.plant.evaluate(unknowns)[1] for _, unknowns in _steady_states(loop, input_name, inputs)]
    reached = np.unique([outputs[output] for outputs in readings])
    if reached.size < 2:
        raise _unknown_range(signal)
    return reached


def operating_points(context: Context, output: str, moved: str, signal: str, values: Sequence[float] | None) -> Family:
    """The linear models of a loop from `output` to `moved`. Values that the plant cannot rest at are left out."""
    if context.plant.nominal is None:
        raise InputError("is missing, and there is no model of the plant to tune on; give it.", "schedule", "gain")
    plant = _Equations(context) if context.plant.settings else _CurvedValves(context)
    loop = _Loop(plant, context, context.targets.index(output), context.moved.index(moved))
    models = {}
    with np.errstate(all="ignore"):
        for value, unknowns in _steady_states(loop, signal, np.array(values) if values else _values(loop, signal)):
            if model := plant.linear(unknowns):
                models[float(value)] = model
    if len(models) < 2:
        raise InputError(f"cannot be tuned: the plant has no steady states at other values of {signal}.")
    return tuple(sorted(models.items()))
