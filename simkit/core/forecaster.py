"""One target's forecaster, as Python sees it. Batch and streaming run the same steps on the same state."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from simkit.core.context import Context
from simkit.core.errors import InputError
from simkit.core.forecast import Forecast
from simkit.core.steps import Issued, annotate, learn, new_issued, predict
from simkit.core.tape import Mailbox, Tape, deliver, new_mailbox, new_tape, post, write
from simkit.jit import Entries, Floats, Ints, cloned, counter, kernel, step


class Feed(NamedTuple):
    """A block of ticks, as the sensors send it."""

    values: Floats  # (ticks, signals); NaN is lost
    delays: Ints  # (ticks, signals)
    known: Floats  # (ticks + longest horizon, signals); NaN unless the signal is known ahead

    def between(self, start: int, stop: int) -> "Feed":
        return Feed(self.values[start:stop], self.delays[start:stop], self.known[start:])


class Forecaster(ABC):
    """Notes are named `group/label`; the report draws one figure for each group."""

    note_names: Sequence[str] = ()
    components = 1
    compiled = True

    @abstractmethod
    def advance(self, feed: Feed, horizons: Ints, noted: Ints) -> tuple[Issued, Floats]:
        """Learn and forecast at each tick of a block, and take notes at the rising positions `noted` in it."""

    @abstractmethod
    def observe(self, values: Floats, age: int) -> None:
        """Take the next tick's values (age -1), or late ones for the tick `age` before the newest."""

    @abstractmethod
    def forecast(self, horizon: int, ahead: Floats) -> Forecast:
        """`ahead` is (horizon, signals), NaN where unknown."""

    @abstractmethod
    def notes(self) -> Floats:
        """The notes as they stand now."""

    @abstractmethod
    def snapshot(self) -> Any:
        """Everything that has been learned, as nested tuples of arrays."""

    def prepare(self, fetch: Callable[[str], np.ndarray]) -> None:  # noqa: B027
        """Before a saved snapshot is copied in, take on its shape. `fetch` reads one of its arrays by path."""

    def findings(self) -> list[str]:
        """What it has found out, in sentences."""
        return []

    def system(self) -> Any:
        """The current model, from the inputs to the target, as a discrete python-control system."""
        raise InputError("This agent has no linear model to convert; use a regression agent, kalman or q_cover.")

    def parameters(self) -> dict[str, float]:
        notes = zip(self.note_names, self.notes().tolist())
        return {name.removeprefix("parameter/"): value for name, value in notes if name.startswith("parameter/")}


class Batch(NamedTuple):
    """A block to work through, and where its results go."""

    first: int  # its first tick
    feed: Feed
    horizons: Ints
    out: Issued
    noted: Ints
    notes: Floats
    taken: Ints  # (1,): how many notes so far


@step
def note_due(batch: Batch, i: int) -> bool:
    return batch.taken[0] < batch.noted.size and batch.noted[batch.taken[0]] == i


@step
def take_note(state: Any, batch: Batch) -> None:
    annotate(state, batch.notes[batch.taken[0]])
    batch.taken[0] += 1


@kernel
def _advance(state: Any, tape: Tape, mailbox: Mailbox, batch: Batch, start: int, stop: int) -> None:
    feed = batch.feed
    for i in range(start, stop):
        now = batch.first + i
        for signal in range(feed.values.shape[1]):
            post(mailbox, tape, now, signal, feed.values[i, signal], feed.delays[i, signal])
        deliver(mailbox, tape, now)
        learn(state, tape, now)
        tape.changed[0] = now + 1
        predict(state, tape, now, feed.known[i + 1 :], batch.horizons, batch.out, i)
        if note_due(batch, i):
            take_note(state, batch)


@kernel
def _observe(state: Any, tape: Tape, clock: Ints, values: Floats, age: int) -> None:
    if age < 0:
        clock[0] += 1
    for signal in range(values.size):
        if age < 0 or not np.isnan(values[signal]):
            write(tape, clock[0] - max(age, 0), signal, values[signal])
    learn(state, tape, clock[0])
    tape.changed[0] = clock[0] + 1


@kernel
def _forecast(state: Any, tape: Tape, clock: Ints, ahead: Floats, horizons: Ints, out: Issued) -> None:
    predict(state, tape, clock[0], ahead, horizons, out, np.int64(0))  # type: ignore[arg-type]


class Stepped(Forecaster):
    """A forecaster made of a state that implements `learn`, `predict` and `annotate`."""

    def __init__(
        self, state: Any, context: Context, note_names: Sequence[str] = (), components: int = 1, memory: int = 0
    ) -> None:
        self.state, self.note_names, self.components = state, note_names, components
        self.compiled = isinstance(state, tuple)
        self.tape = new_tape(len(context.signals), context.patience + memory)
        self.mailbox = new_mailbox(len(context.signals), context.patience)
        self.clock = counter(-1)
        self._horizon, self._out = counter(1), new_issued(1, 1, components)
        self.entries = Entries()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stepped":
        twin = copy.copy(self)
        for name in ("state", "tape", "mailbox", "clock", "_horizon", "_out"):
            setattr(twin, name, cloned(getattr(self, name)))
        return twin

    def _call(self, function: Any, *arguments: Any) -> Any:
        return self.entries.call(function, *arguments) if self.compiled else function.py_func(*arguments)

    def advance(self, feed: Feed, horizons: Ints, noted: Ints) -> tuple[Issued, Floats]:
        ticks = len(feed.values)
        out, notes = new_issued(ticks, len(horizons), self.components), np.zeros((len(noted), len(self.note_names)))
        feed = Feed(*(np.ascontiguousarray(part, kind) for part, kind in zip(feed, (float, np.int64, float))))
        horizons, noted = np.ascontiguousarray(horizons, np.int64), np.ascontiguousarray(noted, np.int64)
        self._work(Batch(self.clock.item() + 1, feed, horizons, out, noted, notes, counter()), 0, ticks)
        self.clock[0] += ticks
        return out, notes

    def _work(self, batch: Batch, start: int, stop: int) -> None:
        self._call(_advance, self.state, self.tape, self.mailbox, batch, start, stop)

    def observe(self, values: Floats, age: int) -> None:
        self._call(_observe, self.state, self.tape, self.clock, values, age)

    def forecast(self, horizon: int, ahead: Floats) -> Forecast:
        out = self._out
        self._horizon[0] = horizon
        self._call(_forecast, self.state, self.tape, self.clock, ahead, self._horizon, out)
        if self.components > 1:
            return Forecast.mixture(out.weight[0, 0], out.mean[0, 0], out.scale[0, 0])
        return Forecast(out.mean.item(), out.scale.item(), out.dof.item())

    def notes(self) -> Floats:
        notes = np.zeros(len(self.note_names))
        annotate(self.state, notes)
        return notes

    def snapshot(self) -> Any:
        return self.state, self.tape, self.clock
