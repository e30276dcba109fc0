"""A mixture of other agents' forecasts, whose weights follow EMS online."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from simkit.core import limits
from simkit.core.context import Context
from simkit.core.errors import InputError, under
from simkit.core.forecast import MAX_COMPONENTS, Forecast, means
from simkit.core.forecaster import Feed, Forecaster
from simkit.core.registry import AnyAgent
from simkit.core.roles import ForecasterSettings
from simkit.core.steps import Issued, widening
from simkit.core.tape import Mailbox, Tape, deliver, new_mailbox, new_tape, post, read, slot, write
from simkit.jit import Floats, Ints, counter, kernel, step

LEAK = 1e-4  # of the weight, at each step, so that no part can die


class Weights(NamedTuple):
    value: Floats  # (parts,)
    smoother: Floats  # (parts, parts)
    rate: float
    expected: Floats  # (slots, 2, parts), a ring: each part's one-step mean and deviation, until they are used
    work: Floats
    tape: Tape  # of the target alone
    mailbox: Mailbox
    clock: Ints


@step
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


@step
def _catch_up(weights: Weights) -> None:
    tape, now = weights.tape, weights.clock[0]
    for tick in range(tape.changed[0], now + 1):
        value, expected = read(tape, tick, 0), weights.expected[slot(weights.expected, tick)]
        if tick > 0 and not np.isnan(value + expected[0, 0]):
            _reweigh(weights, value, expected)
            expected[0, 0] = np.nan
    tape.changed[0] = now + 1


@kernel
def _advance(weights: Weights, values: Floats, delays: Ints, expected: Floats, history: Floats) -> None:
    for i in range(values.size):
        weights.clock[0] += 1
        now = weights.clock[0]
        for k in range(weights.value.size):
            for part in range(2):
                weights.expected[slot(weights.expected, now), part, k] = expected[i, part, k]
        post(weights.mailbox, weights.tape, now, 0, values[i], delays[i])
        deliver(weights.mailbox, weights.tape, now)
        _catch_up(weights)
        for k in range(weights.value.size):
            history[i, k] = weights.value[k]


@kernel
def _late(weights: Weights, value: float, age: int) -> None:
    write(weights.tape, weights.clock[0] - age, 0, value)
    _catch_up(weights)


def _as_gaussians(issued: Issued) -> Floats:
    """(origins, horizons, mean and deviation). A t keeps its 90% interval, and a mixture its variance."""
    mean = means(issued)
    variance = (issued.weight * (issued.scale**2 + (issued.mean - mean[..., None]) ** 2)).sum(axis=-1)
    return np.stack([mean, np.sqrt(variance) * widening(issued.dof)], axis=-1)  # type: ignore[arg-type]


def _mixed(weights: Floats, parts: Floats) -> Issued:
    """`parts` is (origins, horizons, 2, parts). If there are too many, the heaviest are kept."""
    weight, mean, scale = np.broadcast_arrays(weights[:, None], parts[:, :, 0], parts[:, :, 1])
    if weights.shape[1] > MAX_COMPONENTS:
        kept = np.argsort(-weight, kind="stable")[..., :MAX_COMPONENTS]
        weight, mean, scale = (np.take_along_axis(own, kept, -1) for own in (weight, mean, scale))
    return Issued(
        weight / weight.sum(axis=-1, keepdims=True), mean.copy(), scale.copy(), np.full(mean.shape[:2], np.inf)
    )


class Mixture(Forecaster):
    def __init__(
        self, parts: Mapping[str, Forecaster], smoother: Floats, rate: float, context: Context, target: str
    ) -> None:
        count, self.parts, self.column = len(parts), parts, context.signals.index(target)
        self.note_names, self.components = [f"weight/{name}" for name in parts], min(count, MAX_COMPONENTS)
        known = context.inputs if context.known_ahead is None else context.known_ahead
        self.known = np.array([name in known for name in context.signals])
        tape = new_tape(1, context.patience)
        self.weights = Weights(
            np.full(count, 1 / count),
            smoother,
            float(rate),
            np.full((len(tape.values), 2, count), np.nan),
            np.zeros(count),
            tape,
            new_mailbox(1, context.patience),
            counter(-1),
        )

    def _ask(self, horizon: int, ahead: Floats) -> Floats:
        """Each part's mean and deviation, (2, parts)."""
        forecasts = [part.forecast(horizon, ahead) for part in self.parts.values()]
        return np.array([[own.mean for own in forecasts], [own.scale * widening(own.dof) for own in forecasts]])

    def advance(self, feed: Feed, horizons: Ints, noted: Ints) -> tuple[Issued, Floats]:
        first, asked = self._ask(1, feed.known[:1]), np.union1d(horizons, 1)
        parts = np.stack(
            [_as_gaussians(part.advance(feed, asked, noted[:0])[0]) for part in self.parts.values()], axis=-1
        )
        history, expected = np.empty((len(parts), len(self.parts))), np.vstack([first[None], parts[:-1, 0]])
        _advance(
            self.weights, feed.values[:, self.column].copy(), feed.delays[:, self.column].copy(), expected, history
        )
        return _mixed(history, parts[:, asked.size - horizons.size :]), history[noted]

    def observe(self, values: Floats, age: int) -> None:
        if age < 0:
            expected = self._ask(1, np.where(self.known, values, np.nan)[None])[None]
            _advance(self.weights, values[[self.column]], counter(), expected, np.empty((1, len(self.parts))))
        elif not np.isnan(values[self.column]):
            _late(self.weights, values[self.column], age)
        for part in self.parts.values():
            part.observe(values, age)

    def forecast(self, horizon: int, ahead: Floats) -> Forecast:
        weight, mean, scale, _ = _mixed(self.weights.value[None], self._ask(horizon, ahead)[None, None])
        return Forecast.mixture(weight[0, 0], mean[0, 0], scale[0, 0])

    def notes(self) -> Floats:
        return self.weights.value.copy()

    def system(self) -> Any:
        return list(self.parts.values())[int(self.weights.value.argmax())].system()

    def snapshot(self) -> Any:
        weights = self.weights
        return (
            tuple(part.snapshot() for part in self.parts.values()),
            weights.value,
            weights.expected,
            weights.tape,
            weights.clock,
        )

    def prepare(self, fetch: Callable[[str], np.ndarray]) -> None:
        for i, part in enumerate(self.parts.values()):
            part.prepare(lambda name, i=i: fetch(f"0.{i}.{name}"))  # type: ignore[misc]


class Mixing(ForecasterSettings):
    rate: float = Field(0.05, gt=0, le=1)
    """How far the weights move at each step towards the parts that explain the newest value."""

    tunable = {"rate": (0.002, 0.5)}


class Combination(Mixing):
    """Forecasts with a mixture of any forecasters, and learns online how much to trust each."""

    agents: dict[str, AnyAgent] = Field(min_length=2, max_length=limits.AGENTS)
    """The parts, by name. The forecast holds the eight heaviest."""

    def build(self, context: Context, target: str) -> Forecaster:
        parts = {}
        for name, settings in self.agents.items():
            with under("agents", name):
                if settings.role != "forecaster":
                    raise InputError(f"is of the kind {settings.role}; only forecasters can be combined.")
                parts[name] = settings.build(context, target)
        return Mixture(parts, (1 - LEAK) * np.eye(len(parts)) + LEAK / len(parts), self.rate, context, target)
