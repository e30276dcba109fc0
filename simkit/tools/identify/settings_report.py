"""The running settings of a loop beside those that are proposed, and how each would respond."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from simkit.agents.controllers.design.pid import Design, in_three_forms
from simkit.compiling.fields import Floats
from simkit.methods.filtering import lfilter
from simkit.methods.pid_tuning import DERIVATIVE_FILTER
from simkit.methods.process import Process
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Listing, pid_listing
from simkit.reports.style import Look, legend, panels
from simkit.reports.time_axis import time_unit
from simkit.studies.evaluation import wording
from simkit.tools.identify.summary import IdentifySummary, MultiloopTuning, PidSettings, Tuning, single_loop_tunings
from simkit.tools.identify.tuning import LoopModel

MOST_TICKS = 2000  # of a drawn response; a slower loop is drawn at a longer step
SHOWN_FOR = 6.0  # times the sum of the proposed integral time and the dead time


def _step_responses(process: Process, settings: PidSettings, dt: float, ticks: int) -> Floats:
    """Return (4, ticks): the output after a step of the set point and after one of the load, and then the input."""
    step = np.ones(ticks)
    pulse = np.append(1.0, np.zeros(ticks - 1))
    linear = Process(process.sections, max(process.dead_time, 0))
    plant = np.diff(linear.run(np.append(0.0, step), dt))  # each of these is an impulse response

    derivative_ticks = settings["derivative_time"] / dt
    share = 1 / (1 + derivative_ticks / DERIVATIVE_FILTER)
    derivative = derivative_ticks * lfilter([share, -share], [1, share - 1], pulse)
    integral = (1 - pulse) * dt / (settings["integral_time"] or np.inf)
    feedback = settings["gain"] * (pulse + integral + derivative)
    forward = settings["gain"] * (settings.get("setpoint_weight", 1.0) * pulse + integral)
    return_difference = pulse + np.convolve(plant, feedback)[:ticks]
    with np.errstate(all="ignore"):
        after_setpoint = lfilter(forward, return_difference, step)
        after_load = lfilter(pulse, return_difference, step)
        outputs = [np.convolve(plant, flow)[:ticks] for flow in (after_setpoint, after_load)]
    return np.array([*outputs, after_setpoint, after_load - 1])


def _other_speeds(summary: IdentifySummary) -> dict[str, Tuning]:
    choices = summary.get("choices", {})
    return {f"{speed} PI": choices[speed] for speed in ("calm", "quick") if speed in choices}


def closed_loop_responses(summary: IdentifySummary, loops: Sequence[LoopModel]) -> list[Axes]:
    """Draw how the proposed and the running settings of one loop answer a set point and a load."""
    if len(loops) != 1 or "tuning" not in summary:
        return []
    process = loops[0].plants.expected[0]
    compared: dict[str, PidSettings] = {form.upper(): tuning for form, tuning in single_loop_tunings(summary).items()}
    longest_integral_time = max(settings["integral_time"] or 0.0 for settings in compared.values())
    shown_time = SHOWN_FOR * (
        max(longest_integral_time, process.figures.get("period", 0)) + process.figures["dead_time"]
    )
    dt = max(summary["dt"], shown_time / MOST_TICKS)
    compared |= _other_speeds(summary)
    if summary["controller"]:
        compared["running"] = summary["controller"]

    grid = panels(2, 2, 1.8, sharex=True)
    looks = {name: Look(color=FAINT if name == "running" else colour) for name, colour in zip(compared, COLOURS)}
    for name, settings in compared.items():
        lines = _step_responses(process, settings, dt, max(int(shown_time / dt), 20))
        stays_in_view = name != "running" or bool(np.abs(lines[0]).max() < 3)  # it may be unstable on the model
        for axes, line in zip(grid, lines):
            axes.set_autoscaley_on(stays_in_view)
            axes.plot(dt * np.arange(line.size), line, color=looks[name]["color"])
            axes.autoscale_view()
    for axes, title in zip(grid, ("output, set-point step", "output, load step", "input", "input")):
        axes.set_title(title)
    for axes in grid[2:]:
        axes.set_xlabel(f"time ({time_unit(summary)})")
    legend(grid[0], list(looks.items()))
    return grid


def _running_in_three_forms(summary: IdentifySummary) -> dict[str, Mapping[str, object]]:
    found: dict[str, Mapping[str, object]] = {}
    for output, loop in summary["feedback"].items():
        if running := loop["controller"]:
            design = Design(
                inputs=[0],
                gains=np.array([running["gain"]]),
                resets=np.array([1 / (running["integral_time"] or np.inf)]),
                derivatives=np.array([running["derivative_time"]]),
            )
            name = f"running on {output}" if len(summary["feedback"]) > 1 else "running"
            found[name] = in_three_forms(design, [loop["input"]], 1.0)
    return found


def _typed_listing(summary: IdentifySummary) -> Listing:
    typed = {form.upper(): settings for form, settings in summary.get("settings", {}).items()}
    for speed, choice in summary.get("choices", {}).items():
        if speed != "normal" and (for_system := choice.get("settings")):
            typed[f"{speed} PI"] = for_system
    if not typed:
        return Listing("", [], [])
    fields = next(iter(typed.values()))["values"]
    rows = [
        [name, *(f"{value:g}" for value in settings["values"].values()), f"{settings['max_sensitivity']:.2f}"]
        for name, settings in typed.items()
    ]
    system = summary["system"]
    return Listing(f"To type into {system['title']}", ["", *fields, "peak sensitivity"], rows, system["setup"])


def _margins_listing(summary: IdentifySummary, proposed: Mapping[str, Tuning | MultiloopTuning]) -> Listing:
    margins = {"running": summary["present_margins"]} if "present_margins" in summary else {}
    margins |= {name: settings["margins"] for name, settings in proposed.items()}
    rows = [[name, *(wording.figure(value, digits=3) for value in found.values())] for name, found in margins.items()]
    header = ["PID", "peak sensitivity", "gain margin", "phase margin (°)", f"delay margin ({time_unit(summary)})"]
    return Listing("Margins", header, rows, "On the best fit, at its operating point.")


def _band_scale(summary: IdentifySummary) -> float | None:
    """Return the input's range over the output's span. An input with no stated range is taken to be in per cent."""
    scales = summary["scales"]
    if not scales["span"]:
        return None
    return float(np.ptp(scales["output_range"] or (0, 100)) / np.ptp(scales["span"]))


def settings_listings(summary: IdentifySummary) -> list[Listing]:
    """Return the tables of the settings to type in, of the running and the proposed ones, and of their margins."""
    proposed = {f"normal {form.upper()}": settings for form, settings in summary.get("tuning", {}).items()}
    proposed |= _other_speeds(summary)
    listings = [
        _typed_listing(summary),
        pid_listing({**_running_in_three_forms(summary), **proposed}, time_unit(summary), _band_scale(summary)),
        _margins_listing(summary, proposed),
    ]
    return [listing for listing in listings if listing.rows]
