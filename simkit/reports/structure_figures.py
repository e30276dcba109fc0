"""Block diagrams of control structures, and the tables of their settings."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from simkit.reports.canvas import FAINT, INK, WIDTH, Layout, current_canvas
from simkit.reports.page import Listing
from simkit.reports.style import Lines, short
from simkit.studies.evaluation import wording

MOST_DIAGRAMS = 6
ROW, BOX_HEIGHT = 1.15, 0.42  # inches


def loops_of(name: str, entry: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """An agent's loops, if it is a structure."""
    return dict(entry.get("loops") or ({name: entry} if "wiring" in entry else {}))


class _Diagram:
    """Signals run from left to right, into the plant. Readings come in from below, and feedforward from above."""

    def __init__(self, loops: dict[str, dict[str, Any]], inputs: list[str]) -> None:
        self.loops, self.inputs, self.places = loops, inputs, dict[str, tuple[int, int]]()
        self.rows = 0
        for junction in dict.fromkeys(tuple(own["wiring"]["moves"]) for own in loops.values()):
            if not self._inner(junction):
                self._place(junction, 0)
        self.columns = 1 + max(depth for depth, _ in self.places.values())

    def _inner(self, junction: tuple[str, ...]) -> bool:
        return junction[0] in self.loops and junction[0] not in self.inputs

    def _at(self, junction: tuple[str, ...]) -> list[str]:
        names = [name for name, own in self.loops.items() if tuple(own["wiring"]["moves"]) == junction]
        return sorted(names, key=lambda name: "select" in self.loops[name]["wiring"])

    def _place(self, junction: tuple[str, ...], depth: int) -> None:
        for name in self._at(junction):
            self.places[name] = depth, self.rows
            if self._inner((name,)) and self._at((name,)):
                self._place((name,), depth + 1)
            else:
                self.rows += 1

    def draw(self, axes: Axes, colour: str) -> None:
        self.axes, pitch = axes, min(4.6 / self.columns, 2.9)
        self.size, self.width, plant = min(8.5, 4.0 * pitch), 0.36 * pitch, 1.25 + pitch * self.columns
        axes.add_patch(Rectangle((plant, 0.7 - ROW * self.rows), 0.55, ROW * self.rows - 0.25, fill=False, color=INK))
        self._text(plant + 0.275, 0.575 - ROW * self.rows / 2, "plant")
        for i, name in enumerate(
            outputs := list(dict.fromkeys(own["wiring"]["measures"] for own in self.loops.values()))
        ):
            y = 0.45 - (ROW * self.rows - 0.25) * (i + 0.6) / len(outputs)
            self._arrow((plant + 0.55, y), (plant + 1.0, y))
            self._text(plant + 0.6, y + 0.09, short(name, 15), ha="left")
        for name, (depth, row) in self.places.items():
            self._loop(name, plant - pitch * (depth + 1), -ROW * row, pitch, colour)

    def _loop(self, name: str, x: float, y: float, pitch: float, colour: str) -> None:
        loop, wiring, middle = self.loops[name], self.loops[name]["wiring"], x + self.width / 2
        self.axes.add_patch(
            Rectangle((x, y - BOX_HEIGHT / 2), self.width, BOX_HEIGHT, fill=False, color=colour, linewidth=1.5)
        )
        self._text(middle, y, wiring["type"] if len(self.loops) == 1 else f"{short(name, 12)}\n{wiring['type']}")
        self._arrow((middle, y - 0.45), (middle, y - BOX_HEIGHT / 2))
        self._text(middle + 0.06, y - 0.39, short(wiring["measures"], 18), ha="left")
        above = [f"{short(own, 12)} ahead" for own in loop.get("feedforward", ())]
        above += [f"by {short(loop['schedule']['signal'], 12)}"] if "schedule" in loop else []
        above += [f"× {short(wiring['ratio_to'], 12)}"] if "ratio_to" in wiring else []
        if above:
            self._arrow((middle, y + 0.45), (middle, y + BOX_HEIGHT / 2))
            self._text(middle + 0.06, y + 0.39, ", ".join(above), ha="left")
        if not (self._inner((name,)) and self._at((name,))):
            self._arrow((x - 0.9, y), (x, y))
            self._text(x - 0.9, y + 0.1, f"{wiring['setpoint']:g}" if "setpoint" in wiring else "set point", ha="left")
        self._junction(name, x + self.width, y, x + pitch)

    def _junction(self, name: str, x: float, y: float, end: float) -> None:
        moves = tuple(self.loops[name]["wiring"]["moves"])
        rivals, selector = self._at(moves), x + 0.2 * (end - x)
        if name != rivals[0]:
            self.axes.plot([x, selector], [y, y], color=FAINT, linewidth=1)
            self._arrow((selector, y), (selector, -ROW * self.places[rivals[0]][1] - 0.1))
            return
        label = "set point" if self._inner(moves) else ", ".join(moves)
        self._arrow((x, y), (end, y))
        self._text(end - 0.1, y + 0.12, short(label, 20), ha="right")
        self._text(end - 0.1, y - 0.12, "split range" * (len(moves) > 1), ha="right")
        if selects := [self.loops[own]["wiring"]["select"] for own in rivals[1:]]:
            self._text(
                selector, y, "/".join(selects), bbox={"boxstyle": "round", "facecolor": "white", "edgecolor": INK}
            )

    def _text(self, x: float, y: float, text: str, ha: str = "center", **more: Any) -> None:
        self.axes.text(x, y, text, ha=ha, va="center", fontsize=self.size, **more)

    def _arrow(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        self.axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": FAINT, "shrinkA": 0, "shrinkB": 0})


def structures(lines: Lines) -> list[Axes]:
    """Each loop's reading comes in from below. From above come disturbances that it meets ahead, the signal that its
    settings go by, and the signal that multiplies its set point."""
    inputs = list(dict.fromkeys(label for _, label in lines.chart("input")))
    found = {name: _Diagram(loops, inputs) for name, entry in lines.agents.items() if (loops := loops_of(name, entry))}
    if not (shown := list(found)[:MOST_DIAGRAMS]):
        return []
    heights = [ROW * found[name].rows + 0.3 for name in shown]
    margins: dict[str, float] = {"left": 0, "right": 1, "bottom": 0, "top": 1, "hspace": 0}
    grid = current_canvas.get().grid(Layout(len(shown), 1, sum(heights), margins, {"height_ratios": heights}))
    for axes, name, height in zip(grid, shown, heights):
        axes.set(xlim=(0, WIDTH), ylim=(0.8 - height, 0.8))
        axes.set_axis_off()
        axes.text(0.1, 0.55, short(name, 40), weight="bold")
        found[name].draw(axes, lines.look(name)["color"])
    return grid


def by_loop(summary: dict[str, Any], key: str) -> dict[str, Any]:
    """What each agent, or each loop of a structure, has under this key."""
    found: dict[str, Any] = {}
    for name, entry in summary["agents"].items():
        loops = {f"{name}: {loop}": own for loop, own in entry.get("loops", {}).items()} or {name: entry}
        found |= {label: own[key] for label, own in loops.items() if key in own}
    return found


def compensation_listings(summary: dict[str, Any]) -> list[Listing]:
    ahead = [
        [name, signal, *map(wording.figure, own.values())]
        for name, paths in by_loop(summary, "feedforward").items()
        for signal, own in paths.items()
    ]
    scheduled = [
        [name, table["signal"], *map(wording.figure, row)]
        for name, table in by_loop(summary, "schedule").items()
        for row in zip(
            table["at"], table["gain"], table["integral_time"] or [None] * len(table["at"]), table["derivative_time"]
        )
    ]
    return [
        Listing("Feedforward", ["loop", "from", "gain", "lead (s)", "lag (s)", "delay (s)"], ahead),
        Listing("Gain schedules", ["loop", "by", "at", "gain", "integral time (s)", "derivative time (s)"], scheduled),
    ]
