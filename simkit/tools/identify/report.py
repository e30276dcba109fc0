"""The report of an identification."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.methods.process import Process
from simkit.reports.canvas import COLOURS, FAINT, INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import draw_thinned, legend, panels, short
from simkit.reports.time_axis import label_time, time_unit
from simkit.studies.evaluation import wording
from simkit.tools.identify.description import free_run
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.model import PlantModel
from simkit.tools.identify.settings_report import closed_loop_responses, settings_listings
from simkit.tools.loops.samples import runs_of
from simkit.tools.loops.stretches import Kind

MOST_SIGNALS, MOST_PATHS, MOST_SHADED = 3, 6, 300
_TITLES = {
    "gain": "gain",
    "dead_time": "dead time",
    "lag": "lag",
    "second_lag": "second lag",
    "damping": "damping",
    "lead": "lead",
}
_LOOKS: dict[str, Any] = {
    "log": {"color": FAINT, "linewidth": 0.8},
    "set point": {"color": INK, "linewidth": 0.8, "linestyle": "--"},
    "model": {"color": COLOURS[0]},
    "real samples": {"color": INK, "marker": ".", "markersize": 3, "linestyle": ""},
}
_SHADES = {Kind.MANUAL: COLOURS[2], Kind.SATURATED: COLOURS[4], Kind.FROZEN: COLOURS[3], Kind.SHUTDOWN: COLOURS[1]}


def _modelled(identified: IdentifiedLog) -> dict[str, Floats]:
    """The free run of each output that has a path which can be told."""
    return {name: free_run(identified, name) for name in list(identified.model.determined())[:MOST_SIGNALS]}


def _against_log(summary: dict[str, Any], identified: IdentifiedLog) -> list[Axes]:
    log, runs, shown = identified.log, _modelled(identified), dict[str, Any]()
    outputs, inputs = list(log.outputs)[:MOST_SIGNALS], list(log.inputs)[:MOST_SIGNALS]
    grid = panels(len(outputs) + len(inputs), height=2.0 if len(outputs + inputs) < 4 else 1.6, sharex=True)
    for axes, name in zip(grid, outputs):
        loop, signal = log.loop_of(log.in_service.get(name, inputs[0]), name), log.outputs[name].signal
        lines = {
            "log": np.where(log.present, signal.filled, np.nan),
            "set point": loop.setpoint,
            "model": runs.get(name),
        }
        if name in summary["real_samples"]:
            lines["real samples"] = np.where(signal.samples.real, signal.filled, np.nan)
        for label, line in lines.items():
            if line is not None:
                draw_thinned(axes, line, **shown.setdefault(label, _LOOKS[label]))
        for kind, colour in _SHADES.items():
            spans = runs_of((loop.kinds == kind) & log.present)[: MOST_SHADED * (loop.closed or kind != Kind.MANUAL)]
            if spans:
                place = axes.get_xaxis_transform()
                axes.broken_barh(
                    [(own.start, own.stop - own.start) for own in spans],
                    (0, 1),
                    transform=place,
                    color=colour,
                    alpha=0.15,
                    linewidth=0,
                )
                shown[kind.name.lower()] = {"color": colour, "alpha": 0.3, "linewidth": 8}
        axes.set_title(f"output {short(name)}")
    for axes, name in zip(grid[len(outputs) :], inputs):
        draw_thinned(axes, np.where(log.present, log.inputs[name].filled, np.nan), **_LOOKS["log"])
        axes.set_title(f"input {short(name)}")
    label_time(grid[-1], TimeBase.of(summary))
    legend(grid[0], list(shown.items()))
    return grid


def _paths(model: PlantModel) -> list[tuple[str, list[Process]]]:
    """Each with its title. The best fit is the first, and the draws follow."""
    return [
        (f"{short(name, 14)} → {short(output, 14)}", [path, *(own[name] for own in model.outputs[output].draws)])
        for output, paths in model.determined().items()
        for name, path in paths.items()
    ][:MOST_PATHS]


def _banded(axes: Axes, x: Floats, lines: Any, **labels: str) -> None:
    axes.fill_between(x, *np.quantile(lines, [0.025, 0.975], axis=0), color=COLOURS[0], alpha=0.25, linewidth=0)
    axes.plot(x, lines[0], color=COLOURS[0])
    axes.set(**labels)


def _in_pairs(count: int) -> list[Axes]:
    grid = panels(-(-count // 2), min(count, 2), 2.1, top=0.3) if count else []
    for axes in grid[count:]:
        axes.remove()
    return grid[:count]


def _steps(summary: dict[str, Any], model: PlantModel) -> list[Axes]:
    grid, step = _in_pairs(len(paths := _paths(model))), np.arange(201) > 0
    for axes, (title, processes) in zip(grid, paths):
        dt = (processes[0].response_time + model.dt) / 40
        lines = [Process(own.sections, max(own.dead_time, 0)).run(1.0 * step, dt)[1:] for own in processes]
        _banded(axes, dt * np.arange(200), lines, title=title, xlabel=f"time ({time_unit(summary)})")
    return grid


def _bode(summary: dict[str, Any], model: PlantModel) -> list[Axes]:
    grid = _in_pairs(2 * len(paths := _paths(model)[:2]))
    for size, phase, (title, processes) in zip(grid[::2], grid[1::2], paths):
        slow, sign = processes[0].response_time / model.dt + 1, np.sign(processes[0].figures["gain"])
        x = np.geomspace(0.03 / slow, min(math.pi, 100 / slow, 6 * model.dt / max(processes[0].dead_time, 1e-12)), 150)
        values, xlabel = (
            sign * np.array([own.frequency_response(x, model.dt) for own in processes]),
            f"frequency (rad/{time_unit(summary)})",
        )
        _banded(size, x / model.dt, np.abs(values), title=f"{title}: gain", xlabel=xlabel, xscale="log", yscale="log")
        _banded(
            phase,
            x / model.dt,
            np.degrees(np.unwrap(np.angle(values))),
            title=f"{title}: phase (°)",
            xlabel=xlabel,
            xscale="log",
        )
        for axis in (size.xaxis, size.yaxis, phase.xaxis):
            logarithmic(axis)
    return grid


def _gains(summary: dict[str, Any]) -> list[Axes]:
    curved = [
        (output, name, own["gain_by_input"])
        for output, paths in summary["paths"].items()
        for name, own in paths.items()
        if "gain_by_input" in own
    ]
    for axes, (output, name, points) in zip(grid := _in_pairs(len(curved[:MOST_PATHS])), curved):
        at, (mean, low, high) = (
            [own["input"] for own in points],
            np.transpose([list(own["gain"].values()) for own in points]),
        )
        axes.errorbar(at, mean, [mean - low, high - mean], color=COLOURS[0], marker="o")
        axes.set(title=f"gain on {short(output)}", xlabel=short(name))
    return grid


def _residuals(summary: dict[str, Any], identified: IdentifiedLog) -> list[Axes]:
    runs = _modelled(identified)
    for axes, (name, run) in zip(
        grid := panels(len(runs), height=1.7, top=0.3, sharex=True) if runs else [], runs.items()
    ):
        used = identified.estimated[name].used
        errors = np.where(used, identified.log.outputs[name].signal.filled - run, np.nan)
        draw_thinned(axes, errors, color=COLOURS[0], linewidth=0.7, marker="." if used.mean() < 0.5 else "")
        axes.set_title(f"{short(name)}: log less model")
        label_time(axes, TimeBase.of(summary), axes is grid[-1])
    return grid


def _listings(summary: dict[str, Any]) -> list[Listing]:
    told = {
        f"{name} → {output}": path
        for output, own in summary["paths"].items()
        for name, path in own.items()
        if path["determined"]
    }
    keys = [key for key in _TITLES if any(key in path for path in told.values())]
    rows = [
        [name, path["grade"], *(wording.with_interval(path.get(key)) for key in keys)] for name, path in told.items()
    ]
    caption = f"With 95% intervals. The unit of time is the {time_unit(summary, spelt=True)}."
    listings = [Listing("Paths", ["path", "grade", *map(_TITLES.__getitem__, keys)], rows, caption)]
    for name, own in summary["models"].items():
        rows = [
            [form + " (chosen)" * (form == own["structure"]), f"{error:.1%}"]
            for form, error in own["held_out_errors"].items()
        ]
        caption = (
            "Those that the log does not rule out. The error is on rows that were not fitted, with the noise "
            "made white, "
            f"over the output's deviation. What is left is noise of {own['noise_sd']:.3g}, and a drift of "
            f"{own['drift_sd']:.2g} in a tick."
        )
        listings += [Listing(f"Models of {name}", ["dead time and", "error"], rows, caption)] * (own["grade"] != "poor")
    return [listing for listing in listings if listing.rows]


def identification_page(summary: dict[str, Any], identified: IdentifiedLog) -> Page:
    model = identified.model
    pictures = [
        Picture(
            "free_run",
            "The log",
            (
                "Any model is run on the inputs alone, so it does not follow the loads. Shaded stretches are "
                "left out, but for manual ones."
            ),
            lambda: _against_log(summary, identified),
        ),
        Picture(
            "responses",
            "Running and proposed settings",
            "On the linear model: a step of 1 in the set point, and then one in a load at the input.",
            lambda: closed_loop_responses(summary, identified.loops),
        ),
        Picture("gains", "Gain by operating point", "With 95% intervals.", lambda: _gains(summary)),
        Picture("steps", "Step responses", "To a rise of 1, with 95% bands.", lambda: _steps(summary, model)),
        Picture(
            "bode",
            "Bode plots",
            "With 95% bands. A path whose gain is negative is drawn with its sign turned.",
            lambda: _bode(summary, model),
        ),
        Picture(
            "residuals",
            "What is left over",
            "Noise and slow drift are expected. A shape that repeats at each move of an input is not.",
            lambda: _residuals(summary, identified),
        ),
    ]
    return Page(pictures, settings_listings(summary), _listings(summary))
