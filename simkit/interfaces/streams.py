"""Common random numbers."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Streams:
    """The random streams of one replication, one for each named source, so adding a source moves no other.

    Draw one kind of variate from a stream, tick by tick in row order. Then the size of a block changes nothing.
    """

    seed: int
    replication: int

    def __call__(self, name: str) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.frombuffer(self._key(name), dtype="<u4")))

    def bits(self, name: str) -> int:
        """A seed of 64 bits, for a source whose numbers are made in compiled code."""
        return int.from_bytes(self._key(name)[:8], "little")

    def _key(self, name: str) -> bytes:
        return hashlib.blake2b(f"{self.seed}/{self.replication}/{name}".encode(), digest_size=16).digest()


@dataclass
class AgentStreams:
    """The streams of one agent in one replication: one for each of the user's objects in it, as they are made."""

    streams: Streams
    agent: str
    count: int = 0

    def new(self) -> np.random.Generator:
        self.count += 1
        return self.streams(f"agent {self.agent}/{self.count}")


_building: ContextVar[AgentStreams] = ContextVar("agent that is being built")


@contextmanager
def building_agent(streams: Streams, agent: str = "") -> Iterator[AgentStreams]:
    """Within this, `agent_stream` gives the streams of this agent."""
    token = _building.set(AgentStreams(streams, agent))
    try:
        yield _building.get()
    finally:
        _building.reset(token)


def agent_stream() -> np.random.Generator:
    """A new stream for the agent that is being built. One that nothing has seeded gets the same stream every time."""
    return _building.get(AgentStreams(Streams(seed=1, replication=0), "")).new()
