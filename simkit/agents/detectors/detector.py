"""The change detector.

Each kind of change adds a known signature to a model's errors. Their weighted sums over several windows are score
tests. Each is divided by its own usual size, so that whatever the model misses raises the bar and not the rate of
alarms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.agents.detectors.residuals import (
    HUBER,
    MEMORY,
    Lag,
    Residuals,
    is_curved,
    new_residuals,
    standard_error,
    start_again,
    take_tick,
)
from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats, Ints, Scratch, cell, counter
from simkit.compiling.kernels import implements, inlined, outlined
from simkit.core.config.settings import Positive
from simkit.core.config.times import Span, seconds
from simkit.interfaces.alarms import DYNAMICS, GAIN, NOISE, OFFSET, STUCK, Alarms, describe, new_alarms, raise_alarm
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, slot
from simkit.interfaces.ports import learn
from simkit.interfaces.roles import DetectorSettings

USUAL_INTERVAL = 20_000  # ticks between false alarms
WINDOWS, SHORTEST = 4, 6.0  # each is four times as long as the last
RECALLED = 256  # rows, among which an alarm's onset is sought
# A signal whose alarms come this soon after each other, so many times, is given longer to show what is usual for it.
HASTY, MOST_HASTY, HABITUATION = 200, 2, 2000
CURVED_BAR = 5.0  # times the threshold, since a cubic only comes close to a plant's curve
NAMING = 40  # rows after an alarm, when its kind is settled
FAMILIAR_END = 3  # arrivals at its lowest or highest value, from which a signal is known to be bounded there
LENGTH, EVIDENCE, LONGEST, RUNS, REPEATED = range(5)  # of this run; then of all before it, with the ticks in them


class Detector(NamedTuple):
    """Signatures are in the order of the kinds, with one for each input's gain at the end."""

    residuals: Residuals
    alarms: Alarms
    threshold: float  # on a test's square
    dt: float
    signature: Scratch[Floats]
    centres: Floats  # of the signatures
    moments: Floats  # of the bounded error: its mean square, and the mean and the variance of its size
    sums: Floats  # (signatures, windows)
    squares: Floats
    usual: Floats  # each test's mean square
    tested: Ints  # rows in all
    recalled: Floats  # (rows, signatures + 1), a ring: the error in the noise's place, and last the tick
    kept: Ints  # rows in it since the last alarm
    hasty: Ints  # alarms in turn that came soon after the model was learned anew
    naming: Ints  # rows until the newest alarm is named for good
    repeats: Floats  # of runs of equal readings
    closes: Ints  # whether it has been stuck at zero, which is from then on taken for closed hours
    ends: Floats  # the lowest and the highest reading
    arrivals: Ints  # how often the signal has come to each of those


@inlined
def _note_arrival(state: Detector, value: float) -> None:
    """Keep the extremes of the readings, and count the runs at each."""
    for end in range(2):
        beyond = value < state.ends[end] if end == 0 else value > state.ends[end]
        if beyond:
            state.ends[end] = value
            state.arrivals[end] = 1
        elif value == state.ends[end]:
            state.arrivals[end] += 1


@inlined
def _is_at_bound(state: Detector, value: float) -> bool:
    """Whether the signal is at a limit that it keeps coming to, as the length of a queue does to 0."""
    at_bound = False
    for end in range(2):
        at_bound |= value == state.ends[end] and state.arrivals[end] >= FAMILIAR_END
    return at_bound


@inlined
def _is_frozen(state: Detector, tick: int, change: float) -> bool:
    """A run of equal readings is judged by the noise over the sensor's resolution, and by the runs before it."""
    repeats, residuals, limit = state.repeats, state.residuals, state.threshold / 2
    if np.isnan(change):
        return False
    closed = state.closes[0] != 0 and residuals.last[0] == 0.0
    if change != 0.0:
        _note_arrival(state, residuals.last[0])
        if repeats[EVIDENCE] < np.inf or (state.closes[0] and change == residuals.last[0]):
            repeats[LONGEST] = max(repeats[LONGEST], repeats[LENGTH])
            repeats[RUNS], repeats[REPEATED] = repeats[RUNS] + 1.0, repeats[REPEATED] + repeats[LENGTH]
        repeats[LENGTH] = repeats[EVIDENCE] = 0.0
        return closed
    by_noise = residuals.quantum[0] / (2.5 * residuals.scale[0] + 1e-300) if residuals.scale[0] else 0.0
    by_habit = (repeats[REPEATED] + 1.0) / (repeats[REPEATED] + repeats[RUNS] + 1.0)
    evidence = -math.log(min(max(by_noise, math.sqrt(by_habit), 0.03), 1.0))
    repeats[LENGTH], repeats[EVIDENCE] = repeats[LENGTH] + 1.0, repeats[EVIDENCE] + evidence
    unusual = limit < repeats[EVIDENCE] < np.inf and repeats[LENGTH] > 2.0 * repeats[LONGEST]
    if unusual and not _is_at_bound(state, residuals.last[0]):
        raise_alarm(state.alarms, tick)
        describe(state.alarms, tick - repeats[LENGTH] + 1.0, STUCK, 0, np.nan, residuals.last[0], 0.0)
        repeats[EVIDENCE], state.naming[0] = np.inf, 0
        state.closes[0] |= residuals.last[0] == 0.0
    return bool(closed or evidence > 1.5 or repeats[EVIDENCE] == np.inf)


