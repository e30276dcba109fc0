"""A plain Python class as a forecaster. A small compiled block calls it."""

import inspect
import math
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.blocks import Callback, call_python
from simkit.compiling.fields import Floats, Ints, Scratch, counter
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.simulation.plant import copy_values
from simkit.core.simulation.python_state import HoldsPython
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import MAX_COMPONENTS, Forecast
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import Issued, diagnose, issue, learn, least_scale, predict
from simkit.interfaces.python_parts import estimates_of, first_estimates
from simkit.methods.mixture_reduction import reduced_mixture

ERROR_MEMORY = 100  # forecasts
STARTING_TICKS = 100  # in which an agent's estimates may not exist yet, and are looked for at every tick
MOST_ESTIMATES = limits.REGRESSORS + limits.STATES
OBSERVE, FORECAST, REPORT = range(3)


class _ForecasterProxy(NamedTuple):
    python: Callback
    target: int
    wait: int  # ticks, for a target that comes late
    fed: Ints  # (1,): the newest tick that the agent was given
    request: Scratch[Ints]  # the origin and the horizon of a forecast
    rows: Scratch[Floats]  # the tick that is observed; or what is known of each tick after the one last fed
    answer: Scratch[Floats]  # (components, 4): the weight, mean, scale and degrees of freedom
    estimates: Scratch[Floats]
    has_new_names: Ints  # (1,): of estimates, so the loop must stop to make room for them


@implements(learn, _ForecasterProxy)
def _feed(proxy: _ForecasterProxy, history: History, now: int) -> None:
    """Each tick once and in order. Where values come late, it waits for the newest target."""
    for tick in range(proxy.fed[0] + 1, max(newest(history, now, proxy.target, 1), now - proxy.wait) + 1):
        for signal in range(proxy.rows.shape[1]):
            proxy.rows[0, signal] = read(history, tick, signal)
        proxy.fed[0] = tick
        call_python(proxy.python, OBSERVE)
    history.event[0] |= proxy.has_new_names[0]


@implements(diagnose, _ForecasterProxy)
def _diagnose(proxy: _ForecasterProxy, diagnostics: Floats) -> None:
    call_python(proxy.python, REPORT)
    copy_values(proxy.estimates, 0, diagnostics, 0, diagnostics.size)


