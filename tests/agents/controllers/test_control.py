"""Closed loops, against python-control, closed forms and a plain SimPy twin."""

import control
import numpy as np
import pytest
import simpy
from scipy import linalg
from support import assert_agrees, example, loop, score, trace

import simkit
from simkit.core.config.times import ticks
from simkit.core.simulation.links import Link, LinkRun
from simkit.interfaces.streams import Streams

LAG = {"type": "transfer_function", "denominator": [5, 1]}
ARX = {"type": "arx", "parameters": {"y_lag1": 0.8, "u_lag2": 0.5}, "noise_sd": 0.2}


def test_a_noise_free_loop_matches_python_control():
    plant = {"type": "transfer_function", "numerator": [1, 2], "denominator": [3, 2, 1], "dead_time": 1}
    result = loop(plant, {"type": "pid", "gain": 0.2, "integral_time": 3}, dt=0.5, setpoint=1)
    z = control.tf([1, 0], 1, 0.5)
    closed = control.feedback(0.2 * (1 + 0.5 / 3 / (z - 1)) * control.c2d(control.tf([1, 2], [3, 2, 1]), 0.5) / z**2)
    np.testing.assert_allclose(
        trace(result, "output"), control.step_response(closed, np.arange(100) * 0.5).outputs, atol=1e-9
    )


def test_time_is_not_rounded_wrongly():
    result = simkit.run(
        {
            "dt": 0.1,
            "duration": 1,
            "replications": 1,
            "setpoint": 1,
            "actuator": {"delay": 0.3},
            "environment": LAG,
            "agents": {"c": {"type": "pid", "gain": 1}},
        }
    )
    assert list(trace(result, "input")[:4]) == [0, 0, 0, 1]
    assert result.summary["steps"] == 10
    assert [ticks(*pair) for pair in ((2.1, 0.7), ("5min", 10), (0.31, 0.1), ("7 ticks", 0.1))] == [3, 30, 4, 7]


def test_lqg_meets_its_cost():
    A = np.array([[1.05, 0.2], [0, 0.7]])
    B = np.array([[0], [1.0]])
    C = np.array([[1.0, 0]])
    process_noise = 0.1 * np.eye(2)
    sensor_noise = 0.2
    input_weight = 0.5
    plant = {
        "type": "state_space",
        "time": "discrete",
        "A": A,
        "B": B,
        "C": C,
        "process_noise": process_noise,
        "measurement_noise": sensor_noise,
    }
    controller = {"type": "lqg", "input_weight": input_weight, "integral": False}
    result = loop(plant, controller, 4000, replications=30, warmup=100)
    costs = result.runs["tracking_mse"] + input_weight * result.runs["input_power"]

    S = linalg.solve_discrete_are(A, B, C.T @ C, input_weight)
    P = linalg.solve_discrete_are(A.T, C.T, process_noise, sensor_noise)
    filtered = P - P @ C.T @ C @ P / (C @ P @ C.T + sensor_noise)
    cost_of_estimating = np.trace(filtered @ A.T @ S @ B @ B.T @ S @ A / (input_weight + B.T @ S @ B))
    exact = np.trace(S @ process_noise) + cost_of_estimating
    assert abs(costs.mean() - exact) < 3 * costs.sem()
    assert costs.sem() < 0.01 * exact


@pytest.mark.parametrize(
    "estimator", ["kalman", {"type": "exponential_forgetting", "forgetting": 1, "model": {"na": 1, "nb": 1, "nk": 2}}]
)
def test_minimum_variance_meets_its_bound(estimator):
    controller = {"type": "minimum_variance", "estimator": estimator, "move_penalty": 0, "integral": 0}
    assert_agrees(loop(ARX, controller, 5000, replications=20, warmup=2000), "c", "tracking_mse", 0.2**2 * (1 + 0.8**2))


def test_pole_placement_places_the_poles_of_a_plant_with_an_unstable_inverse():
    plant = {"type": "arx", "parameters": {"y_lag1": 1.5, "y_lag2": -0.7, "u_lag1": 0.5, "u_lag2": 1}, "noise_sd": 1e-9}
    controller = {"type": "pole_placement", "poles": [0.5, 0.6, 0.7], "estimator": "partial_forgetting"}
    errors = trace(loop(plant, controller, 260, setpoint={"jumps": {200: 1}}), "output")[200:] - 1
    np.testing.assert_allclose(np.convolve(errors, np.poly([0.5, 0.6, 0.7]), "valid"), 0, atol=1e-6)


