"""From a regression's shifts to changes as a person would list them, in the log's own units."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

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


def _neighbours(fit: Fit, shift: Shift, forms: tuple[str, ...]) -> tuple[int, int]:
    """The rows between the shifts of these forms on either side."""
    others = [own for own in fit.shifts if own.form in forms and own != shift]
    before = max((own.start for own in others if own.start < shift.start), default=0)
    return before, min((own.start for own in others if own.start > shift.start), default=fit.stretch.rows)


def _level_paths(fit: Fit) -> dict[Shift, Floats]:
    """What each trend, level and load adds to the target."""
    rows, paths = fit.stretch.rows, {}
    for shift, size in zip(fit.shifts, fit.sizes):
        if shift.is_added or shift.form == "load":
            path = lfilter([1], [1] if shift.is_added else fit.polynomial, size[0] * shift.shape(rows))
            paths[shift] = np.clip(np.nan_to_num(path), -1e100, 1e100)
    return paths


def _joined(first: Event, second: Event) -> Event | None:
    """Two moves of the level are one if they go the same way with hardly a rest, or if one is the other's overshoot."""
    sizes, rest = (first.after - first.before, second.after - second.before), second.start - first.end
    minor = min(map(abs, sizes)) < MINOR * max(map(abs, sizes))
    lasting = 2 * (first.end - first.start + second.end - second.start)
    if not (sizes[0] * sizes[1] > 0 or minor) or rest > max(NEAR, lasting * first.gradual * second.gradual):
        return None
    main = first if abs(sizes[0]) > abs(sizes[1]) else second
    start, end = (main.start, main.end) if minor and not main.gradual else (first.start, max(first.end, second.end))
    deviation = math.hypot(first.deviation, second.deviation)
    return Event(start, end, "offset", 0, first.before, first.before + sum(sizes), deviation, end > start + 1)


def _moves(fit: Fit, paths: dict[Shift, Floats]) -> list[Event]:
    """Each from 0."""
    moves: list[Event] = []
    for shift in sorted((own for own in paths if own.form != "trend"), key=lambda own: own.start):
        stop = fit.stretch.rows if shift.is_added else _neighbours(fit, shift, ("level", "load"))[1]
        path, spread = paths[shift][:stop], float(np.median(fit.scales))
        end = (
            shift.start + shift.width - 1 if shift.is_added else int(np.argmax(np.abs(path) >= SETTLED * abs(path[-1])))
        )
        if shift in fit.shifts:
            place = fit.shifts.index(shift)
            spread = abs(fit.deviations[place] * path[-1] / fit.sizes[place][0]) * math.sqrt(fit.inflation(shift))
        gradual = shift.width > 1 or end - shift.start > (stop - shift.start) / 2
        moves.append(Event(shift.start, min(end, stop - 1), "offset", 0, 0.0, path[-1], spread, gradual))
        while len(moves) > 1 and (joined := _joined(*moves[-2:])):
            moves[-2:] = [joined]
    return moves


def _offsets(fit: Fit, evident: Mapping[Shift, float], y: Floats) -> list[Event]:
    """A target that wanders has no steady level, so its levels are read off at each end of the move."""
    stretch, paths, events = fit.stretch, _level_paths(fit), []
    for shift, size in evident.items():
        paths[shift] = paths.get(shift, 0.0) + size * shift.shape(stretch.rows)
    total, known = sum(paths.values(), np.zeros(stretch.rows)), np.flatnonzero(~np.isnan(y))
    steady, driven = fit.polynomial.sum() * stretch.rows > MEMORIES, stretch.columns.any()
    least = LEAST_MOVE * np.ptp(y[known]) * bool(evident or stretch.others.size)
    for move in (own for own in _moves(fit, paths) if abs(own.after) > least):
        earlier, later = known[known < max(move.start, known[0] + 1)], known[known >= min(move.end, known[-1])]
        levels: Any = [np.median(y[earlier[-3:]]), np.median(y[later[:3]])]
        if steady:
            levels = np.mean((y - total)[earlier]) + total[[move.start - 1, move.end]]
        levels[1] = levels[0] + move.after if driven else levels[1]
        if not driven and move.gradual and abs(levels[1] - levels[0]) < MINOR * abs(move.after):  # a trend has ended
            move, levels = move._replace(start=0, end=move.start), [np.median(y[known[:3]]), levels[0]]
        levels = levels if steady and driven else np.clip(levels, y[known].min(), y[known].max()).tolist()
        events.append(move._replace(before=float(levels[0]), after=float(levels[1])))
    return events


