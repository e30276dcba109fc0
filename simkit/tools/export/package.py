"""The files of an export: the agent, an example, a self-test with vectors from the Python agent, and a page."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple, TypedDict

import jinja2
import numpy as np

from simkit.agents.forecasters.auto.restructuring import Restructuring
from simkit.agents.user.compiled_block import CompiledBlock
from simkit.compiling.blocks import nested
from simkit.core.config.errors import InputError
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.streaming import Streaming
from simkit.interfaces.modes import MODES
from simkit.interfaces.python_parts import PythonPart
from simkit.tools.export.building import try_out
from simkit.tools.export.device import (
    Device,
    control_tick,
    detect_tick,
    device_of,
    forecast_tick,
    set_mode,
    trace_gaps_alike,
)
from simkit.tools.export.fmu import write_fmu
from simkit.tools.export.functions import translated
from simkit.tools.export.sources import Kernel
from simkit.tools.export.values import FLOAT, INT, STORED, Memory, Number, Value, View, constant, literal
from simkit.tools.export.vectors import TOLERANCE, vectors_of, with_fixed_structure

_FORGETTING = ("exponential_forgetting", "partial_forgetting", "directional_forgetting", "variable_forgetting")
_CONTROLLERS = ("pid", "lqg", "pole_placement", "minimum_variance", "predictive", "adaptive_pid", "loops")
EXPORTED = (
    *_FORGETTING,
    "random_walk",
    "nlms",
    "auto",
    "kalman",
    "q_cover",
    "mean_learner",
    "ekf",
    "ukf",
    *_CONTROLLERS,
    "change_detector",
    "cusum",
)
_TICKS = {"forecaster": forecast_tick, "controller": control_tick, "detector": detect_tick}
LONGEST_NAME = 60  # characters of a user's name, in a comment
TABLE_WIDTH = 116  # characters
NARROW = "int32_t"  # the one type of four bytes; all others have eight


def _check_user_classes(agent: Streaming) -> None:
    if not agent.compiled:
        raise InputError(
            f"{agent.settings.type} runs plain Python, which cannot be written as C; export a regression or a "
            "controller that has the decorator `simkit.compiled`."
        )
    for block in nested(agent.loop):
        if isinstance(block, CompiledBlock) and not block.program.loops:
            name = block.program.user_class.__name__
            raise InputError(f"{name} cannot be written as C: {block.program.obstacle}; write that in plain loops.")


class Field(NamedTuple):
    """An array in the agent's struct. It starts as a table, followed by a run of one value."""

    name: str
    type: str
    size: int
    shape: str  # for a comment, if it has several axes
    listed: int  # how many values the table has
    table: str
    rest: str  # the value of all that follow


def check_exportable(agent: Streaming) -> None:
    """Raise an `InputError` unless the agent, its loops' controllers and their estimators can all be written as C."""
    _check_user_classes(agent)
    loops = vars(agent.settings).get("loops", {})
    parts = [agent.settings, *(loop.controller for loop in loops.values())]
    parts += [vars(part).get("estimator") for part in parts]
    for settings in parts:
        if not settings or isinstance(settings, str | PythonPart):
            continue
        if settings.type not in EXPORTED:
            raise InputError(f"{settings.type} cannot be written as C; export one of {', '.join(EXPORTED)}.")
        if settings.type == "mean_learner" and not vars(settings)["adapt"]:
            raise InputError(
                "mean_learner cannot be written as C with `adapt: false`; export q_cover, or let it adapt."
            )


def _plain(name: str) -> str:
    """A user's name as it can stand in a comment or on a page."""
    return re.sub(r"[^A-Za-z0-9 _.,()%+=:-]", "_", name)[:LONGEST_NAME]


def columns_of(agent: Streaming) -> tuple[list[str], list[str]]:
    """What a step takes, and what it gives, in words."""
    context = agent.context
    if isinstance(agent, Agent):
        parts = ("the next mean of", "the scale of the Student t of", "the degrees of freedom for")
        return list(context.signals), [f"{part} {name}" for part in parts for name in context.targets]
    if isinstance(agent, Controller):
        setpoints = [f"the set point of {name}" for name in agent.controlled]
        disturbances = context.inputs[len(context.moved) :]
        return [*context.targets, *setpoints, *disturbances], list(context.moved)
    return list(context.signals), [
        "1 for an alarm at this tick, else 0",
        "the tick at which the newest change began",
        "the tick of its alarm",
        "its kind: 0 offset, 1 noise, 2 dynamics, 3 gain, 4 stuck",
        "its input, from 1",
        "the value before",
        "the value after",
    ]


def _listed(values: np.ndarray, indent: int) -> str:
    """The entries of a C table."""
    return textwrap.fill(
        ", ".join(map(literal, values.ravel().tolist())),
        TABLE_WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )


def _field(name: str, array: np.ndarray) -> Field:
    values = array.ravel() if array.size else np.zeros(1, array.dtype)  # C has no empty arrays
    last = values[-1]
    is_like_last = np.isnan(values) if np.isnan(last) else values == last
    listed = int(np.flatnonzero(~is_like_last).max(initial=-1)) + 1
    return Field(
        name=name,
        type=STORED[array.dtype.kind],
        size=values.size,
        shape=" x ".join(map(str, array.shape)) if array.ndim > 1 else "",
        listed=listed,
        table=_listed(values[:listed], indent=12),
        rest=literal(last.item()),
    )


