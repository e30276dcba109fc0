"""A forecaster that chooses its own regressors, again and again, from the ticks that it has seen."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from simkit.agents.forecasters.arx.regressor import RegressionForecaster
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
from simkit.methods.structure import Structure, find_structure, is_season
from simkit.methods.threads import one_blas_thread
from simkit.signals.spikes import despiked

if TYPE_CHECKING:
    import control

FIRST_REVIEW = 24  # ticks
GROWTH = 1.5  # from one review to the next, so that all replays together cost a few passes
HISTORY = 2**16  # ticks that are kept
MOST_SAVED_LAGS = 1000  # with the next, more than any search finds; a file with more is damaged
MOST_SAVED_SEASONS = 10


class Moments(NamedTuple):
    """Of each signal so far. Both are 0 for a signal that has had no value."""

    means: Floats
    variances: Floats

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
        means = np.nansum(values, axis=0) / counts
        has_moved = np.fmax.reduce(values) > np.fmin.reduce(values)  # or rounding would give a constant a variance
        return cls(means, np.where(has_moved, np.nansum((values - means) ** 2, axis=0) / counts, 0.0))


Build = Callable[[Structure, Moments], RegressionForecaster]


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
        row = tick % len(archive.values)
        for k in range(archive.columns.size):
            value = read(history, tick, archive.columns[k])
            if tick == now or value != archive.values[row, k]:
                archive.values[row, k] = value
                archive.delays[row, k] = now - tick
    archive.seen[0] = now + 1
    learn(archive.current[0], history, now)
    for direct in archive.direct:
        learn(direct, history, now)
    if now + 1 >= archive.review[0]:
        history.event[0] = 1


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
    """Return the values with an hour that the clock skips left empty, and one that it repeats kept once."""
    if not history.clock_ticks.size:
        return values
    shifts = np.rint(np.append(0, history.clock_shifts)[history.clock_ticks.searchsorted(ticks, "right")])
    steps = np.diff(shifts, prepend=shifts[0])
    small_steps = np.where(np.abs(steps) < ticks.size / 10, steps, 0)
    rows = np.arange(ticks.size) + small_steps.cumsum().astype(np.int64)
    local = np.full((np.ptp(rows) + 1, values.shape[1]), np.nan)
    local[rows - rows.min()] = values
    return local


def _replay_loop(context: Context, parts: Parts, history: History, first_tick: int) -> Loop:
    """Return a loop with an empty history on the same clock, which is about to run `first_tick`."""
    loop = Loop(context, parts)
    loop.replace(
        history=history._replace(values=loop.state.history.values, changed=counter(first_tick), event=counter())
    )
    loop.state.now[0] = first_tick - 1
    return loop


class Restructuring(Forecaster):
    """A forecaster that searches its archive for a structure at each review.

    If the structure is new, it builds a new forecaster and replays the archive to it, each value at the tick at which
    it came.
    """

    def __init__(self, build: Build, context: Context, target: str, seasons: list[int]) -> None:
        self.build = build
        self.context = context
        self.seasons = seasons
        self.names = (target, *context.inputs)
        archive = Archive(
            current=Parts(),
            direct=Parts(),
            columns=indices([context.signals.index(name) for name in self.names]),
            values=np.zeros((FIRST_REVIEW, len(self.names))),
            delays=np.zeros((FIRST_REVIEW, len(self.names)), np.int64),
            review=counter(FIRST_REVIEW),
            structure=np.zeros(0, np.uint8),
            seen=counter(),
        )
        super().__init__(archive)
        self._cycles: tuple[list[int], bool] = ([], False)  # the direct forecaster's periods, and if they are dated
        lags = [(column, lag, 1) for lag in (1, 2) for column in range(len(self.names))]
        self._adopt(Structure(chosen=lags[:1], spare=lags[1:8], seasons=seasons), Moments.of(archive.values))

    @property
    def current(self) -> RegressionForecaster:
        """The forecaster that has the present structure."""
        return cast(RegressionForecaster, self.state.current[0])

    @property
    def _one_target(self) -> Context:
        """The context whose signals are the archive's columns."""
        return dataclasses.replace(self.context, targets=self.names[:1])

    def _adopt(self, structure: Structure, moments: Moments) -> None:
        described = np.frombuffer(json.dumps(structure).encode(), np.uint8).copy()
        self.replace(current=Parts([self.build(structure, moments)], *FORECASTING), structure=described)
        self.structure = structure
        self.diagnostic_names = self.current.diagnostic_names
        periods, dated = periods_of(self.context, structure.seasons)
        has_inputs = any(column > 0 for column, _, _ in structure.chosen)
        if has_inputs and not dated:  # a plant, whose inputs say far more than its seasons
            periods = []
        if (periods, dated) != self._cycles:
            blocks = [Block(new_direct(self.context, self.names[0], periods, dated))] if periods else []
            self.replace(direct=Parts(blocks, learn, predict))
            self._cycles = (periods, dated)

    def _make_room(self) -> None:
        """Grow the archive to hold every tick until the next review."""
        rows = min(max(self.state.review.item(), len(self.state.values)), HISTORY)
        shape = (rows, len(self.names))
        self.replace(values=np.resize(self.state.values, shape), delays=np.resize(self.state.delays, shape))

    def _archived(self, seen: int) -> tuple[Ints, Floats, Ints]:
        """Return the ticks that are kept of the first `seen`, with copies of their values and their delays."""
        ticks = np.arange(max(seen - HISTORY, 0), seen)
        rows = ticks % len(self.state.values)
        return ticks, self.state.values.take(rows, axis=0), self.state.delays.take(rows, axis=0)

    def handle_event(self, history: History, now: int) -> None:
        if now + 1 >= self.state.review[0]:
            self._review(history, now + 1)

    @one_blas_thread
    def _review(self, history: History, seen: int) -> None:
        context = self.context
        ticks, values, delays = self._archived(seen)
        self.state.review[0] = int(seen * GROWTH)
        self._make_room()
        clean = despiked(values)
        structure = find_structure(
            _on_local_clock(clean, ticks, history),
            known_ahead=[name in (context.known_ahead or ()) for name in context.inputs],
            suggested=context.time.cycles() if context.time.dated or context.nonnegative else [],
            given=self.seasons,
            offset_may_drift=True,
        )
        # The screen cannot judge the first readings, so their spikes are removed here.
        has_learned_spike = seen == FIRST_REVIEW and np.isnan(clean).sum() > np.isnan(values).sum()
        if structure != self.structure or has_learned_spike:
            self._adopt(structure, Moments.of(clean))
            values[:FIRST_REVIEW] = clean[:FIRST_REVIEW]
            self._replay(history, int(ticks[0]), values, delays)

    def _replay(self, history: History, first_tick: int, values: Floats, delays: Ints) -> None:
        """Teach the archive to a new forecaster, in a loop whose history has the archive's columns alone."""
        loop = _replay_loop(self._one_target, self.state.current, history, first_tick)
        source = self.current.state.lags.window.source
        usual_source = source.copy()
        source[:] = [self.state.columns.tolist().index(column) for column in usual_source]
        loop.run(EMPTY._replace(values=values, delays=delays))
        source[:] = usual_source

        is_direct_new = len(self.state.direct) > 0 and self.state.direct[0].state.done[0] < 0
        if is_direct_new:
            rows = np.full((len(values), len(self.context.signals)), np.nan)
            rows[:, self.state.columns] = values
            loop = _replay_loop(self.context, Parts(self.state.direct, learn), history, first_tick)
            loop.run(EMPTY._replace(values=rows))

    def parameters(self) -> dict[str, float]:
        return dict(self.current.parameters())

    def system(self, at: Mapping[str, float]) -> "control.StateSpace":
        return self.current.system(at)

    def _lags_in_words(self, column: int) -> str:
        lags = [lag for source, lag, _ in self.structure.chosen if source == column]
        if not lags:
            span = "no lag"
        elif len(lags) == 1:
            span = f"lag {lags[0]}"
        else:
            span = f"lags {min(lags)} to {max(lags)}"
        is_curved = any(source == column and power > 1 for source, _, power in self.structure.spare)
        return f"{span} of {self.names[column]}{' (with squares)' if is_curved else ''}"

    def findings(self) -> list[str]:
        from simkit.agents.detectors.hindsight import changes_of_targets, told  # a stream is spared this import

        time = self.context.time
        seen = self.state.seen.item()
        ticks, values, _ = self._archived(seen)
        terms = [self._lags_in_words(column) for column in range(len(self.names))]
        for period in self.structure.seasons:
            if period in self.seasons or is_season(values, self.structure, period):
                terms.append(f"a season of {time.duration_text(period)}")
        choice = f"It chose {', '.join(terms)}, and an offset."

        first_tick = seen - ticks.size
        found = changes_of_targets(values, self._one_target, most=4)
        changes = told([change._replace(step=change.step + first_tick) for _, change in found], time, 3)
        return [*changes, choice] if changes else [choice, *self.current.findings()]

    def prepare(self, fetch: Callable[[str], np.ndarray]) -> None:
        chosen, spare, seasons = json.loads(fetch("structure").tobytes())
        lags = np.array(chosen + spare, dtype=np.int64)
        rows = len(fetch("values"))
        checks = [
            np.all(lags >= [0, 0, 1]),
            np.all(lags <= [len(self.names) - 1, limits.LAG, 2]),
            len(lags) <= MOST_SAVED_LAGS,
            FIRST_REVIEW <= rows <= HISTORY,
            len(seasons) <= MOST_SAVED_SEASONS,
            all(2 <= period <= limits.SEASON for period in seasons),
        ]
        if not all(checks):
            raise ValueError("its structure is out of range")
        shape = (rows, len(self.names))
        self.replace(values=np.zeros(shape), delays=np.zeros(shape, np.int64))
        structure = Structure(chosen=list(map(tuple, chosen)), spare=list(map(tuple, spare)), seasons=seasons)
        self._adopt(structure, Moments.of(self.state.values))
