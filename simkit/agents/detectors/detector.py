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
from simkit.signals.repeats import (
    EVIDENCE,
    LENGTH,
    LONGEST,
    end_run,
    habit_of_repeating,
    is_at_bound,
    note_extremes,
    repeat_surprise,
)

USUAL_INTERVAL = 20_000  # ticks between false alarms
SHORTEST_INTERVAL = 10.0  # ticks; a shorter one would give a threshold near zero
TEST_OVERLAP = 14  # ticks in which the tests of one kind make one independent trial, as found by simulation

# The tests.
WINDOWS = 4
SHORTEST = 6.0  # rows, of the first window
WINDOW_RATIO = 4.0  # of each window to the one before it
CURVED_BAR = 5.0  # times the threshold, since a cubic only comes close to a plant's curve
SCALE_DOUBT = 8.0  # degrees of freedom of the errors' scale, at which the threshold is doubled
SKEW = 0.1  # the share by which the threshold for more noise is raised in a long window
SHORT_SKEW = 4.0  # and the further share, over the root of the window's rows
FIRST_USUAL = 1.2  # a test's mean square before any row: a little over the 1 of a right model
USUAL_PRIOR = 20.0  # windows, that this first value counts for
LARGEST_TEST = 9.0  # times a test's mean square, that one row adds to it, so that a change does not raise its own bar
CENTRE_MEMORY = 500  # rows, of each signature's mean
LARGEST_SIZE = 3.5  # standard deviations, that an error counts for in the test for more noise
MEAN_SQUARE, MEAN_SIZE, SIZE_VARIANCE = range(3)  # the moments
GAUSSIAN_MOMENTS = (1.0, 0.8, 0.4)
MOMENTS_PRIOR = 30  # rows, that those count for
LEAST_SIZE_VARIANCE = 1e-3  # for errors that all have one size

# Naming an alarm.
NAMING = 40  # rows after an alarm, when its kind is settled
RECALLED = 256  # rows, among which its onset is sought
LARGEST_RECALLED = 12.0  # standard deviations, that a recalled error counts for
DYNAMICS_CHARGE = 6.0  # in deviance, since a change of the dynamics can mimic the other kinds
LEAST_LEAK = 1e-3  # an integrator is described as a lag of a thousand ticks
LEAST_SPEED_RATIO = 0.05  # of the plant after a change of its dynamics, so that its time constant stays finite

# A signal that keeps raising alarms.
HASTY = 200  # rows after the model was learned anew, within which an alarm is hasty
MOST_HASTY = 2  # such alarms in turn, after which a signal is given longer to show what is usual for it
HABITUATION = 2000  # the rows that it is then given

# A frozen sensor.
GAUSSIAN_SPREAD = 2.5  # √(2π) standard deviations: the width of a uniform noise with the same peak density
LONGER_RUN = 2.0  # times the longest earlier run of equal readings, that a freeze must last
DOUBTFUL_SURPRISE = 1.5  # a repeat that is less likely than about one in five is not learned from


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
    repeats: Floats  # the tally of runs of equal readings that `signals/repeats.py` keeps
    closes: Ints  # whether it has been stuck at zero, which is from then on taken for closed hours
    ends: Floats  # the lowest and the highest reading
    arrivals: Ints  # how often the signal has come to each of those


@inlined
def _surprise_of_repeat(state: Detector) -> float:
    """Return the evidence of a freeze in one more repeat. Until the noise is known, only the signal's habit counts."""
    scale = state.residuals.scale[0]
    resolution = state.residuals.quantum[0] if scale else 0.0
    spread = GAUSSIAN_SPREAD * scale + 1e-300
    return repeat_surprise(resolution, spread, habit_of_repeating(state.repeats))


