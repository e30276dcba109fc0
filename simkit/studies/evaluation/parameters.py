"""How far an agent's estimates are from the true parameters."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints

_GROUP = "parameter/"


class TrueParameters(NamedTuple):
    """The true parameters at those noted ticks of a block that are scored."""

    names: tuple[str, ...]
    values: Floats  # (names and then a row of zeros, scored ticks)
    scored: np.ndarray  # a mask over the noted ticks

    @classmethod
    def of(cls, notes: Mapping[str, Floats], scored: np.ndarray) -> "TrueParameters":
        names = tuple(name for name in notes if name.startswith(_GROUP))
        return cls(names, np.array([*map(notes.get, names), np.zeros(scored.size)]).compress(scored, 1), scored)


@functools.lru_cache(maxsize=256)
def _aligned(estimated: tuple[str, ...], true: tuple[str, ...]) -> tuple[Ints, Ints]:
    """The notes that are parameters; then the true row of each of those, and the true rows that are left."""
    own = {name: column for column, name in enumerate(estimated) if name.startswith(_GROUP)}
    rows = [true.index(name) if name in true else -1 for name in dict.fromkeys([*own, *true])]
    return np.array([*own.values()], np.int64), np.array(rows, np.int64)


class ParameterTally:
    """A weight that only one of the plant and the model has is zero in the other."""

    def __init__(self) -> None:
        self.total, self.count = 0.0, 0

    def add(self, names: Sequence[str], notes: Floats, truth: TrueParameters) -> None:
        own, rows = _aligned(tuple(names), truth.names)
        if own.size:
            errors = truth.values.take(rows, 0)
            errors[: own.size] -= notes.compress(truth.scored, 0).take(own, 1).T
            self.total += float(np.vdot(errors, errors)) / rows.size
            self.count += errors.shape[1]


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
