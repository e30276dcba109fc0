"""Gaussian mixtures, against scikit-learn and closed forms."""

import numpy as np
import pytest
import sklearn.mixture
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone

from simkit import GaussianMixture
from simkit.methods.gaussians import Gaussians


def clusters(seed, count, dimensions=2):
    centres = 3 * np.random.default_rng(1).normal(size=(3, dimensions))
    random = np.random.default_rng(seed)
    return centres[random.integers(3, size=count)] + random.normal(size=(count, dimensions))


def test_plain_em_agrees_with_scikit_learn_from_the_same_start():
    points = clusters(0, 300)
    start = {"weights_init": np.ones(3) / 3, "means_init": points[:3], "precisions_init": np.tile(np.eye(2), (3, 1, 1))}
    fit = GaussianMixture(3, reg_covar=1e-6, **start).fit(points)
    peer = sklearn.mixture.GaussianMixture(3, reg_covar=1e-6, **start).fit(points)
    assert fit.n_iter_ == peer.n_iter_
    np.testing.assert_allclose(fit.covariances_, peer.covariances_, atol=1e-9)
    np.testing.assert_allclose(fit.score_samples(points), peer.score_samples(points), atol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(points), peer.predict_proba(points), atol=1e-9)
    assert clone(fit).get_params()["n_components"] == 3


@given(st.integers(0, 10**6), st.sampled_from([None, "variance_inflation", "mean_shift"]))
def test_the_penalised_likelihood_never_falls(seed, outliers):
    fit = GaussianMixture(4, "penalty", outliers=outliers, tol=0, max_iter=25, random_state=seed).fit(
        clusters(seed, 60)
    )
    assert np.diff(fit.lower_bounds_).min() > -1e-10


@pytest.mark.parametrize(
    "settings",
    [{"regulariser": "penalty"}, {"regulariser": "bayes"}]
    + [{"regulariser": "ensemble", "resampling": how} for how in ("restarts", "subsets", "bagging")],
)
def test_each_regulariser_beats_plain_em_on_few_points(settings):
    def held_out(**keys):
        return np.mean(
            [
                GaussianMixture(3, random_state=seed, **keys).fit(clusters(seed, 60, 10)).score(clusters(99, 500, 10))
                for seed in range(6)
            ]
        )

    assert held_out(**settings) >= held_out() + (0.5 if settings.get("resampling") != "restarts" else 0)


@pytest.mark.parametrize("regulariser", [None, "penalty", "ensemble", "bayes"])
def test_no_component_collapses(regulariser):
    values = np.concatenate([np.tile([10.0, 20], 50), np.full(5000, 10.0)])[:, None]
    fit = GaussianMixture(3, regulariser, n_members=3, random_state=0).fit(values)
    assert np.isfinite(fit.score_samples([[20.0], [15.0]])).all()
    assert fit.covariances_.min() > 1e-7


def test_a_far_point_does_not_underflow():
    mixture = Gaussians(np.full(2, 0.5), np.array([[0.0], [1]]), np.ones((2, 1, 1)))
    assert mixture.log_density([[100]])[0] == pytest.approx(-4902.1121, abs=1e-4)


@pytest.mark.parametrize(("model", "spoil"), [("variance_inflation", lambda z: 6 * z), ("mean_shift", lambda z: z + 8)])
def test_outliers_leave_the_clean_component_alone(model, spoil):
    points = np.random.default_rng(0).normal(size=(2000, 2))
    points[:100] = spoil(points[:100])
    fit = GaussianMixture(outliers=model, tol=1e-6, random_state=0).fit(points)
    np.testing.assert_allclose(fit.covariances_[0], np.eye(2), atol=0.12)
    assert fit.outlier_proba(points)[:100].mean() > 0.7 > 0.05 > fit.outlier_proba(points)[100:].mean()


def test_conditioning_is_the_joint_over_the_margin():
    fit = GaussianMixture(3, random_state=0).fit(clusters(0, 300))
    grid = np.linspace(-15, 15, 3001)
    joint = np.exp(fit.score_samples(np.column_stack([np.full(grid.size, 0.7), grid])))
    conditional = np.exp(fit.measurement_update([0], [0.7]).log_density(grid))
    np.testing.assert_allclose(conditional, joint / np.trapezoid(joint, grid), atol=1e-8)
    assert fit.regress([0], [[0.7]])[0, 0] == pytest.approx(np.average(grid, weights=joint))


def test_gibbs_draws_follow_the_posterior_of_one_gaussian():
    points = np.random.default_rng(0).normal(3, 2, (40, 1))
    fit = GaussianMixture(1, "bayes", n_members=400, random_state=0).fit(points)
    posterior = stats.invgamma((40 + 2) / 2, scale=41 * points.var() / 2)
    assert stats.kstest(fit.covariances_.ravel(), posterior.cdf).pvalue > 0.01
