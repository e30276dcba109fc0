"""From every run's scores to a ranking, and to the set of agents that may be best."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.interfaces.metrics import METRICS, Cell, Pooling
from simkit.studies.evaluation.comparison import ROUNDING, Comparison, confidence_set, fewest_samples
from simkit.studies.evaluation.intervals import SHORTEST_BATCH
from simkit.studies.evaluation.pooling import Weights, output_weights, pooled
from simkit.studies.evaluation.requirements import Requirement
from simkit.studies.evaluation.score_sheet import Column, Score, Scores, finite_or_none, row_means
from simkit.studies.evaluation.summary import Gain, Judgement, MetricDefinition, OtherWinner, Shortfall, Standing

LARGEST_LOG_RATIO = 100.0  # keeps the gain of a hopeless agent finite


@dataclass(frozen=True)
class Rules:
    """How a study is judged."""

    rank_by: str
    rank_on: Sequence[str] = ()  # the outputs that count, if the study scores several
    oracles: Collection[str] = ()
    requirements: Sequence[Requirement] = ()
    baseline: str | None = None
    weights: Weights | None = None  # of the outputs, if they are not to come from this study's own agents


class _Handicaps(NamedTuple):
    """Whatever places an agent below others regardless of its score, the gravest first."""

    oracle: bool
    failed_runs: int
    not_scored: bool
    unmet_requirements: int
    unbounded: bool


class Verdict:
    """The ranking of a study's agents."""

    def __init__(self, scores: Scores, rules: Rules) -> None:
        self.scores = scores
        self.rules = rules
        self.names = list(scores.agents)
        self.cell = scores.first_cell(rules.rank_by)
        is_by_output = scores.metrics[rules.rank_by].pooling is not Pooling.NONE
        self.outputs = list(rules.rank_on) if is_by_output else []
        self.finished = [
            agent
            for agent, name in enumerate(self.names)
            if name not in rules.oracles and not scores.failed[agent].any()
        ]
        self.weights = rules.weights or self._weights(self.cell)
        self.column = self._over_outputs(self.cell, self.weights)
        self.losses = self.column.losses()
        self.compliance = [
            [requirement.compliance(scores, agent, rules.rank_on) for requirement in rules.requirements]
            for agent in range(len(self.names))
        ]

        means = row_means(self.losses)
        self.handicaps = [self._handicaps(agent, mean) for agent, mean in enumerate(means)]
        standings = _with_ties(np.nan_to_num(means))
        self.order = sorted(range(len(means)), key=lambda agent: (self.handicaps[agent], standings[agent]))
        self.eligible = [agent for agent in self.order if not any(self.handicaps[agent])]
        shared = _shared_samples(self.losses[self.eligible])
        kept, self.least_lead = confidence_set(shared, self.column.relative, self._is_serial)
        self.best = self.eligible[:kept]
        self.needed = self._shortfall(shared.shape[1])

    @property
    def _is_serial(self) -> bool:
        return self.column.batches is not None

    def _weights(self, cell: Cell) -> Weights:
        contenders = self.finished or range(len(self.names))
        return output_weights(self.scores, cell, self.outputs, contenders)

    def weights_of(self, metric: str, outputs: Sequence[str]) -> Floats:
        """What each output's value of a metric is multiplied by, for their sum to be pooled as the ranking is."""
        weights = self._weights(self.scores.first_cell(metric)) or dict.fromkeys(outputs[:1], 1.0)
        return np.array([weights.get(output, 0.0) for output in outputs]) / len(weights)

    def _over_outputs(self, cell: Cell, weights: Weights) -> Column:
        return pooled(self.scores, cell, weights) if self.outputs else self.scores.column(cell)

    def _handicaps(self, agent: int, mean_loss: float) -> _Handicaps:
        return _Handicaps(
            oracle=self.names[agent] in self.rules.oracles,
            failed_runs=int(self.scores.failed[agent].sum()),
            not_scored=bool(np.isnan(mean_loss)),
            unmet_requirements=sum(not compliance["met"] for compliance in self.compliance[agent]),
            unbounded=bool(np.isinf(mean_loss)),
        )

    def _shortfall(self, samples: int) -> Shortfall | None:
        """What it would take to compare the leading agents, if that is more than there is."""
        needed = fewest_samples(len(self.best))
        if len(self.best) < 2 or samples >= needed:
            return None
        if not self._is_serial:
            return {"replications": needed}
        return {"replications": needed, "scored_ticks": needed * SHORTEST_BATCH * max(self.cell.horizon, 1)}

    def baseline(self) -> int | None:
        """The agent that was asked for, or else the second of those that finished with a score."""
        usable = [agent for agent in self.order if agent in self.finished and not self.handicaps[agent].not_scored]
        if self.rules.baseline is not None:
            asked = self.names.index(self.rules.baseline)
            if not self.handicaps[asked].failed_runs and not self.handicaps[asked].not_scored:
                return asked
        return usable[1] if len(usable) > 1 else None

    def gain(self, agent: int, rival: int) -> Gain | None:
        pair = _shared_samples(self.losses[[agent, rival]])
        if not pair.size or np.isinf(pair).any():
            return None
        # No loss is a share of nothing, so the gain over a rival that loses nothing is a difference.
        rival_loses_nothing = self.column.relative and pair[1].mean() < ROUNDING * pair[0].mean()
        is_relative = self.column.relative and not rival_loses_nothing
        comparison = Comparison(max(len(self.best), 2), is_relative, self._is_serial)
        mean = comparison.advantage(pair[:1], pair[1])[0]
        low = high = np.nan
        if not self.needed and pair.shape[1] >= fewest_samples(2):
            low = comparison.least_advantage(pair[:1], pair[1])[0]
            high = -comparison.least_advantage(pair[1:], pair[0])[0]
            is_ruled_out = rival in self.eligible and rival not in self.best
            if is_ruled_out and agent == self.order[0] and low <= 0 < self.least_lead:
                low = self.least_lead  # an agent between the two has shown as much
        ends = np.array([mean, low, high])
        if comparison.relative:
            log_ratios = -ends / 2 if self.column.metric.rooted else -ends
            ends = -np.expm1(np.minimum(log_ratios, LARGEST_LOG_RATIO))
        elif rival_loses_nothing and self.column.metric.rooted:
            ends = np.sign(ends) * np.sqrt(np.abs(ends))
        is_share = comparison.relative
        if self.column.has_ratios and self.column.metric.higher_is_better and pair[1].any():
            ends = ends / -pair[1].mean()
            is_share = True
        return Gain(
            mean=finite_or_none(ends[0]),
            low=finite_or_none(ends[1]),
            high=finite_or_none(ends[2]),
            relative=is_share,
        )

    def other_winners(self) -> list[OtherWinner]:
        """Each output, horizon and window on which the evidence rules the leader out."""
        if len(self.eligible) < 2:
            return []
        found = []
        for part, column in self._parts().items():
            losses = column.losses()
            means = row_means(losses)
            order = sorted((agent for agent in self.eligible if np.isfinite(means[agent])), key=means.__getitem__)
            kept, _ = confidence_set(_shared_samples(losses[order]), column.relative, column.batches is not None)
            if self.eligible[0] in order[kept:]:
                best = [self.names[agent] for agent in order[:kept]]
                found.append(OtherWinner(signal=part.signal, horizon=part.horizon, window=part.window, best=best))
        return found

    def _parts(self) -> dict[Cell, Column]:
        """The ranking metric with one thing changed, which its key names: the output, the horizon or the window."""
        ranked = self.cell
        parts = {}
        for cell in self.scores.cells:
            if cell.metric != ranked.metric:
                continue
            if cell == ranked._replace(signal=cell.signal):
                if self.outputs and cell.signal and [cell.signal] != self.outputs:
                    parts[Cell(cell.metric, signal=cell.signal)] = self.scores.column(cell)
            elif cell == ranked._replace(horizon=cell.horizon):
                parts[Cell(cell.metric, horizon=cell.horizon)] = self._over_outputs(cell, self._weights(cell))
            elif cell == ranked._replace(window=cell.window):
                parts[Cell(cell.metric, window=cell.window)] = self._over_outputs(cell, self._weights(cell))
        return parts

    def _definitions(self) -> dict[str, MetricDefinition]:
        """Of the metrics that are not built in, so that a stored result can be read without the code that made it."""
        names = dict.fromkeys(cell.metric for cell in self.scores.cells)
        metrics = {name: self.scores.metrics[name] for name in names if self.scores.metrics[name] != METRICS.get(name)}
        return {
            name: MetricDefinition(
                label=metric.label, meaning=metric.meaning, higher_is_better=metric.higher_is_better, share=metric.share
            )
            for name, metric in metrics.items()
        }

    def judgement(self) -> Judgement:
        """Return the verdict's part of a study's summary."""
        baseline = self.baseline()
        runner_up = self.eligible[1] if len(self.eligible) > 1 else None
        return Judgement(
            rank_by=self.rules.rank_by,
            rank_on=self.outputs or None,
            best=[self.names[agent] for agent in self.best],
            needed=self.needed,
            runner_up=None if runner_up is None else self.names[runner_up],
            lead=None if runner_up is None else self.gain(self.eligible[0], runner_up),
            other_winners=self.other_winners(),
            baseline=None if baseline is None else self.names[baseline],
            metric_definitions=self._definitions(),
        )

    def standings(self) -> dict[str, Standing]:
        """Return what the verdict says of each agent, in rank order."""
        baseline = self.baseline()
        return {self.names[agent]: self._standing(agent, baseline) for agent in self.order}

    def _standing(self, agent: int, baseline: int | None) -> Standing:
        handicaps = self.handicaps[agent]
        ranked = [other for other in self.order if self._has_rank(other)]
        windows = dict.fromkeys(cell.window for cell in self.scores.cells if cell.window)
        standing = Standing(
            rank=ranked.index(agent) + 1 if agent in ranked else None,
            failed=handicaps.failed_runs,
            oracle=handicaps.oracle,
            scored=not handicaps.not_scored,
            requirements=self.compliance[agent],
            gain=None if baseline is None or baseline == agent else self.gain(agent, baseline),
            metrics=self._metrics(agent, window=""),
            windows={window: self._metrics(agent, window) for window in windows},
        )
        if self.outputs:
            standing["overall"] = self.column.describe(agent)
            cells = [self.cell._replace(signal=output) for output in self.outputs]
            standing["outputs"] = {cell.signal: self.scores.column(cell).describe(agent) for cell in cells}
        return standing

    def _has_rank(self, agent: int) -> bool:
        handicaps = self.handicaps[agent]
        return not handicaps.oracle and (handicaps.failed_runs > 0 or not handicaps.not_scored)

    def _metrics(self, agent: int, window: str) -> dict[str, Score]:
        """For the first target and horizon. One that the agent has no value for is left out, unless it failed."""
        metrics = {}
        for name in dict.fromkeys(cell.metric for cell in self.scores.cells if cell.window == window):
            score = self.scores.column(self.scores.first_cell(name, window)).describe(agent)
            has_value = score["mean"] is not None or "unsettled" in score
            if has_value or name == self.rules.rank_by or self.handicaps[agent].failed_runs:
                metrics[name] = score
        return metrics


def _with_ties(means: Floats) -> Floats:
    """Means that differ only by rounding are made equal, so that their agents keep the scenario's order."""
    is_tied = np.isclose(means[:, None], means, rtol=ROUNDING, atol=0.0)
    return np.asarray(np.where(is_tied, means, np.inf).min(axis=1))


def _shared_samples(losses: Floats) -> Floats:
    """Those in which every agent has a value, so that each comparison is paired."""
    return losses[:, ~np.isnan(losses).any(axis=0)]
