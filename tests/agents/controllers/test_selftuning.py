"""The self-tuners on loops that they are told nothing about, their watchdog, and the plan's solver."""

import daqp
import numpy as np
import pytest
import selftuning
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from support import example, loop, mostly_slow, score, trace

import simkit
from simkit.agents.controllers.adaptive import process_filter
from simkit.methods.quadratic import minimise, new_qp

LIMITS = {"low": -10, "high": 10}
CASES = {
    "inverse": {"numerator": [-10, 1], "denominator": [200, 30, 1], "measurement_sd": 0.01},
    "slow": {"denominator": [6000, 160, 1], "measurement_sd": 0.02},
    "late": {"denominator": [20, 1], "dead_time": 10, "measurement_sd": 0.01},
    "later": {"denominator": [20, 1], "dead_time": {"start": 5, "jumps": {1000: 10}}, "measurement_sd": 0.01},
    "clean": {"denominator": [625, 500, 150, 20, 1]},
}


def stepped(plant, controller, **keys):
    plant = {"type": "transfer_function", "limits": LIMITS, **plant}
    return loop(plant, controller, 4000, **{"setpoint": {"jumps": {300: 1, 2500: 0}}, "warmup": 2000, **keys})


@pytest.mark.parametrize("case", mostly_slow([own for own in selftuning.CASES if own != "long rest"], 3))
def test_no_loop_of_the_family_is_lost(case):
    ratio, peak, move, _ = np.transpose([selftuning.trial(seed, case, "predictive") for seed in range(2000, 2008)])
    assert ratio.max() < 2 and peak.max() < 2.5 and move.max() < 0.05
    assert np.exp(np.log(ratio).mean()) < (0.5 if case == "gain × 0.4" else 0.8)


def test_steps_and_loads_during_the_test():
    trials = [selftuning.trial(seed, "steady", "predictive", quiet=2) for seed in range(2000, 2008)]
    assert (np.max(trials, axis=0)[:2] < [1.2, 2.5]).all()


@pytest.mark.parametrize("seed", [5023, 5039, 6567, 6695])
def test_a_load_during_the_test_does_not_carry_an_integrator_off(seed):
    ratio, peak, *_ = selftuning.trial(seed, "load during the test", "predictive")
    assert ratio < 2 and peak < 4


@pytest.mark.parametrize("seed", [6008, 6011, 6013, 6015, 6046, 6047])
def test_the_first_stirring_behind_a_noiseless_sensor_is_no_model(seed):
    ratio, peak, *_ = selftuning.trial(seed, "noiseless", "predictive")
    assert ratio < 2 and peak < 2.5


@pytest.mark.parametrize("seed", [5015, 5039, 5060, 5068])
def test_the_swing_behind_a_noisy_sensor_is_bounded(seed):
    assert selftuning.trial(seed, "very noisy", "predictive")[1] < 2.5


MISLEADING = {
    "a load mimics an inverse response": (7258, "load during the test"),
    "a load mimics slow cooling": (7073, "load during the test"),
    "backlash mimics a lead": (7048, "backlash"),
    "a valve's curve mimics a load": (7199, "equal-percentage valve"),
    "a longer dead time mimics a lower gain": (7041, "dead time × 2"),
    "four lags mimic a changing gain": (7077, "noiseless"),
}


@pytest.mark.parametrize("record", MISLEADING)
def test_a_misleading_record_loses_no_loop(record):
    ratio, peak, *_ = selftuning.trial(*MISLEADING[record], "predictive")
    assert ratio < 2 and peak < 2.5


def test_the_adaptive_pid_does_not_sum_the_error_on_its_way_to_a_new_set_point():
    ratios = [selftuning.trial(seed, "steady", "adaptive_pid")[0] for seed in range(2000, 2008)]
    assert np.exp(np.log(ratios).mean()) < 0.75


def test_a_long_rest_changes_nothing():
    assert selftuning.trial(2001, "long rest", "predictive")[0] < 1


