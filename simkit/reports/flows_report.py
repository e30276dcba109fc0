"""The report of flows estimated from link loads."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.reports.canvas import COLOURS
from simkit.reports.common_figures import TRUTH
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import legend, panels, short
from simkit.reports.traffic_figures import draw_flow_matrices
from simkit.studies.evaluation.wording import figure

SHOWN_ROWS = 600


def _largest(names: list[str], method: str, estimates: dict[str, Floats], low: Floats, high: Floats) -> list[Axes]:
    largest, rows = np.argsort(-np.nanmean(estimates[method], axis=0))[:6], np.arange(len(low))[-SHOWN_ROWS:]
    grid = panels(len(largest), height=1.3, sharex=True)
    for axes, flow in zip(grid, largest):
        axes.fill_between(rows, low[rows, flow], high[rows, flow], color=COLOURS[0], alpha=0.2, linewidth=0)
        if "truth" in estimates:
            axes.plot(rows, estimates["truth"][rows, flow], **TRUTH)
        axes.plot(rows, estimates[method][rows, flow], color=COLOURS[0], linewidth=0.9)
        axes.set_title(short(names[flow], 60))
    grid[-1].set_xlabel("row")
    band = {"color": COLOURS[0], "alpha": 0.2, "linewidth": 8}
    legend(
        grid[0],
        [(method, {"color": COLOURS[0]}), ("what the loads allow", band), *[("truth", TRUTH)] * ("truth" in estimates)],
    )
    return grid


def flows_page(summary: dict[str, Any], estimates: dict[str, Floats], low: Floats, high: Floats) -> Page:
    names, means = summary["flows"], {title: np.nanmean(own, axis=0) for title, own in estimates.items()}
    pictures = [
        Picture(
            "flow_matrix",
            "Flow matrix",
            "Mean flows, from each row to each column.",
            lambda: draw_flow_matrices(names, means),
        ),
        Picture(
            "flows",
            "The largest flows",
            f"Up to the last {SHOWN_ROWS} rows.",
            lambda: _largest(names, summary["method"], estimates, low, high),
        ),
    ]
    columns = {**means, "least": low.mean(axis=0), "most": high.mean(axis=0)}
    rows = [
        [names[flow], *(figure(own[flow]) for own in columns.values())]
        for flow in np.argsort(-means[summary["method"]])[:50]
    ]
    errors = [[method, figure(error, digits=3)] for method, error in summary.get("relative_l1_error", {}).items()]
    return Page(
        pictures,
        leading=[Listing("Against the truth", ["method", "relative L1 error"], errors)] * bool(errors),
        listings=[
            Listing("Mean flows", ["flow", *columns], rows, "Up to the 50 largest. flows.csv has all, row by row.")
        ],
    )
