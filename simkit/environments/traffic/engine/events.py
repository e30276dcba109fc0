"""What happens to customers: they arrive, wait, are served, move on, give up and try again.

A customer is known by the number of their record. At one moment, services end first, then timers ring, and arrivals
come last.
"""

import numpy as np

from simkit.compiling.fields import unsigned
from simkit.compiling.kernels import inlined, outlined
from simkit.environments.traffic.engine.calendar import book, cancel, earliest, first_due
from simkit.environments.traffic.engine.state import (
    ABANDONED,
    ATTEMPT,
    BLOCKED,
    DROPPED,
    ENTERED,
    FREE,
    GAVE_UP,
    GONE,
    IN_SERVICE,
    LOST_TO_FAILURE,
    NONE,
    REFUSED,
    RETRIES,
    RETRYING,
    TURNED_AWAY,
    UNWANTED,
    WAITING,
    EngineState,
    Record,
)
from simkit.environments.traffic.engine.tallies import count_completion, count_wait, judge_visit
from simkit.environments.traffic.engine.variates import (
    FOR_ADMISSION,
    FOR_CLASS,
    FOR_DELAY,
    FOR_PATIENCE,
    FOR_RETRY,
    FOR_ROUTE,
    FOR_SERVICE,
    draw,
    random_bits,
    split_mix,
    uniform,
)

# Records.


@inlined
def _new_record(engine: EngineState) -> int:
    """Returns NONE, and fails the run, if there is no room for another customer."""
    progress = engine.progress[0]
    number = progress.free_record
    if number != NONE:
        progress.free_record = engine.customers[unsigned(number)].following
    elif progress.used_records < engine.customers.size:
        number = progress.used_records
        progress.used_records += 1
    else:
        progress.has_overflowed = True
    return int(number)


@inlined
def _free_record(engine: EngineState, number: int) -> None:
    customer = engine.customers[unsigned(number)]
    customer.state = FREE
    customer.following = engine.progress[0].free_record
    engine.progress[0].free_record = number


@inlined
def _bits(customer: Record, purpose: int) -> np.uint64:
    return random_bits(customer.key, customer.visit, purpose)


@inlined
def _time_left(engine: EngineState) -> float:
    return float(engine.progress[0].tick_end - engine.progress[0].now)


@inlined
def _station_ahead(engine: EngineState, customer: Record) -> int:
    return int(engine.steps[unsigned(customer.step)].station)


# Servers.


@inlined
def rebill(engine: EngineState, station: Record) -> None:
    """A server that is no longer on duty is billed until it has finished its customer."""
    billed = max(station.on_duty, station.busy)
    station.billed_time += (billed - station.billed) * _time_left(engine)
    station.billed = billed


@inlined
def _start_service(engine: EngineState, station: Record, number: int, wait: float) -> None:
    customer = engine.customers[unsigned(number)]
    service = engine.durations[unsigned(engine.steps[unsigned(customer.step)].service)]
    length = station.slowness * draw(service, _bits(customer, FOR_SERVICE))
    customer.leaf = book(engine.services, number, engine.progress[0].now + length)
    station.busy += 1
    station.busy_time += _time_left(engine)
    station.started += 1
    station.waited += wait
    if customer.state == UNWANTED:
        return
    customer.state = IN_SERVICE
    station.in_time += 1 if wait <= station.within else 0
    station.late += 0 if wait <= station.within else 1
    judge_visit(engine.tallies, customer, wait <= station.within)
    count_wait(engine.tallies, customer, wait)


@inlined
def _clear_front(engine: EngineState, line: Record) -> None:
    """One who gave up stays in the line, uncounted, until they reach its front."""
    while line.first != NONE and engine.customers[unsigned(line.first)].state == GONE:
        gone = line.first
        line.first = engine.customers[unsigned(gone)].following
        _free_record(engine, gone)


@inlined
def serve_next(engine: EngineState, place: int) -> None:
    """Give an idle server the first customer of the highest priority."""
    station = engine.stations[unsigned(place)]
    priority = 0
    while engine.lines[unsigned(place), unsigned(priority)].first == NONE:
        priority += 1
    line = engine.lines[unsigned(place), unsigned(priority)]
    number = line.first
    customer = engine.customers[unsigned(number)]
    line.first = customer.following
    station.waiting -= 1
    station.queue_time -= _time_left(engine)
    if station.has_patience:
        _clear_front(engine, line)
        if customer.state == WAITING and engine.steps[customer.step].patience != NONE:
            cancel(engine.timers, customer.leaf)
    _start_service(engine, station, number, engine.progress[0].now - customer.joined)


@inlined
def _release_server(engine: EngineState, place: int) -> None:
    station = engine.stations[unsigned(place)]
    station.busy -= 1
    station.busy_time -= _time_left(engine)
    station.departures += 1
    if station.billed > station.on_duty:
        rebill(engine, station)
    if station.waiting > 0 and station.busy < station.working:
        serve_next(engine, place)


