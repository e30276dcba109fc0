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


class NamedTally:
    """Squared errors of the diagnostics that have a truth of the same name, such as a plant's own states."""

    def __init__(self) -> None:
        self.sums: dict[str, Floats] = {}

    def add(self, names: Sequence[str], estimates: Floats, truth: Mapping[str, Floats], scored: np.ndarray) -> None:
        for name, values in zip(names, estimates.T):
            if name in truth:
                errors = (values - truth[name])[scored]
                self.sums[name] = self.sums.get(name, 0.0) + np.array([errors @ errors, errors.size])

    def mean(self, prefix: str, name: str = "") -> float:
        """Of one name or, without it, of all in a group."""
        own = [sums for key, sums in self.sums.items() if (key == prefix + name if name else key.startswith(prefix))]
        total, count = np.sum([np.zeros(2), *own], axis=0)
        return float(total / count) if count else np.nan
