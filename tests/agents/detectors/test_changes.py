"""Changes whose time, kind and size are known."""

import json

import changes as family
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import command, example, score

import simkit
from simkit.studies.evaluation.alarms import score_alarms

TICKS = np.arange(2000)
AFTER = TICKS >= 1200


def plant(gain=1.0, offset=0.0, noise=0.2, seed=0):
    random = np.random.default_rng(seed)
    u = random.normal(size=200).repeat(10)
    return pd.DataFrame(
        {"y": lfilter([1], [1, -0.8], gain * np.roll(u, 1) + offset + noise * random.normal(size=2000)), "u": u}
    )


@pytest.mark.parametrize(
    ("log", "kind", "signal", "before", "after"),
    [(plant(gain=1 - 0.3 * AFTER), "gain", "u", 5, 3.5), (plant(noise=0.2 + 0.4 * AFTER), "noise", "y", 0.2, 0.6)],
)
def test_time_kind_and_size(log, kind, signal, before, after):
    (found,) = simkit.changes(log, "y", ["u"]).itertuples()
    assert (found.kind, found.signal) == (kind, signal) and abs(found.step - 1200) < 8 and 1200 <= found.detected < 1240
    assert (found.before, found.after) == pytest.approx(
        (before, after), rel=0.1
    ) and found.low < found.after < found.high


def test_an_offset_is_in_the_outputs_units_and_a_drift_has_a_rate():
    (jump,) = simkit.changes(plant(offset=0.4 * AFTER), "y", ["u"]).itertuples()
    assert jump.after - jump.before == pytest.approx(2, rel=0.1) and np.isnan(jump.rate)
    (drift,) = simkit.changes(plant(offset=np.maximum(TICKS - 800, 0) / 2000), "y", ["u"]).itertuples()
    assert drift.kind == "offset" and drift.rate == pytest.approx(5 / 2000, rel=0.2)


@pytest.mark.parametrize("kind", family.KINDS)
def test_random_plants(kind):
    named, delay, _ = np.transpose([family.found(seed, kind) for seed in range(2000, 2020)])
    assert named.mean() >= 0.9 and np.median(delay) <= 30


@pytest.mark.parametrize("style", family.SIGNALS)
def test_false_alarms_are_rare(style):
    assert sum(len(family.live(family.recorded(seed, style=style, rows=20_000)[0])) for seed in range(2000, 2020)) <= 30


def test_a_move_an_outlier_and_a_gap_are_no_changes():
    log = plant(offset=0)
    log.loc[600, "y"] += 50
    log.loc[900:960, "y"] = np.nan
    log.loc[1200:, "u"] += 6
    log["y"] += lfilter([0, 6], [1, -0.8], AFTER)
    assert simkit.changes(log, "y", ["u"]).empty and not family.live(log)


def test_a_hundred_rows_are_enough():
    assert family.found(1, "offset", rows=100, at=60)[0]


def test_live_alarms_use_no_future_and_survive_saving(tmp_path):
    log = plant(gain=1 - 0.3 * AFTER)
    watcher = simkit.make_agent("change_detector", inputs=["u"])
    raised = []
    for tick, row in enumerate(log.to_dict("records")):
        if watcher.observe(row):
            raised.append(tick)
        if tick == 1100:
            watcher.save(tmp_path / "d")
            watcher = simkit.load_agent(tmp_path / "d")
    assert watcher.alarms[0][:4] == family.live(log)[0][:4] and raised == [watcher.alarms[0].detected]
    assert family.live(log[: raised[0] + 1])[0].detected == raised[0]


def test_the_commands(tmp_path):
    log = plant(gain=1 - 0.3 * AFTER).assign(time=pd.date_range("2024-03-01", periods=2000, freq="min"))
    log.to_csv(tmp_path / "all.csv", index=False)
    log[:1100].to_csv(tmp_path / "old.csv", index=False)
    options = "--target", "y", "--inputs", "u", "--time", "time"
    summary = json.loads(command("changes", tmp_path / "all.csv", *options, "--out", tmp_path / "r", "--json").stdout)
    assert summary["verdict"].startswith("The gain of u fell") and summary["changes"][0]["time"].startswith(
        "2024-03-01"
    )
    assert (tmp_path / "r" / "figures" / "responses.png").exists()
    rest = log[1100:1300].to_csv(index=False, header=False)
    assert (
        "Alarm: The gain of u fell"
        in command("forecast", tmp_path / "old.csv", *options, "--follow", "--alarms", stdin=rest).stderr
    )


def test_compare_and_findings_say_what_the_detector_found():
    summary = simkit.compare(plant(gain=1 - 0.3 * AFTER), "y", ["u"]).summary
    findings = " ".join(summary["agents"]["auto"]["findings"])
    assert (
        summary["changes"][0].startswith("The gain of u fell")
        and "gain of u fell" in findings
        and "constant" not in findings
    )
    frozen = plant()
    frozen.loc[1200:, "y"] = frozen.y[1199]
    assert "froze" in simkit.compare(frozen, "y", ["u"]).summary["changes"][0]


def test_detectors_compete(tmp_path):
    class Never:
        def detect(self, values):
            return values["y"] > 1e9

    scenario = example("change_detection", replications=30)
    result = simkit.run({**scenario, "agents": {**scenario["agents"], "never": Never}}, out=tmp_path / "r")
    assert result.summary["best"] == ["detector"] and score(result, "detector", "missed") < 0.1
    assert (score(result, "never", "missed"), score(result, "never", "ticks_lost")) == (1, 600)


def test_scores_by_hand():
    assert score_alarms([50, 110, 120, 900], [100, 500], 0, 1000) == [610, 105, 0.5, 2]


@pytest.mark.parametrize("seed", range(4))
def test_a_queue_that_is_often_empty_has_not_frozen(seed):
    random = np.random.default_rng(seed)
    rates = np.where(np.arange(3000) % 1500 < 1200, 4.5, 0.5)  # five can be served in a tick
    lengths = [0]
    for rate in rates:
        lengths.append(max(lengths[-1] + random.poisson(rate) - random.poisson(5), 0))
    changes = simkit.compare(pd.DataFrame({"y": lengths}), "y").summary.get("changes", [])
    assert not [sentence for sentence in changes if "froze" in sentence]
