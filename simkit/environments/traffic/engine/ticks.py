"""One tick of the engine: it takes the inputs, runs the events between the orders that are due, and takes readings."""

import numpy as np

from simkit.compiling.fields import Floats, unsigned
from simkit.compiling.kernels import implements, inlined, kernel, outlined
from simkit.core.config import limits
from simkit.environments.traffic.engine.events import advance, rebill, serve_next, unblock
from simkit.environments.traffic.engine.state import (
    ALL_SERVERS,
    ARRIVALS,
    BILLED,
    BILLED_TICKS,
    BUSY,
    DEPARTURES,
    FAIL,
    FAILED,
    IN_TIME,
    LATE,
    LOST,
    MEAN_QUEUE,
    NONE,
    OFFERED,
    PRESENT,
    QUEUE,
    QUEUE_TICKS,
    READING_COUNT,
    REROUTE,
    ROSTER,
    SPEED,
    VISITS,
    WAIT,
    WAITING,
    EngineState,
    Record,
    Table,
    Tallies,
)
from simkit.environments.traffic.engine.tallies import count_wait, judge_visit
from simkit.interfaces.ports import Point, f, h

SLOWEST = 1e-12  # speed; it keeps service times finite


@outlined
def _resize(engine: EngineState, place: int, wanted: int) -> None:
    """When a pool shrinks, servers that are booting are cancelled first, then idle ones leave, and then the first to
    finish. When it grows, those about to leave are kept before any is booted."""
    station = engine.stations[place]
    ring = engine.boots[place]
    tick = engine.progress[0].tick
    change = wanted - station.active - station.booting
    about_to_leave = max(station.busy - station.on_duty, 0)
    kept = min(max(change, 0), about_to_leave)
    change -= kept
    for ahead in range(station.boot_ticks, -1, -1):
        slot = (tick + ahead) % ring.size
        ordered = max(change, -ring[slot])
        ring[slot] += ordered
        station.booting += ordered
        change -= ordered
    ready = ring[tick % ring.size]
    ring[tick % ring.size] = 0
    station.booting -= ready
    station.active += kept + change + ready


@inlined
def _count_servers(engine: EngineState, station: Record) -> None:
    """A server that fails or goes off duty finishes its customer first."""
    station.on_duty = max(station.active + station.rostered, 0)
    station.working = station.on_duty - station.failed - station.stopped
    rebill(engine, station)


@outlined
def _serve_waiting(engine: EngineState, place: int) -> None:
    station = engine.stations[place]
    while station.waiting > 0 and station.busy < station.working:
        serve_next(engine, place)
    unblock(engine, place)


@inlined
def _use_idle_servers(engine: EngineState, place: int) -> None:
    station = engine.stations[unsigned(place)]
    is_wanted = (station.waiting > 0) | (station.first_blocked != NONE)
    if is_wanted & (station.busy < station.working):
        _serve_waiting(engine, place)


@inlined
def _take_parameters(station: Record, speed: float, failed: float) -> None:
    """At a speed of zero no service begins, since it would never end. NaN fails both tests, and reaches no calendar."""
    if speed > SLOWEST and failed < ALL_SERVERS:
        station.slowness = 1.0 / speed
        station.stopped = int(max(failed, 0.0))
    else:
        station.stopped = ALL_SERVERS


@inlined
def _open_station(engine: EngineState, place: int, inputs: Floats, parameters: Floats) -> None:
    station = engine.stations[unsigned(place)]
    station.arrivals = 0
    station.refused = 0
    station.departures = 0
    station.in_time = 0
    station.late = 0
    station.lost = 0
    station.started = 0
    station.waited = 0.0
    station.busy_time = station.busy * engine.dt
    station.queue_time = station.waiting * engine.dt
    station.billed_time = station.billed * engine.dt
    _take_parameters(station, parameters[unsigned(2 * place + SPEED)], parameters[unsigned(2 * place + FAILED)])
    if station.admit_input != NONE:
        station.admit = inputs[station.admit_input]
    if station.servers_input != NONE:
        wanted = int(min(max(inputs[station.servers_input], 0.0), limits.SERVERS))
        if wanted != station.active or station.booting > 0:
            _resize(engine, place, wanted)
    _count_servers(engine, station)


@inlined
def _steer_edges(engine: EngineState, step: Record, inputs: Floats) -> None:
    """The edges that have inputs share their configured chance in proportion to them, unless all are zero."""
    shared = 0.0
    weights = 0.0
    for number in range(step.first_edge, step.end_edge):
        edge = engine.edges[number]
        if edge.input != NONE:
            shared += edge.chance
            weights += inputs[edge.input]
    threshold = 0.0
    for number in range(step.first_edge, step.end_edge):
        edge = engine.edges[number]
        if edge.input != NONE and weights > 0.0:
            threshold += shared * inputs[edge.input] / weights
        else:
            threshold += edge.chance
        edge.threshold = threshold


@inlined
def _carry_out(engine: EngineState, order: Record) -> None:
    if order.kind == REROUTE:
        engine.edges[order.place].step = order.amount
        return
    station = engine.stations[order.place]
    if order.kind == FAIL:
        station.failed += order.amount
    elif order.kind == ROSTER:
        station.rostered += order.amount
    else:
        station.severed += order.amount
    _count_servers(engine, station)


@inlined
def _next_order_time(engine: EngineState) -> float:
    number = engine.progress[0].next_order
    return float(engine.orders[number].time) if number < engine.orders.size else np.inf


