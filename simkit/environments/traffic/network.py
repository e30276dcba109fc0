"""Packets over links with capacity, buffers and failures: the engine's case in which each link is a station."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import simpy
from pydantic import Field
from simpy.events import ProcessGenerator

from simkit.core.config import limits
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Positive, Settings
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import Rate, Span, Time, seconds
from simkit.environments.plants.switching import Switching
from simkit.environments.traffic import network_scores
from simkit.environments.traffic.arrivals import Arrivals
from simkit.environments.traffic.controlled import ControlledNetwork, ControlledSimulation
from simkit.environments.traffic.engine.layout import Distribution, Edge
from simkit.environments.traffic.engine.model import Order
from simkit.environments.traffic.engine.state import (
    DONE,
    DROPPED,
    ENTERED,
    LOST_TO_FAILURE,
    NONE,
    READINGS,
    REROUTE,
    SEVER,
)
from simkit.environments.traffic.engine.tallies import new_tallies
from simkit.environments.traffic.engine.variates import CONSTANT
from simkit.environments.traffic.outages import Change, Spell, announce, known_spells, random_spells
from simkit.environments.traffic.running import Traffic, TrafficSimulation
from simkit.environments.traffic.topology import Hop, Path, Topology
from simkit.interfaces.context import Context
from simkit.interfaces.diagram import Diagram
from simkit.interfaces.environment import Environment, Replication, Simulation, Simulator, Timing, Truth
from simkit.interfaces.metrics import METRICS

OUTSIDE = -1  # the node before a packet's first, and after its last
ESTIMATED_TICKS = 64  # in a chunk, for flow estimators


class Wire(Settings):
    """A link, which carries packets both ways. Each way has its own capacity and buffer."""

    between: tuple[str, str]
    """Its two nodes."""
    capacity: Rate
    """Packets a second, or with a unit."""
    buffer: int = Field(100, ge=0, le=limits.WAITING)
    """Packets that may wait. Any more are dropped."""
    length: Positive = 1.0
    """Routes are the shortest by this."""
    down: list[tuple[Time, Time]] = []
    """Failures, each `[from, until]`. Packets that are sent over it meanwhile are lost."""
    fails_every: Span | None = None
    """The mean time between random failures."""
    repair: Span = "1min"
    """Their mean length."""

    needs = {"repair": "fails_every"}


class Network(Environment):
    """Flow estimators see how many packets entered and left at each node, and how many each link was offered, in each
    tick. A controller moves the share of each flow that is admitted, and its split over its `paths`."""

    links: list[Wire] = Field(min_length=1, max_length=1000)
    """The topology."""
    flows: dict[str, Arrivals] = Field(min_length=1, max_length=limits.FLOWS)
    """The traffic of each, named `origin->destination`."""
    paths: int = Field(1, ge=1, le=limits.PATHS)
    """How many of its shortest paths a controller can split each flow over. At first all of it takes the shortest."""
    reroute_after: Time | None = None
    """From a failure until new packets go round it, and from a repair until they go back. By default they never do."""
    switching: Switching | None = None
    """When the mode changes, for rates that have `modes`."""

    def open(self, timing: Timing) -> Simulator:
        return ControlledPackets(self, timing) if timing.closed else NetworkSimulator(self, timing)


class _Way(NamedTuple):
    """One direction of a link."""

    station: int
    service: int
    wire: Wire


class _Route(NamedTuple):
    """One of a flow's paths, as it is laid out."""

    path: Path
    edge: int  # from the flow's router
    first_step: int


