"""What release 0.3.0 stored opens whole, and goes on as it did in that release.

Each `expected.json` holds the rows that the release was given after it had loaded the file, and its answers.
"""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import FIXTURES, mostly_slow, score

import simkit

STORED = FIXTURES / "format3"
AGENTS = json.loads((STORED / "agents" / "expected.json").read_text())
RESULTS = [
    "control_two_outputs",
    "control",
    "forecasting_two_outputs",
    "forecasting",
    "staffing",
    "detection",
    "flows",
]


def answer_to(agent, row):
    """A controller's inputs, a forecaster's mean and scale two ticks ahead, or a detector's count of alarms."""
    if isinstance(agent, simkit.Controller):
        inputs = agent.act(row, 1.0)
        return list(inputs.values()) if isinstance(inputs, dict) else [inputs]
    agent.observe(row)
    if isinstance(agent, simkit.ChangeWatcher):
        return [len(agent.alarms)]
    forecast = agent.forecast(2)
    return [forecast.mean, forecast.scale]


IN_THEIR_TEST = ["adaptive_pid_testing", "predictive_testing"]  # whose experiment is not that of the release


@pytest.mark.parametrize("name", IN_THEIR_TEST)
def test_a_self_tuner_stored_in_its_test_keeps_its_record_and_its_step(name):
    path = STORED / "agents" / f"{name}.simkit"
    agent = simkit.load_agent(path)
    tuner = agent.station.law.tuner
    with np.load(path) as stored:
        for part in ("record", "test"):
            prefix = f"agents.0.law.tuner.{part}."
            for key in [key for key in stored if key.startswith(prefix)]:
                np.testing.assert_array_equal(getattr(getattr(tuner, part), key.removeprefix(prefix)), stored[key])
    stepped = agent.station.law.base + tuner.test.size  # the holding loop, which the release lacked, adds a little
    assert answer_to(agent, AGENTS[name]["rows"][0]) == pytest.approx(stepped.tolist(), rel=0.02)


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in IN_THEIR_TEST])
def test_a_stored_agent_goes_on_as_it_did_in_the_release(name, tmp_path):
    expected = AGENTS[name]
    agent = simkit.load_agent(STORED / "agents" / f"{name}.simkit")
    assert getattr(agent, "mode", None) == expected.get("mode")
    agent.save(tmp_path / "again.simkit")
    saved_again = simkit.load_agent(tmp_path / "again.simkit")
    for row, answer in zip(expected["rows"], expected["answers"], strict=True):
        assert answer_to(agent, row) == pytest.approx(answer)
        assert answer_to(saved_again, row) == pytest.approx(answer)


@pytest.mark.parametrize("name", ["identified", "identified_equations"])
def test_a_stored_model_is_the_same_plant(name):
    folder = STORED / name
    expected = json.loads((folder / "expected.json").read_text())
    agent = simkit.make_agent("kalman", plant={"type": "identified", "file": str(folder)})
    for row, answer in zip(expected["rows"], expected["answers"], strict=True):
        assert answer_to(agent, row) == pytest.approx(answer)
    assert "valid control study" in simkit.check(folder / "control.yaml")


@pytest.mark.parametrize("name", RESULTS)
def test_a_stored_result_keeps_its_verdict_and_scores(name):
    folder = STORED / "results" / name
    written = json.loads((folder / "summary.json").read_text())
    result = simkit.load_result(folder)
    assert result.summary["best"] == written["best"]
    assert set(result.scores["agent"]) == set(written["agents"])
    for agent, entry in written["agents"].items():
        assert result.summary["agents"][agent]["metrics"] == entry["metrics"]
    assert "valid" in simkit.check(folder / "scenario.yaml")


@pytest.mark.parametrize("name", mostly_slow(RESULTS, quick=1))
def test_a_stored_result_can_be_redrawn(name, tmp_path):
    folder = shutil.copytree(STORED / "results" / name, tmp_path / name)
    page = simkit.redraw(folder).read_text(encoding="utf-8")
    assert all(agent in page for agent in simkit.load_result(folder).summary["agents"])
    assert list(folder.glob("figures/*.png"))


def test_a_stored_staffing_plan_is_followed():
    file = STORED / "plan" / "plan.csv"
    scenario = {
        "dt": "1h",
        "steps": 24,
        "warmup": 0,
        "replications": 2,
        "environment": {"type": "queue", "arrivals": {"rate": "1/min"}, "service": {"mean": "3min"}},
        "agents": {"plan": {"type": "plan", "file": str(file)}},
    }
    result = simkit.run(scenario, workers=1)
    assert score(result, "plan", "server_hours") == pytest.approx(pd.read_csv(file)["servers"].sum(), rel=0.02)
