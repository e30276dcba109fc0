"""Bounds that each run should keep, which come before the ranking."""

from collections.abc import Sequence

import numpy as np
from pydantic import model_validator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Probability, Settings
from simkit.interfaces.metrics import Pooling
from simkit.studies.evaluation.intervals import share_interval
from simkit.studies.evaluation.score_sheet import Column, Scores, finite_or_none
from simkit.studies.evaluation.summary import Compliance, Estimated


class Requirement(Settings):
    """A bound that each run should keep. An agent that breaks it too often ranks below all that do not."""

    metric: str
    """Any metric of the scenario."""
    at_most: float | None = None
    """The upper bound."""
    at_least: float | None = None
    """The lower bound."""
    signal: str = ""
    """The output on which it applies. By default, each forecast output that counts, or a closed loop as a whole."""
    window: str = ""
    """The named window in which it applies. By default, all scored ticks."""
    chance: Probability = 0.05
    """The share of runs that may break it."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> "Requirement":
        if self.at_most is None and self.at_least is None:
            raise InputError("needs `at_most` or `at_least`.")
        return self

    def subject(self, metric: str) -> str:
        """What it bounds, given its metric's name or label."""
        subject = f"{metric} of {self.signal}" if self.signal else metric
        return f"{subject} in {self.window}" if self.window else subject

    def text(self, label: str) -> str:
        bounds = []
        if self.at_least is not None:
            bounds.append(f"≥ {self.at_least:g}")
        if self.at_most is not None:
            bounds.append(f"≤ {self.at_most:g}")
        return f"{self.subject(label)} {' and '.join(bounds)}"

    def excess(self, values: Floats) -> Floats:
        """How far each value is beyond the bounds. It is negative within them, and where there is no value."""
        excess = np.full(values.shape, -np.inf)
        if self.at_least is not None:
            excess = np.fmax(excess, self.at_least - values)
        if self.at_most is not None:
            excess = np.fmax(excess, values - self.at_most)
        return excess

    def column(self, scores: Scores, ranked_outputs: Sequence[str]) -> Column:
        """The values that it bounds. Of several forecast outputs, each run gives the one that keeps it worst."""
        cell = scores.first_cell(self.metric, self.window, self.signal)
        metric = scores.metrics[self.metric]
        if self.signal or not cell.signal or metric.pooling is Pooling.NONE:
            return scores.column(cell)
        outputs = ranked_outputs or dict.fromkeys(other.signal for other in scores.cells if other.metric == self.metric)
        columns = [scores.column(cell._replace(signal=output)) for output in outputs]
        worst = np.argmax([self.excess(column.values) for column in columns], axis=0)
        runs = np.stack([column.runs for column in columns])
        return Column(metric, np.take_along_axis(runs, worst[None], axis=0)[0])

    def compliance(self, scores: Scores, agent: int, ranked_outputs: Sequence[str]) -> Compliance:
        """An agent that has no value for the metric in any run cannot show that it keeps the bounds."""
        column = self.column(scores, ranked_outputs)
        values = column.values[agent]
        measured = not np.isnan(values).all()
        broken = (self.excess(values) > 0) | scores.failed[agent] | (not measured)
        mean, low, high = share_interval(int(broken.sum()), broken.size)
        return Compliance(
            requirement=self.text(column.metric.label),
            chance_broken=Estimated(mean=finite_or_none(mean), low=finite_or_none(low), high=finite_or_none(high)),
            met=mean <= self.chance,
            measured=measured,
        )
