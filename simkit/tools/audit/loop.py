"""The audit of one record, which runs on a worker, and its entry in the summary."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.thinning import thinned
from simkit.signals.oscillation import power_spectrum
from simkit.tools.audit.findings import Finding, judge, when_text
from simkit.tools.audit.groups import COMPARED_ROWS, Signature, signature, spaced_moves
from simkit.tools.audit.measures import Measures, ReadRecord, Record, measure
from simkit.tools.audit.retuning import step_test_action
from simkit.tools.audit.summary import CycleEntry, LoopFigures, RecordEntry, Retuning, StictionEntry
from simkit.tools.identify.description import running_settings
from simkit.tools.loops.service import FEWEST_SAMPLES
from simkit.tools.loops.stretches import Kind

TREND_POINTS = 360
SCATTER_POINTS = 300
SPECTRUM_POINTS = 90

Lines = dict[str, Floats]  # by name; each is (2, points)


@dataclass
class Audited:
    """One record's finding, and what is needed to relate it to the other loops and to draw it."""

    record: Record  # without its signals, unless they may tell better settings
    finding: Finding
    measures: Measures | None = None
    lines: Lines = field(default_factory=dict)
    signature: Signature | None = None
    output_moves: Floats = field(default_factory=lambda: np.zeros(COMPARED_ROWS))
    setpoint_moves: Floats = field(default_factory=lambda: np.zeros(COMPARED_ROWS))
    master: str | None = None  # the tag of the loop that gives it its set point
    slave: str | None = None  # the tag of the loop whose set point it gives
    retuning: Retuning | None = None

    def entry(self) -> RecordEntry:
        """Return it as the summary has it. Times are in seconds, or in the log's own unit if that is not known."""
        finding = self.finding
        entry = RecordEntry(
            file=self.record.file,
            tag=self.record.tag,
            finding=finding.kind,
            evidence=finding.evidence,
            action=finding.action,
            severity=finding.severity,
        )
        if self.record.error:
            entry["error"] = self.record.error
        if self.measures is None:
            return entry
        time = self.measures.time
        rows = finding.rows or slice(0, self.measures.size)
        entry["evidence"] = f"{finding.evidence} {when_text(finding, self.measures)}".strip()
        entry["since"] = time.stamp(rows.start)
        entry["until"] = time.stamp(rows.stop) if rows.stop < self.measures.size else None
        entry["master"] = self.master
        entry["slave"] = self.slave
        entry = {**entry, **_figures(self.measures, finding)}
        return {**entry, **self.retuning} if self.retuning else entry


def _figures(measures: Measures, finding: Finding) -> LoopFigures:
    dt = measures.time.dt
    performance = measures.analysis.performance
    figures: LoopFigures = {
        "dt": dt,
        "timed": measures.time.timed,
        "rows": measures.rows,
        "shutdown": measures.shutdown,
        "manual": measures.manual.share,
        "saturated": measures.saturated.share,
        "frozen": measures.frozen.share,
        "wild": measures.wild,
        "compression": measures.compression,
        "noise_sd": measures.noise_sd,
        "noise_at_valve": measures.noise_at_valve,
        "valve_travel": measures.valve_travel,
        "reversals": measures.reversals,
        "stuck_shut": measures.shut_rows is not None,
        "controller": running_settings(measures.controller, dt),
        "error_rms": measures.error_rms,
        "harris_index": performance.harris_index if performance else None,
        "recovery_time": dt * performance.recovery_time if performance else None,
        "oscillation": None,
        "stiction": None,
    }
    if cycle := measures.analysis.cycle:
        figures["oscillation"] = CycleEntry(
            period=dt * cycle.oscillation.period,
            amplitude=cycle.oscillation.amplitude,
            regularity=cycle.oscillation.regularity,
            in_setpoint=cycle.in_setpoint,
            cause=finding.cause,
            source=finding.source,
        )
    if stiction := measures.analysis.stiction:
        figures["stiction"] = StictionEntry(
            stiction=stiction.friction.stiction,
            backlash=stiction.friction.backlash,
            band=stiction.friction.band,
            evidence=stiction.evidence,
        )
    return figures


