"""What the Python agent gives, for a self-test to compare the C with."""

import copy
from typing import Any

import numpy as np

from simkit.agents.forecasters.auto.restructuring import Restructuring
from simkit.compiling.blocks import nested
from simkit.compiling.fields import Floats
from simkit.core.simulation.station import Station

VECTORS = 200  # ticks
FEWEST = 50  # ticks, for a controller; fewer would hardly test it
TOLERANCE = 1e-5  # of the self-test
NUDGE = 1e-12  # of the readings: far more than another compiler's rounding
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


def _drawn(agent: Any, seed: int) -> Floats:
    """What `agent_step` takes at each tick: readings like the newest, a few of them lost."""
    random, recent = np.random.default_rng(seed), np.ma.masked_invalid(agent.loop.state.history.values)
    context, p = agent.context, len(agent.context.targets)
    centre, spread = recent.mean(axis=0).filled(0.0), recent.std(axis=0).filled(0.0)
    rows = centre + np.where(spread > 0, spread, 0.1) * random.normal(size=(VECTORS, centre.size))
    rows[1:][random.random((VECTORS - 1, centre.size)) < 0.03] = np.nan
    if agent.settings.role == "controller":
        setpoints = centre[[*map(context.targets.index, agent.controlled)]]
        rows = np.hstack([rows[:, :p], np.tile(setpoints, (VECTORS, 1)), rows[:, p + len(context.moved) :]])
    return rows


def _replayed(agent: Any, rows: Floats) -> Floats:
    twin = copy.deepcopy(agent)
    return np.array([python_step(twin, row) for row in rows], dtype=float)


def _repeatable_ticks(controller: Any, rows: Floats) -> int:
    """For how long rounding cannot matter. The readings do not answer the controller's moves, and one that learns from
    them can then amplify rounding without bound, so that right C would seem wrong."""
    nudged, p = rows.copy(), len(controller.context.targets)
    nudged[:, :p] *= 1 + NUDGE * np.random.default_rng(0).normal(size=(len(rows), p))
    close = np.isclose(_replayed(controller, nudged), _replayed(controller, rows), TOLERANCE, TOLERANCE)
    return int(close.all(axis=1).cumprod().sum())


def _longest_repeatable(controller: Any) -> Floats:
    kept = []
    for seed in range(DRAWS):
        rows = _drawn(controller, seed)
        if (ticks := _repeatable_ticks(controller, rows)) == VECTORS:
            return rows
        kept.append(rows[: max(ticks, FEWEST)])
    return max(kept, key=len)


def vectors_of(agent: Any) -> tuple[Floats, Floats]:
    """What a self-test takes, and what the Python agent makes of it."""
    rows = _longest_repeatable(agent) if agent.settings.role == "controller" else _drawn(agent, 0)
    return rows, _replayed(agent, rows)
