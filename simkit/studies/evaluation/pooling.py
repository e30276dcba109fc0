"""One score from a metric's values on several outputs, each relative to its own scale.

A forecast's error is divided by the best agent's on that output, so a loss of 10% counts alike on every output.

That would not do for a closed loop. An output that is merely held still has no error at all under a controller that
does nothing, and any ratio to that would be infinite. So its errors are divided by the typical agent's peak error on
that output: the size of the step, load or interaction that the loop has to deal with.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from simkit.compiling.fields import Floats
from simkit.interfaces.metrics import Cell, Metric, Pooling
from simkit.studies.evaluation.score_sheet import Column, Scores, row_means

NEGLIGIBLE_PEAK = 1e-6  # of the largest agent's; between agents that decouple exactly, the rest is rounding

Weights = Mapping[str, float]


def output_weights(scores: Scores, cell: Cell, outputs: Sequence[str], contenders: Sequence[int]) -> Weights:
    """What each output's value in this cell is multiplied by: one over its scale, or 0 if no agent errs on it."""
    pooling = scores.metrics[cell.metric].pooling
    if len(outputs) == 1 or not pooling.rescales:
        return dict.fromkeys(outputs, 1.0)
    scales = {output: _scale(scores, cell._replace(signal=output), contenders) for output in outputs}
    return {output: 1.0 / scale if scale > 0 else 0.0 for output, scale in scales.items()}


def _scale(scores: Scores, cell: Cell, contenders: Sequence[int]) -> float:
    pooling = scores.metrics[cell.metric].pooling
    reference = cell if pooling is Pooling.OVER_BEST else cell._replace(metric="peak_error")
    means = row_means(scores.column(reference).runs)[list(contenders)]
    means = means[np.isfinite(means)]
    if not (means > 0).any():
        return 0.0
    if pooling is Pooling.OVER_BEST:
        return float(means[means > 0].min())
    typical_peak = max(float(np.median(means)), NEGLIGIBLE_PEAK * float(means.max()))
    return typical_peak**2 if pooling is Pooling.OVER_SQUARED_PEAK else typical_peak


def pooled(scores: Scores, cell: Cell, weights: Weights) -> Column:
    """The cell's metric, horizon and window, over all the outputs that have weights."""
    columns = {output: scores.column(cell._replace(signal=output)) for output in weights}
    columns = {output: column for output, column in columns.items() if not np.isnan(column.runs).all()}
    if not columns or len(weights) == 1:
        return scores.column(cell._replace(signal=next(iter(weights))))
    metric = scores.metrics[cell.metric]
    if metric.ideal is not None:  # or a miss on one side would make up for a miss on the other
        columns = {output: _distance_from_ideal(column) for output, column in columns.items()}
        metric = metric._replace(ideal=None, share=False)
    runs = _combine(metric, [weights[output] * column.runs for output, column in columns.items()])
    if any(column.batches is None for column in columns.values()):
        return Column(metric, runs)
    count = min(column.samples.shape[1] for column in columns.values())
    batches = [weights[output] * _in_batches(column.samples, count) for output, column in columns.items()]
    return Column(metric, runs, _combine(metric, batches))


def _distance_from_ideal(column: Column) -> Column:
    runs = Column(column.metric, column.runs).losses()
    return Column(column.metric, runs, None if column.batches is None else column.losses())


def _combine(metric: Metric, by_output: list[Floats]) -> Floats:
    if metric.pooling is Pooling.WORST:
        return np.fmax.reduce(by_output)
    return np.mean(by_output, axis=0)


def _in_batches(samples: Floats, count: int) -> Floats:
    """An output with missing values may have had fewer batches than the others."""
    groups = np.array_split(samples, count, axis=1)
    return np.column_stack([group.mean(axis=1) for group in groups])
