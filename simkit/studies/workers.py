"""Replications on threads, processes or a Dask cluster. Where they run changes no number."""

import itertools
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from simkit.compiling.helper import compiling_ahead
from simkit.core.config.errors import InputError, argument
from simkit.studies.checkpoints import Checkpoints
from simkit.studies.forking import may_fork, share_out
from simkit.studies.records import Details, Outcome
from simkit.studies.study import Study

if TYPE_CHECKING:
    import distributed

CHUNKS = 64  # at least, so that workers finish together
CHUNK_STEPS = 5_000_000  # agent-steps at most, so that a break loses little
PROCESS_START = 10.0  # seconds of work below which threads win, although they share the interpreter
FEW_CALLS = 60  # that are quicker than starting processes
FOR_THE_REPORT = ("pandas", "jinja2", "matplotlib", "matplotlib.figure")  # slow to import

Progress = Callable[[int, int], None]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Workers:
    count: int | None = None  # by default, every core
    scheduler: "distributed.Client | str | None" = None  # a Dask client, or a scheduler's address
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.count is not None and (not isinstance(self.count, int | np.integer) or not 1 <= self.count <= 1024):
            raise InputError(f"{argument('workers')} is {self.count!r}; it must be a whole number from 1 to 1024.")


def run_chunk(study: Study, numbers: range) -> tuple[int, Outcome]:
    return numbers.start, Outcome.joined([study.replicate(number) for number in numbers])


def chunks_of(study: Study) -> list[range]:
    """All replications but the first. The cuts depend on the scenario alone, and so does the order of every sum."""
    size = int(
        np.clip(CHUNK_STEPS // (study.steps * len(study.names)), 1, np.clip(study.replications // CHUNKS, 1, 1000))
    )
    return [range(first, min(first + size, study.replications)) for first in range(1, study.replications, size)]


def replicate_all(study: Study, workers: Workers, details: Details | None, checkpoints: Checkpoints | None) -> Outcome:
    """Run every replication. The first runs here, alone: it compiles what the rest need, and leaves the details."""
    report = workers.progress or (lambda done, total: None)
    report(0, study.replications)
    parts_to_compile = study.parts if workers.count != 1 else []
    with compiling_ahead(parts_to_compile, FOR_THE_REPORT if checkpoints else ()):
        outcomes = {0: study.replicate(0, details)}  # by the number of their first replication
        chunks = chunks_of(study)

    if checkpoints:
        outcomes |= checkpoints.start(chunk.start for chunk in chunks)
    finished = sum(outcome.failed.shape[1] for outcome in outcomes.values())
    if finished > 1:
        logging.getLogger("simkit").info("Resuming after %d of %d replications.", finished, study.replications)

    pending = [chunk for chunk in chunks if chunk.start not in outcomes]
    run_chunks = _on_cluster if workers.scheduler else _locally
    try:
        for first, outcome in run_chunks(study, pending, workers):
            outcomes[first] = outcome
            finished += outcome.failed.shape[1]
            if checkpoints:
                checkpoints.add(first, outcome)
            report(finished, study.replications)
    except (KeyboardInterrupt, ChildProcessError):
        if checkpoints:
            with suppress(OSError):
                checkpoints.flush()
        raise
    return Outcome.joined([outcomes[first] for first in sorted(outcomes)])


def _end_with(parent: int) -> None:
    """Make a worker process end when the run that started it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold back Ctrl-C. Processes that start meanwhile never receive it, and leave it to the run to stop them."""
    if os.name != "posix":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # the first worker would start it, and that unblocks the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _in_processes(
    function: Callable[..., _Result], calls: Iterable[tuple[object, ...]], workers: Workers, **options: object
) -> Iterator[_Result]:
    """Yield the results of some calls from worker processes. The `options` are joblib's."""
    import joblib

    pool = joblib.Parallel(workers.count or -1, "loky", initializer=_end_with, initargs=(os.getpid(),), **options)
    try:
        with pool:
            with _interrupt_deferred():
                first_task = pool([joblib.delayed(os.getpid)()])  # it starts all the workers
            list(first_task)
            yield from pool(joblib.delayed(function)(*arguments) for arguments in calls)
    except BrokenExecutor as error:
        raise ChildProcessError(
            "A worker process died. It was killed, perhaps for want of memory, or native code crashed in it; "
            "try fewer workers."
        ) from error


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _locally(study: Study, chunks: list[range], workers: Workers) -> Iterator[tuple[int, Outcome]]:
    if workers.count == 1 or len(chunks) < 2:
        yield from (run_chunk(study, chunk) for chunk in chunks)
        return
    began = time.perf_counter()
    yield run_chunk(study, chunks[0])
    estimate = (time.perf_counter() - began) * (len(chunks) - 1)
    calls = ((study, chunk) for chunk in chunks[1:])
    if estimate > PROCESS_START / (1 if study.compiled else 3):
        yield from _in_processes(
            run_chunk, calls, workers, mmap_mode="c", return_as="generator_unordered", batch_size=1
        )
    elif study.compiled:
        with ThreadPoolExecutor(workers.count or _usable_cores()) as pool:
            yield from pool.map(run_chunk, itertools.repeat(study), chunks[1:])
    else:  # a user's own code may not be safe on threads
        yield from itertools.starmap(run_chunk, calls)


