"""Figures for a study of forecasters."""

import numpy as np
from matplotlib.axes import Axes

from simkit.interfaces.metrics import METRICS
from simkit.reports.canvas import FAINT, INK
from simkit.reports.point_labels import name_points
from simkit.reports.style import Lines, panels, short
from simkit.studies.evaluation.summary import StudySummary
from simkit.studies.evaluation.wording import ranking_metric, ranking_score
from simkit.studies.forecast_details import forecast_chart


def _deciding_output(summary: StudySummary) -> str:
    """Of the outputs that count in the ranking, the one on which the two leaders differ most."""
    outputs: list[str] = summary.get("rank_on") or summary["targets"][:1]
    leaders = [entry for entry in summary["agents"].values() if not entry["oracle"]][:2]
    if len(outputs) == 1 or len(leaders) < 2:
        return outputs[0]

    def difference(output: str) -> float:
        first, second = (entry["outputs"][output]["mean"] for entry in leaders)
        if first is None or second is None or first == second:
            return 0.0
        scale = max(first, second) if ranking_metric(summary).pooling.rescales else 1.0
        return float(abs(first - second) / scale)

    return max(outputs, key=difference)


def _of_first_target(title: str, summary: StudySummary) -> str:
    targets = summary["targets"]
    return f"{title} of {short(targets[0])}" if len(targets) > 1 else title


def forecasts(lines: Lines) -> list[Axes]:
    """The whole of the first run, then the leaders' last forecasts with their 90% intervals."""
    target = _deciding_output(lines.summary)
    chart_name = forecast_chart(target, lines.summary["targets"][0])
    chart = lines.chart(chart_name)
    names = lines.leading(chart_name, 2, oracle=False)
    if not names:
        return []
    grid = panels(len(names) + 1, height=1.6)
    grid[0].plot(*lines.chart("signal")["", target], color=INK, linewidth=0.6)
    reason = " (where the leaders differ most)" if len(lines.summary.get("rank_on") or ()) > 1 and names[1:] else ""
    grid[0].set_title(f"{short(target)}{reason}, with the part shown below shaded")
    for axes, name in zip(grid[1:], names):
        steps = chart[name, "mean"][0]
        gaps = np.flatnonzero(np.diff(steps) > 1) + 1
        x = np.insert(steps, gaps, steps[gaps] - 0.5)
        actual, mean, low, high = (
            np.insert(chart[name, key][1], gaps, np.nan) for key in ("actual", "mean", "low_90", "high_90")
        )
        axes.fill_between(x, low, high, color=lines.look(name)["color"], alpha=0.25, linewidth=0)
        axes.plot(x, mean, **lines.look(name))
        axes.plot(x, actual, ".", color=INK, markersize=3)
        axes.set_title(short(name, 60))
    grid[0].axvspan(steps[0], steps[-1], color=FAINT, alpha=0.25, linewidth=0)
    lines.label_time(grid)
    lines.name_agents(
        grid[0], names, ("actual", {"color": INK, "marker": ".", "linestyle": ""}), *lines.mark_events(grid[0])
    )
    return grid


def diagnostics(lines: Lines) -> list[Axes]:
    """Left: how much more often outcomes fall below each forecast quantile than they should; honest forecasts stay at
    zero. Right: autocorrelation of the errors; one step ahead, a good model stays in the grey band."""
    names = lines.leading("calibration", oracle=False)
    if not names:
        return []
    calibration, correlation = panels(1, 2, 2.3)
    for name in reversed(names):
        nominal, observed = lines.chart("calibration")[name, ""]
        calibration.plot(nominal, observed - nominal, **lines.look(name))
        if (name, "") in lines.chart("autocorrelation"):
            correlation.plot(*lines.chart("autocorrelation")[name, ""], **lines.look(name))
    reach = max(0.05, *np.abs(calibration.get_ylim()))
    band = 1.96 / np.sqrt(lines.summary.get("residuals", 1))
    calibration.axhline(0, color=FAINT, linewidth=0.8)
    calibration.set_title(_of_first_target("calibration", lines.summary))
    calibration.set(xlabel="forecast quantile", ylabel="excess share below", ylim=(-reach, reach))
    correlation.axhspan(-band, band, color=FAINT, alpha=0.25, linewidth=0)
    correlation.set(title=_of_first_target("residual autocorrelation", lines.summary), xlabel="lag")
    lines.name_agents(calibration, names)
    return [calibration, correlation]


def horizons(lines: Lines) -> list[Axes]:
    """The score and the coverage of the 90% intervals, against how far ahead the forecast is."""
    if len(lines.summary["horizons"]) < 3:
        return []
    scores = lines.result.scores
    names = lines.leading("calibration")
    scores = scores[(scores["signal"] == lines.summary["targets"][0]) & (scores["window"] == "")].sort_values("horizon")
    grid = panels(1, 2, 2.3)
    for axes, metric in zip(grid, ("crps", "coverage_90")):
        for name in reversed(names):
            rows = scores[(scores["agent"] == name) & (scores["metric"] == metric)]
            axes.plot(rows["horizon"], rows["mean"], marker=".", **lines.look(name))
        axes.set_title(_of_first_target(METRICS[metric].label, lines.summary))
        axes.set_xlabel(f"horizon, in steps of {lines.time.duration_text(1)}")
    grid[1].axhline(0.9, color=FAINT, linewidth=0.8)
    lines.name_agents(grid[0], names)
    return grid


def cost(lines: Lines) -> list[Axes]:
    """Accuracy against the time that a step took on this machine, for models of different order."""
    names = lines.leading("cost", 12)
    if sum(lines.agents[name]["type"] == "q_cover" for name in names) < 2:
        return []
    (axes,) = panels(top=0.1)
    points = {}
    for name in names:
        _, seconds = lines.chart("cost")[name, ""]
        score = ranking_score(lines.summary, lines.agents[name])
        points[name] = 1e9 * seconds[0], score["mean"] or np.nan
    for name, point in points.items():
        axes.plot(*point, "o", color=lines.look(name)["color"])
    axes.set(xlabel="nanoseconds a step", ylabel=ranking_metric(lines.summary).label, xlim=(0, 1.3 * axes.dataLim.x1))
    axes.margins(y=0.15)
    name_points(axes, points)
    return [axes]