class _Packets:
    """The layout of a packet network. Each flow enters at a router of its own, and leaves at its destination's."""

    def __init__(self, settings: Network, timing: Timing) -> None:
        self.settings = settings
        self.traffic = Traffic(timing, settings.switching)
        self.topology = Topology([wire.between for wire in settings.links])
        self.ways: dict[Hop, _Way] = {}
        self.exit_steps: dict[int, int] = {}
        self.routers: list[int] = []
        self.routes: list[list[_Route]] = []
        for number, wire in enumerate(settings.links):
            with under("links", number):
                self._add_link(wire)
        for name, arrivals in settings.flows.items():
            with under("flows", name):
                self._add_flow(name, arrivals)
        self.traffic.check_modes()
        packets = self.traffic.highest * timing.steps
        if packets > limits.PACKETS:
            raise InputError(
                f"can send {packets:.2g} packets in a run, and the limit is {limits.PACKETS:.0e}; send fewer.", "flows"
            )

    def label(self, kind: str, origin: int, destination: int) -> str:
        return f"{kind}_{self.topology.names[origin]}_{self.topology.names[destination]}"

    def _add_link(self, wire: Wire) -> None:
        if not wire.capacity:
            raise InputError("must have a capacity above zero.")
        self.topology.add_link(wire.between, wire.length)
        layout = self.traffic.layout
        service = layout.add_duration(Distribution(CONSTANT, 1 / wire.capacity))
        first, second = self.topology.links[-1]
        for hop in ((first, second), (second, first)):
            station = layout.add_station(self.label("link", *hop), servers=1, buffer=wire.buffer)
            self.ways[hop] = _Way(station, service, wire)

    def _add_flow(self, name: str, arrivals: Arrivals) -> None:
        if arrivals.log:
            raise InputError("is not available in a network; give a `rate`.", "log")
        layout = self.traffic.layout
        is_controlled = self.traffic.timing.closed
        origin, destination = self.topology.ends(name)
        paths = self.topology.paths(origin, destination, self.settings.paths if is_controlled else 1)
        if destination not in self.exit_steps:
            self.exit_steps[destination] = layout.add_step(layout.add_station(f"exit {destination}"))

        label = self.label("flow", origin, destination)
        admit_input = layout.add_input(f"{label}_admit", 1.0, 1.0) if is_controlled else NONE
        self.routers.append(layout.add_station(label, admit_input=admit_input))
        entry = layout.add_step(self.routers[-1])
        edges = []
        for number, path in enumerate(paths):
            share = 0.0 if number else 1.0
            path_label = self.label(f"path{number + 1}", origin, destination)
            split_input = layout.add_input(f"{label}_to_{path_label}", 1.0, share) if len(paths) > 1 else NONE
            edges.append(Edge(self._add_path(path), share, split_input))
        first_edge = len(layout.edges)
        layout.connect(entry, edges)
        self.routes.append([_Route(path, first_edge + k, edges[k].step) for k, path in enumerate(paths)])
        self.traffic.add_source(f"flow {name}", arrivals, [Edge(entry)])

    def ways_along(self, path: Path) -> list[_Way]:
        return [self.ways[hop] for hop in pairwise(path)]

    def _add_path(self, path: Path) -> int:
        """Returns its first step."""
        layout = self.traffic.layout
        following = self.exit_steps[path[-1]]
        for way in reversed(self.ways_along(path)):
            step = layout.add_step(way.station, way.service)
            layout.connect(step, [Edge(following)])
            following = step
        return following


