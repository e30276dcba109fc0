"""Every forecaster's intervals are calibrated far ahead, by one mechanism."""

import numpy as np
import pandas as pd
import pytest
from far_ahead import DRIFTING_OFFSET
from support import score

import simkit
from simkit.core.simulation.calibration import KEPT_SCORES


class Overconfident:
    def observe(self, values):
        pass

    def forecast(self, horizon):
        return simkit.Forecast(0.0, 0.1)


def wandering(rows, seed=0):
    random = np.random.default_rng(seed)
    return 0.1 * random.normal(size=rows).cumsum() + random.normal(size=rows)


@pytest.mark.parametrize("sensor", [{}, {"loss": 0.1, "delay": 3}])
def test_a_fixed_forgetting_factor_covers_a_drifting_offset_200_ticks_ahead(sensor):
    scenario = {"steps": 4000, "replications": 8, "horizons": [200], "environment": DRIFTING_OFFSET, "sensor": sensor}
    result = simkit.run({**scenario, "agents": {"rls": "exponential_forgetting"}})
    assert 0.85 <= score(result, "rls", "coverage_90") <= 0.95


def test_an_agent_in_python_gets_the_quantile_of_its_errors_and_only_far_ahead():
    values = np.random.default_rng(0).normal(0, 3, 3001)
    agent = simkit.make_agent(Overconfident, horizon=20)
    agent.learn(values)
    outcomes = np.sort(np.abs(values[20::5][-KEPT_SCORES:]))  # of the trials, which are five ticks apart
    assert agent.forecast(20).interval(0.9)[1] == pytest.approx(outcomes[230], rel=1e-3)
    assert agent.forecast(12).scale == 0.1


def test_an_exact_model_is_barely_changed():
    plant = {"type": "state_space", "time": "discrete", "A": 0.9, "C": 1, "process_noise": 1, "measurement_noise": 1}
    scenario = {"steps": 3000, "replications": 4, "horizons": [50], "environment": plant}
    result = simkit.run({**scenario, "agents": {"kalman": "kalman", "oracle": "oracle"}})
    assert score(result, "kalman", "crps") < 1.01 * score(result, "oracle", "crps")


@pytest.mark.parametrize("unit", [1.0, 2.0**-20])
def test_a_study_a_stream_a_batch_and_a_saved_agent_agree_in_any_units(unit, tmp_path):
    values = wandering(4000)
    log = {"type": "log", "file": pd.DataFrame({"y": values}), "target": "y"}
    expected = simkit.run({"horizons": [40], "environment": log, "agents": {"a": "exponential_forgetting"}}).winner
    batch = simkit.make_agent("exponential_forgetting", horizon=40)
    batch.learn(unit * values[:3500])
    batch.save(tmp_path / "agent.simkit")
    stream = simkit.load_agent(tmp_path / "agent.simkit")
    for value in values[3500:]:
        stream.observe({"y": unit * value})
    plain = simkit.make_agent("exponential_forgetting")
    plain.learn(values)
    assert stream.forecast(40).scale / unit == pytest.approx(expected.forecast(40).scale)
    assert expected.forecast(40).scale > plain.forecast(40).scale
