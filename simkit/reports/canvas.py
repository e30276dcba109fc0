"""Where a figure is drawn: on a report's page, or in the user's own Matplotlib style and axes."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypedDict

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from simkit.core.config.errors import InputError

# Okabe and Ito's palette, then Tol's wine for the yellow that white paper hides. Both suit colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")
INK = "#222222"
FAINT = "#888888"
WIDTH = 7.6  # inches, on a page
FONT_SIZE = 9.5  # points, on a page
LETTER_WIDTH = 0.6 / 72  # inches for each point of the font's size
LEGEND_HANDLE = 7  # letters that a legend's line and spacing take

_LITERAL_TEXT: Any = {"text.parse_math": False, "text.usetex": False}  # a $ in a user's name stays a $
_PAGE_STYLE: Any = {
    **_LITERAL_TEXT,
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "grid.color": "#E8E8E8",
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "simkit",
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "ytick.minor.size": 0,
    "xtick.minor.size": 0,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titley": 1.0,
}
_LEGEND_SPACING = {"borderaxespad": 0.1, "columnspacing": 1.2, "handletextpad": 0.7}


class GridOptions(TypedDict, total=False):
    """Keywords for Matplotlib's `subplots`."""

    sharex: bool
    sharey: bool | Literal["row"]
    height_ratios: list[float]


class Layout(NamedTuple):
    """A grid of panels, with its sizes on a page in inches."""

    rows: int
    columns: int
    height: float  # of the whole figure
    margins: dict[str, float]  # as Matplotlib's GridSpec takes them
    options: GridOptions


class Canvas:
    """A page's own. Its margins are fixed, since fitting them is slow."""

    style = _PAGE_STYLE

    def colours(self) -> Sequence[str]:
        return COLOURS

    def grid(self, layout: Layout) -> list[Axes]:
        figure = Figure(figsize=(WIDTH, layout.height))
        grid = figure.subplots(layout.rows, layout.columns, squeeze=False, gridspec_kw=layout.margins, **layout.options)
        return list(grid.flat)

    def legend(self, axes: Axes, handles: list[Line2D], labels: list[str]) -> Legend:
        columns = _legend_columns(labels, WIDTH)
        return axes.figure.legend(handles, labels, loc="upper center", ncols=columns, **_LEGEND_SPACING)


class UserCanvas(Canvas):
    """A new pyplot figure of the user's size and style, so that it shows in a notebook as any other does."""

    style = _LITERAL_TEXT

    def colours(self) -> Sequence[str]:
        cycle = mpl.rcParams["axes.prop_cycle"]
        if cycle == mpl.rcParamsDefault["axes.prop_cycle"]:
            return COLOURS
        return list(cycle.by_key().get("color", COLOURS))

    def grid(self, layout: Layout) -> list[Axes]:
        from matplotlib import pyplot

        width, height = mpl.rcParams["figure.figsize"]
        if layout.rows > 1:  # each panel needs room for its text
            height = max(height, 0.8 * layout.height * mpl.rcParams["font.size"] / FONT_SIZE)
        figure = pyplot.figure(figsize=(width, height), layout="constrained")
        return list(figure.subplots(layout.rows, layout.columns, squeeze=False, **layout.options).flat)

    def legend(self, axes: Axes, handles: list[Line2D], labels: list[str]) -> Legend:
        columns = _legend_columns(labels, axes.figure.bbox.width / axes.figure.dpi)
        return axes.figure.legend(handles, labels, loc="outside upper center", ncols=columns, **_LEGEND_SPACING)


class GivenAxes(UserCanvas):
    """The user's own axes. One is divided among several panels."""

    def __init__(self, given: Axes | Sequence[Axes]) -> None:
        self.axes = list(np.ravel(np.array(given, dtype=object)))
        if not self.axes or not all(isinstance(axes, Axes) for axes in self.axes):
            raise InputError(f"`ax` is {given!r:.60}; give Matplotlib axes, or a list of them.")

    def grid(self, layout: Layout) -> list[Axes]:
        count = layout.rows * layout.columns
        if len(self.axes) == count:
            return list(self.axes)
        place = self.axes[0].get_subplotspec()
        if len(self.axes) > 1 or place is None:
            raise InputError(f"This figure has {count} panel(s), and `ax` has {len(self.axes)}; give as many.")
        sharex = layout.options.get("sharex", False)
        sharey = layout.options.get("sharey", False)
        grid = place.subgridspec(layout.rows, layout.columns).subplots(squeeze=False, sharex=sharex, sharey=sharey)
        self.axes[0].remove()
        return list(grid.flat)

    def legend(self, axes: Axes, handles: list[Line2D], labels: list[str]) -> Legend:
        return axes.legend(handles, labels)


def _legend_columns(labels: Sequence[str], width: float) -> int:
    """All in one row if they fit into so many inches, and otherwise as many as do."""
    room = width / (LETTER_WIDTH * mpl.rcParams["font.size"])
    if sum(LEGEND_HANDLE + len(label) for label in labels) < room:
        return len(labels)
    return max(int(room // (LEGEND_HANDLE + max(map(len, labels)))), 1)


PAGE = Canvas()
current_canvas: ContextVar[Canvas] = ContextVar("canvas", default=PAGE)


@contextmanager
def drawing_on(canvas: Canvas) -> Iterator[None]:
    token = current_canvas.set(canvas)
    # Not rc_context, which would also undo a notebook's choice of backend at its first figure.
    before = {key: mpl.rcParams[key] for key in canvas.style}
    mpl.rcParams.update(canvas.style)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps the text, and a browser has the glyph
            yield
    finally:
        mpl.rcParams.update(before)
        current_canvas.reset(token)
