"""From what was measured of a loop to one finding, its evidence, and one action."""

from typing import Any, NamedTuple

from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY
from simkit.tools.audit.measures import INTEGRAL_TIMES, SAME_PERIOD, STEADY, Measured
from simkit.tools.identify.sentences import span, test_text

WORST_FIRST = ("stiction", "sensor", "oscillating", "saturated", "manual", "sluggish", "unknown", "good")
MOSTLY = 0.4  # of the time in manual: less is operators at their work
OFTEN = 0.2  # of the time at a limit, or frozen
MANY_WILD = 0.01  # of the readings
NOISY = 0.05  # of the valve's range, that noise moves it in a row; a tuned loop keeps under half of that
COMPRESSED = 3.0  # rows for each real sample, beyond which a record misleads (Thornhill, Choudhury and Shah, 2004)
STRONG = 0.4  # of the error's variance, that a cycle must have to be the chief trouble
LINGERING = 0.5  # of the error's mean square, that must not be noise for a loop to be called slow
DEAD_TIMES = 8.0  # a slow loop needs more than so many to remove an error, as well as INTEGRAL_TIMES
QUICK_ROWS = 12.0  # a loop that removes an error within these may have all the speed that its sampling allows
UNSEEN_SHARE, UNSEEN_ROWS = 0.1, 1.5  # of the integral time, and at most: a dead time that feedback may hide
SLOW_WITHOUT_INTEGRAL = 40.0  # dead times, where the integral time is far longer than that, or is not known


class Finding(NamedTuple):
    finding: str
    evidence: str
    action: str
    severity: float = 0.0  # among findings of its kind
    retune: bool = False


def cycle_text(cycle: dict[str, Any], time: TimeBase) -> str:
    return f"It cycles by ±{cycle['amplitude']:.2g}, with a period of {span(cycle['period'], time)}."


def _of_service(figures: dict[str, Any]) -> Finding | None:
    """What keeps the loop from being in control at all."""
    if figures["stuck_shut"]:
        evidence = "Nothing flows, although the controller opens the valve further and further."
        return Finding("stiction", evidence, "See whether the valve is stuck shut, or the line is blocked.", 1e9)
    if figures["shutdown"] > 1 - OFTEN:
        return Finding("unknown", "The plant was shut down.", "Audit a record from when it was running.")
    if figures["manual"] > MOSTLY:
        evidence = f"It was in manual, or its output stood still, for {figures['manual']:.0%} of the time."
        return Finding("manual", evidence, "Ask the operators why they keep it there.", figures["manual"])
    if figures["frozen"] > OFTEN and not figures["stiction"]:
        evidence = f"The reading was frozen for {figures['frozen']:.0%} of the time."
        return Finding("sensor", evidence, "Check the transmitter and its lines.", 1 + figures["frozen"])
    if figures["saturated"] > OFTEN and not figures["oscillation"]:
        evidence = f"The output was at a limit for {figures['saturated']:.0%} of the time."
        return Finding(
            "saturated",
            evidence,
            "Check the valve's size, and whether the set point can be reached.",
            figures["saturated"],
        )
    return None


def _of_sensor(figures: dict[str, Any]) -> Finding | None:
    if figures["wild"] > MANY_WILD:
        evidence = f"{figures['wild']:.0%} of the readings are wild."
        return Finding("sensor", evidence, "Check the transmitter and its wiring.", figures["wild"])
    if figures["compression"] > COMPRESSED:
        evidence = f"Only one reading in {figures['compression']:.0f} is a real sample."
        return Finding("sensor", evidence, "Narrow the historian's compression for this tag, and audit it again.")
    if figures.get("noise_at_valve", 0) > NOISY and not figures["oscillation"]:
        evidence = f"Noise moves the valve by {figures['noise_at_valve']:.0%} of its range in a row."
        return Finding("sensor", evidence, "Check the sensor, or filter its reading.", figures["noise_at_valve"])
    return None


def _of_cycle(measured: Measured, time: TimeBase) -> Finding | None:
    """A loop near instability rings when it is stirred, and so drifts out of step with itself."""
    if not measured.cycle or (measured.cycle.share < STRONG and measured.cycle.steadiness < STEADY):
        return None
    cycle, size = measured.figures["oscillation"], float(measured.inputs[measured.span].std() / measured.range)
    limited = measured.inputs.max() - measured.inputs.min() > 0.95 * measured.range
    is_daily = time.timed and abs(cycle["period"] / DAY - 1) < SAME_PERIOD
    driven = (measured.cycle.steadiness > STEADY and not limited) or is_daily
    cycle["cause"] = "setpoint" if cycle["in_setpoint"] else "upstream" if driven else "tuning"
    reasons = {
        "setpoint": ("So does its set point.", "Look at the loop that gives it its set point."),
        "upstream": (
            "The cycle keeps steady time, and the valve shows no friction.",
            "Look upstream. If the cycle stops when this loop is in manual, halve its gain instead.",
        ),
        "tuning": (
            "It rings as a loop near instability does.",
            "Halve the gain, or on a level lengthen the integral time.",
        ),
    }
    why, action = reasons[cycle["cause"]]
    return Finding("oscillating", f"{cycle_text(cycle, time)} {why}", action, size, cycle["cause"] == "tuning")


def _is_sluggish(measured: Measured) -> bool:
    figures, dt = measured.figures, measured.record.dt
    integral_time = (figures["controller"] or {}).get("integral_time") or float("inf")
    delay = dt + max(measured.dead_time * dt, min(UNSEEN_SHARE * integral_time, UNSEEN_ROWS * dt))
    slow = min(max(INTEGRAL_TIMES * integral_time, DEAD_TIMES * delay), SLOW_WITHOUT_INTEGRAL * delay)
    return bool(measured.lasting_share > LINGERING and figures["recovery_time"] > max(slow, QUICK_ROWS * dt))


def judged(measured: Measured, time: TimeBase) -> Finding:
    figures = measured.figures
    if found := _of_service(figures):
        return found
    if (valve := figures["stiction"]) and not (measured.interpolated and figures["compression"] > COMPRESSED):
        evidence = f"The output must turn back by {valve['band']:.2g} before the valve moves."
        if figures["oscillation"]:
            figures["oscillation"]["cause"], evidence = (
                "valve",
                f"{evidence} {cycle_text(figures['oscillation'], time)}",
            )
        return Finding(
            "stiction", evidence, "Repair the valve. Tuning will not cure it.", valve["band"] / measured.range
        )
    if found := _of_cycle(measured, time) or _of_sensor(figures):
        return found
    if figures["error_rms"] is None:
        return Finding("unknown", "It has too few rows on end in automatic.", "Audit a longer record.")
    if figures["recovery_time"] is None:
        evidence = "It shows no cycle and no friction. Without a set point, its speed cannot be judged."
        return Finding("unknown", evidence, "Export its set point too.")
    if _is_sluggish(measured):
        evidence = f"An error takes {span(figures['recovery_time'], time)} to fall by two thirds."
        return Finding("sluggish", evidence, "", 1 - figures["harris_index"], retune=True)
    return Finding(
        "good",
        f"It keeps within {figures['error_rms']:.2g} of its set point, as an RMS.",
        "Leave it alone.",
        1 - figures["harris_index"],
    )


def test_action(measured: Measured, time: TimeBase) -> str:
    return (
        f"Run a step test, and give its log to simkit identify. {test_text('the output', measured.step_test(), time)}"
    )
