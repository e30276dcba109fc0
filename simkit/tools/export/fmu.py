"""Exported C, wrapped as an FMI 2 co-simulation unit."""

import hashlib
import platform
import re
import shutil
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from simkit.tools.export.building import build_library

_LIBRARY_ENDINGS = {"win32": ".dll", "darwin": ".dylib"}
_X86 = ("x86_64", "amd64", "x86", "i386", "i586", "i686")
_ALARM = ("alarm", "change_tick", "alarm_tick", "kind", "input", "before", "after")


class Variable(NamedTuple):
    name: str
    description: str
    is_output: bool = False
    start: Any = 0.0
    kind: str = "Real"


def _variables(agent: Any, takes: list[str], gives: list[str], setpoints: list[float]) -> list[Variable]:
    """In the order of their places in fmu.c. A name that is taken gets an underscore."""
    context, role, extra = agent.context, agent.settings.role, []
    names, starts, held = list(context.signals), np.zeros(len(takes)), np.zeros(len(gives))
    results = (
        [f"{name}_{part}" for part in ("forecast", "scale", "dof") for name in context.targets]
        if role == "forecaster"
        else list(_ALARM)
    )
    if role == "controller":
        results, held = list(context.moved), agent.loop.state.actuator.held
        names = [*context.targets, *(f"{name}_setpoint" for name in agent.controlled), *context.inputs[len(results) :]]
        starts[len(context.targets) :][: len(setpoints)] = np.nan_to_num(setpoints)
        extra = [
            Variable("mode", "0 automatic, 1 manual, 2 tracking, 3 safe after a sensor's failure", True, 0, "Integer"),
            Variable("manual", "While it is true, the results are the manual values", False, False, "Boolean"),
            Variable("tracking", "While it is true, the results are the tracking values", False, False, "Boolean"),
            *(
                Variable(f"{name}_{mode}", f"{name} in {mode}", False, start)
                for mode in ("manual", "tracking")
                for name, start in zip(results, held.tolist())
            ),
        ]
    found, taken = [], set[str]()
    for own in (
        *map(Variable, names, takes, [False] * len(takes), starts.tolist()),
        *map(Variable, results, gives, [True] * len(gives), held.tolist()),
        *extra,
    ):
        name, description = (re.sub(r"[\x00-\x1f]", " ", text) for text in own[:2])
        while name in taken:
            name += "_"
        taken.add(name)
        found.append(own._replace(name=name, description=description))
    return found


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
    agent: Any,
    folder: Path,
    templates: jinja2.Environment,
    content: dict[str, Any],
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
        build_library(sources, binaries / (content["name"] + _LIBRARY_ENDINGS.get(sys.platform, ".so")))
        Path(shutil.make_archive(str(folder / "agent"), "zip", scratch)).rename(folder / "agent.fmu")
