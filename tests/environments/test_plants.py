"""Simulated plants and the Kalman filter, against closed forms and peers."""

import control
import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from scipy import stats
from support import PLANT, SMALL, score

import simkit
from simkit.core.config.registry import ENVIRONMENTS
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams
from simkit.methods.linear import discretise

TANKS = {
    "type": "state_space",
    "time": "continuous",
    "A": [[-0.5, 0.2], [0.2, -0.3]],
    "B": [1, 0],
    "C": [[1, 0], [1, 1]],
    "process_noise": [[0.1, 0.02], [0.02, 0.05]],
    "measurement_noise": [[0.02, 0.01], [0.01, 0.03]],
}


def path(environment, steps, dt=1.0, replication=0):
    simulator = ENVIRONMENTS.parse(environment).open(Timing(dt, steps))
    return simulator.start(Replication(Streams(1, replication))).truth(0, steps)


def offset(schedule, steps=100, **keys):
    return path({"type": "arx", "parameters": {"offset": schedule}, "noise_sd": 0, **keys}, steps)["signals"][:, 0]


@pytest.mark.parametrize("rate", [1.0, 5000.0])
def test_noise_is_discretised_exactly_even_when_stiff(rate):
    A, B, Q = discretise(np.array([[-rate]]), np.ones((1, 1)), np.ones((1, 1)), 0.5)
    decay = np.exp(-rate / 2)
    assert (A.item(), B.item(), Q.item()) == pytest.approx((decay, (1 - decay) / rate, (1 - decay**2) / 2 / rate))


def test_a_plant_is_stationary_from_its_first_tick():
    plant = {"type": "state_space", "time": "continuous", "A": -1, "C": 1, "process_noise": 1}
    first = [path(plant, 2, 0.01, number)["signals"][0, 0] for number in range(500)]
    assert np.var(first) == pytest.approx(0.5, rel=0.2)
    assert path(plant, 100_000, 0.5)["signals"].var() == pytest.approx(0.5, rel=0.03)


def test_a_python_control_system_is_simulated_as_python_control_does():
    system = control.ss([[-1, 2], [-2, -1]], [[1], [0.5]], [[1, 0]], [[0.3]])
    y, u = path({"type": "state_space", "system": system}, 50, 0.1)["signals"].T
    np.testing.assert_allclose(y, control.forced_response(control.c2d(system, 0.1), U=u).outputs, atol=1e-12)


def test_schedules_ramp_oscillate_walk_and_jump():
    ticks = np.arange(100)
    np.testing.assert_allclose(offset({"start": 1, "end": 3}), np.linspace(1, 3, 100))
    np.testing.assert_allclose(offset({"amplitude": 2, "period": 20}), 2 * np.sin(np.pi * ticks / 10), atol=1e-12)
    jumps = [{"at": 10, "by": 1}, {"at": 20, "times": 3}, {"at": 30, "to": -1}]
    assert list(offset({"start": 1, "jumps": jumps})[[9, 10, 20, 30]]) == [1, 2, 6, -1]
    assert 40 <= offset({"jumps": {"between": [40, 60], "to": 1}}).argmax() <= 60
    assert np.diff(offset({"walk_sd": 0.5}, 5000)).std() == pytest.approx(0.5, rel=0.05)
    assert list(offset({"modes": [4, 7]}, switching={"every": 30})[[29, 30, 60]]) == [4, 7, 4]
    assert np.mean(np.diff(offset({"modes": [0, 1, 2]}, 50_000, switching={"dwell": 50})) != 0) == pytest.approx(
        0.02, rel=0.1
    )


def test_noise_shapes_and_test_inputs():
    def signals(**keys):
        return path({"type": "arx", "parameters": {"u_lag1": 0}, **keys}, 32767)["signals"].T

    assert stats.kstest(signals(noise={"dof": 5})[0], stats.t(5, scale=np.sqrt(0.6)).cdf).pvalue > 0.01
    assert np.mean(signals(noise={"outliers": 0.05, "outlier_scale": 1, "outlier_shift": 20})[0] > 10) == pytest.approx(
        0.05, rel=0.1
    )
    prbs = signals(input={"type": "prbs"})[1]
    assert prbs @ np.roll(prbs, 5) == -1  # the mark of a maximal-length sequence
    assert list(signals(input={"type": "steps", "levels": [1, 2], "hold": 2, "quiet": [[4, 6]]})[1, :7]) == [
        1,
        1,
        2,
        2,
        0,
        0,
        2,
    ]


def test_kalman_matches_filterpy_with_missing_outputs():
    nominal = ENVIRONMENTS.parse(TANKS).open(Timing(1.0, 1)).context.plant.nominal
    peer = KalmanFilter(2, 2)
    peer.F = nominal.A
    peer.B = nominal.B
    peer.H = nominal.C
    peer.P = nominal.initial_covariance
    peer.Q = nominal.noise[:2, :2]
    peer.R = np.array(TANKS["measurement_noise"])
    agent = simkit.make_agent("kalman", ["y1", "y2"], ["u"], plant=TANKS)
    for tick, (y1, y2, u) in enumerate(path(TANKS, 200)["signals"]):
        lost = tick % 50 == 7
        agent.observe({"u": u} if lost else {"y1": y1, "y2": y2, "u": u})
        peer.update(None if lost else [y1, y2])
        peer.predict(np.array([[u]]))
        forecast = agent.forecast(target="y2")
        expected = (peer.H @ peer.x)[1, 0], (peer.H @ peer.P @ peer.H.T + peer.R)[1, 1]
        assert (forecast.mean, forecast.scale**2) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("known", [True, False])
def test_kalman_is_calibrated_behind_a_late_and_lossy_sensor(known):
    environment = {**TANKS, "input": {"known_ahead": known}}
    keys = {
        "sensor": {"loss": 0.2, "random_delay": 1.5},
        "horizons": [1, 6],
        "agents": {"kalman": "kalman", "oracle": "oracle"},
    }
    scores = simkit.run({"steps": 3000, "replications": 10, "environment": environment, **keys}).scores
    assert scores.query("metric == 'coverage_90'")["mean"].between(0.89, 0.91).all()


def test_on_a_constant_arx_plant_kalman_equals_the_oracle():
    plant = {**PLANT, "parameters": {**PLANT["parameters"], "offset": 2}, "dead_time": 2}
    result = simkit.run(
        {**SMALL, "environment": plant, "horizons": [4], "agents": {"kalman": "kalman", "oracle": "oracle"}}
    )
    assert score(result, "kalman", "crps") == pytest.approx(score(result, "oracle", "crps"), rel=1e-9)
