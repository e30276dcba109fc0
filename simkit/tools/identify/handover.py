"""Settings to type in: a PI and a PID, a choice of speeds, and averaging for a level, in any system's form."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from simkit.agents.controllers.design.makers import Loop, System, system_named
from simkit.agents.controllers.design.pid import Design, detuned, in_three_forms, pid_feedback
from simkit.agents.controllers.design.robust_pid import Responses, loosened, robust_pid
from simkit.agents.controllers.design.systems import tuned_for
from simkit.core.config.errors import InputError, argument
from simkit.methods.margins import MARGINS, margins
from simkit.methods.pid_tuning import SPREAD
from simkit.studies.evaluation.score_sheet import named
from simkit.tools.identify.description import running_settings
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.plant import plant_context
from simkit.tools.identify.replay import margins_on, performance, replay_of
from simkit.tools.identify.scales import Scales, check_enough
from simkit.tools.identify.summary import (
    MultiloopTuning,
    Proposal,
    ReplayScore,
    SystemSetup,
    Tuning,
    TypedSettings,
    single_loop_tunings,
)

SPEEDS = {"calm": 0.5, "normal": 1.0, "quick": 5 / 3}  # factors on how far the peak sensitivity exceeds 1
UPSET = 0.1  # of the input's range: the step of flow that an averaging level is tuned for
WORTHWHILE = 0.9  # of the present settings' cost: a smaller gain is not worth retuning a loop for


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
        """Check the options, and look up the control system."""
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

    def bound(self, speed: str) -> float:
        """Return the bound on the peak sensitivity at one of the `SPEEDS`."""
        return 1 + (self.max_sensitivity - 1) * SPEEDS.get(speed, 1.0)


def _design(identified: IdentifiedLog, responses: Sequence[Responses], bound: float, form: str) -> Design | None:
    """Return a PI or a PID for each loop by itself, if any keeps the bound on all that the log leaves open."""
    loops = identified.loops
    spread = SPREAD if form == "pid" else 0.0
    rows = [robust_pid(response, bound, loop.noise_gain, spread) for response, loop in zip(responses, loops)]
    if any(row is None for row in rows):
        return None
    return Design(list(range(len(loops))), *np.transpose(np.array(rows)))


def _tuning(identified: IdentifiedLog, responses: Sequence[Responses], bound: float, form: str) -> Tuning | None:
    """Return the settings of a lone loop, with their margins."""
    design = _design(identified, responses, bound, form)
    if design is None:
        return None
    loop = identified.loops[0]
    dt = identified.model.dt
    tuning = cast(Tuning, in_three_forms(design, [loop.input], dt))  # it gives numbers for one loop
    tuning["margins"] = named(MARGINS, margins_on(loop.plants.expected[0], tuning, dt).values())
    return tuning


def _multiloop_tuning(
    identified: IdentifiedLog, responses: Sequence[Responses], bound: float, form: str
) -> MultiloopTuning | None:
    """Return the settings of several loops, detuned until they keep the bound together."""
    design = _design(identified, responses, bound, form)
    if design is None:
        return None
    dt = identified.model.dt
    context = plant_context(identified.model)
    inputs = [context.moved.index(loop.input) for loop in identified.loops]
    try:
        design = detuned(design._replace(inputs=inputs), context, bound)
    except InputError:
        return None
    tuning = cast(MultiloopTuning, in_three_forms(design, context.moved, dt))  # it gives lists for several
    found = margins(context.loop_model, pid_feedback(design, len(context.moved)), dt)
    tuning["margins"] = named(MARGINS, found.values())
    return tuning


def _against_present(identified: IdentifiedLog, tuning: Mapping[str, Tuning], bound: float) -> Proposal:
    """Compare the running settings with the proposed ones, on the log's own set point and disturbance."""
    loop = identified.loops[0]
    dt = identified.model.dt
    running = running_settings(loop.running, dt) if loop.output in identified.log.in_service else None
    if running is None:
        return {}
    present_margins = margins_on(loop.plants.expected[0], running, dt)
    found = Proposal(present_margins=named(MARGINS, present_margins.values()), keep_present=False)
    replay = replay_of(identified)
    if replay is None or math.isinf(present_margins["max_sensitivity"]):
        return found
    present = performance(replay, running)
    proposed = {form: performance(replay, settings) for form, settings in tuning.items()}
    found["replay"] = {
        name: ReplayScore(rms_error=result.rms_error, valve_travel=result.valve_travel)
        for name, result in ({"running": present} | proposed).items()
    }
    usual_travel = present.valve_travel or math.inf
    least_cost = min(result.cost(usual_travel) for result in proposed.values())
    is_robust = present_margins["max_sensitivity"] <= loosened(bound)
    found["keep_present"] = is_robust and least_cost > WORTHWHILE * present.cost(usual_travel)
    return found


