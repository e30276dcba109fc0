"""Whether a path counts as determined, and how well it is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import Process
from simkit.tools.identify.evidence import Evidence

SIGNIFICANT = 4.0  # standard errors, which a search over dead times and lags seldom finds by chance
SIGNIFICANT_UNDER_FEEDBACK = 3.0  # fewer, since a loop that works shows that there is an effect, and its sign
PREDICTS = 0.95  # of the error of no model, that a free run may leave: it explains a tenth of the variance
WIDEST = 3.5  # the factor either way within which the response must be known
GOOD_WITHIN = 0.2  # of the gain and of the response, for a good grade
PROMINENT = 1.0  # no real plant is quite linear, so an effect that is one nth of the others' needs n moves
FEWEST_REVERSALS = 4  # of a sticky valve under feedback, whose slow ramps make friction look like dead time
UNSEEN_LAG = 0.05  # of its response time: a fit that is only fair may have missed a small lag
GOOD = "good"
FAIR = "fair"
POOR = "poor"


class Interval(TypedDict):
    """An estimate, and its 95% interval."""

    mean: float
    low: float
    high: float


class WindowGain(TypedDict):
    """What one window says of a path's gain. Its ends are ticks of the log."""

    start: int
    stop: int
    gain: Interval


@dataclass(frozen=True)
class Finding:
    """What the log tells of one path. Without a `reason` against it, the path is determined."""

    reason: str
    grade: str = POOR
    figures: dict[str, Interval] = field(default_factory=dict)
    faster_than_log: bool = False
    windows: Sequence[WindowGain] = ()
    possible: Sequence[Process] = ()  # what the log leaves open, beyond the draws
    draws: Sequence[Process] = ()


class Sampling(NamedTuple):
    """How a log was kept, in its own unit of time."""

    timing_error: float  # how far it may misplace the input's moves
    period: float  # between real samples of the output
    length: float


@dataclass(frozen=True)
class FittedPath:
    """One path in the log's own units, with all that it is judged by."""

    input_name: str
    best: Process
    draws: Sequence[Process]
    with_longest_dead_time: Process
    evidence: Evidence
    prediction_error: float  # of the whole model's free run, over that of no model
    controller_sign: float  # of the gain that it holds: NaN in open loop, and 0 if it is not known
    sampling: Sampling

    @property
    def under_feedback(self) -> bool:
        return not np.isnan(self.controller_sign)


def interval(best: float, drawn: Sequence[float] | Floats) -> Interval:
    """Return the central 95% of some draws, stretched to hold the best estimate."""
    low, high = np.quantile(drawn, [0.025, 0.975], method="weibull").tolist()
    return Interval(mean=float(best), low=min(low, float(best)), high=max(high, float(best)))


def relative_width(figure: Interval) -> float:
    """Return the distance to the further end of an interval, over the estimate."""
    return max(figure["high"] - figure["mean"], figure["mean"] - figure["low"]) / (abs(figure["mean"]) + 1e-300)


def _figures(path: FittedPath) -> dict[str, Interval]:
    alike = [drawn.figures for drawn in path.draws if drawn.integrators == path.best.integrators]
    figures = {}
    for key, value in path.best.figures.items():
        if key in ("damping", "period"):
            values = [drawn[key] for drawn in alike if key in drawn]
        else:  # a model without a lag or a lead has one of zero
            values = [drawn.get(key, 0.0) for drawn in alike]
        figures[key] = interval(value, values or [value])
    return figures


def _relative_response(path: FittedPath) -> Interval:
    """Return the draws' response over the best fit's, at the frequency where they agree best.

    A slow lag and an integrator agree at a high one, and lags that are too quick for the log at a low one.
    """
    s = 1j * np.geomspace(2 * np.pi / path.sampling.length, 1 / path.sampling.period, 12)

    def response(process: Process) -> np.ndarray:
        curve = process.curve
        mean_slope = np.ptp(curve.values) / np.ptp(curve.points) if curve else 1.0
        return np.asarray(mean_slope * np.sum([section.at(s) for section in process.sections], axis=0))

    ratios = np.array([response(drawn) for drawn in path.draws]) / (response(path.best) + 1e-300)
    intervals = [interval(1.0, at_frequency) for at_frequency in (np.abs(ratios) * np.sign(ratios.real)).T]
    return min(intervals, key=lambda ratio: ratio["high"] - ratio["low"])


