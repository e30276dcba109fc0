"""Result folders, stored formats, sweeps and tuning."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import FIXTURES, SMALL, recorded, score

import simkit

STORED = FIXTURES / "format1"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_result_reruns_from_its_own_scenario_and_hands_over_its_winner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded().to_csv("log.csv", index=False)
    scenario = {
        "environment": {"type": "log", "file": "log.csv", "target": "y", "inputs": "u"},
        "agents": SMALL["agents"],
    }
    assert simkit.run(scenario).summary["best"]
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]
    result = simkit.run(scenario, "out")
    streamed = simkit.make_agent("exponential_forgetting", "y", ["u"])
    assert json.loads((tmp_path / "out" / "summary.json").read_text()) == result.summary
    assert simkit.run("out/scenario.yaml").summary == result.summary
    for row in recorded().to_dict("records"):
        streamed.observe(row)
    assert simkit.load_agent("out").forecast(3) == result.winner.forecast(3) == streamed.forecast(3)
    assert simkit.load_result("out").forecasts.equals(result.forecasts)


def test_a_result_is_never_replaced_unasked_or_half_written(tmp_path, monkeypatch):
    out = tmp_path / "out"
    simkit.run(SMALL, out)
    (out / "my notes.txt").write_text("keep")
    (out / "figures" / "my sketch.png").write_text("keep")
    before = contents(tmp_path)
    for folder, overwrite in ((out, False), (tmp_path, True), (out / "summary.json", True)):
        with pytest.raises(simkit.InputError):
            simkit.run(SMALL, folder, overwrite=overwrite)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("simkit.reports.page.write_page", lambda *_, **__: 1 / 0)
        simkit.run({**SMALL, "seed": 2}, out, overwrite=True)
    with pytest.raises(simkit.InputError, match="not a saved agent"):
        simkit.make_agent("persistence").save(out / "my notes.txt")
    assert contents(tmp_path) == before
    simkit.run({**SMALL, "seed": 2}, out, overwrite=True)
    assert simkit.load_result(out).summary["seed"] == 2
    assert (out / "my notes.txt").read_text() == "keep"
    assert (out / "figures" / "my sketch.png").read_text() == "keep"


def test_format_1_still_opens(tmp_path):
    shutil.copytree(STORED / "result", tmp_path / "result")
    stored = simkit.load_result(tmp_path / "result")
    expected = json.loads((STORED / "expected.json").read_text())
    assert "partial is best" in simkit.redraw(tmp_path / "result").read_text(encoding="utf-8")
    assert len(stored.forecasts)
    rerun = simkit.run(STORED / "scenario.yaml")
    assert score(rerun, "partial", "crps") == pytest.approx(score(stored, "partial", "crps"), rel=1e-6)
    for name, mean in expected.items():
        agent = simkit.load_agent(STORED / name)
        agent.observe({"y": 3.0, "u": 1.0})
        assert agent.forecast(2).mean == pytest.approx(mean)


def test_a_newer_or_damaged_file_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 2}')
    with pytest.raises(simkit.InputError, match="upgrade simkit"):
        simkit.load_result(tmp_path)
    arrays = dict(np.load(STORED / "auto.simkit"))
    newer = {"simkit_agent": str(arrays["simkit_agent"]).replace('"format": 1', '"format": 99')}
    for change, message in (
        (newer, "upgrade simkit"),
        ({"state.1": np.zeros(9)}, "damaged"),
        ({"state.1": np.array([print])}, "damaged"),
    ):
        np.savez(tmp_path / "agent.npz", **arrays | change)
        with pytest.raises(simkit.InputError, match=message):
            simkit.load_agent(tmp_path / "agent.npz")


def test_a_sweep_shows_who_wins_where(tmp_path):
    agents = {
        "still": {"type": "exponential_forgetting", "forgetting": 1},
        "quick": {"type": "partial_forgetting", "forgetting": {"offset": 0.8}},
    }
    scenario = {**SMALL, "steps": 1000, "agents": agents}
    summary, table = simkit.sweep(scenario, {"environment.parameters.offset.walk_sd": [0, 0.1]}, tmp_path / "out")
    assert [point["best"] for point in summary["points"]] == [["still"], ["quick"]]
    assert len(table) == 4
    assert (tmp_path / "out" / "figures" / "winners.png").exists()
    with pytest.raises(simkit.InputError, match="no agent stil; did you mean still"):
        simkit.sweep(scenario, {"agents.stil.forgetting": [1]})
    with pytest.raises(simkit.InputError, match="10,000 points"):
        simkit.sweep(scenario, {"seed": range(100), "steps": range(100)})


def test_tuning_spends_an_equal_budget_and_reports_only_fresh_scores():
    agents = {"rls": {"type": "exponential_forgetting", "forgetting": 0.75}, "partial": "partial_forgetting"}
    trials = []
    result = simkit.tune(
        {**SMALL, "steps": 1500, "agents": agents}, budget=10, progress=lambda done, total: trials.append(done)
    )
    assert len(trials) == 20
    assert result.summary["tuned"]["rls"]["forgetting"] > 0.9
    assert 0.8 < result.summary["tuned"]["partial"]["forgetting.offset"] < 0.95
    assert result.summary["agents"] == simkit.run(result.scenario).summary["agents"]


def test_tuning_on_a_log_never_sees_the_part_that_confirms_it():
    def tuned(log):
        return simkit.tune(
            {"environment": {"type": "log", "file": log, "target": "y", "inputs": "u"}, "agents": SMALL["agents"]},
            budget=6,
        )

    plain = tuned(recorded())
    changed = tuned(pd.concat([recorded()[:256], recorded(144, 5) * 9]))
    assert plain.summary["tuned"] == changed.summary["tuned"]
    assert plain.forecasts["step"].min() == 256
