"""Whether a path counts as determined, and how good its fit is, in words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import Process
from simkit.tools.identify.evidence import Evidence

EXCITED = 16.0  # a chi-square of four standard errors, which a search over dead times seldom finds by chance
PREDICTS = 2.0  # in the log likelihood of unseen rows, over no model
WIDEST, NARROW = 3.5, 1.2  # the factors within which the response must be known: at all, and for a good grade
PROMINENT = 1.0  # no real plant is quite linear, so an effect that is one nth of the others' needs n moves
FEWEST_REVERSALS = 4  # of a sticky valve under feedback, whose slow ramps make friction look like dead time
UNSEEN_LAG = 0.05  # of its response time: a fit that is only fair may have missed a small lag
GOOD, FAIR, POOR = "good", "fair", "poor"
Interval = dict[str, float]


class Finding(NamedTuple):
    """What the log tells of one path. Without a `reason` against it, the path is determined."""

    reason: str
    grade: str = POOR
    figures: dict[str, Interval] = {}
    faster_than_log: bool = False
    possible: Sequence[Process] = ()  # what the log leaves open, beyond the draws
    draws: Sequence[Process] = ()


def interval(best: float, drawn: Sequence[float] | Floats) -> Interval:
    low, high = np.quantile(drawn, [0.025, 0.975], method="weibull").tolist()
    return {"mean": float(best), "low": min(low, best), "high": max(high, best)}


def _figures(best: Process, draws: Sequence[Process]) -> dict[str, Interval]:
    alike = [own.figures for own in draws if own.integrates == best.integrates]
    return {
        key: interval(value, [own.get(key, 0.0) for own in alike if key in own or key != "damping"] or [value])
        for key, value in best.figures.items()
    }


def _strength(best: Process, draws: Sequence[Process], row: float, length: float) -> Interval:
    """The draws' response over the best fit's, at the frequency where they agree best. A slow lag and an integrator
    agree at a high one, and lags that are too quick for the log at a low one."""
    s = 1j * np.geomspace(2 * np.pi / length, 1 / row, 12)
    sizes = np.array([sum((a + b * s) / (c * s * s + s + d) for a, b, c, d in own.sections) for own in (best, *draws)])
    chords = [np.ptp(own.curve.values) / np.ptp(own.curve.points) if own.curve else 1.0 for own in (best, *draws)]
    sizes = sizes * np.array(chords)[:, None]
    ratios = sizes[1:] / (sizes[0] + 1e-300)
    return min(
        (interval(1.0, own) for own in (np.abs(ratios) * np.sign(ratios.real)).T),
        key=lambda own: own["high"] - own["low"],
    )


def graded(
    name: str,
    best: Process,
    draws: Sequence[Process],
    latest: Process,
    evidence: Evidence,
    sign: float,
    timing: float,
    row: float,
    length: float,
) -> Finding:
    """`sign` is as in a record. In seconds, `timing` is how far the log may misplace the input's moves, `row` the time
    between real samples of the output, and `length` the log's."""
    figures, strength = _figures(best, draws), _strength(best, draws, row, length)
    least, most = (evidence.parts - 2 * evidence.spreads).max(), (evidence.parts + 2 * evidence.spreads).min()
    objections = {
        f"Too little outside the loop moved {name}, against what the loads did.": evidence.excitation < EXCITED
        and not np.isnan(sign),
        "The valve turned back too seldom for friction to be told from dead time and loads.": not np.isnan(sign)
        and evidence.reversals < FEWEST_REVERSALS,
        "Its gain cannot be told from zero.": evidence.excitation < EXCITED
        or figures["gain"]["low"] * figures["gain"]["high"] <= 0,
        "Its effect is so small that a slight error in the other paths would explain it.": evidence.prominence
        < PROMINENT,
        "The best fit is the controller's inverse, and no plant that it could hold.": best.figures["gain"] * sign < 0,
        "On rows that it has not seen, the best fit predicts no better than no model.": evidence.advantage < PREDICTS,
        "Separate parts of the log disagree on it.": least > WIDEST or most < 1 / WIDEST,
        f"Its response is not known to within a factor of {WIDEST:g} either way.": not strength["high"]
        < WIDEST**2 * strength["low"],
    }
    if reason := next((words for words, holds in objections.items() if holds), ""):
        return Finding(reason)
    fast = not best.integrates and best.figures["lag"] < row
    figures["dead_time"]["high"] = max(figures["dead_time"]["high"], latest.dead_time)
    possible = [latest.changed(later=timing), best.changed(max(least, 1.0), timing), best.changed(min(most, 1.0))]
    if fast:  # a lag that ends between two samples may as well be dead time
        figures["lag"]["low"] = 0.0
        figures["dead_time"]["high"] += timing
    narrow = strength["low"] > 1 / NARROW and strength["high"] < NARROW and not best.friction.band
    possible += [] if narrow else [best.changed(later=timing + UNSEEN_LAG * min(best.response_time, length))]
    return Finding("", GOOD if narrow else FAIR, figures, fast, possible, draws)
