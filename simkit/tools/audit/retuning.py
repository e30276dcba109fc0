"""What to do about a loop that needs tuning: new settings if its record tells the plant, and otherwise a step test."""

import numpy as np

from simkit.core.config.errors import InputError, argument
from simkit.core.config.timebase import TimeBase
from simkit.tools.audit.measures import ReadRecord, Record
from simkit.tools.audit.summary import Retuning
from simkit.tools.identify.forms import USUAL_FORMS
from simkit.tools.identify.handover import Handover, handed_over
from simkit.tools.identify.identified_log import Columns, IdentifiedLog, ReadLog
from simkit.tools.identify.scales import Scales, check_span, output_scale
from simkit.tools.identify.sentences import pid_text, test_text, typed_text
from simkit.tools.identify.step_tests import step_test
from simkit.tools.identify.summary import single_loop_tunings


def _durations(record: Record) -> TimeBase:
    return TimeBase(record.time.dt, timed=record.time.timed)


def step_test_action(record: Record, read: ReadRecord) -> str:
    """Return the advice to run a step test, with its size and its length."""
    test = step_test(read.inputs.filled, read.output.filled, read.loop, record.limits, 0.0, record.time.dt)
    return f"Run a step test, and give its log to simkit identify. {test_text('the output', test, _durations(record))}"


def _scales(record: Record, asked: Handover) -> tuple[Scales, str | None]:
    """Return a loop's scales. If one that the control system needs is lacking, the second value says what to give."""
    assert record.pv is not None and record.op is not None
    scales = Scales(record.time.timed)
    try:
        check_span(record.span, "the measurement", record.pv)
        output_range = output_scale(record.output_range, record.stated_range, "the output", record.op)
        scales = Scales(record.time.timed, record.span, output_range)
        asked.check(scales, has_limits=bool(record.limits))
    except InputError as error:
        if asked.system and asked.system.in_percent and record.time.timed and not record.span:
            return scales, f"For {asked.system.title}, give this loop's `span` in {argument('loops')}."
        return scales, str(error) if asked.system else ""
    return scales, None


def retuned(record: Record, asked: Handover) -> Retuning | None:
    """Return what is added to a loop's entry, if its record tells the plant well enough."""
    assert record.pv is not None and record.op is not None
    scales, lacking = _scales(record, asked)
    if lacking is not None:
        asked = asked._replace(system=None)
    columns = Columns(
        dt=record.time.dt,
        outputs={"y": record.pv},
        inputs={"u": record.op},
        setpoints={} if record.sp is None else {"y": record.sp},
        modes={} if record.mode is None else {"u": record.mode},
        limits={"u": record.limits} if record.limits else {},
    )
    try:
        found = handed_over(IdentifiedLog(ReadLog(columns), USUAL_FORMS), asked, scales, choices=False)
    except (ArithmeticError, ValueError, np.linalg.LinAlgError):
        return None
    pi = single_loop_tunings(found).get("pi")
    if pi is None:
        return None
    if found.get("keep_present"):
        return {"action": "Keep the present settings: none that are safe do better. Look for what upsets the loop."}
    if typed := found.get("settings", {}).get("pi"):
        action = f"Retune it, in {found['system']['title']}, to {typed_text(typed)}. {found['system']['setup']}"
    else:
        settings = pid_text(pi, _durations(record))
        action = f"Retune it to {settings}, in the ISA form and the signals' own units. {lacking or ''}".strip()
    retuning = Retuning(action=action, tuning=single_loop_tunings(found))
    if "system" in found:
        retuning["settings"] = found["settings"]
        retuning["system"] = found["system"]
    return retuning
