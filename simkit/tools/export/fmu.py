"""Exported C, wrapped as an FMI 2 co-simulation unit."""

import hashlib
import platform
import re
import shutil
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.streaming import Streaming
from simkit.tools.export.building import build_library

_LIBRARY_ENDINGS = {"win32": ".dll", "darwin": ".dylib"}
_X86 = ("x86_64", "amd64", "x86", "i386", "i586", "i686")
_ALARM = ("alarm", "change_tick", "alarm_tick", "kind", "input", "before", "after")


class Variable(NamedTuple):
    """A variable of the FMU."""

    name: str
    description: str
    is_output: bool = False
    start: float | bool = 0.0
    kind: str = "Real"


_MODE_VARIABLES = [
    Variable("mode", "0 automatic, 1 manual, 2 tracking, 3 safe after a sensor's failure", True, 0, "Integer"),
    Variable("manual", "While it is true, the results are the manual values", False, False, "Boolean"),
    Variable("tracking", "While it is true, the results are the tracking values", False, False, "Boolean"),
]


def _controller_variables(
    agent: Controller, takes: list[str], gives: list[str], setpoints: list[float]
) -> list[Variable]:
    context = agent.context
    disturbances = context.inputs[len(context.moved) :]
    starts = [(name, 0.0) for name in context.targets]
    starts += zip([f"{name}_setpoint" for name in agent.controlled], np.nan_to_num(setpoints).tolist())
    starts += [(name, 0.0) for name in disturbances]
    held = list(zip(context.moved, agent.loop.state.actuator.held.tolist()))

    variables = [Variable(name, text, start=start) for (name, start), text in zip(starts, takes)]
    variables += [Variable(name, text, is_output=True, start=start) for (name, start), text in zip(held, gives)]
    variables += _MODE_VARIABLES
    for mode in ("manual", "tracking"):
        variables += [Variable(f"{name}_{mode}", f"{name} in {mode}", start=start) for name, start in held]
    return variables


def _observer_variables(agent: Streaming, takes: list[str], gives: list[str]) -> list[Variable]:
    """Those of a forecaster or of a detector."""
    context = agent.context
    results = list(_ALARM)
    if isinstance(agent, Agent):
        results = [f"{name}_{part}" for part in ("forecast", "scale", "dof") for name in context.targets]
    variables = [Variable(name, text) for name, text in zip(context.signals, takes)]
    return variables + [Variable(name, text, is_output=True) for name, text in zip(results, gives)]


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f]", " ", text)


def _variables(agent: Streaming, takes: list[str], gives: list[str], setpoints: list[float]) -> list[Variable]:
    """The variables, in the order of their places in fmu.c. A name that is taken gets an underscore."""
    if isinstance(agent, Controller):
        variables = _controller_variables(agent, takes, gives, setpoints)
    else:
        variables = _observer_variables(agent, takes, gives)
    by_name: dict[str, Variable] = {}
    for variable in variables:
        name = _printable(variable.name)
        while name in by_name:
            name += "_"
        by_name[name] = variable._replace(name=name, description=_printable(variable.description))
    return list(by_name.values())


def platform_folder(system: str, machine: str, bits: int) -> str:
    """Return FMI 2's name for the folder of a platform's binaries.

    Names such as `linux64` mean x86. Other processors take FMI 3's platform tuple, such as `aarch64-linux`.
    `system` is as `sys.platform` gives it, and `machine` as `platform.machine()` does.
    """
    machine = machine.lower()
    if machine in _X86:
        return f"{system.removesuffix('32')}{bits}"
    architecture = f"aarch{bits}" if machine.startswith(("arm", "aarch")) else machine
    return f"{architecture}-{'windows' if system == 'win32' else system}"


def write_fmu(
    agent: Streaming,
    folder: Path,
    templates: jinja2.Environment,
    content: dict[str, object],
    columns: tuple[list[str], list[str]],
    setpoints: list[float],
) -> None:
    """Write `agent.fmu` beside the `agent.c` that is in the folder."""
    variables = _variables(agent, *columns, setpoints)
    digest = hashlib.sha256((folder / "agent.c").read_bytes() + repr(variables).encode()).digest()
    content = content | {
        "variables": variables,
        "input_indices": [index for index, variable in enumerate(variables, 1) if not variable.is_output],
        "output_indices": [index for index, variable in enumerate(variables, 1) if variable.is_output],
        "guid": f"{{{uuid.UUID(bytes=digest[:16])}}}",
        "period": repr(float(agent.context.dt)),
    }
    bits = 64 if sys.maxsize > 2**32 else 32
    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "sources")
        sources.mkdir()
        for name in ("agent.h", "agent.c"):
            shutil.copy(folder / name, sources)
        for path in (sources / "fmu.c", sources / "fmu.h", Path(scratch, "modelDescription.xml")):
            path.write_text(templates.get_template(f"{path.name}.jinja").render(content), encoding="utf-8")
        binaries = Path(scratch, "binaries", platform_folder(sys.platform, platform.machine(), bits))
        binaries.mkdir(parents=True)
        build_library(sources, binaries / f"{content['name']}{_LIBRARY_ENDINGS.get(sys.platform, '.so')}")
        Path(shutil.make_archive(str(folder / "agent"), "zip", scratch)).rename(folder / "agent.fmu")
