"""The report of a staffing plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.timebase import TimeBase
from simkit.reports.canvas import COLOURS, FAINT
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import panels
from simkit.reports.time_axis import label_time


def _plan(summary: dict[str, Any], plan: pd.DataFrame, ticks: Sequence[Ints]) -> list[Axes]:
    grid, edges = panels(4, height=1.5, top=0.3, sharex=True), np.ravel([(own[0], own[-1] + 1) for own in ticks])
    gaps = 2 * np.flatnonzero(edges[2::2] > edges[1:-1:2]) + 2
    lines = {
        "servers": plan.servers,
        "arrivals expected": plan.arrivals,
        "answered in time (%)": 100 * plan.service_level,
        "occupancy (%)": 100 * plan.occupancy,
    }
    for axes, (title, line) in zip(grid, lines.items()):
        axes.plot(
            np.insert(edges, gaps, edges[gaps]),
            np.insert(line.to_numpy(float).repeat(2), gaps, np.nan),
            color=COLOURS[0],
        )
        axes.set(title=title, ylim=(0, None))
    grid[2].axhline(100 * summary["share"], color=FAINT, linestyle="--")
    grid[3].set_xlim(edges[0], edges[-1] - 1e-3)  # or a midnight at the end would date it a day late
    label_time(grid[3], TimeBase.of(summary))
    return grid


def _past(summary: dict[str, Any], days: Sequence[int], levels: Floats) -> list[Axes]:
    if not days:
        return []
    (axes,) = panels(height=2.0, top=0.3)
    axes.plot(days, 100 * levels, "o", color=COLOURS[0])
    axes.axhline(100 * summary["share"], color=FAINT, linestyle="--")
    axes.set(title="answered in time (%)", ylim=(0, 103))
    label_time(axes, TimeBase.of(summary))
    return [axes]


def plan_page(
    summary: dict[str, Any], plan: pd.DataFrame, ticks: Sequence[Ints], days: Sequence[int], levels: Floats
) -> Page:
    caption = "Each day was planned the evening before, and its real arrivals were then simulated."
    pictures = [
        Picture("plan", "The plan", "The dashed line is the target.", lambda: _plan(summary, plan, ticks)),
        Picture("past", "On past days", caption, lambda: _past(summary, days, levels)),
    ]
    formats = {
        "arrivals": ("arrivals", ",.0f"),
        "servers": ("servers", ""),
        "on_duty": ("before shrinkage", "g"),
        "service_level": ("in time", ".0%"),
        "occupancy": ("occupancy", ".0%"),
        "mean_wait": ("mean wait (s)", ",.0f"),
        "abandonment": ("give up", ".1%"),
    }
    rows = [
        [row["time"][:16].replace("T", " "), *(format(row[key], own) for key, (_, own) in formats.items())]
        for row in plan[:200].to_dict("records")
    ]
    listing = Listing(
        "By interval", ["from", *(title for title, _ in formats.values())], rows, "plan.csv has them all."
    )
    return Page(pictures, listings=[listing])
