"""Figures for any kind of study. Each returns its axes, or none if the result has nothing for it."""

import math
import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import FuncFormatter, NullFormatter

from simkit.compiling.fields import Floats
from simkit.reports.canvas import INK
from simkit.reports.style import Lines, Look, frame_bulk, legend, panels, short
from simkit.studies.evaluation.record import Estimate
from simkit.studies.evaluation.requirements import Requirement
from simkit.studies.evaluation.wording import metric_of, ranking_metric, ranking_score

MOST_PANELS = 8
MOST_STRIPS = 12
WIDE_RANGE = 30  # times; values that span more get a logarithmic axis
NORMAL_95TH_PERCENTILE = 1.645
MOST_REQUIREMENTS = 3
MOST_DOTS = 300  # for each agent; more runs are shown by their quantiles
TRUTH: Look = {"color": INK, "linewidth": 1.0}


def logarithmic(axis: Axis) -> None:
    """Plain tick labels, since the usual ones are mathematical text."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def ranking(lines: Lines) -> list[Axes]:
    """Each agent's score, with its 95% interval. Filled marks cannot be ruled out as best."""
    scores = {name: Estimate.of(ranking_score(lines.summary, entry)) for name, entry in lines.agents.items()}
    means = [score.mean for score in scores.values() if not math.isnan(score.mean)]
    if not means:
        return []

    (axes,) = panels(height=0.24 * len(scores) + 0.1, left=2.1, top=0.1)
    labels = []
    for row, (name, score) in enumerate(scores.items()):
        failure_mark = " ✗" if lines.agents[name]["failed"] else ""
        labels.append(short(lines.label(name), 20) + failure_mark)
        colour = lines.look(name)["color"]
        filling = colour if name in lines.summary["best"] else "white"
        axes.plot([score.low, score.high], [row, row], color=colour, linewidth=2)
        axes.plot(score.mean, row, "o", color=colour, markerfacecolor=filling)
    axes.set_yticks(range(len(scores)), labels)
    axes.set(ylim=(len(scores) - 0.4, -0.6), xlabel=ranking_metric(lines.summary).label)
    axes.margins(x=0.05)
    if max(means) > WIDE_RANGE * min(means) > 0:
        axes.set_xscale("log", nonpositive="clip")
        axes.set_xlim(min(means) / 2, max(means) * 2)
        logarithmic(axes.xaxis)
    return [axes]


def cumulative(lines: Lines) -> list[Axes]:
    """Loss in excess of the leader's, summed over time and averaged over runs. A rising line is losing ground."""
    names = lines.leading("cumulative", 7)
    if len(names) < 2:
        return []
    (axes,) = panels()
    (metric,) = lines.of_agent("cumulative", names[0])
    curves = {name: lines.chart("cumulative")[name, metric] for name in names}
    _, leading_loss = curves[names[0]]
    final_excesses = []
    for name, (ticks, loss) in curves.items():
        axes.plot(ticks, loss - leading_loss, **lines.look(name))
        final_excesses.append(abs(loss[-1] - leading_loss[-1]))
    lines.label_time([axes])

    loss_name = "squared error" if metric == "rmse" else metric_of(lines.summary, metric).label
    is_pooled = len(lines.summary.get("rank_on") or ()) > 1
    axes.set(ylabel=f"extra relative {loss_name}" if is_pooled else f"extra {loss_name}")

    rivals_excesses = sorted(final_excesses[1:])
    usual_excess = rivals_excesses[len(rivals_excesses) // 3]
    if rivals_excesses[-1] > WIDE_RANGE * usual_excess > 0:  # one poor agent would flatten the contest between the rest
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(usual_excess)))
        logarithmic(axes.yaxis)
    event_label = "event in first run" if lines.summary["replications"] > 1 else "event"
    lines.name_agents(axes, names, *lines.mark_events(axes, event_label))
    return [axes]


def estimates(lines: Lines) -> list[Axes]:
    """The leading agents' estimates in the first run, against the truth where it is known."""
    return _against_truth(lines, "note/parameter")


def states(lines: Lines) -> list[Axes]:
    """The plant's states in the first run, and the leading filters' estimates of them."""
    return _against_truth(lines, "note/state")


def _lag_of(label: str) -> int:
    """Return the lag in a coefficient's name, such as 2 for `y_lag2`, or else 0."""
    digits = re.sub(r"\D", "", label.partition("_lag")[2])
    return int(digits or 0)


