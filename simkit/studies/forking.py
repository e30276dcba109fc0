"""A second core for short work in Python, which holds the interpreter's lock and so needs a second process.

Only a fork starts quickly enough to gain anything, and a library may not fork its caller's process. So the command line
asks for this, with `allow_forking`, and Python calls do one thing after another.

A forked process only saves time. Whatever it fails to do is done again by the first, which then raises the error.
"""

import atexit
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, TypeVar

MOST_SHARED = 256  # items, since each is named by one byte

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_may_fork = False


def allow_forking() -> None:
    """Let this module fork, if this is Linux and there is a second core."""
    global _may_fork
    _may_fork = sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1


def may_fork() -> bool:
    """Whether this module will use a second process."""
    return _may_fork


def _fork(task: Callable[[], None]) -> int | None:
    """Start a process that does the task and ends. Return its id, or None if no memory or no processes are left."""
    try:
        child = os.fork()
    except OSError:
        return None
    if child:
        return child
    status = 1
    try:
        task()
        status = 0
    finally:
        os._exit(status)  # the parent's clean-up and buffered output are not this process's to run


def _succeeds(child: int) -> bool:
    _, status = os.waitpid(child, 0)
    return status == 0


def share_out(
    work: Callable[[_Item], _Result], items: Sequence[_Item], on_progress: Callable[[int], None] = lambda done: None
) -> list[_Result]:
    """Return the result of some work on every item. Each of two processes takes the next item that is free.

    Parameters
    ----------
    work
        It must be safe to do twice, and change nothing in memory that the caller needs.
    items
        What it is called with.
    on_progress
        It is told now and then about how many items are done.
    """
    results = _work_in_pair(work, items, on_progress) if _may_fork and 1 < len(items) <= MOST_SHARED else {}
    for position, item in enumerate(items):
        if position not in results:
            results[position] = work(item)
            on_progress(len(results))
    return [results[position] for position in range(len(items))]


def _taken_from(queue: BinaryIO) -> Iterator[int]:
    while position := queue.read(1):
        yield position[0]


def _work_in_pair(
    work: Callable[[_Item], _Result], items: Sequence[_Item], on_progress: Callable[[int], None]
) -> dict[int, _Result]:
    """Return the results that the two processes reach, by the position of their items."""
    reading_end, writing_end = os.pipe()
    os.write(writing_end, bytes(range(len(items))))
    os.close(writing_end)
    parent = os.getpid()
    results = {}

    def work_as_child() -> None:
        for position in _taken_from(queue):
            if os.getppid() != parent:  # it was killed
                return
            results[position] = work(items[position])
        pickle.dump(results, handed_back)
        handed_back.flush()

    with os.fdopen(reading_end, "rb", buffering=0) as queue, tempfile.TemporaryFile() as handed_back:
        child = _fork(work_as_child)
        if child is None:
            return {}
        try:
            for position in _taken_from(queue):
                results[position] = work(items[position])
                on_progress(position + 1)
            has_succeeded = _succeeds(child)
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        if has_succeeded:
            handed_back.seek(0)
            results |= pickle.load(handed_back)  # from our own child, never from a user's file
    return results


class Standby:
    """A forked process that gets ready for one task, while this one finds out what the task is.

    Parameters
    ----------
    prepare
        What the process does at once, such as slow imports.
    """

    def __init__(self, prepare: Callable[[], None]) -> None:
        reading_end, writing_end = os.pipe()

        def serve() -> None:
            os.close(writing_end)  # so that the pipe ends if the parent does
            prepare()
            task = pickle.load(os.fdopen(reading_end, "rb"))  # from our own parent, never from a user's file
            task()

        self._child = _fork(serve)
        os.close(reading_end)
        self._tasks = os.fdopen(writing_end, "wb")
        if self._child:
            os.setpgid(self._child, self._child)  # so that `stop` also reaches any process that it forks
        atexit.register(self.stop)

    def begin(self, task: Callable[[], None]) -> None:
        """Hand over the task, which must leave its results in files and be safe to do twice."""
        with suppress(Exception), self._tasks:  # a task that cannot be sent counts as one that failed
            pickle.dump(task, self._tasks, pickle.HIGHEST_PROTOCOL)

    def succeeds(self) -> bool:
        """Wait for the process to end, and return whether it did its task."""
        has_succeeded = self._child is not None and _succeeds(self._child)
        self._child = None
        return has_succeeded

    def stop(self) -> None:
        """End the process, if it still runs."""
        if self._child:
            os.killpg(self._child, signal.SIGKILL)
            self.succeeds()
        self._tasks.close()
