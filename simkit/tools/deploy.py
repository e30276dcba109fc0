"""Agents outside a study: making, loading and running them on new data."""

import dataclasses
import datetime
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.inert import refuse_inert_keys
from simkit.core.config.registry import ENVIRONMENTS
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import seconds
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.detector import ChangeWatcher
from simkit.core.simulation.storage import restore_agent
from simkit.core.simulation.streamed import Streamed
from simkit.environments.plants.actuators import Limits
from simkit.environments.plants.renaming import with_plant
from simkit.environments.plants.series import bind_all
from simkit.interfaces.context import DEFAULT_MAX_DELAY, Context, Links
from simkit.interfaces.environment import Environment, Timing, check_names
from simkit.interfaces.roles import AgentSettings, ControllerSettings, DetectorSettings, ForecasterSettings, parse_agent
from simkit.interfaces.streams import Streams, building_agent

GivenLimits = Mapping[str, ArrayLike | None]  # `low`, `high` and `rate`, each one number or one for each input


class _Signals(NamedTuple):
    targets: tuple[str, ...]
    moved: tuple[str, ...]  # the inputs that are not disturbances
    disturbances: tuple[str, ...]


def _create(settings: AgentSettings, context: Context) -> Streamed:
    if settings.saveable and not settings.is_oracle:
        if isinstance(settings, ForecasterSettings):
            return Agent(settings, context)
        if isinstance(settings, ControllerSettings):
            return Controller(settings, context)
        if isinstance(settings, DetectorSettings):
            return ChangeWatcher(settings, context)
    raise InputError(
        f"is {settings.type}, which runs only inside a scenario; choose a forecaster, a controller or a detector.",
        "type",
    )


def make_agent(
    settings: str | Mapping[str, object] | type | object,
    target: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    *,
    dt: float | str | None = None,
    known_ahead: str | Sequence[str] | None = None,
    limits: GivenLimits | None = None,
    plant: object = None,
    disturbances: str | Sequence[str] | None = None,
    measured: str | Sequence[str] = (),
    start: datetime.datetime | None = None,
    patience: int = DEFAULT_MAX_DELAY,
    seed: int = 1,
    horizon: int = 1,
) -> Streamed:
    """Make a forecaster, a controller or a detector, to be fed one tick at a time.

    Parameters
    ----------
    settings : str, mapping, class or object
        As for an agent in a scenario: a type's name, a mapping with `type` and its keys, or your own.
    target, inputs : str or sequence of str, optional
        The names of the outputs and of the inputs. By default they are the plant's, or else `y` and, for a controller,
        `u`.
    dt : float or str, optional
        The length of a tick, in seconds or as text such as `"5min"`. By default it is the plant's, or else 1.
    known_ahead : str or sequence of str, optional
        The inputs whose future values will be given to `forecast`.
    limits : mapping, optional
        `low`, `high` and `rate` (a second) for a controller's inputs, as in a plant.
    plant : mapping, Fit or python-control system, optional
        An environment's settings or a model, for agents that need one, such as `pid` and `kalman`.
    disturbances : str or sequence of str, optional
        Inputs that a controller sees and cannot move.
    measured : str or sequence of str
        Outputs that a controller sees and that have no set point.
    start : datetime, optional
        The time of tick 0, for calendar and daily terms.
    patience : int
        How many ticks late a value may come.
    seed : int
        It fixes the random stream of an agent of your own whose constructor names `random`.
    horizon : int
        How many ticks ahead a forecaster's intervals are calibrated.

    Returns
    -------
    Agent, Controller or ChangeWatcher
        According to the role of its type.

    Examples
    --------
    >>> agent = simkit.make_agent("exponential_forgetting", target="level", inputs="valve")
    >>> agent.observe({"level": 1.0, "valve": 0.5})
    >>> agent.tick
    0
    """
    with Document({}).located():
        with under("settings"):
            parsed = parse_agent(settings)
            refuse_inert_keys(parsed)
        controls = parsed.role == "controller"
        with under("plant"):
            environment = None if plant is None else _environment(plant, limits)
        time = _time_base(dt, start, environment)
        _check_timing(patience, horizon)
        known = _known_context(environment, Timing(time.dt, 1, closed=controls)) if environment else None
        signals = _signals(target, inputs, disturbances, controls, known, is_written=isinstance(plant, Mapping))

        ahead = None if known_ahead is None else tuple(as_list(known_ahead))
        context = Context(
            targets=signals.targets,
            inputs=(*signals.moved, *signals.disturbances),
            known_ahead=() if controls else ahead,
            certain=controls and not signals.disturbances,
            time=time,
            disturbances=len(signals.disturbances),
            links=Links(max_delay=patience),
            horizon=horizon,
        )
        if known:
            with under("plant"):
                context = with_plant(context, known)
        elif limits:
            context = _with_limits(context, limits)
        context = _with_measured(context, tuple(as_list(measured)))
        with building_agent(Streams(seed, replication=0)):
            return _create(parsed, context)


