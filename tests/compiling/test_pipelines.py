"""Loops, extremes and calls do what Python does. `.ci/run` runs this file under each pipeline."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simkit.compiling.blocks import Block, Callback, call_python
from simkit.compiling.fields import Floats, same_shape
from simkit.compiling.kernels import inlined, kernel, outlined
from simkit.compiling.pipeline import CHECKED_NUMBA, pipeline_module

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


class _Caller(NamedTuple):
    python: Callback
    progress: Floats


@outlined
def _call_second(caller):
    call_python(caller.python, 1)


@kernel
def _call_both(caller):
    call_python(caller.python, 0)
    caller.progress[0] = 1.0
    _call_second(caller)
    caller.progress[0] = 2.0


class _Failing:
    def __init__(self, error):
        self.error = error

    def work(self):
        return "a result, which is ignored"

    def fail(self):
        raise self.error


@pytest.mark.parametrize("error", [KeyError("lost"), KeyboardInterrupt()])
def test_an_error_in_a_python_method_stops_the_kernel_and_reaches_its_caller(error):
    block = Block(_Caller(python=Callback(_Failing(error), "work", "fail"), progress=np.zeros(1)))
    with pytest.raises(type(error)) as raised:
        block.call(_call_both)
    assert raised.value is error
    assert block.state.progress[0] == 1.0


def test_the_lean_pipeline_serves_only_checked_versions_of_numba():
    major, minor = max(CHECKED_NUMBA)
    assert pipeline_module((major, minor), None).endswith("lean_pipeline")
    assert pipeline_module((major, minor), "numba").endswith("stock_pipeline")
    assert pipeline_module((major, minor + 1), None).endswith("stock_pipeline")
