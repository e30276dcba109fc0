"""Work that is shared with a forked process is all done, and its errors reach the caller."""

import os
import time

import pytest

from simkit.reports import sharing

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    monkeypatch.setattr(sharing, "_may_fork", True)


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

    sharing.share_out(work, range(5))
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
        sharing.share_out(work, range(3))
