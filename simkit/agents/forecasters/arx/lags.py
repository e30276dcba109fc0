"""From signals to regression rows and back: building rows, iterating a model, and tracing its errors."""

import math
from typing import Any, NamedTuple

import numpy as np

from simkit.agents.forecasters.arx.features import Features, learn_seasons, new_features, write_features
from simkit.agents.forecasters.arx.noise_model import new_noise_model
from simkit.agents.forecasters.arx.window import (
    TINY,
    InputModels,
    Window,
    bounded,
    extend_inputs,
    input_variance,
    new_input_models,
    new_window,
    note_value,
    store,
    take_inputs,
)
from simkit.compiling.fields import Floats, Indices, Ints, Scratch, Setting, cell, counter, indices, unsigned
from simkit.compiling.kernels import copy, flat, generic, implements, inlined, local, outlined
from simkit.compiling.simd import fma, rare
from simkit.core.config.errors import InputError
from simkit.interfaces.arx import Term
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.interfaces.ports import least_scale

TRANSFORMS = ("none", "sqrt", "log", "log1p")
NONE, SQRT, LOG, LOG1P = range(4)
LEAST_DOF = 3.0  # keeps the variance of the first few forecasts finite
UNLEARNED = 10.0  # the leverage of a forecast whose weights the data barely fix
NEAR = 0.1  # ranges beyond the values seen
EXPLOSIVE = 1.01  # growth in a tick
BRIDGE_DOUBT = 4.0  # times the noise, for each tick that is filled in along a line
SETTLING = 50.0  # readings, before which a row across a gap counts for less
NEGLIGIBLE = 1e-4  # a guess with a smaller influence is traced no further back
OVERWHELMING = 1e6  # nor is one with a larger
SPARSE = 10  # readings for each complete row
SHORT_GAP = 8  # past this many missing ticks, guesses stay near the range that has been seen
FAR = 1e3  # ranges beyond the values seen, that a guess in a shorter gap may go
ABSURD = 1e6  # ranges; a bound on any forecast and its scale, which keeps them finite
SKILL_GAIN = 0.2  # a memory of five gaps
PRIOR_MOVE = 0.25  # of its range, by which the target is expected to move where the weights are barely known
NOTICEABLE = 0.1  # of that move's square; a smaller variance from the weights leaves a forecast as it is
WIDEST_LOGNORMAL = 2.0  # in the logarithm; wider than this, a lognormal's moments say nothing about where it lies
LARGEST_LOGARITHM = 300.0  # so that the square of its exponential does not overflow


class Design(NamedTuple):
    """The regressors, in the estimator's own order."""

    column: Indices  # (n,), in the window
    lag: Indices  # (n,)
    back: Setting[Ints]  # (n,): those two as one distance in the flat window, from the tick's own target
    power: Indices  # (n,)
    centred: Indices  # (n,): whether the first row is subtracted, which saves the digits that a large mean would take
    centre: Floats  # (n,)
    level: Floats  # (1,): what is subtracted from the target
    offset: int  # the offset's position, or -1
    transform: int
    seasonal: bool  # there are features
    curved: bool  # some power is above 1


class NoHorizons(NamedTuple):
    """In place of `horizons.Horizons`, so that an agent that cannot use their code need not compile it."""


class Lags(NamedTuple):
    """All that a regression on past values keeps, apart from its estimator."""

    design: Design
    window: Window
    inputs: InputModels
    features: Features
    row: Scratch[Floats]  # (n,)
    gradient: Scratch[Floats]  # (n,)
    learned: Ints  # a ring: the tick whose row was last learned in each slot
    seen: Ints  # a ring: the tick whose target was last seen in each slot
    latest: Ints  # (1,): the newest tick with a target
    rows: Ints  # (1,): how many were complete
    readings: Ints  # (1,): of the target
    skill: Floats  # (1,): by how much recent forecasts across gaps have beaten the last reading
    outputs: int  # how many of the history's columns are targets
    polynomial: Scratch[Floats]  # (the target's longest lag + 1,)
    tamed: bool  # an explosive estimate may not carry a forecast far from what has been seen
    noise_model: Any  # a NoiseModel, or NoNoiseModel
    horizons: Any  # Horizons, or NoHorizons


