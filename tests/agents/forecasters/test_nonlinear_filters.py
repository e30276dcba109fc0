"""`ekf` and `ukf`, against `kalman` and filterpy."""

import numpy as np
import pytest
from filterpy import kalman
from support import loop, score

import simkit

FILTERS = {name: name for name in ("kalman", "ekf", "ukf")}
LINEAR = [
    {"type": "arx", "parameters": {"y_lag1": 1.2, "y_lag2": -0.4, "u_lag2": 0.5, "offset": 1}},
    {
        "type": "state_space",
        "time": "continuous",
        "A": [[-0.1, 1], [0, -0.5]],
        "B": [0, 1],
        "C": [[1, 0], [1, 1]],
        "process_noise": 0.1,
        "measurement_noise": [[0.2, 0.1], [0.1, 0.3]],
    },
    {
        "type": "equations",
        "states": {"x": 1, "v": 0},
        "inputs": "u",
        "derivatives": {"x": "v", "v": "u - x - v"},
        "outputs": {"y": "x"},
        "process_sd": {"v": 0.2},
        "measurement_sd": 0.1,
        "dead_time": 1.5,
    },
]


@pytest.mark.parametrize("plant", LINEAR, ids=lambda plant: plant["type"])
def test_on_a_linear_plant_they_are_the_kalman_filter_with_lost_and_late_readings(plant):
    keys = {"steps": 200, "replications": 1, "horizons": [1, 4], "sensor": {"loss": 0.2, "random_delay": 1}}
    rows = simkit.run({**keys, "environment": plant, "agents": FILTERS}).forecasts.set_index("agent")[
        ["mean", "high_90"]
    ]
    for name in ("ekf", "ukf"):
        np.testing.assert_allclose(rows.loc[name], rows.loc["kalman"], atol=1e-4)


def swing(x, dt=None):
    return np.array([x[0] + 0.1 * x[1], x[1] - 0.5 * np.sin(x[0]) - 0.1 * x[1]])


def reversed_cholesky(covariance):
    """The square root that factors the last state first, as simkit's does."""
    return np.linalg.cholesky(covariance[::-1, ::-1]).T[::-1, ::-1]


@pytest.mark.parametrize("name", ["ekf", "ukf"])
def test_on_a_pendulum_they_agree_with_filterpy(name):
    plant = {
        "type": "equations",
        "states": {"a": 1, "w": 0},
        "updates": {"a": "a + 0.1*w", "w": "w - 0.5*sin(a) - 0.1*w"},
        "outputs": {"y": "sin(a)"},
        "process_sd": 0.05,
        "measurement_sd": 0.1,
    }
    agent = simkit.make_agent(name, plant=plant)
    points = kalman.MerweScaledSigmaPoints(2, 1, 2, 0, reversed_cholesky)
    if name == "ukf":
        peer = kalman.UnscentedKalmanFilter(2, 1, 1, lambda x: np.sin(x[:1]), swing, points)
    else:
        peer = kalman.ExtendedKalmanFilter(2, 1)
    peer.x = swing([1, 0])
    peer.P = 0.05**2 * np.eye(2)
    peer.Q = 0.05**2 * np.eye(2)
    peer.R = np.array([[0.01]])
    agent.observe({"y": np.nan})
    for y in 0.5 * np.cos(np.arange(50) / 4) + 0.1 * np.random.default_rng(0).normal(size=50):
        agent.observe({"y": y})
        if name == "ukf":
            peer.sigmas_f = points.sigma_points(peer.x, peer.P)
            peer.update([y])
            peer.predict()
            expected = points.Wm @ np.sin(points.sigma_points(peer.x, peer.P)[:, 0])
        else:
            peer.update(np.array([y]), lambda x: np.array([[np.cos(x[0]), 0]]), lambda x: np.sin(x[:1]))
            F = np.array([[1, 0.1], [-0.5 * np.cos(peer.x[0]), 0.9]])
            peer.x = swing(peer.x)
            peer.P = F @ peer.P @ F.T + peer.Q
            expected = np.sin(peer.x[0])
        assert agent.forecast().mean == pytest.approx(expected, abs=1e-6)


TANK = {
    "type": "equations",
    "states": {"h": 1.0},
    "inputs": ["q"],
    "parameters": {"area": 2, "c": {"start": 0.5, "end": 0.35}},
    "derivatives": {"h": "(q - c * sqrt(h)) / area"},
    "outputs": {"level": "h"},
    "process_sd": 0.001,
    "measurement_sd": 0.01,
}


