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
    leak_of,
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
WINDOWS = 4  # each is four times as long as the last
SHORTEST = 6.0  # rows
RECALLED = 256  # rows, among which an alarm's onset is sought
HASTY = 200  # rows after the model was learned anew, within which an alarm is hasty
MOST_HASTY = 2  # such alarms in turn, after which a signal is given longer to show what is usual for it
HABITUATION = 2000  # the rows that it is then given
DYNAMICS_CHARGE = 6.0  # in deviance, since a change of the dynamics can mimic the other kinds
CURVED_BAR = 5.0  # times the threshold, since a cubic only comes close to a plant's curve
NAMING = 40  # rows after an alarm, when its kind is settled
FAMILIAR_END = 3  # arrivals at its lowest or highest value, from which a signal is known to be bounded there
LENGTH, EVIDENCE, LONGEST, RUNS, REPEATED = range(5)  # of this run; then of all before it, with the ticks in them
MEAN_SQUARE, MEAN_SIZE, SIZE_VARIANCE = range(3)  # the moments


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
def _end_run(state: Detector, change: float) -> None:
    """Add a run of equal readings to the signal's habits, unless it was a freeze."""
    repeats = state.repeats
    reopens = state.closes[0] != 0 and change == state.residuals.last[0]
    if repeats[EVIDENCE] < np.inf or reopens:
        repeats[LONGEST] = max(repeats[LONGEST], repeats[LENGTH])
        repeats[RUNS] += 1.0
        repeats[REPEATED] += repeats[LENGTH]
    repeats[LENGTH] = 0.0
    repeats[EVIDENCE] = 0.0


@inlined
def _surprise_of_repeat(state: Detector) -> float:
    """Minus the log of the chance that a working sensor repeats itself: by its resolution, or by its habit."""
    repeats = state.repeats
    scale = state.residuals.scale[0]
    by_noise = state.residuals.quantum[0] / (2.5 * scale + 1e-300) if scale else 0.0
    by_habit = (repeats[REPEATED] + 1.0) / (repeats[REPEATED] + repeats[RUNS] + 1.0)
    return -math.log(min(max(by_noise, math.sqrt(by_habit), 0.03), 1.0))


@inlined
def _is_frozen(state: Detector, tick: int, change: float) -> bool:
    """A run of equal readings is judged by the noise over the sensor's resolution, and by the runs before it."""
    if np.isnan(change):
        return False
    repeats = state.repeats
    reading = state.residuals.last[0]
    closed = state.closes[0] != 0 and reading == 0.0
    if change != 0.0:
        _note_arrival(state, reading)
        _end_run(state, change)
        return bool(closed)
    surprise = _surprise_of_repeat(state)
    repeats[LENGTH] += 1.0
    repeats[EVIDENCE] += surprise
    unusual = state.threshold / 2 < repeats[EVIDENCE] < np.inf and repeats[LENGTH] > 2.0 * repeats[LONGEST]
    if unusual and not _is_at_bound(state, reading):
        raise_alarm(state.alarms, tick)
        describe(state.alarms, tick - repeats[LENGTH] + 1.0, STUCK, 0, np.nan, reading, 0.0)
        repeats[EVIDENCE] = np.inf  # one alarm for a run
        state.naming[0] = 0
        if reading == 0.0:
            state.closes[0] = 1
    return bool(closed or surprise > 1.5 or repeats[EVIDENCE] == np.inf)


@inlined
def _set_signatures(state: Detector) -> None:
    """What a unit of each kind of change would add to this row's error."""
    residuals = state.residuals
    signature = state.signature
    for j in range(signature.size):
        signature[j] = 0.0
    for i in range(residuals.lag.size):
        column = np.int64(residuals.column[i])
        weight = residuals.theta[i]
        is_last_reading = column == 0 and residuals.lag[i] == 1
        weight_in_move = weight - 1.0 if is_last_reading else weight  # a change of speed scales the forecast move
        signature[DYNAMICS] += weight_in_move * residuals.row[i]
        if column:
            signature[GAIN + column - 1] += weight * (residuals.row[i] + residuals.origin[column])
    signature[OFFSET] = 1.0
    signature[DYNAMICS] += residuals.theta[residuals.lag.size]


