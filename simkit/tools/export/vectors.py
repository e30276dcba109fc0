"""What the Python agent gives, for a self-test to compare the C with."""

import copy

import numpy as np

from simkit.agents.forecasters.auto.restructuring import Restructuring
from simkit.compiling.blocks import nested
from simkit.compiling.fields import Floats
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.detector import ChangeWatcher
from simkit.core.simulation.station import Station
from simkit.core.simulation.streaming import Streaming

VECTORS = 200  # ticks
LOST_SHARE = 0.03  # of the drawn readings
ALARM_FIELDS = 6  # that the exported detector reports
FEWEST = 50  # ticks, for a controller; fewer would hardly test it
TOLERANCE = 1e-5  # of the self-test
NUDGE = 1e-12  # of the readings: far more than another compiler's rounding
DRAWS = 4  # of readings, of which the longest that can be repeated is kept
NEVER = 2**62  # a tick


def _controller_step(agent: Controller, row: Floats) -> list[float]:
    context = agent.context
    output_count = len(context.targets)
    setpoints = slice(output_count, output_count + len(agent.controlled))
    disturbances = context.inputs[len(context.moved) :]
    readings = dict(zip(context.targets + disturbances, np.delete(row, setpoints).tolist()))
    agent.act(readings, row[setpoints].tolist())
    return list(agent.held)


def _newest_alarm(detector: ChangeWatcher) -> list[float]:
    alarms = detector.loop.state.agents[0].state.alarms
    if not alarms.length[0]:
        return [np.nan] * ALARM_FIELDS
    newest = (alarms.length[0] - 1) % len(alarms.table)
    return list(alarms.table[newest, :ALARM_FIELDS])


def python_step(agent: Streaming, row: Floats) -> list[float]:
    """Do in Python what the exported `agent_step` does, and return the same results."""
    if isinstance(agent, Controller):
        return _controller_step(agent, row)
    values = dict(zip(agent.context.signals, row.tolist()))
    if isinstance(agent, ChangeWatcher):
        alarm = agent.observe(values)
        return [bool(alarm), *_newest_alarm(agent)]
    assert isinstance(agent, Agent)
    agent.observe(values)
    forecasts = [agent.forecast(target=name) for name in agent.context.targets]
    return [getattr(forecast, key) for key in ("mean", "scale", "dof") for forecast in forecasts]


def with_fixed_structure(agent: Streaming) -> Streaming:
    """A copy that behaves as a device does when it has just been switched on."""
    twin = copy.deepcopy(agent)
    twin.loop.handle_events()
    for block in nested(twin.loop):
        if isinstance(block, Restructuring):
            block.state.review[0] = NEVER
        if isinstance(block.state, Station):
            block.state.restarted[0] = 1
    return twin


def _drawn(agent: Streaming, seed: int) -> Floats:
    """Draw what `agent_step` takes at each tick: readings like the newest, a few of them lost."""
    context = agent.context
    random = np.random.default_rng(seed)
    recent = np.ma.masked_invalid(agent.loop.state.history.values)
    centre = recent.mean(axis=0).filled(0.0)
    spread = recent.std(axis=0).filled(0.0)
    rows = centre + np.where(spread > 0, spread, 0.1) * random.normal(size=(VECTORS, centre.size))
    is_lost = random.random((VECTORS - 1, centre.size)) < LOST_SHARE
    rows[1:][is_lost] = np.nan
    if not isinstance(agent, Controller):
        return rows

    output_count = len(context.targets)
    setpoints = centre[[context.targets.index(name) for name in agent.controlled]]
    disturbances = rows[:, output_count + len(context.moved) :]
    return np.hstack([rows[:, :output_count], np.tile(setpoints, (VECTORS, 1)), disturbances])


def _replayed(agent: Streaming, rows: Floats) -> Floats:
    twin = copy.deepcopy(agent)
    return np.array([python_step(twin, row) for row in rows], dtype=float)


def _repeatable_ticks(controller: Controller, rows: Floats) -> int:
    """Return for how many ticks rounding cannot matter.

    The readings do not answer the controller's moves, and one that learns from them can then amplify rounding without
    bound, so that right C would seem wrong.
    """
    output_count = len(controller.context.targets)
    nudged = rows.copy()
    nudged[:, :output_count] *= 1 + NUDGE * np.random.default_rng(0).normal(size=(len(rows), output_count))
    is_close = np.isclose(_replayed(controller, nudged), _replayed(controller, rows), TOLERANCE, TOLERANCE)
    return int(is_close.all(axis=1).cumprod().sum())


def _longest_repeatable(controller: Controller) -> Floats:
    kept = []
    for seed in range(DRAWS):
        rows = _drawn(controller, seed)
        if (ticks := _repeatable_ticks(controller, rows)) == VECTORS:
            return rows
        kept.append(rows[: max(ticks, FEWEST)])
    return max(kept, key=len)


def vectors_of(agent: Streaming) -> tuple[Floats, Floats]:
    """What a self-test takes, and what the Python agent makes of it."""
    rows = _longest_repeatable(agent) if isinstance(agent, Controller) else _drawn(agent, 0)
    return rows, _replayed(agent, rows)
