"""The one loop. It serves simulated plants, replayed logs, closed loops and streaming, which is a chunk of one tick."""

import copy
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter
from simkit.compiling.kernels import inlined, kernel, outlined
from simkit.compiling.structs import Indirect
from simkit.core.simulation.calibration import Calibration, new_calibration, run_trials, widen
from simkit.core.simulation.links import PERFECT, Channel, transmit
from simkit.core.simulation.plant import NO_PLANT, Plant, drive, record, sample
from simkit.core.simulation.signal_forecast import SignalForecast
from simkit.interfaces.context import Actuators, Context, limited, unlimited
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.history import History, InFlight, deliver, new_history, new_in_flight, post, read, write
from simkit.interfaces.modes import AUTOMATIC, MANUAL
from simkit.interfaces.ports import Issued, act, diagnose, learn, new_issued, operate, predict

if TYPE_CHECKING:
    from simkit.core.simulation.processes import RunningPlant

COUNT_EVIDENCE = 30  # a target is taken for a count after this many whole numbers, none negative, and nothing else
NOT_A_COUNT = -(2**62)
WHOLE, ZEROS = range(2)


class Chunk(NamedTuple):
    """A run of ticks, with a row for each. What a loop does not use is empty."""

    values: Floats  # (ticks, signals) as they are sent; NaN is lost. A plant writes its outputs and what it was given
    delays: Ints  # (ticks, signals); without rows, all are 0
    known: Floats  # (ticks + longest horizon, signals); NaN unless the signal is known ahead
    horizons: Ints
    issued: Issued  # the forecasts of one target after another
    floor: Floats  # under the quantiles of each of those
    noise: Floats  # (ticks, the plant's sources)
    parameters: Floats  # (ticks, the plant's parameters that change)
    true: Floats  # (ticks, outputs)
    hidden: Floats  # (ticks, states + parameters), as they really were, if that is wanted
    setpoints: Floats  # (ticks + preview, outputs)
    manual: Floats  # (ticks, inputs), if it is ever so: NaN in automatic, and infinite where an input is held
    sensor: Channel
    commands: Channel
    noted: Ints  # the rising rows at which the first agent's diagnostics are taken
    diagnostics: Floats  # (noted, names)


_TABLE = np.empty((0, 0))
_INTS = np.empty(0, np.int64)
EMPTY = Chunk(
    values=_TABLE,
    delays=_INTS[:, None],
    known=_TABLE,
    horizons=_INTS,
    issued=new_issued(0, 0, 0),
    floor=_TABLE,
    noise=_TABLE,
    parameters=_TABLE,
    true=_TABLE,
    hidden=_TABLE,
    setpoints=_TABLE,
    manual=_TABLE,
    sensor=PERFECT,
    commands=PERFECT,
    noted=_INTS,
    diagnostics=_TABLE,
)


class Actuator(NamedTuple):
    """The way from a controller to the inputs."""

    limits: Setting[Actuators]
    held: Floats
    command: Scratch[Floats]
    in_flight: Scratch[InFlight]
    arrived: Scratch[History]
    wanted: Scratch[Floats]  # the newest command that has arrived
    stamp: Scratch[Ints]  # the tick at which that was sent


class LoopState(NamedTuple):
    now: Ints  # (1,): the newest tick
    history: History
    in_flight: Scratch[InFlight]
    agents: Parts  # a forecaster for each target, or a controller
    counts: Ints  # (forecasters, WHOLE and ZEROS): the evidence that each target is a count
    nonnegative: bool
    calibration: Calibration
    actuator: Actuator
    plant: Scratch[Plant]
    bound: float  # on the outputs of a closed loop
    chunk: Scratch[Chunk]


@inlined
def note_count(counts: Ints, signal: int, value: float) -> None:
    """Add a value to the evidence that its signal is a count."""
    if counts[signal, WHOLE] >= 0 and not np.isnan(value):
        counts[signal, WHOLE] += 1 if value >= 0.0 and value == np.floor(value) else NOT_A_COUNT
        if value == 0.0:
            counts[signal, ZEROS] += 1


@inlined
def _send(loop: LoopState, i: int, now: int) -> None:
    chunk = loop.chunk
    for signal in range(chunk.values.shape[1]):
        value = chunk.values[i, signal]
        delay = chunk.delays[i, signal] if chunk.delays.shape[0] else 0
        if signal < chunk.sensor.sent.size:
            value, delay = transmit(chunk.sensor, i, now, signal, value)
        post(loop.in_flight, loop.history, now, signal, value, delay)
        if signal < len(loop.counts) and delay == 0:
            note_count(loop.counts, signal, value)
    deliver(loop.in_flight, loop.history, now)


@inlined
def learn_all(loop: LoopState, now: int) -> None:
    for k in range(len(loop.agents)):
        learn(loop.agents[k], loop.history, now)
    loop.history.changed[0] = now + 1


