"""What a user's own Python classes have in common, as agents or as plants."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Typed

Numbered = float | Sequence[float] | Mapping[str, float]


class PythonPart(Typed):
    """A user's class and its options, or an object, which is copied for each run."""

    source: Any
    options: dict[str, Any]

    def written(self) -> dict[str, Any]:
        plain = str | int | float | list | dict | None
        return {"type": self.type} | {k: v if isinstance(v, plain) else repr(v) for k, v in self.options.items()}

    def create(self, **offered: Any) -> Any:
        """A fresh object. Of what is `offered`, its constructor gets whatever it names."""
        if not isinstance(self.source, type):
            if self.options:
                raise InputError("cannot be set on an object; pass its class as the type.", next(iter(self.options)))
            return copy.deepcopy(self.source)
        signature = inspect.signature(self.source)
        arguments = {key: value for key, value in offered.items() if key in signature.parameters} | self.options
        try:
            signature.bind(**arguments)
        except TypeError as error:
            for key in self.options.keys() - signature.parameters.keys():
                raise InputError(f"is not a known key; {suggest(key, signature.parameters)}", key) from None
            raise InputError(f"cannot be built: {error}.") from None
        return self.source(**copy.deepcopy(arguments))


def number_or_mapping(names: tuple[str, ...], values: Floats) -> float | dict[str, float]:
    return float(values[0]) if len(names) == 1 else dict(zip(names, values.tolist()))


def has_names(given: Any) -> bool:
    """A mapping has, and so has a Series, a DataFrame or a record array whose labels are not mere positions."""
    return isinstance(given, Mapping) or any(isinstance(label, str) for label in labels_of(given))


def labels_of(table: Any) -> list[Any]:
    if hasattr(table, "keys"):
        return list(table.keys())
    return list(getattr(table, "columns", None) or getattr(getattr(table, "dtype", None), "names", None) or ())


def in_order(names: tuple[str, ...], given: Any) -> Floats:
    """One value for each name, from a mapping, a sequence, or one number for all."""
    try:
        values = [given[name] for name in names] if has_names(given) else given
        return np.full(len(names), values, dtype=float)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{given!r} does not give a number for each of {', '.join(names)}.") from None
