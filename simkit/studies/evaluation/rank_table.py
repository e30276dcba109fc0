"""The verdict's table, which the terminal, the report and a notebook all show."""

from collections.abc import Mapping
from typing import NamedTuple

from simkit.interfaces.metrics import Metric, Pooling
from simkit.studies.evaluation.summary import Score, StudySummary
from simkit.studies.evaluation.wording import metric_of, other_metrics, ranking_metric, ranking_score

MOST_OUTPUTS = 3  # that get a column each; the report's other tables have more


class ScoreColumn(NamedTuple):
    name: str  # of the metric; for one output of several, that output's name follows
    metric: Metric
    scores: Mapping[str, Score | None]  # by agent


def score_columns(summary: StudySummary) -> list[ScoreColumn]:
    """The ranking score, then its value on each output if several count, and then the other headline metrics."""
    agents = summary["agents"]
    rank_by = summary["rank_by"]
    outputs = summary.get("rank_on") or []
    ranking = {name: ranking_score(summary, entry) for name, entry in agents.items()}
    columns = [ScoreColumn("overall" if outputs else rank_by, ranking_metric(summary), ranking)]

    if 1 < len(outputs) <= MOST_OUTPUTS:
        for output in outputs:
            on_output = {name: entry["outputs"][output] for name, entry in agents.items()}
            metric = _of_output(metric_of(summary, rank_by), output)
            columns.append(ScoreColumn(f"{rank_by} {output}", metric, on_output))

    is_first_target_only = summary["kind"] == "forecasting" and len(summary["targets"]) > 1
    for key, metric in other_metrics(summary).items():
        scores = {name: entry["metrics"].get(key) for name, entry in agents.items()}
        if is_first_target_only and metric.pooling is not Pooling.NONE:
            target = summary["targets"][0]
            columns.append(ScoreColumn(f"{key} {target}", _of_output(metric, target), scores))
        else:
            columns.append(ScoreColumn(key, metric, scores))
    return columns


def _of_output(metric: Metric, output: str) -> Metric:
    return metric._replace(label=f"{metric.label} of {output}")
