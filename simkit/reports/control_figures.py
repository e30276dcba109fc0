"""Figures for a study of controllers."""

from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.interfaces.modes import IN_CHARGE
from simkit.reports.canvas import INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.style import Lines, Look, panels, short

MOST_SIGNALS = 3


def _frame_finished_runs(axes: Axes, finished: list[Floats]) -> None:
    """Fit the axis to the runs that finished, so that one which diverges leaves the frame."""
    low = min(min(values) for values in finished)
    high = max(max(values) for values in finished)
    margin = 0.5 * (high - low)
    axes.set_ylim(low - margin - 1e-9, high + margin + 1e-9)


def tracking(lines: Lines) -> list[Axes]:
    """The true outputs and the applied inputs in the first run. An input that lies flat at a limit is saturated."""
    names = lines.leading("output", 4)
    signals = [(kind, label) for kind in ("output", "input") for label in lines.labels(kind)[:MOST_SIGNALS]]
    if not signals:
        return []

    grid = panels(len(signals), height=2.0 if len(signals) < 4 else 1.5, sharex=True)
    setpoints = lines.chart("setpoint")
    setpoint_look: Look = {"color": INK, "linewidth": 0.9, "linestyle": "--"}
    finished = [name for name in names if not lines.agents[name]["failed"]]
    for axes, (kind, label) in zip(grid, signals):
        chart = lines.chart(kind)
        for name in reversed(names):
            axes.plot(*chart[name, label], **lines.look(name), linewidth=0.8)
        if kind == "output" and (names[0], label) in setpoints:
            axes.plot(*setpoints[names[0], label], **setpoint_look)
        if 0 < len(finished) < len(names):
            _frame_finished_runs(axes, [chart[name, label][1] for name in finished])
        axes.set_title(f"{kind} {short(label)}")
        events = lines.mark_events(axes)

    lines.label_time(grid)
    setpoint_entry = [("set point", setpoint_look)] if setpoints else []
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
