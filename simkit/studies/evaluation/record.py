"""What a study leaves: a summary, tables, and its trained agents. A report needs nothing else."""

import html
import math
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from simkit.compiling.properties import cached_property
from simkit.core.config.errors import InputError, suggest
from simkit.studies.evaluation.headline import caveat_sentences, failure_sentences, verdict_sentence
from simkit.studies.evaluation.rank_table import score_columns
from simkit.studies.evaluation.summary import Estimated, StudySummary
from simkit.studies.evaluation.wording import ranking_score, standing, with_interval

if TYPE_CHECKING:
    import pandas as pd

    from simkit.core.simulation.streamed import Streamed

FORECAST_COLUMNS = ["agent", "signal", "step", "horizon", "actual", "mean", "low_90", "high_90"]


class Estimate(NamedTuple):
    """A mean and its 95% interval. What is not known is NaN."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, stored: Estimated) -> "Estimate":
        """Convert a summary's entry, in which what is not known is None."""
        values = (stored["mean"], stored["low"], stored["high"])
        return cls(*(math.nan if value is None else value for value in values))


class StudyRecord:
    """`summary` is the content of summary.json, and `scenario` that of the resolved scenario.yaml."""

    def __init__(
        self,
        summary: StudySummary,
        scenario: dict[str, Any],
        tables: "dict[str, pd.DataFrame]",
        forecast_file: IO[bytes] | Path | None,
        trained: "Mapping[str, Streamed | None]",
    ) -> None:
        self.summary = summary
        self.scenario = scenario
        self.tables = tables
        self.forecast_file = forecast_file
        self.trained = trained

    @property
    def best(self) -> list[str]:
        """The agents that the evidence cannot rule out as best, in rank order."""
        return list(self.summary["best"])

    @property
    def ranking(self) -> list[str]:
        """Every agent that has a rank, the best first."""
        return [name for name, entry in self.summary["agents"].items() if entry["rank"] is not None]

    @property
    def verdict(self) -> str:
        """The report's headline, followed by a sentence on each agent that failed."""
        return " ".join([verdict_sentence(self.summary), *failure_sentences(self.summary)])

    def score(self, agent: str, metric: str | None = None) -> Estimate:
        """Return an agent's mean score with its 95% interval: by default, the score that it is ranked by."""
        agents = self.summary["agents"]
        if agent not in agents:
            raise InputError(f"There is no agent {agent}; {suggest(agent, agents)}")
        metrics = agents[agent]["metrics"]
        if metric is not None and metric not in metrics:
            raise InputError(f"{agent} has no score for {metric}; {suggest(metric, metrics)}")
        score = ranking_score(self.summary, agents[agent]) if metric is None else metrics[metric]
        return Estimate.of(score)

    @property
    def scores(self) -> "pd.DataFrame":
        """Every metric, by agent, signal, horizon and window, with its 95% interval."""
        return self.tables["scores"]

    @property
    def runs(self) -> "pd.DataFrame":
        """Each replication's own scores, for the first target and horizon."""
        return self.tables["runs"]

    @cached_property
    def forecasts(self) -> "pd.DataFrame":
        """A DataFrame of replication 0's scored forecasts."""
        import pandas as pd

        if self.forecast_file is None:
            return pd.DataFrame(columns=FORECAST_COLUMNS)
        rows = pd.read_parquet(self.forecast_file)
        return rows.sort_values(["agent", "signal", "horizon", "step"], kind="stable", ignore_index=True)

    @property
    def winner(self) -> "Streamed":
        """The first-ranked agent as replication 0 left it, ready to go on."""
        if not self.summary["best"]:
            raise InputError("No agent finished every run and met every requirement, so there is no winner.")
        return self.agent(self.summary["best"][0])

    def agent(self, name: str) -> "Streamed":
        """A trained forecaster or controller. A result that was loaded from a folder holds only its winner."""
        trained = self.trained.get(name)
        if trained is None:
            held = [name for name, agent in self.trained.items() if agent]
            raise InputError(f"This result holds no trained agent named {name}; {suggest(name, held)}")
        return trained

    def __repr__(self) -> str:
        return f"<Result {self.summary['name']!r}: {verdict_sentence(self.summary)}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        agents = list(self.summary["agents"])
        table = pd.DataFrame({"rank": [standing(self.summary, name) for name in agents]}, index=agents)
        for column in score_columns(self.summary):
            table[column.metric.label] = [with_interval(column.scores[name], column.metric.share) for name in agents]
        verdict = " ".join([verdict_sentence(self.summary), *caveat_sentences(self.summary)])
        return notebook_html(self.summary["name"], verdict, table.to_html())


def notebook_html(title: str, verdict: str, table: str) -> str:
    """The classes keep a notebook from reading a $ in a user's name as mathematics."""
    heading = f"<p><b>{html.escape(title)}.</b> {html.escape(verdict)}</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}</div>'
