"""The times at which something will happen to customers, in a tournament tree.

Each event has a leaf, and each node holds the earlier of its two children. A change takes one walk to the root, with no
branch to mispredict, which makes it quicker than a binary heap. An event can also be cancelled.
"""

import numpy as np

from simkit.compiling.fields import counter, unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.environments.traffic.engine.state import NONE, Calendar

ROOT = 1


def new_calendar() -> Calendar:
    """With one leaf, which is also the root."""
    return Calendar(times=np.full(2, np.inf), customers=np.full(2, NONE), leaves=counter(1), vacant=counter())


def enlarged(calendar: Calendar, events: int) -> Calendar:
    """With the memory to grow to so many events."""
    nodes = 2 << (events - 1).bit_length()
    used = 2 * calendar.leaves[0]
    times = np.empty(nodes)
    times[:used] = calendar.times[:used]
    customers = np.empty(nodes, np.int64)
    customers[:used] = calendar.customers[:used]
    return calendar._replace(times=times, customers=customers)


@outlined
def _double_leaves(calendar: Calendar) -> None:
    times = calendar.times
    customers = calendar.customers
    before = calendar.leaves[0]
    leaves = 2 * before
    for leaf in range(before):
        times[leaves + leaf] = times[before + leaf]
        customers[leaves + leaf] = customers[before + leaf]
    for leaf in range(before, leaves):
        times[leaves + leaf] = np.inf
        customers[leaves + leaf] = leaf + 1 if leaf + 1 < leaves else NONE
    for node in range(leaves - 1, 0, -1):
        child = 2 * node + 1 if times[2 * node + 1] < times[2 * node] else 2 * node
        times[node] = times[child]
        customers[node] = customers[child]
    calendar.leaves[0] = leaves
    calendar.vacant[0] = before


@inlined
def _set_leaf(calendar: Calendar, leaf: int, time: float, customer: int) -> None:
    node = calendar.leaves[0] + leaf
    calendar.times[unsigned(node)] = time
    calendar.customers[unsigned(node)] = customer
    winner = node  # were it the customer that is chosen, the compiler would branch
    while node > ROOT:
        sibling = node ^ 1
        rival = calendar.times[unsigned(sibling)]
        winner = sibling if rival < time else winner
        time = rival if rival < time else time
        node >>= 1
        calendar.times[unsigned(node)] = time
        calendar.customers[unsigned(node)] = calendar.customers[unsigned(winner)]


@inlined
def earliest(calendar: Calendar) -> float:
    return float(calendar.times[ROOT])


@inlined
def first_due(calendar: Calendar) -> int:
    return int(calendar.customers[ROOT])


@inlined
def book(calendar: Calendar, customer: int, time: float) -> int:
    """Add an event, and return its leaf."""
    if calendar.vacant[0] == NONE:
        _double_leaves(calendar)
    leaf = calendar.vacant[0]
    calendar.vacant[0] = calendar.customers[unsigned(calendar.leaves[0] + leaf)]
    _set_leaf(calendar, leaf, time, customer)
    return int(leaf)


@inlined
def cancel(calendar: Calendar, leaf: int) -> None:
    _set_leaf(calendar, leaf, np.inf, calendar.vacant[0])
    calendar.vacant[0] = leaf
