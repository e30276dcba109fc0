"""Whether a closed loop has run away, by a rule that has no setting and no units.

The reference error is the error that there would be with no control: the distance of the set point from where the
output began, and what loads and noise do to the plant with its inputs held. A set point out of reach leaves no more
than that. docs/methods/verdict.md states the rule.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from simkit.compiling.fields import Floats

BINS = 200  # into which a run's ticks are grouped
LARGE_ERROR = 3.0  # reference errors; overshoot and noise in a working loop stay below it
DIVERGED_ERROR = 1e3  # reference errors
# A large error with an input at its limit must last this share of the run, and this many ticks, to be no transient.
LASTING_SHARE = 0.05
LASTING_TICKS = 10
FEWEST_BINS_FOR_A_TREND = 8  # two in each quarter of the run
GROWTH = 1.5  # of the error in the last tenth of a run, over its peak in the first half
MOSTLY = 0.8  # of the last tenth
ALWAYS = 0.95  # of the last tenth; noise may lift an input from its limit now and then


class Runaway(Exception):
    """The loop was lost at a tick."""

    def __init__(self, tick: int, how: str) -> None:
        super().__init__(how)
        self.tick = tick


class Excursions:
    """A run's largest error in each of a few bins of ticks, and how often an input was at a limit there."""

    def __init__(self, steps: int, outputs: int) -> None:
        self.bin_width = math.ceil(steps / BINS)
        bin_count = math.ceil(steps / self.bin_width)
        self.peaks = np.zeros((bin_count, outputs))
        self.limited_share = np.zeros(bin_count)
        self.first_outputs = np.full(outputs, np.nan)
        self.lowest_setpoint = np.full(outputs, np.inf)
        self.highest_setpoint = np.full(outputs, -np.inf)
        self.travel = np.zeros(outputs)  # the range of the set point and the first output

    def add(self, start: int, outputs: Floats, setpoints: Floats, limited: np.ndarray) -> None:
        """Take the next ticks: their true outputs, set points, and whether an input was at a limit."""
        if not len(outputs):
            return
        if start == 0:
            self.first_outputs = outputs[0].copy()

        first_bin, ticks_into_bin = divmod(start, self.bin_width)
        later_bin_starts = np.arange(self.bin_width - ticks_into_bin, len(outputs), self.bin_width)
        bin_starts = np.append(0, later_bin_starts)
        bins = slice(first_bin, first_bin + bin_starts.size)
        peaks = np.maximum.reduceat(np.abs(outputs - setpoints), bin_starts)
        self.peaks[bins] = np.maximum(self.peaks[bins], peaks)
        self.limited_share[bins] += np.add.reduceat(limited, bin_starts, dtype=float) / self.bin_width

        self.lowest_setpoint = np.minimum(self.lowest_setpoint, setpoints.min(axis=0))
        self.highest_setpoint = np.maximum(self.highest_setpoint, setpoints.max(axis=0))
        top = np.maximum(self.highest_setpoint, self.first_outputs)
        bottom = np.minimum(self.lowest_setpoint, self.first_outputs)
        self.travel = top - bottom

    def check(self, uncontrolled_peaks: Callable[[], Floats], stable: bool | None) -> None:
        """Raise Runaway if the loop was lost.

        `uncontrolled_peaks` gives each output's peak error with the inputs held, and is called only if that matters.
        `stable` says whether the plant settles by itself, if that is known.
        """
        uncontrolled_peaks = functools.cache(uncontrolled_peaks)
        for output, travel in enumerate(self.travel):
            # The reference error is at least the travel, so most loops are cleared without a second simulation.
            if not self._how_lost(output, travel, stable):
                continue
            if stable is False and self._setpoint_moved()[output]:
                reference = travel
            else:
                reference = max(travel, uncontrolled_peaks()[output])
            how = self._how_lost(output, reference, stable)
            if how:
                raise Runaway(self._tick_of_loss(output, reference, stable), how)

    def _setpoint_moved(self) -> np.ndarray:
        return self.highest_setpoint > self.lowest_setpoint

    def _tick_of_loss(self, output: int, reference: float, stable: bool | None) -> int:
        peaks = self.peaks[:, output]
        travel = self.travel[output]
        if travel == 0 or stable is False:
            # With no control such a plant runs away as well, so the reference error may dwarf every peak.
            reference = min(reference, peaks.max() / 10)
        is_large = peaks > LARGE_ERROR * reference
        if not is_large.any():
            is_large = peaks > LARGE_ERROR * travel
        return int(is_large.argmax()) * self.bin_width

    def _how_lost(self, output: int, reference: float, stable: bool | None) -> str:
        """Say how an output was lost, or return an empty text."""
        peaks = self.peaks[:, output]
        is_large = peaks > LARGE_ERROR * reference
        setpoint_moved = self._setpoint_moved()[output]
        # An output that is only held still may be pushed aside by another's set point.
        is_bystander = self._setpoint_moved().any() and not setpoint_moved

        large_at_limit = is_large & (self.limited_share > 0)
        lasting_bins = max(LASTING_SHARE * len(peaks), LASTING_TICKS / self.bin_width)
        if not is_bystander and large_at_limit.sum() > lasting_bins:
            return "an input was at its limit, and the error far larger than with no control"
        if setpoint_moved and peaks.max() > DIVERGED_ERROR * reference:
            return "the error diverged"

        if len(peaks) < FEWEST_BINS_FOR_A_TREND:
            return ""
        last_tenth = slice(-max(len(peaks) // 10, 1), None)
        early_peak = peaks[: len(peaks) // 2].max()
        is_growing = peaks[last_tenth].max() > max(GROWTH * early_peak, LARGE_ERROR * self.travel[output])
        if not is_growing:
            return ""

        quarter_peaks = np.array([quarter.max() for quarter in np.array_split(peaks, 4)])
        doubles_each_quarter = quarter_peaks[0] > 0 and (quarter_peaks[1:] > 2 * quarter_peaks[:-1]).all()
        if doubles_each_quarter and (not stable or is_large[last_tenth].any()):
            return "the error diverged"
        if setpoint_moved and is_large[last_tenth].mean() > MOSTLY:
            return "the error was far larger than with no control, and growing"
        ends_at_limit = self.limited_share[last_tenth].mean() > ALWAYS
        ends_at_peak = peaks[-1] >= peaks.max()
        if not stable and not is_bystander and ends_at_limit and ends_at_peak:
            return "an input was at its limit, and the error growing"
        return ""
