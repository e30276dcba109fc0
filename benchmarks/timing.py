"""Timing that a busy machine disturbs as little as possible."""

import time


def fastest(*jobs, repeats=5):
    """Each job's best time in seconds. They take turns, after one run each to warm the caches."""
    times_by_job = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for times, job in zip(times_by_job, jobs):
            began = time.perf_counter()
            job()
            times.append(time.perf_counter() - began)
    return [min(times[1:]) for times in times_by_job]


def spoken(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= size or unit == "ns":
            return f"{seconds / size:.3g} {unit}"


def row(work, peer, simkit_time, peer_time):
    """Return the cells of a comparison, whose last is simkit's speed over the peer's."""
    return work, spoken(simkit_time), peer, spoken(peer_time), f"{peer_time / simkit_time:.3g}×"
