"""Finding the shifts in a stretch, by penalised likelihood.

Shifts are added one at a time, and all are then placed anew, until none is worth adding. Changes that are close
together can hide each other from that, so the search starts from a joint segmentation if that explains anything.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from simkit.agents.detectors.ramps import EDGE, RAMP_CHARGE, best_place, ladder, widths_near
from simkit.agents.detectors.shifts import Fit, Shift, Stretch, fitted
from simkit.compiling.fields import Floats
from simkit.methods.segmentation import Piece, partition

MOST_ADDED = 16  # shifts in a stretch, one at a time
COINCIDENT = 10.0  # in deviance: a shift of the noise that fits no worse than this at another shift began with it
POLISHED = 3  # of the shifts that are tried, the best so many are placed anew before one is chosen
SLIGHT = 0.05  # of a gain
SLIGHT_CHARGE = 30.0  # in deviance, for so slight a change of a gain
LEAST_PROMISE = 0.2  # of the bar: a shift that explains less than this at first sight is not fitted

Bar = Callable[[Shift, Sequence[Shift]], float]  # for a shift, beside some others


def _charge(shift: Shift, size: Floats, stretch: Stretch) -> float:
    """Return Schwarz's penalty, for each number beyond the first. On a tie, a level is the simplest explanation.

    Where an input stays far from 0, a slight change of its gain passes for an offset, which is far more common.
    """
    extra_numbers = {"slope": 1, "dynamics": 2 if stretch.columns.any() else 1}.get(shift.form, 0)
    charge = extra_numbers * (math.log(stretch.rows) + 2)
    if shift.width > 1:
        charge += RAMP_CHARGE
    if shift.form != "level":
        charge += 2
    if shift.column and abs(size[0]) < SLIGHT:
        charge += SLIGHT_CHARGE
    return charge


def _cost(fit: Fit) -> float:
    return fit.deviance + sum(_charge(shift, size, fit.stretch) for shift, size in zip(fit.shifts, fit.sizes))


def _evidence(shift: Shift, fit: Fit, without: Fit) -> float:
    return (_cost(without) - _cost(fit)) / fit.inflation(shift)


def _others(fit: Fit, shift: Shift) -> list[Shift]:
    return [other for other in fit.shifts if other != shift]


def _noise_shift(fit: Fit) -> tuple[float, Shift]:
    """Return the best shift of the noise by Laplace's likelihood, which bears heavy tails, and what it explains."""
    rows = np.flatnonzero(fit.stretch.complete)
    sizes = np.abs(fit.errors / fit.scales)[rows]
    total_after = np.cumsum(sizes[::-1])[::-1] + 1e-100
    count_after = np.arange(rows.size, 0.0, -1.0)

    def cost(total: Floats, count: Floats) -> Floats:
        inner = slice(EDGE, -EDGE)
        return np.asarray(count[inner] * np.log(np.maximum(total[inner], 1e-100) / count[inner]))

    costs = cost(total_after, count_after) + cost(total_after[0] - total_after, rows.size - count_after)
    unchanged = rows.size * math.log(total_after[0] / rows.size)
    return 3 * (unchanged - costs.min()), Shift("noise", int(rows[EDGE + costs.argmin()]))


def _forms(stretch: Stretch) -> list[tuple[str, int]]:
    """Return those that change the regression's weights, each with its input."""
    inputs = sorted(set(stretch.columns.tolist()) - {0})
    return [("load", 0), ("dynamics", 0), *itertools.product(("gain", "slope"), inputs)]