# Joining and leaving.


@inlined
def _is_full(station: Record) -> bool:
    return bool(station.waiting >= station.buffer and station.busy >= station.working)


@outlined
def _retry_or_leave(engine: EngineState, number: int, fate: int) -> None:
    """For a customer whose attempt has failed."""
    customer = engine.customers[number]
    retry = engine.retry
    retries = customer.visit // ATTEMPT
    if retries < retry.most and uniform(_bits(customer, FOR_RETRY)) < retry.chance:
        delay = draw(engine.durations[retry.delay], _bits(customer, FOR_DELAY)) * retry.backoff ** float(retries)
        customer.state = RETRYING
        customer.visit = (retries + 1) * ATTEMPT
        customer.leaf = book(engine.timers, number, engine.progress[0].now + delay)
    else:
        engine.tallies.journeys[customer.entered_segment, customer.group, fate] += 1.0
        _free_record(engine, number)


@outlined
def _turn_away(engine: EngineState, station: Record, number: int, fate: int) -> None:
    customer = engine.customers[number]
    customer.joined = engine.progress[0].now
    customer.joined_segment = engine.progress[0].segment
    station.lost += 1
    if fate == REFUSED:
        station.refused += 1  # and not late, since more servers would not undo a controller's choice
    else:
        station.late += 1
    judge_visit(engine.tallies, customer, False)
    engine.tallies.visits[customer.joined_segment, TURNED_AWAY] += 1.0
    _retry_or_leave(engine, number, fate)


@inlined
def _join(engine: EngineState, number: int, is_from_outside: bool) -> None:
    """Bring a customer to the station of their step."""
    customer = engine.customers[unsigned(number)]
    step = engine.steps[unsigned(customer.step)]
    station = engine.stations[unsigned(step.station)]
    now = engine.progress[0].now
    station.arrivals += 1
    if station.severed > 0:
        _turn_away(engine, station, number, LOST_TO_FAILURE)
        return
    if _is_full(station) and (is_from_outside or not station.blocks):
        _turn_away(engine, station, number, DROPPED)
        return
    customer.state = WAITING
    customer.station = step.station
    customer.joined = now
    customer.joined_segment = engine.progress[0].segment
    if station.busy < station.working:
        _start_service(engine, station, number, 0.0)
        return

    line = engine.lines[unsigned(step.station), unsigned(step.priority)]
    customer.following = NONE
    if line.first == NONE:
        line.first = number
    else:
        engine.customers[unsigned(line.last)].following = number
    line.last = number
    station.waiting += 1
    station.queue_time += _time_left(engine)
    if step.patience != NONE:
        patience = draw(engine.durations[step.patience], _bits(customer, FOR_PATIENCE))
        customer.leaf = book(engine.timers, number, now + patience)


@inlined
def _choose_edge(engine: EngineState, first: int, end: int, bits: np.uint64) -> int:
    """Returns NONE with the chance that the edges leave over."""
    chance = uniform(bits)
    for edge in range(first, end):
        if chance < engine.edges[unsigned(edge)].threshold:
            return edge
    return NONE


@inlined
def _take_next_step(engine: EngineState, customer: Record) -> None:
    """Their step becomes NONE if they leave the network."""
    step = engine.steps[unsigned(customer.step)]
    edge = NONE
    if step.end_edge > step.first_edge:
        edge = _choose_edge(engine, step.first_edge, step.end_edge, _bits(customer, FOR_ROUTE))
    customer.step = NONE if edge == NONE else engine.edges[unsigned(edge)].step
    customer.visit += 1


@inlined
def _pass_routers(engine: EngineState, customer: Record) -> None:
    while customer.step != NONE:
        station = engine.stations[unsigned(_station_ahead(engine, customer))]
        if not station.is_router:
            return
        station.arrivals += 1
        station.departures += 1
        _take_next_step(engine, customer)


@inlined
def _complete(engine: EngineState, number: int) -> None:
    progress = engine.progress[0]
    count_completion(engine.tallies, engine.customers[unsigned(number)], progress.now, progress.segment)
    _free_record(engine, number)


# Blocking.


@inlined
def _block(engine: EngineState, ahead: Record, number: int) -> None:
    customer = engine.customers[number]
    customer.state = BLOCKED
    customer.joined = engine.progress[0].now
    customer.following = NONE
    if ahead.first_blocked == NONE:
        ahead.first_blocked = number
    else:
        engine.customers[ahead.last_blocked].following = number
    ahead.last_blocked = number


@outlined
def unblock(engine: EngineState, first_place: int) -> None:
    """Let blocked customers into a station, the earliest first. Each frees a server, which may unblock others."""
    engine.pending[0] = first_place
    count = 1
    while count > 0:
        count -= 1
        station = engine.stations[engine.pending[count]]
        station.is_pending = False
        while station.first_blocked != NONE and not _is_full(station):
            number = station.first_blocked
            station.first_blocked = engine.customers[number].following
            upstream = int(engine.customers[number].station)
            _join(engine, number, False)
            _release_server(engine, upstream)
            if not engine.stations[upstream].is_pending:
                engine.stations[upstream].is_pending = True
                engine.pending[count] = upstream
                count += 1


