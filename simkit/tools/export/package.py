"""The files of an export: the agent, an example, a self-test with vectors from the Python agent, and a page."""

import re
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from simkit.agents.forecasters.auto.restructuring import Restructuring
from simkit.agents.user.compiled_block import CompiledBlock
from simkit.compiling.blocks import nested
from simkit.core.config.errors import InputError
from simkit.interfaces.modes import MODES
from simkit.interfaces.python_parts import PythonPart
from simkit.tools.export.building import try_out
from simkit.tools.export.device import control_tick, detect_tick, device_of, forecast_tick, set_mode, trace_gaps_alike
from simkit.tools.export.fmu import write_fmu
from simkit.tools.export.functions import translated
from simkit.tools.export.values import FLOAT, INT, STORED, Memory, Number, View, constant, literal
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


def _check_user_classes(agent: Any) -> None:
    if not agent.compiled:
        raise InputError(
            f"{agent.settings.type} runs plain Python, which cannot be written as C; export a regression or a "
            "controller that has the decorator `simkit.compiled`."
        )
    for block in nested(agent.loop):
        if isinstance(block, CompiledBlock) and not block.program.loops:
            name = block.program.user_class.__name__
            raise InputError(f"{name} cannot be written as C: {block.program.obstacle}; write that in plain loops.")


def check_exportable(agent: Any) -> None:
    _check_user_classes(agent)
    parts = [agent.settings, *(loop.controller for loop in vars(agent.settings).get("loops", {}).values())]
    for settings in filter(None, [*parts, *(vars(own).get("estimator") for own in parts)]):
        if not isinstance(settings, str | PythonPart) and settings.type not in EXPORTED:
            raise InputError(f"{settings.type} cannot be written as C; export one of {', '.join(EXPORTED)}.")
        if not isinstance(settings, str) and settings.type == "mean_learner" and not settings.adapt:
            raise InputError(
                "mean_learner cannot be written as C with `adapt: false`; export q_cover, or let it adapt."
            )


def _plain(name: str) -> str:
    """A user's name as it can stand in a comment or on a page."""
    return re.sub(r"[^A-Za-z0-9 _.,()%+=:-]", "_", name)[:60]


def columns_of(agent: Any) -> tuple[list[str], list[str]]:
    """What a step takes, and what it gives."""
    context, role = agent.context, agent.settings.role
    if role == "forecaster":
        parts = ("the next mean of", "the scale of the Student t of", "the degrees of freedom for")
        return list(context.signals), [f"{part} {name}" for part in parts for name in context.targets]
    if role == "controller":
        setpoints = [f"the set point of {name}" for name in agent.controlled]
        return [*context.targets, *setpoints, *context.inputs[len(context.moved) :]], list(context.moved)
    kinds = "its kind: 0 offset, 1 noise, 2 dynamics, 3 gain, 4 stuck"
    fields = ["the tick at which the newest change began", "the tick of its alarm", kinds, "its input, from 1"]
    return list(context.signals), [
        "1 for an alarm at this tick, else 0",
        *fields,
        "the value before",
        "the value after",
    ]


def _listed(values: np.ndarray, indent: int) -> str:
    return textwrap.fill(
        ", ".join(map(literal, values.ravel().tolist())),
        116,
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )


def _field(name: str, array: np.ndarray) -> dict[str, Any]:
    """An array begins as a table, less the run of one value at its end."""
    values = array.ravel() if array.size else np.zeros(1, array.dtype)
    listed = (
        int(np.flatnonzero((values != values[-1]) & ~(np.isnan(values) & np.isnan(values[-1]))).max(initial=-1)) + 1
    )
    shape = " x ".join(map(str, array.shape)) * (array.ndim > 1)
    return {
        "name": name,
        "type": STORED[array.dtype.kind],
        "size": values.size,
        "shape": shape,
        "listed": listed,
        "table": _listed(values[:listed], 12),
        "rest": literal(values[-1].item()),
    }


def _limits(agent: Any) -> list[str]:
    """Those of a controller's inputs, in words."""
    sentences = []
    for name, low, high, rate in zip(agent.context.moved, *agent.actuators[:3]) if hasattr(agent, "actuators") else ():
        bounds = [
            f"{word} {value:.10g}" for word, value in (("at least", low), ("at most", high)) if np.isfinite(value)
        ]
        bounds += [f"moved by at most {rate:.10g} in a step"] * bool(np.isfinite(rate))
        sentences.append(f"{_plain(name)} " + (f"is {', '.join(bounds)}." if bounds else "has no limits."))
    return sentences


def write_package(agent: Any, folder: Path, version: str, prefix: str = "agent", fmu: bool = False) -> dict[str, Any]:
    """Returns what the summary says of it. Every public name in the C begins with the `prefix`."""
    agent, memory, (takes, gives) = with_fixed_structure(agent), Memory(), columns_of(agent)
    device = device_of(agent)
    trace_gaps_alike(agent.loop.state.agents, device.loop.agents)
    pointers = [View(name, FLOAT, (constant(len(own)),), (1,)) for name, own in (("given", takes), ("results", gives))]
    placed, inputs = memory.place(device), View("given", FLOAT, (constant(len(gives)),), (1,))
    wanted: dict[str, Any] = {f"{prefix}_step": (_TICKS[agent.settings.role], [placed, *pointers])}
    if agent.settings.role == "controller":
        wanted[f"{prefix}_operate"] = set_mode, [placed, Number("mode", INT), inputs]
    functions, calls = translated(wanted, memory)
    used = set(re.findall(r"agent->(\w+)", functions))
    fields = sorted(
        (_field(name, array) for name, array in memory.arrays.items() if name in used),
        key=lambda own: own["type"] == "int32_t",
    )
    ram = -(-sum(own["size"] * (4 if own["type"] == "int32_t" else 8) for own in fields) // 8) * 8
    rows, expected = vectors_of(agent)
    content = {
        "type": _plain(agent.settings.type),
        "role": agent.settings.role,
        "version": version,
        "ticks": agent.tick + 1,
        "dt": f"{agent.context.dt:g}",
        "takes": list(map(_plain, takes)),
        "gives": list(map(_plain, gives)),
        "searches": any(isinstance(block, Restructuring) for block in nested(agent.loop)),
        "ahead": "ahead" in used and bool(agent.context.inputs),
        "fields": fields,
        "functions": functions,
        "calls": {name.removeprefix(f"{prefix}_"): call for name, call in calls.items()},
        "name": prefix,
        "Name": prefix[0].upper() + prefix[1:],
        "NAME": prefix.upper(),
        "limits": _limits(agent),
        "modes": [mode.upper() for mode in MODES],
        "mode": next((name for name in memory.arrays if name.endswith("journal_current") and "law" not in name), ""),
        "ram": ram,
        "vectors": len(rows),
        "tolerance": TOLERANCE,
        "rows": _listed(rows, 4),
        "expected": _listed(expected, 4),
    }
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
    content["tested"], content["code"] = try_out(folder)
    content["fmu"] = fmu
    render("README.md")
    if fmu:
        setpoints = device.loop.chunk.setpoints[0, device.controlled].tolist() if device.controlled.size else []
        write_fmu(agent, folder, templates, content, (takes, gives), setpoints)
    found = {"ram_bytes": ram, "code": content["code"], "self_tested": content["tested"], "limits": content["limits"]}
    return found | {"values": takes, "results": gives}
