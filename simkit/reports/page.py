"""A self-contained HTML page, with its figures and tables beside it as files."""

import base64
import functools
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jinja2
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simkit.core.config.settings import as_list
from simkit.reports.canvas import PAGE, drawing_on
from simkit.reports.style import legend, panels
from simkit.studies.evaluation import wording
from simkit.studies.forking import share_out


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


class Page(NamedTuple):
    """The `leading` tables stand above the figures, and the other `listings` below."""

    pictures: Sequence[Picture]
    leading: Sequence[Listing] = ()
    listings: Sequence[Listing] = ()
    template: str = "page.html"
    content: Mapping[str, object] = {}  # whatever else its template needs


def _with_code(sentence: str) -> Markup:
    """Escape a sentence, and set what stands between backquotes as code."""
    if sentence.count("`") % 2:
        return escape(sentence)
    marked = Markup()
    for place, part in enumerate(sentence.split("`")):
        is_code = place % 2 == 1
        marked += Markup("<code>{}</code>").format(part) if is_code else part
    return marked


_SAVING_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"dpi": 120, "pil_kwargs": {"compress_level": 2}},
    "svg": {"metadata": {"Date": None}},
}


def _fix_empty_labels(figure: Figure) -> None:
    """Matplotlib measures every tick again to place an axis's label, even an empty one, unless it has a place."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)


def _save_figure(folder: Path, picture: Picture, is_alone: bool) -> None:
    """Write a picture as PNG and SVG, if it has anything to show. One that is alone leaves a core for each format."""
    with drawing_on(PAGE):
        grid = picture.draw()
        if not grid:
            return
        figure = cast(Figure, grid[0].figure)
        _fix_empty_labels(figure)

        def save_as(kind: str) -> None:
            figure.savefig(folder / f"{picture.name}.{kind}", **_SAVING_OPTIONS[kind])

        if is_alone:
            share_out(save_as, list(_SAVING_OPTIONS))
        else:
            for kind in _SAVING_OPTIONS:
                save_as(kind)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("simkit.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["with_code"] = _with_code
    return templates


def warm_up() -> None:
    """Load the fonts, image writers and templates that the first page would otherwise wait for."""
    with drawing_on(PAGE):
        (axes,) = panels(height=0.5)
        legend(axes, [("line", {})])
        for kind, options in _SAVING_OPTIONS.items():
            cast(Figure, axes.figure).savefig(io.BytesIO(), format=kind, **options)
    for name in _templates().list_templates():
        _templates().get_template(name)


def write_page(folder: Path, page: Page, summary: Mapping[str, object]) -> None:
    """Write report.html into a new folder, and each figure that has anything to show as PNG and SVG."""
    figures = folder / "figures"
    figures.mkdir(exist_ok=True)
    share_out(functools.partial(_save_figure, figures, is_alone=len(page.pictures) == 1), page.pictures)
    files = [(picture, figures / f"{picture.name}.svg") for picture in page.pictures]
    shown = [(picture, base64.b64encode(svg.read_bytes()).decode()) for picture, svg in files if svg.exists()]
    tables = {"requirements": page.leading, "listings": page.listings}
    text = _templates().get_template(page.template).render(pictures=shown, summary=summary, **tables, **page.content)
    (folder / "report.html").write_text(text, encoding="utf-8", errors="replace")


def pid_listing(
    tunings: Mapping[str, Mapping[str, object]], unit: str = "s", band_scale: float | None = None
) -> Listing:
    """Return a table of PID settings. `band_scale` is the input's range over the output's span, if both are known."""
    keys = ("gain", "integral_time", "derivative_time", "kp", "ki", "kd", "proportional_band")
    header = [
        "PID",
        "moves",
        "gain",
        f"integral time ({unit})",
        f"derivative time ({unit})",
        "Kp",
        f"Ki (1/{unit})",
        f"Kd ({unit})",
        "band (%)",
    ]
    rows = []
    for name, tuning in tunings.items():
        for moved, *values, band in zip(*(as_list(tuning[key]) for key in ("input", *keys))):
            scaled_band = band * band_scale if band and band_scale else band
            rows.append([name, moved, *map(wording.figure, [*values, scaled_band])])
    basis = (
        "in per cent of the span, for an input in per cent unless its range was given"
        if band_scale
        else "which supposes that both signals are in per cent of their spans"
    )
    caption = (
        f"In the ISA form, then the parallel form, then as a proportional band, {basis}. "
        "The derivative acts on the output, with a filter at a tenth of its time."
    )
    return Listing("PID settings", header, rows, caption)
