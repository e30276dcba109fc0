"""Common random numbers."""

import hashlib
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
        key = hashlib.blake2b(f"{self.seed}/{self.replication}/{name}".encode(), digest_size=16).digest()
        return np.random.Generator(np.random.SFC64(np.frombuffer(key, dtype="<u4")))
