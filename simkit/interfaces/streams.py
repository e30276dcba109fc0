"""Common random numbers."""

import hashlib
from dataclasses import dataclass

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel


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


@kernel
def _draw(random: np.random.Generator, out: Floats) -> None:
    for i in range(out.size):
        out[i] = random.standard_normal()


def normals(random: np.random.Generator, *shape: int) -> Floats:
    """The numbers of `random.standard_normal(shape)`, three times as fast."""
    out = np.empty(shape)
    _draw(random, out.reshape(-1))
    return out
