"""A forecasting agent as users hold it: fed one tick at a time, or by a study a chunk at a time."""

import dataclasses
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Parts, nested
from simkit.compiling.fields import Floats, Ints, counter
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.simulation.calibration import KEPT_SCORES
from simkit.core.simulation.loop import EMPTY, Chunk, Loop, forecast_now, revise
from simkit.core.simulation.python_agents import PythonForecasterBlock
from simkit.core.simulation.streaming import Streaming
from simkit.interfaces.context import Context
from simkit.interfaces.environment import CHUNK_TICKS
from simkit.interfaces.forecast import Forecast
from simkit.interfaces.forecaster import FORECASTING, Forecaster
from simkit.interfaces.history import slot
from simkit.interfaces.ports import Issued, new_issued
from simkit.interfaces.roles import ForecasterSettings

if TYPE_CHECKING:
    import control


class Agent(Streaming):
    """Forecasts each target with a forecaster of its own. Make one with `simkit.make_agent`."""

    def __init__(self, settings: ForecasterSettings, context: Context) -> None:
        forecasters = Parts((settings.build(context, target) for target in context.targets), *FORECASTING)
        issued = new_issued(1, 1, forecasters[0].components)
        loop = Loop(context, forecasters, horizon=context.horizon)
        super().__init__(settings, context, loop, issued=issued, floor=np.empty((1, 1)))
        self._horizon = counter(1)
        self._unknown = np.full((1, len(context.signals)), np.nan)

    def observe(self, values: Mapping[str, float | None], tick: int | None = None) -> None:
        """Take the next tick's `values`, by name; one that is NaN, None or left out is missing.

        With `tick`, they are for that tick: late values of a past one, or a later one after a gap.
        """
        row = self._read(values, self.context.signals)
        if tick is not None:
            self._check_tick(tick, self.context.links.max_delay)
            if tick <= self.tick:
                for block in nested(self.loop):
                    if isinstance(block, PythonForecasterBlock):
                        block.deliver(dict(zip(self.context.signals, row.tolist())), tick)
                self._write(row, tick)
                self.loop.call(revise)
                return
            self.learn(np.full((tick - self.tick - 1, row.size), np.nan))
        self.loop.run(self._chunk)

    def fill_in(self, row: Floats, tick: int) -> None:
        """Deliver those of a past tick's values that were missing. The others stay as they were."""
        history = self.loop.state.history
        if not np.isnan(fresh := np.where(np.isnan(history.values[slot(history.values, tick)]), row, np.nan)).all():
            self.observe(dict(zip(self.context.signals, fresh)), tick)

    def learn(self, rows: Any) -> None:
        """Take many ticks at once: a table whose columns have the signals' names, or an array with the targets
        first."""
        rows = self._table(rows)
        calibration = self.loop.state.calibration
        remembered = 2 * KEPT_SCORES * calibration.stride + self.context.horizon  # twice over, for gaps
        calibration.first_trial[0] = self.tick + len(rows) - remembered
        chunk = EMPTY._replace(values=rows)
        done = 0
        while done < len(rows):
            done = self.loop.run(chunk, done)

    def forecast(
        self, horizon: int = 1, ahead: Mapping[str, ArrayLike] | None = None, target: str | None = None
    ) -> Forecast:
        """The distribution of a `target`, by default the first, `horizon` ticks on.

        `ahead` gives the values of inputs that are known, from the next tick on. Any others are forecast.
        """
        known = self._known(horizon, ahead)
        if self.loop.state.chunk is not self._chunk:
            self.loop.replace(chunk=self._chunk)
        (weight, mean, scale, dof), floor, self._horizon[0] = self._chunk.issued, self._chunk.floor, horizon
        self.loop.call(forecast_now, self._place(target), known, self._horizon)
        if weight.size > 1:
            return dataclasses.replace(Forecast.mixture(weight[0, 0], mean[0, 0], scale[0, 0]), floor=floor.item())
        return Forecast(mean.item(), scale.item(), dof.item(), None, floor.item())

    def _known(self, horizon: int, ahead: Mapping[str, ArrayLike] | None) -> Floats:
        if not (type(horizon) is int or isinstance(horizon, Integral)) or not 1 <= horizon <= limits.HORIZON:
            raise InputError(f"The horizon is {horizon!r}; it must be a whole number from 1 to {limits.HORIZON}.")
        if ahead is None and horizon == 1:
            return self._unknown
        known = np.full((horizon, self._unknown.shape[1]), np.nan)
        for name, values in ({} if ahead is None else ahead).items():
            if name not in self.context.inputs:
                raise InputError(f"`ahead` has {name}, which is not an input; {suggest(name, self.context.inputs)}")
            given = np.ravel(np.asarray(values, dtype=float))[:horizon]
            known[: given.size, self._columns[name]] = np.where(np.isfinite(given), given, np.nan)
        return known

    def forecasts(
        self, horizon: int, ahead: Mapping[str, ArrayLike] | None = None, target: str | None = None
    ) -> tuple[Issued, Floats]:
        """As `forecast`, for every horizon up to this at once: one row of forecasts, and the floors under their
        quantiles."""
        known = self._known(horizon, ahead)
        issued, floor = new_issued(1, horizon, self.forecaster().components), np.empty((1, horizon))
        self.loop.replace(chunk=self._chunk._replace(issued=issued, floor=floor))
        self.loop.call(forecast_now, self._place(target), known, np.arange(1, horizon + 1))
        return issued, floor[0]

    def advance(self, chunk: Chunk, horizons: Ints, noted: Ints) -> tuple[list[tuple[Issued, Floats]], Floats]:
        """Learn and forecast through a chunk.

        Returns each target's forecasts with the floors under their quantiles, and the diagnostics at the rows `noted`.
        """
        ticks, targets, first = len(chunk.values), len(self.context.targets), self.forecaster()
        issued = new_issued(targets * ticks, horizons.size, first.components)
        floor, names, done = np.empty(issued.dof.shape), first.diagnostic_names, 0
        notes = np.zeros((noted.size, len(names)))
        chunk = chunk._replace(horizons=horizons, issued=issued, floor=floor, noted=noted, diagnostics=notes)
        while done < ticks:
            self.loop.handle_events()
            if names is not first.diagnostic_names:  # it has changed its structure
                earlier, names = dict(zip(names, chunk.diagnostics.T)), first.diagnostic_names
                columns = [earlier.get(name, np.zeros(noted.size)) for name in names]
                chunk = chunk._replace(diagnostics=np.reshape(columns, (len(names), noted.size)).T.copy())
            done = self.loop.run(chunk, done)
        if targets * ticks > CHUNK_TICKS:  # let go of its memory
            self.loop.replace(chunk=EMPTY)
        spans = [slice(start, start + ticks) for start in range(0, targets * ticks, ticks)]
        return [(Issued(*(part[span] for part in issued)), floor[span]) for span in spans], chunk.diagnostics

    def _place(self, target: str | None) -> int:
        if target is not None and target not in self.context.targets:
            raise InputError(f"{target} is not a target; {suggest(target, self.context.targets)}")
        return 0 if target is None else self._columns[target]

    def forecaster(self, target: str | None = None) -> Forecaster:
        return cast(Forecaster, self.loop.state.agents[self._place(target)])

    @property
    def parameters(self) -> dict[str, float]:
        """The current estimates for the first target, by name."""
        return self.forecaster().parameters()

    def findings(self, target: str | None = None) -> list[str]:
        """What the agent has found out about a `target`, by default the first, in sentences."""
        return self.forecaster(target).findings()

    def to_control(self, target: str | None = None, at: Mapping[str, float] | None = None) -> "control.StateSpace":
        """The current model from the inputs to a `target`, in discrete time, delays included.

        A curved model is linearised `at` these inputs, by default the middle of each one's range. The result's
        `operating_point` states them.
        """
        for name in set(at or ()) - set(self.context.signals):
            raise InputError(f"`at` names {name}, which is not an input; {suggest(name, self.context.inputs)}")
        return self.forecaster(target).system(at or {})

    def __repr__(self) -> str:
        return f"<{self.settings.type} agent for {', '.join(self.context.targets)}, after {self.tick + 1} ticks>"
