"""The engine's data: tables of records, which compiled code reads by field.

A customer's way through a network is a walk over *steps*. A step names a station, and says how a customer is served
there and by which *edges* they go on. So each class of customer, and each path of a packet, has steps of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints

Record = Any  # a row of a table; NumPy has no type that names its fields
Table = np.ndarray
NONE = -1  # in place of the number of a row
ALL_SERVERS = 2**40  # that fail together


def record_type(**fields: type) -> np.dtype:
    """The dtype of a table whose rows have these fields as attributes, in compiled code and in Python alike.

    No field may have the name of an array's attribute, such as `mean` or `shape`, which would hide it in Python.
    """
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


STATION = record_type(
    is_router=bool,  # it has no servers, and passes customers on at once
    blocks=bool,  # when it is full, a customer from another station stays on their server there
    serves_abandoned=bool,  # the work of a customer who gives up stays in the queue
    has_patience=bool,  # some of its customers may give up
    is_pending=bool,  # it is on the stack of stations that may have room for a blocked customer
    buffer=int,
    within=float,  # the longest good wait
    boot_ticks=int,
    servers_input=int,
    admit_input=int,
    # Its servers are counted, not named.
    active=int,  # ordered, and ready
    booting=int,
    rostered=int,  # added by shifts
    failed=int,
    stopped=int,  # by a user's process
    severed=int,  # failures under way during which it loses every customer
    on_duty=int,
    working=int,  # how many may take a customer
    billed=int,
    slowness=float,
    admit=float,
    # Its customers.
    busy=int,
    waiting=int,
    first_blocked=int,  # of those who wait upstream for room here
    last_blocked=int,
    # Sums over the present tick. A time integral is complete up to the tick's end, should nothing else happen.
    arrivals=int,  # that were admitted
    refused=int,
    departures=int,
    in_time=int,
    late=int,
    lost=int,
    started=int,
    waited=float,
    busy_time=float,
    queue_time=float,
    billed_time=float,
)
STEP = record_type(
    station=int,
    priority=int,  # 0 is served first
    service=int,  # a row of the durations
    patience=int,
    first_edge=int,
    end_edge=int,
)
EDGE = record_type(
    step=int,
    chance=float,  # as it was configured
    input=int,  # that weighs it against the step's other edges that have one
    threshold=float,  # the present chance of this edge or an earlier one
)
SOURCE = record_type(
    seed=np.uint64,
    count=int,  # of its customers so far
    first_edge=int,  # each edge leads to the first step of a class
    end_edge=int,
    first_class=int,  # that of the first edge
)
LINE = record_type(first=int, last=int)  # of the customers who wait with one priority at one station
CUSTOMER = record_type(
    key=np.uint64,  # fixes all their random numbers
    entered=float,
    joined=float,  # their present queue
    visit=int,  # counts their steps and their attempts, so that each has random numbers of its own
    state=np.int32,
    step=np.int32,  # while they are blocked, the one that they wait for
    station=np.int32,
    following=np.int32,  # in their line, among the blocked, or among the free records
    leaf=np.int32,  # of their event, in either calendar
    first_step=np.int32,
    group=np.int32,  # their class
    entered_segment=np.int32,
    joined_segment=np.int32,
)
FREE, WAITING, IN_SERVICE, BLOCKED, RETRYING, GONE, UNWANTED = range(7)  # the last two stand for one who gave up
ATTEMPT = 2**32  # what a retry adds to `visit`

ORDER = record_type(time=float, kind=int, place=int, amount=int)
FAIL, ROSTER, SEVER, REROUTE = range(4)  # the first three add to a station's count; the last gives an edge a new step
DURATION = record_type(distribution=int, mean_time=float, shape_parameter=float, scale=float)
TERM = record_type(output=int, station=int, reading=int)  # an output is the sum of its terms
PROGRESS = record_type(
    tick=int,  # the next to be served
    first_tick=int,  # of the chunk in hand
    now=float,
    tick_end=float,
    segment=int,  # of the scored ticks, from 1; 0 is the warm-up
    next_arrival=int,
    next_order=int,
    used_records=int,  # no later record of a customer has ever been used
    free_record=int,
    is_open=bool,  # the last tick had a count of arrivals
    has_overflowed=bool,
)

# A station's readings at the end of a tick. Those from BILLED on are for the scores alone.
READINGS = ("arrivals", "queue", "busy", "departures", "in_time", "late", "wait", "lost", "present")
ARRIVALS, QUEUE, BUSY, DEPARTURES, IN_TIME, LATE, WAIT, LOST, PRESENT = range(9)
BILLED, MEAN_QUEUE, OFFERED = range(9, 12)
READING_COUNT = 12
PARAMETERS = {"speed": 1.0, "failed": 0.0}  # of each station, that a process may set
SPEED, FAILED = range(len(PARAMETERS))

# The columns of the tallies.
VISITS, JUDGED, ON_TIME, QUEUED, WAIT_SUM, GAVE_UP, TURNED_AWAY = range(7)
ENTERED, DONE, TIME_SUM, RETRIES, REFUSED, DROPPED, ABANDONED, LOST_TO_FAILURE = range(8)
BILLED_TICKS, QUEUE_TICKS, COMPLETIONS = range(3)
OCTAVE_BITS = 7  # a histogram has 128 even bins for each doubling of a time
BINS = 1 + (48 << OCTAVE_BITS)  # of a histogram of times; the first holds those that are negligible


class Calendar(NamedTuple):
    """A tree of events. The children of node k are 2k and 2k + 1."""

    times: Floats
    customers: Ints
    leaves: Ints  # (1,): a power of two
    vacant: Ints  # (1,): the first vacant leaf. Each holds the next in place of a customer


class Tallies(NamedTuple):
    """Running sums. A wait or a journey belongs to the segment in which it began, and row 0 is the warm-up."""

    first_ticks: Ints  # of the scored segments
    shortest: float  # a time that is negligible
    visits: Floats  # (segments, VISITS to TURNED_AWAY)
    journeys: Floats  # (segments, classes, ENTERED to LOST_TO_FAILURE)
    ticks: Floats  # (segments, BILLED_TICKS to COMPLETIONS)
    hours: Floats  # (hours, 2): the visits that were judged, and those on time. The last takes all that are later
    stations: Floats  # (stations, readings), summed over the scored ticks
    waits: Floats  # (stations, BINS)
    wait_sums: Floats  # (stations,), of the same waits
    times_in_system: Floats  # (BINS,), or empty if they are not wanted


class Retry(NamedTuple):
    most: int  # retries of one customer
    chance: float
    delay: int  # a row of the durations
    backoff: float


class Workload(NamedTuple):
    """What has been drawn for the chunk in hand."""

    times: Floats  # of the arrivals, in order, and then infinity
    sources: Ints  # of each; empty if there is only one source
    is_open: np.ndarray  # (ticks,); empty if every tick is
    means: Floats  # (ticks, drifting durations)
    billed: Floats  # (ticks,): the engine writes the servers that were billed


class EngineState(NamedTuple):
    dt: float
    stations: Table
    steps: Table
    edges: Table
    sources: Table
    durations: Table
    drifting: Ints  # the durations whose means change
    steered_steps: Ints  # those with an edge that has an input
    retry: Retry
    terms: Table
    unknown_when_closed: Ints  # outputs
    unknown_at_first: Ints
    progress: Table  # (1,)
    boots: Ints  # (stations, boot ticks + 1), a ring by the tick at which servers are ready
    lines: Table  # (stations, priorities)
    pending: Ints  # (stations,), a stack
    readings: Floats  # (stations, READING_COUNT)
    outputs: Floats
    tallies: Tallies
    customers: Table
    services: Calendar  # of their ends
    timers: Calendar  # of patience and retries
    orders: Table  # by time
    workload: Workload
