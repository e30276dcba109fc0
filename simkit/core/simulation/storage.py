"""Saved agents: a zip of arrays, with the settings as JSON. Nothing in it is unpickled or run."""

import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from simkit.compiling.blocks import Block, state_arrays
from simkit.core.config import limits
from simkit.core.config.errors import FileError, InputError
from simkit.core.config.registry import AGENTS
from simkit.core.config.timebase import TimeBase
from simkit.core.config.user_code import describe_error
from simkit.core.files import check_format, check_writable, replacing
from simkit.core.simulation.loop import Loop
from simkit.core.simulation.migration import upgraded_arrays, upgraded_context, upgraded_settings
from simkit.core.simulation.python_state import MissingPart
from simkit.core.simulation.user_storage import StoredUserParts, UserParts, describe_user_parts, supplied_by
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Actuators, Context, ControlLoop, KnownPlant, Links
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.python_parts import python_parts
from simkit.interfaces.roles import AgentSettings, parse_agent
from simkit.methods.linear import LinearModel

if TYPE_CHECKING:
    from simkit.core.simulation.streaming import Streaming

_Part = TypeVar("_Part")
_Restored = TypeVar("_Restored", bound="Streaming")
_HEADER = "simkit_agent"
# A file holds the fields of a context and of its parts side by side. These are written as they are.
_PLAIN = ("targets", "inputs", "known_ahead", "certain", "horizon", "nonnegative", "disturbances", "log")
_OF_PLANT = ("states", "angles", "input_sizes", "curves")
_OF_LINKS = ("max_delay", "delayed", "link_delay", "sends_on_change", "commands_arrive")
_OF_LOOP = ("resting", "measured", "ranges")
AGENT_FORMAT = 4


def save_agent(agent: "Streaming", path: Path, overwrite: bool) -> None:
    context = agent.context
    if not overwrite:
        check_agent_path(path)
    if not agent.settings.saveable or agent.settings.is_oracle:
        raise InputError(f"This {agent.settings.type} agent runs only inside its scenario, so it cannot be saved.")
    arrays = dict(state_arrays(agent.loop.state))
    for key, part in (("nominal", context.plant.nominal), ("actuators", context.loop.actuators)):
        if part:
            arrays |= {f"{key}.{name}": getattr(part, name) for name in type(part).__annotations__}
    header = {"format": AGENT_FORMAT, "agent": agent.settings.written(), "context": _described(context)}
    if python_parts(agent.settings):
        header["user_parts"], user_arrays = _user_parts(agent)
        arrays |= user_arrays
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays, **{_HEADER: json.dumps(header)})  # type: ignore[arg-type]


def _user_parts(agent: Any) -> tuple[StoredUserParts, dict[str, np.ndarray]]:
    """Their description and its arrays. They are loaded once, so that what cannot be is refused while it exists."""
    try:
        described, arrays = describe_user_parts(agent.settings, agent.loop)
        as_saved, written = json.loads(json.dumps([described, agent.settings.written()]))
        user_parts = UserParts(as_saved, arrays, supplied_by(agent.settings, agent.loop))
        twin = type(agent)(AGENTS.parse(user_parts.settings(written)), agent.context)
        user_parts.restore(twin.loop)
    except InputError as error:
        raise InputError(f"This agent cannot be saved: {error}") from None
    except Exception as error:  # in the user's own constructor, `__getstate__` or `__setstate__`
        raise InputError(f"This agent cannot be saved: {describe_error(error)}") from error
    return described, arrays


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


def restore_agent(
    path: Path, create: Callable[[AgentSettings, Context], _Restored], classes: Sequence[object] = ()
) -> _Restored:
    """Build a new agent from the saved settings, and copy the saved arrays into it.

    `classes` are the user's own, for an agent that has any which are not registered.
    """
    if not path.is_file():
        raise InputError(f"{path}: there is no such file; check the path.")
    header = {}
    try:
        with np.load(path, allow_pickle=False) as saved:
            if sum(entry.file_size for entry in saved.zip.infolist()) > limits.LOG_BYTES:
                raise ValueError("it is too large")
            header = json.loads(str(saved[_HEADER]))
            check_format(header["format"], path, AGENT_FORMAT)
            user_parts = UserParts(header.get("user_parts", {}), saved, classes)
            header["agent"] = user_parts.settings(header["agent"])
            described = upgraded_context(header["context"], header["format"])
            context = _context(described, saved)
            settings = upgraded_settings(
                header["agent"], described, header["format"], context.plant.nominal is not None
            )
            agent = create(parse_agent(settings), context)
            _fill(agent.loop, upgraded_arrays(dict(saved), agent, header["format"]), header["format"] < AGENT_FORMAT)
            user_parts.restore(agent.loop)
            return agent
    except FileError:
        raise
    except MissingPart as error:
        raise MissingPart(f"{path}: {error}") from None
    except Exception as error:
        if isinstance(header, dict) and "user_parts" in header:
            raise MissingPart(
                f"{path}: it does not fit your class, or is damaged ({describe_error(error)}); load it with the class "
                "as it was, with or without `simkit.compiled`."
            ) from error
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


def _described(context: Context) -> dict[str, object]:
    """All of a context but its arrays, as JSON."""
    described = {key: getattr(context, key) for key in _PLAIN}
    for part, keys in ((context.plant, _OF_PLANT), (context.links, _OF_LINKS), (context.loop, _OF_LOOP)):
        described |= {key: getattr(part, key) for key in keys}
    described["plant"] = context.plant.settings
    described["time"] = context.time.written()
    described["model"] = context.model and context.model.model_dump(mode="json")
    return described


def _context(described: dict[str, Any], saved: Mapping[str, np.ndarray]) -> Context:
    """The context that a file describes, with its arrays."""

    def fields(keys: Sequence[str]) -> dict[str, Any]:
        values = {key: described[key] for key in keys}
        return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

    def from_arrays(key: str, kind: type[_Part]) -> _Part | None:
        names = [f"{key}.{name}" for name in kind.__annotations__]
        if names[0] not in saved:
            return None
        return kind(*(saved[name].astype(float) for name in names))

    context = Context(
        **fields(_PLAIN),
        time=TimeBase.of(described),
        model=described["model"] and ArxModel.model_validate(described["model"]),
        plant=KnownPlant(**fields(_OF_PLANT), nominal=from_arrays("nominal", LinearModel), settings=described["plant"]),
        links=Links(**fields(_OF_LINKS)),
        loop=ControlLoop(**fields(_OF_LOOP), actuators=from_arrays("actuators", Actuators)),
    )
    if not 1 <= context.horizon <= limits.HORIZON:
        raise ValueError("its horizon is out of range")
    if not 0 <= context.links.max_delay <= limits.DELAY:
        raise ValueError("its patience is out of range")
    if context.loop.actuators and any(part.shape != (len(context.moved),) for part in context.loop.actuators):
        raise ValueError("its limits do not fit its inputs")
    if context.plant.nominal and context.plant.nominal.D.shape != (len(context.targets), len(context.inputs)):
        raise ValueError("its model does not fit its signals")
    return context
