"""The agents learn what they are meant to."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import PLANT, example, replay, score

import simkit
from simkit.agents.forecasters.auto.direct import DOF
from simkit.interfaces.ports import widening
from simkit.methods.structure import find_structure


def excess(result, agent):
    return score(result, agent, "rmse") ** 2 - score(result, "oracle", "rmse") ** 2


def test_partial_forgetting_alone_is_best_on_a_drifting_offset_and_its_intervals_hold():
    result = simkit.run(example("drifting_offset", replications=30))
    coverage = result.scores.query("agent == 'partial' and metric == 'coverage_90'").set_index("horizon")["mean"]
    assert result.summary["best"] == ["partial"]
    assert result.summary["agents"]["oracle"]["rank"] is None
    assert 0.88 < coverage[1] < 0.92
    assert 0.87 < coverage[5] < 0.93
    assert score(result, "partial", "parameter_rmse") < score(result, "rls", "parameter_rmse") / 2


@pytest.mark.parametrize("outliers", [0, 0.02])
def test_the_mode_mixture_recalls_modes(outliers):
    scenario = example("operating_modes", replications=6)
    scenario["environment"] = {**scenario["environment"], "noise": {"outliers": outliers}}
    rivals = {
        str(factor): {"type": "exponential_forgetting", "forgetting": factor} for factor in (0.8, 0.85, 0.9, 0.93, 0.96)
    }
    result = simkit.run(
        {**scenario, "baseline": None, "agents": {"modes": "mode_mixture", "oracle": "oracle", **rivals}}
    )
    assert excess(result, "modes") < 0.4 * min(excess(result, name) for name in rivals)


def test_the_mean_learner_is_near_its_best_component():
    result = simkit.run(example("reduced_order", replications=3, horizons=1))
    crps = {name: score(result, name, "crps") for name in result.summary["agents"]}
    assert crps["q1"] > crps["q2"] > crps["q5"] == pytest.approx(crps["full"], rel=0.005)
    assert crps["mean_learner"] < 1.02 * crps["q5"]


def test_auto_nears_the_best_hand_tuning_and_says_what_drifts():
    agents = {
        "auto": "auto",
        "tuned": {"type": "partial_forgetting", "forgetting": {"offset": 0.9}},
        "rls": "exponential_forgetting",
    }
    result = simkit.run(
        {"steps": 4000, "replications": 6, "environment": PLANT, "model": {}, "agents": {**agents, "oracle": "oracle"}}
    )
    assert excess(result, "auto") < min(1.25 * excess(result, "tuned"), 0.55 * excess(result, "rls"))
    assert result.summary["agents"]["auto"]["findings"][0].startswith("The offset drifts, with a memory of about")


def test_auto_costs_almost_nothing_when_nothing_drifts():
    plant = {**PLANT, "parameters": {**PLANT["parameters"], "offset": 1}}
    result = simkit.run(
        {
            "steps": 5000,
            "replications": 8,
            "environment": plant,
            "model": {},
            "agents": {"auto": "auto", "oracle": "oracle"},
        }
    )
    assert excess(result, "auto") < 0.01 * 0.3**2
    assert result.summary["agents"]["auto"]["findings"][0].startswith("The parameters are constant")


def test_auto_finds_the_delay_and_the_season():
    u, idle, noise = np.random.default_rng(3).standard_normal((3, 3000))
    season = np.tile(np.random.default_rng(4).normal(size=30), 100)
    y = lfilter([0] * 7 + [1], [1, -0.6], u) + lfilter([0.2], [1, -0.6], noise) + season
    result = replay(pd.DataFrame({"y": y, "u": u, "idle": idle}), {"auto": "auto"}, warmup=1500)
    found = result.summary["agents"]["auto"]["findings"][0]
    assert "7" in found.partition(" of u")[0]
    assert "no lag of idle" in found
    assert "a season of 30 ticks" in found
    assert score(result, "auto", "rmse") < 0.4


def test_recalibration_holds_coverage_far_ahead_when_the_model_is_wrong_and_the_noise_changes():
    random = np.random.default_rng(0)
    noise = random.standard_t(4, 8000) * np.where(np.arange(8000) % 2000 < 1000, 1, 4)
    log = pd.DataFrame({"y": lfilter([1], [1, -0.5], noise) + lfilter([0.3], [1, -0.995], random.normal(size=8000))})
    scores = replay(log, {"auto": {"type": "auto", "model": {"na": 1}}}, horizons=[1, 12]).scores
    assert scores.query("metric == 'coverage_90'")["mean"].between(0.87, 0.93).all()


@pytest.mark.parametrize("seed", range(12))
def test_auto_stays_sober_in_a_step_test(seed):
    """Inputs rest for long, then move with a slight leading edge, which leaves the models all but singular."""
    random = np.random.default_rng(seed)
    rows = 900
    steps = random.normal(size=(2, rows))
    steps[random.random((2, rows)) >= 0.008] = 0
    steps[:, :151] = 0
    a, b = lfilter([0.001, 0.01, 0.1, 0.889], [1, -1], steps).round(5)
    y = 20 + lfilter([0, 0, 0.1], [1, -0.9], a + b + random.normal(0, 0.03, rows))
    result = replay(pd.DataFrame({"y": y, "a": a + 5.4321, "b": b - 0.7}), {"auto": "auto", "last": "persistence"})
    for metric in ("rmse", "crps"):
        assert score(result, "auto", metric) < 1.5 * score(result, "last", metric)


def square_wave(period):
    return np.where(np.arange(3000) % period < 3, 5, 0)


def wandering(seed, step=0.2, rows=3000):
    random = np.random.default_rng(seed)
    return 50 + step * random.normal(size=rows).cumsum() + random.normal(size=rows)


def test_a_wandering_level_is_not_taken_for_a_season():
    assert sum(bool(find_structure(wandering(seed, 0.05)[:, None], []).seasons) for seed in range(30)) == 0


def test_a_seasonal_interval_goes_on_widening_beyond_the_ladder():
    inside = []
    for seed in range(10):
        agent = simkit.make_agent("auto")
        values = wandering(seed) + square_wave(8)
        for start in range(1000, 2800, 50):
            agent.learn(values[agent.tick + 1 : start, None])
            forecast = agent.forecast(200)
            inside.append(forecast.quantile(0.05) < values[start + 199] < forecast.quantile(0.95))
    assert 0.72 < np.mean(inside) < 0.95


def test_beyond_the_ladder_an_interval_widens_no_faster_than_a_random_walk():
    agent = simkit.make_agent("auto")
    agent.learn((wandering(0) + square_wave(8))[:, None])
    (direct,) = agent.forecaster().state.direct
    direct.state.reach[:] = 1e-3 * direct.state.rungs**2  # so narrow that it outweighs the iterated model
    assert agent.forecast(400).scale / agent.forecast(96).scale == pytest.approx((400 / 96) ** 0.5, rel=0.02)


def scales_on_a_ladder(reach, horizons, bounds=(0.0, 100.0)):
    """At one point of a cycle of 7, whose ladder is 1, 2, 4, 7, 12 and 21."""
    agent = simkit.make_agent("auto")
    agent.learn((wandering(0) + square_wave(7))[:, None])
    state = agent.forecaster().state.direct[0].state
    state.reach[:] = 1e-3 * np.array(reach)  # so narrow that it outweighs the iterated model
    state.bounds[:] = bounds
    return np.array([agent.forecast(horizon).scale for horizon in horizons])


@pytest.mark.parametrize(
    ("reach", "growth"),
    [([1, 1, 1, 1, 3, 3**0.25], 16**0.25), ([1, 1, 1, 2, 2, 1], 1), ([1, 1, 1, 0, 1, 1], 1)],
    ids=["rising", "falling", "no errors yet"],
)
def test_beyond_the_ladder_the_trend_of_its_last_two_steps_goes_on_but_never_narrows(reach, growth):
    top, beyond = scales_on_a_ladder(reach, [21, 16 * 21])
    assert beyond / top == pytest.approx(growth, rel=0.01)


def test_an_interval_that_is_already_as_wide_as_the_readings_stays_as_it_is():
    top, beyond = scales_on_a_ladder([1, 1, 1, 1, 1, 2], [21, 16 * 21], (50.0, 50.1))
    assert beyond == pytest.approx(top, rel=0.01)


def test_the_widening_stops_at_the_range_of_the_readings():
    beyond = scales_on_a_ladder([1, 1, 1, 1, 1, 2], [21, 16 * 21])
    seen = 2 * beyond[0] * 1.6449 * widening(DOF)  # twice the half-width at the top, where four times would follow
    assert scales_on_a_ladder([1, 1, 1, 1, 1, 2], [16 * 21], (0.0, seen)) == pytest.approx(2 * beyond[0], rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_far_ahead_the_interval_of_a_limit_cycle_stays_near_its_range(seed):
    random = np.random.default_rng(seed)
    phase = (2 * np.pi / 30.4 + 0.03 * random.normal(size=450)).cumsum()
    level = 48 + np.sin(phase) + 0.03 * random.normal(size=450)
    agent = simkit.make_agent("auto")
    agent.learn(level[:, None])
    highest = max(agent.forecast(horizon).quantile(0.95) for horizon in range(970, 1000))
    assert highest < level.max() + 1.1 * np.ptp(level)
