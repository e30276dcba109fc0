"""Instruments: signals that follow the moves from outside a loop, and know nothing of its noise and loads."""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import Section
from simkit.tools.identify.fitting import Fitter, Solution

INSTRUMENT_RATIO = 2.2  # between the lags through which an outside signal is passed


def instruments_for(fitter: Fitter, solution: Solution) -> Floats:
    """An orthonormal basis for what the outside moves could do: each through a bank of lags, and then each path."""
    record, candidate, columns = fitter.record, solution.candidate, []
    lags = INSTRUMENT_RATIO ** np.arange(math.log(record.output.size / 4, INSTRUMENT_RATIO)) * fitter.spacing / 2
    for outside in record.outside:
        bank = [outside]
        for lag in lags[lags < record.output.size / 4].tolist():
            bank.append(Section(1 / lag, 0.0, 0.0, 1 / lag).run(bank[-1], -1.0, record.starts))
        for path in (own for own, sign in zip(candidate.paths, record.signs) if not np.isnan(sign)):
            section = path.form.sections(np.array(path.poles))[0]
            through = [section.run(own, path.dead_time, record.starts) for own in bank]
            columns += [*np.diff(through, axis=0), bank[-1], np.gradient(through[0] - through[1])]
    count, free = len(candidate.paths), np.ones(len(solution.columns), bool)
    places = np.repeat(np.arange(count), [len(path.numbers) for path in candidate.paths])
    for k in np.flatnonzero(~np.isnan(record.signs)):
        free[solution.places(int(k))] = False
    slopes = fitter.slopes(solution, candidate.numbers, fitter.limits(candidate)[2])[: places.size]
    whitened = [
        fitter.whitened(candidate, np.array(columns)),
        solution.columns[free],
        slopes[np.isnan(record.signs)[places]],
    ]
    stacked = np.vstack(whitened)
    _, sizes, basis = np.linalg.svd(stacked / (np.linalg.norm(stacked, axis=1)[:, None] + 1e-150), full_matrices=False)
    return np.asarray(basis[sizes > 1e-4 * sizes[0]])
