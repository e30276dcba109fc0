"""Agents outside a study: making, loading and running them on new data."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simkit.config import limits
from simkit.config.errors import InputError, under
from simkit.config.registry import AGENTS, ENVIRONMENTS
from simkit.config.settings import as_list
from simkit.config.timebase import TimeBase
from simkit.config.times import seconds
from simkit.data.documents import Document
from simkit.interfaces.context import DEFAULT_MAX_DELAY, Context
from simkit.interfaces.environment import Timing, check_names
from simkit.plants.plant import Limits
from simkit.simulation.agent import Agent
from simkit.simulation.controller import Controller
from simkit.simulation.detector import ChangeWatcher
from simkit.simulation.storage import restore_agent

Streamed = Agent | Controller | ChangeWatcher
_CLASSES: dict[str, Any] = {"forecaster": Agent, "controller": Controller, "detector": ChangeWatcher}


def _create(settings: Any, context: Context) -> Streamed:
    if settings.role not in _CLASSES:
        raise InputError(
            f"is {settings.type}, which runs only inside a scenario; choose a forecaster, a controller or a detector.",
            "type",
        )
    return _CLASSES[settings.role](settings, context)


def make_agent(
    settings: Any,
    target: str | Sequence[str] = "y",
    inputs: str | Sequence[str] | None = None,
    *,
    dt: float | str = 1.0,
    known_ahead: str | Sequence[str] | None = None,
    limits: Mapping[str, Any] | None = None,
    plant: Mapping[str, Any] | None = None,
    disturbances: str | Sequence[str] | None = None,
    start: Any = None,
    patience: int = DEFAULT_MAX_DELAY,
) -> Streamed:
    """A forecaster, a controller or a detector to feed one tick at a time. `settings` are those of a scenario's agent.

    `target` and `inputs` name the signals, and `known_ahead` those inputs whose future is known. `dt` is the length of
    a tick. `limits` bound a controller's inputs, as in a plant. `plant` is an environment's settings, whose model
    `kalman`, `ekf`, `lqg` and the like use. `disturbances` are inputs that a controller sees and cannot move. `start`
    is the datetime of tick 0, for calendar and daily terms. A value may come up to `patience` ticks late.
    """
    with Document({}).located():
        with under("settings"):
            parsed = AGENTS.parse(settings)
        with under("dt"):
            period = seconds(dt, 1.0)
        closed: bool = parsed.role == "controller"  # type: ignore[attr-defined]
        targets, names = tuple(as_list(target)), tuple(as_list(["u"] * closed if inputs is None else inputs))
        measured = tuple(as_list(disturbances or list((plant or {}).get("disturbances", ()))))
        names = (*(name for name in names if name not in measured), *measured)
        check_names([*targets, *names], "inputs")
        _check_timing(period, patience)
        known_of_plant = _plant(plant, limits, targets, names, Timing(period, 1, closed=closed), measured)
        known = () if closed else None if known_ahead is None else tuple(as_list(known_ahead))
        time = TimeBase(period, timed=dt != 1.0) if start is None else TimeBase.starting(start, period)
        context = Context(targets, names, known, closed and not measured, time, patience, **known_of_plant)
        return _create(parsed, context)


def _check_timing(dt: float, patience: int) -> None:
    if dt == 0:
        raise InputError("is 0; it must be above zero.", "dt")
    if not isinstance(patience, int) or not 1 <= patience <= limits.DELAY:
        raise InputError(f"is {patience!r}; it must be a whole number from 1 to {limits.DELAY}.", "patience")


def _plant(
    plant: Any,
    bounds: Any,
    targets: tuple[str, ...],
    inputs: tuple[str, ...],
    timing: Timing,
    measured: tuple[str, ...],
) -> dict[str, Any]:
    """The fields of a context that tell of the plant."""
    moved = inputs[: len(inputs) - len(measured)]
    if plant is None:
        actuators = bounds and Limits.model_validate(bounds).actuators(moved, timing.dt, np.zeros(len(moved)))
        return {"actuators": actuators or None, "disturbances": len(measured)}
    with under("plant"):
        environment: Any = ENVIRONMENTS.parse({**plant, **({"limits": bounds} if bounds else {})})
        context = environment.open(timing).context
        if (len(context.targets), len(context.inputs), len(context.moved)) != (len(targets), len(inputs), len(moved)):
            sizes = f"{len(context.targets)} output(s) and {len(context.moved)} input(s)"
            raise InputError(f"has {sizes}; name as many in `target` and `inputs`.")
    return {
        key: getattr(context, key) for key in ("nominal", "actuators", "plant", "states", "disturbances", "resting")
    }


def load_agent(path: str | os.PathLike[str]) -> Streamed:
    """Open an agent that `save` wrote, or the winner in a result folder. Nothing in the file is run."""
    file = Path(path)
    return restore_agent(file / "winner.simkit" if file.is_dir() else file, _create)