@generic
def uncertainty(estimator: object, gradient: Floats) -> tuple[float, float]:
    """Over σ²: the variance of gradient'θ now, and what one more tick of drift adds to it."""
    raise NotImplementedError


class Certain(NamedTuple):
    """An estimator without error."""

    leverage: float


@implements(uncertainty, Certain)
def _no_uncertainty(estimator: Certain, gradient: Floats) -> tuple[float, float]:
    return estimator.leverage, 0.0


def _new_design(terms: list[Term], columns: list[str | None], transform: str, centre: bool) -> Design:
    """Only terms ordered before the offset are centred: there it changes no forgetting scheme's answer."""
    kinds = [term.kind for term in terms]
    offset = kinds.index("offset") if centre and "offset" in kinds else -1
    column = np.array([columns.index(term.source) for term in terms], np.int64)
    lag = np.array([term.lag for term in terms], np.int64)
    power = indices([term.power for term in terms])
    return Design(
        column=indices(column),
        lag=indices(lag),
        back=lag * len(columns) - column,
        power=power,
        centred=indices(np.arange(len(terms)) < offset),
        centre=np.zeros(len(terms)),
        level=cell(),
        offset=offset,
        transform=TRANSFORMS.index(transform),
        seasonal="season" in kinds or "wave" in kinds,
        curved=bool(power.max() > 1),
    )


def new_lags(context: Context, target: str, terms: list[Term], transform: str, centre: bool = True) -> Lags:
    """Return the blank state of a regression on these terms. With `centre`, rows are measured from the first."""
    for term in terms:
        declared = context.known_ahead is None or term.source in context.known_ahead
        if term.kind == "signal" and term.lag == 0 and not declared:
            raise InputError(f"is 0, which needs {term.source} to be known ahead; declare it, or use 1.", "model", "nk")
    signals = list(dict.fromkeys([target, *(term.source for term in terms if term.kind == "signal")]))
    periods = sorted({term.source for term in terms if term.kind == "season"})
    waves = [term.source for term in terms if term.kind == "wave"]
    noise = list({term.source for term in terms if term.kind == "noise"})  # a column of zeros, for the plain regression
    columns = [*signals, *periods, *waves, *noise, None]
    window = new_window(context, signals, len(columns) - len(signals), max(term.lag for term in terms))
    window.value[:, -1] = 1.0
    target_reach = max((term.lag for term in terms if term.source == target), default=0)
    stamps = np.full(ring_size(context.links.max_delay + 1), -1)
    return Lags(
        design=_new_design(terms, columns, transform, centre),
        window=window,
        inputs=new_input_models(context, signals),
        features=new_features(context, periods, waves),
        row=np.zeros(len(terms)),
        gradient=np.zeros(len(terms)),
        learned=stamps,
        seen=stamps.copy(),
        latest=counter(-1),
        rows=counter(),
        readings=counter(),
        skill=cell(),
        outputs=len(context.targets),
        polynomial=np.zeros(1 + target_reach),
        tamed=False,
        noise_model=new_noise_model(context, target, terms),
        horizons=NoHorizons(),
    )


@inlined
def flat_position(design: Design, window: Window, tick: int, j: int) -> int:
    """Where a tick's regressor j is in the flat window. That takes half the work of finding its slot."""
    place = np.int64(slot(window.value, tick)) * window.value.shape[1] - design.back[j]
    return unsigned(place + window.value.size if rare(place < 0) else place)


@outlined
def _raise_to_powers(design: Design, window: Window, tick: int, row: Floats) -> None:
    for j in range(row.size):
        base = flat(window.value)[flat_position(design, window, tick, j)]
        row[j] = power(base, design.power[j]) - design.centre[j]


@inlined
def power(base: float, exponent: int) -> float:
    """A whole power, by multiplying."""
    value = 1.0
    while exponent > 0:
        value *= base
        exponent -= 1
    return value


