"""What is measured of one loop's record. Times are in seconds, or in the log's own unit if that is not known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.times import HOUR
from simkit.logs.modes import OUT_OF_SERVICE
from simkit.logs.units import PERCENT
from simkit.methods.structure import despiked
from simkit.signals.oscillation import Oscillation, find_oscillation
from simkit.tools.audit.performance import harris_index, recovery
from simkit.tools.audit.stiction import SUSPECT, WINDOW, examine_valve
from simkit.tools.identify.description import running_settings
from simkit.tools.identify.step_tests import StepTest, step_test
from simkit.tools.loops.feedback import FEWEST_MOVES, deviation, recover_controller
from simkit.tools.loops.samples import bridged, runs_of
from simkit.tools.loops.stretches import NEAR_ZERO, Kind, Loop, Signal, row_kinds

FEWEST_ROWS = 60  # on end in automatic, to judge the control by
SHORT_GAP = 10  # rows without values, or at a limit, that do not break such a stretch
SAME_PERIOD = 0.1  # relative
FAR = 0.2  # of its range, that an input must travel for a valve that does not answer to be blamed
STOPPED = 0.05  # of its usual size, below which a measurement shows a plant that has stopped
INTEGRAL_TIMES = 2.5  # a tuned loop removes an error within fewer
FEWEST_CYCLES, STEADY = 9.0, 0.75  # drift can mimic fewer, unless they keep in step with themselves as well as this
STEPPED = 0.1  # the share of rows below which a set point's moves are steps


@dataclass(frozen=True)
class Record:
    """A loop's signals, with NaN where a row has none. `source` is shared by loops that are on the same clock."""

    file: str
    tag: str
    source: Any = None
    dt: float = 1.0
    timed: bool = True  # `dt` is in seconds
    pv: Floats | None = None
    op: Floats | None = None
    sp: Floats | None = None
    mode: Floats | None = None
    limits: tuple[float, float] | None = None
    span: tuple[float, float] | None = None
    output_range: tuple[float, float] | None = None  # as the user gave it
    stated_range: tuple[float, float] | None = None  # of the output, by its unit or its tag
    error: str = ""  # why it could not be read


def _longest(flags: np.ndarray) -> slice:
    """Of the stretches that are flagged, but for short breaks."""
    flags = flags.copy()
    for run in runs_of(~flags):
        flags[run] = run.stop - run.start <= SHORT_GAP and run.start > 0 and run.stop < flags.size
    return max(runs_of(flags), key=lambda run: run.stop - run.start, default=slice(0, 0))


