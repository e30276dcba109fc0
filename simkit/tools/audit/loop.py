"""The audit of one loop, which runs on a worker."""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, argument
from simkit.core.config.timebase import TimeBase
from simkit.methods.thinning import thinned
from simkit.signals.oscillation import power_spectrum
from simkit.tools.audit.findings import Finding, judged, test_action
from simkit.tools.audit.groups import Signature, signature
from simkit.tools.audit.measures import FEWEST_ROWS, Measured, Record
from simkit.tools.audit.stiction import liveliest
from simkit.tools.identify.forms import USUAL_FORMS
from simkit.tools.identify.handover import Handover, handed_over
from simkit.tools.identify.identified_log import Columns, IdentifiedLog, ReadLog
from simkit.tools.identify.scales import Scales, check_span, output_scale
from simkit.tools.identify.sentences import pid_text, typed_text

TREND_POINTS, SCATTER_POINTS, SPECTRUM_POINTS = 360, 300, 90
CYCLES_SHOWN = 8  # in the plot of the output against the measurement
IDENTIFIED_ROWS = 4000


class Audited(NamedTuple):
    entry: dict[str, Any]
    lines: dict[str, Floats] = {}  # each is (2, points)
    source: Any = None
    signature: Signature | None = None
    retunable: Record | None = None  # its record, if that may tell better settings


def _lines(measured: Measured) -> dict[str, Floats]:
    signals, lines = {"measurement": measured.output, "set point": measured.setpoint, "output": measured.inputs}, {}
    for name, values in signals.items():
        if values is not None:
            kept = thinned(values, -(-2 * values.size // TREND_POINTS))
            lines[name] = np.array([kept * measured.record.dt, values[kept]])
    rows = round(CYCLES_SHOWN * measured.cycle.period) if measured.cycle else 2 * SCATTER_POINTS
    shown = liveliest(measured.inputs, rows)
    lines["scatter"] = np.array([measured.inputs, measured.output])[:, shown][:, :: -(-rows // SCATTER_POINTS)]
    if measured.errors.size >= FEWEST_ROWS:
        frequencies, power = power_spectrum(measured.errors)
        edges = np.unique(np.geomspace(2, power.size - 1, SPECTRUM_POINTS).astype(int))
        periods = measured.record.dt / frequencies[(edges + np.append(edges[1:], power.size) - 1) // 2]
        lines["spectrum"] = np.array(
            [periods, np.add.reduceat(power, edges) / np.diff(edges, append=power.size) * edges]
        )
    return {name: line.astype(np.float32) if np.abs(line).max() < 1e30 else line for name, line in lines.items()}


def _entry(record: Record, found: Finding, **more: Any) -> dict[str, Any]:
    told = {key: getattr(found, key) for key in ("finding", "evidence", "action", "severity")}
    return {"file": record.file, "tag": record.tag, **told, **more}


def time_of(entry: dict[str, Any]) -> TimeBase:
    """That in which a loop's figures are given."""
    return TimeBase(entry["dt"], timed=entry["timed"])


def audit_loop(record: Record) -> Audited:
    if record.error:
        return Audited(_entry(record, Finding("unknown", record.error, "Correct the export."), error=record.error))
    assert record.pv is not None
    if (rows := np.count_nonzero(~np.isnan(record.pv))) < FEWEST_ROWS:
        return Audited(_entry(record, Finding("unknown", f"It has only {rows} readings.", "Audit a longer record.")))
    try:
        measured, time = Measured(record), TimeBase(record.dt, timed=record.timed)
        found = judged(measured, time)
    except (ArithmeticError, ValueError, np.linalg.LinAlgError) as error:
        reason = f"It could not be analysed: {error}"
        return Audited(_entry(record, Finding("unknown", reason, "Look at its trend."), error=reason))
    if found.retune:
        found = found._replace(action=f"{found.action} {test_action(measured, time)}".strip())
    cycle, moved = (
        measured.cycle,
        (measured.setpoint is not None and np.ptp(measured.setpoint) > 0) or measured.figures["manual"] > 0,
    )
    mark = cycle and signature(measured.errors, measured.span.start, measured.output.size, cycle.period)
    return Audited(
        _entry(record, found, dt=record.dt, timed=record.timed, **measured.figures),
        _lines(measured),
        record.source,
        mark or None,
        record if found.retune and moved else None,
    )


def retuned(record: Record, asked: Handover) -> dict[str, Any]:
    """What is added to a loop's entry, if its record tells the plant well enough for new settings."""
    assert record.pv is not None and record.op is not None
    span = liveliest(
        np.nan_to_num(record.op if record.sp is None else record.sp - np.nanmean(record.sp)), IDENTIFIED_ROWS
    )
    named = [
        {} if own is None else {name: own[span]}
        for name, own in zip("yuyu", (record.pv, record.op, record.sp, record.mode))
    ]
    scales = Scales(record.timed)
    lacking = ""
    try:
        check_span(record.span, "the measurement", record.pv)
        output_range = output_scale(record.output_range, record.stated_range, "the output", record.op)
        scales = Scales(record.timed, record.span, output_range)
        asked.check(scales, has_limits=bool(record.limits))
    except InputError as error:
        lacking = f" {error}" if asked.system else ""
        if asked.system and asked.system.in_percent and record.timed and not record.span:
            lacking = f" For {asked.system.title}, give this loop's `span` in {argument('loops')}."
        asked = asked._replace(system=None)
    try:
        log = ReadLog(Columns(record.dt, *named, {"u": record.limits} if record.limits else {}))  # type: ignore[call-arg, arg-type]
        found = handed_over(IdentifiedLog(log, USUAL_FORMS), asked, scales, choices=False)
    except (ArithmeticError, ValueError, np.linalg.LinAlgError):
        return {}
    if "pi" not in found.get("tuning", {}):
        return {}
    if typed := found.get("settings", {}).get("pi"):
        action = f"Retune it, in {found['system']['title']}, to {typed_text(typed)}. {found['system']['setup']}"
    else:
        action = (
            f"Retune it to {pid_text(found['tuning']['pi'], TimeBase(record.dt, timed=record.timed))}, in the ISA form "
            f"and the signals' own units.{lacking}"
        )
    return {key: found[key] for key in ("tuning", "settings", "system") if key in found} | {"action": action}
