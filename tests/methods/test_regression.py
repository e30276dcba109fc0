"""The partial forgetting paper, against reference values, brute force and batch least squares."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REFERENCE

from simkit import BayesianRegression
from simkit.methods.forgetting import change_probabilities, diffuse_parameter, forget_direction
from simkit.methods.regression import informed

seeds = st.integers(0, 10**6)


def random_law(random, n):
    root = random.normal(size=(n, n))
    return random.normal(size=n), root @ root.T + 0.5 * np.eye(n)


def test_the_time_update_matches_the_reference():
    case = {
        key: np.array(value) if isinstance(value, list) else value for key, value in REFERENCE["time_update"].items()
    }
    hypotheses = {tuple(k for k in range(3) if code[k] == "1"): chance for code, chance in case["hypotheses"].items()}
    chances = change_probabilities(hypotheses, 3)
    np.testing.assert_allclose(chances, case["marginal_change_probability"], atol=1e-12)
    prior = informed(case["mean"], case["information"])
    alternative = informed(case["alternative_mean"], case["alternative_information"])
    proper = BayesianRegression(3, 1 - chances, prior=prior, alternative=alternative)
    flat = BayesianRegression(3, 1 - chances, prior=prior, alternative=None)
    proper.forget()
    flat.forget()
    np.testing.assert_allclose(proper.mean, case["expected_mean"], atol=1e-10)
    np.testing.assert_allclose(proper.information, case["expected_information"], atol=1e-10)
    np.testing.assert_allclose(flat.information, case["expected_information_flat_alternative"], atol=1e-10)


def test_the_noise_variance_is_forgotten_as_the_reference_has_it():
    case = REFERENCE["time_update_unknown_variance"]
    prior, alternative = (
        informed(
            np.array([posterior["mean"]]),
            np.array([[posterior["information"]]]),
            posterior["shape"],
            posterior["scale"],
        )
        for posterior in (case["filtered"], case["alternative"])
    )
    model = BayesianRegression(1, 0.7, 0.9, prior, alternative)
    model.forget()
    found = model.mean[0], model.information[0, 0], model.posterior.dof[0] / 2, model.posterior.squares[0] / 2
    np.testing.assert_allclose(found, list(case["expected"].values()), atol=1e-10)


@given(seeds, st.integers(1, 6))
def test_the_collapsed_update_equals_the_sum_over_all_hypotheses(seed, n):
    def conditionals(mean, information):
        """Each factor of the chain rule in natural parameters, from the covariance and so independently."""
        covariance = np.linalg.inv(information)
        for k in range(n):
            slope = np.linalg.solve(covariance[:k, :k], covariance[:k, k])
            row = np.concatenate([-slope, [1], np.zeros(n - k - 1)])
            yield np.outer(row, np.append(row, row @ mean)) / (covariance[k, k] - slope @ covariance[:k, k])

    random = np.random.default_rng(seed)
    posteriors = (random_law(random, n), random_law(random, n))
    chances = random.dirichlet(np.ones(2**n))
    factors = [list(conditionals(*posterior)) for posterior in posteriors]
    codes = list(itertools.product((0, 1), repeat=n))
    total = sum(chance * factors[changed][k] for code, chance in zip(codes, chances) for k, changed in enumerate(code))
    collapsed = change_probabilities({tuple(np.flatnonzero(code)): chance for code, chance in zip(codes, chances)}, n)
    model = BayesianRegression(n, 1 - collapsed, prior=informed(*posteriors[0]), alternative=informed(*posteriors[1]))
    model.forget()
    np.testing.assert_allclose(model.information, total[:, :n], atol=1e-10)
    np.testing.assert_allclose(model.mean, np.linalg.solve(total[:, :n], total[:, n]), atol=1e-10)


@given(seeds, st.integers(1, 8), st.floats(0.9, 1))
def test_exponential_forgetting_is_weighted_least_squares(seed, n, factor):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(80, n))
    targets = random.normal(size=80)
    weights = np.sqrt(factor ** np.arange(80)[::-1])
    exact = np.linalg.lstsq(rows * weights[:, None], targets * weights)[0]
    np.testing.assert_allclose(BayesianRegression(n, factor).learn(rows, targets).mean, exact, atol=1e-9)


def test_longley_is_right_to_nine_digits():
    from statsmodels.datasets import longley

    certified = [15.0618722713733, -0.358191792925910e-1, -2.02022980381683, -1.03322686717359, -0.511041056535807e-1]
    certified += [1829.15146461355, -3482258.63459582]  # NIST StRD
    data = longley.load()
    found = BayesianRegression(7).learn(np.column_stack([data.exog, np.ones(16)]), data.endog).mean
    np.testing.assert_allclose(found, certified, rtol=1e-9)


def test_a_deviation_is_not_a_variance():
    model = BayesianRegression(1, prior=informed(np.zeros(1), np.array([[16.0]])), variance=16).learn([[4]], [8])
    assert model.predict([4])[:2] == pytest.approx((4, 4.89898), abs=1e-5)


@given(seeds)
def test_a_random_walk_adds_its_variance_and_keeps_the_mean(seed):
    mean, information = random_law(np.random.default_rng(seed), 4)
    model = BayesianRegression(4, prior=informed(mean, information))
    diffuse_parameter(model.posterior, 1, 0.3)
    np.testing.assert_allclose(
        np.linalg.inv(model.information), np.linalg.inv(information) + np.diag([0, 0.3, 0, 0]), atol=1e-9
    )
    np.testing.assert_allclose(model.mean, mean, atol=1e-9)


@given(seeds)
def test_directional_forgetting_loosens_only_what_the_row_measures(seed):
    random = np.random.default_rng(seed)
    mean, information = random_law(random, 3)
    row = random.normal(size=3)
    model = BayesianRegression(3, prior=informed(mean, information))
    covariance = np.linalg.inv(information)
    forget_direction(model.posterior, row, 0.8)
    expected = covariance + 0.25 * np.outer(covariance @ row, covariance @ row) / (row @ covariance @ row)
    np.testing.assert_allclose(np.linalg.inv(model.information), expected, atol=1e-9)
