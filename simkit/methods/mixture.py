"""Gaussian mixtures with scikit-learn's conventions, and the three regularisers of Ormoneit and Tresp (1998)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY
from simkit.methods.gaussians import Gaussians, averaged, normalised
from simkit.methods.mixture_em import Contamination, MixtureFit, Prior, climb, gibbs_step, maximise

VARIANCE_FLOOR = 1e-6  # of the data's own, in each dimension
LOCATION_POINTS = 0.01  # imaginary points that draw each mean towards the centre of the data
ENSEMBLE_POINTS = 0.5  # the prior's strength in an ensemble, where resampling can leave a component almost no points
SUBSET_SHARE = 0.7  # of the points, for each member of an ensemble of subsets
BURN_IN = 20  # Gibbs steps before the first draw that is kept
THINNING = 5  # Gibbs steps between two that are kept
FIRST_OUTLIER_SHARE = 0.05  # from which EM starts
POINTS_PER_SUSPECT = 50  # the least likely one in so many gives the first estimate of the outliers' shift
TRIMMED_QUANTILE = 0.85  # of the distance from the median, beyond which a point cannot take a starting cluster
CLUSTERED_POINTS = 2000  # the most on which k-means runs

_CHOICES = {
    "regulariser": (None, "penalty", "ensemble", "bayes"),
    "resampling": ("restarts", "subsets", "bagging"),
    "outliers": (None, "variance_inflation", "mean_shift"),
}


@dataclasses.dataclass(eq=False)
class GaussianMixture:
    """A mixture of Gaussians with full covariances, fitted by EM.

    Parameters
    ----------
    n_components : int
        The number of Gaussians.
    regulariser : {None, "penalty", "ensemble", "bayes"}
        A conjugate penalty, an average of fits to resampled data, or an average of posterior draws.
    strength : float, optional
        Of the prior, in imaginary points. By default it is half the number of dimensions, and at least 1.
    n_members : int
        How many fits or posterior draws are averaged.
    resampling : {"restarts", "subsets", "bagging"}
        How the members of an ensemble come to differ.
    outliers : {None, "variance_inflation", "mean_shift"}
        A model of the outliers, which gives each component an outlying twin.
    inflation : float
        The factor on an outlier's variance, under "variance_inflation".
    reg_covar : float, optional
        Added to each variance. By default it is a millionth of the data's variance.
    tol, max_iter : float, int
        EM stops when the log likelihood per point gains less than `tol`, or after `max_iter` iterations.
    weights_init, means_init, precisions_init : array, optional
        Where EM starts, with the shapes that scikit-learn takes. By default k-means decides.
    random_state : int or numpy.random.Generator, optional
        The seed.

    Attributes
    ----------
    density_ : Gaussians
        The whole fitted density, with any outlying twins.
    weights_, means_, covariances_ : array
        Its clean components: `n_components` of them, or that many for each member of an average.

    Examples
    --------
    >>> points = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> mixture = simkit.GaussianMixture(2, random_state=0).fit(points)
    >>> np.sort(mixture.means_.ravel()).round(3)
    array([0.1, 5.1])
    """

    n_components: int = 1
    regulariser: Literal["penalty", "ensemble", "bayes"] | None = None
    strength: float | None = None
    n_members: int = 30
    resampling: Literal["restarts", "subsets", "bagging"] = "bagging"
    outliers: Literal["variance_inflation", "mean_shift"] | None = None
    inflation: float = 25.0
    reg_covar: float | None = None
    tol: float = 1e-3
    max_iter: int = 100
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    random_state: int | np.random.Generator | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name, as scikit-learn's model selection asks."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **parameters: Any) -> "GaussianMixture":
        """Change settings by name, and return this mixture."""
        changed = dataclasses.replace(self, **parameters)
        vars(self).update(changed.get_params())
        return self

    def fit(self, X: ArrayLike, y: None = None) -> "GaussianMixture":
        """Fit the mixture to `X`, of shape (points, dimensions), and return it. `y` is ignored."""
        points = self._checked(X)
        random = np.random.default_rng(self.random_state)
        prior, floor = self._prior_and_floor(points)

        fits = []
        for _ in range(self.n_members if self.regulariser == "ensemble" else 1):
            sample = self._resampled(points, random)
            start = self._start(sample, prior, random)
            fit, self.lower_bounds_ = climb(sample, start, prior, floor, self.tol, self.max_iter)
            fits.append(fit)
        if self.regulariser == "bayes":
            for _ in range(BURN_IN + THINNING * self.n_members):
                fits.append(gibbs_step(points, fits[-1], prior, random))
            fits = fits[::-THINNING][: self.n_members]

        self.fits_ = fits
        self.density_ = averaged([fit.density for fit in fits])
        self.weights_, self.means_, self.covariances_ = averaged([fit.clean for fit in fits])
        self.n_iter_ = len(self.lower_bounds_)
        self.lower_bound_ = self.lower_bounds_[-1]
        self.converged_ = self.n_iter_ > 1 and abs(self.lower_bound_ - self.lower_bounds_[-2]) < self.tol
        return self

    def _checked(self, X: ArrayLike) -> Floats:
        """Check the settings and the data. Returns the points as (dimensions, points)."""
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; choose from {choices}.")
        rows = np.asarray(X, dtype=float)
        if rows.ndim != 2 or not np.isfinite(rows).all():
            raise ValueError("X must be (points, dimensions), with no missing value.")
        if not 1 <= self.n_components <= len(rows):
            raise ValueError(f"n_components must be from 1 to {len(rows)}, which is the number of points.")
        if self.inflation <= 1:
            raise ValueError(f"inflation is {self.inflation}; it must be above 1.")
        if min(self.max_iter, self.n_members) < 1:
            raise ValueError("max_iter and n_members must be at least 1.")
        return np.ascontiguousarray(rows.T)

    def _prior_and_floor(self, points: Floats) -> tuple[Prior, Floats]:
        """The regulariser's prior, and what is added to the variances where the prior does not keep them up."""
        dimensions = len(points)
        variances = points.var(axis=1)
        variances = np.where(variances > 0, variances, 1.0)
        prior = Prior(
            weight=0.0,
            location=0.0,
            strength=0.0,
            centre=points.mean(axis=1),
            spread=variances / self.n_components ** (2 / dimensions),  # the components share the data's volume
        )
        if self.regulariser in ("penalty", "bayes"):
            strength = self.strength or max(1.0, dimensions / 2)
            return prior._replace(weight=1.0, location=LOCATION_POINTS, strength=strength), np.zeros(dimensions)
        if self.regulariser == "ensemble":
            prior = prior._replace(strength=self.strength or ENSEMBLE_POINTS)
        floor = VARIANCE_FLOOR * variances if self.reg_covar is None else np.full(dimensions, self.reg_covar)
        return prior, floor

    def _resampled(self, points: Floats, random: np.random.Generator) -> Floats:
        count = points.shape[1]
        if self.regulariser != "ensemble" or self.resampling == "restarts":
            return points
        if self.resampling == "bagging":
            return points[:, random.choice(count, count, replace=True)]
        subset_size = max(int(SUBSET_SHARE * count), self.n_components)
        return points[:, random.choice(count, subset_size, replace=False)]

    def _starting_components(self, points: Floats, prior: Prior, random: np.random.Generator) -> Gaussians:
        """What the user gave, with the rest from k-means."""
        given = {}
        if self.weights_init is not None:
            given["weights"] = np.array(self.weights_init, dtype=float)
        if self.means_init is not None:
            given["means"] = np.array(self.means_init, dtype=float)
        if self.precisions_init is not None:
            given["covariances"] = np.linalg.inv(np.asarray(self.precisions_init, dtype=float))
        if len(given) == len(Gaussians._fields):
            return Gaussians(**given)
        shares = _clustered(points, self.n_components, given.get("means"), self.outliers is not None, random)
        mild_prior = prior._replace(weight=1.0, strength=1.0)
        clusters = maximise(points, shares, None, mild_prior, floor=np.zeros(len(points))).clean
        return clusters._replace(**given)

    def _start(self, points: Floats, prior: Prior, random: np.random.Generator) -> MixtureFit:
        clean = self._starting_components(points, prior, random)
        if self.outliers is None:
            return MixtureFit(clean)
        if self.outliers == "variance_inflation":
            return MixtureFit(clean, Contamination(FIRST_OUTLIER_SHARE, np.zeros(len(points)), self.inflation))
        likelihoods, shares = normalised(clean.log_joint(points))
        suspects = np.argsort(likelihoods)[: max(1, points.shape[1] // POINTS_PER_SUSPECT)]
        residuals = points[:, suspects].T - shares[:, suspects].T @ clean.means
        return MixtureFit(clean, Contamination(FIRST_OUTLIER_SHARE, np.median(residuals, axis=0), inflation=1.0))

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log density at each row of `X`."""
        return self.density_.log_density(X)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean log density of the rows of `X`. `y` is ignored."""
        return float(self.score_samples(X).mean())

    def _shares(self, X: ArrayLike) -> Floats:
        """The responsibilities, as (members, clean or outlying, components, points)."""
        _, shares = normalised(self.density_.log_joint(np.asarray(X, dtype=float).T))
        twins = 2 if self.outliers else 1
        return shares.reshape(len(self.fits_), twins, self.n_components, -1)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the responsibilities for each row of `X`, with a column for each of `weights_`."""
        return self._shares(X).sum(axis=1).reshape(self.weights_.size, -1).T

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable component for each row of `X`."""
        return self.predict_proba(X).argmax(axis=1)

    def outlier_proba(self, X: ArrayLike) -> Floats:
        """Return the probability that each row of `X` is an outlier."""
        return self._shares(X)[:, 1:].sum(axis=(0, 1, 2))

    def sample(self, n_samples: int = 1) -> tuple[Floats, np.ndarray]:
        """Draw `n_samples` points. Returns them, and the component that each came from."""
        return self.density_.sample(n_samples, np.random.default_rng(self.random_state))

    def measurement_update(self, known: Sequence[int], values: ArrayLike) -> Gaussians:
        """Return the distribution of the other coordinates, given the `values` of those with the indices `known`."""
        return self.density_.measurement_update(known, values)

    def regress(self, known: Sequence[int], values: ArrayLike) -> Floats:
        """Return the conditional mean of the other coordinates, for each row of `values` of the `known` ones."""
        weights, means, _ = self.density_.regress(known, values)
        return np.einsum("kn,knd->nd", weights, means)


def _clustered(points: Floats, count: int, centres: Floats | None, trim: bool, random: np.random.Generator) -> Floats:
    """Responsibilities of 0 or 1, from the best of a few starts of k-means. `trim` leaves far points out."""
    from scipy.cluster.vq import kmeans, vq

    deviations = np.maximum(points.std(axis=1), TINY)
    rows = points.T / deviations
    distances = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    can_spare_points = len(rows) > 4 * count
    quantile = TRIMMED_QUANTILE if trim and can_spare_points else 1.0
    is_kept = distances <= np.quantile(distances, quantile)
    if centres is None:
        sample = random.permutation(rows[is_kept])[: max(CLUSTERED_POINTS, count)]
        centres = deviations * kmeans(sample, count, iter=3, rng=random)[0]
    nearest, _ = vq(rows, centres / deviations)
    is_member = np.arange(count)[:, None] == nearest
    return (is_member & is_kept).astype(float)
