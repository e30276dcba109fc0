"""From a regression's shifts to changes as a person would list them, in the log's own units."""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.detectors.regressors import denominator, plain_weights
from simkit.agents.detectors.shifts import DOF, Fit, Shift
from simkit.compiling.fields import Floats
from simkit.methods.filtering import lfilter

NEAR = 20  # rows; changes within this of each other are one event
MINOR = 0.2  # of a change of level: a smaller one that touches it is its overshoot
SETTLED = 0.95  # the share of its effect at which a load is complete
MEMORIES = 10.0  # of the target's own lags, that a stretch must span to have a steady level
# Ramps and curves only come close to the truth. Where they are fitted, anything smaller than these is their error.
LEAST_MOVE = 0.01  # of the target's range
LEAST_GAIN_CHANGE = 0.05
LEAST_LAG_RATIO = 1.2  # between the mean lags on the two sides, for the dynamics to have changed


class Event(NamedTuple):
    """Rows are counted from the start of the stretch."""

    start: int
    end: int  # the first row at which it is complete
    kind: str
    column: int
    before: float
    after: float
    deviation: float  # of `after`
    gradual: bool = False

    @property
    def size(self) -> float:
        """From before to after."""
        return self.after - self.before


def _neighbours(fit: Fit, shift: Shift, forms: tuple[str, ...]) -> tuple[int, int]:
    """Return the rows between the shifts of these forms on either side."""
    starts = [other.start for other in fit.shifts if other.form in forms]
    first = max((start for start in starts if start < shift.start), default=0)
    stop = min((start for start in starts if start > shift.start), default=fit.stretch.rows)
    return first, stop


def _level_paths(fit: Fit) -> dict[Shift, Floats]:
    """Return what each trend, level and load adds to the target."""
    paths = {}
    for shift, size in zip(fit.shifts, fit.sizes):
        if shift.is_added or shift.form == "load":
            dynamics = [1] if shift.is_added else fit.polynomial
            path = lfilter([1], dynamics, size[0] * shift.shape(fit.stretch.rows))
            paths[shift] = np.clip(np.nan_to_num(path), -1e100, 1e100)
    return paths


def _joined(first: Event, second: Event) -> Event | None:
    """Two moves of the level are one if they go the same way with hardly a rest, or if one is the other's overshoot."""
    smaller, larger = sorted((first, second), key=lambda event: abs(event.size))
    is_overshoot = abs(smaller.size) < MINOR * abs(larger.size)
    longest_rest = NEAR
    if first.gradual and second.gradual:
        longest_rest = max(NEAR, 2 * (first.end - first.start + second.end - second.start))
    if not (first.size * second.size > 0 or is_overshoot) or second.start - first.end > longest_rest:
        return None
    start = first.start
    end = max(first.end, second.end)
    if is_overshoot and not larger.gradual:
        start = larger.start
        end = larger.end
    return Event(
        start=start,
        end=end,
        kind="offset",
        column=0,
        before=first.before,
        after=first.after + second.size,
        deviation=math.hypot(first.deviation, second.deviation),
        gradual=end > start + 1,
    )


def _moves(fit: Fit, paths: dict[Shift, Floats]) -> list[Event]:
    """Return each move of the level, as one from 0."""
    moves: list[Event] = []
    for shift in sorted((shift for shift in paths if shift.form != "trend"), key=lambda shift: shift.start):
        stop = fit.stretch.rows if shift.is_added else _neighbours(fit, shift, ("level", "load"))[1]
        path = paths[shift][:stop]
        end = shift.start + shift.width - 1
        if not shift.is_added:
            end = int(np.argmax(np.abs(path) >= SETTLED * abs(path[-1])))
        place = fit.shifts.index(shift)
        deviation = abs(fit.deviations[place] * path[-1] / fit.sizes[place][0]) * math.sqrt(fit.inflation(shift))
        gradual = shift.width > 1 or end - shift.start > (stop - shift.start) / 2
        moves.append(Event(shift.start, min(end, stop - 1), "offset", 0, 0.0, path[-1], deviation, gradual))
        while len(moves) > 1 and (joined := _joined(*moves[-2:])):
            moves[-2:] = [joined]
    return moves


