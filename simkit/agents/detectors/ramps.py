"""Where a step or a ramp fits best, and the changes of level that are plain to the eye."""

import itertools
import math

import numpy as np
from scipy import fft

from simkit.agents.detectors.shifts import Shift
from simkit.compiling.fields import Floats, Ints
from simkit.methods.filtering import lfilter

EDGE = 6  # rows that a change leaves on each side, at least
WIDER = 1.8  # from one width of ramp that is tried to the next
RAMP_CHARGE = 6.0  # in deviance, for choosing a width
EVIDENT = 10.0  # times the spread of all else
WANDERING = 6.0  # deviations of a random walk
LEAST_SHARE = 0.1  # of the signal's range
FROM_THE_START = 0.05  # of its width: a ramp that begins this early was under way before the log
MOST_EVIDENT = 12
LEAST_PROGRESS = 0.9  # a ramp that leaves more than this share of the squares ends the search


def best_place(
    errors: Floats, precisions: Floats, carrier: Floats, own: Floats, widths: Ints
) -> tuple[float, int, int]:
    """The fall in the weighted squares, the start and the width, for the best ramp through the polynomial `own`.

    Each ramp's correlation with the errors is taken at every start at once, by Fourier transforms.
    """
    rows, weighted = errors.size, precisions * carrier
    size, total = fft.next_fast_len(2 * rows, real=True), weighted @ carrier + 1e-300
    templates = lfilter(own, [1], np.minimum(np.arange(1, rows + 1) / widths[:, None], 1.0))
    plain, squared = (fft.rfft(part, size).conj() for part in (templates, templates**2))
    products, shared, squares = (
        fft.irfft(spectra * fft.rfft(series, size), size)[:, :rows]
        for spectra, series in ((plain, weighted * errors), (plain, weighted * carrier), (squared, weighted * carrier))
    )
    gains = (products - shared * (weighted @ errors) / total) ** 2 / (
        squares - shared**2 / total + 1e-9 * squares.max() + 1e-300
    )
    seen = np.cumsum(precisions > 0)
    gains[:, (seen <= EDGE) | (seen > seen[-1] - EDGE)] = 0.0
    which, start = np.unravel_index((gains - RAMP_CHARGE * (widths > 1)[:, None]).argmax(), gains.shape)
    return float(gains[which, start]), int(start), min(int(widths[which]), rows - int(start))


def ladder(rows: int) -> Ints:
    return np.unique(np.rint(WIDER ** np.arange(math.log(rows, WIDER) + 1))).astype(np.int64)


def widths_near(width: int, rows: int) -> Ints:
    near = np.rint([1, rows, *width * WIDER ** np.linspace(-0.7, 0.7, 9), *width + np.arange(-3, 4)])
    return np.unique(np.clip(near, 1, rows)).astype(np.int64)


def _wandering(errors: Floats, shift: Shift) -> float:
    """The furthest that errors like these would take the level, by chance, over a ramp's width."""
    lag = max(min(shift.width, errors.size // 20), 1)
    return WANDERING * float(np.std(errors[lag:] - errors[:-lag])) * math.sqrt(shift.width / lag)


def evident_levels(y: Floats) -> dict[Shift, float]:
    """The ramps and the trend, with their sizes, that dwarf all else in a signal, by plain least squares.

    A regression on the signal's own lags would take a large, uneven ramp for a spell of wandering.
    """
    known, ones, trend = ~np.isnan(y), np.ones(y.size), Shift("trend", 0, y.size)

    def fit(shifts: list[Shift]) -> tuple[Floats, Floats]:
        X = np.column_stack([*(own.shape(y.size) for own in shifts), ones])
        sizes = np.linalg.lstsq(X[known], y[known])[0]
        return sizes[:-1], np.where(known, y - X @ sizes, 0.0)

    def best(errors: Floats, widths: Ints) -> Shift:
        scale = np.median(np.diff(errors) ** 2) + 1e-12 * errors.var() + 1e-100
        return Shift("level", *best_place(errors, known / scale, ones, ones[:1], widths)[1:])

    def placed_anew(shifts: list[Shift]) -> list[Shift]:
        for turn, place in itertools.product(range(3), range(len(shifts))):
            if (shift := shifts[place]) != trend:
                sizes, errors = fit(shifts)
                shifts[place] = best(
                    errors + sizes[place] * shift.shape(y.size),
                    widths_near(shift.width, y.size) if turn else ladder(y.size),
                )
        return shifts

    def with_ends_moved(shifts: list[Shift]) -> list[Shift]:
        """Beside a trend, a ramp that is placed with the trend held fixed creeps to its place too slowly."""
        for place, step in itertools.product(range(len(shifts) * (trend in shifts)), 2 ** np.arange(7)[::-1]):
            if (shift := shifts[place]).width > step < shift.start:
                moved = [
                    shift._replace(start=shift.start + int(by), width=shift.width - int(by)) for by in (0, step, -step)
                ]
                shifts = min(
                    ([*shifts[:place], own, *shifts[place + 1 :]] for own in moved), key=lambda own: fit(own)[1].var()
                )
        return shifts

    shifts, found, errors = list[Shift](), {}, fit([])[1]
    while len(shifts) < MOST_EVIDENT and errors.std() > 1e-9 * np.abs(y[known]).max():
        options = [[*shifts, own] for own in (trend, best(errors, ladder(y.size))) if own not in shifts]
        options += [[*shifts, trend, best(fit([*shifts, trend])[1], ladder(y.size))]] * (trend not in shifts)
        shifts = min(
            map(placed_anew, options),
            key=lambda own: (fit(own)[1].var() + 1e-18) / LEAST_PROGRESS ** (len(own) - (trend in own) / 2),
        )
        for shift in [own for own in shifts if 0 < own.start < FROM_THE_START * own.width]:  # it is a trend that turns
            end = shift.start + shift.width
            turn = [Shift("level", end, y.size - end)] * (end < y.size - EDGE)
            shifts = list(dict.fromkeys([trend, *(own for own in shifts if own != shift), *turn]))
        shifts = with_ends_moved(shifts)
        for shift in shifts[:-1]:
            others = [own for own in shifts if own != shift]
            shifts = others if LEAST_PROGRESS * fit(others)[1].var() < fit(shifts)[1].var() else shifts
        before, (sizes, errors) = errors, fit(shifts)
        if errors.var() > LEAST_PROGRESS * before.var() or abs(sizes[-1]) < LEAST_SHARE * np.ptp(y[known]):
            break
        if all(
            abs(size) > max(EVIDENT * errors[known].std(), _wandering(errors, own)) for own, size in zip(shifts, sizes)
        ):
            found = dict(zip(shifts, sizes.tolist()))
    return found
