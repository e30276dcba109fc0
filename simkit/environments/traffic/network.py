"""Packets on fixed routes over links with capacity, buffers and failures, as SimPy processes."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from pydantic import Field
from scipy.sparse import csgraph
from simpy.events import ProcessGenerator

from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.settings import Positive, Settings
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import Rate, Span, Time, seconds
from simkit.environments.traffic.arrivals import Arrivals, ArrivalSource
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Environment, Replication, Simulation, Simulator, Timing, Truth
from simkit.methods.tomography import ends_of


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
    """Failures, each `[from, until]`. Packets are dropped meanwhile, and are not rerouted."""
    fails_every: Span | None = None
    """The mean time between random failures."""
    repair: Span = "1min"
    """Their mean length."""


class Network(Environment):
    """Agents see how many packets entered and left at each node, and how many each link was offered, in each tick."""

    links: list[Wire] = Field(min_length=1, max_length=1000)
    """The topology."""
    flows: dict[str, Arrivals] = Field(min_length=1, max_length=limits.FLOWS)
    """The traffic of each, named `origin->destination`."""

    def open(self, timing: Timing) -> Simulator:
        return NetworkSimulator(self, timing)


class NetworkSimulator(Simulator):
    compiled, chunk_ticks = False, 64

    def __init__(self, settings: Network, timing: Timing) -> None:
        self.settings, self.steps = settings, timing.steps
        nodes = list(dict.fromkeys(node.strip().casefold() for wire in settings.links for node in wire.between))
        lengths = np.zeros((len(nodes), len(nodes)))
        self.wires: dict[tuple[int, int], Wire] = {}
        for i, wire in enumerate(settings.links):
            a, b = (nodes.index(node.strip().casefold()) for node in wire.between)
            if a == b or lengths[a, b] or not wire.capacity:
                raise InputError(
                    "must join two nodes that no other link joins, with a capacity above zero.", "links", i
                )
            lengths[a, b] = lengths[b, a] = wire.length
            self.wires[a, b] = self.wires[b, a] = wire
        before = csgraph.shortest_path(lengths, return_predecessors=True)[1]
        self.routes, packets = [], 0.0
        for name, arrivals in settings.flows.items():
            with under("flows", name):
                self.routes.append(_route(name, nodes, before))
                packets += arrivals.highest(timing.dt) * timing.steps
                if arrivals.log:
                    raise InputError("is not available in a network; give a `rate`.", "log")
        if packets > limits.PACKETS:
            raise InputError(
                f"can send {packets:.2g} packets in a run, and the limit is {limits.PACKETS:.0e}; send fewer.", "flows"
            )
        crossed = [[(-1, route[0]), *pairwise(route), (route[-1], -1)] for route in self.routes]
        self.counters = {hop: i for i, hop in enumerate(sorted({hop for hops in crossed for hop in hops}))}
        self.routing = np.array([[hop in hops for hops in crossed] for hop in self.counters], dtype=float)
        self.context = Context(tuple(settings.flows), time=TimeBase(timing.dt), nonnegative=True)

    def start(self, replication: Replication) -> "NetworkSimulation":
        return NetworkSimulation(self, replication)


def _route(name: str, nodes: list[str], before: np.ndarray) -> list[int]:
    if (ends := ends_of(name)) is None:
        raise InputError("must be named origin->destination.")
    for node in ends:
        if node not in nodes:
            raise InputError(f"names {node}, which no link touches; {suggest(node, nodes)}")
    origin, route = nodes.index(ends[0]), [nodes.index(ends[1])]
    while route[0] != origin:
        route.insert(0, int(before[origin, route[0]]))
        if route[0] < 0:
            raise InputError("has no route; add a link that joins its ends.")
    return route


class _Way:
    """One direction of a link: a process that sends the packets in its buffer, one at a time."""

    def __init__(self, run: "NetworkSimulation", wire: Wire, counter: int) -> None:
        self.run, self.wire, self.counter, self.failures = run, wire, counter, 0
        self.packets: deque[tuple[int, int]] = deque()  # each a flow and its hop; the first is being sent

    def offer(self, flow: int, hop: int) -> None:
        self.run.count(self.counter)
        if self.failures or len(self.packets) > self.wire.buffer:
            self.run.ledger["lost_to_failure" if self.failures else "dropped"] += 1
            return
        self.packets.append((flow, hop))
        if len(self.packets) == 1:
            self.run.clock.process(self._send())

    def _send(self) -> ProcessGenerator:
        while self.packets:
            yield self.run.clock.timeout(1 / self.wire.capacity)
            flow, hop = self.packets.popleft()
            if self.failures:
                self.run.ledger["lost_to_failure"] += 1
            else:
                self.run.forward(flow, hop + 1)


class NetworkSimulation(Simulation):
    def __init__(self, simulator: NetworkSimulator, replication: Replication) -> None:
        self.simulator, self.replication, self.dt, self.clock = (
            simulator,
            replication,
            simulator.context.dt,
            replication.clock,
        )
        self.ledger = Counter(dict.fromkeys(("sent", "delivered", "dropped", "lost_to_failure"), 0))
        self.ways = {
            hop: _Way(self, wire, simulator.counters[hop])
            for hop, wire in simulator.wires.items()
            if hop in simulator.counters
        }
        self.paths = [[self.ways[hop] for hop in pairwise(route)] for route in simulator.routes]
        self.sources = [
            ArrivalSource(arrivals, f"flow {name}", self.dt, replication)
            for name, arrivals in simulator.settings.flows.items()
        ]
        for wire in simulator.settings.links:
            for begin, end in wire.down:
                self.clock.process(
                    self._fail(wire, iter([(seconds(begin, self.dt), seconds(end, self.dt) - seconds(begin, self.dt))]))
                )
            if wire.fails_every:
                self.clock.process(self._fail(wire, self._random_failures(wire, seconds(wire.fails_every, self.dt))))

    def _random_failures(self, wire: Wire, every: float) -> Iterator[tuple[float, float]]:
        random = self.replication.streams(f"failures {wire.between}")
        while True:
            yield random.exponential(max(every, self.dt / 1000)), random.exponential(seconds(wire.repair, self.dt))

    def _fail(self, wire: Wire, spells: Iterator[tuple[float, float]]) -> ProcessGenerator:
        for spell in spells:
            for wait, change in zip(spell, (1, -1)):
                yield self.clock.timeout(max(wait, 0))
                self.replication.mark("link failure", int(self.clock.now / self.dt))
                for way in self.ways.values():
                    way.failures += change * (way.wire is wire)

    def count(self, counter: int) -> None:
        row = int(self.clock.now / self.dt) - self.first
        self.counts[min(max(row, 0), len(self.counts) - 1)][counter] += 1  # rounding can carry a time over an edge

    def forward(self, flow: int, hop: int) -> None:
        if hop < len(self.paths[flow]):
            self.paths[flow][hop].offer(flow, hop)
        else:
            self.count(self.simulator.counters[self.simulator.routes[flow][-1], -1])
            self.ledger["delivered"] += 1

    def _emit(self, flow: int, times: list[float]) -> ProcessGenerator:
        for time in times:
            yield self.clock.timeout(max(time - self.clock.now, 0))
            self.count(self.simulator.counters[-1, self.simulator.routes[flow][0]])
            self.ledger["sent"] += 1
            self.forward(flow, 0)

    def truth(self, start: int, stop: int) -> Truth:
        """`signals` are the true flows, which no agent is given."""
        self.first, self.counts = start, [[0] * len(self.simulator.counters) for _ in range(start, stop)]
        flows = np.empty((stop - start, len(self.sources)))
        for flow, source in enumerate(self.sources):
            expected, flows[:, flow] = source.counts(start, stop)
            self.clock.process(self._emit(flow, source.times(start, expected, flows[:, flow]).tolist()))
        self.clock.run(until=stop * self.dt)
        return {"signals": flows, "loads": np.array(self.counts, dtype=float)}

    def packets(self) -> dict[str, int]:
        """Where every packet is now."""
        return {**self.ledger, "in_flight": sum(len(way.packets) for way in self.ways.values())}
