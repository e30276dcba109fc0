"""What kind of log it is: which loops were closed, and which stretches inform and which mislead."""

import dataclasses
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.logs.modes import AUTOMATIC, MANUAL, OUT_OF_SERVICE, UNKNOWN_MODE
from simkit.logs.units import PERCENT
from simkit.signals.frozen import FROZEN_ROWS
from simkit.signals.spikes import despiked
from simkit.tools.loops.causality import FALSE_ALARM_RATE, feedback_p_value
from simkit.tools.loops.feedback import (
    FEWEST_MOVES,
    RunningController,
    implied_setpoint,
    recover_controller,
)
from simkit.tools.loops.gain_changes import differ_clearly, row_of_new_gain
from simkit.tools.loops.samples import Samples, bridged, real_samples, runs_of, sensor_range, swing_of
from simkit.tools.loops.windows import block_means

SATURATED_ROWS = 3  # on end, at a limit
LONG_HOLD = 20  # samples: a hold of the input that lasts so long may be a spell in manual
NEAR_A_MOVE = 50  # rows after a move of the input, in which a controller is presumed until its settings are known
UNANSWERED = 6.0  # of the input's least steps: a controller that should have moved it by more was not in charge
ABOVE_ROUNDING = 6.0  # times the variance of its rounding, that a measurement's moves must have to show a gain
FEWEST_MEANS = 100  # to which a controller is fitted
BY_HAND = 0.2  # the share of rows below which an input's moves are taken for an operator's
BEYOND_CHANCE = 0.6  # of an input's moves: in open loop, a controller seems to explain up to half of white noise's
FAR_OFF = 3.0  # working ranges, by which the output of a plant that is shut down lies outside its working range
NEAR_ZERO = 0.02  # of the largest output
WORKING_RANGE = (0.15, 0.85)  # quantiles of the output while the plant runs
MOST_OVERRANGE = 10  # per cent, by which a controller's limit may lie beyond the end of its scale


class Kind(IntEnum):
    """Of a row. Those from SATURATED on are left out of a fit."""

    MANUAL = 0
    AUTOMATIC = 1
    SATURATED = 2
    FROZEN = 3
    SHUTDOWN = 4


class Signal(NamedTuple):
    """A logged signal, with how it was logged."""

    filled: Floats  # with a value in every row
    samples: Samples
    least_step: float  # that it takes, but for one step in twenty

    @classmethod
    def of(cls, values: Floats) -> "Signal":
        """Read a signal from its values, which are NaN where a row has none."""
        filled = bridged(values)
        steps = np.abs(np.diff(filled))
        least_step = float(np.quantile(steps[steps > 0], 0.05)) if (steps > 0).any() else 0.0
        return cls(filled, real_samples(values), least_step)

    @property
    def moves(self) -> np.ndarray:
        """The rows of real samples at which it changed."""
        return self.samples.real & (np.diff(self.filled, prepend=self.filled[0]) != 0)


class Output(NamedTuple):
    """A measurement, with the ends of its sensor's range."""

    signal: Signal
    sensor_range: tuple[float, float]

    @classmethod
    def of(cls, values: Floats) -> "Output":
        """Clipped and wild readings are no real samples."""
        cleaned = despiked(values[:, None])[:, 0]
        low, high = sensor_range(cleaned)
        signal = Signal.of(cleaned)
        real = signal.samples.real & (cleaned > low) & (cleaned < high)
        return cls(signal._replace(samples=signal.samples._replace(real=real)), (low, high))


