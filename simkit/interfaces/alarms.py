"""Changes: as a compiled detector notes them, as users get them, and in words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import inlined
from simkit.core.config.timebase import TimeBase

OFFSET, NOISE, DYNAMICS, GAIN, STUCK = range(5)
KINDS = ("offset", "noise", "dynamics", "gain", "stuck")
KEPT = 32  # alarms in a block


class Change(NamedTuple):
    """A change of a plant, in the log's units.

    `before` and `after` are a steady gain, a level, a lag in seconds, the noise's standard deviation, or the value at
    which a sensor froze.

    Examples
    --------
    >>> watcher = simkit.make_agent("change_detector", target="y")
    >>> for tick, noise in enumerate(np.random.default_rng(0).normal(size=800)):
    ...     alarm = watcher.observe({"y": noise + 3 * (tick >= 500)})
    >>> watcher.alarms[0].kind
    'offset'
    """

    step: int  # the tick at which it began
    detected: int  # the tick of the alarm
    kind: str
    signal: str  # the input whose gain changed, or else the target
    before: float
    after: float
    low: float  # of a 95% interval for `after`, given `before`
    high: float
    rate: float = math.nan  # in a second, if it is a drift and not a jump

    def _figures(self, time: TimeBase) -> list[str]:
        """Return `before`, `after`, `low` and `high` as text, with enough digits to tell the first two apart."""
        values = (self.before, self.after, self.low, self.high)
        if self.kind == "dynamics":
            return [time.duration_text(float(f"{value:.3g}") / time.dt) for value in values]
        size_over_change = abs(self.after) / (abs(self.after - self.before) + 1e-300)
        digits = min(max(3, math.ceil(math.log10(size_over_change + 1)) + 2), 7)
        return [f"{value:.{digits}g}" for value in values]

    def sentence(self, time: TimeBase) -> str:
        """Return the change in words."""
        when = time.moment_text(self.step)
        if self.kind == "stuck":
            return f"The sensor of {self.signal} froze at {self.after:.6g}, near {when}."
        quantity = {"offset": "level", "dynamics": "lag"}.get(self.kind, self.kind)
        direction = "rose" if self.after > self.before else "fell"
        before, after, low, high = self._figures(time)
        change = f"The {quantity} of {self.signal} {direction} from {before} to {after} ({low} to {high})"
        if math.isnan(self.rate):
            return f"{change}, near {when}."
        span = "no time"
        if self.rate:
            seconds = abs((self.after - self.before) / self.rate)
            span = time.duration_text(max(round(seconds / time.dt), 1))
        return f"{change} over {span}, starting near {when}."


STEP, DETECTED, KIND, COLUMN, BEFORE, AFTER, SPREAD = range(7)  # an alarm's row; the last is the deviation of AFTER


class Alarms(NamedTuple):
    length: Ints
    table: Floats  # a ring of the newest alarms


def new_alarms() -> Alarms:
    return Alarms(counter(), np.zeros((KEPT, 7)))


@inlined
def describe(alarms: Alarms, step: float, kind: int, column: int, before: float, after: float, spread: float) -> None:
    """Fill in what is known of the change behind the newest alarm."""
    row = alarms.table[(alarms.length[0] - 1) % KEPT]
    row[STEP] = step
    row[KIND] = kind
    row[COLUMN] = column
    row[BEFORE] = before
    row[AFTER] = after
    row[SPREAD] = spread


@inlined
def raise_alarm(alarms: Alarms, tick: int) -> None:
    alarms.table[alarms.length[0] % KEPT, DETECTED] = tick
    alarms.length[0] += 1
    describe(alarms, tick, OFFSET, 0, np.nan, np.nan, np.nan)


def noted(alarms: Alarms, names: Sequence[str]) -> dict[int, Change]:
    """Those that the ring still holds, by their numbers."""
    changes = {}
    for number in range(max(alarms.length[0] - KEPT, 0), alarms.length[0]):
        step, detected, kind, column, before, after, spread = alarms.table[number % KEPT].tolist()
        ends = after - 1.96 * spread, after + 1.96 * spread
        changes[number] = Change(int(step), int(detected), KINDS[int(kind)], names[int(column)], before, after, *ends)
    return changes
