"""A mixture of other agents' forecasts, whose weights follow EMS online."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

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

if TYPE_CHECKING:
    import control

LEAK = 1e-4  # of the weight, at each step, so that no part can die
USUAL_RATE = 0.05  # of online EM, which gives the weights a memory of about 20 readings


MEAN = 0  # the rows of what the parts expected
DEVIATION = 1


class Weights(NamedTuple):
    """The parts of a mixture, and how much each is trusted."""

    parts: Parts
    target: int
    value: Floats  # (parts,): the weights
    smoother: Setting[Floats]  # (parts, parts)
    rate: float
    expected: Floats  # (slots, 2, parts), a ring: each part's one-step mean and deviation, until they are used
    reached: Ints  # (1,): the newest tick in that ring
    known: Indices  # the signals that are known ahead
    ahead: Scratch[Floats]  # (1, signals)
    next_tick: Setting[Ints]  # a horizon of 1
    answer: Scratch[Issued]
    work: Scratch[Floats]


@inlined
def _reweigh(weights: Weights, value: float, expected: Floats) -> None:
    """One step of online EM, (67)-(68) in Murgu's paper, and then the smoother (10)."""
    shares = weights.work
    largest = -np.inf
    for k in range(shares.size):
        score = (value - expected[MEAN, k]) / expected[DEVIATION, k]
        shares[k] = math.log(weights.value[k] / expected[DEVIATION, k]) - 0.5 * score**2
        largest = max(largest, shares[k])
    total = 0.0
    for k in range(shares.size):
        shares[k] = math.exp(shares[k] - largest)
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
    """A part's forecast as a Gaussian's mean and deviation. A t keeps its 90% interval, and a mixture its variance."""
    answer = weights.answer
    for component in range(MAX_COMPONENTS):
        issue(answer, 0, 0, component, 0.0, 0.0, 0.0, np.inf)
    predict(weights.parts[part], history, now, ahead, horizon, answer, 0)
    mean = 0.0
    for component in range(MAX_COMPONENTS):
        mean += answer.weight[0, 0, component] * answer.mean[0, 0, component]
    variance = 0.0
    for component in range(MAX_COMPONENTS):
        offset = answer.mean[0, 0, component] - mean
        variance += answer.weight[0, 0, component] * (answer.scale[0, 0, component] ** 2 + offset**2)
    return mean, math.sqrt(variance) * widening(answer.dof[0, 0])


@inlined
def _note_expectations(weights: Weights, history: History, now: int) -> None:
    """Each part says what it expected of this tick, before it learns it."""
    weights.reached[0] = now
    expected = weights.expected[slot(weights.expected, now)]
    for signal in weights.known:
        weights.ahead[0, signal] = read(history, now, signal)
    for k in range(len(weights.parts)):
        expected[MEAN, k], expected[DEVIATION, k] = _ask(weights, k, history, now - 1, weights.ahead, weights.next_tick)


@implements(learn, Weights)
def _learn(weights: Weights, history: History, now: int) -> None:
    if now > weights.reached[0]:
        _note_expectations(weights, history, now)
    for part in weights.parts:
        learn(part, history, now)
    for tick in range(history.changed[0], now + 1):
        value = read(history, tick, weights.target)
        expected = weights.expected[slot(weights.expected, tick)]
        if tick > 0 and not np.isnan(value + expected[MEAN, 0]):
            _reweigh(weights, value, expected)
            expected[MEAN, 0] = np.nan  # each reading counts once


@implements(predict, Weights)
def _predict(
    weights: Weights, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    """If there are too many parts, the heaviest are kept."""
    unused = weights.work
    copy_values(weights.value, 0, unused, 0, unused.size)
    count = min(len(weights.parts), MAX_COMPONENTS)
    total = 0.0
    for component in range(count):
        part = component
        if unused.size > count:
            for k in range(unused.size):
                if unused[k] > unused[part]:
                    part = k
        unused[part] = -1.0
        total += weights.value[part]
        for j in range(horizons.size):
            mean, scale = _ask(weights, part, history, now, ahead, horizons[j : j + 1])
            issue(out, row, j, component, weights.value[part], mean, scale, np.inf)
    for j in range(horizons.size):
        for component in range(count):
            out.weight[row, j, component] /= total


@implements(diagnose, Weights)
def _diagnose(weights: Weights, diagnostics: Floats) -> None:
    copy_values(weights.value, 0, diagnostics, 0, weights.value.size)


class Mixture(Forecaster):
    """Forecasts with all its parts. After each step of EM, the weights are multiplied by the matrix `smoother`."""

    def __init__(
        self, parts: Mapping[str, Forecaster], smoother: Floats, rate: float, context: Context, target: str
    ) -> None:
        count = len(parts)
        known_ahead = context.inputs if context.known_ahead is None else context.known_ahead
        known = indices([context.signals.index(name) for name in known_ahead])
        slots = ring_size(context.links.max_delay)
        state = Weights(
            parts=Parts(parts.values(), learn, predict),
            target=context.signals.index(target),
            value=np.full(count, 1 / count),
            smoother=smoother,
            rate=float(rate),
            expected=np.full((slots, 2, count), np.nan),
            reached=counter(-1),
            known=known,
            ahead=np.full((1, len(context.signals)), np.nan),
            next_tick=counter(1),
            answer=new_issued(1, 1, MAX_COMPONENTS),
            work=np.zeros(count),
        )
        memory = max(part.memory for part in parts.values())
        super().__init__(state, [f"weight/{name}" for name in parts], min(count, MAX_COMPONENTS), memory)

    def system(self, at: Mapping[str, float]) -> "control.StateSpace":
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
