"""Drawing a page's figures on two cores. Matplotlib holds the interpreter's lock, so that takes a second process.

Only a fork starts quickly enough to gain anything, and a library may not fork its caller's process. So the command line
asks for this, with `allow_forking`, and Python calls draw one figure after another.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, TypeVar

MOST_SHARED = 256  # items, since each is named by one byte

_Item = TypeVar("_Item")
_may_fork = False


def allow_forking() -> None:
    """Let `share_out` fork, if this is Linux and there is a second core."""
    global _may_fork
    _may_fork = sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1


def share_out(work: Callable[[_Item], None], items: Sequence[_Item]) -> None:
    """Do some work on every item. The work must leave its results in files, and be safe to do twice.

    Each process takes the next item that is free. If the second fails, this one does its items again, so that an error
    is raised here, just as it would be without a fork.
    """
    finished = _work_in_pair(work, items) if _may_fork and 1 < len(items) <= MOST_SHARED else set()
    for position, item in enumerate(items):
        if position not in finished:
            work(item)


def _taken_from(queue: BinaryIO) -> Iterator[int]:
    while position := queue.read(1):
        yield position[0]


def _work_in_pair(work: Callable[[_Item], None], items: Sequence[_Item]) -> set[int]:
    """Return the positions of the items that are finished."""
    reading_end, writing_end = os.pipe()
    os.write(writing_end, bytes(range(len(items))))
    os.close(writing_end)
    with os.fdopen(reading_end, "rb", buffering=0) as queue:
        try:
            child = os.fork()
        except OSError:  # no memory or no processes are left
            return set()
        if child == 0:
            status = 1
            try:
                for position in _taken_from(queue):
                    work(items[position])
                status = 0
            finally:
                os._exit(status)  # the parent's clean-up and buffered output are not this process's to run
        finished = set()
        try:
            for position in _taken_from(queue):
                work(items[position])
                finished.add(position)
            _, status = os.waitpid(child, 0)
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
    return set(range(len(items))) if status == 0 else finished
