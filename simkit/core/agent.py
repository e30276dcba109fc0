"""A forecasting agent as users hold it: fed one tick at a time, or by the engine a block at a time."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simkit.core import limits
from simkit.core.context import Context
from simkit.core.errors import InputError, suggest
from simkit.core.forecast import Forecast
from simkit.core.forecaster import Feed, Forecaster, Stepped
from simkit.core.roles import ForecasterSettings
from simkit.core.steps import Issued
from simkit.core.storage import learned_arrays, save_agent
from simkit.core.timebase import TimeBase
from simkit.jit import Floats, Ints, counter

COUNT_EVIDENCE = 30  # a target is taken for a count after this many whole numbers, none negative, and nothing else
_NOT_A_COUNT = -(2**62)


class Agent:
    """Forecasts each target with a forecaster of its own. Make one with `simkit.make_agent`."""

    def __init__(self, settings: ForecasterSettings, context: Context) -> None:
        self.settings, self.context = settings, context
        self.forecasters = {target: settings.build(context, target) for target in context.targets}
        self._clock = counter(-1)
        self._whole = np.zeros(len(context.targets), dtype=np.int64)
        self._columns = {name: column for column, name in enumerate(context.signals)}
        self._values = np.empty(len(context.signals))
        self._unknown = np.full((1, len(context.signals)), np.nan)

    @property
    def tick(self) -> int:
        """The newest tick observed; the first is 0."""
        return self._clock.item()

    def observe(self, values: Mapping[str, float | None], tick: int | None = None) -> None:
        """Take the next tick's values; one that is NaN, None or left out is missing. `tick` delivers late values."""
        row = read_values(values, self._columns, self._values)
        row, age = (row, -1) if tick is None else (row.copy(), self._age(tick))
        if age < 0:
            self._clock[0] += 1
        for column, forecaster in enumerate(self.forecasters.values()):
            forecaster.observe(row, age)
            if age <= 0 and self._whole.item(column) >= 0 and not math.isnan(value := row.item(column)):
                self._whole[column] += 1 if value >= 0 and value.is_integer() else _NOT_A_COUNT

    def fill_in(self, values: Floats, tick: int) -> None:
        """Deliver those of a past tick's values that were missing. The others stay as they were."""
        self.observe(dict(zip(self.context.signals, values)), tick)

    def learn(self, values: Floats) -> None:
        """Take many ticks at once: a row for each, with the targets and then the inputs."""
        if len(values):
            feed = Feed(values, np.zeros(values.shape, np.int64), np.vstack([values, values[:1]]))
            self.advance(feed, np.array([1]), np.empty(0, np.int64))

    def set_time(self, time: TimeBase) -> None:
        self.context = dataclasses.replace(self.context, time=time)

    def _age(self, tick: int) -> int:
        """How many ticks late these values are. Skipped ticks are observed as missing."""
        check_tick(tick, self.tick, self.context.patience)
        for _ in range(self.tick + 1, tick):
            self.observe({})
        return self.tick - tick

    def forecast(
        self, horizon: int = 1, ahead: Mapping[str, ArrayLike] | None = None, target: str | None = None
    ) -> Forecast:
        """The distribution of the target `horizon` ticks on. `ahead` gives known inputs, from the next tick on."""
        if not (type(horizon) is int or isinstance(horizon, Integral)) or not 1 <= horizon <= limits.HORIZON:
            raise InputError(f"The horizon is {horizon!r}; it must be a whole number from 1 to {limits.HORIZON}.")
        known = self._unknown
        if ahead or horizon > 1:
            known = np.full((horizon, known.shape[1]), np.nan)
            for name, values in (ahead or {}).items():
                if name not in self.context.inputs:
                    raise InputError(f"`ahead` has {name}, which is not an input; {suggest(name, self.context.inputs)}")
                given = np.ravel(np.asarray(values, dtype=float))[:horizon]
                known[: given.size, self._columns[name]] = np.where(np.isfinite(given), given, np.nan)
        target = target or self.context.targets[0]
        forecast = self._forecaster(target).forecast(horizon, known)
        if self.context.nonnegative or self._whole.item(self._columns[target]) >= COUNT_EVIDENCE:
            return forecast.nonnegative()
        return forecast

    def advance(self, feed: Feed, horizons: Ints, noted: Ints) -> list[tuple[Issued, Floats, Floats]]:
        """For each target, a block's forecasts, its notes, and the floor under each origin's quantiles."""
        self._clock[0] += len(feed.values)
        results = []
        for column, forecaster in enumerate(self.forecasters.values()):
            issued, notes = forecaster.advance(feed, horizons, noted)
            floor, counted = np.full(len(feed.values), 0.0 if self.context.nonnegative else -np.inf), False
            if feed.delays[0, column] == 0 and feed.values[0, column] % 1 > 0:
                self._whole[column] = _NOT_A_COUNT
            if self._whole[column] >= 0:
                values = np.where(feed.delays[:, column] == 0, feed.values[:, column], np.nan)
                seen = ~np.isnan(values)
                broken = np.logical_or.accumulate(seen & ((values < 0) | (values != np.floor(values))))
                whole = np.where(broken, _NOT_A_COUNT, self._whole[column] + np.cumsum(seen))
                floor[whole >= COUNT_EVIDENCE], self._whole[column], counted = 0.0, whole[-1], True
            if self.context.nonnegative or counted:
                np.maximum(issued.mean, floor[:, None, None], out=issued.mean)
            results.append((issued, notes, floor))
        return results

    def _forecaster(self, target: str | None) -> Forecaster:
        if (found := self.forecasters.get(target or self.context.targets[0])) is None:
            raise InputError(f"{target} is not a target; {suggest(target, self.forecasters)}")
        return found

    @property
    def parameters(self) -> dict[str, float]:
        """The current estimates for the first target, by name."""
        return self._forecaster(None).parameters()

    def findings(self, target: str | None = None) -> list[str]:
        """What the agent has found out about the plant, in sentences."""
        return self._forecaster(target).findings()

    def to_control(self, target: str | None = None) -> Any:
        """The current model from the inputs to a target, as a discrete `control.StateSpace`, delays included."""
        return self._forecaster(target).system()

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the agent for `simkit.load_agent`. Only another saved agent is replaced without `overwrite`."""
        save_agent(self, Path(path), overwrite)

    def snapshot(self) -> Any:
        return tuple(forecaster.snapshot() for forecaster in self.forecasters.values()), self._clock, self._whole

    def __deepcopy__(self, memo: dict[int, Any]) -> "Agent":
        twin = copy.copy(self)
        twin.forecasters = {target: copy.deepcopy(own, memo) for target, own in self.forecasters.items()}
        twin._clock, twin._whole, twin._values = self._clock.copy(), self._whole.copy(), self._values.copy()
        return twin

    def arrays(self) -> list[np.ndarray] | None:
        """All that changes as it runs, if that is a fixed set of arrays."""
        if not all(isinstance(own, Stepped) and own.compiled for own in self.forecasters.values()):
            return None
        mailboxes = tuple(own.mailbox for own in self.forecasters.values())  # type: ignore[attr-defined]
        return [array for _, array in learned_arrays((self.snapshot(), mailboxes)) if array.size]

    def __repr__(self) -> str:
        return f"<{self.settings.type} agent for {', '.join(self.forecasters)}, after {self.tick + 1} ticks>"


def read_values(values: Mapping[str, Any], columns: Mapping[str, int], row: Floats) -> Floats:
    """Fill a row from a mapping. Other keys are ignored, unless they seem to be misspelt signals."""
    row.fill(np.nan)
    for name, column in columns.items():
        value = values.get(name)
        if value is not None:
            try:
                row[column] = value if math.isfinite(value) else np.nan
            except TypeError:
                raise InputError(f"{name} is {value!r}; give a number, or NaN if it is missing.") from None
        elif name not in values and (strays := [key for key in values.keys() if key not in columns]):  # noqa: SIM118
            raise InputError(
                f"There is no value for {name}, and {strays[0]} is not a signal; give NaN if it is missing."
            )
    return row


def check_tick(tick: int, newest: int, patience: int) -> None:
    oldest, latest = max(newest - patience, 0), newest + limits.SEASON
    if not isinstance(tick, Integral) or not oldest <= tick <= latest:
        raise InputError(
            f"The tick is {tick!r}; it must be from {oldest} to {latest}. "
            "For values later than that, make the agent with a larger `patience`."
        )
