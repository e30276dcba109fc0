"""Where a step or a ramp fits best."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from simkit.compiling.fields import Floats, Ints
from simkit.methods.filtering import lfilter

EDGE = 6  # rows that a change leaves on each side, at least
WIDER = 1.8  # from one width of ramp that is tried to the next
RAMP_CHARGE = 6.0  # in deviance, for choosing a width


class Place(NamedTuple):
    """Of a ramp. One whose width is a row is a step."""

    gain: float  # the fall in the weighted squares
    start: int
    width: int


def best_place(errors: Floats, precisions: Floats, carrier: Floats, polynomial: Floats, widths: Ints) -> Place:
    """Find the ramp that best explains some errors, once it has passed through a `polynomial` and times a `carrier`.

    Each ramp's correlation with the errors is taken at every start at once, by Fourier transforms.
    """
    rows = errors.size
    size = fft.next_fast_len(2 * rows, real=True)
    weighted = precisions * carrier
    total = weighted @ carrier + 1e-300
    templates = lfilter(polynomial, [1], np.minimum(np.arange(1, rows + 1) / widths[:, None], 1.0))

    def correlated(spectra: Floats, series: Floats) -> Floats:
        return np.asarray(fft.irfft(spectra * fft.rfft(series, size), size)[:, :rows])

    spectra = fft.rfft(templates, size).conj()
    products = correlated(spectra, weighted * errors)
    shared = correlated(spectra, weighted * carrier)
    squares = correlated(fft.rfft(templates**2, size).conj(), weighted * carrier)
    centred_squares = squares - shared**2 / total + 1e-9 * squares.max() + 1e-300
    gains = (products - shared * (weighted @ errors) / total) ** 2 / centred_squares
    seen = np.cumsum(precisions > 0)
    gains[:, (seen <= EDGE) | (seen > seen[-1] - EDGE)] = 0.0
    charges = np.where(widths > 1, RAMP_CHARGE, 0.0)
    which, start = np.unravel_index((gains - charges[:, None]).argmax(), gains.shape)
    return Place(float(gains[which, start]), int(start), min(int(widths[which]), rows - int(start)))


def ladder(rows: int) -> Ints:
    """Return widths from one row up to all of them."""
    return np.unique(np.rint(WIDER ** np.arange(math.log(rows, WIDER) + 1))).astype(np.int64)


def widths_near(width: int, rows: int) -> Ints:
    """Return widths close to this one, and the two extremes."""
    near = np.rint([1, rows, *width * WIDER ** np.linspace(-0.7, 0.7, 9), *width + np.arange(-3, 4)])
    return np.unique(np.clip(near, 1, rows)).astype(np.int64)
