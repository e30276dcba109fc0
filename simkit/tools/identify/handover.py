"""Settings to type in: a choice of speeds, averaging for a level, and the form of the system that will run them."""

from typing import Any, NamedTuple

import numpy as np

from simkit.agents.controllers.design.systems import System, system_named, tuned_for, typed_in
from simkit.core.config.errors import InputError, argument
from simkit.tools.identify.contest import tunings
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.stretches import PERCENT

SPEEDS = {"calm": 0.5, "normal": 1.0, "quick": 5 / 3}  # factors on how far the peak sensitivity exceeds 1
UPSET = 0.1  # of the input's range: the step of flow that an averaging level is tuned for
Range = tuple[float, float]


class Handover(NamedTuple):
    """What the user has asked for."""

    max_sensitivity: float = 1.6
    system: System | None = None
    scan: float | None = None
    averaging: float | None = None

    @classmethod
    def of(
        cls, max_sensitivity: float, dcs: str | None, scan: float | None, averaging: float | None = None
    ) -> "Handover":
        if not 1.05 < max_sensitivity <= 10:
            raise InputError(
                f"{argument('max_sensitivity')} is {max_sensitivity}; give a number above 1.05, such as 1.4 or 2."
            )
        for option, value in ((argument("scan"), scan), (argument("averaging"), averaging)):
            if value is not None and not 0 < value < 1e100:
                raise InputError(f"{option} is {value}; it must be above 0.")
        if scan and not dcs:
            raise InputError(
                f"{argument('scan')} is for the system that {argument('dcs')} names; give that too, such as standard."
            )
        return cls(max_sensitivity, system_named(dcs) if dcs else None, scan, averaging)

    def check_ranges(self, span: Range | None, limits: Range | None, inputs: Any) -> None:
        system = self.system
        if system and system.in_percent and not span:
            raise InputError(
                f"{system.title} works in per cent of span; give the measurement's with {argument('span')} LOW,HIGH."
            )
        in_percent = np.nanmin(inputs) >= PERCENT[0] - 10 and 1 < np.nanmax(inputs) <= PERCENT[1] + 10
        if system and (system.in_percent or system.full_output) and not (limits or in_percent):
            raise InputError(
                f"{system.title} scales its output, which is not in per cent here; give {argument('limits')} LOW,HIGH."
            )


def _averaging(identified: IdentifiedLog, tight: dict[str, Any], leeway: float) -> dict[str, Any]:
    """The gentlest critically damped PI that keeps the level within its leeway. Its peak error is 2/e of a P's
    offset."""
    loop = identified.loops[0]
    if not (process := loop.plants.expected[0]).integrates:
        raise InputError(f"{argument('averaging')} is for a level, and {loop.output} settles by itself; leave it out.")
    upset = UPSET * float(np.ptp(identified.log.columns.limits.get(loop.input, PERCENT)))
    gain = float(np.copysign(min(2 * np.exp(-1) * upset / leeway, abs(tight["gain"])), tight["gain"]))
    integral_time = max(4 / (gain * process.figures["gain"]), tight["integral_time"])
    return {"gain": gain, "integral_time": integral_time, "derivative_time": 0.0, "input": loop.input, "upset": upset}


def _in_system(
    identified: IdentifiedLog,
    asked: Handover,
    tuning: dict[str, Any],
    bound: float,
    span: Range | None,
    fastest: bool = True,
) -> dict[str, Any] | None:
    """Without a scan time, they hold both at the system's usual one and at the log's step."""
    assert asked.system
    loop, dt = identified.loops[0], identified.model.dt
    scans = [asked.scan] if asked.scan else sorted({asked.system.scan or dt, max(dt, asked.system.scan or 0)})
    start = np.array([abs(tuning["gain"]), tuning["integral_time"], tuning["derivative_time"]])
    if found := tuned_for(asked.system, loop.plants, scans, start, bound, loop.noise_gain, fastest):
        limits = identified.log.columns.limits.get(loop.input, PERCENT)
        return typed_in(asked.system, found[0], tuning["gain"], span, limits) | {
            "max_sensitivity": found[1],
            "scan": max(scans),
        }
    return None


def handed_over(identified: IdentifiedLog, asked: Handover, span: Range | None, choices: bool = True) -> dict[str, Any]:
    """The parts of a summary. There are none where no setting can be trusted."""
    if not (tuning := tunings(identified, asked.max_sensitivity)):
        return {}
    found: dict[str, Any] = {"tuning": tuning}
    if len(identified.loops) > 1 or "pi" not in tuning:
        return found
    bounds = {name: 1 + (asked.max_sensitivity - 1) * factor for name, factor in SPEEDS.items() if choices}
    speeds = {
        name: tuning["pi"] if name == "normal" else tunings(identified, bound, ["pi"]).get("pi")
        for name, bound in bounds.items()
    }
    found["choices"] = {name: dict(own) for name, own in speeds.items() if own}
    if asked.averaging:
        found["choices"]["averaging"] = _averaging(identified, tuning["pi"], asked.averaging)
    if asked.system:
        typed = {form: _in_system(identified, asked, own, asked.max_sensitivity, span) for form, own in tuning.items()}
        found["settings"] = {form: own for form, own in typed.items() if own}
        found["system"] = {"title": asked.system.title, "setup": asked.system.setup}
        for name, own in found["choices"].items():
            bound = bounds.get(name, asked.max_sensitivity)
            own["settings"] = (
                typed["pi"] if name == "normal" else _in_system(identified, asked, own, bound, span, name in bounds)
            )
    return found