def is_insignificant(path: FittedPath) -> str | None:
    """The windows' pooled estimate must differ from zero, with its error widened as far as they disagree."""
    estimates = path.evidence.estimates
    needed = SIGNIFICANT_UNDER_FEEDBACK if path.under_feedback else SIGNIFICANT
    if estimates.pooled > needed * estimates.pooled_error:
        return None
    if path.under_feedback:
        return f"Too little outside the loop moved {path.input_name}, against what the loads did."
    return "Its gain cannot be told from zero."


def does_not_predict(path: FittedPath) -> str | None:
    if path.prediction_error < PREDICTS:
        return None
    return "Where the input moves, the best fit's free run is no better than the mean."


def is_imprecise(path: FittedPath) -> str | None:
    """The plants that the log leaves open must agree on the sign, and roughly on the size."""
    gain = _figures(path)["gain"]
    response = _relative_response(path)
    if gain["low"] * gain["high"] > 0 and response["high"] < WIDEST**2 * response["low"]:
        return None
    return f"Its response is not known to within a factor of {WIDEST:g} either way."


def has_wrong_sign(path: FittedPath) -> str | None:
    if path.best.figures["gain"] * path.controller_sign < 0:
        return "The best fit is the controller's inverse, and no plant that it could hold."
    return None


def is_masked_by_friction(path: FittedPath) -> str | None:
    if path.under_feedback and path.evidence.reversals < FEWEST_REVERSALS:
        return "The valve turned back too seldom to tell the plant's dead time and gain from its play."
    return None


def is_masked_by_other_paths(path: FittedPath) -> str | None:
    if path.evidence.prominence < PROMINENT:
        return "Its effect is so small that a slight error in the other paths would explain it."
    return None


# Each returns the reason why a path is not determined, or None.
OBJECTIONS: list[Callable[[FittedPath], str | None]] = [
    is_insignificant,
    has_wrong_sign,
    is_masked_by_friction,
    does_not_predict,
    is_masked_by_other_paths,
    is_imprecise,
]


def _window_gains(path: FittedPath) -> list[WindowGain]:
    estimates = path.evidence.estimates
    gain = path.best.figures["gain"]
    gains = []
    for window, factor, error in zip(estimates.windows, estimates.factors.tolist(), estimates.standard_errors.tolist()):
        margin = 1.96 * error * abs(gain)
        estimate = Interval(mean=factor * gain, low=factor * gain - margin, high=factor * gain + margin)
        gains.append(WindowGain(start=window.start, stop=window.stop, gain=estimate))
    return gains


def graded(path: FittedPath) -> Finding:
    """Decide whether the log determines a path and, if it does, give its figures and its grade."""
    for objection in OBJECTIONS:
        if reason := objection(path):
            return Finding(reason)

    best = path.best
    timing_error = path.sampling.timing_error
    figures = _figures(path)
    figures["dead_time"]["high"] = max(figures["dead_time"]["high"], path.with_longest_dead_time.dead_time)
    faster_than_log = not best.integrates and best.decay_time < path.sampling.period
    if faster_than_log:  # a lag that ends between two samples may as well be dead time
        figures["lag"]["low"] = 0.0
        figures["dead_time"]["high"] += timing_error

    least, greatest = path.evidence.estimates.proven_range
    possible = [
        path.with_longest_dead_time.changed(later=timing_error),
        best.changed(greatest, later=timing_error),
        best.changed(max(least, 1 / WIDEST)),
    ]
    is_response_known = relative_width(_relative_response(path)) <= GOOD_WITHIN and not best.friction.band
    if not is_response_known:
        unseen_lag = UNSEEN_LAG * min(best.response_time, path.sampling.length)
        possible.append(best.changed(later=timing_error + unseen_lag))
    is_good = is_response_known and relative_width(figures["gain"]) <= GOOD_WITHIN
    return Finding(
        reason="",
        grade=GOOD if is_good else FAIR,
        figures=figures,
        faster_than_log=faster_than_log,
        windows=_window_gains(path),
        possible=possible,
        draws=path.draws,
    )
