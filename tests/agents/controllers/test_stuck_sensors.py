"""A sensor that sticks at its furthest value does bounded harm, and one that is clipped there still recovers."""

import numpy as np
import pytest
import stuck_sensors
from sensor_faults import Heater
from stuck_sensors import clipping, failure, play
from test_modes import InC
from test_sensor_faults import LIMITS, PI, run

import simkit
from simkit.signals.sensors import approach_speed

HEATER = Heater(2.0, 30, 2)
STEADY = 52.5  # the input that holds 105
EVENT = 300


def pi_on(heater, modelled=True, start=STEADY, **settings):
    if modelled:
        return simkit.make_agent(PI | settings, plant=heater.settings(0.05, start))
    return simkit.make_agent(PI | settings, limits=LIMITS)


def stuck_at(value, after=EVENT):
    return lambda tick, y: y if tick < after else value


def frozen_after(last_tick):
    readings = []

    def read(tick, y):
        if tick <= last_tick:
            readings.append(y)
        return readings[-1]

    return read


def load_of(size):
    return lambda tick: size * (tick > EVENT)


def recovers(controller, heater, read, load, ticks=1500):
    outputs, _, safe = run(controller, heater, ticks, 105, read, STEADY, load)
    return not safe.any() and outputs[-1] == pytest.approx(105, abs=0.3)


@pytest.mark.parametrize(
    ("case", "modelled", "hottest", "latest"),
    [
        ("freezes in a dip", True, 110, 60),
        ("freezes in a dip", False, 142, 100),
        ("sticks at 104", True, 106, 10),
        ("sticks at 104", False, 123, 100),
        ("jumps to 100", True, 107, 10),
        ("jumps to 90", True, 112, 31),
        ("jumps to 90", False, 112, 31),
    ],
)
def test_a_sensor_that_sticks_at_its_lowest_value_does_not_get_full_power(case, modelled, hottest, latest):
    read, load = {
        "freezes in a dip": (frozen_after(EVENT + 6), -8),
        "sticks at 104": (stuck_at(104.0), 0),
        "jumps to 100": (stuck_at(100.0), 0),
        "jumps to 90": (stuck_at(90.0), 0),
    }[case]
    outputs, inputs, safe = run(pi_on(HEATER, modelled), HEATER, EVENT + latest, 105, read, STEADY, load_of(load))
    assert outputs.max() < hottest
    assert safe[-1]
    assert inputs[-1] == pytest.approx(STEADY, abs=0.2)


@pytest.mark.parametrize("modelled", [True, False])
@pytest.mark.parametrize("read", [stuck_at(104.0), stuck_at(106.0), frozen_after(EVENT + 6)])
def test_with_the_range_given_a_reading_that_sticks_inside_it_is_frozen(read, modelled):
    controller = pi_on(HEATER, modelled, sensor_range={"low": 0, "high": 110})
    outputs, _, safe = run(controller, HEATER, EVENT + 45, 105, read, STEADY, load_of(-8))
    assert safe[-1]
    assert outputs.max() < 106


def test_with_the_range_given_any_load_that_the_input_can_undo_is_undone():
    heater = Heater(2.0, 3, 20)
    controller = pi_on(heater, gain=0.04, integral_time=3, sensor_range={"low": 103})
    assert recovers(controller, heater, lambda tick, y: max(y, 103), load_of(-45), ticks=3000)


def test_a_structure_hands_its_sensor_range_to_its_loops():
    loops = {"heat": {"measures": "y", "moves": "u", "gain": 1, "integral_time": 20}}
    controller = simkit.make_agent({"type": "loops", "loops": loops, "sensor_range": {"low": 0}}, limits=LIMITS)
    outputs, _, safe = run(controller, HEATER, EVENT + 45, 105, stuck_at(104.0), STEADY)
    assert safe[-1]
    assert outputs.max() < 108


@pytest.mark.parametrize("ends", [{"low": 5, "high": 1}, {"low": [0, 0]}])
def test_a_sensor_range_that_cannot_be_is_refused(ends):
    with pytest.raises(ValueError, match="sensor_range"):
        pi_on(HEATER, sensor_range=ends)


def test_a_cooler_is_pulsed_the_other_way():
    cooler = Heater(-2.0, 30, 2)
    controller = pi_on(cooler, gain=-1)
    outputs, _, safe = run(controller, cooler, 1500, -105, lambda tick, y: max(y, -108), STEADY, load_of(15))
    assert not safe.any()
    assert outputs[-1] == pytest.approx(-105, abs=0.3)


@pytest.mark.parametrize(
    ("kind", "start"),
    [("pid", STEADY), ("adaptive_pid", 0.0), ("adaptive_pid", STEADY), ("predictive", 0.0), ("predictive", STEADY)],
)
def test_a_set_point_at_the_end_of_the_range_is_held_just_inside_it(kind, start):
    heater = Heater(2.0, 100, 5)
    controller = pi_on(heater, start=start) if kind == "pid" else simkit.make_agent(kind, limits=LIMITS)
    outputs, _, safe = run(controller, heater, 5000, 105, lambda tick, y: min(y, 105), start)
    assert not safe.any()
    assert outputs[-1] == pytest.approx(105, abs=0.3)
    assert outputs.max() < 118


@pytest.mark.parametrize("bottom", [30, 90, 100])
def test_a_self_tuner_that_starts_below_the_range_creeps_into_it(bottom):
    controller = simkit.make_agent("predictive", limits=LIMITS)
    outputs, _, safe = run(controller, Heater(2.0, 100, 5), 2500, 105, lambda tick, y: max(y, bottom))
    assert not safe.any()
    assert outputs.max() < 113
    assert outputs[-1] == pytest.approx(105, abs=0.3)


