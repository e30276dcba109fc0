"""Oscillation, by the regularity of the autocorrelation's zero crossings (Thornhill, Huang and Zhang, 2003)."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from simkit.compiling.fields import Floats

FEWEST_CYCLES = 4  # in a record, for a period to be believed
HALF_CYCLES = 8  # of the autocorrelation, that are looked at
REGULAR = 1.0  # the mean period over three of its deviations
LASTING = 0.3  # the share of its variance that a cycle keeps correlated, over those half cycles
LATE = 25.0  # periods, after which only a cycle that is driven is still in step with itself
LEAST_SHARE = 0.25  # of the signal's variance, that must lie in the cycle's band
BAND = 3.0  # the factor on either side of the strongest frequency that is kept
SHORTEST_PERIOD = 4.0  # ticks: anything quicker cannot be told from noise


class Oscillation(NamedTuple):
    period: float  # in ticks
    amplitude: float  # of a sine wave with the same power
    regularity: float
    share: float  # of the signal's variance
    steadiness: float  # 1 for a steady cycle, and less for one that dies away and is stirred up again


def power_spectrum(signal: Floats) -> tuple[Floats, Floats]:
    """Cycles a tick, and the variance at each. The signal is padded, so that its transform is an autocorrelation."""
    known = np.flatnonzero(~np.isnan(signal))
    filled = np.interp(np.arange(signal.size), known, signal[known])
    size = 2 * fft.next_fast_len(signal.size, real=True)
    return fft.rfftfreq(size), 2 * np.abs(fft.rfft(filled - filled.mean(), size)) ** 2 / (size * signal.size)


def find_oscillation(signal: Floats) -> Oscillation | None:
    """The strongest regular cycle. Slow drift and quick noise are filtered out first, since they hide crossings.

    If the highest peak is mere drift, the one that has most for its frequency is tried.
    """
    if np.count_nonzero(~np.isnan(signal)) < FEWEST_CYCLES * SHORTEST_PERIOD or not np.nanstd(signal) > 0:
        return None
    frequencies, power = power_spectrum(signal)
    eligible = (frequencies >= FEWEST_CYCLES / signal.size) & (frequencies <= 1 / SHORTEST_PERIOD)
    peaks = dict.fromkeys(frequencies[np.argmax(power * eligible * frequencies**tilt)] for tilt in (0, 1))
    return next(filter(None, (_cycle(frequencies, power, peak, signal.size) for peak in peaks)), None)


def _cycle(frequencies: Floats, power: Floats, peak: float, size: int) -> Oscillation | None:
    band = power * ((frequencies > peak / BAND) & (frequencies < peak * BAND))
    correlation = fft.irfft(band)[: size * 3 // 4]
    correlation /= (correlation[0] + 1e-300) * (1 - np.arange(correlation.size) / size)
    at = np.flatnonzero(correlation[:-1] * correlation[1:] < 0)[: HALF_CYCLES + 1]
    if at.size <= FEWEST_CYCLES or band.sum() < LEAST_SHARE * power[frequencies > peak / BAND].sum():
        return None
    periods = 2 * np.diff(at + correlation[at] / (correlation[at] - correlation[at + 1]))
    regularity = periods.mean() / (3 * periods.std() + 1e-3 * periods.mean())
    lasting = np.sqrt(2 * np.mean(correlation[at[1] : at[-1]] ** 2))
    if regularity < REGULAR or lasting < LASTING:
        return None
    late = correlation[min(round(LATE * periods.mean()), size // 2) :][: round(2 * periods.mean())]
    steadiness = np.sqrt(2 * np.mean(late**2)) / max(lasting, 0.5)
    return Oscillation(
        *map(float, (periods.mean(), np.sqrt(2 * band.sum()), regularity, band.sum() / power.sum(), steadiness))
    )
