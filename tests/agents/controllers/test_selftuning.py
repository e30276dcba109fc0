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


@pytest.mark.parametrize("case", mostly_slow([case for case in selftuning.CASES if case != "long rest"], 3))
def test_no_loop_of_the_family_is_lost(case):
    trials = [selftuning.trial(seed, case, "predictive") for seed in range(2000, 2008)]
    errors, departures, moves, _ = np.transpose(trials)
    assert errors.max() < 2
    assert departures.max() < 2.5
    assert moves.max() < 0.05
    assert selftuning.geometric_mean(errors) < (0.5 if case == "gain × 0.4" else 0.8)


def test_steps_and_loads_during_the_test():
    for seed in range(2000, 2008):
        trial = selftuning.trial(seed, "steady", "predictive", quiet=2)
        assert trial.error < 1.2
        assert trial.departure < 2.5


@pytest.mark.parametrize("seed", [5023, 5039, 5095, 6567, 6695])
def test_a_load_during_the_test_does_not_carry_an_integrator_off(seed):
    trial = selftuning.trial(seed, "load during the test", "predictive")
    assert trial.error < 2
    assert trial.departure < 4


@pytest.mark.parametrize("seed", [6008, 6011, 6013, 6015, 6046, 6047])
def test_the_first_stirring_behind_a_noiseless_sensor_is_no_model(seed):
    assert not selftuning.trial(seed, "noiseless", "predictive").is_lost


@pytest.mark.parametrize("seed", [5015, 5039, 5060, 5068])
def test_the_swing_behind_a_noisy_sensor_is_bounded(seed):
    assert selftuning.trial(seed, "very noisy", "predictive").departure < 2.5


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
    seed, case = MISLEADING[record]
    assert not selftuning.trial(seed, case, "predictive").is_lost


def test_the_adaptive_pid_does_not_sum_the_error_on_its_way_to_a_new_set_point():
    errors = [selftuning.trial(seed, "steady", "adaptive_pid").error for seed in range(2000, 2008)]
    assert selftuning.geometric_mean(errors) < 0.75


def test_a_long_rest_changes_nothing():
    assert selftuning.trial(2001, "long rest", "predictive").error < 1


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
    assert result.summary["agents"]["c"]["failed"] == 0
    assert score(result, "c", "tracking_mse") < 0.005


def test_the_report_tells_when_the_watchdog_acted():
    without_dead_time = {"type": "pole_placement", "model": {"na": 2, "nb": 2}}
    findings = " ".join(stepped(CASES["late"], without_dead_time).summary["agents"]["c"]["findings"])
    assert "fell back after" in findings
    assert "handed the loop to the self-tuner" in findings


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
    A = np.array([[0.8, 0], [0.5, 0.8]])
    lags = {"na": 1, "nb": {"u1": 1, "u2": 1, "y1": 1, "y2": 1}}
    agent = simkit.make_agent({"type": "predictive", "model": lags}, target=["y1", "y2"], inputs=["u1", "u2"])
    y = np.zeros(2)
    random = np.random.default_rng(0)
    for _ in range(200):
        agent.act({"y1": y[0], "y2": y[1]})
        agent.applied(u := random.normal(size=2))
        y = A @ y + u + 1e-4 * random.normal(size=2)
    steps = agent.station.law.agent[0].state.responses.steps
    assert steps[1, 10, 0] == pytest.approx(sum(np.linalg.matrix_power(A, k)[1, 0] for k in range(10)), rel=1e-2)


