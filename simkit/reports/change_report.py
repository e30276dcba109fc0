"""The report of a log's changes, and the figure of a contest of detectors."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.interfaces.alarms import Change
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import Lines, Look, draw_thinned, legend, panels, short
from simkit.reports.summaries import ChangesSummary
from simkit.reports.time_axis import label_time
from simkit.studies.evaluation import wording

Responses = Sequence[tuple[Change, str, Floats]]  # a change, an input, and the step responses before and after
MOST_LISTED = 200


def alarms(lines: Lines) -> list[Axes]:
    """The first run, with each detector's alarms beneath it."""
    top, bottom = panels(2, height=1.7, sharex=True)
    for line in lines.chart("signal").values():
        top.plot(*line, color=FAINT, linewidth=0.7)
    names = list(lines.summary["agents"])[:8]
    for (agent, _), (times, _) in lines.chart("alarm").items():
        if agent in names:
            bottom.plot(times, np.full(len(times), names.index(agent)), "v", color=lines.look(agent)["color"])
    bottom.set(yticks=range(len(names)), yticklabels=[short(name, 16) for name in names], ylim=(len(names) - 0.5, -0.5))
    lines.mark_events(bottom)
    lines.label_time([top, bottom])
    lines.name_agents(top, [], *lines.mark_events(top))
    return [top, bottom]


def _marked(time: TimeBase, names: Sequence[str], values: Floats, changes: Sequence[Change]) -> list[Axes]:
    grid = panels(min(len(names), 4), height=1.7, top=0.3, sharex=True)
    for axes, name, line in zip(grid, names, values.T):
        draw_thinned(axes, line, color=COLOURS[0] if axes is grid[0] else FAINT, linewidth=0.7)
        axes.set_title(short(name))
        for change in changes[:200]:
            axes.axvline(change.step, color=COLOURS[1], linewidth=1)
    labelled = -np.inf
    for change in changes:
        if change.step - labelled > len(values) / 30:
            labelled = change.step
            grid[0].annotate(
                change.kind,
                (change.step, 1),
                (-3, -2),  # points, so that its backing leaves the line whole
                xycoords=grid[0].get_xaxis_transform(),
                textcoords="offset points",
                rotation=90,
                ha="right",
                va="top",
                bbox={"color": "white", "alpha": 0.8, "pad": 0.5},
            )
    label_time(grid[-1], time)
    return grid


def _before_and_after(time: TimeBase, responses: Responses) -> list[Axes]:
    if not responses:
        return []
    columns = min(len(responses), 2)
    grid = panels(math.ceil(len(responses) / columns), columns, height=2.0)
    looks: dict[str, Look] = {"before": {"color": FAINT}, "after": {"color": COLOURS[1]}}
    for axes, (change, name, step_responses) in zip(grid, responses):
        for response, look in zip(step_responses, looks.values()):
            axes.plot(np.arange(response.size) * time.dt, response, **look)
        axes.set_title(f"{short(name, 14)}, near {time.moment_text(change.step)}")
        axes.set_xlabel("time (s)" if time.timed else "time")
    for spare in grid[len(responses) :]:
        spare.remove()
    legend(grid[0], list(looks.items()))
    return grid[: len(responses)]


def _row(change: Change, time: TimeBase) -> list[str]:
    kind = change.kind if np.isnan(change.rate) else f"{change.kind} drift"
    sizes = (change.before, change.after, change.low, change.high)
    return [
        time.moment_text(change.step),
        kind,
        change.signal,
        *(wording.figure(None if np.isnan(size) else size) for size in sizes),
        time.duration_text(change.detected - change.step),
    ]


def change_page(
    summary: ChangesSummary,
    names: Sequence[str],
    values: Floats,
    changes: Sequence[Change],
    responses: Responses,
) -> Page:
    time = TimeBase.of(summary)
    pictures = [
        Picture(
            name="changes",
            title="The log",
            caption="Each line marks where a change began.",
            draw=lambda: _marked(time, names, values, changes),
        ),
        Picture(
            name="responses",
            title="Before and after",
            caption="The response to a rise of 1 in an input, from a fit on each side.",
            draw=lambda: _before_and_after(time, responses),
        ),
    ]
    if not changes:
        return Page(pictures)
    listing = Listing(
        title="Changes",
        header=["began", "kind", "signal", "before", "after", "low", "high", "alarm after"],
        rows=[_row(change, time) for change in changes[:MOST_LISTED]],
        caption="Low and high are a 95% interval for the value after. A lag is in seconds. changes.csv has them all.",
    )
    return Page(pictures, listings=[listing])
