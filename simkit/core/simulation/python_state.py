"""The state of a user's Python object, as JSON and arrays.

Reading it back imports nothing, and calls nothing that the file names. An object is made only of a class that the
caller has supplied, or of one that the agent's own constructor uses.
"""

import collections
import copy
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from simkit.compiling.blocks import Block
from simkit.compiling.cache import digest
from simkit.core.config.errors import InputError

_BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.SFC64, np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox)
}
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)}
_MAPPINGS: dict[str, type] = {
    kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
}
_ARRAY_KINDS = "biufcmMSU"
_HEAP_TYPE = 1 << 9  # CPython's flag for a class that is made at run time
_IMMUTABLE_TYPE = 1 << 8  # and for one of those that an extension module has made
_ABSENT = object()


class HoldsPython(Block):
    """A block that calls a user's object. The attributes named in `python_state` are copied and saved with it."""

    python_state: tuple[str, ...] = ("agent",)

    def held(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.python_state}

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = super().__deepcopy__(memo)
        vars(twin).update(copy.deepcopy(self.held(), memo))
        return twin


def _is_system(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("control"), "LTI", ()))


def _is_code(value: object) -> bool:
    """Whether it is no state, and so is left as the constructor makes it."""
    is_named = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    return _is_system(value) or is_named or isinstance(value, np.ufunc | functools.partial | Path | Enum)


def _is_plain_object(value: object) -> bool:
    """Whether its attributes are all that it holds, unlike an object of an extension type."""
    is_python = all(
        kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and "__new__" not in vars(kind)
        for kind in type(value).__mro__[:-1]
    )
    return is_python or type(value) is SimpleNamespace


def _state_of(value: object) -> Any:
    """Its attributes by name, unless it has its own `__getstate__` and `__setstate__`."""
    state = value.__getstate__()
    if hasattr(value, "__setstate__"):
        return state
    parts = state if isinstance(state, tuple) else (state,)  # with slots, there are two
    return {name: item for part in parts for name, item in (part or {}).items()}


def classes_in(value: object, seen: dict[int, object] | None = None) -> Iterator[type]:
    """The classes of an object, and of all that it holds."""
    seen = {} if seen is None else seen
    if id(value) in seen or _is_code(value):
        return
    seen[id(value)] = value
    items: Iterable[object] = ()
    if isinstance(value, dict):
        items = value.values()
    elif isinstance(value, tuple(_COLLECTIONS.values())):
        items = value  # type: ignore[assignment]
    elif _is_plain_object(value):
        items = [_state_of(value)]
    yield type(value)
    for item in items:
        yield from classes_in(item, seen)


