"""A robust regression that learns slowly, and its errors in standard deviations. Detectors watch those."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, cell, counter, indices
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.methods.forgetting import forget
from simkit.methods.regression import Regression, clear, diffuse, measurement_update, project, solve
from simkit.methods.sequences import pseudo_random

Lag = tuple[int, int]  # a column, of which 0 is the target, and its lag
MEMORY = 5000  # rows
HUBER = 2.5  # standard deviations, beyond which an error counts for less
OUTLYING = 4.0  # standard deviations, beyond which a reading may be a glitch
CURVED = 30.0  # the evidence at which a plant counts as curved
CURVE_TERMS = 5  # for each input
MOST_CURVE_EVIDENCE = 10.0 * CURVED  # so that a plant that stops being curved is soon known to be straight
SLOWEST_LEAK = 0.01  # in a tick, of the lag through which an input's slow part is followed
TRAINING_ROWS = 16  # beyond two for each weight, before the errors are tested
UNBOUNDED_ROWS = 8  # spare ones, whose errors count in full, since the scale is not yet known
DEVIATIONS_PER_MEAN_SIZE = 1.25  # of a Gaussian
DITHER_WIDTH = 1.5  # resolutions


class Curves(NamedTuple):
    """The same regression with powers of each input, so that a new operating point is no change. Without inputs it is
    empty."""

    posterior: Regression
    factors: Setting[Floats]
    row: Scratch[Floats]
    slow: Floats  # each input, lagged as the plant lags it
    evidence: Floats  # that the plant is curved, in deviance; it outlasts an alarm
    rows: Ints


class Residuals(NamedTuple):
    source: Indices  # each column's place in the history
    column: Indices  # of each regressor; the offset comes last
    lag: Indices
    values: Floats  # (slots, columns), a ring, less `origin`
    origin: Floats
    posterior: Regression
    factors: Setting[Floats]
    theta: Floats
    row: Scratch[Floats]
    rows: Ints  # that were learned
    scale: Floats
    suspect: Floats  # the last error, if it was large
    last: Floats  # reading
    quantum: Floats  # its smallest change
    curves: Curves


def new_residuals(source: Sequence[int], lags: Sequence[Lag]) -> Residuals:
    """Return an untrained regression on these `lags` of the history's `source` columns."""
    size = len(lags) + 1
    columns = indices([column for column, _ in lags])
    orders = [lag for _, lag in lags]
    ring = np.full((ring_size(max(orders) + 1), len(source)), np.nan)
    curved_size = size + CURVE_TERMS * (len(source) - 1) if columns.any() else 0
    curves = Curves(
        posterior=diffuse(curved_size),
        factors=np.full(curved_size, 1 - 1 / MEMORY),
        row=np.zeros(curved_size),
        slow=np.zeros(len(source)),
        evidence=cell(),
        rows=counter(),
    )
    return Residuals(
        source=indices(source),
        column=columns,
        lag=indices(orders),
        values=ring,
        origin=ring[0],
        posterior=diffuse(size),
        factors=np.full(size, 1 - 1 / MEMORY),
        theta=np.zeros(size),
        row=np.ones(size),
        rows=counter(),
        scale=cell(),
        suspect=cell(),
        last=cell(np.nan),
        quantum=cell(np.inf),
        curves=curves,
    )


@inlined
def take_tick(state: Residuals, history: History, tick: int) -> float:
    """Returns the target's change. A missing input is taken to be as it was."""
    for k in range(state.source.size):
        value = read(history, tick, state.source[k])
        state.origin[k] = value if np.isnan(state.origin[k]) else state.origin[k]
        held = state.values[slot(state.values, tick - 1), k] if k else np.nan
        state.values[slot(state.values, tick), k] = held if np.isnan(value) else value - state.origin[k]
    value = read(history, tick, state.source[0])
    change = value - state.last[0]
    state.last[0] = state.last[0] if np.isnan(value) else value
    if abs(change) > 1e-12 * abs(value):
        state.quantum[0] = min(state.quantum[0], abs(change))
    return change


@inlined
def is_trained(state: Residuals) -> bool:
    return bool(state.rows[0] >= TRAINING_ROWS + 2 * state.row.size)


@inlined
def leak_of(state: Residuals) -> float:
    """One less the weights of the target's own lags: the share of a deviation that fades in a tick."""
    leak = 1.0
    for i in range(state.lag.size):
        if state.column[i] == 0:
            leak -= state.theta[i]
    return leak


@inlined
def _effective_input(state: Residuals, column: int) -> float:
    """The mean of an input's lags, each weighted by the square of its coefficient."""
    total = 0.0
    weights = 1e-300
    for i in range(state.lag.size):
        if np.int64(state.column[i]) == column:
            weight = state.theta[i] ** 2 + 1e-200
            total += weight * state.row[i]
            weights += weight
    return float(total / weights)


@outlined
def _set_curve_terms(state: Residuals) -> None:
    """All are made from the inputs, so that none can stand in for a change of the level."""
    curves = state.curves
    for i in range(state.row.size):
        curves.row[i] = state.row[i]
    leak = leak_of(state)
    for column in range(1, state.source.size):
        value = _effective_input(state, column)
        slow = curves.slow[column]
        first = state.row.size + CURVE_TERMS * (column - 1)
        curves.row[first] = value**2
        curves.row[first + 1] = value**3
        curves.row[first + 2] = value * slow
        curves.row[first + 3] = slow**2
        curves.row[first + 4] = slow**3
        curves.slow[column] += (value - slow) * min(max(leak, SLOWEST_LEAK), 1.0)


