"""The direct code for loops, extremes and calls does what Python does."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats, same_shape
from simkit.compiling.kernels import inlined, kernel, outlined

SMALL = st.integers(-6, 6)


@kernel
def _loops(values, start, stop, step):
    total = 0.0
    for i in range(stop):
        total = 1.5 * total + values[i]
    for i in range(start, stop):
        total = 1.5 * total + values[i]
    for i in range(start, stop, -2):
        total = 1.5 * total + values[i]
    for i in range(start, stop, step):
        total = 1.5 * total + values[i] + values[-1]
    return total


@given(SMALL, SMALL, SMALL.filter(bool))
def test_ranges_and_indices_are_those_of_python(start, stop, step):
    assert _loops(np.arange(8.0), start, stop, step) == _loops.py_func(np.arange(8.0), start, stop, step)


def test_a_step_of_zero_is_refused():
    with pytest.raises(ValueError, match="zero"):
        _loops(np.arange(8.0), 3, 1, 0)


@kernel
def _extremes(a, b, count):
    return min(a, b), max(a, b), min(a, count, b), max(count, 2)


@given(st.floats(), st.floats(), SMALL)
def test_extremes_are_those_of_python_even_with_nan(a, b, count):
    np.testing.assert_array_equal(_extremes(a, b, count), _extremes.py_func(a, b, count))


@outlined
def _refuse(value):
    if value < 0.0:
        raise ValueError("below zero")


@inlined
def _checked(value):
    _refuse(value)
    return value


@kernel
def _fill(out, value):
    out[0] = _checked(value)


def test_an_inner_error_stops_the_kernel():
    with pytest.raises(ValueError, match="below zero"):
        _fill(out := np.ones(1), -1.0)
    assert out[0] == 1.0


@same_shape("first", "second")
class _Pair(NamedTuple):
    first: Floats
    second: Floats


@kernel
def _corner(pair):
    return pair.second[1, 0]


def test_arrays_that_are_declared_alike_must_be():
    assert Block(_Pair(np.zeros((2, 3)), np.arange(6.0).reshape(2, 3))).call(_corner) == 3.0
    with pytest.raises(AssertionError):
        Block(_Pair(np.zeros((2, 3)), np.zeros((3, 2)))).call(_corner)
