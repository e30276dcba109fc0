"""A forecaster that chooses its own regressors, again and again, from the ticks that it has seen."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from simkit.agents.forecasters.auto.direct import new_direct, periods_of
from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Indices, Ints, counter, indices
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.simulation.loop import EMPTY, Loop
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import FORECASTING, Forecaster
from simkit.interfaces.history import History, read
from simkit.interfaces.ports import Issued, diagnose, learn, predict
from simkit.methods.structure import Structure, despiked, find_structure, is_season

FIRST_REVIEW = 24  # ticks
GROWTH = 1.5  # from one review to the next, so that all replays together cost a few passes
HISTORY = 2**16  # ticks that are kept

Build = Callable[[Structure, Floats], Any]


class Archive(NamedTuple):
    """What the target and the inputs have been, and how late each value came."""

    current: Parts
    direct: Parts  # one if there is a season, and otherwise none
    columns: Indices
    values: Floats  # (ticks, columns), a ring that grows at each review until it is full
    delays: Ints
    review: Ints  # (1,): the tick before which the next one is held
    structure: np.ndarray  # as the bytes of its JSON
    seen: Ints  # (1,): ticks


@implements(learn, Archive)
def _learn(archive: Archive, history: History, now: int) -> None:
    for tick in range(history.changed[0], now + 1):
        at = tick % len(archive.values)
        for k in range(archive.columns.size):
            value = read(history, tick, archive.columns[k])
            if tick == now or value != archive.values[at, k]:
                archive.values[at, k], archive.delays[at, k] = value, now - tick
    archive.seen[0] = now + 1
    learn(archive.current[0], history, now)
    for direct in archive.direct:
        learn(direct, history, now)
    history.event[0] |= now + 1 >= archive.review[0]


@implements(predict, Archive)
def _predict(
    archive: Archive, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    predict(archive.current[0], history, now, ahead, horizons, out, row)
    for direct in archive.direct:
        predict(direct, history, now, ahead, horizons, out, row)


@implements(diagnose, Archive)
def _diagnose(archive: Archive, diagnostics: Floats) -> None:
    diagnose(archive.current[0], diagnostics)


def _on_local_clock(values: Floats, ticks: Ints, history: History) -> Floats:
    """With an hour that the clock skips left empty, and one that it repeats kept once."""
    shifts = np.append(0, history.clock_shifts)[history.clock_ticks.searchsorted(ticks, "right")]
    steps = np.diff(np.rint(shifts), prepend=np.rint(shifts[0]))
    places = np.arange(ticks.size) + np.where(np.abs(steps) < ticks.size / 10, steps, 0).cumsum().astype(np.int64)
    local = np.full((np.ptp(places) + 1, values.shape[1]), np.nan)
    local[places - places.min()] = values
    return local


class Restructuring(Forecaster):
    """At each review it searches its archive for a structure. If that is new, it builds a new forecaster and plays the
    archive to it, each value at the tick at which it came."""

    def __init__(self, build: Build, context: Context, target: str, seasons: list[int]) -> None:
        self.build, self.context, self.seasons, self.names = build, context, seasons, (target, *context.inputs)
        columns, shape = indices([*map(context.signals.index, self.names)]), (FIRST_REVIEW, len(self.names))
        buffers = np.zeros(shape), np.zeros(shape, np.int64), counter(FIRST_REVIEW), np.zeros(0, np.uint8), counter()
        super().__init__(Archive(Parts(), Parts(), columns, *buffers))
        self._cycles: tuple[list[int], bool] = [], False
        lags = [(column, lag, 1) for lag in (1, 2) for column in range(len(self.names))]
        self._adopt(Structure(lags[:1], lags[1:8], seasons), np.zeros(len(self.names)))

    @property
    def current(self) -> Any:
        return self.state.current[0]

    def _adopt(self, structure: Structure, centre: Floats) -> None:
        described = np.frombuffer(json.dumps(structure).encode(), np.uint8).copy()
        self.replace(current=Parts([self.build(structure, centre)], *FORECASTING), structure=described)
        self.structure, self.diagnostic_names = structure, self.current.diagnostic_names
        periods, dated = periods_of(self.context, structure.seasons)
        if not dated and any(column for column, _, _ in structure.chosen):  # a plant, whose inputs say far more
            periods = []
        if (periods, dated) != self._cycles:
            blocks = [Block(new_direct(self.context, self.names[0], periods, dated))] if periods else []
            self.replace(direct=Parts(blocks, learn, predict))
            self._cycles = periods, dated

    def _make_room(self) -> None:
        shape = min(max(self.state.review.item(), len(self.state.values)), HISTORY), len(self.names)
        self.replace(values=np.resize(self.state.values, shape), delays=np.resize(self.state.delays, shape))

    def handle_event(self, history: History, now: int) -> None:
        ticks, context, archive = now + 1, self.context, self.state
        if ticks < archive.review[0]:
            return
        kept = np.arange(max(ticks - HISTORY, 0), ticks)
        values, delays = archive.values[kept % len(archive.values)], archive.delays[kept % len(archive.values)]
        archive.review[0] = int(ticks * GROWTH)
        self._make_room()
        suggested = context.time.cycles() if context.time.dated or context.nonnegative else []
        known = [name in (context.known_ahead or ()) for name in context.inputs]
        clean = despiked(values)
        local = _on_local_clock(clean, kept, history)
        structure = find_structure(local, known, suggested, self.seasons, offset_may_drift=True)
        if structure != self.structure or (ticks == FIRST_REVIEW and np.isnan(clean).sum() > np.isnan(values).sum()):
            self._adopt(structure, np.nansum(clean, axis=0) / np.maximum((~np.isnan(clean)).sum(axis=0), 1))
            values[:FIRST_REVIEW] = clean[:FIRST_REVIEW]  # the screen cannot judge the first readings
            self._replay(history, int(kept[0]), values, delays)

    def _replay(self, history: History, first: int, values: Floats, delays: Ints) -> None:
        """In a loop of its own, whose history has the archive's columns alone."""
        loop = self._own_loop(
            dataclasses.replace(self.context, targets=self.names[:1]), self.state.current, history, first
        )
        source = self.current.state.lags.window.source
        usual = source.copy()
        source[:] = [self.state.columns.tolist().index(column) for column in usual]
        loop.run(EMPTY._replace(values=values, delays=delays))
        source[:] = usual
        if len(self.state.direct) and self.state.direct[0].state.done[0] < 0:
            rows = np.full((len(values), len(self.context.signals)), np.nan)
            rows[:, self.state.columns] = values
            self._own_loop(self.context, Parts(self.state.direct, learn), history, first).run(
                EMPTY._replace(values=rows)
            )

    def _own_loop(self, context: Context, parts: Parts, history: History, first: int) -> Loop:
        loop = Loop(context, parts)
        loop.replace(
            history=history._replace(values=loop.state.history.values, changed=counter(first), event=counter())
        )
        loop.state.now[0] = first - 1
        return loop

    def parameters(self) -> dict[str, float]:
        return dict(self.current.parameters())

    def system(self, at: Mapping[str, float]) -> Any:
        return self.current.system(at)

    def findings(self) -> list[str]:
        from simkit.agents.detectors.hindsight import (  # half a second, which a stream is spared
            changes_of_targets,
            told,
        )

        def span(column: int) -> str:
            lags = [lag for own, lag, _ in self.structure.chosen if own == column]
            return f"lag {lags[0]}" if len(lags) == 1 else f"lags {min(lags)} to {max(lags)}" if lags else "no lag"

        curved = {column for column, _, power in self.structure.spare if power > 1}
        parts = [
            f"{span(column)} of {name}" + " (with squares)" * (column in curved)
            for column, name in enumerate(self.names)
        ]
        first, ticks, time = max(self.state.seen.item() - HISTORY, 0), self.state.seen.item(), self.context.time
        values = self.state.values[np.arange(first, ticks) % len(self.state.values)]
        seasons = [
            own for own in self.structure.seasons if own in self.seasons or is_season(values, self.structure, own)
        ]
        parts += [f"a season of {time.duration_text(period)}" for period in seasons]
        found = changes_of_targets(values, dataclasses.replace(self.context, targets=self.names[:1]), most=4)
        changes = told([own._replace(step=own.step + first) for _, own in found], time, 3)
        return [*changes, f"It chose {', '.join(parts)}, and an offset.", *([] if changes else self.current.findings())]

    def prepare(self, fetch: Callable[[str], np.ndarray]) -> None:
        chosen, spare, seasons = json.loads(fetch("structure").tobytes())
        structure = Structure([*map(tuple, chosen)], [*map(tuple, spare)], seasons)
        lags, rows = np.array(chosen + spare, dtype=np.int64), len(fetch("values"))
        within = np.all((lags >= [0, 0, 1]) & (lags <= [len(self.names) - 1, limits.LAG, 2])) and len(lags) <= 10**3
        if (
            not within
            or not FIRST_REVIEW <= rows <= HISTORY
            or len(seasons) > 10
            or not all(2 <= period <= limits.SEASON for period in seasons)
        ):
            raise ValueError("its structure is out of range")
        self.replace(values=np.zeros((rows, len(self.names))), delays=np.zeros((rows, len(self.names)), np.int64))
        self._adopt(structure, np.zeros(len(self.names)))
