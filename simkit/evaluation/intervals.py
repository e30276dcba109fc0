"""How sure a comparison is. Samples are replications, or long batches of one run; never single ticks."""

import numpy as np
from scipy import special

from simkit.jit import Floats

LEVEL = 0.95
BATCHES = 12
FEWEST_BATCHES = 3
DRAWS = 20_000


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
    excess = np.add.reduceat(totals - mean * counts, starts, axis=-1)
    return mean + excess * starts.size / total


def mean_interval(samples: Floats) -> tuple[float, float, float]:
    """The mean and its 95% t interval, which is NaN for fewer than two samples. NaN samples are left out."""
    samples = samples[~np.isnan(samples)]
    if samples.size < 2:
        return float(samples[0]) if samples.size else np.nan, np.nan, np.nan
    mean = float(samples.mean())
    half = float(special.stdtrit(samples.size - 1, (1 + LEVEL) / 2) * samples.std(ddof=1) / np.sqrt(samples.size))
    return mean, mean - half, mean + half


def ratio_interval(samples: Floats, baseline: Floats) -> tuple[float, float, float]:
    """The ratio of two paired means, with its interval by the delta method."""
    ratio = samples.mean() / baseline.mean()
    return mean_interval(ratio + (samples - ratio * baseline) / baseline.mean())


def share_interval(hits: int, trials: int) -> tuple[float, float, float]:
    """A chance, with its exact (Clopper-Pearson) interval."""
    tail = (1 - LEVEL) / 2
    low = special.betaincinv(hits, trials - hits + 1, tail) if hits else 0.0
    high = special.betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1.0
    return hits / trials, float(low), float(high)


def confidence_set(losses: Floats) -> list[int]:
    """The agents that cannot be ruled out as best, from losses that are (agents, samples).

    This is the model confidence set of Hansen, Lunde and Nason (2011) with the range statistic: drop the agent that
    loses most surely to another, until no pair differs by more than chance allows among so many. That allowance comes
    from Gaussian draws with the losses' own correlation. Each pair's t statistic is first turned into a normal score,
    which keeps the level when samples are few.
    """
    agents, samples = losses.shape
    if samples < 2 or agents < 2:
        return list(range(agents))
    size = np.maximum(np.abs(losses).mean(axis=1), 1e-300)
    rounding = 1e-9 * np.maximum.outer(size, size)  # closer than this, two agents are the same
    error = np.array([(losses - own).std(axis=1, ddof=1) for own in losses]) / np.sqrt(samples) + rounding
    means = losses.mean(axis=1)
    statistic = np.subtract.outer(means, means) / error
    score = -np.sign(statistic) * special.ndtri(special.stdtr(samples - 1, -np.abs(statistic)))

    remaining, dropped = list(range(agents)), []
    while len(remaining) > 1:
        worst = remaining[int(statistic[np.ix_(remaining, remaining)].max(axis=1).argmax())]
        dropped.append((worst, score[worst, remaining].max()))
        remaining.remove(worst)

    factor = np.linalg.qr((losses - means[:, None]).T, mode="r") / np.sqrt(samples * (samples - 1))
    draws = np.random.default_rng(0).standard_normal((DRAWS, len(factor))) @ factor
    largest, kept = np.zeros(DRAWS), remaining.copy()
    for agent, observed in reversed(dropped):
        gaps = np.abs(draws[:, [agent]] - draws[:, remaining]) / error[agent, remaining]
        largest = np.maximum(largest, gaps.max(axis=1))
        remaining.append(agent)
        if observed <= max(np.quantile(largest, LEVEL), special.ndtri((1 + LEVEL) / 2)):
            kept = remaining.copy()
    return sorted(kept)
