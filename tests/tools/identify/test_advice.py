"""The tests and the settings that `identify` proposes are safe to follow, and its contest is true to the log."""

import numpy as np
import pytest
from logs_of_loops import FLOW, LEVEL, loop_log, path_of, summary_of, words_of

import simkit

STEPS = np.repeat([0, 5, 0, -5, 0], 400)


@pytest.mark.parametrize("named", [True, False])
def test_a_flow_that_has_drifted_for_hours_needs_a_test_of_minutes(named):
    log = loop_log(FLOW, (0.3, 10), np.zeros(6000), drift=0.05)
    test = path_of(log if named else log.drop(columns="r"), dt=1)["test"]
    assert 30 <= test["hold"] <= 300
    assert test["step"] <= 5


def test_an_input_that_did_nothing_is_not_stepped_across_its_range():
    log = loop_log(FLOW._replace(numerator=[1e-6]), (1, 10), np.zeros(600), by_hand=np.repeat([-25, 25, -25], 200))
    assert path_of(log.drop(columns="r"), limits=(0, 100))["test"]["step"] <= 10


@pytest.mark.parametrize("pi", [(2, 120), (1, 200), (4, 80)])
def test_the_proposed_steps_keep_a_level_within_its_range(pi):
    test = path_of(loop_log(LEVEL, pi, np.zeros(3000), drift=0.05), limits=(0, 100))["test"]
    by_hand = test["step"] * np.repeat([1, -1, -1, 1], int(test["hold"]))
    level = loop_log(LEVEL, pi, np.zeros(by_hand.size), by_hand, drift=0).y
    assert 20 < level.min() < level.max() < 80
    assert test["turn_back_at"] < 15


def test_good_settings_are_kept_and_their_margins_are_listed():
    fit = simkit.identify(loop_log(LEVEL, (2, 120), STEPS), "y", "u", "r")
    assert fit.summary["keep_present"]
    assert "Keep the present settings" in words_of(fit.summary)
    assert "in the ISA form" not in words_of(fit.summary)
    margins = next(listing for listing in fit.page().leading if listing.title == "Margins")
    assert margins.rows[0][0] == "running"


@pytest.mark.parametrize("pi", [(0.1, 40), (1.9, 12)], ids=["sluggish", "quick but fragile"])
def test_poor_settings_are_not_kept(pi):
    summary = summary_of(loop_log(FLOW._replace(dead_time=2), pi, STEPS, drift=0.05, noise=0.02))
    assert not summary["keep_present"]
    assert "PI on u" in words_of(summary)


@pytest.mark.parametrize(("plant", "pi"), [(LEVEL, (2, 120)), (FLOW, (0.2, 10))], ids=["level", "flow"])
def test_the_contest_reproduces_the_running_controller_and_counts_travel(plant, pi, tmp_path):
    log = loop_log(plant, pi, STEPS, drift=0.05, noise=0.05)
    fit = simkit.identify(log, "y", "u", "r", out=tmp_path / "fit")
    result = simkit.run(tmp_path / "fit" / "control.yaml", replications=4, workers=1)
    scores = {
        name: {metric: score["mean"] for metric, score in agent["metrics"].items()}
        for name, agent in result.summary["agents"].items()
    }
    running = scores["running"]
    assert running["tracking_mse"] == pytest.approx(np.mean((log.y - log.r) ** 2), rel=0.2)
    assert running["valve_travel"] == pytest.approx(log.u.diff().abs().sum(), rel=0.2)
    assert result.trace("running")["y_setpoint"].to_numpy() == pytest.approx(log.r.to_numpy())
    assert fit.summary["replay"]["pi"]["rms_error"] ** 2 == pytest.approx(scores["pi"]["tracking_mse"], rel=0.3)
    for score in scores.values():
        wear = np.sqrt(1 + score["valve_travel"] / running["valve_travel"])
        assert score["cost"] == pytest.approx(np.sqrt(score["tracking_mse"]) * wear, rel=0.05)


def test_the_contest_keeps_a_level_that_was_stepped_by_hand_within_its_log(tmp_path):
    log = loop_log(LEVEL, (2, 120), np.zeros(1600), by_hand=np.repeat([0, 2, -2, 0, -2, 2, 0, 1], 200), drift=0.03)
    simkit.identify(log, "y", "u", out=tmp_path / "fit")
    setpoint = simkit.run(tmp_path / "fit" / "control.yaml", replications=1, workers=1).trace("pi")["y_setpoint"]
    assert log.y.min() - 0.01 <= setpoint.min() < setpoint.max() <= log.y.max() + 0.01
