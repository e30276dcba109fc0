"""Figures for a motorway."""

import numpy as np
from matplotlib.axes import Axes

from simkit.reports.style import Lines, panels, short

MOST_AGENTS = 3
MOST_RAMPS = 3
TIME_POINTS = 400


def _shown(lines: Lines) -> list[str]:
    """The leaders and the last, which is usually the motorway without control."""
    names = lines.leading("output", most=len(lines.agents))
    return names if len(names) <= MOST_AGENTS else [*names[: MOST_AGENTS - 1], names[-1]]


def space_time(lines: Lines) -> list[Axes]:
    """The speed on each segment in the first run. Traffic moves upwards, and congestion spreads downwards."""
    chart = lines.chart("output")
    names = _shown(lines)
    if not names:
        return []
    times = np.linspace(0, lines.summary["steps"] - 1, TIME_POINTS)
    labels = [label for label in lines.summary["targets"] if label.removeprefix("speed_").isdigit()]
    speeds = {name: [np.interp(times, *chart[name, label], right=np.nan) for label in labels] for name in names}
    fastest = np.nanmax(list(speeds.values()))
    grid = panels(len(names), height=1.7, top=0.3, sharex=True)
    for axes, name in zip(grid, names):
        extent = times[0], times[-1] + 1, 0.5, len(labels) + 0.5
        image = axes.imshow(speeds[name], "magma", vmin=0, vmax=fastest, aspect="auto", origin="lower", extent=extent)
        axes.set(title=short(name), ylabel="segment")
        axes.locator_params(axis="y", integer=True)
        axes.grid(False)
    lines.label_time(grid)
    grid[0].figure.colorbar(image, ax=grid, fraction=0.08, pad=0.02, aspect=25, label="speed (km/h)")
    return grid


def meters(lines: Lines) -> list[Axes]:
    """Each meter's rate and its ramp's queue, and the queue at the motorway's entrance, in the first run."""
    names = lines.leading("output", 4)
    inputs = dict.fromkeys(label for _, label in lines.chart("input"))
    ramps = [label for label in inputs if f"{label}_demand" in inputs][:MOST_RAMPS]
    if not names:
        return []
    shown = []
    for ramp in ramps:
        shown.append(("input", ramp, f"{short(ramp)}: metering rate (vehicles an hour)"))
        shown.append(("output", f"{ramp}_queue", f"{short(ramp)}: queue (vehicles)"))
    shown.append(("output", "mainline_queue", "queue at the entrance (vehicles)"))
    grid = panels(len(shown), height=1.5, sharex=True)
    for axes, (chart, label, title) in zip(grid, shown):
        for name in reversed(names):
            axes.plot(*lines.chart(chart)[name, label], **lines.look(name), linewidth=0.9)
        axes.set_title(title)
        events = lines.mark_events(axes)
    lines.label_time(grid)
    lines.name_agents(grid[0], names, *events)
    return grid