@inlined
def is_curved(state: Residuals) -> bool:
    return bool(state.curves.evidence[0] > CURVED)


@inlined
def _bounded_loss(error: float, scale: float, leverage: float) -> float:
    return min((error / scale) ** 2 / (1.0 + leverage), HUBER**2)


@inlined
def _weigh_curves(state: Residuals, y: float, mean: float, leverage: float) -> tuple[float, float]:
    """The forecast and its leverage: the curved regression's, if that has proved the better."""
    curves = state.curves
    curved_mean, curved_leverage = project(curves.posterior, curves.row)
    if curves.rows[0] <= 2 * curves.row.size or not curved_leverage + leverage < np.inf:
        return mean, np.inf if is_curved(state) else leverage
    scale = state.scale[0]
    gain = _bounded_loss(y - mean, scale, leverage) - _bounded_loss(y - curved_mean, scale, curved_leverage)
    curves.evidence[0] = min(max(curves.evidence[0] + gain, 0.0), MOST_CURVE_EVIDENCE)
    if is_curved(state):
        return curved_mean, curved_leverage
    return mean, leverage


@inlined
def _gather_row(state: Residuals, tick: int) -> float:
    """Fill in the regressors. Their sum is returned, which is NaN if one is missing."""
    total = 0.0
    for i in range(state.lag.size):
        place = slot(state.values, tick - np.int64(state.lag[i]))  # type: ignore[arg-type]
        state.row[i] = state.values[place, state.column[i]]
        total += state.row[i]
    state.row[state.lag.size] = 1.0
    return total


@inlined
def _without_glitch(state: Residuals, tick: int, y: float, mean: float, suspect: float) -> float:
    """Return the forecast. If the plant does not remember the last reading's large error, that is taken out."""
    for i in range(state.lag.size):
        echo = state.theta[i] * suspect
        is_last_reading = state.column[i] == 0 and state.lag[i] == 1
        if is_last_reading and abs(y - mean + echo) < abs(y - mean):
            state.values[slot(state.values, tick - 1), 0] -= suspect
            state.row[i] -= suspect
            mean -= echo
    return mean


@inlined
def _dither(state: Residuals, tick: int) -> float:
    """A repeatable, evenly spread error of the sensor's resolution, so that rounding is always noise."""
    quantum = state.quantum[0] if state.quantum[0] < np.inf else 0.0
    uniform = pseudo_random(tick) - 0.5
    return float(DITHER_WIDTH * quantum * uniform)


@inlined
def _learn_scale(state: Residuals, y: float, error: float) -> None:
    """A running mean of the errors' bounded sizes, as a standard deviation."""
    scale = state.scale[0]
    spare_rows = state.rows[0] - state.row.size
    if spare_rows > 0:
        size = min(abs(error), OUTLYING * scale) if spare_rows > UNBOUNDED_ROWS and scale > 0.0 else abs(error)
        updated = scale + (DEVIATIONS_PER_MEAN_SIZE * size - scale) / min(spare_rows, MEMORY)
        state.scale[0] = max(updated, 1e-9 * abs(y), 1e-150)


@inlined
def _learn_row(state: Residuals, y: float, weight: float) -> None:
    curves = state.curves
    forget(state.posterior, state.factors, 1.0)
    measurement_update(state.posterior, state.row, y, weight)
    if curves.row.size:
        forget(curves.posterior, curves.factors, 1.0)
        measurement_update(curves.posterior, curves.row, y, weight)
        curves.rows[0] += 1
    solve(state.posterior, state.theta)
    state.rows[0] += 1


@inlined
def standard_error(state: Residuals, tick: int, learning: bool) -> float:
    """The forecast's error in standard deviations. It is NaN if the row is not complete, or the model not trained."""
    y = state.values[slot(state.values, tick), 0]
    suspect = state.suspect[0]
    state.suspect[0] = 0.0
    if np.isnan(y + _gather_row(state, tick)):
        return np.nan
    mean, leverage = project(state.posterior, state.row)
    if suspect:
        mean = _without_glitch(state, tick, y, mean, suspect)
    if state.curves.row.size:
        _set_curve_terms(state)
        mean, leverage = _weigh_curves(state, y, mean, leverage)

    error = (y - mean) / math.sqrt(1.0 + leverage) + _dither(state, tick)
    scale = state.scale[0]
    trained = is_trained(state)
    if trained and abs(error) > OUTLYING * scale:
        state.suspect[0] = y - mean
    if learning:
        if leverage < np.inf:
            _learn_scale(state, y, error)
        weight = min(HUBER * scale / (abs(error) + 1e-300), 1.0) ** 2 if trained else 1.0
        _learn_row(state, y, weight)
    return error / scale if trained and leverage < np.inf else np.nan


@inlined
def start_again(state: Residuals) -> None:
    """Forget the plant, after it has changed."""
    clear(state.posterior)
    clear(state.curves.posterior)
    state.rows[0] = 0
    state.curves.rows[0] = 0
    state.scale[0] = 0.0
