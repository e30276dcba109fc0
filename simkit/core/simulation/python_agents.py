"""A plain Python class as a forecaster. A small compiled block calls it."""

import inspect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Callback, call_python
from simkit.compiling.fields import Floats, Ints, Scratch, counter
from simkit.compiling.kernels import implements, inlined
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
from simkit.interfaces.user_classes import UserForecaster
from simkit.methods.mixture_reduction import reduced_mixture

ERROR_MEMORY = 100.0  # forecasts
_NO_ERRORS = (0.0, 0.0)
STARTING_TICKS = 100  # in which an agent's estimates may not exist yet, and are looked for at every tick
MOST_ESTIMATES = limits.REGRESSORS + limits.STATES
OBSERVE, FORECAST, REPORT = range(3)
LOW, HIGH, LAST = range(3)  # of the targets so far
POINT, MEAN_SQUARE, COUNT = range(3)  # a point forecast, and the agent's past errors at its horizon
NO_POINT = -1.0  # as the count, when the agent has given a distribution
LEAST_DOF = 3.0  # of the spread that is given to a point forecast


class _ForecasterProxy(NamedTuple):
    python: Callback
    target: int
    wait: int  # ticks, for a target that comes late
    takes_ahead: bool
    fed: Ints  # (1,): the newest tick that the agent was given
    targets: Floats  # LOW, HIGH and LAST
    observed: Scratch[Floats]  # (signals,): the tick that the agent is to observe
    request: Scratch[Ints]  # a forecast's tick, its horizon, and how far it is from the tick last fed
    known: Scratch[Floats]  # (ticks, signals): what is known of each tick after the one last fed
    point: Scratch[Floats]  # POINT, MEAN_SQUARE and COUNT
    answer: Scratch[Floats]  # (components, 4): a distribution's weights, means, scales and degrees of freedom
    estimates: Scratch[Floats]
    has_new_names: Ints  # (1,): of estimates, so the loop must stop to make room for them


@implements(learn, _ForecasterProxy)
def _feed(proxy: _ForecasterProxy, history: History, now: int) -> None:
    """Each tick once and in order. Where values come late, it waits for the newest target."""
    last_tick = max(newest(history, now, proxy.target, 1), now - proxy.wait)
    for tick in range(proxy.fed[0] + 1, last_tick + 1):
        for signal in range(proxy.observed.size):
            proxy.observed[signal] = read(history, tick, signal)
        proxy.fed[0] = tick
        call_python(proxy.python, OBSERVE)
        value = proxy.observed[proxy.target]
        if not np.isnan(value):
            proxy.targets[LOW] = min(proxy.targets[LOW], value)
            proxy.targets[HIGH] = max(proxy.targets[HIGH], value)
            proxy.targets[LAST] = value
    history.event[0] |= proxy.has_new_names[0]


@implements(diagnose, _ForecasterProxy)
def _diagnose(proxy: _ForecasterProxy, diagnostics: Floats) -> None:
    call_python(proxy.python, REPORT)
    copy_values(proxy.estimates, 0, diagnostics, 0, diagnostics.size)


@inlined
def _spread_point(proxy: _ForecasterProxy) -> None:
    """Give a point forecast the spread of the agent's past errors, or at first that of the targets."""
    answer = proxy.answer
    for component in range(len(answer)):
        answer[component, 0] = 0.0
        answer[component, 1] = 0.0
        answer[component, 2] = 1.0
        answer[component, 3] = max(proxy.point[COUNT], LEAST_DOF)
    answer[0, 0] = 1.0
    answer[0, 1] = proxy.point[POINT]
    if proxy.point[COUNT] > 0.0:
        answer[0, 2] = math.sqrt(proxy.point[MEAN_SQUARE])
    else:
        answer[0, 2] = max(proxy.targets[HIGH] - proxy.targets[LOW], 0.0)


@implements(predict, _ForecasterProxy)
def _ask(
    proxy: _ForecasterProxy, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int
) -> None:
    behind = now - proxy.fed[0]
    for i in range(behind + horizons[-1] if proxy.takes_ahead else 0):
        for signal in range(proxy.observed.size):
            if i < behind:
                proxy.known[i, signal] = read(history, proxy.fed[0] + 1 + i, signal)
            else:
                proxy.known[i, signal] = ahead[i - behind, signal]
    answer = proxy.answer
    narrowest = least_scale(proxy.targets[LOW], proxy.targets[HIGH])
    for j in range(horizons.size):
        proxy.request[0] = now + horizons[j]
        proxy.request[1] = horizons[j]
        proxy.request[2] = behind + horizons[j]
        call_python(proxy.python, FORECAST)
        if proxy.point[COUNT] != NO_POINT:
            _spread_point(proxy)
        for component in range(len(answer)):
            weight = answer[component, 0]
            scale = max(answer[component, 2], narrowest) if answer[component, 2] >= 0.0 else np.nan
            issue(out, row, j, component, weight, answer[component, 1], scale, answer[component, 3])