@implements(predict, _ForecasterProxy)
def _ask(
    proxy: _ForecasterProxy, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    behind, answer = now - proxy.fed[0], proxy.answer
    for i in range(behind + horizons[-1]):
        for signal in range(proxy.rows.shape[1]):
            proxy.rows[i, signal] = (
                read(history, now - behind + 1 + i, signal) if i < behind else ahead[i - behind, signal]
            )
    for j in range(horizons.size):
        proxy.request[0], proxy.request[1] = now, horizons[j]
        call_python(proxy.python, FORECAST)
        for c in range(len(answer)):
            issue(out, row, j, c, answer[c, 0], answer[c, 1], answer[c, 2], answer[c, 3])


class PythonForecasterBlock(Forecaster, HoldsPython):
    python_state = ("agent", "pending", "errors", "low", "high", "last", "diagnostic_names", "found_names")

    def __init__(self, agent: Any, context: Context, target: str) -> None:
        components = MAX_COMPONENTS if getattr(agent, "mixture", False) else 1
        proxy = _ForecasterProxy(
            python=Callback(self, "_observe", "_forecast", "_report"),
            target=context.signals.index(target),
            wait=context.links.max_delay if context.links.delayed else 0,
            fed=counter(-1),
            request=np.zeros(2, np.int64),
            rows=np.empty((context.links.max_delay + limits.HORIZON, len(context.signals))),
            answer=np.zeros((components, 4)),
            estimates=np.zeros(MOST_ESTIMATES),
            has_new_names=counter(),
        )
        super().__init__(proxy, list(first_estimates(agent, context))[:MOST_ESTIMATES], components)
        self.found_names = list(self.diagnostic_names)
        self.agent = agent
        self.context = context
        self.takes_ahead = "ahead" in inspect.signature(agent.forecast).parameters
        self.low = math.inf  # of the targets so far
        self.high = -math.inf
        self.last = 0.0
        self.pending: dict[int, dict[int, float]] = {}  # target tick → horizon → point forecast
        self.errors: dict[int, tuple[float, int]] = {}  # horizon → mean square and count

    def handle_event(self, history: History, now: int) -> None:
        if self.state.has_new_names[0]:
            self.state.has_new_names[0] = 0
            self.diagnostic_names = self.found_names[:MOST_ESTIMATES]

    def parameters(self) -> dict[str, float]:
        group = "parameter/"
        return {name.removeprefix(group): value for name, value in self._estimates().items() if name.startswith(group)}

    def _estimates(self) -> dict[str, float]:
        is_starting = self.state.fed[0] < STARTING_TICKS
        estimates = (first_estimates if is_starting else estimates_of)(self.agent, self.context)
        if new_names := [name for name in estimates if name not in self.found_names]:
            self.found_names += new_names
            self.state.has_new_names[0] = 1
        return estimates

    def _report(self) -> None:
        estimates = self._estimates()
        names = self.diagnostic_names
        self.state.estimates[: len(names)] = [estimates.get(name, 0.0) for name in names]

    def deliver(self, values: dict[str, float], tick: int) -> None:
        """Late values, for a tick that the agent has been given."""
        if "tick" not in inspect.signature(self.agent.observe).parameters:
            name = type(self.agent).__name__
            raise InputError(
                f"{name} cannot take late values; give its `observe` a parameter `tick`, or leave them out."
            )
        self.agent.observe(values, tick=tick)

    def _observe(self) -> None:
        values = self.state.rows[0].tolist()
        self.agent.observe(dict(zip(self.context.signals, values)))
        if self.state.fed[0] < STARTING_TICKS:
            self._estimates()
        value = values[self.state.target]
        points = self.pending.pop(self.state.fed.item(), {})
        if not math.isnan(value):
            self.low = min(self.low, value)
            self.high = max(self.high, value)
            self.last = value
            for horizon, point in points.items():
                square, count = self.errors.get(horizon, (0.0, 0))
                count = min(count + 1, ERROR_MEMORY)
                self.errors[horizon] = square + ((value - point) ** 2 - square) / count, count

    def _forecast(self) -> None:
        now, horizon = self.state.request.tolist()
        known = []
        reach = horizon + now - self.state.fed.item()
        if self.takes_ahead:
            columns = dict(zip(self.context.signals, self.state.rows[:reach].T.tolist()))
            known = [{name: columns[name] for name in self.context.inputs if not all(map(math.isnan, columns[name]))}]
        answer = self.agent.forecast(reach, *known)
        forecast = answer if isinstance(answer, Forecast) else self._spread(answer, now, horizon)
        if forecast.dof < 2:
            raise ValueError(f"a forecast has {forecast.dof} degrees of freedom; it needs at least 2")
        parts = [(1.0, forecast.mean, forecast.scale)]
        if forecast.components and self.components > 1:
            parts = list(zip(*reduced_mixture(*forecast.components, self.components)))
        for place, (weight, mean, scale) in enumerate(parts + [(0.0, 0.0, 1.0)] * (self.components - len(parts))):
            scale = max(scale, least_scale(self.low, self.high)) if scale >= 0 else math.nan
            self.state.answer[place] = weight, mean, scale, forecast.dof

    def _spread(self, point: float | None, now: int, horizon: int) -> Forecast:
        """A point forecast gets the spread of the agent's past errors at this horizon."""
        mean = self.last if point is None else float(point)
        if self.high >= self.low and math.isfinite(mean):
            self.pending.setdefault(now + horizon, {})[horizon] = mean
        square, count = self.errors.get(horizon, (0.0, 0))
        return Forecast(mean, math.sqrt(square) if count else max(self.high - self.low, 0.0), max(count, 3))