def test_a_fall_to_zero_is_not_believed_of_a_plant_that_is_mostly_dead_time():
    heater = Heater(2.0, 10, 60)
    controller = pi_on(heater, modelled=False, gain=0.04, integral_time=10)
    assert run(controller, heater, EVENT + 31, 105, stuck_at(0.0), STEADY)[2][-1]


def test_noise_does_not_hide_the_speed_of_a_slow_plant():
    controller = pi_on(Heater(2.0, 300, 2))
    speed = 0.02
    readings = 105 - speed * np.arange(500) + 0.05 * np.random.default_rng(0).standard_normal(500)
    estimates = []
    for reading in readings:
        controller.act({"y": reading}, 105)
        estimates.append(approach_speed(controller.station.status.sensors, 0))
    assert min(estimates[50:]) > speed / 2


def test_noise_may_carry_a_reading_to_the_end_of_its_range_faster_than_the_plant_can():
    controller = pi_on(Heater(2.0, 3000, 2))  # it moves by at most 0.07 in a tick
    in_range = 105 + 0.05 * np.random.default_rng(0).standard_normal(200)
    for reading in [*in_range, 105.0] + [104.8] * 60:
        controller.act({"y": reading}, 105)
    assert controller.mode == "automatic"


def test_a_stuck_reading_near_the_set_point_does_not_move_the_safe_input():
    controller = pi_on(HEATER, start=0.0, gain=0.25, integral_time=30)
    _, inputs, safe = run(controller, HEATER, 3500, 105, stuck_at(105.5, after=600))
    assert safe[-1]
    assert inputs[-1] == pytest.approx(STEADY, abs=0.2)


@pytest.mark.parametrize("modelled", [True, False])
@pytest.mark.parametrize(("end", "load"), [(102, -16), (108, 32)])
def test_a_load_that_takes_a_quick_plant_out_of_range_in_one_tick_is_undone(end, load, modelled):
    heater = Heater(2.0, 2, 0)
    clip = max if end < 105 else min
    assert recovers(pi_on(heater, modelled, gain=0.5), heater, lambda tick, y: clip(y, end), load_of(load))


def test_a_load_that_is_still_growing_at_the_end_of_the_range_is_undone():
    def load(tick):
        return 20 * np.expm1(-max(tick - EVENT, 0) / 15)

    assert recovers(pi_on(HEATER), HEATER, lambda tick, y: max(y, 100), load)


def test_a_reading_that_creeps_to_the_end_of_its_range_is_brought_back():
    heater = Heater(2.0, 5, 0)
    controller = pi_on(heater, gain=0.05, integral_time=30)
    controller.applied(STEADY)
    noise = 1e-4 * np.random.default_rng(0).standard_normal(3000)  # too little to chatter
    output = 105.0
    for tick in range(3000):
        power = controller.act({"y": max(output + noise[tick], 100)}, 105)
        output -= np.expm1(-1 / 5) * (2 * (power - 0.01 * min(tick, 900)) - output)
        assert controller.mode == "automatic"
    assert output == pytest.approx(105, abs=0.1)


def test_an_end_of_the_range_that_the_reading_has_come_back_from_is_trusted():
    def load(tick):
        return -4 * (tick > EVENT) - 30 * (tick > 2 * EVENT)

    assert recovers(pi_on(HEATER), HEATER, lambda tick, y: max(y, 104), load, ticks=2000)


def test_a_plant_that_left_the_range_in_manual_is_brought_back():
    controller = pi_on(HEATER)
    run(controller, HEATER, 100, 105, lambda tick, y: y, STEADY)
    controller.manual(0)
    run(controller, HEATER, 300, 105, lambda tick, y: max(y, 103), STEADY)
    controller.automatic()
    outputs, _, safe = run(controller, HEATER, 1200, 105, lambda tick, y: max(y, 103))
    assert not safe.any()
    assert outputs[-1] == pytest.approx(105, abs=0.3)


def test_a_tank_whose_level_falls_out_of_range_is_filled_again():
    tank = Heater(1000.0, 20000, 0)  # as good as an integrator
    controller = pi_on(tank, modelled=False, gain=0.5, integral_time=40)
    outputs, _, safe = run(controller, tank, 3000, 52500, lambda tick, y: max(y, 52498), STEADY, load_of(-8))
    assert not safe.any()
    assert outputs[-1] == pytest.approx(52500, abs=0.3)


@pytest.mark.parametrize("kind", stuck_sensors.CONTROLLERS)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_step_in_the_load_past_either_end_is_no_fault(direction, kind):
    for seed in range(100, 108):
        assert np.isnan(play(seed, clipping(seed, "step", direction), kind).safe_after), seed


@pytest.mark.parametrize("kind", stuck_sensors.CONTROLLERS)
@pytest.mark.parametrize("shape", ["lagged", "ramp"])
def test_a_load_that_goes_on_growing_below_the_range_is_no_fault(shape, kind):
    for seed in range(101, 105):
        assert np.isnan(play(seed, clipping(seed, shape, -1), kind).safe_after), seed


@pytest.mark.parametrize("case", ["sticks just under", "sticks just over"])
def test_exported_c_checks_the_range_as_python_does(case, tmp_path):
    scene = failure(101, case)
    kind = "pid without a model" if case == "sticks just under" else "pid"
    in_python = play(101, scene, kind)
    assert in_python.safe_after > 0
    assert max(in_python.above, in_python.below) > 2
    np.testing.assert_allclose(play(101, scene, kind, lambda agent: InC(agent, tmp_path)), in_python, atol=1e-6)
