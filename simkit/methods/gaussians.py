"""A mixture of Gaussians as a distribution: (62)-(63) in Murgu's paper."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats

LEAST_LOG_SHARE = -700.0  # below this, subnormal numbers would slow everything that follows


def normalised(joint: Floats) -> tuple[Floats, Floats]:
    """From log joint densities (components, points): the log of their sum, and the responsibilities (67)."""
    largest = joint.max(axis=0)
    shares = np.exp(np.maximum(joint - largest, LEAST_LOG_SHARE))
    total = shares.sum(axis=0)
    shares /= total
    return largest + np.log(total), shares


class Gaussians(NamedTuple):
    """A weighted sum of Gaussian densities."""

    weights: Floats  # (components,)
    means: Floats  # (components, dimensions)
    covariances: Floats  # (components, dimensions, dimensions)

    def log_joint(self, points: Floats) -> Floats:
        """log(weight × density), (components, points), for points that are (dimensions, points)."""
        whiteners = np.linalg.inv(np.linalg.cholesky(self.covariances))
        with np.errstate(divide="ignore"):
            constants = np.log(self.weights) + np.log(np.diagonal(whiteners, axis1=1, axis2=2)).sum(axis=1)
        joint = np.empty((len(whiteners), points.shape[1]))
        for row, mean, whitener in zip(joint, self.means, whiteners):
            white = whitener @ (points - mean[:, None])
            np.einsum("ij,ij->j", white, white, out=row)
        return (constants - len(points) / 2 * math.log(2 * math.pi))[:, None] - joint / 2

    def log_density(self, points: ArrayLike) -> Floats:
        """Return the log density at each row of `points`, which is (points, dimensions)."""
        rows = np.asarray(points, dtype=float).reshape(-1, self.means.shape[1])
        log_densities, _ = normalised(self.log_joint(rows.T))
        return log_densities

    @property
    def mean(self) -> Floats:
        return self.weights @ self.means

    def regress(self, known: Sequence[int], values: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """Condition on the `known` coordinates, at each row of `values`.

        Returns the mixture of the other coordinates: its weights (components, rows), its means (components, rows,
        others) and its covariances (components, others, others).
        """
        known = list(known)
        others = np.delete(np.arange(self.means.shape[1]), known)
        rows = np.asarray(values, dtype=float).reshape(-1, len(known))
        marginal = Gaussians(self.weights, self.means[:, known], self.covariances[:, known][:, :, known])
        cross = self.covariances[:, known][:, :, others]
        slopes = np.linalg.solve(marginal.covariances, cross)

        _, weights = normalised(marginal.log_joint(rows.T))
        means = self.means[:, None, others] + (rows - marginal.means[:, None]) @ slopes
        covariances = self.covariances[:, others][:, :, others] - cross.mT @ slopes
        return weights, means, covariances

    def measurement_update(self, known: Sequence[int], values: ArrayLike) -> "Gaussians":
        """The law of the other coordinates, given one value for each of the `known`."""
        weights, means, covariances = self.regress(known, values)
        return Gaussians(weights[:, 0], means[:, 0], covariances)

    def sample(self, count: int, random: np.random.Generator) -> tuple[Floats, np.ndarray]:
        """Draw points. Returns them, and the component that each came from."""
        components = random.choice(len(self.weights), count, p=self.weights)
        noise = random.standard_normal((count, self.means.shape[1], 1))
        factors = np.linalg.cholesky(self.covariances)[components]
        return self.means[components] + (factors @ noise)[..., 0], components


def averaged(mixtures: Sequence[Gaussians]) -> Gaussians:
    """The mean of several densities, which is again a mixture."""
    weights, means, covariances = (np.concatenate(parts) for parts in zip(*mixtures))
    return Gaussians(weights / len(mixtures), means, covariances)