def _client(scheduler: "distributed.Client | str") -> "distributed.Client":
    try:
        import distributed
    except ImportError:
        raise InputError(
            f"{argument('scheduler')} needs Dask; install simkit-adaptive with its `dask` extra."
        ) from None
    try:
        return (
            distributed.Client(scheduler, timeout=10, set_as_default=False) if isinstance(scheduler, str) else scheduler
        )
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}; check the address.") from error


def mapped(
    function: Callable[..., _Result],
    calls: Iterable[tuple[object, ...]],
    count: int,
    workers: Workers,
    few: float = FEW_CALLS,
) -> Iterator[_Result]:
    """The results of `count` independent calls, in order. The first runs here, and compiles what the rest need.

    If they are `few`, no workers are started: they all run here, shared with a forked process where that is allowed.
    """
    calls = iter(calls)
    report = workers.progress or (lambda done, total: None)
    if count <= few and workers.count != 1 and not workers.scheduler and may_fork():
        yield from share_out(lambda arguments: function(*arguments), list(calls), lambda done: report(done, count))
        return
    yield from itertools.starmap(function, itertools.islice(calls, 1))
    client = _client(workers.scheduler) if workers.scheduler else None
    results: Iterable[_Result]
    if client:
        futures = [client.submit(function, *arguments, pure=False) for arguments in calls]
        results = (future.result() for future in futures)
    elif count > few and workers.count != 1:
        results = _in_processes(function, calls, workers, return_as="generator")
    else:
        results = itertools.starmap(function, calls)
    try:
        for done, result in enumerate(results, 2):
            report(done, count)
            yield result
    finally:
        if client and client is not workers.scheduler:
            client.close()


def _on_cluster(study: Study, chunks: list[range], workers: Workers) -> Iterator[tuple[int, Outcome]]:
    assert workers.scheduler
    client = _client(workers.scheduler)
    import cloudpickle
    import distributed

    futures: list[distributed.Future] = []
    try:
        # A task, not scattered data, so that the scheduler can send it again when a worker is lost.
        shared = client.submit(cloudpickle.loads, _by_value(study), pure=False)
        futures = client.map(run_chunk, [shared] * len(chunks), chunks, pure=False) if chunks else []
        for future in distributed.as_completed(futures, loop=client.loop):
            yield future.result()
            future.release()
    finally:
        client.cancel(futures)
        if client is not workers.scheduler:
            client.close()


def _by_value(study: Study) -> bytes:
    """The study, with the code of any agent or plant from a module that the workers may not have."""
    import cloudpickle

    owners = {getattr(source, "__module__", "") for source in study.scenario.python_sources()}
    modules = [sys.modules[name] for name in owners if name in sys.modules and name != "__main__"]
    modules = [
        module for module in modules if "site-packages" not in (getattr(module, "__file__", None) or "site-packages")
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(study)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