@inlined
def _take_newest_command(actuator: Actuator, now: int, k: int) -> None:
    """Of those that have arrived for input k. One that was overtaken on its way is ignored."""
    arrived = actuator.arrived
    for tick in range(max(arrived.changed[0], actuator.stamp[k] + 1), now + 1):
        if not np.isnan(read(arrived, tick, k)):
            actuator.wanted[k] = read(arrived, tick, k)
            actuator.stamp[k] = tick


@outlined
def _control(loop: LoopState, i: int, now: int) -> bool:
    """Let the controller act, send its commands, and apply those that have arrived. False if one is not finite."""
    chunk = loop.chunk
    actuator = loop.actuator
    inputs = actuator.held.size
    if len(chunk.manual):
        for k in range(inputs):
            actuator.command[k] = chunk.manual[i, k] if np.isfinite(chunk.manual[i, k]) else np.nan
        operate(loop.agents[0], AUTOMATIC if np.isnan(chunk.manual[i, 0]) else MANUAL, actuator.command)
    for k in range(inputs):
        actuator.command[k] = actuator.held[k]
    preview = len(chunk.setpoints) - len(chunk.values)
    act(loop.agents[0], loop.history, now, chunk.setpoints[i : i + 1 + preview], actuator.command)
    loop.history.changed[0] = now + 1

    for k in range(inputs):
        if not np.isfinite(actuator.command[k]):
            return False
        value, delay = transmit(chunk.commands, i, now, k, actuator.command[k])
        post(actuator.in_flight, actuator.arrived, now, k, value, delay)
    deliver(actuator.in_flight, actuator.arrived, now)

    first_input = chunk.setpoints.shape[1]
    for k in range(inputs):
        _take_newest_command(actuator, now, k)
        applied = limited(actuator.limits, k, actuator.wanted[k], actuator.held[k])
        actuator.held[k] = applied
        chunk.values[i, first_input + k] = applied
        write(loop.history, now, first_input + k, applied)
    actuator.arrived.changed[0] = now + 1
    return True


@inlined
def forecast_target(loop: LoopState, target: int, ahead: Floats, horizons: Ints, row: int) -> None:
    """Forecast one target, and keep the forecasts of a count from going negative.

    An integer signal that is forecast to go negative is not treated as a count, unless it has stayed at zero before.
    """
    out = loop.chunk.issued
    floor = loop.chunk.floor
    predict(loop.agents[target], loop.history, loop.now[0], ahead, horizons, out, row)
    for j in range(horizons.size):
        floor[row, j] = -np.inf
        if not loop.nonnegative and loop.counts[target, WHOLE] < COUNT_EVIDENCE:
            continue
        upper_end = 0.0
        for c in range(out.mean.shape[2]):
            upper_end += out.weight[row, j, c] * (out.mean[row, j, c] + out.scale[row, j, c])
        if loop.nonnegative or loop.counts[target, ZEROS] > 1 or upper_end > 0.0:
            floor[row, j] = 0.0
            for c in range(out.mean.shape[2]):
                out.mean[row, j, c] = max(out.mean[row, j, c], 0.0)


@inlined
def _forecast_calibrated(loop: LoopState, target: int, ahead: Floats, horizons: Ints, row: int) -> None:
    forecast_target(loop, target, ahead, horizons, row)
    if len(loop.calibration.missing):
        widen(loop.calibration, target, horizons, loop.chunk.issued, row)


@inlined
def _sense(loop: LoopState, i: int) -> bool:
    """Begin the tick in row i: sample, send, deliver and learn. False if an output has left its bound."""
    chunk = loop.chunk
    plant = loop.plant
    held = loop.actuator.held
    for k in range(held.size):
        chunk.values[i, chunk.setpoints.shape[1] + k] = held[k]
    if len(plant.model):
        sample(plant, chunk.noise[i], chunk.parameters[i], chunk.true[i], chunk.values[i])
        if len(chunk.hidden):
            record(plant, chunk.hidden[i])
        for k in range(chunk.true.shape[1]):
            size = abs(chunk.true[i, k])
            if size > loop.bound or (np.isnan(size) and not plant.may_lack_outputs):
                return False
    now = loop.now[0] + 1
    loop.now[0] = now
    if len(loop.agents):
        _send(loop, i, now)
        if not held.size:  # a controller screens its readings before it learns from them
            learn_all(loop, now)
    return True


@inlined
def _actuate(loop: LoopState, i: int) -> bool:
    """Choose the inputs, and hold them until the next tick. False if a command is not finite."""
    if loop.actuator.held.size and not _control(loop, i, loop.now[0]):
        return False
    if len(loop.plant.model) and drive(loop.plant, loop.chunk.values[i, loop.chunk.true.shape[1] :]):
        loop.history.event[0] = 1
    return True


