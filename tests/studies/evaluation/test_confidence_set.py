"""The best are the top of the ranking, equals stay together, and a runaway is a failure."""

import re

import calibration
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, first_order, loop

import simkit
from simkit.interfaces.metrics import Cell
from simkit.studies.evaluation import headline
from simkit.studies.evaluation.score_sheet import Scores
from simkit.studies.evaluation.verdict import Rules, Verdict


def judged(losses, baseline=None):
    names = [f"a{i}" for i in range(len(losses))]
    scores = Scores([Cell("crps")], names, np.array(losses)[:, None], np.zeros(np.shape(losses), bool), {})
    verdict = Verdict(scores, Rules("crps", baseline=baseline))
    return {**verdict.judgement(), "agents": verdict.standings()}


def test_a_loser_in_every_run_is_ruled_out_and_the_gain_agrees():
    plant = {
        "type": "arx",
        "parameters": {"y_lag1": 0.8, "u_lag1": 1},
        "noise_sd": 0.01,
        "input": {"type": "steps", "hold": 200},
    }
    agents = {"rls": "exponential_forgetting", "naive": {"type": "seasonal_naive", "period": 40}}
    keys = {"seed": 0, "steps": 500, "replications": 5, "model": {"na": 1, "nb": 1}}
    summary = simkit.run({**keys, "environment": plant, "agents": agents}).summary
    assert summary["best"] == ["rls"]
    assert summary["agents"]["rls"]["gain"]["low"] > 0.9


@given(st.integers(0, 10**6), st.integers(2, 8), st.integers(2, 30))
def test_best_has_no_holes_and_every_gain_agrees_with_it(seed, agents, runs):
    random = np.random.default_rng(seed)
    losses = random.lognormal(
        random.normal(0, 0.5, (agents, 1)), random.lognormal(-1.5, 1, (agents, 1)), (agents, runs)
    )
    first = judged(losses)
    leader, *others = first["agents"]
    assert first["best"] == [leader, *others][: len(first["best"])]
    for other in others:
        gain = judged(losses, other)["agents"][leader]["gain"]
        assert ((gain["low"] or 0) > 0) == (other not in first["best"])
        assert gain["low"] is None or gain["low"] <= gain["mean"] <= gain["high"]


def test_being_erratic_earns_no_place():
    random = np.random.default_rng(0)
    for _ in range(30):
        losses = random.lognormal(0, 2, 20) * random.gamma(100, size=(6, 20))
        losses[5] = 1000 * losses[0]
        assert "a5" not in judged(losses)["best"]
    steady = 1 + 0.001 * random.normal(size=(2, 20)) + [[0], [0.05]]
    assert judged([*steady, np.append(np.full(19, 0.99), 60)])["best"] == ["a0"]
    assert judged([steady[0], np.append(steady[1, 1:], 60)])["best"] == ["a0"]


@pytest.mark.parametrize("kind", calibration.LOSSES)
def test_equals_are_seldom_separated_and_one_ten_times_worse_is_never_kept(kind):
    draw = calibration.LOSSES[kind]
    shares = [
        calibration.separated(draw, agents, runs, 150) for agents, runs in ((6, 2), (6, 3), (6, 5), (2, 30), (3, 3))
    ]
    assert np.mean(shares) < 0.05
    assert not calibration.kept_though_worse(draw, 20, 8, 5)


def test_on_one_log_autocorrelated_losses_do_not_fool_the_verdict():
    assert calibration.separated(calibration.one_log(0.9), 2, 512, 400, serial=True) < 0.07


def test_too_few_runs_are_said_to_be_so():
    result = simkit.run({**SMALL, "replications": 2, "agents": {"a": "persistence", "b": "partial_forgetting"}})
    assert result.summary["best"] == ["b", "a"]
    assert "3 replications would do" in repr(result)
    assert result.summary["agents"]["b"]["gain"]["low"] is None


@pytest.mark.parametrize("seed", range(3))
def test_no_agent_far_behind_on_a_short_log_is_best(seed):
    summary = simkit.compare(first_order(100, seed, 1, 0.5, 1, 1e-4, 0), "y", ["u"]).summary
    scores = [summary["agents"][name]["metrics"]["crps"]["mean"] for name in summary["best"]]
    assert max(scores) < 10 * min(scores)


LAG = {"type": "transfer_function", "denominator": [10, 1], "measurement_sd": 0.01, "limits": {"low": -10, "high": 10}}
GOOD, WRONG = ({"type": "pid", "gain": sign, "integral_time": 10} for sign in (1, -1))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e8])
@pytest.mark.parametrize("denominator", [[10, 1], [10, 0], [100, -1]])
def test_a_runaway_fails_in_any_units_and_is_no_baseline(denominator, unit):
    plant = {**LAG, "denominator": denominator, "numerator": [unit], "measurement_sd": 0.01 * unit}
    agents = {
        name: {**GOOD, "gain": gain / unit, "integral_time": 40} for name, gain in (("a", 4), ("b", 3), ("wrong", -3))
    }
    summary = loop(
        plant, None, 1000, replications=3, setpoint={"jumps": {300: unit}}, agents=agents, baseline="wrong"
    ).summary
    assert [summary["agents"][name]["runaways"] for name in agents] == [0, 0, 3]
    assert summary["baseline"] in "ab"
    assert re.match(r"wrong ran away in 3 of 3 runs.* at tick \d+", headline.failure_sentences(summary)[0])


@pytest.mark.parametrize(
    ("load", "setpoint"), [(0, 50), (0, {"end": 500}), ({"jumps": {500: -40}}, 1), ({"end": -90}, 0)]
)
def test_a_set_point_out_of_reach_is_no_runaway(load, setpoint):
    assert loop({**LAG, "load": load}, GOOD, 1000, setpoint=setpoint).summary["best"] == ["c"]


def test_a_slow_divergence_without_limits_is_a_runaway():
    summary = loop({**LAG, "limits": {}}, {**WRONG, "gain": -0.05}, 1000, setpoint=1).summary
    assert summary["best"] == []
    assert summary["agents"]["c"]["runaways"] == 1