def _proposals(fit: Fit) -> Iterator[tuple[float, Shift]]:
    """Yield the best shift of each form, with a rough figure for what it explains."""
    stretch = fit.stretch
    widths = ladder(stretch.rows)
    robust = fit.precisions
    for precisions in (robust, stretch.complete / fit.scales**2):  # a large shift is an outlier to the present fit
        place = best_place(fit.errors, precisions, np.ones(stretch.rows), fit.polynomial, widths)
        yield place.gain, Shift("level", place.start, place.width)
    for form, column in _forms(stretch):
        carrier = fit.carriers(form, column)[:, 0]
        place = best_place(fit.errors, robust, carrier, np.ones(1), widths if form == "gain" else widths[:1])
        yield place.gain, Shift(form, place.start, place.width, column)
    yield _noise_shift(fit)


def _placed_anew(fit: Fit, index: int) -> Shift:
    """Return one shift where it fits best, with all else as it is."""
    shift = fit.shifts[index]
    size = fit.sizes[index]
    rows = fit.stretch.rows
    if shift.form in ("trend", "noise"):
        return shift
    carrier = np.ones(rows) if shift.is_added else fit.carriers(shift.form, shift.column) @ size
    robust_weights = np.maximum(fit.precisions * fit.scales**2, 0.1)
    widest = rows if shift.form in ("level", "gain") else 1
    place = best_place(
        errors=fit.errors + fit.signatures(shift) @ size,
        precisions=fit.stretch.complete / fit.scales**2 * robust_weights,
        carrier=carrier,
        polynomial=fit.polynomial if shift.is_added else np.ones(1),
        widths=widths_near(shift.width, widest),
    )
    return shift._replace(start=place.start, width=place.width)


def _polished(fit: Fit, first: int, rounds: int) -> Fit:
    """Place anew the shifts from the `first` on, for as long as that helps."""
    for _ in range(rounds):
        shifts = fit.shifts[:first] + [_placed_anew(fit, index) for index in range(first, len(fit.shifts))]
        if shifts == fit.shifts or len(set(shifts)) < len(shifts):
            break
        moved = fitted(fit.stretch, shifts, fit)
        if not _cost(moved) < _cost(fit):
            break
        fit = moved
    return fit


def with_another(fit: Fit, bar: Bar) -> Fit:
    """Return the fit with the likeliest further shift that is worth its bar, or else the same fit."""
    stretch = fit.stretch

    def tried(shifts: set[Shift]) -> list[Fit]:
        return [fitted(stretch, [*fit.shifts, shift], fit) for shift in sorted(shifts - set(fit.shifts))]

    proposed = {shift for gain, shift in _proposals(fit) if gain > LEAST_PROMISE * bar(shift, fit.shifts)}
    proposed.add(Shift("trend", 0, stretch.rows))
    trials = sorted(tried(proposed), key=_cost)
    if trials and trials[0].shifts[-1].start and _cost(trials[0]) < _cost(fit):  # one form shows another the place
        start = trials[0].shifts[-1].start
        trials += tried({Shift(form, start, 1, column) for form, column in _forms(stretch)} - proposed)
    best_of_form: dict[str, Fit] = {}
    for trial in sorted(trials, key=_cost):
        best_of_form.setdefault(trial.shifts[-1].form, trial)
    finalists = [_polished(trial, len(fit.shifts), rounds=3) for trial in list(best_of_form.values())[:POLISHED]]
    worthy = [
        wider for wider in finalists if _evidence(wider.shifts[-1], wider, fit) > bar(wider.shifts[-1], fit.shifts)
    ]
    return min(worthy, key=_cost, default=fit)


def _grown(fit: Fit, bar: Bar) -> Fit:
    """Add shifts one at a time. Later ones may make an earlier one needless, or show it to be of another form."""
    given = len(fit.shifts)
    for _ in range(MOST_ADDED):
        wider = with_another(fit, bar)
        if wider is fit:
            break
        fit = _polished(wider, first=0, rounds=2) if fit.shifts else wider
    for shift in fit.shifts[given:-1]:
        without = fitted(fit.stretch, _others(fit, shift), fit)
        other = with_another(without, bar)
        if _cost(other) < _cost(fit) or _evidence(shift, fit, without) < bar(shift, without.shifts):
            fit = other
    return fit


