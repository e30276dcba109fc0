"""Saved agents: a zip of arrays, with the settings as JSON. Nothing in it is unpickled or run."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simkit.compiling.blocks import Block, state_arrays
from simkit.core.config import limits
from simkit.core.config.errors import FileError, InputError
from simkit.core.config.registry import AGENTS
from simkit.core.config.timebase import TimeBase
from simkit.core.files import check_format, check_writable, replacing
from simkit.core.simulation.loop import Loop
from simkit.core.simulation.migration import upgraded_arrays, upgraded_context, upgraded_settings
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Actuators, Context
from simkit.interfaces.forecaster import Forecaster
from simkit.methods.linear import LinearModel

_HEADER = "simkit_agent"
_ARRAYS = {"nominal": LinearModel, "actuators": Actuators}
_PLAIN = (
    "targets",
    "inputs",
    "known_ahead",
    "certain",
    "max_delay",
    "delayed",
    "nonnegative",
    "states",
    "angles",
    "disturbances",
    "resting",
    "input_sizes",
    "link_delay",
    "sends_on_change",
    "commands_arrive",
    "measured",
    "curves",
    "ranges",
    "plant",
    "log",
)
AGENT_FORMAT = 4


def save_agent(agent: Any, path: Path, overwrite: bool) -> None:
    context: Context = agent.context
    if not overwrite:
        check_agent_path(path)
    described = {key: getattr(context, key) for key in _PLAIN}
    described["time"] = context.time.written()
    described["model"] = context.model and context.model.model_dump(mode="json")
    if not agent.settings.saveable or agent.settings.is_oracle:
        raise InputError(f"This {agent.settings.type} agent runs only inside its scenario, so it cannot be saved.")
    if not agent.compiled:
        raise InputError("An agent written in plain Python cannot be saved by simkit; store its state yourself.")
    arrays: dict[str, Any] = dict(state_arrays(agent.loop.state))
    for key in _ARRAYS:
        if part := getattr(context, key):
            arrays |= {f"{key}.{name}": getattr(part, name) for name in type(part).__annotations__}
    header = {"format": AGENT_FORMAT, "agent": agent.settings.written(), "context": described}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays, **{_HEADER: json.dumps(header)})  # type: ignore[arg-type]


def check_agent_path(path: Path) -> None:
    """Refuse a path where an agent cannot be saved, or could only in place of something else."""
    if path.exists() and not _is_agent(path):
        raise InputError(f"{path}: it exists and is not a saved agent; choose another name, or pass overwrite=True.")
    check_writable(path.parent, "place to save the agent")


def _is_agent(path: Path) -> bool:
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.is_file() and path.stat().st_size == 0
    with zipfile.ZipFile(path) as archive:
        return f"{_HEADER}.npy" in archive.namelist()


def restore_agent(path: Path, create: Callable[[Any, Context], Any]) -> Any:
    """Build a new agent from the saved settings, and copy the saved arrays into it."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file; check the path.")
    try:
        with np.load(path, allow_pickle=False) as saved:
            if sum(entry.file_size for entry in saved.zip.infolist()) > limits.LOG_BYTES:
                raise ValueError("it is too large")
            header = json.loads(str(saved[_HEADER]))
            check_format(header["format"], path, AGENT_FORMAT)
            described = upgraded_context(header["context"], header["format"])
            context = _context(described, saved)
            settings = upgraded_settings(header["agent"], described, header["format"], context.nominal is not None)
            agent = create(AGENTS.parse(settings), context)
            _fill(agent.loop, upgraded_arrays(dict(saved), agent, header["format"]), header["format"] < AGENT_FORMAT)
            return agent
    except FileError:
        raise
    except Exception as error:
        raise InputError(f"{path}: it is not a saved agent, or is damaged; save the agent again.") from error


def _fill(loop: Loop, saved: Mapping[str, np.ndarray], earlier: bool) -> None:
    """State that an `earlier` format did not have stays as a new agent's is."""

    def prepare(block: Block, path: str) -> None:
        if isinstance(block, Forecaster):
            block.prepare(lambda name: saved[path + name])

    for name, array in state_arrays(loop.state, each=prepare):
        if earlier and name not in saved:
            continue
        if (stored := saved[name]).shape != array.shape or stored.dtype != array.dtype:
            raise ValueError(f"{name} has the wrong shape")
        array[...] = stored
    now, history = loop.state.now.item(), loop.state.history
    if not -1 <= now < 2**60 or history.changed[0] < now - len(history.values):
        raise ValueError("its clock is out of range")
    history.event[0] = 1  # one may have been pending


def _context(described: dict[str, Any], saved: Any) -> Context:
    plain: dict[str, Any] = {
        key: tuple(value) if isinstance(value := described[key], list) else value for key in _PLAIN
    }
    context = Context(
        **plain, time=TimeBase.of(described), model=described["model"] and ArxModel.model_validate(described["model"])
    )
    if not 0 <= context.max_delay <= limits.DELAY:
        raise ValueError("its patience is out of range")
    for key, kind in _ARRAYS.items():
        if f"{key}.{next(iter(kind.__annotations__))}" in saved:
            parts = kind(*(saved[f"{key}.{name}"].astype(float) for name in kind.__annotations__))
            context = dataclasses.replace(context, **{key: parts})
    if context.actuators and any(part.shape != (len(context.moved),) for part in context.actuators):
        raise ValueError("its limits do not fit its inputs")
    if context.nominal and context.nominal.D.shape != (len(context.targets), len(context.inputs)):
        raise ValueError("its model does not fit its signals")
    return context
