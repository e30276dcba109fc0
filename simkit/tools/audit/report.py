"""The page of an audit. Its small charts are drawn as plain SVG, since a figure for each of 500 loops would be slow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.core.config.times import HOUR
from simkit.reports.canvas import COLOURS, INK
from simkit.reports.page import Page, Picture
from simkit.reports.style import legend, panels, short
from simkit.studies.evaluation import wording
from simkit.tools.audit.loop import time_of
from simkit.tools.identify.sentences import pid_text, span

SIZE = 999  # of a chart's own coordinates
WORST_SHOWN = 4
LOOKS = {
    "set point": INK,
    "measurement": COLOURS[0],
    "output": COLOURS[1],
    "scatter": COLOURS[0],
    "spectrum": COLOURS[0],
}


class Chart(NamedTuple):
    kind: str
    caption: str
    paths: list[tuple[str, str]]  # each with its colour


def _range(values: Floats) -> str:
    digits = int(np.clip(np.ceil(np.log10(np.abs(values).max() / (np.ptp(values) + 1e-30) + 1)) + 2, 3, 6))
    return f"{values.min():.{digits}g} to {values.max():.{digits}g}"


def _chart(kind: str, caption: str, lines: dict[str, Floats]) -> Chart:
    points, paths = np.hstack([*lines.values()]).astype(float), []
    low, extent = points.min(axis=1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    for name, line in lines.items():
        x, y = np.rint(SIZE * np.where(extent > 0, (line - low) / np.where(extent > 0, extent, 1), 0.5)).astype(int)
        steps = np.column_stack([np.diff(x), -np.diff(y)]).ravel()
        paths.append((f"M{x[0]} {SIZE - y[0]}l{' '.join(map(str, steps.tolist()))}".replace(" -", "-"), LOOKS[name]))
    return Chart(kind, caption, paths)


def _charts(entry: dict[str, Any], lines: dict[str, Floats]) -> list[Chart]:
    if not lines:
        return []
    time = time_of(entry)
    trend: dict[str, Floats] = {name: lines[name] for name in ("measurement", "set point") if name in lines}
    held = _range(np.hstack([own[1] for own in trend.values()]))
    charts = [
        _chart("trend", f"{' and '.join(trend)}, {held}, over {span(lines['output'][0, -1], time)}", trend),
        _chart("square", "measurement against output", {"scatter": lines["scatter"]}),
        _chart("trend", f"output, {_range(lines['output'][1])}", {"output": lines["output"]}),
    ]
    if "spectrum" in lines:
        periods, power = lines["spectrum"]
        caption = f"error's spectrum, periods from {span(periods[0], time)} to {span(periods[-1], time)}"
        charts.append(_chart("square", caption, {"spectrum": np.array([-np.log(periods), power])}))
    return charts


def _facts(entry: dict[str, Any]) -> str:
    if "manual" not in entry:
        return ""
    facts = [f"In manual {entry['manual']:.0%} of the time, and at a limit {entry['saturated']:.0%}."]
    if entry["valve_travel"] is not None:
        facts.append(f"The output travels {wording.figure(entry['valve_travel'], digits=3)} an hour.")
    facts += [f"Harris's index is {entry['harris_index']:.2f}."] if entry["harris_index"] is not None else []
    facts += (
        [f"The running controller has {pid_text(entry['controller'], time_of(entry))}."] if entry["controller"] else []
    )
    return " ".join(facts)


def _worst(entries: Sequence[dict[str, Any]], lines: Sequence[dict[str, Floats]]) -> list[Axes]:
    shown = [(entry, own) for entry, own in zip(entries, lines) if own][:WORST_SHOWN]
    if not shown:
        return []
    grid = panels(len(shown), 2, 1.5)
    in_hours = all(entry["timed"] for entry, _ in shown)
    unit = HOUR if in_hours else 1.0
    for (entry, own), left, right in zip(shown, grid[::2], grid[1::2]):
        for name in filter(own.__contains__, ("measurement", "set point", "output")):
            (right if name == "output" else left).plot(
                own[name][0] / unit, own[name][1], color=LOOKS[name], linewidth=0.7
            )
        left.set_title(f"{short(entry['tag'])}: {entry['finding']}")
    for axes in grid[-2:]:
        axes.set_xlabel("hours" if in_hours else "time, in each log's unit")
    legend(grid[0], [(name, {"color": LOOKS[name]}) for name in ("measurement", "set point", "output")])
    return grid


def audit_page(summary: dict[str, Any], lines: Sequence[dict[str, Floats]]) -> Page:
    entries = summary["loops"]
    content = {
        "loops": ((entry, _facts(entry), _charts(entry, own)) for entry, own in zip(entries, lines)),
        "size": SIZE,
    }
    content["several_files"] = len({own["file"] for own in entries}) > 1
    worst = Picture("worst_loops", "The worst loops", "Every loop follows below.", lambda: _worst(entries, lines))
    return Page([worst], template="audit.html", content=content)
