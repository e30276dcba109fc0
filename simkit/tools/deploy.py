"""Agents outside a study: making, loading and running them on new data."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.inert import refuse_inert_keys
from simkit.core.config.registry import AGENTS, ENVIRONMENTS
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import seconds
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.detector import ChangeWatcher
from simkit.core.simulation.storage import restore_agent
from simkit.environments.plants.actuators import Limits
from simkit.environments.plants.renaming import with_plant
from simkit.environments.plants.series import bind_all
from simkit.interfaces.context import DEFAULT_MAX_DELAY, Context, Links
from simkit.interfaces.environment import Timing, check_names
from simkit.interfaces.streams import Streams, building_agent

Streamed = Agent | Controller | ChangeWatcher
_CLASSES: dict[str, Any] = {"forecaster": Agent, "controller": Controller, "detector": ChangeWatcher}


def _create(settings: Any, context: Context) -> Streamed:
    if settings.role not in _CLASSES or settings.is_oracle or not settings.saveable:
        raise InputError(
            f"is {settings.type}, which runs only inside a scenario; choose a forecaster, a controller or a detector.",
            "type",
        )
    return _CLASSES[settings.role](settings, context)


def make_agent(
    settings: Any,
    target: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    *,
    dt: float | str | None = None,
    known_ahead: str | Sequence[str] | None = None,
    limits: Mapping[str, Any] | None = None,
    plant: Any = None,
    disturbances: str | Sequence[str] | None = None,
    measured: str | Sequence[str] = (),
    start: Any = None,
    patience: int = DEFAULT_MAX_DELAY,
    seed: int = 1,
    horizon: int = 1,
) -> Streamed:
    """A forecaster, a controller or a detector to feed one tick at a time. `settings` are those of a scenario's agent.

    `target` and `inputs` name the signals: by default y, and u for a controller. `known_ahead` names those inputs whose
    future is known. `dt` is the length of a tick. `limits` bound a controller's inputs, as in a plant. `plant` is an
    environment's settings, a fit or a python-control system, whose model `pid`, `kalman` and the like use; it gives the
    default names and `dt`. `disturbances` are inputs that a controller sees and cannot move, and `measured` names
    outputs that have no set point. `start` is the datetime of
    tick 0, for calendar and daily terms. A value may come up to `patience` ticks late. `seed` fixes the stream
    of an agent of your own whose constructor names `random`. A forecaster's intervals are calibrated as far ahead
    as `horizon`.
    """
    with Document({}).located():
        with under("settings"):
            parsed = AGENTS.parse(settings)
            refuse_inert_keys(parsed)
        closed: bool = parsed.role == "controller"  # type: ignore[attr-defined]
        with under("plant"):
            environment = None if plant is None else _environment(plant, limits)
        with under("dt"):
            period = seconds(dt, 1.0) if dt is not None else environment.usual_dt(Path()) if environment else 1.0
        _check_timing(period, patience, horizon)
        with under("plant"):
            timing = Timing(period, 1, closed=closed)
            bind_all(environment, timing)
            known = environment and environment.open(timing).context
        targets, moved, seen = _signals(target, inputs, disturbances, closed, known, isinstance(plant, Mapping))
        check_names([*targets, *moved, *seen], "inputs")
        ahead = () if closed else None if known_ahead is None else tuple(as_list(known_ahead))
        time = TimeBase(period, timed=period != 1.0 or isinstance(dt, str))
        time = time if start is None else TimeBase.starting(start, period)
        certain = closed and not seen
        context = Context(
            targets, (*moved, *seen), ahead, certain, time, disturbances=len(seen), links=Links(max_delay=patience)
        )
        if known:
            with under("plant"):
                context = with_plant(context, known)
        elif limits:
            actuators = Limits.model_validate(limits).actuators(moved, period, np.zeros(len(moved)))
            context = dataclasses.replace(context, loop=dataclasses.replace(context.loop, actuators=actuators))
        for name in set(unscored := as_list(measured)) - set(targets):
            raise InputError(f"has {name}, which is not an output; {suggest(name, targets)}", "measured")
        context = dataclasses.replace(
            context, horizon=horizon, loop=dataclasses.replace(context.loop, measured=tuple(unscored))
        )
        with building_agent(Streams(seed, replication=0)):
            return _create(parsed, context)


def _environment(plant: Any, bounds: Mapping[str, Any] | None) -> Any:
    limited = {"limits": bounds} if bounds else {}
    return ENVIRONMENTS.parse({**plant, **limited} if isinstance(plant, Mapping) else {"type": plant, **limited})


def _signals(
    target: Any, inputs: Any, disturbances: Any, closed: bool, plant: Context | None, written: bool
) -> tuple[tuple[str, ...], ...]:
    """The targets, the inputs to move and the disturbances. A lone signal of a `written` plant is still y, or u."""
    outputs, moved = ["y"], ["u"] * closed
    if plant and not (
        written and (len(plant.targets), len(plant.moved)) == (1, len(moved if inputs is None else plant.moved))
    ):
        outputs, moved = list(plant.targets), list(plant.moved)
    measured = tuple(as_list(disturbances or (plant.inputs[len(plant.moved) :] if plant else ())))
    moved = [name for name in as_list(moved if inputs is None else inputs) if name not in measured]
    return tuple(as_list(outputs if target is None else target)), tuple(moved), measured


def _check_timing(dt: float, patience: int, horizon: int) -> None:
    if not isinstance(horizon, int) or not 1 <= horizon <= limits.HORIZON:
        raise InputError(f"is {horizon!r}; it must be a whole number from 1 to {limits.HORIZON}.", "horizon")
    if dt == 0:
        raise InputError("is 0; it must be above zero.", "dt")
    if not isinstance(patience, int) or not 1 <= patience <= limits.DELAY:
        raise InputError(f"is {patience!r}; it must be a whole number from 1 to {limits.DELAY}.", "patience")


def load_agent(path: str | os.PathLike[str], classes: Any = ()) -> Streamed:
    """Open a saved agent. Nothing in the file is run, and nothing that it names is imported.

    Parameters
    ----------
    path : path
        A file that `save` wrote, or a result folder, whose winner is opened.
    classes : type or sequence of types, optional
        Your own classes, if the agent has any that are not registered. Each is found by its name. For an agent that
        was made of an object, pass such an object or its class.
    """
    file = Path(path)
    supplied = list(classes) if isinstance(classes, list | tuple) else [classes]
    return restore_agent(file / "winner.simkit" if file.is_dir() else file, _create, supplied)
