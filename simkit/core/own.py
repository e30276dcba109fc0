"""Plain Python classes as forecasters and controllers. They run in the same loops as compiled agents."""

import copy
import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simkit.core.context import Context
from simkit.core.errors import InputError, suggest
from simkit.core.forecast import MAX_COMPONENTS, Forecast
from simkit.core.forecaster import Forecaster, Stepped
from simkit.core.roles import AgentSettings, ControllerSettings, ForecasterSettings, Typed
from simkit.core.steps import Issued, issue, least_scale
from simkit.core.tape import Tape, newest, read
from simkit.jit import Floats, Ints

ERROR_MEMORY = 100  # forecasts


class Own(Typed):
    """A user's class and its options, or an object, which is copied for each run."""

    source: Any
    options: dict[str, Any]

    def written(self) -> dict[str, Any]:
        plain = str | int | float | list | dict | None
        return {"type": self.type} | {k: v if isinstance(v, plain) else repr(v) for k, v in self.options.items()}

    def create(self, **offered: Any) -> Any:
        """A fresh object. Of what is `offered`, its constructor gets whatever it names."""
        if not isinstance(self.source, type):
            if self.options:
                raise InputError("cannot be set on an object; pass its class as the type.", next(iter(self.options)))
            return copy.deepcopy(self.source)
        signature = inspect.signature(self.source)
        arguments = {key: value for key, value in offered.items() if key in signature.parameters} | self.options
        try:
            signature.bind(**arguments)
        except TypeError as error:
            for key in self.options.keys() - signature.parameters.keys():
                raise InputError(f"is not a known key; {suggest(key, signature.parameters)}", key) from None
            raise InputError(f"cannot be built: {error}.") from None
        return self.source(**copy.deepcopy(arguments))


class OwnForecaster(Own, ForecasterSettings):
    def build(self, context: Context, target: str) -> Forecaster:
        if len(context.targets) > 1 and not isinstance(self.source, type):
            raise InputError("is one object for several targets; pass a class whose constructor takes `target`.")
        agent = self.create(target=target, inputs=list(context.inputs), dt=context.dt)
        components = MAX_COMPONENTS if getattr(agent, "mixture", False) else 1
        return Stepped(_Forecasting(agent, context, target), context, components=components)


class OwnController(Own, ControllerSettings):
    def build(self, context: Context) -> tuple[Any, list[str]]:
        agent = self.create(targets=list(context.targets), inputs=list(context.inputs), dt=context.dt)
        return _Controlling(agent, context), []


def adapt_agent(name: str, source: Any, options: dict[str, Any]) -> AgentSettings:
    if hasattr(source, "act"):
        return OwnController(type=name, source=source, options=options)
    if hasattr(source, "observe") and hasattr(source, "forecast"):
        return OwnForecaster(type=name, source=source, options=options)
    raise InputError(f"is {name}, which has neither `observe` and `forecast` nor `act`; give it one or the other.")


