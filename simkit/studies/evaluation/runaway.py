"""Whether a closed loop has run away, by a rule that has no setting and no units.

The yardstick is the error that there would be with no control: the distance of the set point from where the output
began, and what loads and noise do to the plant with its inputs held. A set point out of reach leaves no more than that.
"""

import functools
from collections.abc import Callable

import numpy as np

from simkit.compiling.fields import Floats

BINS = 200
AWAY, FAR = 3.0, 1e3  # yardsticks
LASTING = 0.05  # of the run


class Runaway(Exception):
    """The loop was lost at a tick."""

    def __init__(self, tick: int, how: str) -> None:
        super().__init__(how)
        self.tick = tick


class Excursions:
    """A run's largest error in each of a few bins of ticks, and how often an input was at a limit there."""

    def __init__(self, steps: int, outputs: int) -> None:
        self.width, self.ticks, self.fault = -(-steps // BINS), 0, ""
        self.peaks = np.zeros((-(-steps // self.width), outputs))
        self.limited = np.zeros(len(self.peaks))
        self.origin, self.travel = np.full(outputs, np.nan), np.zeros(outputs)
        self.lowest, self.highest = np.full(outputs, np.inf), np.full(outputs, -np.inf)

    def add(self, start: int, outputs: Floats, setpoints: Floats, limited: np.ndarray) -> None:
        """The next ticks: their true outputs, set points, and whether an input was at a limit."""
        self.ticks = start + len(outputs)
        if not len(outputs):
            return
        if start == 0:
            self.origin = outputs[0].copy()
        cuts = np.append(0, np.arange(self.width - start % self.width, len(outputs), self.width))
        bins = slice(start // self.width, start // self.width + cuts.size)
        self.peaks[bins] = np.maximum(self.peaks[bins], np.maximum.reduceat(np.abs(outputs - setpoints), cuts))
        self.limited[bins] += np.add.reduceat(limited, cuts, dtype=float) / self.width
        self.lowest = np.minimum(self.lowest, setpoints.min(axis=0))
        self.highest = np.maximum(self.highest, setpoints.max(axis=0))
        self.travel = np.maximum(self.highest, self.origin) - np.minimum(self.lowest, self.origin)

    def check(self, uncontrolled: Callable[[], Floats], stable: bool | None) -> None:
        """Raise Runaway if the loop was lost.

        `uncontrolled` gives each output's peak error with the inputs held, and is called only if that matters.
        `stable` says whether the plant settles by itself, if that is known.
        """
        uncontrolled, stepped = functools.cache(uncontrolled), self.highest > self.lowest
        for output, travel in enumerate(self.travel):
            # An output that is only held still may be pushed aside by another's set point.
            bystander = bool(stepped.any()) and not stepped[output]
            if not self._verdict(output, travel, travel, stable, bystander):
                continue
            yardstick = travel if stable is False and stepped[output] else max(travel, uncontrolled()[output])
            if how := self._verdict(output, yardstick, travel, stable, bystander):
                peaks = self.peaks[:, output]
                away = peaks > AWAY * min(yardstick, peaks.max() / 10 if travel == 0 or stable is False else np.inf)
                raise Runaway(int(away.argmax() if away.any() else (peaks > AWAY * travel).argmax()) * self.width, how)

    def _verdict(self, output: int, yardstick: float, travel: float, stable: bool | None, bystander: bool) -> str:
        peaks, moved = self.peaks[:, output], self.highest[output] > self.lowest[output]
        away, last = peaks > AWAY * yardstick, slice(-max(len(peaks) // 10, 1), None)
        if not bystander and (away & (self.limited > 0)).sum() > max(LASTING * len(peaks), 10 / self.width):
            return "an input was at its limit, and the error far larger than with no control"
        if moved and peaks.max() > FAR * yardstick:
            return "the error diverged"
        if len(peaks) < 8 or not peaks[last].max() > max(1.5 * peaks[: len(peaks) // 2].max(), AWAY * travel):
            return ""
        quarters = np.array([part.max() for part in np.array_split(peaks, 4)])
        if (quarters[1:] > 2 * quarters[:-1]).all() and quarters[0] > 0 and (not stable or away[last].any()):
            return "the error diverged"
        if away[last].mean() > 0.8 and moved:
            return "the error was far larger than with no control, and growing"
        if not stable and self.limited[last].mean() > 0.95 and peaks[-1] >= peaks.max() and not bystander:
            return "an input was at its limit, and the error growing"
        return ""