@pytest.mark.parametrize("controller", [{"type": "pid", "gain": 2, "integral_time": 5}, "lqg", "predictive"])
def test_limits_hold_nothing_winds_up_and_no_offset_remains(controller):
    plant = {**LAG, "load": 0.3, "measurement_sd": 1e-3, "limits": {"low": -1, "high": 1, "rate": 0.2}}
    result = loop(plant, controller, 600, setpoint={"jumps": {100: 5, 400: 0.5}}, model={"na": 1, "nb": 1})
    inputs = trace(result, "input")
    outputs = trace(result, "output")
    assert inputs.max() == 1
    assert np.abs(np.diff(inputs)).max() <= 0.2 + 1e-12
    assert inputs[405] < 0.9
    assert outputs[-50:].mean() == pytest.approx(0.5, abs=0.005)


def test_set_points_are_previewed_only_on_request():
    inputs = [
        trace(
            loop(LAG, "predictive", 200, setpoint={"jumps": {150: 1}}, preview=ahead, model={"na": 1, "nb": 1}), "input"
        )
        for ahead in (0, 10)
    ]
    assert abs(inputs[0][149]) < 1e-6
    assert inputs[1][149] > 0.5


def test_an_adaptive_start_is_bumpless_and_a_fallback_holds_an_unstable_plant():
    plant = {"type": "arx", "parameters": {"y_lag1": 1.2, "u_lag1": 1}, "noise_sd": 0.05}
    result = loop(
        plant, {"type": "predictive", "fallback": {"gain": 0.6}}, 500, replications=20, model={"na": 1, "nb": 1}
    )
    assert abs(trace(result, "input")[0]) < 0.2
    assert result.summary["agents"]["c"]["metrics"]["peak_error"]["worst"] < 2


def test_a_diverged_run_is_a_failure():
    summary = loop(ARX, {"type": "pid", "gain": 9}, 500, replications=3).summary
    assert summary["agents"]["c"]["failed"] == 3
    assert "diverged" in summary["agents"]["c"]["error"]
    assert summary["best"] == []


def test_only_the_textbook_regulator_bursts():
    scenario = example("heat_exchanger", replications=60)
    result = simkit.run(scenario)
    bursts = {
        name: entry["requirements"][0]["chance_broken"]["mean"] for name, entry in result.summary["agents"].items()
    }
    assert bursts["self_tuner"] == bursts["guarded_regression"] == 0
    assert bursts["textbook"] > 0.4
    errors = {name: score(result, name, "tracking_mse") for name in bursts}
    assert errors["guarded_regression"] < errors["pi"] == pytest.approx(0.14, abs=0.01)
    assert errors["self_tuner"] < 1.2 * errors["pi"]  # its test is included
    for gain in ({"start": 0.6, "end": 1.8}, {"start": 0.6, "jumps": {"at": "5400 ticks", "times": 3}}):
        tripled = simkit.run({**scenario, "replications": 10, "environment": {**scenario["environment"], "gain": gain}})
        assert score(tripled, "self_tuner", "tracking_mse") < score(tripled, "pi", "tracking_mse") / 10


@pytest.mark.parametrize("reorder", [True, False])
def test_the_compiled_links_match_a_plain_simpy_twin(reorder):
    faults = [{"at": 50, "until": 70, "stuck": True}, {"at": 120, "bias": 0.3}]
    link = {
        "loss": 0.2,
        "burst": 3,
        "delay": 0.5,
        "random_delay": 1.5,
        "reorder": reorder,
        "quantum": 0.01,
        "on_change": 0.015,
        "faults": faults,
    }
    links = {"sensor": {**link, "every": 2}, "actuator": {**link, "faults": []}}
    plant = {"type": "arx", "parameters": {"y_lag1": 0.75, "u_lag1": 0.25}, "noise_sd": 0}
    result = loop(plant, {"type": "pid", "gain": 0.875}, 300, setpoint={"amplitude": 1, "period": 40}, **links)
    clock = simpy.Environment()
    outputs = [0.0]

    class Wire:
        def __init__(self, name):
            self.draws = LinkRun(Link(**links[name]), name, ("x",), 1.0, Streams(1, 0)).channel(0, 300)
            self.reading = None
            self.sent = np.inf
            self.due = 0
            self.newest = (-1, None)

        def send(self, k, value, phase):
            if not self.draws.stuck[k, 0]:
                self.reading = round((value + self.draws.bias[k, 0]) / 0.01) * 0.01
            if self.draws.sampled[k, 0] and abs(self.reading - self.sent) > 0.015:
                self.sent = self.reading
                if not self.draws.lost[k, 0]:
                    self.due = max(k + self.draws.delay[k, 0], 0 if reorder else self.due)
                    clock.process(self.carry((k, self.sent), self.due + phase))

        def carry(self, packet, moment):
            yield clock.timeout(moment - clock.now)
            self.newest = max(self.newest, packet)

    def run(sensor, actuator):
        held = 0.0
        for k, setpoint in enumerate(trace(result, "setpoint")):
            sensor.send(k, outputs[-1], 0.125)
            yield clock.timeout(0.25)
            actuator.send(k, held if sensor.newest[1] is None else 0.875 * (setpoint - sensor.newest[1]), 0.375)
            yield clock.timeout(0.75)
            held = held if actuator.newest[1] is None else actuator.newest[1]
            outputs.append(0.75 * outputs[-1] + 0.25 * held)

    clock.run(clock.process(run(Wire("sensor"), Wire("actuator"))))
    np.testing.assert_array_equal(trace(result, "output"), outputs[:-1])


