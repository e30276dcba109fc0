"""One look for every figure, and one colour for each agent."""

import math
from typing import TypedDict, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType, LineStyleType

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config.timebase import TimeBase
from simkit.methods.thinning import thinned
from simkit.reports.canvas import FAINT, LEGEND_HANDLE, WIDTH, GridOptions, Layout, current_canvas
from simkit.reports.time_axis import label_time
from simkit.studies.evaluation.record import StudyRecord

Chart = dict[tuple[str, str], tuple[Floats, Floats]]  # the x and y of each line, by agent and label
DASHES: tuple[LineStyleType, ...] = ("-", "--", "-.", ":")
MOST_EVENTS = 40  # more marks would hide the lines
THINNED_BUCKETS = 1500  # about two for each pixel across a figure
MOST_LINES = 6
MOST_TICK_LABELS = 10
ONE_ROW = 92  # letters of a legend; a longer one has its labels shortened


class Look(TypedDict, total=False):
    """Matplotlib's keywords for a line."""

    color: ColorType
    linewidth: float
    linestyle: LineStyleType
    marker: str
    markersize: float
    alpha: float


def short(text: str, length: int = 26) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= length else f"{text[: length - 7]}…{text[-6:]}"


def agent_look(order: int, oracle: bool) -> Look:
    """By the agent's place in its scenario. Once the colours run out, the dashes change."""
    if oracle:
        return {"color": FAINT, "linestyle": ":"}
    colours = current_canvas.get().colours()
    cycles, place = divmod(order, len(colours))
    return {"color": colours[place], "linestyle": DASHES[cycles % len(DASHES)]}


def _tick_label(value: float, in_millions: bool = False) -> str:
    """In full, since a shared power of ten would be printed over the title."""
    if in_millions and 1e6 <= abs(value) < 1e10:
        return f"{value / 1e6:.7g}M"
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e7 else f"{value:.6g}"


def panels(
    rows: int = 1,
    columns: int = 1,
    height: float = 2.6,
    left: float = 0.85,
    top: float = 0.7,
    **options: Unpack[GridOptions],
) -> list[Axes]:
    """Make axes on the current canvas. On a page each is `height` inches high, with `top` inches for a legend."""
    total_height = rows * height + top + 0.35
    if rows > 1:
        total_height -= 0.3
    margins = {
        "left": left / WIDTH,
        "right": 1 - 0.2 / WIDTH,
        "bottom": 0.5 / total_height,
        "top": 1 - top / total_height,
        "hspace": 0.6 / height,
        "wspace": 0.3,
    }
    grid = current_canvas.get().grid(Layout(rows, columns, total_height, margins, options))
    is_small = columns > 1 or height < 2
    for axes in grid:
        axes.locator_params(nbins=4 if is_small else 6)
        axes.xaxis.set_major_formatter(lambda value, _: _tick_label(value))
        axes.yaxis.set_major_formatter(lambda value, _: _tick_label(value, in_millions=True))
    return grid


def draw_thinned(axes: Axes, values: Floats, **look: Unpack[Look]) -> None:
    kept = thinned(values, math.ceil(values.size / THINNED_BUCKETS))
    axes.plot(kept, values[kept], **look)


def legend(axes: Axes, entries: list[tuple[str, Look]]) -> None:
    handles = [Line2D([], [], **look) for _, look in entries]
    fits_one_row = sum(LEGEND_HANDLE + len(label) for label, _ in entries) < ONE_ROW
    labels = [short(label, 84 if fits_one_row else 17) for label, _ in entries]
    # Matplotlib drops a label that starts with an underscore, so they are set afterwards.
    box = current_canvas.get().legend(axes, handles, ["x" * len(label) for label in labels])
    for text, label in zip(box.get_texts(), labels):
        text.set_text(label)


class Lines:
    """A result's lines, and how each agent is drawn."""

    def __init__(self, result: StudyRecord) -> None:
        self.result = result
        self.summary = result.summary
        self.agents = result.summary["agents"]
        self.time = TimeBase.of(result.summary)

    @cached_property
    def _charts(self) -> dict[str, Chart]:
        series = self.result.tables["series"]
        x = series["x"].to_numpy()
        y = series["y"].to_numpy()
        rows_of_lines = series.groupby(["chart", "agent", "label"], sort=False).indices
        charts: dict[str, Chart] = {}
        for (chart, agent, label), rows in sorted(rows_of_lines.items(), key=lambda line: line[1][0]):
            if not np.isnan(y[rows]).all():
                charts.setdefault(chart, {})[agent, label] = x[rows], y[rows]
        return charts

    def chart(self, name: str) -> Chart:
        """Return a chart's lines, by agent and label. The truth's agent is the empty name."""
        return self._charts.get(name, {})

    def labels(self, chart: str) -> list[str]:
        """Return the labels of a chart's lines, each once."""
        return list(dict.fromkeys(label for _, label in self.chart(chart)))

    def of_agent(self, chart: str, name: str) -> dict[str, tuple[Floats, Floats]]:
        """Return one agent's lines in a chart, by label."""
        return {label: line for (agent, label), line in self.chart(chart).items() if agent == name}

    def leading(self, chart: str, most: int = MOST_LINES, oracle: bool = True) -> list[str]:
        """Return the best agents that have lines in a chart. More would be unreadable; the tables have them all."""
        present = {agent for agent, _ in self.chart(chart)}
        names = [name for name in self.agents if name in present]
        if not oracle:
            names = [name for name in names if not self.agents[name]["oracle"]]
        return names[:most]

    def look(self, name: str) -> Look:
        return agent_look(self.agents[name]["order"], self.agents[name]["oracle"])

    def label(self, name: str) -> str:
        if self.agents[name]["oracle"] and name != "oracle":
            return f"{name} (oracle)"
        return name

    def name_agents(self, axes: Axes, names: list[str], *extra: tuple[str, Look]) -> None:
        legend(axes, [*((self.label(name), self.look(name)) for name in names), *extra])

    def label_time(self, grid: list[Axes], last: int = 1) -> None:
        """Give panels a time axis, and a title for it under the `last` few."""
        for axes in grid:
            label_time(axes, self.time, axes in grid[-last:])

    def mark_events(self, axes: Axes, label: str = "event") -> list[tuple[str, Look]]:
        """Draw a line at each event, and return the legend's entry for them, if there are any."""
        look: Look = {"color": FAINT, "linewidth": 0.7, "linestyle": "--"}
        ticks = [tick for x, _ in self.chart("event").values() for tick in x]
        if not 0 < len(ticks) <= MOST_EVENTS:
            return []
        axes.vlines(ticks, 0, 1, transform=axes.get_xaxis_transform(), **look)
        return [(label, look)]


def frame_bulk(axes: Axes, lines: list[Floats]) -> None:
    """Fit the axis to all but the wild first estimates, which would flatten the rest."""
    settled = [line[line.size // 10 :] for line in lines]
    bounds = [np.nanquantile(line, [0.01, 0.99]) for line in settled if np.isfinite(line).any()]
    if not bounds:
        return
    low = np.min(bounds)
    high = np.max(bounds)
    if high > low + 1e-9 * abs(high):
        margin = 0.15 * (high - low)
        axes.set_ylim(low - margin, high + margin)
