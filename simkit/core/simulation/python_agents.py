"""Plain Python classes as forecasters and controllers. Each has a small compiled block that calls it."""

import copy
import inspect
import math
from typing import Any, NamedTuple, Self

import numpy as np

from simkit.compiling.blocks import Block, Callback, Parts, call_python
from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import implements
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.simulation.detector import PythonDetector
from simkit.core.simulation.laws import LoopStatus, steer
from simkit.core.simulation.plant import copy_values
from simkit.interfaces.context import Context
from simkit.interfaces.forecast import MAX_COMPONENTS, Forecast
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import Issued, act, issue, learn, least_scale, predict
from simkit.interfaces.python_parts import PythonPart, in_order, number_or_mapping
from simkit.interfaces.roles import AgentSettings, ControllerSettings, ForecasterSettings

ERROR_MEMORY = 100  # forecasts
OBSERVE, FORECAST = range(2)


class PythonForecaster(PythonPart, ForecasterSettings):
    def build(self, context: Context, target: str) -> Forecaster:
        if len(context.targets) > 1 and not isinstance(self.source, type):
            raise InputError("is one object for several targets; pass a class whose constructor takes `target`.")
        agent = self.create(target=target, inputs=list(context.inputs), dt=context.dt)
        return PythonForecasterBlock(agent, context, target)


class PythonController(PythonPart, ControllerSettings):
    """It has the modes of any controller, and is trusted to judge its own readings."""

    screens = False
    needs_setpoints = False

    def view(self, context: Context) -> Context:
        return context

    def build(self, context: Context) -> tuple["_InPython", list[str]]:
        agent = self.create(targets=list(context.targets), inputs=list(context.moved), dt=context.dt)
        return _InPython(Parts([_ControllerBlock(agent, context)], act)), []


def adapt_agent(name: str, source: Any, options: dict[str, Any]) -> AgentSettings:
    if hasattr(source, "act"):
        return PythonController(type=name, source=source, options=options)
    if hasattr(source, "observe") and hasattr(source, "forecast"):
        return PythonForecaster(type=name, source=source, options=options)
    if hasattr(source, "detect"):
        return PythonDetector(type=name, source=source, options=options)
    raise InputError(
        f"is {name}, which has neither `observe` and `forecast`, nor `act`, nor `detect`; give it one of them."
    )


class _ForecasterProxy(NamedTuple):
    python: Callback
    target: int
    wait: int  # ticks, for a target that comes late
    fed: Ints  # (1,): the newest tick that the agent was given
    request: Ints  # the origin and the horizon of a forecast
    rows: Floats  # the tick that is observed; or what is known of each tick after the one last fed
    answer: Floats  # (components, 4): the weight, mean, scale and degrees of freedom


@implements(learn, _ForecasterProxy)
def _feed(proxy: _ForecasterProxy, history: History, now: int) -> None:
    """Each tick once and in order. Where values come late, it waits for the newest target."""
    for tick in range(proxy.fed[0] + 1, max(newest(history, now, proxy.target, 1), now - proxy.wait) + 1):
        for signal in range(proxy.rows.shape[1]):
            proxy.rows[0, signal] = read(history, tick, signal)
        proxy.fed[0] = tick
        call_python(proxy.python, OBSERVE)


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