def test_bursty_loss_has_its_share_and_its_length():
    lost = LinkRun(Link(loss=0.2, burst=5), "sensor", ("y",), 1.0, Streams(1, 0)).channel(0, 200_000).lost[:, 0]
    assert (lost.mean(), lost.sum() / (np.diff(lost * 1) == 1).sum()) == pytest.approx((0.2, 5), rel=0.04)


def test_a_streamed_controller_repeats_the_loop_and_survives_saving(tmp_path):
    plant = {
        "type": "arx",
        "parameters": {"y_lag1": 0.8, "u_lag1": 0.5},
        "noise_sd": 0.1,
        "limits": {"low": -2, "high": 2},
    }
    result = loop(plant, "predictive", 700, setpoint=1)
    agent = simkit.make_agent("predictive", limits=plant["limits"])
    for tick, (y, u) in enumerate(zip(trace(result, "output"), trace(result, "input"))):
        assert agent.act({"y": y}, setpoint=1) == u
        if tick == 60:
            agent.save(tmp_path / "c")
            agent = simkit.load_agent(tmp_path / "c")
    assert result.winner.act({"y": 1.0}, 1) == agent.act({"y": 1.0}, 1)
    agent.applied(-2)
    assert result.winner.act({"y": 1.0}, 1) != agent.act({"y": 1.0}, 1)


def test_own_plants_and_controllers_give_the_same_loop_as_built_in_ones():
    class Tank:
        outputs = ["y"]
        inputs = ["u"]

        def start(self, env, random):
            self.level = 0.0
            self.load = 0.0
            env.process(self.leak(env))

        def leak(self, env):
            yield env.timeout(20)
            self.load = -1.0

        def sample(self):
            return self.level

        def drive(self, u):
            self.level += (1 - np.exp(-0.2)) * (u + self.load - self.level)

    class Proportional:
        def act(self, values, setpoint):
            return 2 * (setpoint - values["y"])

    built_in = trace(loop({**LAG, "load": {"jumps": {20: -1}}}, {"type": "pid", "gain": 2}, setpoint=1), "output")
    for controller in (Proportional, {"type": "pid", "gain": 2}):
        np.testing.assert_allclose(trace(loop(Tank, controller, setpoint=1), "output"), built_in, atol=1e-12)


def test_a_reduced_model_controls_two_outputs_as_well_as_the_full_one():
    result = simkit.run(example("reduced_order_control", replications=4))
    assert score(result, "lqg_q2", "tracking_mse") == pytest.approx(score(result, "lqg_full", "tracking_mse"), rel=0.02)
    assert score(result, "lqg_q2", "tracking_mse") < 0.7 * score(result, "two_pi_loops", "tracking_mse")


def test_an_unguarded_controller_carries_no_self_tuner(tmp_path):
    def saved_names(safe):
        simkit.make_agent({"type": "pole_placement", "safe": safe}, plant=ARX).save(tmp_path / "agent.npz")
        with np.load(tmp_path / "agent.npz") as saved:
            return " ".join(saved)

    assert ".tuner." in saved_names(True)
    assert ".tuner." not in saved_names(False)


def test_an_unguarded_controller_can_be_retuned():
    controller = simkit.make_agent({"type": "pole_placement", "safe": False}, plant=ARX)
    assert controller.retuned(integral=0.05).settings.integral == 0.05