def _pruned(fit: Fit, bar: Bar) -> Fit:
    """Drop the weakest move of the level by Wald's test, for as long as one is not worth its bar."""
    while True:
        margins = {
            shift: (size[0] / (deviation + 1e-300)) ** 2 / fit.inflation(shift) / bar(shift, _others(fit, shift))
            for shift, size, deviation in zip(fit.shifts, fit.sizes, fit.deviations)
            if shift.is_added or shift.form == "load"
        }
        if not margins or min(margins.values()) > 1:
            return fit
        fit = fitted(fit.stretch, _others(fit, min(margins, key=margins.__getitem__)), fit)


def _shifts_of(pieces: Sequence[Piece], form: str) -> list[Shift]:
    """Return shifts that can follow any such pieces: a step at each cut, and a ramp along each piece that slopes."""
    has_trend = pieces[0].slopes
    shifts = [Shift("trend", 0, pieces[-1].stop)] if has_trend else []
    for piece in pieces[1:]:
        shifts.append(Shift(form, piece.start))
        if piece.slopes or has_trend:
            shifts.append(Shift("level", piece.start, piece.stop - piece.start))
    return shifts


def _with_bursts(fit: Fit, bar: Bar) -> Fit:
    """Add the shifts of the noise that a segmentation of the errors' sizes finds, if they are worth their bars."""
    sizes = np.where(fit.stretch.complete, np.sqrt(np.abs(fit.errors)), np.nan)  # the root is nearly Gaussian
    least = bar(Shift("noise", 0), ())
    shifts = [Shift("noise", piece.start) for piece in partition(sizes, least)[1:]]
    if not shifts:
        return fit
    wider = fitted(fit.stretch, [*fit.shifts, *shifts], fit)
    return wider if _evidence(shifts[0], wider, fit) > least * len(shifts) else fit


def _snapped(fit: Fit, shift: Shift) -> Fit:
    """Move a shift of the noise to the nearest other shift, if it fits about as well there."""
    starts = [other.start for other in fit.shifts if other.form not in ("noise", "trend")]
    starts += [other.start + other.width for other in fit.shifts if other.form == "level" and other.width > 1]
    if not starts:
        return fit
    nearest = shift._replace(start=min(starts, key=lambda start: abs(start - shift.start)))
    moved = fitted(fit.stretch, [nearest if other == shift else other for other in fit.shifts], fit)
    return moved if moved.deviance < fit.deviance + COINCIDENT else fit


def find_shifts(stretch: Stretch, bar: Bar, pieces: Sequence[Piece]) -> Fit:
    """Find all the shifts of a stretch.

    Parameters
    ----------
    stretch
        The rows, and their regressors.
    bar
        The fall in deviance that each shift must earn.
    pieces
        A joint segmentation of the rows, from which the search also starts.

    Returns
    -------
    Fit
        The one with the least deviance, counting each shift's bar.
    """

    def penalised(fit: Fit) -> float:
        return _cost(fit) + sum(bar(shift, _others(fit, shift)) for shift in fit.shifts)

    unchanged = fitted(stretch)
    is_driven = stretch.columns.any()
    forms = ("level", "load") if is_driven else ("level",)
    results = []
    for form in forms if len(pieces) > 1 else ():
        joint = _pruned(_with_bursts(fitted(stretch, _shifts_of(pieces, form)), bar), bar)
        joint = _pruned(_polished(joint, first=0, rounds=2), bar)
        if joint.shifts and penalised(joint) < penalised(unchanged):
            results.append(_pruned(_grown(joint, bar), bar))
    if is_driven or not results:  # with an input, the steps of the errors may be those of one change of its gain
        results.append(_grown(unchanged, bar))
    best = min(results, key=penalised)
    for shift in [shift for shift in best.shifts if shift.form == "noise"]:
        best = _snapped(best, shift)
    return fitted(stretch, best.shifts, best)
