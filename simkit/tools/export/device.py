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
from simkit.core.simulation.loop import LoopState, forecast_target, learn_all, note_count
from simkit.core.simulation.wiring import Wired
from simkit.interfaces.context import limited
from simkit.interfaces.history import read, ring_size, write
from simkit.interfaces.ports import act, operate
from simkit.methods.armax import Predictor
from simkit.signals.wild_readings import RevisedGate

LEAST_DEPTH = 8  # ticks of a gap through which errors are traced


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
    loop, issued, targets = device.loop, device.loop.chunk.issued, len(device.loop.agents)
    for target in range(targets):
        note_count(loop.counts, target, values[target])
    _take(loop, values)
    learn_all(loop, loop.now[0])
    for target in range(targets):
        forecast_target(loop, target, device.ahead, device.horizons, 0)
        results[target], results[targets + target] = issued.mean[0, 0, 0], issued.scale[0, 0, 0]
        results[2 * targets + target] = issued.dof[0, 0]


@inlined
def control_tick(device: Device, values: Floats, results: Floats) -> None:
    """A set point or a disturbance that is missing stays as it was. So does an input whose command is not finite."""
    loop, actuator, setpoints = device.loop, device.loop.actuator, device.loop.chunk.setpoints
    row, outputs, given, moved = loop.chunk.values[0], setpoints.shape[1], device.controlled.size, actuator.held.size
    for k in range(outputs):
        row[k] = values[k]
    for k in range(given):
        if np.isfinite(values[outputs + k]):
            setpoints[0, device.controlled[k]] = values[outputs + k]
    for k in range(moved):
        row[outputs + k] = actuator.command[k] = actuator.held[k]
        if loop.now[0] >= 0:
            write(loop.history, loop.now[0], outputs + k, actuator.held[k])
    for k in range(outputs + moved, row.size):
        row[k] = values[k + given - moved] if np.isfinite(values[k + given - moved]) else row[k]
    _take(loop, row)
    act(loop.agents[0], loop.history, loop.now[0], setpoints, actuator.command)
    loop.history.changed[0] = loop.now[0] + 1
    for k in range(moved):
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
    """With the newest ticks, each in its slot."""
    size = min(ring_size(ticks), len(ring))
    kept, short = np.arange(now - size + 1, now + 1), np.empty_like(ring[:size])
    short[kept % size] = ring[kept % len(ring)]
    return short


def _shortened_predictors(predictors: Predictor, order: int, now: int, axis: int) -> Predictor:
    """With the ticks that the next prediction needs. Their slots are along this axis."""
    rings = (_shortened(np.moveaxis(ring, axis, 0), order + 2, now + 1) for ring in predictors)
    return Predictor(*(np.ascontiguousarray(np.moveaxis(ring, 0, axis)) for ring in rings))


def _compact(state: Any, now: int, lookahead: int, reach: int = 0, hindcast: int = 0) -> Any:
    """`lookahead` is in ticks, and so are the `reach` of a regression's lags and how far back its `hindcast` starts."""
    if isinstance(state, Archive):
        state = state._replace(values=state.values[:1], delays=state.delays[:1])
    if isinstance(state, Parts):
        return Parts(Block(_compact(own.state, now, lookahead)) for own in state)
    if not isinstance(state, tuple):
        return state
    if isinstance(state, Window):
        ticks = reach + hindcast + lookahead + INPUT_ORDER + LEAST_DEPTH
        rings = {name: _shortened(getattr(state, name), ticks, now) for name in ("value", "shock", "influence")}
        return state._replace(
            **rings, depth=min(len(rings["value"]) - ticks + LEAST_DEPTH + reach * (reach > state.depth), state.depth)
        )
    if isinstance(state, Wired) and lookahead == 1:
        history = state.history._replace(values=_shortened(state.history.values, 3, now))
        state = state._replace(history=history, given=_shortened(state.given, 3, now))
    if isinstance(state, Calibrated):
        hindcast = REACH + LONGEST_CODE
    if isinstance(state, Filter):
        means, covariances = (_shortened(ring, 1, now + 1) for ring in (state.means, state.covariances))
        state = state._replace(means=means, covariances=covariances)
    if isinstance(state, Tracking):
        priors = Estimate(*(_shortened(ring, 1, now + 1) for ring in state.priors))
        state = state._replace(priors=priors, response=state.response[:, : lookahead + 1].copy())
    if isinstance(state, RevisedGate):
        return state._replace(verdicts=_shortened(state.verdicts, 1, now))
    if isinstance(state, Outlook):
        kept = slice(lookahead + 1)
        return Outlook(state.rows[kept], state.impulse[kept], state.noise[kept], counter())
    if isinstance(state, InputModels):
        return state._replace(learned=_shortened(state.learned, 1, now))
    if isinstance(state, Ladder):
        order = int(state.layout.order.max())
        reach = order + max(int(state.layout.delay.max(initial=0)), state.search.products.shape[-1])
        state = state._replace(predictors=_shortened_predictors(state.predictors, order, now, axis=1))
    if isinstance(state, NoiseModel):
        return state._replace(predictor=_shortened_predictors(state.predictor, state.a.size, now, axis=0))
    if isinstance(state, Lags):
        reach = int(state.design.lag.max()) + (state.window.depth + 1) * bool(sparse(state))
        state = state._replace(learned=_shortened(state.learned, 1, now), seen=_shortened(state.seen, 1, now))
    return type(state)(*(_compact(own, now, lookahead, reach, hindcast) for own in state))


def trace_gaps_alike(state: Any, on_device: Any) -> Any:
    """The state of a Python agent that follows a gap's errors no further back than its device does."""
    if isinstance(state, Window):
        return state._replace(depth=on_device.depth)
    for block, other in zip(state, on_device) if isinstance(state, Parts) else ():
        block.replace(**trace_gaps_alike(block.state, other.state)._asdict())
    return type(state)(*map(trace_gaps_alike, state, on_device)) if isinstance(state, tuple) else state


def device_of(agent: Any) -> Device:
    loop, context = copy.deepcopy(agent.loop).state, agent.context
    now, history, blocks = loop.now.item(), loop.history, [own.state for own in nested(agent.loop)]
    lookahead = max((own.responses.free.shape[1] for own in blocks if hasattr(own, "responses")), default=0)
    on_lags = all(hasattr(getattr(own, "current", own).state, "lags") for own in loop.agents)
    on_readings = agent.settings.role == "controller" and not lookahead
    if on_readings or (agent.settings.role == "forecaster" and on_lags):
        history = history._replace(values=_shortened(history.values, 3, now))
    values = np.append(np.zeros(len(context.signals) - len(context.loop.resting)), context.loop.resting)[None]
    values[0] = np.where(
        np.isnan(latest := [read(loop.history, now, k) for k in range(values.size)]), values[0], latest
    )
    agents = _compact(loop.agents, now, 1 + lookahead)
    loop = loop._replace(history=history, agents=agents, chunk=agent._chunk._replace(values=values))
    controlled = np.array([*map(context.targets.index, getattr(agent, "controlled", ()))], np.int64)
    return Device(loop, np.full((1, len(context.signals)), np.nan), counter(1), controlled)
