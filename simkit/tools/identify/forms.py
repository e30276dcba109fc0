"""The forms that a path's dynamics and a static curve may take, each as a few numbers. Time is in rows."""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.process import DOUBLE_INTEGRATION, Curve, Section

SHORTEST_LAG = 0.02  # rows
LONGEST_LAG = 20.0  # lengths of the log
LONGEST_LAG_OF_INTEGRATOR = 0.1  # lengths of the log: a slower lag after an integrator is a second integrator
OVERDAMPED = (1.0, 30.0)  # ranges of a damping ratio
UNDERDAMPED = (0.002, 1.0)
RESONANT = (0.002, 0.3)
ANY_DAMPING = (0.002, 30.0)
CURVE_POINTS = 33
STEEPEST = 3.0  # the logarithm of the largest ratio of slopes that one number of a curve may give
FURTHEST_BEND = 0.9  # from the middle of a curve, in half ranges


class Form(NamedTuple):
    """A transfer function, as a sum of partial fractions whose weights are left to least squares.

    Its numbers are logarithms: of each pair of poles' time constant and damping ratio, and then of the lone lag.
    """

    key: str  # by which a user chooses it
    name: str
    dampings: tuple[tuple[float, float], ...] = ()  # the range for each pair of poles
    has_lag: bool = False
    has_zeros: bool = False
    integrators: int = 0
    is_unusual: bool = False  # it needs clear evidence

    @property
    def integrates(self) -> bool:
        return self.integrators > 0

    def bounds(self, rows: int) -> list[tuple[float, float]]:
        """Return the low and the high end of each number, for a log of so many rows."""
        any_time = (SHORTEST_LAG, LONGEST_LAG * rows)
        ranges = []
        for damping in self.dampings:
            ranges += [any_time, damping]
        if self.has_lag:
            ranges.append((SHORTEST_LAG, LONGEST_LAG_OF_INTEGRATOR * rows) if self.integrates else any_time)
        return [(math.log(low), math.log(high)) for low, high in ranges]

    def longest_lag(self, numbers: tuple[float, ...]) -> float:
        """Return the longest time for which a section's response lasts: a lag, or the decay of a resonance."""
        lags = [max(1 / section.decay, 2 * section.inertia) for section in self.sections(numbers) if section.decay]
        return max(lags, default=0.0)

    def sections(self, numbers: tuple[float, ...]) -> list[Section]:
        """Return the partial fractions. Any integrator is the first, and each lag has a gain of 1."""
        values = [math.exp(number) for number in numbers]
        lag = values[-1] if self.has_lag else 0.0
        sections = []
        if self.integrators == 2:
            sections.append(DOUBLE_INTEGRATION)
        elif self.integrators == 1:
            sections.append(Section(rate=1.0, lead=0.0, inertia=lag, decay=0.0))
        for pair in range(len(self.dampings)):
            time, damping = values[2 * pair : 2 * pair + 2]
            decay = 1 / (2 * damping * time)
            sections.append(Section(rate=decay, lead=0.0, inertia=time * time * decay, decay=decay))
        if self.has_zeros:
            sections += [Section(0.0, 1.0, section.inertia, section.decay) for section in sections if section.inertia]
        if self.has_lag and not self.integrates:
            sections.append(unit_lag(lag))
        return sections


def unit_lag(time_constant: float) -> Section:
    """Return a first-order lag with a gain of 1."""
    return Section(rate=1 / time_constant, lead=0.0, inertia=0.0, decay=1 / time_constant)


LAG = Form("lag", "a lag", has_lag=True)
INTEGRATOR = Form("integrator", "an integrator", integrators=1)
LAGGED_INTEGRATOR = Form("lagged_integrator", "an integrator and a lag", has_lag=True, integrators=1)
TWO_LAGS = Form("two_lags", "two lags", (OVERDAMPED,))
RINGING_PAIR = Form("ringing", "two ringing poles", (UNDERDAMPED,), is_unusual=True)
WITH_ZERO = Form("zero", "two poles and a zero", (ANY_DAMPING,), has_zeros=True, is_unusual=True)
DOUBLE_INTEGRATOR = Form("double_integrator", "a double integrator", integrators=2)
SWELLING_INTEGRATOR = Form(
    "integrator_zero", "an integrator, a lag and a zero", has_lag=True, has_zeros=True, integrators=1, is_unusual=True
)
RINGING_INTEGRATOR = Form(
    "ringing_integrator", "an integrator and a resonance", (RESONANT,), has_zeros=True, integrators=1, is_unusual=True
)
THIRD_ORDER = Form(
    "third_order", "three poles and two zeros", (ANY_DAMPING,), has_lag=True, has_zeros=True, is_unusual=True
)
FOURTH_ORDER = Form(
    "fourth_order", "four poles and three zeros", (ANY_DAMPING, ANY_DAMPING), has_zeros=True, is_unusual=True
)
USUAL_FORMS = LAG, INTEGRATOR, LAGGED_INTEGRATOR, TWO_LAGS
FORMS = (
    *USUAL_FORMS,
    RINGING_PAIR,
    WITH_ZERO,
    SWELLING_INTEGRATOR,
    RINGING_INTEGRATOR,
    DOUBLE_INTEGRATOR,
    THIRD_ORDER,
    FOURTH_ORDER,
)


class CurveForm(NamedTuple):
    """A rising curve over -1 to 1, by the logarithm of its slope."""

    name: str
    size: int  # of its numbers

    def bounds(self) -> list[tuple[float, float]]:
        if self is BEND:
            return [(-STEEPEST, STEEPEST), (-FURTHEST_BEND, FURTHEST_BEND)]
        return [(-STEEPEST, STEEPEST)] * self.size

    def curve(self, numbers: Floats, low: float, high: float) -> Curve:
        """Return the curve over this range, with its ends left in place."""
        if self is BEND:
            points = np.array([-1, numbers[1], 1])
            slopes = np.exp([0, numbers[0]])
        else:
            points = np.linspace(-1, 1, CURVE_POINTS)
            middles = (points[1:] + points[:-1]) / 2
            slopes = np.exp(middles * (numbers[0] + numbers[1:].sum() * middles))
        values = np.append(0, np.cumsum(slopes * np.diff(points)))
        width = high - low
        return Curve(tuple(low + width * (points + 1) / 2), tuple(low + width * values / values[-1]))


STRAIGHT = CurveForm("straight", 0)
EXPONENTIAL = CurveForm("equal-percentage", 1)
SMOOTH = CurveForm("smooth", 2)
BEND = CurveForm("bend", 2)
