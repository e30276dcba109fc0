"""Changes in a whole log. The detector's alarms say where to look, and the rows on both sides say what happened."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from simkit.agents.detectors.description import Event, events_of
from simkit.agents.detectors.detector import USUAL_INTERVAL, ChangeDetector, new_detector, threshold_for
from simkit.agents.detectors.ramps import EDGE, evident_levels
from simkit.agents.detectors.regressors import curve_terms, denominator, plain_weights, without_seasons
from simkit.agents.detectors.residuals import Lag
from simkit.agents.detectors.search import find_shifts, with_another
from simkit.agents.detectors.shifts import Shift, Stretch, fitted
from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.core.simulation.detector import ChangeWatcher
from simkit.interfaces.alarms import Change
from simkit.interfaces.context import Context
from simkit.methods.filtering import lfilter

REACH = 1500  # rows on each side of an alarm
LONGEST_STRETCH = 100_000  # rows, over which a drift is followed
MOST_ALARMS = 8  # in a stretch
FEWEST_ROWS = 60
ALARM_DELAY = 400  # rows after a change, within which an alarm is for it
UNSEEN_CHARGE = 12.0  # in deviance, for a change that raised no alarm
MOST_FREEZES = 3  # at one value
ROUNDING = 0.3  # of the smallest change of a reading: the deviation of its rounding
CURVE_ERROR = 5e-4  # of the target's range: no curve is taken to fit better
UNDRIVEN = 3.0  # times the bar, for a change of dynamics that no input shows; the colour of noise seldom stays put
CURVED_BAR = 2.0  # times the bar, since fitted curves only come close to a plant's
LEAP = 10.0  # times nearly all other changes from one row to the next


def _watched(values: Floats, lags: Sequence[Lag], context: Context, interval: float) -> list[Change]:
    block = new_detector(range(values.shape[1]), lags, interval, context.dt)
    return ChangeWatcher(ChangeDetector(), context, block).learn(values)


def _freezes(y: Floats, alarms: Sequence[Change]) -> Iterator[tuple[Change, slice]]:
    """Each with its rows. A signal that often rests for as long at the same value has not frozen."""
    known = np.flatnonzero(~np.isnan(y))
    starts = known[np.append(True, np.diff(y[known]) != 0)]
    lengths = np.diff(starts, append=y.size)
    for alarm in (own for own in alarms if own.kind == "stuck"):
        run = starts.searchsorted(alarm.detected, "right") - 1
        if ((y[starts] == y[starts[run]]) & (2 * lengths >= lengths[run])).sum() <= MOST_FREEZES:
            yield alarm, slice(starts[run] + 1, starts[run] + lengths[run])


def _leaps(y: Floats) -> list[int]:
    """The detector bounds each error, so it misses the one huge one of a meter that is reset."""
    known = np.flatnonzero(~np.isnan(y))
    sizes = np.abs(np.diff(y[known]))
    return known[1:][sizes > LEAP * np.quantile(sizes, 0.99)].tolist() if sizes.size else []


def _stretch(values: Floats, lags: Sequence[Lag], bar: float, y: Floats) -> Stretch | None:
    """With curves, if they explain more than Schwarz's criterion asks."""
    known = y[~np.isnan(y)]
    changes, span = np.abs(np.diff(known)), float(np.ptp(known)) if known.size else 0.0
    least = max(ROUNDING * changes[changes > 0].min(initial=span), 1e-5 * span, 1e-50)
    plain = Stretch(values, lags, np.empty((len(values), 0)), least)
    if (rows := plain.complete.sum()) < 3 * EDGE + 2 * len(lags):
        return None
    if plain.columns.any() and rows > 10 * (curves := curve_terms(values, lags)).shape[1]:
        curved = Stretch(values, lags, curves, least)
        plain.complete = curved.complete
        worth, straight, bent = curves.shape[1] * math.log(rows) + bar, fitted(plain), fitted(curved).deviance
        if straight.deviance - bent > worth:  # or are they standing in for one shift?
            shifted = with_another(straight, lambda *_: bar)
            if shifted.deviance > min(bent - bar, fitted(curved, shifted.shifts).deviance + worth):
                return Stretch(values, lags, curves, max(least, CURVE_ERROR * span))
    return plain