def _averaging(identified: IdentifiedLog, tight: Tuning, leeway: float, scales: Scales) -> Tuning:
    """Return the gentlest critically damped PI that keeps a level within its leeway.

    Its peak error is 2/e of a proportional controller's offset.
    """
    loop = identified.loops[0]
    process = loop.plants.expected[0]
    if not process.integrates:
        raise InputError(f"{argument('averaging')} is for a level, and {loop.output} settles by itself; leave it out.")
    upset = UPSET * float(np.ptp(identified.log.columns.limits.get(loop.input) or scales.output_range or ()))
    gain = math.copysign(min(2 / math.e * upset / leeway, abs(tight["gain"])), tight["gain"])
    integral_time = max(4 / (gain * process.figures["gain"]), tight["integral_time"] or 0.0)
    return Tuning(gain=gain, integral_time=integral_time, derivative_time=0.0, input=loop.input, upset=upset)


class _Translator:
    """Tunes one loop's settings again for a control system's own algorithm, and gives them in its fields."""

    def __init__(self, identified: IdentifiedLog, system: System, scan: float | None, scales: Scales) -> None:
        self.system = system
        self.loop = identified.loops[0]
        dt = identified.model.dt
        if scan:
            self.scans = [scan]
        else:  # settings must hold both at the system's usual period and at the log's step
            self.scans = sorted({system.scan, max(dt, system.scan)}) if system.scan else [dt]
        self.wiring = Loop(
            is_reverse=self.loop.plants.expected[0].figures["gain"] > 0,
            scan=max(self.scans),
            span=scales.span,
            output_range=scales.output_range,
            limits=identified.log.columns.limits.get(self.loop.input),
        )

    def typed(self, tuning: Tuning, bound: float, fastest: bool = True) -> TypedSettings | None:
        start = np.array([abs(tuning["gain"]), tuning["integral_time"], tuning["derivative_time"]])
        found = tuned_for(self.system, self.loop.plants, self.scans, start, bound, self.loop.noise_gain, fastest)
        if found is None:
            return None
        (gain, integral_time, derivative_time), peak = found
        return TypedSettings(
            action="reverse" if self.wiring.is_reverse else "direct",
            values=self.system.typed_in(gain, integral_time, derivative_time, self.wiring),
            max_sensitivity=peak,
            scan=self.wiring.scan,
        )

    def translated(self, tuning: Mapping[str, Tuning], choices: Mapping[str, Tuning], asked: Handover) -> Proposal:
        """Return the summary's `settings` and `system`. Each of the `choices` gets its own `settings`."""
        title = self.system.title
        if self.system.heats_only and not self.wiring.is_reverse:
            reason = f"{title}'s PID only heats, and this input lowers its output, so it gets no settings."
            return Proposal(settings={}, system=SystemSetup(title=title, fields={}, setup=reason))
        typed = {form: self.typed(settings, asked.max_sensitivity) for form, settings in tuning.items()}
        for speed, choice in choices.items():
            is_normal = speed == "normal"
            choice["settings"] = typed["pi"] if is_normal else self.typed(choice, asked.bound(speed), speed in SPEEDS)
        settings = {form: found for form, found in typed.items() if found}
        fields = self.system.other_fields(self.wiring)
        listed = "; ".join(f"{name}: {value}" for name, value in fields.items())
        setup = f"Also set {listed}. {self.system.remark}".strip()
        if not settings:
            setup = f"No settings for {title} keep the bound at that scan."
        return Proposal(settings=settings, system=SystemSetup(title=title, fields=fields, setup=setup))


def handed_over(identified: IdentifiedLog, asked: Handover, scales: Scales, choices: bool = True) -> Proposal:
    """Return the parts of a summary that hold settings. There are none where no setting can be trusted.

    Parameters
    ----------
    identified
        The log, its model and its loops.
    asked
        The bound on the peak sensitivity, and any control system.
    scales
        Those that the control system works in.
    choices
        Whether a calm and a quick PI are tuned too.

    Returns
    -------
    Proposal
        `tuning` and, for one loop, `choices`. Beside a running controller it has `keep_present`, which is true where
        the proposed settings would do no better. For a control system it has `settings` and `system`.
    """
    # Integral action on a double integrator is only conditionally stable: it fails when the valve saturates.
    if not identified.loops or any(loop.plants.expected[0].integrators > 1 for loop in identified.loops):
        return {}
    responses = [Responses.of(loop.plants, identified.model.dt) for loop in identified.loops]
    tune = _tuning if len(identified.loops) == 1 else _multiloop_tuning
    found = Proposal(tuning={})
    for form in ("pi", "pid"):
        if proposed := tune(identified, responses, asked.max_sensitivity, form):
            found["tuning"][form] = proposed
    if not found["tuning"]:
        return {}
    if len(identified.loops) > 1:
        return found

    tuning = single_loop_tunings(found)
    found |= _against_present(identified, tuning, asked.max_sensitivity)
    if "pi" not in tuning:
        return found

    found["choices"] = {}
    for speed in SPEEDS if choices else ():
        settings = tuning["pi"] if speed == "normal" else _tuning(identified, responses, asked.bound(speed), "pi")
        if settings:
            found["choices"][speed] = settings.copy()
    if asked.averaging:
        found["choices"]["averaging"] = _averaging(identified, tuning["pi"], asked.averaging, scales)
    if asked.system:
        found |= _Translator(identified, asked.system, asked.scan, scales).translated(tuning, found["choices"], asked)
    return found
