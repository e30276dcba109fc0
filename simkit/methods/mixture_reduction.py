"""Gaussian mixture reduction in one dimension."""

import numpy as np

from simkit.compiling.fields import Floats

Mixture = tuple[Floats, Floats, Floats]  # weights, means and standard deviations
CLUSTERING_STEPS = 10  # enough to move a cluster's edge into the gap between two modes
SMOOTHING_STEPS = 4  # enough to take the ripple out of the density where clusters meet
NARROWEST = 1e-12  # of the whole variance: what a cluster of equal particles is given, while the others are sorted


def reduced_mixture(weights: Floats, means: Floats, deviations: Floats, count: int) -> Mixture:
    """A mixture of at most `count` components, with the same mean and variance and nearly the same distribution.

    The means are clustered by k-means, from clusters of equal weight. Steps of expectation-maximisation then let the
    clusters overlap. A deviation may be 0, and the weights sum to 1.
    """
    if weights.size <= count:
        return weights, means, deviations
    centre = weights @ means
    spread = np.sqrt(weights @ ((means - centre) ** 2 + deviations**2))
    if not spread > 0:
        return np.ones(1), np.array([centre]), np.array([spread])
    order = np.argsort(means)
    order = order[weights[order] > 0]
    weights = weights[order]
    points = (means[order] - centre) / spread
    variances = (deviations[order] / spread) ** 2

    clusters = _clusters(weights, points, count)
    shares = (clusters == np.unique(clusters)[:, None]).astype(float)
    for _ in range(SMOOTHING_STEPS):
        totals, centres, widths = _moments(shares * weights, points, np.zeros(points.size))
        floored = widths[:, None] + NARROWEST
        squares = (points - centres[:, None]) ** 2
        log_shares = np.log(totals[:, None]) - 0.5 * (np.log(floored) + squares / floored)
        shares = np.exp(log_shares - log_shares.max(axis=0))
        shares /= shares.sum(axis=0)
    totals, centres, widths = _moments(shares * weights, points, variances)
    return totals, centre + spread * centres, spread * np.sqrt(widths)


def _clusters(weights: Floats, points: Floats, count: int) -> np.ndarray:
    """The cluster of each of some rising points, by Lloyd's algorithm."""
    clusters = np.minimum(((np.cumsum(weights) - weights / 2) * count).astype(int), count - 1)
    for _ in range(CLUSTERING_STEPS):
        totals = np.bincount(clusters, weights)
        centres = np.bincount(clusters, weights * points)[totals > 0] / totals[totals > 0]
        clusters = np.searchsorted((centres[1:] + centres[:-1]) / 2, points)
    return clusters


def _moments(masses: Floats, points: Floats, variances: Floats) -> Mixture:
    """The weight, mean and variance of each cluster that is not empty. `masses` is (clusters, points)."""
    masses = masses[masses.sum(axis=1) > 0]
    totals = masses.sum(axis=1)
    centres = masses @ points / totals
    widths = (masses * ((points - centres[:, None]) ** 2 + variances)).sum(axis=1) / totals
    return totals, centres, widths
