"""When a controller's gain was last changed. A loop is judged by the settings that it has now."""

import numpy as np

from simkit.compiling.fields import Floats

WINDOWS = 32  # at most, in each of which the gain is estimated
WINDOW_ROWS = 100  # at least
FEWEST_WINDOWS = 2  # on each side of a change
RETUNED = 2.0  # the factor by which the gain must differ. Rounding and slow sampling bias it by less.


def differ_clearly(gain: float, other: float) -> bool:
    """Whether two estimates of a controller's gain are of different settings."""
    smaller, larger = sorted((abs(gain), abs(other)))
    return larger > RETUNED * smaller


def row_of_new_gain(inputs: Floats, errors: Floats, working: np.ndarray) -> int | None:
    """Find the row from which a controller answers a change of its error with clearly another gain.

    Parameters
    ----------
    inputs, errors
        The controller's output and its error, with a value in every row.
    working
        Flags the rows in which the controller was in charge.

    Returns
    -------
    int or None
        It is only as fine as the windows.
    """
    rows = 1 + np.flatnonzero(working[1:] & working[:-1])
    count = min(WINDOWS, rows.size // WINDOW_ROWS)
    if count < 2 * FEWEST_WINDOWS:
        return None
    windows = rows[: rows.size // count * count].reshape(count, -1)
    moves = inputs[windows] - inputs[windows - 1]
    changes = errors[windows] - errors[windows - 1]
    gains = np.abs(np.sum(moves * changes, axis=1)) / (np.sum(changes**2, axis=1) + 1e-300)
    logarithms = np.log(np.maximum(gains, 0.01 * gains.max()) + 1e-300)

    def scatter(split: int) -> float:
        return float(sum(side.size * side.var() for side in np.split(logarithms, [split])))

    split = min(range(FEWEST_WINDOWS, count - FEWEST_WINDOWS + 1), key=scatter)
    is_changed = differ_clearly(float(np.median(gains[:split])), float(np.median(gains[split:])))
    return int(windows[split, 0]) if is_changed else None
