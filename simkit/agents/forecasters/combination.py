"""A mixture of other agents' forecasts, whose weights follow EMS online."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, counter, indices
from simkit.compiling.kernels import implements, inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.registry import AnyAgent
from simkit.core.simulation.plant import copy_values
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import MAX_COMPONENTS
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.interfaces.ports import Issued, diagnose, issue, learn, new_issued, predict, widening
from simkit.interfaces.roles import ForecasterSettings

LEAK = 1e-4  # of the weight, at each step, so that no part can die
USUAL_RATE = 0.05


class Weights(NamedTuple):
    parts: Parts
    target: int
    value: Floats  # (parts,)
    smoother: Setting[Floats]  # (parts, parts)
    rate: float
    expected: Floats  # (slots, 2, parts), a ring: each part's one-step mean and deviation, until they are used
    reached: Ints  # (1,): the newest tick in that ring
    known: Indices  # the signals that are known ahead
    ahead: Scratch[Floats]  # (1, signals)
    one: Setting[Ints]
    answer: Scratch[Issued]
    work: Scratch[Floats]


@inlined
def _reweigh(weights: Weights, value: float, expected: Floats) -> None:
    """One step of online EM, (67)-(68) in Murgu's paper, and then the smoother (10)."""
    shares, top, total = weights.work, -np.inf, 0.0
    for k in range(shares.size):
        shares[k] = math.log(weights.value[k] / expected[1, k]) - 0.5 * ((value - expected[0, k]) / expected[1, k]) ** 2
        top = max(top, shares[k])
    for k in range(shares.size):
        shares[k] = math.exp(shares[k] - top)
        total += shares[k]
    if total > 0.0:
        for k in range(shares.size):
            shares[k] = weights.value[k] + weights.rate * (shares[k] / total - weights.value[k])
        for k in range(shares.size):
            weights.value[k] = 0.0
            for i in range(shares.size):
                weights.value[k] += weights.smoother[k, i] * shares[i]


@inlined
def _ask(weights: Weights, part: int, history: History, now: int, ahead: Floats, horizon: Ints) -> tuple[float, float]:
    """A part's forecast as a Gaussian. A t keeps its 90% interval, and a mixture its variance."""
    answer, mean, variance = weights.answer, 0.0, 0.0
    for c in range(MAX_COMPONENTS):
        issue(answer, 0, 0, c, 0.0, 0.0, 0.0, np.inf)
    predict(weights.parts[part], history, now, ahead, horizon, answer, 0)
    for c in range(MAX_COMPONENTS):
        mean += answer.weight[0, 0, c] * answer.mean[0, 0, c]
    for c in range(MAX_COMPONENTS):
        variance += answer.weight[0, 0, c] * (answer.scale[0, 0, c] ** 2 + (answer.mean[0, 0, c] - mean) ** 2)
    return mean, math.sqrt(variance) * widening(answer.dof[0, 0])


@implements(learn, Weights)
def _learn(weights: Weights, history: History, now: int) -> None:
    if now > weights.reached[0]:  # each part says what it expected, before it learns the tick
        weights.reached[0], expected = now, weights.expected[slot(weights.expected, now)]
        for signal in weights.known:
            weights.ahead[0, signal] = read(history, now, signal)
        for k in range(len(weights.parts)):
            expected[0, k], expected[1, k] = _ask(weights, k, history, now - 1, weights.ahead, weights.one)
    for part in weights.parts:
        learn(part, history, now)
    for tick in range(history.changed[0], now + 1):
        value, expected = read(history, tick, weights.target), weights.expected[slot(weights.expected, tick)]
        if tick > 0 and not np.isnan(value + expected[0, 0]):
            _reweigh(weights, value, expected)
            expected[0, 0] = np.nan


@implements(predict, Weights)
def _predict(
    weights: Weights, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    """If there are too many parts, the heaviest are kept."""
    left, count, total = weights.work, min(len(weights.parts), MAX_COMPONENTS), 0.0
    copy_values(weights.value, 0, left, 0, left.size)
    for c in range(count):
        part = c
        for k in range(left.size if left.size > count else 0):
            part = k if left[k] > left[part] else part
        total, left[part] = total + weights.value[part], -1.0
        for j in range(horizons.size):
            mean, scale = _ask(weights, part, history, now, ahead, horizons[j : j + 1])
            issue(out, row, j, c, weights.value[part], mean, scale, np.inf)
    for j in range(horizons.size):
        for c in range(count):
            out.weight[row, j, c] /= total


@implements(diagnose, Weights)
def _diagnose(weights: Weights, diagnostics: Floats) -> None:
    copy_values(weights.value, 0, diagnostics, 0, weights.value.size)


class Mixture(Forecaster):
    def __init__(
        self, parts: Mapping[str, Forecaster], smoother: Floats, rate: float, context: Context, target: str
    ) -> None:
        count, known = len(parts), context.inputs if context.known_ahead is None else context.known_ahead
        state = Weights(
            Parts(parts.values(), learn, predict),
            context.signals.index(target),
            np.full(count, 1 / count),
            smoother,
            float(rate),
            np.full((ring_size(context.links.max_delay), 2, count), np.nan),
            counter(-1),
            indices([context.signals.index(name) for name in known]),
            np.full((1, len(context.signals)), np.nan),
            counter(1),
            new_issued(1, 1, MAX_COMPONENTS),
            np.zeros(count),
        )
        memory = max(part.memory for part in parts.values())
        super().__init__(state, [f"weight/{name}" for name in parts], min(count, MAX_COMPONENTS), memory)

    def system(self, at: Mapping[str, float]) -> Any:
        return self.state.parts[int(self.state.value.argmax())].system(at)


class Combination(ForecasterSettings):
    """Forecasts with a mixture of any forecasters, and learns online how much to trust each."""

    agents: dict[str, AnyAgent] = Field(min_length=2, max_length=limits.AGENTS)
    """The parts, by name. The forecast holds the eight heaviest."""
    rate: float = Field(USUAL_RATE, gt=0, le=1)
    """How far the weights move at each step towards the parts that explain the newest value."""

    tunable = {"rate": (0.002, 0.5)}

    def build(self, context: Context, target: str) -> Forecaster:
        parts = {}
        for name, settings in self.agents.items():
            with under("agents", name):
                if settings.role != "forecaster":
                    raise InputError(f"is of the kind {settings.role}; only forecasters can be combined.")
                parts[name] = settings.build(context, target)
        return Mixture(parts, (1 - LEAK) * np.eye(len(parts)) + LEAK / len(parts), self.rate, context, target)
