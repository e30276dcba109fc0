"""Fitting one Gaussian mixture, by EM or by Gibbs sampling. Equation numbers refer to Murgu's paper.

Points are (dimensions, points) throughout.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.gaussians import Gaussians, normalised


class Prior(NamedTuple):
    """The conjugate penalty of (64)-(66), as imaginary points. All zero is plain EM."""

    weight: float  # in each component, for the Dirichlet law of the weights
    location: float  # at `centre`
    strength: float  # with the variances `spread`
    centre: Floats
    spread: Floats

    def log_density(self, mixture: Gaussians) -> float:
        """But for a constant."""
        if not self.strength:
            return 0.0
        precisions, apart = np.linalg.inv(mixture.covariances), mixture.means - self.centre
        shape = np.linalg.slogdet(mixture.covariances)[1].sum() + np.einsum("kii,i->", precisions, self.spread)
        location = np.einsum("ki,kij,kj->", apart, precisions, apart)
        return float(
            self.weight * np.log(mixture.weights).sum() - (self.strength * shape + self.location * location) / 2
        )


class Contamination(NamedTuple):
    """A share of each component's points is moved by `shift`, or has its variance multiplied by `inflation`."""

    share: float
    shift: Floats
    inflation: float

    def applied(self, clean: Gaussians) -> Gaussians:
        """The clean components, followed by their outlying twins."""
        return Gaussians(
            np.append((1 - self.share) * clean.weights, self.share * clean.weights),
            np.vstack([clean.means, clean.means + self.shift]),
            np.vstack([clean.covariances, self.inflation * clean.covariances]),
        )


class Fit(NamedTuple):
    clean: Gaussians
    outliers: Contamination | None = None

    @property
    def density(self) -> Gaussians:
        return self.outliers.applied(self.clean) if self.outliers else self.clean


class _Posterior(NamedTuple):
    counts: Floats
    locations: Floats  # the weight of evidence on each mean
    means: Floats
    scatters: Floats


def _posterior(points: Floats, shares: Floats, outliers: Contamination | None, prior: Prior) -> _Posterior:
    counts = shares.sum(axis=1)
    if outliers:
        clean, outlying = np.split(shares, 2)
        counts = sum(np.split(counts, 2))
        points, shares = (
            np.hstack([points, points - outliers.shift[:, None]]),
            np.hstack([clean, outlying / outliers.inflation]),
        )
    locations = shares.sum(axis=1) + prior.location + 1e-15
    means = (shares @ points.T + (prior.location + 1e-15) * prior.centre) / locations[:, None]
    scatters = np.empty((*means.shape, len(points)))
    for scatter, mean, own in zip(scatters, means, shares):
        apart, drawn = points - mean[:, None], mean - prior.centre
        scatter[:] = (
            (apart * own) @ apart.T + prior.location * np.outer(drawn, drawn) + np.diag(prior.strength * prior.spread)
        )
    return _Posterior(counts + 1e-15, locations, means, scatters)


def _refitted(points: Floats, shares: Floats, clean: Gaussians, outliers: Contamination | None) -> Contamination | None:
    if outliers is None:
        return None
    outlying, shift = np.split(shares, 2)[1], outliers.shift
    counts = outlying.sum(axis=1) + 1e-12
    if outliers.inflation == 1:
        precisions, pull = np.linalg.inv(clean.covariances), outlying @ points.T - counts[:, None] * clean.means
        shift = np.linalg.solve(np.einsum("k,kij->ij", counts, precisions), np.einsum("kij,kj->i", precisions, pull))
    return Contamination(float(np.clip(counts.sum() / points.shape[1], 1e-9, 0.5)), shift, outliers.inflation)


def maximise(points: Floats, shares: Floats, outliers: Contamination | None, prior: Prior, floor: Floats) -> Fit:
    """The M-step (68)-(70). `floor` is added to each variance, so that no component can collapse."""
    counts, _, means, scatters = _posterior(points, shares, outliers, prior)
    weights = (counts + prior.weight) / (counts + prior.weight).sum()
    clean = Gaussians(weights, means, scatters / (counts + prior.strength)[:, None, None] + np.diag(floor))
    return Fit(clean, _refitted(points, shares, clean, outliers))


def climb(
    points: Floats, fit: Fit, prior: Prior, floor: Floats, tolerance: float, most: int
) -> tuple[Fit, list[float]]:
    """EM. Also returns the penalised log likelihood per point, before each iteration."""
    history: list[float] = []
    while len(history) < most and (len(history) < 2 or abs(history[-1] - history[-2]) >= tolerance):
        likelihoods, shares = normalised(fit.density.log_joint(points))
        history.append(float(likelihoods.mean()) + prior.log_density(fit.clean) / points.shape[1])
        fit = maximise(points, shares, fit.outliers, prior, floor)
    return fit, history


def gibbs_step(points: Floats, fit: Fit, prior: Prior, random: np.random.Generator) -> Fit:
    """Draw each point's component, then the parameters from their normal-Wishart and Dirichlet posteriors."""
    joint, d = fit.density.log_joint(points), len(points)
    chosen = (joint + random.gumbel(size=joint.shape)).argmax(axis=0)
    shares = (np.arange(len(joint))[:, None] == chosen).astype(float)
    counts, locations, means, scatters = _posterior(points, shares, fit.outliers, prior)
    bartlett = np.tril(random.standard_normal(scatters.shape), -1)
    bartlett += np.sqrt(random.chisquare((counts + prior.strength + d)[:, None] - np.arange(d)))[..., None] * np.eye(d)
    roots = np.linalg.cholesky(scatters) @ np.linalg.inv(bartlett).mT
    means = means + (roots @ random.standard_normal((*means.shape, 1)))[..., 0] / np.sqrt(locations)[:, None]
    return Fit(Gaussians(random.dirichlet(counts + prior.weight + 1), means, roots @ roots.mT), fit.outliers)
