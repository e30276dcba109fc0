"""Estimating flows from link loads: on random networks, and on two real ones."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.sparse import csgraph

import simkit
from simkit.methods.tomography import Tomography, relative_error

ROWS = 200
NETWORKS = 6  # of each kind
METHODS = ("EMS", "EMS without gravity", "tomogravity", "plain EM", "gravity")
# The deviation of the logarithm of a flow: about its gravity share, and over time.
KINDS = {
    "steady, near gravity": (0.4, 0.15),
    "steady, far from it": (1.2, 0.15),
    "bursty": (1.5, 1.0),
    "bursty, near gravity": (0.4, 0.7),
}


def routing_matrix(random, nodes):
    """Shortest paths over a ring with chords, or one router if there are few nodes. Nodes' totals are links too."""
    pairs = [(origin, end) for origin in range(nodes) for end in range(nodes) if origin != end]
    lengths = np.zeros((nodes, nodes))
    for node in range(nodes):
        lengths[node, (node + 1) % nodes] = random.uniform(1, 3)
    for origin, end in random.integers(nodes, size=(nodes // 4, 2)):
        lengths[origin, end] = random.uniform(1, 3) if origin != end else 0
    _, before = csgraph.shortest_path(lengths, directed=False, return_predecessors=True)
    crossed = {}
    for origin, end in pairs:
        path = [end]
        while path[0] != origin:
            path.insert(0, before[origin, path[0]])
        hops = [f"{a} to {b}" for a, b in pairwise(path)] if nodes > 5 else []
        crossed[f"n{origin}->n{end}"] = dict.fromkeys([f"from {origin}", f"into {end}", *hops], 1.0)
    return pd.DataFrame(crossed).fillna(0.0), np.array(pairs)


def random_network(seed, spread, variation):
    """Returns the routing, the loads and the true flows, as `simkit.flows` takes them."""
    random = np.random.default_rng(seed)
    nodes = int(random.integers(4, 11))
    routing, pairs = routing_matrix(random, nodes)
    sent, received = random.lognormal(0, 0.8, (2, nodes))
    means = sent[pairs[:, 0]] * received[pairs[:, 1]] * random.lognormal(0, spread, len(pairs))
    memory = random.uniform(0.7, 0.98)
    drift = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=(ROWS + 100, len(pairs))), axis=0)[100:]
    variation = variation * random.lognormal(-0.1, 0.4, len(pairs))  # some flows are burstier than others
    daily = 1 + 0.3 * np.sin(np.arange(ROWS) / 45)[:, None]
    noise = random.normal(0, 0.05, drift.shape)
    truth = pd.DataFrame(1e4 * means * daily * np.exp(variation * drift + noise), columns=routing.columns)
    return routing.rename_axis("link").reset_index(), truth @ routing.T, truth


def errors_of(routing, loads, truth):
    summary = simkit.flows(routing, loads, truth).summary
    names = summary["flows"]
    links = routing.iloc[:, 0]
    without_gravity = Tomography(routing[names].to_numpy(float), names).ems(loads[links].to_numpy())
    errors = summary["relative_l1_error"] | {
        "EMS without gravity": relative_error(without_gravity, truth[names].to_numpy())
    }
    return [errors[method] for method in METHODS], summary["gravity_weight"]


def table():
    for kind, (spread, variation) in KINDS.items():
        errors = np.array(
            [errors_of(*random_network(seed, spread, variation))[0] for seed in range(100, 100 + NETWORKS)]
        )
        worst = (errors[:, 0] / errors[:, 1]).max()
        yield [kind, *(f"{error:.2f}" for error in errors.mean(axis=0)), f"{worst:.2f}"]


def real_networks(folder):
    for name, label, rows in (
        ("abilene", "Abilene", slice(288)),
        ("abilene", "Abilene, next day", slice(288, None)),
        ("bell_labs", "Bell Labs", slice(None)),
    ):
        routing, loads, truth = (
            pd.read_csv(folder / "tomography" / f"{name}_{part}.csv") for part in ("routing", "link_loads", "od_flows")
        )
        errors, weight = errors_of(routing, loads[rows], truth[rows])
        yield [label, *(f"{error:.3f}" for error in errors), f"{weight:g}"]
