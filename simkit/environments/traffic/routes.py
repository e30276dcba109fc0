"""Checks on the ways through a queueing network."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from simkit.core.config.errors import InputError
from simkit.environments.traffic.engine.layout import Layout
from simkit.environments.traffic.engine.state import NONE
from simkit.environments.traffic.stations import ROUNDING


def _graph(layout: Layout) -> sparse.csr_array:
    """Between the steps, and then the entrance and the exit."""
    entrance = len(layout.steps)
    way_out = entrance + 1
    pairs = []
    for source in layout.sources:
        pairs += [(entrance, edge["step"]) for edge in layout.edges_of(source) if edge["chance"] > 0]
    for number, step in enumerate(layout.steps):
        edges = layout.edges_of(step)
        pairs += [(number, edge["step"]) for edge in edges if edge["chance"] > 0 or edge["input"] != NONE]
        if sum(edge["chance"] for edge in edges) < 1 - ROUNDING:
            pairs.append((number, way_out))
    return sparse.csr_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(way_out + 1, way_out + 1))


def _circling(graph: sparse.csr_array, steps: np.ndarray) -> np.ndarray:
    """Those of these steps that lie on a cycle among them."""
    if not steps.size:
        return steps
    among = graph[steps][:, steps]
    _, components = csgraph.connected_components(among, connection="strong")
    return np.asarray(steps[(np.bincount(components)[components] > 1) | (among.diagonal() > 0)])


def check_routes(layout: Layout) -> None:
    """Refuse a network that some customer could never leave, or in which one could circle while no time passes."""
    graph = _graph(layout)
    entrance = len(layout.steps)
    station_of = layout.tables.steps["station"]
    reached = csgraph.breadth_first_order(graph, entrance, return_predecessors=False)
    can_leave = csgraph.breadth_first_order(graph.T, entrance + 1, return_predecessors=False)
    trapped = _circling(graph, np.setdiff1d(reached, can_leave))
    if trapped.size:
        name = layout.names[station_of[trapped[0]]]
        cure = "let the chances of `next` sum to less than 1 here, or at a station that follows."
        raise InputError(f"is on a circuit that a customer can never leave; {cure}", "stations", name)
    circling = _circling(graph, np.flatnonzero(layout.tables.stations["is_router"][station_of]))
    if circling.size:
        name = layout.names[station_of[circling[0]]]
        raise InputError("is on a circuit of routers, which takes no time; give one a `service`.", "stations", name)
