"""Scores in words and figures, as the terminal, the report and a notebook all show them."""

import math
from collections.abc import Sequence

from simkit.interfaces.metrics import METRICS, Metric, Pooling
from simkit.studies.evaluation.summary import NO_SCORE, Estimated, Gain, Ranking, Score, Standing, StudySummary

MOST_NAMES = 5  # in a sentence


def metric_of(summary: Ranking, name: str) -> Metric:
    definition = summary.get("metric_definitions", {}).get(name)
    return Metric(**definition) if definition else METRICS[name]


def ranking_metric(summary: Ranking) -> Metric:
    """The metric that agents are ranked by, under a label that says which outputs it covers."""
    metric = metric_of(summary, summary["rank_by"])
    outputs = summary.get("rank_on")
    if not outputs:
        return metric
    if len(outputs) == 1:
        return metric._replace(label=f"{metric.label} of {outputs[0]}")
    if metric.pooling.rescales:
        scale = "the best agent's" if metric.pooling is Pooling.OVER_BEST else "the typical agent's peak error"
        meaning = f"The mean over {listed(outputs)} of each output's {metric.label}, scaled by {scale} on that output."
        return metric._replace(label=f"relative {metric.label}", meaning=meaning)
    if metric.ideal is not None:
        meaning = f"The mean over {listed(outputs)} of its distance from {metric.ideal:g}."
        return metric._replace(label=f"error in {metric.label}", meaning=meaning)
    meaning = f"The {metric.pooling.name.lower()} over {listed(outputs)}."
    return metric._replace(label=f"overall {metric.label}", meaning=meaning)


def ranking_score(summary: Ranking, entry: Standing) -> Score:
    """Return the score that an agent is ranked by."""
    return entry.get("overall") or entry["metrics"].get(summary["rank_by"], NO_SCORE)


def other_metrics(summary: StudySummary) -> dict[str, Metric]:
    """Those that the table of ranks shows beside the ranking score. Each has a mean for some agent."""
    names = [name for name in summary["shown_metrics"] if name != summary["rank_by"]]
    entries = summary["agents"].values()
    return {
        name: metric_of(summary, name)
        for name in names
        if any(entry["metrics"].get(name, NO_SCORE)["mean"] is not None for entry in entries)
    }


def figure(value: float | None, share: bool = False, digits: int = 4) -> str:
    if value is None:
        return "–"
    value += 0.0  # so that -0.0 is shown without its sign
    if share:
        return f"{value:.1%}"
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}"


def interval(score: Estimated | None, share: bool = False) -> str:
    """Write an interval with enough digits for its ends to differ."""
    if not score or score["low"] is None or score["high"] is None:
        return ""
    width = score["high"] - score["low"]
    digits = 4
    if width:
        needed = math.ceil(math.log10(abs(score["mean"] or 0.0) / width + 1)) + 1
        digits = min(max(needed, 3), 5)
    return f"{figure(score['low'], share, digits)} to {figure(score['high'], share, digits)}"


def mean_text(score: Estimated | None, share: bool = False) -> str:
    if not score:
        return figure(None)
    if unsettled := score.get("unsettled"):
        return "does not settle" if score.get("median") is None else f"unsettled in {unsettled}"
    return figure(score["mean"], share)


def with_interval(score: Estimated | None, share: bool = False) -> str:
    mean = mean_text(score, share)
    span = interval(score, share)
    return f"{mean} ({span})" if span else mean


def gain_mean(gain: Gain | None) -> str:
    return figure(gain["mean"], gain["relative"], digits=3) if gain else figure(None)


def gain_interval(gain: Gain | None) -> str:
    if not gain or gain["low"] is None:
        return ""
    low = figure(gain["low"], gain["relative"], digits=3)
    high = figure(gain["high"], gain["relative"], digits=3)
    return f"{low} to {high}"


def listed(names: Sequence[str]) -> str:
    shown = list(names)
    if len(shown) > MOST_NAMES:
        shown[MOST_NAMES - 1 :] = [f"{len(shown) - MOST_NAMES + 1} more"]
    if len(shown) == 1:
        return shown[0]
    return f"{', '.join(shown[:-1])} and {shown[-1]}"


def breaks_a_requirement(entry: Standing) -> bool:
    return not all(requirement["met"] for requirement in entry["requirements"])


def is_not_scored(entry: Standing) -> bool:
    """Whether it finished its runs, and has no value for the ranking metric."""
    return not entry.get("scored", True) and not entry["failed"] and not entry["oracle"]


def standing(summary: StudySummary, name: str) -> str:
    entry = summary["agents"][name]
    if entry["oracle"]:
        return "oracle"
    if is_not_scored(entry):
        return "not scored"
    if entry["failed"]:
        return f"{entry['rank']}, failed {entry['failed']} of {summary['replications']}"
    if name in summary["best"]:
        return f"{entry['rank']}, best"
    if breaks_a_requirement(entry):
        return f"{entry['rank']}, breaks a requirement"
    return str(entry["rank"])