@inlined
def _likeliest_change(state: Detector) -> tuple[int, int, float, float]:
    """The kind and the onset with the highest likelihood among the recalled rows, the size, and its standard error."""
    recalled = state.recalled
    last = state.kept[0] - 1
    best_score = -np.inf
    kind = OFFSET
    onset = last
    size = 0.0
    spread = 0.0
    for j in range(state.signature.size):
        products = 0.0
        squares = 1e-300
        for row in range(last, max(last - RECALLED, -1), -1):
            error = recalled[slot(recalled, row), NOISE]
            weight = recalled[slot(recalled, row), j]
            products += error * weight
            squares += 1.0 if j == NOISE else weight * weight
            ratio = products / squares
            score = squares * (ratio - 1.0 - math.log(ratio + 1e-300)) if j == NOISE else products * ratio
            if j == DYNAMICS:
                score -= DYNAMICS_CHARGE
            if score > best_score:
                best_score = score
                kind = j
                onset = row
                size = ratio
                spread = 1.0 / math.sqrt(squares)
    return kind, onset, size, spread


@outlined
def _name(state: Detector) -> None:
    """Describe the newest alarm as the likeliest change, in the signals' own units."""
    residuals = state.residuals
    kind, onset, size, spread = _likeliest_change(state)
    step = state.recalled[slot(state.recalled, onset), state.signature.size]
    scale = residuals.scale[0]
    leak = max(leak_of(residuals), 1e-3)
    if kind == NOISE:
        describe(state.alarms, step, NOISE, 0, scale, scale * math.sqrt(size), scale * math.sqrt(size / 2) * spread)
    elif kind == OFFSET:
        describe(state.alarms, step, OFFSET, 0, 0.0, scale * size / leak, scale * spread / leak)
    elif kind == DYNAMICS:
        lag = state.dt / leak
        describe(state.alarms, step, DYNAMICS, 0, lag, lag / max(1.0 + scale * size, 0.05), lag * scale * spread)
    else:
        column = kind - GAIN + 1
        weights = 0.0
        for i in range(residuals.lag.size):
            if np.int64(residuals.column[i]) == column:
                weights += residuals.theta[i]
        gain = weights / leak
        describe(state.alarms, step, GAIN, column, gain, gain * (1.0 + scale * size), abs(gain) * scale * spread)


@inlined
def _update_tests(state: Detector, kind: int, score: float, weight: float, doubt: float) -> bool:
    """Add a row to the score tests of one kind of change. Return whether the test of any window passes its bar."""
    beyond = False
    window = SHORTEST
    for w in range(WINDOWS):
        keep = 1.0 - 1.0 / window
        state.sums[kind, w] = keep * state.sums[kind, w] + score * weight
        state.squares[kind, w] = keep * keep * state.squares[kind, w] + weight * weight
        test = state.sums[kind, w] ** 2 / (state.squares[kind, w] + 1e-300)
        usual = state.usual[kind, w]
        is_skewed = kind == NOISE and state.sums[kind, w] > 0.0  # a sum of sizes has a long upper tail
        skew = 1.0 + (0.1 + 4.0 / math.sqrt(window)) if is_skewed else 1.0
        beyond |= test > state.threshold * max(usual, 1.0) * doubt * skew
        memory = min(state.tested[0], MEMORY) + 20.0 * window
        state.usual[kind, w] += (min(test, 9.0 * max(usual, 1.0)) - usual) / memory
        window *= 4.0
    return beyond


