"""A pool of servers that can be resized, serving customers who were drawn ahead.

Servers are counted, not named. When the pool shrinks, those still booting are cancelled first, then idle ones leave,
and then the first to finish. When it grows, those about to leave are kept before any is booted.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import implements, inlined, kernel
from simkit.core.config import limits
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places, Point, f, h

WAITING, SERVED, ABANDONED, BLOCKED = range(4)
BILLED, QUEUED = range(2)  # a tick's time averages
OUTPUTS = ("arrivals", "queue", "busy", "departures", "in_time", "late")
ARRIVALS, QUEUE, BUSY, DEPARTURES, IN_TIME, LATE = range(len(OUTPUTS))
PARAMETERS = {"speed": 1.0, "failed": 0.0}  # that a process may set
SPEED, FAILED = range(len(PARAMETERS))
SLOWEST = 1e-12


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


class PoolState(NamedTuple):
    dt: float
    buffer: int
    within: float  # the longest good wait
    busy: Heap  # of finishing times
    active: Ints  # (1,): how many may take a customer
    booting: Ints  # (boot ticks + 1,), a ring by the tick at which they are ready
    finished: Ints  # (1,)
    tick: Ints  # (1,): the next to be served
    outputs: Floats  # as the last tick left them
    is_open: Ints  # (1,): whether that tick had a count of arrivals
    # The rest is for the chunk in hand.
    first_tick: Ints
    open_ticks: Ints
    customers: Customers  # in order of arrival, led by those who were already waiting
    leaving: Heap  # when those who wait will give up
    head: Ints  # (1,): no earlier customer is waiting
    arrived: Ints  # (1,): how many of them have come
    averages: Floats  # (ticks, BILLED and QUEUED)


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
def _resize(pool: PoolState, wanted: int) -> int:
    """Carry out an order. Returns how many are booting."""
    ring = pool.booting
    tick = pool.tick[0]
    booting = 0
    for count in ring:
        booting += count
    change = wanted - pool.active[0] - booting
    about_to_leave = max(pool.busy.size[0] - pool.active[0], 0)
    kept = min(max(change, 0), about_to_leave)
    change -= kept
    for ahead in range(ring.size - 1, -1, -1):
        slot = (tick + ahead) % ring.size
        ordered = max(change, -ring[slot])
        ring[slot] += ordered
        booting += ordered
        change -= ordered
    ready = ring[tick % ring.size]
    ring[tick % ring.size] = 0
    pool.active[0] += kept + change + ready
    return booting - ready


@inlined
def _serve_tick(pool: PoolState, wanted: float, speed: float, failed: float) -> None:
    """At one moment, services end first, and arrivals come last."""
    customers = pool.customers
    busy = pool.busy
    leaving = pool.leaving
    row = pool.tick[0] - pool.first_tick[0]
    is_last_row = row + 1 == len(pool.averages)
    booting = _resize(pool, int(min(max(wanted, 0.0), limits.SERVERS)))
    active = pool.active[0]
    working = active - int(max(failed, 0.0))
    slowness = 1.0 / max(speed, SLOWEST)
    now = pool.tick[0] * pool.dt
    end = (pool.tick[0] + 1) * pool.dt
    head = pool.head[0]
    arrived = pool.arrived[0]
    waiting = int(pool.outputs[QUEUE])
    departures = in_time = late = 0
    used = billed = queued = 0.0
    while True:
        while waiting and busy.size[0] < working:
            if customers.fate[head] == WAITING:
                wait = now - customers.arrival[head]
                customers.fate[head] = SERVED
                customers.wait[head] = wait
                waiting -= 1
                _push(busy, now + customers.service[head] * slowness, head)
                if wait > pool.within:
                    late += 1
                else:
                    in_time += 1
            head += 1
        coming = customers.arrival[arrived] if arrived < customers.arrival.size else np.inf
        moment = max(min(_earliest(busy), _earliest(leaving), coming, end), now)
        used += busy.size[0] * (moment - now)
        queued += waiting * (moment - now)
        billed += max(active, busy.size[0]) * (moment - now)
        now = moment
        if now == end and (not is_last_row or coming == np.inf):  # rounding may put a chunk's last arrival at its end
            break
        if _earliest(busy) <= now:
            _pop(busy)
            departures += 1
        elif _earliest(leaving) <= now:
            customer = _pop(leaving)
            if customers.fate[customer] == WAITING:
                customers.fate[customer] = ABANDONED
                customers.wait[customer] = customers.patience[customer]
                waiting -= 1
                late += 1
        else:
            must_wait = busy.size[0] >= working
            if must_wait and waiting >= pool.buffer:
                customers.fate[arrived] = BLOCKED
                late += 1
            else:
                waiting += 1
                if must_wait and customers.patience[arrived] < np.inf:
                    _push(leaving, coming + customers.patience[arrived], arrived)
            arrived += 1

    pool.outputs[ARRIVALS] = arrived - pool.arrived[0]
    pool.outputs[QUEUE] = waiting
    pool.outputs[BUSY] = used / pool.dt
    pool.outputs[DEPARTURES] = departures
    pool.outputs[IN_TIME] = in_time
    pool.outputs[LATE] = late
    pool.is_open[0] = pool.open_ticks[row]
    pool.averages[row, BILLED] = billed / pool.dt + booting if pool.is_open[0] else 0.0
    pool.averages[row, QUEUED] = queued / pool.dt
    pool.finished[0] += departures
    pool.head[0] = head
    pool.arrived[0] = arrived
    pool.tick[0] += 1


@implements(f, PoolState)
def _drive(pool: PoolState, point: Point) -> None:
    _serve_tick(pool, point.values[point.at.inputs], point.parameters[SPEED], point.parameters[FAILED])


@implements(h, PoolState)
def _sample(pool: PoolState, point: Point) -> None:
    for k in range(pool.outputs.size):
        point.values[point.at.true + k] = pool.outputs[k]
        point.values[point.at.measured + k] = pool.outputs[k]
    if not pool.is_open[0]:
        point.values[point.at.measured + ARRIVALS] = np.nan
    if pool.tick[0] == 0:
        point.values[point.at.measured + BUSY] = np.nan


@kernel
def _await_abandonment(pool: PoolState) -> None:
    """For the customers who are carried into a chunk."""
    customers = pool.customers
    for customer in range(pool.arrived[0]):
        if customers.patience[customer] < np.inf:
            _push(pool.leaving, customers.arrival[customer] + customers.patience[customer], customer)


@kernel
def _follow_plan(pool: PoolState, plan: Floats) -> None:
    for servers in plan:
        _serve_tick(pool, servers, 1.0, 0.0)


def _new_customers(drawn: Floats) -> Customers:
    arrival, service, patience = drawn
    return Customers(arrival, service, patience, wait=np.zeros(arrival.size), fate=np.zeros(arrival.size, np.int8))


class Pool(Model):
    """A model whose one input is the number of servers. It keeps its own state, so no filter can call it."""

    def __init__(self, servers: int, boot_ticks: int, buffer: int | None, dt: float, within: float) -> None:
        state = PoolState(
            dt=float(dt),
            buffer=2**62 if buffer is None else buffer,
            within=float(within),
            busy=_new_heap(0),
            active=counter(servers),
            booting=np.zeros(boot_ticks + 1, np.int64),
            finished=counter(),
            tick=counter(),
            outputs=np.zeros(len(OUTPUTS)),
            is_open=counter(),
            first_tick=counter(),
            open_ticks=counter(),
            customers=_new_customers(np.empty((3, 0))),
            leaving=_new_heap(0),
            head=counter(),
            arrived=counter(),
            averages=np.empty((0, 2)),
        )
        places = Places.of(inputs=1, outputs=len(OUTPUTS))
        super().__init__(state, places, np.empty(0), np.array(list(PARAMETERS.values())))
        self.replace(busy=_new_heap(limits.SERVERS))  # not before, or it would be copied

    @property
    def waiting(self) -> Floats:
        """The arrival time, service time and patience of those who have come and still wait, (3, customers)."""
        customers = self.state.customers
        rows = np.flatnonzero(customers.fate[: self.state.arrived[0]] == WAITING)
        return np.stack([customers.arrival[rows], customers.service[rows], customers.patience[rows]])

    def load(self, fresh: Floats, is_open: np.ndarray) -> None:
        """Take the customers of the next ticks, as `waiting` gives them, and whether each tick is open."""
        waiting = self.waiting
        if waiting.shape[1] > limits.WAITING:
            raise OverflowError(f"the queue passed {limits.WAITING:,} customers by tick {self.state.tick[0]}")
        drawn = np.hstack([waiting, fresh])
        self.replace(
            open_ticks=is_open.astype(np.int64),
            customers=_new_customers(drawn),
            leaving=_new_heap(drawn.shape[1]),
            averages=np.empty((is_open.size, 2)),
        )
        self.state.first_tick[0] = self.state.tick[0]
        self.state.head[0] = 0
        self.state.arrived[0] = waiting.shape[1]
        self.call(_await_abandonment)

    def follow(self, plan: Floats, fresh: Floats) -> tuple[Customers, Floats]:
        """Serve the next ticks with so many servers in each. Returns their customers, and each tick's averages."""
        self.load(fresh, np.ones(plan.size, bool))
        self.call(_follow_plan, np.asarray(plan, dtype=float))
        return self.state.customers, self.state.averages
