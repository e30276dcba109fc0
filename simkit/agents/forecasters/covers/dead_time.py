"""Finding a dead time that is longer than any model's lags, where no nominal plant tells it.

An input whose effect comes too late for the models shows in the cross-correlation of their errors with its changes.
One rung, the scout, then moves that input's taps there. The mixture's weights decide whether that was right.
"""

from typing import NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.window import Window
from simkit.agents.forecasters.covers.bank import LANES, Layout, Models
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, outlined
from simkit.interfaces.history import slot

LONGEST_DELAY = 64  # ticks
KEPT = 0.999  # of the sums, at each reading
SIGNIFICANT = 5.0  # standard errors; among so many lags, chance passes this about once in 30,000 looks


class DelaySearch(NamedTuple):
    """Each array is (outputs, inputs, lags), and has no lags if there is no search."""

    products: Floats  # the sum of each error times the input's change so many ticks before
    squares: Floats  # the sum of those products' squares, which gives the standard error whatever the noise does


def new_delay_search(outputs: int, inputs: int, is_needed: bool) -> DelaySearch:
    """A search that has seen nothing."""
    shape = (outputs, inputs, LONGEST_DELAY + 1 if is_needed else 0)
    return DelaySearch(products=np.zeros(shape), squares=np.zeros(shape))


@inlined
def correlate(search: DelaySearch, window: Window, output: int, tick: int, error: float) -> None:
    """Add one error of the mixture."""
    for driver in range(search.products.shape[1]):
        products = search.products[output, driver]
        squares = search.squares[output, driver]
        later = window.value[slot(window.value, tick), driver + 1]
        for lag in range(products.size):
            earlier = window.value[slot(window.value, tick - lag - 1), driver + 1]
            product = error * (later - earlier)
            products[lag] = KEPT * products[lag] + product
            squares[lag] = KEPT * KEPT * squares[lag] + product * product
            later = earlier


@outlined
def move_scout(search: DelaySearch, models: Models, layout: Layout, output: int, scout: int) -> None:
    """Move the scout's taps to the strongest lag of each input, if it is significant and no rung has it yet."""
    for driver in range(search.products.shape[1]):
        products = search.products[output, driver]
        strongest = 0
        for lag in range(products.size):
            if abs(products[lag]) > abs(products[strongest]):
                strongest = lag
        taps = layout.first[scout, driver + 1] - layout.first[scout, driver]
        is_clear = products[strongest] ** 2 > SIGNIFICANT**2 * search.squares[output, driver, strongest]
        is_near = strongest < layout.order[scout + 1] - 1  # the top rung has it
        is_covered = layout.delay[scout, driver] <= strongest < layout.delay[scout, driver] + taps - 1
        if is_clear and not is_near and not is_covered:
            # The change of a white input peaks a tick before its dead time as well as at it.
            layout.delay[scout, driver] = max(strongest + 1 - taps // 2, 1)
            _clear_taps(models, scout, layout.first[scout, driver], taps)
            for lag in range(products.size):
                products[lag] = 0.0
                search.squares[output, driver, lag] = 0.0


@inlined
def _clear_taps(models: Models, rung: int, first: int, taps: int) -> None:
    """The rung starts to learn afresh, since its other parameters were fitted without those taps."""
    for lane in range(LANES):
        for k in range(first, first + taps):
            models.theta[rung, k, lane] = 0.0
        for k in range(models.theta.shape[1]):
            models.precision[rung, k, lane] = 0.0
            models.trend[rung, k, lane] = 0.0
            for i in range(k):
                models.factor[rung, k, i, lane] = 0.0
