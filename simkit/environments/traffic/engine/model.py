"""The engine as Python holds it. Compiled code never allocates, so room is made here before each chunk."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.structs import Struct
from simkit.core.config import limits
from simkit.environments.traffic.engine import ticks
from simkit.environments.traffic.engine.calendar import enlarged, new_calendar
from simkit.environments.traffic.engine.layout import Layout, table_of
from simkit.environments.traffic.engine.state import (
    ARRIVALS,
    BLOCKED,
    BUSY,
    CUSTOMER,
    EDGE,
    LINE,
    NONE,
    ORDER,
    PARAMETERS,
    PROGRESS,
    READING_COUNT,
    STEP,
    UNWANTED,
    WAITING,
    EngineState,
    Table,
    Tallies,
    Workload,
)
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places

ALWAYS_OPEN = np.empty(0, bool)
NO_DRIFT = np.empty((0, 0))
ONE_SOURCE = np.empty(0, np.int64)


class Order(NamedTuple):
    """A change at an exact time, which need not be that of a tick."""

    time: float
    kind: int
    place: int
    amount: int


def _new_state(layout: Layout, dt: float, seeds: Sequence[int], tallies: Tallies) -> EngineState:
    tables = layout.tables
    count = tables.stations.size
    sources = tables.sources.copy()
    sources["seed"] = np.array(seeds, np.uint64)
    progress = np.zeros(1, PROGRESS)
    progress["free_record"] = NONE
    lines = np.empty((count, tables.steps["priority"].max() + 1), LINE)
    lines["first"] = NONE
    return EngineState(
        dt=float(dt),
        stations=tables.stations.copy(),
        steps=tables.steps,
        edges=tables.edges.copy(),
        sources=sources,
        durations=tables.durations.copy(),
        drifting=np.array(layout.drifting, np.int64),
        steered_steps=layout.steered_steps,
        retry=layout.retry,
        terms=tables.terms,
        unknown_when_closed=tables.terms["output"][tables.terms["reading"] == ARRIVALS],
        unknown_at_first=tables.terms["output"][tables.terms["reading"] == BUSY],
        progress=progress,
        boots=np.zeros((count, tables.stations["boot_ticks"].max() + 1), np.int64),
        lines=lines,
        pending=np.empty(count, np.int64),
        readings=np.zeros((count, READING_COUNT)),
        outputs=np.zeros(len(layout.outputs)),
        tallies=tallies,
        customers=np.empty(0, CUSTOMER),
        services=new_calendar(),
        timers=new_calendar(),
        orders=np.empty(0, ORDER),
        workload=Workload(np.empty(0), ONE_SOURCE, ALWAYS_OPEN, NO_DRIFT, billed=np.empty(0)),
    )


def _merged(times: Sequence[Floats]) -> tuple[Floats, Ints]:
    """The arrivals of all sources in order of time, and then infinity; and the source of each."""
    merged = np.concatenate([*times, [np.inf]])
    if len(times) == 1:
        return merged, ONE_SOURCE
    order = np.argsort(merged)
    sources = np.repeat(np.arange(len(times)), [of_source.size for of_source in times])
    return merged[order], sources[order[:-1]]


class Engine(Model):
    """One run of a network. It keeps its own state, so no filter can call it.

    Parameters
    ----------
    layout : Layout
        The network.
    dt : float
        The length of a tick, in seconds.
    seeds : sequence of int
        For each source, 64 bits that fix its customers.
    tallies : Tallies
        Where to add up what they meet.
    """

    state: EngineState
    _struct_type: ClassVar[Struct | None] = None

    def __init__(self, layout: Layout, dt: float, seeds: Sequence[int], tallies: Tallies) -> None:
        places = Places.of(inputs=len(layout.inputs), outputs=len(layout.outputs))
        parameters = np.array(list(PARAMETERS.values()) * len(layout.stations))
        super().__init__((), places, np.empty(0), parameters)
        self.state = _new_state(layout, dt, seeds, tallies)  # a block would copy it, and its histograms are large
        self.has_patience = bool(layout.tables.stations["has_patience"].any())

    def struct_type(self) -> Struct:
        """It is the same for every engine, and takes long to work out."""
        if Engine._struct_type is None:
            Engine._struct_type = super().struct_type()
        return Engine._struct_type

    @property
    def customers(self) -> Table:
        """The records that have been used. Some are free."""
        return self.state.customers[: self.state.progress[0].used_records]

    def load(
        self, count: int, times: Sequence[Floats], means: Floats = NO_DRIFT, is_open: np.ndarray = ALWAYS_OPEN
    ) -> None:
        """Prepare the next `count` ticks, in which each source's customers arrive at its `times`."""
        progress = self.state.progress[0]
        merged, sources = _merged(times)
        end = (progress.tick + count) * self.state.dt
        merged[merged.searchsorted(end) : -1] = np.nextafter(end, 0)  # rounding may put the last at the very end
        progress.first_tick = progress.tick
        progress.next_arrival = 0
        self._make_room(merged.size)
        self.replace(workload=Workload(merged, sources, is_open, means, billed=np.empty(count)))

    def _make_room(self, arrivals: int) -> None:
        """For the worst case, up to the limit. Memory that is never touched costs nothing."""
        state = self.state
        used = self.customers.size
        records_each = state.retry.most + 2 if self.has_patience else 1  # each that gives up leaves a record behind
        most = limits.WAITING + arrivals
        needed = min((used + arrivals) * records_each, most)
        if needed <= state.customers.size:
            return
        room = min(max(needed, 2 * state.customers.size), most)
        customers = np.empty(room, CUSTOMER)
        customers[:used] = self.customers
        timers = enlarged(state.timers, room) if self.has_patience or state.retry.most else state.timers
        self.replace(customers=customers, services=enlarged(state.services, room), timers=timers)

    def order(self, orders: Sequence[Order]) -> None:
        """Add to the orders that are yet to be carried out."""
        progress = self.state.progress[0]
        pending = [*self.state.orders[progress.next_order :].tolist(), *orders]
        pending.sort(key=lambda order: order[0])
        progress.next_order = 0
        self.replace(orders=np.array([tuple(order) for order in pending], ORDER))

    def add_path(self, visits: Sequence[tuple[int, int]], last_step: int) -> int:
        """Add a chain of steps, each a station and a service time, that leads to `last_step`. Returns its first."""
        first_step = self.state.steps.size
        steps = []
        edges = []
        for hop, (station, service) in enumerate(visits):
            edge = self.state.edges.size + hop
            following = first_step + hop + 1 if hop + 1 < len(visits) else last_step
            steps.append(
                {"station": station, "service": service, "patience": NONE, "first_edge": edge, "end_edge": edge + 1}
            )
            edges.append({"step": following, "chance": 1.0, "input": NONE, "threshold": 1.0})
        self.replace(
            steps=np.concatenate([self.state.steps, table_of(steps, STEP)], dtype=STEP),
            edges=np.concatenate([self.state.edges, table_of(edges, EDGE)], dtype=EDGE),
        )
        return first_step

    def follow(self, plan: Floats) -> Floats:
        """Serve the ticks that are loaded, with a row of inputs for each. Returns the outputs that each leaves."""
        outputs = np.empty((len(plan), self.state.outputs.size))
        self.call(ticks.follow_plan, np.ascontiguousarray(plan, dtype=float), self.parameters, outputs)
        return outputs

    def close_tallies(self) -> None:
        ticks.count_those_waiting(self.state.tallies, self.customers, self.state.stations, self.state.progress[0].now)

    def count_by_state(self) -> Ints:
        return np.bincount(self.customers["state"], minlength=UNWANTED + 1)

    def deadlocked(self) -> Ints:
        """The stations at which every server holds a customer who waits for room at another of them."""
        state = self.state
        blocked = self.customers[self.customers["state"] == BLOCKED]
        if not blocked.size:
            return np.empty(0, np.int64)
        stations = state.stations
        held = np.bincount(blocked["station"], minlength=stations.size)
        is_stuck = (held > 0) & (held >= stations["on_duty"] + stations["booting"]) & (held == stations["busy"])
        will_give_up = (self.customers["state"] == WAITING) & (state.steps["patience"][self.customers["step"]] != NONE)
        impatient = self.customers["station"][will_give_up]
        is_stuck[impatient] &= stations["serves_abandoned"][impatient]
        ahead = state.steps["station"][blocked["step"]]
        while True:
            may_move = blocked["station"][is_stuck[blocked["station"]] & ~is_stuck[ahead]]
            if not may_move.size:
                return np.flatnonzero(is_stuck)
            is_stuck[may_move] = False