@outlined
def _carry_out_orders(engine: EngineState) -> None:
    """All that are due, before any server starts work: one shift may end as the next begins."""
    progress = engine.progress[0]
    first = progress.next_order
    while _next_order_time(engine) <= progress.now:
        _carry_out(engine, engine.orders[progress.next_order])
        progress.next_order += 1
    for number in range(first, progress.next_order):
        if engine.orders[number].kind != REROUTE:
            _use_idle_servers(engine, engine.orders[number].place)


@outlined
def _longest_wait(engine: EngineState, place: int) -> float:
    wait = 0.0
    for priority in range(engine.lines.shape[1]):
        first = engine.lines[place, priority].first
        if first != NONE:
            wait = max(wait, engine.progress[0].now - engine.customers[first].joined)
    return wait


@inlined
def _read_station(engine: EngineState, place: int) -> None:
    station = engine.stations[unsigned(place)]
    readings = engine.readings[unsigned(place)]
    readings[ARRIVALS] = station.arrivals
    readings[QUEUE] = station.waiting
    readings[BUSY] = max(station.busy_time, 0.0) / engine.dt
    readings[DEPARTURES] = station.departures
    readings[IN_TIME] = station.in_time
    readings[LATE] = station.late
    readings[WAIT] = station.waited / station.started if station.started > 0 else _longest_wait(engine, place)
    readings[LOST] = station.lost
    readings[PRESENT] = station.waiting + station.busy
    readings[BILLED] = station.billed_time / engine.dt + station.booting if engine.progress[0].is_open else 0.0
    readings[MEAN_QUEUE] = max(station.queue_time, 0.0) / engine.dt
    readings[OFFERED] = station.arrivals + station.refused


@inlined
def _take_readings(engine: EngineState, row: int) -> None:
    progress = engine.progress[0]
    tallies = engine.tallies
    billed = 0.0
    for place in range(engine.stations.size):
        _read_station(engine, place)
        readings = engine.readings[unsigned(place)]
        billed += readings[BILLED]
        tallies.ticks[unsigned(progress.segment), QUEUE_TICKS] += readings[MEAN_QUEUE]
        if progress.segment > 0:
            for reading in range(READING_COUNT):
                tallies.stations[unsigned(place), reading] += readings[reading]
    tallies.ticks[unsigned(progress.segment), BILLED_TICKS] += billed
    engine.workload.billed[row] = billed

    output = NONE
    total = 0.0
    for number in range(engine.terms.size):
        term = engine.terms[number]
        total = total if term.output == output else 0.0
        total += engine.readings[unsigned(term.station), unsigned(term.reading)]
        output = term.output
        engine.outputs[unsigned(output)] = total


@outlined
def _serve_tick(engine: EngineState, inputs: Floats, parameters: Floats) -> None:
    progress = engine.progress[0]
    workload = engine.workload
    row = progress.tick - progress.first_tick
    progress.tick_end = (progress.tick + 1) * engine.dt
    progress.is_open = workload.is_open.size == 0 or workload.is_open[row]
    first_ticks = engine.tallies.first_ticks
    while progress.segment < first_ticks.size and first_ticks[progress.segment] <= progress.tick:
        progress.segment += 1

    for column in range(engine.drifting.size):
        engine.durations[engine.drifting[column]].mean_time = workload.means[row, column]
    for step in engine.steered_steps:
        _steer_edges(engine, engine.steps[step], inputs)
    for place in range(engine.stations.size):
        _open_station(engine, place, inputs, parameters)
    if _next_order_time(engine) <= progress.now:
        _carry_out_orders(engine)
    for place in range(engine.stations.size):
        _use_idle_servers(engine, place)
    while True:
        advance(engine, min(_next_order_time(engine), progress.tick_end))
        if progress.now == progress.tick_end:
            break
        _carry_out_orders(engine)
    _take_readings(engine, row)
    progress.tick += 1


@implements(f, EngineState)
def _drive(engine: EngineState, point: Point) -> None:
    _serve_tick(engine, point.values[point.at.inputs : point.at.one], point.parameters)


@implements(h, EngineState)
def _sample(engine: EngineState, point: Point) -> None:
    progress = engine.progress[0]
    for k in range(engine.outputs.size):
        point.values[unsigned(point.at.true + k)] = engine.outputs[k]
        point.values[unsigned(point.at.measured + k)] = engine.outputs[k]
    if not progress.is_open:
        for k in engine.unknown_when_closed:
            point.values[point.at.measured + k] = np.nan
    if progress.tick == 0:
        for k in engine.unknown_at_first:
            point.values[point.at.measured + k] = np.nan
    if progress.has_overflowed:
        point.values[point.at.true] = np.inf  # which stops the loop


@kernel
def follow_plan(engine: EngineState, plan: Floats, parameters: Floats, outputs: Floats) -> None:
    """Serve a tick for each row of inputs, and write the outputs that it leaves."""
    for row in range(len(plan)):
        _serve_tick(engine, plan[row], parameters)
        for k in range(engine.outputs.size):
            outputs[row, k] = engine.outputs[k]


@kernel
def count_those_waiting(tallies: Tallies, customers: Table, stations: Table, now: float) -> None:
    """At the end of a run they count with their wait so far, so that an overloaded station cannot hide them."""
    for number in range(customers.size):
        customer = customers[number]
        if customer.state == WAITING:
            wait = now - customer.joined
            count_wait(tallies, customer, wait)
            if wait > stations[customer.station].within:
                judge_visit(tallies, customer, False)
            else:
                tallies.visits[customer.joined_segment, VISITS] += 1.0
