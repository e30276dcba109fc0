"""The report of a staffing plan."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.timebase import TimeBase
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import panels
from simkit.reports.time_axis import label_time
from simkit.tools.staff.summary import PlanSummary

LISTED_INTERVALS = 200
# The title and the format of each of the plan's columns that the page lists.
_COLUMNS = {
    "arrivals": ("arrivals", ",.0f"),
    "servers": ("servers", ""),
    "on_duty": ("before shrinkage", "g"),
    "service_level": ("in time", ".0%"),
    "occupancy": ("occupancy", ".0%"),
    "mean_wait": ("mean wait (s)", ",.0f"),
    "abandonment": ("give up", ".1%"),
}


def _plan(summary: PlanSummary, plan: pd.DataFrame, ticks: Sequence[Ints]) -> list[Axes]:
    grid = panels(4, height=1.5, top=0.3, sharex=True)
    edges = np.ravel([(interval[0], interval[-1] + 1) for interval in ticks])
    closures = 2 * np.flatnonzero(edges[2::2] > edges[1:-1:2]) + 2  # where the lines break
    x = np.insert(edges, closures, edges[closures])
    lines = {
        "servers": plan.servers,
        "arrivals expected": plan.arrivals,
        "answered in time (%)": 100 * plan.service_level,
        "occupancy (%)": 100 * plan.occupancy,
    }
    for axes, (title, line) in zip(grid, lines.items()):
        axes.plot(x, np.insert(line.to_numpy(float).repeat(2), closures, np.nan), color=COLOURS[0])
        axes.set(title=title, ylim=(0, None))
    grid[2].axhline(100 * summary["share"], color=FAINT, linestyle="--")
    grid[3].set_xlim(edges[0], edges[-1] - 1e-3)  # or a midnight at the end would date it a day late
    label_time(grid[3], TimeBase.of(summary))
    return grid


def _past(summary: PlanSummary, days: Sequence[int], levels: Floats) -> list[Axes]:
    if not days:
        return []
    (axes,) = panels(height=2.0, top=0.3)
    axes.plot(days, 100 * levels, "o", color=COLOURS[0])
    axes.axhline(100 * summary["share"], color=FAINT, linestyle="--")
    axes.set(title="answered in time (%)", ylim=(0, 103))
    label_time(axes, TimeBase.of(summary))
    return [axes]


def _listing(plan: pd.DataFrame) -> Listing:
    rows = []
    for interval in plan[:LISTED_INTERVALS].to_dict("records"):
        start = interval["time"][:16].replace("T", " ")  # to the minute
        figures = [format(interval[key], pattern) for key, (_, pattern) in _COLUMNS.items()]
        rows.append([start, *figures])
    titles = [title for title, _ in _COLUMNS.values()]
    return Listing("By interval", ["from", *titles], rows, "plan.csv has them all.")


def plan_page(
    summary: PlanSummary, plan: pd.DataFrame, ticks: Sequence[Ints], days: Sequence[int], levels: Floats
) -> Page:
    """Describe the report of a plan.

    `ticks` are those of each interval. `days` has the first tick of each past day, and `levels` its service level.
    """
    caption = "Each day was planned the evening before, and its real arrivals were then simulated."
    pictures = [
        Picture("plan", "The plan", "The dashed line is the target.", lambda: _plan(summary, plan, ticks)),
        Picture("past", "On past days", caption, lambda: _past(summary, days, levels)),
    ]
    return Page(pictures, listings=[_listing(plan)])