def _trend(values: Floats, rows: slice, dt: float) -> Floats:
    shown = values[rows]
    kept = thinned(shown, -(-2 * shown.size // TREND_POINTS))
    return np.array([(rows.start + kept) * dt, shown[kept]])


def _spectrum(errors: Floats, dt: float) -> Floats:
    """Return periods, and the variance near each on a logarithmic axis."""
    frequencies, power = power_spectrum(errors)
    starts = np.unique(np.geomspace(2, power.size - 1, SPECTRUM_POINTS).astype(int))
    widths = np.diff(starts, append=power.size)
    periods = dt / frequencies[starts + (widths - 1) // 2]
    return np.array([periods, np.add.reduceat(power, starts) / widths * starts])


def _lines(read: ReadRecord, errors: Floats, finding: Finding, dt: float) -> Lines:
    """Return the signals where the evidence is, and the whole record's measurement if that is only a part of it."""
    whole = slice(0, errors.size)
    shown = finding.shown or whole
    signals = {"measurement": read.output.filled, "set point": read.loop.setpoint, "output": read.inputs.filled}
    lines = {name: _trend(values, shown, dt) for name, values in signals.items() if values is not None}
    if shown != whole:
        lines["record"] = _trend(read.output.filled, whole, dt)
    step = -(-(shown.stop - shown.start) // SCATTER_POINTS)
    lines["scatter"] = np.array([read.inputs.filled[shown][::step], read.output.filled[shown][::step]])
    if errors[finding.rows or whole].size >= FEWEST_SAMPLES and errors[finding.rows or whole].any():
        lines["spectrum"] = _spectrum(errors[finding.rows or whole], dt)
    return lines


def _control_errors(read: ReadRecord) -> Floats:
    """Return the errors about their mean, with 0 where the loop was not in control."""
    in_control = np.isin(read.loop.kinds, (Kind.AUTOMATIC, Kind.SATURATED))
    errors = (0.0 if read.loop.setpoint is None else read.loop.setpoint) - read.output.filled
    return np.where(in_control, errors - errors[in_control].mean(), 0.0) if in_control.any() else np.zeros(errors.size)


def audit_loop(record: Record) -> Audited:
    """Judge one record by itself. One that cannot be read or analysed is `unknown`, with the reason."""
    bare = dataclasses.replace(record, pv=None, op=None, sp=None, mode=None)
    if record.error:
        return Audited(bare, Finding("unknown", record.error, "Correct the export."))
    assert record.pv is not None
    readings = np.count_nonzero(~np.isnan(record.pv))
    if readings < FEWEST_SAMPLES:
        return Audited(bare, Finding("unknown", f"It has only {readings} readings.", "Audit a longer record."))
    try:
        read = ReadRecord.of(record)
        measures = measure(record, read)
    except (ArithmeticError, ValueError, np.linalg.LinAlgError) as error:
        reason = f"It could not be analysed: {error}"
        return Audited(dataclasses.replace(bare, error=reason), Finding("unknown", reason, "Look at its trend."))

    finding = judge(measures)
    errors = _control_errors(read)
    audited = Audited(bare, finding, measures, _lines(read, errors, finding, record.time.dt))
    audited.output_moves = spaced_moves(read.inputs.filled)
    if read.loop.setpoint is not None:
        audited.setpoint_moves = spaced_moves(read.loop.setpoint)
    if oscillation := measures.analysis.oscillation:
        audited.signature = signature(errors, oscillation.period)
    if finding.needs_tuning:
        audited.finding = dataclasses.replace(
            finding, action=f"{finding.action} {step_test_action(record, read)}".strip()
        )
        if read.loop.setpoint_moves().any() or read.loop.manual_moves(read.inputs.filled).any():
            audited.record = record
    return audited
