"""Bounds that each run should keep, which come before the ranking."""

from typing import TypedDict

import numpy as np
from pydantic import model_validator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Probability, Settings
from simkit.studies.evaluation.intervals import share_interval
from simkit.studies.evaluation.score_sheet import Column, Scores, named


class Compliance(TypedDict):
    requirement: str
    chance_broken: dict[str, float]  # the mean share of runs, and its 95% interval
    met: bool


class Requirement(Settings):
    """A bound that each run should keep. An agent that breaks it too often ranks below all that do not."""

    metric: str
    """Any metric of the scenario."""
    at_most: float | None = None
    """The upper bound."""
    at_least: float | None = None
    """The lower bound."""
    signal: str = ""
    """The output on which it applies. By default, it applies to the metric as the summary gives it."""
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

    def broken(self, values: Floats) -> np.ndarray:
        low = -np.inf if self.at_least is None else self.at_least
        high = np.inf if self.at_most is None else self.at_most
        return (values < low) | (values > high)

    def column(self, scores: Scores) -> Column:
        return scores.column(scores.first_cell(self.metric, self.window, self.signal))

    def compliance(self, scores: Scores, agent: int) -> Compliance:
        column = self.column(scores)
        broken = self.broken(column.values[agent]) | scores.failed[agent]
        chance = share_interval(int(broken.sum()), broken.size)
        return Compliance(
            requirement=self.text(column.metric.label),
            chance_broken=named(("mean", "low", "high"), chance),
            met=chance[0] <= self.chance,
        )
