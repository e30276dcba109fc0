"""An interruption, a lost worker, a full disk and a plant of the wrong kind each get one clear message."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import control
import psutil
import pytest
from support import SMALL

import simkit
from simkit.cli import commands
from simkit.cli.main import _explained
from simkit.studies.workers import Workers, mapped

ON_PROCESSES = """
import signal

from simkit.cli.main import main
from simkit.studies import workers

signal.signal(signal.SIGINT, signal.default_int_handler)  # tests that run in the background inherit a deaf one
workers.PROCESS_START = 0
main()
"""


@contextmanager
def starting_its_workers(folder):
    """A long `simkit run` in a process group of its own, and its first worker, which is still importing."""
    (folder / "long.yaml").write_text(json.dumps({**SMALL, "steps": 10**4, "replications": 10**5}))
    line = [sys.executable, "-c", ON_PROCESSES, "run", "long.yaml", "--workers", "2", "--out", "out"]
    with subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        try:
            workers = []
            while not workers:
                assert run.poll() is None, run.stderr.read()
                time.sleep(0.02)
                children = psutil.Process(run.pid).children()
                workers = [child for child in children if "LokyProcess" in " ".join(child.as_dict()["cmdline"] or ())]
            time.sleep(0.1)
            yield run, workers[0]
        finally:
            run.kill()


def messages_of(run):
    lines = run.communicate(timeout=60)[1].splitlines()
    return [line for line in lines if not line.startswith("Compiling") and not line.endswith("s left")]


def test_ctrl_c_while_workers_start_stops_the_run_with_one_line(tmp_path):
    with starting_its_workers(tmp_path) as (run, _):
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert messages_of(run) == ["Stopped. Run the same command with --resume to go on."]
        assert run.returncode == 130


@pytest.mark.slow
def test_a_killed_worker_ends_the_run_with_the_cure(tmp_path):
    with starting_its_workers(tmp_path) as (run, worker):
        worker.kill()
        (message,) = messages_of(run)
        assert message.startswith("A worker process died.")
        assert "--resume" in message
        assert run.returncode == 1


def test_a_worker_that_dies_under_any_tool_is_explained():
    def die_in_a_worker(parent):
        if os.getpid() != parent:
            os._exit(1)

    with pytest.raises(ChildProcessError, match="try fewer workers"):
        list(mapped(die_in_a_worker, [(os.getpid(),)] * 3, 3, Workers(2), few=0))


@pytest.mark.parametrize(("name", "can_resume"), [("audit", False), ("run", True)])
def test_a_full_disk_is_named_and_only_run_is_told_to_resume(monkeypatch, name, can_resume):
    def fill_the_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device", "out/loops.csv")

    monkeypatch.setattr(simkit, name, fill_the_disk)
    with pytest.raises(OSError) as raised:
        commands.app([name, "input"], standalone_mode=False)
    message = _explained(raised.value)
    assert message.startswith("The disk is full at out/loops.csv.")
    assert ("--resume" in message) == can_resume


def test_a_frequency_response_is_refused_as_a_plant():
    response = control.frd(control.tf(1, [1, 1]), [0.1, 1, 10])
    for environment in (response, {"type": "state_space", "system": response}):
        with pytest.raises(simkit.InputError, match="fit a transfer function"):
            simkit.run({**SMALL, "environment": environment})
    with pytest.raises(simkit.InputError, match="fit a transfer function"):
        simkit.make_agent("pid", plant=response)
    with pytest.raises(simkit.InputError, match="StateSpace or TransferFunction"):
        simkit.q_cover(response, 1)
