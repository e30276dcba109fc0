"""A network of queues: its settings, and how they are laid out for the engine."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

import simpy
from pydantic import BeforeValidator, Field, model_validator
from simpy.events import ProcessGenerator

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.settings import Typed, as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import seconds
from simkit.core.simulation.processes import RunningPlant
from simkit.environments.plants.switching import Switching
from simkit.environments.replay import LogSimulator
from simkit.environments.traffic import network_scores
from simkit.environments.traffic.arrivals import MISSING_TICKS, Arrivals
from simkit.environments.traffic.controlled import ControlledNetwork, ControlledSimulation
from simkit.environments.traffic.engine.layout import Edge
from simkit.environments.traffic.engine.model import Order
from simkit.environments.traffic.engine.state import ALL_SERVERS, FAIL, NONE, READINGS, ROSTER, Retry
from simkit.environments.traffic.outages import Change, Spell, announce, known_spells, random_spells
from simkit.environments.traffic.queue import Target, boot_ticks
from simkit.environments.traffic.routes import check_routes
from simkit.environments.traffic.running import Traffic
from simkit.environments.traffic.stations import ROUNDING, CustomerClass, Retries, Station, Visit
from simkit.interfaces.diagram import Diagram, DiagramEdge, DiagramNode
from simkit.interfaces.environment import Environment, Replication, Simulation, Simulator, Timing
from simkit.interfaces.metrics import METRICS

ROUTER_READINGS = ("arrivals", "departures", "lost")
Name = Annotated[str, Field(min_length=1, max_length=100)]
Key = tuple[str, ...]  # the place of some settings


class QueueNetwork(Environment):
    """Stations that pass customers on, by chance or as a controller chooses. A controller moves each station's
    servers, the share of arrivals that is admitted, and each `split`."""

    stations: dict[Name, Station] = Field(min_length=1, max_length=limits.STATIONS)
    """By name."""
    classes: dict[Name, CustomerClass] = Field({}, max_length=limits.CLASSES)
    """By name. By default all customers are alike."""
    retries: Retries | None = None
    """By default nobody tries again."""
    target: Target = Target()
    """The service level to meet at each station."""
    switching: Switching | None = None
    """When the mode changes, for schedules that have `modes`."""
    processes: Annotated[list[Any], BeforeValidator(as_list)] = Field([], exclude=True)
    """In Python, generator functions of `(env, plant)`: SimPy processes that read its outputs, and set
    `<station>_speed` or the number of servers that have `<station>_failed`."""

    @model_validator(mode="after")
    def _names_are_known(self) -> "QueueNetwork":
        for name, station in self.stations.items():
            with under("stations", name):
                _check_known(station.classes, self.classes, "class", "classes")
                _check_known(station.chances, self.stations, "station", "next")
                _check_known(station.split, self.stations, "station", "split")
                for group, visit in station.classes.items():
                    _check_known(visit.chances, self.stations, "station", "classes", group, "next")
        if not self.all_arrivals():
            raise InputError("has no `arrivals` at any station; give one some, such as {rate: 5}.", "stations")
        return self

    def all_arrivals(self) -> dict[Key, Arrivals]:
        found = {}
        for name, station in self.stations.items():
            visits = {(): station} | {("classes", group): visit for group, visit in station.classes.items()}
            for key, visit in visits.items():
                if visit.arrivals:
                    found[("stations", name, *key, "arrivals")] = visit.arrivals
        return found

    def class_shares(self) -> list[float]:
        """Of a station's own arrivals."""
        shares = [group.share for group in self.classes.values()] or [None]
        given = sum(share or 0.0 for share in shares)
        unsaid = shares.count(None)
        if given > 1 + ROUNDING or (not unsaid and given < 1 - ROUNDING):
            raise InputError(f"has shares that sum to {given:.10g}; make them sum to 1.", "classes")
        return [max(1 - given, 0.0) / unsaid if share is None else share for share in shares]

    @property
    def sets_length(self) -> bool:
        return any(arrivals.log for arrivals in self.all_arrivals().values())

    def as_controller(self, forecaster: Typed) -> Mapping[str, object]:
        return {"type": "erlang_c", "forecaster": forecaster}

    def is_judged_by(self, metric: str | None) -> bool:
        return True

    def open(self, timing: Timing) -> Simulator:
        if not timing.closed:
            raise InputError("is run by controllers; give the scenario one, such as {type: constant}.")
        return QueueNetworkSimulator(self, timing)


