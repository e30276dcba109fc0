"""How far an agent's estimates are from the true parameters."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats

_GROUP = "parameter/"


class TrueParameters(NamedTuple):
    """The true parameters at those noted ticks of a block that are scored."""

    names: tuple[str, ...]
    values: Floats  # (scored ticks, names)
    scored: np.ndarray  # a mask over the noted ticks

    @classmethod
    def of(cls, notes: Mapping[str, Floats], scored: np.ndarray) -> "TrueParameters":
        names = tuple(name for name in notes if name.startswith(_GROUP))
        return cls(names, np.reshape([notes[name] for name in names], (len(names), scored.size)).T[scored], scored)


@functools.lru_cache(maxsize=256)
def _aligned(estimated: tuple[str, ...], true: tuple[str, ...]) -> tuple[list[int], list[int], int]:
    """The notes that are parameters, each true one's place in a list of all that starts with those, and its length."""
    own = [column for column, name in enumerate(estimated) if name.startswith(_GROUP)]
    names = list(dict.fromkeys([*(estimated[column] for column in own), *true]))
    return own, [names.index(name) for name in true], len(names)


class ParameterTally:
    """A weight that only one of the plant and the model has is zero in the other."""

    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add(self, names: Sequence[str], notes: Floats, truth: TrueParameters) -> None:
        own, places, width = _aligned(tuple(names), truth.names)
        if own:
            errors = np.zeros((len(truth.values), width))
            errors[:, places] = truth.values
            errors[:, : len(own)] -= notes[truth.scored][:, own]
            self.total += float(np.vdot(errors, errors)) / width
            self.count += len(errors)