def _shown_labels(lines: Lines, group: str, names: list[str]) -> list[str]:
    """Choose what to show of the quantities that some agents estimate: seasons and long lags are left out first."""
    chart = lines.chart(group)
    truth_first = dict.fromkeys(label for agent in ["", *names] for label in lines.of_agent(group, agent))
    labels = [label for label in truth_first if any((name, label) in chart for name in names)]
    if len(labels) <= MOST_PANELS:
        return labels
    unseasonal = [label for label in labels if not re.match(r"season\d", label)]
    return sorted(unseasonal or labels, key=_lag_of)[:MOST_PANELS]


def _against_truth(lines: Lines, group: str) -> list[Axes]:
    chart = lines.chart(group)
    deviations = lines.chart("note/deviation")
    names = lines.leading(group, 3)
    labels = _shown_labels(lines, group, names)
    if not labels:
        return []

    leader = names[0]
    columns = min(len(labels), 2)
    grid = panels(math.ceil(len(labels) / columns), columns, height=1.55 if len(labels) > 2 else 2.2)
    for axes, label in zip(grid, labels):
        shown = [name for name in [*reversed(names), ""] if (name, label) in chart]
        for name in shown:
            look = lines.look(name) if name else TRUTH
            axes.plot(*chart[name, label], **look)
        if (leader, label) in deviations:  # its 90% interval
            ticks, mean = chart[leader, label]
            half_width = NORMAL_95TH_PERCENTILE * deviations[leader, label][1]
            colour = lines.look(leader)["color"]
            axes.fill_between(ticks, mean - half_width, mean + half_width, color=colour, alpha=0.2, linewidth=0)
        frame_bulk(axes, [chart[name, label][1] for name in shown])
        axes.set_title(short(label, 40))
        events = lines.mark_events(axes)

    for spare in grid[len(labels) :]:
        spare.remove()
    grid = grid[: len(labels)]
    lines.label_time(grid, columns)
    has_truth = any(("", label) in chart for label in labels)
    truth_entry = [("truth", TRUTH)] if has_truth else []
    lines.name_agents(grid[0], names, *truth_entry, *events)
    return grid


def covariance(lines: Lines) -> list[Axes]:
    """How far the variance of the least excited direction has grown from its smallest. Steady growth is wind-up."""
    names = lines.leading("note/covariance growth")
    if not names:
        return []
    (axes,) = panels(height=2.0)
    for name in reversed(names):
        first_line, *_ = lines.of_agent("note/covariance growth", name).values()
        axes.plot(*first_line, **lines.look(name))
    if axes.get_ylim()[1] > WIDE_RANGE:
        axes.set(yscale="log", ylim=(0.7, None))
        logarithmic(axes.yaxis)
    lines.label_time([axes])
    axes.set(ylabel="growth (times)")
    lines.name_agents(axes, names, *lines.mark_events(axes))
    return [axes]


def _largest_shares(shares: dict[str, tuple[Floats, Floats]]) -> dict[str, tuple[Floats, Floats]]:
    """Keep the shares with the largest means, in their own order."""
    by_size = sorted(shares, key=lambda label: -np.nanmean(shares[label][1]))
    return {label: line for label, line in shares.items() if label in by_size[:MOST_STRIPS]}


def _shares(lines: Lines, chart_name: str, unit: str, above: int = 0) -> list[Axes]:
    """Draw a strip for each of an agent's shares, dark where it is near 1, and leave `above` panels empty."""
    names = lines.leading(chart_name, 3)
    if not names:
        return []
    strips_of = {name: _largest_shares(lines.of_agent(chart_name, name)) for name in names}
    most_strips = max(len(strips) for strips in strips_of.values())
    grid = panels(len(names) + above, height=max(1.3, 0.19 * most_strips + 0.4), left=1.9, top=0.3, sharex=True)
    for axes, (name, strips) in zip(grid[above:], strips_of.items()):
        ticks = np.unique(np.concatenate([x for x, _ in strips.values()]))
        image = [np.interp(ticks, x, y, left=0, right=0) for x, y in strips.values()]
        shades = LinearSegmentedColormap.from_list("", ["white", lines.look(name)["color"]])
        extent = ticks[0], ticks[-1] + 1, len(strips) - 0.5, -0.5
        axes.imshow(image, shades, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest")
        axes.set_yticks(range(len(strips)), [short(label, 22) for label in strips])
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