def test_they_follow_a_drifting_parameter_with_honest_intervals(tmp_path):
    agents = {name: {"type": name, "estimate": ["c"]} for name in ("ekf", "ukf")}
    plant = {**TANK, "input": {"type": "steps", "mean": 0.6, "sd": 0.1, "hold": 20}}
    result = simkit.run({"replications": 10, "environment": plant, "agents": {**agents, "kalman": "kalman"}})
    for name in agents:
        assert 0.86 < score(result, name, "coverage_90") < 0.94
        assert score(result, name, "parameter_rmse") < 0.004
        assert score(result, name, "state_rmse") < min(0.01, score(result, "kalman", "state_rmse"))
        assert result.summary["agents"][name]["parameters"] == {"c": pytest.approx(0.35, abs=0.01)}
    result.winner.save(tmp_path / "filter")
    assert simkit.load_agent(tmp_path / "filter").forecast(3) == result.winner.forecast(3)


@pytest.mark.parametrize(
    "controller", ["lqg", {"type": "predictive", "estimator": "kalman"}, {"type": "predictive", "estimator": "ekf"}]
)
def test_model_based_controllers_hold_a_nonlinear_tank(controller):
    plant = {**TANK, "limits": {"low": 0, "high": 2}, "initial_input": 0.5}
    result = loop(plant, controller, 600, setpoint={"start": 1, "jumps": {100: 2}}, warmup=200)
    assert score(result, "c", "tracking_mae") < 0.03


RESTING_TANK = {
    "type": "equations",
    "states": {"h": 1.0},
    "inputs": "q",
    "parameters": {"c": 0.5},
    "derivatives": {"h": "(q - c * sqrt(h)) / 5"},
    "outputs": {"y": "h"},
    "input": {"mean": 0.5},
    "process_sd": 0.002,
    "measurement_sd": 0.01,
}


def tank_errors(settings, faults):
    """The errors of the forecasts of a tank at rest, whose readings have `faults` added from tick 200."""
    agent = simkit.make_agent(settings, "y", ["q"], plant=RESTING_TANK)
    errors = []
    readings = 1 + 0.01 * np.random.default_rng(0).normal(size=300)
    spell = slice(200, 200 + len(faults))
    is_error_code = np.abs(faults) > 100
    readings[spell] = np.where(is_error_code, faults, readings[spell] + faults)
    for reading in readings:
        agent.observe({"y": reading, "q": 0.5})
        errors.append(agent.forecast().mean - 1)
    return np.array(errors), agent


@pytest.mark.parametrize(
    "settings",
    ["kalman", {"type": "q_cover", "q": 1}, {"type": "ekf", "estimate": "c"}, {"type": "ukf", "estimate": "c"}],
    ids=str,
)
@pytest.mark.parametrize("faults", [[-9999.0], [0.3], [65535.0] * 40, [-999.0, 0, -998.0, -997.0]], ids=len)
def test_a_wild_reading_is_set_aside(settings, faults):
    errors, agent = tank_errors(settings, faults)
    assert np.abs(errors[200:]).max() < 0.02
    assert agent.parameters.get("c", 0.5) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", FILTERS)
def test_a_real_jump_is_followed(name):
    errors = tank_errors(name, [0.5] * 100)[0]
    assert abs(errors[200]) < 0.02 < errors[201] < errors[202]
    assert errors[-1] > 0.2


def test_a_reading_that_is_put_right_gets_in():
    agents = [tank_errors("kalman", [0] * 99 + [fault])[1] for fault in (-9999.0, np.nan)]
    for agent in agents:
        agent.observe({"y": 1.02}, tick=299)
    assert agents[0].forecast() == agents[1].forecast()


@pytest.mark.parametrize("name", ["ekf", "ukf"])
def test_an_angle_is_followed_through_its_wrap(name):
    plant = {"type": "equations", "states": {"a": 0, "w": 0.3}, "derivatives": {"a": "w", "w": "0.05 * (0.3 - w)"}}
    plant |= {"process_sd": {"w": 0.02}, "measurement_sd": 0.1}

    def errors(output, **keys):
        environment = {**plant, "outputs": {"y": output}, **keys}
        result = simkit.run({"steps": 500, "replications": 2, "environment": environment, "agents": {"f": name}})
        return score(result, "f", "rmse")

    assert errors("atan2(sin(a), cos(a))", angles="y") == pytest.approx(errors("a"), rel=1e-3)
