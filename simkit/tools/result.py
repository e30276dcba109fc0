"""What every workflow returns: a summary, figures, and a folder that is written whole or not at all."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from simkit.core.config.documents import write_yaml
from simkit.core.config.errors import InputError, suggest
from simkit.core.files import FORMAT, check_sources, publishing, write_json
from simkit.studies.evaluation.record import notebook_html
from simkit.tools.reporting import writing_report

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from simkit.reports.page import Page

MOST_ROWS = 30  # of a table in a notebook


class WorkflowResult:
    """What every tool returns.

    Attributes
    ----------
    summary : dict
        The content of summary.json.
    folder : Path or None
        Where the result was last saved.

    Examples
    --------
    >>> result = simkit.run("example:drifting_offset", replications=2)
    >>> result.save("study").name
    'study'
    """

    summary: Mapping[str, Any]  # each tool's result narrows it to a TypedDict
    folder: Path | None = None
    sources: Sequence[Path] = ()  # what it was made from, which saving may not replace

    def page(self) -> "Page | None":
        """The content of report.html."""
        return None

    def portable(self) -> "WorkflowResult | None":
        """Return a result with the same page that can be pickled for another process, if there is one."""
        return self

    def write_files(self, folder: Path) -> None:
        """All that the folder holds beside the summary and the report."""
        write_yaml({"format": FORMAT, "command": self.summary["rerun"]}, folder / "scenario.yaml")

    def plot(self, figure: str | None = None, ax: "Axes | Sequence[Axes] | None" = None) -> "Axes | list[Axes]":
        """Draw one of the report's figures, in your own Matplotlib style.

        Parameters
        ----------
        figure : str, optional
            Its name, which is that of its file in a result folder. By default the first.
        ax : Axes or sequence of Axes, optional
            Where to draw: one for each panel, or one that is divided among them. By default, on a new pyplot figure.

        Returns
        -------
        Axes or list of Axes
            The panel, or a list if there are several.
        """
        from simkit.reports.canvas import GivenAxes, UserCanvas, drawing_on

        page = self.page()
        pictures = {picture.name: picture for picture in (page.pictures if page else ())}
        if figure is not None and figure not in pictures:
            raise InputError(f"There is no figure {figure!r} for this result; {suggest(figure, pictures)}")
        with drawing_on(UserCanvas() if ax is None else GivenAxes(ax)):
            for picture in [pictures[figure]] if figure else pictures.values():
                if grid := picture.draw():
                    return grid[0] if len(grid) == 1 else grid
        where = f" in the figure {figure!r}" if figure else ""
        raise InputError(f"This result has nothing to show{where}.")

    def table(self) -> "pd.DataFrame":
        """Return its main findings as a DataFrame, whose `to_latex()` is ready for a paper."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary.get('verdict', '')}>"

    def _repr_html_(self) -> str:
        table = self.table().to_html(max_rows=MOST_ROWS, float_format="{:.4g}".format, na_rep="")
        return notebook_html(self.summary.get("name", type(self).__name__), self.summary.get("verdict", ""), table)

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the result, with its report, into a folder: all of it, or nothing.

        Parameters
        ----------
        out : path
            The folder.
        overwrite : bool
            Whether an earlier result there may be replaced.

        Returns
        -------
        Path
            That folder. The report is its `report.html`.
        """
        check_sources(Path(out), self.sources)
        with publishing(Path(out), overwrite) as folder, writing_report(self, folder):
            self.write_files(folder)
            write_json({key: value for key, value in self.summary.items() if key != "folder"}, folder / "summary.json")
        self.folder = Path(out)
        return self.folder

    def add_to_summary(self, entries: Mapping[str, object]) -> None:
        """Record more in the summary, such as the command that makes the result again."""
        cast(dict[str, object], self.summary).update(entries)

    def saved(self, folder: Path | None, overwrite: bool, sources: Sequence[object] = ()) -> Self:
        """End a workflow: save the result if it has a folder, which its summary then names."""
        self.sources = [Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)]
        if folder:
            self.add_to_summary({"folder": str(self.save(folder, overwrite))})
        return self


class SummaryResult(dict[str, Any], WorkflowResult):
    """A result that is its own summary."""

    @property
    def summary(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self


class PartsResult(WorkflowResult, Sequence[Any]):
    """A result that unpacks into its summary and its tables."""

    parts: tuple[Any, ...]

    def __getitem__(self, place: Any) -> Any:
        return self.parts[place]

    def __len__(self) -> int:
        return len(self.parts)


def plot(
    result: WorkflowResult,
    figure: str | None = None,
    ax: "Axes | Sequence[Axes] | None" = None,
) -> "Axes | list[Axes]":
    """Draw one of a result's figures, in your own Matplotlib style. It is the same as `result.plot(figure, ax)`.

    Parameters
    ----------
    result : WorkflowResult
        What any tool returned.
    figure : str, optional
        Its name, which is that of its file in a result folder. By default the first.
    ax : Axes or sequence of Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    Axes or list of Axes
        The panel, or a list if there are several.

    Examples
    --------
    >>> result = simkit.run("example:drifting_offset", replications=2)
    >>> axes = simkit.plot(result, "ranking")
    """
    return WorkflowResult.plot(result, figure, ax)


def save_result(result: WorkflowResult, out: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """Write a result, with its report, into a folder. It is the same as `result.save(out, overwrite)`.

    Parameters
    ----------
    result : WorkflowResult
        What any tool returned.
    out : path
        The folder.
    overwrite : bool
        Whether an earlier result there may be replaced.

    Returns
    -------
    Path
        That folder.

    Examples
    --------
    >>> result = simkit.run("example:drifting_offset", replications=2)
    >>> folder = simkit.save_result(result, "study")
    >>> (folder / "report.html").exists()
    True
    """
    return result.save(out, overwrite)