def _gain(fit: Fit, place: int) -> Event:
    shift, own = fit.shifts[place], fit.stretch.columns == fit.shifts[place].column
    leak = max(fit.polynomial.sum(), 1 / fit.stretch.rows)
    unit, rows = fit.gain_weights[own].sum() / leak, fit.stretch.rows
    earlier = [
        size[0] * other.shape(rows)[shift.start - 1]
        for other, size in zip(fit.shifts, fit.sizes)
        if other.column == shift.column
    ]
    before = fit.weights[own].sum() / leak + unit * sum(earlier)
    after, spread = (
        before + unit * fit.sizes[place][0],
        abs(unit) * fit.deviations[place] * math.sqrt(fit.inflation(shift)),
    )
    return Event(
        shift.start, shift.start + shift.width - 1, "gain", shift.column, before, after, spread, shift.width > 1
    )


def _noise(fit: Fit, shift: Shift) -> Event:
    first, stop = _neighbours(fit, shift, ("noise",))
    bounded = np.clip(fit.errors, -DOF * fit.scales, DOF * fit.scales)
    sides = [
        bounded[side][fit.stretch.complete[side]] for side in (slice(first, shift.start), slice(shift.start, stop))
    ]
    before, after = (math.sqrt(side @ side / max(side.size, 1)) for side in sides)
    spread = after * math.sqrt(fit.inflation(shift) / (1.5 * max(sides[1].size, 1)))
    return Event(shift.start, shift.start, "noise", 0, before, after, spread)


def _dynamics(fit: Fit, place: int, dt: float) -> Event | None:
    """Only if the two sides, fitted apart, both settle and differ in their mean lag."""
    shift, stretch, lags = fit.shifts[place], fit.stretch, []
    values = np.column_stack([stretch.values[:, 0] - sum(_level_paths(fit).values(), 0.0), stretch.values[:, 1:]])
    first, stop = _neighbours(fit, shift, ("dynamics", "gain", "slope"))
    for side in (values[first : shift.start], values[shift.start : stop]):
        own = denominator(stretch.lags, plain_weights(side, stretch.lags))
        if own.sum() * len(side) < MEMORIES / 2:
            return None
        lags.append(max(0.5 - own @ np.arange(own.size) / own.sum(), 0.25))
    spread = fit.deviations[place] * (lags[1] + 0.5) / own.sum() * math.sqrt(fit.inflation(shift))
    event = Event(shift.start, shift.start, "dynamics", 0, dt * lags[0], dt * lags[1], dt * spread)
    return event if max(lags) > LEAST_LAG_RATIO * min(lags) else None


def events_of(fit: Fit, evident: Mapping[Shift, float], y: Floats, dt: float) -> list[Event]:
    """The fit is to the target `y` less its `evident` levels. What comes with a move or a new gain is part of that."""
    gains = [_gain(fit, place) for place, shift in enumerate(fit.shifts) if shift.column]
    least = LEAST_GAIN_CHANGE * bool(fit.stretch.others.size)
    events = _offsets(fit, evident, y) + [own for own in gains if abs(own.after - own.before) > least * abs(own.before)]
    for place, shift in sorted(enumerate(fit.shifts), key=lambda own: own[1].form):
        margins = [NEAR + min(own.end - own.start, 5 * NEAR) // 2 for own in events]
        if not any(own.start - margin <= shift.start <= own.end + margin for own, margin in zip(events, margins)):
            event = (
                _noise(fit, shift) if shift.form == "noise" else shift.form == "dynamics" and _dynamics(fit, place, dt)
            )
            events += [event] if event else []
    return sorted(events)
