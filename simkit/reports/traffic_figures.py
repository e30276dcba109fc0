"""Figures for queues and networks."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from simkit.reports.canvas import FAINT, INK
from simkit.reports.common_figures import TRUTH
from simkit.reports.point_labels import name_points
from simkit.reports.style import MOST_TICK_LABELS, Lines, Look, panels, short
from simkit.studies.evaluation.record import Estimate
from simkit.studies.evaluation.summary import NO_SCORE

MOST_NAMED = 12  # points; beyond that, only the best are named


def staffing(lines: Lines) -> list[Axes]:
    """Demand and the leading forecast of it, then each policy's servers and its hourly service, in the first run."""
    names = lines.leading("extra", 4)
    if not names:
        return []
    forecasters = lines.leading("note/forecast", 1, oracle=False)
    grid = panels(3, height=1.8, sharex=True)
    demand, servers, service = grid

    arrivals_look: Look = {"color": FAINT, "linewidth": 0.6}
    demand.plot(*lines.chart("output")[names[0], "arrivals"], **arrivals_look)
    for name in forecasters:
        demand.plot(*lines.chart("note/forecast")[name, "arrivals"], **lines.look(name), linewidth=0.8)
    hourly_service = lines.chart("hourly service")
    for name in reversed(names):
        servers.plot(*lines.chart("extra")[name, "billed"], **lines.look(name), linewidth=0.8)
        if (name, "") in hourly_service:
            service.plot(*hourly_service[name, ""], **lines.look(name), linewidth=0.9, marker=".", markersize=2)
    service.axhline(lines.summary["service_target"], color=INK, linestyle="--", linewidth=0.9)

    demand.set_title(f"arrivals in {lines.time.duration_text(1)}, and their forecast for a boot time later")
    servers.set_title("servers billed")
    service.set(title="service level by the hour, and its target")
    lines.label_time(grid)
    lines.name_agents(demand, list(dict.fromkeys([*names, *forecasters])), ("arrivals", arrivals_look))
    return grid


def waits(lines: Lines) -> list[Axes]:
    """Percentiles of the wait, over all runs."""
    return draw_percentiles(lines, "waits", "wait (s)")


def draw_percentiles(lines: Lines, chart: str, label: str) -> list[Axes]:
    names = lines.leading(chart)
    if not names:
        return []
    (axes,) = panels(height=2.3)
    for name in reversed(names):
        percentiles, seconds = lines.chart(chart)[name, ""]
        axes.plot(-np.log10(1 - percentiles), seconds, **lines.look(name))
    axes.set_xticks(-np.log10([0.5, 0.2, 0.1, 0.05, 0.01, 0.001]), ["50", "80", "90", "95", "99", "99.9"])
    axes.set(xlabel="percentile", ylabel=label)
    lines.name_agents(axes, names)
    return [axes]


def _estimates(lines: Lines, metric: str) -> dict[str, Estimate]:
    return {name: Estimate.of(entry["metrics"].get(metric, NO_SCORE)) for name, entry in lines.agents.items()}


def frontier(lines: Lines) -> list[Axes]:
    """Cost against service, with 95% intervals. The line joins the policies that no other beats on both."""
    costs = _estimates(lines, "server_hours")
    levels = _estimates(lines, "service_level")
    names = [name for name in lines.agents if not math.isnan(costs[name].mean + levels[name].mean)]
    if not names:
        return []

    (axes,) = panels(height=3.0, top=0.1)
    efficient: list[tuple[float, float]] = []
    named = {}
    for name in sorted(names, key=lambda name: costs[name].mean):
        cost = costs[name]
        level = levels[name]
        colour = lines.look(name)["color"]
        axes.plot([cost.low, cost.high], [level.mean, level.mean], color=colour)
        axes.plot([cost.mean, cost.mean], [level.low, level.high], color=colour)
        axes.plot(cost.mean, level.mean, "o", color=colour)
        if len(names) <= MOST_NAMED or name in lines.summary["best"][:3]:
            named[lines.label(name)] = cost.mean, level.mean
        beats_all_cheaper = not efficient or level.mean > efficient[-1][1]
        if beats_all_cheaper and not lines.agents[name]["oracle"]:
            efficient.append((cost.mean, level.mean))

    axes.plot(*np.reshape(efficient, (-1, 2)).T, color=FAINT, linewidth=0.8, zorder=0)
    axes.axhline(lines.summary["service_target"], color=INK, linestyle="--", linewidth=0.9)
    axes.set(xlabel="server-hours", ylabel="service level")
    axes.margins(x=0.25, y=0.12)
    name_points(axes, named)
    return [axes]


def _label_nodes(axis: Axis, nodes: list[str]) -> None:
    every = math.ceil(len(nodes) / MOST_TICK_LABELS)
    axis.set_ticks(range(0, len(nodes), every), [short(node, 10) for node in nodes[::every]], fontsize="small")


def draw_flow_matrices(flows: list[str], means: dict[str, np.ndarray]) -> list[Axes]:
    """Draw origins down and destinations across, on one scale. Names without an arrow form a single column."""
    ends = [name.partition("->")[::2] for name in flows]
    origins = list(dict.fromkeys(origin for origin, _ in ends))
    destinations = list(dict.fromkeys(destination for _, destination in ends))
    if set(origins) == set(destinations):
        destinations = origins
    largest = max(np.nanmax(mean) for mean in means.values())
    has_long_names = max(map(len, destinations)) > 3

    grid = panels(1, len(means), height=2.0, left=1.1, top=0.3, sharey=True)
    for axes, (title, mean) in zip(grid, means.items()):
        matrix = np.full((len(origins), len(destinations)), np.nan)
        for (origin, destination), value in zip(ends, mean):
            matrix[origins.index(origin), destinations.index(destination)] = value
        image = axes.imshow(matrix, "cividis", vmin=0, vmax=largest, aspect="auto")
        _label_nodes(axes.xaxis, destinations)
        _label_nodes(axes.yaxis, origins)
        if has_long_names:
            for label in axes.get_xticklabels():
                label.set(rotation=30, ha="right", rotation_mode="anchor")  # so that it ends at its column
        axes.set_title(short(title, 18))
        axes.grid(False)
    grid[0].set_ylabel("from")
    grid[0].figure.colorbar(image, ax=grid, fraction=0.08, pad=0.02, aspect=14)
    return grid


def flow_matrix(lines: Lines) -> list[Axes]:
    """The mean flow from each origin to each destination in the first run: the truth, and each estimate."""
    chart = lines.chart("mean flow")
    names = ["", *lines.leading("mean flow", 3)]
    return (
        draw_flow_matrices(lines.summary["targets"], {name or "truth": chart[name, ""][1] for name in names})
        if chart
        else []
    )


def flows(lines: Lines) -> list[Axes]:
    """The largest flows in the first run, and their estimates."""
    chart = lines.chart("flow")
    names = lines.leading("flow", 3)
    true_flows = lines.of_agent("flow", "")
    labels = sorted(true_flows, key=lambda label: -true_flows[label][1].mean())[:4]
    if not labels:
        return []
    grid = panels(len(labels), height=1.4, sharex=True)
    for axes, label in zip(grid, labels):
        axes.plot(*true_flows[label], **TRUTH)
        for name in reversed(names):
            axes.plot(*chart[name, label], **lines.look(name), linewidth=0.9)
        axes.set_title(short(label, 60))
        events = lines.mark_events(axes)
    lines.label_time(grid)
    lines.name_agents(grid[0], names, ("truth", TRUTH), *events)
    return grid
