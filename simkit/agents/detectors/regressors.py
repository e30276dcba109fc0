"""What a log's target is regressed on, so that an unchanged plant leaves nothing to find."""

from collections.abc import Sequence

import numpy as np

from simkit.agents.detectors.residuals import Lag
from simkit.compiling.fields import Floats
from simkit.interfaces.context import Context
from simkit.methods.filtering import lfilter
from simkit.methods.structure import Structure, find_structure, is_fed_back, is_season, lagged
from simkit.signals.seasons import closed_rows, seasonal_part
from simkit.signals.spikes import despiked

SEARCHED_ROWS = 20_000
ROWS_A_LAG = 30
FEWEST_FOR_LAGS = 400  # rows, from which lags can be chosen
BLOCK_ROWS = 16  # short enough that most blocks hold no change
POWERS = (2, 3, 4, 5)  # of an input, in its curve
FORGOTTEN = 0.999  # a free run leaks by this factor a tick, so that an integrator's stays in range


def _structure(values: Floats, context: Context) -> Structure:
    """An input's present value counts unless a controller made it from the present output."""
    first = values[:SEARCHED_ROWS]
    present = [not is_fed_back(first[:, [0, column]]) for column in range(1, values.shape[1])]
    structure = find_structure(first, present, context.time.cycles() if context.time.dated else [])
    if not present or len(first) < 3 * FEWEST_FOR_LAGS:
        return structure
    # A change makes the whole log ask for lags that no part of it has, or cancels an input's effect.
    thirds = [find_structure(part, present).chosen for part in np.array_split(first, 3)]
    fewest, chosen, most = sorted(thirds, key=len)
    for other in (fewest, most, structure.chosen):
        columns = {column for column, *_ in chosen}
        chosen = chosen + [term for term in other if term[0] not in columns]
    return structure._replace(chosen=chosen)


