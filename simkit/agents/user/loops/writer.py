"""The source text of the loops, and the buffers that they work in."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from simkit.agents.user.loops.values import (
    Array,
    Group,
    Index,
    Kind,
    NoLoops,
    Scalar,
    Value,
    as_array,
    broadcast,
    identifier,
    view_of,
    widest,
)


class Writer:
    """Lines of Python, written one statement at a time.

    A name that is bound to a new array has its buffer overwritten, and so two names never share an array as they can
    in Python. That shows only if one of them is then changed in place, which `twins` is kept to notice.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scratch: dict[str, tuple[tuple[int, ...], Kind]] = {}
        self.twins: set[str] = set()  # buffers that hold what in Python would be one array
        self.changed: list[str] = []  # the buffer of each change in place
        self.unnamed: set[str] = set()  # buffers that hold the result of an operation, which has no name yet
        self.open_loops = 0  # of the user's
        self._depth = 1
        self._numbers = itertools.count(1)

    def name(self, hint: str) -> str:
        return f"{identifier(hint).strip('_') or 'unused'}_v{next(self._numbers)}"

    def emit(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.emit(f"{head}:")
        length = len(self.lines)
        self._depth += 1
        yield
        if len(self.lines) == length:
            self.emit("pass")
        self._depth -= 1

    @contextmanager
    def each(self, shape: tuple[int, ...]) -> Iterator[Index]:
        """Loop over every index of a shape."""
        index = tuple(self.name("i") for _ in shape)
        with ExitStack() as loops:
            for counter, size in zip(index, shape):
                loops.enter_context(self.block(f"for {counter} in range({size})"))
            yield index

    def variable(self, text: str, kind: Kind, hint: str = "value") -> Scalar:
        name = self.name(hint)
        self.emit(f"{name} = {text}")
        return Scalar(name, kind)

    def new_buffer(self, shape: tuple[int, ...], kind: Kind, hint: str = "work") -> Array:
        name = self.name(hint)
        self.scratch[name] = (shape, kind)
        self.unnamed.add(f"state.{name}")
        return view_of(f"state.{name}", shape, kind)

    def copied(self, array: Array, hint: str = "work") -> Array:
        copy = self.new_buffer(array.shape, array.kind, hint)
        self.fill(copy, array)
        return copy

    def stored(self, array: Array) -> Array:
        """The array with its elements worked out, for an operation that reads each of them several times."""
        return array if array.buffer else self.copied(array)

    def settled(self, value: Value) -> Value:
        """The same value, worked out now, before later statements change what it is made of."""
        if isinstance(value, Scalar):
            return self.variable(value.text, value.kind)
        if isinstance(value, Group):
            return Group({key: self.settled(item) for key, item in value.items.items()}, value.is_mapping)
        return self.stored(value) if isinstance(value, Array) else value

    def fill(self, target: Array, value: Value) -> None:
        source = as_array(value)
        if target.buffer in source.reads:  # an element could be overwritten before it is read
            source = self.copied(source)
        source = broadcast(source, target.shape)
        with self.each(target.shape) as index:
            self.emit(f"{target.element(index)} = {source.element(index)}")

    def change_in_place(self, target: Array, value: Value) -> None:
        self.changed.append(target.buffer or "")
        if target.buffer is None or target.buffer in self.twins:
            raise NoLoops("an array that has two names is changed in place")
        if widest(target.kind, as_array(value).kind) is not target.kind:
            raise NoLoops(f"an array of {target.kind.__name__} cannot hold this value")
        self.fill(target, value)
