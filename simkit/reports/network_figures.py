"""Figures and tables for a network of queues under control."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.text import Text

from simkit.interfaces.diagram import DiagramEdge, DiagramNode
from simkit.reports.canvas import FAINT, INK
from simkit.reports.page import Listing
from simkit.reports.style import Lines, panels, short
from simkit.reports.traffic_figures import draw_percentiles
from simkit.studies.evaluation import wording
from simkit.studies.evaluation.summary import StudySummary

MOST_NODES = 40  # in a diagram; more could not be read
MOST_CHANCES = 20  # arrows, beyond which their chances are left off
MOST_LAYERS = 6  # side by side; any more go on below
MOST_PANELS = 4
MOST_AGENTS = 3  # in a panel, and in the table
MOST_ROWS = 20  # stations in the table
POINTS_AN_INCH = 72
UTILISATION = colormaps["YlOrRd"]
_COLUMNS = {
    "throughput": "throughput (/s)",
    "utilisation": "utilisation",
    "loss": "loss",
    "mean_wait": "mean wait (s)",
    "wait_p50": "median",
    "wait_p90": "90th percentile",
    "wait_p99": "99th",
}


def _leaders(summary: StudySummary) -> list[str]:
    """The agents that finished some run, in the order of their ranks."""
    return [name for name in summary["agents"] if name in summary.get("stations", {})]


def _layers(nodes: Sequence[DiagramNode], edges: Sequence[DiagramEdge]) -> list[list[str]]:
    """The first nodes, by their distance from where customers come in."""
    ahead: dict[str, list[str]] = {node["name"]: [] for node in nodes}
    for edge in edges:
        ahead[edge["from"]].append(edge["to"])
    entrances = [node["name"] for node in nodes if node.get("entrance") or node.get("root")]
    followers = {edge["to"] for edge in edges}
    roots = [name for name in entrances if name not in followers] or entrances[:1]
    depths: dict[str, int] = {}
    for root in [*roots, *ahead]:
        reached = [] if root in depths else [root]
        depths.setdefault(root, 0)
        for name in reached:
            new = [following for following in ahead[name] if following not in depths]
            depths |= dict.fromkeys(new, depths[name] + 1)
            reached += new
    layers: dict[int, list[str]] = {}
    for name in list(depths)[:MOST_NODES]:
        layers.setdefault(depths[name], []).append(name)
    return [layers[depth] for depth in sorted(layers)]


def _positions(layers: list[list[str]]) -> dict[str, tuple[float, float]]:
    """A column for each layer. A long network winds down the page in bands."""
    positions = {}
    top = 0.0
    for band, first in enumerate(range(0, len(layers), MOST_LAYERS)):
        columns = layers[first : first + MOST_LAYERS]
        height = max(map(len, columns))
        for column, names in enumerate(columns):
            x = MOST_LAYERS - 1 - column if band % 2 else column
            for row, name in enumerate(names):
                positions[name] = (float(x), top - (height - len(names)) / 2 - row)
        top -= height
    return positions


def _draw_node(axes: Axes, node: DiagramNode, position: tuple[float, float], utilisation: float | None) -> Text:
    label = short(node["name"], 12)
    box = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": INK, "linewidth": 0.8}
    ink = INK
    if utilisation is not None:
        label += f"\n{utilisation:.0%}"
        box["facecolor"] = UTILISATION(utilisation**3)  # waits grow steeply only near full use
        ink = "white" if utilisation > 0.85 else INK
    text = axes.text(*position, label, ha="center", va="center", fontsize="small", color=ink, bbox=box, zorder=3)
    if node.get("entrance"):
        arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.9}
        axes.annotate(
            "", (0, 0.5), (-24, 0), xycoords=text, textcoords="offset points", arrowprops=arrow | {"shrinkB": 4}
        )
    return text


def _draw_edge(
    axes: Axes, edge: DiagramEdge, texts: Mapping[str, Text], bend: float, utilisation: float | None
) -> None:
    source = texts[edge["from"]]
    target = texts[edge["to"]]
    start = np.array(source.get_position())
    end = np.array(target.get_position())
    chance = f"{edge['chance']:.3g}" if edge.get("chance", 1) < 1 else ""
    if source is target:
        axes.annotate(
            f"↺ {chance}", (0.5, 1), (0, 6), xycoords=source, textcoords="offset points", fontsize="small", ha="center"
        )
        return
    arrow = {
        "arrowstyle": "-|>",
        "color": FAINT if not utilisation else UTILISATION(0.2 + 0.8 * utilisation),
        "linewidth": 0.9 + 1.5 * (utilisation or 0.0),
        "linestyle": "--" if edge.get("steered") else "-",
        "connectionstyle": f"arc3,rad={bend}",
        "patchA": source.get_bbox_patch(),
        "patchB": target.get_bbox_patch(),
    }
    axes.annotate("", tuple(end), tuple(start), arrowprops=arrow, zorder=4)
    label = f"{utilisation:.0%}" if utilisation else chance
    if label:
        across, up = axes.transData.transform(end) - axes.transData.transform(start)
        shift = np.array([up, -across]) * bend / 2 * POINTS_AN_INCH / axes.figure.dpi  # to the middle of the arc
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.annotate(
            label,
            tuple((start + end) / 2),
            tuple(shift),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize="x-small",
            bbox=box,
            zorder=5,
        )


def _bend(columns: float, is_two_way: bool) -> float:
    """Of an arrow that spans so many columns, so that it clears the nodes between and the arrow that comes back."""
    if columns == 0:
        return 0.6
    if columns > 1:
        return 0.2
    return 0.06 if is_two_way else 0.0


def diagram(lines: Lines) -> list[Axes]:
    """Utilisation under the leading controller, over all runs. A number on an arrow is its chance, or a link's
    utilisation. A dashed arrow is a controller's to choose. At most 40 nodes are drawn, and chances only
    on up to 20 arrows."""
    summary = lines.summary
    leaders = _leaders(summary)
    if not leaders or "diagram" not in summary:
        return []
    stations = summary["stations"][leaders[0]]
    nodes = summary["diagram"]["nodes"]
    edges = summary["diagram"]["edges"]
    positions = _positions(_layers(nodes, edges))
    x, y = np.transpose(list(positions.values()))

    def utilisation(part: DiagramNode | DiagramEdge) -> float | None:
        return stations[part["station"]].get("utilisation") if part.get("station") in stations else None

    (axes,) = panels(height=max(0.75 * (np.ptp(y) + 1.4), 1.2), left=0.2, top=0.3)
    axes.set(xlim=(x.min() - 0.6, x.max() + 0.4), ylim=(y.min() - 0.7, y.max() + 0.7))
    axes.set_axis_off()
    axes.set_title(f"under {short(leaders[0])}")
    drawn = [node for node in nodes if node["name"] in positions]
    texts = {node["name"]: _draw_node(axes, node, positions[node["name"]], utilisation(node)) for node in drawn}
    pairs = {(edge["from"], edge["to"]) for edge in edges}
    for edge in edges:
        if edge["from"] in texts and edge["to"] in texts:
            columns = abs(positions[edge["from"]][0] - positions[edge["to"]][0])
            bend = _bend(columns, is_two_way=(edge["to"], edge["from"]) in pairs)
            shown = edge if len(edges) <= MOST_CHANCES else {**edge, "chance": 1}
            _draw_edge(axes, shown, texts, bend, utilisation(edge))
    return [axes]


def _draw_signals(lines: Lines, grid: Sequence[Axes], chart: str, signals: Sequence[str], names: list[str]) -> None:
    for axes, signal in zip(grid, signals):
        for name in reversed(names):
            if (name, signal) in lines.chart(chart):
                axes.plot(*lines.chart(chart)[name, signal], **lines.look(name), linewidth=0.8)
        axes.set_title(short(signal, 60))


def queues(lines: Lines) -> list[Axes]:
    """Customers who finish a second, and the longest queues, in the first run."""
    names = lines.leading("output", MOST_AGENTS + 1)
    peaks: dict[str, float] = {}
    for (_, signal), (_, lengths) in lines.chart("output").items():
        peaks[signal] = max(peaks.get(signal, 0.0), lengths.max())
    longest = sorted(peaks, key=lambda signal: -peaks[signal])[: MOST_PANELS - 1]
    if not longest:
        return []
    grid = panels(1 + len(longest), height=1.4, sharex=True)
    _draw_signals(lines, grid[:1], "throughput", [""], names)
    grid[0].set_title("throughput (/s)")
    _draw_signals(lines, grid[1:], "output", longest, names)
    events = lines.mark_events(grid[0])
    lines.label_time(grid)
    lines.name_agents(grid[0], names, *events)
    return grid


def moves(lines: Lines) -> list[Axes]:
    """The inputs that the leading controllers moved, in the first run."""
    moved = [key for key, (_, values) in lines.chart("input").items() if np.ptp(values) > 0]
    names = [name for name in lines.agents if any(agent == name for agent, _ in moved)][:MOST_AGENTS]
    signals = list(dict.fromkeys(signal for agent, signal in moved if agent in names))[:MOST_PANELS]
    if not signals:
        return []
    grid = panels(len(signals), height=1.4, sharex=True)
    _draw_signals(lines, grid, "input", signals, names)
    lines.label_time(grid)
    lines.name_agents(grid[0], names)
    return grid


def times(lines: Lines) -> list[Axes]:
    """Percentiles of the time in the system, for those who finish, over all runs."""
    return draw_percentiles(lines, "times", "time in system (s)")


def station_listings(summary: StudySummary) -> list[Listing]:
    """A table of the busiest stations, under the leading controllers."""
    names = _leaders(summary)[:MOST_AGENTS]
    if not names:
        return []
    leading = summary["stations"][names[0]]
    busiest = set(sorted(leading, key=lambda station: -(leading[station].get("utilisation") or 0.0))[:MOST_ROWS])
    rows = []
    for station in (station for station in leading if station in busiest):
        for name in names:
            figures = summary["stations"][name][station]
            cells = [wording.figure(figures.get(key), key in ("utilisation", "loss")) for key in _COLUMNS]
            rows.append([station, name, *cells])
    caption = (
        "Over all runs that finished. A station counts each retry as a visit, and work done in vain as throughput. "
        "summary.json has every station and every agent."
    )
    return [Listing("Stations", ["station", "agent", *_COLUMNS.values()], rows, caption)]
