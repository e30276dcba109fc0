"""Whether a loop cycles, and since when. Windows of several lengths are searched, and must agree on the period."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.signals.oscillation import Oscillation, find_oscillation
from simkit.tools.loops.service import FEWEST_SAMPLES, LONGEST_GAP, Service
from simkit.tools.loops.windows import best_episode, cut, stretches_of

SHORTEST_WINDOW = 500  # samples
LONGER = 4  # from one length of window to the next
SAME_PERIOD = 1.25  # a factor; the period of a sticking valve's cycle wanders with the load
STRONG = 0.4  # of the error's variance, that a cycle must have unless it keeps steady time
STEADY = 0.75  # the steadiness of a cycle that is driven
IN_AUTOMATIC = 0.1  # the least share of a window: with the output at its limit for longer, only the load shows
STEPPED = 0.1  # the share of rows below which a set point's moves are steps
FOLLOWS = 0.5  # of the amplitude of its set point's cycle: a loop with a smaller error is doing its job

# In cycles.
ENOUGH = 9.0  # drift can mimic fewer, unless they are steady
ENOUGH_IF_STEADY = 5.0
MOST_PER_WINDOW = 16.0  # of one window's evidence, for or against
CHANGE_COST = 14.0  # of a cycle that begins or ends within the record


class Cycle(NamedTuple):
    """A regular cycle of the error. Times are in rows."""

    oscillation: Oscillation
    rows: slice  # in which it goes on
    clearest: slice  # the window that shows it best
    in_setpoint: bool  # the set point has the same cycle
    reaches_limit: bool  # of the controller's output

    @property
    def is_driven(self) -> bool:
        """A loop near instability drifts out of step with itself, and an unstable one grows until it meets a limit."""
        return self.oscillation.steadiness > STEADY and not self.reaches_limit


def _agree(first: Oscillation | None, second: Oscillation) -> bool:
    return first is not None and abs(math.log(first.period / second.period)) < math.log(SAME_PERIOD)


def _is_asked_for(cycle: Oscillation, setpoint: Floats) -> bool:
    """Whether the error merely follows the set point's steps, or lags a little behind its cycle."""
    moves = np.count_nonzero(np.diff(setpoint))
    if moves < STEPPED * setpoint.size:
        return bool(2 * cycle.period * moves > setpoint.size)
    asked = find_oscillation(setpoint)
    return asked is not None and _agree(asked, cycle) and cycle.amplitude < FOLLOWS * asked.amplitude


def _in_window(service: Service, errors: Floats, rows: slice) -> Oscillation | None:
    if service.counted[rows].mean() < IN_AUTOMATIC:
        return None
    cycle = find_oscillation(errors[rows])
    if cycle is None or (cycle.share < STRONG and cycle.steadiness < STEADY):
        return None
    if service.setpoint is not None and _is_asked_for(cycle, service.setpoint[rows]):
        return None
    return cycle


class _Pooled(NamedTuple):
    evidence: float
    rows: slice
    clearest: slice
    oscillation: Oscillation  # in that window


def _pooled(service: Service, windows: list[slice], found: list[Oscillation | None]) -> Iterator[_Pooled]:
    """Yield the best episode for each period that some window has. Each cycle that is seen is a unit of evidence."""
    lengths = np.array([window.stop - window.start for window in windows])
    strengths = np.array([cycle.amplitude * cycle.share if cycle else 0.0 for cycle in found])
    tried: list[Oscillation] = []
    for cycle in filter(None, found):
        if any(abs(earlier.period / cycle.period - 1) < 0.05 for earlier in tried):
            continue
        tried.append(cycle)
        agrees = np.array([_agree(other, cycle) for other in found])
        counts = lengths / cycle.period
        if len(windows) == 1 and counts[0] >= ENOUGH_IF_STEADY and cycle.steadiness * cycle.share > STEADY:
            counts = np.maximum(counts, ENOUGH)
        episode = best_episode(np.where(agrees, 1, -1) * np.minimum(counts, MOST_PER_WINDOW), CHANGE_COST)
        clearest = episode.first + int((agrees * strengths)[episode.first : episode.stop].argmax())
        if shown := found[clearest]:
            yield _Pooled(episode.evidence, service.extent(windows, episode), windows[clearest], shown)


def find_cycle(service: Service) -> Cycle | None:
    """Look for a regular cycle of the error or, without a set point, of the measurement.

    Parameters
    ----------
    service
        The loop. Rows at a limit count too, since an unstable loop swings between its limits.

    Returns
    -------
    Cycle or None
        The one with the most evidence, if that is enough.
    """
    in_control = service.counted | service.at_limit
    stretches = stretches_of(in_control, LONGEST_GAP * service.spacing, FEWEST_SAMPLES)
    errors = np.where(in_control, service.errors, np.nan)
    longest = max((stretch.stop - stretch.start for stretch in stretches), default=0)
    candidates: list[_Pooled] = []
    length = SHORTEST_WINDOW * service.spacing
    while stretches:
        windows = cut(stretches, length, shortest=min(length, longest) / LONGER)
        candidates += _pooled(service, windows, [_in_window(service, errors, window) for window in windows])
        if round(longest / length) <= 1:
            break
        length *= LONGER
    best = max(candidates, key=lambda candidate: candidate.evidence, default=None)
    if best is None or best.evidence < ENOUGH:
        return None

    # Steadiness shows only over many periods, so it is taken from the longest unbroken part of the episode.
    parts = [slice(max(part.start, best.rows.start), min(part.stop, best.rows.stop)) for part in stretches]
    unbroken = max(parts, key=lambda part: part.stop - part.start)
    overall = find_oscillation(errors[unbroken])
    oscillation = overall if overall and _agree(overall, best.oscillation) else best.oscillation
    asked = None if service.setpoint is None else service.setpoint[best.clearest]
    is_moving = asked is not None and np.mean(np.diff(asked) != 0) >= STEPPED
    return Cycle(
        oscillation=oscillation,
        rows=best.rows,
        clearest=best.clearest,
        in_setpoint=bool(asked is not None and is_moving and _agree(find_oscillation(asked), oscillation)),
        reaches_limit=bool(service.at_limit[best.clearest].any()),
    )
