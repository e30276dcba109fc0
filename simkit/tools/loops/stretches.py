"""What kind of log it is: which loops were closed, and which stretches inform and which mislead."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.logs.modes import AUTOMATIC, MANUAL, OUT_OF_SERVICE, UNKNOWN_MODE
from simkit.logs.units import PERCENT
from simkit.methods.structure import despiked
from simkit.tools.loops.causality import FALSE_ALARM_RATE, feedback_p_value
from simkit.tools.loops.feedback import (
    FEWEST_MOVES,
    RunningController,
    implied_setpoint,
    recover_controller,
)
from simkit.tools.loops.samples import FROZEN_ROWS, Samples, bridged, real_samples, runs_of, sensor_range

SATURATED_ROWS = 3  # on end, at a limit
RESTING = 4  # times the square of its usual hold, since the holds of a rounded signal have a long tail
BY_HAND = 0.2  # the share of rows below which an input's moves are taken for an operator's
BEYOND_CHANCE = 0.6  # of an input's moves: in open loop, a controller seems to explain up to half of white noise's
FAR_OFF = 3.0  # working ranges, by which the output of a plant that is shut down lies outside its working range
NEAR_ZERO = 0.02  # of the largest output


class Kind(IntEnum):
    """Of a row. Those from SATURATED on are left out of a fit."""

    MANUAL = 0
    AUTOMATIC = 1
    SATURATED = 2
    FROZEN = 3
    SHUTDOWN = 4


class Signal(NamedTuple):
    filled: Floats  # with a value in every row
    samples: Samples

    @classmethod
    def of(cls, values: Floats) -> "Signal":
        return cls(bridged(values), real_samples(values))

    @property
    def moves(self) -> np.ndarray:
        """The rows of real samples at which it changed."""
        return self.samples.real & (np.diff(self.filled, prepend=self.filled[0]) != 0)


class Output(NamedTuple):
    signal: Signal
    sensor_range: tuple[float, float]

    @classmethod
    def of(cls, values: Floats) -> "Output":
        """Clipped and wild readings are no real samples."""
        cleaned = despiked(values[:, None])[:, 0]
        (low, high), signal = sensor_range(cleaned), Signal.of(cleaned)
        real = signal.samples.real & (cleaned > low) & (cleaned < high)
        return cls(signal._replace(samples=signal.samples._replace(real=real)), (low, high))


@dataclass(frozen=True)
class Loop:
    """An input, and the output that it is looked at with."""

    kinds: np.ndarray  # of each row
    controller: RunningController | None = None
    setpoint: Floats | None = None  # as it was named or, failing that, implied
    implied: bool = False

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


def _modes(mode: Floats, moves: np.ndarray) -> Floats:
    """Each control system numbers its modes in its own way, so a number is judged by how the input moves under it."""
    mode, named = bridged(mode), (MANUAL, AUTOMATIC, OUT_OF_SERVICE)
    codes, places = np.unique(mode, return_inverse=True)
    shares = np.bincount(places, moves) / np.bincount(places)
    judged = np.where(shares < BY_HAND * shares.max(), MANUAL, np.nan)
    judged[codes == UNKNOWN_MODE] = np.nan
    return np.asarray(np.where(np.isin(codes, named), codes, judged)[places])


def _resting(inputs: Signal, output: Signal) -> np.ndarray:
    """Where the input stays for far longer than it usually does, although the output is still being read."""
    changes = np.flatnonzero(np.diff(inputs.filled, prepend=np.nan) != 0)
    lengths, readings = np.diff(changes, append=inputs.filled.size), np.add.reduceat(output.samples.real * 1, changes)
    usual = np.quantile(lengths, 0.75, method="lower")
    return np.repeat((lengths >= RESTING * usual**2) & (readings > 1), lengths)


def _shut_down(inputs: Signal, output: Signal) -> np.ndarray:
    """Where the input is parked at an end of its travel or nothing flows, and the output is far below its usual
    range."""
    u, y, down = inputs.filled, output.filled, np.zeros(inputs.filled.size, bool)
    stopped = np.abs(y) < NEAR_ZERO * np.abs(y).max()
    for parked in ((u == u.min()) & ((u <= PERCENT[0]) | stopped), (u == u.max()) & ((u >= PERCENT[1]) | stopped)):
        if parked.sum() > FROZEN_ROWS < (~parked).sum() and np.ptp(u[~parked]) > 0:
            low, high = np.quantile(y[~parked], [0.15, 0.85])
            away = (low - y) / (high - low + 1e-300)
            for run in runs_of(away > 1):
                down[run] |= np.sum(parked[run] & (away[run] > FAR_OFF)) > FROZEN_ROWS
    return down


def _saturated(inputs: Floats, limits: tuple[float, float] | None) -> np.ndarray:
    """Without `limits`, an extreme value is a limit if it is a usual one, or if the input has stopped on it twice."""
    saturated = np.zeros(inputs.size, bool)
    for end, side in enumerate((-1, 1)):
        extreme = (side * inputs).max() * side if limits is None else limits[end]
        runs = [own for own in runs_of(side * inputs >= side * extreme) if own.stop - own.start >= SATURATED_ROWS]
        lasting = [own for own in runs if own.stop - own.start > FROZEN_ROWS]
        if limits is not None or side * extreme >= side * PERCENT[end] > side * extreme - 10 or len(lasting) > 1:
            for run in runs:
                saturated[run] = True
    return saturated


def row_kinds(
    inputs: Signal, output: Signal, mode: Floats | None, limits: tuple[float, float] | None
) -> tuple[np.ndarray, Floats, np.ndarray]:
    """Each row as manual, automatic or saturated if there is a controller; its mode if known; and whether it is shut
    down."""
    modes = np.full(inputs.filled.size, np.nan) if mode is None else _modes(mode, inputs.moves)
    kinds = np.where((modes == MANUAL) | (np.isnan(modes) & _resting(inputs, output)), Kind.MANUAL, Kind.AUTOMATIC)
    kinds[_saturated(inputs.filled, limits) & (modes != MANUAL)] = Kind.SATURATED
    return kinds, modes, _shut_down(inputs, output) | (modes == OUT_OF_SERVICE)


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
) -> Loop:
    """Say of each row who was moving the input, and recover the controller if one was."""
    u = inputs.filled
    y = output.filled
    moves = inputs.moves
    frozen = output.samples.frozen
    kinds, modes, down = row_kinds(inputs, output, mode, limits)
    working = (kinds == Kind.AUTOMATIC) & ~down & ~frozen
    both = inputs.samples.real & output.samples.real
    rows = np.flatnonzero(both if (both & working).sum() > 2 * FEWEST_MOVES else inputs.samples.real)
    wanted = None if setpoint is None else bridged(setpoint)
    is_busy = (moves & working).sum() >= FEWEST_MOVES
    controller = recover_controller(u, y, wanted, rows, working) if is_busy else None
    is_declared = (modes == AUTOMATIC).any() or (wanted is not None and _is_in_force(wanted, inputs, controller))
    closed = is_declared or _has_feedback(inputs, output, working)
    if not closed:
        kinds[:] = Kind.MANUAL
        controller = None
    implied = implied_setpoint(u, y) if closed and wanted is None else None
    if implied is not None:
        controller = recover_controller(u, y, implied, rows, working) or controller
    kinds[frozen & (np.cumsum(moves) > 0)] = Kind.FROZEN  # before any move, a clean signal is merely at rest
    kinds[down] = Kind.SHUTDOWN
    return Loop(kinds, controller, wanted if implied is None else implied, implied is not None)