@inlined
def _is_beyond(state: Detector, error: float) -> bool:
    """Add an error to all the tests, and return whether any passes its bar."""
    moments = state.moments
    size = min(abs(error), 3.5)
    bounded = min(max(error, -HUBER), HUBER)
    doubt = 1.0 + 8.0 / (state.residuals.rows[0] - state.residuals.row.size)  # of the scale
    doubt *= CURVED_BAR if is_curved(state.residuals) else 1.0
    size_score = (size - moments[MEAN_SIZE]) / math.sqrt(moments[SIZE_VARIANCE])
    error_score = bounded / math.sqrt(moments[MEAN_SQUARE])
    beyond = False
    for j in range(state.signature.size):
        state.centres[j] += (state.signature[j] - state.centres[j]) / min(state.kept[0], 500)
        weight = state.signature[j] - state.centres[j] if j >= DYNAMICS else 1.0
        beyond |= _update_tests(state, j, size_score if j == NOISE else error_score, weight, doubt)

    share = 1.0 / min(state.tested[0] + 30, MEMORY)
    moments[MEAN_SQUARE] += share * (bounded * bounded - moments[MEAN_SQUARE])
    moments[SIZE_VARIANCE] += share * ((size - moments[MEAN_SIZE]) ** 2 - moments[SIZE_VARIANCE] + 1e-3)
    moments[MEAN_SIZE] += share * (size - moments[MEAN_SIZE])
    state.tested[0] += 1
    return beyond


@inlined
def _recall(state: Detector, error: float, now: int) -> None:
    """Keep this row's signatures, its error and its tick, for naming an alarm."""
    state.signature[NOISE] = min(max(error, -12.0), 12.0)
    place = slot(state.recalled, state.kept[0])
    for j in range(state.signature.size):
        state.recalled[place, j] = state.signature[j]
    state.recalled[place, state.signature.size] = now
    state.kept[0] += 1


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
    _recall(state, error, now)
    is_habituating = state.hasty[0] >= MOST_HASTY and state.kept[0] < HABITUATION
    if state.naming[0]:
        state.naming[0] -= 1
        if state.naming[0] == 0:
            _name(state)
            start_again(residuals)
            state.kept[0] = 0
    elif _is_beyond(state, error) and not is_habituating:
        state.hasty[0] = state.hasty[0] + 1 if state.kept[0] < HASTY else 0
        raise_alarm(state.alarms, now)
        _name(state)
        state.naming[0] = NAMING
        for j in range(state.signature.size):
            for w in range(WINDOWS):
                state.sums[j, w] = 0.0
                state.squares[j, w] = 0.0


def threshold_for(interval: float, inputs: int) -> float:
    """On a squared score. The divisor allows for how much the tests overlap, and was set by simulation."""
    return 2 * math.log(max(interval, 10.0) * (GAIN + inputs) / 14)


def new_detector(source: Sequence[int], lags: Sequence[Lag], interval: float, dt: float) -> Block:
    """Return a detector on these `lags` of the history's `source` columns, with a false alarm in `interval` ticks."""
    inputs = len(source) - 1
    kinds = GAIN + inputs
    detector = Detector(
        residuals=new_residuals(source, lags),
        alarms=new_alarms(),
        threshold=threshold_for(interval, inputs),
        dt=float(dt),
        signature=np.zeros(kinds),
        centres=np.zeros(kinds),
        moments=np.array([1.0, 0.8, 0.4]),  # those of Gaussian errors
        sums=np.zeros((kinds, WINDOWS)),
        squares=np.zeros((kinds, WINDOWS)),
        usual=np.full((kinds, WINDOWS), 1.2),
        tested=counter(),
        recalled=np.zeros((RECALLED, kinds + 1)),
        kept=counter(),
        hasty=counter(),
        naming=counter(),
        repeats=np.zeros(5),
        closes=counter(),
        ends=np.array([np.inf, -np.inf]),
        arrivals=np.zeros(2, np.int64),
    )
    return Block(detector)


class ResidualSettings(DetectorSettings):
    model: ArxModel | None = None
    """The lags to regress on. By default the scenario's `model`, or else four of the target and five of each input.
    Those begin at lag 0 only for an input that is known ahead, since a controller makes any other from the present
    output."""

    def regressors(self, context: Context) -> tuple[list[int], list[Lag]]:
        """The history's columns, and the lags of each."""
        names = [context.targets[0], *context.inputs]
        known_ahead = context.known_ahead or ()
        first_lags = {name: 0 if name in known_ahead else 1 for name in context.inputs}
        model = self.model or context.model or ArxModel.model_validate({"na": 4, "nb": 5, "nk": first_lags})
        terms = model.without_noise_model().terms(names[0], context.inputs, [])
        lags = [(names.index(term.source), term.lag) for term in terms if term.kind == "signal" and term.power == 1]
        return [context.signals.index(name) for name in names], lags or [(0, 1)]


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
