"""A result that is a DataFrame."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pandas as pd

from simkit.core.files import write_csv
from simkit.tools.result import WorkflowResult
from simkit.tools.tables import Table


class _Plotter(pd.plotting.PlotAccessor):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        figure = arguments[0] if len(arguments) == 1 else options.get("figure")
        if options.keys() - {"figure", "ax"} or len(arguments) > 1 or figure in self._parent.columns:
            return super().__call__(*arguments, **options)
        return WorkflowResult.plot(self._parent, figure, options.get("ax"))


class TableResult(pd.DataFrame, WorkflowResult):
    """What is derived from it is a plain DataFrame. `plot` with columns or options is the DataFrame's own."""

    _metadata = ["folder", "sources", "drawn"]
    file_name = "table.csv"
    drawn: tuple[object, ...] = ()  # what its report needs beside the table

    @classmethod
    def of(cls, table: pd.DataFrame, summary: Mapping[str, object], *drawn: object) -> Self:
        """A result from its table and its summary. `drawn` is whatever else its page needs."""
        result = cls(table)
        result.attrs = {**table.attrs, "summary": summary}
        result.drawn = drawn
        return result

    @property
    def summary(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.attrs["summary"]

    @property
    def plot(self) -> _Plotter:
        return _Plotter(self)

    def table(self) -> pd.DataFrame:
        return Table(self)

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        write_csv(self, folder / self.file_name)
