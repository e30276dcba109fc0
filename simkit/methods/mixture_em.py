"""Fitting one Gaussian mixture, by EM or by Gibbs sampling. Equation numbers refer to Murgu's paper.

Points are (dimensions, points) throughout.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.gaussians import Gaussians, normalised

EMPTY_COUNT = 1e-15  # of points, so that a component with none still has a mean
EMPTY_OUTLIER_COUNT = 1e-12  # the same, for the outliers' shift
OUTLIER_SHARES = (1e-9, 0.5)  # the least and the most; at zero the share could never grow again


class Prior(NamedTuple):
    """The conjugate penalty of (64)-(66), as imaginary points. All zero is plain EM."""

    weight: float  # in each component, for the Dirichlet law of the weights
    location: float  # at `centre`
    strength: float  # with the variances `spread`
    centre: Floats
    spread: Floats

    def log_density(self, mixture: Gaussians) -> float:
        """The log prior density of a mixture's parameters, but for a constant."""
        if not self.strength:
            return 0.0
        precisions = np.linalg.inv(mixture.covariances)
        offsets = mixture.means - self.centre
        log_determinant = np.linalg.slogdet(mixture.covariances)[1].sum()
        covariance_term = self.strength * (log_determinant + np.einsum("kii,i->", precisions, self.spread))
        mean_term = self.location * np.einsum("ki,kij,kj->", offsets, precisions, offsets)
        weight_term = self.weight * np.log(mixture.weights).sum()
        return float(weight_term - (covariance_term + mean_term) / 2)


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


class MixtureFit(NamedTuple):
    """The clean components, and the model of their outliers if there is one."""

    clean: Gaussians
    outliers: Contamination | None = None

    @property
    def density(self) -> Gaussians:
        return self.outliers.applied(self.clean) if self.outliers else self.clean


class _Posterior(NamedTuple):
    """The sufficient statistics of each component, with the prior's imaginary points."""

    counts: Floats
    locations: Floats  # the weight of evidence on each mean
    means: Floats
    scatters: Floats


def _posterior(points: Floats, shares: Floats, outliers: Contamination | None, prior: Prior) -> _Posterior:
    counts = shares.sum(axis=1)
    if outliers:
        # An outlier counts as a point of its clean component, shifted back and with less weight.
        clean_shares, outlying_shares = np.split(shares, 2)
        counts = sum(np.split(counts, 2))
        points = np.hstack([points, points - outliers.shift[:, None]])
        shares = np.hstack([clean_shares, outlying_shares / outliers.inflation])
    locations = shares.sum(axis=1) + prior.location + EMPTY_COUNT
    means = (shares @ points.T + (prior.location + EMPTY_COUNT) * prior.centre) / locations[:, None]

    scatters = np.empty((*means.shape, len(points)))
    for component, mean in enumerate(means):
        residuals = points - mean[:, None]
        offset = mean - prior.centre
        scatters[component] = (residuals * shares[component]) @ residuals.T
        scatters[component] += prior.location * np.outer(offset, offset)
        scatters[component] += np.diag(prior.strength * prior.spread)
    return _Posterior(counts + EMPTY_COUNT, locations, means, scatters)


def _refitted(points: Floats, shares: Floats, clean: Gaussians, outliers: Contamination | None) -> Contamination | None:
    """The M-step for the outliers' share and, if they are not inflated, for their shift."""
    if outliers is None:
        return None
    _, outlying_shares = np.split(shares, 2)
    counts = outlying_shares.sum(axis=1) + EMPTY_OUTLIER_COUNT
    shift = outliers.shift
    if outliers.inflation == 1:
        precisions = np.linalg.inv(clean.covariances)
        residual_sums = outlying_shares @ points.T - counts[:, None] * clean.means
        information = np.einsum("k,kij->ij", counts, precisions)
        shift = np.linalg.solve(information, np.einsum("kij,kj->i", precisions, residual_sums))
    share = float(np.clip(counts.sum() / points.shape[1], *OUTLIER_SHARES))
    return Contamination(share, shift, outliers.inflation)


def maximise(points: Floats, shares: Floats, outliers: Contamination | None, prior: Prior, floor: Floats) -> MixtureFit:
    """The M-step (68)-(70). `floor` is added to each variance, so that no component can collapse."""
    counts, _, means, scatters = _posterior(points, shares, outliers, prior)
    weights = (counts + prior.weight) / (counts + prior.weight).sum()
    covariances = scatters / (counts + prior.strength)[:, None, None] + np.diag(floor)
    clean = Gaussians(weights, means, covariances)
    return MixtureFit(clean, _refitted(points, shares, clean, outliers))


def climb(
    points: Floats, fit: MixtureFit, prior: Prior, floor: Floats, tolerance: float, most: int
) -> tuple[MixtureFit, list[float]]:
    """EM, for at `most` so many iterations. Also returns the penalised log likelihood per point before each."""
    history: list[float] = []
    for _ in range(most):
        likelihoods, shares = normalised(fit.density.log_joint(points))
        history.append(float(likelihoods.mean()) + prior.log_density(fit.clean) / points.shape[1])
        fit = maximise(points, shares, fit.outliers, prior, floor)
        if len(history) >= 2 and not abs(history[-1] - history[-2]) >= tolerance:
            break
    return fit, history


def _inverse_wishart_roots(scatters: Floats, dof: Floats, random: np.random.Generator) -> Floats:
    """Draw a factor of each component's covariance, by Bartlett's decomposition."""
    dimensions = scatters.shape[-1]
    bartlett = np.tril(random.standard_normal(scatters.shape), -1)
    diagonals = np.sqrt(random.chisquare(dof[:, None] - np.arange(dimensions)))
    bartlett += diagonals[..., None] * np.eye(dimensions)
    return np.linalg.cholesky(scatters) @ np.linalg.inv(bartlett).mT


def gibbs_step(points: Floats, fit: MixtureFit, prior: Prior, random: np.random.Generator) -> MixtureFit:
    """Draw each point's component, then the parameters from their normal-Wishart and Dirichlet posteriors."""
    joint = fit.density.log_joint(points)
    chosen = (joint + random.gumbel(size=joint.shape)).argmax(axis=0)  # the Gumbel-max trick
    shares = (np.arange(len(joint))[:, None] == chosen).astype(float)
    counts, locations, means, scatters = _posterior(points, shares, fit.outliers, prior)

    roots = _inverse_wishart_roots(scatters, counts + prior.strength + len(points), random)
    noise = (roots @ random.standard_normal((*means.shape, 1)))[..., 0]
    means = means + noise / np.sqrt(locations)[:, None]
    weights = random.dirichlet(counts + prior.weight + 1)
    return MixtureFit(Gaussians(weights, means, roots @ roots.mT), fit.outliers)
