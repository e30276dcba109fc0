"""Cached properties can be shared by threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

from simkit.compiling.properties import cached_property


def test_two_threads_compute_one_property_at_once_and_get_the_same_value():
    both_are_inside = threading.Barrier(2, timeout=20)  # a lock would keep the second out, and break the barrier

    class Shared:
        @cached_property
        def value(self):
            both_are_inside.wait()
            return object()

    shared = Shared()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: shared.value, range(2))
    assert first is second
    assert shared.value is first