@inlined
def _set_signatures(state: Detector) -> None:
    residuals, signature = state.residuals, state.signature
    for j in range(signature.size):
        signature[j] = 0.0
    for i in range(residuals.lag.size):
        column = np.int64(residuals.column[i])
        signature[DYNAMICS] += (residuals.theta[i] - (column == 0 and residuals.lag[i] == 1)) * residuals.row[i]
        if column:
            signature[GAIN + column - 1] += residuals.theta[i] * (residuals.row[i] + residuals.origin[column])
    signature[OFFSET] = 1.0
    signature[DYNAMICS] += residuals.theta[residuals.lag.size]


@outlined
def _name(state: Detector) -> None:
    """The kind and the onset with the highest likelihood, among the recalled rows."""
    residuals, recalled, last = state.residuals, state.recalled, state.kept[0] - 1
    best, kind, onset, size, spread = -np.inf, OFFSET, last, 0.0, 0.0
    for j in range(state.signature.size):
        products, squares = 0.0, 1e-300
        for row in range(last, max(last - RECALLED, -1), -1):
            error, weight = recalled[slot(recalled, row), NOISE], recalled[slot(recalled, row), j]
            products, squares = products + error * weight, squares + (1.0 if j == NOISE else weight * weight)
            ratio = products / squares
            score = squares * (ratio - 1.0 - math.log(ratio + 1e-300)) if j == NOISE else products * ratio
            if score - 6.0 * (j == DYNAMICS) > best:
                best, kind, onset, size, spread = score - 6.0 * (j == DYNAMICS), j, row, ratio, 1.0 / math.sqrt(squares)
    scale, leak, weights, step = residuals.scale[0], 1.0, 0.0, recalled[slot(recalled, onset), state.signature.size]
    for i in range(residuals.lag.size):
        leak -= residuals.theta[i] * (residuals.column[i] == 0)
        weights += residuals.theta[i] * (np.int64(residuals.column[i]) == kind - GAIN + 1)
    leak = max(leak, 1e-3)
    if kind == NOISE:
        describe(state.alarms, step, NOISE, 0, scale, scale * math.sqrt(size), scale * math.sqrt(size / 2) * spread)
    elif kind == OFFSET:
        describe(state.alarms, step, OFFSET, 0, 0.0, scale * size / leak, scale * spread / leak)
    elif kind == DYNAMICS:
        lag = state.dt / leak
        describe(state.alarms, step, DYNAMICS, 0, lag, lag / max(1.0 + scale * size, 0.05), lag * scale * spread)
    else:
        gain = weights / leak
        describe(
            state.alarms, step, GAIN, kind - GAIN + 1, gain, gain * (1.0 + scale * size), abs(gain) * scale * spread
        )


@inlined
def _is_beyond(state: Detector, error: float) -> bool:
    moments, size, bounded, beyond = state.moments, min(abs(error), 3.5), min(max(error, -HUBER), HUBER), False
    rows, tested = state.residuals.rows[0], state.tested[0]
    doubt = 1.0 + 8.0 / (rows - state.residuals.row.size)  # of the scale
    doubt *= CURVED_BAR if is_curved(state.residuals) else 1.0
    for j in range(state.signature.size):
        state.centres[j] += (state.signature[j] - state.centres[j]) / min(state.kept[0], 500)
        weight = state.signature[j] - state.centres[j] if j >= DYNAMICS else 1.0
        score = (size - moments[1]) / math.sqrt(moments[2]) if j == NOISE else bounded / math.sqrt(moments[0])
        window = SHORTEST
        for w in range(WINDOWS):
            keep = 1.0 - 1.0 / window
            state.sums[j, w] = keep * state.sums[j, w] + score * weight
            state.squares[j, w] = keep * keep * state.squares[j, w] + weight * weight
            test, usual = state.sums[j, w] ** 2 / (state.squares[j, w] + 1e-300), state.usual[j, w]
            skew = 1.0 + (0.1 + 4.0 / math.sqrt(window)) * (j == NOISE and state.sums[j, w] > 0.0)
            beyond |= test > state.threshold * max(usual, 1.0) * doubt * skew
            state.usual[j, w] += (min(test, 9.0 * max(usual, 1.0)) - usual) / (min(tested, MEMORY) + 20.0 * window)
            window *= 4.0
    share = 1.0 / min(tested + 30, MEMORY)
    moments[0] += share * (bounded * bounded - moments[0])
    moments[2] += share * ((size - moments[1]) ** 2 - moments[2] + 1e-3)
    moments[1] += share * (size - moments[1])
    state.tested[0] += 1
    return beyond


