"""Modes, failed sensors and starts, for every controller, in Python and in C."""

import ctypes
import subprocess

import control
import numpy as np
import pytest
from support import loop, mostly_slow, trace

import simkit
from simkit.interfaces.modes import MODES
from simkit.tools.controller_checks import CONTROLLER_CHECKS, HEATER, Heater

PI = {"type": "pid", "gain": 2, "integral_time": 30}
MODEL = {"na": 1, "nb": 1, "nk": 5}
CONTROLLERS = {
    "pi": PI,
    "pid": "pid",
    "lqg": "lqg",
    "predictive": "predictive",
    "adaptive_pid": "adaptive_pid",
    "on_kalman": {"type": "predictive", "estimator": "kalman"},
    "pole_placement": {"type": "pole_placement", "model": MODEL},
    "minimum_variance": {"type": "minimum_variance", "model": MODEL},
}
every_controller = pytest.mark.parametrize("settings", CONTROLLERS.values(), ids=CONTROLLERS)


def made(settings):
    return simkit.make_agent(settings, plant=HEATER)


class InC:
    """An exported controller, with the methods of a Python one."""

    def __init__(self, agent, folder):
        self.state = (ctypes.c_double * (simkit.export(agent, folder)["ram_bytes"] // 8))()
        subprocess.run(["gcc", "-O0", "-shared", "-fPIC", "agent.c", "-o", "agent.so"], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "agent.so"))
        self.init()

    def __getattr__(self, name):
        def call(*values):
            numbers = (ctypes.c_double * 1)(*values) if values else None
            return getattr(self.library, f"agent_{name}")(self.state, numbers)

        return MODES[call()] if name == "mode" else call

    def act(self, values, setpoint):
        self.library.agent_step(
            self.state, (ctypes.c_double * 2)(values["y"], setpoint), out := (ctypes.c_double * 1)()
        )
        return out[0]


@every_controller
def test_the_shared_checks_in_python(settings):
    simkit.check_agent(settings)


@pytest.mark.slow
@every_controller
def test_the_shared_checks_in_c(settings, tmp_path):
    device = InC(made(settings), tmp_path)
    for check in CONTROLLER_CHECKS:
        device.init()
        check(Heater(device))


def test_the_checks_can_fail():
    with pytest.raises(AssertionError, match="dead_sensor: it did not go safe"):
        simkit.check_agent(PI | {"sensor_timeout": 1000})


@every_controller
@pytest.mark.parametrize("restart", mostly_slow(["load", "init"], 1))
def test_a_start_on_a_plant_that_has_moved_has_no_bump(settings, restart, tmp_path):
    heater = Heater(made(settings))
    heater.controller.save(tmp_path / "saved")
    restarted = simkit.load_agent(tmp_path / "saved") if restart == "load" else InC(heater.controller, tmp_path / "c")
    heater.run(300, 75, applied=30.0)
    heater.controller = restarted
    restarted.applied(30.0)
    outputs, inputs = heater.run(600, 75)
    assert inputs[0] == pytest.approx(30, abs=10)  # one tick of integral action, on an error of 25
    assert outputs.max() < 85
    assert outputs[-1] == pytest.approx(75, abs=0.5)


def test_a_change_of_tuning_has_no_bump():
    heater = Heater(made(PI))
    before = heater.run(20, 85)[1, -1]
    heater.controller = heater.controller.retuned(gain=5)
    assert heater.run(1, 85)[1, 0] == pytest.approx(before, abs=1.5)
    assert heater.controller.station.law.gain == 5


def test_a_missing_reading_is_not_integrated_and_the_safe_input_is_told():
    heater = Heater(made(PI | {"safe_input": 10, "sensor_timeout": 20}))
    heater.run(3, 85)
    inputs = heater.run(40, 85, reading=np.nan)[1]
    assert np.ptp(inputs[1:19]) == 0
    assert (inputs[21:] == 10).all()
    assert "no reading" in heater.controller.findings()[0]


@pytest.mark.parametrize("settings", ["predictive", "adaptive_pid"])
def test_an_operators_steps_serve_as_the_test(settings):
    heater = Heater.__new__(Heater)
    heater.controller = controller = made(settings)
    controller.manual(55)
    heater.__init__(controller)
    for level in (65, 50, 55):
        controller.manual(level)
        heater.run(150, 75)
    controller.automatic()
    assert np.abs(heater.run(200, 75)[0] - 75).max() < 0.3
    assert abs(heater.run(60, 80)[0, -1] - 80) < 0.3


def test_a_scenario_puts_a_loop_in_manual_for_a_spell():
    inputs = trace(loop(HEATER, PI, 400, setpoint=75, manual={"at": 50, "until": 200, "input": 70}), "input")
    assert (inputs[50:200] == 70).all()
    assert 68 < inputs[200] < 70
    assert inputs[-1] == pytest.approx(55, abs=0.5)


@pytest.mark.parametrize("settings", [PI | {"derivative_time": 2, "setpoint_weight": 0.4}, "lqg"])
def test_a_controller_converts_to_the_very_loop_that_runs(settings):
    plant = control.ss(control.c2d(control.tf(2, [30, 11, 1]), 1), inputs="u", outputs="y")
    agent = simkit.make_agent(settings, plant=plant)
    closed_loop = control.interconnect([plant, agent.to_control()], inputs="y_setpoint", outputs="y")
    step_tick = 1000  # the filter's gain settles first
    response_ticks = 100

    state = np.zeros(2)
    outputs = []
    for tick in range(step_tick + response_ticks):
        output = (plant.C @ state).item()
        outputs.append(output)
        setpoint = 1.0 if tick >= step_tick else 0.0
        move = agent.act({"y": output}, setpoint)
        state = plant.A @ state + plant.B[:, 0] * move

    expected = control.step_response(closed_loop, np.arange(response_ticks)).outputs
    np.testing.assert_allclose(outputs[step_tick:], expected, atol=1e-6)


def test_a_policy_follows_the_operator_and_then_takes_its_inputs_back():
    policy = simkit.make_agent({"type": "fixed_servers", "servers": 7}, target="queue", inputs=["servers"])
    reading = {"queue": 0.0}
    policy.track(3)
    assert (policy.act(reading), policy.mode) == (3, "tracking")
    policy.manual()
    assert (policy.act(reading), policy.mode) == (3, "manual")
    policy.manual(5)
    assert policy.act(reading) == 5
    policy.automatic()
    assert (policy.act(reading), policy.mode) == (7, "automatic")


@pytest.mark.parametrize(("keys", "servers"), [({}, 7), ({"sensor_timeout": 5, "safe_input": 20}, 20)])
def test_a_policy_goes_safe_only_if_it_is_asked_to(keys, servers):
    policy = simkit.make_agent({"type": "fixed_servers", "servers": 7, **keys}, target="queue", inputs=["servers"])
    commands = [policy.act({"queue": 1.0 if tick < 3 else np.nan}) for tick in range(60)]
    assert commands[-1] == servers
