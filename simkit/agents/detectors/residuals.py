"""A robust regression that learns slowly, and its errors in deviations. Detectors watch those."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, cell, counter, indices
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.methods.forgetting import forget
from simkit.methods.regression import Regression, clear, diffuse, measurement_update, project, solve

Lag = tuple[int, int]  # a column, of which 0 is the target, and its lag
MEMORY = 5000  # rows
HUBER = 2.5
CURVED = 30.0  # the evidence at which a plant counts as curved
CURVE_TERMS = 5  # for each input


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
    n, columns = len(lags) + 1, indices([column for column, _ in lags])
    ring = np.full((ring_size(max(lag for _, lag in lags) + 1), len(source)), np.nan)
    wide = (n + CURVE_TERMS * (len(source) - 1)) * bool(columns.any())
    curves = Curves(
        diffuse(wide), np.full(wide, 1 - 1 / MEMORY), np.zeros(wide), np.zeros(len(source)), cell(), counter()
    )
    return Residuals(
        indices(source),
        columns,
        indices([lag for _, lag in lags]),
        ring,
        ring[0],
        diffuse(n),
        np.full(n, 1 - 1 / MEMORY),
        np.zeros(n),
        np.ones(n),
        counter(),
        cell(),
        cell(),
        cell(np.nan),
        cell(np.inf),
        curves,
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
    return bool(state.rows[0] >= 16 + 2 * state.row.size)


@outlined
def _set_curve_terms(state: Residuals) -> None:
    """All are made from the inputs, so that none can stand in for a change of the level."""
    curves, leak = state.curves, 1.0
    for i in range(state.row.size):
        curves.row[i] = state.row[i]
    for i in range(state.lag.size):
        leak -= state.theta[i] * (state.column[i] == 0)
    for column in range(1, state.source.size):
        total, weights = 0.0, 1e-300
        for i in range(state.lag.size):
            weight = (state.theta[i] ** 2 + 1e-200) * (np.int64(state.column[i]) == column)
            total, weights = total + weight * state.row[i], weights + weight
        value, slow, at = total / weights, curves.slow[column], state.row.size + CURVE_TERMS * (column - 1)
        curves.row[at], curves.row[at + 1], curves.row[at + 2] = value**2, value**3, value * slow
        curves.row[at + 3], curves.row[at + 4] = slow**2, slow**3
        curves.slow[column] += (value - slow) * min(max(leak, 0.01), 1.0)


@inlined
def is_curved(state: Residuals) -> bool:
    return bool(state.curves.evidence[0] > CURVED)


@inlined
def _weigh_curves(state: Residuals, y: float, mean: float, leverage: float) -> tuple[float, float]:
    """The forecast and its leverage: the curved regression's, if that has proved the better."""
    curves = state.curves
    curved_mean, curved_leverage = project(curves.posterior, curves.row)
    if curves.rows[0] <= 2 * curves.row.size or not curved_leverage + leverage < np.inf:
        return mean, np.inf if is_curved(state) else leverage
    plain, curved = ((y - mean) / state.scale[0]) ** 2, ((y - curved_mean) / state.scale[0]) ** 2
    gain = min(plain / (1.0 + leverage), HUBER**2) - min(curved / (1.0 + curved_leverage), HUBER**2)
    curves.evidence[0] = min(max(curves.evidence[0] + gain, 0.0), 10.0 * CURVED)
    if is_curved(state):
        return curved_mean, curved_leverage
    return mean, leverage


@inlined
def standard_error(state: Residuals, tick: int, learning: bool) -> float:
    """NaN if the row is not complete, or the model is not yet trained. Rounding is dithered, so that it is always
    noise."""
    y, suspect, state.suspect[0] = state.values[slot(state.values, tick), 0], state.suspect[0], 0.0
    total, first = y, 0.0
    for i in range(state.lag.size):
        state.row[i] = state.values[slot(state.values, tick - np.int64(state.lag[i])), state.column[i]]  # type: ignore
        total += state.row[i]
    state.row[state.lag.size] = 1.0
    if np.isnan(total):
        return np.nan
    mean, leverage = project(state.posterior, state.row)
    for i in range(
        state.lag.size if suspect else 0
    ):  # if the last reading was a glitch, the plant does not remember it
        first = state.theta[i] * suspect
        if state.column[i] == 0 and state.lag[i] == 1 and abs(y - mean + first) < abs(y - mean):
            state.values[slot(state.values, tick - 1), 0] -= suspect
            state.row[i], mean = state.row[i] - suspect, mean - first
    curves = state.curves
    if curves.row.size:
        _set_curve_terms(state)
        mean, leverage = _weigh_curves(state, y, mean, leverage)
    quantum, turn = state.quantum[0] if state.quantum[0] < np.inf else 0.0, tick % 10007
    error = (y - mean) / math.sqrt(1.0 + leverage) + 1.5 * quantum * ((turn * turn * 0.6180339887498949) % 1.0 - 0.5)
    scale, trained, spare = state.scale[0], is_trained(state), state.rows[0] - state.row.size
    if trained and abs(error) > 4.0 * scale:
        state.suspect[0] = y - mean
    if learning:
        if spare > 0 and leverage < np.inf:
            size = min(abs(error), 4.0 * scale) if spare > 8 and scale > 0.0 else abs(error)
            state.scale[0] = max(scale + (1.25 * size - scale) / min(spare, MEMORY), 1e-9 * abs(y), 1e-150)
        forget(state.posterior, state.factors, 1.0)
        weight = min(HUBER * scale / (abs(error) + 1e-300), 1.0) ** 2 if trained else 1.0
        measurement_update(state.posterior, state.row, y, weight)
        if curves.row.size:
            forget(curves.posterior, curves.factors, 1.0)
            measurement_update(curves.posterior, curves.row, y, weight)
            curves.rows[0] += 1
        solve(state.posterior, state.theta)
        state.rows[0] += 1
    return error / scale if trained and leverage < np.inf else np.nan


@inlined
def start_again(state: Residuals) -> None:
    clear(state.posterior)
    clear(state.curves.posterior)
    state.rows[0], state.curves.rows[0], state.scale[0] = 0, 0, 0.0
