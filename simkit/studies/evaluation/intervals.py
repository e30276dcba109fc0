"""How sure a mean is. Samples are replications, or long batches of one run; never single ticks."""

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats

LEVEL = 0.95
BATCHES = 12
FEWEST_BATCHES = 3
SHORTEST_BATCH = 8  # ticks, for each tick of the horizon


def batch_samples(totals: Floats, counts: Floats, shortest: float) -> Floats:
    """Near-independent samples from one run, whose mean is the run's mean.

    `totals` is (…, segments). Segments are joined into batches of about equal count, each at least `shortest`, so that
    little autocorrelation crosses from one to the next. Too short a run gives a single sample, and so no interval.
    """
    total = counts.sum()
    with np.errstate(invalid="ignore"):
        mean = totals.sum(axis=-1, keepdims=True) / total
    wanted = min(BATCHES, int(total // shortest))
    if wanted < FEWEST_BATCHES:
        return mean
    batch = np.minimum((np.cumsum(counts) - counts / 2) * wanted // total, wanted - 1)
    starts = np.flatnonzero(np.diff(batch, prepend=-1))
    if starts.size < FEWEST_BATCHES:
        return mean
    sizes = np.add.reduceat(counts, starts)
    means = np.add.reduceat(totals, starts, axis=-1)[..., sizes > 0] / sizes[sizes > 0]
    plain = means.mean(axis=-1, keepdims=True)
    # Scaling keeps losses positive, where a shift would not.
    return means * mean / plain if (means >= 0).all() and plain.all() else means + mean - plain


def mean_interval(samples: Floats) -> tuple[float, float, float]:
    """The mean and its 95% t interval, which is NaN for fewer than two samples. NaN samples are left out."""
    samples = samples[~np.isnan(samples)]
    if samples.size < 2:
        return float(samples[0]) if samples.size else np.nan, np.nan, np.nan
    mean = float(samples.mean())
    half = float(special.stdtrit(samples.size - 1, (1 + LEVEL) / 2) * samples.std(ddof=1) / np.sqrt(samples.size))
    return mean, mean - half, mean + half


def share_interval(hits: int, trials: int) -> tuple[float, float, float]:
    """A chance, with its exact (Clopper-Pearson) interval."""
    tail = (1 - LEVEL) / 2
    low = special.betaincinv(hits, trials - hits + 1, tail) if hits else 0.0
    high = special.betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1.0
    return hits / trials, float(low), float(high)
