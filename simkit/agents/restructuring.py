"""A forecaster that chooses its own regressors, again and again, from the ticks that it has seen."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from simkit.core import limits
from simkit.core.context import Context
from simkit.core.forecast import Forecast
from simkit.core.forecaster import Feed, Forecaster
from simkit.core.steps import Issued
from simkit.jit import Entries, Floats, Ints, counter
from simkit.methods.structure import Structure, find_structure

FIRST_REVIEW = 24  # ticks
GROWTH = 1.5  # from one review to the next, so that all replays together cost a few passes
HISTORY = 2**16  # ticks that are kept

Build = Callable[[Structure, Floats], Any]


class Restructuring(Forecaster):
    """At each review it searches its history for a structure. If that is new, it builds a new forecaster and plays the
    history to it, each value at the tick at which it came."""

    def __init__(self, build: Build, context: Context, target: str, seasons: list[int]) -> None:
        self.build, self.context, self.seasons = build, context, seasons
        self.columns = [context.signals.index(name) for name in (target, *context.inputs)]
        self.values, self.delays = np.empty((0, len(context.signals))), np.empty((0, len(context.signals)), np.int64)
        self.ticks, self.review = counter(), counter(FIRST_REVIEW)
        self.entries = Entries()
        lags = [(column, lag, 1) for lag in (1, 2) for column in range(len(self.columns))]
        self._adopt(Structure(lags[:1], lags[1:8], seasons), np.zeros(len(self.columns)))

    def _adopt(self, structure: Structure, centre: Floats) -> None:
        self.structure, self.current = structure, self.build(structure, centre)
        self.current.entries = self.entries  # every structure has a state of the same type
        self.note_names = self.current.note_names

    def _remember(self, values: Floats, delays: Ints) -> None:
        """The history is a ring, which doubles until it is full."""
        first, stop = self.ticks.item(), self.ticks.item() + len(values)
        if len(self.values) < min(stop, HISTORY):
            shape = min(2 * stop, HISTORY), values.shape[1]
            self.values, self.delays = np.resize(self.values, shape), np.resize(self.delays, shape)
        where = np.arange(first, stop) % HISTORY
        self.values[where], self.delays[where], self.ticks[0] = values, delays, stop

    def _review(self) -> None:
        ticks, context = self.ticks.item(), self.context
        if ticks < self.review[0]:
            return
        self.review[0] = int(ticks * GROWTH)
        kept = np.arange(max(ticks - HISTORY, 0), ticks)
        values, delays = self.values[kept % HISTORY], self.delays[kept % HISTORY]
        arrived = np.where(kept[:, None] + delays < ticks, values, np.nan)[:, self.columns]
        suggested = context.time.cycles() if context.time.dated or context.service else []
        known = [name in (context.known_ahead or ()) for name in context.inputs]
        structure = find_structure(arrived, known, suggested, self.seasons)
        if structure != self.structure:
            self._adopt(structure, np.nansum(arrived, axis=0) / np.maximum((~np.isnan(arrived)).sum(axis=0), 1))
            self.current.clock[0], self.current.tape.changed[0] = kept[0] - 1, kept[0]
            self.current.advance(Feed(values, delays, values), np.empty(0, np.int64), np.empty(0, np.int64))

    def advance(self, feed: Feed, horizons: Ints, noted: Ints) -> tuple[Issued, Floats]:
        pieces, notes, start = [], [], 0
        while start < len(feed.values):
            self._review()
            stop = min(len(feed.values), start + int(self.review[0] - self.ticks[0]))
            part = feed.between(start, stop)
            issued, own = self.current.advance(part, horizons, noted[(noted >= start) & (noted < stop)] - start)
            self._remember(part.values, part.delays)
            pieces.append(issued)
            notes.append((dict(zip(self.note_names, own.T)), np.zeros(len(own))))
            start = stop
        columns = [np.concatenate([own.get(name, absent) for own, absent in notes]) for name in self.note_names]
        return Issued(*map(np.concatenate, zip(*pieces))), np.column_stack(columns)

    def observe(self, values: Floats, age: int) -> None:
        if age < 0:
            self._review()
            self._remember(values[None], np.zeros((1, 1), np.int64))
        else:
            where = (self.ticks.item() - 1 - age) % HISTORY, ~np.isnan(values)
            self.values[where], self.delays[where] = values[where[1]], age
        self.current.observe(values, age)

    def forecast(self, horizon: int, ahead: Floats) -> Forecast:
        return self.current.forecast(horizon, ahead)

    def notes(self) -> Floats:
        return self.current.notes()

    def parameters(self) -> dict[str, float]:
        return self.current.parameters()

    def system(self) -> Any:
        return self.current.system()

    def findings(self) -> list[str]:
        def span(column: int) -> str:
            lags = [lag for own, lag, _ in self.structure.chosen if own == column]
            return f"lag {lags[0]}" if len(lags) == 1 else f"lags {min(lags)} to {max(lags)}" if lags else "no lag"

        names = [self.context.signals[column] for column in self.columns]
        curved = {column for column, _, power in self.structure.spare if power > 1}
        parts = [
            f"{span(column)} of {name}" + " (with squares)" * (column in curved) for column, name in enumerate(names)
        ]
        parts += [f"a season of {self.context.time.duration_text(period)}" for period in self.structure.seasons]
        return [f"It chose {', '.join(parts)}, and an offset.", *self.current.findings()]

    def snapshot(self) -> Any:
        described = np.frombuffer(json.dumps(self.structure).encode(), np.uint8).copy()
        return described, self.values, self.delays, self.ticks, self.review, self.current.snapshot()

    def prepare(self, fetch: Callable[[str], np.ndarray]) -> None:
        chosen, spare, seasons = json.loads(fetch("0").tobytes())
        structure = Structure([*map(tuple, chosen)], [*map(tuple, spare)], seasons)
        lags, rows = np.array(chosen + spare, dtype=np.int64), len(fetch("1"))
        within = np.all((lags >= [0, 0, 1]) & (lags <= [len(self.columns) - 1, limits.LAG, 2])) and len(lags) <= 10**3
        if (
            not within
            or rows > HISTORY
            or len(seasons) > 10
            or not all(2 <= period <= limits.SEASON for period in seasons)
        ):
            raise ValueError("its structure is out of range")
        self.values, self.delays = (np.zeros((rows, len(self.context.signals)), kind) for kind in (float, np.int64))
        self._adopt(structure, np.zeros(len(self.columns)))
