"""From an object and its entry points to the source of kernels."""

import ast
import math
from collections.abc import Mapping, Sequence
from types import FunctionType

import numpy as np

from simkit.agents.user.entries import Entry
from simkit.agents.user.loops.functions import read
from simkit.agents.user.loops.statements import Call
from simkit.agents.user.loops.values import (
    KINDS,
    Array,
    Constant,
    Group,
    Kind,
    NoLoops,
    Scalar,
    Value,
    as_scalar,
    identifier,
    view_of,
    widest,
)
from simkit.agents.user.loops.writer import Writer
from simkit.agents.user.source import syntax_tree
from simkit.core.config.errors import InputError


def field_of(attribute: str) -> str:
    """The name of an attribute's array in the block's state."""
    return f"self_{identifier(attribute)}"


class Translation:
    """A later line can widen a variable's type or overwrite an array, so the code is written until nothing is new.

    `attributes` are the object's numbers and arrays. A number is an array without axes.
    """

    def __init__(self, instance: object, attributes: Mapping[str, np.ndarray]) -> None:
        self.instance = instance
        self.attributes = attributes
        self.writer = Writer()
        self.kinds: dict[str, Kind] = {}  # of each attribute and variable
        self.assigned: set[str] = set()  # the attributes that the methods set
        self.overwritten: set[str] = set()  # the buffers whose names are bound to new arrays
        self._shared: dict[str, str] = {}  # the buffers of attributes that are set to each other, and where

    def kernels(self, entries: Sequence[Entry]) -> list[str]:
        """The source of a kernel for each entry. Raises `NoLoops` if the code has no such form."""
        while True:
            before = self._knowledge()
            self.writer = Writer()
            try:
                sources = [self._kernel(entry) for entry in entries]
            except NoLoops:
                if self._knowledge() == before:
                    raise
            finally:
                self._check_sharing()
            if self._knowledge() == before:
                return sources

    def _check_sharing(self) -> None:
        for buffer in self._shared.keys() & self.writer.changed:
            raise InputError(
                f"cannot be compiled: {self._shared[buffer]}: two attributes become one array, which is also changed "
                "in place; assign a `.copy()`."
            )

    def widened_attributes(self) -> dict[str, np.ndarray]:
        """Each with the widest type that a method has been seen to give it."""
        return {name: array.astype(self.kinds.get(name, array.dtype)) for name, array in self.attributes.items()}

    def _knowledge(self) -> tuple[object, ...]:
        return dict(self.kinds), set(self.assigned), set(self.overwritten)

    def _kernel(self, entry: Entry) -> str:
        self.writer.lines = []
        self.writer.twins = set()
        arguments: list[Value] = [Constant(self.instance)]
        for name, size in entry.arguments.items():
            arguments.append(Scalar(name, float) if size is None else view_of(name, (size,), float))
        result = Call(self, entry.function()).result(arguments, {})
        if entry.returns_number and isinstance(result, Array) and math.prod(result.shape) == 1:
            result = Scalar(result.element(("0",) * len(result.shape)), result.kind)
        if entry.returns_number and (isinstance(result, Array | Group) or result == Constant(None)):
            code = self.instance.predict.__code__  # type: ignore[attr-defined]
            raise InputError(
                f"cannot be compiled: {code.co_filename}, line {code.co_firstlineno}: `predict` must return one number."
            )
        self.writer.emit(f"return 1.0 * {as_scalar(result).text}" if entry.returns_number else "return")
        return "\n".join([entry.head("state"), *self.writer.lines])

    def tree_of(self, function: FunctionType) -> ast.FunctionDef:
        tree = syntax_tree(type(self.instance), function)
        if tree is None:
            raise NoLoops(f"the source of {function.__name__} cannot be read")
        return tree

    def widen(self, name: str, kind: Kind) -> Kind:
        self.kinds[name] = widest(self.kinds.get(name, bool), kind)
        return self.kinds[name]

    def _storage(self, name: str) -> Array:
        array = self.attributes[name]
        if array.dtype not in KINDS:
            raise NoLoops(f"self.{name} has the type {array.dtype}")
        kind = self.widen(name, KINDS[array.dtype])
        buffer = f"state.{field_of(name)}"
        if array.ndim:
            return view_of(buffer, array.shape, kind)
        return Array((), kind, lambda index: f"{buffer}[0]", frozenset([buffer]), buffer)

    def read_attribute(self, name: str) -> Value:
        """An integer that no method sets is a constant, so that it can be a size. Other numbers stay variables, so
        that a sweep over them compiles once."""
        storage = self._storage(name)
        if not storage.shape and storage.kind is not float and name not in self.assigned:
            return Constant(self.attributes[name].item())
        return read(self.writer, storage)

    def write_attribute(self, name: str, value: Value, place: str) -> None:
        if name not in self.attributes:
            raise InputError(
                f"cannot be compiled: {place}: self.{name} changes, and does not start as a number or a NumPy array; "
                "set it to one in `__init__`."
            )
        self.assigned.add(name)
        storage = self._storage(name)
        shape = value.shape if isinstance(value, Array) else ()
        if shape != storage.shape:
            raise InputError(
                f"cannot be compiled: {place}: self.{name} changes its shape from {storage.shape} to {shape}; give it "
                "its full size in `__init__`."
            )
        if not isinstance(value, Array):
            self.widen(name, as_scalar(value).kind)
            self.writer.fill(storage, value)
            return
        self.widen(name, value.kind)
        self.overwrite(storage, value, is_rebound=True)
        if value.buffer and value.buffer.startswith("state.self_") and value.buffer != storage.buffer:
            self._shared |= {value.buffer: place, str(storage.buffer): place}

    def overwrite(self, target: Array, value: Array, is_rebound: bool) -> None:
        """Bind a name to an array, by copying that into the name's own buffer."""
        assert target.buffer
        if target.shape != value.shape:
            raise NoLoops("a variable changes its shape")
        self.writer.fill(target, value)
        if is_rebound:
            self.overwritten.add(target.buffer)
        if value.buffer and value.buffer != target.buffer and value.buffer not in self.writer.unnamed:
            self.writer.twins |= {value.buffer, target.buffer}
        self.writer.unnamed -= {value.buffer, target.buffer}
