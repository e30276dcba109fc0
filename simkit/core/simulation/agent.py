"""A forecasting agent as users hold it: fed one tick at a time, or by a study a chunk at a time."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Parts, nested
from simkit.compiling.fields import Floats, Ints, counter
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.simulation.calibration import KEPT_SCORES
from simkit.core.simulation.loop import EMPTY, Chunk, Loop, forecast_now, revise
from simkit.core.simulation.python_agents import PythonForecasterBlock
from simkit.core.simulation.streaming import Rows, Streaming
from simkit.interfaces.context import Context
from simkit.interfaces.environment import CHUNK_TICKS
from simkit.interfaces.forecast import Forecast, mixture_forecast
from simkit.interfaces.forecaster import FORECASTING, Forecaster
from simkit.interfaces.history import slot
from simkit.interfaces.ports import Issued, new_issued
from simkit.interfaces.roles import ForecasterSettings

if TYPE_CHECKING:
    import control


class Agent(Streaming):
    """A forecaster that is fed one tick at a time. Make one with `simkit.make_agent`.

    Each target has a model of its own.

    Examples
    --------
    >>> agent = simkit.make_agent({"type": "exponential_forgetting", "model": {"na": 1}})
    >>> for tick in range(50):
    ...     agent.observe({"y": 2.0 * tick})
    >>> round(agent.forecast(horizon=2).mean, 3)
    102.0
    """

    def __init__(self, settings: ForecasterSettings, context: Context) -> None:
        forecasters = Parts((settings.build(context, target) for target in context.targets), *FORECASTING)
        issued = new_issued(1, 1, forecasters[0].components)
        loop = Loop(context, forecasters, horizon=context.horizon)
        super().__init__(settings, context, loop, issued=issued, floor=np.empty((1, 1)))
        self._horizon = counter(1)
        self._unknown = np.full((1, len(context.signals)), np.nan)

    def observe(self, values: Mapping[str, float | None], tick: int | None = None) -> None:
        """Learn from the values of one tick.

        Parameters
        ----------
        values : mapping
            Each signal's value, by name. One that is NaN, None or left out is missing.
        tick : int, optional
            The tick that they belong to: a past one for values that come late, or a later one after a gap. By default
            it is the next.
        """
        row = self._read(values, self.context.signals)
        if tick is not None:
            self._check_tick(tick, self.context.links.max_delay)
            if tick <= self.tick:
                self._take_late(row, tick)
                return
            self.learn(np.full((tick - self.tick - 1, row.size), np.nan))
        self.loop.run(self._chunk)

    def _take_late(self, row: Floats, tick: int) -> None:
        for block in nested(self.loop):
            if isinstance(block, PythonForecasterBlock):
                block.deliver(dict(zip(self.context.signals, row.tolist())), tick)
        self._write(row, tick)
        self.loop.call(revise)

    def fill_in(self, row: Floats, tick: int) -> None:
        """Deliver those of a past tick's values that were missing. The others stay as they were."""
        history = self.loop.state.history.values
        was_missing = np.isnan(history[slot(history, tick)])
        fresh = np.where(was_missing, row, np.nan)
        if not np.isnan(fresh).all():
            self.observe(dict(zip(self.context.signals, fresh)), tick)

    def learn(self, rows: Rows) -> None:
        """Learn from many ticks at once, which is much faster than observing each.

        Parameters
        ----------
        rows : DataFrame, mapping of columns, list of mappings, or array of shape (ticks, signals)
            Oldest first. Columns that have names are found by them. In an array, the targets come first.
        """
        table = self._table(rows)
        calibration = self.loop.state.calibration
        remembered = 2 * KEPT_SCORES * calibration.stride + self.context.horizon  # twice over, for gaps
        calibration.first_trial[0] = self.tick + len(table) - remembered
        chunk = EMPTY._replace(values=table)
        done = 0
        while done < len(table):
            done = self.loop.run(chunk, done)

    def forecast(
        self, horizon: int = 1, ahead: Mapping[str, ArrayLike] | None = None, target: str | None = None
    ) -> Forecast:
        """Forecast a target. This changes nothing in the agent.

        Parameters
        ----------
        horizon : int
            How many ticks after the newest one.
        ahead : mapping, optional
            The future values of inputs that are known, by name, from the next tick on. Any others are forecast.
        target : str, optional
            By default, the first.

        Returns
        -------
        Forecast
            The predictive distribution, in the target's unit.
        """
        known = self._known(horizon, ahead)
        if self.loop.state.chunk is not self._chunk:
            self.loop.replace(chunk=self._chunk)
        self._horizon[0] = horizon
        self.loop.call(forecast_now, self._place(target), known, self._horizon)
        weight, mean, scale, dof = self._chunk.issued
        floor = self._chunk.floor.item()
        if weight.size > 1:
            return mixture_forecast(weight[0, 0], mean[0, 0].copy(), scale[0, 0].copy(), floor)
        return Forecast(mean.item(), scale.item(), dof.item(), None, floor)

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
        """Forecast every horizon up to this one at once. The parameters are those of `forecast`.

        Returns
        -------
        issued : Issued
            One row of forecasts, as arrays.
        floors : array of shape (horizon,)
            The least that a quantile can be at each horizon.
        """
        known = self._known(horizon, ahead)
        issued = new_issued(1, horizon, self.forecaster().components)
        floor = np.empty((1, horizon))
        self.loop.replace(chunk=self._chunk._replace(issued=issued, floor=floor))
        self.loop.call(forecast_now, self._place(target), known, np.arange(1, horizon + 1))
        return issued, floor[0]

    def advance(self, chunk: Chunk, horizons: Ints, noted: Ints) -> tuple[list[tuple[Issued, Floats]], Floats]:
        """Learn and forecast through a chunk of ticks, as a study does.

        Returns each target's forecasts with the floors under their quantiles, and the diagnostics at the rows `noted`.
        """
        ticks = len(chunk.values)
        rows = len(self.context.targets) * ticks
        forecaster = self.forecaster()
        names = forecaster.diagnostic_names
        issued = new_issued(rows, horizons.size, forecaster.components)
        floor = np.empty(issued.dof.shape)
        diagnostics = np.zeros((noted.size, len(names)))
        chunk = chunk._replace(horizons=horizons, issued=issued, floor=floor, noted=noted, diagnostics=diagnostics)
        done = 0
        while done < ticks:
            self.loop.handle_events()
            if names is not forecaster.diagnostic_names:  # it has changed its structure
                chunk = chunk._replace(diagnostics=_rearranged(chunk.diagnostics, names, forecaster.diagnostic_names))
                names = forecaster.diagnostic_names
            done = self.loop.run(chunk, done)
        if rows > CHUNK_TICKS:  # let go of its memory
            self.loop.replace(chunk=EMPTY)

        by_target: list[tuple[Issued, Floats]] = []
        for start in range(0, rows, ticks):
            span = slice(start, start + ticks)
            by_target.append((Issued(*(array[span] for array in issued)), floor[span]))
        return by_target, chunk.diagnostics

    def _place(self, target: str | None) -> int:
        if target is not None and target not in self.context.targets:
            raise InputError(f"{target} is not a target; {suggest(target, self.context.targets)}")
        return 0 if target is None else self._columns[target]

    def forecaster(self, target: str | None = None) -> Forecaster:
        """Return the block that forecasts a `target`, by default the first."""
        return cast(Forecaster, self.loop.state.agents[self._place(target)])

    @property
    def parameters(self) -> dict[str, float]:
        """The current estimates for the first target, by name."""
        return self.forecaster().parameters()

    def findings(self, target: str | None = None) -> list[str]:
        """What the agent has found out about a `target`, by default the first, in sentences."""
        return self.forecaster(target).findings()

    def to_control(self, target: str | None = None, at: Mapping[str, float] | None = None) -> "control.StateSpace":
        """Return the current model from the inputs to a target, for python-control.

        Parameters
        ----------
        target : str, optional
            By default, the first.
        at : mapping, optional
            The inputs at which a curved model is linearised. By default each is at the middle of its range.

        Returns
        -------
        control.StateSpace
            In discrete time, with any dead time included. That of a curved model has an `operating_point`.
        """
        for name in set(at or ()) - set(self.context.signals):
            raise InputError(f"`at` names {name}, which is not an input; {suggest(name, self.context.inputs)}")
        return self.forecaster(target).system(at or {})

    def __repr__(self) -> str:
        return f"<{self.settings.type} agent for {', '.join(self.context.targets)}, after {self.tick + 1} ticks>"


def _rearranged(columns: Floats, old_names: Sequence[str], new_names: Sequence[str]) -> Floats:
    """The columns under other names. Those that are new are zero."""
    by_name = dict(zip(old_names, columns.T))
    rearranged = np.zeros((len(columns), len(new_names)))
    for place, name in enumerate(new_names):
        rearranged[:, place] = by_name.get(name, 0.0)
    return rearranged
