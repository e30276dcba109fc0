"""A pool of servers that can be resized, serving customers who were drawn ahead.

Servers are counted, not named. When the pool shrinks, those still booting are cancelled first, then idle ones leave,
and then the first to finish. When it grows, those about to leave are kept before any is booted.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import COMPILED, Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.core.config import limits
from simkit.interfaces.ports import staff

WAITING, SERVED, ABANDONED, BLOCKED = range(4)
BILLED, QUEUED = range(2)  # a tick's time averages


class Heap(NamedTuple):
    """Times, the earliest first, each with a customer."""

    times: Floats
    owners: Ints
    size: Ints


class Customers(NamedTuple):
    arrival: Floats
    service: Floats
    patience: Floats
    wait: Floats
    fate: np.ndarray


class Servers(NamedTuple):
    busy: Heap  # of finishing times
    active: Ints  # (1,): how many may take a customer
    booting: Ints  # (boot ticks + 1,), a ring by the tick at which they are ready
    use: Floats  # (1,): the mean number busy in the last tick
    finished: Ints  # (1,)
    within: float  # the longest good wait
    outcomes: Ints  # of the last tick: how many were in time, and how many were not


def _new_heap(size: int) -> Heap:
    return Heap(np.empty(size + 1), np.empty(size + 1, np.int64), np.zeros(1, np.int64))


@inlined
def _earliest(heap: Heap) -> float:
    return heap.times[0] if heap.size[0] else np.inf


@inlined
def _push(heap: Heap, time: float, owner: int) -> None:
    place = heap.size[0]
    heap.size[0] += 1
    while place and heap.times[(place - 1) // 2] > time:
        parent = (place - 1) // 2
        heap.times[place], heap.owners[place], place = heap.times[parent], heap.owners[parent], parent
    heap.times[place], heap.owners[place] = time, owner


@inlined
def _pop(heap: Heap) -> int:
    heap.size[0] -= 1
    first, size, place = heap.owners[0], heap.size[0], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap.times[child + 1] < heap.times[child]
        if heap.times[child] >= heap.times[size]:
            break
        heap.times[place], heap.owners[place], place = heap.times[child], heap.owners[child], child
    heap.times[place], heap.owners[place] = heap.times[size], heap.owners[size]
    return first


@inlined
def _resize(servers: Servers, policy: Any, i: int, tick: int, waiting: int) -> int:
    """Ask the policy, and carry out its answer. Returns how many are booting."""
    ring, active, booting = servers.booting, servers.active[0], 0
    for count in ring:
        booting += count
    wanted = staff(policy[0], i, active + booting, servers.use[0], waiting, servers.outcomes[0], servers.outcomes[1])
    change, servers.outcomes[0], servers.outcomes[1] = min(max(wanted, 0), limits.SERVERS) - active - booting, 0, 0
    kept = min(max(change, 0), max(servers.busy.size[0] - active, 0))
    active, change = active + kept, change - kept
    for ahead in range(ring.size - 1, -1, -1):
        ordered = max(change, -ring[(tick + ahead) % ring.size])
        ring[(tick + ahead) % ring.size] += ordered
        booting, change = booting + ordered, change - ordered
    ready, ring[tick % ring.size] = ring[tick % ring.size], 0
    servers.active[0] = active + change + ready
    return booting - ready


@kernel
def _serve(
    servers: Servers,
    policy: Any,
    customers: Customers,
    carried: int,
    leaving: Heap,
    buffer: int,
    first: int,
    dt: float,
    averages: Floats,
) -> None:
    """The first `carried` customers are already waiting. At one moment, services end first, and arrivals come last."""
    arrival, busy, fate = customers.arrival, servers.busy, customers.fate
    head, arrived, waiting = 0, carried, carried
    for customer in range(carried):
        if customers.patience[customer] < np.inf:
            _push(leaving, arrival[customer] + customers.patience[customer], customer)
    for i in range(averages.shape[0]):
        now, end = (first + i) * dt, (first + i + 1) * dt
        booting, active = _resize(servers, policy, i, first + i, waiting), servers.active[0]
        used = billed = queued = 0.0
        while True:
            while waiting and busy.size[0] < active:
                if fate[head] == WAITING:
                    fate[head], customers.wait[head], waiting = SERVED, now - arrival[head], waiting - 1
                    _push(busy, now + customers.service[head], head)
                    servers.outcomes[int(customers.wait[head] > servers.within)] += 1
                head += 1
            coming = arrival[arrived] if arrived < arrival.size else np.inf
            moment = max(min(_earliest(busy), _earliest(leaving), coming, end), now)
            used, queued = used + busy.size[0] * (moment - now), queued + waiting * (moment - now)
            billed, now = billed + max(active, busy.size[0]) * (moment - now), moment
            if now == end and (i + 1 < averages.shape[0] or coming == np.inf):
                break
            if _earliest(busy) <= now:
                _pop(busy)
                servers.finished[0] += 1
            elif _earliest(leaving) <= now:
                customer = _pop(leaving)
                if fate[customer] == WAITING:
                    servers.outcomes[1] += 1
                    fate[customer], customers.wait[customer], waiting = (
                        ABANDONED,
                        customers.patience[customer],
                        waiting - 1,
                    )
            else:
                if waiting >= buffer and busy.size[0] >= active:
                    fate[arrived] = BLOCKED
                    servers.outcomes[1] += 1
                else:
                    waiting += 1
                    if customers.patience[arrived] < np.inf and busy.size[0] >= active:
                        _push(leaving, coming + customers.patience[arrived], arrived)
                arrived += 1
        servers.use[0], averages[i, BILLED], averages[i, QUEUED] = used / dt, billed / dt + booting, queued / dt


class Pool:
    def __init__(self, servers: int, boot_ticks: int, buffer: int | None, dt: float, within: float) -> None:
        self.buffer, self.dt = 2**62 if buffer is None else buffer, dt
        self.servers = Servers(
            _new_heap(limits.SERVERS),
            np.array([servers]),
            np.zeros(boot_ticks + 1, np.int64),
            np.full(1, np.nan),
            np.zeros(1, np.int64),
            float(within),
            np.zeros(2, np.int64),
        )
        self.waiting = np.empty((3, 0))

    def advance(self, policy: Parts, start: int, stop: int, fresh: Floats) -> tuple[Customers, Floats]:
        """Returns the customers, of whom some may still be waiting and will come again, and each tick's averages."""
        carried, drawn = self.waiting.shape[1], np.hstack([self.waiting, fresh])
        customers = Customers(*drawn, np.zeros(drawn.shape[1]), np.zeros(drawn.shape[1], np.int8))  # type: ignore[call-arg]
        averages = np.empty((stop - start, 2))
        _serve(
            self.servers,
            policy.table if COMPILED else policy,
            customers,
            carried,
            _new_heap(drawn.shape[1]),
            self.buffer,
            start,
            self.dt,
            averages,
        )
        self.waiting = np.ascontiguousarray(drawn[:, customers.fate == WAITING])
        if self.waiting.shape[1] > limits.WAITING:
            raise OverflowError(f"the queue passed {limits.WAITING:,} customers by tick {stop}")
        return customers, averages
