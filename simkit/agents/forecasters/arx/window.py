"""An agent's best guess of each signal at recent and coming ticks, with a small model to forecast each input."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, indices, same_shape
from simkit.compiling.kernels import inlined, outlined
from simkit.core.config import limits
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.methods.forgetting import forget
from simkit.methods.regression import Regression, diffuse, measurement_update, member, noise_variance, solve

INPUT_ORDER = 3
INPUT_FORGETTING = 0.998
INPUT_START_ROWS = 20  # until then, an input is taken for a random walk
GAP_DEPTH = 256  # how far back into a gap errors are traced
TINY = 1e-300  # marks a guess whose variance is not yet known


@same_shape("value", "shock", "influence")
class Window(NamedTuple):
    """Column 0 is the target, then come the inputs, then any features."""

    value: Floats  # (slots, columns), a ring
    shock: Floats  # (slots, columns): the variance that a guess adds; exactly 0 for a value that is known
    influence: Scratch[Floats]  # (slots, columns): of each guess on the forecast in hand; all 0 between forecasts
    source: Indices  # (signals,): each signal's column in the history
    low: Floats  # (signals,)
    high: Floats  # (signals,)
    depth: int = GAP_DEPTH


class InputModels(NamedTuple):
    """An autoregression for each input, indexed like the window's columns."""

    posteriors: Regression
    theta: Floats  # (signals, INPUT_ORDER + 1), lag 1 first and the offset last
    variance: Floats  # (signals,)
    origin: Floats  # (signals,): the first value, which is subtracted from the rest
    learned: Ints  # (slots, signals): the tick last learned in each slot
    factors: Setting[Floats]
    row: Scratch[Floats]
    needed: bool


def new_window(context: Context, signals: list[str], features: int, reach: int) -> Window:
    ticks = ring_size(reach + max(context.links.max_delay, GAP_DEPTH) + limits.HORIZON + INPUT_ORDER)
    shape = (ticks, len(signals) + features)
    shock = np.zeros(shape)
    shock[:, : len(signals)] = TINY
    source = indices([context.signals.index(name) for name in signals])
    unseen = np.full(len(signals), np.inf)
    return Window(np.zeros(shape), shock, np.zeros(shape), source, unseen, -unseen)


def new_input_models(context: Context, signals: list[str]) -> InputModels:
    """Return a random walk for each signal."""
    count = len(signals)
    n = INPUT_ORDER + 1
    theta = np.zeros((count, n))
    theta[:, 0] = 1.0
    return InputModels(
        posteriors=diffuse(n, (count,)),
        theta=theta,
        variance=np.full(count, TINY),
        origin=np.zeros(count),
        learned=np.full((ring_size(context.links.max_delay + 1), count), -1),
        factors=np.full(n, INPUT_FORGETTING),
        row=np.ones(n),
        needed=not context.certain or any(name in context.targets for name in signals[1:]),
    )


@inlined
def store(window: Window, tick: int, column: int, value: float, shock: float) -> None:
    at = slot(window.value, tick)
    window.value[at, column] = value
    window.shock[at, column] = shock


@inlined
def note_value(window: Window, tick: int, column: int, value: float) -> None:
    """Store a value that was observed."""
    store(window, tick, column, value, 0.0)
    window.low[column] = min(window.low[column], value)
    window.high[column] = max(window.high[column], value)


@inlined
def bounded(window: Window, column: int, value: float, ranges: float) -> float:
    """The value, kept within so many ranges of what has been seen. An unstable estimate then cannot overflow."""
    low = window.low[column]
    high = window.high[column]
    return min(max(value, low - ranges * (high - low)), high + ranges * (high - low)) if high >= low else 0.0


@outlined
def guess_input(window: Window, models: InputModels, tick: int, column: int) -> None:
    origin = models.origin[column]
    value = origin + models.theta[column, INPUT_ORDER]
    for i in range(INPUT_ORDER):
        value += models.theta[column, i] * (window.value[slot(window.value, tick - 1 - i), column] - origin)
    store(window, tick, column, bounded(window, column, value, 1.0), models.variance[column])


@outlined
def _learn_input(window: Window, models: InputModels, tick: int, column: int, value: float) -> None:
    origin = models.origin[column]
    for i in range(INPUT_ORDER):
        at = slot(window.value, tick - 1 - i)
        if window.shock[at, column] > 0.0:
            return
        models.row[i] = window.value[at, column] - origin
    models.learned[slot(models.learned, tick), column] = tick
    posterior = member(models.posteriors, column)
    forget(posterior, models.factors, INPUT_FORGETTING)
    measurement_update(posterior, models.row, value - origin, 1.0)
    if posterior.dof[0] >= INPUT_START_ROWS:
        solve(posterior, models.theta[column])
    models.variance[column] = max(noise_variance(posterior), TINY)


@inlined
def take_inputs(window: Window, models: InputModels, history: History, tick: int) -> None:
    """Bring one tick's inputs into the window, guessing those that are missing."""
    for column in range(1, window.source.size):
        value = read(history, tick, window.source[column])
        if np.isnan(value):
            guess_input(window, models, tick, column)
            continue
        if window.high[column] < window.low[column]:
            models.origin[column] = value
        note_value(window, tick, column, value)
        if models.needed and models.learned[slot(models.learned, tick), column] != tick:
            _learn_input(window, models, tick, column, value)


@inlined
def extend_inputs(window: Window, models: InputModels, tick: int, known: Floats) -> None:
    """Fill in a future tick's inputs: as given where they are known, and otherwise forecast."""
    for column in range(1, window.source.size):
        value = known[window.source[column]]
        if np.isnan(value):
            guess_input(window, models, tick, column)
        else:
            store(window, tick, column, value, 0.0)


@outlined
def input_variance(window: Window, models: InputModels, newest: int, oldest: int, deepest: int) -> float:
    """The variance that guessed inputs add, given their influence between two ticks. Clears that influence."""
    total = 0.0
    for column in range(1, window.source.size):
        tick = newest
        last = oldest
        while tick >= last:
            at = slot(window.value, tick)
            influence = window.influence[at, column]
            if influence != 0.0:
                window.influence[at, column] = 0.0
                total += influence * influence * window.shock[at, column]
                for i in range(INPUT_ORDER if tick > deepest else 0):
                    before = slot(window.value, tick - 1 - i)
                    if window.shock[before, column] > 0.0:
                        window.influence[before, column] += influence * models.theta[column, i]
                        last = min(last, tick - 1 - i)
            tick -= 1
    return total