@kernel
def start_tick(loop: LoopState, i: int) -> bool:
    """The first half of a tick, for a caller who chooses the inputs before `finish_tick`."""
    return _sense(loop, i)


@kernel
def finish_tick(loop: LoopState, i: int) -> bool:
    return _actuate(loop, i)


@kernel
def _run(loop: LoopState, start: int, stop: int, taken: int) -> int:
    """Returns the row that it stopped before: after an event, or because a closed loop has diverged."""
    chunk = loop.chunk
    for i in range(start, stop):
        if not _sense(loop, i) or not _actuate(loop, i):
            return i
        for target in range(len(loop.calibration.missing)):
            run_trials(loop.calibration, loop.agents[target], target, loop.history, loop.now[0], chunk.known[i + 1 :])
        for target in range(len(loop.counts) if chunk.horizons.size else 0):
            _forecast_calibrated(loop, target, chunk.known[i + 1 :], chunk.horizons, target * len(chunk.values) + i)
        if taken < chunk.noted.size and chunk.noted[taken] == i:
            diagnose(loop.agents[0], chunk.diagnostics[taken])
            taken += 1
        if loop.history.event[0]:
            return i + 1
    return stop


@kernel
def revise(loop: LoopState) -> None:
    """Learn values that were written late."""
    learn_all(loop, loop.now[0])


@kernel
def forecast_now(loop: LoopState, target: int, ahead: Floats, horizons: Ints) -> None:
    """Into the chunk's first row."""
    _forecast_calibrated(loop, target, ahead, horizons, 0)


_HOLDERS_OF_BLOCKS = (tuple, Block, Indirect)


def _handle_event(part: object, history: History, now: int) -> None:
    """Tell every forecaster within this part of a state, with the history that it learns from."""
    if isinstance(part, SignalForecast):
        history = part.history
        now = part.now.item()
    if isinstance(part, Forecaster):
        part.handle_event(history, now)
    if isinstance(part, Block):
        part = part.state
    if isinstance(part, tuple | Parts):
        for inner in part:
            if isinstance(inner, _HOLDERS_OF_BLOCKS):
                _handle_event(inner, history, now)


class Loop(Block):
    """Agents and a plant over one history. Either may be left out, and a controller comes with its actuators."""

    def __init__(self, context: Context, agents: Parts, actuators: Actuators | None = None, horizon: int = 1) -> None:
        """The forecasters' intervals are calibrated as far ahead as `horizon`."""
        signals = len(context.signals)
        limits = actuators or unlimited(0)
        inputs = limits.initial.size
        memory = max((getattr(agent, "memory", 0) for agent in agents), default=0)
        components = max((getattr(agent, "components", 1) for agent in agents), default=1)
        actuator = Actuator(
            limits=limits,
            held=limits.initial,
            command=limits.initial,
            in_flight=new_in_flight(inputs, context.links.max_delay),
            arrived=new_history(inputs, context.links.max_delay),
            wanted=limits.initial,
            stamp=np.full(inputs, -1),
        )
        state = LoopState(
            now=counter(-1),
            history=new_history(signals, context.links.max_delay + memory, context.time),
            in_flight=new_in_flight(signals, context.links.max_delay),
            agents=agents,
            counts=np.zeros((0 if actuators else len(agents), 2), np.int64),
            nonnegative=context.nonnegative,
            calibration=new_calibration(context, horizon, components),
            actuator=actuator,
            plant=NO_PLANT,
            bound=np.inf,
            chunk=EMPTY,
        )
        super().__init__(state)
        self.simulation: RunningPlant | None = None  # of the plant, which may have processes of its own

    def handle_events(self) -> None:
        if self.state.history.event[0]:
            self.state.history.event[0] = 0
            _handle_event(self.state.agents, self.state.history, self.state.now.item())

    def leave_plant(self) -> None:
        """From here on the loop is fed by hand, and commands take effect at once."""
        self.replace(plant=NO_PLANT, chunk=EMPTY)
        self.simulation = None
        self.state.actuator.in_flight.pending[0] = 0

    def run(self, chunk: Chunk, start: int = 0) -> int:
        """Run a chunk from a row on, as far as an event for an agent. Returns the first row that was not run."""
        if chunk is not self.state.chunk:
            self.replace(chunk=chunk)
        event = self.state.history.event
        ticks = len(chunk.values)
        while True:
            if event[0]:
                self.handle_events()
            stop = ticks
            if self.simulation is not None:  # the plant's own processes may be due sooner
                stop = min(start + self.simulation.catch_up(self.state.now.item() + 1), ticks)
            already_noted = int(chunk.noted.searchsorted(start)) if start else 0
            start = self.call(_run, start, stop, already_noted)
            if start == ticks or self.simulation is None or (start < stop and not event[0]):
                return start

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "state": self.state._replace(chunk=EMPTY, plant=NO_PLANT), "simulation": None}

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return Block.__deepcopy__(copy.copy(self), memo)
