"""The step of a log's rows: a length of time, or whole calendar months."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.times import DAY, HOUR

JITTER = 0.35  # of a step, by which one may differ from a whole number of them
MOSTLY = 0.9  # of the steps, that must be within that
HEAVY_JITTER = 0.6  # of a step, by which a row may be off a steady clock instead
SHORT_GAP = 3  # steps; a longer gap says too little of the step's exact length
LONGEST_GAP = 1e12  # steps, so that the ticks stay integers

# Half the rows are missing if the median step is so many times a shorter one, which enough steps are close to.
DOUBLED = 1.8
CLOSE = 0.05
ENOUGH_SHORT_STEPS = 0.15

SHORTEST_MONTH = 28 * DAY
LAST_DAY = 31  # stands for the end of each month
DAYS_OFF = 4  # by which a monthly date may miss its usual day, as over a weekend
SHORTEST_LOCAL_STEP = 1.5 * HOUR  # rows that come more often follow elapsed time through a change of the clock
ROUNDING = 1e-6


class Months(NamedTuple):
    """Dates that are whole months apart."""

    ticks: Ints
    step: int  # months
    day: int  # of the month


def usual_step(steps: Floats) -> float:
    """The commonest step, or the short one if half the rows are missing."""
    short, usual = np.quantile(steps, [0.2, 0.5], method="nearest")
    share_of_short = np.mean(np.abs(steps / short - 1) < CLOSE)
    if usual > DOUBLED * short and share_of_short > ENOUGH_SHORT_STEPS:
        usual = short
    return float(steps[np.abs(steps / usual - 1) < 0.5].mean())


def even_ticks(times: Floats) -> tuple[Ints, float] | None:
    """The tick of each distinct, sorted time, and the step; None if they follow no grid."""
    steps = np.diff(times)
    dt = usual_step(steps)
    counts = np.rint(steps / dt)
    is_whole = np.logical_and(np.abs(steps / dt - counts) < JITTER, counts > 0)
    if is_whole.mean() > MOSTLY:  # step by step, so a clock may wander
        is_short = counts <= SHORT_GAP
        dt = float(steps[is_short].sum() / counts[is_short].sum())
        counts[~is_short] = np.rint(steps[~is_short] / dt)
        return np.append(0, np.cumsum(np.minimum(counts, LONGEST_GAP))).astype(np.int64), dt
    ticks = np.arange(times.size)
    dt, start = np.polyfit(ticks, times, 1)
    if np.abs(times - start - dt * ticks).max() < HEAVY_JITTER * dt:
        return ticks, float(dt)
    return None


def _usual_day(day: Ints, days_left: Ints) -> int:
    if (days_left == 0).all():
        return LAST_DAY
    if np.ptp(day) < DAYS_OFF:  # a short month may have cut it down
        return int(day.max())
    return int(np.median(day))


def calendar_months(clocks: Floats) -> Months | None:
    """The ticks of dates that are whole months apart, or None if they are not."""
    gaps = np.diff(np.unique(clocks))
    if not gaps.size or not gaps.min() >= SHORTEST_MONTH:
        return None
    dates = (clocks // DAY).astype("M8[D]")
    months = dates.astype("M8[M]")
    day = (dates - months).astype(int) + 1
    days_left = ((months + 1) - dates).astype(int) - 1
    usual_day = _usual_day(day, days_left)
    expected_day = np.minimum(usual_day, day + days_left)
    counts = (months - months[0]).astype(int)
    if np.abs(day - expected_day).max() > DAYS_OFF or not np.ptp(counts):
        return None
    is_evenly_spaced = np.ptp(np.diff(np.unique(dates))) == 0
    if is_evenly_spaced and np.ptp(day) > 0 and usual_day != LAST_DAY:  # every four weeks, say
        return None
    step = int(np.gcd.reduce(counts))
    return Months(counts // step, step, usual_day)


def _misfit(steps: Floats, dt: float) -> float:
    return float(np.abs(steps / dt - np.rint(steps / dt)).sum())


def on_local_clock(clocks: Floats, elapsed: Floats, dt: float | None) -> bool:
    """Whether rows keep to the local clock through its changes, as daily readings and shifts do."""
    steps = np.diff(elapsed)
    local_steps = np.diff(clocks)
    if not dt:
        dt = usual_step(steps[steps > 0]) if (steps > 0).any() else 0.0
    if dt < SHORTEST_LOCAL_STEP:
        return False
    if np.array_equal(steps, local_steps):  # the clock has not changed yet, and whole days will follow it
        return abs(dt / DAY - round(dt / DAY)) < ROUNDING
    return _misfit(local_steps, dt) < _misfit(steps, dt)
