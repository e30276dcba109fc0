"""A plant's linear models at the steady states where some signal has each of several values."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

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


class _Equations:
    """Its unknowns are the states and then the inputs."""

    def __init__(self, context: Context) -> None:
        self.simulator: Any = ENVIRONMENTS.parse(context.plant.settings).open(Timing(context.dt, 1, closed=True))  # type: ignore[attr-defined]
        self.model, self.states = self.simulator.model, len(context.plant.states)
        self.first = np.append(self.model.initial[: self.states], context.loop.resting)

    def _point(self, unknowns: Floats) -> tuple[Floats, Floats, Context]:
        loop = dataclasses.replace(self.simulator.context.loop, resting=tuple(unknowns[self.states :]))
        context = dataclasses.replace(self.simulator.context, loop=loop)
        flows, state = self.simulator.settings.resting_flows(context), self.model.initial.copy()
        state[: self.states], state[self.model.uncertain :] = (
            unknowns[: self.states],
            np.resize(flows, state.size - self.model.uncertain),
        )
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
    """A linear plant behind them. Its unknowns are the inputs."""

    states = 0

    def __init__(self, context: Context) -> None:
        assert context.plant.nominal
        self.nominal, self.first = context.plant.nominal, np.array(context.loop.resting)
        self.curves = [Curve(*map(tuple, own)) for own in context.plant.curves]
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


def _steady_states(
    plant: Any, context: Context, output: int, moved: int, signal: str, values: Floats
) -> Iterator[tuple[float, Floats]]:
    """Outwards from the first state, so that each search starts from the last. The other inputs stay at rest.

    The loop's output stays where it began if the signal is a disturbance.
    """
    column, free = context.signals.index(signal), [*range(plant.states), plant.states + moved]
    outputs, scale = plant.evaluate(plant.first)[1], np.where(plant.first[free], np.abs(plant.first[free]), 1.0)
    is_disturbance, start = (
        column >= len(context.targets) + len(context.moved),
        np.append(outputs, context.loop.resting)[column],
    )
    for side in (values[values >= start], values[values < start][::-1]):
        unknowns = plant.first.copy()
        for value in side:
            if is_disturbance:
                unknowns[plant.states + column - len(outputs)] = value

            def errors(x: Floats, unknowns: Floats = unknowns, value: float = value) -> Floats:
                unknowns[free] = x
                moves, read = plant.evaluate(unknowns)
                held = np.append(read, unknowns[plant.states :])[column] - value
                miss = (
                    (read[output] - outputs[output]) / (abs(outputs[output]) or 1.0)
                    if is_disturbance
                    else held / np.ptp(values)
                )
                return np.nan_to_num(np.append(moves / scale[:-1], miss), nan=1e6, posinf=1e6, neginf=1e6)

            before = unknowns[free]
            found = optimize.least_squares(errors, before, x_scale="jac", method="lm")
            if np.abs(errors(found.x)).max() < STEADY:
                yield value, unknowns.copy()
            else:
                unknowns[free] = before


def _values(plant: Any, context: Context, output: int, moved: int, signal: str) -> Floats:
    """Over the signal's range if that is known, and otherwise as far as the input's limits can take it."""
    low, high = (context.loop.ranges or {}).get(signal, (0.0, 0.0))
    if high > low:
        return np.linspace(low - MARGIN * (high - low), high + MARGIN * (high - low), POINTS)
    limits, name = context.loop.actuators or unlimited(len(context.moved)), context.moved[moved]
    if np.isfinite(span := limits.high[moved] - limits.low[moved]) and signal in (*context.targets, name):
        inputs = limits.low[moved] + span * np.linspace(0.02, 0.98, POINTS)
        if signal == name:
            return np.asarray(inputs)
        states = _steady_states(plant, context, output, moved, name, inputs)
        if len(reached := np.unique([plant.evaluate(own)[1][context.targets.index(signal)] for _, own in states])) > 1:
            return reached
    raise InputError(f"is missing, and the range of {signal} is not known; list some of its values.", "schedule", "at")


def operating_points(context: Context, output: str, moved: str, signal: str, values: Sequence[float] | None) -> Family:
    """Of a loop from this output to this input. Values that the plant cannot rest at are left out."""
    if context.plant.nominal is None:
        raise InputError("is missing, and there is no model of the plant to tune on; give it.", "schedule", "gain")
    plant = _Equations(context) if context.plant.settings else _CurvedValves(context)
    loop = context, context.targets.index(output), context.moved.index(moved), signal
    with np.errstate(all="ignore"):
        states = _steady_states(plant, *loop, np.array(values) if values else _values(plant, *loop))
        found = {float(value): model for value, own in states if (model := plant.linear(own))}
    if len(found) < 2:
        raise InputError(f"cannot be tuned: the plant has no steady states at other values of {signal}.")
    return tuple(sorted(found.items()))
