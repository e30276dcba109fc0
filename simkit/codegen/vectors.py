"""What the Python agent gives, for a self-test to compare the C with."""

import copy
from typing import Any

import numpy as np

from simkit.compiling.blocks import nested
from simkit.compiling.fields import Floats
from simkit.forecasters.auto.restructuring import Restructuring
from simkit.simulation.station import Station

VECTORS = 200  # ticks, at most
TOLERANCE = 1e-5  # of the self-test
NUDGE = 1e-14  # of the readings: more than another compiler's rounding
MARGIN = 100.0  # by which the nudge's effect must stay within the tolerance
DRAWS = 4  # of readings, of which the longest that can be repeated is kept


def python_step(agent: Any, row: Floats) -> list[float]:
    """What `agent_step` does."""
    context, role, p = agent.context, agent.settings.role, len(agent.context.targets)
    if role == "controller":
        names = context.targets + context.inputs[len(context.moved) :]
        setpoints = slice(p, p + len(agent.controlled))
        agent.act(dict(zip(names, np.delete(row, setpoints))), row[setpoints])
        return list(agent.held)
    alarm = agent.observe(dict(zip(context.signals, row)))
    if role == "detector":
        alarms = agent.loop.state.agents[0].state.alarms
        return [
            bool(alarm),
            *(alarms.table[(alarms.length[0] - 1) % len(alarms.table), :6] if alarms.length[0] else [np.nan] * 6),
        ]
    forecasts = [agent.forecast(target=name) for name in context.targets]
    return [getattr(own, key) for key in ("mean", "scale", "dof") for own in forecasts]


def with_fixed_structure(agent: Any) -> Any:
    """A copy that behaves as a device does when it has just been switched on."""
    twin = copy.deepcopy(agent)
    twin.loop.handle_events()
    for block in nested(twin.loop):
        if isinstance(block, Restructuring):
            block.state.review[0] = 2**62
        if isinstance(block.state, Station):
            block.state.restarted[0] = 1
    return twin


def _replayed(agent: Any, readings: Floats, setpoints: Floats) -> tuple[Floats, Floats]:
    """What `agent_step` takes and gives at each tick."""
    context, twin, rows, p = agent.context, copy.deepcopy(agent), readings, len(agent.context.targets)
    if agent.settings.role == "controller":
        rows = np.hstack([rows[:, :p], np.tile(setpoints, (len(rows), 1)), rows[:, p + len(context.moved) :]])
    return rows, np.array([python_step(twin, row) for row in rows], dtype=float)


def _drawn(agent: Any, seed: int) -> tuple[Floats, Floats]:
    """From readings like the newest, a few of them lost, for as long as rounding cannot matter."""
    random, recent = np.random.default_rng(seed), np.ma.masked_invalid(agent.loop.state.history.values)
    centre, spread = recent.mean(axis=0).filled(0.0), recent.std(axis=0).filled(0.0)
    readings = centre + np.where(spread > 0, spread, 0.1) * random.normal(size=(VECTORS, centre.size))
    readings[1:][random.random((VECTORS - 1, centre.size)) < 0.03] = np.nan
    setpoints = centre[[*map(agent.context.targets.index, getattr(agent, "controlled", ()))]]
    rows, results = _replayed(agent, readings, setpoints)
    nudged = _replayed(agent, readings * (1 + NUDGE * random.normal(size=readings.shape)), setpoints)[1]
    close = np.isclose(nudged, results, TOLERANCE / MARGIN, TOLERANCE / MARGIN, equal_nan=True).all(axis=1)
    ticks = max(int(close.cumprod().sum()), 1)
    return rows[:ticks], results[:ticks]


def vectors_of(agent: Any) -> tuple[Floats, Floats]:
    """The readings do not answer a controller's moves. One that learns from them can then amplify rounding without
    bound, and right C would seem wrong."""
    drawn = []
    for seed in range(DRAWS):
        drawn.append(_drawn(agent, seed))
        if len(drawn[-1][0]) == VECTORS:
            break
    return max(drawn, key=lambda own: len(own[0]))
