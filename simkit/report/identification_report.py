"""The report of an identification."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import signal

from simkit.compiling.fields import Floats
from simkit.config.timebase import TimeBase
from simkit.evaluation import wording
from simkit.evaluation.thinning import thinned
from simkit.identification.model import PlantModel, figures_of
from simkit.report.common_figures import logarithmic
from simkit.report.page import Listing, Picture, pid_listing, write_page
from simkit.report.style import COLOURS, FAINT, legend, panels, short
from simkit.report.time_axis import label_time

MOST_SIGNALS, DRAWN = 3, 60
_TITLES = {
    "gain": "gain",
    "dead_time": "dead time",
    "lag": "lag",
    "second_lag": "second lag",
    "damping": "damping",
    "lead": "lead",
}


def draw_thinned(axes: Axes, values: Floats, **look: Any) -> None:
    kept = thinned(values, -(-values.size // 1500))
    axes.plot(kept, values[kept], **look)


def _against_log(summary: dict[str, Any], outputs: Floats, inputs: Floats, runs: Floats) -> list[Axes]:
    targets, names = list(summary["paths"])[:MOST_SIGNALS], list(next(iter(summary["paths"].values())))[:MOST_SIGNALS]
    grid = panels(len(targets) + len(names), height=1.7, sharex=True)
    looks: list[Any] = [{"color": FAINT, "linewidth": 0.8}, {"color": COLOURS[0]}]
    for axes, name, *lines in zip(grid, targets, outputs.T, runs.T):
        for line, look in zip(lines, looks):
            draw_thinned(axes, line, **look)
        axes.set_title(f"output {short(name)}")
    for axes, name, line in zip(grid[len(targets) :], names, inputs.T):
        draw_thinned(axes, line, **looks[0])
        axes.set_title(f"input {short(name)}")
    label_time(grid[-1], TimeBase.of(summary))
    legend(grid[0], list(zip(("log", "model"), looks)))
    return grid


def _responses(summary: dict[str, Any], model: PlantModel, bode: bool) -> list[Axes]:
    random, time = np.random.default_rng(0), TimeBase.of(summary)
    plants = [model.transfer_paths(), *(model.transfer_paths(random) for _ in range(DRAWN))]
    pairs = [(output, name) for output, own in plants[0].items() for name in own][:6]
    if not pairs:
        return []
    columns = 2 if bode else min(len(pairs), 2)
    grid, unit = (
        panels(len(pairs) if bode else -(-len(pairs) // columns), columns, 2.1, top=0.3),
        "s" if time.timed else "tick" if time.dt == 1 else "unit",
    )
    for place, (output, name) in enumerate(pairs):
        figures, paths = figures_of(plants[0][output][name]), [own[output][name] for own in plants]
        slow = (
            figures["dead_time"]
            + figures.get("lag", 0) / figures.get("damping", 1)
            + figures.get("second_lag", 0)
            + model.dt
        )
        if bode:
            x = np.geomspace(0.03 / slow, min(math.pi / model.dt, 100 / slow, 6 / (figures["dead_time"] + 1e-12)), 150)
            values = np.array(
                [
                    np.polyval(own["numerator"], 1j * x)
                    / np.polyval(own["denominator"], 1j * x)
                    * np.sign(figures["gain"])
                    for own in paths
                ]
            )
            phases = np.degrees(np.unwrap(np.angle(values)) - np.outer([own["dead_time"] for own in paths], x))
            shown = zip(grid[2 * place :], (np.abs(values), phases), ("gain", "phase (°)"))
        else:
            x = np.linspace(0, 5 * slow, 200)
            steps = [
                np.interp(x - own["dead_time"], x, signal.step((own["numerator"], own["denominator"]), T=x)[1], left=0)
                for own in paths
            ]
            shown = zip(grid[place:], [np.array(steps)], ["step"])
        for axes, lines, title in shown:
            axes.fill_between(x, *np.quantile(lines, [0.025, 0.975], axis=0), color=COLOURS[0], alpha=0.25, linewidth=0)
            axes.plot(x, lines[0], color=COLOURS[0])
            axes.set(
                title=f"{short(name, 14)} → {short(output, 14)}: {title}",
                xlabel=f"frequency (rad/{unit})" if bode else f"time ({unit})",
            )
            for axis, logged in ((axes.xaxis, bode), (axes.yaxis, title == "gain")):
                if logged:
                    getattr(axes, f"set_{axis.axis_name}scale")("log")
                    logarithmic(axis)
    for axes in grid[len(pairs) * (1 + bode) :]:
        axes.remove()
    return grid[: len(pairs) * (1 + bode)]


def _residuals(summary: dict[str, Any], errors: Floats) -> list[Axes]:
    shown = [(name, own) for name, own in zip(summary["paths"], errors.T) if name in summary["models"]][:MOST_SIGNALS]
    grid = panels(len(shown), height=1.7, top=0.3, sharex=True) if shown else []
    for axes, (name, own) in zip(grid, shown):
        draw_thinned(axes, own, color=COLOURS[0], linewidth=0.7)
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
    rows = [[name, *(wording.with_interval("rmse", path.get(key)) for key in keys)] for name, path in told.items()]
    listings = [
        Listing(
            "Paths",
            ["path", *map(_TITLES.__getitem__, keys)],
            rows,
            "With 95% intervals. Times are in seconds, or the log's own unit.",
        )
    ]
    for name, own in summary["models"].items():
        rows = [
            [shape + " ✓" * (shape == own["structure"]), f"{error:.1%}"]
            for shape, error in own["held_out_errors"].items()
        ]
        caption = (
            "The free run's error on rows that were not fitted, with slow drift taken out, over the "
            "output's deviation. What is "
            f"left over is noise of {own['noise_sd']:.3g}, and a drift of {own['drift_sd']:.2g} in a tick."
        )
        listings.append(Listing(f"Models tried for {name}", ["dead time and", "error"], rows, caption))
    return [listing for listing in listings if listing.rows]


def write_identification_report(
    summary: dict[str, Any], model: PlantModel, outputs: Floats, inputs: Floats, runs: Floats, folder: Path
) -> None:
    pictures = [
        Picture(
            "free_run",
            "The model against the log",
            "The model is run on the inputs alone, and never sees the output.",
            lambda: _against_log(summary, outputs, inputs, runs),
        ),
        Picture(
            "steps", "Step responses", "To a rise of 1, with 95% bands.", lambda: _responses(summary, model, False)
        ),
        Picture(
            "bode",
            "Bode plots",
            "With 95% bands. A path whose gain is negative is drawn with its sign turned.",
            lambda: _responses(summary, model, True),
        ),
        Picture(
            "residuals",
            "What is left over",
            "Noise and slow drift are expected. A shape that repeats at each move of an input is not.",
            lambda: _residuals(summary, outputs - runs),
        ),
    ]
    settings = [pid_listing(summary["tuning"])] if summary.get("tuning") else []
    write_page(folder, "page.html", pictures, summary=summary, requirements=settings, listings=_listings(summary))