# The three kinds of event. Each returns the customer who is now on their way to a step, or NONE.


@inlined
def _end_service(engine: EngineState, number: int) -> int:
    customer = engine.customers[unsigned(number)]
    place = int(customer.station)
    station = engine.stations[unsigned(place)]
    moving = NONE
    if customer.state == UNWANTED:
        _free_record(engine, number)
    elif station.severed > 0:
        station.lost += 1
        _retry_or_leave(engine, number, LOST_TO_FAILURE)
    else:
        _take_next_step(engine, customer)
        _pass_routers(engine, customer)
        moving = number
        if customer.step != NONE and _station_ahead(engine, customer) != place:
            ahead = engine.stations[unsigned(_station_ahead(engine, customer))]
            if ahead.blocks and _is_full(ahead):
                _block(engine, ahead, number)
                return NONE
    _release_server(engine, place)
    return moving


@inlined
def _attempt(engine: EngineState, number: int) -> int:
    customer = engine.customers[unsigned(number)]
    customer.step = customer.first_step
    station = engine.stations[unsigned(_station_ahead(engine, customer))]
    if station.admit < 1.0 and uniform(_bits(customer, FOR_ADMISSION)) >= station.admit:
        _turn_away(engine, station, number, REFUSED)
        return NONE
    _pass_routers(engine, customer)
    return number


@inlined
def _abandon(engine: EngineState, number: int) -> None:
    """Their record keeps its place in the line, so they go on in a new one."""
    customer = engine.customers[number]
    station = engine.stations[customer.station]
    station.late += 1
    station.lost += 1
    judge_visit(engine.tallies, customer, False)
    count_wait(engine.tallies, customer, engine.progress[0].now - customer.joined)
    engine.tallies.visits[customer.joined_segment, GAVE_UP] += 1.0
    successor = _new_record(engine)
    if successor != NONE:
        engine.customers[successor] = customer
        _retry_or_leave(engine, successor, ABANDONED)
    if station.serves_abandoned:
        customer.state = UNWANTED
        return
    customer.state = GONE
    station.waiting -= 1
    station.queue_time -= _time_left(engine)
    place = int(customer.station)
    _clear_front(engine, engine.lines[place, engine.steps[customer.step].priority])
    if station.first_blocked != NONE:
        unblock(engine, place)


@outlined
def _ring_timer(engine: EngineState) -> int:
    number = first_due(engine.timers)
    customer = engine.customers[number]
    cancel(engine.timers, customer.leaf)
    if customer.state == WAITING:
        _abandon(engine, number)
        return NONE
    engine.tallies.journeys[customer.entered_segment, customer.group, RETRIES] += 1.0
    return _attempt(engine, number)


@inlined
def _arrive(engine: EngineState) -> int:
    progress = engine.progress[0]
    sources = engine.workload.sources
    source = engine.sources[unsigned(sources[unsigned(progress.next_arrival)] if sources.size else 0)]
    progress.next_arrival += 1
    number = _new_record(engine)
    if number == NONE:
        return NONE
    customer = engine.customers[unsigned(number)]
    customer.key = split_mix(source.seed, source.count)
    source.count += 1
    customer.visit = 0
    edge = source.first_edge
    if source.end_edge > edge + 1:
        edge = _choose_edge(engine, edge, source.end_edge, _bits(customer, FOR_CLASS))
    customer.group = source.first_class + edge - source.first_edge
    customer.first_step = engine.edges[unsigned(edge)].step
    customer.entered = progress.now
    customer.entered_segment = progress.segment
    engine.tallies.journeys[unsigned(progress.segment), unsigned(customer.group), ENTERED] += 1.0
    return _attempt(engine, number)


@inlined
def advance(engine: EngineState, until: float) -> None:
    """Run every event before a time in the present tick."""
    progress = engine.progress[0]
    while True:
        service_end = earliest(engine.services)
        timer = earliest(engine.timers)
        now = min(service_end, timer, engine.workload.times[unsigned(progress.next_arrival)])
        if now >= until:
            break
        progress.now = now
        vacated = NONE
        if now == service_end:
            number = first_due(engine.services)
            cancel(engine.services, engine.customers[unsigned(number)].leaf)
            vacated = int(engine.customers[unsigned(number)].station)
            moving = _end_service(engine, number)
        elif now == timer:
            moving = _ring_timer(engine)
        else:
            moving = _arrive(engine)

        if moving != NONE:
            if engine.customers[unsigned(moving)].step == NONE:
                _complete(engine, moving)
            else:
                _join(engine, moving, vacated == NONE)
        if vacated != NONE and engine.stations[unsigned(vacated)].first_blocked != NONE:
            unblock(engine, vacated)
    progress.now = until
