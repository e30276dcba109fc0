"""What every workflow returns: a summary, figures, and a folder that is written whole or not at all."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from simkit.core.config.documents import write_yaml
from simkit.core.config.errors import InputError, suggest
from simkit.core.files import FORMAT, check_sources, publishing, write_json

if TYPE_CHECKING:
    from simkit.reports.page import Page


class WorkflowResult:
    """`summary` is the content of summary.json. `folder` is where the result was last saved, if anywhere."""

    summary: dict[str, Any]
    folder: Path | None = None
    sources: Sequence[Path] = ()  # what it was made from, which saving may not replace

    def page(self) -> "Page | None":
        """The content of report.html."""
        return None

    def write_files(self, folder: Path) -> None:
        """All that the folder holds beside the summary and the report."""
        write_yaml({"format": FORMAT, "command": self.summary["rerun"]}, folder / "scenario.yaml")

    def plot(self, figure: str | None = None) -> Any:
        """Draw one of the report's figures, named as its file is, or by default the first.

        Returns Matplotlib axes, or a list of them for several panels.
        """
        from simkit.reports.style import styled

        page = self.page()
        pictures = {picture.name: picture for picture in (page.pictures if page else ())}
        if figure is not None and figure not in pictures:
            raise InputError(f"There is no figure {figure!r} for this result; {suggest(figure, pictures)}")
        with styled():
            for picture in [pictures[figure]] if figure else pictures.values():
                if grid := picture.draw():
                    return grid[0] if len(grid) == 1 else grid
        raise InputError("This result has nothing to show" + f" in the figure {figure!r}" * bool(figure) + ".")

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the result, with its report, into the folder `out`. Only `overwrite` replaces an earlier result."""
        from simkit.reports.page import write_page

        check_sources(Path(out), self.sources)
        with publishing(Path(out), overwrite) as folder:
            self.write_files(folder)
            write_json({key: value for key, value in self.summary.items() if key != "folder"}, folder / "summary.json")
            if page := self.page():
                write_page(folder, page, self.summary)
        self.folder = Path(out)
        return self.folder

    def saved(self, folder: Path | None, overwrite: bool, sources: Sequence[Any] = ()) -> Self:
        """As a workflow ends: saved if it has a folder, which its summary then names."""
        self.sources = [Path(own).resolve() for own in sources if isinstance(own, str | os.PathLike)]
        if folder:
            self.summary["folder"] = str(self.save(folder, overwrite))
        return self


class SummaryResult(dict[str, Any], WorkflowResult):
    """A result that is its own summary."""

    @property
    def summary(self) -> dict[str, Any]:  # type: ignore[override]
        return self


class PartsResult(WorkflowResult, Sequence[Any]):
    """A result that unpacks into its summary and its tables."""

    parts: tuple[Any, ...]

    def __getitem__(self, place: Any) -> Any:
        return self.parts[place]

    def __len__(self) -> int:
        return len(self.parts)


def plot(result: WorkflowResult, figure: str | None = None) -> Any:
    """The same as `result.plot(figure)`."""
    return result.plot(figure)


def save_result(result: WorkflowResult, out: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """The same as `result.save(out, overwrite)`."""
    return result.save(out, overwrite)
