"""What is measured of one loop's record."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import HOUR
from simkit.logs.modes import OUT_OF_SERVICE
from simkit.methods.robust import deviation
from simkit.signals.spikes import despiked
from simkit.tools.loops.analysis import LoopAnalysis, analyse_loop
from simkit.tools.loops.feedback import RunningController
from simkit.tools.loops.samples import bridged, runs_of
from simkit.tools.loops.service import FEWEST_SAMPLES
from simkit.tools.loops.stretches import NEAR_ZERO, Kind, Loop, Output, Signal, read_loop
from simkit.tools.loops.windows import SHORT_BREAK, main_spell

FAR = 0.2  # of its range, that an output must travel for a valve that passes nothing to be blamed
STOPPED = 0.05  # of its usual size, below which a measurement shows a plant that has stopped
SPIKE = 20.0  # times what nine readings in ten stand from their neighbours, or the resolution
OFFSET = 3.0  # standard deviations of the error, beyond which its mean is a standing offset
NO_LEVEL = re.compile(r"(?<![A-Z])[FPTA]D?[IR]*C(?![A-Z])")  # ISA 5.1: flow, pressure, temperature or analysis

Range = tuple[float, float]


@dataclass(frozen=True)
class Record:
    """A loop's signals in one file, with NaN where a row has none."""

    file: str
    tag: str
    clock: tuple[object, ...] = ()  # equal for records whose rows are at the same times
    time: TimeBase = field(default_factory=TimeBase)
    pv: Floats | None = None
    op: Floats | None = None
    sp: Floats | None = None
    mode: Floats | None = None
    limits: Range | None = None
    span: Range | None = None
    output_range: Range | None = None  # as the user gave it
    stated_range: Range | None = None  # of the output, by its unit or its tag
    error: str = ""  # why it could not be read


class Spell(NamedTuple):
    """The time that a loop spent in some condition."""

    share: float  # of the time for which the plant ran
    rows: slice  # of its main spell

    @classmethod
    def of(cls, flags: np.ndarray, running: np.ndarray) -> "Spell":
        """From flags for the condition, and for the rows in which the plant ran."""
        flags = flags & running
        return cls(float(flags.sum() / max(running.sum(), 1)), main_spell(flags))

    @property
    def length(self) -> int:
        """The rows of its main spell."""
        return int(self.rows.stop - self.rows.start)


@dataclass(frozen=True)
class Measures:
    """The figures of one record, from which its finding follows. Travel and reversals are those of an hour."""

    time: TimeBase
    size: int  # the rows of the record
    rows: int  # those that were logged
    shutdown: float  # the share of those
    manual: Spell
    saturated: Spell
    frozen: Spell
    shut_rows: slice | None  # in which nothing flows although the valve opens
    wild: float  # the share of the readings
    compression: float  # rows for each real sample
    noise_sd: float
    noise_at_valve: float | None  # over the output's range, if that is known
    valve_travel: float | None
    reversals: float | None
    output_scale: float  # the output's range if that is known, and otherwise its largest size
    output_sd: float
    error_rms: float | None  # in automatic
    has_setpoint: bool
    has_offset: bool  # the error keeps to one side
    may_float: bool  # its tag does not rule out that it is a level
    controller: RunningController | None
    analysis: LoopAnalysis


class ReadRecord(NamedTuple):
    """A record's signals, and who moved its output."""

    inputs: Signal
    output: Signal
    loop: Loop

    @classmethod
    def of(cls, record: Record) -> "ReadRecord":
        """Read a record as `identify` reads a log, except that its tags say that there is a controller."""
        assert record.pv is not None and record.op is not None
        inputs = Signal.of(record.op)
        output = Output.of(record.pv).signal
        return cls(
            inputs, output, read_loop(inputs, output, record.sp, record.mode, record.limits, has_controller=True)
        )


def _logged_rows(pv: Floats, op: Floats) -> np.ndarray:
    """Flag all rows but those of long gaps."""
    logged = np.ones(pv.size, bool)
    for gap in runs_of(np.isnan(pv) & np.isnan(op)):
        logged[gap] = gap.stop - gap.start <= max(SHORT_BREAK, pv.size / 50)
    return logged


def _has_stopped(record: Record, readings: Floats) -> np.ndarray:
    """Flag the rows in which a valve that is parked at a limit shows a plant at rest, and not one short of valve."""
    stopped = np.abs(readings) < STOPPED * np.quantile(np.abs(readings), 0.9)
    return np.asarray(stopped if record.mode is None else stopped | (bridged(record.mode) == OUT_OF_SERVICE))


