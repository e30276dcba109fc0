"""Block diagrams of control structures, and the tables of their settings."""

from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.typing import ColorType

from simkit.interfaces.descriptions import ScheduledGains
from simkit.reports.canvas import FAINT, INK, WIDTH, Layout, current_canvas
from simkit.reports.page import Listing
from simkit.reports.style import Lines, short
from simkit.studies.evaluation import wording
from simkit.studies.evaluation.summary import AgentSummary, ControllerSummary, StudySummary

ROW_HEIGHT = 1.15  # inches
BOX_HEIGHT = 0.42  # inches
Junction = tuple[str, ...]  # what a loop moves: some inputs of the plant, or the set point of an inner loop
MOST_DIAGRAMS = 6


def loops_of(name: str, entry: AgentSummary) -> Mapping[str, ControllerSummary]:
    """Return an agent's loops, if it is a structure."""
    if entry.get("loops"):
        return entry["loops"]
    return {name: entry} if "wiring" in entry else {}


class _Place(NamedTuple):
    depth: int  # the loops between this one and the plant
    row: int


class _Diagram:
    """Signals run from left to right, into the plant. Readings come in from below, and feedforward from above.

    Positions are in inches.
    """

    def __init__(self, loops: Mapping[str, ControllerSummary], inputs: list[str]) -> None:
        self.loops = loops
        self.inputs = inputs
        self.places: dict[str, _Place] = {}
        self.rows = 0
        for junction in dict.fromkeys(self._moved_by(name) for name in loops):
            if not self._is_loop(junction):
                self._place(junction, depth=0)
        self.columns = 1 + max(place.depth for place in self.places.values())
        self.pitch = min(4.6 / self.columns, 2.9)  # from one column to the next
        self.box_width = 0.36 * self.pitch
        self.font_size = min(8.5, 4.0 * self.pitch)

    def _moved_by(self, name: str) -> Junction:
        return tuple(self.loops[name]["wiring"]["moves"])

    def _is_loop(self, junction: Junction) -> bool:
        return junction[0] in self.loops and junction[0] not in self.inputs

    def _loops_moving(self, junction: Junction) -> list[str]:
        """Return the loops that move a junction: the main one first, and then its overrides."""
        names = [name for name in self.loops if self._moved_by(name) == junction]
        return sorted(names, key=lambda name: "select" in self.loops[name]["wiring"])

    def _has_outer_loop(self, name: str) -> bool:
        return self._is_loop((name,)) and bool(self._loops_moving((name,)))

    def _place(self, junction: Junction, depth: int) -> None:
        for name in self._loops_moving(junction):
            self.places[name] = _Place(depth, self.rows)
            if self._has_outer_loop(name):
                self._place((name,), depth + 1)
            else:
                self.rows += 1

    def draw(self, axes: Axes, colour: ColorType) -> None:
        self.axes = axes
        plant_left = 1.25 + self.pitch * self.columns
        self._draw_plant(plant_left)
        for name, place in self.places.items():
            x = plant_left - self.pitch * (place.depth + 1)
            self._draw_loop(name, x, -ROW_HEIGHT * place.row, colour)

    def _draw_plant(self, left: float) -> None:
        top = 0.45
        width = 0.55
        height = ROW_HEIGHT * self.rows - 0.25
        self.axes.add_patch(Rectangle((left, top - height), width, height, fill=False, color=INK))
        self._text(left + width / 2, top - height / 2, "plant")
        outputs = list(dict.fromkeys(loop["wiring"]["measures"] for loop in self.loops.values()))
        for place, name in enumerate(outputs):
            y = top - height * (place + 0.6) / len(outputs)
            self._arrow((left + width, y), (left + 1.0, y))
            self._text(left + 0.6, y + 0.12, short(name, 15), ha="left")

    def _signals_from_above(self, name: str) -> list[str]:
        loop = self.loops[name]
        labels = [f"{short(signal, 12)} ahead" for signal in loop.get("feedforward", ())]
        if "schedule" in loop:
            labels.append(f"by {short(loop['schedule']['signal'], 12)}")
        if "ratio_to" in loop["wiring"]:
            labels.append(f"× {short(loop['wiring']['ratio_to'], 12)}")
        return labels

    def _draw_loop(self, name: str, x: float, y: float, colour: ColorType) -> None:
        wiring = self.loops[name]["wiring"]
        middle = x + self.box_width / 2
        bottom = y - BOX_HEIGHT / 2
        self.axes.add_patch(Rectangle((x, bottom), self.box_width, BOX_HEIGHT, fill=False, color=colour, linewidth=1.5))
        title = wiring["type"] if len(self.loops) == 1 else f"{short(name, 12)}\n{wiring['type']}"
        self._text(middle, y, title)

        self._arrow((middle, y - 0.45), (middle, bottom))
        self._text(middle + 0.06, y - 0.39, short(wiring["measures"], 18), ha="left")
        from_above = self._signals_from_above(name)
        if from_above:
            self._arrow((middle, y + 0.45), (middle, y + BOX_HEIGHT / 2))
            self._text(middle + 0.06, y + 0.39, ", ".join(from_above), ha="left")
        if not self._has_outer_loop(name):
            setpoint = f"{wiring['setpoint']:g}" if "setpoint" in wiring else "set point"
            self._arrow((x - 0.9, y), (x, y))
            self._text(x - 0.9, y + 0.1, setpoint, ha="left")
        self._draw_command(name, x + self.box_width, y, end=x + self.pitch)

    def _draw_command(self, name: str, x: float, y: float, end: float) -> None:
        """Draw the line from a loop to what it moves. An override's line ends at the main loop's selector."""
        moved = self._moved_by(name)
        main, *overrides = self._loops_moving(moved)
        selector = x + 0.2 * (end - x)
        if name != main:
            self.axes.plot([x, selector], [y, y], color=FAINT, linewidth=1)
            self._arrow((selector, y), (selector, -ROW_HEIGHT * self.places[main].row - 0.1))
            return

        label = "set point" if self._is_loop(moved) else ", ".join(moved)
        self._arrow((x, y), (end, y))
        self._text(end - 0.1, y + 0.12, short(label, 20), ha="right")
        if len(moved) > 1:
            self._text(end - 0.1, y - 0.12, "split range", ha="right")
        if overrides:
            selections = "/".join(self.loops[override]["wiring"]["select"] for override in overrides)
            self._text(selector, y, selections, box={"boxstyle": "round", "facecolor": "white", "edgecolor": INK})

    def _text(self, x: float, y: float, text: str, ha: str = "center", box: dict[str, str] | None = None) -> None:
        self.axes.text(x, y, text, ha=ha, va="center", fontsize=self.font_size, bbox=box)

    def _arrow(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        self.axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": FAINT, "shrinkA": 0, "shrinkB": 0})


def structures(lines: Lines) -> list[Axes]:
    """Each loop's reading comes in from below. From above come its feedforward signals, the signal that schedules
    its gains, and the signal that multiplies its set point."""
    inputs = lines.labels("input")
    loops_of_agents = {name: loops_of(name, entry) for name, entry in lines.agents.items()}
    shown = [name for name, loops in loops_of_agents.items() if loops][:MOST_DIAGRAMS]
    if not shown:
        return []
    diagrams = [_Diagram(loops_of_agents[name], inputs) for name in shown]
    heights = [ROW_HEIGHT * diagram.rows + 0.3 for diagram in diagrams]
    margins: dict[str, float] = {"left": 0, "right": 1, "bottom": 0, "top": 1, "hspace": 0}
    grid = current_canvas.get().grid(Layout(len(shown), 1, sum(heights), margins, {"height_ratios": heights}))
    for axes, name, diagram, height in zip(grid, shown, diagrams, heights):
        axes.set(xlim=(0, WIDTH), ylim=(0.8 - height, 0.8))
        axes.set_axis_off()
        axes.text(0.1, 0.55, short(name, 40), weight="bold")
        diagram.draw(axes, lines.look(name)["color"])
    return grid


def labelled_loops(summary: StudySummary) -> dict[str, ControllerSummary]:
    """Return each agent, or each loop of a structure, by its label in a table."""
    loops: dict[str, ControllerSummary] = {}
    for agent, entry in summary["agents"].items():
        if entry.get("loops"):
            loops |= {f"{agent}: {name}": loop for name, loop in entry["loops"].items()}
        else:
            loops[agent] = entry
    return loops


def _schedule_rows(name: str, schedule: ScheduledGains) -> list[list[str]]:
    rows = []
    for k, point in enumerate(schedule["at"]):
        integral_time = float(schedule["integral_time"][k]) if schedule["integral_time"] else None
        settings = point, schedule["gain"][k], integral_time, float(schedule["derivative_time"][k])
        rows.append([name, schedule["signal"], *map(wording.figure, settings)])
    return rows


def compensation_listings(summary: StudySummary) -> list[Listing]:
    """Return the tables of feedforward settings and of gain schedules."""
    feedforward_rows = []
    schedule_rows = []
    for name, loop in labelled_loops(summary).items():
        for signal, settings in loop.get("feedforward", {}).items():
            feedforward_rows.append([name, signal, *map(wording.figure, settings.values())])
        if "schedule" in loop:
            schedule_rows += _schedule_rows(name, loop["schedule"])

    schedule_header = ["loop", "by", "at", "gain", "integral time (s)", "derivative time (s)"]
    return [
        Listing("Feedforward", ["loop", "from", "gain", "lead (s)", "lag (s)", "delay (s)"], feedforward_rows),
        Listing("Gain schedules", schedule_header, schedule_rows),
    ]
