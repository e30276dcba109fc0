"""The mathematics of linear systems gives the same answers in any units."""

import control
import numpy as np
import pytest
from scipy import linalg, special

import simkit
from simkit.methods.gramians import stationary_covariance
from simkit.methods.linear import LinearModel, discretise, from_control, markov_parameters
from simkit.methods.margins import frequency_response, peak_sensitivity
from simkit.methods.regulator import regulator_gain, steady_targets
from simkit.methods.scaling import spectral_radius


def factors(random, count):
    return 10.0 ** random.uniform(-6, 6, count)


def random_system(random, order, inputs=2, outputs=2):
    """Discrete, stable and well scaled."""
    A = random.normal(size=(order, order))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    B = random.normal(size=(order, inputs))
    C = random.normal(size=(outputs, order))
    return LinearModel(A, B, C, np.zeros((outputs, inputs)))


def in_units(system, states, inputs, outputs):
    A, B, C, D = system.matrices
    return LinearModel(A * states[:, None] / states, B * states[:, None] / inputs, C * outputs[:, None] / states, D)


@pytest.mark.parametrize("dt", [1e-6, 1.0, 1e6])
def test_every_entry_of_a_sampled_chain_of_integrators_is_exact(dt):
    order = 10
    powers = np.arange(order)[::-1]
    last = np.eye(order)[:, -1:]
    A, B, noise = discretise(np.eye(order, k=1), last, last @ last.T, dt)
    weights = dt**powers / special.factorial(powers)
    np.testing.assert_allclose(A[:, -1], weights, rtol=1e-13)
    np.testing.assert_allclose(B[:, 0], weights * dt / (powers + 1), rtol=1e-13)
    np.testing.assert_allclose(noise, np.outer(weights, weights) * dt / (powers + powers[:, None] + 1), rtol=1e-13)


def test_a_stiff_plant_keeps_the_digits_of_its_slow_mode():
    rates = np.array([1e-3, 1e12])
    A, B, noise = discretise(np.diag(-rates), rates[:, None], np.diag(2 * rates), 1.0)
    np.testing.assert_allclose(np.diag(A), np.exp(-rates), atol=1e-15, rtol=0)
    np.testing.assert_allclose(B[:, 0], -np.expm1(-rates), rtol=1e-12)
    np.testing.assert_allclose(np.diag(noise), -np.expm1(-2 * rates), rtol=1e-12)


@pytest.mark.parametrize("order", range(1, 11))
def test_gramians_responses_gains_and_covers_follow_a_change_of_units(order):
    random = np.random.default_rng(order)
    plain = random_system(random, order)
    states = factors(random, order)
    inputs = factors(random, 2)
    outputs = factors(random, 2)
    scaled = in_units(plain, states, inputs, outputs)
    A, B, C, _ = plain.matrices
    to_plain = inputs / outputs[:, None]

    covariance = stationary_covariance(scaled.A, B @ B.T * np.outer(states, states), scaled.C)
    expected = linalg.solve_discrete_lyapunov(A, B @ B.T)
    np.testing.assert_allclose(covariance / np.outer(states, states), expected, atol=1e-9 * expected.max())

    frequencies = np.array([1e-3, 0.1, 3.0])
    expected = [C @ np.linalg.solve(np.exp(1j * frequency) * np.eye(order) - A, B) for frequency in frequencies]
    np.testing.assert_allclose(frequency_response(scaled, frequencies) * to_plain, expected, rtol=1e-8)

    gain = regulator_gain(scaled, outputs**-2, 0.1 * inputs**-2) @ scaled.A
    expected = control.dlqr(A, B, (C.T @ C + (C.T @ C).T) / 2, 0.1 * np.eye(2))[0]
    np.testing.assert_allclose(gain * states / inputs[:, None], expected, atol=1e-8)

    cover = simkit.q_cover(control.ss(*scaled.matrices, dt=1), 2, intensity=inputs**2)
    found = markov_parameters(from_control(cover), 3) * to_plain
    np.testing.assert_allclose(found, markov_parameters(plain, 3), atol=1e-7)


def test_spare_inputs_share_the_work_by_their_weights_and_spare_outputs_share_the_error():
    two_inputs = LinearModel(np.array([[0.5]]), np.array([[0.5, 0.5]]), np.eye(1), np.zeros((1, 2)))
    targets = steady_targets(two_inputs, np.array([True]), np.ones(1), np.array([1.0, 3.0]))
    assert targets[:, -1] == pytest.approx([1.0, 0.75, 0.25])
    two_outputs = LinearModel(np.array([[0.5]]), np.array([[0.5]]), np.ones((2, 1)), np.zeros((2, 1)))
    targets = steady_targets(two_outputs, np.array([True, True]), np.array([1.0, 3.0]), np.ones(1))
    assert targets @ [0.0, 0.0, 4.0] == pytest.approx([3.0, 3.0])


@pytest.mark.parametrize("coupling_back", [0.0, 0.3])
def test_the_peak_sensitivity_of_several_loops_is_free_of_units(coupling_back):
    delay = np.exp(-1j * np.linspace(0.01, np.pi, 50))[:, None, None]
    loop = np.array([[0.5, 0.4], [coupling_back, 0.5]]) * 0.5 * delay / (1 - 0.9 * delay)
    for ratio in (1e-12, 1e12):
        assert peak_sensitivity(loop * [[1, ratio], [1 / ratio, 1]]) == pytest.approx(peak_sensitivity(loop), rel=1e-9)


def test_a_slow_plant_of_high_order_is_found_to_be_stable():
    poles = -1e-4 * np.arange(1, 11)
    companion = np.eye(10, k=1) - np.poly(poles)[1:, None] * np.eye(1, 10)
    A, _, _ = discretise(companion, np.zeros((10, 0)), np.zeros((10, 10)), 1.0)
    assert np.log(spectral_radius(A)) == pytest.approx(-1e-4, rel=1e-3)


@pytest.mark.parametrize("time", [1e-6, 1.0, 1e6])
def test_a_transfer_matrix_keeps_its_faint_paths_and_loses_its_repeated_states(time):
    lags = np.poly(-np.arange(1, 5) / time)
    zeros = np.poly(-np.array([1.5, 2.5]) / time) / time**2
    system = control.tf([[zeros, 1e-12 * zeros[1:]]], [[lags, lags]])
    A, B, C, _ = from_control(system).matrices
    assert len(A) == 4
    s = 2j / time
    np.testing.assert_allclose(C @ np.linalg.solve(s * np.eye(4) - A, B), system(s, squeeze=False), rtol=1e-8)
