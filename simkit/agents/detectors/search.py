"""Finding the shifts in a stretch: the likeliest is added, and all are then placed anew, until none is worth adding."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from simkit.agents.detectors.ramps import EDGE, RAMP_CHARGE, best_place, ladder, widths_near
from simkit.agents.detectors.shifts import Fit, Shift, Stretch, fitted
from simkit.compiling.fields import Floats

MOST_SHIFTS = 16  # in a stretch
COINCIDENT = 10.0  # in deviance: a shift of the noise that fits no worse than this at another shift began with it
POLISHED = 3  # of the shifts that are tried, the best so many are placed anew before one is chosen
SLIGHT, SLIGHT_CHARGE = 0.05, 30.0  # a share of a gain, and deviance
LEAST_PROMISE = 0.2  # of the bar: a shift that explains less than this at first sight is not fitted

Bar = Callable[[Shift, Sequence[Shift]], float]  # for a shift, beside some others


def _charge(shift: Shift, size: Floats, stretch: Stretch) -> float:
    """Schwarz's, for each number beyond the first. On a tie, a level is the simplest explanation.

    Where an input stays far from 0, a slight change of its gain passes for an offset, which is far more common.
    """
    numbers = {"slope": 1, "dynamics": 1 + int(stretch.columns.any())}.get(shift.form, 0)
    slight = SLIGHT_CHARGE * bool(shift.column and abs(size[0]) < SLIGHT)
    return (
        numbers * (math.log(stretch.rows) + 2) + RAMP_CHARGE * (shift.width > 1) + 2 * (shift.form != "level") + slight
    )


def _noise_shift(fit: Fit, errors: Floats) -> tuple[float, Shift]:
    """By Laplace's likelihood, which bears heavy tails."""
    rows = np.flatnonzero(fit.stretch.complete)
    after, count = np.cumsum(np.abs(errors[rows])[::-1])[::-1] + 1e-100, np.arange(rows.size, 0, -1)
    inner = slice(EDGE, -EDGE)
    costs = sum(
        n[inner] * np.log(np.maximum(total[inner], 1e-100) / n[inner])
        for total, n in ((after, count), (after[0] - after, rows.size - count))
    )
    return 3 * (rows.size * math.log(after[0] / rows.size) - np.min(costs)), Shift(
        "noise", int(rows[inner][np.argmin(costs)])
    )


def _forms(stretch: Stretch) -> list[tuple[str, int]]:
    """Those that change the regression's weights, each with its input."""
    inputs = sorted(set(stretch.columns.tolist()) - {0})
    return [("load", 0), ("dynamics", 0), *itertools.product(("gain", "slope"), inputs)]


def _proposals(fit: Fit) -> Iterator[tuple[float, Shift]]:
    """The best shift of each form, with a rough figure for what it explains."""
    stretch, step, plain = fit.stretch, np.ones(1, np.int64), np.ones(1)
    widths, ones, robust = ladder(stretch.rows), np.ones(stretch.rows), fit.precisions
    gain, *place = best_place(fit.errors, robust, ones, fit.polynomial, widths)
    yield gain, Shift("level", *place)
    # A large shift is an outlier to the present fit, and its lags have soaked up what follows. So look without either.
    gain, *place = best_place(fit.errors, stretch.complete / fit.scales**2, ones, fit.polynomial, widths)
    yield gain, Shift("level", *place)
    if not stretch.columns.any():
        rest = stretch.centred(stretch.values[:, 0] - fit.added())
        gain, *place = best_place(rest, stretch.complete / (np.var(rest) + stretch.least_scale**2), ones, plain, widths)
        yield gain, Shift("level", *place)
    for form, column in _forms(stretch):
        carrier = fit.carriers(form, column)[:, 0]
        gain, start, width = best_place(fit.errors, robust, carrier, plain, widths if form == "gain" else step)
        yield gain, Shift(form, start, width, column)
    yield _noise_shift(fit, fit.errors / fit.scales)