@pytest.mark.parametrize(
    "controller", mostly_slow(["predictive", "adaptive_pid", "pole_placement", "minimum_variance"], 2)
)
@pytest.mark.parametrize("case", CASES)
def test_loops_that_an_arx_model_loses_end_near_a_tuned_pi(case, controller):
    rival = score(stepped(CASES[case], {"type": "pid", "derivative": False}), "c", "tracking_mse")
    assert score(stepped(CASES[case], controller), "c", "tracking_mse") < 3 * rival


def test_the_exact_model_looks_past_an_inverse_response():
    result = stepped(CASES["inverse"], {"type": "predictive", "estimator": "kalman"})
    assert score(result, "c", "tracking_mse") < 0.02


@pytest.mark.parametrize("plant", [{"denominator": [20, -1], "dead_time": 1}, {"denominator": [30, 0], "load": 0.2}])
def test_a_plant_that_does_not_rest_is_caught(plant):
    result = stepped({**plant, "measurement_sd": 0.01}, "predictive", replications=5)
    assert result.summary["agents"]["c"]["failed"] == 0 and score(result, "c", "tracking_mse") < 0.005


def test_the_report_tells_when_the_watchdog_acted():
    without_dead_time = {"type": "pole_placement", "model": {"na": 2, "nb": 2}}
    findings = " ".join(stepped(CASES["late"], without_dead_time).summary["agents"]["c"]["findings"])
    assert "fell back after" in findings and "handed the loop to the self-tuner" in findings


def test_a_change_of_sign_is_learned_again():
    result = stepped({**CASES["late"], "gain": {"start": 1, "jumps": {600: -1}}}, "predictive", warmup=3000)
    assert np.abs(trace(result, "output")[-300:]).max() < 0.1


@pytest.mark.parametrize("name", ["wood_berry", "quadruple_tank"])
def test_it_beats_pi_loops_on_two_coupled_ones(name):
    scenario = example(name, replications=3)
    result = simkit.run({**scenario, "agents": {"pi_loops": scenario["agents"]["pi_loops"], "c": "predictive"}})
    assert score(result, "c", "tracking_mse") < 0.7 * score(result, "pi_loops", "tracking_mse")


def test_an_output_limit_goes_before_the_set_point():
    result = stepped(CASES["late"], {"type": "predictive", "output_limits": {"high": 0.8}})
    assert trace(result, "output")[600:].max() == pytest.approx(0.8, abs=0.03)


def test_a_probe_stays_bounded_behind_a_delay_and_alternates_for_ever():
    weak = {"type": "arx", "parameters": {"y_lag1": 0.5, "u_lag1": 1e-6}, "noise_sd": 1}
    for keys in ({}, {"model": {}}):
        result = loop(weak, {"type": "predictive", "probe": 0.1, **keys}, 150, actuator={"delay": 1})
        assert np.abs(trace(result, "input")).max() < 0.102
    agent = simkit.make_agent({"type": "predictive", "model": {}})
    agent.loop.state.now[0] = agent.loop.state.history.changed[0] = 3 * 10**8
    assert 0.2 < np.mean([agent.act({"y": 0.0}) > 0 for _ in range(100)]) < 0.8


def test_outputs_that_depend_on_each_other_are_predicted_jointly():
    A, lags = np.array([[0.8, 0], [0.5, 0.8]]), {"na": 1, "nb": {"u1": 1, "u2": 1, "y1": 1, "y2": 1}}
    agent = simkit.make_agent({"type": "predictive", "model": lags}, target=["y1", "y2"], inputs=["u1", "u2"])
    y, random = np.zeros(2), np.random.default_rng(0)
    for _ in range(200):
        agent.act({"y1": y[0], "y2": y[1]})
        agent.applied(u := random.normal(size=2))
        y = A @ y + u + 1e-4 * random.normal(size=2)
    steps = agent.station.law.agent[0].state.responses.steps
    assert steps[1, 10, 0] == pytest.approx(sum(np.linalg.matrix_power(A, k)[1, 0] for k in range(10)), rel=1e-2)


