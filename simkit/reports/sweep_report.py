"""The report of a sweep: who wins where."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from simkit.reports.canvas import FAINT, INK
from simkit.reports.common_figures import logarithmic
from simkit.reports.page import Listing, Page, Picture
from simkit.reports.style import agent_look, legend, panels, short
from simkit.studies.evaluation.wording import figure, listed, ranking_metric


def _label_axis(axes: Axes, which: str, key: str, values: list[Any]) -> None:
    axis, every = getattr(axes, f"{which}axis"), -(-len(values) // 10)
    axis.set_ticks(
        range(0, len(values), every),
        [short(f"{value:.4g}" if isinstance(value, float) else str(value), 12) for value in values[::every]],
    )
    axis.set_label_text(short(key, 60 if which == "x" else 34))


def _scores(summary: dict[str, Any]) -> list[Axes]:
    (key, values), *others = summary["grid"].items()
    if others:
        return []
    (axes,), names, places = panels(), summary["agents_in_order"][:12], np.arange(len(values))
    for name in names:
        scores = [point["scores"].get(name, {}) for point in summary["points"]]
        mean, low, high = (
            np.array([score.get(part) for score in scores], dtype=float) for part in ("mean", "low", "high")
        )
        look = _look(summary, name)
        axes.fill_between(places, low, high, color=look["color"], alpha=0.2, linewidth=0)
        axes.plot(places, mean, marker=".", **look)
        won = [name in point["best"] for point in summary["points"]]
        axes.plot(places[won], mean[won], "o", color=look["color"])
    if axes.dataLim.y0 > 0 and axes.dataLim.y1 > 30 * axes.dataLim.y0:
        axes.set_yscale("log")
        logarithmic(axes.yaxis)
    _label_axis(axes, "x", key, values)
    axes.set_ylabel(ranking_metric(summary).label)
    axes.margins(x=0.03)
    legend(axes, [(name, _look(summary, name)) for name in names])
    return [axes]


def _look(summary: dict[str, Any], name: str) -> dict[str, Any]:
    return agent_look(summary["agents_in_order"].index(name), name in summary["oracles"])


def _winners(summary: dict[str, Any]) -> list[Axes]:
    (key, values), *others = summary["grid"].items()
    best = [point["best"] for point in summary["points"]]
    colours = [
        to_rgba(_look(summary, own[0])["color"], 1 if len(own) == 1 else 0.45) if own else to_rgba("white")
        for own in best
    ]
    image = np.reshape(colours, (len(values), -1, 4)).swapaxes(0, 1)
    (axes,) = panels(height=min(0.4 * len(image) + 0.5, 4), left=1.3)
    axes.imshow(image, aspect="auto", origin="lower", interpolation="nearest")
    if len(values) <= 8 and len(image) <= 12:
        for place, own in enumerate(best):
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(
                *divmod(place, len(image)),
                short(own[0], 11) if own else "none",
                ha="center",
                va="center",
                color=INK,
                size="small",
                bbox=backing,
            )
    _label_axis(axes, "x", key, values)
    _label_axis(axes, "y", *(others[0] if len(others) == 1 else ("other keys" * bool(others), [""] * len(image))))
    axes.grid(False)
    leaders = dict.fromkeys(own[0] for own in best if own)
    unsure = [("pale: cannot tell", {"color": FAINT, "alpha": 0.45, "linewidth": 8})]
    legend(axes, [*((name, {"color": _look(summary, name)["color"], "linewidth": 8}) for name in leaders), *unsure])
    return [axes]


def sweep_page(summary: dict[str, Any]) -> Page:
    pictures = [
        Picture("winners", "Who wins where", "The leader at each point of the grid.", lambda: _winners(summary)),
        Picture(
            "scores", "Scores", "With 95% intervals. Large marks cannot be ruled out as best.", lambda: _scores(summary)
        ),
    ]
    names, share = summary["agents_in_order"][:8], ranking_metric(summary).share
    rows = [
        [", ".join(map(str, point["values"])), listed(point["best"]) if point["best"] else "none"]
        + [
            figure(point["scores"].get(name, {}).get("mean"), share) + " ✗" * bool(point["failed"].get(name))
            for name in names
        ]
        for point in summary["points"][:200]
    ]
    caption = "✗ marks an agent that failed some runs. sweep.csv has every point."
    table = Listing(ranking_metric(summary).label, [", ".join(summary["grid"]), "best", *names], rows, caption)
    return Page(pictures, listings=[table])
