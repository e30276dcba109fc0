"""A saved agent knows its log, and `--follow` is fit to be a service."""

import io
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from support import command

import simkit
from simkit.tools.continuation import Continuation
from simkit.tools.follow import Follower

TIMES = pd.date_range("2024-01-01", periods=760, freq="h")
NOISE = np.random.default_rng(0).normal(size=(3, 760))
IS_DAYTIME = (TIMES.hour >= 8) & (TIMES.hour < 20)
LOG = pd.DataFrame({"t": TIMES, "y": np.where(IS_DAYTIME, 150.0, 100.0) + NOISE[0], "u0": NOISE[1], "u1": NOISE[2]})
LOG["y"] += 3 * LOG["u0"].shift(fill_value=0)
OPTIONS = {"target": "y", "inputs": ["u0", "u1"], "time": "t"}


@pytest.fixture
def saved(tmp_path):
    Continuation(LOG[:720], **OPTIONS).agent.save(tmp_path / "agent")
    return tmp_path / "agent"


@pytest.mark.parametrize("rows", [range(725, 728), range(600, 728), range(720, 721)])
def test_new_rows_land_on_their_own_ticks_and_by_name(saved, rows):
    joined = simkit.forecast(LOG.loc[sorted({*range(720), *rows})], **OPTIONS)
    for options in ({}, {"inputs": ["u1", "u0"]}):
        pd.testing.assert_frame_equal(
            simkit.forecast(LOG.loc[rows, ["u1", "y", "u0", "t"]], agent=saved, **options), joined
        )


@pytest.mark.parametrize("step", ["30min", "2h"])
def test_another_step_is_refused(saved, step):
    with pytest.raises(simkit.InputError, match="step"):
        simkit.forecast(LOG[:20].assign(t=pd.date_range(TIMES[720], periods=20, freq=step)), agent=saved)


FOLLOW = [
    sys.executable,
    *shlex.split("-m simkit forecast log.csv --target y --time t --follow --save a --agent persistence"),
]


def lines(rows):
    return LOG.loc[rows].to_csv(index=False, header=False).splitlines(keepends=True)


def test_bad_rows_are_skipped_and_a_real_outage_is_not(caplog):
    continuation = Continuation(LOG[:600], **OPTIONS)
    first, second, third = lines([600, 601, 602])
    follower = Follower(continuation)
    bad = [second.replace("2024", year) for year in ("2025", "2023")]
    bad += [second[:20] + "ERR,1,1\n", second[:23] + "\n", "\0\0\n"]
    for line in [first, *bad, second, third, *lines(range(750, 754))]:
        list(follower.take(line))
    expected = simkit.forecast(LOG.loc[[*range(603), *range(750, 754)]], **OPTIONS)
    pd.testing.assert_frame_equal(pd.DataFrame(continuation.rows()), pd.DataFrame(expected))
    assert sum(record.message.startswith("Skipped") for record in caplog.records) == len(bad)


@pytest.mark.parametrize("form", ["offsets", "zone", "plain"])
def test_following_through_the_end_of_daylight_saving(form):
    times = pd.date_range("2024-10-25", "2024-10-28 22:00", freq="h", tz="Europe/Paris")
    log = pd.DataFrame(
        {"t": times.astype(str) if form == "offsets" else times.strftime("%F %T"), "y": 0.5 + np.arange(96)}
    )
    continuation = Continuation(log[:40], "y", time="t", **({"timezone": "Europe/Paris"} if form == "zone" else {}))
    follower = Follower(continuation)
    for line in io.StringIO(log[40:].to_csv(index=False)):
        list(follower.take(line))
    assert continuation.agent.tick == 95
    assert continuation.rows()[0]["time"].startswith("2024-10-28T23:00")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_loses_nothing_and_a_kill_little(tmp_path, ending):
    LOG[:100].to_csv(tmp_path / "log.csv", index=False)
    with subprocess.Popen(
        FOLLOW,
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        process.stdin.writelines(lines(range(100, 103)))
        process.stdin.flush()
        assert "2024-01-05T07:00" in [process.stdout.readline() for _ in range(5)][-1]
        polls = 600 if ending == signal.SIGKILL else 0  # a kill keeps only what the periodic save wrote
        for _ in range(polls):
            if simkit.load_agent(tmp_path / "a").tick == 102:
                break
            time.sleep(0.1)
        process.send_signal(ending)
        process.wait(60)
    assert simkit.load_agent(tmp_path / "a").tick == 102


def test_a_path_that_cannot_be_saved_to_is_refused_at_the_start(tmp_path):
    LOG.to_csv(tmp_path / "log.csv")
    done = command("forecast", "log.csv", "--target", "y", "--follow", "--save", "log.csv/agent", cwd=tmp_path)
    assert done.returncode == 2
    assert not done.stdout


def test_a_late_value_for_a_python_agent_is_delivered_or_refused():
    class Prompt:
        def observe(self, values):
            self.last = values["y"]

        def forecast(self, horizon):
            return self.last

    class Patient(Prompt):
        def observe(self, values, tick=None):
            self.last = values["y"]

    prompt, patient = (simkit.make_agent(kind) for kind in (Prompt, Patient))
    for agent in (prompt, patient):
        agent.observe({"y": np.nan})
    patient.observe({"y": 2.5}, tick=0)
    assert patient.forecast().mean == 2.5
    with pytest.raises(simkit.InputError, match="late values"):
        prompt.observe({"y": 2.5}, tick=0)


def test_a_signal_ends_it_although_nobody_reads(tmp_path):
    LOG[:100].to_csv(tmp_path / "log.csv", index=False)
    with subprocess.Popen([*FOLLOW, "--horizon", "200"], cwd=tmp_path, stdin=-1, stdout=-1, text=True) as process:
        process.stdin.writelines(lines(range(100, 400)))
        process.stdin.flush()
        process.stdout.readline()
        time.sleep(1)  # in which it fills the pipe
        process.terminate()
        assert process.wait(60) == 0
    assert 99 <= simkit.load_agent(tmp_path / "a").tick < 399
