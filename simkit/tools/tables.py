"""The tables that results give."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from simkit.studies.evaluation.rank_table import score_columns
from simkit.studies.evaluation.summary import NO_SCORE, StudySummary


class Table(pd.DataFrame):
    """A DataFrame whose LaTeX is safe to paste, since names such as `my_agent` are escaped.

    It is its own `table()`, so that `result.table` and `result.table()` both serve where a result keeps one.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table  # so a table that is rounded or cut still escapes its names

    def __call__(self) -> "Table":
        return self

    def to_latex(self, *arguments: Any, **options: Any) -> Any:
        defaults = {"escape": True, "float_format": "%.4g", "na_rep": "--"}
        return pd.DataFrame(self).to_latex(*arguments, **(defaults | options))


def verdict_table(summary: StudySummary) -> Table:
    """Return a row for each agent, in rank order."""
    ranking, *others = score_columns(summary)
    rows = {}
    for name, entry in summary["agents"].items():
        score = ranking.scores[name] or NO_SCORE
        row = {
            "rank": entry["rank"],
            "best": name in summary["best"],
            ranking.name: score["mean"],
            f"{ranking.name}_low": score["low"],
            f"{ranking.name}_high": score["high"],
        }
        row |= {column.name: (column.scores[name] or NO_SCORE)["mean"] for column in others}
        if entry.get("requirements"):
            row["meets_requirements"] = all(requirement["met"] for requirement in entry["requirements"])
        rows[name] = row | {"failed": entry["failed"]}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("agent")
    scores = [column for column in table if column not in ("rank", "best", "meets_requirements", "failed")]
    return Table(table.astype({"rank": "Int64"} | dict.fromkeys(scores, float)))


def estimates_table(estimates: Mapping[tuple[str, ...], Mapping[str, object]], levels: list[str]) -> Table:
    """A row for each estimate, with its 95% interval."""
    columns = ["mean", "low", "high"]
    rows = [[*key, *(estimate.get(column) for column in columns)] for key, estimate in estimates.items()]
    return Table(pd.DataFrame(rows, columns=[*levels, *columns]).set_index(levels).astype(float))
