"""An agent as a device runs it: one tick at a time, with no late values, and with no more memory than that needs."""

import copy
from typing import Any, NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.lags import Lags, sparse
from simkit.agents.forecasters.arx.noise_model import NoiseModel
from simkit.agents.forecasters.arx.window import INPUT_ORDER, InputModels, Window
from simkit.agents.forecasters.auto.calibration import REACH, Calibrated
from simkit.agents.forecasters.auto.restructuring import Archive
from simkit.agents.forecasters.auto.screening import LONGEST_CODE
from simkit.agents.forecasters.covers.ladder import Ladder
from simkit.agents.forecasters.state_space.filtering import Filter
from simkit.agents.forecasters.state_space.kalman import Outlook
from simkit.agents.forecasters.state_space.nonlinear import Tracking
from simkit.agents.forecasters.state_space.sigma_points import Estimate
from simkit.compiling.blocks import Block, Parts, nested
from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import inlined
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.loop import LoopState, forecast_target, learn_all, note_count
from simkit.core.simulation.streaming import Streaming
from simkit.core.simulation.wiring import Wired
from simkit.interfaces.context import limited
from simkit.interfaces.history import read, ring_size, write
from simkit.interfaces.ports import act, operate
from simkit.methods.armax import Predictor
from simkit.signals.wild_readings import RevisedGate

LEAST_DEPTH = 8  # ticks of a gap through which errors are traced

SHORTEST_HISTORY = 3  # ticks: this one, and the two before it


class Device(NamedTuple):
    loop: LoopState
    ahead: Floats  # (1, signals): what is known of the next tick
    horizons: Ints
    controlled: Ints  # the outputs whose set points a controller is given


@inlined
def _take(loop: LoopState, values: Floats) -> None:
    loop.now[0] += 1
    for signal in range(values.size):
        write(loop.history, loop.now[0], signal, values[signal] if np.isfinite(values[signal]) else np.nan)


@inlined
def forecast_tick(device: Device, values: Floats, results: Floats) -> None:
    """Learn from a tick's values. The results are the next tick's means, then its scales and degrees of freedom."""
    loop = device.loop
    issued = loop.chunk.issued
    targets = len(loop.agents)
    for target in range(targets):
        note_count(loop.counts, target, values[target])
    _take(loop, values)
    learn_all(loop, loop.now[0])
    for target in range(targets):
        forecast_target(loop, target, device.ahead, device.horizons, 0)
        results[target] = issued.mean[0, 0, 0]
        results[targets + target] = issued.scale[0, 0, 0]
        results[2 * targets + target] = issued.dof[0, 0]


@inlined
def control_tick(device: Device, values: Floats, results: Floats) -> None:
    """Act on a tick's values: the readings, then the set points, then the measured disturbances.

    A set point or a disturbance that is missing stays as it was. So does an input whose command is not finite.
    """
    loop = device.loop
    actuator = loop.actuator
    setpoints = loop.chunk.setpoints
    row = loop.chunk.values[0]  # the readings, then the inputs, then the disturbances
    output_count = setpoints.shape[1]
    setpoint_count = device.controlled.size
    input_count = actuator.held.size

    for k in range(output_count):
        row[k] = values[k]
    for k in range(setpoint_count):
        if np.isfinite(values[output_count + k]):
            setpoints[0, device.controlled[k]] = values[output_count + k]
    for k in range(input_count):
        row[output_count + k] = actuator.held[k]
        actuator.command[k] = actuator.held[k]
        if loop.now[0] >= 0:
            write(loop.history, loop.now[0], output_count + k, actuator.held[k])
    for k in range(output_count + input_count, row.size):
        disturbance = values[k + setpoint_count - input_count]
        if np.isfinite(disturbance):
            row[k] = disturbance
    _take(loop, row)

    act(loop.agents[0], loop.history, loop.now[0], setpoints, actuator.command)
    loop.history.changed[0] = loop.now[0] + 1
    for k in range(input_count):
        if np.isfinite(actuator.command[k]):
            actuator.held[k] = limited(actuator.limits, k, actuator.command[k], actuator.held[k])
        results[k] = actuator.held[k]


@inlined
def set_mode(device: Device, mode: int, inputs: Floats) -> None:
    operate(device.loop.agents[0], mode, inputs)


@inlined
def detect_tick(device: Device, values: Floats, results: Floats) -> None:
    alarms = device.loop.agents[0].alarms
    before = alarms.length[0]
    _take(device.loop, values)
    learn_all(device.loop, device.loop.now[0])
    results[0] = alarms.length[0] > before
    for j in range(1, results.size):
        results[j] = alarms.table[(alarms.length[0] - 1) % len(alarms.table), j - 1] if alarms.length[0] else np.nan


def _shortened(ring: np.ndarray, ticks: int, now: int) -> np.ndarray:
    """Return a ring just long enough for so many ticks, with the newest ones, each in its slot."""
    size = min(ring_size(ticks), len(ring))
    kept_ticks = np.arange(now - size + 1, now + 1)
    short = np.empty_like(ring[:size])
    short[kept_ticks % size] = ring[kept_ticks % len(ring)]
    return short


def _shortened_predictors(predictors: Predictor, order: int, now: int, axis: int) -> Predictor:
    """With the ticks that the next prediction needs. Their slots are along this axis."""
    rings = (_shortened(np.moveaxis(ring, axis, 0), order + 2, now + 1) for ring in predictors)
    return Predictor(*(np.ascontiguousarray(np.moveaxis(ring, 0, axis)) for ring in rings))


