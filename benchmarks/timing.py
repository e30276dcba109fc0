"""Timing that a busy machine disturbs as little as possible."""

import time


def fastest(*jobs, repeats=5):
    """Each job's best time in seconds. They take turns, after one run each to warm the caches."""
    times = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for own, job in zip(times, jobs):
            began = time.perf_counter()
            job()
            own.append(time.perf_counter() - began)
    return [min(own[1:]) for own in times]


def spoken(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= size or unit == "ns":
            return f"{seconds / size:.3g} {unit}"


def row(work, peer, own, theirs):
    return work, spoken(own), peer, spoken(theirs), f"{theirs / own:.3g}×"
