"""Names beside the points of a scatter plot, placed so that they cover nothing. Positions are shares of the axes."""

import itertools
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from simkit.compiling.fields import Floats
from simkit.reports.canvas import FAINT, LETTER_WIDTH
from simkit.reports.style import short

GAP = 0.04  # from a point to its label
LINE_HEIGHT = 1.5 / 72  # inches for each point of the font's size
SHIFTS = (0, 1, -1, 2, -2, 3, -3, 4, -4)  # lines of text above the point, in order of preference
CLEARANCE = np.array([0.01, 0.02])  # across and up, from the middle of a mark; a little over its radius
SAMPLES = 60  # along each segment of a line that labels avoid


class _Place(NamedTuple):
    """Where a label may stand."""

    box: Bbox
    is_right: bool  # of its point

    @property
    def anchor(self) -> tuple[float, float]:
        """Where its leader ends."""
        return self.box.x0 if self.is_right else self.box.x1, (self.box.y0 + self.box.y1) / 2


def _drawn_points(axes: Axes) -> Floats:
    """Return (points, 2): the marks that are drawn, and samples along the lines."""
    found = [np.empty((0, 2))]
    for line in axes.lines:
        to_shares = line.get_transform() + axes.transAxes.inverted()
        vertices = to_shares.transform(line.get_xydata())
        found.append(vertices)
        found.append(np.linspace(vertices[:-1], vertices[1:], SAMPLES).reshape(-1, 2))
    return np.vstack(found)


def _places(x: float, y: float, width: float, height: float) -> list[_Place]:
    """Return the places for a label of this size beside a point, the nearest first."""
    places = []
    for shift, is_right in itertools.product(SHIFTS, (True, False)):
        left = x + GAP if is_right else x - GAP - width
        bottom = y + (shift - 0.5) * height
        places.append(_Place(Bbox.from_bounds(left, bottom, width, height), is_right))
    return places


def _clashes(place: _Place, labels: list[Bbox], drawn: Floats) -> tuple[int, bool, int]:
    """Return what a label there would spoil, the worst first: other labels, the frame, and drawn points."""
    box = place.box
    is_outside = box.x0 < 0 or box.x1 > 1 or box.y0 < 0 or box.y1 > 1
    text = box.expanded(1.0, 0.9)  # labels on neighbouring lines touch, but do not clash
    is_covered = np.all((drawn > text.min - CLEARANCE / 2) & (drawn < text.max + CLEARANCE / 2), axis=1)
    return text.count_overlaps(labels), is_outside, int(is_covered.sum())


def _marks_crossed(point: Floats, place: _Place, marks: Floats) -> int:
    """Return how many other marks a leader would run through, and so seem to come from."""
    is_other = np.any(np.abs(marks - point) > CLEARANCE, axis=1)
    leader = np.linspace(point, place.anchor, SAMPLES)
    is_near = np.all(np.abs(leader[:, None] - marks[is_other]) < CLEARANCE, axis=2)
    return int(is_near.any(axis=0).sum())


def name_points(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    """Label each point, on a leader, in the nearest free place. Call it once all is drawn and the limits are set."""
    axes.autoscale_view()
    drawn = _drawn_points(axes)
    axes_width = axes.bbox.width / axes.figure.dpi
    axes_height = axes.bbox.height / axes.figure.dpi
    letter_width = LETTER_WIDTH * rcParams["font.size"] / axes_width
    line_height = LINE_HEIGHT * rcParams["font.size"] / axes_height
    marks = axes.transLimits.transform(np.reshape(list(points.values()), (-1, 2)))
    labels: list[Bbox] = []
    for name, point in sorted(points.items(), key=lambda named: named[1][1]):
        label = short(name, 18)
        mark = axes.transLimits.transform(point)
        places = _places(mark[0], mark[1], letter_width * len(label), line_height)
        best = min(places, key=lambda place: (*_clashes(place, labels, drawn), _marks_crossed(mark, place, marks)))
        labels.append(best.box)
        leader = {"arrowstyle": "-", "color": FAINT, "linewidth": 0.5, "relpos": (0 if best.is_right else 1, 0.5)}
        side = "left" if best.is_right else "right"
        axes.annotate(label, point, best.anchor, textcoords="axes fraction", ha=side, va="center", arrowprops=leader)
