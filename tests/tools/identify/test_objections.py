"""Each rule that can deny a path its model decides a log of its own."""

import numpy as np
import pandas as pd
import pytest
from logs_of_loops import FLOW, loop_log, summary_of
from scipy import signal

from simkit.tools.identify import evidence, grading, search


def lag_of(inputs):
    return signal.lfilter([0, 0.2], [1, -0.8], inputs - inputs[0])


def drowned_in_drift():
    random = np.random.default_rng(0)
    inputs = random.normal(size=600)
    drift = 0.5 * random.normal(size=600).cumsum()
    return pd.DataFrame({"u": inputs, "y": signal.lfilter([0, 0.3], [1, -0.7], inputs) + drift})


def three_noisy_steps(seed):
    random = np.random.default_rng(seed)
    inputs = np.repeat(random.normal(size=4), 40)
    return pd.DataFrame({"u": inputs, "y": 0.4 * inputs + random.normal(size=160)})


def one_small_step_beside_large_ones():
    random = np.random.default_rng(0)
    large = np.repeat(random.normal(size=12), 50)
    small = np.where(np.arange(600) > 325, 1.0, 0.0)
    return pd.DataFrame({"u": small, "v": large, "y": lag_of(large + 0.05 * small) + 0.01 * random.normal(size=600)})


def valve_that_seldom_slips():
    quick = FLOW._replace(denominator=[2, 1], dead_time=0)
    return loop_log(quick, (0.1, 4), np.repeat([0, 2, 1.2], 250), band=2.0, slip=0.5)


def controller_of_the_wrong_action():
    return loop_log(FLOW, (-0.1, 300), np.repeat([0, 5, -5, 5, 0], 80))


def path_of(log):
    return summary_of(log, [name for name in "uv" if name in log])["paths"]["y"]["u"]


LOGS = {
    grading.is_insignificant: (lambda: three_noisy_steps(2), "cannot be told from zero"),
    grading.has_wrong_sign: (controller_of_the_wrong_action, "controller's inverse"),
    grading.is_masked_by_friction: (valve_that_seldom_slips, "turned back too seldom"),
    grading.does_not_predict: (drowned_in_drift, "no better than the mean"),
    grading.is_masked_by_other_paths: (one_small_step_beside_large_ones, "the other paths"),
    grading.is_imprecise: (lambda: three_noisy_steps(6), "within a factor"),
}


def test_no_objection_is_without_a_log():
    assert list(LOGS) == grading.OBJECTIONS


@pytest.mark.parametrize("objection", LOGS, ids=lambda objection: objection.__name__)
def test_an_objection_denies_its_log_a_grade_and_settings(objection, monkeypatch):
    if objection is grading.has_wrong_sign:  # it is the last guard, behind a search that avoids such fits
        monkeypatch.setattr(search, "is_barred", lambda *_: False)
        monkeypatch.setattr(evidence, "is_barred", lambda *_: True)
    make_log, words = LOGS[objection]
    path = path_of(make_log())
    assert words in path["reason"]
    assert path["grade"] == "poor"


STEPS = np.repeat([0.0, 1, -1, 2], 50)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"u": np.ones(200), "y": lag_of(STEPS)}, "u never moves"),
        ({"u": STEPS, "v": 2 * STEPS + 1, "y": lag_of(STEPS)}, "only together with v"),
        ({"u": STEPS, "y": np.ones(200)}, "output never moves"),
    ],
)
def test_a_log_with_nothing_to_fit_says_what_it_lacks(columns, words):
    assert words in path_of(pd.DataFrame(columns))["reason"]


def test_a_still_set_point_shows_only_the_controller():
    assert "only answers the output" in path_of(loop_log(FLOW, (0.3, 10), np.zeros(600), drift=0.1))["reason"]
