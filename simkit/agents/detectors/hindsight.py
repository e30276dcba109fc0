"""Changes in a whole log. A joint segmentation and the detector say where to look, and a regression what happened."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from simkit.agents.detectors.description import Event, events_of
from simkit.agents.detectors.detector import USUAL_INTERVAL, ChangeDetector, new_detector, threshold_for
from simkit.agents.detectors.ramps import EDGE
from simkit.agents.detectors.regressors import curve_terms, denominator, local_errors, plain_weights, without_seasons
from simkit.agents.detectors.residuals import Lag
from simkit.agents.detectors.search import find_shifts, with_another
from simkit.agents.detectors.shifts import Shift, Stretch, fitted
from simkit.compiling.fields import Floats
from simkit.core.config.timebase import TimeBase
from simkit.core.simulation.detector import ChangeWatcher
from simkit.interfaces.alarms import Change
from simkit.interfaces.context import Context
from simkit.methods.filtering import lfilter
from simkit.methods.segmentation import Piece, partition
from simkit.signals.frozen import equal_runs, is_usual_rest

REACH = 1500  # rows on each side of an alarm
LONGEST_STRETCH = 100_000  # rows, over which a drift is followed
MOST_MARKS = 16  # alarms and cuts in a stretch
FEWEST_ROWS = 60
ALARM_DELAY = 400  # rows after a change, within which an alarm is for it
UNSEEN_CHARGE = 12.0  # in deviance, for a change that raised no alarm
ROUNDING = 0.3  # of the smallest change of a reading: the deviation of its rounding
FEWEST_ROUNDED = 4  # changes of a reading, for the smallest to be its resolution and not a step of the process
CURVE_ERROR = 5e-4  # of the target's range: no curve is taken to fit better
UNDRIVEN = 3.0  # times the bar, for a change of dynamics that no input shows; the colour of noise seldom stays put
DRIVEN_CUT = 2.0  # times the bar, for a cut in a regression's errors, which a slowly wandering load also moves
CURVED_BAR = 2.0  # times the bar, since fitted curves only come close to a plant's
MOST_RESPONSES = 6  # changes whose step responses are drawn
RESPONSE_ROWS = 300
SETTLED_MOVE = 0.01  # of a response's largest move in a row, below which it is drawn no further
ROWS_PER_CURVE_TERM = 10  # that a stretch needs for curves to be tried
LEAST_SCALE = 1e-5  # of the target's range, for a signal without noise
NEAR_THE_END = 0.9  # of a stretch; a drift that lasts beyond this may go on past it
CONFIDENCE_DEVIATIONS = 1.96  # in half of a 95% interval


def _watched(values: Floats, lags: Sequence[Lag], context: Context, interval: float) -> list[Change]:
    block = new_detector(range(values.shape[1]), lags, interval, context.dt)
    return ChangeWatcher(ChangeDetector(), context, block).learn(values)


def _freezes(target: Floats, alarms: Sequence[Change]) -> Iterator[tuple[Change, slice]]:
    """Yield each freeze with its rows. A signal that often rests for as long at the same value has not frozen."""
    runs = equal_runs(target)
    for alarm in alarms:
        if alarm.kind != "stuck":
            continue
        run = int(runs.starts.searchsorted(alarm.detected, "right")) - 1
        if not is_usual_rest(runs, run):
            yield alarm, slice(runs.starts[run] + 1, runs.starts[run] + runs.lengths[run])


def _stretch(values: Floats, lags: Sequence[Lag], bar: float) -> Stretch | None:
    """Return the regression of some rows, with curves if they explain more than Schwarz's criterion asks."""
    known = values[~np.isnan(values[:, 0]), 0]
    changes = np.abs(np.diff(known))
    span = float(np.ptp(known)) if known.size else 0.0
    resolution = changes[changes > 0].min() if np.count_nonzero(changes) >= FEWEST_ROUNDED else 0.0
    least_scale = max(ROUNDING * resolution, LEAST_SCALE * span, 1e-50)
    plain = Stretch(values, lags, np.empty((len(values), 0)), least_scale)
    rows = plain.complete.sum()
    if rows < 3 * EDGE + 2 * len(lags):
        return None
    if not plain.columns.any():
        return plain
    curves = curve_terms(values, lags)
    if rows <= ROWS_PER_CURVE_TERM * curves.shape[1]:
        return plain
    curved = Stretch(values, lags, curves, least_scale)
    plain.complete = curved.complete
    worth = curves.shape[1] * math.log(rows) + bar
    straight = fitted(plain)
    bent = fitted(curved).deviance
    if straight.deviance - bent <= worth:
        return plain
    shifted = with_another(straight, lambda *_: bar)  # the curves may be standing in for one shift
    if shifted.deviance > min(bent - bar, fitted(curved, shifted.shifts).deviance + worth):
        return Stretch(values, lags, curves, max(least_scale, CURVE_ERROR * span))
    return plain


