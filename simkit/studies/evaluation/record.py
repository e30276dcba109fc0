"""What a study leaves: a summary, tables, and its trained agents. A report needs nothing else."""

import functools
import html
from pathlib import Path
from typing import IO, Any

from simkit.core.config.errors import InputError, suggest
from simkit.studies.evaluation.headline import caveat_sentences, verdict_sentence
from simkit.studies.evaluation.rank_table import score_columns
from simkit.studies.evaluation.wording import standing, with_interval

FORECAST_COLUMNS = ["agent", "signal", "step", "horizon", "actual", "mean", "low_90", "high_90"]


class StudyRecord:
    """`summary` is the content of summary.json, and `scenario` that of the resolved scenario.yaml."""

    def __init__(
        self,
        summary: dict[str, Any],
        scenario: dict[str, Any],
        tables: dict[str, Any],
        forecast_file: IO[bytes] | Path | None,
        trained: dict[str, Any],
    ) -> None:
        self.summary, self.scenario, self.tables = summary, scenario, tables
        self.forecast_file, self.trained = forecast_file, trained

    @property
    def scores(self) -> Any:
        """A DataFrame of every metric, by agent, signal, horizon and window, with its 95% interval."""
        return self.tables["scores"]

    @property
    def runs(self) -> Any:
        """A DataFrame of each replication's own scores, for the first target and horizon."""
        return self.tables["runs"]

    @functools.cached_property
    def forecasts(self) -> Any:
        """A DataFrame of replication 0's scored forecasts."""
        import pandas as pd

        if self.forecast_file is None:
            return pd.DataFrame(columns=FORECAST_COLUMNS)
        rows = pd.read_parquet(self.forecast_file)
        return rows.sort_values(["agent", "signal", "horizon", "step"], kind="stable", ignore_index=True)

    @property
    def winner(self) -> Any:
        """The first-ranked agent as replication 0 left it, ready to go on."""
        if not self.summary["best"]:
            raise InputError("No agent finished every run and met every requirement, so there is no winner.")
        return self.agent(self.summary["best"][0])

    def agent(self, name: str) -> Any:
        """A trained forecaster or controller. A result that was loaded from a folder holds only its winner."""
        if self.trained.get(name) is None:
            held = [name for name, agent in self.trained.items() if agent]
            raise InputError(f"This result holds no trained agent named {name}; {suggest(name, held)}")
        return self.trained[name]

    def __repr__(self) -> str:
        return f"<Result {self.summary['name']!r}: {verdict_sentence(self.summary)}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        agents = list(self.summary["agents"])
        table = pd.DataFrame({"rank": [standing(self.summary, name) for name in agents]}, index=agents)
        for column in score_columns(self.summary):
            table[column.metric.label] = [with_interval(column.scores[name], column.metric.share) for name in agents]
        title = html.escape(self.summary["name"])
        sentence = html.escape(" ".join([verdict_sentence(self.summary), *caveat_sentences(self.summary)]))
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}.</b> {sentence}</p>{table.to_html()}</div>'
