"""The running settings of a loop beside those that are proposed, and how each would respond."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import signal

from simkit.agents.controllers.design.pid import Design, in_three_forms
from simkit.compiling.fields import Floats
from simkit.methods.pid_tuning import DERIVATIVE_FILTER
from simkit.methods.process import Process
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Listing, pid_listing
from simkit.reports.style import legend, panels
from simkit.reports.time_axis import time_unit
from simkit.studies.evaluation import wording
from simkit.tools.identify.tuning import LoopModel

MOST_TICKS = 2000  # of a drawn response; a slower loop is drawn at a longer step
SHOWN_FOR = 6.0  # times the sum of the proposed integral time and the dead time


def _responses(process: Process, settings: dict[str, Any], dt: float, ticks: int) -> Floats:
    """(a set-point step and a load step; the output and the input; ticks). Polynomials are in 1/z."""
    plant = np.diff(Process(process.sections, max(process.dead_time, 0)).run(1.0 * (np.arange(ticks + 1) > 0), dt))
    derivative, step = settings["derivative_time"] / dt, np.ones(ticks)
    share, pulse = 1 / (1 + derivative / DERIVATIVE_FILTER), 1.0 * (np.arange(ticks) == 0)
    integral = (1 - pulse) * dt / (settings["integral_time"] or np.inf)
    feedback = settings["gain"] * (
        pulse + integral + derivative * signal.lfilter([share, -share], [1, share - 1], pulse)
    )
    forward = settings["gain"] * (settings.get("setpoint_weight", 1.0) * pulse + integral)
    closed = pulse + np.convolve(plant, feedback)[:ticks]
    with np.errstate(all="ignore"):
        flows = [signal.lfilter(own, closed, step) for own in (forward, pulse)]
        return np.array([[np.convolve(plant, flow)[:ticks], flow - load] for flow, load in zip(flows, (0, 1))])


def closed_loop_responses(summary: dict[str, Any], loops: Sequence[LoopModel]) -> list[Axes]:
    if len(loops) != 1 or "tuning" not in summary:
        return []
    process, settings = loops[0].plants.expected[0], {name.upper(): own for name, own in summary["tuning"].items()}
    span = SHOWN_FOR * (max(own["integral_time"] for own in settings.values()) + process.figures["dead_time"])
    dt = max(summary["dt"], span / MOST_TICKS)
    settings |= {f"{name} PI": own for name, own in summary.get("choices", {}).items() if name in ("calm", "quick")}
    settings |= {"running": summary["controller"]} if summary["controller"] else {}
    grid, looks = (
        panels(2, 2, 1.8, sharex=True),
        {name: {"color": FAINT if name == "running" else colour} for name, colour in zip(settings, COLOURS)},
    )
    for name, own in settings.items():
        lines = _responses(process, own, dt, max(int(span / dt), 20)).transpose(1, 0, 2).reshape(4, -1)
        for axes, line in zip(grid, lines):
            axes.set_autoscaley_on(
                name != "running" or bool(np.abs(lines[0]).max() < 3)
            )  # it may be unstable on the model
            axes.plot(dt * np.arange(line.size), line, color=looks[name]["color"])
            axes.autoscale_view()
    for axes, title in zip(grid, ("output, set-point step", "output, load step", "input", "input")):
        axes.set(title=title, xlabel=f"time ({time_unit(summary)})" * (axes in grid[2:]))
    legend(grid[0], list(looks.items()))
    return grid


def settings_listings(summary: dict[str, Any]) -> list[Listing]:
    settings = {}
    for output, loop in summary["feedback"].items():
        if running := loop["controller"]:
            values = [[running["gain"]], [1 / (running["integral_time"] or np.inf)], [running["derivative_time"]]]
            name = "running" + f" on {output}" * (len(summary["feedback"]) > 1)
            settings[name] = in_three_forms(Design([0], *np.array(values)), [loop["input"]], 1.0)
    proposed = {f"normal {name.upper()}": own for name, own in summary.get("tuning", {}).items()}
    proposed |= {f"{name} PI": own for name, own in summary.get("choices", {}).items() if name in ("calm", "quick")}
    margins = [
        [name, *(wording.figure(value, digits=3) for value in own["margins"].values())]
        for name, own in proposed.items()
    ]
    header = ["PID", "peak sensitivity", "gain margin", "phase margin (°)", f"delay margin ({time_unit(summary)})"]
    typed = {form.upper(): own for form, own in summary.get("settings", {}).items()}
    typed |= {
        f"{name} PI": own["settings"]
        for name, own in summary.get("choices", {}).items()
        if name != "normal" and own.get("settings")
    }
    fields = [*next(iter(typed.values()))["values"]] if typed else []
    rows = [
        [name, *(f"{value:g}" for value in own["values"].values()), f"{own['max_sensitivity']:.2f}"]
        for name, own in typed.items()
    ]
    system = summary.get("system", {"title": "", "setup": ""})
    listings = [
        Listing(f"To type into {system['title']}", ["", *fields, "peak sensitivity"], rows, system["setup"]),
        pid_listing(settings | proposed, time_unit(summary)),
        Listing("Margins", header, margins, "On the best fit, at its operating point."),
    ]
    return [own for own in listings if own.rows]