def _lags(structure: Structure, rows: int, inputs: int) -> list[Lag]:
    """No more than a short log can bear."""
    chosen = [(column, lag) for column, lag, _ in structure.chosen][: max(rows // ROWS_A_LAG, 2 + inputs)]
    return list(dict.fromkeys([(0, 1), *chosen]))


def lag_table(values: Floats, lags: Sequence[Lag]) -> Floats:
    return np.column_stack([lagged(values[:, column], lag) for column, lag in lags]).reshape(len(values), len(lags))


def denominator(lags: Sequence[Lag], weights: Floats) -> Floats:
    """The polynomial in the target's own lags, as `lfilter` takes it."""
    order = max((lag for column, lag in lags if column == 0), default=0)
    polynomial = np.zeros(order + 1)
    polynomial[0] = 1.0
    for (column, lag), weight in zip(lags, weights):
        if column == 0:
            polynomial[lag] -= weight
    return polynomial


def _solution(values: Floats, lags: Sequence[Lag], *others: Floats) -> Floats:
    table = np.column_stack([values[:, 0], lag_table(values, lags), *others])
    table = table[~np.isnan(table).any(axis=1)]
    table -= table.sum(axis=0) / max(len(table), 1)
    sizes = np.linalg.norm(table[:, 1:], axis=0) + 1e-150
    return np.asarray(np.linalg.lstsq(table[:, 1:] / sizes, table[:, 0], rcond=1e-8)[0] / sizes)


def plain_weights(values: Floats, lags: Sequence[Lag], *others: Floats) -> Floats:
    """Of the lags, by least squares, with a constant and any `others` beside them."""
    return _solution(values, lags, *others)[: len(lags)]


def local_errors(values: Floats, lags: Sequence[Lag]) -> Floats:
    """Return the errors of a regression that changes of the level cannot bias.

    Its weights come from within short blocks, each about its own mean, and from the half of those that fit best.
    """
    table = np.column_stack([values[:, 0], lag_table(values, lags)])
    complete = table[~np.isnan(table).any(axis=1)][:SEARCHED_ROWS]
    blocks = complete[: len(complete) // BLOCK_ROWS * BLOCK_ROWS].reshape(-1, BLOCK_ROWS, table.shape[1])
    if not len(blocks):
        return np.full(len(values), np.nan)
    blocks = blocks - blocks.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(blocks, axis=(0, 1)) + 1e-150
    kept = blocks
    for _ in range(3):
        rows = kept.reshape(-1, table.shape[1]) / sizes
        weights = np.append(1, -np.linalg.lstsq(rows[:, 1:], rows[:, 0], rcond=1e-8)[0]) * sizes[0] / sizes
        squares = np.sum((blocks @ weights) ** 2, axis=1)
        kept = blocks[squares <= np.median(squares)]
    return np.asarray(table @ weights)


def _effect(values: Floats, lags: Sequence[Lag], weights: Floats) -> Floats:
    """What the inputs add to the equation, about its mean."""
    inputs = np.array([column > 0 for column, _ in lags])
    effect = lag_table(values, lags)[:, inputs] @ weights[inputs]
    return np.nan_to_num(effect - np.nansum(effect) / max(np.isfinite(effect).sum(), 1))


def free_run(values: Floats, lags: Sequence[Lag], weights: Floats) -> Floats:
    """The target as the inputs alone would move it, from rest and about its mean."""
    polynomial = denominator(lags, weights)
    slowest_pole = np.abs(np.roots(polynomial)).max(initial=0.0)
    shrinking = min(FORGOTTEN / max(slowest_pole, 1e-9), 1.0)
    stable = polynomial * shrinking ** np.arange(polynomial.size)
    effect = _effect(values, lags, weights)
    longest_lag = max(lag for _, lag in lags)
    effect[:longest_lag] = effect[min(longest_lag, effect.size - 1)]
    return lfilter([1], stable, effect, steady=True)


def _standard(column: Floats) -> Floats:
    return np.asarray((column - np.nanmean(column)) / (np.nanstd(column) + 1e-150))


def _through_lags(series: Floats, column: int, lags: Sequence[Lag], weights: Floats) -> Floats:
    """What a series would add to the equation, in the place of the input in this column."""
    terms = [weight * lagged(series, lag) for weight, (source, lag) in zip(weights, lags) if source == column]
    return np.asarray(np.sum(terms, axis=0))


def curve_terms(values: Floats, lags: Sequence[Lag]) -> Floats:
    """Curves before and after the dynamics, and products of the state with each input.

    All are made from the inputs alone, so that none can stand in for a change of the level.
    """
    inputs = sorted({column for column, _ in lags} - {0})
    powers = [(column, _standard(values[:, column]) ** power) for column in inputs for power in POWERS]
    straightened = values.copy()
    for _ in range(3):  # the dynamics are seen better once the inputs have been put through their curves
        weights = plain_weights(straightened, lags)
        terms = [_through_lags(series, column, lags, weights) for column, series in powers]
        run = _standard(free_run(straightened, lags, weights))
        sizes = _solution(straightened, lags, *terms)[len(lags) :]
        for (column, series), size in zip(powers, sizes):
            straightened[:, column] += size * series
    level = lagged(run, 1)
    move = level - lagged(level, 1)
    for column in inputs:
        push = _through_lags(_standard(values[:, column]), column, lags, weights)
        terms += [level * push, level**2 * push, move * push, level * lagged(push, 1)]
    terms += [lagged(run**power, lag) for power in (2, 3) for lag in range(3)]
    return np.column_stack([*terms, level * move, level**2 * move, move**2, level * lagged(move, 1)])


def _closed_hours(target: Floats, seasons: Sequence[int], context: Context) -> np.ndarray:
    """Flag the rows that are closed in every season, or in every seventh one."""
    closed = np.zeros(target.size, bool)
    for period in {days * season for season in seasons for days in (1, 7)}:
        if 2 * period <= target.size:
            closed |= closed_rows(target, period, context.time)
    return closed


def without_seasons(values: Floats, context: Context) -> tuple[Floats, np.ndarray, list[Lag]]:
    """The log with no spikes and no season in its target, its closed rows, and the lags that it then calls for."""
    clean = np.column_stack([despiked(values[:, :1]), values[:, 1:]])
    structure = _structure(clean, context)
    lags = _lags(structure, len(values), len(context.inputs))
    seasons = [period for period in structure.seasons if is_season(clean[:SEARCHED_ROWS], structure, period)]
    closed = _closed_hours(values[:, 0], structure.seasons, context)
    clean[closed, 0] = np.nan
    for period in reversed(seasons):
        rough = seasonal_part(clean[:, 0], period, context.time)
        weights = plain_weights(clean, lags, lag_table(rough[:, None], [(0, lag) for lag in range(4)]))
        clean[:, 0] -= seasonal_part(clean[:, 0] - free_run(clean, lags, weights), period, context.time)
    if seasons:
        lags = _lags(_structure(clean, context), len(values), len(context.inputs))
    return clean, closed, lags