@inlined
def gather(design: Design, window: Window, tick: int, row: Floats) -> bool:
    """Write the regressors of a tick, and say whether all of them are known."""
    doubt = 0.0
    for j in range(row.size):
        at = flat_position(design, window, tick, j)
        row[j] = flat(window.value)[at] - design.centre[j]
        doubt += flat(window.shock)[at]
    if rare(design.curved):
        _raise_to_powers(design, window, tick, row)
    return doubt == 0.0


@inlined
def respond(design: Design, row: Floats, theta: Floats) -> float:
    """From the last term to the first, since the newest lag is the last to be ready."""
    total = design.level[0]
    for done in range(row.size):
        total = fma(theta[row.size - 1 - done], row[row.size - 1 - done], total)
    return total


@outlined
def _transformed(transform: int, value: float) -> float:
    if transform == SQRT:
        return math.sqrt(value)
    return math.log(value + 1.0 if transform == LOG1P else value)


@outlined
def restored(transform: int, mean: float, scale: float) -> tuple[float, float]:
    """A forecast's mean and scale, back in the target's own units."""
    if transform == SQRT:
        mean = max(mean, 0.0)
        return mean * mean + scale * scale, scale * math.sqrt(4.0 * mean * mean + 2.0 * scale * scale)
    scale = min(scale, WIDEST_LOGNORMAL)
    level = math.exp(min(mean, LARGEST_LOGARITHM) + 0.5 * scale * scale)
    shift = 1.0 if transform == LOG1P else 0.0
    return level - shift, level * math.sqrt(math.expm1(scale * scale))


@inlined
def sparse(lags: Lags) -> bool:
    """Whether the target is read so seldom that hardly any row is complete."""
    usable_readings = lags.readings[0] - lags.polynomial.size
    return usable_readings > 2 and SPARSE * lags.rows[0] < usable_readings


@outlined
def _across_gap(lags: Lags, tick: int, theta: Floats, value: float, traced: bool) -> float:
    """A row for a reading whose lags are guesses, left in `lags.row`, and its target. Both have one tick's noise.

    It is the gradient of the forecast across the gap: the recursive prediction error method (Ljung and Söderström,
    1983). That needs a fair model, so while there is none, the rows are summed along a line between the readings.
    """
    window = lags.window
    design = lags.design
    gap = 1
    while gap < window.depth and window.shock[slot(window.value, tick - gap), 0] > 0.0:
        gap += 1
    last = window.value[slot(window.value, tick - gap), 0]
    target = value - respond(design, lags.row, theta)
    lags.skill[0] += SKILL_GAIN * (abs(value - last) - abs(target) - lags.skill[0])
    if traced and lags.skill[0] > 0.0 and not _explosive(lags, theta):
        noise = error_variance(lags, window, tick, tick, theta, 1.0, Certain(0.0))[2]
        for j in range(lags.row.size):
            target += theta[j] * lags.gradient[j]
    else:
        noise = gap * BRIDGE_DOUBT
        target = 0.0
        for j in range(lags.row.size):
            lags.gradient[j] = 0.0
        for age in range(gap - 1, -1, -1):
            line = value + (last - value) * age / gap
            window.value[slot(window.value, tick - age), 0] = line
            gather(design, window, tick - age, lags.row)
            target += line - design.level[0]
            for j in range(lags.row.size):
                lags.gradient[j] += lags.row[j]
    noise *= max(1.0, (SETTLING / lags.readings[0]) ** 2)  # the first rows rest on the poorest models
    for j in range(lags.row.size):
        lags.row[j] = lags.gradient[j] / math.sqrt(noise)
    return target / math.sqrt(noise)


@inlined
def take_signals(lags: Lags, history: History, tick: int) -> None:
    """Bring one tick's inputs and features into the window."""
    take_inputs(lags.window, lags.inputs, history, tick)
    if lags.design.seasonal and lags.seen[slot(lags.seen, tick)] != tick:  # later, the profiles hold its own target
        write_features(lags.features, lags.window, history, tick)