@inlined
def _is_frozen(state: Detector, tick: int, change: float) -> bool:
    """Raise an alarm if the sensor has frozen, and return whether this reading should not be learned from."""
    if np.isnan(change):
        return False
    repeats = state.repeats
    reading = state.residuals.last[0]
    closed = state.closes[0] != 0 and reading == 0.0
    if change != 0.0:
        note_extremes(state.ends, state.arrivals, reading)
        reopens = state.closes[0] != 0 and change == reading
        end_run(repeats, repeats[EVIDENCE] < np.inf or reopens)
        return bool(closed)

    surprise = _surprise_of_repeat(state)
    repeats[LENGTH] += 1.0
    repeats[EVIDENCE] += surprise
    is_unlikely = state.threshold / 2 < repeats[EVIDENCE] < np.inf
    is_long = repeats[LENGTH] > LONGER_RUN * repeats[LONGEST]
    if is_unlikely and is_long and not is_at_bound(state.ends, state.arrivals, reading):
        raise_alarm(state.alarms, tick)
        describe(state.alarms, tick - repeats[LENGTH] + 1.0, STUCK, 0, np.nan, reading, 0.0)
        repeats[EVIDENCE] = np.inf  # one alarm for a run
        state.naming[0] = 0
        if reading == 0.0:
            state.closes[0] = 1
    return bool(closed or surprise > DOUBTFUL_SURPRISE or repeats[EVIDENCE] == np.inf)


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
    leak = max(leak_of(residuals), LEAST_LEAK)
    if kind == NOISE:
        describe(state.alarms, step, NOISE, 0, scale, scale * math.sqrt(size), scale * math.sqrt(size / 2) * spread)
    elif kind == OFFSET:
        describe(state.alarms, step, OFFSET, 0, 0.0, scale * size / leak, scale * spread / leak)
    elif kind == DYNAMICS:
        lag = state.dt / leak
        speed_ratio = max(1.0 + scale * size, LEAST_SPEED_RATIO)
        describe(state.alarms, step, DYNAMICS, 0, lag, lag / speed_ratio, lag * scale * spread)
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
        skew = 1.0 + (SKEW + SHORT_SKEW / math.sqrt(window)) if is_skewed else 1.0
        beyond |= test > state.threshold * max(usual, 1.0) * doubt * skew
        memory = min(state.tested[0], MEMORY) + USUAL_PRIOR * window
        state.usual[kind, w] += (min(test, LARGEST_TEST * max(usual, 1.0)) - usual) / memory
        window *= WINDOW_RATIO
    return beyond


@inlined
def _is_beyond(state: Detector, error: float) -> bool:
    """Add an error to all the tests, and return whether any passes its bar."""
    moments = state.moments
    size = min(abs(error), LARGEST_SIZE)
    bounded = min(max(error, -HUBER), HUBER)
    degrees_of_freedom = state.residuals.rows[0] - state.residuals.row.size
    doubt = 1.0 + SCALE_DOUBT / degrees_of_freedom
    doubt *= CURVED_BAR if is_curved(state.residuals) else 1.0
    size_score = (size - moments[MEAN_SIZE]) / math.sqrt(moments[SIZE_VARIANCE])
    error_score = bounded / math.sqrt(moments[MEAN_SQUARE])
    beyond = False
    for j in range(state.signature.size):
        state.centres[j] += (state.signature[j] - state.centres[j]) / min(state.kept[0], CENTRE_MEMORY)
        weight = state.signature[j] - state.centres[j] if j >= DYNAMICS else 1.0
        beyond |= _update_tests(state, j, size_score if j == NOISE else error_score, weight, doubt)

    share = 1.0 / min(state.tested[0] + MOMENTS_PRIOR, MEMORY)
    moments[MEAN_SQUARE] += share * (bounded * bounded - moments[MEAN_SQUARE])
    moments[SIZE_VARIANCE] += share * ((size - moments[MEAN_SIZE]) ** 2 - moments[SIZE_VARIANCE] + LEAST_SIZE_VARIANCE)
    moments[MEAN_SIZE] += share * (size - moments[MEAN_SIZE])
    state.tested[0] += 1
    return beyond


@inlined
def _recall(state: Detector, error: float, now: int) -> None:
    """Keep this row's signatures, its error and its tick, for naming an alarm."""
    state.signature[NOISE] = min(max(error, -LARGEST_RECALLED), LARGEST_RECALLED)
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
    """Return the threshold on a squared score that gives a false alarm in `interval` ticks."""
    kinds = GAIN + inputs
    trials = max(interval, SHORTEST_INTERVAL) * kinds / TEST_OVERLAP
    return 2 * math.log(trials)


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
        moments=np.array(GAUSSIAN_MOMENTS),
        sums=np.zeros((kinds, WINDOWS)),
        squares=np.zeros((kinds, WINDOWS)),
        usual=np.full((kinds, WINDOWS), FIRST_USUAL),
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
