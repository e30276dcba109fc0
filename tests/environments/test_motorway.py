"""The motorway against its published benchmark, and its meters."""

import re

import motorways
import numpy as np
import pytest
from support import example

import simkit

OPEN = {"open": "constant"}


def study(agents=OPEN, steps=900, keys=(), **road):
    environment = {"type": "motorway", **road}
    return simkit.run({"steps": steps, "replications": 1, "environment": environment, "agents": agents, **dict(keys)})


def test_the_benchmark_has_its_published_time_spent():
    assert study().score("open").mean == pytest.approx(1438.278, abs=5e-4)


@pytest.mark.parametrize(("target", "storage", "published"), [(33.5, 100, 1372), (33.5, None, 1120), (40, None, 982)])
def test_alinea_comes_within_one_per_cent_of_the_reference(target, storage, published):
    result = study({"meter": {"type": "alinea", "target": target}}, ramps={"r1": {"storage": storage}})
    assert result.score("meter").mean == pytest.approx(published, rel=0.01)


def test_a_queue_limit_keeps_a_ramps_queue_near_it():
    meter = {"type": "alinea", "target": 33.5, "queue_limits": {"r1": 50}}
    assert study({"meter": meter}).score("meter", "longest_ramp_queue").mean < 60


def test_a_full_ramp_overrides_a_closed_meter():
    trace = study(steps=300, initial_input=0, demand=1000, ramps={"r1": {"demand": 600, "storage": 40}}).trace()
    assert trace["r1_queue"].max() == pytest.approx(40)


@pytest.mark.parametrize("seed", range(4))
def test_every_vehicle_is_accounted_for(seed):
    random = np.random.default_rng(seed)
    result = study(
        {"meter": "alinea"},
        steps=9000 if seed == 0 else 600,
        segments=8,
        length=0.5,
        lanes=random.integers(1, 4, 8).tolist(),
        demand={"start": 3000, "walk_sd": 100},
        ramps={"a": {"segment": 2, "storage": 30}, "b": {"segment": 7, "demand": 900}},
        off_ramps={4: random.uniform(0, 0.5)},
        speed_limits={3: 60},
        incidents={6: {"jumps": {"20min": random.uniform(0.3, 1), "40min": 0}}},
        process_sd=2,
    )
    ledger = result.summary["vehicles"]["meter"]
    assert ledger["at_start"] + ledger["arrived"] == pytest.approx(
        ledger["departed"] + ledger["on_road"] + ledger["queued"]
    )
    assert result.trace().filter(regex=r"^(density|speed)_\d$").min().min() >= 0


def steady_flows(**road):
    last = study(ramps={}, keys={"agents": {"last": "persistence"}}, **road).trace().iloc[-1]
    return last, np.array([2 * last[f"density_{k}"] * last[f"speed_{k}"] for k in range(1, 7)])


def test_an_off_ramp_takes_its_share_and_a_speed_limit_slows_its_segments():
    last, flows = steady_flows(demand=2000, off_ramps={2: 0.25}, speed_limits=dict.fromkeys([4, 5, 6], 50))
    np.testing.assert_allclose(flows, [2000, 2000, 1500, 1500, 1500, 1500], rtol=1e-6)
    assert last["speed_6"] == pytest.approx(50, abs=1)
    assert last["speed_1"] > 90


@pytest.mark.parametrize("road", [{"length": 0.3}, {"length": 0.35}, {"length": 0.4, "kappa": 13}])
def test_a_tick_at_which_speeds_would_swing_is_refused_and_the_one_advised_is_calm(road):
    road = {"segments": 12, "ramps": {"r1": {"demand": 0}}, "demand": 3000, **road}
    with pytest.raises(simkit.InputError, match="unstable") as refusal:
        study(**road)
    advised = float(re.search(r"shorten `dt` to ([\d.]+) s", str(refusal.value))[1])
    assert 5 < advised < 10
    speeds = study(keys={"dt": advised}, **road).trace()["speed_10"]
    assert np.ptp(speeds[-100:]) < 0.01


@pytest.mark.parametrize("road", [{"length": 0.5}, {"length": 0.5, "free_speed": 120}, {"length": 5, "eta": 0}])
def test_a_stable_tick_is_not_refused(road):
    assert study(steps=10, **road).summary["agents"]["open"]["failed"] == 0


def test_an_incident_lets_only_what_is_left_of_the_capacity_past():
    _, flows = steady_flows(demand=3000, incidents={4: 0.5})
    assert flows[-1] == pytest.approx(33.5 * 102 * np.exp(-1 / 1.867), rel=1e-4)


@pytest.mark.parametrize("kind", ["ekf", "ukf"])
def test_a_filter_finds_the_state_and_the_critical_density(kind):
    result = study(
        {"filter": {"type": kind, "estimate": ["critical_density"]}},
        steps=500,
        segments=3,
        ramps={"r1": {"segment": 2}},
        demand=3000,
        critical_density={"start": 33.5, "jumps": {"10min": 29}},
        process_sd=0.5,
        measurement_sd={"density": 2, "speed": 4, "queue": 2},
    )
    assert result.summary["agents"]["filter"]["parameters"]["critical_density"] == pytest.approx(29, abs=1)
    assert result.score("filter", "state_rmse").mean < 1  # the detectors' own error is 2


@pytest.mark.parametrize("critical_density", [28, 30, 32, 35, 38])
def test_the_learning_meter_is_within_five_per_cent_of_the_best_fixed_target(critical_density):
    learner, _, _ = motorways.time_spent({"critical_density": critical_density})
    assert learner < 1.05


def test_the_learned_target_holds_through_a_long_steady_night():
    result = study({"meter": "alinea"}, steps=20_000, demand=300, ramps={"r1": {"demand": 50}}, measurement_sd=1)
    assert result.winner.parameters["r1_target"] == pytest.approx(33.5, abs=1.5)


def test_a_trained_meter_goes_on_after_saving(tmp_path):
    result = study({"meter": "alinea"}, steps=120)
    result.winner.save(tmp_path / "meter.simkit")
    readings = result.trace().iloc[-1][list(result.winner.context.signals)].drop("r1").to_dict()
    assert simkit.load_agent(tmp_path / "meter.simkit").act(readings) == result.winner.act(readings) < 2000


def test_the_example_answers_its_question(tmp_path):
    result = simkit.run(example("ramp_metering", replications=3), tmp_path / "r")
    assert result.best == ["learning"]
    assert (tmp_path / "r" / "figures" / "space_time.png").exists()


@pytest.mark.parametrize(
    ("road", "keys", "message"),
    [
        ({"length": 0.2}, {}, r"environment.length takes 7.06 s.*shorten `dt`"),
        ({}, {"dt": 30}, r"environment.tau is under a tick"),
        ({"ramps": {"r1": {"segment": 9}}}, {}, r"ramps.r1.segment is 9.*from 1 to 6"),
        ({"off_ramps": {2: 1.2}}, {}, r"off_ramps.2 can reach 1.2"),
        ({"speed_limits": {2: {"jumps": {"1h": 60}}}}, {}, "give it a `start`"),
        ({"critical_density": 200}, {}, "below `jam_density`"),
        ({"demand": -1}, {}, "demand can reach -1"),
        ({"lanes": [2, 3]}, {}, "lanes has 2 values"),
    ],
)
def test_a_road_that_cannot_be_is_refused(road, keys, message):
    with pytest.raises(simkit.InputError, match=message):
        study(keys=keys, **road)
