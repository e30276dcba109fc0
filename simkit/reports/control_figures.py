"""Figures for a study of controllers."""

from typing import Any

from matplotlib.axes import Axes

from simkit.interfaces.modes import IN_CHARGE
from simkit.reports.canvas import INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.style import Lines, panels, short

MOST_SIGNALS = 3


def tracking(lines: Lines) -> list[Axes]:
    """The true outputs and the applied inputs in the first run. An input that lies flat at a limit is saturated."""
    names = lines.leading("output", 4)
    signals = [
        (chart, label)
        for chart in ("output", "input")
        for label in list(dict.fromkeys(label for _, label in lines.chart(chart)))[:MOST_SIGNALS]
    ]
    if not signals:
        return []
    grid = panels(len(signals), height=2.0 if len(signals) < 4 else 1.5, sharex=True)
    wanted: dict[str, Any] = {"color": INK, "linewidth": 0.9, "linestyle": "--"}
    for axes, (chart, label) in zip(grid, signals):
        for name in reversed(names):
            axes.plot(*lines.chart(chart)[name, label], **lines.look(name), linewidth=0.8)
        if chart == "output" and (names[0], label) in lines.chart("setpoint"):
            axes.plot(*lines.chart("setpoint")[names[0], label], **wanted)
        steady = [lines.chart(chart)[name, label][1] for name in names if not lines.agents[name]["failed"]]
        if 0 < len(steady) < len(names):  # a diverging run leaves the frame
            low, high = min(map(min, steady)), max(map(max, steady))
            axes.set_ylim(low - 0.5 * (high - low) - 1e-9, high + 0.5 * (high - low) + 1e-9)
        axes.set_title(f"{chart} {short(label)}")
        events = lines.mark_events(axes)
    lines.label_time(grid)
    setpoint_entry = [("set point", wanted)] if lines.chart("setpoint") else []
    lines.name_agents(grid[0], names, *setpoint_entry, *events)
    return grid


def worst_runs(lines: Lines) -> list[Axes]:
    """The size of the tracking error in each controller's median run and in its worst, by the ranking metric."""
    names = lines.leading("worst run", 30)
    names = names if len(names) <= 5 else [*names[:3], *names[-2:]]
    if not names:
        return []
    grid = panels(len(names), 2, 1.4, top=0.3, sharex=True, sharey="row")
    for row, name in enumerate(names):
        for axes, chart in zip(grid[2 * row :], ("median run", "worst run")):
            for (agent, number), line in lines.chart(chart).items():
                if agent == name:
                    axes.plot(*line, color=lines.look(name)["color"], linewidth=0.7)
                    failed = " failed" * bool(chart == "worst run" and lines.agents[name]["failed"])
                    axes.set_title(f"{short(name, 18)}: {chart} (no. {number}){failed}")
        if lines.agents[name]["failed"]:
            axes.set_yscale("symlog", linthresh=1)
            logarithmic(axes.yaxis)
    lines.label_time(grid, 2)
    return grid


def phases(lines: Lines) -> list[Axes]:
    """An adaptive controller probes until it has a model, and falls back if its watchdog sees the loop get worse."""
    chart = lines.chart("note/phase")
    names = lines.leading("note/phase")
    if all((phase == IN_CHARGE).all() for _, phase in chart.values()):
        return []
    (axes,) = panels(height=1.6)
    for place, name in enumerate(names):
        times, phase = next(line for (agent, _), line in chart.items() if agent == name)
        axes.plot(times, phase + 0.06 * place, drawstyle="steps-post", **lines.look(name))
    axes.set(yticks=range(4), yticklabels=["probing", "in charge", "fallen back", "stopped"], ylim=(-0.3, 3.4))
    lines.label_time([axes])
    lines.name_agents(axes, names, *lines.mark_events(axes))
    return [axes]
