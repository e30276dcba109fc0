"""Gaussian mixtures with scikit-learn's conventions, and the three regularisers of Ormoneit and Tresp (1998)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.methods.gaussians import Gaussians, averaged, normalised
from simkit.methods.mixture_em import Contamination, Fit, Prior, climb, gibbs_step, maximise

VARIANCE_FLOOR = 1e-6  # of the data's own, in each dimension
_CHOICES = {
    "regulariser": (None, "penalty", "ensemble", "bayes"),
    "resampling": ("restarts", "subsets", "bagging"),
    "outliers": (None, "variance_inflation", "mean_shift"),
}


@dataclasses.dataclass(eq=False)
class GaussianMixture:
    """After `fit`, `density_` is the whole fitted density. `weights_`, `means_` and `covariances_` are its clean
    components: `n_components` of them, or that many for each member of an average."""

    n_components: int = 1
    regulariser: Literal["penalty", "ensemble", "bayes"] | None = None
    strength: float | None = None  # of the prior, in imaginary points; by default half the dimensions, and at least 1
    n_members: int = 30  # of an ensemble, or posterior draws
    resampling: Literal["restarts", "subsets", "bagging"] = "bagging"
    outliers: Literal["variance_inflation", "mean_shift"] | None = None
    inflation: float = 25.0
    reg_covar: float | None = None  # added to each variance; by default a millionth of the data's
    tol: float = 1e-3
    max_iter: int = 100
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    random_state: Any = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **parameters: Any) -> "GaussianMixture":
        vars(self).update(dataclasses.replace(self, **parameters).get_params())
        return self

    def fit(self, X: ArrayLike, y: None = None) -> "GaussianMixture":
        """X is (points, dimensions)."""
        points, random = self._checked(X), np.random.default_rng(self.random_state)
        d, variances = len(points), points.var(axis=1)
        variances = np.where(variances > 0, variances, 1.0)
        floor = VARIANCE_FLOOR * variances if self.reg_covar is None else np.full(d, self.reg_covar)
        prior = Prior(0.0, 0.0, 0.0, points.mean(axis=1), variances / self.n_components ** (2 / d))
        if self.regulariser in ("penalty", "bayes"):
            prior, floor = (
                prior._replace(weight=1.0, location=0.01, strength=self.strength or max(1.0, d / 2)),
                0 * floor,
            )
        elif self.regulariser == "ensemble":  # resampling leaves a component too few points to have a covariance
            prior = prior._replace(strength=self.strength or 0.5)
        fits = []
        for _ in range(self.n_members if self.regulariser == "ensemble" else 1):
            own = self._resampled(points, random)
            fit, self.lower_bounds_ = climb(own, self._start(own, prior, random), prior, floor, self.tol, self.max_iter)
            fits.append(fit)
        if self.regulariser == "bayes":
            for _ in range(20 + 5 * self.n_members):
                fits.append(gibbs_step(points, fits[-1], prior, random))
            fits = fits[::-5][: self.n_members]
        self.fits_, self.density_ = fits, averaged([fit.density for fit in fits])
        self.weights_, self.means_, self.covariances_ = averaged([fit.clean for fit in fits])
        self.n_iter_, self.lower_bound_ = len(self.lower_bounds_), self.lower_bounds_[-1]
        self.converged_ = self.n_iter_ > 1 and abs(self.lower_bound_ - self.lower_bounds_[-2]) < self.tol
        return self

    def _checked(self, X: ArrayLike) -> Floats:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; choose from {choices}.")
        rows = np.asarray(X, dtype=float)
        if rows.ndim != 2 or not np.isfinite(rows).all():
            raise ValueError("X must be (points, dimensions), with no missing value.")
        if not 1 <= self.n_components <= len(rows) or min(self.max_iter, self.n_members, self.inflation - 1e-9) < 1:
            raise ValueError(f"n_components must be from 1 to {len(rows)}, inflation above 1, and the counts positive.")
        return np.ascontiguousarray(rows.T)

    def _resampled(self, points: Floats, random: np.random.Generator) -> Floats:
        count = points.shape[1]
        if self.regulariser != "ensemble" or self.resampling == "restarts":
            return points
        bagging = self.resampling == "bagging"
        return points[:, random.choice(count, count if bagging else max(int(0.7 * count), self.n_components), bagging)]

    def _start(self, points: Floats, prior: Prior, random: np.random.Generator) -> Fit:
        given = (
            self.weights_init,
            self.means_init,
            None if self.precisions_init is None else np.linalg.inv(self.precisions_init),
        )
        guess: Sequence[Any] = given
        if any(part is None for part in given):
            shares = _clustered(points, self.n_components, self.means_init, self.outliers is not None, random)
            guess = maximise(points, shares, None, prior._replace(weight=1.0, strength=1.0), 0 * prior.spread).clean
        clean = Gaussians(*(np.array(own if part is None else part, dtype=float) for part, own in zip(given, guess)))
        if self.outliers != "mean_shift":
            return Fit(clean, self.outliers and Contamination(0.05, np.zeros(len(points)), self.inflation))
        likelihoods, shares = normalised(clean.log_joint(points))
        strangest = np.argsort(likelihoods)[: max(1, points.shape[1] // 50)]
        shift = np.median(points[:, strangest].T - shares[:, strangest].T @ clean.means, axis=0)
        return Fit(clean, Contamination(0.05, shift, 1.0))

    def score_samples(self, X: ArrayLike) -> Floats:
        """The log density at each point."""
        return self.density_.log_density(X)

    def score(self, X: ArrayLike, y: None = None) -> float:
        return float(self.score_samples(X).mean())

    def _shares(self, X: ArrayLike) -> Floats:
        """(members, clean or outlying, components, points)."""
        shares = normalised(self.density_.log_joint(np.asarray(X, dtype=float).T))[1]
        return shares.reshape(len(self.fits_), 1 + bool(self.outliers), self.n_components, -1)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Each point's responsibilities, with a column for each of `weights_`."""
        return self._shares(X).sum(axis=1).reshape(self.weights_.size, -1).T

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)

    def outlier_proba(self, X: ArrayLike) -> Floats:
        """The chance that each point is an outlier."""
        return self._shares(X)[:, 1:].sum(axis=(0, 1, 2))

    def sample(self, n_samples: int = 1) -> tuple[Floats, np.ndarray]:
        return self.density_.sample(n_samples, np.random.default_rng(self.random_state))

    def measurement_update(self, known: Sequence[int], values: ArrayLike) -> Gaussians:
        """The law of the other coordinates, given the values of those whose indices are `known`."""
        return self.density_.measurement_update(known, values)

    def regress(self, known: Sequence[int], values: ArrayLike) -> Floats:
        """The conditional mean of the other coordinates, for each row of values."""
        weights, means, _ = self.density_.regress(known, values)
        return np.einsum("kn,knd->nd", weights, means)


def _clustered(points: Floats, count: int, centres: Any, trim: bool, random: np.random.Generator) -> Floats:
    """Hard shares, from the best of a few starts of k-means. `trim` keeps far points from taking a cluster."""
    from scipy.cluster.vq import kmeans, vq

    size = np.maximum(points.std(axis=1), 1e-300)
    rows = points.T / size
    reach = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    kept = reach <= np.quantile(reach, 0.85 if trim and len(rows) > 4 * count else 1.0)
    if centres is None:
        centres = size * kmeans(random.permutation(rows[kept])[: max(2000, count)], count, iter=3, rng=random)[0]
    return ((np.arange(count)[:, None] == vq(rows, np.asarray(centres) / size)[0]) & kept).astype(float)
