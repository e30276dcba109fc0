"""Regressions in packets of lanes, against batch least squares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from simkit.compiling.kernels import kernel
from simkit.methods.filter_bank import new_filter_bank, solve_weighted, update_factors, update_locations


@kernel
def learn(lanes, factors, targets, shares, theta):
    update_factors(lanes, factors)
    update_locations(lanes, targets)
    solve_weighted(lanes, shares, 0.0, shares, theta)


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_each_lane_is_weighted_least_squares(seed, n):
    random = np.random.default_rng(seed)
    count = 16
    x = random.normal(size=(40, n, count))
    y = random.normal(size=(40, count))
    rates = random.uniform(0.8, 1, count)
    x[:, 0, 3] = 0.0  # one lane never learns a weight, while its neighbours do
    lanes = new_filter_bank(n, count)
    theta = np.zeros((n, count))
    for row, targets in zip(x, y):
        lanes.row[:] = row
        learn(lanes, np.tile(rates, (n, 1)), targets, np.ones((n, count)), theta)
    for lane, rate in enumerate(rates):
        roots = np.sqrt(rate ** np.arange(39, -1, -1))
        expected = np.linalg.lstsq(x[..., lane] * roots[:, None], y[:, lane] * roots)[0]
        np.testing.assert_allclose(theta[:, lane], expected, atol=1e-9)
