"""Instrumental variables: signals that follow the moves from outside a loop, and not its noise or its loads."""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.tools.identify.fitting import EARLIEST, Fitter, Solution
from simkit.tools.identify.forms import unit_lag

LAG_RATIO = 2.2  # between the lags through which an outside signal is passed
LONGEST_LAG = 0.25  # of the longest segment
WEAKEST = 1e-4  # of the largest singular value: a weaker direction only repeats the others


def lag_bank(fitter: Fitter, signal: Floats, longest: float = math.inf) -> list[Floats]:
    """Return a signal, and then the same after each of a chain of ever slower lags, up to the `longest`."""
    starts = fitter.record.starts
    longest = min(longest, LONGEST_LAG * np.diff(starts).max())
    lags = LAG_RATIO ** np.arange(math.log(max(longest, LAG_RATIO), LAG_RATIO)) * fitter.spacing / 2
    bank = [signal]
    for lag in [lags[0], *lags[1:][lags[1:] < longest]]:
        bank.append(unit_lag(lag).run(bank[-1], EARLIEST, starts))
    return bank


def instruments_for(fitter: Fitter, solution: Solution) -> Floats:
    """Return an orthonormal basis for what the outside moves could do: each through a bank of lags and each path.

    An input that no controller moved is its own instrument.
    """
    record = fitter.record
    candidate = solution.candidate
    under_feedback = ~np.isnan(record.signs)
    responses = []
    for outside in record.outside:
        bank = lag_bank(fitter, outside)
        for k in np.flatnonzero(under_feedback).tolist():
            path = candidate.paths[k]
            through_path = [path.sections[0].run(signal, path.dead_time, record.starts) for signal in bank]
            responses += [*np.diff(through_path, axis=0), bank[-1], np.gradient(through_path[0] - through_path[1])]
    columns = [fitter.without_states(solution, fitter.whitened(candidate, np.array(responses)))]

    if not under_feedback.all():
        slopes = fitter.slopes(solution, candidate.numbers, fitter.limits(candidate).scales)
        path_of_number = np.repeat(np.arange(under_feedback.size), [len(path.numbers) for path in candidate.paths])
        for k in np.flatnonzero(~under_feedback).tolist():
            columns.append(solution.columns[candidate.columns_of(k)])
            columns.append(slopes[np.flatnonzero(path_of_number == k)])

    stacked = np.vstack(columns)
    stacked /= np.linalg.norm(stacked, axis=1)[:, None] + 1e-150
    squares, directions = np.linalg.eigh(stacked @ stacked.T)
    is_kept = squares > WEAKEST**2 * squares[-1]
    return np.asarray((directions[:, is_kept] / np.sqrt(squares[is_kept])).T @ stacked)