class Encoder:
    """Each value becomes a JSON number, string or null, or an object with its `kind`. Arrays go into `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._numbers: dict[int, tuple[int, object]] = {}  # by identity, so that what is shared stays so

    def encode(self, value: object, path: str) -> object:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if _is_code(value):
            return {"kind": "code", "path": path, "name": _name_of(value)}
        if id(value) in self._numbers:
            return {"kind": "same", "number": self._numbers[id(value)][0]}
        number = len(self._numbers)
        self._numbers[id(value)] = (number, value)
        return {"number": number, "path": path, **self._content(value, path)}

    def _content(self, value: Any, path: str) -> dict[str, object]:
        kind = type(value)
        is_numeric = kind in (np.ndarray, np.matrix, complex) or isinstance(value, np.generic)
        if is_numeric and np.asarray(value).dtype.kind in _ARRAY_KINDS:
            name = f"python.{len(self.arrays)}"
            self.arrays[name] = np.asarray(value)
            return {"kind": kind.__name__ if isinstance(value, np.ndarray) else "scalar", "array": name}
        if kind is np.random.Generator:
            return {"kind": "generator", "state": self.encode(value.bit_generator.state, path)}
        if kind in _MAPPINGS.values():
            pairs = [[self.encode(key, path), self.encode(item, f"{path}[{key!r}]")] for key, item in value.items()]
            return {"kind": kind.__name__, "items": pairs}
        is_named_tuple = isinstance(value, tuple) and hasattr(kind, "_fields")
        if kind in _COLLECTIONS.values() or is_named_tuple:
            items = [self.encode(item, f"{path}[{place}]") for place, item in enumerate(value)]
            if is_named_tuple:
                return {"kind": "named tuple", "class": kind.__name__, "items": items}
            return {"kind": kind.__name__, "items": items, "longest": getattr(value, "maxlen", None)}
        if not _is_plain_object(value):
            raise InputError(
                f"{path} is a {kind.__name__}, which cannot be saved without pickle; hold numbers, arrays, lists, "
                "dictionaries or objects of those, or give the class `__getstate__` and `__setstate__`."
            )
        state = _state_of(value)
        if hasattr(value, "__setstate__"):
            return {"kind": "object", "class": kind.__name__, "state": self.encode(state, path)}
        attributes = {name: self.encode(item, f"{path}.{name}") for name, item in state.items()}
        return {"kind": "object", "class": kind.__name__, "attributes": attributes}


def _name_of(code: object) -> str:
    """What tells it from another of its kind."""
    if _is_system(code):
        keys = ("A", "B", "C", "D") if hasattr(code, "A") else ("num", "den")
        numbers = [[np.asarray(item).tolist() for row in getattr(code, key) for item in row] for key in keys]
        return f"a python-control system ({digest(numbers)})"
    return str(getattr(code, "__name__", code if isinstance(code, Path | Enum) else type(code).__name__))


class Decoder:
    """`fresh` is what stands in the same place of a newly constructed object, if anything does."""

    def __init__(self, arrays: Mapping[str, np.ndarray], classes: Iterable[type]) -> None:
        self.arrays = arrays
        self.classes = {kind.__name__: kind for kind in classes}
        self._values: dict[int, object] = {}

    def decode(self, node: Any, fresh: object = _ABSENT) -> Any:
        if not isinstance(node, dict):
            return node
        if node["kind"] == "same":
            return self._values[node["number"]]
        if node["kind"] == "code":
            if not _is_code(fresh) or _name_of(fresh) != node["name"]:
                raise MissingPart(
                    f"{node['path']} is {node['name']}, which is no data, and the constructor does not put it there; "
                    "let the constructor set it, or leave it out with `__getstate__` and `__setstate__`."
                )
            return fresh
        value = self._values[node["number"]] = self._content(node, fresh)
        return value

    def _content(self, node: dict[str, Any], fresh: object) -> object:
        kind = node["kind"]
        if "array" in node:
            array = np.array(self.arrays[node["array"]])
            return array[()] if kind == "scalar" else array.view(np.matrix) if kind == "matrix" else array
        if kind == "generator":
            state = self.decode(node["state"])
            bits = _BIT_GENERATORS[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
        if kind in _MAPPINGS:
            return self._mapping(node, fresh)
        if kind == "object":
            return self._object(node, fresh)
        counterparts = list(fresh) if isinstance(fresh, list | tuple | collections.deque) else []
        counterparts += [_ABSENT] * len(node["items"])
        items = (self.decode(item, counterpart) for item, counterpart in zip(node["items"], counterparts))
        if kind == "named tuple":
            return tuple.__new__(self._class(node), items)
        if kind not in ("list", "deque"):
            return _COLLECTIONS[kind](items)
        collection: MutableSequence[object] = [] if kind == "list" else collections.deque(maxlen=node["longest"])
        self._values[node["number"]] = collection
        collection.extend(items)  # after it is known, since an item may refer to it
        return collection

    def _mapping(self, node: dict[str, Any], fresh: object) -> dict[object, object]:
        mapping = self._values[node["number"]] = _MAPPINGS[node["kind"]]()
        if isinstance(mapping, collections.defaultdict):
            if not isinstance(fresh, collections.defaultdict):
                raise MissingPart(f"{node['path']} is a defaultdict that the constructor does not make; use a dict.")
            mapping.default_factory = fresh.default_factory
        for encoded_key, item in node["items"]:
            key = self.decode(encoded_key)
            mapping[key] = self.decode(item, fresh.get(key, _ABSENT) if isinstance(fresh, dict) else _ABSENT)
        return mapping

    def _class(self, node: dict[str, Any]) -> type:
        if node["class"] not in self.classes:
            raise MissingPart(
                f"{node['path']} is a {node['class']:.80}, which the constructor does not make; pass that class to "
                "`load_agent` too."
            )
        return self.classes[node["class"]]

    def _object(self, node: dict[str, Any], fresh: Any) -> object:
        """A fresh object of the right class is filled in place, so that bound methods and closures still see it."""
        is_unused = not any(fresh is value for value in self._values.values())
        if type(fresh).__name__ != node["class"] or not is_unused:
            kind = self._class(node)
            fresh = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
            before = _ABSENT
        else:
            before = _state_of(fresh)
        self._values[node["number"]] = fresh
        if "state" in node:
            fresh.__setstate__(self.decode(node["state"], before))
            return fresh
        for name, item in node["attributes"].items():
            counterpart = before.get(name, _ABSENT) if isinstance(before, dict) else _ABSENT
            value = self.decode(item, counterpart)
            if inspect.ismemberdescriptor(getattr(type(fresh), name, None)):
                object.__setattr__(fresh, name, value)
            else:
                vars(fresh)[name] = value
        return fresh


class MissingPart(InputError):
    """The saved state holds something that only code can supply, and none does."""