def _ram_bytes(fields: list[Field]) -> int:
    """The size of the struct, which is padded to a multiple of eight."""
    total = sum(field.size * (4 if field.type == NARROW else 8) for field in fields)
    return total + -total % 8


def _limits(agent: Streaming) -> list[str]:
    """The limits on a controller's inputs, in words."""
    if not isinstance(agent, Controller):
        return []
    sentences = []
    for name, low, high, rate in zip(agent.context.moved, *agent.actuators[:3]):
        bounds = []
        if np.isfinite(low):
            bounds.append(f"at least {low:.10g}")
        if np.isfinite(high):
            bounds.append(f"at most {high:.10g}")
        if np.isfinite(rate):
            bounds.append(f"moved by at most {rate:.10g} in a step")
        sentences.append(f"{_plain(name)} is {', '.join(bounds)}." if bounds else f"{_plain(name)} has no limits.")
    return sentences


def _pointer(name: str, length: int) -> View:
    return View(name, FLOAT, shape=(constant(length),), strides=(1,))


class _Code(TypedDict):
    """What the templates need of a device's code and its struct."""

    functions: str
    calls: dict[str, str]  # the body of each public function, by its name without the prefix
    fields: list[Field]
    ram: int  # bytes
    ahead: bool  # whether it reads future inputs
    mode: str  # the field that holds a controller's mode


class PackageSummary(TypedDict):
    """What an export's summary says of the C."""

    ram_bytes: int
    code: str  # its size, in words
    self_tested: bool
    limits: list[str]  # sentences on how the C differs from the agent in Python
    values: list[str]  # the names of what a step takes
    results: list[str]  # and of what it gives


def _code(agent: Streaming, device: Device, prefix: str) -> _Code:
    """Translate the device."""
    takes, gives = columns_of(agent)
    memory = Memory()
    state = memory.place(device)
    step_arguments = [state, _pointer("given", len(takes)), _pointer("results", len(gives))]
    entries: dict[str, tuple[Kernel, list[Value]]] = {f"{prefix}_step": (_TICKS[agent.settings.role], step_arguments)}
    if isinstance(agent, Controller):
        entries[f"{prefix}_operate"] = (set_mode, [state, Number("mode", INT), _pointer("given", len(gives))])
    functions, calls = translated(entries, memory)

    used = set(re.findall(r"agent->(\w+)", functions))
    fields = [_field(name, array) for name, array in memory.arrays.items() if name in used]
    fields.sort(key=lambda field: field.type == NARROW)  # so that no padding comes between them
    mode_fields = (name for name in memory.arrays if name.endswith("journal_current") and "law" not in name)
    return {
        "functions": functions,
        "calls": {name.removeprefix(f"{prefix}_"): call for name, call in calls.items()},
        "fields": fields,
        "ram": _ram_bytes(fields),
        "ahead": "ahead" in used and bool(agent.context.inputs),
        "mode": next(mode_fields, ""),
    }


def _description(agent: Streaming, prefix: str) -> dict[str, object]:
    """What the templates say about the agent."""
    takes, gives = columns_of(agent)
    return {
        "type": _plain(agent.settings.type),
        "role": agent.settings.role,
        "ticks": agent.tick + 1,
        "dt": f"{agent.context.dt:g}",
        "takes": list(map(_plain, takes)),
        "gives": list(map(_plain, gives)),
        "searches": any(isinstance(block, Restructuring) for block in nested(agent.loop)),
        "limits": _limits(agent),
        "modes": [mode.upper() for mode in MODES],
        "name": prefix,
        "Name": prefix[0].upper() + prefix[1:],
        "NAME": prefix.upper(),
    }


def _self_test(agent: Streaming) -> dict[str, object]:
    rows, expected = vectors_of(agent)
    return {
        "vectors": len(rows),
        "tolerance": TOLERANCE,
        "rows": _listed(rows, indent=4),
        "expected": _listed(expected, indent=4),
    }


def write_package(
    agent: Streaming, folder: Path, version: str, prefix: str = "agent", fmu: bool = False
) -> PackageSummary:
    """Write an export's files, and return what its summary says. Every public name in the C begins with `prefix`."""
    agent = with_fixed_structure(agent)
    device = device_of(agent)
    trace_gaps_alike(agent.loop.state.agents, device.loop.agents)
    code = _code(agent, device, prefix)
    content = dict(code) | _description(agent, prefix) | _self_test(agent)
    content |= {"version": version, "fmu": fmu}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("simkit.tools.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )

    def render(name: str) -> None:
        (folder / name).write_text(templates.get_template(f"{name}.jinja").render(content), encoding="ascii")

    for name in ("agent.h", "agent.c", "main.c", "selftest.c"):
        render(name)
    is_tested, code_size = try_out(folder)
    content |= {"tested": is_tested, "code": code_size}
    render("README.md")
    takes, gives = columns_of(agent)
    if fmu:
        setpoints = device.loop.chunk.setpoints[0, device.controlled].tolist() if device.controlled.size else []
        write_fmu(agent, folder, templates, content, (takes, gives), setpoints)
    return {
        "ram_bytes": code["ram"],
        "code": code_size,
        "self_tested": is_tested,
        "limits": _limits(agent),
        "values": takes,
        "results": gives,
    }