@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(0, 6))
def test_the_programme_matches_daqp(seed, n, soft):
    """For DAQP, each soft row has a slack of its own."""
    random, problem = np.random.default_rng(seed), new_qp(n, 2 * n + soft, soft)
    rows, hard = random.normal(size=(n + 2, n)), 2 * n
    problem.factor[:], problem.g[:] = np.linalg.cholesky(H := rows.T @ rows), 5 * random.normal(size=n)
    problem.A[:] = np.vstack([np.eye(n), np.tri(n), random.normal(size=(soft, n))])
    problem.low[:], problem.high[:] = -random.random(hard + soft), random.random(hard + soft)
    problem.low[hard:] += (shift := random.normal(size=soft))
    problem.high[hard:] += shift
    problem.softness[hard:] = 0.01
    minimise(problem, hard + soft)
    slacks = np.eye(hard + soft)[:, hard:]
    both = np.block([[H, np.zeros((n, soft))], [np.zeros((soft, n)), 100 * np.eye(soft)]])
    x = daqp.solve(
        both,
        np.append(-problem.g, np.zeros(soft)),
        np.hstack([problem.A, slacks]),
        problem.high,
        problem.low,
        primal_tol=1e-10,
    )[0]
    np.testing.assert_allclose(problem.x, x[:n], atol=1e-6)


@given(st.floats(0.1, 30), st.floats(-0.1, 1), st.floats(-20, 20), st.integers(0, 60))
def test_sampling_is_exact(fast, leak, zero, tenths):
    sampled, response, y, x = np.zeros(14), [], 0.0, 0.0
    process_filter.sample(np.array([np.log(fast), leak, 0, 0, 0, 2.0, zero, tenths / 10]), 1, 1.0, sampled)
    for row in range(1, 21):
        y, x = process_filter.advanced(sampled, y, x, 0.0, np.array([[0.0], [1.0]]), row, 1)
        response.append(y)
    exact = signal.step(([2 * zero + 1e-12, 2], [fast, 1, leak]), T=np.arange(201) / 10)[1]
    np.testing.assert_allclose(response, np.append(np.zeros(tenths), exact)[10:201:10], atol=1e-7, rtol=1e-7)


def from_cold(controller, gain, lag, dead_time, setpoint):
    plant = {"denominator": [lag, 1], "numerator": [gain], "dead_time": dead_time, "measurement_sd": 0.02}
    plant |= {"type": "transfer_function", "limits": {"low": 0, "high": 100}}
    return trace(loop(plant, controller, 900, setpoint=setpoint - 20), "output") + 20


@pytest.mark.parametrize("controller", ["predictive", "adaptive_pid"])
def test_from_cold_the_approach_is_the_test(controller):
    boiler = from_cold(controller, 6, 600, 12, 93)
    assert boiler.max() < 97 and boiler[200] > 92
    own, rival = (
        from_cold(c, 1, 30, 4, 115) > 113 for c in (controller, {"type": "pid", "gain": 2, "integral_time": 30})
    )
    assert own.any() and own.argmax() < 1.6 * rival.argmax()


@pytest.mark.parametrize(
    "plant",
    [
        {"type": "arx", "parameters": {"y_lag1": -0.6, "u_lag1": 1}, "noise_sd": 0.02},
        {"denominator": [10, -1], "dead_time": 1, "measurement_sd": 0.01},
    ],
)
def test_a_negative_pole_and_a_quick_unstable_lag_are_held(plant):
    entry = stepped(plant, "predictive", replications=8).summary["agents"]["c"]
    assert entry["failed"] == 0 and entry["metrics"]["tracking_mse"]["worst"] < 0.02


def test_where_it_cannot_hold_a_plant_it_stops_and_says_why():
    agent, random = simkit.make_agent("predictive", limits=LIMITS), np.random.default_rng(0)
    inputs = [agent.act({"y": random.normal()}, 5.0) for _ in range(60_000)]
    assert np.ptp(inputs[-1000:]) == 0 and "stopped at its steady input" in agent.findings()[0]
