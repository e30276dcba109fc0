"""Oscillation, by the regularity of the autocorrelation's zero crossings (Thornhill, Huang and Zhang, 2003)."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY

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
    """Find the strongest regular cycle. Slow drift and quick noise are filtered out first, since they hide crossings.

    If the highest peak is mere drift, the one that has most power for its frequency is tried.
    """
    if np.count_nonzero(~np.isnan(signal)) < FEWEST_CYCLES * SHORTEST_PERIOD or not np.nanstd(signal) > 0:
        return None
    frequencies, power = power_spectrum(signal)
    is_eligible = (frequencies >= FEWEST_CYCLES / signal.size) & (frequencies <= 1 / SHORTEST_PERIOD)
    eligible_power = np.where(is_eligible, power, 0.0)
    highest_peak = frequencies[np.argmax(eligible_power)]
    steepest_peak = frequencies[np.argmax(eligible_power * frequencies)]
    for peak in dict.fromkeys([highest_peak, steepest_peak]):
        oscillation = _cycle(frequencies, power, peak, signal.size)
        if oscillation:
            return oscillation
    return None


def _cycle(frequencies: Floats, power: Floats, peak: float, size: int) -> Oscillation | None:
    """Return the cycle in the band around a peak of the spectrum, if it is regular and lasts."""
    is_above_drift = frequencies > peak / BAND
    band_power = np.where(is_above_drift & (frequencies < peak * BAND), power, 0.0)
    correlation = fft.irfft(band_power)[: size * 3 // 4]
    overlap = 1 - np.arange(correlation.size) / size
    correlation /= (correlation[0] + TINY) * overlap

    before_zeros = np.flatnonzero(correlation[:-1] * correlation[1:] < 0)[: HALF_CYCLES + 1]
    if before_zeros.size <= FEWEST_CYCLES or band_power.sum() < LEAST_SHARE * power[is_above_drift].sum():
        return None
    fall = correlation[before_zeros] - correlation[before_zeros + 1]
    periods = 2 * np.diff(before_zeros + correlation[before_zeros] / fall)
    period = periods.mean()
    regularity = period / (3 * periods.std() + 1e-3 * period)
    early_amplitude = np.sqrt(2 * np.mean(correlation[before_zeros[1] : before_zeros[-1]] ** 2))
    if regularity < REGULAR or early_amplitude < LASTING:
        return None

    late_start = min(round(LATE * period), size // 2)
    late_amplitude = np.sqrt(2 * np.mean(correlation[late_start : late_start + round(2 * period)] ** 2))
    return Oscillation(
        period=float(period),
        amplitude=float(np.sqrt(2 * band_power.sum())),
        regularity=float(regularity),
        share=float(band_power.sum() / power.sum()),
        steadiness=float(late_amplitude / max(early_amplitude, 0.5)),
    )