class _LinkFailures:
    """The SimPy process that fails and repairs the links of one run, and reroutes the flows."""

    def __init__(self, packets: _Packets, simulation: TrafficSimulation) -> None:
        self.packets = packets
        self.engine = simulation.engine
        self.replication = simulation.replication
        self.dt = simulation.dt
        self.failures: Counter[int] = Counter()  # under way, by link
        self.first_steps = {route.path: route.first_step for routes in packets.routes for route in routes}
        self.detours: dict[int, Path] = {}  # by the edge that now leads to each
        self.spells: list[tuple[int, Iterable[Spell]]] = []
        for link, wire in enumerate(packets.settings.links):
            self.spells += [(link, spells) for spells in known_spells(wire.down, self.dt)]
            if wire.fails_every:
                random = self.replication.streams(f"failures {wire.between}")
                self.spells.append((link, random_spells(wire.fails_every, wire.repair, self.dt, random)))

    def process(self, clock: simpy.Environment, plant: object = None) -> ProcessGenerator:
        return announce(clock, self.dt, self.spells, self._give_orders)

    def _give_orders(self, changes: list[Change]) -> None:
        delay = self.packets.settings.reroute_after
        orders = []
        for time, link, sign in changes:
            self.replication.mark("link failure", int(time / self.dt))
            self.failures[link] += sign
            hop = self.packets.topology.links[link]
            orders += [Order(time, SEVER, self.packets.ways[way].station, sign) for way in (hop, hop[::-1])]
            if delay is not None:
                orders += self._reroute(time + seconds(delay, self.dt))
        self.engine.order(orders)

    def _reroute(self, time: float) -> list[Order]:
        """A path that crosses a failed link gives way to the shortest that does not, if there is one."""
        topology = self.packets.topology
        down = list(+self.failures)
        orders = []
        for routes in self.packets.routes:
            for route in routes:
                path = route.path
                if topology.crosses(path, down):
                    path = topology.shortest_path(path[0], path[-1], down) or path
                if path != self.detours.get(route.edge, route.path):
                    self.detours[route.edge] = path
                    orders.append(Order(time, REROUTE, route.edge, self._first_step(path)))
        return orders

    def _first_step(self, path: Path) -> int:
        if path not in self.first_steps:
            visits = [(way.station, way.service) for way in self.packets.ways_along(path)]
            self.first_steps[path] = self.engine.add_path(visits, self.packets.exit_steps[path[-1]])
        return self.first_steps[path]


# As flow estimators meet it.


class NetworkSimulator(Simulator):
    compiled = False  # the estimators are not

    def __init__(self, settings: Network, timing: Timing) -> None:
        self.steps = timing.steps
        self.packets = _Packets(settings, timing)
        paths = [routes[0].path for routes in self.packets.routes]
        crossed = [set(pairwise((OUTSIDE, *path, OUTSIDE))) for path in paths]
        counters = sorted(set().union(*crossed))
        self.routing = np.array([[hop in hops for hops in crossed] for hop in counters], dtype=float)
        for hop in counters:
            self.packets.traffic.layout.add_output(str(hop), self._counted_at(hop), "arrivals")
        self.chunk_ticks = min(ESTIMATED_TICKS, self.packets.traffic.chunk_ticks())
        self.context = Context(tuple(settings.flows), time=TimeBase(timing.dt), nonnegative=True)

    def _counted_at(self, hop: Hop) -> list[int]:
        """The stations whose arrivals a counter adds up."""
        packets = self.packets
        if hop[0] == OUTSIDE:
            return [router for router, routes in zip(packets.routers, packets.routes) if routes[0].path[0] == hop[1]]
        if hop[1] == OUTSIDE:
            return [packets.traffic.layout.steps[packets.exit_steps[hop[0]]]["station"]]
        return [packets.ways[hop].station]

    def start(self, replication: Replication) -> "NetworkSimulation":
        return NetworkSimulation(self.packets, replication)


class NetworkSimulation(TrafficSimulation):
    def __init__(self, packets: _Packets, replication: Replication) -> None:
        tallies = new_tallies(np.empty(0, np.int64), len(packets.traffic.layout.stations))
        super().__init__(packets.traffic, replication, tallies)
        replication.clock.process(_LinkFailures(packets, self).process(replication.clock))

    def truth(self, start: int, stop: int) -> Truth:
        """`signals` are the true flows, which no agent is given."""
        drawn = [source.counts(start, stop) for source in self.sources]
        self.load(start, stop, drawn)
        self.replication.clock.run(until=stop * self.dt)
        loads = self.engine.follow(np.empty((stop - start, 0)))
        if fault := self.fault():
            raise InputError(f"In the network, {fault}; give its links smaller buffers.")
        return {"signals": np.column_stack([counts for _, counts in drawn]), "loads": loads}

    def packets(self) -> dict[str, int]:
        """Where every packet is now."""
        journeys = self.tallies.journeys.sum(axis=(0, 1))
        stations = self.engine.state.stations
        return {
            "sent": int(journeys[ENTERED]),
            "delivered": int(journeys[DONE]),
            "dropped": int(journeys[DROPPED]),
            "lost_to_failure": int(journeys[LOST_TO_FAILURE]),
            "in_flight": int(stations["busy"].sum() + stations["waiting"].sum()),
        }