class PythonForecasterBlock(Forecaster):
    def __init__(self, agent: Any, context: Context, target: str) -> None:
        components = MAX_COMPONENTS if getattr(agent, "mixture", False) else 1
        rows = np.empty((context.max_delay + limits.HORIZON, len(context.signals)))
        python, wait = Callback(self, "_observe", "_forecast"), context.max_delay * context.delayed
        buffers = counter(-1), np.zeros(2, np.int64), rows, np.zeros((components, 4))
        super().__init__(_ForecasterProxy(python, context.signals.index(target), wait, *buffers), (), components)
        self.agent, self.context = agent, context
        self.takes_ahead = "ahead" in inspect.signature(agent.forecast).parameters
        self.low, self.high, self.last = math.inf, -math.inf, 0.0
        self.pending: dict[int, dict[int, float]] = {}  # target tick → horizon → point forecast
        self.errors: dict[int, tuple[float, int]] = {}  # horizon → mean square and count

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = super().__deepcopy__(memo)
        twin.agent, twin.pending, twin.errors = copy.deepcopy((self.agent, self.pending, self.errors), memo)
        return twin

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
        value, points = values[self.state.target], self.pending.pop(self.state.fed.item(), {})
        if not math.isnan(value):
            self.low, self.high, self.last = min(self.low, value), max(self.high, value), value
            for horizon, point in points.items():
                square, count = self.errors.get(horizon, (0.0, 0))
                count = min(count + 1, ERROR_MEMORY)
                self.errors[horizon] = square + ((value - point) ** 2 - square) / count, count

    def _forecast(self) -> None:
        (now, horizon), known = self.state.request.tolist(), []
        reach = horizon + now - self.state.fed.item()
        if self.takes_ahead:
            columns = dict(zip(self.context.signals, self.state.rows[:reach].T.tolist()))
            known = [{name: columns[name] for name in self.context.inputs if not all(map(math.isnan, columns[name]))}]
        answer = self.agent.forecast(reach, *known)
        forecast = answer if isinstance(answer, Forecast) else self._spread(answer, now, horizon)
        if forecast.dof < 2:
            raise ValueError(f"a forecast has {forecast.dof} degrees of freedom; it needs at least 2")
        if forecast.components and self.components == 1:
            raise ValueError("an agent that forecasts with a mixture must set `mixture = True` on its class")
        parts = list(zip(*forecast.components or ([1.0], [forecast.mean], [forecast.scale])))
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


class _InPython(NamedTuple):
    proxy: Parts


@implements(steer, _InPython)
def _steer(law: _InPython, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    act(law.proxy[0], history, now, setpoints, inputs)


class _ControllerProxy(NamedTuple):
    python: Callback
    values: Floats  # the readings, the set points and the measured disturbances, a row each
    inputs: Floats
    seen: Ints  # the tick of each output's last reading


@implements(act, _ControllerProxy)
def _act(proxy: _ControllerProxy, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """The controller gets the newest reading of each output that it has not yet seen, or NaN."""
    for k in range(proxy.seen.size):
        tick = newest(history, now, k, 1)
        proxy.values[0, k], proxy.values[1, k] = (
            read(history, tick, k) if tick > proxy.seen[k] else np.nan,
            setpoints[0, k],
        )
        proxy.seen[k] = max(tick, proxy.seen[k])
    for signal in range(proxy.seen.size + inputs.size, history.values.shape[1]):
        proxy.values[2, signal - proxy.seen.size - inputs.size] = read(history, now, signal)
    copy_values(inputs, 0, proxy.inputs, 0, inputs.size)
    call_python(proxy.python, 0)
    copy_values(proxy.inputs, 0, inputs, 0, inputs.size)


class _ControllerBlock(Block):
    def __init__(self, agent: Any, context: Context) -> None:
        outputs, inputs = len(context.targets), len(context.moved)
        super().__init__(
            _ControllerProxy(
                Callback(self, "_act"),
                np.zeros((3, max(outputs, context.disturbances))),
                np.zeros(inputs),
                np.full(outputs, -1),
            )
        )
        self.agent, self.context, self.begun = agent, context, False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = super().__deepcopy__(memo)
        twin.agent = copy.deepcopy(self.agent, memo)
        return twin

    def _act(self) -> None:
        (outputs, setpoints, measured), inputs, context = self.state.values, self.state.inputs, self.context
        if self.begun and hasattr(self.agent, "applied"):
            self.agent.applied(number_or_mapping(context.moved, inputs))
        values = dict(zip(context.targets, outputs.tolist())) | dict(
            zip(context.inputs[inputs.size :], measured.tolist())
        )
        wanted = setpoints[[*map(context.targets.index, context.controlled)]]
        chosen = self.agent.act(values, number_or_mapping(context.controlled, wanted) if wanted.size else None)
        inputs[:], self.begun = in_order(context.moved, chosen), True
