"""The content of an identification's summary.json, from which its sentences and its report are written.

Sizes are in the signals' own units. Times are in seconds, or in the log's own unit if that is not known.
"""

from collections.abc import Iterator
from typing import Literal, NotRequired, TypedDict, TypeGuard

from simkit.reports.summaries import LogProvenance, ToolSummary
from simkit.tools.identify.grading import Interval, WindowGain
from simkit.tools.identify.step_tests import StepTest

Margins = dict[str, float | None]  # by the names in `methods.margins.MARGINS`; None is infinite


class PathFigures(TypedDict):
    """The response of one output to one input. Which figures it has depends on its form."""

    gain: Interval  # at the operating point; an integrator's is a rate
    dead_time: Interval
    lag: NotRequired[Interval]  # the longest time constant
    second_lag: NotRequired[Interval]
    damping: NotRequired[Interval]  # the damping ratio of its least damped poles
    period: NotRequired[Interval]  # with which those ring
    lead: NotRequired[Interval]  # the time constant of its zero, which is negative for an inverse response


FigureKey = Literal["gain", "dead_time", "lag", "second_lag", "damping", "period", "lead"]
FIGURE_KEYS: tuple[FigureKey, ...] = ("gain", "dead_time", "lag", "second_lag", "damping", "period", "lead")


class LocalGain(TypedDict):
    """The gain of a curved path at one value of its input."""

    input: float
    gain: Interval


class DeterminedPath(PathFigures):
    """A path that the log tells."""

    determined: Literal[True]
    grade: str  # good, fair or poor
    integrating: bool
    integrators: int
    faster_than_log: bool  # its lag is too short for the log to resolve
    windows: list[WindowGain]
    gain_by_input: NotRequired[list[LocalGain]]


class UndeterminedPath(TypedDict):
    """A path that the log does not tell, with the test that would."""

    determined: Literal[False]
    grade: str
    reason: str
    test: StepTest


PathSummary = DeterminedPath | UndeterminedPath


class Span(TypedDict):
    """A range of the log's ticks, without `stop`."""

    start: int
    stop: int


class Stretch(Span):
    """A run of rows in which one output's loop was in the same condition."""

    output: str
    kind: str  # such as automatic, manual or saturated
    used: bool  # whether any of it was fitted


class ModelSummary(TypedDict):
    """How well the model of one output fits."""

    structure: str
    grade: str
    free_run_error: float  # where the inputs move the output, over that of no model
    held_out_errors: dict[str, float]  # by structure
    noise_sd: float
    drift_sd: float  # in a tick
    feedback: bool  # whether a controller was holding the output
    fitted_spans: list[Span]


class InputLimits(TypedDict):
    """The clamp of one input."""

    low: float
    high: float
    given: bool  # by the user; otherwise it is the range that the log shows


class Cycle(TypedDict):
    """A steady oscillation of a loop."""

    period: float
    amplitude: float  # of a sine wave with the same power


class ValveFriction(TypedDict):
    """Of a valve that sticks, in its input's units."""

    stiction: float
    backlash: float
    band: float  # how far the command must turn back before the stem moves


class RealSamples(TypedDict):
    """Of an output whose rows were mostly filled in by a historian."""

    filling: str  # how the rows between them were filled
    count: int


class PidSettings(TypedDict):
    """In the ISA form, with the signs and the units of `pid`."""

    gain: float
    integral_time: float | None  # None without integral action
    derivative_time: float
    setpoint_weight: NotRequired[float]


class RunningSettings(PidSettings):
    """Those of the controller that was running, as the log shows them."""

    explained: float  # the share of the input's moves that they account for


class Feedback(TypedDict):
    """The loop that was holding one output."""

    input: str
    controller: RunningSettings | None
    setpoint_implied: bool  # no column was named, so the set point was inferred


class Description(TypedDict):
    """What the log showed. A dictionary is by output, unless it says otherwise."""

    paths: dict[str, dict[str, PathSummary]]  # by output, and then by input
    operating_point: dict[str, float]  # by signal
    limits: dict[str, InputLimits]  # by input
    models: dict[str, ModelSummary]
    controller: RunningSettings | None  # of the first output
    feedback: dict[str, Feedback]
    oscillation: dict[str, Cycle]
    valves: dict[str, ValveFriction]  # by input
    stretches: list[Stretch]
    real_samples: dict[str, RealSamples]


class TypedSettings(TypedDict):
    """What to type into a control system, in its own fields and units."""

    action: str  # direct or reverse
    values: dict[str, float]  # by field
    max_sensitivity: float
    scan: float  # the longest scan period, in seconds, for which they hold


class Tuning(PidSettings):
    """The settings that are proposed for one loop."""

    input: str
    # The parallel form, the proportional band and the margins. Settings for averaging have none of these.
    kp: NotRequired[float]
    ki: NotRequired[float]
    kd: NotRequired[float]
    proportional_band: NotRequired[float]
    margins: NotRequired[Margins]

    upset: NotRequired[float]  # for averaging, the step of flow that it is tuned for
    settings: NotRequired[TypedSettings | None]  # for one of the `choices`, if a control system was named


class MultiloopTuning(TypedDict):
    """The same for several loops. Each list has an entry for each loop, and the margins are of all together."""

    gain: list[float]
    integral_time: list[float | None]
    derivative_time: list[float]
    kp: list[float]
    ki: list[float]
    kd: list[float]
    proportional_band: list[float]
    input: list[str]
    margins: Margins


class ReplayScore(TypedDict):
    """How some settings do on the log's own set point and disturbance."""

    rms_error: float
    valve_travel: float


class SystemSetup(TypedDict):
    """What else must be set in the control system."""

    title: str
    fields: dict[str, str]
    setup: str  # the same in a sentence, or why there are no settings


class Proposal(TypedDict, total=False):
    """The proposed settings. It is empty where none can be trusted, and has only `tuning` for several loops."""

    tuning: dict[str, Tuning | MultiloopTuning]  # by form: pi and pid
    choices: dict[str, Tuning]  # a PI for each of calm, normal, quick and averaging

    # Beside a running controller.
    present_margins: Margins
    keep_present: bool  # the proposed settings would do no better
    replay: dict[str, ReplayScore]  # by form, and for `running`

    # For a control system.
    settings: dict[str, TypedSettings]  # by form
    system: SystemSetup


class StatedScales(TypedDict):
    """The low and the high end of the first output's and the first input's scales, where they are known."""

    span: list[float] | None
    output_range: list[float] | None


class IdentifySummary(ToolSummary, LogProvenance, Description, Proposal):
    """All of summary.json, for a black box."""

    scales: StatedScales


def determined_paths(description: Description) -> Iterator[tuple[str, str, DeterminedPath]]:
    """Yield the output, the input and the entry of each path that the log tells."""
    for output, paths in description["paths"].items():
        for name, path in paths.items():
            if path["determined"]:
                yield output, name, path


def _is_single_loop(tuning: Tuning | MultiloopTuning) -> TypeGuard[Tuning]:
    return isinstance(tuning["input"], str)


def single_loop_tunings(proposal: Proposal) -> dict[str, Tuning]:
    """Return the proposed settings by form, or none if they are for several loops."""
    return {form: tuning for form, tuning in proposal.get("tuning", {}).items() if _is_single_loop(tuning)}
