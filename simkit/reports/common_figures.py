"""Figures for any kind of study. Each returns its axes, or none if the result has nothing for it."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, NullFormatter

from simkit.reports.canvas import INK
from simkit.reports.style import Lines, frame_bulk, legend, panels, short
from simkit.studies.evaluation.requirements import Requirement
from simkit.studies.evaluation.wording import metric_of, ranking_metric, ranking_score

MOST_PANELS = 8
MOST_REQUIREMENTS = 3
MOST_DOTS = 300  # for each agent; more runs are shown by their quantiles
TRUTH: dict[str, Any] = {"color": INK, "linewidth": 1.0}


def logarithmic(axis: Axis) -> None:
    """Plain tick labels, since the usual ones are mathematical text."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def ranking(lines: Lines) -> list[Axes]:
    """Each agent's score, with its 95% interval. Filled marks cannot be ruled out as best."""
    count = len(lines.agents)
    scores = {name: ranking_score(lines.summary, entry) for name, entry in lines.agents.items()}
    means = [score["mean"] for score in scores.values() if score.get("mean") is not None]
    if not means:
        return []
    (axes,) = panels(height=0.24 * count + 0.1, left=2.1, top=0.1)
    for row, (name, score) in enumerate(scores.items()):
        if score.get("mean") is not None:
            ink = lines.look(name)["color"]
            if score["low"] is not None:
                axes.plot([score["low"], score["high"]], [row, row], color=ink, linewidth=2)
            axes.plot(
                score["mean"], row, "o", color=ink, markerfacecolor=ink if name in lines.summary["best"] else "white"
            )
    axes.set_yticks(
        range(count),
        [short(lines.label(name), 20) + " ✗" * bool(entry["failed"]) for name, entry in lines.agents.items()],
    )
    axes.set(ylim=(count - 0.4, -0.6), xlabel=ranking_metric(lines.summary).label)
    axes.margins(x=0.05)
    if min(means) > 0 and max(means) > 30 * min(means):
        axes.set_xscale("log", nonpositive="clip")
        axes.set_xlim(min(means) / 2, max(means) * 2)
        logarithmic(axes.xaxis)
    return [axes]