class _Forecasting:
    """Feeds an agent each tick once and in order. Where values come late, it waits for the newest target."""

    def __init__(self, agent: Any, context: Context, target: str) -> None:
        self.agent, self.context, self.target = agent, context, context.signals.index(target)
        self.takes_ahead = "ahead" in inspect.signature(agent.forecast).parameters
        self.fed = -1
        self.low, self.high, self.last = math.inf, -math.inf, 0.0
        self.pending: dict[int, dict[int, float]] = {}  # target tick → horizon → point forecast
        self.errors: dict[int, tuple[float, int]] = {}  # horizon → mean square and count

    def learn(self, tape: Tape, now: int) -> None:
        through = max(newest(tape, now, self.target, 1), now - self.context.patience) if self.context.delayed else now
        for tick in range(self.fed + 1, through + 1):
            values = [float(read(tape, tick, signal)) for signal in range(len(self.context.signals))]
            self.agent.observe(dict(zip(self.context.signals, values)))
            self.fed, value, points = tick, values[self.target], self.pending.pop(tick, {})
            if not math.isnan(value):
                self.low, self.high, self.last = min(self.low, value), max(self.high, value), value
                for horizon, point in points.items():
                    square, count = self.errors.get(horizon, (0.0, 0))
                    count = min(count + 1, ERROR_MEMORY)
                    self.errors[horizon] = square + ((value - point) ** 2 - square) / count, count

    def predict(self, tape: Tape, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
        for j, horizon in enumerate(horizons.tolist()):
            known = [self._known(tape, now, ahead[:horizon])] if self.takes_ahead else []
            answer = self.agent.forecast(horizon + now - self.fed, *known)
            forecast = answer if isinstance(answer, Forecast) else self._spread(answer, now, horizon)
            if forecast.dof < 2:
                raise ValueError(f"a forecast has {forecast.dof} degrees of freedom; it needs at least 2")
            if forecast.components and out.mean.shape[2] == 1:
                raise ValueError("an agent that forecasts with a mixture must set `mixture = True` on its class")
            parts = list(zip(*forecast.components or ([1.0], [forecast.mean], [forecast.scale])))
            for component in range(out.mean.shape[2]):
                weight, mean, scale = parts[component] if component < len(parts) else (0.0, 0.0, 1.0)
                scale = max(scale, least_scale(self.low, self.high)) if scale >= 0 else math.nan
                issue(out, row, j, component, weight, mean, scale, forecast.dof)

    def _known(self, tape: Tape, now: int, ahead: Floats) -> dict[str, list[float]]:
        columns = {
            name: [float(read(tape, tick, signal)) for tick in range(self.fed + 1, now + 1)] + ahead[:, signal].tolist()
            for signal, name in enumerate(self.context.signals)
        }
        return {name: columns[name] for name in self.context.inputs if not all(map(math.isnan, columns[name]))}

    def _spread(self, point: float | None, now: int, horizon: int) -> Forecast:
        """A point forecast gets the spread of the agent's past errors at this horizon."""
        mean = self.last if point is None else float(point)
        if self.high >= self.low and math.isfinite(mean):
            self.pending.setdefault(now + horizon, {})[horizon] = mean
        square, count = self.errors.get(horizon, (0.0, 0))
        return Forecast(mean, math.sqrt(square) if count else max(self.high - self.low, 0.0), max(count, 3))

    def annotate(self, notes: Floats) -> None:
        """Plain agents keep no notes."""


class _Controlling:
    """Hands a controller the newest reading of each output that it has not yet seen, or NaN."""

    def __init__(self, agent: Any, context: Context) -> None:
        self.agent, self.context = agent, context
        self.seen = [-1] * len(context.targets)

    def learn(self, tape: Tape, now: int) -> None:
        """It learns as it acts."""

    def act(self, tape: Tape, now: int, setpoints: Floats, inputs: Floats) -> None:
        if now > 0 and hasattr(self.agent, "applied"):
            self.agent.applied(number_or_mapping(self.context.inputs, inputs))
        values = dict.fromkeys(self.context.targets, math.nan)
        for signal, name in enumerate(values):
            if (tick := newest(tape, now, signal, 1)) > self.seen[signal]:
                self.seen[signal], values[name] = tick, float(read(tape, tick, signal))
        chosen = self.agent.act(values, number_or_mapping(self.context.targets, setpoints[0]))
        inputs[:] = in_order(self.context.inputs, chosen)

    def annotate(self, notes: Floats) -> None:
        """Plain controllers keep no notes."""


def number_or_mapping(names: tuple[str, ...], values: Floats) -> Any:
    return float(values[0]) if len(names) == 1 else dict(zip(names, values.tolist()))


def in_order(names: tuple[str, ...], given: Any) -> Floats:
    """One value for each name, from a mapping, a sequence, or one number for all."""
    try:
        values = [given[name] for name in names] if isinstance(given, Mapping) else given
        return np.broadcast_to(np.asarray(values, dtype=float), len(names)).copy()
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{given!r} does not give a number for each of {', '.join(names)}.") from None