class Measured:
    """`figures` goes into the summary. The rest are of the longest stretch in automatic."""

    def __init__(self, record: Record) -> None:
        assert record.pv is not None and record.op is not None
        cleaned, self.record, dt = despiked(record.pv[:, None])[:, 0], record, record.dt
        output, inputs = Signal.of(cleaned), Signal.of(record.op)
        kinds, modes, down = row_kinds(inputs, output, record.mode, record.limits)
        # A valve that is parked at a limit is saturated, unless the plant has stopped.
        down &= (modes == OUT_OF_SERVICE) | (np.abs(output.filled) < STOPPED * np.quantile(np.abs(output.filled), 0.9))
        present, self.interpolated = np.ones(kinds.size, bool), output.samples.filling == "interpolated"
        for run in runs_of(np.isnan(record.pv) & np.isnan(record.op)):
            present[run] = run.stop - run.start <= max(SHORT_GAP, kinds.size / 50)
        running, frozen = present & ~down, output.samples.frozen | (np.ptp(output.filled) == 0)
        self.setpoint = None if record.sp is None or np.isnan(record.sp).all() else bridged(record.sp)
        self.inputs, self.output, read = inputs.filled, output.filled, ~np.isnan(record.pv)
        in_percent = PERCENT[0] - 10 <= self.inputs.min() and 1 < self.inputs.max() <= PERCENT[1] + 10
        # Findings are sized by this. Settings to type in never rest on it.
        likely_range = PERCENT if in_percent else (0, np.abs(self.inputs).max() or 1)
        self.range = float(np.ptp(record.limits or record.output_range or likely_range))
        hours = present.sum() * dt / HOUR
        wanted = (
            np.full(kinds.size, np.median(self.output[running if running.any() else present]))
            if self.setpoint is None
            else self.setpoint
        )
        self.span = _longest(running & (kinds == Kind.AUTOMATIC) & ~frozen)
        self.errors, moves = (wanted - self.output)[self.span], np.diff(self.inputs)

        reversals = np.count_nonzero(np.diff(np.sign(moves[moves != 0])))

        def share(flags: np.ndarray) -> float:
            return float(np.mean(flags[running])) if running.any() else 0.0

        self.figures: dict[str, Any] = {
            "rows": int(present.sum()),
            "shutdown": float(np.mean(down[present])),
            "manual": share(kinds == Kind.MANUAL),
            "saturated": share(kinds == Kind.SATURATED),
            "frozen": share(frozen & (kinds != Kind.MANUAL)),
            "wild": float(np.mean(np.isnan(cleaned[read]))),
            "compression": float(np.sum(~frozen & present) / max(output.samples.real.sum(), 1))
            if output.samples.period == 1 or self.interpolated
            else 1.0,
            "noise_sd": deviation(np.diff(self.output, 2)) / 6**0.5,
            "valve_travel": float(np.abs(moves).sum() / hours) if record.timed else None,
            "reversals": float(reversals / hours) if record.timed else None,
            "stuck_shut": self._is_shut(wanted, present & (kinds != Kind.MANUAL)),
        } | dict.fromkeys(("controller", "oscillation", "stiction", "harris_index", "recovery_time", "error_rms"))
        self.cycle: Oscillation | None = None
        self.loop, self.dead_time, self.lasting_share = (
            Loop(np.full(kinds.size, Kind.AUTOMATIC), None, self.setpoint),
            0.0,
            0.0,
        )
        if self.errors.size >= FEWEST_ROWS and np.ptp(self.errors) > 0:
            self._measure_control(inputs.samples.real & output.samples.real)

    def _is_shut(self, wanted: Floats, automatic: np.ndarray) -> bool:
        """Whether nothing flows while the controller, which asks for a flow, opens the valve far."""
        nothing = _longest(automatic & (np.abs(self.output) < NEAR_ZERO * np.abs(wanted)))
        return nothing.stop - nothing.start > self.output.size / 2 and bool(
            np.ptp(self.inputs[nothing]) > FAR * self.range
        )

    def _measure_control(self, real: np.ndarray) -> None:
        (u, y, real), dt = (own[self.span] for own in (self.inputs, self.output, real)), self.record.dt
        setpoint, rows = None if self.setpoint is None else self.setpoint[self.span], np.flatnonzero(real)
        rows = rows if rows.size > 2 * FEWEST_MOVES else np.arange(u.size)
        controller = recover_controller(u, y, setpoint, rows[:3000], np.ones(u.size, bool))
        (rows_to_recover, self.lasting_share), cycle = recovery(self.errors), self._oscillation(setpoint)
        slow = bool(
            controller and controller.is_known and rows_to_recover * controller.reset / controller.gain > INTEGRAL_TIMES
        )
        # Friction makes cycles, and errors that linger. In a short record, a valve that seldom slips hides from the
        # screen.
        needed = -np.inf if slow and not cycle and u.size < 2 * WINDOW else 0.0 if slow or cycle else SUSPECT
        valve = examine_valve(u, y, setpoint, controller.sign if controller else 0.0, needed)
        self.loop, self.dead_time = (
            Loop(self.loop.kinds, controller, self.setpoint),
            float(np.nan_to_num(valve.dead_time)),
        )
        self.figures |= {
            "controller": running_settings(controller, dt),
            "stiction": valve.friction and {**valve.friction._asdict(), "band": valve.friction.band},
            "error_rms": float(np.sqrt(np.mean(self.errors**2))),
            "oscillation": cycle,
            "noise_at_valve": float(deviation(np.diff(u, 2)) / np.sqrt(3) / self.range),
        }
        if setpoint is not None:
            self.figures |= {
                "harris_index": harris_index(self.errors, self.dead_time),
                "recovery_time": dt * rows_to_recover,
            }

    def _oscillation(self, setpoint: Floats | None) -> dict[str, Any] | None:
        """Errors that follow a set point's regular steps are no cycle."""
        cycle, asked = find_oscillation(self.errors), None if setpoint is None else find_oscillation(setpoint)
        if cycle is None or (
            self.errors.size < FEWEST_CYCLES * cycle.period and cycle.steadiness * cycle.share < STEADY
        ):
            return None
        ratio = asked.period / cycle.period if asked else 0.0
        if setpoint is not None and ratio > 1 - SAME_PERIOD and np.mean(np.diff(setpoint) != 0) < STEPPED:
            return None
        self.cycle, commanded = cycle, abs(ratio - 1) < SAME_PERIOD
        found = {"period": cycle.period * self.record.dt, "amplitude": cycle.amplitude, "regularity": cycle.regularity}
        return found | {"in_setpoint": commanded}

    def step_test(self) -> StepTest:
        band = (self.figures["stiction"] or {}).get("band", 0.0)
        return step_test(self.inputs, self.output, self.loop, self.record.limits, band, self.record.dt)
