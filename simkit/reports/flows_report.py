"""The report of flows estimated from link loads."""

import numpy as np
from matplotlib.axes import Axes

from simkit.compiling.fields import Floats
from simkit.reports.canvas import COLOURS
from simkit.reports.common_figures import TRUTH
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import Look, legend, panels, short
from simkit.reports.summaries import FlowsSummary
from simkit.reports.traffic_figures import draw_flow_matrices
from simkit.studies.evaluation.wording import figure

MOST_DRAWN = 6
MOST_LISTED = 50
SHOWN_ROWS = 600


def _largest(names: list[str], method: str, estimates: dict[str, Floats], low: Floats, high: Floats) -> list[Axes]:
    largest = np.argsort(-np.nanmean(estimates[method], axis=0))[:MOST_DRAWN]
    rows = np.arange(len(low))[-SHOWN_ROWS:]
    grid = panels(len(largest), height=1.3, sharex=True)
    for axes, flow in zip(grid, largest):
        axes.fill_between(rows, low[rows, flow], high[rows, flow], color=COLOURS[0], alpha=0.2, linewidth=0)
        if "truth" in estimates:
            axes.plot(rows, estimates["truth"][rows, flow], **TRUTH)
        axes.plot(rows, estimates[method][rows, flow], color=COLOURS[0], linewidth=0.9)
        axes.set_title(short(names[flow], 60))
    grid[-1].set_xlabel("row")

    entries: list[tuple[str, Look]] = [
        (method, {"color": COLOURS[0]}),
        ("what the loads allow", {"color": COLOURS[0], "alpha": 0.2, "linewidth": 8}),
    ]
    if "truth" in estimates:
        entries.append(("truth", TRUTH))
    legend(grid[0], entries)
    return grid


def flows_page(summary: FlowsSummary, estimates: dict[str, Floats], low: Floats, high: Floats) -> Page:
    names = summary["flows"]
    means = {method: np.nanmean(flows, axis=0) for method, flows in estimates.items()}
    pictures = [
        Picture(
            name="flow_matrix",
            title="Flow matrix",
            caption="Mean flows, from each row to each column.",
            draw=lambda: draw_flow_matrices(names, means),
        ),
        Picture(
            name="flows",
            title="The largest flows",
            caption=f"Up to the last {SHOWN_ROWS} rows.",
            draw=lambda: _largest(names, summary["method"], estimates, low, high),
        ),
    ]

    columns = {**means, "least": low.mean(axis=0), "most": high.mean(axis=0)}
    largest = np.argsort(-means[summary["method"]])[:MOST_LISTED]
    mean_flows = Listing(
        title="Mean flows",
        header=["flow", *columns],
        rows=[[names[flow], *(figure(column[flow]) for column in columns.values())] for flow in largest],
        caption=f"Up to the {MOST_LISTED} largest. flows.csv has all, row by row.",
    )
    errors = [[method, figure(error, digits=3)] for method, error in summary.get("relative_l1_error", {}).items()]
    against_truth = [Listing("Against the truth", ["method", "relative L1 error"], errors)] if errors else []
    return Page(pictures, leading=against_truth, listings=[mean_flows])