def _shortened_window(window: Window, now: int, lookahead: int, reach: int, hindcast: int) -> Window:
    ticks = reach + hindcast + lookahead + INPUT_ORDER + LEAST_DEPTH
    value = _shortened(window.value, ticks, now)
    depth = len(value) - ticks + LEAST_DEPTH
    if reach > window.depth:
        depth += reach
    return window._replace(
        value=value,
        shock=_shortened(window.shock, ticks, now),
        influence=_shortened(window.influence, ticks, now),
        depth=min(depth, window.depth),
    )


def _compact(state: Any, now: int, lookahead: int, reach: int = 0, hindcast: int = 0) -> Any:
    """Return a state without the memory for late readings and far forecasts, which a device never has.

    `lookahead` is in ticks, and so are the `reach` of a regression's lags and how far back its `hindcast` starts.
    """
    if isinstance(state, Parts):
        return Parts(Block(_compact(block.state, now, lookahead)) for block in state)
    if not isinstance(state, tuple):
        return state
    if isinstance(state, Window):
        return _shortened_window(state, now, lookahead, reach, hindcast)
    if isinstance(state, RevisedGate):
        return state._replace(verdicts=_shortened(state.verdicts, 1, now))
    if isinstance(state, Outlook):
        kept = slice(lookahead + 1)
        return Outlook(state.rows[kept], state.impulse[kept], state.noise[kept], counter())
    if isinstance(state, InputModels):
        return state._replace(learned=_shortened(state.learned, 1, now))

    # The other kinds of state hold further states, which are compacted in turn.
    if isinstance(state, Archive):
        state = state._replace(values=state.values[:1], delays=state.delays[:1])
    if isinstance(state, Wired) and lookahead == 1:
        history = state.history._replace(values=_shortened(state.history.values, SHORTEST_HISTORY, now))
        state = state._replace(history=history, given=_shortened(state.given, SHORTEST_HISTORY, now))
    if isinstance(state, Calibrated):
        hindcast = REACH + LONGEST_CODE
    if isinstance(state, Filter):
        means = _shortened(state.means, 1, now + 1)
        state = state._replace(means=means, covariances=_shortened(state.covariances, 1, now + 1))
    if isinstance(state, Tracking):
        priors = Estimate(*(_shortened(ring, 1, now + 1) for ring in state.priors))
        state = state._replace(priors=priors, response=state.response[:, : lookahead + 1].copy())
    if isinstance(state, Ladder):
        order = int(state.layout.order.max())
        reach = order + max(int(state.layout.delay.max(initial=0)), state.search.products.shape[-1])
        state = state._replace(predictors=_shortened_predictors(state.predictors, order, now, axis=1))
    if isinstance(state, NoiseModel):
        return state._replace(predictor=_shortened_predictors(state.predictor, state.a.size, now, axis=0))
    if isinstance(state, Lags):
        reach = int(state.design.lag.max())
        if sparse(state):
            reach += state.window.depth + 1
        state = state._replace(learned=_shortened(state.learned, 1, now), seen=_shortened(state.seen, 1, now))
    return type(state)(*(_compact(field, now, lookahead, reach, hindcast) for field in state))


def trace_gaps_alike(state: Any, on_device: Any) -> Any:
    """The state of a Python agent that follows a gap's errors no further back than its device does."""
    if isinstance(state, Window):
        return state._replace(depth=on_device.depth)
    for block, other in zip(state, on_device) if isinstance(state, Parts) else ():
        block.replace(**trace_gaps_alike(block.state, other.state)._asdict())
    return type(state)(*map(trace_gaps_alike, state, on_device)) if isinstance(state, tuple) else state


def _planning_horizon(agent: Streaming) -> int:
    """Return how many ticks ahead the agent's predictive laws plan, or 0 if it has none."""
    states = [block.state for block in nested(agent.loop)]
    return max((state.responses.free.shape[1] for state in states if hasattr(state, "responses")), default=0)


def _reads_only_newest_ticks(agent: Streaming) -> bool:
    """Whether the agent keeps for itself all that it needs of the past."""
    if isinstance(agent, Controller):
        return not _planning_horizon(agent)
    models = [getattr(block, "current", block) for block in agent.loop.state.agents]
    return isinstance(agent, Agent) and all(hasattr(model.state, "lags") for model in models)


def _latest_values(agent: Streaming) -> Floats:
    """Return each signal's newest value. One that has none is at rest."""
    loop = agent.loop.state
    resting = agent.context.loop.resting
    at_rest = np.append(np.zeros(len(agent.context.signals) - len(resting)), resting)
    latest = [read(loop.history, loop.now.item(), k) for k in range(at_rest.size)]
    return np.where(np.isnan(latest), at_rest, latest)


def device_of(agent: Streaming) -> Device:
    """Return a copy of an agent's state, cut down to what one tick at a time needs."""
    context = agent.context
    loop = copy.deepcopy(agent.loop).state
    now = loop.now.item()
    history = loop.history
    if _reads_only_newest_ticks(agent):
        history = history._replace(values=_shortened(history.values, SHORTEST_HISTORY, now))
    loop = loop._replace(
        history=history,
        agents=_compact(loop.agents, now, lookahead=1 + _planning_horizon(agent)),
        chunk=agent._chunk._replace(values=_latest_values(agent)[None]),
    )
    controlled = [context.targets.index(name) for name in getattr(agent, "controlled", ())]
    return Device(
        loop=loop,
        ahead=np.full((1, len(context.signals)), np.nan),
        horizons=counter(1),
        controlled=np.array(controlled, np.int64),
    )