@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(0, 6))
def test_the_programme_matches_daqp(seed, unknowns, soft):
    """For DAQP, each soft row has a slack of its own."""
    random = np.random.default_rng(seed)
    hard = 2 * unknowns
    root = random.normal(size=(unknowns + 2, unknowns))
    hessian = root.T @ root
    problem = new_qp(unknowns, hard + soft, soft)
    problem.factor[:] = np.linalg.cholesky(hessian)
    problem.g[:] = 5 * random.normal(size=unknowns)
    problem.A[:] = np.vstack([np.eye(unknowns), np.tri(unknowns), random.normal(size=(soft, unknowns))])
    problem.low[:] = -random.random(hard + soft)
    problem.high[:] = random.random(hard + soft)
    shift = random.normal(size=soft)
    problem.low[hard:] += shift
    problem.high[hard:] += shift
    problem.softness[hard:] = 0.01
    minimise(problem, hard + soft)

    slacks = np.eye(hard + soft)[:, hard:]
    quadratic = np.block([[hessian, np.zeros((unknowns, soft))], [np.zeros((soft, unknowns)), 100 * np.eye(soft)]])
    linear = np.append(-problem.g, np.zeros(soft))
    rows = np.hstack([problem.A, slacks])
    solution = daqp.solve(quadratic, linear, rows, problem.high, problem.low, primal_tol=1e-10)[0]
    np.testing.assert_allclose(problem.x, solution[:unknowns], atol=1e-6)


@given(st.floats(0.1, 30), st.floats(-0.1, 1), st.floats(-20, 20), st.integers(0, 60))
def test_sampling_is_exact(inertia, decay, zero, dead_tenths):
    model = np.array([np.log(inertia), decay, 0, 0, 0, 2.0, zero, dead_tenths / 10])
    sampled = np.zeros(14)
    process_filter.sample(model, 1, 1.0, sampled)
    unit_step = np.array([[0.0], [1.0]])
    response = []
    y = x = 0.0
    for row in range(1, 21):
        y, x = process_filter.advanced(sampled, y, x, 0.0, unit_step, row, 1)
        response.append(y)

    _, undelayed = signal.step(([2 * zero + 1e-12, 2], [inertia, 1, decay]), T=np.arange(201) / 10)
    exact = np.append(np.zeros(dead_tenths), undelayed)
    np.testing.assert_allclose(response, exact[10:201:10], atol=1e-7, rtol=1e-7)


def from_cold(controller, gain, lag, dead_time, setpoint):
    plant = {"denominator": [lag, 1], "numerator": [gain], "dead_time": dead_time, "measurement_sd": 0.02}
    plant |= {"type": "transfer_function", "limits": {"low": 0, "high": 100}}
    return trace(loop(plant, controller, 900, setpoint=setpoint - 20), "output") + 20


@pytest.mark.parametrize("controller", ["predictive", "adaptive_pid"])
def test_from_cold_the_approach_is_the_test(controller):
    boiler = from_cold(controller, 6, 600, 12, 93)
    assert boiler.max() < 97
    assert boiler[200] > 92

    is_warm = from_cold(controller, 1, 30, 4, 115) > 113
    is_warm_under_pi = from_cold({"type": "pid", "gain": 2, "integral_time": 30}, 1, 30, 4, 115) > 113
    assert is_warm.any()
    assert is_warm.argmax() < 1.6 * is_warm_under_pi.argmax()


@pytest.mark.parametrize(
    "plant",
    [
        {"type": "arx", "parameters": {"y_lag1": -0.6, "u_lag1": 1}, "noise_sd": 0.02},
        {"denominator": [10, -1], "dead_time": 1, "measurement_sd": 0.01},
    ],
)
def test_a_negative_pole_and_a_quick_unstable_lag_are_held(plant):
    entry = stepped(plant, "predictive", replications=8).summary["agents"]["c"]
    assert entry["failed"] == 0
    assert entry["metrics"]["tracking_mse"]["worst"] < 0.02


def test_where_it_cannot_hold_a_plant_it_stops_and_says_why():
    agent = simkit.make_agent("predictive", limits=LIMITS)
    random = np.random.default_rng(0)
    inputs = [agent.act({"y": random.normal()}, 5.0) for _ in range(60_000)]
    assert np.ptp(inputs[-1000:]) == 0
    assert "stopped at its steady input" in agent.findings()[0]
