"""The page of an audit. Its small charts are drawn as plain SVG, since a figure for each of 500 loops would be slow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import HOUR
from simkit.reports.canvas import COLOURS, INK
from simkit.reports.page import Page, Picture
from simkit.reports.style import legend, panels, short
from simkit.studies.evaluation import wording
from simkit.tools.audit.findings import duration_text
from simkit.tools.audit.loop import Audited, Lines
from simkit.tools.audit.summary import TagEntry
from simkit.tools.identify.description import running_settings
from simkit.tools.identify.sentences import pid_text

SIZE = 999  # of a chart's own coordinates
WORST_SHOWN = 4
SIGNALS = ("measurement", "set point", "output")
COLOUR_OF = {"set point": INK, "output": COLOURS[1]}  # the other lines have the first colour


class Chart(NamedTuple):
    """A small chart, as the page's template draws it."""

    kind: str
    caption: str
    paths: list[tuple[str, str]]  # each with its colour
    shaded: tuple[int, int] | None = None  # the left edge and the width


def _colour(name: str) -> str:
    return COLOUR_OF.get(name, COLOURS[0])


def _range_text(values: Floats) -> str:
    """With enough digits to tell the ends apart."""
    digits = np.ceil(np.log10(np.abs(values).max() / (np.ptp(values) + 1e-30) + 1)) + 2
    digits = int(np.clip(digits, 3, 6))
    return f"{values.min():.{digits}g} to {values.max():.{digits}g}"


def _chart(kind: str, caption: str, lines: Lines) -> Chart:
    points = np.hstack(list(lines.values()))
    low = points.min(axis=1, keepdims=True)
    extent = np.ptp(points, axis=1, keepdims=True)
    paths = []
    for name, line in lines.items():
        shares = np.divide(line - low, extent, out=np.full(line.shape, 0.5), where=extent > 0)
        x, y = np.rint(SIZE * shares).astype(int)
        steps = " ".join(map(str, np.column_stack([np.diff(x), -np.diff(y)]).ravel().tolist()))
        paths.append((f"M{x[0]} {SIZE - y[0]}l{steps}".replace(" -", "-"), _colour(name)))
    return Chart(kind, caption, paths)


def _overview(lines: Lines, time: TimeBase) -> Chart:
    """The whole record, with the part that the other charts show."""
    end = lines["record"][0, -1]
    caption = f"the whole record, {duration_text(end / time.dt, time)}; the shaded part is shown below"
    left, right = np.rint(SIZE * lines["output"][0, [0, -1]] / end).astype(int).tolist()
    return _chart("record", caption, {"record": lines["record"]})._replace(shaded=(left, max(right - left, 3)))


def _charts(audited: Audited) -> list[Chart]:
    lines = audited.lines
    if not lines:
        return []
    time = audited.record.time
    first, last = (lines["output"][0, [0, -1]] / time.dt).tolist()
    trend = {name: lines[name] for name in SIGNALS[:2] if name in lines}
    readings = _range_text(np.hstack([line[1] for line in trend.values()]))
    period = f"over {duration_text(last - first, time)} from {time.moment_text(round(first))}"
    charts = [_overview(lines, time)] if "record" in lines else []
    charts += [
        _chart("trend", f"{' and '.join(trend)}, {readings}, {period}", trend),
        _chart("square", "measurement against output", {"scatter": lines["scatter"]}),
        _chart("trend", f"output, {_range_text(lines['output'][1])}", {"output": lines["output"]}),
    ]
    if "spectrum" in lines:
        periods, power = lines["spectrum"]
        longest, shortest = (duration_text(period / time.dt, time) for period in periods[[0, -1]])
        caption = f"error's spectrum, periods from {longest} to {shortest}"
        charts.append(_chart("square", caption, {"spectrum": np.array([-np.log(periods), power])}))
    return charts


def _facts(audited: Audited) -> str:
    measures = audited.measures
    if measures is None:
        return ""
    facts = [f"In manual {measures.manual.share:.0%} of the time, and at a limit {measures.saturated.share:.0%}."]
    if measures.valve_travel is not None:
        facts.append(f"The output travels {wording.figure(measures.valve_travel, digits=3)} an hour.")
    if performance := measures.analysis.performance:
        facts.append(f"Harris's index is {performance.harris_index:.2f}.")
    if settings := running_settings(measures.controller, measures.time.dt):
        facts.append(f"The running controller has {pid_text(settings, measures.time)}.")
    if audited.master:
        facts.append(f"{audited.master} gives it its set point.")
    if audited.slave:
        facts.append(f"Its output is the set point of {audited.slave}.")
    return " ".join(facts)


def _worst(loops: Sequence[Audited]) -> list[Axes]:
    shown = [audited for audited in loops if audited.lines][:WORST_SHOWN]
    if not shown:
        return []
    grid = panels(len(shown), 2, 1.5)
    in_hours = all(audited.record.time.timed for audited in shown)
    unit = HOUR if in_hours else 1.0
    for audited, left, right in zip(shown, grid[::2], grid[1::2]):
        for name in SIGNALS:
            if name in audited.lines:
                times, values = audited.lines[name]
                axes = right if name == "output" else left
                axes.plot(times / unit, values, color=_colour(name), linewidth=0.7)
        left.set_title(f"{short(audited.record.tag)}: {audited.finding.kind}")
    for axes in grid[-2:]:
        axes.set_xlabel("hours into the record" if in_hours else "time, in each log's unit")
    legend(grid[0], [(name, {"color": _colour(name)}) for name in SIGNALS])
    return grid


def audit_page(tags: Sequence[TagEntry], loops: Sequence[Audited]) -> Page:
    """Return the page, from each tag's entry in the summary and the record on which its finding rests."""
    content = {
        "loops": ((entry, _facts(audited), _charts(audited)) for entry, audited in zip(tags, loops)),
        "size": SIZE,
        "several_files": len({audited.record.file for audited in loops}) > 1,
    }
    caption = "Each where its evidence is clearest. Every loop follows below."
    worst = Picture("worst_loops", "The worst loops", caption, lambda: _worst(loops))
    return Page([worst], template="audit.html", content=content)
