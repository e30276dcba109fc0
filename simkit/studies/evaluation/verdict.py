"""From every run's scores to a ranking, and to the set of agents that may be best."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import model_validator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Probability, Settings
from simkit.studies.evaluation.comparison import Comparison, confidence_set, fewest_samples
from simkit.studies.evaluation.intervals import SHORTEST_BATCH, mean_interval, share_interval
from simkit.studies.evaluation.metrics import METRICS, Cell


class Requirement(Settings):
    """A bound that each run should keep. An agent that breaks it too often ranks below all that do not."""

    metric: str
    """Any metric of the scenario."""
    at_most: float | None = None
    """The upper bound."""
    at_least: float | None = None
    """The lower bound."""
    window: str = ""
    """The named window in which it applies. By default, all scored ticks."""
    chance: Probability = 0.05
    """The share of runs that may break it."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> "Requirement":
        if self.at_most is None and self.at_least is None:
            raise InputError("needs `at_most` or `at_least`.")
        return self

    def __str__(self) -> str:
        bounds = [
            f"{sign} {bound:g}" for sign, bound in (("≥", self.at_least), ("≤", self.at_most)) if bound is not None
        ]
        return f"{METRICS[self.metric].label} {' and '.join(bounds)}" + f" in {self.window}" * bool(self.window)

    def broken(self, values: Floats) -> np.ndarray:
        low, high = (
            (-np.inf if self.at_least is None else self.at_least),
            (np.inf if self.at_most is None else self.at_most),
        )
        return (values < low) | (values > high)


@dataclass
class Scores:
    cells: Sequence[Cell]
    agents: Sequence[str]
    runs: Floats  # (agents, cells, replications); NaN where a run failed
    failed: np.ndarray  # (agents, replications)
    batches: Mapping[int, Floats]  # by cell, (agents, batches): the samples, if there is only one replication

    def first(self, metric: str, window: str = "") -> int:
        """The cell of a metric for the first target and horizon."""
        return next(i for i, cell in enumerate(self.cells) if (cell.metric, cell.window) == (metric, window))

    def samples(self, cell: int) -> Floats:
        return self.batches.get(cell, self.runs[:, cell])

    def values(self, cell: int) -> Floats:
        """Each run's value, in the metric's own units."""
        return np.sqrt(self.runs[:, cell]) if METRICS[self.cells[cell].metric].rooted else self.runs[:, cell]

    def describe(self, agent: int, cell: int) -> dict[str, float | None]:
        metric, values = METRICS[self.cells[cell].metric], self.values(cell)[agent]
        if unsettled := int(np.isposinf(values).sum()) * (self.cells[cell].metric == "settling_time"):
            median = named(["median"], [np.nanmedian(values)])
            return {"mean": None, "low": None, "high": None, **median, "worst": None, "unsettled": unsettled}
        interval = np.array(mean_interval(self.samples(cell)[agent]))
        interval = np.clip(interval, 0 if metric.relative or metric.share else -np.inf, 1 if metric.share else np.inf)
        values = values[~np.isnan(values)]
        badness = values if metric.ideal is None else np.abs(values - metric.ideal)
        extremes = [np.median(values), values[badness.argmax()]] if values.size else [np.nan, np.nan]
        return named(
            ("mean", "low", "high", "median", "worst"), [*(interval**0.5 if metric.rooted else interval), *extremes]
        )

    def losses(self, cell: int) -> Floats:
        """Samples in which lower is better."""
        samples, ideal = self.samples(cell), METRICS[self.cells[cell].metric].ideal
        if ideal is None:
            return samples
        return (samples - ideal) * np.where(_means(samples) > ideal, 1.0, -1.0)[:, None]


def named(keys: Sequence[str], values: Any) -> dict[str, Any]:
    """JSON has no NaN, so what is unknown is None."""
    return {key: float(value) if math.isfinite(value) else None for key, value in zip(keys, values)}


