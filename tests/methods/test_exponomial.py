"""The BLUE and the BLUP, against the reference and Monte Carlo."""

import numpy as np
import pytest
from scipy.signal import lfilter
from support import REFERENCE

import simkit

CASE = REFERENCE["exponomial"]
VALUES = CASE["y_newest_first"][::-1]


@pytest.mark.parametrize("correlation", [0.6, 0.6 ** np.arange(30)])
def test_the_reference_is_reproduced(correlation):
    fit = simkit.exponomial(VALUES, CASE["bases"], correlation, variance=1)
    np.testing.assert_allclose(fit.coefficients, CASE["coefficients"], atol=1e-9)
    for steps, expected in CASE["steps_ahead"].items():
        assert fit.predict(int(steps)) == pytest.approx((expected["mean"], expected["error_variance"]), abs=1e-9)


def test_the_agent_is_the_function_on_its_window_gaps_included():
    agent = simkit.make_agent({"type": "exponomial", "bases": [1, 0.8], "window": 12, "correlation": 0.6})
    values = np.array(VALUES)
    values[[4, 11]] = np.nan
    for value in [3.0, 9.0, *values]:
        agent.observe({"y": value})
    mean, variance = simkit.exponomial(values, [1, 0.8], 0.6 ** np.arange(30)).predict(3)
    assert (agent.forecast(3).mean, agent.forecast(3).scale ** 2) == pytest.approx((mean, variance))


def test_the_error_variance_and_the_intervals_hold_in_monte_carlo():
    noise = lfilter([0.8], [1, -0.6], np.random.default_rng(0).normal(size=(2000, 60)))[:, -14:]
    paths = 2 + 3 * 1.1 ** np.arange(12, -2, -1) + noise
    fits = [simkit.exponomial(path[:12], [1, 1.1], 0.6) for path in paths]
    errors = [path[-1] - fit.predict(2)[0] for path, fit in zip(paths, fits)]
    assert np.var(errors) == pytest.approx(simkit.exponomial(paths[0, :12], [1, 1.1], 0.6, 1).predict(2)[1], rel=0.1)
    assert np.mean([low < 3 < high for fit in fits for low, high in fit.intervals(0.9)[1:]]) == pytest.approx(
        0.9, abs=0.025
    )


def test_repeated_and_complex_bases_give_polynomials_and_waves():
    curve = 1 + 0.5 * np.arange(23) + 2 * np.sin(np.arange(23) * 2 * np.pi / 7)
    assert simkit.exponomial(curve[:20], [1, 1, np.exp(2j * np.pi / 7)]).predict(3)[0] == pytest.approx(curve[-1])


def test_the_trend_of_a_level_in_white_noise_is_the_sample_mean():
    fit = simkit.exponomial(VALUES, [1], 0.0, variance=2)
    assert fit.trend(3) == pytest.approx((np.mean(VALUES), 2 / len(VALUES)))
