"""A self-contained HTML page, with its figures and tables beside it as files."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.axes import Axes

from simkit.config.settings import as_list
from simkit.data.files import inert
from simkit.evaluation import wording
from simkit.report.style import styled


class Picture(NamedTuple):
    name: str  # of its files
    title: str
    caption: str
    draw: Callable[[], list[Axes]]


class Listing(NamedTuple):
    """A table of text. A row's first cell names it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def write_page(folder: Path, template: str, pictures: Sequence[Picture], **content: Any) -> None:
    """Write report.html, and each figure that has anything to show as PNG and SVG."""
    (folder / "figures").mkdir(exist_ok=True)
    shown = []
    for picture in pictures:
        with styled():
            if grid := picture.draw():
                figure: Any = grid[0].figure
                figure.savefig(folder / "figures" / f"{picture.name}.png", dpi=120, pil_kwargs={"compress_level": 3})
                figure.savefig(svg := folder / "figures" / f"{picture.name}.svg", metadata={"Date": None})
                shown.append((picture, base64.b64encode(svg.read_bytes()).decode()))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("simkit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template).render(pictures=shown, **content)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")


def write_json(content: Any, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(table: Any, path: Path) -> None:
    table = table.rename(columns=inert)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(inert)
    table.to_csv(path, index=False, encoding="utf-8")


def pid_listing(tunings: Mapping[str, dict[str, Any]]) -> Listing:
    keys = ("gain", "integral_time", "derivative_time", "kp", "ki", "kd", "proportional_band")
    header = [
        "PID",
        "moves",
        "gain",
        "integral time (s)",
        "derivative time (s)",
        "Kp",
        "Ki (1/s)",
        "Kd (s)",
        "band (%)",
    ]
    rows = [
        [name, moved, *map(wording.figure, values)]
        for name, own in tunings.items()
        for moved, *values in zip(*(as_list(own[key]) for key in ("input", *keys)))
    ]
    caption = (
        "In the ISA form, then the parallel form, then as a proportional band, which supposes that both "
        "signals are in per "
        "cent of their spans. The derivative acts on the output, with a filter at a tenth of its time."
    )
    return Listing("PID settings", header, rows, caption)
