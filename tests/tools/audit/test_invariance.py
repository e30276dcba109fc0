"""What must hold for any loop: more data, and another way of logging it, change no clear finding."""

import audit
import numpy as np
import plant_exports
import pytest

import simkit
from simkit.tools.loops.windows import best_episode

ROWS = 6000
LOOPS = [
    ("flow", "none"),
    ("flow", "stiction"),
    ("pressure", "stiction"),
    ("temperature", "tight"),
    ("temperature", "none"),
    ("flow", "sluggish"),
    ("averaging level", "none"),
    ("pressure", "upstream"),
]
SEEDS = [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)]


def finding_of(log, dt=10):
    return simkit.audit(log, dt=dt, retune=0).summary["loops"][0]["finding"]


def logged_otherwise(log):
    """Return each other way of logging a loop, with its sample time."""
    with_gap = log.copy()
    with_gap.iloc[2000:2300, :3] = np.nan
    in_other_units = log.assign(PV=1e4 - 300 * log.PV, SP=1e4 - 300 * log.SP, OP=log.OP / 100)
    return {
        "rows cut": (log[7:-4], 10),
        "rounded": (log.round({"PV": 2, "SP": 2, "OP": 1}), 10),
        "a gap": (with_gap, 10),
        "every other row": (log[::2], 20),
        "other units": (in_other_units, 10),
    }


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "fault"), LOOPS)
def test_another_way_of_logging_changes_no_finding(kind, fault, seed, request):
    if (kind, fault, seed) == ("flow", "sluggish", 1):
        request.applymarker(pytest.mark.xfail(strict=True, reason="Its output moves too little to show the dead time."))
    log, _ = plant_exports.single_loop((7, seed), kind, fault, ROWS, midway=False)
    findings = {how: finding_of(*logged) for how, logged in logged_otherwise(log).items()}
    assert findings == dict.fromkeys(findings, plant_exports.FINDING_OF_FAULT[fault])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "fault"), LOOPS)
def test_more_data_never_spoils_a_right_finding(kind, fault, seed, request):
    if (kind, fault, seed) == ("flow", "stiction", 2):
        request.applymarker(pytest.mark.xfail(strict=True, reason="A limit cycle of six rows is called oscillating."))
    log, _ = plant_exports.single_loop((8, seed), kind, fault, 4 * ROWS, midway=False)
    is_right = [finding_of(log[:rows]) == plant_exports.FINDING_OF_FAULT[fault] for rows in (1500, ROWS, 4 * ROWS)]
    assert is_right == sorted(is_right)
    assert is_right[-1]


@pytest.mark.slow
def test_three_days_of_thirty_loops_have_their_sticky_valves_found_and_no_other_accused():
    scores = audit.scored(seed=100)
    assert np.mean([score.is_right for score in scores]) >= 0.92
    assert all(score.finding == "stiction" for score in scores if score.truth.fault == "stiction")
    assert not any(score.finding == "stiction" for score in scores if score.truth.fault != "stiction")


@pytest.mark.parametrize("seed", range(20))
def test_the_best_episode_is_that_of_an_exhaustive_search(seed):
    evidence = np.random.default_rng(seed).normal(0, 3, 12)

    def worth(first, stop):
        changes = np.count_nonzero([first > 0, stop < evidence.size])
        return evidence[first:stop].sum() - 2.0 * changes

    runs = [(first, stop) for stop in range(1, evidence.size + 1) for first in range(stop)]
    best = max(runs, key=lambda run: worth(*run))
    assert best_episode(evidence, change_cost=2.0) == pytest.approx((*best, worth(*best)))