def _check_known(names: Iterable[str], known: Collection[str], kind: str, *key: str) -> None:
    for name in names:
        if name not in known:
            cure = suggest(name, known) if known else "name it under the environment's `classes`."
            raise InputError(f"is not a {kind}; {cure}", *key, name)


class QueueNetworkSimulator(ControlledNetwork):
    def __init__(self, settings: QueueNetwork, timing: Timing) -> None:
        self.settings = settings
        self.classes = list(settings.classes)
        self.steps = timing.steps
        self.counts: dict[Key, Floats] = {}
        time = self._open_logs(timing)
        self.traffic = Traffic(dataclasses.replace(timing, dt=time.dt, steps=self.steps), settings.switching)
        self.places = {name: place for place, name in enumerate(settings.stations)}
        self.split_inputs: dict[str, dict[str, int]] = {}
        for add_part in (self._add_station, self._add_steps, self._connect):
            for name, station in settings.stations.items():
                with under("stations", name):
                    add_part(name, station)
        self._add_sources()
        self._add_retries()
        self.traffic.check_modes()
        check_routes(self.traffic.layout)

        self.context = self.traffic.context(time)
        self._check_signal_names()
        self.prepare(reported=range(len(self.places)))
        self._choose_metrics()
        self.agent_defaults = self._agent_defaults()
        self.diagram = self._diagram()

    def _open_logs(self, timing: Timing) -> TimeBase:
        """The shortest log sets the length of a run."""
        logs: list[LogSimulator] = []
        written = self.settings.written() if self.settings.sets_length else {}
        for key, arrivals in self.settings.all_arrivals().items():
            if not arrivals.log:
                continue
            with under(*key, "log"):
                log = arrivals.log.open(timing)
                time = log.context.time
                if logs and (time.dt, time.origin) != (logs[0].context.dt, logs[0].context.time.origin):
                    raise InputError("starts at another time than the first log, or has another period; align them.")
            logs.append(log)
            self.counts[key] = log.values[:, 0]
            place = written
            for part in (*key, "log"):
                place = place[part]
            place |= dict(log.resolved)
        if not logs:
            return TimeBase(timing.dt, timed=True)
        self.steps = min(log.steps for log in logs)
        self.resolved = {"stations": written["stations"]}
        self.quality = (*dict.fromkeys(line for log in logs for line in log.quality), f"{MISSING_TICKS}.")
        self.digest = hashlib.sha256(repr([log.digest for log in logs]).encode()).hexdigest()
        time = logs[0].context.time
        return time if time.origin is not None else TimeBase(time.dt, timed=True)

    # The layout. Each station has a step for each class, in the classes' order.

    def _step(self, station: str, group: int) -> int:
        return self.places[station] * max(len(self.classes), 1) + group

    def _visits(self, station: Station) -> list[Visit]:
        return [station.classes.get(group, station) for group in self.classes] or [station]

    def _add_station(self, name: str, station: Station) -> None:
        layout = self.traffic.layout
        dt = self.traffic.timing.dt
        servers_input = NONE
        if not station.is_router:
            servers_input = layout.add_input(f"{name}_servers", limits.SERVERS, station.servers)
        admit_input = layout.add_input(f"{name}_admit", 1.0, 1.0) if _is_entrance(station) else NONE
        total = sum(station.split.values())
        self.split_inputs[name] = {
            ahead: layout.add_input(f"{name}_to_{ahead}", 1.0, weight / total)
            for ahead, weight in station.split.items()
        }
        place = layout.add_station(
            name,
            servers=None if station.is_router else station.servers,
            buffer=station.buffer,
            within=seconds(self.settings.target.within, dt),
            boot_ticks=boot_ticks(station.boot_time, dt),
            blocks=station.when_full == "block",
            serves_abandoned=station.serves_abandoned,
            servers_input=servers_input,
            admit_input=admit_input,
        )
        for reading in ROUTER_READINGS if station.is_router else READINGS:
            if f"{name}_{reading}" in layout.outputs:
                raise InputError(f"gives a second signal the name {name}_{reading}; rename it.")
            layout.add_output(f"{name}_{reading}", [place], reading)
        for number, shift in enumerate(station.shifts):
            with under("shifts", number):
                shift.check(dt)

    def _add_durations(self, name: str, visit: Visit) -> dict[str, int]:
        rows = {}
        for key in ("service", "patience"):
            if duration := getattr(visit, key):
                with under(key):
                    rows[key] = self.traffic.add_duration(f"{name} {key}", duration)
        return rows

    def _add_steps(self, name: str, station: Station) -> None:
        usual = self._add_durations(name, station)
        levels = sorted({group.priority for group in self.settings.classes.values()})
        if not self.classes:
            self.traffic.layout.add_step(self.places[name], **usual)
        for group, settings in self.settings.classes.items():
            with under("classes", group):
                durations = usual | self._add_durations(f"{name} {group}", station.classes.get(group, Visit()))
            self.traffic.layout.add_step(self.places[name], priority=levels.index(settings.priority), **durations)

    def _connect(self, name: str, station: Station) -> None:
        layout = self.traffic.layout
        is_split_used = False
        for group, visit in enumerate(self._visits(station)):
            chances = station.chances if visit.next is None else visit.next
            edges = [Edge(self._step(ahead, group), chance) for ahead, chance in chances.items()]
            rest = 1 - sum(chances.values())
            for ahead, number in self.split_inputs[name].items() if rest > ROUNDING else ():
                edges.append(Edge(self._step(ahead, group), rest * layout.inputs[number].initial, number))
                is_split_used = True
            layout.connect(self._step(name, group), edges)
        if station.split and not is_split_used:
            raise InputError("gets nobody, since the chances of `next` sum to 1; lower them.", "split")

    def _add_sources(self) -> None:
        for key, arrivals in self.settings.all_arrivals().items():
            station = key[1]
            if "classes" in key[2:]:
                first_class = self.classes.index(key[3])
                edges = [Edge(self._step(station, first_class))]
            else:
                first_class = 0
                shares = self.settings.class_shares()
                edges = [Edge(self._step(station, group), share) for group, share in enumerate(shares)]
            with under(*key):
                self.traffic.add_source(" ".join(key[1:]), arrivals, edges, first_class, self.counts.get(key))

    def _add_retries(self) -> None:
        if retries := self.settings.retries:
            with under("retries", "after"):
                delay = self.traffic.add_duration("retry delay", retries.after)
            self.traffic.layout.retry = Retry(retries.most, float(retries.chance), delay, float(retries.backoff))

    def _check_signal_names(self) -> None:
        name, count = Counter(self.context.signals).most_common(1)[0]
        if count > 1:
            raise InputError(f"gives two signals the name {name}; rename a station.", "stations")

    # What the study and the agents are told.

    def _choose_metrics(self) -> None:
        metrics = dict(network_scores.JOURNEY_METRICS)
        metrics |= {name: METRICS[name] for name in ("server_hours", "mean_wait", "service_level", "mean_queue")}
        self.headline_metrics = [*network_scores.JOURNEY_METRICS, "time_p99", "server_hours"]
        if self.settings.retries:
            metrics["retries"] = network_scores.RETRIES_METRIC
            self.headline_metrics.append("retries")
        for name in self.classes:
            metrics |= network_scores.class_metrics(name)
        self.windowed_metrics = list(metrics)
        self.metrics = metrics | network_scores.TIME_PERCENTILES

    def _agent_defaults(self) -> dict[str, object]:
        dt = self.context.dt
        stations = self.settings.stations
        within = seconds(self.settings.target.within, dt)
        services = {name: station.service.first_mean(dt) for name, station in stations.items() if station.service}
        waits = {}
        for name, service in services.items():
            station = stations[name]
            bounds = [within]
            if station.patience:
                bounds.append(station.patience.first_mean(dt))
            if station.buffer is not None:
                bounds.append(station.buffer * service / max(station.servers, 1))
            waits[name] = min(bounds) / 2
        entrances = [name for name, station in stations.items() if _is_entrance(station)]
        return {
            "service": services,
            "boot_time": {name: stations[name].boot_time for name in services},
            "within": within,
            "share": self.settings.target.share,
            "wait": waits,
            "protects": {name: self._first_servers(name) for name in entrances},
        }

    def _first_servers(self, name: str) -> list[str]:
        """The station itself, or those that lie behind a router."""
        stations = self.settings.stations
        reached = [name]
        for current in reached:
            if stations[current].is_router:
                reached += [ahead for ahead in _stations_ahead(stations[current]) if ahead not in reached]
        return [current for current in reached if not stations[current].is_router]

    def _diagram(self) -> Diagram:
        nodes: list[DiagramNode] = []
        edges = []
        for name, station in self.settings.stations.items():
            nodes.append({"name": name, "station": name, "entrance": _is_entrance(station)})
            for ahead in _stations_ahead(station):
                edge: DiagramEdge = {"from": name, "to": ahead, "steered": ahead in station.split}
                if ahead in station.chances and all(visit.next is None for visit in station.classes.values()):
                    edge["chance"] = station.chances[ahead]
                edges.append(edge)
        return {"nodes": nodes, "edges": edges}

    def start(self, replication: Replication) -> Simulation:
        return _QueueNetworkSimulation(self, replication)


