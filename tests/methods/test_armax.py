"""The ARMAX predictor against a dense Gaussian calculation, and covers against the moments that define them."""

import control
import numpy as np
import pytest
from scipy import linalg, signal

from simkit.methods.armax import (
    ROOT_RADIUS,
    absorb_reading,
    correction_at,
    filter_gradient,
    largest_reflection,
    new_predictor,
    revise_lags,
    skip_reading,
    variance_at,
)
from simkit.methods.cover import output_covariances
from simkit.methods.innovations import OutputResponses
from simkit.methods.linear import LinearModel, markov_parameters

THETA = np.array([-0.9, 0.4, 0.1, 1.5, -0.9, 0.2])  # c, then a


def run_predictor(theta, readings, predictor=None, start=0):
    """Each tick's prediction, its variance and its gradient; and the predictor."""
    predictor = predictor or new_predictor(64, 3, 6)
    rows = []
    for tick, reading in enumerate(readings, start):
        lags = (tick - 1 - np.arange(3)) % 64
        row = np.append(predictor.innovations[lags], predictor.outputs[lags])
        prediction = theta @ row + correction_at(predictor, tick)
        filter_gradient(predictor, tick, 3, row)
        rows.append([prediction, variance_at(predictor, tick), *row])
        if np.isnan(reading):
            skip_reading(predictor, tick, theta[3:], theta[:3], prediction)
        else:
            absorb_reading(predictor, tick, theta[:3], reading, reading - prediction)
    return np.array(rows), predictor


@pytest.mark.parametrize("loss", [0, 0.2, 0.7])
def test_predictions_through_gaps_are_the_conditional_means(loss):
    random = np.random.default_rng(0)
    response = signal.lfilter([1, *THETA[:3]], [1, *-THETA[3:]], np.eye(1, 40)[0])
    mixing = np.tril(linalg.toeplitz(response))
    covariance = mixing @ mixing.T
    readings = np.where(random.random(40) < loss, np.nan, mixing @ random.normal(size=40))
    found, _ = run_predictor(THETA, readings)
    for tick in range(40):
        seen = np.flatnonzero(~np.isnan(readings[:tick]))
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, tick])
        exact = gain @ readings[seen], covariance[tick, tick] - gain @ covariance[seen, tick]
        assert found[tick, :2] == pytest.approx(exact, abs=1e-9)


def test_the_gradient_is_that_of_finite_differences():
    readings = np.append(np.random.default_rng(0).normal(size=30), [np.nan] * 5)
    found, _ = run_predictor(THETA, readings)
    for k, step in enumerate(1e-7 * np.eye(6)):
        slopes = (run_predictor(THETA + step, readings)[0][:, 0] - found[:, 0]) / 1e-7
        np.testing.assert_allclose(found[:, 2 + k], slopes, atol=1e-4)


def test_revised_lags_are_those_of_the_new_parameters_to_first_order():
    readings = np.random.default_rng(0).normal(size=31)
    step = 1e-4 * np.arange(6)
    exact = run_predictor(THETA + step, readings)[0][-1, 0]
    errors = []
    for revision in (step, 0 * step):
        _, predictor = run_predictor(THETA, readings[:30])
        revise_lags(predictor, 29, 3, revision)
        errors.append(abs(run_predictor(THETA + step, readings[30:], predictor, 30)[0][0, 0] - exact))
    assert errors[0] < 0.01 * errors[1]


def test_an_unstable_model_does_not_overflow_in_a_long_gap():
    theta = np.array([0, 0, 0, 3.0, 0, 0])
    found, _ = run_predictor(theta, np.full(2000, np.nan))
    assert np.isfinite(found).all()


def test_the_stability_test_agrees_with_the_roots():
    random = np.random.default_rng(0)
    for order in random.integers(1, 9, 200):
        c = random.normal(size=order) / np.sqrt(order)
        assert (largest_reflection(c.copy()) < 1) == (np.abs(np.roots([1, *c])).max() < ROOT_RADIUS)


def random_plant(seed, states=6):
    random = np.random.default_rng(seed)
    A = random.normal(size=(states, states))
    A *= 0.85 / np.abs(np.linalg.eigvals(A)).max()
    noise = np.diag(random.uniform(0.05, 0.3, states + 1))
    return LinearModel(A, random.normal(size=(states, 2)), random.normal(size=(1, states)), np.zeros((1, 2)), noise)


@pytest.mark.parametrize("q", [1, 2, 4, 6])
@pytest.mark.parametrize("seed", range(3))
def test_a_cover_has_the_markov_parameters_and_covariances_of_its_plant(seed, q):
    plant = random_plant(seed)
    responses = OutputResponses(plant, 0, [])
    cover = responses.cover(q)
    impulse = np.eye(1, 400)[0]
    pulses = np.array([signal.lfilter([0, *taps], [1, *-cover.a], impulse) for taps in cover.b])
    np.testing.assert_allclose(pulses.T[: q + 1], markov_parameters(plant, q + 1)[:, 0], atol=1e-9)

    # The inputs are white, of the size that gives each as much of the output as the noise has.
    sizes = np.sqrt(responses.variance) * responses.weights[1:] / responses.weights[0]
    noise = np.sqrt(plant.noise)
    driven = LinearModel(plant.A, np.hstack([plant.B * sizes, noise[:-1]]), plant.C, np.hstack([plant.D, noise[-1:]]))
    innovations = np.sqrt(cover.variance) * signal.lfilter([1, *cover.c], [1, *-cover.a], impulse)
    every = np.vstack([pulses * sizes[:, None], innovations])
    covariances = [np.sum(every[:, lag:] * every[:, : 400 - lag]) for lag in range(q + 1)]
    np.testing.assert_allclose(covariances, output_covariances(driven, q + 1).ravel(), rtol=1e-6)


def test_the_innovations_are_those_of_the_riccati_equation():
    plant = random_plant(0)
    _, covariance, poles = control.dlqe(plant.A, np.eye(6), plant.C, plant.noise[:6, :6], plant.noise[6:, 6:])
    cover = OutputResponses(plant, 0, []).smallest_cover(10)
    assert cover.variance == pytest.approx((plant.C @ covariance @ plant.C.T).item() + plant.noise[6, 6])
    np.testing.assert_allclose([1, *cover.c], np.poly(poles).real, atol=1e-6)


@pytest.mark.parametrize("pole", [0.5, 1.0, 1.3])
def test_dead_time_costs_no_order_even_on_an_unstable_plant(pole):
    A = np.eye(8, k=1)
    A[0, 0] = pole
    plant = LinearModel(A, 2 * np.eye(8)[:, [7]], np.eye(1, 8), np.zeros((1, 1)), np.diag(np.eye(9)[8]))
    cover = OutputResponses(plant, 0, []).smallest_cover(8)
    assert cover.delays == [8]
    assert [*cover.a, *cover.b[0]] == pytest.approx([pole, 2])
    assert cover.c == pytest.approx([-min(pole, 1 / pole)], abs=0.005)