class PythonForecasterBlock(Forecaster, HoldsPython):
    """A user's object with `observe` and `forecast`.

    The two callbacks that run at every tick are closures over memory views of the block's arrays. That is several times
    as fast as a method that looks up and indexes NumPy arrays.
    """

    python_state = ("agent", "pending", "errors", "diagnostic_names", "found_names")

    def __init__(self, agent: UserForecaster, context: Context, target: str) -> None:
        components = MAX_COMPONENTS if getattr(agent, "mixture", False) else 1
        takes_ahead = "ahead" in inspect.signature(agent.forecast).parameters
        known_ticks = context.links.max_delay + limits.HORIZON if takes_ahead else 0
        proxy = _ForecasterProxy(
            python=Callback(self, "_observe", "_forecast", "_report"),
            target=context.signals.index(target),
            wait=context.links.max_delay if context.links.delayed else 0,
            takes_ahead=takes_ahead,
            fed=counter(-1),
            targets=np.array([np.inf, -np.inf, 0.0]),
            observed=np.zeros(len(context.signals)),
            request=np.zeros(3, np.int64),
            known=np.empty((known_ticks, len(context.signals))),
            point=np.zeros(3),
            answer=np.zeros((components, 4)),
            estimates=np.zeros(MOST_ESTIMATES),
            has_new_names=counter(),
        )
        super().__init__(proxy, list(first_estimates(agent, context))[:MOST_ESTIMATES], components)
        self.found_names = list(self.diagnostic_names)
        self.agent = agent
        self.context = context
        self.pending: dict[int, dict[int, float]] = {}  # target tick → horizon → point forecast
        self.errors: dict[int, tuple[float, float]] = {}  # horizon → mean square and count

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

    @property
    def _observe(self) -> Callable[[], None]:
        signals = self.context.signals
        target = self.state.target
        fed = self.state.fed.data
        observed = self.state.observed.data

        def observe() -> None:
            tick = fed[0]
            values = observed.tolist()
            self.agent.observe(dict(zip(signals, values)))
            if tick < STARTING_TICKS:
                self._estimates()
            points = self.pending.pop(tick, None)
            value = values[target]
            if points is None or value != value:
                return
            errors = self.errors
            for horizon in points:
                mean_square, count = errors.get(horizon, _NO_ERRORS)
                if count < ERROR_MEMORY:
                    count += 1.0
                error = value - points[horizon]
                errors[horizon] = mean_square + (error * error - mean_square) / count, count

        return observe

    @property
    def _forecast(self) -> Callable[[], None]:
        takes_ahead = self.state.takes_ahead
        request = self.state.request.data
        targets = self.state.targets.data
        point = self.state.point.data

        def forecast() -> None:
            tick, horizon, reach = request.tolist()
            agent = self.agent
            answer = agent.forecast(reach, self._known_inputs(reach)) if takes_ahead else agent.forecast(reach)
            if type(answer) is not float:
                if isinstance(answer, Forecast):
                    point[COUNT] = NO_POINT
                    self._write_distribution(answer)
                    return
                answer = targets[LAST] if answer is None else float(answer)
            point[POINT] = answer
            point[MEAN_SQUARE], point[COUNT] = self.errors.get(horizon, _NO_ERRORS)
            has_seen_target = targets[LOW] < math.inf
            if has_seen_target and math.isfinite(answer):
                if tick in self.pending:
                    self.pending[tick][horizon] = answer
                else:
                    self.pending[tick] = {horizon: answer}

        return forecast

    def _known_inputs(self, reach: int) -> dict[str, list[float]]:
        """Return each input of which any coming value is known."""
        columns = dict(zip(self.context.signals, self.state.known[:reach].T.tolist()))
        return {name: columns[name] for name in self.context.inputs if not all(map(math.isnan, columns[name]))}

    def _write_distribution(self, forecast: Forecast) -> None:
        if forecast.dof < 2:
            raise ValueError(f"a forecast has {forecast.dof} degrees of freedom; it needs at least 2")
        parts = [(1.0, forecast.mean, forecast.scale)]
        if self.components > 1:
            if forecast.components:
                parts = list(zip(*reduced_mixture(*forecast.components, self.components)))
            parts += [(0.0, 0.0, 1.0)] * (self.components - len(parts))
        for component, (weight, mean, scale) in enumerate(parts):
            self.state.answer[component] = weight, mean, scale, forecast.dof
