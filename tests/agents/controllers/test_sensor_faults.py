"""A healthy sensor is never abandoned, and a failed one is caught on the plant's own time scale."""

import control
import numpy as np
import pytest
import sensor_faults
from sensor_faults import CONTROLLERS, FAULTY, HEALTHY, Heater
from support import loop, mostly_slow, score
from test_modes import InC

import simkit
from simkit.methods.linear import from_control
from simkit.methods.reaction_curve import reaction_curve

LIMITS = {"low": 0, "high": 100}
PI = {"type": "pid", "gain": 1, "integral_time": 20}


def run(controller, heater, ticks, setpoint, read, start=0.0, load=lambda tick: 0.0):
    """The outputs, the inputs and the modes. `read` turns the tick and the noisy output into a reading."""
    noise = 0.05 * np.random.default_rng(0).standard_normal(ticks)
    pipe = [start] * heater.dead_time
    output = heater.gain * start
    controller.applied(start)
    rows = []
    for tick in range(ticks):
        pipe.append(controller.act({"y": read(tick, output + noise[tick])}, setpoint))
        rows.append((output, pipe[-1], controller.mode == "safe"))
        output -= np.expm1(-1 / heater.time_constant) * (heater.gain * (pipe.pop(0) + load(tick)) - output)
    return np.transpose(rows)


def seeds_for(kind):
    """A filter on a dead time of 200 ticks, as every fifth plant has, is slow to run."""
    return range(101, 104) if kind in ("lqg", "predictive on kalman") else range(100, 105)


@pytest.mark.parametrize("kind", mostly_slow(CONTROLLERS, 2))
@pytest.mark.parametrize("case", HEALTHY)
def test_no_healthy_loop_goes_safe(case, kind):
    for seed in seeds_for(kind):
        outcome = sensor_faults.trial(seed, case, kind)
        assert np.isnan(outcome.safe_after), seed
        assert outcome.final_error < 0.03 or (kind, case) == ("lqg", "quantised"), seed


@pytest.mark.parametrize("kind", mostly_slow(CONTROLLERS[:-1], 2))
@pytest.mark.parametrize("case", FAULTY)
def test_every_failed_sensor_is_caught(case, kind):
    for seed in seeds_for(kind):
        assert sensor_faults.trial(seed, case, kind).safe_after >= 0, seed


@pytest.mark.parametrize("time_constant", [2, 20])
def test_a_reading_at_the_end_of_its_range_is_acted_on_as_by_a_plain_pi(time_constant):
    heater = Heater(2.0, time_constant, 0)
    scene = {"setpoint": 105, "read": lambda tick, y: min(y, 110), "start": 52.5, "load": lambda t: 15 * (t >= 200)}
    settings = PI | {"gain": 0.5}
    outputs, _, safe = run(simkit.make_agent(settings, limits=LIMITS), heater, 900, **scene)
    plain = run(simkit.make_agent(sensor_faults.PlainPi(0.5, 20, 52.5), limits=LIMITS), heater, 900, **scene)[0]
    assert outputs.max() > 120
    assert not safe.any()
    assert outputs[-1] == pytest.approx(105, abs=0.1)
    np.testing.assert_allclose(outputs[220:], plain[220:], atol=1.0)


@pytest.mark.parametrize("limits", [LIMITS, None])
def test_a_cold_start_from_below_the_range_reaches_the_set_point(limits):
    controller = simkit.make_agent(PI, limits=limits)
    outputs, _, safe = run(controller, Heater(2.0, 100, 5), 2000, 105, lambda tick, y: max(y, 90))
    assert not safe.any()
    assert outputs[-1] == pytest.approx(105, abs=0.2)


def test_a_frozen_sensor_is_caught_although_the_input_swings_from_limit_to_limit():
    assert sensor_faults.trial(19, "frozen, noiseless", "lqg").safe_after > 0


def test_a_long_dead_time_without_noise_is_no_fault():
    plant = Heater(2.0, 300.0, 60).settings(noise=0, initial_input=0)
    result = loop(plant, "pid", 3000, setpoint=150)
    unscreened = loop(plant, {"type": "pid", "sensor_timeout": 10**6}, 3000, setpoint=150)
    assert not result.summary["agents"]["c"].get("findings")
    assert score(result, "c", "tracking_mse") == score(unscreened, "c", "tracking_mse")