def _placed_anew(fit: Fit, place: int) -> Shift:
    """One shift where it fits best, with all else as it is."""
    shift, size, rows = fit.shifts[place], fit.sizes[place], fit.stretch.rows
    if shift.form in ("trend", "noise"):
        return shift
    explained = fit.signatures(shift) @ size
    widths = widths_near(shift.width, rows if shift.form in ("level", "gain") else 1)
    carrier, own = (
        (np.ones(rows), fit.polynomial)
        if shift.is_added
        else (fit.carriers(shift.form, shift.column) @ size, np.ones(1))
    )
    _, start, width = best_place(
        fit.errors + explained,
        fit.stretch.complete / fit.scales**2 * np.maximum(fit.precisions * fit.scales**2, 0.1),
        carrier,
        own,
        widths,
    )
    return shift._replace(start=start, width=width)


def _cost(fit: Fit) -> float:
    return fit.deviance + sum(_charge(shift, size, fit.stretch) for shift, size in zip(fit.shifts, fit.sizes))


def _polished(fit: Fit, places: range, rounds: int) -> Fit:
    for _ in range(rounds):
        shifts = [_placed_anew(fit, place) if place in places else own for place, own in enumerate(fit.shifts)]
        if shifts == fit.shifts or len(set(shifts)) < len(shifts):
            break
        if not _cost(moved := fitted(fit.stretch, shifts, fit)) < _cost(fit):
            break
        fit = moved
    return fit


def _evidence(shift: Shift, fit: Fit, without: Fit) -> float:
    return (_cost(without) - _cost(fit)) / fit.inflation(shift)


def with_another(fit: Fit, bar: Bar) -> Fit:
    """With the likeliest further shift that is worth its bar, if there is one."""
    stretch, newest = fit.stretch, range(len(fit.shifts), len(fit.shifts) + 1)
    proposed = {shift for gain, shift in _proposals(fit) if gain > LEAST_PROMISE * bar(shift, fit.shifts)}
    proposed = {*proposed, Shift("trend", 0, stretch.rows)} - set(fit.shifts)
    trials = sorted((fitted(stretch, [*fit.shifts, shift], fit) for shift in sorted(proposed)), key=_cost)
    if (
        trials and (start := trials[0].shifts[-1].start) and _cost(trials[0]) < _cost(fit)
    ):  # one form shows another the place
        rivals = {Shift(form, start, 1, column) for form, column in _forms(stretch)} - {*proposed, *fit.shifts}
        trials = sorted([*trials, *(fitted(stretch, [*fit.shifts, shift], fit) for shift in sorted(rivals))], key=_cost)
    best_of_form = sorted({trial.shifts[-1].form: trial for trial in reversed(trials)}.values(), key=_cost)
    trials = [_polished(trial, newest, 3) for trial in best_of_form[:POLISHED]]
    worthy = [own for own in trials if _evidence(own.shifts[-1], own, fit) > bar(own.shifts[-1], fit.shifts)]
    return min(worthy, key=_cost, default=fit)


def _snapped(fit: Fit, shift: Shift, rows: Sequence[int]) -> Fit:
    for row in sorted(rows, key=lambda own: abs(own - shift.start))[:1]:
        moved = fitted(fit.stretch, [own._replace(start=row) if own == shift else own for own in fit.shifts], fit)
        fit = moved if moved.deviance < fit.deviance + COINCIDENT else fit
    return fit


def find_shifts(stretch: Stretch, bar: Bar, marks: Sequence[int]) -> Fit:
    """Each shift that is kept lowers the deviance by its `bar` or more. `marks` are rows where something else
    changed."""
    fit = fitted(stretch)
    while len(fit.shifts) < MOST_SHIFTS and (wider := with_another(fit, bar)) is not fit:
        fit = _polished(wider, range(len(wider.shifts)), 2 * bool(fit.shifts))
    for shift in fit.shifts[:-1]:  # later ones may have made it needless, or shown it to be of another form
        without = fitted(stretch, [own for own in fit.shifts if own != shift], fit)
        other = with_another(without, bar)
        fit = other if _cost(other) < _cost(fit) or _evidence(shift, fit, without) < bar(shift, without.shifts) else fit
    for shift in [own for own in fit.shifts if own.form == "noise"]:
        fit = _snapped(fit, shift, [*marks, *(own.start for own in fit.shifts if own.form not in ("noise", "trend"))])
    return fitted(stretch, fit.shifts, fit)