@inlined
def read_target(lags: Lags, history: History, tick: int) -> float:
    """A tick's reading of the target, transformed, or NaN if it is missing."""
    reading = read(history, tick, lags.window.source[0])
    value = reading if lags.design.transform == NONE else _transformed(lags.design.transform, reading)
    if abs(value) < np.inf:
        return value
    if not np.isnan(reading):
        raise ValueError("the target is too low for model.transform; use sqrt or log1p for zeros, or none")
    return np.nan


@inlined
def note_reading(lags: Lags, history: History, tick: int, value: float) -> None:
    """Store a reading of the target. It is counted, and enters the seasonal profiles, only once."""
    at = slot(lags.learned, tick)
    note_value(lags.window, tick, 0, value)
    if lags.seen[at] != tick:
        lags.seen[at] = tick
        lags.latest[0] = max(lags.latest[0], tick)
        lags.readings[0] += 1
        if lags.design.seasonal:
            learn_seasons(lags.features, history, tick, value)


@inlined
def _centre_on_first_row(lags: Lags, value: float) -> None:
    """Measure all later rows from the one in `lags.row`, if it is the first and there is an offset to allow that."""
    design = lags.design
    if lags.rows[0] == 0 and design.offset >= 0 and design.level[0] == 0.0:
        design.level[0] = value
        for j in range(lags.row.size):
            if design.centred[j]:
                design.centre[j] = lags.row[j]
                lags.row[j] = 0.0


@inlined
def take(lags: Lags, history: History, tick: int, theta: Floats, variance: float) -> float:
    """Bring one tick into the window. If its row is complete and new, return its target; otherwise NaN.

    The row is left in `lags.row`. A missing target is guessed with `theta`, or held while `variance` is negative.
    """
    design = lags.design
    window = lags.window
    at = slot(lags.learned, tick)
    take_signals(lags, history, tick)
    complete = gather(design, window, tick, lags.row)
    value = read_target(lags, history, tick)
    if np.isnan(value):
        guess = window.value[slot(window.value, tick - 1), 0] if variance < 0.0 else respond(design, lags.row, theta)
        ranges = NEAR if tick - lags.latest[0] > SHORT_GAP or sparse(lags) else FAR
        store(window, tick, 0, bounded(window, 0, guess, ranges), max(variance, TINY))
        return np.nan
    note_reading(lags, history, tick, value)
    if lags.learned[at] == tick or not (complete or sparse(lags)):
        return np.nan
    _centre_on_first_row(lags, value)
    lags.learned[at] = tick
    lags.rows[0] += complete
    return value - design.level[0] if complete else _across_gap(lags, tick, theta, value, variance > 0.0)


