"""Settings to type in: a choice of speeds, averaging for a level, and the form of the system that will run them."""

from typing import Any, NamedTuple

import numpy as np

from simkit.agents.controllers.design.makers import Loop, System, system_named
from simkit.agents.controllers.design.systems import tuned_for
from simkit.core.config.errors import InputError, argument
from simkit.tools.identify.contest import tunings
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.scales import Scales, check_enough

SPEEDS = {"calm": 0.5, "normal": 1.0, "quick": 5 / 3}  # factors on how far the peak sensitivity exceeds 1
UPSET = 0.1  # of the input's range: the step of flow that an averaging level is tuned for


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

    def check(self, scales: Scales, has_limits: bool) -> None:
        """Refuse what would need a unit or a scale that is not known."""
        if self.system:
            check_enough(self.system, scales)
        if self.averaging and not (has_limits or scales.output_range):
            raise InputError(
                f"{argument('averaging')} is against a tenth of the valve's range, which the log does not state; give "
                f"it with {argument('output_range')}."
            )


def _averaging(identified: IdentifiedLog, tight: dict[str, Any], leeway: float, scales: Scales) -> dict[str, Any]:
    """The gentlest critically damped PI that keeps the level within its leeway. Its peak error is 2/e of a P's
    offset."""
    loop = identified.loops[0]
    if not (process := loop.plants.expected[0]).integrates:
        raise InputError(f"{argument('averaging')} is for a level, and {loop.output} settles by itself; leave it out.")
    upset = UPSET * float(np.ptp(identified.log.columns.limits.get(loop.input) or scales.output_range or ()))
    gain = float(np.copysign(min(2 * np.exp(-1) * upset / leeway, abs(tight["gain"])), tight["gain"]))
    integral_time = max(4 / (gain * process.figures["gain"]), tight["integral_time"])
    return {"gain": gain, "integral_time": integral_time, "derivative_time": 0.0, "input": loop.input, "upset": upset}


def _scans(system: System, asked: Handover, dt: float) -> list[float]:
    """Without a scan time, settings hold both at the system's usual one and at the log's step."""
    if asked.scan:
        return [asked.scan]
    return sorted({system.scan, max(dt, system.scan)}) if system.scan else [dt]


def _in_system(
    identified: IdentifiedLog,
    asked: Handover,
    tuning: dict[str, Any],
    bound: float,
    wiring: Loop,
    fastest: bool = True,
) -> dict[str, Any] | None:
    assert asked.system
    loop = identified.loops[0]
    scans = _scans(asked.system, asked, identified.model.dt)
    start = np.array([abs(tuning["gain"]), tuning["integral_time"], tuning["derivative_time"]])
    found = tuned_for(asked.system, loop.plants, scans, start, bound, loop.noise_gain, fastest)
    if found is None:
        return None
    (gain, integral, derivative), peak = found
    return {
        "action": "reverse" if wiring.is_reverse else "direct",
        "values": asked.system.typed_in(gain, integral, derivative, wiring),
        "max_sensitivity": peak,
        "scan": wiring.scan,
    }


def _described(system: System, wiring: Loop) -> dict[str, Any]:
    """With every other field that must be set."""
    fields = system.other_fields(wiring)
    listed = "; ".join(f"{name}: {value}" for name, value in fields.items())
    return {"title": system.title, "fields": fields, "setup": f"Also set {listed}. {system.remark}".strip()}


def handed_over(identified: IdentifiedLog, asked: Handover, scales: Scales, choices: bool = True) -> dict[str, Any]:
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
        found["choices"]["averaging"] = _averaging(identified, tuning["pi"], asked.averaging, scales)
    if asked.system is None:
        return found
    wiring = Loop(
        is_reverse=tuning["pi"]["gain"] > 0,
        scan=max(_scans(asked.system, asked, identified.model.dt)),
        span=scales.span,
        output_range=scales.output_range,
        limits=identified.log.columns.limits.get(identified.loops[0].input),
    )
    if asked.system.heats_only and not wiring.is_reverse:
        reason = f"{asked.system.title}'s PID only heats, and this input lowers its output, so it gets no settings."
        return found | {"settings": {}, "system": {"title": asked.system.title, "fields": {}, "setup": reason}}
    typed = {form: _in_system(identified, asked, pid, asked.max_sensitivity, wiring) for form, pid in tuning.items()}
    found["settings"] = {form: settings for form, settings in typed.items() if settings}
    found["system"] = _described(asked.system, wiring)
    if not found["settings"]:
        found["system"]["setup"] = f"No settings for {asked.system.title} keep the bound at that scan."
    for name, choice in found["choices"].items():
        bound = bounds.get(name, asked.max_sensitivity)
        if name == "normal":
            choice["settings"] = typed["pi"]
        else:
            choice["settings"] = _in_system(identified, asked, choice, bound, wiring, fastest=name in bounds)
    return found
