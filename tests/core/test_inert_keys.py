"""A setting either has an effect or is refused."""

import numpy as np
import pytest

import simkit
from simkit.core.config.registry import AGENTS
from simkit.tools.setting_checks import every_setting_acts

LAG = {"type": "transfer_function", "denominator": [5, 1]}
NOISY_LAG = LAG | {"measurement_sd": 0.1, "process_sd": 0.1}
ARX = {"type": "arx", "parameters": {"y_lag1": 0.5, "u_lag1": 1.0}}
HEAVY_TAILS = {"dof": 3}


def scenario(environment=NOISY_LAG, agent="persistence", **keys):
    return {"steps": 200, "replications": 1, "environment": environment, "agents": {"a": agent}, **keys}


def score_or_refusal(settings):
    try:
        return simkit.run(settings).table()["rmse"].iloc[0]
    except simkit.InputError as error:
        assert "has no effect" in str(error)
        return None


INPUT_KEYS = {"sd": 3.0, "amplitude": 3.0, "hold": "7 ticks", "levels": [0, 4], "period": 9, "quiet": [[50, 150]]}


@pytest.mark.parametrize("kind", ["white", "prbs", "steps", "sine", "constant"])
def test_each_key_of_a_test_input_changes_the_run_or_is_refused(kind):
    plain = score_or_refusal(scenario(NOISY_LAG | {"input": {"type": kind}}))
    for key, value in INPUT_KEYS.items():
        assert score_or_refusal(scenario(NOISY_LAG | {"input": {"type": kind, key: value}})) != plain, key


@pytest.mark.parametrize(
    "plant",
    [
        LAG,
        NOISY_LAG,
        ARX,
        {"type": "state_space", "time": "discrete", "A": 0.5, "B": 1, "C": 1},
        {"type": "state_space", "time": "discrete", "A": 0.5, "B": 1, "C": 1, "process_noise": 1},
        {"type": "transfer_matrix", "paths": {"y": {"u": {"denominator": [5, 1]}}}, "measurement_sd": 0.1},
    ],
)
@pytest.mark.parametrize("key", ["noise", "process_shape"])
def test_the_shape_of_a_noise_changes_the_run_or_is_refused(plant, key):
    assert score_or_refusal(scenario(plant | {key: HEAVY_TAILS})) != score_or_refusal(scenario(plant))


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        (scenario({"type": "queue", "arrivals": {"rate": 1}, "service": {"mean": 1, "cv": 2}}), "service.cv"),
        (scenario(sensor={"burst": 5}), "sensor.burst"),
        (scenario(sensor={"delay": 3, "reorder": False}), "sensor.reorder"),
        (scenario(NOISY_LAG | {"gain": {"start": 1, "period": 50}}), "environment.gain.period"),
        (scenario(NOISY_LAG | {"noise": {"outlier_scale": 5}}), "environment.noise.outlier_scale"),
        (scenario(agent={"type": "pid", "gain": 1, "derivative": False}), "agents.a.derivative"),
        (scenario(agent={"type": "lqg", "probe": 1}), "agents.a.probe"),
        (scenario(agent={"type": "predictive", "integral": 0.1}), "agents.a.integral"),
        (scenario(agent={"type": "predictive", "estimator": "kalman", "model": {"na": 3}}), "agents.a.model"),
    ],
)
def test_the_refusal_names_the_key(settings, place):
    with pytest.raises(simkit.InputError, match=f"{place}.*has no effect"):
        simkit.run(settings)


def test_a_sweep_may_pass_through_zero():
    result = simkit.run(scenario(sensor={"loss": 0, "burst": 5}))
    assert np.isfinite(result.table()["rmse"].iloc[0])


def test_a_streaming_agent_is_refused_too():
    with pytest.raises(simkit.InputError, match=r"max_sensitivity.*has no effect"):
        simkit.make_agent({"type": "pid", "gain": 1, "max_sensitivity": 2})


REQUIRED = {
    "seasonal_naive": {"period": 7},
    "q_cover": {"q": 2},
    "loops": {"loops": {"only": {"measures": "y", "moves": "u"}}},
    "exponomial": {"bases": [1, 1.2], "window": 20},
    "combination": {"agents": {"a": "persistence", "b": "exponential_forgetting"}},
}
OPTIONAL = {
    "forgetting": 0.9,
    "rate": 0.2,
    "smoothing": 0.01,
    "probe": 2.0,
    "horizon": 40,
    "moves": 2,
    "q": 2,
    "sensor_timeout": 50.0,
    "safe_input": 10.0,
    "setpoint_weight": 0.8,
    "input_weight": 0.5,
    "false_alarm_interval": 5000.0,
}
# Those that follow a set point, forecast or detect. Policies need their own traffic.
STREAMED = [
    name
    for name in AGENTS.built_in
    if AGENTS.find(name).role in ("forecaster", "detector") or getattr(AGENTS.find(name), "needs_setpoints", False)
]


@pytest.mark.parametrize("name", STREAMED)
def test_each_number_and_switch_of_each_agent_acts_or_is_refused(name):
    for key, field in AGENTS.find(name).model_fields.items():
        value = OPTIONAL.get(key) if field.default is None else field.default
        if isinstance(value, bool | int | float):
            every_setting_acts({"type": name, **REQUIRED.get(name, {}), key: value})


def test_the_check_finds_an_option_that_a_class_drops():
    class Smoother:
        def __init__(self, rate=0.5, window=3):
            self.rate = rate
            self.level = 0.0

        def observe(self, values):
            self.level += self.rate * (values["y"] - self.level)

        def forecast(self, horizon):
            return self.level

    every_setting_acts({"type": Smoother, "rate": 0.2})
    with pytest.raises(AssertionError, match="`window` changes nothing"):
        simkit.check_agent({"type": Smoother, "window": 5})