# As controllers meet it.


class ControlledPackets(ControlledNetwork):
    metrics = network_scores.JOURNEY_METRICS | {"mean_queue": METRICS["mean_queue"]} | network_scores.TIME_PERCENTILES
    windowed_metrics = (*network_scores.JOURNEY_METRICS, "mean_queue")
    headline_metrics = (*network_scores.JOURNEY_METRICS, "time_p99")

    def __init__(self, settings: Network, timing: Timing) -> None:
        self.steps = timing.steps
        self.packets = _Packets(settings, timing)
        self.traffic = self.packets.traffic
        layout = self.traffic.layout
        self.services: dict[str, float] = {}
        for way in self.packets.ways.values():
            self.services[layout.names[way.station]] = 1 / way.wire.capacity
            for reading in READINGS:
                layout.add_output(f"{layout.names[way.station]}_{reading}", [way.station], reading)
        for router, routes in zip(self.packets.routers, self.packets.routes):
            for reading in ("arrivals", "departures", "lost"):
                layout.add_output(f"{layout.names[router]}_{reading}", [router], reading)
            for number, route in enumerate(routes) if len(routes) > 1 else ():
                self._add_path_outputs(number, route.path)
        name, count = Counter(layout.names).most_common(1)[0]
        if count > 1:
            raise InputError(f"has two parts that would both be called {name}; rename a node, or merge two flows.")

        self.context = self.traffic.context(TimeBase(timing.dt, timed=True))
        used = {hop for routes in self.packets.routes for route in routes for hop in pairwise(route.path)}
        used_first = sorted(self.packets.ways, key=lambda hop: hop not in used)
        self.prepare(reported=[self.packets.ways[hop].station for hop in used_first])
        self.agent_defaults = self._agent_defaults()
        self.diagram = self._diagram()

    def _add_path_outputs(self, number: int, path: Path) -> None:
        """To a controller a path is one station: it has the queues of all its links, and serves as its slowest does."""
        layout = self.traffic.layout
        label = self.packets.label(f"path{number + 1}", path[0], path[-1])
        ways = self.packets.ways_along(path)
        slowest = min(ways, key=lambda way: way.wire.capacity)
        self.services[label] = 1 / slowest.wire.capacity
        for reading in ("queue", "present"):
            layout.add_output(f"{label}_{reading}", [way.station for way in ways], reading)
        for reading in ("arrivals", "busy", "departures"):
            layout.add_output(f"{label}_{reading}", [slowest.station], reading)

    def _agent_defaults(self) -> dict[str, object]:
        packets = self.packets
        names = self.traffic.layout.names
        return {
            "service": self.services,
            "wait": {names[way.station]: way.wire.buffer / way.wire.capacity / 2 for way in packets.ways.values()},
            "protects": {
                names[router]: [names[way.station] for way in packets.ways_along(routes[0].path)]
                for router, routes in zip(packets.routers, packets.routes)
            },
        }

    def _diagram(self) -> Diagram:
        nodes = self.packets.topology.names
        names = self.traffic.layout.names
        first_origin = self.packets.routes[0][0].path[0]
        return {
            "nodes": [{"name": name, "root": node == first_origin} for node, name in enumerate(nodes)],
            "edges": [
                {"from": nodes[first], "to": nodes[second], "station": names[way.station]}
                for (first, second), way in self.packets.ways.items()
            ],
        }

    def start(self, replication: Replication) -> Simulation:
        simulation = ControlledSimulation(self, replication)
        failures = _LinkFailures(self.packets, simulation)
        simulation.run_processes([failures.process] if failures.spells else [], prefixes=[])
        return simulation
