"""Every agent's scores in every run, and their means and intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.interfaces.metrics import METRICS, Cell, Metric
from simkit.studies.evaluation.intervals import mean_interval
from simkit.studies.evaluation.summary import Score


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN, so what is unknown is None."""
    return float(value) if math.isfinite(value) else None


def named(keys: Sequence[str], values: Iterable[float]) -> dict[str, float | None]:
    return {key: finite_or_none(value) for key, value in zip(keys, values)}


def row_means(samples: Floats) -> Floats:
    """The mean of each row's known values, or NaN if it has none."""
    known = ~np.isnan(samples)
    with np.errstate(invalid="ignore"):
        return np.nansum(samples, axis=1) / known.sum(axis=1)


@dataclass(frozen=True)
class Column:
    """All agents' values of one metric. For a rooted metric they are its squares."""

    metric: Metric
    runs: Floats  # (agents, replications); NaN where a run failed or has no value
    batches: Floats | None = None  # (agents, batches), if there is only one replication

    @property
    def samples(self) -> Floats:
        """The near-independent values that intervals rest on."""
        return self.runs if self.batches is None else self.batches

    @property
    def values(self) -> Floats:
        """Each run's value, in the metric's own units."""
        return np.sqrt(self.runs) if self.metric.rooted else self.runs

    @property
    def has_ratios(self) -> bool:
        """Whether a ratio of two of its values means something."""
        return self.metric.relative and not (self.samples < 0).any()

    @property
    def relative(self) -> bool:
        """Whether agents can be compared by the ratio of their losses."""
        return self.has_ratios and not self.metric.higher_is_better

    def losses(self) -> Floats:
        """The samples, turned so that lower is better."""
        if self.metric.higher_is_better:
            return -self.samples
        if self.metric.ideal is None:
            return self.samples
        side = np.where(row_means(self.samples) > self.metric.ideal, 1.0, -1.0)
        return (self.samples - self.metric.ideal) * side[:, None]

    def describe(self, agent: int) -> Score:
        values = self.values[agent]
        values = values[~np.isnan(values)]
        if not values.size:
            return Score(mean=None, low=None, high=None, median=None, worst=None)
        median = finite_or_none(float(np.median(values)))
        if unsettled := int(np.isposinf(values).sum()):
            return Score(mean=None, low=None, high=None, median=median, worst=None, unsettled=unsettled)
        mean, low, high = self._interval(agent)
        return Score(
            mean=finite_or_none(mean),
            low=finite_or_none(low),
            high=finite_or_none(high),
            median=median,
            worst=finite_or_none(self._worst(values)),
        )

    def _interval(self, agent: int) -> Floats:
        least = 0.0 if self.metric.share or self.has_ratios else -np.inf
        greatest = 1.0 if self.metric.share else np.inf
        interval = np.clip(mean_interval(self.samples[agent]), least, greatest)
        return np.sqrt(interval) if self.metric.rooted else interval

    def _worst(self, values: Floats) -> float:
        if self.metric.ideal is not None:
            return float(values[np.abs(values - self.metric.ideal).argmax()])
        return float(values.min() if self.metric.higher_is_better else values.max())


@dataclass
class Scores:
    cells: Sequence[Cell]
    agents: Sequence[str]
    runs: Floats  # (agents, cells, replications); NaN where a run failed
    failed: np.ndarray  # (agents, replications)
    batches: Mapping[int, Floats]  # by cell, (agents, batches): the samples, if there is only one replication
    metrics: Mapping[str, Metric] = field(default_factory=lambda: METRICS)

    @cached_property
    def _indices(self) -> dict[Cell, int]:
        return {cell: index for index, cell in enumerate(self.cells)}

    def first_cell(self, metric: str, window: str = "", signal: str = "") -> Cell:
        """The cell of a metric for the first horizon, and for the first target unless a signal is named."""
        matching = (cell for cell in self.cells if cell.metric == metric and cell.window == window)
        return next(cell for cell in matching if signal in ("", cell.signal))

    def column(self, cell: Cell) -> Column:
        index = self._indices[cell]
        return Column(self.metrics[cell.metric], self.runs[:, index], self.batches.get(index))
