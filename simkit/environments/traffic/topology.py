"""The nodes and links of a packet network, and the paths over them."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from simkit.core.config.errors import InputError, suggest
from simkit.methods.tomography import ends_of

Hop = tuple[int, int]  # from one node to the next
Path = tuple[int, ...]  # its nodes


class Topology:
    """Links are numbered in the order in which they are added, and carry packets both ways."""

    def __init__(self, ends: Sequence[tuple[str, str]]) -> None:
        spelled = {node.strip().casefold(): node.strip() for pair in ends for node in pair}
        self.keys = list(spelled)
        self.names = list(spelled.values())
        self.lengths = np.zeros((len(spelled), len(spelled)))
        self.links: list[Hop] = []
        self._predecessors: dict[frozenset[int], np.ndarray] = {}

    def add_link(self, between: tuple[str, str], length: float) -> None:
        first, second = (self.keys.index(node.strip().casefold()) for node in between)
        if first == second or self.lengths[first, second]:
            raise InputError("must join two nodes that no other link joins.")
        self.lengths[first, second] = length
        self.lengths[second, first] = length
        self.links.append((first, second))

    def ends(self, flow: str) -> Hop:
        """The origin and the destination that a flow's name gives."""
        if (ends := ends_of(flow)) is None:
            raise InputError("must be named origin->destination.")
        for node in ends:
            if node not in self.keys:
                raise InputError(f"names {node}, which no link touches; {suggest(node, self.keys)}")
        return self.keys.index(ends[0]), self.keys.index(ends[1])

    def shortest_path(self, origin: int, destination: int, down: Collection[int] = ()) -> Path | None:
        """Over the links that are not `down`. None if there is none."""
        key = frozenset(down)
        predecessors = self._predecessors.get(key)
        if predecessors is None:
            lengths = self.lengths.copy()
            for link in down:
                lengths[self.links[link]] = 0.0
                lengths[self.links[link][::-1]] = 0.0
            predecessors = csgraph.shortest_path(lengths, return_predecessors=True)[1]
            self._predecessors = {key: predecessors}
        return _traced(predecessors[origin], origin, destination)

    def paths(self, origin: int, destination: int, most: int) -> list[Path]:
        """The shortest paths without loops, by Yen's algorithm."""
        shortest = self.shortest_path(origin, destination)
        if shortest is None:
            raise InputError("has no route; add a link that joins its ends.")
        if most == 1 or origin == destination:
            return [shortest]
        _, rows = csgraph.yen(sparse.csr_array(self.lengths), origin, destination, most, return_predecessors=True)
        others = [_traced(row, origin, destination) for row in rows]
        return [shortest, *(path for path in others if path and path != shortest)][:most]

    def crosses(self, path: Path, links: Collection[int]) -> bool:
        hops = set(pairwise(path))
        return any(self.links[link] in hops or self.links[link][::-1] in hops for link in links)


def _traced(predecessors: np.ndarray, origin: int, destination: int) -> Path | None:
    nodes = [destination]
    while nodes[-1] != origin:
        nodes.append(int(predecessors[nodes[-1]]))
        if nodes[-1] < 0:
            return None
    return tuple(reversed(nodes))