def _pieces(values: Floats, lags: Sequence[Lag], bar: float) -> list[Piece]:
    """Segment the target or, if it has inputs, what they and its own past leave unexplained."""
    if not any(column for column, _ in lags):
        return partition(values[:, 0], bar + UNSEEN_CHARGE)
    return partition(local_errors(values, lags), DRIVEN_CUT * (bar + UNSEEN_CHARGE))


def _events(values: Floats, lags: Sequence[Lag], alarms: Sequence[int], bar: float, dt: float) -> list[Event]:
    """Return the changes of one stretch."""
    stretch = _stretch(values, lags, bar)
    if stretch is None:
        return []
    pieces = [] if stretch.others.size else _pieces(values, lags, bar)  # a curve leaves steps in the errors
    cuts = [piece.start for piece in pieces[1:]]
    usual_factor = CURVED_BAR if stretch.others.size else 1.0
    dynamics_factor = usual_factor * (1.0 if stretch.columns.any() else UNDRIVEN)

    def alarms_for(shift: Shift) -> set[int]:
        return {alarm for alarm in alarms if -EDGE <= alarm - shift.start <= shift.width + ALARM_DELAY and shift.start}

    def bar_of(shift: Shift, others: Sequence[Shift]) -> float:
        is_cut = shift.form in ("level", "load") and any(abs(shift.start - cut) <= EDGE // 2 for cut in cuts)
        was_seen = is_cut or alarms_for(shift).difference(*map(alarms_for, others))
        factor = dynamics_factor if shift.form == "dynamics" else usual_factor
        return factor * (bar if was_seen else bar + UNSEEN_CHARGE)

    return events_of(find_shifts(stretch, bar_of, pieces), dt)


def _next_stretch(marks: Sequence[int], start: int, rows: int) -> tuple[int, int]:
    """Return the rows around the first few marks. A long run of marks is cut in its widest gap."""
    gaps = np.diff(marks[: MOST_MARKS + 1])
    far = np.flatnonzero(gaps >= 2 * REACH)
    if far.size:
        last = int(far[0])
    elif len(marks) > MOST_MARKS:
        last = MOST_MARKS // 2 + int(gaps[MOST_MARKS // 2 :].argmax())
    else:
        last = len(marks) - 1
    stop = marks[last] + REACH
    if last + 1 < len(marks):
        stop = min(stop, (marks[last] + marks[last + 1] + 1) // 2)
    elif rows - stop < REACH:
        stop = rows
    is_whole = rows <= 2 * REACH and start == 0
    return 0 if is_whole else max(start, marks[0] - REACH), stop


def _all_events(values: Floats, lags: Sequence[Lag], alarms: list[int], bar: float, dt: float) -> Iterator[Event]:
    """Fit the rows around the alarms and the whole log's cuts. A stretch in which a drift goes on is lengthened."""
    rows = len(values)
    # With inputs, a curve or a new gain makes the errors step whenever an input does. So only stretches are cut then.
    is_driven = any(column for column, _ in lags)
    cuts = [] if is_driven else [piece.start for piece in _pieces(values, lags, bar)[1:]]
    marks = sorted({*alarms, *cuts})
    if not marks and rows <= 2 * REACH:
        marks = [rows // 2]
    stop = 0
    while marks := [mark for mark in marks if mark >= stop]:
        start, stop = _next_stretch(marks, stop, rows)
        while True:
            events = _events(values[start:stop], lags, [alarm - start for alarm in alarms], bar, dt)
            goes_on = any(event.gradual and event.end > NEAR_THE_END * (stop - start) for event in events)
            if not goes_on or stop == rows or stop - start >= LONGEST_STRETCH or len(events) > 2:
                break
            stop = min(2 * stop - start, rows)
        yield from (event._replace(start=event.start + start, end=event.end + start) for event in events)


def _as_change(event: Event, alarms: Sequence[int], context: Context) -> Change:
    raised = (alarm for alarm in alarms if event.start - EDGE <= alarm <= event.end + ALARM_DELAY)
    duration = (event.end - event.start + 1) * context.dt
    margin = CONFIDENCE_DEVIATIONS * event.deviation
    rate = float(event.size / duration) if event.gradual else math.nan
    return Change(
        step=event.start,
        detected=max(next(raised, event.end), event.start),
        kind=event.kind,
        signal=context.signals[event.column],
        before=float(event.before),
        after=float(event.after),
        low=float(event.after - margin),
        high=float(event.after + margin),
        rate=rate,
    )


def find_changes(
    values: Floats, context: Context, interval: float = USUAL_INTERVAL, most: int | None = None
) -> list[Change]:
    """Find the changes of one target in a whole log.

    Parameters
    ----------
    values
        (rows, signals): the one target of the context, and then its inputs.
    context
        The signals' names and the clock.
    interval
        The least mean number of rows between false alarms.
    most
        The search ends once it has so many.

    Returns
    -------
    list of Change
        In order of time.
    """
    clean, closed, lags = without_seasons(values, context)
    raw = np.column_stack([np.where(closed, np.nan, values[:, 0]), values[:, 1:]])
    alarms = _watched(raw, lags, context, interval)
    changes = []
    for alarm, rows in _freezes(values[:, 0], alarms):
        changes.append(alarm)
        clean[rows, 0] = np.nan
    had_season = np.nanmax(np.abs(np.nan_to_num(clean - raw))) > 0
    if had_season:
        alarms = _watched(clean, lags, context, interval)
    ticks = [alarm.detected for alarm in alarms if alarm.kind != "stuck"]
    events = _all_events(clean, lags, ticks, threshold_for(interval, len(context.inputs)), context.dt)
    changes += [_as_change(event, ticks, context) for event in itertools.islice(events, most)]
    return sorted(changes)


def _alone(values: Floats, context: Context, place: int) -> tuple[Floats, Context]:
    """Return one target with the inputs."""
    columns = [place, *range(len(context.targets), len(context.signals))]
    return values[:, columns], dataclasses.replace(context, targets=context.targets[place : place + 1])


def changes_of_targets(
    values: Floats, context: Context, interval: float = USUAL_INTERVAL, most: int | None = None
) -> list[tuple[str, Change]]:
    """Return what `find_changes` finds for every target, each change with its target's name, in order of time."""
    found = []
    for place, name in enumerate(context.targets):
        if np.isfinite(values[:, place]).sum() >= FEWEST_ROWS:
            found += [(name, change) for change in find_changes(*_alone(values, context, place), interval, most)]
    return sorted(found, key=lambda pair: pair[1].step)


def told(changes: Sequence[Change], time: TimeBase, most: int) -> list[str]:
    """Return the first few changes, in words."""
    sentences = [change.sentence(time) for change in changes[:most]]
    if len(changes) > most:
        sentences.append("There are more changes; `simkit changes` lists them all.")
    return sentences


def _step_response(values: Floats, lags: Sequence[Lag], column: int) -> Floats:
    weights = plain_weights(values, lags)
    columns, orders = np.transpose(lags)
    numerator = np.bincount(orders, weights * (columns == column))
    return np.asarray(lfilter(numerator, denominator(lags, weights), np.ones(RESPONSE_ROWS)))


def step_responses(values: Floats, context: Context, changes: Sequence[Change]) -> list[tuple[Change, str, Floats]]:
    """Return the first target's response to an input, before and after its first few changes of gain or dynamics."""
    shown = [place for place, change in enumerate(changes) if change.kind in ("gain", "dynamics")][:MOST_RESPONSES]
    if not shown or not context.inputs:
        return []
    values, context = _alone(values, context, 0)
    values, _, lags = without_seasons(values, context)
    edges = [0, *(change.step for change in changes), len(values)]
    found = []
    for place in shown:
        change = changes[place]
        column = context.signals.index(change.signal) or 1
        before = values[max(edges[place], change.step - REACH) : change.step]
        after = values[change.step : min(edges[place + 2], change.step + REACH)]
        if min(len(before), len(after)) <= 3 * len(lags):
            continue
        responses = np.array([_step_response(side, lags, column) for side in (before, after)])
        if np.abs(responses).max() < 1e12:
            moves = np.abs(np.diff(responses)).max(axis=0)
            settled = int(np.flatnonzero(moves > SETTLED_MOVE * moves.max()).max(initial=10)) + 5
            found.append((change, context.signals[column], responses[:, :settled]))
    return found
