"""The forms that a path's dynamics and a static curve may take, each as a few numbers. Time is in rows."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import Curve, Section

SHORTEST_LAG, LONGEST_LAG = 0.02, 20.0  # in rows, and in lengths of the log
OVERDAMPED, RINGING, ANY_DAMPING = (1.0, 30.0), (0.02, 1.0), (0.02, 30.0)
CURVE_POINTS = 33
STEEPEST = 3.0  # the logarithm of the largest ratio of slopes that one number of a curve may give


class Form(NamedTuple):
    """Its numbers are logarithms: of each pair of poles' time and damping, and then of the lone lag."""

    key: str  # by which a user chooses it
    name: str
    dampings: tuple[tuple[float, float], ...] = ()  # the range for each pair of poles
    lag: bool = False
    zero: bool = False
    integrates: bool = False
    unusual: bool = False  # it needs clear evidence

    def bounds(self, rows: int) -> list[tuple[float, float]]:
        """A slow lag after an integrator would be a second integrator."""
        times = SHORTEST_LAG, LONGEST_LAG * rows
        ends = [own for damping in self.dampings for own in (times, damping)] + [
            (SHORTEST_LAG, rows / 10) if self.integrates else times
        ] * self.lag
        return [(math.log(low), math.log(high)) for low, high in ends]

    def time(self, numbers: tuple[float, ...]) -> float:
        """The longest of its sections' lags."""
        return max((1 / own.decay for own in self.sections(np.array(numbers)) if own.decay), default=0.0)

    def sections(self, numbers: Floats) -> list[Section]:
        """The path is a weighted sum of these. Those without a lead have a gain of 1."""
        values, sections = np.exp(numbers).tolist(), []
        for time, damping in zip(values[: 2 * len(self.dampings) : 2], values[1::2]):
            decay = 1 / (2 * damping * time)
            sections += [Section(decay, 0.0, time * time * decay, decay)]
        if self.integrates:
            sections = [Section(1.0, 0.0, values[-1] if self.lag else 0.0, 0.0)]
        sections += [own._replace(rate=0.0, lead=1.0) for own in sections if self.zero]
        return sections + [Section(1 / lag, 0.0, 0.0, 1 / lag) for lag in values[-1:] if self.lag > self.integrates]


LAG = Form("lag", "a lag", lag=True)
INTEGRATOR = Form("integrator", "an integrator", integrates=True)
LAGGED_INTEGRATOR = Form("lagged_integrator", "an integrator and a lag", lag=True, integrates=True)
TWO_LAGS = Form("two_lags", "two lags", (OVERDAMPED,))
RINGING_PAIR = Form("ringing", "two ringing poles", (RINGING,), unusual=True)
WITH_ZERO = Form("zero", "two poles and a zero", (ANY_DAMPING,), zero=True, unusual=True)
SWELLING_INTEGRATOR = LAGGED_INTEGRATOR._replace(
    key="integrator_zero", name="an integrator, a lag and a zero", zero=True, unusual=True
)
THIRD_ORDER = Form("third_order", "three poles and two zeros", (ANY_DAMPING,), lag=True, zero=True, unusual=True)
FOURTH_ORDER = Form("fourth_order", "four poles and three zeros", (ANY_DAMPING,) * 2, zero=True, unusual=True)
USUAL_FORMS = LAG, INTEGRATOR, LAGGED_INTEGRATOR, TWO_LAGS
FORMS = (*USUAL_FORMS, RINGING_PAIR, WITH_ZERO, SWELLING_INTEGRATOR, THIRD_ORDER, FOURTH_ORDER)


class CurveForm(NamedTuple):
    """A rising curve over -1 to 1, by the logarithm of its slope."""

    name: str
    size: int

    def bounds(self) -> list[tuple[float, float]]:
        return [(-STEEPEST, STEEPEST), (-0.9, 0.9) if self is BEND else (-STEEPEST, STEEPEST)][: self.size]

    def curve(self, numbers: Floats, low: float, high: float) -> Curve:
        """Over this range, with its ends left in place."""
        if self is BEND:
            points, slopes = np.array([-1, numbers[1], 1]), np.exp([0, numbers[0]])
        else:
            points = np.linspace(-1, 1, CURVE_POINTS)
            middles = (points[1:] + points[:-1]) / 2
            slopes = np.exp(middles * (numbers[0] + numbers[1:].sum() * middles))
        values = np.append(0, np.cumsum(slopes * np.diff(points)))
        return Curve(tuple(low + (high - low) * (points + 1) / 2), tuple(low + (high - low) * values / values[-1]))


STRAIGHT, EXPONENTIAL = CurveForm("straight", 0), CurveForm("equal-percentage", 1)
SMOOTH, BEND = CurveForm("smooth", 2), CurveForm("bend", 2)
