"""Schedules and test inputs that are given value by value."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import simkit

STEPS = 60
VALUES = np.random.default_rng(0).normal(size=STEPS).round(3)
PLANT = {"type": "arx", "parameters": {"y_lag1": 0.5, "u_lag1": 1}, "noise_sd": 0, "initial_input": 0}


@pytest.fixture(params=["array", "list", "series", "function", "column"])
def given(request, tmp_path):
    pd.DataFrame({"wanted": VALUES}).to_csv(tmp_path / "log.csv", index=False)
    forms = {
        "array": VALUES,
        "list": VALUES.tolist(),
        "series": pd.Series(VALUES),
        "function": lambda seconds: VALUES[round(seconds / 2)],
        "column": {"file": str(tmp_path / "log.csv"), "column": "wanted"},
    }
    return forms[request.param]


def study(environment, agent="persistence", **keys):
    return {"dt": 2, "steps": STEPS, "replications": 1, "environment": environment, "agents": {"a": agent}, **keys}


def test_a_test_input_follows_its_values_and_the_stored_scenario_repeats_it(given, tmp_path):
    trace = simkit.run(study({**PLANT, "input": given}), tmp_path / "r").trace()
    np.testing.assert_allclose(trace["y"], lfilter([0, 1], [1, -0.5], VALUES), atol=1e-12)
    pd.testing.assert_frame_equal(simkit.run(tmp_path / "r" / "scenario.yaml").trace(), trace)


def test_a_parameter_a_load_and_a_set_point_follow_their_values(given):
    plant = {**PLANT, "parameters": {"y_lag1": 0.5, "offset": given}}
    np.testing.assert_allclose(simkit.run(study(plant)).trace()["offset"], VALUES)
    lag = {"type": "transfer_function", "denominator": [5, 1]}
    np.testing.assert_allclose(simkit.run(study(lag, "constant", setpoint=given)).trace()["y_setpoint"], VALUES)
    loaded = simkit.run(study({**lag, "load": given}, "constant")).trace()
    jumps = {"start": VALUES[0], "jumps": dict(zip(range(0, 2 * STEPS, 2), VALUES))}
    expected = simkit.run(study({**lag, "load": jumps}, "constant")).trace()
    np.testing.assert_allclose(loaded["y"], expected["y"], atol=1e-9)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (VALUES[:50], "environment.input.values has 50 values, and the run has 60 ticks"),
        (np.append(VALUES, np.nan), "not finite at tick 60"),
        (lambda seconds: 1 / seconds, r"ZeroDivisionError.*test_series.py, line"),
        ({"values": VALUES, "sd": 2}, "input.*sd has no effect"),
    ],
)
def test_bad_values_are_refused_with_their_place(given, message):
    with pytest.raises(simkit.InputError, match=message):
        simkit.run(study({**PLANT, "input": given}))