@implements(learn, Detector)
def _learn(state: Detector, history: History, now: int) -> None:
    """After an alarm the model stands still until the change is named, and is then learned anew."""
    residuals = state.residuals
    if _is_frozen(state, now, take_tick(residuals, history, now)):
        residuals.values[slot(residuals.values, now), 0] = np.nan
    error = standard_error(residuals, now, state.naming[0] == 0)
    if np.isnan(error):
        return
    _set_signatures(state)
    state.signature[NOISE], at = min(max(error, -12.0), 12.0), slot(state.recalled, state.kept[0])
    for j in range(state.signature.size):
        state.recalled[at, j] = state.signature[j]
    state.recalled[at, state.signature.size], state.kept[0] = now, state.kept[0] + 1
    if state.naming[0]:
        state.naming[0] -= 1
        if state.naming[0] == 0:
            _name(state)
            start_again(residuals)
            state.kept[0] = 0
    elif _is_beyond(state, error) and not (state.hasty[0] >= MOST_HASTY and state.kept[0] < HABITUATION):
        state.hasty[0] = state.hasty[0] + 1 if state.kept[0] < HASTY else 0
        raise_alarm(state.alarms, now)
        _name(state)
        state.naming[0] = NAMING
        for j in range(state.signature.size):
            for w in range(WINDOWS):
                state.sums[j, w] = state.squares[j, w] = 0.0


def threshold_for(interval: float, inputs: int) -> float:
    """On a squared score. The divisor allows for how much the tests overlap, and was set by simulation."""
    return 2 * math.log(max(interval, 10.0) * (GAIN + inputs) / 14)


def new_detector(source: Sequence[int], lags: Sequence[Lag], interval: float, dt: float) -> Block:
    n = GAIN + len(source) - 1
    table = np.zeros((n, WINDOWS))
    return Block(
        Detector(
            new_residuals(source, lags),
            new_alarms(),
            threshold_for(interval, len(source) - 1),
            float(dt),
            np.zeros(n),
            np.zeros(n),
            np.array([1.0, 0.8, 0.4]),
            table,
            table,
            table + 1.2,
            counter(),
            np.zeros((RECALLED, n + 1)),
            counter(),
            counter(),
            counter(),
            np.zeros(5),
            counter(),
            ends=np.array([np.inf, -np.inf]),
            arrivals=np.zeros(2, np.int64),
        )
    )


class ResidualSettings(DetectorSettings):
    model: ArxModel | None = None
    """The lags to regress on. By default the scenario's `model`, or else four of the target and five of each input.
    Those begin at lag 0 only for an input that is known ahead, since a controller makes any other from the present
    output."""

    def regressors(self, context: Context) -> tuple[list[int], list[Lag]]:
        """The history's columns, and the lags of each."""
        names = [context.targets[0], *context.inputs]
        first = {name: int(name not in (context.known_ahead or ())) for name in context.inputs}
        model = self.model or context.model or ArxModel.model_validate({"na": 4, "nb": 5, "nk": first})
        model = model.without_noise_model()
        terms = [
            term for term in model.terms(names[0], context.inputs, []) if term.kind == "signal" and term.power == 1
        ]
        return [*map(context.signals.index, names)], [(names.index(term.source), term.lag) for term in terms] or [
            (0, 1)
        ]


class ChangeDetector(ResidualSettings):
    """Finds a change of an input's gain, of the offset, of the dynamics or of the noise, and a frozen sensor. It says
    when, and how large."""

    false_alarm_interval: Span | None = None
    """The least mean time between false alarms. By default, 20,000 ticks."""

    def build(self, context: Context) -> Block:
        given = self.false_alarm_interval
        interval = USUAL_INTERVAL if given is None else seconds(given, context.dt) / context.dt
        return new_detector(*self.regressors(context), interval, context.dt)


class Sums(NamedTuple):
    residuals: Residuals
    alarms: Alarms
    allowance: float
    threshold: float
    rise: Floats
    fall: Floats


@implements(learn, Sums)
def _add(state: Sums, history: History, now: int) -> None:
    take_tick(state.residuals, history, now)
    error = standard_error(state.residuals, now, True)
    if not np.isnan(error):
        state.rise[0] = max(state.rise[0] + error - state.allowance, 0.0)
        state.fall[0] = max(state.fall[0] - error - state.allowance, 0.0)
        if max(state.rise[0], state.fall[0]) > state.threshold:
            raise_alarm(state.alarms, now)
            start_again(state.residuals)
            state.rise[0] = state.fall[0] = 0.0


class Cusum(ResidualSettings):
    """Page's two-sided cumulative sum, on the same errors. It is the baseline, and calls every change an offset."""

    shift: Positive = 1.0
    """The change of the errors' mean that it looks for, in deviations."""
    threshold: Positive = 9.0
    """In deviations. The default gives a false alarm in about 25,000 Gaussian ticks."""

    tunable = {"threshold": (3.0, 30.0)}

    def build(self, context: Context) -> Block:
        residuals = new_residuals(*self.regressors(context))
        return Block(Sums(residuals, new_alarms(), self.shift / 2, float(self.threshold), cell(), cell()))