def _events(values: Floats, lags: Sequence[Lag], alarms: Sequence[int], bar: float, dt: float) -> list[Event]:
    def alarms_for(shift: Shift) -> set[int]:
        return {own for own in alarms if -EDGE <= own - shift.start <= shift.width + ALARM_DELAY and shift.start}

    def bar_of(shift: Shift, others: Sequence[Shift]) -> float:
        seen = alarms_for(shift).difference(*map(alarms_for, [*others, *evident]))
        curved = CURVED_BAR if stretch and stretch.others.size else 1
        return (
            curved * (bar + UNSEEN_CHARGE * (not seen)) * (UNDRIVEN if shift.form == "dynamics" and not driven else 1)
        )

    y, rest, driven = values[:, 0], values.copy(), any(column for column, _ in lags)
    evident = {} if driven or np.isfinite(y).sum() < FEWEST_ROWS else evident_levels(y)
    for shift, size in evident.items():
        rest[:, 0] -= size * shift.shape(len(y))
        if shift.width < len(y) / 4:  # what a ramp misses of a move is no further change
            rest[max(shift.start - shift.width // 4, 0) : shift.start + shift.width * 5 // 4, 0] = np.nan
    if not (stretch := _stretch(rest, lags, bar, y)):
        return []
    marks = [row for own in evident if own.start for row in (own.start, min(own.start + own.width, len(y) - 1))]
    return events_of(find_shifts(stretch, bar_of, marks), evident, y, dt)


def _all_events(values: Floats, lags: Sequence[Lag], alarms: list[int], bar: float, dt: float) -> Iterator[Event]:
    """Stretch by stretch. One in which a drift is still going on is lengthened."""
    rows, start = len(values), 0
    marks = sorted({*alarms, *_leaps(values[:, 0]), *[rows // 2] * (rows <= 2 * REACH)})
    while marks := [own for own in marks if own >= start]:
        count = 1
        while count < min(len(marks), MOST_ALARMS) and marks[count] - marks[count - 1] < 2 * REACH:
            count += 1
        start = max(start, marks[0] - REACH) * (rows > 2 * REACH or start > 0)
        stop = min(marks[count - 1] + REACH, (marks[count - 1] + marks[count] + 1) // 2 if count < len(marks) else rows)
        stop = rows if rows - stop < REACH and count == len(marks) else stop
        while True:
            events = _events(values[start:stop], lags, [own - start for own in alarms], bar, dt)
            going_on = any(own.gradual and own.end > 0.9 * (stop - start) for own in events)
            if not going_on or stop == rows or stop - start >= LONGEST_STRETCH or len(events) > 2:
                break
            stop = min(2 * stop - start, rows)
        yield from (own._replace(start=own.start + start, end=own.end + start) for own in events)
        start = stop


def find_changes(
    values: Floats, context: Context, interval: float = USUAL_INTERVAL, most: int | None = None
) -> list[Change]:
    """`values` has the one target of the context, and then its inputs. The search ends once it has the `most`."""
    clean, closed, lags = without_seasons(values, context)
    raw = np.column_stack([np.where(closed, np.nan, values[:, 0]), values[:, 1:]])
    alarms = _watched(raw, lags, context, interval)
    changes: list[Change] = []
    for alarm, rows in _freezes(values[:, 0], alarms):
        changes, clean[rows, 0] = [*changes, alarm], np.nan
    if np.nanmax(np.abs(np.nan_to_num(clean - raw))) > 0:  # it had a season
        alarms = _watched(clean, lags, context, interval)
    ticks, bar = [own.detected for own in alarms if own.kind != "stuck"], threshold_for(interval, len(context.inputs))
    for event in itertools.islice(_all_events(clean, lags, ticks, bar, context.dt), most):
        first = next((own for own in ticks if event.start - EDGE <= own <= event.end + ALARM_DELAY), event.end)
        ends = event.after - 1.96 * event.deviation, event.after + 1.96 * event.deviation
        rate = (
            (event.after - event.before) / ((event.end - event.start + 1) * context.dt) if event.gradual else math.nan
        )
        figures = map(float, (event.before, event.after, *ends, rate))
        changes.append(
            Change(event.start, max(first, event.start), event.kind, context.signals[event.column], *figures)
        )
    return sorted(changes)


def _alone(values: Floats, context: Context, place: int) -> tuple[Floats, Context]:
    columns = [place, *range(len(context.targets), len(context.signals))]
    return values[:, columns], dataclasses.replace(context, targets=context.targets[place : place + 1])


def changes_of_targets(
    values: Floats, context: Context, interval: float = USUAL_INTERVAL, most: int | None = None
) -> list[tuple[str, Change]]:
    """Each with its target, in order of time."""
    found = [
        (name, change)
        for place, name in enumerate(context.targets)
        if np.isfinite(values[:, place]).sum() >= FEWEST_ROWS
        for change in find_changes(*_alone(values, context, place), interval, most)
    ]
    return sorted(found, key=lambda own: own[1].step)


def told(changes: Sequence[Change], time: TimeBase, most: int) -> list[str]:
    """The first few, in words."""
    rest = ["There are more changes; `simkit changes` lists them all."] * (len(changes) > most)
    return [own.sentence(time) for own in changes[:most]] + rest


def step_responses(values: Floats, context: Context, changes: Sequence[Change]) -> list[tuple[Change, str, Floats]]:
    """The first target's, on each side of its first few changes of gain or dynamics."""
    (values, context), edges, found = _alone(values, context, 0), [0, *(own.step for own in changes), len(values)], []
    shown = [(place, own) for place, own in enumerate(changes) if own.kind in ("gain", "dynamics") and context.inputs][
        :6
    ]
    values, _, lags = without_seasons(values, context) if shown else (values, None, [])
    for place, change in shown:
        column, steps = context.signals.index(change.signal) or 1, []
        for start, stop in (
            (max(edges[place], change.step - REACH), change.step),
            (change.step, min(edges[place + 2], change.step + REACH)),
        ):
            if stop - start > 3 * len(lags):
                weights, (columns, orders) = plain_weights(values[start:stop], lags), np.transpose(lags)
                numerator = np.bincount(orders, weights * (columns == column))
                steps.append(lfilter(numerator, denominator(lags, weights), np.ones(300)))
        if len(steps) == 2 and np.abs(steps).max() < 1e12:
            moving = np.flatnonzero((np.abs(np.diff(steps)) > 0.01 * np.abs(np.diff(steps)).max()).any(axis=0))
            found.append((change, context.signals[column], np.array(steps)[:, : int(moving.max(initial=10)) + 5]))
    return found
