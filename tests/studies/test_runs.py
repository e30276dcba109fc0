"""Where and how a study runs changes no number, and a broken run can be taken up again."""

import numpy as np
import pytest
from support import PLANT, SMALL, example, recorded

import simkit
from simkit.methods.thinning import thinned
from simkit.studies import checkpoints, workers
from simkit.studies.runner import run_study
from simkit.tools.run import document_of, study_of

BUSY = {
    **SMALL,
    "steps": 700,
    "horizons": [1, 9],
    "sensor": {"loss": 0.1, "burst": 2, "random_delay": 1},
    "environment": {
        **PLANT,
        "gain": {"modes": [1, 2], "jumps": {"every": 90, "sd": 0.1}},
        "switching": {"dwell": 60},
        "input": {"hold": 3},
        "noise": {"dof": 5, "outliers": 0.01},
    },
    "agents": {"rls": "exponential_forgetting", "last": "persistence", "oracle": "oracle"},
}


class Average:
    """A user's own agent, which the workers cannot import."""

    level = 0.0

    def observe(self, values):
        self.level += 0.3 * np.nan_to_num(values["y"] - self.level)

    def forecast(self, horizon):
        return self.level


@pytest.mark.parametrize(
    "scenario",
    [
        BUSY,
        example("heat_exchanger", replications=2),
        example("autoscaling", replications=2, duration="12h", warmup=60, agents={"r": "reactive", "o": "oracle"}),
    ],
    ids=["forecasting", "control", "staffing"],
)
def test_the_block_size_changes_no_score(scenario):
    def scores(block):
        study = study_of(document_of(scenario))
        study.block = block
        return run_study(study, workers.Workers(1)).runs.select_dtypes(float)

    np.testing.assert_allclose(scores(37), scores(5000), rtol=1e-12)


def test_workers_agents_and_replications_change_no_other_score(monkeypatch):
    alone = simkit.run({**BUSY, "agents": {"rls": "exponential_forgetting"}}, workers=1).runs
    crowd = {**BUSY, "replications": 7, "agents": {"own": Average, **BUSY["agents"]}}
    serial = simkit.run(crowd, workers=1)
    threaded = simkit.run({**crowd, "agents": BUSY["agents"]}, workers=2)
    monkeypatch.setattr(workers, "PROCESS_START", 0)
    assert simkit.run(crowd, workers=2).summary == serial.summary
    for result in (serial, threaded):
        assert result.runs.query("agent == 'rls' and replication < 4").reset_index(drop=True).equals(alone)


def test_a_cluster_that_loses_a_worker_gives_the_same_scores():
    from distributed import Client, LocalCluster

    scenario = {**SMALL, "replications": 30, "agents": {"own": Average, **SMALL["agents"]}}
    log = {"environment": {"type": "log", "file": recorded(), "target": "y"}, "agents": SMALL["agents"]}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):

        def kill_one(done, total):
            if done == 5:
                next(iter(cluster.workers.values())).process.process._process.kill()

        assert (
            simkit.run(scenario, scheduler=client, progress=kill_one).summary == simkit.run(scenario, workers=1).summary
        )
        assert simkit.run(log, scheduler=cluster.scheduler_address).summary == simkit.run(log).summary


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, stop):
    def interrupt(done, total):
        if done == 9:
            raise stop

    monkeypatch.setattr(checkpoints, "QUIET", 0)
    scenario = {**SMALL, "replications": 20}
    out = tmp_path / "out"
    seen = []
    with pytest.raises(type(stop)):
        simkit.run(scenario, out, workers=1, progress=interrupt)
    assert not out.exists()
    with pytest.raises(simkit.InputError, match="has changed"):
        simkit.run({**scenario, "seed": 2}, out, resume=True)
    next(tmp_path.glob(".*.resume/3.npz")).write_bytes(b"torn")
    resumed = simkit.run(scenario, out, resume=True, progress=lambda done, total: seen.append(done))
    assert resumed.summary == simkit.run(scenario).summary
    assert seen[1] == 9
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_thinning_keeps_the_peaks():
    values = np.random.default_rng(0).normal(size=100_001)
    values[:500] = np.nan
    kept = thinned(values, 1000)
    assert kept.size <= 202
    assert {np.nanargmax(values), np.nanargmin(values)} <= set(kept)