def _environment(plant: object, bounds: GivenLimits | None) -> Environment:
    settings = dict(plant) if isinstance(plant, Mapping) else {"type": plant}
    if bounds:
        settings["limits"] = bounds
    return cast(Environment, ENVIRONMENTS.parse(settings))


def _time_base(dt: float | str | None, start: datetime.datetime | None, environment: Environment | None) -> TimeBase:
    with under("dt"):
        period = 1.0
        if dt is not None:
            period = seconds(dt, 1.0)
        elif environment:
            period = environment.usual_dt(Path())
        if period == 0:
            raise InputError("is 0; it must be above zero.")
    if start is not None:
        return TimeBase.starting(start, period)
    return TimeBase(period, timed=period != 1.0 or isinstance(dt, str))


def _known_context(environment: Environment, timing: Timing) -> Context:
    with under("plant"):
        bind_all(environment, timing)
        return environment.open(timing).context


def _signals(
    target: str | Sequence[str] | None,
    inputs: str | Sequence[str] | None,
    disturbances: str | Sequence[str] | None,
    controls: bool,
    plant: Context | None,
    is_written: bool,
) -> _Signals:
    """The names that are given, and otherwise the plant's. The lone signals of a written plant are still y and u."""
    usual_targets = ["y"]
    usual_inputs = ["u"] if controls else []
    usual_disturbances: Sequence[str] = ()
    if plant:
        inputs_fit = inputs is not None or len(plant.moved) == len(usual_inputs)
        if not (is_written and len(plant.targets) == 1 and inputs_fit):
            usual_targets = list(plant.targets)
            usual_inputs = list(plant.moved)
        usual_disturbances = plant.inputs[len(plant.moved) :]

    targets = as_list(usual_targets if target is None else target)
    seen = as_list(disturbances or usual_disturbances)
    moved = [name for name in as_list(usual_inputs if inputs is None else inputs) if name not in seen]
    check_names([*targets, *moved, *seen], "inputs")
    return _Signals(tuple(targets), tuple(moved), tuple(seen))


def _with_limits(context: Context, bounds: GivenLimits) -> Context:
    actuators = Limits.model_validate(bounds).actuators(context.moved, context.dt, np.zeros(len(context.moved)))
    return dataclasses.replace(context, loop=dataclasses.replace(context.loop, actuators=actuators))


def _with_measured(context: Context, measured: tuple[str, ...]) -> Context:
    for name in set(measured) - set(context.targets):
        raise InputError(f"has {name}, which is not an output; {suggest(name, context.targets)}", "measured")
    return dataclasses.replace(context, loop=dataclasses.replace(context.loop, measured=measured))


def _check_timing(patience: int, horizon: int) -> None:
    if not isinstance(horizon, int) or not 1 <= horizon <= limits.HORIZON:
        raise InputError(f"is {horizon!r}; it must be a whole number from 1 to {limits.HORIZON}.", "horizon")
    if not isinstance(patience, int) or not 1 <= patience <= limits.DELAY:
        raise InputError(f"is {patience!r}; it must be a whole number from 1 to {limits.DELAY}.", "patience")


def load_agent(path: str | os.PathLike[str], classes: type | Sequence[type] | object = ()) -> Streamed:
    """Open a saved agent. Nothing in the file is run, and nothing that it names is imported.

    Parameters
    ----------
    path : path
        A file that `save` wrote, or a result folder, whose winner is opened.
    classes : type or sequence of types, optional
        Your own classes, if the agent has any that are not registered. Each is found by its name. For an agent that
        was made of an object, pass such an object or its class.

    Returns
    -------
    Agent, Controller or ChangeWatcher
        It goes on from the tick at which it was saved.

    Examples
    --------
    >>> agent = simkit.make_agent("persistence")
    >>> agent.observe({"y": 3.0})
    >>> agent.save("last.simkit")
    >>> simkit.load_agent("last.simkit").forecast().mean
    3.0
    """
    file = Path(path)
    supplied = list(classes) if isinstance(classes, list | tuple) else [classes]
    return restore_agent(file / "winner.simkit" if file.is_dir() else file, _create, supplied)