@outlined
def _explosive(lags: Lags, theta: Floats) -> bool:
    """Whether the target's own lags have a root beyond EXPLOSIVE, by the Schur-Cohn recursion."""
    a = lags.polynomial
    design = lags.design
    for lag in range(a.size):
        a[lag] = 0.0
    for j in range(theta.size):
        if design.column[j] == 0:
            a[design.lag[j]] = theta[j] * math.pow(EXPLOSIVE, -1.0 * design.lag[j])
    for order in range(a.size - 1, 0, -1):
        last = a[order]
        if abs(last) >= 1.0:
            return True
        for i in range(1, order // 2 + 1):
            low = a[i]
            high = a[order - i]
            a[i] = (low + last * high) / (1.0 - last * last)
            a[order - i] = (high + last * low) / (1.0 - last * last)
    return False


@inlined
def extend(lags: Lags, window: Window, tick: int, theta: Floats, variance: float) -> bool:
    """Forecast the target at a future tick whose inputs are in place. Says whether every regressor was known."""
    complete = gather(lags.design, window, tick, lags.row)
    mean = respond(lags.design, lags.row, theta)
    if rare(not window.low[0] <= mean <= window.high[0]) and not complete and bounded(window, 0, mean, NEAR) != mean:
        is_running_away = (lags.tamed or sparse(lags)) and _explosive(lags, theta)
        mean = bounded(window, 0, mean, NEAR if is_running_away else ABSURD)
    store(window, tick, 0, mean, max(variance, TINY))
    return complete


@inlined
def look_ahead(lags: Lags, history: History, tick: int, known: Floats, theta: Floats, variance: float) -> bool:
    """`extend`, after filling in the tick's inputs and features."""
    extend_inputs(lags.window, lags.inputs, tick, known)
    if lags.design.seasonal:
        write_features(lags.features, lags.window, history, tick)
    return extend(lags, lags.window, tick, theta, variance)


@inlined
def error_variance(
    lags: Lags, window: Window, origin: int, tick: int, theta: Floats, variance: float, estimator: object
) -> tuple[float, float, float, float]:
    """The variance of a forecast in the window, and its part from guessed inputs; then, over σ², from noise and from θ.

    A reverse-mode derivative finds how far each guessed value moves the forecast. That weighs the noise of future and
    missing targets, the guessed inputs, the uncertainty of θ, and its drift at each tick to come.
    """
    design = lags.design
    gradient = local(lags.gradient)
    for j in range(gradient.size):
        gradient[j] = 0.0
    window.influence[slot(window.value, tick), 0] = 1.0
    noise = drift = added = leverage = 0.0
    t = tick
    oldest = tick
    guessed_inputs = False
    while t >= oldest:
        at = slot(window.value, t)
        influence = window.influence[at, 0]
        window.influence[at, 0] = 0.0
        noise += influence * influence
        if NEGLIGIBLE < abs(influence) < OVERWHELMING and t > origin - window.depth:
            for j in range(gradient.size):
                before = flat_position(design, window, t, j)
                base = regressor = flat(window.value)[before]
                if rare(design.curved):
                    regressor = power(base, design.power[j])
                gradient[j] = fma(influence, regressor - design.centre[j], gradient[j])
                if flat(window.shock)[before] > 0.0:
                    slope = theta[j]
                    if rare(design.curved):
                        slope *= design.power[j] * power(base, design.power[j] - 1)
                    flat(window.influence)[before] += influence * slope
                    oldest = min(oldest, t - design.lag[j])
                    guessed_inputs |= design.column[j] > 0
        if t > origin or t == oldest:
            leverage, added = uncertainty(estimator, gradient)
            drift += added if t > origin else 0.0
        t -= 1
    if rare(t > origin):  # the trace has died out, and the nearer ticks drift just as its last did
        drift += added * (t - origin)
    inputs = input_variance(window, lags.inputs, tick, oldest, origin - window.depth) if guessed_inputs else 0.0
    copy(gradient, lags.gradient)
    return variance * (noise + drift + leverage) + inputs, inputs, noise, leverage


@inlined
def restrained(window: Window, mean: float, last: float, variance: float) -> float:
    """A forecast that hangs on weights which the data barely fix, drawn towards the last value.

    `variance` is what those weights add.
    """
    prior = (PRIOR_MOVE * (window.high[0] - window.low[0])) ** 2
    if not NOTICEABLE * prior < variance < np.inf:
        return mean
    return last + (mean - last) * prior / (prior + variance)


@inlined
def usable_scale(window: Window, variance: float, noise: float) -> float:
    """A finite, positive scale. A direction that was never excited makes it as wide as the range seen so far."""
    low = window.low[0]
    high = window.high[0]
    extent = high - low if high >= low else 1.0
    scale = math.sqrt(variance) if variance < np.inf else math.sqrt(noise) + extent
    return max(min(scale, ABSURD * extent), least_scale(low, high))


@inlined
def write_parameters(design: Design, theta: Floats, out: Floats) -> None:
    """The weights as they stand on the right-hand side, with the centring undone."""
    shift = design.level[0]
    for j in range(theta.size):
        out[j] = theta[j]
        shift -= theta[j] * design.centre[j]
    if design.offset >= 0:
        out[design.offset] += shift
