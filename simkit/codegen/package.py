"""The files of an export: the agent, an example, a self-test with vectors from the Python agent, and a page."""

import copy
import re
import shutil
import subprocess
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from simkit.codegen.device import control_tick, detect_tick, device_of, forecast_tick
from simkit.codegen.functions import translated
from simkit.codegen.values import FLOAT, STORED, Memory, View, constant, literal
from simkit.compiling.blocks import nested
from simkit.compiling.fields import Floats
from simkit.config.errors import InputError
from simkit.forecasters.auto.restructuring import Restructuring

_FORGETTING = ("exponential_forgetting", "partial_forgetting", "directional_forgetting", "variable_forgetting")
_CONTROLLERS = ("pid", "lqg", "pole_placement", "minimum_variance", "predictive", "adaptive_pid")
EXPORTED = (
    *_FORGETTING,
    "random_walk",
    "nlms",
    "auto",
    "kalman",
    "q_cover",
    "ekf",
    "ukf",
    *_CONTROLLERS,
    "change_detector",
    "cusum",
)
VECTORS = 200  # ticks
_TICKS = {"forecaster": forecast_tick, "controller": control_tick, "detector": detect_tick}
_ARM = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")


def check_exportable(agent: Any) -> None:
    for settings in filter(None, [agent.settings, vars(agent.settings).get("estimator")]):
        if settings.type not in EXPORTED or not agent.compiled:
            raise InputError(f"{settings.type} cannot be written as C; export one of {', '.join(EXPORTED)}.")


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
        setpoints = [f"the set point of {name}" for name in context.targets]
        return [*context.targets, *setpoints, *context.inputs[len(context.moved) :]], list(context.moved)
    kinds = "its kind: 0 offset, 1 noise, 2 dynamics, 3 gain, 4 stuck"
    fields = ["the tick at which the newest change began", "the tick of its alarm", kinds, "its input, from 1"]
    return list(context.signals), [
        "1 for an alarm at this tick, else 0",
        *fields,
        "the value before",
        "the value after",
    ]


def python_step(agent: Any, row: Floats) -> list[float]:
    """What `agent_step` does."""
    context, role, p = agent.context, agent.settings.role, len(agent.context.targets)
    if role == "controller":
        names = context.targets + context.inputs[len(context.moved) :]
        agent.act(dict(zip(names, np.delete(row, slice(p, 2 * p)))), row[p : 2 * p])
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
    twin = copy.deepcopy(agent)
    twin.loop.handle_events()
    for block in nested(twin.loop):
        if isinstance(block, Restructuring):
            block.state.review[0] = 2**62
    return twin


def _vectors(agent: Any) -> tuple[Floats, Floats]:
    """Readings like the newest, a few of them lost, and what the Python agent makes of them."""
    random, recent, context = (
        np.random.default_rng(0),
        np.ma.masked_invalid(agent.loop.state.history.values),
        agent.context,
    )
    centre, spread, p = recent.mean(axis=0).filled(0.0), recent.std(axis=0).filled(0.0), len(context.targets)
    rows = centre + np.where(spread > 0, spread, 0.1) * random.normal(size=(VECTORS, centre.size))
    rows[1:][random.random((VECTORS - 1, centre.size)) < 0.03] = np.nan
    if agent.settings.role == "controller":
        rows = np.hstack([rows[:, :p], np.tile(centre[:p], (VECTORS, 1)), rows[:, p + len(context.moved) :]])
    twin = copy.deepcopy(agent)
    return rows, np.array([python_step(twin, row) for row in rows], dtype=float)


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


def _code_size(folder: Path) -> str:
    """Measured, if a compiler is at hand."""
    for prefix, options, target in (("arm-none-eabi-", _ARM, "a Cortex-M4"), ("", (), "this computer")):
        if (compiler := shutil.which(f"{prefix}gcc")) and (size := shutil.which(f"{prefix}size")):
            built = subprocess.run(
                [compiler, *options, "-std=c99", "-Os", "-c", "agent.c"], cwd=folder, capture_output=True, check=False
            )
            if built.returncode == 0:
                listing = subprocess.run(
                    [size, "agent.o"], cwd=folder, capture_output=True, text=True, check=True
                ).stdout
                (folder / "agent.o").unlink()
                return f"{int(listing.split()[6]):,} bytes for {target}, with `-Os` and without the maths library"
    return "not measured, since no C compiler was found; build `agent.c` with `-Os -c`, and run `size`"


def write_package(agent: Any, folder: Path, version: str) -> dict[str, Any]:
    """Returns the sizes."""
    agent, memory, (takes, gives) = with_fixed_structure(agent), Memory(), columns_of(agent)
    pointers = [View(name, FLOAT, (constant(len(own)),), (1,)) for name, own in (("values", takes), ("results", gives))]
    functions, call = translated(_TICKS[agent.settings.role], [memory.place(device_of(agent)), *pointers], memory)
    used = set(re.findall(r"agent->(\w+)", functions))
    fields = sorted(
        (_field(name, array) for name, array in memory.arrays.items() if name in used),
        key=lambda own: own["type"] == "int32_t",
    )
    ram = -(-sum(own["size"] * (4 if own["type"] == "int32_t" else 8) for own in fields) // 8) * 8
    rows, expected = _vectors(agent)
    content = {
        "type": agent.settings.type,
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
        "call": call.replace("values", "given"),
        "ram": ram,
        "vectors": VECTORS,
        "rows": _listed(rows, 4),
        "expected": _listed(expected, 4),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("simkit.codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    for name in ("agent.h", "agent.c", "main.c", "selftest.c", "README.md"):
        content["code"] = _code_size(folder) if name == "README.md" else ""
        (folder / name).write_text(templates.get_template(f"{name}.jinja").render(content), encoding="ascii")
    return {"ram_bytes": ram, "code": content["code"], "values": takes, "results": gives}
