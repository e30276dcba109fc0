"""Work that is shared with a forked process is all done, and its errors reach the caller."""

import functools
import os
import time

import pytest

import simkit
from simkit.studies import forking

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def allowed(monkeypatch):
    monkeypatch.setattr(forking, "_may_fork", True)


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


def test_each_item_is_done_once_and_both_processes_work(tmp_path):
    def work(item):
        (tmp_path / f"{item}-{os.getpid()}").touch()
        if item == 0:  # whoever has it cannot also take the last
            wait_for(tmp_path / "last")
        if item == 4:
            (tmp_path / "last").touch()
        return item**2

    assert forking.share_out(work, range(5)) == [0, 1, 4, 9, 16]
    done = [path.name.split("-") for path in tmp_path.glob("*-*")]
    assert sorted(item for item, _ in done) == list("01234")
    assert len({process for _, process in done}) == 2


def test_an_item_that_fails_in_the_second_process_raises_its_error_in_the_first(tmp_path):
    parent = os.getpid()

    def work(item):
        if os.getpid() != parent:
            (tmp_path / f"bad {item}").touch()
            (tmp_path / "failed").touch()
        wait_for(tmp_path / "failed")
        if (tmp_path / f"bad {item}").exists():
            raise KeyError(item)

    with pytest.raises(KeyError):
        forking.share_out(work, range(3))


def test_a_standby_process_does_the_task_that_it_is_sent(tmp_path):
    standby = forking.Standby((tmp_path / "ready").touch)
    standby.begin((tmp_path / "done").touch)
    assert standby.succeeds()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["done", "ready"]


@pytest.mark.parametrize("task", [functools.partial(divmod, 1, 0), lambda: None], ids=["raises", "cannot be pickled"])
def test_a_standby_process_reports_a_task_that_it_did_not_do(task):
    standby = forking.Standby(lambda: None)
    standby.begin(task)
    assert not standby.succeeds()


def test_a_report_from_the_standby_process_is_the_one_that_the_first_would_write(tmp_path, monkeypatch):
    outcomes = []
    succeeds = forking.Standby.succeeds
    monkeypatch.setattr(forking.Standby, "succeeds", lambda self: outcomes.append(succeeds(self)) or outcomes[-1])
    result = simkit.run("example:drifting_offset", tmp_path / "forked", replications=2)
    assert outcomes == [True]

    monkeypatch.setattr(forking, "_may_fork", False)
    result.save(tmp_path / "plain")
    assert (tmp_path / "forked/report.html").read_text() == (tmp_path / "plain/report.html").read_text()
