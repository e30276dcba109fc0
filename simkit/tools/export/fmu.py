"""Exported C, wrapped as an FMI 2 co-simulation unit."""

import hashlib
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

_PLATFORMS = {"win32": ("win", ".dll"), "darwin": ("darwin", ".dylib")}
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


def write_fmu(
    agent: Any,
    folder: Path,
    templates: jinja2.Environment,
    content: dict[str, Any],
    columns: tuple[list[str], list[str]],
    setpoints: list[float],
) -> None:
    """Beside the `agent.c` that is in the folder."""
    variables, (system, ending) = _variables(agent, *columns, setpoints), _PLATFORMS.get(sys.platform, ("linux", ".so"))
    guid = uuid.UUID(bytes=hashlib.sha256((folder / "agent.c").read_bytes() + repr(variables).encode()).digest()[:16])
    content = content | {"variables": variables, "guid": f"{{{guid}}}", "period": repr(float(agent.context.dt))}
    with tempfile.TemporaryDirectory() as scratch:
        sources, binaries = (
            Path(scratch, "sources"),
            Path(scratch, "binaries", f"{system}{64 if sys.maxsize > 2**32 else 32}"),
        )
        for own in (sources, binaries):
            own.mkdir(parents=True)
        for name in ("agent.h", "agent.c"):
            shutil.copy(folder / name, sources)
        for path in (sources / "fmu.c", Path(scratch, "modelDescription.xml")):
            path.write_text(templates.get_template(f"{path.name}.jinja").render(content), encoding="utf-8")
        build_library(sources, binaries / f"{content['name']}{ending}")
        Path(shutil.make_archive(str(folder / "agent"), "zip", scratch)).rename(folder / "agent.fmu")
