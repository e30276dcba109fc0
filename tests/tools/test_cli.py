"""The commands, as a user types them."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from support import command, recorded

import simkit

PLUGIN = """
import simkit

@simkit.register("damped")
class Damped:
    def __init__(self, target, share):
        self.target, self.share, self.last = target, share, 0.0

    def observe(self, values):
        self.last = values[self.target]

    def forecast(self, horizon):
        print("noise on standard output")
        return self.share * self.last
"""


def test_new_check_run_and_report(tmp_path):
    assert command("new", "mine", cwd=tmp_path).returncode == 0
    assert command("new", "mine", cwd=tmp_path).returncode == 2
    assert "valid" in command("check", "mine.yaml", cwd=tmp_path).stdout
    assert "partial is best by CRPS" in command("run", "mine.yaml", "--replications", 3, cwd=tmp_path).stdout
    summary = json.loads(
        command("run", "mine.yaml", "--replications", 2, "--seed", 5, "--workers", 1, "--json", cwd=tmp_path).stdout
    )
    assert (summary["format"], summary["seed"], summary["agents"]["partial"]["rank"]) == (1, 5, 1)
    (page := tmp_path / "reports" / "drifting-offset-2" / "report.html").unlink()
    assert command("report", page.parent).returncode == 0
    assert page.exists()


def test_own_code_runs_only_when_it_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    scenario = {
        "steps": 50,
        "replications": 2,
        "environment": {"type": "arx", "parameters": {"y_lag1": 0.5}},
        "agents": {"a": {"type": "damped", "share": 0.5}},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(scenario))
    assert command("run", "s.yaml", cwd=tmp_path).returncode == 2
    summary = json.loads(command("run", "s.yaml", "--plugin", "mine.py", "--json", cwd=tmp_path).stdout)
    assert summary["best"] == ["a"]
    assert "--plugin" in summary["rerun"]


def test_an_entry_point_adds_a_type(tmp_path, monkeypatch):
    (tmp_path / "installed.py").write_text(PLUGIN.replace('@simkit.register("damped")', ""))
    (record := tmp_path / "installed-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: installed\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[simkit.agents]\nfrom_package = installed:Damped\n")
    monkeypatch.syspath_prepend(tmp_path)
    agent = simkit.make_agent({"type": "from_package", "share": 0.5})
    agent.observe({"y": 4.0})
    assert agent.forecast().mean == 2


def test_compare_ranks_a_log_and_notices_a_response_within_the_row(tmp_path):
    log = recorded()
    log.assign(y=log["y"] + log["u"]).to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    summary = json.loads(
        command(
            "compare", "log.csv", "--target", "Y", "--inputs", 2, "--horizons", "1,3", "--json", cwd=tmp_path
        ).stdout
    )
    assert "persistence" not in summary["best"]
    assert "--known-ahead" in summary["advice"][0]
    informed = simkit.compare(tmp_path / "log.csv", "y", known_ahead="u").summary["agents"]["auto"]["metrics"]["rmse"][
        "mean"
    ]
    assert informed < 0.3 * summary["agents"]["auto"]["metrics"]["rmse"]["mean"]


def test_forecast_goes_past_the_end_and_follows_standard_input(tmp_path):
    log = recorded(120).assign(t=pd.date_range("2024-01-13", periods=120, freq="h")).drop(index=118)
    log[:-2].to_csv(tmp_path / "log.csv", index=False, date_format="%d/%m/%Y %H:%M")
    last_rows = log[-2:].to_csv(index=False, date_format="%d/%m/%Y %H:%M")
    line = "forecast log.csv --target y --inputs u --time t --horizon 2 --agent partial_forgetting --save agent"
    done = command(*line.split(), "--follow", cwd=tmp_path, stdin=last_rows)
    rows = pd.read_csv(io.StringIO(done.stdout))
    whole = simkit.forecast(log, "y", "u", time="t", horizon=2, agent="partial_forgetting")
    assert list(rows["step"]) == [117, 118, 118, 119, 120, 121]
    assert rows["time"].iloc[-1] == "2024-01-18T01:00:00"
    assert list(rows["mean"][-2:]) == pytest.approx(list(whole["mean"]))
    assert simkit.load_agent(tmp_path / "agent").forecast(2).mean == pytest.approx(whole["mean"][1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "absent.yaml"], "no such file"),
        (["compare", "log.csv", "--target", "y"], "only 9 rows"),
        (["compare", "log.csv", "--target", "y", "--horizons", "1,[2"], "--horizons"),
        (["report", "."], "no summary.json"),
        (["reduce", "log.csv", "--q", "1"], "must be a .mat"),
        (["flows", "log.csv", "log.csv"], "negative"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(tmp_path, arguments, cause):
    recorded(9).to_csv(tmp_path / "log.csv", index=False)
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1
    assert cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "simkit", "--help"], capture_output=True, text=True, check=True
    )
    assert "compare" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "pydantic", "matplotlib"))
    assert "mode_mixture" in command("list").stdout
    assert "$defs" in json.loads(command("schema").stdout)
