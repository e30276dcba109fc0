"""The description of a network from which engines are made. It is put together once, and serves every run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from simkit.compiling.properties import cached_property
from simkit.environments.traffic.engine.state import (
    DURATION,
    EDGE,
    NONE,
    READINGS,
    SOURCE,
    STATION,
    STEP,
    TERM,
    Retry,
    Table,
)
from simkit.interfaces.context import Actuators

UNLIMITED = 2**62  # places in a buffer
NO_RETRY = Retry(most=0, chance=0.0, delay=0, backoff=1.0)


class Edge(NamedTuple):
    step: int
    chance: float = 1.0
    input: int = NONE


class Distribution(NamedTuple):
    """A row of the durations: a variate of this kind and shape, times `scale`, has a mean of 1."""

    distribution: int
    mean: float
    shape: float = 1.0
    scale: float = 1.0


class Input(NamedTuple):
    name: str
    highest: float
    initial: float


class Tables(NamedTuple):
    stations: Table
    steps: Table
    edges: Table
    sources: Table
    durations: Table
    terms: Table


class StationRow(TypedDict):
    """The fields of a `STATION` that do not start at zero."""

    is_router: bool
    active: int
    buffer: int
    within: float
    boot_ticks: int
    has_patience: bool
    blocks: bool
    serves_abandoned: bool
    servers_input: int
    admit_input: int
    admit: float
    first_blocked: int


class EdgeRow(TypedDict):
    """An `Edge` among those that leave one step or source."""

    step: int
    chance: float
    input: int
    threshold: float  # the sum of the chances up to and including its own


def table_of(rows: Sequence[Mapping[str, object]], dtype: np.dtype) -> Table:
    """Return a table of records. A field that the rows lack is zero."""
    table = np.zeros(len(rows), dtype)
    for field in rows[0] if rows else ():
        table[field] = [row[field] for row in rows]
    return table


class Layout:
    """Each `add_` method returns the number by which later parts know the new one."""

    def __init__(self) -> None:
        self.names: list[str] = []  # of the stations
        self.stations: list[StationRow] = []
        self.steps: list[dict[str, int]] = []
        self.edges: list[EdgeRow] = []
        self.sources: list[dict[str, int]] = []
        self.durations: list[Distribution] = []
        self.drifting: list[int] = []  # the durations whose means are given for each tick
        self.inputs: list[Input] = []
        self.outputs: dict[str, list[tuple[int, str]]] = {}
        self.retry = NO_RETRY

    def add_station(
        self,
        name: str,
        *,
        servers: int | None = None,
        buffer: int | None = None,
        within: float = np.inf,
        boot_ticks: int = 0,
        blocks: bool = False,
        serves_abandoned: bool = False,
        servers_input: int = NONE,
        admit_input: int = NONE,
    ) -> int:
        """Without `servers` it is a router."""
        self.names.append(name)
        self.stations.append(
            {
                "is_router": servers is None,
                "active": servers or 0,
                "buffer": UNLIMITED if buffer is None else buffer,
                "within": within,
                "boot_ticks": boot_ticks,
                "has_patience": False,
                "blocks": blocks,
                "serves_abandoned": serves_abandoned,
                "servers_input": servers_input,
                "admit_input": admit_input,
                "admit": 1.0,
                "first_blocked": NONE,
            }
        )
        return len(self.stations) - 1

    def add_duration(self, duration: Distribution, drifts: bool = False) -> int:
        if drifts:
            self.drifting.append(len(self.durations))
        self.durations.append(duration)
        return len(self.durations) - 1

    def add_step(self, station: int, service: int = NONE, patience: int = NONE, priority: int = 0) -> int:
        """Customers leave the network after it, until it is connected."""
        self.stations[station]["has_patience"] |= patience != NONE
        step = {"station": station, "service": service, "patience": patience, "priority": priority}
        self.steps.append(step | {"first_edge": 0, "end_edge": 0})
        return len(self.steps) - 1

    def connect(self, step: int, edges: Sequence[Edge]) -> None:
        self.steps[step] |= self._add_edges(edges)

    def add_source(self, edges: Sequence[Edge], first_class: int = 0) -> int:
        """Its edges lead to the first steps of consecutive classes, and their chances sum to 1."""
        self.sources.append(self._add_edges(edges) | {"first_class": first_class})
        self.edges[-1]["threshold"] = 1.0  # whatever the rounding
        return len(self.sources) - 1

    def _add_edges(self, edges: Sequence[Edge]) -> dict[str, int]:
        first = len(self.edges)
        threshold = 0.0
        for edge in edges:
            threshold += edge.chance
            self.edges.append(EdgeRow(step=edge.step, chance=edge.chance, input=edge.input, threshold=threshold))
        return {"first_edge": first, "end_edge": len(self.edges)}

    def edges_of(self, owner: Mapping[str, int]) -> list[EdgeRow]:
        """Those of a step or of a source."""
        return self.edges[owner["first_edge"] : owner["end_edge"]]

    def add_input(self, name: str, highest: float, initial: float) -> int:
        self.inputs.append(Input(name, highest, initial))
        return len(self.inputs) - 1

    def add_output(self, name: str, stations: Sequence[int], reading: str) -> None:
        """The sum of one of the `READINGS` over some stations."""
        self.outputs[name] = [(station, reading) for station in stations]

    def actuators(self) -> Actuators:
        return Actuators(
            low=np.zeros(len(self.inputs)),
            high=np.array([entry.highest for entry in self.inputs], float),
            rate=np.full(len(self.inputs), np.inf),
            initial=np.array([entry.initial for entry in self.inputs], float),
        )

    @cached_property
    def tables(self) -> Tables:
        """Once this has been asked for, nothing may be added."""
        terms = [
            {"output": output, "station": station, "reading": READINGS.index(reading)}
            for output, summed in enumerate(self.outputs.values())
            for station, reading in summed
        ]
        return Tables(
            stations=table_of(self.stations, STATION),
            steps=table_of(self.steps, STEP),
            edges=table_of(self.edges, EDGE),
            sources=table_of(self.sources, SOURCE),
            durations=np.array([tuple(duration) for duration in self.durations], DURATION),
            terms=table_of(terms, TERM),
        )

    @cached_property
    def steered_steps(self) -> np.ndarray:
        is_steered = [any(edge["input"] != NONE for edge in self.edges_of(step)) for step in self.steps]
        return np.flatnonzero(is_steered)

    @cached_property
    def _column_of(self) -> dict[tuple[int, str], int]:
        return {summed[0]: column for column, summed in enumerate(self.outputs.values()) if len(summed) == 1}

    def columns(self, stations: Iterable[int], reading: str) -> np.ndarray:
        """The outputs that are this reading of each of these stations."""
        return np.array([self._column_of[station, reading] for station in stations], np.int64)
