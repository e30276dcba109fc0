"""Seasonal profiles of a whole record: a value for each point of a cycle, from the cycles that the record covers.

A tick is counted on the clock that the season follows, so its point in the cycle is `tick % period`. Agents, which
learn a profile one reading at a time, use `signals/running_profiles.py`.
"""

import math

import numpy as np

from simkit.compiling.fields import Floats, Ints


def by_cycle(values: Floats, ticks: Ints, period: int) -> Floats:
    """Fold a record into a table with a row for each cycle, and a column for each point of the cycle.

    Parameters
    ----------
    values
        The readings, shape (rows,).
    ticks
        The tick of each reading, from 0.
    period
        The ticks in a cycle.

    Returns
    -------
    ndarray
        Shape (cycles, period), with NaN where there is no reading.

    Examples
    --------
    >>> by_cycle(np.array([1.0, 2.0, 3.0]), np.array([0, 1, 3]), period=2).tolist()
    [[1.0, 2.0], [nan, 3.0]]
    """
    cycles = math.ceil((ticks.max() + 1) / period)
    table = np.full(cycles * period, np.nan)
    table[ticks] = values
    return table.reshape(cycles, period)


def cumulative_profile(values: Floats, period: int) -> Floats:
    """Return for each tick the mean of the readings at its point of the cycle, up to and including its own.

    Parameters
    ----------
    values
        A reading for each tick from 0, or NaN.
    period
        The ticks in a cycle.

    Returns
    -------
    ndarray
        Shaped as `values`, with NaN where the point has had no reading yet.

    Examples
    --------
    >>> cumulative_profile(np.array([1.0, 10.0, 3.0, 20.0]), period=2).tolist()
    [1.0, 10.0, 2.0, 15.0]
    """
    table = by_cycle(values, np.arange(values.size), period)
    known = ~np.isnan(table)
    totals = np.where(known, table, 0.0).cumsum(axis=0)
    counts = known.cumsum(axis=0)
    means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
    return means.ravel()[: values.size]


def ratio_profile(actual: Floats, expected: Floats, ticks: Ints, period: int, prior: float) -> Floats:
    """Return the multiplicative seasonal index of each point of the cycle: its actual total over its expected total.

    Parameters
    ----------
    actual, expected
        Two amounts for each row, already multiplied by the row's weight.
    ticks
        The tick of each row.
    period
        The ticks in a cycle.
    prior
        An amount that is added to both totals, which shrinks the index of a point with few rows towards 1.

    Returns
    -------
    ndarray
        Shape (period,).

    Examples
    --------
    >>> ratio_profile(np.array([5.0, 0.0]), np.array([2.0, 1.0]), np.array([0, 1]), period=3, prior=1.0).tolist()
    [2.0, 0.5, 1.0]
    """
    points = ticks % period
    actual_totals = np.bincount(points, actual, period) + prior
    expected_totals = np.bincount(points, expected, period) + prior
    return actual_totals / expected_totals


def mean_profile(values: Floats, weights: Floats, ticks: Ints, period: int) -> Floats:
    """Return the weighted mean of the readings at each point of the cycle.

    Parameters
    ----------
    values, weights, ticks
        The reading, the weight and the tick of each row.
    period
        The ticks in a cycle.

    Returns
    -------
    ndarray
        Shape (period,), with 0 at a point that has no weight.

    Examples
    --------
    >>> mean_profile(np.array([1.0, 5.0]), np.array([3.0, 1.0]), np.array([0, 2]), period=2).tolist()
    [2.0, 0.0]
    """
    points = ticks % period
    totals = np.bincount(points, weights * values, period)
    total_weights = np.bincount(points, weights, period)
    return np.asarray(np.divide(totals, total_weights, out=np.zeros(period), where=total_weights > 0))
