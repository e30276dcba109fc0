"""From what was measured of a loop to one finding, its evidence, since when it has held, and one action."""

from dataclasses import dataclass

from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, HOUR
from simkit.tools.audit.measures import Measures, Spell
from simkit.tools.loops.cycles import Cycle

WORST_FIRST = ("stiction", "sensor", "oscillating", "saturated", "manual", "sluggish", "unknown", "good")
MOSTLY = 0.4  # of the time in manual: less is operators at their work, unless it is still going on
OFTEN = 0.2  # of the time at a limit, or in a spell in manual that has not ended
BLIND = 0.05  # of the time with a frozen reading. An hour on end is too long in any record.
MANY_WILD = 0.01  # of the readings
NOISY = 0.05  # of the valve's range, that noise moves it in a row; a tuned loop keeps under half of that
DAILY = 0.1  # of a day: a period that is so near to one comes from the weather or the shifts
HIDES_FRICTION = 9.0  # rows: in a quicker cycle, the log cannot time the slips of a valve
CYCLES_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    """What is chiefly the matter with a loop."""

    kind: str  # one of WORST_FIRST
    evidence: str
    action: str
    severity: float = 0.0  # among findings of its kind
    rows: slice | None = None  # in which it holds
    shown: slice | None = None  # the rows that show it best
    cause: str | None = None  # of its cycle: valve, tuning, upstream, setpoint or slave
    source: str | None = None  # the tag of the loop to look at instead

    @property
    def needs_tuning(self) -> bool:
        """Whether new settings are the cure."""
        return self.source is None and (self.kind == "sluggish" or self.cause == "tuning")


def duration_text(rows: float, time: TimeBase) -> str:
    """Return a number of rows as a time, in the log's own unit if that is not known."""
    if time.timed or time.dt == 1:
        return time.duration_text(float(f"{rows * time.dt:.3g}") / time.dt)
    return f"{rows * time.dt:.3g}"


def cycle_text(cycle: Cycle, time: TimeBase) -> str:
    """Return a sentence with a cycle's size and period."""
    period = duration_text(cycle.oscillation.period, time)
    return f"It cycles by ±{cycle.oscillation.amplitude:.2g}, with a period of {period}."


def when_text(finding: Finding, measures: Measures) -> str:
    """Return a sentence that says when a finding began and ended, or nothing if it holds throughout the record."""
    rows = finding.rows
    if rows is None or rows == slice(0, measures.size):
        return ""
    start = measures.time.moment_text(rows.start)
    if rows.stop == measures.size:
        return f"It has been so since about {start}."
    return f"It was so from about {start} to {measures.time.moment_text(rows.stop)}."


def _around(rows: slice, size: int) -> slice:
    """Return a spell with some rows on each side."""
    margin = (rows.stop - rows.start) // 4
    return slice(max(rows.start - margin, 0), min(rows.stop + margin, size))


def _few_cycles(rows: slice, cycle: Cycle | None) -> slice:
    """Return the last few periods of a window."""
    if cycle is None:
        return rows
    return slice(max(rows.start, rows.stop - round(CYCLES_SHOWN * cycle.oscillation.period)), rows.stop)


def _of_spell(kind: str, evidence: str, action: str, spell: Spell, measures: Measures) -> Finding:
    return Finding(kind, evidence, action, spell.share, spell.rows, _around(spell.rows, measures.size))


def _shut_valve(measures: Measures) -> Finding | None:
    if measures.shut_rows is None:
        return None
    evidence = "Nothing flows, although the controller opens the valve further and further."
    action = "See whether the valve is stuck shut, or the line is blocked."
    return Finding("stiction", evidence, action, severity=1e9, rows=measures.shut_rows)


def _shut_down(measures: Measures) -> Finding | None:
    if measures.shutdown <= 1 - OFTEN:
        return None
    return Finding("unknown", "The plant was shut down.", "Audit a record from when it was running.")


def _sticking(measures: Measures) -> Finding | None:
    stiction = measures.analysis.stiction
    if stiction is None:
        return None
    cycle = measures.analysis.cycle
    evidence = f"The output must turn back by {stiction.friction.band:.2g} before the valve moves."
    return Finding(
        kind="stiction",
        evidence=f"{evidence} {cycle_text(cycle, measures.time)}" if cycle else evidence,
        action="Repair the valve. Tuning will not cure it.",
        severity=stiction.friction.band / measures.output_scale,
        rows=stiction.rows,
        shown=_few_cycles(stiction.clearest, cycle),
        cause="valve",
    )


def _frozen(measures: Measures) -> Finding | None:
    frozen = measures.frozen
    is_long = measures.time.timed and frozen.length * measures.time.dt > HOUR
    if frozen.share <= BLIND and not is_long:
        return None
    evidence = f"The reading was frozen for {duration_text(frozen.length, measures.time)}, while the controller acted."
    return _of_spell("sensor", evidence, "Check the transmitter and its lines.", frozen, measures)