@dataclass(frozen=True)
class Loop:
    """An input, and the output that it is looked at with."""

    kinds: np.ndarray  # of each row
    controller: RunningController | None = None  # with its latest settings
    setpoint: Floats | None = None  # as it was named or, failing that, implied
    implied: bool = False
    tuned_at: int = 0  # the row since which the controller has had those settings

    @property
    def closed(self) -> bool:
        return bool(np.isin(self.kinds, (Kind.AUTOMATIC, Kind.SATURATED)).any())

    def setpoint_moves(self) -> Floats:
        """At each row, under automatic control."""
        if self.setpoint is None:
            return np.zeros(self.kinds.size)
        automatic = np.isin(self.kinds, (Kind.AUTOMATIC, Kind.SATURATED))
        return np.asarray(np.diff(self.setpoint, prepend=self.setpoint[0]) * (automatic & np.roll(automatic, 1)))

    def manual_moves(self, inputs: Floats) -> Floats:
        manual = self.kinds == Kind.MANUAL
        return np.asarray(np.diff(inputs, prepend=inputs[0]) * (manual & np.roll(manual, 1)))


def _modes(mode: Floats | None, moves: np.ndarray) -> Floats:
    """Return each row's mode, or NaN. Systems number their modes differently, so a number is judged by the moves."""
    if mode is None:
        return np.full(moves.size, np.nan)
    codes, places = np.unique(bridged(mode), return_inverse=True)
    shares = np.bincount(places, moves) / np.bincount(places)
    judged = np.where(shares < BY_HAND * shares.max(), MANUAL, np.nan)
    judged[codes == UNKNOWN_MODE] = np.nan
    return np.asarray(np.where(np.isin(codes, (MANUAL, AUTOMATIC, OUT_OF_SERVICE)), codes, judged)[places])


def _shut_down(inputs: Floats, output: Floats) -> np.ndarray:
    """Flag where the input is parked at an end or nothing flows, and the output is far below its usual range."""
    down = np.zeros(inputs.size, bool)
    stopped = np.abs(output) < NEAR_ZERO * np.abs(output).max()
    shut = (inputs == inputs.min()) & ((inputs <= PERCENT[0]) | stopped)
    wide_open = (inputs == inputs.max()) & ((inputs >= PERCENT[1]) | stopped)
    for parked in (shut, wide_open):
        if min(parked.sum(), (~parked).sum()) <= FROZEN_ROWS or np.ptp(inputs[~parked]) == 0:
            continue
        low, high = np.quantile(output[~parked], WORKING_RANGE)
        ranges_below = (low - output) / (high - low + 1e-300)
        for run in runs_of(ranges_below > 1):
            down[run] |= np.sum(parked[run] & (ranges_below[run] > FAR_OFF)) > FROZEN_ROWS
    return down


def _at_stated_limit(inputs: Floats, limits: tuple[float, float] | None) -> np.ndarray:
    """Flag the rows at the `limits` or, without them, at an extreme value that is an end of a per cent scale."""
    saturated = np.zeros(inputs.size, bool)
    for end, side in enumerate((-1, 1)):
        outward = side * inputs
        limit = outward.max() if limits is None else side * limits[end]
        if limits is None and not 0 <= limit - side * PERCENT[end] < MOST_OVERRANGE:
            continue
        for run in runs_of(outward >= limit):
            saturated[run] = run.stop - run.start >= SATURATED_ROWS
    return saturated


RESTING = 4  # times the square of its usual hold: so may a shorter one, of an input that seldom repeats itself


class Hold(NamedTuple):
    """A run of rows in which the input keeps one value."""

    rows: slice
    is_long: bool  # enough to be a spell in manual


def _holds(inputs: Signal, period: int) -> list[Hold]:
    """Return the runs in which the input keeps one value for long, or for a few samples if it is an extreme one.

    `period` is the rows between the measurement's samples. An input that moves between those is logged more finely.
    """
    values = inputs.filled
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=values.size)
    usual = np.quantile(lengths, 0.75, method="lower")
    is_long = lengths >= min(LONG_HOLD * period, RESTING * usual**2)
    is_extreme = np.isin(values[starts], (values.min(), values.max()))
    chosen = is_long | (is_extreme & (lengths >= SATURATED_ROWS * period))
    return [
        Hold(slice(start, start + length), lasts)
        for start, length, lasts in zip(starts[chosen].tolist(), lengths[chosen].tolist(), is_long[chosen].tolist())
    ]


