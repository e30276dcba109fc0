"""The linear filter, against SciPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from simkit.methods.filtering import lfilter


def random_filter(random, zeros, poles):
    return random.normal(size=zeros + 1), 2.0 * np.atleast_1d(np.poly(random.uniform(-0.9, 0.9, poles)))


@given(st.integers(0, 10**6), st.integers(0, 5), st.integers(0, 5), st.sampled_from([0, 1, -1]))
def test_it_filters_along_any_axis_as_scipy_does(seed, zeros, poles, axis):
    random = np.random.default_rng(seed)
    b, a = random_filter(random, zeros, poles)
    values = random.normal(size=(7, 20, 3))
    np.testing.assert_allclose(lfilter(b, a, values, axis), signal.lfilter(b, a, values, axis), atol=1e-9)


@given(st.integers(0, 10**6), st.integers(0, 5), st.integers(1, 5))
def test_a_steady_start_is_that_of_scipy(seed, zeros, poles):
    random = np.random.default_rng(seed)
    b, a = random_filter(random, zeros, poles)
    values = random.normal(size=20)
    expected, _ = signal.lfilter(b, a, values, zi=signal.lfilter_zi(b, a) * values[0])
    np.testing.assert_allclose(lfilter(b, a, values, steady=True), expected, rtol=1e-7, atol=1e-7)
