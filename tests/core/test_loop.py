"""Models are pure, and SimPy processes read and change a built-in plant."""

import numpy as np
import pytest
from support import loop, trace

import simkit
from simkit.core.config.registry import ENVIRONMENTS
from simkit.interfaces.environment import Timing

LAG = {"type": "transfer_function", "denominator": [5, 1]}


def test_a_model_is_pure_and_agrees_with_its_matrices():
    plant = {"type": "transfer_function", "numerator": [1, 2], "denominator": [3, 2, 1], "dead_time": 1}
    simulator = ENVIRONMENTS.parse(plant).open(Timing(0.5, 10))
    model = simulator.compiled_model()
    A, B, C, D = simulator.context.plant.nominal.matrices
    x = np.random.default_rng(0).normal(size=len(A))
    for _ in range(2):
        np.testing.assert_allclose(model.f(x, [2.0]), A @ x + 2 * B[:, 0])
        np.testing.assert_allclose(model.h(x, [2.0]), C @ x + 2 * D[:, 0])


def test_a_process_waits_for_the_state_and_changes_the_plant():
    times = []

    def trip(env, plant):
        yield plant.when("y", above=0.9)
        times.append((env.now, plant["y"]))
        plant["gain"] = 0
        yield env.timeout(10)
        plant.state[:] = 5

    plant = {**LAG, "input": {"type": "constant", "mean": 1}, "initial_input": 0, "processes": [trip]}
    result = simkit.run({"steps": 30, "replications": 1, "environment": plant, "agents": {"last": "persistence"}})
    decay = np.exp(-np.arange(12) / 5)
    top = 1 - np.exp(-12 / 5)
    assert times == [(12, pytest.approx(top))]
    np.testing.assert_allclose(
        trace(result, "signal", ""), np.r_[1 - decay, top * decay[:10], 5 * decay[:8]], atol=1e-12
    )


def test_a_process_acts_in_a_closed_loop_as_a_schedule_would():
    def upset(env, plant):
        yield env.timeout(20)
        plant["load"] = -1

    runs = [
        loop({**LAG, **keys}, {"type": "pid", "gain": 2}, setpoint=1)
        for keys in ({"processes": upset}, {"load": {"jumps": {20: -1}}})
    ]
    np.testing.assert_array_equal(*(trace(result, "output") for result in runs))