def cumulative(lines: Lines) -> list[Axes]:
    """Loss in excess of the leader's, summed over time and averaged over runs. A rising line is losing ground."""
    names = lines.leading("cumulative", 7)
    if len(names) < 2:
        return []
    (axes,), chart = panels(), {agent: (label, *line) for (agent, label), line in lines.chart("cumulative").items()}
    metric, _, leader = chart[names[0]]
    for name in names:
        axes.plot(chart[name][1], chart[name][2] - leader, **lines.look(name))
    lines.label_time([axes])
    loss = "squared error" if metric == "rmse" else metric_of(lines.summary, metric).label
    is_pooled = len(lines.summary.get("rank_on") or ()) > 1
    axes.set(ylabel=f"extra relative {loss}" if is_pooled else f"extra {loss}")
    ends = sorted(abs(chart[name][2][-1] - leader[-1]) for name in names[1:])
    if ends[-1] > 30 * ends[len(ends) // 3] > 0:  # one poor agent would flatten the contest between the rest
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(ends[len(ends) // 3])))
        logarithmic(axes.yaxis)
    label = "event in first run" if lines.summary["replications"] > 1 else "event"
    lines.name_agents(axes, names, *lines.mark_events(axes, label))
    return [axes]


def estimates(lines: Lines) -> list[Axes]:
    """The leading agents' estimates in the first run, against the truth where it is known."""
    return _against_truth(lines, "note/parameter")


def states(lines: Lines) -> list[Axes]:
    """The plant's states in the first run, and the leading filters' estimates of them."""
    return _against_truth(lines, "note/state")


def _against_truth(lines: Lines, group: str) -> list[Axes]:
    chart, names, deviations = lines.chart(group), lines.leading(group, 3), lines.chart("note/deviation")
    labels = list(dict.fromkeys(label for agent in ["", *names] for owner, label in chart if owner == agent))
    labels = [label for label in labels if any((name, label) in chart for name in names)]
    if len(labels) > MOST_PANELS:
        labels = [label for label in labels if not re.match(r"season\d", label)] or labels
        labels = sorted(labels, key=lambda label: int(re.sub(r"\D", "", label.partition("_lag")[2]) or 0))[:MOST_PANELS]
    if not labels:
        return []
    columns = min(len(labels), 2)
    grid = panels(-(-len(labels) // columns), columns, 1.55 if len(labels) > 2 else 2.2)
    for axes, label in zip(grid, labels):
        shown = [name for name in [*reversed(names), ""] if (name, label) in chart]
        for name in shown:
            axes.plot(*chart[name, label], **(lines.look(name) if name else TRUTH))
        if (names[0], label) in deviations:  # the leader's 90% interval
            (ticks, mean), half = chart[names[0], label], 1.645 * deviations[names[0], label][1]
            axes.fill_between(
                ticks, mean - half, mean + half, color=lines.look(names[0])["color"], alpha=0.2, linewidth=0
            )
        frame_bulk(axes, [chart[name, label][1] for name in shown])
        axes.set_title(short(label, 40))
        events = lines.mark_events(axes)
    for axes in grid[len(labels) :]:
        axes.remove()
    grid = grid[: len(labels)]
    lines.label_time(grid, columns)
    truth_entry = [("truth", TRUTH)] if any(("", label) in chart for label in labels) else []
    lines.name_agents(grid[0], names, *truth_entry, *events)
    return grid


def covariance(lines: Lines) -> list[Axes]:
    """How far the variance of the least excited direction has grown from its smallest. Steady growth is wind-up."""
    chart, names = lines.chart("note/covariance growth"), lines.leading("note/covariance growth")
    if not names:
        return []
    (axes,) = panels(height=2.0)
    for name in reversed(names):
        axes.plot(*next(line for (agent, _), line in chart.items() if agent == name), **lines.look(name))
    if axes.get_ylim()[1] > 30:
        axes.set(yscale="log", ylim=(0.7, None))
        logarithmic(axes.yaxis)
    lines.label_time([axes])
    axes.set(ylabel="growth (times)")
    lines.name_agents(axes, names, *lines.mark_events(axes))
    return [axes]


def _shares(lines: Lines, chart_name: str, unit: str, above: int = 0) -> list[Axes]:
    """A strip for each of an agent's shares, dark where it is near 1."""
    chart, names = lines.chart(chart_name), lines.leading(chart_name, 3)
    if not names:
        return []
    from matplotlib.colors import LinearSegmentedColormap

    rows = {name: {label: line for (agent, label), line in chart.items() if agent == name} for name in names}
    grid = panels(
        len(names) + above,
        height=max(1.3, 0.19 * min(max(map(len, rows.values())), 12) + 0.4),
        left=1.9,
        top=0.3,
        sharex=True,
    )
    for axes, name in zip(grid[above:], names):
        own = dict(sorted(rows[name].items(), key=lambda row: -np.nanmean(row[1][1]))[:12])
        own = {label: line for label, line in rows[name].items() if label in own}
        x = np.unique(np.concatenate([line[0] for line in own.values()]))
        shades = LinearSegmentedColormap.from_list("", ["white", lines.look(name)["color"]])
        image = [np.interp(x, *line, left=0, right=0) for line in own.values()]
        extent = x[0], x[-1] + 1, len(own) - 0.5, -0.5
        axes.imshow(image, shades, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest")
        axes.set_yticks(range(len(own)), [short(label, 22) for label in own])
        axes.set_title(f"{short(name)}: {unit}, from 0 (white) to 1")
        axes.grid(False)
    lines.label_time(grid)
    return grid


def weights(lines: Lines) -> list[Axes]:
    """The weight that a mixture gives each of its parts in the first run, under the true mode where there is one."""
    truth = lines.chart("note/mode").get(("", ""))
    grid = _shares(lines, "note/weight", "weight", truth is not None)
    if grid and truth is not None:
        grid[0].step(*truth, where="post", **TRUTH)
        grid[0].set(title="true mode", yticks=np.unique(truth[1]))
    return grid


def forgetting(lines: Lines) -> list[Axes]:
    """The weight that an adaptive cover gives each way of forgetting, as the first run goes on."""
    return _shares(lines, "note/forgetting", "weight")


def drift(lines: Lines) -> list[Axes]:
    """How likely `auto` finds it, as the first run goes on, that each parameter is changing."""
    return _shares(lines, "note/drift", "chance of change")


def runs(lines: Lines) -> list[Axes]:
    """Every run's own score, for each requirement or else for the ranking. Averages hide bursts; this does not."""
    summary = lines.summary
    if summary["replications"] < 2:
        return []
    requirements = [Requirement.model_validate(given) for given in lines.result.scenario.get("requirements", [])]
    requirements = requirements[:MOST_REQUIREMENTS]
    grid = panels(max(len(requirements), 1), height=0.3 * len(lines.agents) + 0.7, left=2.1)
    if not requirements:
        column = "overall" if summary.get("rank_on") else summary["rank_by"]
        _scatter_runs(grid[0], lines, column, ranking_metric(summary).label)
        return grid
    for axes, requirement in zip(grid, requirements):
        for bound in (requirement.at_least, requirement.at_most):
            if bound is not None:
                axes.axvline(bound, color=INK, linestyle="--", linewidth=1)
        label = requirement.subject(metric_of(summary, requirement.metric).label)
        _scatter_runs(axes, lines, requirement.subject(requirement.metric), label)
    legend(grid[0], [("requirement", {"color": INK, "linestyle": "--"})])
    return grid


def _scatter_runs(axes: Axes, lines: Lines, column: str, label: str) -> None:
    table = lines.result.runs
    names = list(lines.agents)
    random = np.random.default_rng(0)
    for row, name in enumerate(names):
        values = table.loc[table["agent"] == name, column].dropna().to_numpy()
        if values.size > MOST_DOTS:
            values = np.quantile(values, np.linspace(0, 1, MOST_DOTS))
        jitter = random.uniform(-0.25, 0.25, values.size)
        axes.plot(values, row + jitter, ".", color=lines.look(name)["color"], alpha=0.6, markersize=4)
    axes.set_yticks(range(len(names)), [short(lines.label(name), 20) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=short(label, 70))
    axes.margins(x=0.04)
    if 0 < 50 * axes.dataLim.x0 < axes.dataLim.x1:
        axes.set_xscale("log")
        logarithmic(axes.xaxis)