@pytest.mark.parametrize("time_constant", [0.01, 1.0])
def test_a_quick_plant_without_noise_may_come_to_rest_at_its_limit(time_constant):
    plant = Heater(1.0, time_constant, 20).settings(noise=0, initial_input=0)
    setpoint = {"start": 50, "jumps": {200: 150}}
    assert not loop(plant, "pid", 1000, setpoint=setpoint).summary["agents"]["c"].get("findings")


@pytest.mark.parametrize("slowness", [1, 10])
@pytest.mark.parametrize(("fails_at", "hottest"), [(0, 230), (150, 96)])
def test_a_sensor_that_fails_low_is_caught_long_before_a_strong_heater_tops_out(slowness, fails_at, hottest):
    heater = Heater(6.0, 600.0 * slowness, 12 * slowness)  # at full power it reaches 600
    start = 15.5 if fails_at else 0.0
    controller = simkit.make_agent("pid", plant=heater.settings(0.05, start))
    outputs, _, safe = run(controller, heater, 500 * slowness, 93, lambda tick, y: y * (tick < fails_at), start)
    assert safe[-1]
    assert outputs.max() < hottest


def test_a_set_point_beyond_a_still_reading_gives_it_no_credit_as_a_bound():
    controller = simkit.make_agent(PI, limits=LIMITS)
    safe = run(controller, Heater(2.0, 100, 20), 400, 105, lambda tick, y: min(y, 60))[2]
    assert safe.any()


def test_an_input_without_limits_does_not_chase_a_failed_sensor_for_ever():
    controller = simkit.make_agent(PI)
    safe = run(controller, Heater(2.0, 20, 1), 3000, 105, lambda tick, y: y if tick < 100 else 100.0, 52.5)[2]
    assert safe[-1]


def test_a_spell_in_manual_outside_the_range_is_no_fault():
    heater = Heater(2.0, 20, 1)
    controller = simkit.make_agent(PI, limits=LIMITS)
    run(controller, heater, 100, 105, lambda tick, y: y, 52.5)
    controller.manual(100)
    run(controller, heater, 2000, 105, lambda tick, y: min(y, 110), 52.5)
    controller.automatic()
    outputs, _, safe = run(controller, heater, 1000, 105, lambda tick, y: min(y, 110), 100)
    assert not safe.any()
    assert outputs[-1] == pytest.approx(105, abs=0.2)


@pytest.mark.parametrize("lowest_flow", [-np.inf, 20])
def test_a_cascade_acts_on_a_clipped_reading(lowest_flow):
    wiring = {"outer": {"measures": "heat", "moves": "inner"}, "inner": {"measures": "flow", "moves": "u"}}
    paths = {"heat": {"u": {"denominator": [500, 105, 1], "dead_time": 40}}, "flow": {"u": {"denominator": [5, 1]}}}
    plant = {"type": "transfer_matrix", "paths": paths, "limits": LIMITS}
    controller = simkit.make_agent({"type": "loops", "loops": wiring}, plant=plant, measured="flow")
    flows = [0.0] * 41
    heat = 0.0
    for _ in range(2000):
        valve = controller.act({"heat": max(heat, 50), "flow": max(flows[-1], lowest_flow)}, {"heat": 80})
        flows.append(flows[-1] - np.expm1(-1 / 5) * (valve - flows[-1]))
        heat -= np.expm1(-1 / 100) * (flows[-41] - heat)
        assert controller.mode == "automatic"
    assert heat == pytest.approx(80, abs=0.1)


@pytest.mark.parametrize("case", mostly_slow(["load past the range", "drifts low", "cold start", "noiseless"], 2))
def test_exported_c_judges_sensors_as_python_does(case, tmp_path):
    in_c = sensor_faults.trial(100, case, "pid", lambda controller: InC(controller, tmp_path))
    np.testing.assert_allclose(in_c, sensor_faults.trial(100, case, "pid"), atol=1e-6)


@pytest.mark.parametrize(
    ("denominator", "rate", "time_constant"),
    [([50, 1], 3 / 50, 50), ([5000, 1], 3 / 5000, 5000), ([20, 0], 3 / 20, np.inf)],
)
def test_the_reaction_curve_of_a_first_order_plant_has_its_own_numbers(denominator, rate, time_constant):
    plant = control.c2d(control.tf(-3, denominator), 1) / control.tf([1] + [0] * 12, 1, 1)
    curve = reaction_curve(from_control(plant))
    assert [part.item() for part in curve] == pytest.approx([12, rate, time_constant, -1, 0], rel=0.02)
