"""Linear filtering. `scipy.signal` does the same, but importing it takes longer than most commands' own work."""

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel


def lfilter(
    numerator: ArrayLike, denominator: ArrayLike, values: ArrayLike, axis: int = -1, steady: bool = False
) -> Floats:
    """Filter signals through a discrete transfer function, as `scipy.signal.lfilter` does.

    Parameters
    ----------
    numerator, denominator
        The coefficients of the present tick and then of each lag.
    values
        Real signals, with time along `axis`.
    axis
        The axis of time.
    steady
        Whether each signal has stood at its first value for ever. Otherwise it has been zero.

    Returns
    -------
    numpy.ndarray
        Of the same shape as `values`.
    """
    coefficients = np.zeros((2, max(np.size(numerator), np.size(denominator))))
    coefficients[0, : np.size(numerator)] = numerator
    coefficients[1, : np.size(denominator)] = denominator
    b, a = coefficients / coefficients[1, 0]
    filtered = np.array(np.swapaxes(np.asarray(values), axis, -1), dtype=float, order="C")
    if filtered.size:
        rows = filtered.reshape(-1, filtered.shape[-1])
        states = np.zeros((len(rows), b.size))  # the last stays zero
        if steady:
            per_unit = (b - a * b.sum() / a.sum())[:0:-1].cumsum()[::-1]
            states[:, :-1] = rows[:, :1] * per_unit
        _filter_in_place(b, a, states, rows)
    return np.swapaxes(filtered, axis, -1)


@kernel
def _filter_in_place(b: Floats, a: Floats, states: Floats, rows: Floats) -> None:
    """Direct form II, transposed."""
    for row in range(len(rows)):
        state = states[row]
        for tick in range(rows.shape[1]):
            x = rows[row, tick]
            y = state[0] + b[0] * x
            for lag in range(1, b.size):
                state[lag - 1] = state[lag] + b[lag] * x - a[lag] * y
            rows[row, tick] = y