def _kind_of_hold(
    hold: Hold, inputs: Signal, output: Signal, setpoint: Floats | None, controller: RunningController | None
) -> Kind:
    """Say why the input stood still: by rounding, at a limit, or because nothing was answering the error."""
    rows = hold.rows
    readings = output.filled[rows]
    if np.ptp(readings[1:]) == 0 and rows.start > 0:  # both stand still: a gap in the log, and no event in the plant
        return Kind.AUTOMATIC
    if controller is None:
        return Kind.MANUAL if hold.is_long else Kind.AUTOMATIC
    errors = (readings.mean() if setpoint is None else setpoint[rows]) - readings
    integral_action = controller.reset * np.cumsum(errors)
    asked = integral_action - controller.gain * readings
    if swing_of(asked) <= UNANSWERED * inputs.least_step:
        return Kind.AUTOMATIC
    limit = inputs.filled.max() if controller.sign * errors.mean() > 0 else inputs.filled.min()
    if setpoint is not None and inputs.filled[rows.start] == limit:
        return Kind.SATURATED
    return Kind.MANUAL if hold.is_long else Kind.AUTOMATIC


def _rows_to_outgrow_rounding(output: Signal, working: np.ndarray) -> int:
    """Return the rows over which a measurement must be averaged, for its moves to stand clear of its rounding.

    The controller saw the measurement before it was rounded, so a fit to smaller moves would understate its gain.
    """
    readings = output.filled[working]
    least_variance = ABOVE_ROUNDING * output.samples.resolution**2 / 12
    stride = 1
    while readings.size > 2 * FEWEST_MEANS * stride and np.diff(block_means(readings, stride)).var() < least_variance:
        stride *= 2
    return stride


def _controller_of_means(
    inputs: Signal, output: Signal, setpoint: Floats | None, working: np.ndarray, stride: int
) -> RunningController | None:
    """Recover the controller from means of `stride` rows, and return it for single rows."""
    unbroken = block_means(working.astype(float), stride) == 1
    wanted = None if setpoint is None else block_means(setpoint, stride)
    commands = block_means(inputs.filled, stride)
    readings = block_means(output.filled, stride)
    coarse = recover_controller(commands, readings, wanted, np.flatnonzero(unbroken), unbroken, inputs.least_step)
    if coarse is None:
        return None
    reset = coarse.reset / stride
    gain = coarse.gain + reset * (stride - 1) / 2  # on average, half of a block's integral action is still to come
    return coarse._replace(gain=gain, reset=reset, derivative=coarse.derivative * stride)


def _controller_in(
    inputs: Signal, output: Signal, setpoint: Floats | None, working: np.ndarray
) -> RunningController | None:
    """Recover the controller from the `working` rows, at real samples of both signals if there are enough."""
    if (inputs.moves & working).sum() < FEWEST_MOVES:
        return None
    stride = _rows_to_outgrow_rounding(output, working)
    if stride > 1:
        return _controller_of_means(inputs, output, setpoint, working, stride)
    both = inputs.samples.real & output.samples.real
    rows = np.flatnonzero(both if (both & working).sum() > 2 * FEWEST_MOVES else inputs.samples.real)
    return recover_controller(inputs.filled, output.filled, setpoint, rows, working, inputs.least_step)


def _with_latest_settings(loop: Loop, inputs: Signal, output: Signal, working: np.ndarray) -> Loop:
    """Return a loop with the controller of its last rows, if that was retuned. One fit to both is true of neither."""
    if loop.controller is None or loop.setpoint is None:
        return loop
    row = row_of_new_gain(inputs.filled, loop.setpoint - output.filled, working)
    if row is None:
        return loop
    is_later = np.arange(working.size) >= row
    earlier = _controller_in(inputs, output, loop.setpoint, working & ~is_later)
    later = _controller_in(inputs, output, loop.setpoint, working & is_later)
    if earlier and later and earlier.gain * later.gain > 0 and differ_clearly(earlier.gain, later.gain):
        return dataclasses.replace(loop, controller=later, tuned_at=row)
    return loop


