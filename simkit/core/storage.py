"""Saved agents: a zip of arrays, with the settings as JSON. Nothing in it is unpickled or run."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core import limits
from simkit.core.context import Actuators, Context, LinearModel
from simkit.core.errors import InputError
from simkit.core.files import check_format, check_writable, replacing
from simkit.core.model import Model
from simkit.core.registry import AGENTS
from simkit.core.timebase import Anchor, TimeBase

_HEADER = "simkit_agent"
_ARRAYS = {"nominal": LinearModel, "actuators": Actuators}
_PLAIN = ("targets", "inputs", "known_ahead", "certain", "patience", "delayed", "nonnegative")
AGENT_FORMAT = 2


def learned_arrays(state: Any, path: str = "state") -> Iterator[tuple[str, np.ndarray]]:
    """Every array in a snapshot, by path, but for the layouts that the settings rebuild."""
    if isinstance(state, np.ndarray):
        if state.dtype != np.uint32:
            yield path, state
    elif isinstance(state, tuple):
        for name, part in zip(getattr(state, "_fields", range(len(state))), state):
            yield from learned_arrays(part, f"{path}.{name}")
    elif not isinstance(state, int | float | np.number):
        raise InputError("An agent written in plain Python cannot be saved by simkit; store its state yourself.")


def save_agent(agent: Any, path: Path, overwrite: bool) -> None:
    context: Context = agent.context
    if not overwrite:
        check_agent_path(path)
    described = {key: getattr(context, key) for key in _PLAIN}
    described |= {"time": context.time.written(), "log": context.log}
    described["model"] = context.model and context.model.model_dump(mode="json")
    arrays: dict[str, Any] = dict(learned_arrays(agent.snapshot()))
    for key in _ARRAYS:
        arrays |= learned_arrays(getattr(context, key) or (), key)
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
            agent = create(AGENTS.parse(header["agent"]), _context(header["context"], saved))
            for i, forecaster in enumerate(getattr(agent, "forecasters", {}).values()):
                forecaster.prepare(lambda name, i=i: saved[f"state.0.{i}.{name}"])
            for name, array in learned_arrays(agent.snapshot()):
                stored = saved[name]
                if stored.shape != array.shape or stored.dtype != array.dtype:
                    raise ValueError(f"{name} has the wrong shape")
                array[...] = stored
            return agent
    except Exception as error:
        if isinstance(error, InputError) and str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: it is not a saved agent, or is damaged; save the agent again.") from error


def _context(described: dict[str, Any], saved: Any) -> Context:
    plain: dict[str, Any] = {
        key: tuple(value) if isinstance(value := described[key], list) else value for key in _PLAIN
    }
    time = TimeBase.of(described)
    if described.get("start") is not None:  # format 1
        time = TimeBase(time.dt, (Anchor(0, described["start"]),), timed=True, dated=True)
    context = Context(
        **plain,
        time=time,
        log=described.get("log"),
        model=described["model"] and Model.model_validate(described["model"]),
    )
    if not 0 <= context.patience <= limits.DELAY:
        raise ValueError("its patience is out of range")
    for key, kind in _ARRAYS.items():
        if f"{key}.{kind._fields[0]}" in saved:  # type: ignore[attr-defined]
            parts = kind(*(saved[f"{key}.{name}"].astype(float) for name in kind._fields))  # type: ignore[attr-defined]
            context = dataclasses.replace(context, **{key: parts})
    if context.actuators and any(part.shape != (len(context.inputs),) for part in context.actuators):
        raise ValueError("its limits do not fit its inputs")
    if context.nominal and context.nominal.D.shape != (len(context.targets), len(context.inputs)):
        raise ValueError("its model does not fit its signals")
    return context