def _in_manual(measures: Measures) -> Finding | None:
    manual = measures.manual
    goes_on = manual.rows.stop == measures.size and manual.length > OFTEN * measures.size
    if manual.share <= MOSTLY and not goes_on:
        return None
    evidence = f"It was in manual, or its output did not answer its error, for {manual.share:.0%} of the time."
    return _of_spell("manual", evidence, "Ask the operators why they keep it there.", manual, measures)


def _saturated(measures: Measures) -> Finding | None:
    cycle = measures.analysis.cycle
    if measures.saturated.share <= OFTEN or (cycle and cycle.reaches_limit):
        return None
    evidence = f"The output was at a limit for {measures.saturated.share:.0%} of the time."
    action = "Check the valve's size, and whether the set point can be reached."
    return _of_spell("saturated", evidence, action, measures.saturated, measures)


def _cycling(measures: Measures) -> Finding | None:
    cycle = measures.analysis.cycle
    if cycle is None:
        return None
    is_daily = measures.time.timed and abs(cycle.oscillation.period * measures.time.dt / DAY - 1) < DAILY
    if cycle.in_setpoint:
        cause = "setpoint"
        reason = "So does its set point."
        action = "Look at the loop that gives it its set point."
    elif cycle.is_driven or is_daily:
        cause = "upstream"
        reason = "The cycle keeps steady time."
        action = "Look upstream. If the cycle stops when this loop is in manual, halve its gain instead."
    else:
        cause = "tuning"
        reason = "It rings as a loop near instability does."
        action = "Halve the gain, or on a level lengthen the integral time."
    if cycle.oscillation.period < HIDES_FRICTION and not cycle.in_setpoint:
        reason += " The log is too slow to show whether the valve sticks in so quick a cycle."
        action = f"Log it faster to rule out the valve. If that is free: {action[0].lower()}{action[1:]}"
    return Finding(
        kind="oscillating",
        evidence=f"{cycle_text(cycle, measures.time)} {reason}",
        action=action,
        severity=measures.output_sd / measures.output_scale,
        rows=cycle.rows,
        shown=_few_cycles(cycle.clearest, cycle),
        cause=cause,
    )


def _bad_readings(measures: Measures) -> Finding | None:
    if measures.wild > MANY_WILD:
        evidence = f"{measures.wild:.0%} of the readings are wild."
        return Finding("sensor", evidence, "Check the transmitter and its wiring.", measures.wild)
    if measures.analysis.is_overcompressed:
        evidence = f"Only one reading in {measures.compression:.0f} is a real sample, and the rest are straight lines."
        return Finding("sensor", evidence, "Narrow the historian's compression for this tag, and audit it again.")
    if measures.noise_at_valve and measures.noise_at_valve > NOISY:
        evidence = f"Noise moves the valve by {measures.noise_at_valve:.0%} of its range in a row."
        return Finding("sensor", evidence, "Check the sensor, or filter its reading.", measures.noise_at_valve)
    return None


def _by_speed(measures: Measures) -> Finding:
    """The finding of a loop that has no other fault."""
    performance = measures.analysis.performance
    if measures.error_rms is not None and not measures.has_setpoint:
        evidence = "It shows no cycle and no friction. Without a set point, its speed cannot be judged."
        return Finding("unknown", evidence, "Export its set point too.")
    if measures.error_rms is None or performance is None:
        return Finding("unknown", "It has too few rows on end in automatic.", "Audit a longer record.")
    severity = 1 - performance.harris_index
    rows = performance.lingering_rows
    if rows and (performance.is_sluggish or (performance.could_be_quicker and not measures.may_float)):
        evidence = f"An error takes {duration_text(performance.recovery_time, measures.time)} to fall by two thirds."
        shown = slice(max(rows.start, rows.stop - round(30 * performance.recovery_time)), rows.stop)
        return Finding("sluggish", evidence, "Retune it.", severity, rows, shown)
    if measures.has_offset and not measures.may_float:
        evidence = f"It stays about {measures.error_rms:.2g} away from its set point."
        return Finding(
            "sluggish", evidence, "Give it integral action, or check that the set point is in use.", severity
        )
    evidence = f"It keeps within {measures.error_rms:.2g} of its set point, as an RMS."
    if rows and measures.controller is None:
        evidence = "Its error lingers, but its output moves too little to show the controller's settings."
        return Finding("unknown", evidence, "Export its output with more digits, and audit it again.")
    if rows and measures.controller and not measures.controller.reset:
        return Finding(
            "good", f"{evidence} It shows no integral action.", "Leave it, if it is meant to float.", severity
        )
    return Finding("good", evidence, "Leave it alone.", severity)


def judge(measures: Measures) -> Finding:
    """Return a loop's chief finding. A fault that would cause another's symptoms comes before that one."""
    for rule in (_shut_valve, _shut_down, _in_manual, _frozen, _saturated, _sticking, _cycling, _bad_readings):
        if finding := rule(measures):
            return finding
    return _by_speed(measures)
