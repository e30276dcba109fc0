"""A study's agents. Each is built once, and every run takes a copy, which is quicker than building."""

import copy
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from simkit.compiling.blocks import Parts, all_arrays, nested, state_arrays
from simkit.core.simulation.streaming import Streaming
from simkit.interfaces.streams import Streams, building_agent

Held = TypeVar("Held", bound=Streaming)


class AgentPool(Generic[Held]):
    """`build` makes the agent of a name anew.

    One that is written in Python, or that takes a random stream, is built for each run.
    """

    def __init__(self, build: Callable[[str], Held], seed: int) -> None:
        self.build = build
        self.seed = seed
        self.templates: dict[str, Held] = {}
        self.compiled = True  # no agent has a part in plain Python
        self.bytes = 0
        self._spares: dict[tuple[int, str], tuple[Held, list[tuple[np.ndarray, np.ndarray]]]] = {}

    def add(self, name: str) -> None:
        with building_agent(Streams(self.seed, replication=0), name) as streams:
            agent = self.build(name)
        if not agent.compiled or streams.count:
            self.compiled = False
            return
        self.templates[name] = agent
        self.bytes += sum(array.nbytes for _, array in state_arrays(agent.loop.state))

    @property
    def parts(self) -> list[Parts]:
        """The compiled agents' blocks, in the order in which they run."""
        return [agent.loop.state.agents for agent in self.templates.values()]

    def fresh(self, name: str, replication: int, reuse: bool = False) -> Held:
        """An agent that has learned nothing. With `reuse`, it may be this thread's last one, wiped in place."""
        if name not in self.templates:
            with building_agent(Streams(self.seed, replication), name):
                return self.build(name)
        template = self.templates[name]
        key = threading.get_ident(), name
        if reuse and key in self._spares:
            agent, pairs = self._spares[key]
            for array, blank in pairs:
                array[...] = blank
            return agent
        agent = copy.deepcopy(template)
        changes_size = any(hasattr(block, "structure") for block in nested(agent.loop))
        if reuse and not changes_size:
            self._spares[key] = agent, list(zip(_changing_arrays(agent), _changing_arrays(template)))
        return agent

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_spares": {}}


def _changing_arrays(agent: Streaming) -> list[np.ndarray]:
    loop = agent.loop.state
    if agent.settings.role == "controller":  # it keeps commands on their way, and more, in arrays that are not saved
        arrays = list(all_arrays(loop))
    else:
        arrays = [array for _, array in state_arrays(loop)] + list(loop.in_flight)
    return [array for array in arrays if array.size]
