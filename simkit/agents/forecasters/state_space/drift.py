"""How a filter learns the rate at which a parameter or a load drifts, from the whiteness of its corrections."""

import math

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined

# The columns of a drifting quantity's row.
VARIANCE = 0  # that it gains in a tick
CORRECTION = 1  # the recent sum of its corrections
EXPECTED = 2  # the square that this sum would have if they were white
SCALE = 3  # its size
COLUMNS = 4

# A tick's drift starts at, and stays between, these shares of the quantity's size.
FIRST_DRIFT = 2e-3
LEAST_DRIFT = 1e-6
MOST_DRIFT = 0.1

WHITENING = 0.7  # how quickly the rate adapts, in memories of the quantity's estimate
FASTEST_RENEWAL = 0.25  # of that estimate in a tick, so that the sum of corrections has a memory of four at least
LARGEST_SQUARE = 16.0  # of that sum, over the expected one; a jump counts for no more
ROUNDING = 1e-12  # of a variance; a reading that explains less says nothing


def new_drift(sizes: Floats) -> Floats:
    """A row for each quantity of these sizes."""
    drift = np.zeros((sizes.size, COLUMNS))
    drift[:, VARIANCE] = (FIRST_DRIFT * sizes) ** 2
    drift[:, SCALE] = sizes
    return drift


@inlined
def adapt_drift(drift: Floats, correction: float, explained: float, variance: float) -> None:
    """If the rate of drift is right, a quantity's corrections are white. If they keep one sign, it is too low.

    Of its prior `variance`, this tick's readings `explained` a part, which is the correction's expected square.
    """
    if explained > ROUNDING * variance:
        renewal = min(explained / variance, FASTEST_RENEWAL)
        drift[CORRECTION] += correction - renewal * drift[CORRECTION]
        drift[EXPECTED] = (1.0 - renewal) ** 2 * drift[EXPECTED] + explained
        excess = min(drift[CORRECTION] ** 2 / drift[EXPECTED], LARGEST_SQUARE) - 1.0
        adapted = drift[VARIANCE] * math.exp(WHITENING * renewal * excess)
        least = (LEAST_DRIFT * drift[SCALE]) ** 2
        most = (MOST_DRIFT * drift[SCALE]) ** 2
        drift[VARIANCE] = min(max(adapted, least), most)
