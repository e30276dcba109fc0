"""The report of a sweep: who wins where."""

import math
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba

from simkit.reports.canvas import FAINT, INK
from simkit.reports.common_figures import WIDE_RANGE, logarithmic
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import MOST_TICK_LABELS, Look, agent_look, legend, panels, short
from simkit.studies.evaluation.summary import NO_SCORE, SweepPoint, SweepSummary
from simkit.studies.evaluation.wording import figure, listed, ranking_metric

MOST_DRAWN_AGENTS = 12
MOST_LISTED_AGENTS = 8
MOST_LISTED_POINTS = 200
SPREAD = 0.25  # of the distance between two points of the grid, over which the agents' marks stand side by side
UNSURE_OPACITY = 0.45  # of a cell in which several agents may be best


def _label_axis(axis: Axis, key: str, values: list[object], letters: int) -> None:
    every = math.ceil(len(values) / MOST_TICK_LABELS)
    texts = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values[::every]]
    axis.set_ticks(range(0, len(values), every), [short(text, 12) for text in texts])
    axis.set_label_text(short(key, letters))


def _score_part(summary: SweepSummary, name: str, part: Literal["mean", "low", "high"]) -> np.ndarray:
    """Return an agent's "mean", "low" or "high" at each point, with NaN where it has none."""
    return np.array([point["scores"].get(name, NO_SCORE)[part] for point in summary["points"]], dtype=float)


def _scores(summary: SweepSummary) -> list[Axes]:
    if len(summary["grid"]) > 1:
        return []
    ((key, values),) = summary["grid"].items()
    names = summary["agents_in_order"][:MOST_DRAWN_AGENTS]
    (axes,) = panels()
    for order, name in enumerate(names):
        places = np.arange(len(values)) + SPREAD * ((order + 0.5) / len(names) - 0.5)
        look = _look(summary, name)
        mean = _score_part(summary, name, "mean")
        low = _score_part(summary, name, "low")
        high = _score_part(summary, name, "high")
        axes.vlines(places, low, high, color=look["color"], alpha=0.5)
        axes.plot(places, mean, marker=".", **look)
        may_be_best = [name in point["best"] for point in summary["points"]]
        axes.plot(places[may_be_best], mean[may_be_best], "o", color=look["color"])

    if axes.dataLim.y1 > WIDE_RANGE * axes.dataLim.y0 > 0:
        axes.set_yscale("log")
        logarithmic(axes.yaxis)
    _label_axis(axes.xaxis, key, values, letters=60)
    axes.set_ylabel(ranking_metric(summary).label)
    axes.margins(x=0.03)
    legend(axes, [(name, _look(summary, name)) for name in names])
    return [axes]


def _look(summary: SweepSummary, name: str) -> Look:
    return agent_look(summary["agents_in_order"].index(name), name in summary["oracles"])


def _cell_colour(summary: SweepSummary, best: list[str]) -> tuple[float, float, float, float]:
    if not best:
        return to_rgba("white")
    return to_rgba(_look(summary, best[0])["color"], alpha=1 if len(best) == 1 else UNSURE_OPACITY)


def _winners(summary: SweepSummary) -> list[Axes]:
    """Draw the first key across, and every combination of the other keys upwards."""
    (key, values), *other_keys = summary["grid"].items()
    best_at_points = [point["best"] for point in summary["points"]]
    row_count = len(best_at_points) // len(values)
    colours = [_cell_colour(summary, best) for best in best_at_points]
    image = np.reshape(colours, (len(values), row_count, 4)).swapaxes(0, 1)
    (axes,) = panels(height=min(0.4 * row_count + 0.5, 4), left=1.3)
    axes.imshow(image, aspect="auto", origin="lower", interpolation="nearest")

    names_fit_cells = len(values) <= 8 and row_count <= 12
    if names_fit_cells:
        for column in range(1, len(values)):
            axes.axvline(column - 0.5, color="white")
        for row in range(1, row_count):
            axes.axhline(row - 0.5, color="white")
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        for place, best in enumerate(best_at_points):
            column, row = divmod(place, row_count)
            leader = short(best[0], 11) if best else "none"
            axes.text(column, row, leader, ha="center", va="center", color=INK, size="small", bbox=backing)

    _label_axis(axes.xaxis, key, values, letters=60)
    if len(other_keys) == 1:
        ((second_key, second_values),) = other_keys
        _label_axis(axes.yaxis, second_key, second_values, letters=34)
    else:
        _label_axis(axes.yaxis, "other keys" if other_keys else "", [""] * row_count, letters=34)
    axes.grid(False)

    leaders = dict.fromkeys(best[0] for best in best_at_points if best)
    entries: list[tuple[str, Look]] = [
        (name, {"color": _look(summary, name)["color"], "linewidth": 8}) for name in leaders
    ]
    entries.append(("pale: cannot tell", {"color": FAINT, "alpha": UNSURE_OPACITY, "linewidth": 8}))
    legend(axes, entries)
    return [axes]


def _row(point: SweepPoint, names: list[str], is_share: bool) -> list[str]:
    row = [", ".join(map(str, point["values"])), listed(point["best"]) if point["best"] else "none"]
    for name in names:
        mean = point["scores"].get(name, NO_SCORE)["mean"]
        mark = " ✗" if point["failed"].get(name) else ""
        row.append(figure(mean, is_share) + mark)
    return row


def sweep_page(summary: SweepSummary) -> Page:
    pictures = [
        Picture(
            name="winners",
            title="Who wins where",
            caption="The leader at each point of the grid.",
            draw=lambda: _winners(summary),
        ),
        Picture(
            name="scores",
            title="Scores",
            caption="With 95% intervals. Large marks cannot be ruled out as best.",
            draw=lambda: _scores(summary),
        ),
    ]
    names = summary["agents_in_order"][:MOST_LISTED_AGENTS]
    metric = ranking_metric(summary)
    caption = "sweep.csv has every point."
    if any(any(point["failed"].values()) for point in summary["points"]):
        caption = f"✗ marks an agent that failed some runs. {caption}"
    table = Listing(
        title=metric.label,
        header=[", ".join(summary["grid"]), "best", *names],
        rows=[_row(point, names, metric.share) for point in summary["points"][:MOST_LISTED_POINTS]],
        caption=caption,
    )
    return Page(pictures, listings=[table])