def _means(samples: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.nansum(samples, axis=1) / (~np.isnan(samples)).sum(axis=1)


def _gain(pair: Floats, comparison: Comparison, rooted: bool, enough: bool, lead: float) -> dict[str, Any] | None:
    """Of an agent over the baseline. `lead` is what the ranking between them shows the advantage to be, at least."""
    own, base = pair[:, ~np.isnan(pair).any(axis=0)]
    if not base.size or np.isinf(pair).any():
        return None
    ends = np.array([comparison.advantage(own[None], base)[0], np.nan, np.nan])
    if enough and base.size >= fewest_samples(2):
        ends[1:] = comparison.least_advantage(own[None], base)[0], -comparison.least_advantage(base[None], own)[0]
        ends[1] = lead if ends[1] <= 0 < lead else ends[1]
    if comparison.relative:
        ends = -np.expm1(np.minimum(-ends * (0.5 if rooted else 1.0), 100.0))
    return {**named(("mean", "low", "high"), ends), "relative": comparison.relative}


def _shortfall(scores: Scores, cell: int, agents: int, samples: int) -> dict[str, int] | None:
    """What it would take to compare so many agents, if that is more than there is."""
    needed = fewest_samples(agents)
    if agents < 2 or samples >= needed:
        return None
    ticks = needed * SHORTEST_BATCH * max(scores.cells[cell].horizon, 1)
    return {"replications": needed, **({"scored_ticks": ticks} if cell in scores.batches else {})}


def _compliance(scores: Scores, requirement: Requirement, agent: int) -> dict[str, Any]:
    values = scores.values(scores.first(requirement.metric, requirement.window))[agent]
    broken = requirement.broken(values) | scores.failed[agent]
    chance = share_interval(int(broken.sum()), broken.size)
    met = chance[0] <= requirement.chance
    return {"requirement": str(requirement), "chance_broken": named(("mean", "low", "high"), chance), "met": met}


def verdict(
    scores: Scores, rank_by: str, oracles: set[str], requirements: Sequence[Requirement], baseline: str | None
) -> dict[str, Any]:
    """The summary's `best`, `needed`, `baseline` and `agents`, the last in rank order."""
    cell, names = scores.first(rank_by), list(scores.agents)
    losses = scores.losses(cell)
    means = _means(losses)
    entries: list[dict[str, Any]] = [
        {
            "rank": None,
            "failed": int(scores.failed[agent].sum()),
            "oracle": name in oracles,
            "requirements": [_compliance(scores, requirement, agent) for requirement in requirements],
        }
        for agent, name in enumerate(names)
    ]

    def standing(agent: int) -> tuple[bool, int, int, bool]:
        entry = entries[agent]
        unmet = sum(not requirement["met"] for requirement in entry["requirements"])
        return entry["oracle"], entry["failed"], unmet, not np.isfinite(means[agent])

    order = sorted(range(len(names)), key=lambda agent: (standing(agent), np.nan_to_num(means[agent])))
    eligible = [agent for agent in order if not any(standing(agent))]
    shared = losses[eligible][:, ~np.isnan(losses[eligible]).any(axis=0)]
    finished = [agent for agent in order if not entries[agent]["oracle"] and not entries[agent]["failed"]]
    if baseline is None or entries[names.index(baseline)]["failed"]:
        baseline = names[finished[1]] if len(finished) > 1 else None
    metric, serial = METRICS[rank_by], cell in scores.batches
    kept, lead = confidence_set(shared, metric.relative, serial)
    needed = _shortfall(scores, cell, kept, shared.shape[1])
    comparison = Comparison(max(kept, 2), metric.relative, serial)
    for rank, agent in enumerate(order, 1):
        entry = entries[agent]
        entry["rank"] = None if entry["oracle"] else rank
        entry["gain"] = None
        if baseline is not None and (base := names.index(baseline)) != agent:
            beaten = rank == 1 and base in eligible[kept:]
            entry["gain"] = _gain(losses[[agent, base]], comparison, metric.rooted, not needed, lead * beaten)
        entry["metrics"], entry["windows"] = {}, {}
        for i, own in enumerate(scores.cells):
            if i == scores.first(own.metric, own.window):
                described = scores.describe(agent, i)
                if (
                    described["mean"] is not None
                    or "unsettled" in described
                    or own.metric == rank_by
                    or entry["failed"]
                ):
                    (entry["windows"].setdefault(own.window, {}) if own.window else entry["metrics"])[own.metric] = (
                        described
                    )
    return {
        "best": [names[agent] for agent in eligible[:kept]],
        "needed": needed,
        "baseline": baseline,
        "agents": {names[agent]: entries[agent] for agent in order},
    }