def _offsets(fit: Fit) -> list[Event]:
    """Return the moves with their levels. A target that wanders has no steady level, so it is read at each end."""
    stretch = fit.stretch
    target = stretch.values[:, 0]
    known = np.flatnonzero(~np.isnan(target))
    paths = _level_paths(fit)
    total = sum(paths.values(), np.zeros(stretch.rows))
    is_steady = fit.polynomial.sum() * stretch.rows > MEMORIES
    is_driven = stretch.columns.any()
    has_ramps = any(shift.form == "level" and shift.width > 1 for shift in fit.shifts)
    least_move = LEAST_MOVE * np.ptp(target[known]) if has_ramps or stretch.others.size else 0.0
    events = []
    for move in _moves(fit, paths):
        if abs(move.size) <= least_move:
            continue
        earlier = known[known < max(move.start, known[0] + 1)]
        later = known[known >= min(move.end, known[-1])]
        if is_steady:
            before, after = np.mean((target - total)[earlier]) + total[[move.start - 1, move.end]]
        else:
            before = np.median(target[earlier[-3:]])
            after = np.median(target[later[:3]])
        if is_driven:
            after = before + move.size
        elif move.gradual and abs(after - before) < MINOR * abs(move.size):  # a trend has ended
            move = move._replace(start=0, end=move.start)
            after = before
            before = np.median(target[known[:3]])
        if not (is_steady and is_driven):
            before, after = np.clip([before, after], target[known].min(), target[known].max())
        events.append(move._replace(before=float(before), after=float(after)))
    return events


def _gain(fit: Fit, place: int) -> Event:
    shift = fit.shifts[place]
    rows = fit.stretch.rows
    of_input = fit.stretch.columns == shift.column
    leak = max(fit.polynomial.sum(), 1 / rows)
    unit = fit.gain_weights[of_input].sum() / leak
    earlier = [
        size[0] * other.shape(rows)[shift.start - 1]
        for other, size in zip(fit.shifts, fit.sizes)
        if other.column == shift.column
    ]
    before = fit.weights[of_input].sum() / leak + unit * sum(earlier)
    return Event(
        start=shift.start,
        end=shift.start + shift.width - 1,
        kind="gain",
        column=shift.column,
        before=before,
        after=before + unit * fit.sizes[place][0],
        deviation=abs(unit) * fit.deviations[place] * math.sqrt(fit.inflation(shift)),
        gradual=shift.width > 1,
    )


def _noise(fit: Fit, shift: Shift) -> Event:
    first, stop = _neighbours(fit, shift, ("noise",))
    bounded = np.clip(fit.errors, -DOF * fit.scales, DOF * fit.scales)
    earlier = bounded[first : shift.start][fit.stretch.complete[first : shift.start]]
    later = bounded[shift.start : stop][fit.stretch.complete[shift.start : stop]]
    before = math.sqrt(earlier @ earlier / max(earlier.size, 1))
    after = math.sqrt(later @ later / max(later.size, 1))
    deviation = after * math.sqrt(fit.inflation(shift) / (1.5 * max(later.size, 1)))
    return Event(shift.start, shift.start, "noise", 0, before, after, deviation)


def _dynamics(fit: Fit, place: int, dt: float) -> Event | None:
    """Return a change only if the two sides, fitted apart, both settle and differ in their mean lag."""
    shift = fit.shifts[place]
    stretch = fit.stretch
    values = stretch.values.copy()
    values[:, 0] -= sum(_level_paths(fit).values(), np.zeros(stretch.rows))
    first, stop = _neighbours(fit, shift, ("dynamics", "gain", "slope"))
    mean_lags = []
    for side in (values[first : shift.start], values[shift.start : stop]):
        polynomial = denominator(stretch.lags, plain_weights(side, stretch.lags))
        leak = polynomial.sum()
        if leak * len(side) < MEMORIES / 2:
            return None
        mean_lags.append(max(0.5 - polynomial @ np.arange(polynomial.size) / leak, 0.25))
    if max(mean_lags) <= LEAST_LAG_RATIO * min(mean_lags):
        return None
    before, after = mean_lags
    deviation = fit.deviations[place] * (after + 0.5) / leak * math.sqrt(fit.inflation(shift))
    return Event(shift.start, shift.start, "dynamics", 0, dt * before, dt * after, dt * deviation)


def _is_within(row: int, event: Event) -> bool:
    margin = NEAR + min(event.end - event.start, 5 * NEAR) // 2
    return event.start - margin <= row <= event.end + margin


def events_of(fit: Fit, dt: float) -> list[Event]:
    """Return the changes that a fit's shifts amount to, in order of time.

    Moves of the level and changes of gain are taken first, then changes of dynamics, and last those of noise. One of
    the last two kinds that falls within a change already taken is a side effect of that, and is left out.
    """
    gains = [_gain(fit, place) for place, shift in enumerate(fit.shifts) if shift.column]
    has_curves = fit.stretch.others.size > 0
    least_share = LEAST_GAIN_CHANGE if has_curves else 0.0
    clear_gains = [gain for gain in gains if abs(gain.size) > least_share * abs(gain.before)]
    events = _offsets(fit) + clear_gains

    dynamics_first = sorted(enumerate(fit.shifts), key=lambda pair: pair[1].form != "dynamics")
    for place, shift in dynamics_first:
        if any(_is_within(shift.start, event) for event in events):
            continue
        if shift.form == "noise":
            events.append(_noise(fit, shift))
        elif shift.form == "dynamics" and (event := _dynamics(fit, place, dt)):
            events.append(event)
    return sorted(events)
