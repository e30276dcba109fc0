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
    """The columns of the estimates that are parameters, and the true row for each and then for each that is left.

    A parameter that the plant lacks gets the row -1, which holds zeros.
    """
    columns = {name: column for column, name in enumerate(estimated) if name.startswith(_GROUP)}
    rows = [true.index(name) if name in true else -1 for name in dict.fromkeys([*columns, *true])]
    return np.array(list(columns.values()), np.int64), np.array(rows, np.int64)


class ParameterTally:
    """Squared errors of a regression's weights. A weight that only the plant or the model has is zero in the other."""

    def __init__(self) -> None:
        self.total = 0.0
        self.count = 0

    def add(self, names: Sequence[str], notes: Floats, truth: TrueParameters) -> None:
        columns, rows = _aligned(tuple(names), truth.names)
        if columns.size:
            errors = truth.values.take(rows, axis=0)
            errors[: columns.size] -= notes.compress(truth.scored, axis=0).take(columns, axis=1).T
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
        """The mean squared error of one name or, without it, of all in a group."""
        sums = np.zeros(2)
        for key, entry in self.sums.items():
            if key == prefix + name or (not name and key.startswith(prefix)):
                sums += entry
        total, count = sums
        return float(total / count) if count else np.nan