def _blind_rows(read: ReadRecord) -> np.ndarray:
    """Flag the frozen readings on which the controller went on acting. If both stand still, the log has a gap."""
    blind = read.output.samples.frozen.copy()
    if np.ptp(read.output.filled) == 0:
        blind[:] = True
    for run in runs_of(blind):
        blind[run] = np.count_nonzero(np.diff(read.inputs.filled[run])) > SHORT_BREAK
    return blind


def _shut_rows(read: ReadRecord, output_scale: float) -> slice | None:
    """Return the rows in which nothing flows while the controller, which asks for a flow, opens the valve far."""
    if read.loop.setpoint is None:
        return None
    nothing_flows = np.abs(read.output.filled) < NEAR_ZERO * np.abs(read.loop.setpoint)
    rows = main_spell(nothing_flows & (read.loop.kinds != Kind.MANUAL))
    is_mostly = rows.stop - rows.start > nothing_flows.size / 2
    return rows if is_mostly and np.ptp(read.inputs.filled[rows]) > FAR * output_scale else None


def _wild_share(pv: Floats, resolution: float) -> float:
    """Return the share of the readings that are codes for a fault, or lone spikes beyond the signal's usual range."""
    readings = pv[~np.isnan(pv)]
    is_left_out = np.isnan(despiked(readings[:, None])[:, 0])
    apart = np.abs(readings - ndimage.median_filter(readings, 3))
    usual = max(float(np.quantile(apart, 0.9)), resolution)
    low, high = np.quantile(readings, [0.1, 0.9])
    is_spike = apart > max(SPIKE * usual, high - low)
    return float(np.mean(is_left_out | is_spike))


def measure(record: Record, read: ReadRecord) -> Measures:
    """Take all the figures of a record."""
    assert record.pv is not None and record.op is not None
    commands = read.inputs.filled
    readings = read.output.filled
    kinds = read.loop.kinds
    logged = _logged_rows(record.pv, record.op)
    stopped = (kinds == Kind.SHUTDOWN) & _has_stopped(record, readings)
    running = logged & ~stopped
    automatic = running & (kinds == Kind.AUTOMATIC)

    known_range = record.limits or record.output_range or record.stated_range
    output_scale = float(np.ptp(known_range) if known_range else max(np.abs(commands).max(), np.ptp(commands), 1e-100))
    moves = np.diff(commands)
    hours = logged.sum() * record.time.dt / HOUR
    is_judged = automatic.sum() >= FEWEST_SAMPLES
    error_rms = None
    has_offset = False
    if is_judged:
        wanted = readings[automatic].mean() if read.loop.setpoint is None else read.loop.setpoint
        errors = (wanted - readings)[automatic]
        error_rms = float(np.sqrt(np.mean(errors**2)))
        has_offset = bool(abs(errors.mean()) > OFFSET * errors.std())
    noise_at_valve = None
    if is_judged and known_range:
        noise_at_valve = deviation(np.diff(commands[automatic], 2)) / 3**0.5 / output_scale
    return Measures(
        time=record.time,
        size=kinds.size,
        rows=int(logged.sum()),
        shutdown=float(stopped[logged].mean()),
        manual=Spell.of(kinds == Kind.MANUAL, running),
        saturated=Spell.of(np.isin(kinds, (Kind.SATURATED, Kind.SHUTDOWN)), running),
        frozen=Spell.of(_blind_rows(read), running),
        shut_rows=_shut_rows(read, output_scale),
        wild=_wild_share(record.pv, read.output.samples.resolution),
        compression=1 / (1 - min(read.output.samples.straight, 0.999)),
        noise_sd=deviation(np.diff(readings, 2)) / 6**0.5,
        noise_at_valve=noise_at_valve,
        valve_travel=float(np.abs(moves).sum() / hours) if record.time.timed else None,
        reversals=float(np.count_nonzero(np.diff(np.sign(moves[moves != 0]))) / hours) if record.time.timed else None,
        output_scale=output_scale,
        output_sd=float(commands[automatic].std()) if is_judged else 0.0,
        error_rms=error_rms,
        has_setpoint=read.loop.setpoint is not None,
        has_offset=has_offset,
        may_float=not NO_LEVEL.search(record.tag),
        controller=read.loop.controller,
        analysis=analyse_loop(read.inputs, read.output, read.loop),
    )