def _has_feedback(inputs: Signal, output: Signal, working: np.ndarray) -> bool:
    p_value = feedback_p_value(
        inputs.filled,
        output.filled,
        moves=np.flatnonzero(inputs.moves),
        samples=np.flatnonzero(output.samples.real),
        in_use=working,
        output_is_filled=bool(output.samples.filling),
    )
    return p_value < FALSE_ALARM_RATE


def _is_in_force(setpoint: Floats, inputs: Signal, controller: RunningController | None) -> bool:
    """Whether the log bears out a named set point, which is the user's word that there was a controller."""
    if controller and controller.explained > BEYOND_CHANCE:
        return True
    return bool(np.ptp(setpoint) > 0 and inputs.moves.mean() > BY_HAND)


def read_loop(
    inputs: Signal,
    output: Signal,
    setpoint: Floats | None = None,
    mode: Floats | None = None,
    limits: tuple[float, float] | None = None,
    *,
    has_controller: bool = False,
) -> Loop:
    """Say of each row who was moving the input, and recover the controller if one was.

    Parameters
    ----------
    inputs, output
        The plant's input, which is the controller's output, and its measurement.
    setpoint, mode
        A value or NaN for each row, if they were logged.
    limits
        The input's clamp, if it is known.
    has_controller
        The signals are known to be a loop's. Otherwise feedback is tested for, and a set point in steps is inferred.

    Returns
    -------
    Loop
        Where no mode says otherwise, an input that does not answer its error is in manual.
    """
    wanted = None if setpoint is None else bridged(setpoint)
    moves = inputs.moves
    modes = _modes(mode, moves)
    down = _shut_down(inputs.filled, output.filled) | (modes == OUT_OF_SERVICE)
    kinds = np.where(_at_stated_limit(inputs.filled, limits), Kind.SATURATED, Kind.AUTOMATIC)
    kinds[modes == MANUAL] = Kind.MANUAL
    running = ~down & ~output.samples.frozen

    holds = _holds(inputs, output.samples.period)
    near_a_move = np.ones(kinds.size, bool)
    for hold in holds:
        presumed = NEAR_A_MOVE if inputs.samples.filling == "held" else 1
        near_a_move[hold.rows][presumed:] = False
    controller = _controller_in(inputs, output, wanted, (kinds == Kind.AUTOMATIC) & running & near_a_move)
    for hold in holds:
        kind = _kind_of_hold(hold, inputs, output, wanted, controller)
        is_open = kinds[hold.rows] == Kind.AUTOMATIC
        if kind == Kind.MANUAL:
            is_open &= np.isnan(modes[hold.rows])
        kinds[hold.rows][is_open] = kind
    working = (kinds == Kind.AUTOMATIC) & running
    if controller and (working & ~near_a_move).any():  # the rows near moves alone overstate a rounded input's gain
        controller = _controller_in(inputs, output, wanted, working) or controller

    is_declared = has_controller or (modes == AUTOMATIC).any()
    is_declared = is_declared or (wanted is not None and _is_in_force(wanted, inputs, controller))
    implied = None
    if not is_declared and not _has_feedback(inputs, output, working):
        kinds[:] = Kind.MANUAL
        controller = None
    elif wanted is None and not has_controller:
        implied = implied_setpoint(inputs.filled, output.filled)
    if implied is not None:
        controller = _controller_in(inputs, output, implied, working) or controller
    kinds[output.samples.frozen & (np.cumsum(moves) > 0)] = Kind.FROZEN  # before any move, a clean signal is at rest
    kinds[down] = Kind.SHUTDOWN
    loop = Loop(kinds, controller, wanted if implied is None else implied, implied=implied is not None)
    return _with_latest_settings(loop, inputs, output, working)