def _is_entrance(station: Station) -> bool:
    return any(visit.arrivals for visit in (station, *station.classes.values()))


def _stations_ahead(station: Station) -> list[str]:
    of_classes = [ahead for visit in station.classes.values() for ahead in visit.chances]
    return list(dict.fromkeys([*station.chances, *station.split, *of_classes]))


class _QueueNetworkSimulation(ControlledSimulation):
    def __init__(self, simulator: QueueNetworkSimulator, replication: Replication) -> None:
        super().__init__(simulator, replication)
        settings = simulator.settings
        self.beginnings: list[Order] = []  # the order that each subject of a spell gives as it begins
        self.spells: list[tuple[int, Iterable[Spell]]] = []
        for place, (name, station) in enumerate(settings.stations.items()):
            self._add_spells(place, name, station)
        processes = [self._failures_and_shifts] if self.spells else []
        self.run_processes([*processes, *settings.processes], prefixes=[f"{name}_" for name in settings.stations])

    def _add_spells(self, place: int, name: str, station: Station) -> None:
        for number, failures in enumerate(station.failures):
            sequences: list[Iterable[Spell]] = [*known_spells(failures.down, self.dt)]
            if failures.every:
                random = self.replication.streams(f"{name} failures {number}")
                sequences.append(random_spells(failures.every, failures.repair, self.dt, random))
            self.spells += [(len(self.beginnings), spells) for spells in sequences]
            self.beginnings.append(Order(0.0, FAIL, place, failures.servers or ALL_SERVERS))
        for shift in station.shifts:
            self.spells.append((len(self.beginnings), shift.spells(self.dt)))
            self.beginnings.append(Order(0.0, ROSTER, place, shift.servers))

    def _failures_and_shifts(self, clock: simpy.Environment, plant: RunningPlant) -> ProcessGenerator:
        return announce(clock, self.dt, self.spells, self._give_orders)

    def _give_orders(self, changes: list[Change]) -> None:
        orders = []
        for time, subject, sign in changes:
            order = self.beginnings[subject]
            orders.append(order._replace(time=time, amount=sign * order.amount))
            if order.kind == FAIL:
                self.replication.mark(f"{self.traffic.layout.names[order.place]} failure", int(time / self.dt))
        self.engine.order(orders)
