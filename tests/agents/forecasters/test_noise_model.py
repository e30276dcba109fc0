"""Regressions with a noise model, and with their structure taken from the nominal plant."""

import numpy as np
import pytest
from changing import coverage, least_mean_square, mean_square, nominal, replayed, simulated
from scipy.signal import lfilter
from support import PLANT, example, mostly_slow

import simkit

ARMAX = {"na": 2, "nb": 2, "nc": 2}
NEVER_FORGETS = {"type": "exponential_forgetting", "forgetting": 1, "model": ARMAX}
RULES = [
    "exponential_forgetting",
    "partial_forgetting",
    "mode_mixture",
    "directional_forgetting",
    "variable_forgetting",
    "random_walk",
    "nlms",
]


def armax_log(c, ticks=6000):
    u, noise = np.random.default_rng(1).normal(size=(2, ticks))
    return 7 + lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + lfilter([1, *c], [1, -1.5, 0.7], 0.5 * noise), u


def test_it_recovers_an_armax_plant_that_defeats_extended_least_squares():
    agent, _ = replayed(NEVER_FORGETS, *armax_log([-1.5, 0.75]))  # 1/C - 1/2 is not positive real
    exact = {"y_lag1": 1.5, "y_lag2": -0.7, "u_lag1": 1, "u_lag2": 0.5, "noise_lag1": -1.5, "noise_lag2": 0.75}
    assert agent.parameters == pytest.approx(exact | {"offset": 1.4}, abs=0.03)


def test_the_noise_polynomial_stays_stable_where_the_true_one_is_not():
    agent = simkit.make_agent({"type": "exponential_forgetting", "forgetting": 0.9, "model": ARMAX}, "y", ["u"])
    for y, u in zip(*armax_log([-2, 1], 600)):
        agent.observe({"y": y, "u": u})
        assert np.abs(np.roots([1, agent.parameters["noise_lag1"], agent.parameters["noise_lag2"]])).max() < 1


@pytest.mark.parametrize("rule", mostly_slow(RULES, 2))
def test_every_rule_comes_near_the_kalman_filter_with_no_model(rule):
    y, u = simulated()
    least = least_mean_square(y, u)
    found = mean_square(replayed(rule, y, u, nominal())[1], y)
    plain = mean_square(replayed({"type": rule, "model": {}}, y, u, nominal())[1], y)
    most = 1.5 if rule == "nlms" else 1.3  # a gradient step is a noisier learner than least squares
    assert found < most * least < 0.6 * plain


@pytest.mark.parametrize("loss", [0, 0.3])
@pytest.mark.parametrize("horizon", [1, 3, 30])
def test_forecasts_and_intervals_hold_at_every_horizon_and_through_gaps(horizon, loss):
    y, u = simulated(6000, process_sd=0.2)
    received = np.where(np.random.default_rng(2).random(y.size) < loss, np.nan, y)
    _, forecasts = replayed(NEVER_FORGETS, received, u, horizon=horizon)
    assert mean_square(forecasts, y) < 1.03 * least_mean_square(received, u, horizon, actual=y, process_sd=0.2)
    assert coverage(forecasts, y) == pytest.approx(0.9, abs=0.025)


def test_unknown_inputs_widen_the_interval_rightly():
    y, u = simulated(6000)
    _, forecasts = replayed(NEVER_FORGETS, y, u, horizon=10, knows_inputs=False)
    assert coverage(forecasts, y) == pytest.approx(0.9, abs=0.025)


def test_a_slow_sensor_is_no_trap_for_an_estimator_that_never_forgets():
    y, u = simulated(6000)
    received = np.where(np.arange(y.size) % 5 == 0, y, np.nan)
    _, forecasts = replayed(NEVER_FORGETS, received, u)
    assert mean_square(forecasts, y, 3000) < 1.4 * least_mean_square(received, u, start=3000, actual=y)


def test_it_passes_the_shared_checks():
    simkit.check_agent({"type": "exponential_forgetting", "model": ARMAX})


@pytest.mark.parametrize(
    ("plant", "names"),
    [
        (PLANT, "y_lag1 y_lag2 u_lag1 u_lag2 offset"),
        (nominal([0, 0, 0, 0, 1], [1, -0.8]), "noise_lag1 y_lag1 u_lag4 offset"),
        (nominal([0, 1], [1, -0.8], sensor_sd=0), "y_lag1 y_lag2 u_lag1 u_lag2 offset"),
        (nominal([0, 0, 0, 1], [1, -0.8], sensor_sd=0), "y_lag1 u_lag3 offset"),
        (nominal([0, 1], [1, -0.8]) | {"D": 1}, "noise_lag1 y_lag1 u_lag0 u_lag1 offset"),
    ],
    ids=["arx", "dead time", "within the default", "no sensor noise", "feedthrough"],
)
def test_the_order_and_the_delay_come_from_the_nominal_plant(plant, names):
    assert list(simkit.make_agent("exponential_forgetting", "y", ["u"], plant=plant).parameters) == names.split()


def test_an_agent_without_a_noise_model_takes_more_lags_instead():
    agent = simkit.make_agent({"type": "auto", "model": {"na": 1, "nb": 1, "nc": 1}}, "y", ["u"])
    assert set(agent.parameters) == {"y_lag1", "y_lag2", "u_lag1", "u_lag2", "offset"}


@pytest.mark.parametrize(("inputs", "na", "place"), [(["noise"], 2, "nc"), (["u"], 51, "na")])
def test_a_noise_model_that_cannot_be_built_is_refused(inputs, na, place):
    with pytest.raises(simkit.InputError, match=f"model.{place}"):
        simkit.make_agent({"type": "exponential_forgetting", "model": {"na": na, "nc": 1}}, "y", inputs)


def test_partial_forgetting_wins_its_example():
    assert simkit.run(example("worn_actuator", replications=6, horizons=1), workers=1).summary["best"] == ["partial"]
