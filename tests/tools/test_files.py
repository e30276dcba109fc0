"""Only what simkit wrote is replaced, wherever a result goes."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import control
import numpy as np
import pytest
from support import FIXTURES, SMALL, command

import simkit
from simkit.core.files import publishing


@pytest.mark.parametrize("manifest", [True, False])
def test_overwriting_keeps_the_users_figures_and_drops_its_own(tmp_path, manifest):
    simkit.run(SMALL, out=tmp_path)
    for name in ("figures/mine.svg", "figures/mine.png", "notes.txt"):
        (tmp_path / name).write_text("mine")
    if not manifest:
        (tmp_path / ".simkit_files").unlink()
    simkit.run({**SMALL, "agents": {"last": "persistence"}}, out=tmp_path, overwrite=True)
    assert sum(path.read_bytes() == b"mine" for path in tmp_path.rglob("*.*")) == 3
    assert not (tmp_path / "figures" / "estimates.svg").exists()


def test_a_users_file_in_the_way_is_refused_and_nothing_changes(tmp_path):
    (tmp_path / "summary.json").write_text("old")
    (tmp_path / ".simkit_files").write_text("summary.json\n../outside\n")
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(simkit.InputError, match="did not write"), publishing(tmp_path, True) as folder:
        for name in ("summary.json", "scores.csv"):
            (folder / name).write_text("new")
    assert [(tmp_path / name).read_text() for name in ("summary.json", "scores.csv")] == ["old", "mine"]


def test_a_folder_is_written_from_within_as_a_mount_point_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").touch()
    inode = tmp_path.stat().st_ino
    for _ in range(2):
        with publishing(Path(), True) as folder:
            assert folder.parent == tmp_path.resolve()
            (folder / "summary.json").write_text("new")
    assert Path("summary.json").read_text() == "new"
    assert Path.cwd().stat().st_ino == inode


def test_text_is_utf_8_in_any_locale(tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "s.yaml").write_text(json.dumps({**SMALL, "notes": "Δ at 20 °C"}, ensure_ascii=False), encoding="utf-8")
    assert command("run", "s.yaml", "--out", "out", cwd=tmp_path).returncode == 0
    assert simkit.load_result(tmp_path / "out").scenario["notes"] == "Δ at 20 °C"


def test_a_system_without_a_time_base_is_refused():
    system = control.ss(-0.5, 1, 1, 0, dt=None)
    with pytest.raises(simkit.InputError, match="continuous or discrete"):
        simkit.run({**SMALL, "environment": {"type": "state_space", "system": system}})
    with pytest.raises(simkit.InputError, match="continuous or discrete"):
        simkit.q_cover(system, 1)


def test_workers_end_with_a_run_that_is_killed():
    import psutil

    scenario = {**SMALL, "steps": 10**6, "replications": 10**4}
    script = (
        f"import simkit; simkit.run({scenario}, workers=2, progress=lambda done, _: done > 12 and print(flush=True))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        children = psutil.Process(process.pid).children()
        workers = [child for child in children if "LokyProcess" in " ".join(child.cmdline())]
        process.kill()
    for _ in range(100):
        alive = [worker for worker in workers if worker.is_running() and worker.status() != "zombie"]
        if not alive:
            break
        time.sleep(0.1)
    assert workers
    assert not alive


STORED = {
    f"{folder}/agents/{name}.simkit": expected
    for folder in ("format1", "format2")
    for name, expected in json.loads((FIXTURES / folder / "agents/expected.json").read_text()).items()
}


@pytest.mark.parametrize("name", [name for name in STORED if "testing" not in name])  # a test now seeks the set point
def test_every_kind_of_stored_agent_goes_on_as_it_would_have(name, tmp_path):
    agent = simkit.load_agent(FIXTURES / name)
    tolerance = 5e-3 if re.search("auto|combination|mode", name) else 1e-6  # these now guard against more
    for (y, u), answer in zip(STORED[name]["rows"], STORED[name]["answers"]):
        if hasattr(agent, "act"):
            assert [agent.act({"y": y}, 1.0)] == pytest.approx(answer)
        elif hasattr(agent, "forecast"):
            agent.observe({"y": y, "u": u})
            assert [agent.forecast(2).mean, agent.forecast(2).scale] == pytest.approx(answer, rel=tolerance)
        else:
            assert not agent.observe({"y": y, "u": u})
        agent.save(tmp_path / "again")
        agent = simkit.load_agent(tmp_path / "again")
    assert not any(re.search(r"work|influence|gradient", key) for key in np.load(tmp_path / "again"))


@pytest.mark.parametrize(
    "name", [name for name in STORED if re.search("format2.*(pid|predictive|lqg|pole|minimum)", name)]
)
def test_a_stored_controller_holds_its_loop_without_a_new_test(name):
    agent = simkit.load_agent(FIXTURES / name)
    y = STORED[name]["rows"][0][0]
    random = np.random.default_rng(0)
    setpoints = np.repeat([1.0, 2.0], 200)
    outputs = []
    for setpoint in setpoints:
        u = agent.act({"y": y + 0.02 * random.normal()}, setpoint)
        y = 0.9 * y + 0.5 * u
        outputs.append(y)
    errors = np.abs(outputs - setpoints)
    settled_from = 180 if "testing" in name else 0
    assert errors[settled_from:200].max() < 0.15
    assert errors[300:].max() < 0.15
